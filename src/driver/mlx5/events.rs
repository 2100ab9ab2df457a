//! EQs, and the UAR that holds their doorbells.

use hw_defs::Overflow;
use hw_defs::mlx5::{
    self as defs, CreateEqIn, EqDoorbell, Eqe, EqeOwnerWord, EventType, InitSeg, Opcode,
    PAGE_BYTES, SPARE_EQES,
};
use zerocopy::IntoBytes;

use super::capabilities::within_limit;
use super::commands::{Commands, bad_reply};
use crate::bus::{Bar, Device, DmaBuffer, barrier};
use crate::driver::Result;
use crate::observation::{Mlx5Absurdity, Mlx5Limit};
use crate::trace::Trace;

/// An event for every command slot and the spares, rounded up to a power of two.
const WANTED_ENTRIES: u64 = (defs::MAX_COMMANDS + SPARE_EQES).next_power_of_two() as u64;
/// Between two looks at the queue each slot may complete once, and one earlier event may be late.
const MIN_ENTRIES: u64 = 2 * defs::MAX_COMMANDS as u64;

/// What the function allows.
#[derive(Clone, Copy, Default)]
pub(super) struct EqLimits {
    pub(super) entries: u64,
    /// How many more queues may be made.
    pub(super) unused: u64,
}

/// A page of doorbells in BAR 0.
#[derive(Clone)]
pub(super) struct Uar {
    pub(super) index: u32,
    bar: Bar,
    offset: u64,
}

impl Uar {
    /// `small_uars` is the `uar_4k` capability: several UARs share each of the host's pages.
    pub(super) fn locate(
        bar: &Bar,
        index: u32,
        host_page_bytes: u64,
        small_uars: bool,
    ) -> Result<Self> {
        let offset = uar_offset(index, host_page_bytes, small_uars);
        if offset < size_of::<InitSeg>() as u64 || offset + PAGE_BYTES as u64 > bar.bytes() {
            let what = Mlx5Absurdity::UarOutsideBar { index, offset };
            return Err(bad_reply(Some(Opcode::ALLOC_UAR), what));
        }
        Ok(Self { index, bar: bar.clone(), offset })
    }

    /// `request` is the start of the last work request posted.
    pub(super) fn ring_send_doorbell(&self, request: u64) -> Result<()> {
        barrier::to_device();
        Ok(self.bar.write64(self.offset + defs::UAR_SEND_DOORBELL as u64, request)?)
    }

    /// Tells the card how far an EQ is consumed, and with `arm` asks for the next interrupt.
    pub(super) fn update_ci(&self, eqn: u8, cons_index: u32, arm: bool) -> Result<()> {
        let doorbell = EqDoorbell::default().with_eqn(eqn).with_cons_index(cons_index);
        let register = if arm { defs::UAR_EQ_ARM } else { defs::UAR_EQ_UPDATE };
        barrier::to_device();
        Ok(self.bar.write32(self.offset + register as u64, doorbell.into())?)
    }
}

fn uar_offset(index: u32, host_page_bytes: u64, small_uars: bool) -> u64 {
    let per_page = if small_uars { (host_page_bytes / PAGE_BYTES as u64).max(1) } else { 1 };
    u64::from(index) / per_page * host_page_bytes
}

/// The memory of an EQ, which can serve one EQ after another.
pub(super) struct EqBuffer {
    memory: DmaBuffer,
    /// A power of two.
    entries: u32,
}

impl EqBuffer {
    pub(super) fn new(device: &Device, purpose: &'static str, limits: EqLimits) -> Result<Self> {
        let useful = MIN_ENTRIES..=WANTED_ENTRIES;
        let entries: u32 = Overflow::fit(
            "EQ entries",
            within_limit(Mlx5Limit::EqEntries, useful, limits.entries)?,
        )?;
        let bytes = entries as usize * size_of::<Eqe>();
        Ok(Self { memory: device.dma_alloc(purpose, bytes, PAGE_BYTES as u64)?, entries })
    }
}

pub(super) struct Eq {
    pub(super) number: u8,
    buffer: EqBuffer,
    uar: Uar,
    cons_index: u32,
}

impl Eq {
    /// Hands every entry to the card. With no `subscription` it is an EQ for completions.
    pub(super) fn create(
        commands: &mut impl Commands,
        buffer: EqBuffer,
        uar: &Uar,
        vector: u32,
        subscription: Option<EventType>,
    ) -> Result<Self> {
        let EqBuffer { memory, entries } = &buffer;
        memory.write(0, &Eqe::new().with_owner(true).as_bytes().repeat(*entries as usize))?;
        let mut input =
            CreateEqIn::new().with_first_event_mask(subscription.map_or(0, EventType::mask));
        input.eqc_mut().set_log_eq_size(entries.ilog2())?;
        input.eqc_mut().set_uar_page(uar.index)?;
        input.eqc_mut().set_intr(vector)?;
        let number = commands.exec_with_pas(&input, memory.iova(), memory.bytes())?.eq_number();
        Ok(Self { number, buffer, uar: uar.clone(), cons_index: 0 })
    }

    /// For use again, once firmware has destroyed the EQ.
    pub(super) fn into_buffer(self) -> EqBuffer {
        self.buffer
    }

    /// The event that is `ahead` places behind the next one, if the card has written it.
    #[inline]
    fn peek(&self, ahead: u32) -> Result<Option<Eqe>> {
        let EqBuffer { memory, entries } = &self.buffer;
        let index = self.cons_index.wrapping_add(ahead);
        let offset = (index & (entries - 1)) as usize * size_of::<Eqe>();
        if memory.load::<EqeOwnerWord>(offset)?.owner() != (index & entries != 0) {
            return Ok(None);
        }
        barrier::from_device();
        Ok(Some(memory.get(offset)?))
    }

    /// Whether an event that is not yet consumed is `wanted`.
    pub(super) fn holds(&self, wanted: impl Fn(&Eqe) -> bool) -> Result<bool> {
        for ahead in 0..self.buffer.entries {
            match self.peek(ahead)? {
                Some(event) if wanted(&event) => return Ok(true),
                Some(_) => {}
                None => break,
            }
        }
        Ok(false)
    }

    /// Consumes events, no more than the card may be left untold of, and says whether there were
    /// any. If so, [`Eq::update_ci`] is due.
    #[inline]
    pub(super) fn consume(&mut self, trace: &Trace, mut handle: impl FnMut(&Eqe)) -> Result<bool> {
        let before = self.cons_index;
        for _ in 0..SPARE_EQES.min(self.buffer.entries as usize) {
            let Some(event) = self.peek(0)? else { break };
            self.cons_index = self.cons_index.wrapping_add(1);
            trace.event(self.number.into(), event.as_bytes());
            handle(&event);
        }
        Ok(self.cons_index != before)
    }

    pub(super) fn update_ci(&self, arm: bool) -> Result<()> {
        self.uar.update_ci(self.number, self.cons_index, arm)
    }
}

#[cfg(test)]
mod tests {
    use super::uar_offset;

    /// The values are those of `uar2pfn` in the core's `uar.c`.
    #[test]
    fn a_uar_lies_where_linux_maps_it_on_any_page_size() {
        assert_eq!(uar_offset(0x80, 4096, false), 0x8_0000);
        assert_eq!(uar_offset(0x80, 4096, true), 0x8_0000);
        assert_eq!(uar_offset(0x80, 65536, false), 0x80_0000);
        assert_eq!(uar_offset(0x80, 65536, true), 0x8_0000);
        assert_eq!(uar_offset(0x85, 16384, true), 0x8_4000);
    }
}
