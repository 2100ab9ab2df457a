//! `hcadiag trace`.

use std::path::PathBuf;

use hw_defs::adapters::Family;

use super::args::cancel_on_signals;
use super::info::save_card;
use super::input::Stream;
use super::{Outcome, Output};
use crate::base::{Cancel, OutputFile, UsageError, units};
use crate::export;
use crate::export::RecordedCard;
use crate::message;
use crate::render::text;
use crate::results::{Ending, Report, TraceSummary};
use crate::sources::traces::listing::{Part, Selection};
use crate::sources::traces::read::{HOW_TO_RECORD, MAX_LOG_BYTES, Reader};
use crate::sources::traces::{summary, unpack};

const NO_STEPS: &str = "The trace has no steps or findings, so it does not say whether the commands that failed did harm; --failed lists them.";

#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:
  hcadiag check model:cx4lx --trace check.jsonl
  hcadiag trace check.jsonl
  hcadiag trace fill.jsonl --events 0
  hcadiag trace fill.jsonl --opcode CREATE_MKEY --failed --tail 5
  hcadiag trace boot.log.gz --export-card my-card.toml")]
pub(super) struct Args {
    /// A file of --trace, or a kernel log made with mlx5_core.dyndbg=+p; `-` reads standard input
    file: PathBuf,
    /// List this many events; the latencies cover all of them
    #[arg(long, value_name = "N", default_value_t = 1000, value_parser = units::parse_number)]
    events: u64,
    /// List the last N events in place of the first
    #[arg(long, value_name = "N", conflicts_with = "events", value_parser = units::parse_number)]
    tail: Option<u64>,
    /// List only the commands with this name or number; it may be given again
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    opcode: Vec<String>,
    /// List only what failed: commands, steps, health readings and error findings
    #[arg(long)]
    failed: bool,
    /// Read only the commands of this device, where there are several
    #[arg(long, value_name = "DEVICE")]
    device: Option<String>,
    /// Write a card file with what the trace shows of the card, less serial numbers
    #[arg(long, value_name = "FILE")]
    export_card: Option<PathBuf>,
}

pub(super) fn run(args: &Args, output: &Output) -> Outcome {
    let (cancel, mut report) = (cancel_on_signals(), Report::begin("trace"));
    let file =
        args.export_card.as_deref().map(OutputFile::create).transpose().map_err(UsageError)?;
    let card = match (decode(args, &cancel, &mut report), cancel.signal()) {
        // The reading stopped, and the trace may well go on: nothing is known of its end.
        (_, Some(signal)) => {
            if let Some(trace) = &mut report.trace {
                (trace.unfinished, trace.unfinished_step) = (Vec::new(), None);
            }
            report.verdict.caveats.clear();
            report.conclude(Ending::Signal(signal));
            None
        }
        (card, None) => {
            let card = card?;
            report.findings.extend(card.as_deref().and_then(export::unloadable));
            report.conclude(Ending::Finished);
            card
        }
    };
    if let Some((file, path)) = file.zip(args.export_card.as_deref()) {
        save_card(file, path, card.as_deref(), &mut report);
    }
    output.emit(&report, &text::trace::body)
}

/// Fills in the report, and gives the card file if one is wanted.
fn decode(args: &Args, cancel: &Cancel, report: &mut Report) -> Result<Option<String>, UsageError> {
    let file = args.file.display();
    let unreadable = |reason: String| UsageError(format!("cannot read {file}: {reason}"));
    let content = Stream::open(&args.file, cancel)
        .and_then(|stream| unpack::unpacked(stream, MAX_LOG_BYTES))
        .map_err(|error| unreadable(error.to_string()))?;
    let reader = Reader::open(content, args.device.as_deref()).map_err(unreadable)?;
    let mut reader =
        reader.ok_or_else(|| unreadable(format!("it is no trace; {HOW_TO_RECORD}")))?;
    let mut card = args.export_card.as_ref().map(|_| RecordedCard::default());
    // A later run may be of any family.
    check_opcodes(&args.opcode, families(&reader).chain(Family::ALL))?;
    let part = args.tail.map_or(Part::First(args.events), Part::Last);
    let selection = Selection { opcodes: &args.opcode, only_failed: args.failed, part };
    let trace = summary::summarize(&mut reader, &selection, |run, event| {
        card.iter_mut().for_each(|card| card.add(run, event));
    });
    let trace = report.trace.insert(trace.map_err(unreadable)?);
    check_opcodes(&args.opcode, families(&reader))?;

    let (verdict, commands) = (&mut report.verdict, units::counted(trace.commands, "command"));
    verdict.summary = match (reader.started(), trace.cut_short) {
        (Some(started), _) => format!("{commands}, recorded at {started}"),
        (None, 0) => format!("{commands} of mlx5_core"),
        (None, cut) => format!("{commands} of mlx5_core, {cut} of them cut short"),
    };
    verdict.summary.extend(first_failure(trace));
    verdict.caveats = reader.flaws();
    verdict
        .caveats
        .extend(trace.unfinished_step.iter().map(|step| format!("It ends within step {step}.")));
    if reader.is_kernel_log() {
        let is_timed = trace.opcodes.iter().any(|opcode| opcode.latency.is_some());
        let times = if is_timed { summary::LOGGED_TIMES } else { summary::NO_LOGGED_TIMES };
        verdict.caveats.push(times.to_owned());
    } else if !trace.unfinished.is_empty() {
        let unfinished = trace.unfinished.join(", ");
        verdict.caveats.push(format!("Submitted, and never heard of again: {unfinished}."));
    }
    if !trace.kernel_log && trace.steps == 0 && trace.opcodes.iter().any(|it| it.failed > 0) {
        verdict.caveats.push(NO_STEPS.to_owned());
    }
    let card = card.map(|card| card.into_text(reader.devices.keys())).transpose();
    match reader.devices.len() {
        1 => report.device = reader.devices.into_values().next(),
        _ => report.devices = Some(reader.devices.into_values().collect()),
    }
    card.map_err(|reason| UsageError(format!("cannot make a card file of {file}: {reason}")))
}

fn families(reader: &Reader<'_>) -> impl Iterator<Item = Family> + Clone {
    reader.devices.values().filter_map(|device| Family::from_name(device.family.as_ref()?))
}

/// Refuses a name that none of these families has, in the words of the first.
fn check_opcodes(
    names: &[String],
    families: impl Iterator<Item = Family> + Clone,
) -> Result<(), UsageError> {
    for name in names {
        let mut parsed = families.clone().map(|family| message::parse_command(family, name));
        if let Some(Err(reason)) = parsed.next()
            && parsed.all(|command| command.is_err())
        {
            return Err(UsageError(format!("--opcode: {reason}")));
        }
    }
    Ok(())
}

/// The end of the verdict's sentence.
fn first_failure(trace: &TraceSummary) -> Option<String> {
    let run = trace.failed.first()?;
    let which = match (trace.failed_runs, run.run) {
        (1, 1) => "the run failed".to_owned(),
        (1, number) => format!("run {number} failed"),
        (count, number) => format!("{count} runs failed, first run {number}"),
    };
    let failure = run.failures.first();
    let parts = [
        failure.and_then(|it| Some(format!(" in step {}", it.step.as_ref()?))),
        failure.and_then(|it| Some(format!(" at {}", it.command.as_ref()?))),
        run.findings.first().map(|finding| format!(", with {}", finding.code)),
    ];
    Some(format!("; {which}{}", String::from_iter(parts.into_iter().flatten())))
}
