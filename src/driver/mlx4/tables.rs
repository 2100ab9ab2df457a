//! ConnectX's context tables, with the default sizes of Linux 6.12.

use std::ops::RangeInclusive;

use hw_defs::hcr::{self, PAGE_BYTES};
use hw_defs::mlx4::{self, Limits};

use crate::base::units::from_log;
use crate::driver::Result;
use crate::driver::hcr::{Answer, MAX_KEYS, MAX_TRANSLATIONS};
use crate::driver::icm::{CHUNK_BYTES, MAX_QUEUES, Plan, Profile, Space, Table, Wanted};

const QPS: u64 = 1 << 18;
const RDMARCS_PER_QP: u64 = 16;
const SRQS: u64 = 1 << 16;
const CQS: u64 = 1 << 16;
const EQS: u64 = 128;
const MPTS: u64 = 1 << 19;
const MIN_MTTS: u64 = 1 << 20;
const MCGS: u64 = 1 << 13;
const MCG_ENTRY_BYTES: u64 = 1024;
const CMPTS: u64 = mlx4::CMPT_RANGES.len() as u64 * mlx4::CMPT_RANGE_ENTRIES;

pub(super) fn plan(profile: &Profile, common: &Answer<hcr::Limits>) -> Result<Plan> {
    let limits = common.of_family::<Limits>();
    let table = |name, default, entry_bytes, allowed: RangeInclusive<u64>| Wanted {
        name,
        entries: profile.entries_up_to(name, default, *allowed.end()),
        entry_bytes,
        allowed,
    };
    let sized = |name, default, entry_bytes, allowed| {
        common.entry_bytes(name, entry_bytes).map(|bytes| table(name, default, bytes, allowed))
    };
    let queues = |reserved: u8, most: u8| from_log(reserved)..=from_log(most).min(MAX_QUEUES);

    let qps = profile.entries_up_to("qp", QPS, from_log(common.log_max_qps()).min(MAX_QUEUES));
    let system_queues = u64::from(limits.system_eqs());
    let eqs_allowed = match system_queues {
        0 => first_queue(common) + 1..=from_log(limits.log_max_eqs()).min(MAX_QUEUES),
        _ => {
            let sane = from_log(common.log_reserved_eqs()) + 1..=MAX_QUEUES;
            common.within("system_eqs", system_queues, sane)?;
            1..=MAX_QUEUES
        }
    };
    let only = hcr::MTT_ENTRY_BYTES..=hcr::MTT_ENTRY_BYTES;
    let mtt_entry_bytes =
        common.within("mtt_entry_bytes", common.mtt_entry_bytes().into(), only)?;
    let mut wanted = [
        sized(
            "qp",
            QPS,
            common.qp_entry_bytes(),
            queues(common.log_reserved_qps(), common.log_max_qps()),
        )?,
        sized("rdmarc", qps * RDMARCS_PER_QP, limits.rdmarc_entry_bytes(), qps..=MAX_TRANSLATIONS)?,
        sized("altc", qps, limits.altc_entry_bytes(), qps..=MAX_QUEUES)?,
        sized("auxc", qps, limits.auxc_entry_bytes(), qps..=MAX_QUEUES)?,
        sized(
            "srq",
            SRQS,
            common.srq_entry_bytes(),
            queues(common.log_reserved_srqs(), common.log_max_srqs()),
        )?,
        sized(
            "cq",
            CQS,
            common.cq_entry_bytes(),
            queues(common.log_reserved_cqs(), common.log_max_cqs()),
        )?,
        sized("eq", from_log(limits.log_max_eqs()).min(EQS), common.eq_entry_bytes(), eqs_allowed)?,
        table(
            "dmpt",
            MPTS,
            common.checked_mpt_entry_bytes()?,
            from_log(common.log_reserved_mpts()) + 1
                ..=from_log(common.log_max_mpts()).min(MAX_KEYS),
        ),
        sized("cmpt", CMPTS, limits.cmpt_entry_bytes(), CMPTS..=CMPTS)?,
        table(
            "mtt",
            default_translations(profile),
            mtt_entry_bytes,
            from_log(common.log_reserved_mtts()) + 1..=MAX_TRANSLATIONS,
        ),
        table(
            "mcg",
            MCGS,
            profile.mcg_entry_bytes().unwrap_or(MCG_ENTRY_BYTES),
            2..=from_log(common.log_max_mcgs()).min(MAX_QUEUES),
        ),
    ];
    let space = Space::Icm { bytes: common.icm_bytes()? };
    let plan = Plan::pack(&wanted, space)?;
    // Firmware with system EQs uses a context for each, whatever the table's size. Linux gets away
    // with that while the table comes last and they fit in its one chunk. Otherwise it has to grow.
    let may_overhang =
        |last: &Table| last.name == "eq" && system_queues * last.entry_bytes <= CHUNK_BYTES;
    if plan.tables().last().is_some_and(may_overhang) {
        return Ok(plan);
    }
    let eq = &mut wanted[usize::from(mlx4::Resource::EQ.0)];
    eq.entries = eq.entries.max(system_queues.next_power_of_two());
    Plan::pack(&wanted, space)
}

/// How many bytes of which tables are backed before INIT_HCA, in Linux's order.
pub(super) fn reserved(plan: &Plan, common: &Answer<hcr::Limits>) -> Vec<(Table, u64)> {
    let limits = common.of_family::<Limits>();
    let [qp, srq, cq, eq, cmpt, rdmarc] =
        ["qp", "srq", "cq", "eq", "cmpt", "rdmarc"].map(|name| plan.table(name));
    let [qps, srqs, cqs] =
        [common.log_reserved_qps(), common.log_reserved_srqs(), common.log_reserved_cqs()]
            .map(from_log);
    // Without system EQs only the contexts that INIT_HCA counts need memory, as in iPXE's hermon.c.
    let eqs = eq.entries.max(u64::from(limits.system_eqs()));
    let ranges = [(qp.entries, qps), (srq.entries, srqs), (cq.entries, cqs), (eqs, eqs)];
    let cmpts = (0..).zip(ranges).map(|(nth, (entries, reserved))| {
        cmpt.window(nth * mlx4::CMPT_RANGE_ENTRIES, entries).first(reserved)
    });
    cmpts
        .chain([
            eq.window(0, eqs).whole(),
            plan.table("mtt").first(from_log(common.log_reserved_mtts())),
            plan.table("dmpt").first(from_log(common.log_reserved_mpts())),
            qp.first(qps),
            plan.table("auxc").first(qps),
            plan.table("altc").first(qps),
            rdmarc.first(qps << (rdmarc.log_entries() - qp.log_entries())),
            cq.first(cqs),
            srq.first(srqs),
            plan.table("mcg").whole(),
        ])
        .collect()
}

/// Without system EQs: the first queue that is not reserved, nor has its doorbell on a reserved page.
pub(super) fn first_queue(common: &Answer<hcr::Limits>) -> u64 {
    from_log(common.log_reserved_eqs()).max(u64::from(common.reserved_uars()) * mlx4::EQS_PER_UAR)
}

/// Enough for twice the host's memory.
fn default_translations(profile: &Profile) -> u64 {
    let memory =
        profile.host_memory().or_else(|| crate::base::meminfo::bytes("MemTotal")).unwrap_or(0);
    (memory / PAGE_BYTES * 2).clamp(MIN_MTTS, MAX_TRANSLATIONS).next_power_of_two()
}
