//! Who has which entries of the key and translation tables. Both grow with use, not with the table.

use std::collections::BTreeSet;

use crate::base::units::to_usize;

const WORD_BITS: u64 = u64::BITS as u64;

/// Hands out the lowest free index, so that the chunks in use stay few.
pub(super) struct Indexes {
    used: Vec<u64>,
    /// No word before this one has a free bit.
    first_open: usize,
    first: u64,
    end: u64,
}

impl Indexes {
    pub(super) fn new(first: u64, end: u64) -> Self {
        Self { used: Vec::new(), first_open: 0, first, end }
    }

    pub(super) fn take(&mut self) -> Option<u32> {
        while self.used.get(self.first_open) == Some(&u64::MAX) {
            self.first_open += 1;
        }
        if self.first_open == self.used.len() {
            self.used.push(0);
        }
        let bit = self.used[self.first_open].trailing_ones();
        let index = self.first + self.first_open as u64 * WORD_BITS + u64::from(bit);
        let index = u32::try_from(index).ok().filter(|_| index < self.end)?;
        self.used[self.first_open] |= 1 << bit;
        Some(index)
    }

    /// Marks an index below the end as taken, whether or not it was.
    pub(super) fn claim(&mut self, index: u32) {
        if let Some(nth) = u64::from(index).checked_sub(self.first) {
            let position = to_usize(nth / WORD_BITS);
            self.used.resize(self.used.len().max(position + 1), 0);
            self.used[position] |= 1 << (nth % WORD_BITS);
        }
    }

    /// Whether it had been taken.
    pub(super) fn free(&mut self, index: u32) -> bool {
        let Some(nth) = u64::from(index).checked_sub(self.first) else { return false };
        let (position, bit) = (to_usize(nth / WORD_BITS), 1 << (nth % WORD_BITS));
        let Some(word) = self.used.get_mut(position).filter(|word| **word & bit != 0) else {
            return false;
        };
        *word &= !bit;
        self.first_open = self.first_open.min(position);
        true
    }
}

/// Hands out aligned runs of 2^order entries.
pub(super) struct Buddy {
    /// By order, the starts of the free runs.
    free: Vec<BTreeSet<u32>>,
}

impl Buddy {
    /// For a table of 2^`order` entries, with `order` below 32.
    pub(super) fn new(order: u32) -> Self {
        let mut free = vec![BTreeSet::new(); order as usize];
        free.push(BTreeSet::from([0]));
        Self { free }
    }

    pub(super) fn take(&mut self, order: u32) -> Option<u32> {
        let order = order as usize;
        let (found, start) = (order..self.free.len())
            .find_map(|found| Some((found, self.free[found].pop_first()?)))?;
        for half in order..found {
            self.free[half].insert(start + (1 << half));
        }
        Some(start)
    }

    /// Marks one entry as taken, whether or not it was.
    pub(super) fn claim(&mut self, entry: u32) {
        let run_of = |order: usize| entry >> order << order;
        let found = (0..self.free.len()).find(|&order| self.free[order].remove(&run_of(order)));
        for half in 0..found.unwrap_or(0) {
            self.free[half].insert(run_of(half) ^ 1 << half);
        }
    }

    pub(super) fn free(&mut self, mut start: u32, order: u32) {
        for (order, free) in self.free.iter_mut().enumerate().skip(order as usize) {
            if !free.remove(&(start ^ 1 << order)) {
                free.insert(start);
                return;
            }
            start &= !(1 << order);
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn indexes_start_above_the_reserved_ones_and_come_back_lowest_first() {
        let mut indexes = Indexes::new(16, 256);
        assert!(std::iter::from_fn(|| indexes.take()).eq(16..256));
        assert_eq!(
            [200, 17, 17, 3, 999].map(|index| indexes.free(index)),
            [true, true, false, false, false]
        );
        assert_eq!([(); 3].map(|()| indexes.take()), [Some(17), Some(200), None]);
    }

    #[test]
    fn a_claimed_entry_is_never_handed_out_and_all_others_are() {
        let mut buddy = Buddy::new(4);
        [5, 5, 15, 0].into_iter().for_each(|entry| buddy.claim(entry));
        let rest = BTreeSet::from_iter(std::iter::from_fn(|| buddy.take(0)));
        assert!(rest.into_iter().eq((1..15).filter(|&entry| entry != 5)));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(3), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn runs_are_aligned_and_apart_and_merge_again(work in prop::collection::vec((0..10u32, any::<bool>()), 0..100)) {
            let (mut buddy, mut held) = (Buddy::new(8), Vec::<(u32, u32)>::new());
            for (order, free_one) in work {
                if free_one && !held.is_empty() {
                    let (start, order) = held.swap_remove(order as usize % held.len());
                    buddy.free(start, order);
                } else if let Some(start) = buddy.take(order) {
                    let end = start + (1 << order);
                    prop_assert!(start.is_multiple_of(1 << order) && end <= 256);
                    prop_assert!(held.iter().all(|&(other, order)| end <= other || other + (1 << order) <= start));
                    held.push((start, order));
                }
            }
            held.into_iter().for_each(|(start, order)| buddy.free(start, order));
            prop_assert_eq!([buddy.take(8), buddy.take(0)], [Some(0), None]);
        }
    }
}
