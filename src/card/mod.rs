//! An open card.

#[cfg(test)]
mod adapter_tests;
mod backend;
pub(crate) mod bring_up;
mod budget;
mod commands;
mod dma;
mod effect;
mod error;
mod events;
pub(crate) mod experiment;
mod lifetime;
mod model_backend;
mod pci_backend;
mod registers;
mod steps;
mod target;
mod trial;
mod turn;

use std::sync::Arc;

use hw_defs::adapters::{Family, Product};

pub(crate) use backend::{Impact, Located};
pub(crate) use commands::Permitted;
pub use commands::Reply;
pub use dma::DmaBuffer;
pub(crate) use effect::Effect;
pub use error::{CardError, OpenError, Refusal};
pub use experiment::Experiment;
pub(crate) use registers::Space;
pub(crate) use steps::Stopped;
pub use target::{Options, Target};
pub(crate) use trial::Trial;
pub(crate) use turn::Turn;

use self::lifetime::Closing;
use self::steps::Record;
use crate::bus::Device;
use crate::driver::Adapter;
use crate::results::Report;

/// An open adapter: a function that is bound to vfio-pci, or a model.
///
/// ```
/// use hcadiag::hw_defs::mlx5::AllocPdIn;
///
/// let mut card = hcadiag::Card::open(&"model:cx4lx".parse()?, &Default::default())?;
/// card.bring_up()?;
/// println!("PD {}", card.exec(&AllocPdIn::new())?.pd());
/// assert!(card.close().passed());
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
///
/// Dropping it tears down as [`Card::close`] does, in a panic too. It has no thread of its own:
/// firmware is served while one of its methods runs, so call [`Card::serve`] through a long pause.
pub struct Card {
    pub(crate) adapter: Box<dyn Adapter>,
    pub(crate) device: Arc<Device>,
    pub(crate) product: &'static Product,
    pub(crate) options: Options,
    record: Record,
    report: Report,
    /// Declared after the device, so that the function is closed before it goes back to its
    /// driver. Only [`Card::close`] takes it.
    closing: Option<Closing>,
}

impl Card {
    /// Which driver it has, and so which commands it takes.
    pub fn family(&self) -> Family {
        self.product.family
    }
}

impl std::fmt::Debug for Card {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Card").field("product", &self.product.name).finish_non_exhaustive()
    }
}
