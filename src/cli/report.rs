//! `hcadiag report`.

use std::path::PathBuf;

use super::args::cancel_on_signals;
use super::input::unless_signalled;
use super::{Outcome, Output};
use crate::base::UsageError;
use crate::compare::stored;
use crate::fleet;
use crate::render::text;
use crate::results::CardVerdict;

#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:
  hcadiag report soak.json --html soak.html
  hcadiag report node1.json node2.json node3.json --unreachable node4

One result is shown as its run showed it, with its exit status. Of many, it exits with 1 if a card failed, or else with 3 if one went untested.")]
pub(super) struct Args {
    /// Outputs of --json, from any hosts
    #[arg(value_name = "RESULT.json", required_unless_present_any = ["unreachable", "missing"])]
    results: Vec<PathBuf>,
    /// Give the table of cards even for one result
    #[arg(long)]
    cards: bool,
    /// List this host as one that could not be reached; may be repeated
    #[arg(long, value_name = "HOST")]
    unreachable: Vec<String>,
    /// List this host as one that was reached and gave no result; may be repeated
    #[arg(long, value_name = "HOST")]
    missing: Vec<String>,
}

pub(super) fn run(Args { results, cards, unreachable, missing }: Args, output: &Output) -> Outcome {
    let unreachable = unreachable.into_iter().map(|host| (host, CardVerdict::Unreachable));
    let absent = Vec::from_iter(
        unreachable.chain(missing.into_iter().map(|host| (host, CardVerdict::Missing))),
    );
    let read = move || match &results[..] {
        [only] if !cards && absent.is_empty() => stored::read(only),
        _ => fleet::report(&results, absent),
    };
    let report = match unless_signalled("report", &cancel_on_signals(), read) {
        Ok(report) => report.map_err(UsageError)?,
        Err(stopped) => *stopped,
    };
    output.emit(&report, &|page, report| text::any(page, report, output.verbose > 0))
}
