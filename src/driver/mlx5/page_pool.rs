//! Host memory for firmware, in 4 KiB pages, and which of them firmware holds.

use std::collections::BTreeMap;

use hw_defs::mlx5::PAGE_BYTES;

use crate::base::units::to_usize;
use crate::bus::{BusError, Device};

const PAGE: u64 = PAGE_BYTES as u64;
/// Run-time requests come a few pages at a time and mappings are limited, so the pool grows by at
/// least this many pages, and by at least this fraction of its size.
const MIN_GROWTH: u64 = 16;
const GROWTH_DIVISOR: u64 = 16;

/// Arenas stay mapped until the device is closed, since firmware may keep any page until a reset.
#[derive(Default)]
pub(super) struct PagePool {
    /// By address: for each page of an arena, whether it is out of the pool.
    arenas: BTreeMap<u64, Vec<bool>>,
    /// Taken from the end, where the first page of the newest arena is.
    spare: Vec<u64>,
    total: u64,
}

impl PagePool {
    /// Takes `count` pages, or none. With `ahead`, it maps more than it needs where it may.
    pub(super) fn take(
        &mut self,
        device: &Device,
        purpose: &'static str,
        count: u64,
        ahead: bool,
    ) -> Result<Vec<u64>, BusError> {
        let missing = count.saturating_sub(self.spare.len() as u64);
        if missing > 0 {
            // Half of what is left at most, so that queues and mailboxes can still be mapped.
            let room = device.budget().saturating_sub(device.mapped_bytes()) / PAGE / 2;
            let generous = (self.total / GROWTH_DIVISOR).max(MIN_GROWTH).min(room);
            if !(ahead && generous > missing && self.grow(device, purpose, generous).is_ok()) {
                self.grow(device, purpose, missing)?;
            }
        }
        Ok(self.take_spare(to_usize(count)))
    }

    fn grow(&mut self, device: &Device, purpose: &'static str, pages: u64) -> Result<(), BusError> {
        let bytes = to_usize(pages * PAGE);
        let memory = device.dma_alloc_chunks(purpose, bytes, PAGE)?;
        self.add_arena(memory.extents().flat_map(|iovas| iovas.step_by(PAGE_BYTES)).collect());
        Ok(())
    }

    /// Takes its pages in the order in which firmware is to get them. A guard between two of them
    /// has a state too, and is never out.
    fn add_arena(&mut self, pages: Vec<u64>) {
        let Some((&lowest, &highest)) = pages.iter().min().zip(pages.iter().max()) else { return };
        self.arenas.insert(lowest, vec![false; to_usize((highest - lowest) / PAGE + 1)]);
        self.total += pages.len() as u64;
        self.spare.extend(pages.into_iter().rev());
    }

    fn take_spare(&mut self, count: usize) -> Vec<u64> {
        let mut pages = self.spare.split_off(self.spare.len().saturating_sub(count));
        pages.reverse();
        for &page in &pages {
            if let Some(is_out) = self.state_of(page) {
                *is_out = true;
            }
        }
        pages
    }

    /// Puts a page back, unless it is not one that was taken.
    #[must_use]
    pub(super) fn put_back(&mut self, page: u64) -> bool {
        let was_out = self.state_of(page).is_some_and(std::mem::take);
        if was_out {
            self.spare.push(page);
        }
        was_out
    }

    fn state_of(&mut self, page: u64) -> Option<&mut bool> {
        let (start, states) = self.arenas.range_mut(..=page).next_back()?;
        let index = usize::try_from((page - start) / PAGE).ok()?;
        states.get_mut(index).filter(|_| page.is_multiple_of(PAGE))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_page_that_is_out_can_come_back_and_only_once() {
        let mut pool = PagePool::default();
        pool.add_arena(vec![0x10_0000, 0x10_1000, 0x10_2000]);
        assert_eq!(pool.take_spare(2), [0x10_0000, 0x10_1000]);
        for stranger in [0, 0xf_f000, 0x10_0008, 0x10_2000, 0x10_3000, u64::MAX] {
            assert!(!pool.put_back(stranger), "{stranger:#x}");
        }
        assert!(pool.put_back(0x10_1000));
        assert!(!pool.put_back(0x10_1000));
        assert_eq!(pool.take_spare(2), [0x10_1000, 0x10_2000]);
    }

    #[test]
    fn scattered_pages_keep_their_order_and_a_guard_cannot_come_back() {
        let mut pool = PagePool::default();
        pool.add_arena(vec![0x10_4000, 0x10_0000, 0x10_2000]);
        assert_eq!(pool.take_spare(3), [0x10_4000, 0x10_0000, 0x10_2000]);
        assert_eq!([0x10_3000, 0x10_4000].map(|page| pool.put_back(page)), [false, true]);
    }
}
