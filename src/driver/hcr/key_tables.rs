//! The tables behind MKeys: an MPT entry for each, and MTT entries for its pages.

use std::ops::Range;

use hw_defs::Overflow;
use hw_defs::hcr::{self, Call, MAILBOX_BYTES, MTT_ENTRY_BYTES, Mpt, PAGE_BYTES, WriteMtt, cmd};
use hw_defs::mthca;
use zerocopy::IntoBytes;

use super::allocators::{Buddy, Indexes};
use super::{Hcr, Request};
use crate::base::units::to_usize;
use crate::bus::BusError;
use crate::driver::icm::{Icm, Table};
use crate::driver::{DriverError, Result};
use crate::observation::{FullTable, KeyRefusal, Misfit};

/// A key's index has this many bits, and the byte above them tells its uses apart.
const INDEX_BITS: u32 = 24;
/// The most keys that an index can tell apart.
pub(crate) const MAX_KEYS: u64 = 1 << INDEX_BITS;
/// The most translations that Linux asks for.
pub(crate) const MAX_TRANSLATIONS: u64 = 1 << 31;
/// Firmware writes its own translations, so the driver's begin on another cache line.
const MAX_CACHE_LINE: u64 = 128;
/// How many entries WRITE_MTT takes. It is even, as firmware likes.
const ENTRIES_PER_COMMAND: u64 = (MAILBOX_BYTES - size_of::<WriteMtt>()) as u64 / MTT_ENTRY_BYTES;

/// How a key follows from its index.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum KeyRule {
    Tavor,
    Rotated,
    Sinai,
}

impl KeyRule {
    /// What the table stores, and what the key's user sees.
    pub(super) fn key(self, index: u32, variant: u8) -> (u32, u32) {
        let varied = u32::from(variant) << INDEX_BITS | index;
        let stored = if self == Self::Sinai { mthca::sinai_key(index) } else { varied };
        (stored, if self == Self::Tavor { stored } else { hcr::rotated_key(stored) })
    }

    pub(super) fn index_of(self) -> fn(u32) -> u32 {
        match self {
            Self::Tavor => |key| key % (1 << INDEX_BITS),
            Self::Rotated => |key| key >> u8::BITS,
            Self::Sinai => |key| (key >> u8::BITS) % (1 << mthca::SINAI_MAX_MPTS.ilog2()),
        }
    }
}

/// What sets one card's keys apart.
pub(crate) struct KeyFormat {
    pub(crate) rule: KeyRule,
    pub(crate) mpt: Table,
    pub(crate) mtt: Table,
    pub(crate) reserved_keys: u64,
    pub(crate) reserved_mtt_bytes: u64,
    /// What a key calls the first byte of the translation table.
    pub(crate) mtt_origin: u64,
    pub(crate) pd: u32,
    /// The family's own fields of every key.
    pub(crate) own_fields: Mpt,
}

/// Why a key or a translation list could not be had.
pub(super) enum Shortage {
    Full(FullTable),
    Other(DriverError),
}

impl From<DriverError> for Shortage {
    fn from(error: DriverError) -> Self {
        Self::Other(error)
    }
}

impl Shortage {
    fn full(table: &Table, enough: Option<u64>) -> Self {
        let &Table { name, entries, max_entries: most, .. } = table;
        Self::Full(FullTable { name, entries, most, enough })
    }

    /// The limit that was reached, unless something went wrong instead.
    pub(super) fn into_refusal(self) -> Result<KeyRefusal> {
        match self {
            Self::Full(table) => Ok(KeyRefusal::TableFull(table)),
            Self::Other(DriverError::Failed(failure)) => Ok(KeyRefusal::Firmware(failure)),
            Self::Other(DriverError::Bus(BusError::OverBudget { .. })) => {
                Ok(KeyRefusal::Budget(None))
            }
            Self::Other(DriverError::Bus(BusError::MemoryRefused { source, .. })) => {
                Ok(KeyRefusal::HostMemory(source.to_string(), None))
            }
            Self::Other(error) => Err(error),
        }
    }

    /// For what the driver itself cannot do without.
    pub(super) fn into_error(self) -> DriverError {
        match self {
            Self::Full(table) => DriverError::Profile {
                table: table.name,
                reason: Misfit::NoEntryForEq { entries: table.entries },
            },
            Self::Other(error) => error,
        }
    }
}

/// A run of 2^order entries of the MTT table.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct List {
    first: u32,
    order: u32,
}

