//! A trace, decoded.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use super::failures::Failures;
use super::listing::{Listing, Selection};
use super::read::{Reader, Run};
use crate::observation::Command;
use crate::results::{Latencies, OpcodeSummary, TraceSummary};
use crate::trace::format::{CutBy, Event};

pub(crate) const LOGGED_TIMES: &str = "A time in a kernel log runs from the doorbell to the dump of the output, so it includes the driver's polling and printing.";
pub(crate) const NO_LOGGED_TIMES: &str = "The log has no stamps of the kernel's own clock, so it gives no times; plain `dmesg` has them.";
/// Each costs a histogram. No family has so many opcodes.
const MAX_OPCODES: usize = 1024;
/// No card has so many commands in flight.
const MAX_UNFINISHED: usize = 1024;

/// Reads the whole trace, and lists the selected events. `watch` sees every event.
pub(crate) fn summarize(
    reader: &mut Reader<'_>,
    selection: &Selection<'_>,
    mut watch: impl FnMut(&Rc<Run>, &Event),
) -> Result<TraceSummary, String> {
    let mut summary = TraceSummary { kernel_log: reader.is_kernel_log(), ..<_>::default() };
    let mut opcodes: BTreeMap<String, (u64, u64, Latencies)> = BTreeMap::new();
    let mut unfinished = BTreeMap::new();
    let (mut listing, mut failures) = (Listing::new(selection), Failures::default());
    while let Some((run, line)) = reader.next_line()? {
        watch(&run, &line.event);
        failures.add(&run, &line);
        let family = run.family;
        match &line.event {
            Event::Submit { sequence, opcode } => {
                if unfinished.len() < MAX_UNFINISHED {
                    unfinished.insert(*sequence, Command { family, opcode: *opcode });
                }
                continue;
            }
            Event::Command(exchange) => {
                summary.commands += 1;
                summary.cut_short += u64::from(exchange.cut_by().is_some());
                unfinished.remove(&exchange.sequence);
                if exchange.cut_by() == Some(CutBy::EndOfRun)
                    && summary.unfinished.len() < MAX_UNFINISHED
                {
                    summary.unfinished.push(reader.qualified(&run, exchange.title(family)));
                }
                if opcodes.len() >= MAX_OPCODES {
                    return Err(format!(
                        "it has more than {MAX_OPCODES} different opcodes, so it is no card's"
                    ));
                }
                let (count, failed, latencies) = opcodes
                    .entry(Command { family, opcode: exchange.opcode }.to_string())
                    .or_default();
                *count += 1;
                *failed += u64::from(exchange.failed());
                if let Some(nanos) = exchange.latency_ns() {
                    latencies.record(Duration::from_nanos(nanos));
                }
            }
            Event::Adapter { .. } => continue,
            Event::Step(step) if step.status.is_none() => continue,
            Event::Step(_) => summary.steps += 1,
            Event::Map { .. } => summary.mappings += 1,
            Event::Interrupt { count, .. } => {
                summary.interrupts = summary.interrupts.saturating_add(*count)
            }
            _ => {}
        }
        listing.add(&run, line, summary.kernel_log && reader.devices.len() > 1);
    }
    listing.finish(&mut summary);
    failures.finish(&mut summary);
    summary.complete = reader.flaws().is_empty();
    let unfinished = unfinished.into_iter();
    summary
        .unfinished
        .extend(unfinished.map(|(sequence, command)| format!("#{sequence} {command}")));
    let row = |(name, (count, failed, latencies)): (_, (_, _, Latencies))| OpcodeSummary {
        name,
        count,
        failed,
        latency: latencies.summary(),
    };
    summary.opcodes = opcodes.into_iter().map(row).collect();
    Ok(summary)
}
