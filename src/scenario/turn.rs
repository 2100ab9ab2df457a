//! One device's way through a scenario.

use std::time::Instant;

use super::Scenario;
use super::failure_traces::FailureTraces;
use super::file::{Rounds, Step};
use super::tally::Tally;
use super::vet::Vetted;
use crate::base::progress::ROUNDS;
use crate::base::{Goal, UsageError};
use crate::card::{Options, experiment};
use crate::diagnosis::catalogue::SCENARIO_NOT_RUN;
use crate::diagnosis::lose_output;
use crate::results::{Ending, KeptTrace, Report};
use crate::trace::CommandTimings;

/// Gives a tally for each step.
pub(super) fn take(
    scenario: &Scenario,
    device: &Vetted<'_>,
    options: &Options,
    traces: Option<FailureTraces>,
) -> Vec<Tally> {
    let script = &scenario.script;
    let tally = |step: &Step| {
        let is_repeated = step.repeat > 1 || !matches!(script.rounds, Rounds::Count(1));
        Tally::new(step, is_repeated || traces.is_some() || !step.expectations.soak.is_empty())
    };
    let mut tallies = Vec::from_iter(script.steps.iter().map(tally));
    Turn { scenario, device, options, traces }.go_through(&mut tallies);
    for (step, tally) in script.steps.iter().zip(&mut tallies) {
        tally.judge(scenario, step, options.cancel.signal().is_none());
    }
    tallies
}

struct Turn<'a> {
    scenario: &'a Scenario,
    device: &'a Vetted<'a>,
    options: &'a Options,
    traces: Option<FailureTraces>,
}

impl Turn<'_> {
    fn go_through(&mut self, tallies: &mut [Tally]) {
        let (script, device, started) = (&self.scenario.script, self.device, Instant::now());
        let taken = || script.steps.iter().enumerate().filter(|(_, step)| device.takes(step));
        let runs_a_round = taken().fold(0, |runs: u64, (_, step)| runs.saturating_add(step.repeat));
        let goal = match script.rounds {
            Rounds::Count(count) => Goal::count(count),
            Rounds::For(duration) => Goal { count: None, time: Some(duration) },
        };
        // Within a single round, it is the runs that tell how far it has got.
        let is_single = matches!(script.rounds, Rounds::Count(1));
        let mut runs = 0;
        for round in (0..).take_while(|&it| it == 0 || !goal.is_reached(it, || started.elapsed())) {
            for (place, step) in taken() {
                for _ in 0..step.repeat {
                    let (done, goal) =
                        if is_single { (runs, Goal::count(runs_a_round)) } else { (round, goal) };
                    self.options.progress.report(ROUNDS, done, goal);
                    if self.options.cancel.signal().is_some() {
                        return;
                    }
                    let tally = &mut tallies[place];
                    self.run_once(place, step, tally);
                    if tally.was_unable() || (tally.has_failed() && !script.keep_going) {
                        return;
                    }
                    runs += 1;
                }
            }
        }
    }

    fn run_once(&mut self, place: usize, step: &Step, tally: &mut Tally) {
        let (round, started) = (tally.next_round(), Instant::now());
        let own_trace = self.traces.as_ref().map(|traces| traces.start(place, round)).transpose();
        let timings = tally.statistics.as_ref().map(|_| CommandTimings::default());
        let trace = match &own_trace {
            Ok(Some((own, _))) => Some(own.and(self.options.trace.as_ref())),
            _ => self.options.trace.clone(),
        };
        let mut report = self
            .run_step(step, &Options { trace, timings: timings.clone(), ..self.options.clone() });
        if let Err(reason) = &own_trace {
            lose_output(&mut report, reason);
        }
        let has_failed =
            tally.add(report, started.elapsed(), timings.iter().flat_map(CommandTimings::take));
        let Some(statistics) = &mut tally.statistics else { return };
        if let (Some(traces), Ok(Some((trace, path)))) = (&mut self.traces, own_trace)
            && traces.end(trace, has_failed)
        {
            statistics.traces.push(KeptTrace { round, file: path.display().to_string() });
        }
        if round == 1 && !has_failed && !step.expectations.soak.is_empty() {
            for unknown in step.expectations.soak.unknown_names(&statistics.summary()) {
                log::warn!(
                    "{}: after one round: {}",
                    self.scenario.cite(unknown.at),
                    unknown.value
                );
            }
        }
    }

    fn run_step(&self, step: &Step, given: &Options) -> Report {
        let Self { scenario, device, .. } = self;
        log::info!("{}: {} on {}", scenario.cite(step.at), step.name, device.target);
        let options = scenario.script.options(step, given);
        match options.and_then(|options| experiment::run(device.target, &options, &*step.plan)) {
            Ok(mut report) => {
                step.expectations.judge(scenario, &step.name, &mut report);
                report
            }
            // The step suited the device when it was vetted, so a card file or the host has changed.
            Err(UsageError(reason)) => {
                let mut report = Report::begin("run");
                let summary =
                    format!("{}: step {:?} did not start.", scenario.cite(step.at), step.name);
                let mut finding = SCENARIO_NOT_RUN.finding(summary).evidence(reason);
                finding.device = Some(device.target.to_string());
                report.findings.push(finding.next("Mend that, and run the scenario again."));
                report.device = Some(device.identity.clone());
                report.conclude(Ending::Unable);
                report
            }
        }
    }
}
