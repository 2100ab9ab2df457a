//! Sentences for what the mthca and mlx4 drivers tell.

use std::fmt;

use crate::observation::{HcrAbsurdity, HcrLimitation, HcrOutcome};

impl fmt::Display for HcrOutcome {
    fn fmt(&self, _: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {}
    }
}

impl fmt::Display for HcrAbsurdity {
    fn fmt(&self, _: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {}
    }
}

impl fmt::Display for HcrLimitation {
    fn fmt(&self, _: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {}
    }
}
