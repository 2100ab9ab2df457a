//! The adapter as the bus meets it: registers in, commands queued, completions out.

use std::fmt::Display;
use std::ops::Range;
use std::time::Duration;

use hw_defs::hcr::{self, MAILBOX_BYTES, Status};

use super::register::CommandRegister;
use super::{CmdError, Command, Hca, HcaPhase, HcrFamily, Interrupt, Write, power_of_two};
use crate::card::Flaw;
use crate::fault::Fate;
use crate::firmware::Firmware;
use crate::hardware::Hardware;
use crate::ranges::{overlap, span};
use crate::scheduler::Scheduler;
use crate::{Card, ViolationKind};

/// Firmware takes no command beyond these, whatever its limits say. Real cards allow 16 or 64.
const MAX_UNFINISHED: usize = 1024;

/// A command that firmware has taken.
#[derive(Clone, Copy, Debug)]
struct Job {
    serial: u64,
    command: Command,
    /// The status that a fault gives it in place of its effect.
    forced: Option<Status>,
    hangs: bool,
}

pub(crate) struct Adapter<F> {
    family: F,
    hca: Hca,
    register: CommandRegister,
    /// The command in the register that firmware has yet to look at.
    posted: Option<Command>,
    scheduler: Scheduler<Job>,
    /// Every command taken and not completed, with those that hang.
    unfinished: Vec<Job>,
    taken: u64,
    /// The catastrophic error buffer. Once it is filled, firmware does nothing more.
    catastrophe: Vec<u32>,
}

impl<F: HcrFamily> Adapter<F> {
    pub(crate) fn new(card: &Card, family: F, identity: super::Identity) -> Result<Self, Flaw> {
        // An absurd length is for the driver to refuse, so only the first page counts.
        let error_dwords = u64::from(identity.query_fw.error_buffer_dwords());
        let error_bytes = (error_dwords * 4).min(hcr::PAGE_BYTES);
        let shared = [
            ("the command register", (hcr::REGISTER_BAR, hcr::BASE), hcr::register::BYTES as u64),
            ("the reset register", (hcr::REGISTER_BAR, hcr::RESET), 4),
            ("the error buffer", family.error_buffer(&identity), error_bytes),
            ("the clear-interrupt register", family.clear_interrupt_register(&identity), 8),
        ];
        let shared = shared.into_iter().filter(|(_, (bar, _), _)| *bar == hcr::REGISTER_BAR);
        let shared = shared.map(|(name, (_, offset), bytes)| (name, span(offset, bytes)));
        for (name, place) in shared.chain(family.own_registers(&identity)) {
            card.pci.msix.check_clear_of(place, name)?;
        }
        Ok(Self {
            hca: family.power_on(identity),
            family,
            register: CommandRegister::default(),
            posted: None,
            scheduler: Scheduler::new(&card.timing),
            unfinished: Vec::new(),
            taken: 0,
            catastrophe: Vec::new(),
        })
    }

    /// Queues a command, and tells whether the register is free again.
    fn take(&mut self, hw: &mut Hardware, command: Command) -> bool {
        if !self.catastrophe.is_empty() || self.unfinished.len() == MAX_UNFINISHED {
            return false;
        }
        let fate = hw.begin_command(command.opcode);
        if let Err(error) = self.check_admissible(&command) {
            self.blame(hw, F::opcode_name(command.opcode), error);
        }
        self.hca.driver_was_misled |= !matches!(fate, Fate::Run);
        self.taken += 1;
        let hangs = matches!(fate, Fate::Hang { .. } | Fate::Fatal);
        let mut job = Job { serial: self.taken, command, forced: None, hangs };
        let mut register_is_free = command.by_event;
        match fate {
            Fate::Run | Fate::Survive => self.scheduler.submit(hw.now(), Duration::ZERO, job),
            Fate::Late(by) => self.scheduler.submit(hw.now(), by, job),
            Fate::Fail { status, .. } => {
                job.forced = Some(Status(status));
                self.scheduler.submit(hw.now(), Duration::ZERO, job);
            }
            Fate::Hang { go_clears } => register_is_free &= go_clears,
            Fate::Fatal => {
                self.catastrophe = F::catastrophe(command.opcode);
                self.scheduler.clear();
                register_is_free = false;
            }
        }
        self.unfinished.push(job);
        register_is_free
    }

