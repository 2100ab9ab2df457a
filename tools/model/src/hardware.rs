//! What firmware has to work with: a clock, DMA, interrupts, and the faults of this run.

use std::collections::HashMap;
use std::fmt::Display;
use std::sync::atomic::{Ordering, fence};
use std::time::Duration;

use hw_defs::hcr::PAGE_BYTES;
use vm_memory::VolatileSlice;

use crate::config_space::ConfigSpace;
use crate::fault::{Effect, Fate};
use crate::garble::Garbler;
use crate::integer::saturating_usize;
use crate::interrupts::Interrupts;
use crate::memory::{Access, Memory};
use crate::ranges::span;
use crate::{Card, Faults, IrqMode, Violation, ViolationKind, Violations, copy};

/// A DMA access did not reach memory. If that is the driver's doing, it is already on record.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct DmaLost;

/// Hears of each violation as it happens.
pub(crate) type Witness = Box<dyn Fn(&Violation) + Send>;

/// The function without its firmware. Of the fields, firmware uses only `faults`.
pub(crate) struct Hardware {
    pub(crate) faults: Faults,
    pub(crate) config: ConfigSpace,
    pub(crate) memory: Memory,
    pub(crate) interrupts: Interrupts,
    pub(crate) violations: Violations,
    pub(crate) witness: Option<Witness>,
    pub(crate) garbler: Option<Garbler>,
    pub(crate) now: Duration,
    /// The `gone` fault has struck.
    pub(crate) gone: bool,
    /// The host cleared bus mastering and has asked for nothing since.
    pub(crate) abandoned: bool,
    pub(crate) software_reset_requested: bool,
    /// Whether a BAR has been accessed since the host last reset the function.
    pub(crate) was_accessed: bool,
    /// The payload size from before a software reset, which the bridge above still uses.
    pub(crate) bridge_payload_bytes: Option<u64>,
    command_uses: HashMap<u16, u64>,
}

impl Hardware {
    pub(crate) fn new(card: &Card, faults: Faults) -> Self {
        Self {
            config: ConfigSpace::new(&card.pci),
            memory: Memory::default(),
            interrupts: Interrupts::new(
                card.pci.vectors(IrqMode::Msi),
                card.pci.vectors(IrqMode::Msix),
            ),
            violations: Violations::default(),
            witness: None,
            garbler: faults.garble.map(Garbler::new),
            now: Duration::ZERO,
            gone: false,
            abandoned: false,
            software_reset_requested: false,
            was_accessed: false,
            bridge_payload_bytes: None,
            command_uses: HashMap::new(),
            faults,
        }
    }

    /// Starts the faults afresh, so that each run after a reset meets the same card, `every` aside.
    pub(crate) fn rearm_faults(&mut self) {
        let was_started = std::mem::take(&mut self.was_accessed);
        self.faults.recurrence.starts =
            self.faults.recurrence.starts.saturating_add(was_started.into());
        self.faults.recur();
        self.gone = false;
        self.garbler = self.faults.garble.map(Garbler::new);
        self.command_uses.clear();
    }

    /// Time since power-on. It stands still during a call into firmware.
    pub(crate) fn now(&self) -> Duration {
        self.now
    }

    /// Records that the driver did something that silicon would punish.
    pub(crate) fn violation(&mut self, kind: ViolationKind, detail: impl Display) {
        if let Some(violation) = self.violations.record(kind, detail) {
            log::debug!("model: violation: {violation}");
            if let Some(witness) = &self.witness {
                witness(violation);
            }
        }
    }

    /// Counts a use of this command, and says what the faults make of it.
    #[inline]
    pub(crate) fn begin_command(&mut self, opcode: u16) -> Fate {
        if self.faults.commands.is_empty() { Fate::Run } else { self.fate_of(opcode) }
    }

    fn fate_of(&mut self, opcode: u16) -> Fate {
        let mut rules = self.faults.commands.iter().filter(|rule| rule.opcode == opcode).peekable();
        if rules.peek().is_none() {
            return Fate::Run;
        }
        let uses = self.command_uses.entry(opcode).or_default();
        *uses += 1;
        match rules.find(|rule| rule.nth.is_none_or(|nth| nth.get() == *uses)).map(|r| r.effect) {
            None => Fate::Run,
            Some(Effect::Command(fate)) => fate,
            Some(Effect::Gone) => {
                self.gone = true;
                Fate::Hang { go_clears: false }
            }
        }
    }

    /// Resets the function, config space included, once the current call into firmware returns.
    pub(crate) fn software_reset(&mut self) {
        self.software_reset_requested = true;
    }

