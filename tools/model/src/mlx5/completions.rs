//! Completion queues.

use std::ops::Range;

use hw_defs::Field;
use hw_defs::mlx5::{
    CQ_DOORBELL_INDEX, CQ_DOORBELL_SOLICITED, CQ_ERROR_OVERRUN, CQ_OVERFLOW, CQ_RECORD_CONSUMER,
    CQE_OPCODE, CQE_OWNER, CqeOpcode, DOORBELL_RECORD_BYTES, EventType, QUEUE_ARMED, QUEUE_FIRED,
    cmd_hca_cap, comp_event, cq_error, cqc, cqe64, create_cq_in, create_cq_out, destroy_cq_in,
    query_cq_in, query_cq_out,
};

use super::function::Function;
use super::put;
use super::queue_buffer::{BufferFields, QueueBuffer, backlog};
use super::refusal::{Outcome, parameter, unused};
use crate::ViolationKind;
use crate::hardware::Hardware;
use crate::ranges::{overlap, span};

const FIRST_NUMBER: u64 = 16;
const CONTEXT: Field = create_cq_in::CQ_CONTEXT;
const BUFFER: BufferFields = BufferFields {
    log_page_size: CONTEXT.at(cqc::LOG_PAGE_SIZE),
    page_offset: CONTEXT.at(cqc::PAGE_OFFSET),
    pages: create_cq_in::PAS,
};

pub(super) type Completion = [u8; cqe64::BYTES];

/// Which completion causes the next event.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Trigger {
    None,
    Error,
    Any,
}

pub(super) struct CompletionQueue {
    pub uar: u64,
    pub event_queue: u64,
    context: [u8; cqc::BYTES],
    pub buffer: QueueBuffer,
    entries: u64,
    /// A completion fills the end of an entry of this size.
    stride: u64,
    produced: u64,
    trigger: Trigger,
    is_overrun: bool,
}

impl CompletionQueue {
    pub fn owns(&self, iovas: &Range<u64>) -> bool {
        self.buffer.owns(iovas) || owns_record(iovas, cqc::DBR_ADDR.get(&self.context))
    }

    fn address(&self, count: u64) -> u64 {
        self.buffer.address((count % self.entries + 1) * self.stride - cqe64::BYTES as u64)
    }
}

impl Function {
    pub fn create_cq(&mut self, hw: &mut Hardware, input: &[u8], output: &mut [u8]) -> Outcome {
        let mut context = [0; cqc::BYTES];
        context.copy_from_slice(CONTEXT.bytes(input));
        let entries = 1 << cqc::LOG_CQ_SIZE.get(&context);
        let fits = entries <= self.capabilities.power(cmd_hca_cap::LOG_MAX_CQ_SZ);
        parameter(fits, "the queue is too large")?;
        parameter(cqc::CQE_SZ.get(&context) <= 1, "entries have 64 or 128 bytes")?;
        check_record(cqc::DBR_ADDR.get(&context))?;
        let stride = (cqe64::BYTES as u64) << cqc::CQE_SZ.get(&context);
        let queue = CompletionQueue {
            uar: self.existing_uar(cqc::UAR_PAGE.get(&context))?,
            event_queue: self.events.existing(cqc::C_EQN_OR_APU_ELEMENT.get(&context))?,
            buffer: self.queue_buffer(input, &BUFFER, entries * stride)?,
            context,
            entries,
            stride,
            produced: 0,
            trigger: Trigger::None,
            is_overrun: false,
        };
        check_handed_over(hw, &queue);
        let end = self.capabilities.power(cmd_hca_cap::LOG_MAX_CQ);
        create_cq_out::CQN.set(output, self.completion_queues.insert(FIRST_NUMBER..end, queue)?);
        Ok(())
    }

