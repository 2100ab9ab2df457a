//! The driver for physical functions of ConnectX to ConnectX-3.

mod tables;

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use hw_defs::adapters::Family;
use hw_defs::hcr::{self as common, PAGE_SHIFT, Status};
use hw_defs::mlx4::{
    self, EqContext, EqDoorbell, InitHca, Limits, ModStatCfg, Mpt, QueryFw, cmd, mpt,
};
use hw_defs::{Overflow, Structure, pci};
use zerocopy::IntoBytes;

use super::hcr::{
    self, Answer, BarOffset, DescribedEq, Doorbell, Generation, Hca, InterruptLine, KeyFormat,
    KeyRule, NewEq, Reset, Undo,
};
use super::{Adapter, DriverError, Result, Settings};
use crate::base::units::from_log;
use crate::bus::{Bar, Device};
use crate::observation::{HcrAbsurdity, HcrLimitation, HcrOutcome};
use crate::results::IrqMode;

pub(super) const STEPS: &[&str] = &[
    "ownership",
    "reset",
    "query-fw",
    "run-fw",
    "query-limits",
    "profile",
    "map-icm",
    "init-hca",
    "query-adapter",
];
/// With Linux's deadlines.
const RESET: Reset = Reset {
    semaphore: Some((mlx4::RESET_SEMAPHORE, Duration::from_secs(10))),
    timeout: Duration::from_secs(2),
    has_bridge: false,
};

pub(super) fn attach(device: Arc<Device>, settings: Settings) -> Result<Box<dyn Adapter>> {
    hcr::attach(Family::Mlx4, Box::new(ConnectX { queues: 0..0 }), device, settings)
}

struct ConnectX {
    queues: Range<u32>,
}

impl Generation for ConnectX {
    fn bring_up(&mut self, hca: &mut Hca, step: &'static str) -> Result<HcrOutcome> {
        match step {
            "ownership" => take_ownership(hca),
            "reset" => hca.reset_chip(RESET),
            "query-fw" => query_firmware(hca),
            "run-fw" => run_firmware(hca),
            "query-limits" => hca.query_limits(mlx4::limits::LAYOUT),
            "profile" => plan(hca),
            "map-icm" => hca.map_tables(&tables::reserved(&hca.plan, &hca.limits)),
            "init-hca" => self.init_hca(hca),
            "query-adapter" => hca.query_adapter(),
            _ => Err(hcr::unknown_step(step)),
        }
    }

    fn eq_numbers(&self) -> Range<u32> {
        self.queues.clone()
    }

    fn describe_eq(
        &self,
        hca: &Hca,
        eq: &NewEq,
        context: common::EqContext,
    ) -> Result<DescribedEq> {
        let vector = u8::try_from(eq.route.vector)
            .map_err(|_| HcrLimitation::VectorAbove { family: Family::Mlx4, last: u8::MAX })?;
        let context = context.with_state(common::EQ_ARMED)?.with_interrupt(vector);
        let context =
            *EqContext::copied_from(context.as_bytes()).with_mtt_offset(eq.list_address)?;
        let fw = hca.firmware.of_family::<QueryFw>();
        let (bar, bytes) = (named_bar(hca, fw.clear_interrupt_bar())?, size_of::<u64>() as u64);
        let register = fw.register("clear_interrupt", bar, fw.clear_interrupt(), bytes)?;
        let (uars, offset) =
            (hca.device().bar(common::UAR_BAR)?, mlx4::eq_doorbell_offset(eq.number));
        let doorbell = QueueDoorbell {
            line: (eq.route.mode == IrqMode::Intx)
                .then_some(InterruptLine { register, pin: hca.inta_pin }),
            doorbell: hca.limits.register(
                "eq_doorbell",
                uars,
                offset,
                size_of::<EqDoorbell>() as u64,
            )?,
        };
        Ok(DescribedEq { context, doorbell: Box::new(doorbell) })
    }
}

