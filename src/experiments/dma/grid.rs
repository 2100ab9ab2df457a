//! The bring-ups of `dma` and how each ended.

use std::ops::Range;
use std::time::Duration;

use super::FOUR_GIB;
use crate::base::Goal;
use crate::base::units;
use crate::bus::{End, HUGE_PAGE_BYTES};
use crate::card::{Card, Stopped, Trial};
use crate::observation::{Observation, PlacementProblem};
use crate::results::{DmaRow, DmaStatus, Iova, IovaRange, Placement, Report, StepStatus};

/// A command gets this many times what the slowest whole step took under the low placement.
const TIMEOUT_FACTOR: u32 = 5;
/// Leaves room for a busy host.
const MIN_TIMEOUT: Duration = Duration::from_secs(1);

/// What is done with a card that is up.
pub(super) type Work<'a> = &'a mut dyn FnMut(&mut Card, &mut Report) -> Result<(), Stopped>;

/// What a placement changes from the low one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Aspect {
    Nothing,
    Boundary,
    Address,
    Chunks,
    Scatter,
}

/// Why a placement is not tested.
pub(super) enum Untested {
    /// This host cannot give it, which is worth a warning.
    ByHost(String),
    /// There is nothing to learn from it.
    Moot(String),
}

pub(super) struct Attempt {
    pub(super) row: DmaRow,
    pub(super) aspect: Aspect,
    /// Of a failure that is not on record.
    pub(super) trial: Option<Trial>,
}

impl Attempt {
    /// Whether it is a failure that is not on record, and that memory can have caused.
    pub(super) fn is_suspect(&self) -> bool {
        self.trial.as_ref().is_some_and(|trial| !trial.failed_only_in_delivery())
    }
}

/// Why no more placements are tried.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Halt {
    LowFailed,
    LowFailedLater,
    Signal,
}

pub(super) struct Grid<'a> {
    pub(super) card: &'a mut Card,
    pub(super) attempts: Vec<Attempt>,
    pub(super) halt: Option<Halt>,
    work: Work<'a>,
    low: Option<IovaRange>,
    largest_chunked_bytes: u64,
    timeout: Duration,
}

impl<'a> Grid<'a> {
    /// Tests the low placement, whose steps, results and findings are those of the report.
    pub(super) fn begin(card: &'a mut Card, report: &mut Report, work: Work<'a>) -> Self {
        let trial =
            card.trial(Placement::default(), card.options.timeout, |card| work(card, report));
        let slowest = trial.steps.iter().map(|step| step.duration_us).max().unwrap_or(0);
        let timeout = (Duration::from_micros(slowest) * TIMEOUT_FACTOR).max(MIN_TIMEOUT);
        let mut grid = Self {
            timeout: card.options.timeout.unwrap_or(timeout.min(card.adapter.command_limit().used)),
            card,
            work,
            attempts: Vec::new(),
            halt: None,
            low: trial.placement.used,
            largest_chunked_bytes: trial.largest_chunked_bytes,
        };
        let row = grid.row("low", &trial);
        if row.status != DmaStatus::Passed {
            grid.halt.get_or_insert(Halt::LowFailed);
        }
        grid.attempts.push(Attempt { row, aspect: Aspect::Nothing, trial: None });
        grid
    }

    /// Whether the low placement passed, so that there was something to compare with.
    pub(super) fn has_begun(&self) -> bool {
        self.attempts.first().is_some_and(|low| low.row.status == DmaStatus::Passed)
    }

    pub(super) fn largest_chunked_bytes(&self) -> u64 {
        self.largest_chunked_bytes
    }

    /// A placement whose memory all lies `within`, with some to spare for firmware's whims.
    pub(super) fn room(&self, within: Range<u64>, from: End) -> Option<Placement> {
        let bytes = self.low.map_or(0, |used| used.last - used.first) + HUGE_PAGE_BYTES as u64;
        self.card.device.find_room(within, bytes, from).map(Iova::At).map(Placement::at)
    }

    /// Tests a placement, and gives its index. After a failure it tests the low one again, so
    /// that a card which has broken for good is not taken for one that minds its addresses.
    pub(super) fn test(&mut self, name: &str, aspect: Aspect, placement: Placement) -> usize {
        let index = self.attempts.len();
        let is_first_failure = self.attempts.iter().all(|it| it.row.status != DmaStatus::Failed);
        if self.attempt(name, aspect, placement, Some(self.timeout)) == DmaStatus::Failed {
            self.control("low again", self.card.options.timeout);
            // That one had a longer deadline, and the reset that follows a failure.
            if is_first_failure && self.halt.is_none() {
                self.control("low once more", Some(self.timeout));
            }
        }
        index
    }

