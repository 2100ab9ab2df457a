//! The result of a command as a whole.

use std::sync::OnceLock;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    Capability, CommandResult, Comparison, DeviceInfo, DmaResult, Fact, FastregResult, Finding,
    FleetCard, IcmMap, IrqResult, KeyResult, LogSummary, PageLedger, Placement, RegisterResult,
    ScenarioStep, Severity, ShellAnswer, SnapshotResult, Soak, Step, TraceSummary,
};

/// The version of the JSON document. Later releases only add to it.
pub(crate) const SCHEMA_VERSION: u32 = 1;
/// The exit status of a run that this host could not do.
pub(crate) const UNABLE: u8 = 3;
/// Added to the number of the signal that stopped a run, it gives the exit status.
pub(crate) const SIGNALLED: u8 = 128;

/// Set by the program. That of a program which uses the library is none of a report's business.
pub(crate) static COMMAND_LINE: OnceLock<Vec<String>> = OnceLock::new();

/// What one command found. What does not apply is absent.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Report {
    /// The version of this format.
    pub schema: u32,
    /// Where and when it ran.
    pub run: RunInfo,
    /// The device under test.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub device: Option<DeviceInfo>,
    /// Every device that the command came across.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub devices: Option<Vec<DeviceInfo>>,
    /// What was done, in order.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub steps: Vec<Step>,
    /// What was concluded, cause first.
    pub findings: Vec<Finding>,
    /// The outcome as a whole.
    pub verdict: Verdict,
    /// Firmware's limits and features.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub capabilities: Vec<Capability>,
    /// The context tables of an mthca or mlx4 card.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub icm: Option<IcmMap>,
    /// The pages that mlx5 firmware was given.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pages: Option<PageLedger>,
    /// Where the card's DMA memory lay; for `dma`, in its first bring-up.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub placement: Option<Placement>,
    /// The placements that were compared.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub dma: Option<DmaResult>,
    /// The kernel logs that were read.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub logs: Vec<LogSummary>,
    /// The interrupts that were tested.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub irq: Option<IrqResult>,
    /// The MKeys that were made.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub mkey: Option<KeyResult>,
    /// The answer to a raw command.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub command: Option<CommandResult>,
    /// A trace, decoded.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub trace: Option<TraceSummary>,
    /// Two runs, compared.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub diff: Option<Comparison>,
    /// The registrations that were made by work request.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fastreg: Option<FastregResult>,
    /// The answers of the shell, in order.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub shell: Vec<ShellAnswer>,
    /// What an mlx5 card's registers say of its temperature, its link and its module.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub sensors: Vec<Fact>,
    /// The register that was asked for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub register: Option<RegisterResult>,
    /// The state of a card that was not reset.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub snapshot: Option<SnapshotResult>,
    /// Of `report` on many results: their cards, worst first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub fleet: Vec<FleetCard>,
    /// Of a scenario: a document for each device and step that ran, in order.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub runs: Vec<Report>,
    /// Within `runs`: the step of the scenario that this document stands for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub scenario_step: Option<ScenarioStep>,
    /// Within `runs`: the statistics of all runs of that step, if it was to run more than once or
    /// expects some.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub soak: Option<Soak>,
}

/// Where and when a command ran.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct RunInfo {
    /// The program and its version.
    pub tool: String,
    /// The subcommand, such as `mkey fill`.
    #[serde(default)]
    pub command: String,
    /// For a run on a card: what follows the device on a command line that repeats it. Options
    /// that have their default value, and those that only shape the output, are left out.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub arguments: Vec<String>,
    /// The program's command line, word by word, as it was given.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub command_line: Vec<String>,
    /// The host's name.
    pub host: String,
    /// The kernel's release.
    pub kernel: String,
    /// The start, in RFC 3339.
    pub started: String,
}

/// The outcome of a command as a whole.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Verdict {
    /// The exit status: 0 clean, 1 an error was found, 3 this host could not do it, 128+N a signal.
    pub exit_status: u8,
    /// The outcome in one sentence.
    pub summary: String,
    /// What this result does not cover.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub caveats: Vec<String>,
}

/// How a command ended, apart from what it found.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Ending {
    Finished,
    /// This host could not do it.
    Unable,
    Signal(u8),
}

impl Report {
    /// An empty report of a subcommand that starts now.
    pub(crate) fn begin(command: &str) -> Self {
        let system = rustix::system::uname();
        let run = RunInfo {
            tool: concat!("hcadiag ", env!("CARGO_PKG_VERSION")).to_owned(),
            command: command.to_owned(),
            arguments: Vec::new(),
            command_line: COMMAND_LINE.get().cloned().unwrap_or_default(),
            host: system.nodename().to_string_lossy().into_owned(),
            kernel: system.release().to_string_lossy().into_owned(),
            started: format!("{:.0}", jiff::Timestamp::now()),
        };
        Self { schema: SCHEMA_VERSION, run, ..Self::default() }
    }

    /// Sets the verdict from the findings. A summary that is already there stands if all is well.
    pub(crate) fn conclude(&mut self, ending: Ending) {
        let cause = self.findings.iter().find(|finding| finding.severity == Severity::Error);
        let because = cause.map(|cause| format!(": {}", cause.code)).unwrap_or_default();
        let verdict = &mut self.verdict;
        (verdict.exit_status, verdict.summary) = match ending {
            Ending::Signal(signal) => (
                signal.saturating_add(SIGNALLED),
                format!("stopped by signal {signal}; this report is partial"),
            ),
            Ending::Unable => (UNABLE, format!("could not be done on this host{because}")),
            Ending::Finished if cause.is_some() => (1, format!("failed{because}")),
            Ending::Finished if verdict.summary.is_empty() => (0, "passed".to_owned()),
            Ending::Finished => (0, std::mem::take(&mut verdict.summary)),
        };
    }

    /// Such as `check model:cx4lx (simulated)`.
    pub(crate) fn title(&self) -> String {
        match &self.device {
            Some(device) if device.simulated => {
                format!("{} {} (simulated)", self.run.command, device.address)
            }
            Some(device) => format!("{} {}", self.run.command, device.address),
            None if self.is_simulated() => format!("{} (simulated)", self.run.command),
            None => self.run.command.clone(),
        }
    }

    /// Whether any of its devices, or of those that it compares, is a model.
    pub(crate) fn is_simulated(&self) -> bool {
        let fleet = self.fleet.iter().filter_map(|card| card.device.as_ref());
        self.device.iter().chain(self.devices.iter().flatten()).chain(fleet).any(|it| it.simulated)
            || self.diff.as_ref().is_some_and(|diff| diff.simulated)
    }

    /// Whether the command ran to its end and found no error.
    pub fn passed(&self) -> bool {
        self.verdict.exit_status == 0
    }
}
