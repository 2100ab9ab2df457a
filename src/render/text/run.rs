//! The text of `run`, whose steps are the scenario's on each device.

use super::Page;
use crate::base::units::counted;
use crate::results::{Report, Soak};

/// Fewer rounds are no soak, and their times are shown only with `-v`.
const MIN_ROUNDS_TIMED: u64 = 10;

pub(crate) fn body(page: &mut Page, report: &Report, verbose: bool) {
    page.heading("Devices");
    report.devices.iter().flatten().for_each(|device| super::identity(page, device));
    for run in &report.runs {
        let (Some(step), Some(soak)) = (&run.scenario_step, &run.soak) else { continue };
        let is_timed = verbose || step.runs >= MIN_ROUNDS_TIMED;
        if is_timed || !soak.failures.is_empty() {
            let device = run.device.as_ref().map_or("", |device| &device.address);
            page.heading(format!(
                "{device}: {}: {}, {} failed",
                step.name,
                counted(step.runs, "round"),
                step.failures
            ));
            failures(page, soak);
        }
        for (title, timings) in [("step", &soak.steps), ("command", &soak.commands)] {
            if is_timed && !timings.is_empty() {
                let rows = timings.iter().map(|it| {
                    let [min, p50, p99, max, drift] = it.texts();
                    [it.name.clone(), it.count.to_string(), min, p50, p99, max, drift]
                });
                page.gap();
                page.table([title, ">count", ">min", ">p50", ">p99", ">max", ">drift"], rows);
            }
        }
    }
}

fn failures(page: &mut Page, soak: &Soak) {
    let rounds = soak.failures.iter().map(|it| {
        (
            it.code.as_str(),
            Some(format!("round{} {}", if it.count == 1 { "" } else { "s" }, it.list())),
        )
    });
    let traces = soak.traces.first().map(|first| match soak.traces.len() - 1 {
        0 => first.file.clone(),
        more => format!("{} and {more} more", first.file),
    });
    page.facts(rounds.chain([("traces", traces)]));
}
