//! Layouts, opcodes and status names of Mellanox adapters and of PCI config space.
//!
//! This crate holds raw formats only: no I/O, no allocation and no policy. The drivers and the
//! models share it, and nothing else.
//!
//! Each layout is a [`Structure`] with typed accessors, and a module of [`Field`] constants that
//! give the same fields as data. Each input of a command is bound to its reply by [`Command`].
//!
//! ```
//! use hw_defs::Command;
//! use hw_defs::mlx5::{AllocPdIn, AllocPdOut, CreateMkeyIn};
//!
//! fn exec<C: Command>(_: &C) -> C::Output {
//!     zerocopy::FromZeros::new_zeroed()
//! }
//! let reply: AllocPdOut = exec(&AllocPdIn::new());
//! let mut input = CreateMkeyIn::new();
//! input.mkc_mut().set_pd(reply.pd())?;
//! assert!(input.mkc_mut().set_pd(1 << 24).is_err(), "a PD's number has 24 bits");
//! # Ok::<(), hw_defs::Overflow>(())
//! ```
//!
//! A field of another layout does not compile:
//!
//! ```compile_fail,E0599
//! # use hw_defs::Command;
//! # use hw_defs::mlx5::AllocPdIn;
//! # fn exec<C: Command>(_: &C) -> C::Output { zerocopy::FromZeros::new_zeroed() }
//! let uar = exec(&AllocPdIn::new()).uar();
//! ```
//!
//! Nor does the reply of another command:
//!
//! ```compile_fail,E0308
//! # use hw_defs::Command;
//! # use hw_defs::mlx5::{AllocPdIn, AllocUarOut};
//! # fn exec<C: Command>(_: &C) -> C::Output { zerocopy::FromZeros::new_zeroed() }
//! let reply: AllocUarOut = exec(&AllocPdIn::new());
//! ```

#![no_std]
#![forbid(unsafe_code)]

#[macro_use]
mod declare;

mod command;
mod field;
mod open_enum;
mod overflow;
mod structure;

pub mod adapters;
pub mod pci;

#[macro_use]
pub mod hcr;
pub mod infiniband;
pub mod mlx4;
pub mod mthca;

pub mod gateway;
pub mod mlx5;

pub use command::{Command, Encoded};
pub use field::{Field, Layout};
pub use overflow::Overflow;
pub use structure::{Kind, Member, Schema, Structure, Word};
