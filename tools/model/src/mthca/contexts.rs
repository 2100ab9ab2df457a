//! InfiniHost's forms of the table placement, of a key and of an event queue.

use std::ops::Range;

use hw_defs::hcr::{self, Eqe, PAGE_BYTES, PAGE_SHIFT};
use hw_defs::mthca::{self, Chip, EqContext, InitHca, Limits, Mpt};
use zerocopy::IntoBytes;

use crate::hardware::Hardware;
use crate::hcr::tables::{CommonTables, MPT, MTT, Table};
use crate::hcr::{Buffer, CmdError, Hca, Identity, overlay, power_of_two, require, wrong_owner};
use crate::ranges::span;

/// iPXE sets a size that leaves out its two pages of doorbell records, and one that aligns them.
pub(super) const UARC_OVERHANG: u64 = 3 * PAGE_BYTES;

pub(super) fn tables(chip: Chip, limits: &Limits, setup: &InitHca) -> Result<Vec<Table>, CmdError> {
    let mut common = CommonTables::parse(limits, setup, limits.log_max_eqs());
    if setup.sinai_keys() {
        require!(chip == Chip::Sinai, "only Sinai has a key rule to turn on");
        require!(common.mpt.entries <= mthca::SINAI_MAX_MPTS, "too many keys for Sinai's rule");
    }
    let hash_entries = u64::from(setup.mcg_hash_entries());
    require!(hash_entries <= common.mcg.entries, "the multicast hash is larger than its table");
    common.eq.may_be_unzeroed = true;
    // Linux takes this field for a logarithm. The vendor's layout in iPXE says that it is a count,
    // and iPXE uses queue 0 where it is 0.
    common.eq.reserved = limits.log_reserved_eqs().into();

    let mut own = vec![
        common.qp.companion("eqp", setup.eqp_base(), limits.eqp_entry_bytes().into()),
        Table::open_ended("rdb", setup.rdb_base(), mthca::RDB_ENTRY_BYTES),
        Table::open_ended("uar", setup.uar_scratch_base(), limits.uar_entry_bytes().into()),
    ];
    if chip.is_memfree() {
        let uars = power_of_two(setup.log_uars());
        let bytes = power_of_two(setup.log_uarc_pages()).saturating_mul(PAGE_BYTES);
        // Its pages hold doorbell records, which a process fills before they are mapped.
        let uarc = Table::new("uarc", setup.uarc_base(), uars, bytes);
        own.push(Table { may_be_unzeroed: true, overhang: UARC_OVERHANG, ..uarc });
    } else {
        let segments = power_of_two(setup.log_mtt_segment_bytes());
        common.mtt.entry_bytes = segments.saturating_mul(mthca::MTT_SEGMENT_BYTES);
        common.mpt.entry_bytes = size_of::<Mpt>() as u64;
    }
    own.extend(common.into_vec());
    Ok(own)
}

pub(super) fn check_key(
    hca: &Hca,
    hw: &mut Hardware,
    index: u32,
    entry: &Mpt,
) -> Result<Range<u64>, CmdError> {
    let key = entry.key();
    if overlay::<InitHca>(&hca.setup).sinai_keys() {
        require!(key == mthca::sinai_key(key), "key {key:#x} breaks Sinai's rule");
    }
    // Linux gives the first, and iPXE the second.
    let status = u64::from(entry.status());
    let is_new = [hcr::MPT_SOFTWARE_OWNS, 0].contains(&status);
    require!(is_new, "a new key has status 0xf or 0, not {status:#x}");

    // This is where memory that was not zeroed goes wrong: firmware takes it for a live key.
    let old: Mpt = hca.memory.read(hw, hca.tables.get(MPT)?.entry(index)?.start)?;
    if old != Mpt::new() && u64::from(old.status()) != hcr::MPT_SOFTWARE_OWNS {
        return Err(wrong_owner(format!("context memory says that the card owns key {index:#x}")));
    }
    let buffer = key_buffer(entry, entry.start());
    if let Buffer::Translated { entries, .. } = buffer {
        let segment = hca.tables.get(MTT)?.entry_bytes;
        require!(entries.is_multiple_of(segment), "no translation segment begins at {entries:#x}");
    }
    hca.checked_translations(hw, buffer, entry.length())
}

