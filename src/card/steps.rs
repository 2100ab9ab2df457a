//! The record of what was done to a card, and of what was seen.

use std::time::Instant;

use hw_defs::mlx5::Opcode;

use super::{Card, CardError};
use crate::driver::{self, DriverError, PagePolicy};
use crate::observation::{
    Command, CommandFailure, Health, Interference, Observation, Observed, Stall, UserFault,
};
use crate::results::{Severity, Step, StepStatus};

/// The experiment cannot go on. The reason is already on record.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Stopped;

/// A life lasts from a reset to the end of teardown.
#[derive(Default)]
pub(super) struct Record {
    pub(super) steps: Vec<Step>,
    pub(super) observed: Vec<Observed>,
    /// How many of each the earlier lives have left.
    earlier: (usize, usize),
    /// The steps of the last experiment.
    pub(super) planned: &'static [&'static str],
    pub(super) phase: Phase,
    /// How many steps of bring-up have passed.
    pub(super) steps_passed: usize,
    pub(super) page_policy: PagePolicy,
    /// A user's command that has succeeded, and whose effects teardown does not know.
    pub(super) disturbed_by: Option<Command>,
    /// What the user has last changed.
    interference: Option<Interference>,
    /// A driver call has failed, so the card's state is unknown.
    broken: bool,
    /// The step under way has found a problem that lets the run go on.
    step_failed: bool,
    step_under_way: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Phase {
    #[default]
    Opened,
    /// Some steps of bring-up have run.
    Started,
    Up,
    TearingDown,
    Down,
}

impl Record {
    pub(super) fn start_life(&mut self) {
        let (steps, observed) =
            (std::mem::take(&mut self.steps), std::mem::take(&mut self.observed));
        let earlier = (steps.len(), observed.len());
        *self = Self { steps, observed, earlier, ..Self::default() };
    }
}

impl Card {
    /// Runs and records one step, which says in a line what it learned.
    pub(crate) fn step(
        &mut self,
        name: &str,
        run: impl FnOnce(&mut Self) -> driver::Result<String>,
    ) -> Result<(), Stopped> {
        if self.device.cancel().is_requested() {
            return Err(Stopped);
        }
        self.device.trace().step_starts(name);
        self.record.step_under_way = Some(name.to_owned());
        let started = Instant::now();
        let outcome = run(self);
        self.record(name, started, outcome)
    }

    /// Records a step that has ended. After a timeout it gathers evidence first.
    pub(crate) fn record(
        &mut self,
        name: &str,
        started: Instant,
        outcome: driver::Result<String>,
    ) -> Result<(), Stopped> {
        let found_problem = std::mem::take(&mut self.record.step_failed);
        let (status, detail) = match &outcome {
            Ok(detail) if found_problem => (StepStatus::Failed, detail.clone()),
            Ok(detail) => (StepStatus::Passed, detail.clone()),
            Err(DriverError::Cancelled) => (StepStatus::Skipped, "stopped by a signal".to_owned()),
            Err(error) if self.excuse(error).is_some() => {
                (StepStatus::Skipped, "left to the reset".to_owned())
            }
            Err(_) => (StepStatus::Failed, String::new()),
        };
        let step = Step::ended(name, status, started, detail);
        self.record.step_under_way = Some(name.to_owned());
        let outcome = outcome.map(drop).map_err(|error| self.fail(error));
        self.record.step_under_way = None;
        self.add_step(step);
        outcome
    }

    pub(super) fn add_step(&mut self, step: Step) {
        self.device.trace().step_ended(&step);
        self.record.steps.push(step);
    }

    fn add_observed(&mut self, seen: Observed) {
        self.device.trace().observed(&seen.what, self.record.step_under_way.as_deref());
        self.record.observed.push(seen);
    }

    /// Records what was seen.
    pub(crate) fn observe(&mut self, what: Observation) {
        if let Observation::CommandFailed(failure) = &what {
            self.keep_for_advice(failure.command);
        }
        let what = match self.interference_behind(&what) {
            Some(by) => Observation::User(UserFault::Interfered { by, failure: Box::new(what) }),
            None => what,
        };
        self.add_observed(what.into());
    }

    /// Records something that a line of a file has brought about.
    pub(crate) fn observe_at(&mut self, line: u64, what: Observation) {
        self.add_observed(Observed { lines: vec![line], ..what.into() });
    }

    /// Notes that the user has changed the card's state.
    #[inline]
    pub(crate) fn interfere(&mut self, by: Interference) {
        if self.record.interference != Some(Interference::Poke) {
            self.record.interference = Some(by);
        }
    }

    /// A crash or a hang after a user's command is firmware's all the same: a reproducer seeks it.
    fn interference_behind(&self, what: &Observation) -> Option<Interference> {
        let sets_capabilities = |failure: &CommandFailure| {
            failure.command.opcode == Opcode::SET_HCA_CAP.0 && !self.options.caps.is_empty()
        };
        match (what, self.record.interference) {
            (Observation::CommandFailed(failure), None) if sets_capabilities(failure) => {
                Some(Interference::Capability)
            }
            (
                Observation::CommandFailed(_)
                | Observation::CommandTimedOut(_)
                | Observation::BadReply { .. },
                by @ Some(Interference::Poke | Interference::Capability),
            ) => by,
            (Observation::CommandFailed(_), by) if self.record.phase != Phase::TearingDown => by,
            _ => None,
        }
    }

    /// Records firmware's refusal of a command that the user chose, which fails its step.
    pub(crate) fn observe_refusal(&mut self, failure: CommandFailure) {
        self.keep_for_advice(failure.command);
        self.record.step_failed = true;
        self.add_observed(Observation::CommandFailed(failure).into());
    }

