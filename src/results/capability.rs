//! What firmware says that it can do.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// One limit or feature that firmware reports.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Capability {
    /// Its name in Linux, in lower case.
    pub name: String,
    /// The value in force.
    pub current: u64,
    /// The most that a driver may ask for, where firmware tells the two apart.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub maximum: Option<u64>,
    /// What `--cap` or the shell's `cap` asked for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub asked: Option<u64>,
}
