//! Observations of MKeys.

use super::CommandFailure;

/// Which limit kept a key from being made.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum KeyRefusal {
    /// Firmware refused, although it had all the memory that it asked this driver for.
    Firmware(CommandFailure),
    /// The budget had no more to give. On mlx5 firmware is told so, and then refuses.
    Budget(Option<CommandFailure>),
    /// The host had no more to give, for this reason.
    HostMemory(String, Option<CommandFailure>),
    /// Firmware was denied pages earlier, and has refused this key without asking for any again.
    AfterDenial(CommandFailure),
    /// Keys take another function's memory, and by an estimate of so many bytes each, one more
    /// could take more of it than the budget.
    Estimate(u64),
    /// A table of the profile is full.
    TableFull(FullTable),
}

impl KeyRefusal {
    /// Whether something has run out. Firmware's other refusals are failures.
    pub(crate) fn is_limit(&self) -> bool {
        !matches!(self, Self::Firmware(failure) if !failure.is_exhaustion())
    }
}

/// A context table with no room for another key.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct FullTable {
    pub(crate) name: &'static str,
    pub(crate) entries: u64,
    /// The most entries that the card takes, with the other tables as they are.
    pub(crate) most: u64,
    /// Of the translation table: the entries with which every key could have its list.
    pub(crate) enough: Option<u64>,
}

/// The memory behind a card's keys.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct KeyMemory {
    pub(crate) mapped: u64,
    pub(crate) budget: u64,
    /// Another function gives it, so nothing of it can be seen from this one.
    pub(crate) is_unseen: bool,
}

/// What making and freeing keys has shown.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum KeyEvent {
    /// A key was refused with `live` keys held. `sought` if finding the limit was the question.
    Limit { refusal: KeyRefusal, live: u64, advertised: u64, memory: KeyMemory, sought: bool },
    /// With every key freed, only `refilled` fit where `reached` had fitted before.
    Leak {
        refusal: KeyRefusal,
        reached: u64,
        refilled: u64,
        created: u64,
        destroyed: u64,
        memory: KeyMemory,
    },
    /// After a churn only `fitted` keys fit, twice, of those that the card advertises.
    BelowAdvertised { fitted: u64, advertised: u64, cycles: u64 },
    /// Churn ended early, since a leak could by then have taken the budget of another function's memory.
    CutShort { cycles: u64, bytes_per_key: u64, budget: u64 },
    /// Firmware said that it had run out, and then made the next key, with `depth` in flight.
    Relented { failure: CommandFailure, live: u64, depth: usize },
    /// A new key has the table slot of one that is still live.
    Duplicate { key: u32, live: u64, depth: usize },
    /// Fewer keys fit than the user expects.
    TooFew { created: u64, expected: u64 },
    /// The card took ever more memory for the same number of keys.
    MemoryGrew { before: u64, after: u64, live: u64, cycles: u64 },
}
