//! The text of `trace`.

use super::Page;
use crate::base::units::counted;
use crate::results::{DecodedField, FailedRun, Report, TraceEvent};

const FIELDS_WIDTH: usize = 90;

pub(crate) fn body(page: &mut Page, report: &Report) {
    let Some(trace) = &report.trace else { return };
    report.devices.iter().flatten().for_each(|device| super::identity(page, device));
    page.gap();
    let is_timed = !trace.kernel_log || trace.events.iter().any(|event| event.time_us > 0);
    if trace.earlier > 0 {
        page.line(format!("{} not listed.", counted(trace.earlier, "earlier event")));
    }
    trace.events.iter().for_each(|it| event(page, it, is_timed));
    if trace.filtered_out > 0 && trace.events.is_empty() && trace.earlier + trace.unlisted == 0 {
        page.line("No event matches.");
    }
    if trace.unlisted > 0 {
        page.line(format!(
            "{} not listed; --events lists more.",
            counted(trace.unlisted, "later event")
        ));
    }
    let commands = counted(trace.commands, "command");
    let (mappings, interrupts) =
        (counted(trace.mappings, "mapping"), counted(trace.interrupts, "interrupt"));
    page.heading(match trace.kernel_log {
        true => commands,
        false => format!("{commands}, {mappings}, {interrupts}"),
    });
    let rows = trace.opcodes.iter().map(|opcode| {
        let [p50, p99, max] = opcode.latency.map(|latency| latency.texts()).unwrap_or_default();
        [opcode.name.clone(), opcode.count.to_string(), opcode.failed.to_string(), p50, p99, max]
    });
    page.table(["command", ">count", ">failed", ">p50", ">p99", ">max"], rows);
    trace.failed.iter().for_each(|run| failed_run(page, run));
    let unnamed = trace.failed_runs.saturating_sub(trace.failed.len() as u64);
    if unnamed > 0 {
        page.gap();
        page.line(format!("{} failed too; --failed lists all.", counted(unnamed, "later run")));
    }
}

fn failed_run(page: &mut Page, run: &FailedRun) {
    page.heading(format!("Run {}, on {}, failed", run.run, run.device));
    for failure in &run.failures {
        let step = failure.step.as_ref().map(|step| format!("in step {step}"));
        let command = failure.command.as_ref().map(|command| format!(", at {command}"));
        let step = step.unwrap_or_else(|| "outside any step".to_owned());
        page.line(format!("  {step}{}", command.unwrap_or_default()));
        failure.exchange.iter().chain(&failure.health).for_each(|it| event(page, it, true));
    }
    run.findings.iter().for_each(|finding| super::finding(page, finding, false));
}

fn event(page: &mut Page, event: &TraceEvent, is_timed: bool) {
    let time = is_timed.then(|| format!("{:.6}", event.time_us as f64 / 1e6));
    let device = event.device.as_ref().map(|device| format!("{device}  "));
    let [time, device] = [time, device].map(Option::unwrap_or_default);
    page.line(format!("{time:>10}  {device}{}", event.summary));
    fields(page, "in", &event.input);
    fields(page, "out", &event.output);
    fields(page, "", &event.buffer);
}

fn fields(page: &mut Page, side: &str, fields: &[DecodedField]) {
    let mut lines: Vec<String> = Vec::new();
    for pair in fields.iter().map(|field| format!(" {}={}", field.name, field.value)) {
        match lines.last_mut().filter(|line| line.len() + pair.len() <= FIELDS_WIDTH) {
            Some(line) => line.push_str(&pair),
            None => lines.push(pair),
        }
    }
    for (index, line) in lines.iter().enumerate() {
        page.line(format!("{:>17}{line}", if index == 0 { side } else { "" }));
    }
}
