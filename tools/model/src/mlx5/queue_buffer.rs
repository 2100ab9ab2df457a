//! The pages of a queue in host memory.

use std::ops::Range;

use hw_defs::mlx5::{PAGE_SHIFT, Status, qpc};

use super::function::Function;
use super::pages::{ADDRESS_BYTES, addresses};
use super::refusal::{Outcome, parameter, refuse, trailing, violate};
use crate::ViolationKind;
use crate::integer::saturating_usize;
use crate::ranges::{overlap, span};

/// A context gives the offset into the first page in 64ths of a page.
const OFFSET_STEPS: u64 = 64;
/// The pages of all queues together: 1 GiB of small ones. Firmware keeps the address of each.
const MAX_PAGES: usize = 1 << 18;

/// How a command that creates a queue describes its buffer.
pub(super) struct PageList<'a> {
    pub log_page_size: u8,
    pub page_offset: u8,
    pub pas: &'a [u8],
}

pub(super) struct QueueBuffer {
    pages: Vec<u64>,
    page_bytes: u64,
    /// The queue's bytes, counted from the start of the first page.
    extent: Range<u64>,
}

impl Function {
    /// The buffer of `bytes` that a command gives a new queue, if firmware has room to list it.
    pub fn queue_buffer(&self, list: PageList, bytes: u64) -> Outcome<QueueBuffer> {
        let buffer = QueueBuffer::new(list, bytes)?;
        let others = (self.events.buffers())
            .chain(self.completion_queues.values().map(|queue| &queue.buffer))
            .chain(self.shared_queues.values().map(|queue| &queue.buffer))
            .chain(self.queue_pairs.values().map(|pair| &pair.buffer));
        if others.chain([&buffer]).map(|buffer| buffer.pages.len()).sum::<usize>() > MAX_PAGES {
            return Err(refuse(Status::NO_RES_ERR, "the queues have too many pages"));
        }
        Ok(buffer)
    }
}

impl QueueBuffer {
    fn new(list: PageList, bytes: u64) -> Outcome<Self> {
        parameter(u64::from(list.log_page_size) <= qpc::LOG_PAGE_SIZE.max(), "no such page size")?;
        let page_bytes = 1 << (u32::from(list.log_page_size) + PAGE_SHIFT);
        let start = u64::from(list.page_offset) * (page_bytes / OFFSET_STEPS);
        let list_bytes = (start + bytes).div_ceil(page_bytes) * ADDRESS_BYTES;
        let pages: Vec<u64> = addresses(trailing(list.pas, list_bytes)?).collect();
        parameter(!pages.contains(&0), "a page of the queue has no address")?;
        if !pages.iter().all(|page| page.is_multiple_of(page_bytes)) {
            let reason = "a page of the queue is not aligned to its size";
            return Err(violate(ViolationKind::BadPage, Status::BAD_PARAM_ERR, reason));
        }
        Ok(Self { pages, page_bytes, extent: start..start + bytes })
    }

    /// The bus address of a byte of the queue.
    #[inline]
    pub fn address(&self, offset: u64) -> u64 {
        let offset = self.extent.start + offset;
        self.pages[saturating_usize(offset / self.page_bytes)] + offset % self.page_bytes
    }

    pub fn owns(&self, iovas: &Range<u64>) -> bool {
        (0..).zip(&self.pages).any(|(index, page): (u64, _)| {
            let first = index * self.page_bytes;
            let start = self.extent.start.saturating_sub(first);
            let end = (self.extent.end - first).min(self.page_bytes);
            overlap(iovas, &span(page + start, end - start))
        })
    }
}

/// How far a 24-bit consumer index is behind its producer.
#[inline]
pub(super) fn backlog(produced: u32, consumed: u32) -> u32 {
    produced.wrapping_sub(consumed) % (1 << 24)
}
