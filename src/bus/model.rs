//! The bus on a model in this process. Where a driver can tell, it behaves as vfio-pci does.

use std::collections::BTreeMap;
use std::io;
use std::ops::{Range, RangeInclusive};
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use hcadiag_model::card::Pci;
use hcadiag_model::{Card, Model};
use hw_defs::pci::{self, DeviceControl, express, msi, msix};
use parking_lot::Mutex;
use rustix::io::Errno;
use vm_memory::MmapRegion;

use super::{Bar, Bus, BusError, DmaLimits, Registers};
use crate::observation::Route;
use crate::results::IrqMode;

/// 48 bits, less the holes that x86 keeps for MSI and AMD for HyperTransport.
const IOVA_RANGES: [RangeInclusive<u64>; 3] =
    [0..=0xfedf_ffff, 0xfef0_0000..=0xfc_ffff_ffff, 0x100_0000_0000..=0xffff_ffff_ffff];
/// The default of `dma_entry_limit` in `vfio_iommu_type1`.
const MAX_MAPPINGS: usize = 65_535;
/// Each BAR gets a multiple of this as its address; no BAR is larger.
const BAR_SPACING: u64 = 1 << 36;
const BARS: Range<usize> = pci::BAR0 as usize..pci::BAR0 as usize + 4 * pci::BAR_COUNT as usize;
/// Device Control as on most servers: payloads of 256 bytes, and read requests of 512.
const DEVICE_CONTROL_AT_OPEN: u32 = pci::deposit(1, express::DEVICE_CONTROL_PAYLOAD)
    | pci::deposit(2, express::DEVICE_CONTROL_READ_REQUEST);

type Config = [u8; pci::LEGACY_CONFIG_BYTES];

/// An open model.
pub(crate) struct ModelBus {
    model: Arc<Model>,
    card: Pci,
    at_open: Config,
    /// The bits of config space that the driver sees in `virtual_config` instead of on the card.
    virtual_bits: Config,
    virtual_config: Mutex<Config>,
    /// The bits that a driver's write never brings to the card: those, and the read-only ones.
    withheld_bits: Config,
    /// Whether the driver has left memory decoding on, whatever the card has done since.
    decodes: Arc<AtomicBool>,
    /// The length of each mapping, by IOVA.
    mappings: Mutex<BTreeMap<u64, u64>>,
    irq_mode: Mutex<Option<IrqMode>>,
    page_bytes: u64,
}

impl ModelBus {
    /// Resets the function, and leaves its BARs assigned and decoding, with bus mastering off.
    /// `page_bytes` is the unit of a mapping, a multiple of the host's page.
    pub(crate) fn open(model: Arc<Model>, card: &Card, page_bytes: u64) -> Self {
        model.reset();
        for (offset, bar) in BARS.step_by(size_of::<u64>()).zip(1..) {
            model.config_write(offset as u64, &(bar * BAR_SPACING).to_le_bytes());
        }
        model.config_write(pci::COMMAND.into(), &pci::COMMAND_MEMORY.to_le_bytes());
        if let Some(at) = card.pci.capabilities.express {
            let control = (DEVICE_CONTROL_AT_OPEN as u16).to_le_bytes();
            model.config_write((at + express::DEVICE_CONTROL).into(), &control);
        }
        let at_open = physical_config(&model);
        let (virtual_bits, withheld_bits) = permissions(&card.pci);
        Self {
            model,
            card: card.pci.clone(),
            at_open,
            virtual_bits,
            virtual_config: Mutex::new(at_open),
            withheld_bits,
            decodes: Arc::new(AtomicBool::new(true)),
            mappings: Mutex::default(),
            irq_mode: Mutex::new(None),
            page_bytes,
        }
    }

    fn physical16(&self, offset: u16) -> u16 {
        let mut data = [0; 2];
        self.model.config_read(offset.into(), &mut data);
        u16::from_le_bytes(data)
    }

    fn virtual_control(&self, offset: u16) -> DeviceControl {
        let (config, at) = (self.virtual_config.lock(), usize::from(offset));
        u16::from_le_bytes([config[at], config[at + 1]]).into()
    }

