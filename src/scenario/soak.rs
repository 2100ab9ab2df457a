//! Gathers the statistics of one step on one device.

use std::time::Duration;

use super::series::Series;
use crate::results::{FailingRounds, KeptTrace, Latencies, Report, Severity, Soak, StepStatus};

const MAX_ROUNDS_LISTED: usize = 1000;
/// A script may have a step for each of its lines, and any opcode.
const MAX_SERIES: usize = 256;

#[derive(Default)]
pub(super) struct Statistics {
    steps: Vec<Series>,
    commands: Vec<Series>,
    failures: Vec<FailingRounds>,
    pub(super) traces: Vec<KeptTrace>,
}

impl Statistics {
    pub(super) fn add_times(
        &mut self,
        round: u64,
        report: &Report,
        commands: impl Iterator<Item = (String, Latencies)>,
    ) {
        let mut steps: Vec<(String, Latencies)> = Vec::new();
        for step in report.steps.iter().filter(|step| step.status == StepStatus::Passed) {
            let new = || (step.name.clone(), Latencies::default());
            if let Some((_, times)) = find_or_add(&mut steps, |it| it.0 == step.name, new) {
                times.record(Duration::from_micros(step.duration_us));
            }
        }
        for (all, timed) in [(&mut self.steps, steps), (&mut self.commands, commands.collect())] {
            for (name, times) in timed {
                let series = find_or_add(all, |it| it.name == name, || Series::new(name.clone()));
                series.into_iter().for_each(|series| series.add(round, &times));
            }
        }
    }

    pub(super) fn add_failure(&mut self, round: u64, report: &Report) {
        let errors = report.findings.iter().filter(|it| it.severity == Severity::Error);
        let mut codes = Vec::new();
        for code in errors.map(|finding| &finding.code) {
            if codes.contains(&code) {
                continue;
            }
            codes.push(code);
            let new = || FailingRounds { code: code.clone(), count: 0, rounds: Vec::new() };
            if let Some(failing) = find_or_add(&mut self.failures, |it| it.code == *code, new) {
                failing.count += 1;
                failing.rounds.extend((failing.rounds.len() < MAX_ROUNDS_LISTED).then_some(round));
            }
        }
    }

    pub(super) fn summary(&self) -> Soak {
        let [steps, commands] = [&self.steps, &self.commands]
            .map(|all| all.iter().filter_map(Series::summary).collect());
        Soak { steps, commands, failures: self.failures.clone(), traces: self.traces.clone() }
    }
}

fn find_or_add<T>(
    all: &mut Vec<T>,
    is_it: impl Fn(&T) -> bool,
    new: impl FnOnce() -> T,
) -> Option<&mut T> {
    let place = all.iter().position(is_it).unwrap_or_else(|| {
        let end = all.len();
        all.extend((end < MAX_SERIES).then(new));
        end
    });
    all.get_mut(place)
}
