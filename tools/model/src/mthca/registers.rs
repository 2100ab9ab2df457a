//! InfiniHost's doorbells, its event cause register, and the window on its own memory.

use hw_defs::hcr::{self, PAGE_BYTES, init_hca, limits, register};
use hw_defs::mthca::{self, EqCommand, eq_context, eq_doorbell, query_fw};

use super::{Mthca, register_offset};
use crate::hardware::Hardware;
use crate::hcr::tables::EQ;
use crate::hcr::{Command, Doorbell, Hca, Identity, Interrupt, QueueContext, Write, power_of_two};

/// The dwords of a command that is posted through a doorbell page: the register's, and a zero.
const COMMAND_DWORDS: usize = register::BYTES / 4 + 1;

#[derive(Debug, Default)]
pub(super) struct Registers {
    /// Tavor mode: a bit for each queue that has fired.
    event_cause: u32,
    /// Tavor mode: the first half of a doorbell. A 32-bit host writes the halves apart.
    doorbell_high: u32,
    command: [[u8; 4]; COMMAND_DWORDS],
}

/// A card file gives the offset of a command doorbell's first dword. The others follow it.
pub(super) fn list_command_doorbells(reply: &mut [u8]) {
    if !query_fw::COMMAND_DOORBELLS.is_set(reply) {
        return;
    }
    let first = query_fw::COMMAND_DOORBELL_OFFSET.get(reply);
    for dword in 0..COMMAND_DWORDS {
        query_fw::COMMAND_DOORBELL_OFFSET.nth(dword).set(reply, first + 4 * dword as u64);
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
        if identity.firmware(query_fw::COMMAND_DOORBELLS) == 0 {
            return None;
        }
        let uar_bytes = identity.count(limits::LOG_UAR_MEGABYTES).saturating_mul(hcr::UAR_MEGABYTE);
        let base = identity.firmware(query_fw::COMMAND_DOORBELL_BASE) % uar_bytes;
        let place = offset
            .checked_sub(base)?
            .checked_sub(identity.firmware(query_fw::COMMAND_DOORBELL_OFFSET))?;
        let dword = usize::try_from(place / 4).ok()?;
        *self.command.get_mut(dword)? = value.to_be_bytes();
        let bytes = self.command.as_flattened();
        let starts = dword == COMMAND_DWORDS - 1 && register::GO.is_set(bytes);
        Some(if starts {
            Write::Command(Command { by_event: true, ..Command::parse(bytes) })
        } else {
            Write::Done
        })
    }

    /// A queue answers only on the doorbell page that its context names.
    fn tavor_doorbell(&self, hca: &Hca, hw: &mut Hardware, uar: u64, low: u32) -> Write {
        let doorbell = (u64::from(self.doorbell_high) << 32 | u64::from(low)).to_be_bytes();
        let queue = eq_doorbell::EQ.get(&doorbell) as u32;
        let context: Option<QueueContext> = hca.context(hw, (EQ, queue)).ok();
        if context.is_some_and(|context| eq_context::UAR.get(&context) != uar) {
            return Write::NoRegister;
        }
        let (consumer_index, arm) = match EqCommand(eq_doorbell::COMMAND.get(&doorbell) as u8) {
            EqCommand::SET_CI => (Some(low), false),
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
            (hcr::REGISTER_BAR, None) => memfree_doorbell(&hca.identity, offset, value),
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
        let pages = power_of_two(init_hca::LOG_UAR_PAGE_BYTES.get(&hca.setup));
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

fn memfree_doorbell(identity: &Identity, offset: u64, value: u32) -> Write {
    if offset == register_offset(identity.firmware(query_fw::EQ_ARM)) + mthca::EQ_ARM_LOW {
        let queues = (0..u32::BITS).filter(|queue| value >> queue & 1 != 0);
        return Write::Doorbells(
            queues.map(|queue| Doorbell { queue, consumer_index: None, arm: true }).collect(),
        );
    }
    let place = offset.wrapping_sub(register_offset(identity.firmware(query_fw::EQ_SET_CI)));
    let queue = place / mthca::EQ_SET_CI_STRIDE;
    if queue >= mthca::EQS || !place.is_multiple_of(mthca::EQ_SET_CI_STRIDE) {
        return Write::NoRegister;
    }
    Write::Doorbells(vec![Doorbell {
        queue: queue as u32,
        consumer_index: Some(value),
        arm: false,
    }])
}
