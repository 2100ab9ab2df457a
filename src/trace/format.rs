//! The lines of a trace file. Later versions may add events and fields; a reader passes over them.

use hw_defs::adapters::Family;
use serde::{Deserialize, Serialize};

use crate::message::{Message, Side};
use crate::observation::Command;
use crate::results::{DecodedField, IrqMode};

pub(crate) const VERSION: u32 = 1;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Line {
    /// Since the start of its run.
    pub(crate) time_us: u64,
    #[serde(flatten)]
    pub(crate) event: Event,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "event", rename_all = "lowercase")]
pub(crate) enum Event {
    /// The first line of each run.
    Start(Start),
    /// Which adapter it is, as far as that is known.
    Adapter {
        device_id: Option<u16>,
        firmware: Option<String>,
    },
    /// Written before the card sees the command, so that a trace names the one that hung the host.
    Submit {
        sequence: u64,
        opcode: u16,
    },
    Command(Exchange),
    Map {
        purpose: String,
        iova: u64,
        bytes: u64,
    },
    Unmap {
        purpose: String,
        iova: u64,
        bytes: u64,
    },
    Interrupt {
        mode: IrqMode,
        vector: u32,
        count: u64,
    },
    /// An EQE that the driver has consumed.
    #[serde(rename = "event")]
    Eqe {
        eq: u32,
        /// Of the event's type.
        name: String,
        fields: Vec<DecodedField>,
        #[serde(with = "hex")]
        eqe: Vec<u8>,
    },
    /// The last line of a run that was torn down.
    End,
    #[serde(other)]
    Unknown,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Start {
    pub(crate) version: u32,
    pub(crate) tool: String,
    pub(crate) started: String,
    pub(crate) device: String,
    pub(crate) family: String,
    pub(crate) simulated: bool,
}

/// A command that has ended or been given up; [`super::CommandRecord`] explains the fields.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Exchange {
    pub(crate) sequence: u64,
    pub(crate) opcode: u16,
    /// For people who read the file. Readers go by `opcode`.
    #[serde(default)]
    pub(crate) name: String,
    pub(crate) modifier: u16,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) input_modifier: Option<u32>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) immediate_input: Option<u64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) immediate_output: Option<u64>,
    pub(crate) status: Option<u8>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) syndrome: Option<u32>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) delivery_status: Option<u8>,
    /// A kernel log may not show it.
    pub(crate) duration_ns: Option<u64>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) noticed_late: bool,
    #[serde(with = "hex")]
    pub(crate) input: Vec<u8>,
    #[serde(with = "hex")]
    pub(crate) output: Vec<u8>,
    /// Of a kernel log, where it has only the start of that side.
    #[serde(skip)]
    pub(crate) input_cut: Option<Cut>,
    #[serde(skip)]
    pub(crate) output_cut: Option<Cut>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Cut {
    /// Unknown if the log lacks the queue entry.
    pub(crate) whole_bytes: Option<usize>,
    pub(crate) by: CutBy,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum CutBy {
    EndOfRun,
    LostLines,
    OtherDump,
    EarlyKernel,
}

impl Exchange {
    pub(crate) fn message(&self, family: Family) -> Message<'_> {
        let command = Command { family, opcode: self.opcode };
        Message { command, input: &self.input, output: &self.output }
    }

    pub(crate) fn succeeded(&self) -> bool {
        self.status == Some(0) && self.delivery_status.is_none()
    }

    /// How long firmware took to answer, where that is known.
    pub(crate) fn latency_ns(&self) -> Option<u64> {
        self.duration_ns.filter(|_| self.status.is_some() && !self.noticed_late)
    }

    pub(crate) fn cut(&self, side: Side) -> Option<Cut> {
        if side == Side::Input { self.input_cut } else { self.output_cut }
    }

    /// The gravest reason for which some of its bytes are missing.
    pub(crate) fn cut_by(&self) -> Option<CutBy> {
        self.input_cut.iter().chain(&self.output_cut).map(|cut| cut.by).min()
    }
}
