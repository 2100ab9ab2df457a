//! Sentences for what the mlx5 driver tells.

use std::fmt;

use crate::observation::{Mlx5Absurdity, Mlx5Limitation, Mlx5Outcome};

impl fmt::Display for Mlx5Outcome {
    fn fmt(&self, _: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {}
    }
}

impl fmt::Display for Mlx5Absurdity {
    fn fmt(&self, _: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {}
    }
}

impl fmt::Display for Mlx5Limitation {
    fn fmt(&self, _: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {}
    }
}
