//! Where a report goes.

use std::io::{self, Write};
use std::process::ExitCode;

use crate::harness::UsageError;
use crate::report::Report;
use crate::report::text::{self, Body};

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Output")]
pub(super) struct Output {
    /// Print one JSON document in place of text
    #[arg(long, global = true)]
    pub(super) json: bool,
    /// Log each command, page and DMA mapping to standard error; twice, their bytes too
    #[arg(short, long, global = true, action = clap::ArgAction::Count, conflicts_with = "quiet")]
    pub(super) verbose: u8,
    /// Print only findings and the verdict
    #[arg(short, long, global = true)]
    pub(super) quiet: bool,
}

impl Output {
    /// Prints the report, with `body` as the subcommand's own part of the text.
    pub(super) fn emit(&self, report: &Report, body: Body<'_>) -> Result<ExitCode, UsageError> {
        if self.json {
            print_json(report)?;
        } else {
            print(&text::render(report, body, self.quiet))?;
        }
        Ok(ExitCode::from(report.verdict.exit_status))
    }
}

pub(super) fn print_json(document: &impl serde::Serialize) -> Result<(), UsageError> {
    let json = serde_json::to_string_pretty(document)
        .map_err(|error| UsageError(format!("could not write JSON: {error}")))?;
    // JSON escapes only the ASCII controls, and a terminal obeys some others.
    let mut safe = String::with_capacity(json.len());
    for character in json.chars().chain(['\n']) {
        match character {
            '\u{7f}'..='\u{9f}' => safe.push_str(&format!("\\u{:04x}", u32::from(character))),
            other => safe.push(other),
        }
    }
    print(&safe)
}

/// Writes to standard output, in colour only on a terminal. A reader that has left is no error.
pub(super) fn print(text: &str) -> Result<(), UsageError> {
    let mut stdout = anstream::stdout().lock();
    match stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(UsageError(format!("could not write to standard output: {error}")))
        }
        _ => Ok(()),
    }
}
