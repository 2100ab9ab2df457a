//! The pace of a loop that waits for the card.

use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use super::interrupts::TICK;
use super::{BusError, Device};
use crate::base::time::{Deadline, Over};
use crate::base::units;
use crate::observation::Route;

/// Reading the clock can be a system call, so a short wait never does it.
const POLLS_PER_CLOCK_READ: u32 = 64;
/// Longer than a command usually takes. After it the loop sleeps between polls.
const SPIN: Duration = Duration::from_millis(2);
/// The same where more commands wait in the card's queue, which keep it busy through a sleep.
const SPIN_BEFORE_QUEUE: Duration = Duration::from_micros(500);
/// A sleep between polls is this part of the time that has passed, which bounds the error of a latency.
const SLEEP_DIVISOR: u32 = 16;
/// A user who has seen nothing for this long wonders whether the tool hangs.
const NOTICEABLE: Duration = Duration::from_secs(3);
const HEALTH_INTERVAL: Duration = TICK;

/// What a waiting loop does next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Waited {
    /// Poll again.
    Again,
    /// This is taking a while: see that the card is still alive, then poll again.
    CheckHealth,
    /// The deadline has passed, and the card has been polled once more since.
    Expired,
    /// The run was cancelled, and the wait has had its grace.
    Cancelled,
}

/// One wait with a deadline: poll the card, call [`Wait::pause`], and act on its answer.
pub(crate) struct Wait<'a> {
    device: &'a Device,
    limit: Duration,
    deadline: Option<Deadline>,
    polls: u32,
    sleeping: bool,
    health_checked: Duration,
    over: Option<Over>,
    opcode: Option<u16>,
    /// When the oldest of several commands in flight was started.
    queued_since: Option<Instant>,
    /// Once the pace has been asked: the poll and the time at which its nap ended, or zero.
    woken: Option<(u32, Duration)>,
}

impl<'a> Wait<'a> {
    pub(super) fn new(device: &'a Device, limit: Duration) -> Self {
        Self {
            device,
            limit,
            deadline: None,
            polls: 0,
            sleeping: false,
            health_checked: Duration::ZERO,
            over: None,
            opcode: None,
            queued_since: None,
            woken: None,
        }
    }

    /// Makes it the wait for a command. One that has been slow lately is slept for, not polled.
    #[inline]
    pub(crate) fn for_command(mut self, opcode: u16, queued_since: Option<Instant>) -> Self {
        (self.opcode, self.queued_since) = (Some(opcode), queued_since);
        self
    }

    /// Spins at first, with no system call, and then sleeps for ever longer.
    #[inline]
    pub(crate) fn pause(&mut self) -> Waited {
        self.polls = self.polls.wrapping_add(1);
        // The second, since a model hears of its doorbell in the first.
        let is_early_look = self.polls == 2 && self.device.was_slow.load(Ordering::Relaxed);
        let mut next = Waited::Again;
        if self.sleeping || is_early_look || self.polls.is_multiple_of(POLLS_PER_CLOCK_READ) {
            next = self.sleep_if_slow();
        }
        self.device.bus().relax();
        next
    }

    #[cold]
    fn sleep_if_slow(&mut self) -> Waited {
        let (waited, elapsed, remaining) = self.read_clock();
        let (age, spin) = match self.queued_since {
            Some(since) => (since.elapsed(), SPIN_BEFORE_QUEUE),
            None => (elapsed, SPIN),
        };
        self.sleeping = age > spin || self.over.is_some();
        // A fast command often gets as far as the first reading of the clock, which must stay cheap.
        let is_paced = self.woken.is_none() && self.polls != POLLS_PER_CLOCK_READ;
        let opcode = self.opcode.filter(|_| is_paced);
        let nap = opcode.and_then(|opcode| self.device.pace.lock().nap(opcode));
        let sleep = nap.max(self.sleeping.then(|| age / SLEEP_DIVISOR));
        if let Some(sleep) = sleep {
            std::thread::sleep(sleep.min(HEALTH_INTERVAL).min(remaining));
        }
        if opcode.is_some() {
            self.woken = Some(sleep.map_or((0, Duration::ZERO), |_| (self.polls, self.elapsed())));
        }
        waited
    }

    fn elapsed(&self) -> Duration {
        self.deadline.as_ref().map_or(Duration::ZERO, Deadline::elapsed)
    }

    #[cold]
    fn learn(&self, opcode: u16, (poll, time): (u32, Duration)) {
        let polled = if self.polls == poll { Duration::ZERO } else { self.elapsed() - time };
        let mut pace = self.device.pace.lock();
        pace.learn(opcode, polled, SPIN);
        self.device.was_slow.store(pace.is_slow(opcode), Ordering::Relaxed);
    }

    /// Sleeps until an interrupt comes or a moment has passed, and reports each vector that had
    /// some, with how many. After INTx, clear the card's cause and call [`Device::unmask`].
    pub(crate) fn for_interrupt(
        &mut self,
        arrived: impl FnMut(Route, u64),
    ) -> Result<Waited, BusError> {
        let (waited, _, remaining) = self.read_clock();
        if matches!(waited, Waited::Again | Waited::CheckHealth) {
            self.device.collect_interrupts(remaining.min(HEALTH_INTERVAL), arrived)?;
        }
        Ok(waited)
    }

    /// What to do next, the time that has passed, and the time that is left.
    fn read_clock(&mut self) -> (Waited, Duration, Duration) {
        let deadline = self.deadline.get_or_insert_with(|| Deadline::after(self.limit));
        let elapsed = deadline.elapsed();
        match (self.over, deadline.remaining(elapsed, self.device.cancel())) {
            (Some(Over::Expired), _) => (Waited::Expired, elapsed, Duration::ZERO),
            (Some(Over::Cancelled), _) => (Waited::Cancelled, elapsed, Duration::ZERO),
            // This process may have been off the CPU meanwhile, so the card gets a last look.
            (None, Err(over)) => {
                self.over = Some(over);
                (Waited::CheckHealth, elapsed, Duration::ZERO)
            }
            (None, Ok(remaining)) if elapsed >= self.health_checked + HEALTH_INTERVAL => {
                if self.health_checked < NOTICEABLE
                    && elapsed >= NOTICEABLE
                    && remaining > NOTICEABLE
                {
                    log::warn!(
                        "still waiting for the card; the deadline is {}, and --timeout shortens it",
                        units::duration(self.limit)
                    );
                }
                self.health_checked = elapsed;
                (Waited::CheckHealth, elapsed, remaining)
            }
            (None, Ok(remaining)) => (Waited::Again, elapsed, remaining),
        }
    }
}

impl Drop for Wait<'_> {
    #[inline]
    fn drop(&mut self) {
        if let (Some(woken), Some(opcode)) = (self.woken, self.opcode) {
            self.learn(opcode, woken);
        }
    }
}
