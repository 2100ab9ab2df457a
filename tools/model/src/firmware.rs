//! What a family of adapters adds to the PCI function.

use std::ops::Range;
use std::time::Duration;

use crate::hardware::Hardware;
use crate::integer::{lower_32_bits, upper_32_bits};

/// The registers and the behaviour of one family.
///
/// Registers are aligned big-endian words, and appear here as the numbers that they hold. The
/// MSI-X table, the pending bits and accesses that nothing would decode never get this far.
pub(crate) trait Firmware: Send {
    /// Reads a register.
    fn read(&mut self, hw: &mut Hardware, bar: u8, offset: u64) -> u32;

    /// Writes a register.
    fn write(&mut self, hw: &mut Hardware, bar: u8, offset: u64, value: u32);

    /// Writes two registers in one access, as a doorbell does.
    fn write64(&mut self, hw: &mut Hardware, bar: u8, offset: u64, value: u64) {
        self.write(hw, bar, offset, upper_32_bits(value));
        self.write(hw, bar, offset + 4, lower_32_bits(value));
    }

    /// Reads a dword of the vendor capability, by its offset there, if firmware answers for it.
    fn read_vendor(&mut self, _offset: u16) -> Option<u32> {
        None
    }

    /// Writes one.
    fn write_vendor(&mut self, _hw: &mut Hardware, _offset: u16, _value: u32) {}

    /// Does the work that is due, and says when there is more, on the clock of [`Hardware::now`].
    ///
    /// It is called after each batch of writes, and at that time.
    fn run(&mut self, hw: &mut Hardware) -> Option<Duration>;

    /// Drops the work in flight without a trace, since the host has cleared bus mastering.
    fn abort(&mut self);

    /// Returns to the state after power-on.
    fn reset(&mut self, hw: &mut Hardware);

    /// What the card still keeps in these I/O addresses, such as "a firmware page".
    fn owner_of(&self, iovas: Range<u64>) -> Option<&'static str>;
}
