//! An event in words, for `trace` and for the log.

use std::time::Duration;

use hw_defs::adapters::Family;

use super::format::{CutBy, Event, Exchange};
use crate::base::units;
use crate::message::Side;
use crate::observation::{Command, Route};

impl Event {
    pub(crate) fn describe(&self, family: Family) -> String {
        match self {
            Self::Start(start) => format!("a run on {} starts", start.device),
            Self::Adapter { .. } => "the adapter is identified".to_owned(),
            Self::Submit { sequence, opcode } => {
                format!("#{sequence} {} submitted", Command { family, opcode: *opcode })
            }
            Self::Command(exchange) => exchange.describe(family),
            Self::Map { purpose, iova, bytes } => {
                format!("DMA map {iova:#x}, {} for {purpose}", units::size(*bytes))
            }
            Self::Unmap { purpose, iova, bytes } => {
                format!("DMA unmap {iova:#x}, {} of {purpose}", units::size(*bytes))
            }
            &Self::Interrupt { mode, vector, count } => {
                format!("{} on {}", units::counted(count, "interrupt"), Route { mode, vector })
            }
            Self::Eqe { eq, name, fields, .. } => {
                let set = fields.iter().filter(|field| !field.is_zero());
                let set = String::from_iter(set.map(|it| format!(" {}={}", it.name, it.value)));
                format!("event {name} on EQ {eq}{}{set}", if set.is_empty() { "" } else { ":" })
            }
            Self::End => "the run ends".to_owned(),
            Self::Unknown => "an event that this version does not know".to_owned(),
        }
    }
}

impl Exchange {
    /// Such as `#4 MANAGE_PAGES`.
    pub(crate) fn title(&self, family: Family) -> String {
        format!("#{} {}", self.sequence, Command { family, opcode: self.opcode })
    }

    /// How much of a side a kernel log has, unless that is all of it.
    pub(crate) fn describe_cut(&self, side: Side) -> Option<String> {
        let shown = if side == Side::Input { self.input.len() } else { self.output.len() };
        Some(match self.cut(side)?.whole_bytes {
            Some(whole) => format!("cut short at {shown} of {whole} bytes"),
            None => "not in the log".to_owned(),
        })
    }

    fn describe(&self, family: Family) -> String {
        let parameters = [
            ("input modifier", self.input_modifier.map(u64::from)),
            ("parameter", self.immediate_input),
            ("result", self.immediate_output),
            ("syndrome", self.syndrome.map(u64::from)),
        ];
        let parameters: String = parameters
            .iter()
            .filter_map(|(name, value)| {
                Some(format!(", {name} {:#x}", value.filter(|&value| value != 0)?))
            })
            .collect();
        let modifier = match (self.input_cut, &self.input[..]) {
            (Some(_), []) => String::new(),
            _ => format!(" modifier {:#x}", self.modifier),
        };
        let outcome = match (self.delivery_status, self.status) {
            (Some(status), _) => format!("not delivered (delivery status {status:#x})"),
            (None, Some(status)) => format!("status {status:#x}"),
            (None, None) if self.output_cut.is_some() => "status unknown".to_owned(),
            (None, None) => "no answer".to_owned(),
        };
        let took = self.duration_ns.map(|nanos| units::duration(Duration::from_nanos(nanos)));
        let within = if self.noticed_late { "in at most" } else { "in" };
        let took = took.map(|took| format!(" {within} {took}")).unwrap_or_default();
        let cuts: String = [Side::Input, Side::Output]
            .into_iter()
            .filter_map(|side| Some(format!("; {side} {}", self.describe_cut(side)?)))
            .collect();
        format!("{}{modifier}: {outcome}{took}{parameters}{cuts}", self.title(family))
    }
}

impl CutBy {
    pub(crate) fn reason(self) -> &'static str {
        match self {
            Self::EndOfRun => "no output had come when the log ended or the driver started again",
            Self::LostLines => "lines are missing from the log",
            Self::OtherDump => "the rows of two dumps at once cannot be told apart",
            Self::EarlyKernel => "this early kernel leaves out a dump's last mailboxes",
        }
    }
}
