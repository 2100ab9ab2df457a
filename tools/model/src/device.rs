//! One PCI function: it routes the host's accesses to config space, the IOMMU table and firmware.

use std::io;
use std::ops::Range;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::time::Duration;

use hw_defs::{Word, gateway, pci};

use crate::card::Pci;
use crate::firmware::Firmware;
use crate::hardware::Hardware;
use crate::integer::saturating_usize;
use crate::{Card, Faults, IrqMode, ViolationKind};

const REGISTER_BYTES: usize = size_of::<u32>();

/// A function and its firmware. It has no thread and no clock: the caller supplies both.
pub(crate) struct Device {
    pub(crate) hw: Hardware,
    firmware: Box<dyn Firmware>,
    pci: Pci,
    /// A software reset is under way until then.
    resetting_until: Duration,
    /// A software reset has wiped the BARs, and the host has yet to restore them.
    bars_lost: bool,
}

impl Device {
    pub(crate) fn new(card: &Card, faults: Faults, firmware: Box<dyn Firmware>) -> Self {
        let mut device = Self {
            hw: Hardware::new(card, faults),
            firmware,
            pci: card.pci.clone(),
            resetting_until: Duration::ZERO,
            bars_lost: false,
        };
        device.reset();
        device
    }

    /// Moves the clock forward.
    pub(crate) fn set_time(&mut self, now: Duration) {
        self.hw.now = self.hw.now.max(now);
    }

    /// Does the work that is due, and says when there is more.
    pub(crate) fn run(&mut self) -> Option<Duration> {
        if self.hw.gone {
            return None;
        }
        let work = self.firmware.run(&mut self.hw);
        self.finish_software_reset();
        let storm = self.hw.interrupts.run_storm(self.hw.live_irq_mode(), self.hw.now);
        work.into_iter().chain(storm).min()
    }

    /// A reset by the host, of the function or of its bus.
    pub(crate) fn reset(&mut self) {
        self.hw.rearm_faults();
        self.resetting_until = Duration::ZERO;
        // A hypervisor hides wiped BARs from its guest, which then has no reason to write them.
        self.bars_lost = false;
        self.hw.bridge_payload_bytes = None;
        self.power_cycle();
    }

    pub(crate) fn config_read(&mut self, offset: u64, data: &mut [u8]) {
        if self.hw.gone || self.is_resetting() {
            return data.fill(0xff);
        }
        self.hw.config.show_intx_level(self.hw.interrupts.intx_level());
        self.hw.config.read(offset, data);
        let mut dword = None;
        for (at, byte) in (offset..=u64::MAX).zip(data) {
            let Some(within) = self.within_vendor(at) else { continue };
            let (start, nth) = (within & !3, usize::from(within & 3));
            if nth == 0 || dword.is_none() {
                dword = self.firmware.read_vendor(start);
            }
            *byte = dword.map_or(*byte, |dword| dword.to_le_bytes()[nth]);
        }
    }

    /// A byte's offset in the vendor capability, if it lies there.
    fn within_vendor(&self, offset: u64) -> Option<u16> {
        let within = u16::try_from(offset).ok()?.checked_sub(self.pci.capabilities.vendor?)?;
        (within < gateway::BYTES).then_some(within)
    }

    pub(crate) fn config_write(&mut self, offset: u64, data: &[u8]) {
        if self.is_resetting() {
            return;
        }
        let within = self.within_vendor(offset);
        let dword = match *data {
            // iPXE selects a space by its half of the control word, and the other half is read-only.
            [low, high] if within == Some(gateway::Control::OFFSET) => Ok([low, high, 0, 0]),
            _ => data.try_into(),
        };
        if let (Some(within), Ok(dword)) = (within, dword)
            && !self.hw.gone
        {
            return self.firmware.write_vendor(&mut self.hw, within, u32::from_le_bytes(dword));
        }
        let was_bus_master = self.hw.config.is_bus_master();
        self.hw.config.write(offset, data);
        if self.hw.config.flr_requested() {
            return self.reset();
        }
        self.bars_lost &= !self.hw.config.bars_assigned();
        if self.hw.config.is_bus_master() {
            self.hw.abandoned = false;
        } else if was_bus_master {
            self.hw.abandoned = true;
            self.firmware.abort();
        }
        self.hw.deliver_waiting_interrupts();
    }

    /// Reads a BAR, in the bus's byte order. Narrow reads see part of a register.
    pub(crate) fn bar_read(&mut self, bar: u8, offset: u64, data: &mut [u8]) {
        data.fill(0xff);
        if !self.decodes(bar, offset, data.len()) {
            return;
        }
        let (mut at, mut rest) = (offset, data);
        while !rest.is_empty() {
            let skip = saturating_usize(at % REGISTER_BYTES as u64);
            let register = self.register(bar, at - skip as u64);
            let (part, after) = rest.split_at_mut(rest.len().min(REGISTER_BYTES - skip));
            part.copy_from_slice(&register[skip..][..part.len()]);
            (at, rest) = (at + part.len() as u64, after);
        }
    }

