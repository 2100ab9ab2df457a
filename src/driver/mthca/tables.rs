//! InfiniHost's context tables, with the default sizes of Linux 6.12.

use std::ops::RangeInclusive;

use hw_defs::hcr;
use hw_defs::mthca::{self, Limits, init_hca};

use crate::base::units::from_log;
use crate::driver::Result;
use crate::driver::hcr::{Answer, MAX_KEYS, MAX_TRANSLATIONS};
use crate::driver::icm::{MAX_QUEUES, Plan, Profile, Space, Table, Wanted};

const QPS: u64 = 1 << 16;
const RDBS_PER_QP: u64 = 4;
const CQS: u64 = 1 << 16;
const MCGS: u64 = 1 << 13;
const MCG_ENTRY_BYTES: u64 = 256;
const MPTS: u64 = 1 << 17;
const MTT_SEGMENTS: u64 = 1 << 20;
const UDAVS: u64 = 1 << 15;
const UARC_BYTES: u64 = 1 << 18;

/// Places the tables in `ddr` in Tavor mode, and otherwise in ICM.
pub(super) fn plan(
    profile: &Profile,
    common: &Answer<hcr::Limits>,
    uar_pages: u64,
    ddr: Option<Space>,
) -> Result<Plan> {
    let (limits, memfree) = (common.of_family::<Limits>(), ddr.is_none());
    let table = |name, default, entry_bytes, allowed: RangeInclusive<u64>| Wanted {
        name,
        entries: profile.entries_up_to(name, default, *allowed.end()),
        entry_bytes,
        allowed,
    };
    // Firmware need not give a size for the entries of a table that has none.
    let sized = |name, default, entry_bytes: u16, allowed| -> Result<Wanted> {
        let wanted = table(name, default, entry_bytes.into(), allowed);
        if wanted.entries != 0 {
            common.entry_bytes(name, entry_bytes)?;
        }
        Ok(wanted)
    };
    let queues = |reserved: u8, most: u8| from_log(reserved)..=from_log(most).min(MAX_QUEUES);
    let optional = |name, reserved, most| {
        if profile.entries(name, 1) == 0 { 0..=0 } else { queues(reserved, most) }
    };

    let (qps, eecs, uars) = (
        profile.entries_up_to("qp", QPS, from_log(common.log_max_qps()).min(MAX_QUEUES)),
        profile.entries("eec", 0),
        profile.entries("uar", uar_pages),
    );
    let srqs = if common.flag_srq() { from_log(common.log_max_srqs()).min(MAX_QUEUES) } else { 0 };
    let srqs_allowed = if srqs == 0 {
        0..=0
    } else {
        optional("srq", common.log_reserved_srqs(), common.log_max_srqs())
    };
    let eecs_allowed =
        if eecs == 0 { 0..=0 } else { queues(limits.log_reserved_eecs(), limits.log_max_eecs()) };
    let mpt_entry_bytes =
        if memfree { common.checked_mpt_entry_bytes()? } else { size_of::<hcr::Mpt>() as u64 };
    let reserved_segments = reserved_mtt_bytes(common, memfree).div_ceil(mthca::MTT_SEGMENT_BYTES);
    let (udavs, uarcs) = if memfree { (0, uars) } else { (UDAVS, 0) };
    let wanted = [
        sized(
            "qp",
            QPS,
            common.qp_entry_bytes(),
            queues(common.log_reserved_qps(), common.log_max_qps()),
        )?,
        sized("eec", 0, limits.eec_entry_bytes(), eecs_allowed)?,
        sized("srq", srqs, common.srq_entry_bytes(), srqs_allowed)?,
        sized(
            "cq",
            CQS,
            common.cq_entry_bytes(),
            queues(common.log_reserved_cqs(), common.log_max_cqs()),
        )?,
        sized("eqp", qps, limits.eqp_entry_bytes(), qps..=MAX_QUEUES)?,
        sized("eeec", eecs, limits.eeec_entry_bytes(), eecs..=MAX_QUEUES)?,
        sized(
            "eq",
            mthca::EQS,
            common.eq_entry_bytes(),
            from_log(common.log_reserved_eqs()) + 1
                ..=from_log(limits.log_max_eqs()).min(MAX_QUEUES),
        )?,
        table("rdb", qps * RDBS_PER_QP, mthca::RDB_ENTRY_BYTES, qps..=MAX_TRANSLATIONS),
        // Half of the groups form the hash table, whose size has a field of its own.
        table(
            "mcg",
            MCGS,
            profile.mcg_entry_bytes().unwrap_or(MCG_ENTRY_BYTES),
            2..=from_log(common.log_max_mcgs()).min(init_hca::MCG_HASH_ENTRIES.max() + 1),
        ),
        table(
            "mpt",
            MPTS,
            mpt_entry_bytes,
            from_log(common.log_reserved_mpts()) + 1
                ..=from_log(common.log_max_mpts()).min(MAX_KEYS),
        ),
        table(
            "mtt",
            MTT_SEGMENTS,
            mthca::MTT_SEGMENT_BYTES,
            reserved_segments + 1..=MAX_TRANSLATIONS,
        ),
        // In Tavor mode firmware is told no count, and may use an entry for every UAR.
        sized(
            "uar",
            uar_pages,
            limits.uar_entry_bytes(),
            if memfree { driver_uar(common) + 1 } else { uar_pages }..=uar_pages,
        )?,
        table("udav", udavs, mthca::UDAV_ENTRY_BYTES, 0..=MAX_QUEUES),
        table("uarc", uarcs, UARC_BYTES, uarcs..=if memfree { uar_pages } else { 0 }),
    ];
    let space = match ddr {
        Some(space) => space,
        None => Space::Icm { bytes: common.icm_bytes()? },
    };
    Plan::pack(&wanted, space)
}

/// How many bytes of which tables are backed before INIT_HCA, in Linux's order.
pub(super) fn reserved(plan: &Plan, common: &Answer<hcr::Limits>) -> [(Table, u64); 10] {
    let limits = common.of_family::<Limits>();
    let first = |name, reserved: u8| plan.table(name).first(from_log(reserved));
    [
        plan.table("eq").whole(),
        (plan.table("mtt"), reserved_mtt_bytes(common, true)),
        first("mpt", common.log_reserved_mpts()),
        first("qp", common.log_reserved_qps()),
        first("eqp", common.log_reserved_qps()),
        first("cq", common.log_reserved_cqs()),
        first("srq", common.log_reserved_srqs()),
        first("eec", limits.log_reserved_eecs()),
        first("eeec", limits.log_reserved_eecs()),
        plan.table("mcg").whole(),
    ]
}

pub(super) fn reserved_mtt_bytes(common: &Answer<hcr::Limits>, memfree: bool) -> u64 {
    from_log(common.log_reserved_mtts())
        * if memfree { hcr::MTT_ENTRY_BYTES } else { mthca::MTT_SEGMENT_BYTES }
}

/// The UAR that Linux takes for itself. The one before it may carry commands.
pub(super) fn driver_uar(common: &Answer<hcr::Limits>) -> u64 {
    u64::from(common.reserved_uars()) + 1
}
