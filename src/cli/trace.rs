//! `hcadiag trace`.

use std::io::BufReader;
use std::path::PathBuf;

use super::args::cancel_on_signals;
use super::input::Stream;
use super::{Outcome, Output};
use crate::harness::UsageError;
use crate::report::{DeviceInfo, Ending, Report, text};
use crate::time::Cancel;
use crate::trace::format::Start;
use crate::trace::read::Reader;
use crate::trace::summary;
use crate::units;

#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:
  hcadiag check model:cx4lx --trace check.jsonl
  hcadiag trace check.jsonl
  hcadiag trace fill.jsonl --events 0")]
pub(super) struct Args {
    /// A file that --trace has written; `-` reads standard input
    file: PathBuf,
    /// List this many events; the latencies cover all of them
    #[arg(long, value_name = "N", default_value_t = 1000, value_parser = units::parse_number)]
    events: u64,
}

pub(super) fn run(args: &Args, output: &Output) -> Outcome {
    let (cancel, mut report) = (cancel_on_signals(), Report::begin("trace"));
    let decoded = decode(args, &cancel, &mut report);
    match cancel.signal() {
        // The reading stopped, and the trace may well go on: nothing is known of its end.
        Some(signal) => {
            report.trace.iter_mut().for_each(|trace| trace.unfinished.clear());
            report.verdict.caveats.clear();
            report.conclude(Ending::Signal(signal));
        }
        None => {
            let file = args.file.display();
            decoded.map_err(|reason| UsageError(format!("cannot read {file}: {reason}")))?;
            report.conclude(Ending::Finished);
        }
    }
    output.emit(&report, &text::trace::body)
}

fn decode(args: &Args, cancel: &Cancel, report: &mut Report) -> Result<(), String> {
    let file = Stream::open(&args.file, cancel).map_err(|error| error.to_string())?;
    let mut reader = Reader::open(BufReader::new(file))?;
    let trace = report.trace.insert(summary::summarize(&mut reader, args.events)?);

    let (verdict, commands) = (&mut report.verdict, units::counted(trace.commands, "command"));
    verdict.summary = format!("{commands}, recorded at {}", reader.start.started);
    if !trace.complete {
        let caveat = "The trace ends before its run did; it was read up to its last whole line.";
        verdict.caveats.push(caveat.to_owned());
    }
    if !trace.unfinished.is_empty() {
        let unfinished = trace.unfinished.join(", ");
        verdict.caveats.push(format!("Submitted, and never heard of again: {unfinished}."));
    }
    let describe = |start: &Start| DeviceInfo {
        address: start.device.clone(),
        family: Some(start.family.clone()),
        simulated: start.simulated,
        ..DeviceInfo::default()
    };
    match reader.devices.len() {
        1 => report.device = Some(describe(&reader.start)),
        _ => report.devices = Some(reader.devices.values().map(describe).collect()),
    }
    Ok(())
}
