//! `hcadiag run`.

use std::path::PathBuf;

use super::args::RunArgs;
use super::input::unless_signalled;
use super::{Outcome, Output, progress};
use crate::card::Target;
use crate::render::text;
use crate::scenario::{RunPlan, Scenario};

#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:
  hcadiag run examples/irq-routing.toml 0000:01:00.0 0000:81:00.0
  hcadiag run examples/bring-up-soak.toml model:cx4lx model:sinai --jobs 2 --trace-on-failure traces
  hcadiag run examples/key-limit.toml model:cx4lx --fault mkey-limit=165000")]
pub(super) struct Args {
    /// The scenario file
    #[arg(value_name = "SCENARIO.toml")]
    scenario: PathBuf,
    /// PCI addresses, model:CARD or model:FILE.toml; one that fails does not stop the rest
    #[arg(value_name = "DEVICE", required = true)]
    targets: Vec<Target>,
    /// Send commands that may leave something persistent, and capabilities above their maximum
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    plan: RunPlan,
    #[command(flatten)]
    run: RunArgs,
}

pub(super) fn run(args: &Args, output: &Output) -> Outcome {
    let (options, path) = (args.run.options()?, args.scenario.clone());
    let mut scenario = match unless_signalled("run", &options.cancel, || Scenario::load(path)) {
        Ok(scenario) => scenario?,
        Err(stopped) => return output.emit(&stopped, &|_, _| {}),
    };
    if args.force {
        scenario.force();
    }
    let run = |options: &_| scenario.run_with(&args.targets, options, &args.plan);
    let report = progress::shown(options, &args.targets, output, run)?;
    output.emit(&report, &|page, report| text::run::body(page, report, output.verbose > 0))
}
