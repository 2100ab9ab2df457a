//! `--export-card`.

use std::path::{Path, PathBuf};

use super::{Outcome, Output};
use crate::base::quoting::for_shell;
use crate::base::{OutputFile, UsageError};
use crate::card::{Options, Target};
use crate::diagnosis;
use crate::export;
use crate::render::text;
use crate::results::Report;

#[derive(Debug, clap::Args)]
pub(super) struct ExportArgs {
    /// Write a card file with which the model takes on this card's identity, less serial numbers
    #[arg(long, value_name = "FILE")]
    export_card: Option<PathBuf>,
}

pub(super) fn export(target: &Target, options: Options, path: &Path, output: &Output) -> Outcome {
    let file = OutputFile::create(path).map_err(UsageError)?;
    let (mut report, card) = export::export_card(target, &options)?;
    drop(options);
    save_card(file, path, card.as_deref(), &mut report);
    output.emit(&report, &|page, report| text::experiment(page, report, output.verbose > 0))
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