/// A key whose entry is reserved, and what SW2HW_MPT needs to make it.
pub(super) struct Draft {
    pub(super) key: u32,
    index: u32,
    entry: Mpt,
}

impl Draft {
    pub(super) fn sw2hw_mpt(&self) -> Call<'_, ()> {
        cmd::SW2HW_MPT.with(&self.entry).in_modifier(self.index)
    }
}

pub(super) struct KeyTables {
    pub(super) format: KeyFormat,
    /// What all of its entries have in common.
    template: Mpt,
    indexes: Indexes,
    lists: Buddy,
    variant: u8,
}

impl KeyTables {
    pub(super) fn new(format: KeyFormat) -> Result<Self> {
        let template = format
            .own_fields
            .with_status(hcr::MPT_SOFTWARE_OWNS)?
            .with_memory_io(true)
            .with_region(true)
            .with_local_read(true)
            .with_local_write(true)
            .with_pd(format.pd)?;
        let (indexes, order) =
            (Indexes::new(format.reserved_keys, format.mpt.entries), format.mtt.log_entries());
        let mut tables =
            Self { template, indexes, lists: Buddy::new(order.into()), variant: 0, format };
        // The first run to be taken starts at zero, where firmware's own entries are.
        tables.lists.take(tables.reserved_order().min(order.into()));
        Ok(tables)
    }

    pub(super) fn index_of(&self, key: u32) -> u32 {
        self.format.rule.index_of()(key)
    }

    /// Takes a free index out of the driver's use, for good.
    pub(super) fn reserve_index(&mut self) -> Option<u32> {
        self.indexes.take()
    }

    /// Takes this one out of its use likewise.
    pub(super) fn reserve(&mut self, index: u32) {
        self.indexes.claim(index);
    }

    /// Takes this entry of the translation table out of its use, or else a free one.
    pub(super) fn reserve_translation(&mut self, index: Option<u32>) -> Option<u32> {
        index.inspect(|&index| self.lists.claim(index)).or_else(|| self.lists.take(0))
    }

    /// Makes a translation list of `pages` pages, whose IOVAs `page` gives.
    pub(super) fn make_list(
        &mut self,
        commands: &mut Hcr,
        icm: &mut Icm,
        pages: u64,
        page: impl Fn(u64) -> u64,
    ) -> std::result::Result<List, Shortage> {
        let order = self.order_for(pages * MTT_ENTRY_BYTES);
        let first = self
            .lists
            .take(order)
            .ok_or_else(|| Shortage::full(&self.format.mtt, self.entries_for_all_lists(order)))?;
        let list = List { first, order };
        self.hold(commands, icm, &self.format.mtt, self.list_bytes(list))
            .inspect_err(|_| self.lists.free(first, order))?;
        self.write_list(commands, icm, list, pages, page)
            .inspect_err(|_| self.free_list(icm, list))?;
        Ok(list)
    }

    pub(super) fn free_list(&mut self, icm: &mut Icm, list: List) {
        icm.release(&self.format.mtt, self.list_bytes(list));
        self.lists.free(list.first, list.order);
    }

    /// Where a key or a queue finds this list.
    pub(super) fn address_of(&self, list: List) -> u64 {
        self.format.mtt_origin + self.list_bytes(list).start
    }

    /// Reserves a key for so many bytes of a list, or else for all addresses, untranslated.
    pub(super) fn draft(
        &mut self,
        commands: &mut Hcr,
        icm: &mut Icm,
        covers: Option<(List, u64)>,
    ) -> std::result::Result<Draft, Shortage> {
        let index = self.indexes.take().ok_or_else(|| Shortage::full(&self.format.mpt, None))?;
        self.hold(commands, icm, &self.format.mpt, self.entry_bytes(index)).inspect_err(|_| {
            self.indexes.free(index);
        })?;
        self.variant = self.variant.wrapping_add(1);
        let (stored, key) = self.format.rule.key(index, self.variant);
        let mut entry = self.template.with_key(stored);
        match covers {
            Some((list, bytes)) => {
                entry = entry.with_length(bytes).with_mtt_address(self.address_of(list))
            }
            None => entry = entry.with_length(u64::MAX).with_physical(true),
        }
        Ok(Draft { key, index, entry })
    }

