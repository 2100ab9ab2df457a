//! Event queues: their contexts, their doorbells, and the writing of an event.

use std::collections::BTreeMap;
use std::ops::Range;

use hw_defs::hcr::{
    EQ_ARMED, EQ_FIRED, EQ_OVERFLOWED, EqContext, Eqe, Event, MAP_EQ_UNMAP, NO_OUTPUT, Status,
};
use zerocopy::IntoBytes;

use super::mapping::reachable;
use super::tables::EQ;
use super::{Buffer, CmdError, CmdResult, Command, DONE, Hca, HcrFamily, power_of_two, require};
use crate::ViolationKind;
use crate::hardware::Hardware;
use crate::integer::saturating_usize;

/// The bits of a producer or consumer index that count.
const INDEX_MASK: u32 = 0xff_ffff;
/// No queue is larger, whatever a card's limits say: its indexes could not tell full from empty.
const MAX_LOG_ENTRIES: u8 = 22;

/// How a family's queues work.
#[derive(Clone, Copy, Debug)]
pub(crate) struct QueueStyle {
    pub(crate) ownership: Ownership,
    /// Unused bytes before each entry.
    pub(crate) padding: usize,
    pub(crate) armed: u64,
    pub(crate) fired: u64,
    /// The consumer index comes modulo the queue's size, so one entry must stay free.
    pub(crate) wrapped_index: bool,
}

impl QueueStyle {
    /// Entries side by side, with the states of every adapter but one in Tavor mode.
    pub(crate) fn new(ownership: Ownership) -> Self {
        Self { ownership, padding: 0, armed: EQ_ARMED, fired: EQ_FIRED, wrapped_index: false }
    }

    /// Bytes from one entry to the next.
    fn stride(&self) -> u64 {
        (self.padding + size_of::<Eqe>()) as u64
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Ownership {
    /// The driver sets the owner bit of each entry that the card may write.
    HandedBack,
    /// The owner bit is the parity of the card's pass. Firmware presets it: Linux does not.
    Parity,
}

/// What a doorbell asks of a queue.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Doorbell {
    pub(crate) queue: u32,
    pub(crate) consumer_index: Option<u32>,
    pub(crate) arm: bool,
}

/// What firmware keeps beside a queue's context.
#[derive(Debug)]
struct Queue {
    host: Vec<Range<u64>>,
    key: Option<u32>,
    was_armed: bool,
}

#[derive(Debug, Default)]
pub(crate) struct EqTable {
    queues: BTreeMap<u32, Queue>,
    /// The queue of command completions. The model raises no other event.
    command_queue: Option<u32>,
}

impl EqTable {
    pub(super) fn queue_behind_key(&self, key: u32) -> Option<u32> {
        self.queues.iter().find(|(_, queue)| queue.key == Some(key)).map(|(&number, _)| number)
    }

    pub(super) fn routes_commands(&self) -> bool {
        self.command_queue.is_some()
    }
}

/// A queue's indexes, as its context has them.
struct Fill {
    entries: u32,
    producer: u32,
    unread: u32,
}

impl Fill {
    fn of(context: &EqContext) -> Self {
        let producer = context.producer_index();
        Self {
            entries: 1 << context.log_entries().min(MAX_LOG_ENTRIES),
            producer,
            unread: producer.wrapping_sub(context.consumer_index()) & INDEX_MASK,
        }
    }
}

impl Hca {
    pub(super) fn create_queue(
        &mut self,
        family: &impl HcrFamily,
        hw: &mut Hardware,
        command: &Command,
    ) -> CmdResult {
        let (number, context): (_, EqContext) = (command.in_modifier, command.input(hw)?);
        self.tables.get(EQ)?.entry(number)?;
        let entries = power_of_two(context.log_entries());
        // Linux sizes a queue by the number of CQs, plus spares, rounded up.
        let max = power_of_two((self.identity.limits.log_max_cqs() + 1).min(MAX_LOG_ENTRIES));
        require!((2..=max).contains(&entries), "a queue has 2 to {max} entries, not {entries}");
        family.check_queue(self, number, &context)?;

        let style = family.queue_style(self);
        let (buffer, key) = family.queue_buffer(self, hw, &context)?;
        let translations = self.translations(buffer, entries * style.stride())?;
        let host = self.host_memory(hw, buffer, entries * style.stride())?;
        self.take_context(hw, (EQ, number), context.as_bytes(), translations)?;
        if let Err(error) = self.claim_all(&host, "an event queue") {
            return self.release_context((EQ, number)).and(Err(error));
        }
        if style.ownership == Ownership::Parity {
            preset_owner_bits(hw, &host, style);
        }
        key.inspect(|&key| self.keys.count_as_a_queues(key));
        let was_armed = u64::from(context.state()) == style.armed;
        self.events.queues.insert(number, Queue { host, key, was_armed });
        DONE
    }

