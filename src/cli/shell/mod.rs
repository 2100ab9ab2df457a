//! `hcadiag shell`.

mod jsonl;
mod terminal;

use std::io::IsTerminal;
use std::path::{Path, PathBuf};

use super::args::DeviceArgs;
use super::input::unless_signalled;
use super::{Outcome, Output};
use crate::card::Options;
use crate::render::text;
use crate::shell::{self, ShellPlan};

const STANDARD_INPUT: &str = "-";

#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:
  hcadiag shell model:cx4lx
  hcadiag shell 0000:01:00.0 examples/double-free.hca
  hcadiag shell model:sinai --jsonl")]
pub(super) struct Args {
    /// A file of statements, or - for standard input [default: the terminal, or what is piped in]
    #[arg(index = 2, value_name = "SCRIPT")]
    script: Option<PathBuf>,
    /// For programs: answer each line with one JSON object, and end with the usual document
    #[arg(long)]
    jsonl: bool,
    /// Allow poke, commands that may leave something persistent, and capabilities above their maximum
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    device: DeviceArgs,
}

pub(super) fn run(args: &Args, output: &Output) -> Outcome {
    let (target, options) =
        (&args.device.target, Options { force: args.force, ..args.device.run.options()? });
    let script = args.script.as_deref().filter(|path| *path != Path::new(STANDARD_INPUT));
    if args.jsonl {
        let mut console = jsonl::Lines::open(script.unwrap_or(Path::new(STANDARD_INPUT)))?;
        let report = shell::converse(target, &options, &mut console)?;
        drop(options);
        return output.emit_as_line(&report, &text::shell::body);
    }
    if args.script.is_none() && std::io::stdin().is_terminal() {
        let report =
            shell::converse(target, &options, &mut terminal::Terminal::new(target, output.json))?;
        drop(options);
        // Each answer has been shown.
        return output.emit(&report, &|_, _| {});
    }
    let path = script.unwrap_or(Path::new("/dev/stdin")).to_owned();
    let plan = match unless_signalled("shell", &options.cancel, || ShellPlan::load(path)) {
        Ok(plan) => plan?,
        Err(stopped) => return output.emit(&stopped, &|_, _| {}),
    };
    let report = shell::shell(target, &options, &plan);
    drop(options);
    output.emit(&report?, &text::shell::body)
}
