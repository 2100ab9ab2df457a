//! What only a look at a card under its kernel driver shows.

use super::CommandFailure;

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum SnapshotFact {
    /// Firmware has refused an MKey for want of room.
    KeysExhausted(Box<KeyHolders>),
    /// Before a change of driver: the path of the snapshot, or why there is none.
    Saved { code: String, path: Result<String, String> },
}

/// Who has a function's MKeys. What could not be read is `None`.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct KeyHolders {
    /// The last refusal, and how many there were.
    pub(crate) refusal: Option<(CommandFailure, u64)>,
    /// The keys that the driver has made and not destroyed.
    pub(crate) live: Option<u64>,
    /// The memory regions of all users, and those that are known to be a process's.
    pub(crate) regions: Option<u64>,
    pub(crate) in_processes: u64,
    /// Each user's name and regions, most first.
    pub(crate) users: Vec<(String, u64)>,
    /// Not all regions are counted among the users.
    pub(crate) is_partial: bool,
    /// The free keys in the kernel's cache, and those beyond what it aims to keep.
    pub(crate) cached: Option<u64>,
    pub(crate) cache_excess: u64,
    /// The cache cannot refill itself, which shows that firmware still refuses.
    pub(crate) cache_is_starved: bool,
}
