//! MKeys, as every family offers them.

use std::time::Duration;

use crate::observation::{CommandFailure, KeyRefusal};

/// What sort of key to make.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum, serde::Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum KeyKind {
    /// A key that is ready for use.
    #[default]
    Plain,
    /// mlx5 only: a free, UMR-enabled key with translation space, as the kernel's key cache makes.
    Cache,
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct KeyShape {
    pub(crate) kind: KeyKind,
    /// The bytes that each key's translation list covers. Without it a plain key has no list.
    pub(crate) bytes: Option<u64>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct KeyPlan {
    /// How many keys the card says that it holds; on the older cards, with this profile.
    pub(crate) advertised: u64,
    /// How much work may be outstanding at once; at least 1.
    pub(crate) depth: usize,
    /// A key's slot in the card's table, which no two live keys share. It is below 2^24.
    pub(crate) index_of: fn(u32) -> u32,
    /// Where keys live in memory that another function gives: an estimate of what each takes.
    pub(crate) unseen_bytes_per_key: Option<u64>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum KeyWork {
    Create,
    Destroy(u32),
}

#[derive(Clone, Debug)]
pub(crate) struct KeyDone {
    pub(crate) outcome: KeyOutcome,
    /// From its doorbell until it was seen to be done, if it was watched all that time.
    pub(crate) latency: Option<Duration>,
}

#[derive(Clone, Debug)]
pub(crate) enum KeyOutcome {
    Created(u32),
    NotCreated(KeyRefusal),
    Destroyed,
    NotDestroyed(CommandFailure),
}
