//! `hcadiag explain`. The lines are in the formats of Linux's sources and of public bug reports.

mod findings;
mod input;
mod nodes;
mod pasting;
mod unrecognised;

use std::io::Cursor;

use hcadiag::{Cancel, Report};

fn explain(log: impl AsRef<[u8]>) -> Report {
    hcadiag::explain([("-", Ok(Cursor::new(log.as_ref())))], &Cancel::default()).unwrap()
}

/// Such as "error cmd.failed 0000:01:00.0".
fn headings(report: &Report) -> Vec<String> {
    let heading = |finding: &hcadiag::Finding| {
        let device = finding.device.as_deref().unwrap_or("-");
        format!("{:?} {} {device}", finding.severity, finding.code).to_lowercase()
    };
    report.findings.iter().map(heading).collect()
}

/// Checks every finding's heading, and what the first one says.
#[track_caller]
fn assert_explains(log: &str, expected: &[&str], mentions: &[&str]) -> Report {
    let report = explain(log);
    assert_eq!(headings(&report), expected, "{:#?}", report.findings);
    let first = format!("{:?}", report.findings.first());
    for mention in mentions {
        assert!(first.contains(mention), "no {mention:?} in {first}");
    }
    report
}
