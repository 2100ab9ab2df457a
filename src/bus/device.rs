//! An open function, as drivers and checks use it.

use std::ops::{Range, RangeInclusive};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use hw_defs::pci::{self, Capability, ConfigWord, msix};
use parking_lot::Mutex;

use super::dma_pool::DmaPool;
use super::interrupts::Interrupts;
use super::pace::Pace;
use super::routes::Routes;
use super::traced_bar::TracedBar;
use super::wait::Wait;
use super::{Bar, Bus, BusError, DmaBuffer, DmaChunks, End, iova};
use crate::base::Cancel;
use crate::observation::{Route, StrayWrite};
use crate::results::{IrqMode, Placement};
use crate::trace::Trace;
use crate::trace::format::{Access, RouteChange, Space};

/// A bus with its DMA memory and interrupts. Dropping it, in a panic too, stops the card's DMA
/// before any memory is unmapped.
pub(crate) struct Device {
    // Declared first, so the function is closed before the memory that it could reach is freed.
    bus: Box<dyn Bus>,
    dma: Mutex<DmaPool>,
    interrupts: Mutex<Option<Interrupts>>,
    pub(super) routes: Mutex<Routes>,
    pub(super) pace: Mutex<Pace>,
    /// Whether the last command that was waited for was a slow one.
    pub(super) was_slow: AtomicBool,
    page_bytes: u64,
    cancel: Cancel,
    trace: Arc<Trace>,
    closed: AtomicBool,
}

impl Device {
    /// At most `budget` bytes will be mapped for the card.
    pub(crate) fn new(
        bus: Box<dyn Bus>,
        budget: u64,
        cancel: Cancel,
        trace: Arc<Trace>,
    ) -> Result<Self, BusError> {
        let limits = bus.dma_limits();
        Ok(Self {
            dma: Mutex::new(DmaPool::new(limits.clone(), budget)?),
            bus,
            interrupts: Mutex::new(None),
            routes: Mutex::default(),
            pace: Mutex::default(),
            was_slow: AtomicBool::new(false),
            page_bytes: limits.page_bytes,
            cancel,
            trace,
            closed: AtomicBool::new(false),
        })
    }

    pub(super) fn bus(&self) -> &dyn Bus {
        &*self.bus
    }

    pub(crate) fn cancel(&self) -> &Cancel {
        &self.cancel
    }

    #[inline]
    pub(crate) fn trace(&self) -> &Trace {
        &self.trace
    }

    /// The host's page size, which need not be the card's 4 KiB.
    pub(crate) fn host_page_bytes(&self) -> u64 {
        self.page_bytes
    }

    /// `base` is where the word's capability starts, or zero in the header.
    pub(crate) fn config<W: ConfigWord>(&self, base: u16) -> Result<W, BusError> {
        W::read(base, |offset, data| self.config_read(offset, data))
    }

    pub(crate) fn config16(&self, offset: u16) -> Result<u16, BusError> {
        let mut data = [0; 2];
        self.config_read(offset, &mut data).map(|()| u16::from_le_bytes(data))
    }

    pub(crate) fn config32(&self, offset: u16) -> Result<u32, BusError> {
        let mut data = [0; 4];
        self.config_read(offset, &mut data).map(|()| u32::from_le_bytes(data))
    }

    pub(crate) fn set_config16(&self, offset: u16, value: u16) -> Result<(), BusError> {
        self.config_write(offset, &value.to_le_bytes())
    }

    pub(crate) fn set_config32(&self, offset: u16, value: u32) -> Result<(), BusError> {
        self.config_write(offset, &value.to_le_bytes())
    }

    fn config_read(&self, offset: u16, data: &mut [u8]) -> Result<(), BusError> {
        self.bus.config_read(offset, data).map(|()| self.report_config(Access::Read, offset, data))
    }

    fn config_write(&self, offset: u16, data: &[u8]) -> Result<(), BusError> {
        self.report_config(Access::Write, offset, data);
        self.bus.config_write(offset, data)
    }

    fn report_config(&self, access: Access, offset: u16, data: &[u8]) {
        let value = data.iter().rfold(0, |value, &byte| value << 8 | u64::from(byte));
        self.trace.register(access, Space::Config, offset.into(), data.len() as u8, value);
    }

    pub(crate) fn capability(&self, wanted: Capability) -> Result<Option<u16>, BusError> {
        pci::find_capability(wanted, |offset| self.config16(offset))
    }

    /// Whether config space reads all ones. VFIO makes up the ids, so this asks for the class.
    pub(crate) fn is_gone(&self) -> Result<bool, BusError> {
        Ok(self.config32(pci::CLASS_REVISION)? == pci::ALL_ONES)
    }

    /// Turns on memory decoding and bus mastering.
    pub(crate) fn enable(&self) -> Result<(), BusError> {
        let command = self.config::<pci::Command>(0)?;
        self.set_config16(pci::COMMAND, command.with_memory(true).with_master(true).into())
    }