    pub fn query_cq(&self, input: &[u8], output: &mut [u8]) -> Outcome {
        let queue = self.completion_queues.get(query_cq_in::CQN.get(input))?;
        let mut context = queue.context;
        let is_armed = queue.trigger != Trigger::None;
        cqc::ST.set(&mut context, if is_armed { QUEUE_ARMED } else { QUEUE_FIRED });
        cqc::STATUS.set(&mut context, if queue.is_overrun { CQ_OVERFLOW } else { 0 });
        cqc::PRODUCER_COUNTER.set(&mut context, queue.produced);
        put(query_cq_out::CQ_CONTEXT, output, &context);
        Ok(())
    }

    pub fn destroy_cq(&mut self, input: &[u8]) -> Outcome {
        let number = destroy_cq_in::CQN.get(input);
        let is_used = self.queue_pairs.values().any(|pair| pair.completes_to(number));
        unused(!is_used, "a queue pair still completes to it")?;
        self.completion_queues.remove(number).map(drop)
    }

    pub fn arm_cq(&mut self, hw: &mut Hardware, uar: u64, number: u64) -> Result<(), &'static str> {
        let queue = self.completion_queues.get_mut(number).map_err(|_| "names no CQ")?;
        if queue.uar != uar {
            return Err("names a CQ of another UAR");
        }
        let consumed = CQ_DOORBELL_INDEX.of_dword(self.cq_arm_request).into();
        if CQ_DOORBELL_SOLICITED.of_dword(self.cq_arm_request) != 0 {
            queue.trigger = Trigger::Error;
        } else if backlog(queue.produced, consumed) == 0 {
            queue.trigger = Trigger::Any;
        } else {
            self.notify(hw, number);
        }
        Ok(())
    }

    /// Writes a completion to the queue `number`.
    pub fn complete(&mut self, hw: &mut Hardware, number: u64, mut completion: Completion) {
        let Ok(queue) = self.completion_queues.get_mut(number) else { return };
        let mut record = [0; DOORBELL_RECORD_BYTES];
        if queue.is_overrun || hw.dma_read(cqc::DBR_ADDR.get(&queue.context), &mut record).is_err()
        {
            return;
        }
        let consumed = CQ_RECORD_CONSUMER.get(&record);
        if backlog(queue.produced, consumed) >= queue.entries && !cqc::OI.is_set(&queue.context) {
            queue.is_overrun = true;
            hw.violation(
                ViolationKind::CqOverrun,
                format_args!("CQ {number} has no room: its consumer index is {consumed}"),
            );
            let data = [(cq_error::CQN, number), (cq_error::SYNDROME, CQ_ERROR_OVERRUN)];
            return self.post_event(hw, EventType::CQ_ERROR, &data);
        }
        CQE_OWNER.set(&mut completion, queue.produced / queue.entries % 2);
        if hw.dma_publish(queue.address(queue.produced), &completion).is_err() {
            return;
        }
        queue.produced += 1;
        let is_error = CQE_OPCODE.get(&completion) == u64::from(CqeOpcode::REQ_ERR.0);
        if queue.trigger == Trigger::Any || queue.trigger == Trigger::Error && is_error {
            self.notify(hw, number);
        }
    }

    fn notify(&mut self, hw: &mut Hardware, number: u64) {
        let Ok(queue) = self.completion_queues.get_mut(number) else { return };
        queue.trigger = Trigger::None;
        let event_queue = queue.event_queue;
        self.post_event_to(hw, event_queue, EventType::COMP, &[(comp_event::CQ_NUMBER, number)]);
    }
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
    let mut first = [0; cqe64::BYTES];
    if hw.dma_read(queue.address(0), &mut first).is_ok()
        && CQE_OPCODE.get(&first) != u64::from(CqeOpcode::INVALID.0)
        && !CQE_OWNER.is_set(&first)
    {
        hw.violation(
            ViolationKind::MalformedCommand,
            format_args!("CREATE_CQ: the queue's entries were not marked as never written"),
        );
    }
}
