//! `hcadiag diff`.

use std::path::PathBuf;

use super::args::cancel_on_signals;
use super::input::unless_signalled;
use super::{Outcome, Output};
use crate::base::UsageError;
use crate::compare::{self, Rules};
use crate::render::text;

#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:
  hcadiag info 0000:01:00.0 --json > old.json      and again after an update
  hcadiag diff old.json new.json
  hcadiag diff old.json new.json --ignore firmware --max-slowdown 20
  hcadiag diff good.jsonl bad.jsonl                two files of --trace
  hcadiag diff boot.log.gz check.jsonl             what mlx5_core sent, and what hcadiag sends

It exits with 1 if anything but timing differs, or if B is too slow. With -v it also shows what is the same.")]
pub(super) struct Args {
    /// The output of --json, or a trace: a file of --trace, or a kernel log as `trace` reads it
    a: PathBuf,
    /// Another of the same kind
    b: PathBuf,
    #[command(flatten)]
    rules: Rules,
}

pub(super) fn run(args: &Args, output: &Output) -> Outcome {
    let (a, b, rules) = (args.a.clone(), args.b.clone(), args.rules.clone());
    let compare = move || compare::files([&a, &b], &rules);
    let report = match unless_signalled("diff", &cancel_on_signals(), compare) {
        Ok(compared) => compared.map_err(UsageError)?,
        Err(stopped) => *stopped,
    };
    output.emit(&report, &|page, report| text::diff::body(page, report, output.verbose > 0))
}
