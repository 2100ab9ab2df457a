//! The record of what passed between the host and the card: in the log, and in a trace file.

mod describe;
mod file;
pub(crate) mod format;
mod kept;
mod outcome;
mod refusals;
mod registers;
mod resources;
mod timings;

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::{Duration, Instant};

use hw_defs::adapters::Family;
use parking_lot::Mutex;

pub use file::TraceFile;
pub(crate) use kept::KeptEvent;
pub(crate) use timings::CommandTimings;

use crate::base::units;
use crate::message;
use crate::observation::{Command, Route};
use format::{Event, Exchange, IcmMapping, Line, Start};
use kept::Kept;

/// A command, reported when it has ended or been given up.
pub(crate) struct CommandRecord<'a> {
    /// From [`Trace::submit`] when it was submitted, since commands end in any order.
    pub(crate) sequence: u64,
    pub(crate) command: Command,
    pub(crate) modifier: u16,
    /// The older cards: the input modifier.
    pub(crate) input_modifier: Option<u32>,
    /// The older cards: the input and output parameters, where they are no mailbox's address.
    pub(crate) immediate_input: Option<u64>,
    pub(crate) immediate_output: Option<u64>,
    /// The whole message on mlx5; the part of the mailbox in use on the older cards.
    pub(crate) input: &'a [u8],
    pub(crate) output: &'a [u8],
    /// `None` if it never completed.
    pub(crate) status: Option<u8>,
    pub(crate) syndrome: Option<u32>,
    /// On mlx5: not zero if the command never reached firmware.
    pub(crate) delivery_status: Option<u8>,
    /// From its doorbell until it was seen to have ended.
    pub(crate) duration: Duration,
    /// The driver was waiting for something else then, so firmware took `duration` at most.
    pub(crate) noticed_late: bool,
}

/// Where the commands, mappings and interrupts of one run are reported.
pub(crate) struct Trace {
    family: Family,
    file: Option<TraceFile>,
    pub(crate) timings: Option<CommandTimings>,
    started: Instant,
    sequence: AtomicU64,
    pub(crate) refusals: Mutex<refusals::Refusals>,
    keeps_events: AtomicBool,
    kept: Mutex<Kept>,
    /// What has been reported as mapped, by table and ICM address.
    icm: Mutex<BTreeMap<(String, Option<u64>), IcmMapping>>,
    watches_registers: AtomicBool,
    polling: Mutex<registers::Polling>,
}

impl Trace {
    /// A trace that goes to the log alone.
    pub(crate) fn new(family: Family) -> Self {
        Self {
            family,
            file: None,
            timings: None,
            started: Instant::now(),
            sequence: AtomicU64::new(0),
            keeps_events: AtomicBool::new(false),
            kept: Mutex::default(),
            refusals: Mutex::default(),
            icm: Mutex::default(),
            watches_registers: AtomicBool::new(false),
            polling: Mutex::default(),
        }
    }

    /// A trace that goes to a file too.
    pub(crate) fn to_file(family: Family, file: TraceFile, start: Start) -> Self {
        file.write(&Line { time_us: 0, event: Event::Start(start) });
        let mut trace = Self::new(family);
        trace.file = Some(file);
        trace.watch_registers();
        trace
    }

    /// Whether anyone listens. A hot path asks before it gathers a record.
    #[inline]
    pub(crate) fn is_active(&self) -> bool {
        self.file.is_some() || log::log_enabled!(log::Level::Debug)
    }

    /// Numbers a command in the order of submission. The card must not have seen it yet.
    #[inline]
    pub(crate) fn submit(&self, opcode: u16) -> u64 {
        // One thread at a time drives a card, so this needs no locked instruction.
        let sequence = self.sequence.load(Ordering::Relaxed);
        self.sequence.store(sequence + 1, Ordering::Relaxed);
        if self.file.is_some() {
            self.watches_registers.store(false, Ordering::Relaxed);
            self.write(Event::Submit { sequence, opcode });
        }
        sequence
    }

    /// Counts the latency of a command that firmware has answered, if it is known and wanted.
    #[inline]
    pub(crate) fn answered(&self, opcode: u16, latency: impl FnOnce() -> Option<Duration>) {
        if let Some(timings) = &self.timings
            && let Some(latency) = latency()
        {
            timings.record(self.family, opcode, latency);
        }
    }

