//! Runs a scenario on its devices, and sums up.

use std::sync::Arc;

use super::failure_traces::{self, FailureTraces};
use super::tally::{Outcome, Tally};
use super::vet::Vetted;
use super::{RunPlan, Scenario, jobs, turn};
use crate::base::{UsageError, units};
use crate::card::{Options, Turn};
use crate::diagnosis::lose_output;
use crate::results::{self, Ending, Report, StepStatus};
use crate::trace::TraceFile;

/// What the name of a device's thread starts with, so that its lines of the log can be marked.
pub(crate) const THREAD_PREFIX: &str = "on ";

pub(super) fn run(
    scenario: &Scenario,
    devices: &[Vetted<'_>],
    options: &Options,
    plan: &RunPlan,
) -> Result<Report, UsageError> {
    let mut summary = Report::begin("run");
    let excludes = |a: usize, b: usize| devices[a].target.excludes(devices[b].target);
    let most = if plan.jobs > 1 { plan.jobs.min(cards_among(devices.len(), excludes)) } else { 1 };
    plan.trace_on_failure.as_deref().map(failure_traces::prepare).transpose()?;
    // Each device writes a part of its own, so that the whole reads as if they had taken turns.
    let whole = options.trace.as_ref().filter(|_| most > 1);
    let parts = devices.iter().filter_map(|_| whole).map(TraceFile::part);
    let parts = parts.collect::<Result<Vec<_>, _>>().map_err(UsageError)?;

    let name = |place: usize| {
        format!("{THREAD_PREFIX}{}", units::printable(&devices[place].target.to_string()))
    };
    let tallies = jobs::run(devices.len(), most, excludes, name, |place| {
        let options = Options {
            cancel: options.cancel.for_one_card(),
            trace: parts.get(place).or(options.trace.as_ref()).cloned(),
            progress: options.progress.of_device(place),
            turn: Some(Arc::new(Turn::beside(most))),
            ..options.clone()
        };
        let (device, folder) = (&devices[place], plan.trace_on_failure.as_deref());
        let traces = folder.map(|it| FailureTraces::new(it, place, device.target, plan.max_traces));
        turn::take(scenario, device, &options, traces)
    });
    let mut outcomes = Vec::new();
    for (device, tallies) in devices.iter().zip(tallies) {
        outcomes.extend(tallies.iter().map(Tally::outcome).max());
        sum_up(scenario, device, tallies, &mut summary);
    }
    conclude(scenario, &outcomes, options, &mut summary);
    if let Some(whole) = whole {
        parts.iter().for_each(|part| whole.append(part));
        let is_news = parts.iter().all(|part| part.failure().is_none());
        whole.failure().filter(|_| is_news).inspect(|reason| lose_output(&mut summary, reason));
    }
    Ok(summary)
}

/// The most of so many devices that could run at once.
fn cards_among(devices: usize, excludes: impl Fn(usize, usize) -> bool) -> usize {
    (0..devices).filter(|&it| !(0..it).any(|earlier| excludes(earlier, it))).count()
}

fn conclude(scenario: &Scenario, outcomes: &[Outcome], options: &Options, summary: &mut Report) {
    summary.findings.sort_by_key(|finding| finding.severity);
    summary.conclude(match (options.cancel.signal(), outcomes.iter().max()) {
        (Some(signal), _) => Ending::Signal(signal),
        (None, Some(Outcome::Unable)) => Ending::Unable,
        (None, _) => Ending::Finished,
    });
    let name = scenario.script.name.as_deref().unwrap_or(scenario.document.origin());
    let mut outcome = std::mem::take(&mut summary.verdict.summary);
    if options.cancel.signal().is_none() {
        let passed = outcomes.iter().filter(|&&it| it == Outcome::Passed).count();
        let devices = units::counted(outcomes.len() as u64, "device");
        outcome += &match summary.passed() {
            true => format!(" on {devices}"),
            false => format!("; {passed} of {devices} passed"),
        };
    }
    summary.verdict.summary = format!("{name} {outcome}");
    summary.verdict.caveats = caveats(summary);
}

fn sum_up(scenario: &Scenario, device: &Vetted<'_>, tallies: Vec<Tally>, summary: &mut Report) {
    let has_failed = tallies.iter().any(|tally| tally.outcome() != Outcome::Passed);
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