    fn change_physical16(&self, offset: u16, mask: u32, bits: u32) {
        let value = u32::from(self.physical16(offset)) & !mask | bits & mask;
        self.model.config_write(offset.into(), &(value as u16).to_le_bytes());
    }

    /// The one way in which a driver gets BARs back that a software reset has wiped.
    fn before_command_write(&self, low_byte: u8) {
        self.decodes.store(pci::Command::from(u16::from(low_byte)).memory(), Ordering::Relaxed);
        if physical_config(&self.model)[BARS] != self.at_open[BARS] {
            self.model.config_write(pci::BAR0.into(), &self.at_open[BARS]);
        }
    }

    /// The read request size reaches the card only when its virtual value changes, and never below
    /// the physical payload size.
    fn after_device_control_write(&self, at: u16, before: DeviceControl) -> Result<(), BusError> {
        let control = self.virtual_control(at);
        if control.flr() {
            let cleared = u16::from(control.with_flr(false));
            self.virtual_config.lock()[at.into()..][..2].copy_from_slice(&cleared.to_le_bytes());
            if self.card.flr {
                self.reset()?;
            }
        }
        if control.read_request() != before.read_request() {
            let mask = express::DEVICE_CONTROL_READ_REQUEST;
            let payload = DeviceControl::from(self.physical16(at)).payload();
            let size = control.read_request().max(payload);
            self.change_physical16(at, mask, pci::deposit(size.into(), mask));
        }
        Ok(())
    }

    /// Turns message interrupts on or off at the card, as the kernel does for a driver.
    fn switch_messages(&self, mode: IrqMode, vectors: u32) {
        let if_on = |bits| if vectors == 0 { 0 } else { bits };
        let places = &self.card.capabilities;
        match (mode, places.msix, places.msi) {
            (IrqMode::Msix, Some(at), _) => {
                self.change_physical16(at + msix::FLAGS, u32::MAX, if_on(msix::FLAGS_ENABLE));
            }
            (IrqMode::Msi, _, Some(at)) => {
                let size =
                    pci::deposit(vectors.next_power_of_two().ilog2(), msi::FLAGS_LOG_ENABLED);
                self.change_physical16(at + msi::FLAGS, u32::MAX, if_on(msi::FLAGS_ENABLE | size));
            }
            _ => {}
        }
    }
}

impl Bus for ModelBus {
    fn config_read(&self, offset: u16, data: &mut [u8]) -> Result<(), BusError> {
        let range = config_range(offset, data.len())?;
        self.model.config_read(offset.into(), data);
        let virtual_config = self.virtual_config.lock();
        for (at, byte) in range.zip(data).filter(|(at, _)| *at < pci::LEGACY_CONFIG_BYTES) {
            *byte = merge(*byte, virtual_config[at], self.virtual_bits[at]);
        }
        Ok(())
    }

    fn config_write(&self, offset: u16, data: &[u8]) -> Result<(), BusError> {
        let range = config_range(offset, data.len())?;
        let device_control = self.card.capabilities.express.map(|at| at + express::DEVICE_CONTROL);
        let control_before = device_control.map(|at| (at, self.virtual_control(at)));
        if let (pci::COMMAND, Some(&low_byte)) = (offset, data.first()) {
            self.before_command_write(low_byte);
        }
        let mut physical = data.to_vec();
        self.model.config_read(offset.into(), &mut physical);
        for ((at, byte), &new) in range.zip(&mut physical).zip(data) {
            *byte = merge(new, *byte, self.withheld_bits.get(at).copied().unwrap_or(0));
            let is_id = at < usize::from(pci::COMMAND);
            if !is_id && let Some(virtual_byte) = self.virtual_config.lock().get_mut(at) {
                *virtual_byte = new;
            }
        }
        self.model.config_write(offset.into(), &physical);
        control_before.map_or(Ok(()), |(at, before)| self.after_device_control_write(at, before))
    }

