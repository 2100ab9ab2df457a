//! What the key experiments report.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Latency;

/// What ended the making of keys.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum StoppedBy {
    /// Firmware refused.
    Firmware,
    /// `--memory`, or the host, had no more to give.
    Memory,
    /// A table of the profile is full.
    Table,
    /// The count, cycles or duration that was asked for.
    Max,
    /// A signal.
    Signal,
}

/// The keys of one run.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct KeyResult {
    /// Keys made; a refill does not count.
    pub created: u64,
    /// Those of them that were freed.
    pub destroyed: u64,
    /// Keys that were still live when the time for freeing them after a signal was up.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub left_to_reset: Option<u64>,
    /// The most that were live at once.
    pub peak_live: u64,
    /// How many the card says that it holds; on mthca and mlx4, with this profile.
    pub advertised: u64,
    /// What ended the making of keys, unless the card failed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stopped_by: Option<StoppedBy>,
    /// The status with which firmware refused a key.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub status: Option<u8>,
    /// On mlx5, the syndrome of that refusal.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub syndrome: Option<u32>,
    /// Keys that fitted again after all had been freed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub refilled: Option<u64>,
    /// `churn`: how often a key was freed and another made.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cycles: Option<u64>,
    /// Commands in flight at most.
    #[serde(default)]
    pub depth: usize,
    /// Keys made per second; in `churn`, cycles per second.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub per_second: Option<f64>,
    /// `fill`: the growth of the memory mapped, per key.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub bytes_per_key: Option<f64>,
    /// In its place, where another function gives the memory, which cannot be seen from this one:
    /// the estimate that was held against `--memory`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub estimated_bytes_per_key: Option<u64>,
    /// Of making a key, from the doorbell to its completion.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub latency: Option<Latency>,
    /// Latency and memory as the run went on, each time that the count had doubled.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub samples: Vec<KeySample>,
}

/// The state after some keys.
#[derive(Clone, Copy, Debug, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct KeySample {
    /// Keys made so far.
    pub created: u64,
    /// All memory mapped for the card by then.
    pub lent_bytes: u64,
    /// Of the keys made since the sample before.
    pub latency: Latency,
}
