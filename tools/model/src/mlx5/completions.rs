//! Completion queues.

use std::ops::Range;

use hw_defs::mlx5::{
    CQ_ERROR_OVERRUN, CQ_OVERFLOW, CompEvent, CqError, CqSetCiRecord, Cqc, Cqe64, CqeOpcode,
    CreateCqIn, CreateCqOut, DOORBELL_RECORD_BYTES, DestroyCqIn, Eqe, EventType, QUEUE_ARMED,
    QUEUE_FIRED, QueryCqIn, QueryCqOut, cmd_hca_cap, cqe64,
};
use hw_defs::{Overflow, Word};
use zerocopy::IntoBytes;

use super::function::Function;
use super::queue_buffer::{PageList, QueueBuffer, backlog};
use super::refusal::{Outcome, parameter, unused};
use crate::ViolationKind;
use crate::hardware::Hardware;
use crate::ranges::{overlap, span};

const FIRST_NUMBER: u64 = 16;

/// Which completion causes the next event.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Trigger {
    None,
    Error,
    Any,
}

pub(super) struct CompletionQueue {
    pub uar: u32,
    pub event_queue: u32,
    context: Cqc,
    pub buffer: QueueBuffer,
    entries: u32,
    /// A completion fills the end of an entry of this size.
    stride: u64,
    produced: u32,
    trigger: Trigger,
    is_overrun: bool,
}

impl CompletionQueue {
    pub fn owns(&self, iovas: &Range<u64>) -> bool {
        self.buffer.owns(iovas) || owns_record(iovas, self.context.dbr_addr())
    }

    fn address(&self, count: u32) -> u64 {
        self.buffer.address(u64::from(count % self.entries + 1) * self.stride - cqe64::BYTES as u64)
    }
}

impl Function {
    pub fn create_cq(
        &mut self,
        hw: &mut Hardware,
        (input, pas): (&CreateCqIn, &[u8]),
    ) -> Outcome<CreateCqOut> {
        let context = *input.cqc();
        let entries: u32 = 1 << context.log_cq_size();
        let fits = u64::from(entries) <= self.capabilities.power(cmd_hca_cap::LOG_MAX_CQ_SZ);
        parameter(fits, "the queue is too large")?;
        parameter(context.cqe_sz() <= 1, "entries have 64 or 128 bytes")?;
        check_record(context.dbr_addr())?;
        let stride = (cqe64::BYTES as u64) << context.cqe_sz();
        let list = PageList {
            log_page_size: context.log_page_size(),
            page_offset: context.page_offset(),
            pas,
        };
        let queue = CompletionQueue {
            uar: self.existing_uar(context.uar_page())?,
            event_queue: self.events.existing(context.c_eqn_or_apu_element())?,
            buffer: self.queue_buffer(list, u64::from(entries) * stride)?,
            context,
            entries,
            stride,
            produced: 0,
            trigger: Trigger::None,
            is_overrun: false,
        };
        check_handed_over(hw, &queue);
        let end = self.capabilities.power(cmd_hca_cap::LOG_MAX_CQ);
        Ok(CreateCqOut::new().with_cqn(self.completion_queues.insert(FIRST_NUMBER..end, queue)?)?)
    }

    pub fn query_cq(&self, input: &QueryCqIn) -> Outcome<QueryCqOut> {
        let queue = self.completion_queues.get(input.cqn())?;
        let mut context = queue.context;
        let is_armed = queue.trigger != Trigger::None;
        context.set_st(if is_armed { QUEUE_ARMED } else { QUEUE_FIRED })?;
        context.set_status(if queue.is_overrun { CQ_OVERFLOW } else { 0 })?;
        context.set_producer_counter(queue.produced);
        Ok(QueryCqOut::new().with_cqc(context))
    }

    pub fn destroy_cq(&mut self, input: &DestroyCqIn) -> Outcome {
        let number = input.cqn();
        let is_used = self.queue_pairs.values().any(|pair| pair.completes_to(number))
            || self.shared_queues.values().any(|queue| queue.completes_to(number));
        unused(!is_used, "a queue still completes to it")?;
        self.completion_queues.remove(number).map(drop)
    }