    fn host_memory(
        &self,
        hw: &mut Hardware,
        buffer: Buffer,
        bytes: u64,
    ) -> Result<Vec<Range<u64>>, CmdError> {
        let (mut pieces, mut done) = (Vec::new(), 0);
        while done < bytes {
            let rest = self.translate(hw, buffer, done)?;
            let length = (rest.end - rest.start).clamp(1, bytes - done);
            pieces.push(reachable(hw, rest.start, length)?);
            done += length;
        }
        Ok(pieces)
    }

    pub(super) fn query_queue(&self, hw: &mut Hardware, command: &Command) -> CmdResult {
        let context: EqContext = self.context(hw, (EQ, command.in_modifier))?;
        command.reply(hw, &context)
    }

    pub(super) fn destroy_queue(&mut self, hw: &mut Hardware, command: &Command) -> CmdResult {
        let number = command.in_modifier;
        self.context_address((EQ, number))?;
        if command.op_modifier != NO_OUTPUT {
            self.query_queue(hw, command)?;
        }
        if let Some(queue) = self.events.queues.remove(&number) {
            self.release(&queue.host);
        }
        self.events.command_queue.take_if(|queue| *queue == number);
        self.release_context((EQ, number))
    }

    pub(super) fn drop_queues(&mut self) {
        for queue in std::mem::take(&mut self.events).queues.into_values() {
            self.release(&queue.host);
        }
    }

    /// Mapping moves events from their former queue, as in Linux's `mlx4_test_interrupt`.
    pub(super) fn route_events(&mut self, command: &Command) -> CmdResult {
        let number = command.in_modifier & !MAP_EQ_UNMAP;
        self.context_address((EQ, number))?;
        if command.in_param & Event::CMD.mask() != 0 {
            if command.in_modifier & MAP_EQ_UNMAP == 0 {
                self.events.command_queue = Some(number);
            } else {
                self.events.command_queue.take_if(|queue| *queue == number);
            }
        }
        DONE
    }