impl ConnectX {
    fn init_hca(&mut self, hca: &mut Hca) -> Result<HcrOutcome> {
        let [qp, rdmarc, eq, mpt, mtt, mcg] =
            ["qp", "rdmarc", "eq", "dmpt", "mtt", "mcg"].map(|name| hca.plan.table(name));
        let limits = hca.limits.of_family::<Limits>();
        let own_fields = Mpt::new().with_enable_invalidate(mpt::ENABLE_INVALIDATE.max())?;
        let keys = KeyFormat {
            rule: KeyRule::Rotated,
            mpt,
            mtt,
            reserved_keys: from_log(limits.log_reserved_mpts()),
            reserved_mtt_bytes: from_log(limits.log_reserved_mtts()) * mtt.entry_bytes,
            mtt_origin: 0,
            pd: limits.reserved_pds().into(),
            own_fields: *own_fields.with_log_page_bytes(PAGE_SHIFT),
        };
        // Events stay 32 bytes long, as under Linux with enable_64b_cqe_eqe=0 and in iPXE's hermon.c.
        let mut input = InitHca::copied_from(hca.init_hca_input(&keys)?.as_bytes())
            .with_version(Overflow::fit("version", mlx4::INIT_HCA_VERSION)?)
            .with_log_cache_line_bytes(mlx4::CACHE_LINE_64)?
            .with_cache_line_given(true)
            .with_ipoib_checksum(limits.flag_ipoib_checksum())
            .with_counters(limits.flag_counters())
            .with_rss_ip_fragments(limits.flag_rss_ip_fragments())
            .with_memory_windows(limits.flag_memory_windows())
            .with_unicast_steering(
                limits.flag_unicast_steering() && limits.flag_multicast_steering(),
            )
            .with_altc_base(hca.plan.table("altc").offset)
            .with_auxc_base(hca.plan.table("auxc").offset)
            .with_cmpt_base(hca.plan.table("cmpt").offset)
            .with_rdmarc_base(rdmarc.short_base())?
            .with_log_rdmarc_per_qp(rdmarc.log_entries() - qp.log_entries())
            .with_log_mcg_hash_entries(mcg.log_entries() - 1)
            .with_system_eqs(limits.system_eqs());
        input.set_log_uars(Overflow::fit("log_uars", hca.uar_pages()?.trailing_zeros())?);
        if limits.system_eqs() != 0 {
            input.set_log_eqs(Overflow::fit("log_eqs", mlx4::LOG_EQS_SYSTEM)?);
        }
        let outcome = hca.init_hca(&input, keys)?;
        self.queues = match limits.system_eqs() {
            0 => {
                Overflow::fit("EQs", tables::first_queue(&hca.limits))?
                    ..Overflow::fit("EQs", eq.entries)?
            }
            system_eqs => query_func(hca, system_eqs)?,
        };
        Ok(outcome)
    }
}

/// This function's share of the system's EQs.
fn query_func(hca: &mut Hca, system_eqs: u16) -> Result<Range<u32>> {
    let func = Answer::to(&mut hca.commands, &cmd::QUERY_FUNC.call())?;
    let end = func.within("max_eqs", func.max_eqs(), 1..=system_eqs.into())?;
    let first = func.within("reserved_eqs", func.reserved_eqs(), 0..=(end - 1).into())?;
    Ok(first.into()..end.into())
}

fn take_ownership(hca: &mut Hca) -> Result<HcrOutcome> {
    let was_left_taken = match hca.registers()?.read32(mlx4::OWNER)? {
        0 => false,
        pci::ALL_ONES => return Err(DriverError::GONE),
        // The semaphore keeps a card's functions apart, and VFIO gives this one to nobody else.
        _ if hca.device().config16(pci::header::TYPE)? & pci::header::MULTI_FUNCTION == 0 => true,
        _ => return Err(HcrLimitation::OwnedByAnotherFunction.into()),
    };
    hca.will_undo(Undo::Ownership);
    Ok(HcrOutcome::Owned { was_left_taken })
}

fn query_firmware(hca: &mut Hca) -> Result<HcrOutcome> {
    let outcome = hca.query_firmware()?;
    let fw = hca.firmware.of_family::<QueryFw>();
    fw.within("command_revision", fw.command_revision(), mlx4::COMMAND_REVISIONS)?;
    hca.watch_errors(named_bar(hca, fw.error_buffer_bar())?, fw.error_buffer())?;
    Ok(outcome)
}

fn run_firmware(hca: &mut Hca) -> Result<HcrOutcome> {
    let bytes = hca.run_firmware()?;
    let input = ModStatCfg::new().with_set_page_bytes(1);
    let page_size_refusal = match hca.commands.run(&cmd::MOD_STAT_CFG.with(&input)) {
        // Linux goes on after any refusal. Only an internal error is a fault of the card.
        Err(DriverError::Failed(failure)) if Status(failure.status) != Status::INTERNAL_ERR => {
            Some(Status(failure.status))
        }
        outcome => outcome.map(|_| None)?,
    };
    Ok(HcrOutcome::FirmwareRunning { bytes, page_size_refusal })
}

fn plan(hca: &mut Hca) -> Result<HcrOutcome> {
    hca.uar_pages()?;
    let plan = tables::plan(&hca.settings.profile, &hca.limits)?;
    Ok(hca.adopt(plan))
}

/// The BAR that a field of QUERY_FW names.
fn named_bar(hca: &Hca, field: u8) -> Result<Bar> {
    match mlx4::bar(field.into()) {
        index @ (common::REGISTER_BAR | common::UAR_BAR) => Ok(hca.device().bar(index)?),
        index => Err(hca.firmware.absurd(HcrAbsurdity::NoSuchBar(index))),
    }
}

struct QueueDoorbell {
    line: Option<InterruptLine>,
    doorbell: BarOffset,
}

impl Doorbell for QueueDoorbell {
    fn clear_interrupt(&self) -> Result<()> {
        self.line.as_ref().map_or(Ok(()), InterruptLine::clear)
    }

    fn arm(&self, consumed: u32, _entries: u32) -> Result<()> {
        let word = EqDoorbell::new().with_arm(true).with_consumer_index(consumed);
        let word = u32::from_be_bytes(zerocopy::transmute!(word));
        Ok(self.doorbell.bar.write32(self.doorbell.offset, word)?)
    }
}
