//! Memory keys, and the translation of addresses through them.

use std::collections::BTreeSet;
use std::ops::Range;

use hw_defs::Structure;
use hw_defs::hcr::{
    MAILBOX_BYTES, MPT_SOFTWARE_OWNS, MTT_ENTRY_BYTES, MTT_PRESENT, Mpt, NO_OUTPUT, PAGE_SHIFT,
    Status, WriteMtt,
};
use zerocopy::IntoBytes;

use super::mapping::bad_page;
use super::tables::{MPT, MTT};
use super::{CmdError, CmdResult, Command, DONE, Hca, HcrFamily, power_of_two, require};
use crate::hardware::Hardware;
use crate::integer::saturating_usize;
use crate::ranges::span;

/// The counts that the faults `mkey-limit` and `mkey-leak` act on.
#[derive(Debug, Default)]
pub(crate) struct MptCounts {
    /// The user's keys: all but those of event queues.
    live: u64,
    destroyed: u64,
    leaked: u64,
    /// Keys through which an event queue has been reached.
    of_queues: BTreeSet<u32>,
}

impl MptCounts {
    pub(super) fn count_as_a_queues(&mut self, index: u32) {
        if self.of_queues.insert(index) {
            self.live = self.live.saturating_sub(1);
        }
    }
}

/// Host memory as the card sees it through a key or a list of translation entries.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Buffer {
    Physical {
        start: u64,
    },
    Translated {
        /// Where in context memory the entries are.
        entries: u64,
        log_page_bytes: u64,
        /// From the start of the first page.
        offset: u64,
    },
}

impl Hca {
    pub(super) fn create_key(
        &mut self,
        family: &impl HcrFamily,
        hw: &mut Hardware,
        command: &Command,
    ) -> CmdResult {
        let mut entry: Mpt = command.input(hw)?;
        let (index, table) = (command.in_modifier, self.tables.get(MPT)?);
        table.entry(index)?;
        let key = entry.key();
        require!(table.index_of(key) == index, "key {key:#x} does not belong at {index:#x}");
        let room = hw.faults.mkey_limit.unwrap_or(u64::MAX).min(table.entries - table.reserved);

        let translations = family.check_key(self, hw, index, &entry)?;
        if self.keys.live + self.keys.leaked >= room && !family.is_for_a_queue(self, hw, &entry) {
            return Err(Status::EXCEED_LIM.into());
        }
        entry.set_status(0)?;
        self.take_context(hw, (MPT, index), entry.as_bytes(), translations)?;
        self.keys.live += 1;
        DONE
    }

    /// WRITE_MTT, whose address counts from `origin` in context memory.
    pub(crate) fn write_translations(
        &mut self,
        hw: &mut Hardware,
        command: &Command,
        origin: u64,
    ) -> CmdResult {
        let mailbox: [u8; MAILBOX_BYTES] = command.input(hw)?;
        let room = &mailbox[size_of::<WriteMtt>()..];
        let bytes = u64::from(command.in_modifier) * MTT_ENTRY_BYTES;
        require!(
            bytes <= room.len() as u64,
            "a mailbox cannot hold {} entries",
            command.in_modifier
        );
        let address = origin.saturating_add(WriteMtt::copied_from(&mailbox).address());
        require!(address.is_multiple_of(MTT_ENTRY_BYTES), "no entry begins at {address:#x}");
        self.tables.get(MTT)?.check_holds(&span(address, bytes))?;
        self.memory.write(hw, address, &room[..saturating_usize(bytes)])?;
        DONE
    }

    pub(super) fn query_key(&self, hw: &mut Hardware, command: &Command) -> CmdResult {
        let entry: Mpt = self.context(hw, (MPT, command.in_modifier))?;
        command.reply(hw, &entry)
    }

    pub(super) fn destroy_key(&mut self, hw: &mut Hardware, command: &Command) -> CmdResult {
        let index = command.in_modifier;
        let mut entry: Mpt = self.context(hw, (MPT, index))?;
        if let Some(queue) = self.events.queue_behind_key(index) {
            let why = format!("event queue {queue} still uses this key");
            return Err(CmdError::out_of_order(why).with_status(Status::RESOURCE_BUSY));
        }
        entry.set_status(MPT_SOFTWARE_OWNS)?;
        // iPXE's hermon gives neither the modifier nor a mailbox, and has its interrupt vectors at 0.
        if command.op_modifier != NO_OUTPUT && command.out_param != 0 {
            command.reply(hw, &entry)?;
        }
        self.memory.write(hw, self.context_address((MPT, index))?, entry.as_bytes())?;

        let keys = &mut self.keys;
        if !keys.of_queues.remove(&index) {
            keys.live = keys.live.saturating_sub(1);
            keys.destroyed += 1;
            keys.leaked +=
                u64::from(hw.faults.mkey_leak.is_some_and(|nth| keys.destroyed % nth == 0));
        }
        self.release_context((MPT, index))
    }

    /// The host memory from `at` in `buffer` to the end of that page.
    pub(crate) fn translate(
        &self,
        hw: &mut Hardware,
        buffer: Buffer,
        at: u64,
    ) -> Result<Range<u64>, CmdError> {
        let (entries, log_page_bytes, at) = match buffer {
            Buffer::Physical { start } => return Ok(start.saturating_add(at)..u64::MAX),
            Buffer::Translated { entries, log_page_bytes, offset } => {
                (entries, log_page_bytes, offset.saturating_add(at))
            }
        };
        let page_bytes = power_of_two(log_page_bytes.max(PAGE_SHIFT.into()));
        let address = entries.saturating_add(at / page_bytes * MTT_ENTRY_BYTES);
        let entry = u64::from_be_bytes(self.memory.read(hw, address)?);
        let page = entry & !MTT_PRESENT;
        if page == entry || !page.is_multiple_of(page_bytes) {
            let why = format!("the translation entry at {address:#x}, {entry:#x}, names no page");
            return Err(bad_page(why));
        }
        Ok(page + at % page_bytes..page.saturating_add(page_bytes))
    }

    /// The translation entries that cover the first `bytes` of `buffer`, if their table holds them.
    pub(super) fn translations(&self, buffer: Buffer, bytes: u64) -> Result<Range<u64>, CmdError> {
        let Buffer::Translated { entries, log_page_bytes, offset } = buffer else {
            return Ok(0..0);
        };
        let pages = offset.saturating_add(bytes).div_ceil(power_of_two(log_page_bytes));
        let translations = span(entries, pages.saturating_mul(MTT_ENTRY_BYTES));
        if pages > 0 {
            self.tables.get(MTT)?.check_holds(&translations)?;
        }
        Ok(translations)
    }

    /// The translation entries of a key over `bytes` of `buffer`, of which both ends must be there.
    pub(crate) fn checked_translations(
        &self,
        hw: &mut Hardware,
        buffer: Buffer,
        bytes: u64,
    ) -> Result<Range<u64>, CmdError> {
        let translations = self.translations(buffer, bytes)?;
        if !translations.is_empty() {
            self.translate(hw, buffer, 0)?;
            self.translate(hw, buffer, bytes.saturating_sub(1))?;
        }
        Ok(translations)
    }
}
