//! A report as JUnit XML: a suite per run, with a case per step, interrupt, placement and finding.

use std::time::Duration;

use quick_junit::{NonSuccessKind, TestCase, TestCaseStatus, TestSuite};

use super::text;
use crate::base::quoting::for_shell;
use crate::base::units::printable;
use crate::results::{CardVerdict, DmaStatus, IrqStatus, Report, Severity, StepStatus};

pub(crate) fn render(report: &Report) -> Result<String, String> {
    let mut document =
        quick_junit::Report::new(printable(&format!("hcadiag {}", report.run.command)));
    document.add_test_suite(suite(report));
    document.to_string().map_err(|error| error.to_string())
}

fn suite(report: &Report) -> TestSuite {
    let title = printable(&report.title());
    let mut suite = TestSuite::new(&title);
    let device = report.device.as_ref();
    let properties = [
        ("tool", Some(report.run.tool.clone())),
        ("host", Some(report.run.host.clone())),
        ("kernel", Some(report.run.kernel.clone())),
        ("started", Some(report.run.started.clone())),
        ("firmware", device.and_then(|device| device.firmware.clone())),
        ("psid", device.and_then(|device| device.psid.clone())),
        ("part_number", device.and_then(|device| device.part_number.clone())),
        ("serial_number", device.and_then(|device| device.serial_number.clone())),
        ("command_line", Some(for_shell(&report.run.command_line)).filter(|it| !it.is_empty())),
        ("simulated", Some(report.is_simulated().to_string())),
    ];
    for (name, value) in properties {
        suite.add_properties(value.map(|value| (name.to_owned(), printable(&value))));
    }
    let tests =
        steps(report).chain(interrupts(report)).chain(placements(report)).chain(cards(report));
    for mut case in tests.chain(findings(report)).chain([verdict(report)]) {
        case.set_classname(&title);
        suite.add_test_case(case);
    }
    suite
}

fn steps(report: &Report) -> impl Iterator<Item = TestCase> {
    report.steps.iter().map(|step| {
        let status = match step.status {
            StepStatus::Passed => TestCaseStatus::success(),
            StepStatus::Failed => TestCaseStatus::non_success(NonSuccessKind::Failure),
            StepStatus::Skipped => TestCaseStatus::skipped(),
        };
        let cause = report
            .findings
            .first()
            .filter(|_| step.detail.is_empty() && step.status == StepStatus::Failed);
        let mut case = case(&step.name, status, cause.map_or(&step.detail, |cause| &cause.summary));
        case.set_time(Duration::from_micros(step.duration_us));
        case
    })
}

fn interrupts(report: &Report) -> impl Iterator<Item = TestCase> {
    report.irq.iter().flat_map(|irq| &irq.vectors).map(|row| {
        let status = match row.status {
            IrqStatus::Passed => TestCaseStatus::success(),
            IrqStatus::Failed => TestCaseStatus::non_success(NonSuccessKind::Failure),
            IrqStatus::Untested => TestCaseStatus::skipped(),
        };
        let cpu = row.steered_to.map(|cpu| format!(" on CPU {cpu}")).unwrap_or_default();
        let arrived = format!("{} of {} arrived", row.received, row.sent);
        case(&format!("{}{cpu}", row.route()), status, row.reason.as_ref().unwrap_or(&arrived))
    })
}

fn placements(report: &Report) -> impl Iterator<Item = TestCase> {
    (1..).zip(report.dma.iter().flat_map(|dma| &dma.placements)).map(|(number, row)| {
        let status = match row.status {
            DmaStatus::Passed => TestCaseStatus::success(),
            DmaStatus::Failed => TestCaseStatus::non_success(NonSuccessKind::Failure),
            DmaStatus::Untested => TestCaseStatus::skipped(),
        };
        let used = row.used().map(|used| used.to_string()).unwrap_or_default();
        let name = format!("placement {number}: {}", row.name);
        case(&name, status, row.reason.as_ref().unwrap_or(&used))
    })
}

fn cards(report: &Report) -> impl Iterator<Item = TestCase> {
    report.fleet.iter().map(|card| {
        let status = match card.verdict {
            CardVerdict::Passed => TestCaseStatus::success(),
            CardVerdict::Failed => TestCaseStatus::non_success(NonSuccessKind::Failure),
            _ => TestCaseStatus::non_success(NonSuccessKind::Error),
        };
        case(
            &card.label(),
            status,
            format!("{} {}", card.verdict.name(), card.findings.join(", ")).trim_end(),
        )
    })
}

fn findings(report: &Report) -> impl Iterator<Item = TestCase> {
    report.findings.iter().map(|finding| {
        let mut status = match finding.severity {
            Severity::Error => TestCaseStatus::non_success(NonSuccessKind::Failure),
            Severity::Warning | Severity::Note => TestCaseStatus::success(),
        };
        let whole = text::plain(&text::finding_alone(finding));
        status.set_type(printable(&finding.code)).set_description(&whole);
        let device =
            finding.device.as_ref().map(|device| format!(" of {device}")).unwrap_or_default();
        let mut case = case(
            &format!("{} {}{device}", finding.severity.name(), finding.code),
            status,
            &finding.summary,
        );
        case.set_system_out(whole);
        case
    })
}

fn verdict(report: &Report) -> TestCase {
    let status = match report.verdict.exit_status {
        0 => TestCaseStatus::success(),
        1 => TestCaseStatus::non_success(NonSuccessKind::Failure),
        _ => TestCaseStatus::non_success(NonSuccessKind::Error),
    };
    case("verdict", status, &report.verdict.summary)
}

fn case(name: &str, mut status: TestCaseStatus, message: &str) -> TestCase {
    let message = printable(message);
    status.set_message(&message);
    let mut case = TestCase::new(printable(name), status);
    case.set_system_out(message);
    case
}
