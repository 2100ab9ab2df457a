//! The commands in flight, each with its token and its pair of mailboxes.

use std::sync::Arc;
use std::time::{Duration, Instant};

use hw_defs::Encoded;
use hw_defs::adapters::Family;
use hw_defs::hcr::MAILBOX_BYTES;

use super::register::Posting;
use crate::bus::{Device, DmaBuffer, barrier};
use crate::driver::Result;
use crate::observation::{Command, CommandFailure, HcrLimitation};
use crate::trace::CommandRecord;

/// The most commands that run at once, whatever firmware allows.
pub(super) const MAX_RUNNING: usize = 32;
/// The rest serve the driver's own commands, and replace the slots of those that timed out.
const SLOTS: usize = MAX_RUNNING + 8;
/// A token counts up in steps of this from its slot's number, so it is never that of a polled command.
const TOKEN_STEP: u16 = 64;
/// Fills an output mailbox beforehand, to show what the card has not written.
const UNWRITTEN: u8 = 0x5a;

/// What a command gives back beside its status.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Output {
    #[default]
    Nothing,
    Immediate,
    /// So many bytes.
    Mailbox(usize),
}

/// A command to run.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Request<'a> {
    pub(crate) opcode: u16,
    pub(crate) modifier: u16,
    pub(crate) input_modifier: u32,
    /// The input parameter, where `input` is empty.
    pub(crate) immediate: u64,
    /// At most a mailbox.
    pub(crate) input: &'a [u8],
    pub(crate) output: Output,
}

impl<'a> Request<'a> {
    #[inline]
    pub(crate) fn of<C: hw_defs::Command>(call: &'a C) -> Self {
        let Encoded {
            opcode,
            modifier,
            input_modifier,
            immediate,
            input,
            has_immediate_output,
            ..
        } = call.encode();
        let output = match size_of::<C::Output>() {
            _ if has_immediate_output => Output::Immediate,
            0 => Output::Nothing,
            bytes => Output::Mailbox(bytes),
        };
        Self { opcode, modifier, input_modifier, immediate, input, output }
    }
}

/// How a command ended.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Reply {
    pub(crate) failure: Option<CommandFailure>,
    pub(crate) immediate: u64,
    /// Unknown if its event lay unread for a while.
    pub(crate) latency: Option<Duration>,
    /// Whether the card wrote to the output mailbox.
    pub(crate) written: bool,
}

/// Names a command from its start until its reply is taken: its token.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Ticket(pub(super) u16);

impl Ticket {
    fn slot(self) -> usize {
        usize::from(self.0 % TOKEN_STEP)
    }

    /// The offsets of its input and output mailboxes.
    fn mailboxes(self) -> (usize, usize) {
        let input = self.slot() * 2 * MAILBOX_BYTES;
        (input, input + MAILBOX_BYTES)
    }
}

#[derive(Clone, Copy)]
struct Running {
    request: Request<'static>,
    by_event: bool,
    sequence: u64,
    since: Instant,
    /// When its event was found in the queue, if no interrupt had announced it.
    noticed_late: Option<Instant>,
}

#[derive(Clone, Copy)]
enum State {
    Free,
    Running(Running),
    Ended(Reply),
    /// Its command never ended, so the card may yet use its mailboxes.
    Lost,
}

struct Slot {
    ticket: Ticket,
    state: State,
    input_bytes: usize,
}

pub(super) struct Slots {
    device: Arc<Device>,
    family: Family,
    mailboxes: DmaBuffer,
    slots: Vec<Slot>,
    running: usize,
    /// Whether any command has ended.
    pub(super) answered: bool,
}

impl Slots {
    pub(super) fn new(device: Arc<Device>, family: Family) -> Result<Self> {
        let mailboxes = device.dma_alloc(
            "command mailboxes",
            SLOTS * 2 * MAILBOX_BYTES,
            MAILBOX_BYTES as u64,
        )?;
        let slots = (0..)
            .take(SLOTS)
            .map(|slot| Slot { ticket: Ticket(slot), state: State::Free, input_bytes: 0 })
            .collect();
        Ok(Self { device, family, mailboxes, slots, running: 0, answered: false })
    }

    pub(super) fn command(&self, opcode: u16) -> Command {
        Command { family: self.family, opcode }
    }

    pub(super) fn running(&self) -> usize {
        self.running
    }

    /// The command that has been running for longest.
    pub(super) fn oldest(&self) -> Option<(Ticket, Command)> {
        let running =
            self.slots.iter().filter_map(|slot| Some((slot.ticket, self.running_as(slot.ticket)?)));
        let (ticket, oldest) = running.min_by_key(|(_, running)| running.sequence)?;
        Some((ticket, self.command(oldest.request.opcode)))
    }

    pub(super) fn is_running(&self, ticket: Ticket) -> bool {
        self.running_as(ticket).is_some()
    }

    pub(super) fn ends_by_event(&self, ticket: Ticket) -> bool {
        self.running_as(ticket).is_some_and(|running| running.by_event)
    }

