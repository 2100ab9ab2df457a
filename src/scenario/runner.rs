//! Runs a scenario on one device after the other, and sums up.

use std::time::Instant;

use super::Scenario;
use super::file::{Rounds, Step};
use super::tally::Tally;
use super::vet::Vetted;
use crate::base::{UsageError, units};
use crate::card::{Options, experiment};
use crate::diagnosis::catalogue::SCENARIO_NOT_RUN;
use crate::results::{self, Ending, Report, StepStatus, UNABLE};

/// How a device's turn ended, from best to worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Turn {
    Passed,
    /// This host could not do a step.
    Unable,
    Failed,
}

pub(super) fn run(scenario: &Scenario, devices: &[Vetted<'_>], options: &Options) -> Report {
    let mut summary = Report::begin("run");
    let mut turns = Vec::new();
    for device in devices {
        let mut tallies = Vec::from_iter(scenario.script.steps.iter().map(|_| Tally::default()));
        turns.push(take_turn(scenario, device, options, &mut tallies));
        sum_up(scenario, device, tallies, &mut summary);
    }
    summary.findings.sort_by_key(|finding| finding.severity);
    summary.conclude(match (options.cancel.signal(), turns.iter().max()) {
        (Some(signal), _) => Ending::Signal(signal),
        (None, Some(Turn::Unable)) => Ending::Unable,
        (None, _) => Ending::Finished,
    });
    let name = scenario.script.name.as_deref().unwrap_or(scenario.document.origin());
    let mut outcome = std::mem::take(&mut summary.verdict.summary);
    if options.cancel.signal().is_none() {
        let passed = turns.iter().filter(|&&turn| turn == Turn::Passed).count();
        let devices = units::counted(turns.len() as u64, "device");
        outcome += &match summary.passed() {
            true => format!(" on {devices}"),
            false => format!("; {passed} of {devices} passed"),
        };
    }
    summary.verdict.summary = format!("{name} {outcome}");
    summary.verdict.caveats = caveats(&summary);
    summary
}

fn take_turn(
    scenario: &Scenario,
    device: &Vetted<'_>,
    options: &Options,
    tallies: &mut [Tally],
) -> Turn {
    let (script, started, mut turn) = (&scenario.script, Instant::now(), Turn::Passed);
    for round in 0.. {
        match script.rounds {
            Rounds::Count(count) if round >= count => break,
            Rounds::For(duration) if round > 0 && started.elapsed() >= duration => break,
            Rounds::Count(count) => options.progress.report("rounds", round, Some(count)),
            Rounds::For(_) => options.progress.report("rounds", round, None),
        }
        let steps = script.steps.iter().zip(&mut *tallies).filter(|(step, _)| device.takes(step));
        for (step, tally) in steps {
            for _ in 0..step.repeat {
                if options.cancel.signal().is_some() {
                    return turn;
                }
                let started = Instant::now();
                let report = run_step(scenario, step, device, options);
                let status = report.verdict.exit_status;
                tally.add(report, started.elapsed(), status > UNABLE);
                if status == UNABLE {
                    return turn.max(Turn::Unable);
                }
                if tally.has_failed() {
                    turn = Turn::Failed;
                }
                if turn == Turn::Failed && !script.keep_going {
                    return turn;
                }
            }
        }
    }
    turn
}

fn run_step(scenario: &Scenario, step: &Step, device: &Vetted<'_>, given: &Options) -> Report {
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

fn sum_up(scenario: &Scenario, device: &Vetted<'_>, tallies: Vec<Tally>, summary: &mut Report) {
    let has_failed = tallies.iter().any(Tally::has_failed);
    let first_run = summary.runs.len();
    for (step, mut tally) in scenario.script.steps.iter().zip(tallies) {
        let name = format!("{}: {}", device.target, step.name);
        summary.steps.push(tally.row(name.clone()).unwrap_or_else(|| {
            let detail = match (device.takes(step), has_failed) {
                (false, _) => {
                    let families = Vec::from_iter(step.families.iter().map(|family| family.name()));
                    format!("for {} only", families.join(" and "))
                }
                (true, true) => "an earlier step failed".to_owned(),
                (true, false) => "stopped by a signal".to_owned(),
            };
            results::Step { name, status: StepStatus::Skipped, duration_us: 0, detail }
        }));
        summary.findings.append(&mut tally.findings);
        summary.runs.extend(tally.into_report(&step.name, scenario.line(step.at)));
    }
    let learned = summary.runs[first_run..].iter().filter_map(|run| run.device.as_ref());
    let fullest = learned.max_by_key(|seen| (seen.psid.is_some(), seen.firmware.is_some()));
    summary.devices.get_or_insert_default().push(fullest.unwrap_or(&device.identity).clone());
}

fn caveats(summary: &Report) -> Vec<String> {
    let models = summary.is_simulated();
    let cards = summary.devices.iter().flatten().any(|device| !device.simulated);
    let caveats = [
        (models, "What ran on a model is simulated. It says nothing about any physical card."),
        (cards, "Each step opened its device anew, which resets it where the host can."),
        (
            true,
            "Not exercised: whatever the scenario has no step for. --json has each step's own report.",
        ),
    ];
    caveats.iter().filter(|(applies, _)| *applies).map(|(_, text)| (*text).to_owned()).collect()
}
