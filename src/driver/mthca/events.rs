//! InfiniHost's EQs, whose doorbells differ between its two modes.

use hw_defs::Structure;
use hw_defs::adapters::Family;
use hw_defs::hcr::{self, PAGE_BYTES};
use hw_defs::mthca::{self, Chip, EqCommand, EqContext, EqDoorbell, QueryFw};
use zerocopy::IntoBytes;

use super::register_offset;
use crate::bus::barrier;
use crate::driver::Result;
use crate::driver::hcr::{BarOffset, DescribedEq, Doorbell, Hca, InterruptLine, NewEq};
use crate::observation::{HcrLimitation, Route};
use crate::results::IrqMode;

const REGISTER_BYTES: u64 = size_of::<u64>() as u64;

pub(super) fn describe(
    chip: Chip,
    hca: &Hca,
    eq: &NewEq,
    common: hcr::EqContext,
) -> Result<DescribedEq> {
    let common = common
        .with_owner(mthca::EQ_OWNER_HARDWARE)?
        .with_interrupt(interrupt(eq.route, hca.inta_pin)?)
        .with_state(if chip.is_memfree() { hcr::EQ_ARMED } else { mthca::TAVOR_EQ_ARMED })?;
    let context = EqContext::copied_from(common.as_bytes()).with_translate(true).with_lkey(eq.key);
    let (number, registers) = (eq.number, hca.registers()?);
    let line = |register| {
        (eq.route.mode == IrqMode::Intx).then_some(InterruptLine { register, pin: hca.inta_pin })
    };
    if chip.is_memfree() {
        let fw = hca.firmware.of_family::<QueryFw>();
        let register = |field, address, bytes| {
            fw.register(field, registers.clone(), register_offset(address), bytes)
        };
        let doorbell = MemFreeDoorbell {
            number,
            line: line(register("clear_interrupt", fw.clear_interrupt(), REGISTER_BYTES)?),
            arm: register("eq_arm", fw.eq_arm(), REGISTER_BYTES)?,
            consumer_indexes: register(
                "eq_set_ci",
                fw.eq_set_ci(),
                mthca::EQS * mthca::EQ_SET_CI_STRIDE,
            )?,
        };
        Ok(DescribedEq { context: *context.with_memfree_pd(eq.pd), doorbell: Box::new(doorbell) })
    } else {
        let uar = super::tables::driver_uar(&hca.limits);
        let doorbell = TavorDoorbell {
            number,
            line: line(BarOffset { bar: registers, offset: mthca::CLEAR_INTERRUPT }),
            doorbell: BarOffset {
                bar: hca.device().bar(hcr::UAR_BAR)?,
                offset: uar * PAGE_BYTES + mthca::EQ_DOORBELL,
            },
        };
        let context = *context.with_tavor_pd(eq.pd).with_uar(uar)?;
        Ok(DescribedEq { context, doorbell: Box::new(doorbell) })
    }
}

/// What an EQ's context calls an interrupt. MSI has the number of MSI-X vector 0, as in
/// `mthca_init_eq_table` of the kernels that still used it.
fn interrupt(route: Route, inta_pin: u8) -> Result<u8> {
    if route.mode == IrqMode::Intx {
        return Ok(inta_pin);
    }
    let number = u8::try_from(route.vector)
        .ok()
        .and_then(|vector| vector.checked_add(mthca::MSIX_INTERRUPT_BASE));
    number.ok_or_else(|| {
        let last = u8::MAX - mthca::MSIX_INTERRUPT_BASE;
        HcrLimitation::VectorAbove { family: Family::Mthca, last }.into()
    })
}

struct TavorDoorbell {
    number: u32,
    line: Option<InterruptLine>,
    doorbell: BarOffset,
}

impl TavorDoorbell {
    fn ring(&self, command: EqCommand, parameter: u32) -> Result<()> {
        let word = EqDoorbell::new()
            .with_command(command.0)
            .with_eq(self.number)?
            .with_parameter(parameter);
        let word = u64::from_be_bytes(zerocopy::transmute!(word));
        Ok(self.doorbell.bar.write64(self.doorbell.offset, word)?)
    }
}

impl Doorbell for TavorDoorbell {
    fn clear_interrupt(&self) -> Result<()> {
        let Some(line) = &self.line else { return Ok(()) };
        line.clear()?;
        let causes = line.register.bar.read32(mthca::EVENT_CAUSE)?;
        if causes != 0 {
            line.register.bar.write32(mthca::EVENT_CAUSE_CLEAR, causes)?;
        }
        Ok(())
    }

    fn arm(&self, consumed: u32, entries: u32) -> Result<()> {
        self.ring(EqCommand::SET_CI, consumed % entries)?;
        barrier::to_device();
        self.ring(EqCommand::REQ_NOT, 0)
    }
}

struct MemFreeDoorbell {
    number: u32,
    line: Option<InterruptLine>,
    arm: BarOffset,
    consumer_indexes: BarOffset,
}

impl Doorbell for MemFreeDoorbell {
    fn clear_interrupt(&self) -> Result<()> {
        self.line.as_ref().map_or(Ok(()), InterruptLine::clear)
    }

    fn arm(&self, consumed: u32, _entries: u32) -> Result<()> {
        let BarOffset { bar, offset } = &self.consumer_indexes;
        bar.write32(offset + u64::from(self.number) * mthca::EQ_SET_CI_STRIDE, consumed)?;
        barrier::to_device();
        Ok(self.arm.bar.write32(self.arm.offset + mthca::EQ_ARM_LOW, 1 << self.number)?)
    }
}
