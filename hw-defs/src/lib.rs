//! Layouts, opcodes and status names of Mellanox adapters and of PCI config space.
//!
//! This crate holds raw formats only: no I/O, no allocation and no policy. The drivers and the
//! models share it, and nothing else.

#![no_std]
#![forbid(unsafe_code)]

mod field;
mod open_enum;

pub mod adapters;
pub mod pci;

pub mod hcr;
pub mod infiniband;
pub mod mlx4;
pub mod mthca;

pub mod mlx5;

pub use field::{Field, Layout};
