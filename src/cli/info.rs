//! `hcadiag info`.

use super::args::DeviceArgs;
use super::{Outcome, Output};
use crate::harness;
use crate::report::text;

#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:
  hcadiag info 0000:01:00.0
  hcadiag info model:cx6dx --json")]
pub(super) struct Args {
    #[command(flatten)]
    device: DeviceArgs,
}

pub(super) fn run(args: &Args, output: &Output) -> Outcome {
    let report = harness::info(&args.device.target, &args.device.run.options()?)?;
    output.emit(&report, &text::info::body)
}
