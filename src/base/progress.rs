//! Word of how far a long experiment has got.

use std::sync::Arc;
use std::time::Duration;

/// The stage of a scenario, within which those of its steps come and go.
pub(crate) const ROUNDS: &str = "rounds";

/// What ends a stage at the latest, where that is known.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Goal {
    pub(crate) count: Option<u64>,
    pub(crate) time: Option<Duration>,
}

impl Goal {
    pub(crate) fn count(count: u64) -> Self {
        Self { count: Some(count), time: None }
    }

    /// That long if a time is given, and otherwise so many.
    pub(crate) fn time_or(time: Option<Duration>, count: u64) -> Self {
        Self { count: time.is_none().then_some(count), time }
    }

    pub(crate) fn is_reached(&self, done: u64, elapsed: impl FnOnce() -> Duration) -> bool {
        self.count.is_some_and(|count| done >= count)
            || self.time.is_some_and(|time| elapsed() >= time)
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Advance {
    /// Its place among the devices of the run.
    pub(crate) device: usize,
    pub(crate) stage: &'static str,
    pub(crate) done: u64,
    pub(crate) goal: Goal,
}

/// Tells a listener, if there is one.
#[derive(Clone, Default)]
pub(crate) struct Progress {
    listener: Option<Arc<dyn Fn(Advance) + Send + Sync>>,
    device: usize,
}

impl Progress {
    pub(crate) fn to(listener: impl Fn(Advance) + Send + Sync + 'static) -> Self {
        Self { listener: Some(Arc::new(listener)), device: 0 }
    }

    pub(crate) fn of_device(&self, device: usize) -> Self {
        Self { device, ..self.clone() }
    }

    pub(crate) fn report(&self, stage: &'static str, done: u64, goal: Goal) {
        if let Some(listener) = &self.listener {
            listener(Advance { device: self.device, stage, done, goal });
        }
    }
}

impl std::fmt::Debug for Progress {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Progress").finish_non_exhaustive()
    }
}
