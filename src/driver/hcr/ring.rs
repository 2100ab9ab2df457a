//! The entries of an EQ, and the registers that go with them.

use hw_defs::adapters::Family;
use hw_defs::hcr::{self, Eqe, EqeOwnerWord, Event};
use zerocopy::IntoBytes;

use super::BarOffset;
use super::slots::Ticket;
use crate::bus::{Device, DmaBuffer, barrier};
use crate::driver::Result;
use crate::trace::Trace;

/// Linux's 128 for commands and 128 to spare.
pub(super) const ENTRIES: u32 = 256;
pub(super) const BYTES: usize = ENTRIES as usize * size_of::<Eqe>();

/// How one EQ is told of the driver's progress.
pub(crate) trait Doorbell: Send {
    /// Drops the INTx line, if the queue raises that.
    fn clear_interrupt(&self) -> Result<()>;
    /// Reports how many entries were ever consumed, and asks for an interrupt at the next one.
    fn arm(&self, consumed: u32, entries: u32) -> Result<()>;
}

/// The clear-interrupt register, and the card's pin in it.
#[derive(Clone)]
pub(crate) struct InterruptLine {
    pub(crate) register: BarOffset,
    pub(crate) pin: u8,
}

impl InterruptLine {
    pub(crate) fn clear(&self) -> Result<()> {
        let (half, bit) = hcr::clear_interrupt(self.pin);
        Ok(self.register.bar.write32(self.register.offset + half, bit)?)
    }
}

/// The end of a command, as an event reports it.
pub(super) struct Ending {
    pub(super) ticket: Ticket,
    pub(super) status: u8,
    pub(super) immediate: u64,
}

pub(super) struct Ring {
    pub(super) memory: DmaBuffer,
    number: u32,
    family: Family,
    doorbell: Box<dyn Doorbell>,
    consumed: u32,
}

impl Ring {
    /// Memory for a ring, with every entry in the card's hands.
    pub(super) fn alloc(device: &Device) -> Result<DmaBuffer> {
        let memory = device.dma_alloc("event queue", BYTES, hcr::PAGE_BYTES)?;
        (0..ENTRIES).try_for_each(|index| hand_over(&memory, index))?;
        Ok(memory)
    }

    pub(super) fn new(
        memory: DmaBuffer,
        number: u32,
        family: Family,
        doorbell: Box<dyn Doorbell>,
    ) -> Self {
        Self { memory, number, family, doorbell, consumed: 0 }
    }

    /// Whether this command's event waits in the ring.
    pub(super) fn holds(&self, ticket: Ticket) -> Result<bool> {
        for ahead in 0..ENTRIES {
            match self.entry(self.consumed.wrapping_add(ahead))? {
                Some(entry) if ending(&entry).is_some_and(|ending| ending.ticket == ticket) => {
                    return Ok(true);
                }
                Some(_) => {}
                None => break,
            }
        }
        Ok(false)
    }

    /// Does the work of an interrupt handler, and counts the events.
    pub(super) fn service(
        &mut self,
        trace: &Trace,
        mut ended: impl FnMut(Ending) -> Result<()>,
    ) -> Result<u32> {
        self.doorbell.clear_interrupt()?;
        let mut events = 0;
        // The card must hear of progress before the spare entries run out.
        while events < ENTRIES / 2
            && let Some(entry) = self.entry(self.consumed)?
        {
            trace.event(self.number, entry.as_bytes());
            ending(&entry).map_or(Ok(()), &mut ended)?;
            if self.family == Family::Mthca {
                hand_over(&self.memory, self.consumed)?;
            }
            self.consumed = self.consumed.wrapping_add(1);
            events += 1;
        }
        self.arm()?;
        Ok(events)
    }

    pub(super) fn arm(&self) -> Result<()> {
        barrier::to_device();
        self.doorbell.arm(self.consumed, ENTRIES)
    }

    /// The entry at this count, if the card has written it.
    fn entry(&self, index: u32) -> Result<Option<Eqe>> {
        let ours = self.family == Family::Mlx4 && index & ENTRIES != 0;
        if self.memory.load::<EqeOwnerWord>(offset(index))?.owner() != ours {
            return Ok(None);
        }
        barrier::from_device();
        Ok(Some(self.memory.get(offset(index))?))
    }
}

fn offset(index: u32) -> usize {
    (index % ENTRIES) as usize * size_of::<Eqe>()
}

fn hand_over(memory: &DmaBuffer, index: u32) -> Result<()> {
    Ok(memory.store(offset(index), EqeOwnerWord::default().with_owner(true))?)
}

fn ending(entry: &Eqe) -> Option<Ending> {
    (Event(entry.r#type()) == Event::CMD).then(|| Ending {
        ticket: Ticket(entry.command_token()),
        status: entry.command_status(),
        immediate: entry.command_out_param(),
    })
}