    pub(super) fn hw2sw_mpt(&self, key: u32) -> Call<'static, ()> {
        cmd::HW2SW_MPT.call().in_modifier(self.index_of(key)).without_output()
    }

    /// Frees the entry of a key that the card does not have, and says whether it was reserved.
    pub(super) fn free_key(&mut self, icm: &mut Icm, key: u32) -> bool {
        let index = self.index_of(key);
        let reserved = self.indexes.free(index);
        if reserved {
            icm.release(&self.format.mpt, self.entry_bytes(index));
        }
        reserved
    }

    /// In Tavor mode the tables lie in the card's own memory.
    fn on_card(&self) -> bool {
        self.format.rule == KeyRule::Tavor
    }

    pub(super) fn hold(
        &self,
        commands: &mut Hcr,
        icm: &mut Icm,
        table: &Table,
        bytes: Range<u64>,
    ) -> Result<()> {
        if self.on_card() { Ok(()) } else { icm.hold(commands, table, bytes) }
    }

    fn reserved_order(&self) -> u32 {
        self.order_for(self.format.reserved_mtt_bytes.max(MAX_CACHE_LINE))
    }

    /// The size of a table in which every key has a list of this order. Firmware's entries and the
    /// EQ's, which are fewer, spoil at least one such run.
    fn entries_for_all_lists(&self, order: u32) -> Option<u64> {
        let keys = self.format.mpt.entries - self.format.reserved_keys;
        let spoiled = 1 << order.max(self.reserved_order() + 1);
        keys.checked_mul(1 << order)?.checked_add(spoiled)?.checked_next_power_of_two()
    }

    fn order_for(&self, bytes: u64) -> u32 {
        bytes.div_ceil(self.format.mtt.entry_bytes).next_power_of_two().ilog2()
    }

    fn list_bytes(&self, list: List) -> Range<u64> {
        let unit = self.format.mtt.entry_bytes;
        let start = u64::from(list.first) * unit;
        start..start + (unit << list.order)
    }

    fn entry_bytes(&self, index: u32) -> Range<u64> {
        let unit = self.format.mpt.entry_bytes;
        u64::from(index) * unit..(u64::from(index) + 1) * unit
    }

    /// A list is aligned to its size, so a page of its entries never straddles two chunks.
    fn write_list(
        &self,
        commands: &mut Hcr,
        icm: &Icm,
        list: List,
        pages: u64,
        page: impl Fn(u64) -> u64,
    ) -> Result<()> {
        let batch = if self.on_card() { ENTRIES_PER_COMMAND } else { PAGE_BYTES / MTT_ENTRY_BYTES };
        for first in (0..pages).step_by(to_usize(batch)) {
            let count = batch.min(pages - first);
            let mut entries = [[0; size_of::<u64>()]; MAILBOX_BYTES / size_of::<u64>()];
            for (entry, nth) in entries.iter_mut().zip(first..first + count) {
                *entry = (page(nth) | hcr::MTT_PRESENT).to_be_bytes();
            }
            let address =
                self.format.mtt.offset + self.list_bytes(list).start + first * MTT_ENTRY_BYTES;
            if self.on_card() {
                write_mtt(commands, address, &entries[..to_usize(count.next_multiple_of(2))])?;
            } else {
                icm.write(address, entries[..to_usize(count)].as_flattened())?;
            }
        }
        Ok(())
    }
}

fn write_mtt(commands: &mut Hcr, address: u64, entries: &[[u8; size_of::<u64>()]]) -> Result<()> {
    let header = WriteMtt::new().with_address(address);
    let call = cmd::WRITE_MTT.with(&header).in_modifier(Overflow::fit("entries", entries.len())?);
    let input = [header.as_bytes(), entries.as_flattened()].concat();
    let reply = commands.exchange(&Request { input: &input, ..Request::of(&call) }, &mut [])?;
    reply.failure.map_or(Ok(()), |failure| Err(DriverError::Failed(failure)))
}

#[cfg(test)]
mod tests {
    use super::KeyRule;

    #[test]
    fn each_rule_gives_linuxs_key_and_finds_the_index_again() {
        for (rule, stored, key) in [
            (KeyRule::Tavor, 0x0700_0018, 0x0700_0018),
            (KeyRule::Rotated, 0x0700_0018, 0x1807),
            (KeyRule::Sinai, 0x80_0018, 0x8000_1800),
        ] {
            assert_eq!(rule.key(0x18, 7), (stored, key));
            assert_eq!(rule.index_of()(key), 0x18);
        }
    }
}