    fn map_bar(&self, index: u8) -> Result<Bar, BusError> {
        let (model, decodes) = (Arc::clone(&self.model), Arc::clone(&self.decodes));
        match self.card.bar_bytes(index) {
            0 => Err(BusError::NoBar(index)),
            bytes => Ok(Arc::new(ModelBar { model, decodes, index, bytes })),
        }
    }

    fn dma_limits(&self) -> DmaLimits {
        DmaLimits {
            ranges: IOVA_RANGES.to_vec(),
            pci_windows: Vec::new(),
            page_bytes: self.page_bytes,
            pin_limit: None,
            is_shared: true,
        }
    }

    fn map_dma(&self, iova: u64, memory: &MmapRegion) -> io::Result<()> {
        let (bytes, page_bytes) = (memory.size() as u64, self.page_bytes);
        let last = iova.saturating_add(bytes.saturating_sub(1));
        let is_valid =
            IOVA_RANGES.iter().any(|range| range.contains(&iova) && range.contains(&last));
        if !is_valid || !(iova | bytes).is_multiple_of(page_bytes) {
            return Err(Errno::INVAL.into());
        }
        let mut mappings = self.mappings.lock();
        if mappings.len() >= MAX_MAPPINGS {
            return Err(Errno::NOSPC.into());
        }
        let place = memory.file_offset().ok_or(Errno::FAULT)?;
        self.model.dma_map(iova, bytes, place.file().as_fd(), place.start())?;
        mappings.insert(iova, bytes);
        Ok(())
    }

    fn unmap_dma(&self, iova: u64, bytes: u64) -> Result<(), BusError> {
        let mut mappings = self.mappings.lock();
        if mappings.get(&iova) != Some(&bytes) {
            return Err(BusError::trying("unmap DMA memory")(Errno::INVAL));
        }
        mappings.remove(&iova);
        self.model.dma_unmap(iova, bytes);
        Ok(())
    }

    fn vector_count(&self, mode: IrqMode) -> u32 {
        self.card.vectors(mode.into())
    }

    fn enable_interrupts(&self, mode: IrqMode, events: &[OwnedFd]) -> Result<(), BusError> {
        const ACTION: &str = "enable interrupts";
        let vectors = u32::try_from(events.len()).unwrap_or(u32::MAX);
        if (*self.irq_mode.lock()).is_some() || !(1..=self.vector_count(mode)).contains(&vectors) {
            return Err(BusError::trying(ACTION)(Errno::INVAL));
        }
        let copies: io::Result<Vec<_>> = events.iter().map(OwnedFd::try_clone).collect();
        for (vector, event) in (0..).zip(copies.map_err(BusError::trying(ACTION))?) {
            self.model.connect_irq(mode.into(), vector, event);
        }
        self.switch_messages(mode, vectors);
        *self.irq_mode.lock() = Some(mode);
        Ok(())
    }

    fn disable_interrupts(&self, mode: IrqMode) -> Result<(), BusError> {
        if (*self.irq_mode.lock()) != Some(mode) {
            return Err(BusError::trying("disable interrupts")(Errno::INVAL));
        }
        self.switch_messages(mode, 0);
        self.model.disconnect_irqs(mode.into());
        *self.irq_mode.lock() = None;
        Ok(())
    }

    fn unmask_intx(&self) -> Result<(), BusError> {
        if (*self.irq_mode.lock()) != Some(IrqMode::Intx) {
            return Err(BusError::trying("unmask INTx")(Errno::INVAL));
        }
        self.model.unmask_intx();
        Ok(())
    }

    fn host_irq_name(&self, _: Route) -> Option<String> {
        None
    }

    /// A model is alone on its bus, so one without FLR gets a bus reset.
    fn can_reset(&self) -> bool {
        true
    }

    /// Config space comes back as it was just before, even if a software reset had wiped it.
    fn reset(&self) -> Result<(), BusError> {
        let mut saved = physical_config(&self.model);
        if saved == [u8::MAX; _] {
            saved = self.at_open;
        }
        self.model.reset();
        let (command, rest) = saved.split_at(pci::CLASS_REVISION.into());
        self.model.config_write(pci::CLASS_REVISION.into(), rest);
        self.model.config_write(0, command);
        Ok(())
    }