    pub(crate) fn bar(&self, index: u8) -> Result<Bar, BusError> {
        let bar = self.bus.map_bar(index)?;
        if !self.trace.takes_registers() {
            return Ok(bar);
        }
        Ok(Arc::new(TracedBar { bar, space: Space::Bar(index), trace: Arc::clone(&self.trace) }))
    }

    /// Whether the host can reset this function. If so, it was reset before the driver got it.
    pub(crate) fn can_reset(&self) -> bool {
        self.bus.can_reset()
    }

    /// Lets time pass for the card: a pause that it demands, not a wait for a result.
    pub(crate) fn pause(&self, duration: Duration) {
        self.bus.pause(duration);
    }

    /// Starts a wait of at most `limit`. Until it has paused often, it costs no system call.
    #[inline]
    pub(crate) fn wait(&self, limit: Duration) -> Wait<'_> {
        Wait::new(self, limit)
    }

    /// Maps zeroed memory whose IOVA is a multiple of `align` and of the host's page size.
    /// `purpose` is a noun, such as "command queue". Each call costs a mapping and two guard pages,
    /// so take small things from one buffer.
    pub(crate) fn dma_alloc(
        &self,
        purpose: &'static str,
        bytes: usize,
        align: u64,
    ) -> Result<DmaBuffer, BusError> {
        let buffer = self.dma.lock().dma_alloc(&*self.bus, purpose, bytes, align)?;
        self.trace.mapped(purpose, buffer.iova(), bytes as u64);
        Ok(buffer)
    }

    /// The same for memory that firmware takes as a list of chunks, which the placement may
    /// scatter. `align` holds where it does not.
    pub(crate) fn dma_alloc_chunks(
        &self,
        purpose: &'static str,
        bytes: usize,
        align: u64,
    ) -> Result<DmaChunks, BusError> {
        let chunks = self.dma.lock().dma_alloc_chunks(&*self.bus, purpose, bytes, align)?;
        self.trace.mapped(purpose, chunks.buffer.iova(), chunks.buffer.bytes() as u64);
        Ok(chunks)
    }

    /// Decides where all further memory lies. Nothing may be mapped.
    pub(crate) fn place(&self, placement: Placement) -> Result<(), BusError> {
        self.dma.lock().place(placement)
    }

    /// The placement, with the IOVAs that it has used so far.
    pub(crate) fn placement(&self) -> Placement {
        self.dma.lock().placement
    }

    /// The largest memory that firmware was given in chunks under this placement.
    pub(crate) fn largest_chunked_bytes(&self) -> u64 {
        self.dma.lock().largest_chunked
    }

    /// An address at which a placement has room for `bytes`, all of them `within`.
    pub(crate) fn find_room(&self, within: Range<u64>, bytes: u64, from: End) -> Option<u64> {
        iova::find_room(&self.dma.lock().limits.ranges, within, bytes, from)
    }

    /// Whether the IOMMU can map all of these IOVAs, and none lies in a PCI window.
    pub(crate) fn can_map(&self, iovas: RangeInclusive<u64>) -> bool {
        let holds =
            |it: &RangeInclusive<u64>| it.contains(iovas.start()) && it.contains(iovas.end());
        self.dma.lock().limits.ranges.iter().any(holds)
    }

    /// Unmaps memory that the card has given up for certain. When in doubt, drop the buffer.
    pub(crate) fn dma_free(&self, buffer: DmaBuffer) -> Result<(), BusError> {
        self.dma.lock().dma_free(&*self.bus, &buffer)?;
        self.trace.unmapped(buffer.purpose(), buffer.iova(), buffer.bytes() as u64);
        Ok(())
    }

    /// The bytes mapped for the card now.
    pub(crate) fn mapped_bytes(&self) -> u64 {
        self.dma.lock().mapped
    }

    pub(crate) fn peak_mapped_bytes(&self) -> u64 {
        self.dma.lock().peak_mapped
    }

    /// The most bytes that may be mapped at once.
    pub(crate) fn budget(&self) -> u64 {
        self.dma.lock().budget
    }

    pub(crate) fn vector_count(&self, mode: IrqMode) -> u32 {
        self.bus.vector_count(mode)
    }

    /// Watches vectors `0..vectors` of `mode`, in place of whatever was enabled.
    pub(crate) fn enable_interrupts(&self, mode: IrqMode, vectors: u32) -> Result<(), BusError> {
        self.disable_interrupts()?;
        *self.interrupts.lock() = Some(Interrupts::enable(&*self.bus, mode, vectors)?);
        self.review_routes(None, RouteChange::Enabled);
        Ok(())
    }

    /// The mode in which this vector is watched, if it is.
    pub(super) fn enabled_mode(&self, vector: u32) -> Option<IrqMode> {
        let enabled = self.interrupts.lock();
        enabled.as_ref().filter(|it| (vector as usize) < it.counts.len()).map(|it| it.mode)
    }

    /// The same, unless as many are watched already.
    pub(crate) fn enable_at_least(&self, mode: IrqMode, vectors: u32) -> Result<(), BusError> {
        let is_enough = |now: &Interrupts| now.mode == mode && now.counts.len() >= vectors as usize;
        if self.interrupts.lock().as_ref().is_some_and(is_enough) {
            return Ok(());
        }
        self.collect_interrupts(Duration::ZERO, |_, _| {})?;
        let earlier = self
            .interrupts
            .lock()
            .as_ref()
            .filter(|it| it.mode == mode)
            .map(|it| it.counts.clone());
        self.enable_interrupts(mode, vectors)?;
        if let (Some(now), Some(earlier)) = (&mut *self.interrupts.lock(), earlier) {
            now.counts[..earlier.len()].copy_from_slice(&earlier);
        }
        Ok(())
    }

    /// The interrupts that were collected on a vector since it was last asked.
    pub(crate) fn take_interrupt_count(&self, vector: u32) -> u64 {
        let mut enabled = self.interrupts.lock();
        enabled.as_mut().and_then(|it| it.counts.get_mut(vector as usize)).map_or(0, std::mem::take)
    }

    pub(crate) fn disable_interrupts(&self) -> Result<(), BusError> {
        self.interrupts
            .lock()
            .take()
            .map_or(Ok(()), |enabled| self.bus.disable_interrupts(enabled.mode))
    }

    /// Waits up to `timeout` for interrupts, and reports each vector that had some, with how many.
    pub(crate) fn collect_interrupts(
        &self,
        timeout: Duration,
        mut arrived: impl FnMut(Route, u64),
    ) -> Result<(), BusError> {
        self.bus.relax();
        match &mut *self.interrupts.lock() {
            Some(enabled) => enabled.collect(timeout, |route, count| {
                self.trace.interrupt(route, count);
                arrived(route, count);
            }),
            None => {
                std::thread::sleep(timeout);
                Ok(())
            }
        }
    }

    /// Lets the next interrupt through. Only INTx needs it; clear the card's cause first.
    pub(crate) fn unmask(&self) -> Result<(), BusError> {
        match &*self.interrupts.lock() {
            Some(enabled) if enabled.mode == IrqMode::Intx => self.bus.unmask_intx(),
            _ => Ok(()),
        }
    }

    pub(crate) fn intx_sharers(&self) -> &[String] {
        self.bus.intx_sharers()
    }

    pub(crate) fn host_irq_name(&self, route: Route) -> Option<String> {
        self.bus.host_irq_name(route)
    }

    /// Whether the card shows this interrupt as raised and not yet delivered, where it can.
    pub(crate) fn is_pending(&self, route: Route) -> Result<Option<bool>, BusError> {
        Ok(match (route.mode, self.capability(Capability::MSIX)?) {
            (IrqMode::Intx, _) => Some(self.config::<pci::Status>(0)?.interrupt()),
            (IrqMode::Msix, Some(capability)) => {
                let (bar, offset, bit) =
                    msix::pending_bit(self.config32(capability + msix::PENDING)?, route.vector);
                // The array is little-endian, unlike the registers around it.
                let word = self.bar(bar)?.read32(offset)?.swap_bytes();
                (word != pci::ALL_ONES).then_some(word & bit != 0)
            }
            _ => None,
        })
    }

    /// Resets the function through the host. The caller has checked [`Device::can_reset`].
    pub(crate) fn reset(&self) -> Result<(), BusError> {
        self.bus.reset()
    }

    /// Stops the card's DMA, and only then unmaps what is still mapped. If DMA cannot be stopped the
    /// memory stays mapped until the function is closed, when the host stops it.
    pub(crate) fn close(&self) -> Result<(), BusError> {
        if self.closed.swap(true, Ordering::Relaxed) {
            return Ok(());
        }
        let interrupts = self.disable_interrupts();
        let command = self.config::<pci::Command>(0)?;
        self.set_config16(pci::COMMAND, command.with_master(false).into())?;
        // The answer to a read arrives behind every write that the card had already sent.
        self.config16(pci::COMMAND)?;
        log::debug!("bus mastering is off");
        let buffers = self.dma.lock().buffers();
        buffers.into_iter().try_for_each(|buffer| self.dma_free(buffer)).and(interrupts)
    }

    /// Takes a closed device into use again, with nothing mapped.
    pub(crate) fn reopen(&self) {
        self.closed.store(false, Ordering::Relaxed);
        self.routes.lock().clear();
    }

    /// What the card wrote into the guards of the memory unmapped so far.
    pub(crate) fn take_stray_writes(&self) -> Vec<StrayWrite> {
        self.dma.lock().take_stray_writes()
    }
}

impl Drop for Device {
    fn drop(&mut self) {
        if let Err(error) = self.close() {
            log::warn!("{error}");
        }
    }
}
