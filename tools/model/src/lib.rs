//! Device models of Mellanox adapters.
//!
//! A model is a PCI function: a driver reaches it through config space, BARs, DMA and interrupts
//! alone. A [`Card`] says which adapter it is, [`Faults`] say how it misbehaves, and whatever the
//! driver does that silicon would punish is a [`Violation`]. A [`Model`] runs in this process; a
//! [`Server`] offers one over vfio-user.

// The tests' drivers read fields as plain numbers, to check the typed accessors independently.
#![cfg_attr(not(test), warn(clippy::cast_possible_truncation))]

pub mod card;
mod config_space;
mod copy;
mod device;
pub mod document;
mod family;
mod fault;
mod firmware;
mod garble;
mod hardware;
mod hcr;
mod integer;
mod interrupts;
mod memory;
mod mlx4;
mod mlx5;
mod model;
mod mthca;
mod number;
mod ranges;
mod scheduler;
mod server;
#[cfg(test)]
mod testing;
#[cfg(test)]
mod tests;
mod violation;

pub use card::Card;
pub use card::file::CardError;
pub use fault::{FAULTS, FaultError, FaultKind, Faults};
pub use interrupts::IrqMode;
pub use model::{Model, StartError};
pub use server::{ServeError, Server};
pub use violation::{Violation, ViolationKind, Violations};
