//! What `shell` reports.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::Finding;

/// The answer to one line.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct ShellAnswer {
    /// The line's number, from 1.
    pub line: u64,
    /// The line, in the final document.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub statement: String,
    /// Whether it was carried out, was not refused, and met its `expect`.
    pub ok: bool,
    /// Firmware's status; 0 is success.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub status: Option<u8>,
    /// On mlx5, the syndrome of a refusal.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub syndrome: Option<u32>,
    /// What it gave, by name: numbers up to 64 bits, and hex strings beyond.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fields: Option<Map<String, Value>>,
    /// Of `repeat`: the commands that succeeded.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub count: Option<u64>,
    /// Whether the answer is what its `expect` says. A refusal may be.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub expected: Option<bool>,
    /// How long the command took; of `repeat`, all of them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub duration_ns: Option<u64>,
    /// What was wrong, other than a refusal.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    /// Lines for people, such as the steps of `up` or the text of `help`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub text: Vec<String>,
    /// Of `events`: each with its `eq`, its `type` and its fields.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub events: Option<Vec<Map<String, Value>>>,
    /// Failures of the card or the host, in this line or since the last.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub findings: Vec<Finding>,
}