    fn control(&mut self, name: &str, timeout: Option<Duration>) {
        if self.attempt(name, Aspect::Nothing, Placement::default(), timeout) != DmaStatus::Passed {
            self.halt.get_or_insert(Halt::LowFailedLater);
        }
    }

    /// Lists a placement as untested.
    pub(super) fn skip(&mut self, name: &str, aspect: Aspect, why: Untested) {
        let reason = match (self.halt, why) {
            (Some(halt), _) => halt.reason().to_owned(),
            (None, Untested::Moot(reason)) => reason,
            (None, Untested::ByHost(reason)) => {
                self.warn(name, &reason);
                reason
            }
        };
        let row = DmaRow {
            name: name.to_owned(),
            status: DmaStatus::Untested,
            placement: None,
            failed_step: None,
            failure: None,
            reason: Some(reason),
            duration_us: 0,
        };
        self.attempts.push(Attempt { row, aspect, trial: None });
    }

    pub(super) fn into_rows(self) -> Vec<DmaRow> {
        self.attempts.into_iter().map(|attempt| attempt.row).collect()
    }

    fn attempt(
        &mut self,
        name: &str,
        aspect: Aspect,
        placement: Placement,
        timeout: Option<Duration>,
    ) -> DmaStatus {
        if let Some(halt) = self.halt {
            self.skip(name, aspect, Untested::Moot(halt.reason().to_owned()));
            return DmaStatus::Untested;
        }
        log::info!("placement {name}: {}", placement.arguments());
        self.card.options.progress.report(
            "placements",
            self.attempts.len() as u64,
            Goal::default(),
        );
        let work = |card: &mut Card| (self.work)(card, &mut Report::default());
        let trial = self.card.trial_off_record(placement, timeout, work);
        let mut row = self.row(name, &trial);
        let straddles = row.used().is_some_and(|it| it.first < FOUR_GIB && it.last >= FOUR_GIB);
        if row.status == DmaStatus::Passed && aspect == Aspect::Boundary && !straddles {
            row.status = DmaStatus::Untested;
            row.reason = Some("all of the memory came to lie on one side".to_owned());
        }
        if let (DmaStatus::Untested, None, Some(reason)) = (row.status, self.halt, &row.reason) {
            self.warn(name, reason);
        }
        let status = row.status;
        let trial = (status == DmaStatus::Failed).then_some(trial);
        self.attempts.push(Attempt { row, aspect, trial });
        status
    }

    fn row(&mut self, name: &str, trial: &Trial) -> DmaRow {
        if self.card.device.cancel().is_requested() {
            self.halt = Some(Halt::Signal);
        }
        let summary = trial.failure.as_ref().map(|failure| failure.summary.clone());
        let (status, reason) = match summary {
            Some(_) if trial.lacked_resources() => (DmaStatus::Untested, summary),
            Some(_) => (DmaStatus::Failed, summary),
            None if self.halt.is_some() => {
                (DmaStatus::Untested, Some(Halt::Signal.reason().to_owned()))
            }
            None => (DmaStatus::Passed, None),
        };
        let has_failed = status == DmaStatus::Failed;
        let step = trial.steps.iter().find(|step| has_failed && step.status == StepStatus::Failed);
        DmaRow {
            name: name.to_owned(),
            status,
            placement: Some(trial.placement),
            failed_step: step.map(|step| step.name.clone()),
            failure: trial.failure.as_ref().filter(|_| has_failed).map(|it| it.code.clone()),
            reason,
            duration_us: units::micros(trial.duration),
        }
    }

    fn warn(&mut self, name: &str, reason: &str) {
        let (name, reason) = (name.to_owned(), reason.to_owned());
        self.card.observe(Observation::Placement(PlacementProblem::Untested { name, reason }));
    }
}

impl Halt {
    const fn reason(self) -> &'static str {
        match self {
            Self::LowFailed => "the low placement did not pass",
            Self::LowFailedLater => "the low placement no longer passes",
            Self::Signal => "stopped by a signal",
        }
    }
}
