//! Event queues, and the interrupts that they raise.

use hw_defs::Overflow;
use hw_defs::mlx5::{
    CreateEqIn, CreateEqOut, DestroyEqIn, EQ_WRITE_FAILURE, EqDoorbell, Eqc, Eqe, EventType,
    QUEUE_ARMED, QUEUE_FIRED, QueryEqIn, QueryEqOut, cmd_hca_cap, create_eq_out, eqe,
};
use zerocopy::IntoBytes;

use super::function::Function;
use super::queue_buffer::{PageList, QueueBuffer, backlog};
use super::refusal::{Outcome, parameter, unused};
use super::table::ObjectTable;
use crate::ViolationKind;
use crate::hardware::Hardware;

/// A queue had no room for an event.
pub(super) struct Overrun;

#[derive(Clone, Copy, PartialEq, Eq)]
enum EqState {
    /// Created, and never armed.
    Fresh,
    Armed,
    Fired,
    /// Overrun; it takes no more events.
    Failed,
}

struct EventQueue {
    context: Eqc,
    buffer: QueueBuffer,
    entries: u32,
    kinds: u64,
    produced: u32,
    consumed: u32,
    state: EqState,
}

impl EventQueue {
    fn interrupt_if_due(&mut self, hw: &mut Hardware) {
        if self.state == EqState::Armed && backlog(self.produced, self.consumed) != 0 {
            self.state = EqState::Fired;
            hw.raise_vector(self.context.intr().into());
        }
    }
}

#[derive(Default)]
pub(super) struct EventQueues {
    queues: ObjectTable<EventQueue>,
    /// The queues that have asked for events by kind, with their masks.
    listeners: Vec<(u32, u64)>,
}

impl EventQueues {
    /// The queue that has asked for events of this kind.
    #[inline]
    pub fn listener(&self, kind: EventType) -> Option<u32> {
        self.listeners.iter().find(|(_, kinds)| kinds >> kind.0 & 1 != 0).map(|&(number, _)| number)
    }

    /// The number `number`, if such a queue exists.
    pub fn existing(&self, number: u32) -> Outcome<u32> {
        self.queues.get(number).map(|_| number)
    }

    pub fn uars(&self) -> impl Iterator<Item = u32> {
        self.queues.values().map(|queue| queue.context.uar_page())
    }

    pub fn buffers(&self) -> impl Iterator<Item = &QueueBuffer> {
        self.queues.values().map(|queue| &queue.buffer)
    }

    pub fn post(&mut self, hw: &mut Hardware, number: u32, event: Eqe) -> Result<(), Overrun> {
        let Ok(queue) = self.queues.get_mut(number) else { return Ok(()) };
        let kind = event.event_type();
        match queue.state {
            EqState::Failed => return Ok(()),
            // Page requests may be polled for. A completion can be polled for without an event, so
            // its event is there only to interrupt.
            EqState::Fresh if kind == EventType::CMD || kind == EventType::COMP => {
                queue.state = EqState::Fired;
                hw.violation(
                    ViolationKind::UnarmedEq,
                    format_args!("EQ {number} got the event {kind} before it was ever armed"),
                );
            }
            EqState::Fresh | EqState::Armed | EqState::Fired => {}
        }
        if backlog(queue.produced, queue.consumed) >= queue.entries && !queue.context.oi() {
            queue.state = EqState::Failed;
            hw.violation(
                ViolationKind::EqOverrun,
                format_args!("EQ {number} has no room: its consumer index is {}", queue.consumed),
            );
            return Err(Overrun);
        }
        let event = event.with_owner(queue.produced / queue.entries % 2 == 1);
        let offset = u64::from(queue.produced % queue.entries) * eqe::BYTES as u64;
        if hw.dma_publish(queue.buffer.address(offset), event.as_bytes()).is_ok() {
            queue.produced = queue.produced.wrapping_add(1);
            queue.interrupt_if_due(hw);
        }
        Ok(())
    }

