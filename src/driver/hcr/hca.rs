//! The steps of bring-up and teardown that the two families share.

use std::sync::Arc;
use std::time::Duration;

use hw_defs::adapters::Family;
use hw_defs::hcr::{self, Immediate, InitHca, Limits, PAGE_BYTES, QueryFw, cmd, limits};
use hw_defs::mthca::Opcode;
use hw_defs::{Field, Layout, Overflow, mlx4};
use zerocopy::IntoBytes;

use super::hand_made::UserObjects;
use super::keys::MptKeys;
use super::queue::Queue;
use super::{Answer, Hcr, KeyFormat, Request, Reset, answer};
use crate::bus::{Bar, Device};
use crate::driver::icm::{Area, Icm, Plan, Table};
use crate::driver::{DriverError, Facts, HcrReplies, RawCommand, Result, Settings, psid};
use crate::observation::{Absurdity, HcrAbsurdity, HcrLimitation, HcrOutcome};
use crate::results::{Capability, IcmMap};

/// Tokens have 16 bits.
const LOG_MAX_COMMANDS: u64 = 16;
/// Known cards have 16.
const MAX_ERROR_DWORDS: u64 = 1024;
/// Known cards want a page of page tables for about 500 of ICM.
const MIN_ICM_PAGES_PER_AUX_PAGE: u64 = 16;
/// What firmware may want beside that, however small the tables.
const AUX_PAGES_TO_SPARE: u64 = 4096;
/// How long Linux lets an mlx4 card be after giving up its ownership.
const OWNERSHIP_PAUSE: Duration = Duration::from_secs(1);

/// Something that teardown must undo.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Undo {
    Ownership,
    /// Whatever firmware will not undo itself, if the host has no reset to end it.
    Chip(Reset),
    System,
    Area(Area),
    Tables,
    Hca,
}

/// One card, as far as it has been brought up.
pub(crate) struct Hca {
    pub(crate) family: Family,
    pub(crate) settings: Settings,
    pub(crate) commands: Hcr,
    pub(crate) firmware: Answer<QueryFw>,
    pub(crate) limits: Answer<Limits>,
    /// Those that bring-up itself has no more use for.
    pub(crate) replies: HcrReplies,
    pub(crate) plan: Plan,
    pub(crate) inta_pin: u8,
    pub(super) icm: Icm,
    pub(super) keys: Option<MptKeys>,
    pub(super) queue: Option<Queue>,
    /// EQs that firmware would not give back, whose numbers are therefore taken.
    pub(super) lost_queues: u32,
    user_objects: UserObjects,
    facts: Facts,
    undo: Vec<Undo>,
}

impl Hca {
    pub(super) fn new(device: Arc<Device>, family: Family, settings: Settings) -> Result<Self> {
        Ok(Self {
            commands: Hcr::new(device, family, &settings)?,
            family,
            settings,
            firmware: Answer::default(),
            limits: Answer::default(),
            replies: HcrReplies::default(),
            plan: Plan::default(),
            inta_pin: 0,
            icm: Icm::default(),
            keys: None,
            queue: None,
            lost_queues: 0,
            user_objects: UserObjects::default(),
            facts: Facts::default(),
            undo: Vec::new(),
        })
    }

    pub(crate) fn device(&self) -> &Device {
        self.commands.device()
    }

    /// The BAR with the registers, which has one size on every card.
    pub(crate) fn registers(&self) -> Result<Bar> {
        let bar = self.device().bar(hcr::REGISTER_BAR)?;
        if bar.bytes() != hcr::REGISTER_BAR_BYTES {
            return Err(
                HcrLimitation::RegisterBar { family: self.family, bytes: bar.bytes() }.into()
            );
        }
        Ok(bar)
    }

    pub(crate) fn will_undo(&mut self, undo: Undo) {
        self.undo.push(undo);
    }

