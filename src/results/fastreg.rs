//! What `mkey fastreg` reports.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// What a registration waits for before it changes the key.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    JsonSchema,
    clap::ValueEnum,
)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Fence {
    /// Nothing, and on a card that asks for a fence the next request does not wait for it either.
    None,
    /// The small fence, which Linux also puts on the request after a registration.
    Small,
    /// Strong ordering behind all earlier requests.
    Strong,
}

impl std::fmt::Display for Fence {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.pad(match self {
            Self::None => "none",
            Self::Small => "small",
            Self::Strong => "strong",
        })
    }
}

/// What `mkey fastreg` got done.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct FastregResult {
    /// The cycles that went through to the key's invalidation.
    pub cycles: u64,
    /// The work requests that succeeded.
    pub work_requests: u64,
    /// The fence on each registration.
    pub fence: Fence,
    /// The fence that the card asks for.
    pub advised_fence: Fence,
    /// Whether a QP of this card can write to itself.
    pub loopback: bool,
    /// The writes whose bytes were found in the right place.
    pub writes_verified: u64,
    /// The cycle that failed, counted from 1.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub failed_cycle: Option<u64>,
    /// Cycles a second.
    pub per_second: f64,
}
