//! Where each context table goes.

use std::cmp::Reverse;
use std::ops::RangeInclusive;

use hw_defs::hcr::PAGE_BYTES;

use crate::driver::{DriverError, Result};
use crate::observation::{Absurdity, HcrAbsurdity, Misfit};
use crate::results::IcmTable;

/// INIT_HCA has no room for the low byte of some tables' addresses.
const SMALLEST_ON_CARD: u64 = 256;

/// Queue numbers have 24 bits.
pub(crate) const MAX_QUEUES: u64 = 1 << 24;

/// A table that is yet to be placed.
#[derive(Clone, Debug)]
pub(crate) struct Wanted {
    pub(crate) name: &'static str,
    pub(crate) entries: u64,
    pub(crate) entry_bytes: u64,
    /// The counts with which the card works.
    pub(crate) allowed: RangeInclusive<u64>,
}

/// Where tables can go.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Space {
    /// So many bytes of ICM, which host memory backs.
    Icm { bytes: u64 },
    /// The card's own memory, in Tavor mode.
    Ddr { start: u64, bytes: u64 },
}

/// A table in its place.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Table {
    pub(crate) name: &'static str,
    pub(crate) offset: u64,
    pub(crate) bytes: u64,
    pub(crate) entries: u64,
    pub(crate) entry_bytes: u64,
    /// The most entries that a profile can give it, with the other tables as they are.
    pub(crate) max_entries: u64,
}

impl Table {
    pub(crate) fn log_entries(&self) -> u8 {
        self.entries.checked_ilog2().and_then(|log| log.try_into().ok()).unwrap_or(0)
    }

    /// Its offset for a field of INIT_HCA whose low byte holds the log size.
    pub(crate) fn short_base(&self) -> u64 {
        self.offset >> u8::BITS
    }

    /// The table, with the bytes that its first so many entries take.
    pub(crate) fn first(self, entries: u64) -> (Self, u64) {
        (self, entries.min(self.entries) * self.entry_bytes)
    }

    pub(crate) fn whole(self) -> (Self, u64) {
        self.first(self.entries)
    }

    /// The whole pages that so many entries take, from entry `first` on, as a table of their own.
    pub(crate) fn window(self, first: u64, entries: u64) -> Self {
        let bytes = (entries * self.entry_bytes).next_multiple_of(PAGE_BYTES);
        Self { offset: self.offset + first * self.entry_bytes, bytes, entries, ..self }
    }
}

/// All tables that take room, by ascending offset.
#[derive(Clone, Debug, Default)]
pub(crate) struct Plan {
    tables: Vec<Table>,
}

impl Plan {
    /// Packs as Linux does: largest first, with ties in the given order. Sizes are powers of two,
    /// so each table is aligned to its size and no gap is left.
    pub(crate) fn pack(wanted: &[Wanted], space: Space) -> Result<Self> {
        let (start, room, is_in_ddr) = match space {
            Space::Icm { bytes } => (0, bytes, false),
            Space::Ddr { start, bytes } => (start, bytes.min(u64::MAX - start), true),
        };
        let mut tables =
            wanted.iter().map(|table| sized(table, space)).collect::<Result<Vec<_>>>()?;
        tables.retain(|table| table.bytes != 0);
        tables.sort_by_key(|table| Reverse(table.bytes));
        let mut plan = Self { tables };
        let total = plan.total_bytes();
        if let Some(largest) = plan.tables.first().filter(|_| total > room) {
            let reason = Misfit::NoRoom { bytes: largest.bytes, total, room, is_in_ddr };
            return Err(DriverError::Profile { table: largest.name, reason });
        }
        let mut offset = start;
        for table in &mut plan.tables {
            table.offset = offset;
            offset += table.bytes;
            let fitting = (room - total + table.bytes) / table.entry_bytes.next_power_of_two();
            table.max_entries =
                table.max_entries.min(fitting).checked_ilog2().map_or(0, |log| 1 << log);
        }
        Ok(plan)
    }

    /// The table of this name. One that takes no room is all zeros, which is what INIT_HCA wants.
    pub(crate) fn table(&self, name: &str) -> Table {
        self.tables.iter().find(|table| table.name == name).copied().unwrap_or_default()
    }

