//! When commands complete.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::time::Duration;

use crate::card::Timing;
use crate::garble::scramble;
use crate::integer::{lower_32_bits, saturating_usize};

/// Jobs that each take the card's latency, so many at a time.
///
/// A job starts when a lane is free on the firmware's own timeline, not when the host next looks,
/// so a late wake-up costs no throughput. Jobs that are due together come out in a shuffled order.
pub(crate) struct Scheduler<T> {
    latency: Duration,
    lanes_free_at: Vec<Duration>,
    /// Jobs that were due as they came, and so need no place in time.
    ready: Vec<T>,
    /// Due time, a tie-breaker, and the place in `jobs`.
    queue: BinaryHeap<Reverse<(Duration, u32, usize)>>,
    jobs: Vec<Option<T>>,
    vacant: Vec<usize>,
    shuffles: u64,
}

impl<T> Scheduler<T> {
    pub(crate) fn new(timing: &Timing) -> Self {
        Self {
            latency: Duration::from_micros(timing.latency_us.into()),
            lanes_free_at: vec![Duration::ZERO; usize::from(timing.parallelism).max(1)],
            ready: Vec::new(),
            queue: BinaryHeap::new(),
            jobs: Vec::new(),
            vacant: Vec::new(),
            shuffles: 0,
        }
    }

    /// Queues a job. Being `late` delays its completion, and no other job.
    #[inline]
    pub(crate) fn submit(&mut self, now: Duration, late: Duration, job: T) {
        match self.latency.is_zero() && late.is_zero() {
            true => self.ready.push(job),
            false => self.schedule(now, late, job),
        }
    }

    fn schedule(&mut self, now: Duration, late: Duration, job: T) {
        let mut done = now;
        if !self.latency.is_zero()
            && let Some(lane) = self.lanes_free_at.iter_mut().min()
        {
            done = now.max(*lane).saturating_add(self.latency);
            *lane = done;
        }
        let place = self.vacant.pop().unwrap_or_else(|| {
            self.jobs.push(None);
            self.jobs.len() - 1
        });
        self.jobs[place] = Some(job);
        let tie_breaker = self.shuffle();
        self.queue.push(Reverse((done.saturating_add(late), tie_breaker, place)));
    }

    #[inline]
    fn shuffle(&mut self) -> u32 {
        self.shuffles += 1;
        lower_32_bits(scramble(self.shuffles))
    }

    /// Takes a job whose time has come.
    #[inline]
    pub(crate) fn pop_due(&mut self, now: Duration) -> Option<T> {
        if self.queue.peek().is_none_or(|Reverse((due, ..))| *due > now) {
            let pick = (u64::from(self.shuffle()) * self.ready.len() as u64) >> u32::BITS;
            return (!self.ready.is_empty())
                .then(|| self.ready.swap_remove(saturating_usize(pick)));
        }
        let Reverse((_, _, place)) = self.queue.pop()?;
        self.vacant.push(place);
        self.jobs[place].take()
    }

    pub(crate) fn next_due(&self) -> Option<Duration> {
        let at_once = (!self.ready.is_empty()).then_some(Duration::ZERO);
        at_once.or(self.queue.peek().map(|Reverse((due, ..))| *due))
    }

    /// Drops every job.
    pub(crate) fn clear(&mut self) {
        self.lanes_free_at.fill(Duration::ZERO);
        self.ready.clear();
        self.queue.clear();
        self.jobs.clear();
        self.vacant.clear();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn drain<T>(scheduler: &mut Scheduler<T>, now: Duration) -> Vec<T> {
        std::iter::from_fn(|| scheduler.pop_due(now)).collect()
    }

    #[test]
    fn eight_lanes_of_200_microseconds_yield_40000_a_second_to_a_host_that_looks_late() {
        let mut scheduler = Scheduler::new(&Timing { latency_us: 200, parallelism: 8 });
        let (mut completed, mut idle_slots) = (0, 31);
        for now in (0..=1_000_000).step_by(250).map(Duration::from_micros) {
            let done = drain(&mut scheduler, now).len();
            completed += done;
            for _ in 0..std::mem::take(&mut idle_slots) + done {
                scheduler.submit(now, Duration::ZERO, ());
            }
        }
        assert_eq!(completed, 40_000);
    }

    #[test]
    fn a_batch_completes_whole_and_out_of_order() {
        let mut scheduler = Scheduler::new(&Timing::default());
        (0..32).for_each(|slot| scheduler.submit(Duration::ZERO, Duration::ZERO, slot));
        let mut order = drain(&mut scheduler, Duration::ZERO);
        assert!(!order.is_sorted());
        order.sort();
        assert_eq!(order, Vec::from_iter(0..32));
    }

    #[test]
    fn a_late_job_holds_up_no_other() {
        let mut scheduler = Scheduler::new(&Timing { latency_us: 10, parallelism: 1 });
        scheduler.submit(Duration::ZERO, Duration::from_secs(1), "late");
        scheduler.submit(Duration::ZERO, Duration::ZERO, "prompt");
        assert_eq!(drain(&mut scheduler, Duration::from_micros(20)), ["prompt"]);
        assert_eq!(scheduler.next_due(), Some(Duration::from_micros(1_000_010)));
    }
}
