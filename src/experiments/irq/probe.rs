//! One command, followed from its doorbell to its interrupt.

use std::sync::Arc;
use std::time::{Duration, Instant};

use hw_defs::adapters::Family;

use crate::bus::Waited;
use crate::card::Card;
use crate::driver::{DriverError, Probe, Result};
use crate::observation::{Command, Limit, Progress, Route, Stall};

/// So many interrupts with no event behind them are no race any more.
const STORM: u64 = 32;
/// A queue that stays quiet for this long has no storm.
const QUIET: Duration = Duration::from_millis(30);
/// Once one interrupt has come for nothing, a busy host gets this long to show the next.
const QUIET_AFTER_SPURIOUS: Duration = Duration::from_millis(200);

/// What became of a probe's interrupt.
#[derive(Clone, Copy, Debug)]
pub(super) enum Fate {
    Received(Duration),
    /// The event was written and its vector stayed silent; `elsewhere` is one that fired instead.
    Lost {
        command: Command,
        elsewhere: Option<u32>,
        pending: Option<bool>,
    },
}

/// How far a probe has got. Each stage has a deadline of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Stage {
    Posted,
    /// The older cards clear go when they start a command, and show nothing more until its event.
    Taken,
    Completed,
    EventWritten,
}

impl Stage {
    fn of(progress: Progress) -> Self {
        match progress {
            Progress { event_written: Some(true), .. } => Self::EventWritten,
            Progress { completed: Some(true), .. } => Self::Completed,
            Progress { taken: Some(true), .. } => Self::Taken,
            _ => Self::Posted,
        }
    }
}

/// Sends probes on the route that the adapter's events are on.
pub(super) struct Prober {
    pub(super) route: Route,
    pub(super) irq_limit: Limit,
    /// `--timeout`, if the user gave it.
    pub(super) command_timeout: Option<Duration>,
    /// Interrupts on any vector for which no event was found.
    pub(super) spurious: u64,
}

impl Prober {
    /// A probe that gets no event is a timeout, with the evidence that only a probe can gather.
    pub(super) fn send(&mut self, card: &mut Card, probe: Probe) -> Result<Fate> {
        self.follow(card, probe).map_err(|error| match error {
            DriverError::Timeout(stall) if stall.progress.event_written == Some(false) => {
                self.retry(card, stall).map_or_else(|error| error, DriverError::Timeout)
            }
            error => error,
        })
    }

    /// Consumes what making the queue has left behind.
    pub(super) fn settle(&mut self, card: &mut Card) -> Result<()> {
        card.device.collect_interrupts(Duration::ZERO, |_, _| {})?;
        self.acknowledge(card, 0).map(drop)
    }

    /// Watches the idle card, and gives the route that keeps interrupting, if one does.
    pub(super) fn watch_for_storm(&mut self, card: &mut Card) -> Result<Option<Route>> {
        let device = Arc::clone(&card.device);
        let mut wait = device.wait(QUIET);
        let start = self.spurious;
        // Real events could keep the wait going for ever, so the rounds are counted too.
        let mut rounds = 0;
        while rounds < 4 * STORM {
            let mut latest = None;
            if let Waited::Expired | Waited::Cancelled =
                wait.for_interrupt(|route, count| latest = Some((route, count)))?
            {
                break;
            }
            let Some((route, count)) = latest else { continue };
            self.acknowledge(card, count)?;
            if self.spurious - start >= STORM {
                return Ok(Some(route));
            }
            wait = device.wait(QUIET_AFTER_SPURIOUS);
            rounds += 1;
        }
        Ok(None)
    }

    fn follow(&mut self, card: &mut Card, probe: Probe) -> Result<Fate> {
        let started = Instant::now();
        let command = card.adapter.post_probe(probe)?;
        let fate = self.await_interrupt(card, command, started);
        if fate.is_err() {
            card.adapter.abandon_probe();
        }
        fate.map_err(|error| error.during(Some(command)))
    }

    fn await_interrupt(
        &mut self,
        card: &mut Card,
        command: Command,
        started: Instant,
    ) -> Result<Fate> {
        let device = Arc::clone(&card.device);
        let (mut stage, mut elsewhere) = (Stage::Posted, None);
        let mut wait = device.wait(self.limit(card, stage).used);
        loop {
            let mut arrived = 0;
            let waited = wait.for_interrupt(|route, count| match route == self.route {
                true => arrived = count,
                false => elsewhere = Some(route.vector),
            })?;
            let latency = started.elapsed();
            if arrived > 0 && self.acknowledge(card, arrived)? {
                return Ok(Fate::Received(latency));
            }
            match waited {
                Waited::Again => continue,
                Waited::Cancelled => return Err(DriverError::Cancelled),
                Waited::CheckHealth | Waited::Expired => {}
            }
            card.adapter.expect_alive()?;
            let progress = card.adapter.probe_progress()?;
            if Stage::of(progress) > stage {
                stage = Stage::of(progress);
                wait = device.wait(self.limit(card, stage).used);
            } else if waited == Waited::Expired && stage == Stage::EventWritten {
                return self.lost(card, command, elsewhere);
            } else if waited == Waited::Expired {
                let limit = Some(self.limit(card, stage));
                return Err(DriverError::Timeout(Stall {
                    limit,
                    progress,
                    answered_before: Some(true),
                    ..Stall::of(command)
                }));
            }
        }
    }

    fn lost(&mut self, card: &mut Card, command: Command, elsewhere: Option<u32>) -> Result<Fate> {
        let pending = card.device.is_pending(self.route)?;
        let acknowledged = card.adapter.acknowledge()?;
        card.device.unmask()?;
        if !acknowledged.probe_done {
            card.adapter.abandon_probe();
        }
        // Another queue's event is reason enough for another vector to fire.
        Ok(Fate::Lost {
            command,
            elsewhere: elsewhere.filter(|_| acknowledged.other_events == 0),
            pending,
        })
    }

    fn limit(&self, card: &Card, stage: Stage) -> Limit {
        match (stage, self.command_timeout) {
            (Stage::Posted, _) => card.adapter.command_limit(),
            // A NOP that has been taken is as good as done, unless the user expects a slow card.
            (Stage::Taken, Some(used)) => Limit { used, ..self.irq_limit },
            _ => self.irq_limit,
        }
    }

    /// Handles `interrupts` interrupts, and says whether they brought the probe's event.
    fn acknowledge(&mut self, card: &mut Card, interrupts: u64) -> Result<bool> {
        let found = card.adapter.acknowledge()?;
        card.device.unmask()?;
        let events = u64::from(found.probe_done) + u64::from(found.other_events);
        self.spurious = self.spurious.saturating_add(interrupts.saturating_sub(events));
        Ok(found.probe_done)
    }

    fn retry(&mut self, card: &mut Card, mut stall: Stall) -> Result<Stall> {
        let during = Some(stall.command);
        let blame_probe = |error| match error {
            DriverError::Unhealthy { health, .. } => DriverError::Unhealthy { health, during },
            error => error,
        };
        let answered = card.adapter.polled_retry().map_err(blame_probe)?;
        stall.polled_retry = Some(answered);
        // mlx5 shows a completion in the command's own entry, so it needs no second event.
        if answered && card.product.family != Family::Mlx5 {
            stall.event_retry = match self.follow(card, Probe::Query) {
                Ok(_) | Err(DriverError::Failed(_)) => Some(true),
                Err(DriverError::Timeout(second)) => {
                    (second.progress.taken == Some(true)).then_some(false)
                }
                Err(error) => return Err(blame_probe(error)),
            };
        }
        Ok(stall)
    }
}
