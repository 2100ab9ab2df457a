//! The command register: seven dwords, the last of which hands it to the card.

use hw_defs::hcr::{self, Register, Status};
use zerocopy::IntoBytes;

use super::Command;
use crate::ViolationKind;
use crate::hardware::Hardware;

#[derive(Debug, Default)]
pub(crate) struct CommandRegister {
    contents: Register,
    /// The toggle of the last command taken.
    toggle: bool,
}

impl CommandRegister {
    /// Where `offset` lies within the register, if it does.
    pub(crate) fn place(bar: u8, offset: u64) -> Option<usize> {
        let place = usize::try_from(offset.checked_sub(hcr::BASE)?).ok()?;
        (bar == hcr::REGISTER_BAR && place < size_of::<Register>()).then_some(place)
    }

    pub(crate) fn read(&self, place: usize) -> u32 {
        u32::from_be_bytes(self.contents.as_bytes().as_chunks().0[place / 4])
    }

    /// Stores a dword, and gives the command if that starts one.
    pub(crate) fn write(
        &mut self,
        hw: &mut Hardware,
        place: usize,
        value: u32,
        has_toggle: bool,
    ) -> Option<Command> {
        if self.contents.go() {
            let why = format_args!("the command register was written while go was set");
            hw.violation(ViolationKind::RegisterAccess, why);
            return None;
        }
        self.contents.as_mut_bytes().as_chunks_mut().0[place / 4] = value.to_be_bytes();
        if !self.contents.go() {
            return None;
        }
        let expected = has_toggle && !self.toggle;
        if self.contents.toggle() != expected {
            let why = format_args!("the toggle bit is not {}; go stays set", u8::from(expected));
            hw.violation(ViolationKind::MalformedCommand, why);
            return None;
        }
        self.toggle = expected;
        Some(Command::parse(&self.contents))
    }

    /// Hands the register back, as firmware does once it has queued an event-mode command.
    pub(crate) fn release(&mut self) {
        self.contents.set_go(false);
    }

    /// Hands the register back with the result of a polled command.
    pub(crate) fn complete(&mut self, status: Status, out_param: u64) {
        self.contents.set_out_param(out_param);
        self.contents.set_status(status.0);
        self.release();
    }
}
