//! Running commands: one at a time when polled, several at once when events report their ends.

use std::sync::Arc;
use std::time::Duration;

use hw_defs::adapters::Family;
use hw_defs::hcr::cmd;
use zerocopy::{FromBytes, IntoBytes};

use super::register::Register;
use super::ring::Ring;
use super::slots::{MAX_RUNNING, Output, Reply, Request, Slots, Ticket};
use crate::base::time::AFTER_TIMEOUT;
use crate::base::units::to_usize;
use crate::bus::{Device, Waited};
use crate::driver::{Completion, DriverError, Result, Settings};
use crate::observation::{Command, HcrLimitation, Health, Limit, Progress, Stall};

/// What Linux gives every command of both families.
const LINUX_TIMEOUT: Duration = Duration::from_secs(60);

/// How far the card is still trusted to answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Standing {
    Sound,
    /// It has missed a deadline.
    Late,
    /// It gets no more commands in teardown.
    GivenUp,
}

pub(crate) struct Hcr {
    device: Arc<Device>,
    pub(super) register: Register,
    slots: Slots,
    /// The queue to which command events are routed.
    pub(super) ring: Option<Ring>,
    pub(super) completion: Completion,
    pub(super) limit: Limit,
    max_running: usize,
    standing: Standing,
    /// Whether a reply has arrived by DMA.
    has_written: bool,
}

impl Hcr {
    pub(super) fn new(device: Arc<Device>, family: Family, settings: &Settings) -> Result<Self> {
        Ok(Self {
            register: Register::new(Arc::clone(&device), family)?,
            slots: Slots::new(Arc::clone(&device), family)?,
            device,
            ring: None,
            completion: Completion::Poll,
            limit: settings.limit(LINUX_TIMEOUT),
            max_running: 1,
            standing: Standing::Sound,
            has_written: false,
        })
    }

    pub(crate) fn device(&self) -> &Device {
        &self.device
    }

    pub(super) fn command(&self, opcode: u16) -> Command {
        self.slots.command(opcode)
    }

    /// Firmware takes so many commands at once.
    pub(super) fn allow(&mut self, commands: u64) {
        self.max_running = to_usize(commands).clamp(1, MAX_RUNNING);
    }

    /// How many commands can run at once now. A polled one holds the register until it ends.
    pub(super) fn depth(&self) -> usize {
        if self.completion == Completion::Irq { self.max_running } else { 1 }
    }

    pub(super) fn is_given_up(&self) -> bool {
        self.standing == Standing::GivenUp
    }

    pub(super) fn give_up(&mut self) {
        self.standing = Standing::GivenUp;
    }

    /// Runs a command that must succeed, and gives its output parameter. It reads no mailbox.
    pub(crate) fn run(&mut self, call: &impl hw_defs::Command) -> Result<u64> {
        let reply = self.exchange(&Request::of(call), &mut [])?;
        reply.failure.map_or(Ok(reply.immediate), |failure| Err(DriverError::Failed(failure)))
    }

    /// Runs a command that must succeed and fill its mailbox.
    pub(crate) fn exec<C: hw_defs::Command>(&mut self, call: &C) -> Result<C::Output> {
        self.query(Request::of(call))
    }

    /// The same, with a mailbox of the size of `T`.
    pub(super) fn query<T: FromBytes + IntoBytes>(&mut self, request: Request<'_>) -> Result<T> {
        let request = Request { output: Output::Mailbox(size_of::<T>()), ..request };
        let mut output = T::new_zeroed();
        match self.exchange(&request, output.as_mut_bytes())? {
            Reply { failure: Some(failure), .. } => Err(DriverError::Failed(failure)),
            Reply { written: true, .. } => {
                self.has_written = true;
                Ok(output)
            }
            _ if self.has_written => Err(DriverError::empty_reply(self.command(request.opcode))),
            _ => Err(DriverError::MailboxUntouched(self.command(request.opcode))),
        }
    }