    pub(crate) fn reset_chip(&mut self, reset: Reset) -> Result<HcrOutcome> {
        let outcome = reset.run(self.device())?;
        if !self.device().can_reset() {
            self.will_undo(Undo::Chip(reset));
        }
        Ok(outcome)
    }

    /// Keeps teardown true to the state in which a command of the user's has left the card, and
    /// says whether it knows that command.
    pub(super) fn follow(&mut self, command: &RawCommand) -> bool {
        match Opcode(command.opcode) {
            Opcode::INIT_HCA if !self.undo.contains(&Undo::Hca) => self.will_undo(Undo::Hca),
            Opcode::CLOSE_HCA => {
                self.undo.retain(|&undo| undo != Undo::Hca);
                self.user_objects = UserObjects::default();
            }
            _ => return self.user_objects.follow(command),
        }
        true
    }

    /// Notes what a command leaves to undo. Unless it was refused it may take effect, however late.
    pub(crate) fn unless_refused<T>(&mut self, undo: Undo, outcome: Result<T>) -> Result<T> {
        if !matches!(outcome, Err(DriverError::Failed(_))) {
            self.will_undo(undo);
        }
        outcome
    }

    pub(crate) fn query_firmware(&mut self) -> Result<HcrOutcome> {
        self.firmware = Answer::to(&mut self.commands, &cmd::QUERY_FW.call())?;
        let fw = &self.firmware;
        let digits = if self.family == Family::Mlx4 { 3 } else { 1 };
        let version = format!("{}.{}.{:0digits$}", fw.major(), fw.minor(), fw.subminor());
        self.facts.firmware = Some(version.clone());
        let max_commands =
            1 << fw.within("log_max_commands", fw.log_max_commands(), 0..=LOG_MAX_COMMANDS)?;
        self.commands.allow(max_commands);
        Ok(HcrOutcome::Firmware { version, max_commands })
    }

    /// Watches the catastrophic error buffer from now on.
    pub(crate) fn watch_errors(&mut self, bar: Bar, offset: u64) -> Result<()> {
        let fw = &self.firmware;
        let dwords =
            fw.within("error_buffer_dwords", fw.error_buffer_dwords(), 1..=MAX_ERROR_DWORDS)?;
        let bytes = u64::from(dwords) * size_of::<u32>() as u64;
        self.commands
            .register
            .watch_errors(fw.register("error_buffer", bar, offset, bytes)?, dwords)
    }

    /// Maps firmware's memory, starts it, and gives the size of that memory.
    pub(crate) fn run_firmware(&mut self) -> Result<u64> {
        let pages =
            self.firmware.within("pages", self.firmware.pages().into(), 1..=u16::MAX.into())?;
        self.map_area(Area::Firmware, pages)?;
        self.commands.run(&cmd::RUN_FW.call())?;
        Ok(pages * PAGE_BYTES)
    }

    /// `own` is the family's part of the reply.
    pub(crate) fn query_limits(&mut self, own: Layout) -> Result<HcrOutcome> {
        self.limits = Answer::to(&mut self.commands, &cmd::QUERY_DEV_LIM.call())?;
        let fields = limits::LAYOUT.fields.iter().chain(own.fields);
        let capability = |&(name, field): &(&str, Field)| Capability {
            name: name.to_ascii_lowercase(),
            current: field.get(self.limits.as_bytes()),
            maximum: None,
            asked: None,
        };
        self.facts.capabilities = fields.map(capability).collect();
        Ok(HcrOutcome::Limits {
            ports: self.limits.ports(),
            log_qps: self.limits.log_max_qps(),
            log_mpts: self.limits.log_max_mpts(),
        })
    }

    pub(crate) fn uar_pages(&self) -> Result<u64> {
        self.limits.uar_pages(self.device().bar(hcr::UAR_BAR)?.bytes())
    }

    pub(crate) fn adopt(&mut self, plan: Plan) -> HcrOutcome {
        self.plan = plan;
        HcrOutcome::Profile { tables: self.plan.tables().len(), bytes: self.plan.total_bytes() }
    }

