//! `hcadiag info`.

use std::path::PathBuf;

use super::args::DeviceArgs;
use super::{Outcome, Output};
use crate::harness::{self, UsageError};
use crate::output_file::OutputFile;
use crate::report::text;

#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:
  hcadiag info 0000:01:00.0
  hcadiag info model:cx6dx --json
  hcadiag info 0000:01:00.0 --export-card my-card.toml")]
pub(super) struct Args {
    /// Write a card file with which the model takes on this card's identity, less serial numbers
    #[arg(long, value_name = "FILE")]
    export_card: Option<PathBuf>,
    #[command(flatten)]
    device: DeviceArgs,
}

pub(super) fn run(args: &Args, output: &Output) -> Outcome {
    let target = &args.device.target;
    let Some(path) = &args.export_card else {
        let report = harness::info(target, &args.device.run.options()?)?;
        return output.emit(&report, &text::info::body);
    };
    let mut file = OutputFile::create(path).map_err(UsageError)?;
    let (mut report, card) = harness::export_card(target, &args.device.run.options()?)?;
    let written = card.map(|card| file.write(card.as_bytes()).and_then(|()| file.finish()));
    let path = path.display();
    report.verdict.caveats.push(match written {
        Some(Ok(())) => {
            format!("The card file is {path}; try it with `hcadiag check model:{path}`.")
        }
        Some(Err(_)) | None => format!("No card file was written, and {path} is as it was."),
    });
    if let Some(Err(reason)) = written {
        report.lose_output(&reason);
    }
    output.emit(&report, &text::info::body)
}
