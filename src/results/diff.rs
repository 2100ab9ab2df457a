//! What `diff` reports.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Two JSON results or two traces, compared.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Comparison {
    /// The first file, and the device that it is of.
    pub a: String,
    /// The second.
    pub b: String,
    /// Whether either is of a model.
    pub simulated: bool,
    /// How many values differ, timing aside. Of many, the first are in `rows`.
    pub differences: u64,
    /// How many more differ, and were left out by `--ignore`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ignored: Option<u64>,
    /// The values: of results all, up to a limit; of traces those that differ and the latencies.
    pub rows: Vec<ComparedValue>,
}

/// One value of both runs.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct ComparedValue {
    /// Where it stands.
    pub name: String,
    /// In the first run, if it has it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub a: Option<String>,
    /// In the second run, if it has it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub b: Option<String>,
    /// It is a time or a rate, and so never counts as a difference.
    pub timing: bool,
    /// In how many more places the same difference stands.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub repeats: Option<u64>,
}

impl ComparedValue {
    pub(crate) fn differs(&self) -> bool {
        !self.timing && self.a != self.b
    }
}