    /// Announces the tables, and backs the first so many bytes of each of these for good.
    pub(crate) fn map_tables(&mut self, reserved: &[(Table, u64)]) -> Result<HcrOutcome> {
        let icm_bytes = self.plan.total_bytes();
        let pages = self.commands.run(&cmd::SET_ICM_SIZE.with(&Immediate::new(icm_bytes)))?;
        let max = icm_bytes / PAGE_BYTES / MIN_ICM_PAGES_PER_AUX_PAGE + AUX_PAGES_TO_SPARE;
        if !(1..=max).contains(&pages) {
            return Err(DriverError::BadReply {
                command: Some(self.commands.command(cmd::SET_ICM_SIZE.opcode())),
                what: Absurdity::Hcr(HcrAbsurdity::AuxPages { pages, icm_bytes, max }),
            });
        }
        self.replies.aux_pages = Some(pages);
        self.map_area(Area::Auxiliary, pages)?;
        self.will_undo(Undo::Tables);
        let before = self.device().mapped_bytes();
        for (table, bytes) in reserved {
            self.icm.hold(&mut self.commands, table, 0..*bytes)?;
        }
        let reserved_bytes = self.device().mapped_bytes() - before;
        Ok(HcrOutcome::IcmMapped { aux_bytes: pages * PAGE_BYTES, reserved_bytes })
    }

    /// The part of INIT_HCA's input that both families have.
    pub(crate) fn init_hca_input(&self, keys: &KeyFormat) -> Result<InitHca> {
        let [qp, srq, cq, eq, mcg] =
            ["qp", "srq", "cq", "eq", "mcg"].map(|name| self.plan.table(name));
        Ok(InitHca::new()
            .with_big_endian_host(cfg!(target_endian = "big"))
            .with_check_ud_port(true)
            .with_qp_base(qp.short_base())?
            .with_log_qps(qp.log_entries())
            .with_srq_base(srq.short_base())?
            .with_log_srqs(srq.log_entries())
            .with_cq_base(cq.short_base())?
            .with_log_cqs(cq.log_entries())
            .with_eq_base(eq.short_base())?
            .with_log_eqs(eq.log_entries())
            .with_mcg_base(mcg.offset)
            .with_log_mcgs(mcg.log_entries())
            .with_log_mcg_entry_bytes(Overflow::fit(
                "log_mcg_entry_bytes",
                mcg.entry_bytes.trailing_zeros(),
            )?)
            .with_mpt_base(keys.mpt.offset)
            .with_log_mpts(keys.mpt.log_entries())
            .with_mtt_base(keys.mtt.offset))
    }

    pub(crate) fn init_hca(&mut self, input: &InitHca, keys: KeyFormat) -> Result<HcrOutcome> {
        let opened = self.commands.run(&cmd::INIT_HCA.with(input));
        self.unless_refused(Undo::Hca, opened)?;
        self.commands.register.trust_errors();
        let free_mpts = keys.mpt.entries - keys.reserved_keys;
        self.keys = Some(MptKeys::new(keys)?);
        Ok(HcrOutcome::Initialized { free_mpts })
    }

    pub(crate) fn query_adapter(&mut self) -> Result<HcrOutcome> {
        let adapter = self.commands.exec(&cmd::QUERY_ADAPTER.call())?;
        self.replies.adapter = adapter.as_bytes().to_vec();
        self.inta_pin = adapter.inta_pin();
        self.facts.psid = psid(&hcr::board_id(adapter.as_bytes()));
        Ok(HcrOutcome::Adapter { psid: self.facts.psid.clone(), inta_pin: self.inta_pin })
    }

