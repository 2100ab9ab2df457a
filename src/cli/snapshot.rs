//! `hcadiag snapshot`.

use std::path::PathBuf;
use std::time::Duration;

use super::args::cancel_on_signals;
use super::{Outcome, Output};
use crate::base::quoting::for_shell;
use crate::base::{OutputFile, UsageError, units};
use crate::card::{Options, Target};
use crate::diagnosis;
use crate::experiments;
use crate::render::text;
use crate::snapshot::archive;

#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:
  hcadiag snapshot 0000:01:00.0
  hcadiag snapshot 0000:01:00.0 --gateway --output snapshot.tar.gz
  hcadiag snapshot model:cx4lx --fault fw-fatal=INIT_HCA")]
pub(super) struct Args {
    /// A PCI address (0000:01:00.0 or 01:00.0), model:CARD or model:FILE.toml
    #[arg(value_name = "DEVICE")]
    target: Target,
    /// Keep it in this archive, for `explain` and `diff` or for a ticket
    #[arg(long = "output", short = 'o', value_name = "FILE.tar.gz")]
    archive: Option<PathBuf>,
    /// mlx5: also read through the gateway, which writes to config space
    #[arg(long)]
    gateway: bool,
    /// The deadline of each source [default: 10s]
    #[arg(long, value_name = "DURATION", value_parser = units::parse_duration)]
    timeout: Option<Duration>,
    /// Give a model a fault; may be repeated (see `hcadiag model list`)
    #[arg(long = "fault", value_name = "NAME[=ARG]")]
    faults: Vec<String>,
}

pub(super) fn run(args: &Args, output: &Output) -> Outcome {
    let file = args.archive.as_deref().map(OutputFile::create).transpose().map_err(UsageError)?;
    let (timeout, gateway, faults) = (args.timeout, args.gateway, args.faults.clone());
    let options =
        Options { timeout, gateway, faults, cancel: cancel_on_signals(), ..Options::default() };
    let (snapshot, mut report) = experiments::snapshot::take(&args.target, &options)?;
    if let (Some(mut file), Some(path), Some(snapshot)) = (file, &args.archive, snapshot) {
        let packed = archive::pack(&snapshot, &report).map_err(|error| error.to_string());
        match packed.and_then(|bytes| file.write(&bytes)).and_then(|()| file.finish()) {
            Ok(()) => report.verdict.caveats.extend([
                format!("It is saved; `hcadiag explain {}` shows it again.", for_shell([path.to_string_lossy()])),
                "The archive names this host, and has the card's serial number, the names of processes, and the whole kernel log with any addresses in it.".to_owned(),
            ]),
            Err(reason) => diagnosis::lose_output(&mut report, &reason),
        }
    }
    if args.archive.is_none() && report.snapshot.is_some() && !report.passed() {
        report.verdict.caveats.push(
            "Nothing was saved. Run it again with --output before a power cycle or a command that opens the card, as both destroy this state.".to_owned(),
        );
    }
    output.emit(&report, &text::snapshot::body)
}
