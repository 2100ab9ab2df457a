//! `hcadiag explain`. The lines are in the formats of each program's sources and of public bug reports.

mod advice;
mod applications;
mod exits;
mod findings;
mod input;
mod listings;
mod nodes;
mod pasting;
mod unrecognised;

use std::io::Cursor;

use hcadiag::{Cancel, Report};

const MLX5: &str = "mlx5_core 0000:01:00.0:";
const MLX4: &str = "mlx4_core 0000:01:00.0:";
const MTHCA: &str = "ib_mthca 0000:01:00.0:";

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

/// Lines of one driver; one that starts with `!` has no tag.
fn log(tag: &str, lines: &[&str]) -> String {
    let line = |line: &&str| {
        line.strip_prefix('!').map_or(format!("{tag} {line}\n"), |bare| format!("{bare}\n"))
    };
    lines.iter().map(line).collect()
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