    pub(super) fn replies(&mut self) -> Result<HcrReplies> {
        if self.family == Family::Mlx4 {
            let first_port = mlx4::cmd::QUERY_PORT.call().in_modifier(1);
            match self.commands.query::<[u8; answer::BYTES]>(Request::of(&first_port)) {
                // Early firmware lacks the command.
                Err(DriverError::Failed(_)) => {}
                port => self.replies.port = port?.to_vec(),
            }
        }
        let (firmware, limits) =
            (self.firmware.as_bytes().to_vec(), self.limits.as_bytes().to_vec());
        Ok(HcrReplies { firmware, limits, ..self.replies.clone() })
    }

    pub(super) fn facts(&self) -> Facts {
        let icm = (!self.plan.tables().is_empty()).then(|| IcmMap {
            total_bytes: self.plan.total_bytes(),
            tables: self.plan.tables().iter().map(Into::into).collect(),
            chunks: self.icm.mapped(),
        });
        Facts { icm, ..self.facts.clone() }
    }

    pub(super) fn tear_down(&mut self) -> Option<(&'static str, Result<HcrOutcome>)> {
        if self.queue.is_some() && !self.commands.is_given_up() {
            return Some(("remove-eq", self.remove_eq().map(|()| HcrOutcome::EqRemoved)));
        }
        if !self.commands.is_given_up()
            && let Some(outcome) = self.user_objects.destroy(&mut self.commands)
        {
            return Some(("destroy-objects", outcome));
        }
        let (name, outcome) = loop {
            let returned = |bytes| HcrOutcome::Unmapped { bytes };
            break match self.undo.pop()? {
                Undo::Ownership => match self.give_up_ownership() {
                    Ok(false) => continue,
                    given => ("release-ownership", given.map(|_| HcrOutcome::OwnershipReleased)),
                },
                // The next driver turns DMA on before its own reset, and firmware has our addresses.
                Undo::Chip(reset) if self.commands.is_given_up() => {
                    self.commands.register.ignore_errors();
                    match self.device().is_gone() {
                        Ok(true) => continue,
                        _ => ("reset-chip", reset.run(self.device())),
                    }
                }
                Undo::Chip(_) => continue,
                _ if self.commands.is_given_up() => continue,
                Undo::Tables if !self.icm.has_chunks() => continue,
                Undo::Hca => (
                    "close-hca",
                    self.commands.run(&cmd::CLOSE_HCA.call()).map(|_| HcrOutcome::Closed),
                ),
                Undo::Tables => {
                    ("unmap-icm", self.icm.unmap_chunks(&mut self.commands).map(returned))
                }
                Undo::Area(area) => {
                    let name = if area == Area::Firmware { "unmap-fa" } else { "unmap-icm-aux" };
                    (name, self.icm.unmap_area(&mut self.commands, area).map(returned))
                }
                // Linux also ends ENABLE_LAM with SYS_DIS.
                Undo::System => (
                    "sys-dis",
                    self.commands.run(&cmd::SYS_DIS.call()).map(|_| HcrOutcome::SystemDisabled),
                ),
            };
        };
        match outcome {
            // What firmware has not let go of rests on all that would be undone next.
            Err(_) => self.commands.give_up(),
            Ok(_) if self.firmware_has_stopped() => self.commands.register.ignore_errors(),
            Ok(_) => {}
        }
        Some((name, outcome))
    }

    fn firmware_has_stopped(&self) -> bool {
        !self.commands.is_given_up()
            && self.undo.iter().all(|undo| matches!(undo, Undo::Ownership | Undo::Chip(_)))
    }

    /// Whether there still was a card to give up.
    fn give_up_ownership(&self) -> Result<bool> {
        if self.device().is_gone()? {
            return Ok(false);
        }
        self.device().trace().watch_registers();
        self.registers()?.write32(mlx4::OWNER, 0)?;
        self.device().pause(OWNERSHIP_PAUSE);
        Ok(true)
    }

    fn map_area(&mut self, area: Area, pages: u64) -> Result<()> {
        let outcome = self.icm.map_area(&mut self.commands, area, pages * PAGE_BYTES);
        if self.icm.has_area(area) {
            self.will_undo(Undo::Area(area));
        }
        outcome
    }
}