    /// Writes a command's completion. Gives the queue and its interrupt field if it fires.
    pub(super) fn write_completion(
        &mut self,
        family: &impl HcrFamily,
        hw: &mut Hardware,
        (token, status, out_param): (u16, Status, u64),
    ) -> Result<Option<Interrupt>, CmdError> {
        let Some(number) = self.events.command_queue else { return Ok(None) };
        let mut context: EqContext = self.context(hw, (EQ, number))?;
        if context.status() != 0 {
            return Ok(None);
        }
        let (style, fill) = (family.queue_style(self), Fill::of(&context));
        let (buffer, _) = family.queue_buffer(self, hw, &context)?;
        let at = u64::from(fill.producer % fill.entries) * style.stride() + style.padding as u64;
        let address = self.translate(hw, buffer, at)?.start;

        let mut full = fill.unread + u32::from(style.wrapped_index) >= fill.entries;
        if style.ownership == Ownership::HandedBack {
            let mut old = Eqe::new();
            hw.dma_read(address, old.as_mut_bytes())?;
            full |= !old.owner();
        }
        if full && !context.overrun_ignore() {
            context.set_status(EQ_OVERFLOWED)?;
            self.store_queue(hw, number, &context)?;
            let why =
                format!("event queue {number} has no entry that the card may write, and stops");
            return Err(CmdError::blaming(Status::INTERNAL_ERR, ViolationKind::EqOverrun, why));
        }

        let is_odd_pass = fill.producer / fill.entries % 2 == 1;
        let entry = Eqe::new()
            .with_type(Event::CMD.0)
            .with_command_token(token)
            .with_command_status(status.0)
            .with_command_out_param(out_param)
            .with_owner(style.ownership == Ownership::Parity && is_odd_pass);
        hw.dma_publish(address, entry.as_bytes())?;
        context.set_producer_index(fill.producer.wrapping_add(1) & INDEX_MASK);

        // A queue that has fired takes more events quietly, which every busy driver relies on.
        if self.events.queues.get(&number).is_some_and(|queue| !queue.was_armed) {
            let why = format_args!("event queue {number} was never armed, and raises no interrupt");
            hw.violation(ViolationKind::UnarmedEq, why);
        }
        self.fire_if_due(hw, number, context, style)
    }

    /// Acts on a doorbell. A queue that is armed with events unread fires at once.
    pub(super) fn ring(
        &mut self,
        family: &impl HcrFamily,
        hw: &mut Hardware,
        doorbell: Doorbell,
    ) -> Result<Option<Interrupt>, CmdError> {
        let number = doorbell.queue;
        let mut context: EqContext = self.opened()?.context(hw, (EQ, number))?;
        let (style, fill) = (family.queue_style(self), Fill::of(&context));
        if let Some(index) = doorbell.consumer_index {
            let mask = if style.wrapped_index { fill.entries - 1 } else { INDEX_MASK };
            let unread = fill.producer.wrapping_sub(index) & mask;
            if unread > fill.unread || (style.wrapped_index && index > mask) {
                let why = format!("queue {number} has no unread event up to index {index:#x}");
                return Err(CmdError::blaming(
                    Status::BAD_PARAM,
                    ViolationKind::RegisterAccess,
                    why,
                ));
            }
            context.set_consumer_index(fill.producer.wrapping_sub(unread) & INDEX_MASK);
        }
        if doorbell.arm {
            context.set_state(style.armed)?;
            self.events.queues.entry(number).and_modify(|queue| queue.was_armed = true);
            return self.fire_if_due(hw, number, context, style);
        }
        self.store_queue(hw, number, &context).map(|()| None)
    }

    fn fire_if_due(
        &mut self,
        hw: &mut Hardware,
        queue: u32,
        mut context: EqContext,
        style: QueueStyle,
    ) -> Result<Option<Interrupt>, CmdError> {
        let fires = u64::from(context.state()) == style.armed && Fill::of(&context).unread > 0;
        if fires {
            context.set_state(style.fired)?;
        }
        self.store_queue(hw, queue, &context)?;
        Ok(fires.then(|| Interrupt { queue, target: context.interrupt() }))
    }

    fn store_queue(
        &mut self,
        hw: &mut Hardware,
        number: u32,
        context: &EqContext,
    ) -> Result<(), CmdError> {
        self.memory.write(hw, self.context_address((EQ, number))?, context.as_bytes())
    }
}

/// A queue has fired.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Interrupt {
    pub(crate) queue: u32,
    /// The interrupt field of its context.
    pub(crate) target: u8,
}

fn preset_owner_bits(hw: &mut Hardware, host: &[Range<u64>], style: QueueStyle) {
    let mut entry = vec![0; style.padding];
    entry.extend(Eqe::new().with_owner(true).as_bytes());
    let run = entry.repeat(128);
    for piece in host {
        for start in piece.clone().step_by(run.len()) {
            hw.dma_write(start, &run[..run.len().min(saturating_usize(piece.end - start))]).ok();
        }
    }
}