    /// Copies host memory out. What cannot be read is all ones.
    #[inline(always)]
    pub(crate) fn dma_read(&mut self, iova: u64, buffer: &mut [u8]) -> Result<(), DmaLost> {
        let Some(whole) = self.undisturbed(iova, buffer.len()) else {
            return self.read_in_pieces(iova, buffer);
        };
        copy::from_host(whole, buffer);
        fence(Ordering::Acquire);
        Ok(())
    }

    /// The memory of an access that no rule and no fault has anything to say about.
    #[inline(always)]
    fn undisturbed(&mut self, iova: u64, len: usize) -> Option<VolatileSlice<'_>> {
        let has_fault =
            self.faults.dma_dead || self.faults.dma_bits.is_some() || self.garbler.is_some();
        let is_cut_off = self.gone || self.abandoned || !self.config.is_bus_master();
        if has_fault || is_cut_off || self.bridge_payload_bytes.is_some() {
            return None;
        }
        self.memory.whole(iova, len)
    }

    #[inline(never)]
    fn read_in_pieces(&mut self, iova: u64, buffer: &mut [u8]) -> Result<(), DmaLost> {
        let result = self.dma(iova, buffer.len() as u64, Access::Read, |at, piece| {
            piece.copy_to(&mut buffer[at..]);
        });
        fence(Ordering::Acquire);
        result.inspect_err(|_| buffer.fill(0xff))
    }

    /// Brings a page into the CPU's cache. This is no access, and so never a violation.
    pub(crate) fn read_ahead(&mut self, page: u64) {
        self.memory.whole(page, saturating_usize(PAGE_BYTES)).into_iter().for_each(copy::touch);
    }

    /// Whether host memory holds only zeros.
    pub(crate) fn dma_is_zero(&mut self, iova: u64, len: u64) -> Result<bool, DmaLost> {
        const ZEROS: [u8; 4096] = [0; 4096];
        let (mut buffer, mut is_zero) = (ZEROS, true);
        self.dma(iova, len, Access::Read, |_, mut piece| {
            while is_zero && !piece.is_empty() {
                let copied = piece.copy_to(&mut buffer);
                is_zero = buffer == ZEROS;
                let Ok(rest) = piece.offset(copied) else { break };
                piece = rest;
            }
        })?;
        Ok(is_zero)
    }

    /// Writes host memory.
    #[inline(always)]
    pub(crate) fn dma_write(&mut self, iova: u64, data: &[u8]) -> Result<(), DmaLost> {
        self.write_by(iova, data, copy::to_host)
    }

    /// Writes an entry whose last word hands it to the driver, so that this word arrives last.
    #[inline(always)]
    pub(crate) fn dma_publish(&mut self, iova: u64, data: &[u8]) -> Result<(), DmaLost> {
        self.write_by(iova, data, copy::publish)
    }

    #[inline(always)]
    fn write_by(&mut self, iova: u64, data: &[u8], copy: Copier) -> Result<(), DmaLost> {
        match self.undisturbed(iova, data.len()) {
            Some(whole) => copy(whole, data),
            None => self.write_in_pieces(iova, data, copy)?,
        }
        Ok(())
    }

    #[inline(never)]
    fn write_in_pieces(&mut self, iova: u64, data: &[u8], copy: Copier) -> Result<(), DmaLost> {
        let garbled = self.garbler.as_mut().and_then(|garbler| garbler.memory(data));
        let data = garbled.as_deref().unwrap_or(data);
        self.dma(iova, data.len() as u64, Access::Write, |at, piece| {
            copy(piece, &data[at..at + piece.len()]);
        })
    }

    /// The `dma-stray` fault, in the pattern that overwrote the kernel in a Sinai field report.
    pub(crate) fn write_astray(&mut self, iova: u64) {
        const BYTES: u64 = 64;
        let words = span(iova, BYTES).step_by(8).map(|address| address / 8 % 32);
        let bytes: Vec<u8> = words.flat_map(|word| (word << 32 | word).to_le_bytes()).collect();
        // Where nothing is mapped the IOMMU stops the write, and the driver is not to blame.
        if self.is_mapped(iova, BYTES) {
            self.dma_write(iova, &bytes).ok();
        }
    }

    /// The `dma-contiguous` fault: writes to each of so many pages, as if they followed the lowest.
    pub(crate) fn write_as_if_contiguous(&mut self, lowest: u64, pages: u64) {
        let iovas = span(lowest, pages.saturating_mul(PAGE_BYTES));
        iovas.step_by(saturating_usize(PAGE_BYTES)).for_each(|page| self.write_astray(page));
    }

    /// Whether all of the range is mapped. This is no access, and so never a violation.
    pub(crate) fn is_mapped(&self, iova: u64, len: u64) -> bool {
        self.memory.for_each_piece(iova, len, Access::Read, |_, _| ()).is_ok()
    }

    /// The kind of interrupt that the host has enabled.
    pub(crate) fn irq_mode(&self) -> IrqMode {
        self.config.irq_mode()
    }

    /// Sends a message interrupt, by MSI-X or MSI. With neither enabled nothing happens.
    pub(crate) fn raise_vector(&mut self, vector: u32) {
        let (mode, vector, masked) = match self.live_irq_mode() {
            Some(IrqMode::Msix) => (IrqMode::Msix, vector, self.config.msix_masked()),
            Some(IrqMode::Msi) => (IrqMode::Msi, vector % self.config.msi_vectors_enabled(), false),
            Some(IrqMode::Intx) | None => return,
        };
        self.interrupts.send(mode, vector, masked, &self.faults, self.now);
    }

    /// Asserts or releases the INTx pin, which is heard only while MSI-X and MSI are off.
    pub(crate) fn set_intx(&mut self, level: bool) {
        self.interrupts.set_intx_level(level);
        if level {
            self.deliver_waiting_interrupts();
        }
    }

    /// Delivers an asserted pin or pending vectors, after something that may have unmasked them.
    pub(crate) fn deliver_waiting_interrupts(&mut self) {
        match self.live_irq_mode() {
            Some(IrqMode::Intx) => self.interrupts.send_intx(&self.faults, self.now),
            Some(IrqMode::Msix) if !self.config.msix_masked() => self.interrupts.send_pending(),
            _ => {}
        }
    }

    /// The kind of interrupt that can leave the function now. A message is a DMA write.
    pub(crate) fn live_irq_mode(&self) -> Option<IrqMode> {
        let mode = self.irq_mode();
        let enabled = match mode {
            IrqMode::Intx => !self.config.intx_disabled(),
            IrqMode::Msi | IrqMode::Msix => self.config.is_bus_master(),
        };
        (enabled && !self.gone).then_some(mode)
    }

    #[inline]
    fn dma(
        &mut self,
        iova: u64,
        len: u64,
        access: Access,
        visit: impl FnMut(usize, VolatileSlice<'_>),
    ) -> Result<(), DmaLost> {
        let verb = if access == Access::Read { "read" } else { "write" };
        if self.gone || self.abandoned {
            return Err(DmaLost);
        }
        if !self.config.is_bus_master() {
            self.violation(
                ViolationKind::DmaWithoutBusMaster,
                format_args!("{verb} of {len} bytes at {iova:#x} while bus mastering is off"),
            );
            return Err(DmaLost);
        }
        if let (Access::Read, Some(bridge)) = (access, self.bridge_payload_bytes) {
            let completion = len.min(bridge).min(self.config.read_request_bytes());
            let payload = self.config.payload_bytes();
            if completion > payload {
                self.violation(
                    ViolationKind::PayloadExceeded,
                    format_args!(
                        "read at {iova:#x}: the bridge answers with {completion} bytes at once, and since its reset the card takes {payload}"
                    ),
                );
                return Err(DmaLost);
            }
        }
        if self.faults.dma_dead {
            // A write is posted, so the card cannot tell that it went nowhere.
            return if access == Access::Write { Ok(()) } else { Err(DmaLost) };
        }
        // An address that the driver has not mapped is its violation under this fault too.
        if let Some(bits) = self.faults.dma_bits
            && self.memory.for_each_piece(iova, len, access, |_, _| ()).is_ok()
        {
            return self.dma_with_bits(bits, iova, len, access, visit);
        }
        self.memory.for_each_piece(iova, len, access, visit).map_err(|hole| {
            self.violation(
                ViolationKind::DmaUnmapped,
                format_args!("{verb} of {len} bytes at {iova:#x}: {hole:#x} is not mapped for it"),
            );
            DmaLost
        })
    }

    /// The `dma-bits` fault. Where what is left of an address is not mapped, the IOMMU stops it.
    #[cold]
    fn dma_with_bits(
        &self,
        bits: u32,
        iova: u64,
        len: u64,
        access: Access,
        mut visit: impl FnMut(usize, VolatileSlice<'_>),
    ) -> Result<(), DmaLost> {
        let (period, mut done) = (1 << bits, 0);
        while done < len {
            let (alias, start) = ((iova + done) % period, saturating_usize(done));
            let part = (len - done).min(period - alias);
            let reached = self
                .memory
                .for_each_piece(alias, part, access, |at, piece| visit(start + at, piece));
            if reached.is_err() && access == Access::Read {
                return Err(DmaLost);
            }
            done += part;
        }
        Ok(())
    }
}

/// Fills a piece of host memory with as many bytes.
type Copier = fn(VolatileSlice<'_>, &[u8]);
