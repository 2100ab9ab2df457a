//! Sentences for what drivers tell as data.

mod gateway;
mod hcr;
mod mlx5;

use std::fmt;

use crate::observation::{Absurdity, Limitation, Outcome};

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Mlx5(told) => told.fmt(f),
            Self::Hcr(told) => told.fmt(f),
        }
    }
}

impl fmt::Display for Absurdity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::EmptyReply => {
                f.write_str("it succeeded and wrote nothing, although the card's DMA had worked")
            }
            Self::OutOfBounds(access) => f.write_str(access),
            Self::Mlx5(told) => told.fmt(f),
            Self::Hcr(told) => told.fmt(f),
        }
    }
}

impl fmt::Display for Limitation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NeedsStep(step) => write!(f, "this needs the step {step} first"),
            Self::UnknownStep(step) => write!(f, "this card has no step named {step}"),
            Self::NoCommandEq => f.write_str("completion by interrupt needs an EQ"),
            Self::NoInterrupt => {
                f.write_str("the function has no interrupt; use --completion poll")
            }
            Self::NoWorkRequests => f.write_str("the driver of this family posts no work requests"),
            Self::NoPageRequests => f.write_str("only mlx5 firmware asks for pages as it runs"),
            Self::OnlyOnMlx5 => f.write_str("this is for mlx5 cards only"),
            Self::NoIcmTables => {
                f.write_str("mlx5 firmware keeps its own tables, in the pages that it asks for")
            }
            Self::Overflow(overflow) => overflow.fmt(f),
            Self::Mlx5(told) => told.fmt(f),
            Self::Hcr(told) => told.fmt(f),
        }
    }
}