    /// Takes a consumer index that was written to the UAR `uar`.
    pub fn ring(
        &mut self,
        hw: &mut Hardware,
        uar: u32,
        doorbell: EqDoorbell,
        arm: bool,
    ) -> Result<(), &'static str> {
        let queue = self.queues.get_mut(doorbell.eqn().into()).map_err(|_| "names no EQ")?;
        if queue.context.uar_page() != uar {
            return Err("names an EQ of another UAR");
        }
        queue.consumed = doorbell.cons_index();
        if arm && queue.state != EqState::Failed {
            queue.state = EqState::Armed;
        }
        queue.interrupt_if_due(hw);
        Ok(())
    }

    pub fn query(&self, input: &QueryEqIn) -> Outcome<QueryEqOut> {
        let queue = self.queues.get(input.eq_number().into())?;
        let mut context = queue.context;
        let is_armed = queue.state == EqState::Armed;
        context.set_st(if is_armed { QUEUE_ARMED } else { QUEUE_FIRED })?;
        context.set_status(if queue.state == EqState::Failed { EQ_WRITE_FAILURE } else { 0 })?;
        context.set_producer_counter(queue.produced);
        context.set_consumer_counter(queue.consumed);
        Ok(QueryEqOut::new().with_eqc(context).with_event_bitmask(queue.kinds))
    }
}

impl Function {
    pub fn create_eq(
        &mut self,
        hw: &mut Hardware,
        (input, pas): (&CreateEqIn, &[u8]),
    ) -> Outcome<CreateEqOut> {
        let context = *input.eqc();
        self.existing_uar(context.uar_page())?;
        parameter(u64::from(context.intr()) < self.profile.vectors, "the card has no such vector")?;
        let entries: u32 = 1 << context.log_eq_size();
        let fits = u64::from(entries) <= self.capabilities.power(cmd_hca_cap::LOG_MAX_EQ_SZ);
        parameter(fits, "the queue is too large")?;
        let kinds = input.first_event_mask();
        let is_taken = self.events.listeners.iter().any(|(_, taken)| taken & kinds != 0);
        parameter(!is_taken, "another queue has asked for one of these events")?;
        let list = PageList {
            log_page_size: context.log_page_size(),
            page_offset: context.page_offset(),
            pas,
        };
        let buffer = self.queue_buffer(list, u64::from(entries) * eqe::BYTES as u64)?;
        check_handed_over(hw, &buffer);

        let count = match self.capabilities.get(cmd_hca_cap::MAX_NUM_EQS) {
            0 => self.capabilities.power(cmd_hca_cap::LOG_MAX_EQ),
            count => count,
        };
        let first = self.profile.first_eq;
        let end = (first + count).min(create_eq_out::EQ_NUMBER.max() + 1);
        let state = EqState::Fresh;
        let queue = EventQueue { context, buffer, entries, kinds, produced: 0, consumed: 0, state };
        let number = self.events.queues.insert(first..end, queue)?;
        self.events.listeners.extend((kinds != 0).then_some((number, kinds)));
        Ok(CreateEqOut::new().with_eq_number(Overflow::fit("eq_number", number)?))
    }

    pub fn destroy_eq(&mut self, input: &DestroyEqIn) -> Outcome {
        let number = u32::from(input.eq_number());
        let is_used = self.completion_queues.values().any(|queue| queue.event_queue == number);
        unused(!is_used, "a CQ still reports to it")?;
        self.events.queues.remove(number)?;
        self.events.listeners.retain(|listener| listener.0 != number);
        Ok(())
    }
}

/// An entry whose owner bit starts clear looks to its driver like an event.
fn check_handed_over(hw: &mut Hardware, buffer: &QueueBuffer) {
    let mut first = Eqe::new();
    if hw.dma_read(buffer.address(0), first.as_mut_bytes()).is_ok() && !first.owner() {
        hw.violation(
            ViolationKind::MalformedCommand,
            format_args!("CREATE_EQ: the queue's entries were not handed to the card"),
        );
    }
}
