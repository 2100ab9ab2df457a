//! What the mthca and mlx4 models share: the command register, context memory, keys and events.
//!
//! The behaviour is what Linux's `ib_mthca` and `mlx4_core` and iPXE's drivers rely on. Contexts live
//! only in the memory that the driver mapped for them, and are read from there on each use.

mod adapter;
mod command;
mod events;
mod hca;
mod keys;
mod mapping;
mod memory;
mod ports;
mod register;
mod section;
pub(crate) mod tables;
#[cfg(test)]
mod tests;

use std::fmt::Display;
use std::ops::{Deref, Range};

use hw_defs::Structure;
use hw_defs::hcr::{EqContext, InitHca, Mailboxes, Mpt};
use zerocopy::IntoBytes;

pub(crate) use self::adapter::Adapter;
pub(crate) use self::command::{CmdError, CmdResult, Command, DONE, require};
pub(crate) use self::events::{Doorbell, Interrupt, Ownership, QueueStyle};
pub(crate) use self::hca::{Hca, HcaPhase, Manner, wrong_owner};
pub(crate) use self::keys::Buffer;
pub(crate) use self::memory::CardMemory;
pub use self::section::Section;
pub(crate) use self::section::{Identity, encode, power_of_two};
use self::tables::Table;
use crate::hardware::Hardware;

/// A shared structure under the layout `T` of a family, which names more of its bits.
pub(crate) fn overlay<T: Structure + Deref<Target: Structure>>(shared: &T::Target) -> &T {
    const { assert!(size_of::<T>() == size_of::<T::Target>()) };
    let Ok(own) = T::ref_from_bytes(shared.as_bytes()) else { unreachable!("the sizes agree") };
    own
}

/// What a write to one of a family's own registers comes to.
pub(crate) enum Write {
    Done,
    Doorbells(Vec<Doorbell>),
    /// An event-mode command that bypasses the command register.
    Command(Command),
    NoRegister,
}

/// All that differs between mthca and mlx4.
pub(crate) trait HcrFamily: Send {
    /// Whether the command register has a toggle bit.
    const HAS_TOGGLE: bool;
    /// What resets the chip when it is written to the reset register.
    const RESET_VALUES: &[u32];

    fn opcode_name(opcode: u16) -> impl Display + use<Self>;
    fn mailboxes(opcode: u16) -> Mailboxes;
    /// What the `fw-fatal` fault leaves in the catastrophic error buffer.
    fn catastrophe(opcode: u16) -> Vec<u32>;

    /// Firmware's state after a reset.
    fn power_on(&self, identity: Identity) -> Hca;
    fn reset(&mut self);

    /// The BAR and offset of the catastrophic error buffer.
    fn error_buffer(&self, identity: &Identity) -> (u8, u64);
    /// The BAR and offset of the register that drops INTx.
    fn clear_interrupt_register(&self, identity: &Identity) -> (u8, u64);
    /// The family's other registers in BAR 0, by name.
    fn own_registers(&self, identity: &Identity) -> Vec<(&'static str, Range<u64>)>;
    fn read(&mut self, hca: &Hca, bar: u8, offset: u64) -> u32;
    fn write(
        &mut self,
        hca: &mut Hca,
        hw: &mut Hardware,
        bar: u8,
        offset: u64,
        value: u32,
    ) -> Write;

    /// Runs the family's own commands, and passes the rest to [`Hca::execute`].
    fn execute(&mut self, hca: &mut Hca, hw: &mut Hardware, command: &Command) -> CmdResult;
    /// Checks the input of INIT_HCA, and gives the tables that it places.
    fn tables(&self, identity: &Identity, setup: &InitHca) -> Result<Vec<Table>, CmdError>;

    /// Checks a new key, and gives the context memory that holds its translation entries.
    fn check_key(
        &self,
        hca: &Hca,
        hw: &mut Hardware,
        index: u32,
        entry: &Mpt,
    ) -> Result<Range<u64>, CmdError>;
    /// Whether a new key is for an event queue, so that no limit on the user's keys applies.
    fn is_for_a_queue(&self, _hca: &Hca, _hw: &mut Hardware, _entry: &Mpt) -> bool {
        false
    }

    fn queue_style(&self, hca: &Hca) -> QueueStyle;
    fn check_queue(&self, hca: &Hca, number: u32, context: &EqContext) -> Result<(), CmdError>;
    /// A queue's memory, and the index of the key through which the card reaches it.
    fn queue_buffer(
        &self,
        hca: &Hca,
        hw: &mut Hardware,
        context: &EqContext,
    ) -> Result<(Buffer, Option<u32>), CmdError>;
    fn interrupt(&mut self, hw: &mut Hardware, interrupt: Interrupt);
}
