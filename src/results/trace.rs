//! What `trace` reports.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{DecodedField, Finding, Latency};

/// What a trace holds.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct TraceSummary {
    /// Whether it goes on to the end of teardown; of a kernel log, whether it has every command of
    /// the driver up to its end, each whole.
    pub complete: bool,
    /// How many commands ended or were given up.
    pub commands: u64,
    /// Whether it is a kernel log, which shows no mappings or interrupts.
    #[serde(default)]
    pub kernel_log: bool,
    /// How many commands the log has only in part.
    #[serde(default)]
    pub cut_short: u64,
    /// How many DMA mappings were made.
    pub mappings: u64,
    /// How many interrupts arrived.
    pub interrupts: u64,
    /// The commands that were submitted and never heard of again.
    pub unfinished: Vec<String>,
    /// A row per opcode.
    pub opcodes: Vec<OpcodeSummary>,
    /// The events that were chosen, by default the first, in the order in which they ended.
    pub events: Vec<TraceEvent>,
    /// How many later events are counted but not listed.
    pub unlisted: u64,
    /// With `--tail`: how many earlier ones.
    #[serde(default)]
    pub earlier: u64,
    /// How many events `--opcode` and `--failed` left out.
    #[serde(default)]
    pub filtered_out: u64,
    /// How many steps ended. A kernel log has none, nor has a trace of the first release.
    #[serde(default)]
    pub steps: u64,
    /// The step that was under way where the trace breaks off.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unfinished_step: Option<String>,
    /// How many of its runs ended with an error finding, or broke off after a failure.
    #[serde(default)]
    pub failed_runs: u64,
    /// The first 16 of those.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub failed: Vec<FailedRun>,
}

/// What a trace has on record against one run.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct FailedRun {
    /// Its place in the file, counted from 1.
    pub run: u64,
    /// The device that it ran on.
    pub device: String,
    /// Its first 16 failures, in the order in which they were seen.
    pub failures: Vec<TraceFailure>,
    /// Its first 16 error findings, cause first. A trace that breaks off has none.
    pub findings: Vec<Finding>,
}

/// One failure within a run.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct TraceFailure {
    /// The step. A command of the shell or the library is sent outside any.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub step: Option<String>,
    /// The name of the command that failed, or that was running when firmware did.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub command: Option<String>,
    /// That command, decoded, if it was refused or given up.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub exchange: Option<TraceEvent>,
    /// What the card said of its health, if that was the failure.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub health: Option<TraceEvent>,
}

/// The commands of one opcode.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct OpcodeSummary {
    /// The command's name.
    pub name: String,
    /// How often it was sent.
    pub count: u64,
    /// How often it was refused or got no answer.
    pub failed: u64,
    /// Of those that were answered while the driver watched.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub latency: Option<Latency>,
}

/// One line of a trace.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct TraceEvent {
    /// Since the start of its run.
    pub time_us: u64,
    /// Whose it is, where a kernel log has several devices.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub device: Option<String>,
    /// Whether the log lacks some of the command's bytes, and so of its fields.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub cut_short: bool,
    /// What happened.
    pub summary: String,
    /// The fields of a command's input that are not zero.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub input: Vec<DecodedField>,
    /// The fields of its output that are not zero.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub output: Vec<DecodedField>,
    /// Every field of a health buffer, or word of a catastrophic error buffer.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub buffer: Vec<DecodedField>,
}
