//! mlx4's forms of the table placement, of a key and of an event queue.

use std::ops::Range;

use hw_defs::hcr::{self, PAGE_SHIFT, eqe};
use hw_defs::mlx4::{self, eq_context, init_hca, limits, mpt};

use crate::hardware::Hardware;
use crate::hcr::tables::{CommonTables, MTT, Table};
use crate::hcr::{
    Buffer, Hca, Identity, KeyEntry, Ownership, QueueContext, QueueStyle, Refusal, power_of_two,
    require,
};
use crate::ranges::span;

/// The range of the cMPT table that holds the keys of event queues.
const EQ_CMPT: &str = "cmpt of eq";

pub(super) fn tables(identity: &Identity, setup: &[u8]) -> Result<Vec<Table>, Refusal> {
    let version = init_hca::VERSION.get(setup);
    require!(version == mlx4::INIT_HCA_VERSION, "the mailbox has version {version}");
    require!(
        init_hca::LARGE_EQE.get(setup) <= identity.limit(limits::FLAG_LARGE_EQE),
        "this card has no 64-byte events"
    );
    require!(!init_hca::ENTRY_STRIDES.is_set(setup), "this card has no strided entries");
    require!(!init_hca::MANAGED_STEERING.is_set(setup), "this card has no managed steering");

    let mut common = CommonTables::parse(identity, setup, limits::LOG_MAX_EQS);
    if hcr::init_hca::LOG_EQS.get(setup) == mlx4::LOG_EQS_SYSTEM {
        let (entries, most) = (init_hca::SYSTEM_EQS.get(setup), identity.limit(limits::SYSTEM_EQS));
        require!((1..=most).contains(&entries), "{entries} system event queues, of {most}");
        common.eq = Table { entries, most, open_ended: true, ..common.eq };
    }

    let entry_bytes = |field| identity.limit(field);
    let per_qp = power_of_two(init_hca::LOG_RDMARC_PER_QP.get(setup));
    let rdmarc_bytes = entry_bytes(limits::RDMARC_ENTRY_BYTES).saturating_mul(per_qp);
    let mut own = vec![
        common.qp.companion(
            "altc",
            init_hca::ALTC_BASE.get(setup),
            entry_bytes(limits::ALTC_ENTRY_BYTES),
        ),
        common.qp.companion(
            "auxc",
            init_hca::AUXC_BASE.get(setup),
            entry_bytes(limits::AUXC_ENTRY_BYTES),
        ),
        common.qp.companion("rdmarc", hcr::base(init_hca::RDMARC_BASE, setup), rdmarc_bytes),
    ];
    let cmpt_bytes = entry_bytes(limits::CMPT_ENTRY_BYTES);
    let ranges = [
        ("cmpt of qp", &common.qp),
        ("cmpt of srq", &common.srq),
        ("cmpt of cq", &common.cq),
        (EQ_CMPT, &common.eq),
    ];
    for (nth, (name, queues)) in (0..).zip(ranges) {
        let base = init_hca::CMPT_BASE
            .get(setup)
            .saturating_add(nth * mlx4::CMPT_RANGE_ENTRIES * cmpt_bytes);
        own.push(Table {
            reserved: queues.reserved,
            ..Table::new(name, base, mlx4::CMPT_RANGE_ENTRIES, cmpt_bytes)
        });
    }
    own.extend(common.into_vec());
    Ok(own)
}

pub(super) fn check_key(
    hca: &Hca,
    hw: &mut Hardware,
    entry: &KeyEntry,
) -> Result<Range<u64>, Refusal> {
    if hcr::mpt::PHYSICAL.is_set(entry) {
        return Ok(0..0);
    }
    let table = hca.tables.get(MTT)?;
    let entries = table.base.saturating_add(hcr::mpt::MTT_ADDRESS.get(entry));
    if mpt::FAST_REGISTER.is_set(entry) {
        // Its entries are written later, by a work request.
        let room = span(entries, hcr::mpt::MTT_SIZE.get(entry) * hcr::MTT_ENTRY_BYTES);
        return table.check_holds(&room).map(|()| room);
    }
    let log_page_bytes = mpt::LOG_PAGE_BYTES.get(entry);
    require!(
        log_page_bytes >= PAGE_SHIFT.into(),
        "pages of 2^{log_page_bytes} bytes are too small"
    );
    let offset = hcr::mpt::START.get(entry) % power_of_two(log_page_bytes);
    let buffer = Buffer::Translated { entries, log_page_bytes, offset };
    hca.checked_translations(hw, buffer, hcr::mpt::LENGTH.get(entry))
}

pub(super) fn queue_style(setup: &[u8]) -> QueueStyle {
    let padding = init_hca::LARGE_EQE.get(setup) * eqe::BYTES as u64;
    let style = QueueStyle::new(Ownership::Parity);
    QueueStyle { stride: style.stride + padding, entry_offset: padding, ..style }
}

/// A queue is of no use if its doorbell lies on a page that firmware keeps.
pub(super) fn first_free_queue(identity: &Identity) -> u64 {
    let behind_reserved_pages = identity.limit(hcr::limits::RESERVED_UARS) * mlx4::EQS_PER_UAR;
    identity.count(hcr::limits::LOG_RESERVED_EQS).max(behind_reserved_pages)
}

pub(super) fn check_queue(hca: &Hca, number: u32, context: &QueueContext) -> Result<(), Refusal> {
    require!(
        u64::from(number) >= first_free_queue(&hca.identity),
        "the doorbell of queue {number} lies on a page that is reserved for firmware"
    );
    let vector = hcr::eq_context::INTERRUPT.get(context);
    require!(vector < hca.identity.vectors.max(1).into(), "there is no vector {vector}");
    hca.memory.check_backed(&hca.tables.get(EQ_CMPT)?.entry(number)?)
}

pub(super) fn queue_buffer(hca: &Hca, context: &QueueContext) -> Result<Buffer, Refusal> {
    Ok(Buffer::Translated {
        entries: hca.tables.get(MTT)?.base.saturating_add(eq_context::MTT_OFFSET.get(context)),
        log_page_bytes: eq_context::LOG_PAGE_BYTES.get(context) + u64::from(PAGE_SHIFT),
        offset: eq_context::PAGE_OFFSET.get(context),
    })
}
