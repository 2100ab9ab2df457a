//! Deadlines and cancellation.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::{Duration, Instant};

/// How long a wait may go on once the run is cancelled. A command in flight usually ends well
/// within it, which lets teardown be orderly.
const GRACE: Duration = Duration::from_secs(1);
/// The most that a command gets on a card that has already missed a deadline.
pub(crate) const AFTER_TIMEOUT: Duration = Duration::from_secs(2);

/// Asks a run to stop, tear down and report. Clones share one request.
#[derive(Clone, Debug, Default)]
pub struct Cancel {
    signal: Arc<AtomicUsize>,
    is_held: Arc<AtomicBool>,
}

impl Cancel {
    /// Stops the run as the signal with this number would.
    pub fn request(&self, signal: u8) {
        self.signal.store(usize::from(signal.max(1)), Ordering::Relaxed);
    }

    /// The signal that stopped the run, if one did.
    pub fn signal(&self) -> Option<u8> {
        u8::try_from(self.signal.load(Ordering::Relaxed)).ok().filter(|&signal| signal != 0)
    }

    /// Lets this signal make the request, in place of ending the process.
    pub(crate) fn request_on(&self, signal: i32) -> std::io::Result<()> {
        let flag = Arc::clone(&self.signal);
        signal_hook::flag::register_usize(signal, flag, signal as usize).map(drop)
    }

    #[inline]
    pub(crate) fn is_requested(&self) -> bool {
        self.signal.load(Ordering::Relaxed) != 0 || self.is_held.load(Ordering::Relaxed)
    }

    /// For one card of several: signals are shared, and a hold stops that card alone.
    pub(crate) fn for_one_card(&self) -> Self {
        Self { signal: Arc::clone(&self.signal), is_held: Arc::default() }
    }

    /// Stops the run for a reason that is no signal, until [`Cancel::lift_hold`].
    pub(crate) fn hold(&self) {
        self.is_held.store(true, Ordering::Relaxed);
    }

    /// Takes back the request of this signal, and says whether there was one.
    pub(crate) fn withdraw(&self, signal: u8) -> bool {
        self.signal.compare_exchange(signal.into(), 0, Ordering::Relaxed, Ordering::Relaxed).is_ok()
    }

    pub(crate) fn lift_hold(&self) {
        self.is_held.store(false, Ordering::Relaxed);
    }
}

/// Why a wait is over without its result.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Over {
    Expired,
    Cancelled,
}

/// The end of one wait, which cancellation brings forward.
pub(crate) struct Deadline {
    start: Instant,
    limit: Duration,
    cancelled_after: Option<Duration>,
}

impl Deadline {
    pub(crate) fn after(limit: Duration) -> Self {
        Self { start: Instant::now(), limit, cancelled_after: None }
    }

    pub(crate) fn elapsed(&self) -> Duration {
        self.start.elapsed()
    }

    /// The time left once `elapsed` has passed.
    pub(crate) fn remaining(
        &mut self,
        elapsed: Duration,
        cancel: &Cancel,
    ) -> Result<Duration, Over> {
        if cancel.is_requested() && elapsed > *self.cancelled_after.get_or_insert(elapsed) + GRACE {
            return Err(Over::Cancelled);
        }
        self.limit.checked_sub(elapsed).ok_or(Over::Expired)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_card_that_is_taken_away_stops_no_other_and_a_signal_stops_all() {
        let all = Cancel::default();
        let [one, other] = [all.for_one_card(), all.for_one_card()];
        one.hold();
        assert_eq!([&all, &one, &other].map(Cancel::is_requested), [false, true, false]);
        all.request(15);
        assert_eq!([&one, &other].map(Cancel::signal), [Some(15); 2]);
    }

    #[test]
    fn cancellation_leaves_a_wait_its_grace_and_no_more() {
        let (cancel, seconds) = (Cancel::default(), Duration::from_secs_f32);
        let mut deadline = Deadline::after(seconds(60.0));
        assert_eq!(deadline.remaining(seconds(61.0), &cancel), Err(Over::Expired));
        cancel.request(2);
        assert_eq!(deadline.remaining(seconds(10.0), &cancel), Ok(seconds(50.0)));
        assert!(deadline.remaining(seconds(10.5), &cancel).is_ok());
        assert_eq!(deadline.remaining(seconds(11.5), &cancel), Err(Over::Cancelled));
    }
}