    /// Fills a free slot's mailboxes. The command counts as running from here on.
    pub(super) fn begin(
        &mut self,
        request: &Request<'_>,
        by_event: bool,
    ) -> Result<(Ticket, Posting)> {
        let free = self.slots.iter_mut().find(|slot| matches!(slot.state, State::Free));
        let slot = free.ok_or(HcrLimitation::NoMailboxLeft)?;
        slot.ticket = Ticket(slot.ticket.0.wrapping_add(TOKEN_STEP));
        let (input_at, output_at) = slot.ticket.mailboxes();
        let &Request { opcode, modifier, input_modifier, immediate, input, output } = request;
        self.mailboxes.write(input_at, input)?;
        // Firmware may read more than it was given, and must then find zeros.
        self.mailboxes.fill(
            input_at + input.len(),
            slot.input_bytes.saturating_sub(input.len()),
            0,
        )?;
        slot.input_bytes = input.len();
        let mut posting = Posting {
            opcode,
            modifier,
            input: immediate,
            input_modifier,
            output: 0,
            event_token: by_event.then_some(slot.ticket.0),
        };
        if !input.is_empty() {
            posting.input = self.mailboxes.iova() + input_at as u64;
        }
        if let Output::Mailbox(bytes) = output {
            self.mailboxes.fill(output_at, bytes, UNWRITTEN)?;
            posting.output = self.mailboxes.iova() + output_at as u64;
        }
        let request = Request { opcode, modifier, input_modifier, immediate, input: &[], output };
        slot.state = State::Running(Running {
            request,
            by_event,
            sequence: self.device.trace().submit(opcode),
            since: Instant::now(),
            noticed_late: None,
        });
        self.running += 1;
        Ok((slot.ticket, posting))
    }

    /// Notes of each running command for which `has_ended` holds that it did so some time ago.
    pub(super) fn notice_late(&mut self, has_ended: impl Fn(Ticket) -> Result<bool>) -> Result<()> {
        for slot in &mut self.slots {
            if let State::Running(running) = &mut slot.state
                && has_ended(slot.ticket)?
            {
                running.noticed_late.get_or_insert_with(Instant::now);
            }
        }
        Ok(())
    }

    /// Records the end of a command. The token of one that was given up matches nothing.
    pub(super) fn end(&mut self, ticket: Ticket, status: u8, immediate: u64) -> Result<()> {
        let Some(running) = self.running_as(ticket) else { return Ok(()) };
        let failure = (status != 0).then(|| CommandFailure {
            command: self.command(running.request.opcode),
            modifier: Some(running.request.modifier),
            status,
            syndrome: None,
            delivery_status: 0,
        });
        let latency = running.noticed_late.is_none().then(|| running.since.elapsed());
        self.device.trace().answered(running.request.opcode, || latency);
        let reply = Reply { failure, immediate, latency, written: false };
        self.slots[ticket.slot()].state = State::Ended(reply);
        self.running -= 1;
        self.answered = true;
        self.trace(ticket, &running, Some((status, immediate)))
    }

    /// The reply of a command that has ended, which frees its slot.
    pub(super) fn take(&mut self, ticket: Ticket, output: &mut [u8]) -> Result<Option<Reply>> {
        let Some(&Slot { state: State::Ended(reply), .. }) = self.slot(ticket) else {
            return Ok(None);
        };
        self.slots[ticket.slot()].state = State::Free;
        let written = !output.is_empty() && self.read_output(ticket, output)?;
        Ok(Some(Reply { written, ..reply }))
    }

    /// Gives up on every command that is still running.
    pub(super) fn abandon(&mut self) -> Result<()> {
        while let Some((ticket, running)) =
            self.oldest().and_then(|(ticket, _)| Some((ticket, self.running_as(ticket)?)))
        {
            let slot = &mut self.slots[ticket.slot()];
            let has_mailbox =
                slot.input_bytes != 0 || matches!(running.request.output, Output::Mailbox(_));
            slot.state = if has_mailbox { State::Lost } else { State::Free };
            self.running -= 1;
            self.trace(ticket, &running, None)?;
        }
        Ok(())
    }

    fn slot(&self, ticket: Ticket) -> Option<&Slot> {
        self.slots.get(ticket.slot()).filter(|slot| slot.ticket == ticket)
    }

    fn running_as(&self, ticket: Ticket) -> Option<Running> {
        match self.slot(ticket)?.state {
            State::Running(running) => Some(running),
            _ => None,
        }
    }

    /// Reads what lies past the card's reply as zero, and says whether it wrote anything.
    fn read_output(&self, ticket: Ticket, output: &mut [u8]) -> Result<bool> {
        barrier::from_device();
        self.mailboxes.read(ticket.mailboxes().1, output)?;
        let written = output.iter().rposition(|&byte| byte != UNWRITTEN);
        let end = written.map_or(0, |last| (last + 1).next_multiple_of(size_of::<u32>()));
        output.iter_mut().skip(end).for_each(|byte| *byte = 0);
        Ok(written.is_some())
    }

    fn trace(&self, ticket: Ticket, running: &Running, ending: Option<(u8, u64)>) -> Result<()> {
        if !self.device.trace().is_active() && ending.is_none_or(|(status, _)| status == 0) {
            return Ok(());
        }
        let request = &running.request;
        let mut input = vec![0; self.slots[ticket.slot()].input_bytes];
        self.mailboxes.read(ticket.mailboxes().0, &mut input)?;
        let mut output = Vec::new();
        if let (Output::Mailbox(bytes), Some((0, _))) = (request.output, ending) {
            output.resize(bytes, 0);
            self.read_output(ticket, &mut output)?;
        }
        self.device.trace().command(&CommandRecord {
            sequence: running.sequence,
            command: self.command(request.opcode),
            modifier: request.modifier,
            input_modifier: Some(request.input_modifier),
            immediate_input: input.is_empty().then_some(request.immediate),
            immediate_output: ending
                .filter(|_| request.output == Output::Immediate)
                .map(|ending| ending.1),
            input: &input,
            output: &output,
            status: ending.map(|ending| ending.0),
            syndrome: None,
            delivery_status: None,
            duration: running.noticed_late.unwrap_or_else(Instant::now) - running.since,
            noticed_late: running.noticed_late.is_some(),
        });
        Ok(())
    }
}