    /// A command that was refused is reported even where nobody listens.
    pub(crate) fn command(&self, record: &CommandRecord<'_>) {
        if record.status.is_some_and(|status| status != 0) {
            self.refusals.lock().keep(crate::message::RawCommand {
                opcode: record.command.opcode,
                modifier: record.modifier,
                input_modifier: record.input_modifier.unwrap_or(0),
                immediate: record.immediate_input.unwrap_or(0),
                input: record.input.to_vec(),
                output_bytes: record.output.len(),
            });
        }
        self.report(|| {
            Event::Command(Exchange {
                sequence: record.sequence,
                opcode: record.command.opcode,
                name: record.command.to_string(),
                modifier: record.modifier,
                input_modifier: record.input_modifier,
                immediate_input: record.immediate_input,
                immediate_output: record.immediate_output,
                status: record.status,
                syndrome: record.syndrome,
                delivery_status: record.delivery_status.filter(|&status| status != 0),
                duration_ns: Some(u64::try_from(record.duration.as_nanos()).unwrap_or(u64::MAX)),
                noticed_late: record.noticed_late,
                input: record.input.to_vec(),
                output: record.output.to_vec(),
                input_cut: None,
                output_cut: None,
            })
        });
        log::trace!("  in  {}", hex::encode(record.input));
        log::trace!("  out {}", hex::encode(record.output));
    }

    /// Records what a card file needs and no command shows.
    pub(crate) fn identify(&self, device_id: u16, firmware: impl FnOnce() -> Option<String>) {
        self.record(|| Event::Adapter { device_id: Some(device_id), firmware: firmware() });
    }

    pub(crate) fn mapped(&self, purpose: &str, iova: u64, bytes: u64) {
        self.report(|| Event::Map { purpose: purpose.to_owned(), iova, bytes });
    }

    pub(crate) fn unmapped(&self, purpose: &str, iova: u64, bytes: u64) {
        self.report(|| Event::Unmap { purpose: purpose.to_owned(), iova, bytes });
    }

    pub(crate) fn interrupt(&self, Route { mode, vector }: Route, count: u64) {
        self.report(|| Event::Interrupt { mode, vector, count });
    }

    /// Reports an EQE that a driver consumes.
    #[inline]
    pub(crate) fn event(&self, eq: u32, eqe: &[u8]) {
        if self.is_active() || self.keeps_events.load(Ordering::Relaxed) {
            self.decode_event(eq, eqe);
        }
    }

    #[cold]
    fn decode_event(&self, eq: u32, eqe: &[u8]) {
        let (name, fields) = message::decode_eqe(self.family, eqe);
        if self.keeps_events.load(Ordering::Relaxed) {
            self.kept.lock().push(KeptEvent { eq, name: name.clone(), fields: fields.clone() });
        }
        self.report(|| Event::Eqe { eq, name, fields, eqe: eqe.to_vec() });
    }

    /// From now on the newest events are kept for [`Trace::take_events`].
    pub(crate) fn keep_events(&self) {
        self.keeps_events.store(true, Ordering::Relaxed);
    }

    /// The events since it was last asked, oldest first, and how many still older ones were dropped.
    pub(crate) fn take_events(&self) -> (Vec<KeptEvent>, u64) {
        self.kept.lock().take()
    }

    /// To the log and the file.
    fn report(&self, event: impl FnOnce() -> Event) {
        if self.is_active() {
            let event = event();
            log::debug!("{}", event.describe(self.family));
            self.write(event);
        }
    }

    /// To the file alone.
    fn record(&self, event: impl FnOnce() -> Event) {
        if self.file.is_some() {
            self.write(event());
        }
    }

    fn write(&self, event: Event) {
        let folded = self.polling.lock().before(&event);
        folded.into_iter().chain([event]).for_each(|event| self.write_line(event));
    }

    fn write_line(&self, event: Event) {
        if let Some(file) = &self.file {
            file.write(&Line { time_us: units::micros(self.started.elapsed()), event });
        }
    }
}

impl Drop for Trace {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            self.write(Event::End);
        }
    }
}
