//! What `snapshot` and `reg` report.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// One thing that was read.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Fact {
    /// What it is.
    pub name: String,
    /// What two sound cards of one kind would have in common.
    pub value: String,
    /// What differs from moment to moment, or from card to card.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub detail: String,
}

impl Fact {
    pub(crate) fn new(name: impl ToString, value: impl ToString) -> Self {
        Self { name: name.to_string(), value: value.to_string(), detail: String::new() }
    }

    pub(crate) fn detail(self, detail: impl ToString) -> Self {
        Self { detail: detail.to_string(), ..self }
    }
}

/// The state of a card that was not reset. The report's steps are its sources.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct SnapshotResult {
    /// What was read.
    pub facts: Vec<Fact>,
    /// The sources that exist, and could not be read or only in part.
    pub unread: Vec<UnreadSource>,
}

/// A source that could not be read.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct UnreadSource {
    /// The source.
    pub name: String,
    /// Why.
    pub reason: String,
}

/// A register of an mlx5 card.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct RegisterResult {
    /// Its name, or else its id in hex.
    pub name: String,
    /// Its id.
    pub id: u16,
    /// Whether it came through the gateway, and not the command queue.
    pub gateway: bool,
    /// Its bytes, in hex.
    pub data: String,
    /// Its fields, where its layout is known.
    pub fields: Vec<RegisterField>,
}

/// A field of a register.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct RegisterField {
    /// Its name in Linux, or in mstflint where Linux has none.
    pub name: String,
    /// A number in hex, or text in quotes, or bytes in hex.
    pub value: String,
    /// The value with its unit, or in words.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub meaning: Option<String>,
}
