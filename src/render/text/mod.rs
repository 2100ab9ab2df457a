//! A report as text: the device, the steps, what was measured, the findings and the verdict.

mod cmd;
pub(crate) mod diff;
mod dma;
pub(crate) mod explain;
mod fastreg;
pub(crate) mod host;
mod icm;
mod info;
mod irq;
mod mkey;
mod page;
pub(crate) mod run;
pub(crate) mod shell;
pub(crate) mod snapshot;
pub(crate) mod trace;

use std::time::Duration;

use anstyle::{AnsiColor, Style};

pub(crate) use page::Page;

use crate::base::units;
use crate::results::{DeviceInfo, Finding, FleetCard, Report, Severity, Step, StepStatus};

const PLAIN: Style = Style::new();
const BOLD: Style = Style::new().bold();
const GOOD: Style = AnsiColor::Green.on_default().bold();
const BAD: Style = AnsiColor::Red.on_default().bold();
const DOUBTFUL: Style = AnsiColor::Yellow.on_default().bold();

/// Writes the part of a report that is particular to one subcommand.
pub(crate) type Body<'a> = &'a dyn Fn(&mut Page, &Report);

/// The part of an experiment's report that is its own.
pub(crate) fn experiment(page: &mut Page, report: &Report, verbose: bool) {
    match report.run.command.as_str() {
        "cmd" => cmd::body(page, report),
        "dma" => dma::body(page, report),
        "icm" => icm::body(page, report),
        "info" => info::body(page, report, verbose),
        "irq" => irq::body(page, report),
        "mkey fastreg" => fastreg::body(page, report),
        "mkey fill" | "mkey churn" => mkey::body(page, report),
        "reg" => snapshot::register(page, report),
        "shell" => shell::body(page, report),
        _ => {}
    }
}

/// The same for a report of any subcommand.
pub(crate) fn any(page: &mut Page, report: &Report, verbose: bool) {
    match report.run.command.as_str() {
        _ if report.snapshot.is_some() => snapshot::body(page, report),
        "diff" => diff::body(page, report, verbose),
        "doctor" | "list" => host::body(page, report),
        "explain" => explain::body(page, report, verbose),
        "report" => page.table(FleetCard::COLUMNS, report.fleet.iter().map(FleetCard::cells)),
        "run" => run::body(page, report, verbose),
        "trace" => trace::body(page, report),
        _ => experiment(page, report, verbose),
    }
}

/// With `quiet`, only the findings, the verdict, and the reply that `cmd` was asked for.
pub(crate) fn render(report: &Report, body: Body<'_>, quiet: bool) -> String {
    let mut page = Page::default();
    if !quiet {
        if let Some(device) = &report.device {
            identity(&mut page, device);
        }
        dma::placement(&mut page, report);
        steps(&mut page, &report.steps);
        info::asked_capabilities(&mut page, &report.capabilities);
        snapshot::facts(&mut page, "Sensors", &report.sensors);
    }
    if !quiet || report.command.is_some() || report.register.is_some() {
        body(&mut page, report);
    }
    for finding in &report.findings {
        self::finding(&mut page, finding, report.device.is_none());
    }
    verdict(&mut page, report, quiet);
    page.into_text()
}

pub(super) fn finding_alone(alone: &Finding) -> String {
    let mut page = Page::default();
    finding(&mut page, alone, true);
    page.into_text()
}

/// Rendered text without its colours.
pub(crate) fn plain(text: &str) -> String {
    anstream::adapter::strip_str(text).to_string()
}

/// A table's cell, with a dash for no value.
fn cell(value: Option<impl ToString>) -> String {
    value.map_or_else(|| "-".to_owned(), |value| value.to_string())
}

fn identity(page: &mut Page, device: &DeviceInfo) {
    let facts = [
        device.name.clone(),
        device.family.clone(),
        device.firmware.as_ref().map(|version| format!("firmware {version}")),
        device.part_number.as_ref().map(|number| format!("part {number}")),
        device.serial_number.as_ref().map(|number| format!("serial {number}")),
        device.simulated.then(|| "simulated".to_owned()),
    ];
    let facts: Vec<String> = facts.into_iter().flatten().collect();
    page.spans(&[(BOLD, &device.address), (PLAIN, "  "), (PLAIN, &facts.join(", "))]);
}

fn steps(page: &mut Page, steps: &[Step]) {
    let width = steps.iter().map(|step| step.name.len()).max().unwrap_or(0);
    page.gap();
    for step in steps {
        let status = match step.status {
            StepStatus::Passed => (GOOD, "  ok    "),
            StepStatus::Failed => (BAD, "  FAIL  "),
            StepStatus::Skipped => (DOUBTFUL, "  skip  "),
        };
        let time = match step.status {
            StepStatus::Skipped => String::new(),
            _ => units::duration(Duration::from_micros(step.duration_us)),
        };
        page.spans(&[
            status,
            (PLAIN, &format!("{:<width$}  {time:>7}  {}", step.name, step.detail)),
        ]);
    }
}

fn finding(page: &mut Page, finding: &Finding, name_device: bool) {
    let style = match finding.severity {
        Severity::Error => BAD,
        Severity::Warning => DOUBTFUL,
        Severity::Note => BOLD,
    };
    let device = finding
        .device
        .as_ref()
        .filter(|_| name_device)
        .map(|device| format!("{device}: "))
        .unwrap_or_default();
    let count =
        if finding.count > 1 { format!(" ({} times)", finding.count) } else { String::new() };
    page.gap();
    page.spans(&[
        (style, &format!("{} {}", finding.severity.name(), finding.code)),
        (PLAIN, &format!(": {device}{}{count}", finding.summary)),
    ]);
    let lines: Vec<String> = finding.lines.iter().map(u64::to_string).collect();
    let file = finding.file.as_ref().map(|file| format!(" of {file}")).unwrap_or_default();
    let suspects: Vec<String> =
        (1..).zip(&finding.suspects).map(|(place, cause)| format!("{place}. {cause}")).collect();
    let sections = [
        ("lines", &Vec::from_iter((!lines.is_empty()).then(|| lines.join(", ") + &file))),
        ("seen", &finding.evidence),
        ("suspects", &suspects),
        ("then", &finding.consequences),
        ("next", &finding.next),
    ];
    for (title, items) in sections {
        for (index, item) in items.iter().enumerate() {
            page.line(format!("  {:<10}{item}", if index == 0 { title } else { "" }));
        }
    }
}

fn verdict(page: &mut Page, report: &Report, quiet: bool) {
    let simulated = report.is_simulated();
    page.gap();
    page.spans(&[
        (BOLD, if simulated { "Verdict (simulated): " } else { "Verdict: " }),
        (if report.passed() { GOOD } else { BAD }, &report.verdict.summary),
    ]);
    for caveat in report.verdict.caveats.iter().filter(|_| !quiet) {
        page.line(format!("  {caveat}"));
    }
}
