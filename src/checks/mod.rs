//! Experiments on a card, written once against [`crate::driver::Adapter`].

mod bench;
pub(crate) mod bring_up;
pub(crate) mod fastreg;
pub(crate) mod irq;
pub(crate) mod mkey;
pub(crate) mod raw;

pub(crate) use bench::{Bench, Stopped};
pub use bench::{Step, StepStatus};
