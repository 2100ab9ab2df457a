//! All runs of one step on one device, in constant memory.

use std::time::Duration;

use super::soak::Statistics;
use super::{Scenario, expect, file};
use crate::base::units;
use crate::results::{
    Ending, Finding, Latencies, Report, ScenarioStep, Severity, Step, StepStatus, UNABLE,
};

/// From best to worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Outcome {
    Passed,
    /// This host could not do a run.
    Unable,
    Failed,
}

#[derive(Default)]
pub(super) struct Tally {
    runs: u64,
    /// With the last run, if this host could not do it.
    failures: u64,
    /// How many failures the step expects at most.
    tolerance: u64,
    time: Duration,
    /// With its number.
    kept: Option<(u64, Report)>,
    /// A finding that recurs stands once, in the words of its first run.
    pub(super) findings: Vec<Finding>,
    pub(super) statistics: Option<Statistics>,
    /// Of the last run.
    exit_status: u8,
    /// All rounds together have missed an expectation.
    has_missed: bool,
}

impl Tally {
    pub(super) fn new(step: &file::Step, has_statistics: bool) -> Self {
        let statistics = has_statistics.then(Statistics::default);
        Self { tolerance: step.expectations.soak.tolerance(), statistics, ..Self::default() }
    }

    pub(super) fn next_round(&self) -> u64 {
        self.runs + 1
    }

    /// Says whether the run failed. One that a signal has stopped counts only if it had failed by then.
    pub(super) fn add(
        &mut self,
        report: Report,
        time: Duration,
        commands: impl Iterator<Item = (String, Latencies)>,
    ) -> bool {
        let round = self.next_round();
        self.exit_status = report.verdict.exit_status;
        self.merge(&report.findings);
        let has_error = report.findings.iter().any(|f| f.severity == Severity::Error);
        let failed = if self.was_stopped() { has_error } else { !report.passed() };
        let counts = failed || !self.was_stopped();
        if let Some(statistics) = self.statistics.as_mut().filter(|_| counts) {
            statistics.add_times(round, &report, commands);
            statistics.add_failure(round, &report);
        }
        // What this host could not do is never among the failures that a step expects.
        if self.failures == 0 || (self.was_unable() && self.failures <= self.tolerance) {
            self.kept = Some((round, report));
        }
        self.runs += u64::from(counts);
        self.failures += u64::from(failed);
        self.time += time;
        failed
    }

    /// Holds all rounds against what the step expects of them. Rounds that a signal has cut
    /// short miss nothing.
    pub(super) fn judge(&mut self, scenario: &Scenario, step: &file::Step, is_whole: bool) {
        let (expected, outcome) = (&step.expectations.soak, self.outcome());
        let (Some(statistics), Some((_, report))) = (&self.statistics, &mut self.kept) else {
            return;
        };
        if outcome == Outcome::Unable {
            return;
        }
        if let Some(allowed) =
            expected.failures.as_ref().filter(|_| outcome == Outcome::Passed && self.failures > 0)
        {
            let all = self.findings.iter_mut().chain(&mut report.findings);
            for finding in all.filter(|finding| finding.severity == Severity::Error) {
                finding.severity = Severity::Warning;
                finding
                    .evidence
                    .push(format!("{} allows so many failures", scenario.cite(allowed.at)));
            }
            report.verdict.summary += ", as allowed";
            report.conclude(Ending::Finished);
        }
        let misses = if is_whole {
            expected.misses(&statistics.summary(), self.failures)
        } else {
            Vec::new()
        };
        if !misses.is_empty() {
            let missed = expect::missed(scenario, &step.name, report, misses);
            self.findings.extend(missed.iter().cloned());
            report.findings.extend(missed);
            report.findings.sort_by_key(|finding| finding.severity);
            report.conclude(Ending::Finished);
            self.has_missed = true;
        }
    }

    /// Within one run, several findings may be of one kind; each counts for one of those known.
    fn merge(&mut self, findings: &[Finding]) {
        let mut unmatched = Vec::from_iter(0..self.findings.len());
        for finding in findings {
            let is_alike = |known: &Finding| {
                (&known.code, known.severity, &known.lines)
                    == (&finding.code, finding.severity, &finding.lines)
            };
            match unmatched.iter().position(|&index| is_alike(&self.findings[index])) {
                Some(place) => {
                    let known = &mut self.findings[unmatched.remove(place)];
                    known.count = known.count.saturating_add(finding.count);
                }
                None => self.findings.push(finding.clone()),
            }
        }
    }

    fn was_stopped(&self) -> bool {
        self.exit_status > UNABLE
    }

    pub(super) fn was_unable(&self) -> bool {
        self.exit_status == UNABLE
    }

    pub(super) fn has_failed(&self) -> bool {
        self.has_missed || self.failures - u64::from(self.was_unable()) > self.tolerance
    }

    pub(super) fn outcome(&self) -> Outcome {
        match (self.has_failed(), self.was_unable()) {
            (true, _) => Outcome::Failed,
            (false, true) => Outcome::Unable,
            (false, false) => Outcome::Passed,
        }
    }

    /// Its row of the summary, or `None` if it never started.
    pub(super) fn row(&self, name: String) -> Option<Step> {
        let (shown, report) = self.kept.as_ref()?;
        let (outcome, runs) = (&report.verdict.summary, units::counted(self.runs, "run"));
        let detail = match (self.failures, self.runs) {
            (0, 0) => "stopped by a signal".to_owned(),
            (0, _) if self.was_stopped() => format!("{runs}, then a signal"),
            (_, 1) => outcome.clone(),
            (0, _) if self.has_missed => format!("{runs}; together they {outcome}"),
            (0, _) => format!("{runs}; the last: {outcome}"),
            (failures, _) => format!("{failures} of {runs}; run {shown} {outcome}"),
        };
        let status = match (self.outcome(), self.runs) {
            (Outcome::Passed, 0) => StepStatus::Skipped,
            (Outcome::Passed, _) => StepStatus::Passed,
            _ => StepStatus::Failed,
        };
        Some(Step { name, status, duration_us: units::micros(self.time), detail })
    }

    pub(super) fn into_report(self, name: &str, line: u64) -> Option<Report> {
        let (name, runs, failures) = (name.to_owned(), self.runs, self.failures);
        let (shown, mut report) = self.kept?;
        report.soak = self.statistics.as_ref().map(Statistics::summary);
        report.scenario_step = Some(ScenarioStep { name, line, runs, failures, shown });
        report.run.command_line.clear();
        Some(report)
    }
}
