//! mlx4's forms of the table placement, of a key and of an event queue.

use std::ops::Range;

use hw_defs::hcr::{self, Eqe, PAGE_SHIFT};
use hw_defs::mlx4::{self, EqContext, InitHca, Limits, Mpt};

use crate::hardware::Hardware;
use crate::hcr::tables::{CommonTables, MTT, Table, aligned_base};
use crate::hcr::{Buffer, CmdError, Hca, Ownership, QueueStyle, power_of_two, require};
use crate::ranges::span;

/// The range of the cMPT table that holds the keys of event queues.
const EQ_CMPT: &str = "cmpt of eq";

pub(super) fn tables(limits: &Limits, setup: &InitHca) -> Result<Vec<Table>, CmdError> {
    let version = setup.version();
    require!(u64::from(version) == mlx4::INIT_HCA_VERSION, "the mailbox has version {version}");
    require!(limits.flag_large_eqe() || !setup.large_eqe(), "this card has no 64-byte events");
    require!(setup.entry_strides() == 0, "this card has no strided entries");
    require!(!setup.managed_steering(), "this card has no managed steering");

    let mut common = CommonTables::parse(limits, setup, limits.log_max_eqs());
    if u64::from(setup.log_eqs()) == mlx4::LOG_EQS_SYSTEM {
        let (entries, max) = (u64::from(setup.system_eqs()), u64::from(limits.system_eqs()));
        require!((1..=max).contains(&entries), "{entries} system event queues, of {max}");
        common.eq = Table { entries, max, open_ended: true, ..common.eq };
    }

    let per_qp = power_of_two(setup.log_rdmarc_per_qp());
    let rdmarc_bytes = per_qp.saturating_mul(limits.rdmarc_entry_bytes().into());
    let mut own = vec![
        common.qp.companion("altc", setup.altc_base(), limits.altc_entry_bytes().into()),
        common.qp.companion("auxc", setup.auxc_base(), limits.auxc_entry_bytes().into()),
    ];
    // iPXE places no such table.
    if (setup.rdmarc_base(), setup.log_rdmarc_per_qp()) != (0, 0) {
        own.push(common.qp.companion("rdmarc", aligned_base(setup.rdmarc_base()), rdmarc_bytes));
    }
    let cmpt_bytes = u64::from(limits.cmpt_entry_bytes());
    let ranges = [
        ("cmpt of qp", &common.qp),
        ("cmpt of srq", &common.srq),
        ("cmpt of cq", &common.cq),
        (EQ_CMPT, &common.eq),
    ];
    for (nth, (name, queues)) in (0..).zip(ranges) {
        let base = setup.cmpt_base().saturating_add(nth * mlx4::CMPT_RANGE_ENTRIES * cmpt_bytes);
        own.push(Table {
            reserved: queues.reserved,
            ..Table::new(name, base, mlx4::CMPT_RANGE_ENTRIES, cmpt_bytes)
        });
    }
    own.extend(common.into_vec());
    Ok(own)
}

pub(super) fn check_key(hca: &Hca, hw: &mut Hardware, entry: &Mpt) -> Result<Range<u64>, CmdError> {
    if entry.physical() {
        return Ok(0..0);
    }
    let table = hca.tables.get(MTT)?;
    let entries = table.base.saturating_add(entry.mtt_address());
    if entry.fast_register() {
        // Its entries are written later, by a work request.
        let room = span(entries, u64::from(entry.mtt_size()) * hcr::MTT_ENTRY_BYTES);
        return table.check_holds(&room).map(|()| room);
    }
    let log_page_bytes = u64::from(entry.log_page_bytes());
    require!(
        log_page_bytes >= PAGE_SHIFT.into(),
        "pages of 2^{log_page_bytes} bytes are too small"
    );
    let offset = entry.start() % power_of_two(log_page_bytes);
    let buffer = Buffer::Translated { entries, log_page_bytes, offset };
    hca.checked_translations(hw, buffer, entry.length())
}

pub(super) fn queue_style(setup: &InitHca) -> QueueStyle {
    let padding = if setup.large_eqe() { size_of::<Eqe>() } else { 0 };
    QueueStyle { padding, ..QueueStyle::new(Ownership::Parity) }
}

/// A queue is of no use if its doorbell lies on a page that firmware keeps.
pub(super) fn first_free_queue(limits: &hcr::Limits) -> u64 {
    let behind_reserved_pages = u64::from(limits.reserved_uars()) * mlx4::EQS_PER_UAR;
    power_of_two(limits.log_reserved_eqs()).max(behind_reserved_pages)
}

pub(super) fn check_queue(hca: &Hca, number: u32, context: &EqContext) -> Result<(), CmdError> {
    require!(
        u64::from(number) >= first_free_queue(&hca.identity.limits),
        "the doorbell of queue {number} lies on a page that is reserved for firmware"
    );
    let vector = u32::from(context.interrupt());
    require!(vector < hca.identity.vectors.max(1), "there is no vector {vector}");
    hca.memory.check_backed(&hca.tables.get(EQ_CMPT)?.entry(number)?)
}

pub(super) fn queue_buffer(hca: &Hca, context: &EqContext) -> Result<Buffer, CmdError> {
    Ok(Buffer::Translated {
        entries: hca.tables.get(MTT)?.base.saturating_add(context.mtt_offset()),
        log_page_bytes: u64::from(context.log_page_bytes()) + u64::from(PAGE_SHIFT),
        offset: context.page_offset().into(),
    })
}
