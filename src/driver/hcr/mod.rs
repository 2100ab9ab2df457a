//! All that the mthca and mlx4 drivers share: the host command register (HCR), the EQ,
//! keys, reset and teardown. Each family adds a [`Generation`].

mod allocators;
mod answer;
mod commands;
mod hand_made;
mod hca;
mod key_tables;
mod keys;
mod queue;
mod register;
mod reset;
mod ring;
mod slots;
#[cfg(test)]
mod tests;

use std::ops::Range;
use std::sync::Arc;

use hw_defs::adapters::Family;
use hw_defs::hcr::{self, EqContext, MAILBOX_BYTES, cmd};

pub(super) use answer::Answer;
pub(super) use commands::Hcr;
pub(super) use hca::{Hca, Undo};
pub(super) use key_tables::{KeyFormat, KeyRule, MAX_KEYS, MAX_TRANSLATIONS};
pub(super) use queue::{DescribedEq, NewEq};
pub(super) use register::BarOffset;
pub(super) use reset::Reset;
pub(super) use ring::{Doorbell, InterruptLine};
pub(super) use slots::{Output, Request};

use self::slots::Ticket;
use super::{
    Acknowledged, Adapter, Completion, DriverError, Facts, KeyDone, KeyPlan, KeyShape, KeyWork,
    Probe, RawCommand, RawReply, Replies, Result, Settings,
};
use super::{
    CommandInterface, Events, FirmwarePages, HandMade, HealthCheck, IcmEntry, Lifecycle, MemoryKeys,
};
use crate::bus::Device;
use crate::observation::{
    Command, HcrLimitation, HcrOutcome, Health, Limit, Limitation, Outcome, Progress, Route,
};

/// What one family does in its own way.
pub(super) trait Generation: Send {
    /// Runs one of the family's steps.
    fn bring_up(&mut self, hca: &mut Hca, step: &'static str) -> Result<HcrOutcome>;
    /// The EQs that the driver may use.
    fn eq_numbers(&self) -> Range<u32>;
    /// Fills in the family's part of an EQ's context.
    fn describe_eq(&self, hca: &Hca, eq: &NewEq, common: EqContext) -> Result<DescribedEq>;
}

pub(super) fn attach(
    family: Family,
    generation: Box<dyn Generation>,
    device: Arc<Device>,
    settings: Settings,
) -> Result<Box<dyn Adapter>> {
    Ok(Box::new(Driver { hca: Hca::new(device, family, settings)?, generation, probe: None }))
}

pub(super) fn unknown_step(step: &'static str) -> DriverError {
    DriverError::Unsupported(Limitation::UnknownStep(step))
}

/// Keys and EQs need an open HCA.
fn not_open() -> DriverError {
    DriverError::Unsupported(Limitation::NeedsStep("init-hca"))
}

struct Driver {
    hca: Hca,
    generation: Box<dyn Generation>,
    probe: Option<(Ticket, Command)>,
}

impl Driver {
    fn demand_eq(&self) -> Result<()> {
        match self.hca.commands.ring {
            Some(_) => Ok(()),
            None => Err(DriverError::Unsupported(Limitation::NoCommandEq)),
        }
    }

    /// Blames the probe for a card that has vanished.
    fn during_probe(&self, error: DriverError) -> DriverError {
        error.during(self.probe.map(|(_, command)| command))
    }
}

impl Adapter for Driver {}

impl Lifecycle for Driver {
    fn bring_up(&mut self, step: &'static str) -> Result<Outcome> {
        self.generation.bring_up(&mut self.hca, step).map(Outcome::Hcr)
    }

    fn tear_down(&mut self) -> Option<(&'static str, Result<Outcome>)> {
        self.abandon_probe();
        self.hca.tear_down().map(|(name, done)| (name, done.map(Outcome::Hcr)))
    }

    /// Bring-up has asked for all that there is to show.
    fn query_details(&mut self) -> Result<()> {
        Ok(())
    }

    fn replies(&mut self) -> Result<Replies> {
        self.hca.replies().map(Replies::Hcr)
    }

    fn facts(&self) -> Facts {
        self.hca.facts()
    }
}

impl CommandInterface for Driver {
    fn raw(&mut self, command: &RawCommand, output: &mut [u8]) -> Result<RawReply> {
        let request = raw_request(self.hca.family, command, output.len())?;
        // As in Linux: a closed HCA has no EQ, and so cannot announce its own end.
        if command.opcode == cmd::CLOSE_HCA.opcode() {
            self.unroute_events()?;
        }
        let reply = self.hca.commands.exchange(&request, output)?;
        Ok(RawReply {
            is_followed: reply.failure.is_none() && self.hca.follow(command),
            failure: reply.failure,
            immediate: (request.output == Output::Immediate).then_some(reply.immediate),
        })
    }

    fn command_limit(&self) -> Limit {
        self.hca.commands.limit
    }

