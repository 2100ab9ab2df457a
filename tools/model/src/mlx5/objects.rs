//! Protection domains and doorbell pages (UARs).

use hw_defs::mlx5::{
    AllocPdOut, AllocUarOut, DeallocPdIn, DeallocUarIn, PAGE_SHIFT, alloc_pd_out, cmd_hca_cap,
};

use super::function::Function;
use super::refusal::{Outcome, limit, unused};

/// Firmware keeps the first numbers, so a driver that assumes zero is found out.
const FIRST_PD: u64 = 17;
/// What a real card answered when it had no UAR left.
const NO_UAR_SYNDROME: u32 = 0x5a_7939;

pub(super) struct Pd {
    pub keys: u64,
}

/// A host page of doorbells, which the table numbers by its place in BAR 0.
pub(super) struct Uar;

impl Function {
    pub fn alloc_pd(&mut self) -> Outcome<AllocPdOut> {
        let end = self.capabilities.power(cmd_hca_cap::LOG_MAX_PD).min(alloc_pd_out::PD.max() + 1);
        Ok(AllocPdOut::new().with_pd(self.domains.insert(FIRST_PD..end, Pd { keys: 0 })?)?)
    }

    pub fn dealloc_pd(&mut self, input: &DeallocPdIn) -> Outcome {
        let number = input.pd();
        let has_queue = self.queue_pairs.values().any(|pair| pair.domain == number)
            || self.shared_queues.values().any(|queue| queue.domain == number);
        let is_empty = self.domains.get(number)?.keys == 0 && !has_queue;
        unused(is_empty, "the domain still has keys or queues")?;
        self.domains.remove(number).map(drop)
    }

    /// Log of the distance between UARs. With `uar_4k` a host page holds several, all allocated
    /// together.
    pub fn uar_stride_shift(&self) -> u64 {
        let is_packed = self.capabilities.has(cmd_hca_cap::UAR_4K);
        if is_packed { PAGE_SHIFT.into() } else { self.capabilities.uar_shift() }
    }

    fn log_uars_per_page(&self) -> u64 {
        self.capabilities.uar_shift() - self.uar_stride_shift()
    }

    /// The index `uar`, if it is allocated.
    pub fn existing_uar(&self, uar: u32) -> Outcome<u32> {
        self.uars.get(uar >> self.log_uars_per_page()).map(|_| uar)
    }

    pub fn alloc_uar(&mut self) -> Outcome<AllocUarOut> {
        let shift = self.capabilities.uar_shift();
        let area = &self.profile.uar_area;
        let pages = area.start.div_ceil(1 << shift)..area.end >> shift;
        let page = self.uars.insert(pages, Uar);
        let page = page.map_err(|_| limit(NO_UAR_SYNDROME, "BAR 0 holds no more UARs"))?;
        Ok(AllocUarOut::new().with_uar(page << self.log_uars_per_page())?)
    }

    pub fn dealloc_uar(&mut self, input: &DeallocUarIn) -> Outcome {
        let shift = self.log_uars_per_page();
        let page = input.uar() >> shift;
        let is_used = (self.events.uars())
            .chain(self.completion_queues.values().map(|queue| queue.uar))
            .chain(self.queue_pairs.values().map(|pair| pair.uar))
            .any(|uar| uar >> shift == page);
        unused(!is_used, "a queue still has its doorbell there")?;
        self.uars.remove(page).map(drop)
    }
}
