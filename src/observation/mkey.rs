//! Observations of memory keys.

use super::CommandFailure;

/// Which limit kept a key from being made.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum KeyRefusal {
    /// Firmware refused, although it had all the memory that it asked for.
    Firmware(CommandFailure),
    /// The budget had no more to lend. On mlx5 firmware is told so, and then refuses.
    Budget(Option<CommandFailure>),
    /// The host had no more to lend, for this reason.
    HostMemory(String, Option<CommandFailure>),
    /// A table of the profile is full.
    TableFull(FullTable),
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

/// What making and freeing keys has shown.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum KeyEvent {
    /// A key was refused with `live` keys held. `sought` if finding the limit was the question.
    Limit { refusal: KeyRefusal, live: u64, advertised: u64, lent: u64, budget: u64, sought: bool },
    /// With every key freed, only `refilled` fit where `reached` had fitted before.
    Leak { refusal: KeyRefusal, reached: u64, refilled: u64, created: u64, destroyed: u64 },
    /// Firmware said that it had run out, and then made the next key.
    Relented { failure: CommandFailure, live: u64 },
    /// A new key has the table slot of one that is still live.
    Duplicate { key: u32, live: u64 },
    /// Fewer keys fit than the user expects.
    TooFew { created: u64, expected: u64 },
    /// The card borrowed ever more memory for the same number of keys.
    MemoryGrew { before: u64, after: u64, live: u64, cycles: u64 },
}
