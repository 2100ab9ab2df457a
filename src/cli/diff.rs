//! `hcadiag diff`.

use std::path::PathBuf;

use super::args::cancel_on_signals;
use super::input::unless_signalled;
use super::{Outcome, Output};
use crate::compare;
use crate::diagnosis::catalogue;
use crate::harness::UsageError;
use crate::report::{Ending, Report, text};
use crate::units::counted;

#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:
  hcadiag info 0000:01:00.0 --json > old.json      and again after an update
  hcadiag diff old.json new.json
  hcadiag diff good.jsonl bad.jsonl                two files of --trace

It exits with 1 if anything but timing differs. With -v it also shows what is the same.")]
pub(super) struct Args {
    /// The output of --json, or a file of --trace
    a: PathBuf,
    /// Another of the same kind
    b: PathBuf,
}

pub(super) fn run(args: &Args, output: &Output) -> Outcome {
    let (a, b) = (args.a.clone(), args.b.clone());
    let comparison =
        match unless_signalled("diff", &cancel_on_signals(), move || compare::files(&a, &b)) {
            Ok(comparison) => comparison.map_err(UsageError)?,
            Err(stopped) => return output.emit(&stopped, &|_, _| {}),
        };
    let mut report = Report::begin("diff");
    report.verdict.summary = "nothing but timing differs".to_owned();
    if let Some(first) = comparison.rows.iter().find(|row| row.differs()) {
        let summary = format!(
            "The runs differ in {}, first in {}",
            counted(comparison.differences, "value"),
            first.name
        );
        report.findings.push(catalogue::DIFF_DIFFERS.finding(summary));
    }
    if comparison.simulated {
        report.verdict.caveats.push("At least one of the two runs is simulated.".to_owned());
    }
    report.diff = Some(comparison);
    report.conclude(Ending::Finished);
    output.emit(&report, &|page, report| text::diff::body(page, report, output.verbose > 0))
}