    /// Runs a command to its end. A refusal by a healthy card is a reply.
    pub(crate) fn exchange(&mut self, request: &Request<'_>, output: &mut [u8]) -> Result<Reply> {
        let ticket = self.start(request)?;
        loop {
            if let Some(reply) = self.take(ticket, output)? {
                return Ok(reply);
            }
            if let Err(error) = self.await_any() {
                self.slots.take(ticket, &mut [])?;
                return Err(error);
            }
        }
    }

    /// Starts a command. A polled one has ended when this returns.
    pub(super) fn start(&mut self, request: &Request<'_>) -> Result<Ticket> {
        if self.completion == Completion::Irq {
            while self.slots.running() >= self.max_running {
                self.await_any()?;
            }
            return self.post(request, true);
        }
        let ticket = self.post(request, false)?;
        let status =
            self.wait(self.command(request.opcode), false, |this| this.register.released())?;
        let immediate =
            if request.output == Output::Immediate { self.register.immediate()? } else { 0 };
        self.slots.end(ticket, status, immediate)?;
        Ok(ticket)
    }

    /// Hands a command to the card as soon as the register is free.
    pub(super) fn post(&mut self, request: &Request<'_>, by_event: bool) -> Result<Ticket> {
        self.wait(self.command(request.opcode), false, |this| this.register.released())?;
        let (ticket, posting) = self.slots.begin(request, by_event)?;
        self.register.post(&posting)?;
        Ok(ticket)
    }

    /// The reply to a command, once it has ended.
    pub(super) fn take(&mut self, ticket: Ticket, output: &mut [u8]) -> Result<Option<Reply>> {
        let reply = self.slots.take(ticket, output)?;
        // Firmware that has crashed may refuse everything, and then the crash is the news.
        if let Some(failure) = reply.and_then(|reply| reply.failure) {
            self.demand_health(failure.command)?;
        }
        Ok(reply)
    }

    /// Sleeps until an interrupt has ended one of the running commands.
    pub(super) fn await_any(&mut self) -> Result<()> {
        let running = self.slots.running();
        // One that was abandoned never ends, and its mailboxes stay the card's.
        let (_, oldest) = self.slots.oldest().ok_or(HcrLimitation::NoMailboxLeft)?;
        self.wait(oldest, true, |this| Ok((this.slots.running() < running).then_some(())))
    }

    /// Lets running commands end, without relying on interrupts, and returns to polling.
    pub(super) fn settle(&mut self) -> Result<()> {
        self.completion = Completion::Poll;
        let Some((_, oldest)) = self.slots.oldest() else { return Ok(()) };
        self.wait(oldest, false, |this| {
            Ok(this.service().map(|_| this.slots.running() == 0)?.then_some(()))
        })
    }

    /// Consumes all events and arms the queue again. Gives their number.
    pub(super) fn service(&mut self) -> Result<u32> {
        let Some(ring) = &mut self.ring else { return Ok(0) };
        ring.service(self.device.trace(), |ending| {
            self.slots.end(ending.ticket, ending.status, ending.immediate)
        })
    }

    /// Writes are posted. After a read, those before it have reached the card.
    pub(super) fn flush(&self) -> Result<()> {
        self.register.released().map(drop)
    }

    /// How far a command that was to end by an event has got.
    pub(super) fn progress(&mut self, ticket: Ticket) -> Result<Progress> {
        if let Some(ring) = &self.ring {
            self.slots.notice_late(|ticket| ring.holds(ticket))?;
        }
        let in_ring = self.ring.as_ref().map_or(Ok(false), |ring| ring.holds(ticket))?;
        let event_written = Some(in_ring || !self.slots.is_running(ticket));
        Ok(Progress {
            taken: Some(self.register.released()?.is_some()),
            completed: None,
            event_written,
        })
    }