    fn set_completion(&mut self, completion: Completion) -> Result<()> {
        if completion == Completion::Poll {
            return self.hca.commands.settle();
        }
        self.demand_eq()?;
        self.hca.commands.completion = completion;
        Ok(())
    }

    fn polled_retry(&mut self) -> Result<bool> {
        self.hca.commands.polled_retry()
    }
}

impl HealthCheck for Driver {
    /// These cards have no counter to watch.
    fn health(&mut self, _watch: bool) -> Result<Health> {
        self.hca.commands.health()
    }
}

impl Events for Driver {
    fn route_events(&mut self, route: Route) -> Result<u32> {
        self.unroute_events()?;
        self.hca.create_eq(&*self.generation, route)
    }

    fn unroute_events(&mut self) -> Result<()> {
        self.abandon_probe();
        self.hca.remove_eq()
    }

    fn post_probe(&mut self, probe: Probe) -> Result<Command> {
        self.demand_eq()?;
        let (nop, query) = (cmd::NOP.call().in_modifier(hcr::NOP_AT_ONCE), cmd::QUERY_FW.call());
        let request = match probe {
            Probe::Nop => Request::of(&nop),
            Probe::Query => Request::of(&query),
        };
        let command = self.hca.commands.command(request.opcode);
        self.probe = Some((self.hca.commands.post(&request, true)?, command));
        Ok(command)
    }

    fn probe_progress(&mut self) -> Result<Progress> {
        let Some((ticket, _)) = self.probe else { return Ok(Progress::default()) };
        self.hca.commands.progress(ticket).map_err(|error| self.during_probe(error))
    }

    fn acknowledge(&mut self) -> Result<Acknowledged> {
        let events = self.hca.commands.service()?;
        self.hca.commands.flush().map_err(|error| self.during_probe(error))?;
        let reply =
            self.probe.map_or(Ok(None), |(ticket, _)| self.hca.commands.take(ticket, &mut []))?;
        let Some(reply) = reply else {
            return Ok(Acknowledged { probe_done: false, other_events: events });
        };
        self.probe = None;
        match reply.failure {
            Some(failure) => Err(DriverError::Failed(failure)),
            None => Ok(Acknowledged { probe_done: true, other_events: events.saturating_sub(1) }),
        }
    }

    fn serve(&mut self) -> Result<()> {
        self.hca.commands.service()?;
        Ok(self.hca.device().unmask()?)
    }

    fn abandon_probe(&mut self) {
        let Some((ticket, command)) = self.probe.take() else { return };
        let commands = &mut self.hca.commands;
        if let Err(error) = commands.abandon().and_then(|()| commands.take(ticket, &mut [])) {
            log::debug!("while giving up on {command}: {error:?}");
        }
    }
}

impl MemoryKeys for Driver {
    fn prepare_keys(&mut self, shape: KeyShape) -> Result<KeyPlan> {
        self.hca.keys.as_mut().ok_or_else(not_open)?.prepare(&self.hca.commands, shape)
    }

    fn submit_key(&mut self, work: KeyWork) -> Result<()> {
        self.hca.keys.as_mut().ok_or_else(not_open)?.submit(work);
        Ok(())
    }

    fn reap_keys(&mut self, done: &mut Vec<KeyDone>) -> Result<()> {
        self.hca.keys.as_mut().ok_or_else(not_open)?.reap(
            &mut self.hca.commands,
            &mut self.hca.icm,
            done,
        )
    }

    fn verify_key(&mut self, key: u32) -> Result<Outcome> {
        self.hca
            .keys
            .as_ref()
            .ok_or_else(not_open)?
            .verify(&mut self.hca.commands, key)
            .map(Outcome::Hcr)
    }
}

impl FirmwarePages for Driver {}

impl HandMade for Driver {
    fn map_icm(&mut self, table: &str, index: Option<u32>) -> Result<IcmEntry> {
        self.hca.map_entry(table, index)
    }
}

/// A command that is known to take a mailbox always gets one, or the card would use address zero.
fn raw_request(family: Family, command: &RawCommand, output_bytes: usize) -> Result<Request<'_>> {
    let bytes = command.input.len().max(output_bytes);
    if bytes > MAILBOX_BYTES {
        return Err(HcrLimitation::MailboxTooLarge(bytes).into());
    }
    let &RawCommand { opcode, modifier, input_modifier, immediate, ref input, .. } = command;
    let known = hcr::Mailboxes::of(family, opcode);
    let wants_zeros = known.input.is_some() && input.is_empty() && immediate == 0;
    let input = if wants_zeros { &[0; size_of::<u32>()][..] } else { input };
    let output = if output_bytes != 0 || known.output.is_some() {
        Output::Mailbox(output_bytes)
    } else {
        Output::Immediate
    };
    Ok(Request { opcode, modifier, input_modifier, immediate, input, output })
}
