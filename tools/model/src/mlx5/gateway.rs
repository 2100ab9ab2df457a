//! The gateway in the vendor capability, written from what Linux and mstflint ask of it.

use std::collections::BTreeMap;

use hw_defs::gateway::{
    self, Address, CHIP_ID, COUNTER, Control, DATA, ICMD_SEMAPHORE, SEMAPHORE, Space,
};
use hw_defs::{Overflow, Word};

use super::function::Function;
use super::icmd::Icmd;
use super::init_segment::InitSegment;
use crate::ViolationKind;
use crate::hardware::Hardware;

/// Far smaller than a card's, so that a guest reads it in a second.
const SCAN_BYTES: u32 = 0x10_0000;
/// Of each block of the scan only the first dwords exist, so that a reader must follow its holes.
const SCAN_BLOCK_BYTES: u32 = 0x1_0000;
const SCAN_RUN_BYTES: u32 = 0x80;
const SEMAPHORES_BYTES: u32 = 0x100;

/// No reset frees a semaphore here, since no source says that one does.
#[derive(Default)]
pub(super) struct Gateway {
    control: Control,
    address: Address,
    data: u32,
    counter: u32,
    semaphore: u32,
    /// The owner of each that is held.
    semaphores: BTreeMap<u32, u32>,
    icmd: Icmd,
}

impl Gateway {
    /// `offset` is that of a dword behind the capability's header.
    pub fn read(&mut self, offset: u16) -> u32 {
        log::trace!("model: gateway read at {offset:#x}");
        match offset {
            Control::OFFSET => self.control.into(),
            COUNTER => {
                self.counter = self.counter.wrapping_add(1);
                self.counter
            }
            SEMAPHORE => self.semaphore,
            Address::OFFSET => self.address.into(),
            _ => self.data,
        }
    }

    pub fn write(
        &mut self,
        hw: &mut Hardware,
        card: (&InitSegment, &Function),
        offset: u16,
        value: u32,
    ) {
        log::trace!("model: gateway write at {offset:#x}");
        if offset != SEMAPHORE && self.semaphore == 0 {
            let what = "the gateway was written to without its semaphore";
            hw.violation(ViolationKind::RegisterAccess, what);
        }
        let done = match offset {
            Control::OFFSET => self.select(Control::from(value).space()),
            Address::OFFSET => self.access(hw, card, value.into()),
            _ => {
                match offset {
                    SEMAPHORE if value == 0 || self.semaphore == 0 => self.semaphore = value,
                    DATA => self.data = value,
                    _ => {}
                }
                Ok(())
            }
        };
        done.expect("the gateway's own constants fit their fields");
    }

    /// Firmware starts again, and forgets the command that it was given.
    pub fn restart(&mut self) {
        self.icmd = Icmd::default();
    }

    fn select(&mut self, space: Space) -> Result<(), Overflow> {
        let control = Control::default().with_space(space).with_size_valid(space == Space::SCAN);
        self.control = control.with_status(u8::from(space.name().is_some()))?;
        self.address =
            Address::default().with_address(if space == Space::SCAN { SCAN_BYTES } else { 0 })?;
        Ok(())
    }

    fn access(
        &mut self,
        hw: &mut Hardware,
        (segment, function): (&InitSegment, &Function),
        asked: Address,
    ) -> Result<(), Overflow> {
        let (at, is_write) = (asked.address(), asked.flag());
        self.address = Address::default().with_address(at)?.with_flag(!is_write);
        match (self.control.space(), is_write) {
            (Space::SEMAPHORES, _) if at >= SEMAPHORES_BYTES => self.address.set_syndrome(true),
            (Space::SEMAPHORES, false) => {
                self.data = self.semaphores.get(&at).copied().unwrap_or(0)
            }
            (Space::SEMAPHORES, true) if self.data == 0 => {
                self.semaphores.retain(|&held, _| held != at)
            }
            (Space::SEMAPHORES, true) => {
                self.semaphores.entry(at).or_insert(self.data);
            }
            (Space::ICMD | Space::ICMD_EXTENDED, false) => self.data = self.icmd.read(at),
            (Space::ICMD | Space::ICMD_EXTENDED, true) => {
                if !self.semaphores.contains_key(&ICMD_SEMAPHORE) {
                    hw.violation(
                        ViolationKind::RegisterAccess,
                        "ICMD was written to without its semaphore",
                    );
                }
                self.icmd.write(hw, function, at, self.data);
            }
            (space, true) => hw.violation(
                ViolationKind::RegisterAccess,
                format_args!("a write to {at:#x} of the gateway's space {space}"),
            ),
            (Space::CR, false) if at == CHIP_ID => {
                self.data = function.profile.chip().map_or(0, |chip| chip.id.into());
            }
            (Space::CR, false) => self.data = 0,
            (Space::INIT_SEGMENT, false) => self.data = segment.read(hw, function, at.into())?,
            (Space::SCAN, false) => {
                let next = at + u32::BITS / u8::BITS;
                let is_in_run = next % SCAN_BLOCK_BYTES < SCAN_RUN_BYTES;
                let next = if is_in_run { next } else { next.next_multiple_of(SCAN_BLOCK_BYTES) };
                self.address.set_address(next.min(SCAN_BYTES))?;
                // Each word tells its own place, so that a reader's mistake shows.
                self.data = !at;
            }
            (_, false) => self.address.set_syndrome(true),
        }
        Ok(())
    }
}

/// The dwords of the capability that the gateway answers for.
pub(super) const DWORDS: std::ops::Range<u16> = Control::OFFSET..gateway::BYTES;