    /// Gives up on the running commands whose events have not been written by now.
    pub(super) fn abandon(&mut self) -> Result<()> {
        let awaits_event =
            self.slots.oldest().is_some_and(|(ticket, _)| self.slots.ends_by_event(ticket));
        let serviced = if awaits_event && !self.is_given_up() { self.service() } else { Ok(0) };
        if self.slots.running() != 0 && self.standing == Standing::Sound {
            self.standing = Standing::Late;
        }
        self.slots.abandon().and(serviced.map(drop))
    }

    pub(super) fn health(&mut self) -> Result<Health> {
        let health = self.register.health()?;
        if health != Health::Good {
            self.give_up();
        }
        Ok(health)
    }

    /// Whether the card answers QUERY_FW, the one command that it knows in every state.
    pub(super) fn polled_retry(&mut self) -> Result<bool> {
        let completion = std::mem::replace(&mut self.completion, Completion::Poll);
        let standing = std::mem::replace(&mut self.standing, Standing::Late);
        match self.exchange(&Request::of(&cmd::QUERY_FW.call()), &mut []) {
            Ok(_) => {
                (self.completion, self.standing) = (completion, standing);
                Ok(true)
            }
            Err(DriverError::Timeout(_)) => Ok(false),
            Err(error) => Err(error),
        }
    }

    fn demand_health(&mut self, during: Command) -> Result<()> {
        match self.health()? {
            Health::Good => Ok(()),
            health => Err(DriverError::Unhealthy { health, during: Some(during) }),
        }
    }

    /// Waits for `ready` to yield something, for the sake of `command`.
    fn wait<T>(
        &mut self,
        command: Command,
        by_interrupt: bool,
        mut ready: impl FnMut(&mut Self) -> Result<Option<T>>,
    ) -> Result<T> {
        let mut limit = self.limit;
        if self.standing != Standing::Sound {
            limit.used = limit.used.min(AFTER_TIMEOUT);
        }
        let device = Arc::clone(&self.device);
        let mut wait = device.wait(limit.used).for_command(command.opcode, None);
        let mut attempt = || loop {
            if let Some(result) = ready(self)? {
                return Ok(result);
            }
            let mut interrupted = false;
            let waited = if by_interrupt {
                wait.for_interrupt(|_, _| interrupted = true)?
            } else {
                wait.pause()
            };
            if interrupted {
                self.service()?;
                self.flush()?;
                device.unmask()?;
            }
            match waited {
                Waited::Again => {}
                Waited::CheckHealth => self.demand_health(command)?,
                Waited::Expired => return Err(DriverError::Timeout(self.stall(command, limit)?)),
                Waited::Cancelled => return Err(DriverError::Cancelled),
            }
        };
        attempt().map_err(|error| self.stop_waiting(command, error))
    }

    /// The evidence on a missed deadline. If an earlier command is still running, that one missed it.
    fn stall(&mut self, command: Command, limit: Limit) -> Result<Stall> {
        let held = Progress { taken: Some(false), completed: Some(false), event_written: None };
        let (command, progress) = match self.slots.oldest() {
            Some((ticket, oldest)) if self.slots.ends_by_event(ticket) => {
                (oldest, self.progress(ticket)?)
            }
            _ => (command, held),
        };
        Ok(Stall {
            limit: Some(limit),
            progress,
            answered_before: Some(self.slots.answered),
            ..Stall::of(command)
        })
    }

    fn stop_waiting(&mut self, command: Command, error: DriverError) -> DriverError {
        let missed = matches!(error, DriverError::Timeout(_) | DriverError::Cancelled);
        self.standing = if missed && self.standing == Standing::Sound {
            Standing::Late
        } else {
            Standing::GivenUp
        };
        self.completion = Completion::Poll;
        if let Err(later) = self.abandon() {
            log::debug!("while giving up on {command}: {later:?}");
        }
        error.during(Some(command))
    }
}
