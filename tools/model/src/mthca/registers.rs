//! InfiniHost's doorbells, its event cause register, and the window on its own memory.

use hw_defs::Structure;
use hw_defs::hcr::{self, PAGE_BYTES, Register};
use hw_defs::mthca::{self, EqCommand, EqContext, EqDoorbell, QueryFw, query_fw};
use zerocopy::IntoBytes;

use super::{Mthca, register_offset};
use crate::hardware::Hardware;
use crate::hcr::tables::EQ;
use crate::hcr::{Command, Doorbell, Hca, Identity, Interrupt, Write, overlay, power_of_two};

/// The dwords of a command that is posted through a doorbell page: the register's, and a zero.
const COMMAND_DWORDS: usize = size_of::<Register>() / 4 + 1;

#[derive(Debug, Default)]
pub(super) struct Registers {
    /// Tavor mode: a bit for each queue that has fired.
    event_cause: u32,
    /// Tavor mode: the first half of a doorbell. A 32-bit host writes the halves apart.
    doorbell_high: u32,
    command: [[u8; 4]; COMMAND_DWORDS],
}

/// A card file gives the offset of a command doorbell's first dword. The others follow it.
pub(super) fn list_command_doorbells(reply: &mut hcr::QueryFw) {
    let firmware: &QueryFw = overlay(reply);
    if !firmware.command_doorbells() {
        return;
    }
    let first = u64::from(firmware.command_doorbell_offset());
    for dword in 0..COMMAND_DWORDS {
        query_fw::COMMAND_DOORBELL_OFFSET
            .nth(dword)
            .set(reply.as_mut_bytes(), first + 4 * dword as u64);
    }
}

impl Registers {
    pub(super) fn interrupt(&mut self, hw: &mut Hardware, Interrupt { queue, target }: Interrupt) {
        self.event_cause |= 1u32.checked_shl(queue).unwrap_or(0);
        match target.checked_sub(mthca::MSIX_INTERRUPT_BASE) {
            None => hw.set_intx(true),
            Some(vector) => hw.raise_vector(vector.into()),
        }
    }

    fn command_doorbell(&mut self, identity: &Identity, offset: u64, value: u32) -> Option<Write> {
        let firmware: &QueryFw = overlay(&identity.query_fw);
        if !firmware.command_doorbells() {
            return None;
        }
        let uar_bytes =
            power_of_two(identity.limits.log_uar_megabytes()).saturating_mul(hcr::UAR_MEGABYTE);
        let base = firmware.command_doorbell_base() % uar_bytes;
        let place =
            offset.checked_sub(base)?.checked_sub(firmware.command_doorbell_offset().into())?;
        let dword = usize::try_from(place / 4).ok()?;
        *self.command.get_mut(dword)? = value.to_be_bytes();
        let register = Register::copied_from(self.command.as_flattened());
        let starts = dword == COMMAND_DWORDS - 1 && register.go();
        Some(if starts {
            Write::Command(Command { by_event: true, ..Command::parse(&register) })
        } else {
            Write::Done
        })
    }

    /// A queue answers only on the doorbell page that its context names.
    fn tavor_doorbell(&self, hca: &Hca, hw: &mut Hardware, uar: u64, low: u32) -> Write {
        let doorbell =
            EqDoorbell::copied_from(&self.doorbell_high.to_be_bytes()).with_parameter(low);
        let queue = doorbell.eq();
        let context: Option<EqContext> = hca.context(hw, (EQ, queue)).ok();
        if context.is_some_and(|context| u64::from(context.uar()) != uar) {
            return Write::NoRegister;
        }
        let (consumer_index, arm) = match EqCommand(doorbell.command()) {
            EqCommand::SET_CI => (Some(doorbell.parameter()), false),
            EqCommand::REQ_NOT => (None, true),
            EqCommand::DISARM_CQ => return Write::Done,
            _ => return Write::NoRegister,
        };
        Write::Doorbells(vec![Doorbell { queue, consumer_index, arm }])
    }
}

impl Mthca {
    pub(super) fn read_register(&self, hca: &Hca, bar: u8, offset: u64) -> u32 {
        match (bar, &hca.memory.on_card) {
            (hcr::REGISTER_BAR, Some(_)) if offset == mthca::EVENT_CAUSE => {
                self.registers.event_cause
            }
            (mthca::DDR_BAR, Some(memory)) => {
                let mut bytes = [0; 4];
                memory.read(self.ddr_start().wrapping_add(offset), &mut bytes);
                u32::from_be_bytes(bytes)
            }
            _ => 0,
        }
    }

    pub(super) fn write_register(
        &mut self,
        hca: &mut Hca,
        hw: &mut Hardware,
        bar: u8,
        offset: u64,
        value: u32,
    ) -> Write {
        match (bar, &mut hca.memory.on_card) {
            (hcr::UAR_BAR, _) => self.write_uar(hca, hw, offset, value),
            (hcr::REGISTER_BAR, None) => {
                memfree_doorbell(overlay(&hca.identity.query_fw), offset, value)
            }
            (hcr::REGISTER_BAR, Some(_)) if offset == mthca::EVENT_CAUSE_CLEAR => {
                self.registers.event_cause &= !value;
                Write::Done
            }
            (mthca::DDR_BAR, Some(memory)) => {
                // A posted write cannot report that the memory is full.
                memory.write(self.ddr_start().wrapping_add(offset), &value.to_be_bytes()).ok();
                Write::Done
            }
            _ => Write::NoRegister,
        }
    }

    fn write_uar(&mut self, hca: &Hca, hw: &mut Hardware, offset: u64, value: u32) -> Write {
        if let Some(write) = self.registers.command_doorbell(&hca.identity, offset, value) {
            return write;
        }
        let pages = power_of_two(hca.setup.log_uar_page_bytes());
        let page_bytes = pages.saturating_mul(PAGE_BYTES);
        match (offset % page_bytes).checked_sub(mthca::EQ_DOORBELL) {
            // The doorbells of work and completion queues. With the links down, nothing follows.
            None => Write::Done,
            Some(0) if !self.chip.is_memfree() => {
                self.registers.doorbell_high = value;
                Write::Done
            }
            Some(4) if !self.chip.is_memfree() => {
                self.registers.tavor_doorbell(hca, hw, offset / page_bytes, value)
            }
            Some(_) => Write::NoRegister,
        }
    }
}

fn memfree_doorbell(firmware: &QueryFw, offset: u64, value: u32) -> Write {
    if offset == register_offset(firmware.eq_arm()) + mthca::EQ_ARM_LOW {
        let queues = (0..u32::BITS).filter(|queue| value >> queue & 1 != 0);
        return Write::Doorbells(
            queues.map(|queue| Doorbell { queue, consumer_index: None, arm: true }).collect(),
        );
    }
    let place = offset.wrapping_sub(register_offset(firmware.eq_set_ci()));
    let is_register = place < mthca::EQS * mthca::EQ_SET_CI_STRIDE
        && place.is_multiple_of(mthca::EQ_SET_CI_STRIDE);
    match u32::try_from(place / mthca::EQ_SET_CI_STRIDE) {
        Ok(queue) if is_register => {
            Write::Doorbells(vec![Doorbell { queue, consumer_index: Some(value), arm: false }])
        }
        _ => Write::NoRegister,
    }
}