    pub(crate) fn tables(&self) -> &[Table] {
        &self.tables
    }

    pub(crate) fn total_bytes(&self) -> u64 {
        self.tables.iter().map(|table| table.bytes).sum()
    }
}

impl From<&Table> for IcmTable {
    fn from(&Table { name, offset, bytes, entries, entry_bytes, .. }: &Table) -> Self {
        Self { name: name.to_owned(), offset, bytes, entries, entry_bytes }
    }
}

fn sized(wanted: &Wanted, space: Space) -> Result<Table> {
    let &Wanted { name, entries, entry_bytes, ref allowed } = wanted;
    let (needed, allowed) = allowed.clone().into_inner();
    if needed > allowed {
        let what = HcrAbsurdity::TableCannotFit { table: name, needed, allowed };
        return Err(DriverError::BadReply { command: None, what: Absurdity::Hcr(what) });
    }
    if entries > allowed {
        return Err(DriverError::Profile {
            table: name,
            reason: Misfit::TooMany { entries, allowed },
        });
    }
    if entries < needed {
        return Err(DriverError::Profile {
            table: name,
            reason: Misfit::TooFew { entries, needed },
        });
    }
    // No count is above 2^32, and no entry above 2^18 bytes.
    let used = entries * entry_bytes;
    let bytes = match space {
        Space::Icm { .. } => used.next_power_of_two().max(PAGE_BYTES),
        Space::Ddr { .. } if used == 0 => 0,
        Space::Ddr { .. } => used.next_power_of_two().max(SMALLEST_ON_CARD),
    };
    Ok(Table { name, offset: 0, bytes, entries, entry_bytes, max_entries: allowed })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn wanted(name: &'static str, entries: u64, entry_bytes: u64) -> Wanted {
        Wanted { name, entries, entry_bytes, allowed: 0..=1 << 32 }
    }

    #[test]
    fn a_refusal_names_the_table_and_the_limit() {
        let refused = |tables: &[Wanted]| match Plan::pack(tables, Space::Icm { bytes: 1 << 20 }) {
            Err(DriverError::Profile { table, reason }) => format!("{table}: {reason}"),
            other => panic!("{other:?}"),
        };
        let too_large = refused(&[wanted("qp", 16, 256), wanted("mtt", 1 << 14, 64)]);
        assert!(
            too_large.starts_with("mtt: ") && too_large.contains("the 1 MiB of ICM"),
            "{too_large}"
        );
        assert!(
            refused(&[Wanted { allowed: 32..=64, ..wanted("eq", 128, 64) }])
                .contains("more than the 64")
        );
        assert!(
            refused(&[Wanted { allowed: 32..=64, ..wanted("eq", 16, 64) }])
                .contains("fewer than the 32")
        );
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(3), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn tables_hold_their_entries_stay_aligned_and_never_overlap(
            shapes in prop::collection::vec((prop::option::of(0..=32u32), 0..=1u64 << 18), 1..=14),
            on_card in any::<bool>(),
            log_room in 20..64u32,
        ) {
            let tables: Vec<_> = shapes.iter().map(|&(log, bytes)| wanted("qp", log.map_or(0, |log| 1 << log), bytes)).collect();
            let (start, bytes) = (if on_card { 0xfc_e000_0000 } else { 0 }, 1 << log_room);
            let space = if on_card { Space::Ddr { start, bytes } } else { Space::Icm { bytes } };
            let needed: u64 = tables.iter().map(|table| table.entries * table.entry_bytes).sum();
            let Ok(plan) = Plan::pack(&tables, space) else {
                prop_assert!(2 * needed + 14 * PAGE_BYTES > bytes);
                return Ok(());
            };
            let mut end = start;
            for table in plan.tables() {
                prop_assert!(table.offset >= end && table.bytes >= table.entries * table.entry_bytes);
                prop_assert!((table.offset - start).is_multiple_of(table.bytes) && table.offset.is_multiple_of(256));
                end = table.offset + table.bytes;
            }
            prop_assert!(needed <= end - start && end - start <= bytes);
        }
    }
}