    fn check_admissible(&self, command: &Command) -> Result<(), CmdError> {
        let in_use =
            |job: &&Job| Self::mailboxes(command).any(|mailbox| Self::uses(&job.command, &mailbox));
        // Linux reuses the mailbox of a command that timed out, which is harmless only if it hangs.
        if let Some(job) = self.unfinished.iter().filter(|job| !job.hangs).find(in_use) {
            let earlier = F::opcode_name(job.command.opcode);
            return Err(CmdError::malformed(format!("its mailbox is still that of {earlier}")));
        }
        if !command.by_event {
            return Ok(());
        }
        if !self.hca.events.routes_commands() {
            return Err(CmdError::out_of_order("no event queue takes command completions"));
        }
        let max = power_of_two(self.hca.identity.query_fw.log_max_commands());
        if self.unfinished.len() as u64 >= max {
            return Err(CmdError::out_of_order(format!("{max} commands are in flight already")));
        }
        if self.unfinished.iter().any(|job| job.command.token == command.token) {
            let why = format!("a command with token {:#x} is still in flight", command.token);
            return Err(CmdError::malformed(why));
        }
        Ok(())
    }

    fn finish(&mut self, hw: &mut Hardware, Job { serial, command, forced, .. }: Job) {
        self.unfinished.retain(|job| job.serial != serial);
        let name = F::opcode_name(command.opcode);
        let (was_open, was_routed) =
            (self.hca.phase == HcaPhase::Open, self.hca.events.routes_commands());
        let outcome = match forced {
            Some(status) => Err(status.into()),
            None => self.family.execute(&mut self.hca, hw, &command),
        };
        let (status, out_param) = match outcome {
            Ok(out_param) => (Status::OK, out_param),
            Err(error) => {
                log::debug!("firmware refuses {name}: {error}");
                (self.blame(hw, &name, error), 0)
            }
        };
        if was_open && self.hca.phase != HcaPhase::Open {
            self.abort();
        }

        if !command.by_event {
            self.register.complete(status, out_param);
        } else if was_routed && !self.hca.events.routes_commands() {
            let why = "it removed the queue for its own completion; return to polling first";
            self.blame(hw, &name, CmdError::out_of_order(why));
        } else if hw.faults.eqe_drop {
            self.hca.driver_was_misled = true;
        } else {
            let fired =
                self.hca.write_completion(&self.family, hw, (command.token, status, out_param));
            self.signal(hw, &name, fired);
        }
    }

    fn signal(
        &mut self,
        hw: &mut Hardware,
        occasion: impl Display,
        fired: Result<Option<Interrupt>, CmdError>,
    ) {
        match fired {
            Ok(Some(interrupt)) => self.family.interrupt(hw, interrupt),
            Ok(None) => {}
            Err(error) => drop(self.blame(hw, occasion, error)),
        }
    }

    /// Records what the driver did wrong, and gives the status that it sees.
    fn blame(&self, hw: &mut Hardware, occasion: impl Display, error: CmdError) -> Status {
        match error.blame {
            Some((ViolationKind::CommandOrder, _)) if self.hca.driver_was_misled => {}
            Some((kind, why)) => hw.violation(kind, format_args!("{occasion}: {why}")),
            None => {}
        }
        error.status
    }