    /// Writes a BAR, in the bus's byte order.
    pub(crate) fn bar_write(&mut self, bar: u8, offset: u64, data: &[u8]) {
        if !self.decodes(bar, offset, data.len()) || self.is_msix(bar, offset) {
            return;
        }
        self.hw.abandoned = false;
        let aligned = offset.is_multiple_of(data.len() as u64);
        if aligned && let Ok(value) = data.try_into().map(u32::from_be_bytes) {
            self.firmware.write(&mut self.hw, bar, offset, value);
        } else if aligned && let Ok(value) = data.try_into().map(u64::from_be_bytes) {
            self.firmware.write64(&mut self.hw, bar, offset, value);
        } else {
            self.hw.violation(
                ViolationKind::RegisterAccess,
                format_args!(
                    "write of {} bytes at BAR{bar}+{offset:#x}: registers take aligned writes of 4 or 8",
                    data.len()
                ),
            );
        }
        self.finish_software_reset();
    }

    pub(crate) fn dma_map(
        &mut self,
        iovas: Range<u64>,
        file: BorrowedFd<'_>,
        file_offset: u64,
        writable: bool,
    ) -> io::Result<()> {
        self.hw.memory.map(iovas, file, file_offset, writable)
    }

    /// Unmapping what the card owns is legal once it can no longer reach memory.
    pub(crate) fn dma_unmap(&mut self, iovas: Range<u64>) {
        let can_reach_memory = self.hw.config.is_bus_master() && !self.hw.gone;
        if can_reach_memory
            && self.hw.memory.overlaps(&iovas)
            && let Some(what) = self.firmware.owner_of(iovas.clone())
        {
            self.hw.violation(
                ViolationKind::UnmappedWhileOwned,
                format_args!("{iovas:#x?} holds {what}, and bus mastering is on"),
            );
        }
        self.hw.memory.unmap(iovas);
    }

    /// Connects a vector to an eventfd, or to nothing. False if there is no such vector.
    pub(crate) fn connect_irq(&mut self, mode: IrqMode, vector: u32, to: Option<OwnedFd>) -> bool {
        let exists =
            vector < self.pci.vectors(mode) && self.hw.interrupts.connect(mode, vector, to);
        self.hw.deliver_waiting_interrupts();
        exists
    }

    pub(crate) fn mask_intx(&mut self, masked: bool) {
        self.hw.interrupts.set_intx_masked(masked);
        self.hw.deliver_waiting_interrupts();
    }

    fn is_resetting(&self) -> bool {
        self.hw.now < self.resetting_until
    }

    fn decodes(&mut self, bar: u8, offset: u64, len: usize) -> bool {
        self.hw.was_accessed = true;
        if offset.saturating_add(len as u64) > self.pci.bar_bytes(bar) {
            self.hw.violation(
                ViolationKind::RegisterAccess,
                format_args!("access of {len} bytes at BAR{bar}+{offset:#x}, outside the BAR"),
            );
            return false;
        }
        self.hw.config.decodes_memory() && !self.bars_lost && !self.hw.gone
    }

    /// The table belongs to the host's kernel or hypervisor, which keeps it itself.
    fn is_msix(&self, bar: u8, offset: u64) -> bool {
        let msix = &self.pci.msix;
        bar == 0 && (msix.table_range().contains(&offset) || msix.pending_range().contains(&offset))
    }

    fn register(&mut self, bar: u8, offset: u64) -> [u8; REGISTER_BYTES] {
        if self.is_msix(bar, offset) {
            let pending = self.pci.msix.pending_range();
            if !pending.contains(&offset) {
                return pci::ALL_ONES.to_le_bytes();
            }
            let index = saturating_usize(offset - pending.start) / REGISTER_BYTES;
            return self.hw.interrupts.pending_word(index).to_le_bytes();
        }
        let value = self.firmware.read(&mut self.hw, bar, offset);
        let garbler = self.hw.garbler.as_ref();
        garbler.map_or(value, |garbler| garbler.register(offset, value)).to_be_bytes()
    }

    fn finish_software_reset(&mut self) {
        if std::mem::take(&mut self.hw.software_reset_requested) {
            self.resetting_until = self.hw.now + Duration::from_millis(self.pci.reset_ms.into());
            self.bars_lost = true;
            let payload = Some(self.hw.config.payload_bytes());
            self.hw.bridge_payload_bytes = self.hw.bridge_payload_bytes.max(payload);
            self.power_cycle();
        }
    }

    fn power_cycle(&mut self) {
        log::trace!("model: reset");
        self.hw.config.wipe();
        self.hw.interrupts.reset();
        self.hw.abandoned = true;
        self.firmware.reset(&mut self.hw);
    }
}
