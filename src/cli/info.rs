//! `hcadiag info`.

use std::path::{Path, PathBuf};

use super::args::DeviceArgs;
use super::{Outcome, Output};
use crate::base::{OutputFile, UsageError};
use crate::diagnosis::{self, for_shell};
use crate::experiments;
use crate::export;
use crate::render::text;
use crate::results::Report;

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
    let body: text::Body<'_> = &|page, report| text::info::body(page, report, output.verbose > 0);
    let Some(path) = &args.export_card else {
        let report = experiments::info(target, &args.device.run.options()?)?;
        return output.emit(&report, body);
    };
    let file = OutputFile::create(path).map_err(UsageError)?;
    let (mut report, card) = export::export_card(target, &args.device.run.options()?)?;
    save_card(file, path, card.as_deref(), &mut report);
    output.emit(&report, body)
}

/// Writes the file of `--export-card`, if there is a card, and says so in a concluded report.
pub(super) fn save_card(
    mut file: OutputFile,
    path: &Path,
    card: Option<&str>,
    report: &mut Report,
) {
    let written = card.map(|card| file.write(card.as_bytes()).and_then(|()| file.finish()));
    let path = path.display().to_string();
    // It would be taken for the name of a built-in card.
    let is_bare = !path.contains(['.', '/']);
    report.verdict.caveats.push(match written {
        Some(Ok(())) => {
            let model = format!("model:{}{path}", if is_bare { "./" } else { "" });
            format!("The card file is {path}; try it with `hcadiag check {}`.", for_shell([model]))
        }
        Some(Err(_)) | None => format!("No card file was written, and {path} is as it was."),
    });
    if let Some(Err(reason)) = written {
        diagnosis::lose_output(report, &reason);
    }
}