/// The memory behind a key, from the virtual `address` on.
fn key_buffer(entry: &Mpt, address: u64) -> Buffer {
    if entry.physical() {
        return Buffer::Physical { start: address };
    }
    let log_page_bytes = u64::from(entry.log_page_bytes()) + u64::from(PAGE_SHIFT);
    let first_page = entry.start() & !(power_of_two(log_page_bytes) - 1);
    let entries = entry.mtt_address();
    Buffer::Translated { entries, log_page_bytes, offset: address.wrapping_sub(first_page) }
}

/// A queue's key comes before the queue, when all that shows is an entry handed to the card.
pub(super) fn covers_an_empty_queue(hca: &Hca, hw: &mut Hardware, entry: &Mpt) -> bool {
    let mut first = Eqe::new();
    let buffer = key_buffer(entry, entry.start());
    hca.translate(hw, buffer, 0).is_ok_and(|host| {
        hw.is_mapped(host.start, size_of::<Eqe>() as u64)
            && hw.dma_read(host.start, first.as_mut_bytes()).is_ok()
            && first == Eqe::new().with_owner(true)
    })
}

pub(super) fn check_queue(
    chip: Chip,
    identity: &Identity,
    context: &EqContext,
) -> Result<(), CmdError> {
    // iPXE polls its queue. It makes it as fired, and names neither an owner nor an interrupt.
    let is_polled = (context.owner(), context.interrupt()) == (0, 0)
        && u64::from(context.state()) == hcr::EQ_FIRED;
    if is_polled && chip.is_memfree() {
        return Ok(());
    }
    let owner = u64::from(context.owner());
    require!(owner == mthca::EQ_OWNER_HARDWARE, "the context does not name the card as its owner");
    let (target, pin) = (context.interrupt(), identity.query_adapter.inta_pin());
    let vector = target.checked_sub(mthca::MSIX_INTERRUPT_BASE);
    require!(
        vector.map_or(target == pin, |vector| u32::from(vector) < identity.vectors),
        "interrupt {target} is neither pin {pin} nor 128 plus a vector"
    );
    let uar = context.uar();
    require!(
        chip.is_memfree() || uar >= identity.limits.reserved_uars().into(),
        "doorbell page {uar} is reserved for firmware"
    );
    Ok(())
}

pub(super) fn queue_buffer(
    chip: Chip,
    hca: &Hca,
    hw: &mut Hardware,
    context: &EqContext,
) -> Result<(Buffer, Option<u32>), CmdError> {
    let start = context.start();
    if !context.translate() {
        return Ok((Buffer::Physical { start }, None));
    }
    let lkey = context.lkey();
    let (key, pd) = match chip.is_memfree() {
        true => (lkey.rotate_right(8), context.memfree_pd()),
        false => (lkey, context.tavor_pd()),
    };
    let index = hca.tables.get(MPT)?.index_of(key);
    let entry: Mpt = hca.context(hw, (MPT, index))?;
    require!(entry.key() == key, "key {lkey:#x} is stale");
    require!(entry.pd() == pd, "key {lkey:#x} is not of protection domain {pd}");
    require!(entry.local_write(), "key {lkey:#x} does not let the card write");

    let entries = power_of_two(context.log_entries());
    let queue = span(start, entries.saturating_mul(size_of::<Eqe>() as u64));
    let region = span(entry.start(), entry.length());
    require!(
        region.start <= queue.start && queue.end <= region.end,
        "key {lkey:#x} does not cover the queue"
    );
    Ok((key_buffer(&entry, start), Some(index)))
}
