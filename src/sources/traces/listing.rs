//! Which events of a trace are listed, and how.

use std::collections::VecDeque;
use std::rc::Rc;

use super::read::Run;
use crate::message::{self, Side};
use crate::observation::Command;
use crate::results::{Severity, StepStatus, TraceEvent, TraceSummary};
use crate::trace::format::{Event, HealthState, Line};

/// A command with more bytes is decoded at once, which leaves little of them.
const MAX_HELD_BYTES: usize = 16 << 10;

/// The user's choice of events.
#[derive(Debug)]
pub(crate) struct Selection<'a> {
    /// Only the commands with one of these names or numbers, if there are any.
    pub(crate) opcodes: &'a [String],
    pub(crate) only_failed: bool,
    pub(crate) part: Part,
}

/// How many of the chosen events are listed, and from which end.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Part {
    First(u64),
    Last(u64),
}

/// An event that may yet be dropped. Decoding a command costs more than reading it, so that waits.
#[derive(Clone)]
pub(super) enum Held {
    Line { run: Rc<Run>, line: Box<Line>, names_device: bool },
    Decoded(TraceEvent),
}

impl Held {
    pub(super) fn new(run: &Rc<Run>, line: Line, names_device: bool) -> Self {
        match &line.event {
            Event::Command(it) if it.input.len() + it.output.len() > MAX_HELD_BYTES => {
                Self::Decoded(decoded(run, &line, names_device))
            }
            _ => Self::Line { run: Rc::clone(run), line: Box::new(line), names_device },
        }
    }

    pub(super) fn decode(self) -> TraceEvent {
        match self {
            Self::Line { run, line, names_device } => decoded(&run, &line, names_device),
            Self::Decoded(event) => event,
        }
    }
}

pub(super) struct Listing<'a> {
    selection: &'a Selection<'a>,
    /// The chosen opcodes in the family of the latest run.
    commands: Option<(u64, Vec<Command>)>,
    held: VecDeque<Held>,
    dropped: u64,
    filtered_out: u64,
}

impl<'a> Listing<'a> {
    pub(super) fn new(selection: &'a Selection<'a>) -> Self {
        Self { selection, commands: None, held: VecDeque::new(), dropped: 0, filtered_out: 0 }
    }

    pub(super) fn add(&mut self, run: &Rc<Run>, line: Line, names_device: bool) {
        if !self.has_opcode(run, &line.event) || self.selection.only_failed && !failed(&line.event)
        {
            self.filtered_out += 1;
            return;
        }
        match self.selection.part {
            Part::First(count) if self.held.len() as u64 >= count => self.dropped += 1,
            Part::First(_) => self.held.push_back(Held::Decoded(decoded(run, &line, names_device))),
            Part::Last(count) => {
                self.held.push_back(Held::new(run, line, names_device));
                if self.held.len() as u64 > count {
                    self.held.pop_front();
                    self.dropped += 1;
                }
            }
        }
    }

    pub(super) fn finish(self, summary: &mut TraceSummary) {
        summary.events = self.held.into_iter().map(Held::decode).collect();
        summary.filtered_out = self.filtered_out;
        match self.selection.part {
            Part::First(_) => summary.unlisted = self.dropped,
            Part::Last(_) => summary.earlier = self.dropped,
        }
    }

    fn has_opcode(&mut self, run: &Run, event: &Event) -> bool {
        let names = self.selection.opcodes;
        let Event::Command(exchange) = event else { return names.is_empty() };
        self.commands.take_if(|(number, _)| *number != run.number);
        let (_, commands) = self.commands.get_or_insert_with(|| {
            (run.number, names.iter().filter_map(|it| Command::parse(run.family, it)).collect())
        });
        names.is_empty() || commands.iter().any(|command| command.opcode == exchange.opcode)
    }
}

fn failed(event: &Event) -> bool {
    match event {
        Event::Command(exchange) => exchange.failed(),
        Event::Step(step) => step.status == Some(StepStatus::Failed),
        Event::Health(health) => health.state != HealthState::Good,
        Event::Finding(finding) => finding.severity == Severity::Error,
        Event::Failure { .. } => true,
        _ => false,
    }
}

pub(super) fn decoded(run: &Run, line: &Line, names_device: bool) -> TraceEvent {
    let exchange = match &line.event {
        Event::Command(exchange) => Some(exchange),
        _ => None,
    };
    let [input, output] = [Side::Input, Side::Output].map(|side| {
        let fields = exchange.map(|exchange| message::decode(&exchange.message(run.family), side));
        fields.into_iter().flatten().filter(|field| !field.is_zero()).collect()
    });
    let buffer = match &line.event {
        Event::Health(health) if health.state == HealthState::Error => {
            message::decode_health(run.family, &health.buffer).1
        }
        _ => Vec::new(),
    };
    TraceEvent {
        time_us: line.time_us,
        device: names_device.then(|| run.device.clone()),
        cut_short: exchange.is_some_and(|exchange| exchange.cut_by().is_some()),
        summary: line.event.describe(run.family),
        input,
        output,
        buffer,
    }
}
