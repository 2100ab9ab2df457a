//! The driver for InfiniHost, in Tavor mode and in MemFree mode.

mod events;
mod tables;

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use hw_defs::adapters::{Family, Product};
use hw_defs::hcr::{self as common, EqContext, Mpt, PAGE_BYTES, Status};
use hw_defs::mthca::{self, Chip, DdrError, InitHca, QueryFw, cmd, init_hca};
use hw_defs::{Overflow, Structure};
use zerocopy::IntoBytes;

use super::hcr::{
    self, Answer, DescribedEq, Generation, Hca, KeyFormat, KeyRule, NewEq, Request, Reset, Undo,
};
use super::icm::Space;
use super::{Adapter, DriverError, Result, Settings};
use crate::base::units::from_log;
use crate::bus::Device;
use crate::observation::{HcrAbsurdity, HcrLimitation, HcrOutcome};

const TAVOR_STEPS: &[&str] = &[
    "reset",
    "sys-en",
    "query-fw",
    "query-ddr",
    "query-limits",
    "profile",
    "init-hca",
    "query-adapter",
];
const MEMFREE_STEPS: &[&str] = &[
    "reset",
    "query-fw",
    "enable-lam",
    "run-fw",
    "query-limits",
    "profile",
    "map-icm",
    "init-hca",
    "query-adapter",
];
/// How long Linux waits for the card to return from a reset.
const RESET_TIMEOUT: Duration = Duration::from_secs(10);

pub(super) fn steps(product: &Product) -> &'static [&'static str] {
    if Chip::from_device_id(product.device_id).is_some_and(Chip::is_memfree) {
        MEMFREE_STEPS
    } else {
        TAVOR_STEPS
    }
}

pub(super) fn attach(
    product: &Product,
    device: Arc<Device>,
    settings: Settings,
) -> Result<Box<dyn Adapter>> {
    let chip =
        Chip::from_device_id(product.device_id).ok_or(HcrLimitation::NoInfiniHost(product.name))?;
    hcr::attach(
        Family::Mthca,
        Box::new(InfiniHost { chip, ddr: None, queues: 0..0 }),
        device,
        settings,
    )
}

struct InfiniHost {
    chip: Chip,
    /// Tavor mode: where the tables go.
    ddr: Option<Space>,
    queues: Range<u32>,
}

impl Generation for InfiniHost {
    fn bring_up(&mut self, hca: &mut Hca, step: &'static str) -> Result<HcrOutcome> {
        match step {
            "reset" => self.reset(hca),
            "sys-en" => enable_system(hca),
            "query-fw" => query_firmware(hca),
            "query-ddr" => self.query_ddr(hca),
            "enable-lam" => enable_lam(hca),
            "run-fw" => {
                let bytes = hca.run_firmware()?;
                Ok(HcrOutcome::FirmwareRunning { bytes, page_size_refusal: None })
            }
            "query-limits" => hca.query_limits(mthca::limits::LAYOUT),
            "profile" => self.plan(hca),
            "map-icm" => hca.map_tables(&tables::reserved(&hca.plan, &hca.limits)),
            "init-hca" => self.init_hca(hca),
            "query-adapter" => hca.query_adapter(),
            _ => Err(hcr::unknown_step(step)),
        }
    }

    fn eq_numbers(&self) -> Range<u32> {
        self.queues.clone()
    }

    fn describe_eq(&self, hca: &Hca, eq: &NewEq, common: EqContext) -> Result<DescribedEq> {
        events::describe(self.chip, hca, eq, common)
    }
}

impl InfiniHost {
    fn reset(&self, hca: &mut Hca) -> Result<HcrOutcome> {
        hca.registers()?;
        let has_bridge = self.chip == Chip::Tavor;
        hca.reset_chip(Reset { semaphore: None, timeout: RESET_TIMEOUT, has_bridge })
    }

    fn query_ddr(&mut self, hca: &mut Hca) -> Result<HcrOutcome> {
        let ddr = Answer::to(&mut hca.commands, &cmd::QUERY_DDR.call())?;
        hca.replies.memory = ddr.as_bytes().to_vec();
        let (start, end) = (ddr.start(), ddr.end());
        let firmware = hca.firmware.of_family::<QueryFw>().start();
        if !(start.is_multiple_of(PAGE_BYTES) && start < firmware && firmware <= end) {
            return Err(ddr.absurd(HcrAbsurdity::Ddr { start, end, firmware }));
        }
        self.ddr = Some(Space::Ddr { start, bytes: firmware - start });
        Ok(HcrOutcome::Ddr { bytes: (end - start).saturating_add(1), for_tables: firmware - start })
    }