    pub fn arm_cq(&mut self, hw: &mut Hardware, uar: u32, number: u32) -> Result<(), &'static str> {
        let queue = self.completion_queues.get_mut(number).map_err(|_| "names no CQ")?;
        if queue.uar != uar {
            return Err("names a CQ of another UAR");
        }
        let consumed = self.cq_arm_request.cons_index();
        if self.cq_arm_request.solicited() {
            queue.trigger = Trigger::Error;
        } else if backlog(queue.produced, consumed) == 0 {
            queue.trigger = Trigger::Any;
        } else {
            self.notify(hw, number);
        }
        Ok(())
    }

    /// Writes a completion to the queue `number`.
    pub fn complete(&mut self, hw: &mut Hardware, number: u32, completion: Cqe64) {
        let Ok(queue) = self.completion_queues.get_mut(number) else { return };
        if queue.is_overrun {
            return;
        }
        let Some(record) = read_record::<CqSetCiRecord>(hw, queue.context.dbr_addr()) else {
            return;
        };
        let consumed = record.cons_index();
        if backlog(queue.produced, consumed) >= queue.entries && !queue.context.oi() {
            queue.is_overrun = true;
            hw.violation(
                ViolationKind::CqOverrun,
                format_args!("CQ {number} has no room: its consumer index is {consumed}"),
            );
            if let Ok(event) = overrun_event(number) {
                self.post_event(hw, event);
            }
            return;
        }
        let completion = completion.with_owner(queue.produced / queue.entries % 2 == 1);
        if hw.dma_publish(queue.address(queue.produced), completion.as_bytes()).is_err() {
            return;
        }
        queue.produced = queue.produced.wrapping_add(1);
        let is_error = completion.opcode() == CqeOpcode::REQ_ERR;
        if queue.trigger == Trigger::Any || queue.trigger == Trigger::Error && is_error {
            self.notify(hw, number);
        }
    }

    fn notify(&mut self, hw: &mut Hardware, number: u32) {
        let Ok(queue) = self.completion_queues.get_mut(number) else { return };
        queue.trigger = Trigger::None;
        let event_queue = queue.event_queue;
        if let Ok(data) = CompEvent::new().with_cq_number(number) {
            let event = Eqe::new().with_event_type(EventType::COMP).with_comp(data);
            self.post_event_to(hw, event_queue, event);
        }
    }
}

fn overrun_event(number: u32) -> Result<Eqe, Overflow> {
    let syndrome = Overflow::fit("syndrome", CQ_ERROR_OVERRUN)?;
    let data = CqError::new().with_cqn(number)?.with_syndrome(syndrome);
    Ok(Eqe::new().with_event_type(EventType::CQ_ERROR).with_cq_err(data))
}

/// A word of the doorbell record at `address`.
pub(super) fn read_record<W: Word<Raw = u32>>(hw: &mut Hardware, address: u64) -> Option<W> {
    let mut record = [0; DOORBELL_RECORD_BYTES];
    hw.dma_read(address, &mut record).ok()?;
    record[W::OFFSET.into()..].first_chunk().map(|&word| u32::from_be_bytes(word).into())
}

pub(super) fn check_record(address: u64) -> Outcome {
    let is_valid = address != 0 && address.is_multiple_of(DOORBELL_RECORD_BYTES as u64);
    parameter(is_valid, "the doorbell record's address is zero or not aligned")
}

pub(super) fn owns_record(iovas: &Range<u64>, address: u64) -> bool {
    overlap(iovas, &span(address, DOORBELL_RECORD_BYTES as u64))
}

/// An entry that starts as zeros looks to its driver like a success.
fn check_handed_over(hw: &mut Hardware, queue: &CompletionQueue) {
    let mut first = Cqe64::new();
    if hw.dma_read(queue.address(0), first.as_mut_bytes()).is_ok()
        && first.opcode() != CqeOpcode::INVALID
        && !first.owner()
    {
        hw.violation(
            ViolationKind::MalformedCommand,
            format_args!("CREATE_CQ: the queue's entries were not marked as never written"),
        );
    }
}
