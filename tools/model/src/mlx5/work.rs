//! The send queue: work requests in, completions out.

use std::mem;

use hw_defs::mlx5::{
    CQE_OPCODE, CQE_QPN, CQE_SOLICITED, CQE_SYNDROMES, CQE_WQE_OPCODE, CqeOpcode, CqeSyndrome,
    DOORBELL_RECORD_BYTES, FenceMode, QP_RECORD_SEND, UMR_FENCE_NONE, WQE_BLOCK_BYTES, WQE_FENCE,
    WQE_INDEX, WQE_OPCODE, WQE_QPN, WQE_SEGMENT_BYTES, WQE_SEGMENTS, WQE_SIGNALED, WqeOpcode,
    cmd_hca_cap, cqe_error_syndrome, cqe64, wqe_ctrl_seg,
};

use super::completions::Completion;
use super::function::Function;
use super::queue_pairs::{QueuePair, State};
use super::refusal::Stop;
use crate::hardware::Hardware;

const LONGEST_REQUEST: usize = (WQE_SEGMENTS.max() as usize + 1) * WQE_SEGMENT_BYTES;

/// The syndromes of an error completion. The vendor's and the hardware's are zero unless a real
/// card is known to give them.
#[derive(Clone, Copy)]
pub(super) struct WorkError {
    syndrome: CqeSyndrome,
    vendor: u8,
    hardware: u8,
}

impl WorkError {
    pub const MALFORMED: Self = Self::plain(CqeSyndrome::LOCAL_QP_OP_ERR);
    const FLUSHED: Self = Self::plain(CqeSyndrome::WR_FLUSH_ERR);

    pub const fn new(syndrome: CqeSyndrome, vendor: u8, hardware: u8) -> Self {
        Self { syndrome, vendor, hardware }
    }

    pub const fn plain(syndrome: CqeSyndrome) -> Self {
        Self::new(syndrome, 0, 0)
    }
}

/// A key whose page cannot be read is as good as none.
impl From<Stop> for WorkError {
    fn from(_: Stop) -> Self {
        Self::plain(CqeSyndrome::LOCAL_PROT_ERR)
    }
}

/// The queue pair that a request comes from.
pub(super) struct Requester {
    pub number: u64,
    /// The key that the request before this one has registered, if this one did not wait for it.
    pub unfenced_key: Option<u64>,
}

impl Function {
    pub fn run_send_queues(&mut self, hw: &mut Hardware) {
        for number in mem::take(&mut self.rung_queue_pairs) {
            self.run_send_queue(hw, number);
        }
    }

    /// Runs the requests up to where the doorbell record points.
    fn run_send_queue(&mut self, hw: &mut Hardware, number: u64) -> Option<()> {
        let mut record = [0; DOORBELL_RECORD_BYTES];
        let pair = self.queue_pairs.get(number).ok()?;
        hw.dma_read(pair.record, &mut record).ok()?;
        let mut posted = (QP_RECORD_SEND.get(&record) as u16).wrapping_sub(pair.next_block);
        let is_overfull = u64::from(posted) > pair.send_blocks;
        let needs_fence = self.capabilities.get(cmd_hca_cap::UMR_FENCE) != UMR_FENCE_NONE;
        let mut just_registered = None;
        while posted > 0 {
            let pair = self.queue_pairs.get_mut(number).ok()?;
            let mut buffer = [0; LONGEST_REQUEST];
            let request = fetch(hw, pair, &mut buffer)?;
            let blocks = request.len().div_ceil(WQE_BLOCK_BYTES) as u16;
            let (block, state, queue) = (pair.next_block, pair.state, pair.send_completions);
            pair.next_block = block.wrapping_add(blocks.min(posted));

            let is_addressed = WQE_QPN.get(request) == number
                && WQE_INDEX.get(request) == u64::from(block)
                && WQE_SEGMENTS.is_set(request);
            let fence = FenceMode(WQE_FENCE.get(request) as u8);
            let unfenced_key = just_registered.filter(|_| needs_fence && fence == FenceMode::NONE);
            let result = if state != State::ReadyToSend {
                Err(WorkError::FLUSHED)
            } else if is_overfull || blocks > posted || !is_addressed || fence.name().is_none() {
                Err(WorkError::MALFORMED)
            } else {
                self.perform(hw, &Requester { number, unfenced_key }, request)
            };
            posted = posted.saturating_sub(blocks);
            just_registered = result.ok().flatten();

            if result.is_err() {
                self.queue_pairs.get_mut(number).ok()?.state = State::Error;
            }
            if result.is_err() || WQE_SIGNALED.is_set(request) {
                self.complete(hw, queue, completion(number, block, request, result.err()));
            }
            if is_overfull {
                break;
            }
        }
        Some(())
    }

    /// Does what a request asks. For a UMR, returns the index of its key.
    fn perform(
        &mut self,
        hw: &mut Hardware,
        requester: &Requester,
        request: &[u8],
    ) -> Result<Option<u64>, WorkError> {
        let (control, body) = request.split_at(wqe_ctrl_seg::BYTES);
        let opcode = WqeOpcode(WQE_OPCODE.get(control) as u8);
        log::trace!("QP {:#x} runs {opcode}, fence {}", requester.number, WQE_FENCE.get(control));
        match opcode {
            WqeOpcode::NOP => Ok(None),
            WqeOpcode::UMR => {
                self.umr(hw, requester, wqe_ctrl_seg::IMM.get(control), body).map(Some)
            }
            WqeOpcode::RDMA_WRITE => self.rdma_write(hw, requester, body).map(|()| None),
            _ => Err(WorkError::MALFORMED),
        }
    }
}

/// Reads the next request, which may wrap around the end of the queue.
fn fetch<'a>(
    hw: &mut Hardware,
    pair: &QueuePair,
    buffer: &'a mut [u8; LONGEST_REQUEST],
) -> Option<&'a [u8]> {
    let (first, others) = buffer.split_at_mut(WQE_BLOCK_BYTES);
    hw.dma_read(pair.block_address(pair.next_block), first).ok()?;
    let bytes = (WQE_SEGMENTS.get(first) as usize).max(1) * WQE_SEGMENT_BYTES;
    let later = 1..bytes.div_ceil(WQE_BLOCK_BYTES) as u16;
    for (index, block) in later.zip(others.chunks_mut(WQE_BLOCK_BYTES)) {
        hw.dma_read(pair.block_address(pair.next_block.wrapping_add(index)), block).ok()?;
    }
    Some(&buffer[..bytes])
}

fn completion(number: u64, block: u16, request: &[u8], error: Option<WorkError>) -> Completion {
    use cqe_error_syndrome::{HW_ERROR_SYNDROME, SYNDROME, VENDOR_ERROR_SYNDROME};
    let mut completion = [0; cqe64::BYTES];
    CQE_WQE_OPCODE.set(&mut completion, WQE_OPCODE.get(request));
    CQE_QPN.set(&mut completion, number);
    cqe64::WQE_COUNTER.set(&mut completion, block.into());
    let opcode = if error.is_some() { CqeOpcode::REQ_ERR } else { CqeOpcode::REQ };
    CQE_OPCODE.set(&mut completion, opcode.0.into());
    if let Some(error) = error {
        CQE_SYNDROMES.at(SYNDROME).set(&mut completion, error.syndrome.0.into());
        CQE_SYNDROMES.at(VENDOR_ERROR_SYNDROME).set(&mut completion, error.vendor.into());
        CQE_SYNDROMES.at(HW_ERROR_SYNDROME).set(&mut completion, error.hardware.into());
        CQE_SOLICITED.set(&mut completion, 1);
    }
    completion
}