    /// Records what was seen, and marks the step under way as failed although it returns a result.
    pub(crate) fn observe_problem(&mut self, what: Observation) {
        self.record.step_failed = true;
        self.observe(what);
    }

    /// Records a problem that a step has shown only in hindsight, and marks that step as failed.
    pub(crate) fn observe_in_step(&mut self, name: &str, what: Observation) {
        if let Some(step) = self.record.steps.iter_mut().rfind(|step| step.name == name) {
            step.status = StepStatus::Failed;
            self.device.trace().step_ended(step);
        }
        self.observe(what);
    }

    /// Whether this life has that step.
    pub(crate) fn has_run(&self, name: &str) -> bool {
        self.record.steps[self.record.earlier.0..].iter().any(|step| step.name == name)
    }

    /// Lists those of the `planned` steps that have not run as skipped.
    pub(crate) fn skip_the_rest(&mut self, planned: &[&str]) {
        for name in planned {
            if !self.has_run(name) {
                let status = StepStatus::Skipped;
                self.add_step(Step {
                    name: (*name).to_owned(),
                    status,
                    duration_us: 0,
                    detail: String::new(),
                });
            }
        }
    }

    /// Records a driver's failure.
    pub(crate) fn fail(&mut self, error: DriverError) -> Stopped {
        let error = match error {
            DriverError::Timeout(stall) => self.examine(stall),
            error => error,
        };
        match (self.excuse(&error), error.into_observation()) {
            (Some(after), Some(what)) => {
                self.observe(Observation::LeftToReset { after, refusal: Box::new(what) });
            }
            (None, Some(what)) => self.observe(what),
            (_, None) => {}
        }
        self.record.broken = true;
        Stopped
    }

    /// The user's command, if that can be why the card is not as its driver believes.
    fn excuse(&self, error: &DriverError) -> Option<Command> {
        let is_out_of_step =
            matches!(error, DriverError::Failed(failure) if failure.is_out_of_step());
        self.record
            .disturbed_by
            .filter(|_| is_out_of_step && self.record.phase == Phase::TearingDown)
    }

    /// Asks a card that missed a deadline what is left of it.
    fn examine(&mut self, mut stall: Stall) -> DriverError {
        let during = Some(stall.command);
        // A card that has missed two deadlines gets no more commands.
        let is_first = !self.has_seen(|what| matches!(what, Observation::CommandTimedOut(_)));
        if stall.polled_retry.is_none() && is_first {
            match self.adapter.polled_retry() {
                Ok(answered) => stall.polled_retry = Some(answered),
                Err(DriverError::Unhealthy { health, .. }) => {
                    return DriverError::Unhealthy { health, during };
                }
                Err(error) => log::info!("no polled retry: {error:?}"),
            }
        }
        // Firmware that has just answered is running, so its counter need not be watched.
        match self.adapter.health(stall.polled_retry != Some(true)) {
            Ok(Health::Good) => stall.healthy = true,
            Ok(health) if health.predates_run() => {
                self.observe(Observation::Unhealthy { health, during: None });
            }
            Ok(health) => return DriverError::Unhealthy { health, during },
            Err(error) => log::info!("no health reading: {error:?}"),
        }
        DriverError::Timeout(stall)
    }

    /// Whether this life has seen it.
    pub(crate) fn has_seen(&self, is_wanted: impl Fn(&Observation) -> bool) -> bool {
        self.record.observed[self.record.earlier.1..].iter().any(|seen| is_wanted(&seen.what))
    }

    pub(crate) fn is_broken(&self) -> bool {
        self.record.broken
    }

    /// Whether every step of bring-up has passed.
    pub(crate) fn is_up(&self) -> bool {
        self.record.phase == Phase::Up
    }

    /// Whether it has been torn down, and not started again.
    pub(crate) fn is_down(&self) -> bool {
        self.record.phase == Phase::Down
    }

    /// The steps from this one on.
    pub(crate) fn steps_from(&self, first: usize) -> &[Step] {
        self.record.steps.get(first..).unwrap_or_default()
    }

    /// Does work that records its own failures, and gives those as a user's error.
    pub(crate) fn watched(
        &mut self,
        work: impl FnOnce(&mut Self) -> Result<(), Stopped>,
    ) -> Result<(), CardError> {
        let before = self.record.observed.len();
        let outcome = work(self);
        if outcome.is_ok() && self.record.observed.len() == before {
            return Ok(());
        }
        let findings = self.findings_from(before);
        match outcome {
            _ if findings.iter().any(|it| it.severity == Severity::Error) => {
                Err(CardError::Failed(findings))
            }
            Err(Stopped) if self.device.cancel().is_requested() => Err(CardError::Cancelled),
            Err(Stopped) => Err(CardError::Failed(findings)),
            Ok(()) => Ok(()),
        }
    }

    pub(crate) fn demand_sound(&self) -> Result<(), CardError> {
        match self.is_broken() {
            true => Err(CardError::usage(
                "the card's state is unknown since it failed; start again from reset",
            )),
            false => Ok(()),
        }
    }

    pub(crate) fn demand_started(&self) -> Result<(), CardError> {
        match self.record.phase {
            Phase::Started | Phase::Up => Ok(()),
            _ => Err(CardError::usage("the card is down; bring it up first")),
        }
    }

    pub(crate) fn demand_up(&self) -> Result<(), CardError> {
        self.demand_sound()?;
        match self.is_up() {
            true => Ok(()),
            false => Err(CardError::usage("this needs the whole bring-up first")),
        }
    }
}
