//! The commands of a user who holds the card.

use hw_defs::adapters::Family;
use zerocopy::{FromZeros, IntoBytes};

use super::{Card, CardError, Effect, Refusal};
use crate::driver::{self, DriverError, RawReply};
use crate::message::{self, ADDRESS_BITS, Message, RawCommand, Side};
use crate::observation::{Command, Interference, Resend};

/// The fields that say which layout an output has lie within so many bytes of the input.
const SELECTOR_BYTES: usize = 64;

/// Firmware's answer to a [`RawCommand`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Reply {
    command: Command,
    /// Its start says which layout the output has.
    input: Vec<u8>,
    /// `None` if the command succeeded.
    pub refusal: Option<Refusal>,
    /// mthca and mlx4: the output parameter, where there was no output mailbox.
    pub immediate: Option<u64>,
    /// mlx5: the whole message. mthca and mlx4: the output mailbox.
    pub output: Vec<u8>,
}

impl Reply {
    fn new(family: Family, raw: &RawCommand, reply: RawReply, output: Vec<u8>) -> Self {
        let command = Command { family, opcode: raw.opcode };
        let input = raw.input.iter().copied().take(SELECTOR_BYTES).collect();
        Self {
            command,
            input,
            refusal: reply.failure.map(Into::into),
            immediate: reply.immediate,
            output,
        }
    }

    /// A field of up to 64 bits, named as `hcadiag trace` prints it.
    pub fn field(&self, name: &str) -> Option<u64> {
        let message = Message { command: self.command, input: &self.input, output: &self.output };
        let field = message::find(&message.fields(Side::Output), self.command, name).ok()?.field;
        (field.width <= ADDRESS_BITS).then(|| field.get(&self.output))
    }
}

/// A command that this card may be sent, as often as its user likes.
pub(crate) struct Permitted<'a> {
    raw: &'a RawCommand,
    command: Command,
    effect: Effect,
}

impl Card {
    /// Lets commands through that may leave something persistent, such as a write to flash.
    pub fn force(&mut self, is_forced: bool) {
        self.options.force = is_forced;
    }

    /// Runs a typed command of [`hw_defs`], and gives the reply that is bound to it.
    ///
    /// Objects that commands make are destroyed in teardown, newest first.
    pub fn exec<C: hw_defs::Command>(&mut self, command: &C) -> Result<C::Output, CardError> {
        if !command.encode().families.contains(&self.family()) {
            return Err(CardError::usage(format!("that is no {} command", self.family())));
        }
        let reply = self.exec_raw(&RawCommand::of(command))?;
        if let Some(refusal) = reply.refusal {
            return Err(CardError::Refused(refusal));
        }
        let immediate = reply.immediate.map(u64::to_be_bytes);
        let bytes = immediate.as_ref().map_or(&reply.output[..], |immediate| immediate);
        let mut output = C::Output::new_zeroed();
        output.as_mut_bytes().iter_mut().zip(bytes).for_each(|(to, from)| *to = *from);
        Ok(output)
    }

    /// Runs any command. A refusal is a reply here, not an error.
    pub fn exec_raw(&mut self, command: &RawCommand) -> Result<Reply, CardError> {
        let permitted = self.permit(command)?;
        let mut output = vec![0; command.output_bytes];
        let reply = self.send(&permitted, &mut output).map_err(|error| self.user_error(error))?;
        Ok(Reply::new(self.family(), command, reply, output))
    }

    /// Runs commands that do not depend on one another, and gives their replies in the same order.
    /// On mlx5 they fill the command queue and start with one doorbell, so firmware may run them
    /// in any order. On mthca and mlx4 they run one by one.
    pub fn exec_batch(&mut self, commands: &[RawCommand]) -> Result<Vec<Reply>, CardError> {
        let permitted =
            commands.iter().map(|raw| self.permit(raw)).collect::<Result<Vec<_>, _>>()?;
        let (violations, mut done) = (self.violations_so_far(), Vec::new());
        let outcome = self
            .adapter
            .raw_batch(commands, &mut |place, reply, output| done.push((place, reply, output)));
        done.sort_by_key(|&(place, ..)| place);
        for (place, reply, _) in &done {
            self.note_sent(&permitted[*place], Some(reply), violations);
        }
        outcome.map_err(|error| self.user_error(error))?;
        let reply =
            |(place, reply, output)| Reply::new(self.family(), &commands[place], reply, output);
        Ok(done.into_iter().map(reply).collect())
    }

    /// Refuses a command that does not fit, comes too early, or lacks the consent that it needs.
    pub(crate) fn permit<'a>(&mut self, raw: &'a RawCommand) -> Result<Permitted<'a>, CardError> {
        let family = self.family();
        let (command, effect) = (Command { family, opcode: raw.opcode }, Effect::of(family, raw));
        raw.fits(family)
            .and(effect.allow(command, self.options.force))
            .map_err(CardError::usage)?;
        self.demand_started()?;
        self.allow_impact(effect.impact())?;
        Ok(Permitted { raw, command, effect })
    }

    /// Runs it once, and fills `output`. The caller records a failure.
    #[inline]
    pub(crate) fn send(
        &mut self,
        permitted: &Permitted<'_>,
        output: &mut [u8],
    ) -> driver::Result<RawReply> {
        if self.device.cancel().is_requested() {
            return Err(DriverError::Cancelled);
        }
        let violations = self.violations_so_far();
        let reply = self.adapter.raw(permitted.raw, output);
        self.note_sent(permitted, reply.as_ref().ok(), violations);
        reply
    }

    /// How the shell would send this command again, from reset.
    pub(crate) fn resend(&self, raw: &RawCommand) -> Resend {
        let (statement, has_addresses) = message::statement(self.family(), raw);
        Resend {
            command: Command { family: self.family(), opcode: raw.opcode },
            after_step: self
                .steps_passed()
                .last()
                .copied()
                .filter(|_| self.steps_passed() != self.bring_up_steps()),
            statement,
            needs_force: Effect::of(self.family(), raw) == Effect::MayPersist,
            has_addresses,
        }
    }

    /// Remembers what may make later trouble the user's own.
    #[inline]
    fn note_sent(
        &mut self,
        sent: &Permitted<'_>,
        reply: Option<&RawReply>,
        violations: Option<u64>,
    ) {
        if sent.effect != Effect::None || self.violations_so_far() != violations {
            self.blame_violations_from(violations);
        }
        if let Some(reply) =
            reply.filter(|reply| reply.failure.is_none() && sent.effect != Effect::None)
        {
            if !reply.is_followed {
                self.record.disturbed_by = Some(sent.command);
            }
            self.interfere(Interference::Command(sent.command));
        }
    }
}

impl<'a> Permitted<'a> {
    /// For a command whose plan has been validated.
    pub(crate) fn validated(family: Family, raw: &'a RawCommand) -> Self {
        Self {
            raw,
            command: Command { family, opcode: raw.opcode },
            effect: Effect::of(family, raw),
        }
    }
}