    fn plan(&mut self, hca: &mut Hca) -> Result<HcrOutcome> {
        let plan = tables::plan(&hca.settings.profile, &hca.limits, hca.uar_pages()?, self.ddr)?;
        let end = Overflow::fit("EQs", plan.table("eq").entries.min(mthca::EQS))?;
        self.queues = 1 << hca.limits.log_reserved_eqs()..end;
        Ok(hca.adopt(plan))
    }

    fn init_hca(&self, hca: &mut Hca) -> Result<HcrOutcome> {
        let [mpt, mtt, eec, mcg, uar, uarc] =
            ["mpt", "mtt", "eec", "mcg", "uar", "uarc"].map(|name| hca.plan.table(name));
        let rule = match self.chip {
            Chip::Sinai if mpt.entries <= mthca::SINAI_MAX_MPTS => KeyRule::Sinai,
            Chip::Sinai | Chip::Arbel => KeyRule::Rotated,
            Chip::Tavor | Chip::ArbelCompatible => KeyRule::Tavor,
        };
        let keys = KeyFormat {
            rule,
            mpt,
            mtt,
            reserved_keys: from_log(hca.limits.log_reserved_mpts()),
            reserved_mtt_bytes: tables::reserved_mtt_bytes(&hca.limits, self.chip.is_memfree()),
            mtt_origin: mtt.offset,
            pd: hca.limits.reserved_pds().into(),
            own_fields: Mpt::new(),
        };
        let mut input = InitHca::copied_from(hca.init_hca_input(&keys)?.as_bytes())
            .with_sinai_keys(rule == KeyRule::Sinai)
            .with_eec_base(eec.short_base())?
            .with_log_eecs(eec.log_entries())
            .with_eqp_base(hca.plan.table("eqp").offset)
            .with_eeec_base(hca.plan.table("eeec").offset)
            .with_rdb_base(hca.plan.table("rdb").offset)
            .with_uar_scratch_base(uar.offset)
            .with_uarc_base(uarc.offset)
            .with_mcg_hash_entries(Overflow::fit("mcg_hash_entries", mcg.entries / 2)?);
        if self.chip.is_memfree() {
            if hca.limits.flag_ipoib_checksum() {
                input.set_ipoib_checksum(init_hca::IPOIB_CHECKSUM.max())?;
            }
            let log_uarc_pages = (uarc.entry_bytes / PAGE_BYTES).trailing_zeros();
            input.set_log_uarc_pages(Overflow::fit("log_uarc_pages", log_uarc_pages)?);
            input.set_log_uars(uar.log_entries());
        }
        hca.init_hca(&input, keys)
    }
}

/// The offset of a register that firmware gives by its address on the card's side of the bus.
fn register_offset(address: u64) -> u64 {
    address % common::REGISTER_BAR_BYTES
}

fn enable_system(hca: &mut Hca) -> Result<HcrOutcome> {
    let reply = hca.commands.exchange(&Request::of(&cmd::SYS_EN.call()), &mut []);
    let enabled = reply.and_then(|reply| match reply.failure {
        Some(failure) if Status(failure.status) == Status::DDR_MEM_ERR => {
            let error = DdrError::copied_from(&reply.immediate.to_be_bytes());
            let (syndrome, socket) = (error.syndrome(), error.socket());
            log::warn!("the card's memory failed with syndrome {syndrome:#x}, in socket {socket}");
            Err(DriverError::Failed(failure))
        }
        Some(failure) => Err(DriverError::Failed(failure)),
        None => Ok(HcrOutcome::SystemEnabled),
    });
    hca.unless_refused(Undo::System, enabled)
}

fn query_firmware(hca: &mut Hca) -> Result<HcrOutcome> {
    let summary = hca.query_firmware()?;
    hca.watch_errors(hca.registers()?, register_offset(hca.firmware.error_buffer()))?;
    Ok(summary)
}

fn enable_lam(hca: &mut Hca) -> Result<HcrOutcome> {
    let enabled = hca.commands.exec(&cmd::ENABLE_LAM.call());
    match hca.unless_refused(Undo::System, enabled) {
        Ok(lam) => {
            hca.replies.memory = lam.as_bytes().to_vec();
            Ok(HcrOutcome::Lam(Some(lam.end().saturating_sub(lam.start()).saturating_add(1))))
        }
        Err(DriverError::Failed(failure)) if Status(failure.status) == Status::LAM_NOT_PRE => {
            Ok(HcrOutcome::Lam(None))
        }
        Err(error) => Err(error),
    }
}
