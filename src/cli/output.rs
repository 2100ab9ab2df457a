//! Where a report goes.

use std::borrow::Cow;
use std::cell::RefCell;
use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use crate::base::units::printable;
use crate::base::{OutputFile, UsageError};
use crate::diagnosis;
use crate::render::text::{self, Body};
use crate::render::{html, junit};
use crate::results::Report;

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Output")]
pub(super) struct Output {
    /// Print one JSON document in place of text
    #[arg(long, global = true)]
    pub(super) json: bool,
    /// Log each command, mapping, page request and interrupt route to standard error; twice, their bytes too
    #[arg(short, long, global = true, action = clap::ArgAction::Count)]
    pub(super) verbose: u8,
    /// Print only findings and the verdict, and the reply of `cmd`
    #[arg(short, long, global = true)]
    pub(super) quiet: bool,
    /// Also write the report as JUnit XML
    #[arg(long, global = true, value_name = "FILE")]
    junit: Option<PathBuf>,
    /// Also write the report as one self-contained web page
    #[arg(long, global = true, value_name = "FILE")]
    html: Option<PathBuf>,
    #[arg(skip)]
    files: RefCell<Vec<(Format, OutputFile)>>,
}

#[derive(Clone, Copy, Debug)]
enum Format {
    Junit,
    Html,
}

impl Output {
    /// Finds a file that cannot be written, before anything runs.
    pub(super) fn open_files(&self) -> Result<(), UsageError> {
        for (format, path) in [(Format::Junit, &self.junit), (Format::Html, &self.html)] {
            let file = path.as_deref().map(OutputFile::create).transpose().map_err(UsageError)?;
            self.files.borrow_mut().extend(file.map(|file| (format, file)));
        }
        Ok(())
    }

    /// For a subcommand that makes no report.
    pub(super) fn refuse_files(&self) -> Result<(), UsageError> {
        match self.junit.is_some() || self.html.is_some() {
            true => {
                Err(UsageError("this subcommand makes no report for --junit or --html".to_owned()))
            }
            false => Ok(()),
        }
    }

    /// Writes the files and prints the report, with `body` as the subcommand's own part of the text.
    pub(super) fn emit(&self, report: &Report, body: Body<'_>) -> Result<ExitCode, UsageError> {
        self.emit_by(report, body, |report| match self.json {
            true => print_json(report),
            false => print(&text::render(report, body, self.quiet)),
        })
    }

    /// The same, with the JSON document on one line.
    pub(super) fn emit_as_line(
        &self,
        report: &Report,
        body: Body<'_>,
    ) -> Result<ExitCode, UsageError> {
        self.emit_by(report, body, |report| print_serialized(serde_json::to_string(report)))
    }

    fn emit_by(
        &self,
        report: &Report,
        body: Body<'_>,
        print: impl FnOnce(&Report) -> Result<(), UsageError>,
    ) -> Result<ExitCode, UsageError> {
        let mut report = Cow::Borrowed(report);
        for (format, mut file) in self.files.take() {
            let content = match format {
                Format::Junit => junit::render(&report),
                Format::Html => {
                    Ok(html::render(&report, &text::plain(&text::render(&report, body, false))))
                }
            };
            if let Err(reason) = content
                .and_then(|content| file.write(content.as_bytes()))
                .and_then(|()| file.finish())
            {
                diagnosis::lose_output(report.to_mut(), &reason);
            }
        }
        // It is no wrong usage, whose exit status says that the device was not touched.
        if let Err(UsageError(reason)) = print(&report) {
            tell(&format!("error: {reason}"));
            diagnosis::lose_output(report.to_mut(), &reason);
        }
        Ok(ExitCode::from(report.verdict.exit_status))
    }
}

pub(super) fn print_json(document: &impl serde::Serialize) -> Result<(), UsageError> {
    print_serialized(serde_json::to_string_pretty(document))
}

fn print_serialized(json: serde_json::Result<String>) -> Result<(), UsageError> {
    print(&safe_json(&json.map_err(|error| UsageError(format!("could not write JSON: {error}")))?))
}

/// With a line end. JSON escapes only the ASCII controls, and a terminal obeys some others.
pub(super) fn safe_json(json: &str) -> String {
    let mut safe = String::with_capacity(json.len() + 1);
    for character in json.chars().chain(['\n']) {
        match character {
            '\u{7f}'..='\u{9f}' => safe.push_str(&format!("\\u{:04x}", u32::from(character))),
            other => safe.push(other),
        }
    }
    safe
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

/// Writes a line to standard error.
pub(super) fn tell(line: &str) {
    // With standard error closed there is nobody left to tell.
    let _ = writeln!(io::stderr(), "{}", printable(line));
}
