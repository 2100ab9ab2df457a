//! The command register: seven dwords, the last of which hands it to the card.

use hw_defs::hcr::{self, Status, register};

use super::Command;
use crate::ViolationKind;
use crate::hardware::Hardware;

#[derive(Debug, Default)]
pub(crate) struct CommandRegister {
    bytes: [u8; register::BYTES],
    /// The toggle of the last command taken.
    toggle: bool,
}

impl CommandRegister {
    /// Where `offset` lies within the register, if it does.
    pub(crate) fn place(bar: u8, offset: u64) -> Option<usize> {
        let place = offset.checked_sub(hcr::BASE)?;
        (bar == hcr::REGISTER_BAR && place < register::BYTES as u64).then_some(place as usize)
    }

    pub(crate) fn read(&self, place: usize) -> u32 {
        u32::from_be_bytes(self.bytes.as_chunks().0[place / 4])
    }

    /// Stores a dword, and gives the command if that starts one.
    pub(crate) fn write(
        &mut self,
        hw: &mut Hardware,
        place: usize,
        value: u32,
        has_toggle: bool,
    ) -> Option<Command> {
        if register::GO.is_set(&self.bytes) {
            let why = format_args!("the command register was written while go was set");
            hw.violation(ViolationKind::RegisterAccess, why);
            return None;
        }
        self.bytes.as_chunks_mut().0[place / 4] = value.to_be_bytes();
        if !register::GO.is_set(&self.bytes) {
            return None;
        }
        let expected = has_toggle && !self.toggle;
        if register::TOGGLE.is_set(&self.bytes) != expected {
            let why = format_args!("the toggle bit is not {}; go stays set", u8::from(expected));
            hw.violation(ViolationKind::MalformedCommand, why);
            return None;
        }
        self.toggle = expected;
        Some(Command::parse(&self.bytes))
    }

    /// Hands the register back, as firmware does once it has queued an event-mode command.
    pub(crate) fn release(&mut self) {
        register::GO.set(&mut self.bytes, 0);
    }

    /// Hands the register back with the result of a polled command.
    pub(crate) fn complete(&mut self, status: Status, out_param: u64) {
        register::OUT_PARAM.set(&mut self.bytes, out_param);
        register::STATUS.set(&mut self.bytes, status.0.into());
        self.release();
    }
}
