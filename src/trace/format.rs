//! The lines of a trace file. Later versions may add events and fields; a reader passes over them.

use hw_defs::adapters::Family;
use serde::{Deserialize, Serialize};

use crate::message::{Message, Side};
use crate::observation::Command;
use crate::results::{DecodedField, Finding, IrqMode, StepStatus};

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
    Step(StepReport),
    Icm(IcmMapping),
    Pages(PageReport),
    Route(RouteReport),
    Health(HealthReport),
    Register(Register),
    /// Register reads past the limit of one step.
    Omitted {
        reads: u64,
    },
    /// A command or firmware has failed. In firmware's case the line before is its `health`.
    Failure {
        step: Option<String>,
        opcode: Option<u16>,
        /// The failure is that firmware refused the command.
        refused: bool,
    },
    Finding(Finding),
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

/// The start of a step, or with a `status` its end.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct StepReport {
    pub(crate) name: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) status: Option<StepStatus>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) duration_us: Option<u64>,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub(crate) detail: String,
}

/// Host memory that mthca or mlx4 firmware has accepted or given back.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct IcmMapping {
    pub(crate) action: IcmAction,
    /// Or `firmware` or `aux`, which have no ICM address.
    pub(crate) table: String,
    pub(crate) icm_address: Option<u64>,
    /// Of the first chunk.
    pub(crate) iova: u64,
    pub(crate) bytes: u64,
    /// The entries that listed it, which Linux calls chunks.
    pub(crate) chunks: u64,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum IcmAction {
    Map,
    Unmap,
}

/// A request of mlx5 firmware's for pages, or the answer to one.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct PageReport {
    pub(crate) action: PageAction,
    pub(crate) function: u16,
    pub(crate) pages: u64,
    pub(crate) held: u64,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum PageAction {
    AskedForBoot,
    AskedForInit,
    Asked,
    Offered,
    Given,
    Returned,
    /// By firmware, which had asked for them.
    Refused,
    DeniedByPolicy,
    DeniedByBudget,
    DeniedByHost,
    DeniedToOtherFunction,
    Unanswered,
}

/// Where an EQ leads. What the host does not tell is `None`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct RouteReport {
    pub(crate) change: RouteChange,
    pub(crate) eq: u32,
    /// `None` while the vector is not enabled.
    pub(crate) mode: Option<IrqMode>,
    pub(crate) vector: u32,
    pub(crate) host_irq: Option<u32>,
    pub(crate) chip: Option<String>,
    pub(crate) remapped: Option<bool>,
    /// Lists of CPUs, as the kernel writes them.
    pub(crate) affinity: Option<String>,
    pub(crate) effective_affinity: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum RouteChange {
    Created,
    /// The EQ was there before its vector was enabled.
    Enabled,
    Steered,
    /// By the kernel, which may be late to follow the steering, or by another program.
    Moved,
    Restored,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct HealthReport {
    pub(crate) state: HealthState,
    /// Where a stalled counter stands.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) counter: Option<u32>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) predates_run: bool,
    /// Of an error: the whole health buffer, or catastrophic error buffer.
    #[serde(default, with = "hex", skip_serializing_if = "Vec::is_empty")]
    pub(crate) buffer: Vec<u8>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum HealthState {
    Good,
    Error,
    Stalled,
    Gone,
}

/// One access, or with `repeats` so many more reads that gave what the last one did.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Register {
    pub(crate) access: Access,
    /// The BAR; config space has none.
    #[serde(rename = "bar")]
    pub(crate) space: Space,
    pub(crate) offset: u64,
    pub(crate) bytes: u8,
    pub(crate) value: u64,
    #[serde(default)]
    pub(crate) repeats: u64,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Access {
    Read,
    Write,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(untagged)]
pub(crate) enum Space {
    Bar(u8),
    Config,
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

    /// Whether it was refused or got no answer. Of one that a log has cut short, neither is known.
    pub(crate) fn failed(&self) -> bool {
        !self.succeeded() && (self.status.is_some() || self.output_cut.is_none())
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
