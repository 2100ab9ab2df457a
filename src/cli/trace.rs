//! `hcadiag trace`.

use std::fs::File;
use std::io::BufReader;
use std::path::PathBuf;

use super::{Outcome, Output};
use crate::harness::UsageError;
use crate::report::{DeviceInfo, Ending, Report, text};
use crate::trace::read::Reader;
use crate::trace::summary;
use crate::units;

#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:
  hcadiag check model:cx4lx --trace check.jsonl
  hcadiag trace check.jsonl
  hcadiag trace fill.jsonl --events 0")]
pub(super) struct Args {
    /// A file that --trace has written
    file: PathBuf,
    /// List this many events; the latencies cover all of them
    #[arg(long, value_name = "N", default_value_t = 1000, value_parser = units::parse_number)]
    events: u64,
}

pub(super) fn run(args: &Args, output: &Output) -> Outcome {
    let unreadable =
        |reason: String| UsageError(format!("cannot read {}: {reason}", args.file.display()));
    let file = File::open(&args.file).map_err(|error| unreadable(error.to_string()))?;
    let mut reader = Reader::open(BufReader::new(file)).map_err(unreadable)?;
    let trace = summary::summarize(&mut reader, args.events).map_err(unreadable)?;

    let mut report = Report::begin("trace");
    let start = reader.start;
    report.verdict.summary =
        format!("{}, recorded at {}", units::counted(trace.commands, "command"), start.started);
    if !trace.complete {
        report.verdict.caveats.push(
            "The trace ends before its run did; it was read up to its last whole line.".to_owned(),
        );
    }
    if !trace.unfinished.is_empty() {
        report
            .verdict
            .caveats
            .push(format!("Submitted, and never heard of again: {}.", trace.unfinished.join(", ")));
    }
    report.device = Some(DeviceInfo {
        address: start.device,
        family: Some(start.family),
        simulated: start.simulated,
        ..DeviceInfo::default()
    });
    report.trace = Some(trace);
    report.conclude(Ending::Finished);
    output.emit(&report, &text::trace::body)
}
