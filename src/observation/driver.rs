//! What a driver tells, as data. `diagnosis/words` puts it into sentences.

use hw_defs::Overflow;

use super::{HcrAbsurdity, HcrLimitation, HcrOutcome, Mlx5Absurdity, Mlx5Limitation, Mlx5Outcome};

/// What a step of bring-up or teardown has learned or done.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Outcome {
    Mlx5(Mlx5Outcome),
    Hcr(HcrOutcome),
}

/// Something that the card said, and that cannot be right.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Absurdity {
    /// A command succeeded with no output, on a card whose DMA has been seen to work.
    EmptyReply,
    /// A figure of the card's led outside a BAR or a buffer, as the bus describes it.
    OutOfBounds(String),
    Mlx5(Mlx5Absurdity),
    Hcr(HcrAbsurdity),
}

/// Why the driver will not do something on this function.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Limitation {
    /// It needs this step of bring-up first.
    NeedsStep(&'static str),
    UnknownStep(&'static str),
    /// Commands can complete by interrupt only once an EQ takes their events.
    NoCommandEq,
    NoInterrupt,
    NoWorkRequests,
    NoPageRequests,
    OnlyOnMlx5,
    NoIcmTables,
    Overflow(Overflow),
    Mlx5(Mlx5Limitation),
    Hcr(HcrLimitation),
}

impl From<Mlx5Outcome> for Outcome {
    fn from(told: Mlx5Outcome) -> Self {
        Self::Mlx5(told)
    }
}

impl From<HcrOutcome> for Outcome {
    fn from(told: HcrOutcome) -> Self {
        Self::Hcr(told)
    }
}