    /// The clear-interrupt register has a bit for each pin, in two dwords.
    fn clear_interrupt(&self, hw: &mut Hardware, bar: u8, offset: u64, value: u32) -> bool {
        let (clear_bar, base) = self.family.clear_interrupt_register(&self.hca.identity);
        let (place, bit) = hcr::clear_interrupt(self.hca.identity.query_adapter.inta_pin());
        if bar == clear_bar && offset.checked_sub(base) == Some(place) && value & bit != 0 {
            hw.set_intx(false);
        }
        bar == clear_bar && span(base, size_of::<u64>() as u64).contains(&offset)
    }

    fn uses(command: &Command, host: &Range<u64>) -> bool {
        Self::mailboxes(command).any(|mailbox| overlap(&mailbox, host))
    }

    fn mailboxes(command: &Command) -> impl Iterator<Item = Range<u64>> {
        let mailboxes = F::mailboxes(command.opcode);
        [mailboxes.input.and(Some(command.in_param)), mailboxes.output.and(Some(command.out_param))]
            .into_iter()
            .flatten()
            .filter(|&address| address != 0)
            .map(|address| span(address, MAILBOX_BYTES as u64))
    }
}

impl<F: HcrFamily> Firmware for Adapter<F> {
    fn read(&mut self, _: &mut Hardware, bar: u8, offset: u64) -> u32 {
        if let Some(place) = CommandRegister::place(bar, offset) {
            return self.register.read(place);
        }
        let (error_bar, base) = self.family.error_buffer(&self.hca.identity);
        let place = offset.checked_sub(base).filter(|_| bar == error_bar);
        let error_word =
            place.and_then(|place| self.catastrophe.get(usize::try_from(place / 4).ok()?));
        error_word.copied().unwrap_or_else(|| self.family.read(&self.hca, bar, offset))
    }

    fn write(&mut self, hw: &mut Hardware, bar: u8, offset: u64, value: u32) {
        if let Some(place) = CommandRegister::place(bar, offset) {
            if let Some(command) = self.register.write(hw, place, value, F::HAS_TOGGLE) {
                self.posted = Some(command);
            }
            return;
        }
        if (bar, offset) == (hcr::REGISTER_BAR, hcr::RESET) && F::RESET_VALUES.contains(&value) {
            return hw.software_reset();
        }
        if self.clear_interrupt(hw, bar, offset, value) {
            return;
        }
        match self.family.write(&mut self.hca, hw, bar, offset, value) {
            Write::Done => {}
            Write::Command(command) => drop(self.take(hw, command)),
            Write::Doorbells(doorbells) => {
                for doorbell in doorbells {
                    let fired = self.hca.ring(&self.family, hw, doorbell);
                    self.signal(hw, "an event queue's doorbell", fired);
                }
            }
            Write::NoRegister => {
                let why = format_args!("no register takes {value:#x} at {offset:#x} of BAR {bar}");
                hw.violation(ViolationKind::RegisterAccess, why);
            }
        }
    }

    fn run(&mut self, hw: &mut Hardware) -> Option<Duration> {
        if self.posted.take().is_some_and(|command| self.take(hw, command)) {
            self.register.release();
        }
        while let Some(job) = self.scheduler.pop_due(hw.now()) {
            self.finish(hw, job);
        }
        self.scheduler.next_due()
    }

    fn abort(&mut self) {
        self.posted = None;
        self.scheduler.clear();
        self.unfinished.clear();
    }

    fn reset(&mut self, _: &mut Hardware) {
        self.abort();
        self.family.reset();
        self.hca = self.family.power_on(self.hca.identity.clone());
        self.register = CommandRegister::default();
        self.catastrophe.clear();
    }

    fn owner_of(&self, iovas: Range<u64>) -> Option<&'static str> {
        let mut commands = self.posted.iter().chain(self.unfinished.iter().map(|job| &job.command));
        if commands.any(|command| Self::uses(command, &iovas)) {
            return Some("the mailbox of an unfinished command");
        }
        self.hca.host_in_use.meeting(&iovas).map(|(_, purpose)| purpose)
    }
}
