//! Faults: the ways in which a model can be told to misbehave.

mod catalogue;
mod parse;

use std::num::NonZeroU64;
use std::time::Duration;

pub use catalogue::{FAULTS, FaultKind};
pub use parse::FaultError;

/// The faults of one run, checked against its card. The default is a healthy card.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Faults {
    pub(crate) irq_drops: Vec<IrqDrop>,
    pub(crate) irq_swaps: Vec<(u32, u32)>,
    pub(crate) irq_storm: bool,
    pub(crate) dma_dead: bool,
    pub(crate) dma_bits: Option<u32>,
    pub(crate) commands: Vec<CommandRule>,
    pub(crate) garble: Option<u64>,

    pub(crate) recurrence: Recurrence,

    // Each family's firmware acts on the rest.
    pub(crate) eqe_drop: bool,
    pub(crate) init_stuck: bool,
    pub(crate) fw_stall: bool,
    pub(crate) fw_stale: bool,
    pub(crate) asks_for_reset: bool,
    pub(crate) dma_stray: bool,
    pub(crate) dma_contiguous: bool,
    pub(crate) page_hoard: bool,
    pub(crate) page_eagain: bool,
    pub(crate) page_release: usize,
    pub(crate) mkey_limit: Option<u64>,
    pub(crate) mkey_leak: Option<NonZeroU64>,
    pub(crate) umr_error: Option<NonZeroU64>,
}

/// The faults of `every`. A start lasts from a reset by the host to the next, if the card is used.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Recurrence {
    /// Each fault as it was written, with its period.
    rules: Vec<(NonZeroU64, String)>,
    /// All faults of a start, by the set of `rules` that strike it.
    variants: Vec<Faults>,
    /// How many starts are over.
    pub(crate) starts: u64,
}

impl Faults {
    /// The same for a card that has already been started so often, which `every` counts.
    #[must_use]
    pub fn after_starts(mut self, starts: u64) -> Self {
        self.recurrence.starts = starts;
        self
    }

    /// Takes on the faults of the next start.
    pub(crate) fn recur(&mut self) {
        let recurrence = std::mem::take(&mut self.recurrence);
        let strikes =
            |(period, _): &(NonZeroU64, String)| recurrence.starts % *period == period.get() - 1;
        let set =
            recurrence.rules.iter().rfold(0, |set, rule| set << 1 | usize::from(strikes(rule)));
        if let Some(variant) = recurrence.variants.get(set) {
            self.clone_from(variant);
        }
        self.recurrence = recurrence;
    }
}

/// Which interrupts are lost.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum IrqDrop {
    All,
    Msix,
    Vector(u32),
}

/// A fault that strikes at a command: at every use, or at the `nth` alone.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct CommandRule {
    pub(crate) opcode: u16,
    pub(crate) nth: Option<NonZeroU64>,
    pub(crate) effect: Effect,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Effect {
    Command(Fate),
    Gone,
}

/// What firmware is to do with a command.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Fate {
    /// Execute it.
    Run,
    /// Execute it, this much later.
    Late(Duration),
    /// Never complete it. `go_clears` is for the go bit of a command that completes by event.
    Hang { go_clears: bool },
    /// Answer with this status, and do nothing.
    Fail { status: u8, syndrome: u32 },
    /// Record an error in the health buffer, and execute it all the same.
    Survive,
    /// Report a fatal error in the health or catastrophic buffer, and stop.
    Fatal,
}