    fn pause(&self, duration: Duration) {
        self.model.skip_time(duration);
    }

    fn relax(&self) {
        self.model.service();
    }
}

/// Closing resets the function, which stops its DMA.
impl Drop for ModelBus {
    fn drop(&mut self) {
        self.model.reset();
        let mode = *self.irq_mode.lock();
        if let Some(mode) = mode {
            self.model.disconnect_irqs(mode.into());
        }
    }
}

struct ModelBar {
    model: Arc<Model>,
    decodes: Arc<AtomicBool>,
    index: u8,
    bytes: u64,
}

impl ModelBar {
    fn check(&self, offset: u64, width: usize) -> Result<(), BusError> {
        if offset >= self.bytes || !offset.is_multiple_of(width as u64) {
            Err(BusError::OutsideBar { bar: self.index, offset })
        } else if !self.decodes.load(Ordering::Relaxed) {
            // Through vfio-pci this would be SIGBUS.
            Err(BusError::trying("reach a BAR while memory decoding is off")(Errno::IO))
        } else {
            Ok(())
        }
    }

    fn write(&self, offset: u64, data: &[u8]) -> Result<(), BusError> {
        self.check(offset, data.len()).map(|()| self.model.bar_write(self.index, offset, data))
    }
}

impl Registers for ModelBar {
    fn bytes(&self) -> u64 {
        self.bytes
    }

    fn read32(&self, offset: u64) -> Result<u32, BusError> {
        let mut data = [0; 4];
        self.check(offset, data.len())?;
        self.model.bar_read(self.index, offset, &mut data);
        Ok(u32::from_be_bytes(data))
    }

    fn write32(&self, offset: u64, value: u32) -> Result<(), BusError> {
        self.write(offset, &value.to_be_bytes())
    }

    fn write64(&self, offset: u64, value: u64) -> Result<(), BusError> {
        self.write(offset, &value.to_be_bytes())
    }
}

impl From<IrqMode> for hcadiag_model::IrqMode {
    fn from(mode: IrqMode) -> Self {
        match mode {
            IrqMode::Msix => Self::Msix,
            IrqMode::Msi => Self::Msi,
            IrqMode::Intx => Self::Intx,
        }
    }
}

/// The virtual bits and the withheld bits. Source: `drivers/vfio/pci/vfio_pci_config.c`.
fn permissions(card: &Pci) -> (Config, Config) {
    let mark = |bits: &mut Config, at: u16, mask: u32| {
        bits[at.into()..][..2].copy_from_slice(&(mask as u16).to_le_bytes());
    };
    let places = &card.capabilities;
    let mut virtual_bits = [0; _];
    virtual_bits[..pci::COMMAND.into()].fill(u8::MAX);
    virtual_bits[BARS].fill(u8::MAX);
    if let Some(at) = places.express {
        let sizes = express::DEVICE_CONTROL_PAYLOAD | express::DEVICE_CONTROL_READ_REQUEST;
        mark(&mut virtual_bits, at + express::DEVICE_CONTROL, sizes | express::DEVICE_CONTROL_FLR);
    }
    let mut withheld_bits = virtual_bits;
    let read_only = [
        places.express.map(|at| at + express::LINK_CONTROL),
        places.msix.map(|at| at + msix::FLAGS),
        places.msi.map(|at| at + msi::FLAGS),
    ];
    read_only.into_iter().flatten().for_each(|at| mark(&mut withheld_bits, at, u32::MAX));
    (virtual_bits, withheld_bits)
}

fn physical_config(model: &Model) -> Config {
    let mut config = [0; _];
    model.config_read(0, &mut config);
    config
}

fn config_range(offset: u16, len: usize) -> Result<Range<usize>, BusError> {
    let range = offset.into()..usize::from(offset) + len;
    match range.end <= pci::CONFIG_BYTES {
        true => Ok(range),
        false => Err(BusError::trying("reach past the end of config space")(Errno::FAULT)),
    }
}

/// `base`, with the bits of `mask` taken from `other`.
fn merge(base: u8, other: u8, mask: u8) -> u8 {
    base & !mask | other & mask
}

#[cfg(test)]
mod tests;
