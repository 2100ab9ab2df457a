//! The send queue: work requests in, completions out.

use std::mem;

use hw_defs::mlx5::{
    Cqe64, CqeErrorSyndrome, CqeOpcode, CqeSyndrome, ErrCqe, FenceMode, QpSendRecord,
    UMR_FENCE_NONE, WQE_BLOCK_BYTES, WQE_SEGMENT_BYTES, WQE_SEGMENTS, WqeCtrlSeg, WqeOpcode,
    cmd_hca_cap,
};
use hw_defs::{Overflow, Structure};

use super::completions::read_record;
use super::function::Function;
use super::queue_pairs::{QpState, QueuePair};
use super::refusal::Stop;
use crate::hardware::Hardware;

const MAX_WQE_BYTES: usize = WQE_SEGMENT_BYTES << WQE_SEGMENTS.width;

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
    pub number: u32,
    /// The key that the request before this one has registered, if this one did not wait for it.
    pub unfenced_key: Option<u32>,
}

impl Function {
    pub fn run_send_queues(&mut self, hw: &mut Hardware) {
        for number in mem::take(&mut self.rung_queue_pairs) {
            self.run_send_queue(hw, number);
        }
    }

    /// Runs the requests up to where the doorbell record points.
    fn run_send_queue(&mut self, hw: &mut Hardware, number: u32) -> Option<()> {
        let pair = self.queue_pairs.get(number).ok()?;
        let record: QpSendRecord = read_record(hw, pair.record)?;
        let mut posted = record.cur_post().wrapping_sub(pair.next_block);
        let is_overfull = u64::from(posted) > pair.send_blocks;
        let needs_fence = self.capabilities.get(cmd_hca_cap::UMR_FENCE) != UMR_FENCE_NONE;
        let mut just_registered = None;
        while posted > 0 {
            let pair = self.queue_pairs.get_mut(number).ok()?;
            let mut buffer = [0; MAX_WQE_BYTES];
            let request = fetch(hw, pair, &mut buffer)?;
            log::trace!("model: work request {}", hex::encode(request));
            let ctrl = WqeCtrlSeg::copied_from(request);
            let blocks = u16::try_from(request.len().div_ceil(WQE_BLOCK_BYTES)).ok()?;
            let (block, state, queue) = (pair.next_block, pair.state, pair.send_completions);
            pair.next_block = block.wrapping_add(blocks.min(posted));

            let is_addressed = ctrl.qpn() == number && ctrl.wqe_index() == block && ctrl.ds() != 0;
            let fence = ctrl.fence();
            let unfenced_key = just_registered.filter(|_| needs_fence && fence == FenceMode::NONE);
            let result = if state != QpState::ReadyToSend {
                Err(WorkError::FLUSHED)
            } else if is_overfull || blocks > posted || !is_addressed || fence.name().is_none() {
                Err(WorkError::MALFORMED)
            } else {
                self.perform(hw, &Requester { number, unfenced_key }, request)
            };
            posted = posted.saturating_sub(blocks);
            just_registered = result.ok().flatten();

            if let Err(WorkError { syndrome, .. }) = result {
                let meaning = syndrome.meaning().unwrap_or_default();
                log::debug!("firmware fails {} on QP {number:#x}: {meaning}", ctrl.opcode());
                self.queue_pairs.get_mut(number).ok()?.state = QpState::Error;
            }
            if result.is_err() || ctrl.signaled() {
                self.complete(
                    hw,
                    queue,
                    completion(number, block, ctrl.opcode(), result.err()).ok()?,
                );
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
    ) -> Result<Option<u32>, WorkError> {
        let ctrl = WqeCtrlSeg::copied_from(request);
        let opcode = ctrl.opcode();
        log::trace!("QP {:#x} runs {opcode}, fence {}", requester.number, ctrl.fence().0);
        match opcode {
            WqeOpcode::NOP => Ok(None),
            WqeOpcode::UMR => self.umr(hw, requester, request).map(Some),
            WqeOpcode::RDMA_WRITE => self.rdma_write(hw, requester, request).map(|()| None),
            _ => Err(WorkError::MALFORMED),
        }
    }
}

/// Reads the next request, which may wrap around the end of the queue.
fn fetch<'a>(
    hw: &mut Hardware,
    pair: &QueuePair,
    buffer: &'a mut [u8; MAX_WQE_BYTES],
) -> Option<&'a [u8]> {
    let (first, others) = buffer.split_at_mut(WQE_BLOCK_BYTES);
    hw.dma_read(pair.block_address(pair.next_block), first).ok()?;
    let bytes = usize::from(WqeCtrlSeg::copied_from(first).ds()).max(1) * WQE_SEGMENT_BYTES;
    let later = others.chunks_mut(WQE_BLOCK_BYTES).take(bytes.div_ceil(WQE_BLOCK_BYTES) - 1);
    for (index, block) in (1..).zip(later) {
        hw.dma_read(pair.block_address(pair.next_block.wrapping_add(index)), block).ok()?;
    }
    Some(&buffer[..bytes])
}

fn completion(
    number: u32,
    block: u16,
    opcode: WqeOpcode,
    error: Option<WorkError>,
) -> Result<Cqe64, Overflow> {
    let mut completion = ErrCqe::new().with_wqe_counter(block);
    completion.set_wqe_opcode(opcode);
    completion.set_qpn(number)?;
    completion.set_opcode(if error.is_some() { CqeOpcode::REQ_ERR } else { CqeOpcode::REQ })?;
    if let Some(error) = error {
        *completion.syndromes_mut() = CqeErrorSyndrome::new()
            .with_syndrome(error.syndrome.0)
            .with_vendor_error_syndrome(error.vendor)
            .with_hw_error_syndrome(error.hardware);
        completion.set_solicited(true);
    }
    Ok(*completion)
}
