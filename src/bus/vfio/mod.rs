//! The bus of a real function, through the kernel's VFIO.

mod bar;
mod handle;
mod ioctl;
mod notices;

use std::io;
use std::ops::RangeInclusive;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Duration;

use hw_defs::pci;
use vfio_bindings::bindings::vfio::{
    VFIO_PCI_BAR0_REGION_INDEX, VFIO_PCI_CONFIG_REGION_INDEX, VFIO_PCI_INTX_IRQ_INDEX,
    VFIO_PCI_MSI_IRQ_INDEX, VFIO_PCI_MSIX_IRQ_INDEX,
};
use vfio_ioctls::VfioError;
use vm_memory::MmapRegion;

use bar::VfioBar;
use handle::Handle;
pub(crate) use handle::OpenError;
pub(crate) use notices::Notices;

use super::{Bar, Bus, BusError, DmaLimits, iova};
use crate::base::{Cancel, PciAddress, rlimits};
use crate::observation::Route;
use crate::results::IrqMode;

/// Why [`Bus::map_dma`] failed, when the kernel said only that it had no memory.
#[derive(Debug, thiserror::Error)]
#[error("the memlock limit is reached")]
pub(crate) struct PastMemlockLimit;

/// For a kernel that reports no ranges: 39 bits, which every IOMMU has, without the MSI windows of
/// arm64 and x86.
const CAUTIOUS_RANGES: [RangeInclusive<u64>; 2] =
    [0x1000_0000..=0x7fff_ffff, 0x1_0000_0000..=0x7f_ffff_ffff];
/// Open files that the process may need beside an eventfd per vector.
const OTHER_FILES: u64 = 1024;

/// A function that is open through vfio-pci, with an IOMMU domain of its own.
pub(crate) struct VfioBus {
    bars: [OnceLock<Bar>; pci::BAR_COUNT as usize],
    handle: Handle,
    address: PciAddress,
    config: ioctl::Region,
    /// How many vectors each interrupt index offers.
    vectors: [u32; 3],
    limits: DmaLimits,
    pinned: AtomicU64,
    decoding: Arc<AtomicBool>,
    was_reset: bool,
    intx_sharers: Vec<String>,
}

impl VfioBus {
    /// Opens the function, which resets it. If the kernel asks for it back, `cancel` stops the run.
    pub(crate) fn open(
        address: PciAddress,
        sysfs: &Path,
        cancel: &Cancel,
    ) -> Result<(Self, Notices), OpenError> {
        let handle = Handle::open(sysfs)?;
        let prepare = || {
            let notices = Notices::listen(&handle.device, cancel)
                .map_err(BusError::trying("listen for the kernel's requests"))?;
            Ok::<_, BusError>((Self::describe(handle, address)?, notices))
        };
        prepare().map_err(|error| OpenError::Other(error.to_string()))
    }

    /// Adds what VFIO does not tell of the host. Only opening gives a function its INTx line.
    pub(crate) fn beside(
        mut self,
        pci_windows: &[RangeInclusive<u64>],
        intx_sharers: Vec<String>,
    ) -> Self {
        self.limits.ranges = iova::without(self.limits.ranges, pci_windows);
        self.limits.pci_windows = pci_windows.to_vec();
        log::debug!("outside the host's PCI windows lie {:x?}", self.limits.ranges);
        Self { intx_sharers, ..self }
    }

    fn describe(handle: Handle, address: PciAddress) -> Result<Self, BusError> {
        let device = &handle.device;
        let mut vectors = [0; 3];
        for (index, count) in (0..).zip(&mut vectors) {
            *count = ioctl::irq_count(device, index).map_err(BusError::trying("count vectors"))?;
        }
        rlimits::raise_file_limit(u64::from(vectors.into_iter().fold(0, u32::max)) + OTHER_FILES);
        let iommu =
            ioctl::iommu(handle.container()).map_err(BusError::trying("query the IOMMU"))?;
        let limits = DmaLimits {
            ranges: iommu.ranges.unwrap_or_else(|| CAUTIOUS_RANGES.to_vec()),
            pci_windows: Vec::new(),
            page_bytes: iommu.smallest_page.unwrap_or(0).max(rustix::param::page_size() as u64),
            pin_limit: rlimits::raise_pin_limit(),
            is_shared: false,
        };
        log::debug!("the IOMMU maps {:x?} in pages of {} bytes", limits.ranges, limits.page_bytes);
        let bus = Self {
            bars: Default::default(),
            address,
            config: ioctl::region(device, VFIO_PCI_CONFIG_REGION_INDEX)
                .map_err(BusError::trying("find config space"))?,
            vectors,
            limits,
            pinned: AtomicU64::new(0),
            decoding: Arc::default(),
            was_reset: ioctl::was_reset(device).map_err(BusError::trying("query the device"))?,
            intx_sharers: Vec::new(),
            handle,
        };
        let mut command = [0; 2];
        bus.config_read(pci::COMMAND, &mut command)?;
        bus.follow_command(pci::COMMAND, &command);
        Ok(bus)
    }

    /// vfio-pci allows BAR accesses by the last value written to COMMAND, whatever the card holds.
    fn follow_command(&self, offset: u16, data: &[u8]) {
        if let Some(&low) = pci::COMMAND.checked_sub(offset).and_then(|at| data.get(at as usize)) {
            self.decoding.store(pci::Command::from(u16::from(low)).memory(), Ordering::Relaxed);
        }
    }
}

impl Bus for VfioBus {
    fn config_read(&self, offset: u16, data: &mut [u8]) -> Result<(), BusError> {
        let read = self.handle.device.read_exact_at(data, self.config.start + u64::from(offset));
        read.map_err(|error| BusError::trying(&format!("read config space at {offset:#x}"))(error))
    }

    fn config_write(&self, offset: u16, data: &[u8]) -> Result<(), BusError> {
        self.handle.device.write_all_at(data, self.config.start + u64::from(offset)).map_err(
            |error| BusError::trying(&format!("write config space at {offset:#x}"))(error),
        )?;
        self.follow_command(offset, data);
        Ok(())
    }

    fn map_bar(&self, index: u8) -> Result<Bar, BusError> {
        let place = self.bars.get(usize::from(index)).ok_or(BusError::NoBar(index))?;
        if let Some(bar) = place.get() {
            return Ok(Arc::clone(bar));
        }
        let device = &self.handle.device;
        let region = ioctl::region(device, VFIO_PCI_BAR0_REGION_INDEX + u32::from(index))
            .map_err(BusError::trying("find a BAR"))?;
        if region.bytes == 0 {
            return Err(BusError::NoBar(index));
        }
        let bar = VfioBar::new(index, region, device.clone(), Arc::clone(&self.decoding));
        Ok(Arc::clone(place.get_or_init(|| Arc::new(bar))))
    }

    fn dma_limits(&self) -> DmaLimits {
        self.limits.clone()
    }

    #[allow(unsafe_code)]
    fn map_dma(&self, iova: u64, memory: &MmapRegion) -> io::Result<()> {
        let pinned = self.pinned.load(Ordering::Relaxed).saturating_add(memory.size() as u64);
        // SAFETY: no reference ever points into an arena, so the card may write it at any time. The
        // kernel pins its pages until they are unmapped here, so they are not reused meanwhile.
        let mapped =
            unsafe { self.handle.container().vfio_dma_map(iova, memory.size(), memory.as_ptr()) };
        mapped.map_err(system_error).map_err(|error| match error.kind() {
            io::ErrorKind::OutOfMemory if self.limits.pin_limit.is_some_and(|it| pinned > it) => {
                io::Error::other(PastMemlockLimit)
            }
            io::ErrorKind::StorageFull => io::Error::other(
                "it allows no more DMA mappings (dma_entry_limit of vfio_iommu_type1)",
            ),
            _ => error,
        })?;
        self.pinned.store(pinned, Ordering::Relaxed);
        Ok(())
    }

    fn unmap_dma(&self, iova: u64, bytes: u64) -> Result<(), BusError> {
        let unmapped = self.handle.container().vfio_dma_unmap(iova, bytes as usize);
        unmapped.map_err(system_error).map_err(BusError::trying("unmap DMA memory"))?;
        self.pinned
            .store(self.pinned.load(Ordering::Relaxed).saturating_sub(bytes), Ordering::Relaxed);
        Ok(())
    }

    fn vector_count(&self, mode: IrqMode) -> u32 {
        self.vectors[irq_index(mode) as usize]
    }

    fn enable_interrupts(&self, mode: IrqMode, events: &[OwnedFd]) -> Result<(), BusError> {
        let events: Vec<_> = events.iter().map(AsFd::as_fd).collect();
        let too_few =
            |available| BusError::TooFewVectors { wanted: events.len() as u32, available };
        match ioctl::enable_irqs(&self.handle.device, irq_index(mode), &events) {
            Ok(None) => Ok(()),
            Ok(Some(available)) => Err(too_few(available)),
            Err(error) if error.kind() == io::ErrorKind::StorageFull => Err(too_few(0)),
            Err(error) if error.kind() == io::ErrorKind::ResourceBusy && mode == IrqMode::Intx => {
                Err(BusError::trying("enable INTx")(io::Error::new(
                    error.kind(),
                    "another device shares the line, and this one cannot be masked alone",
                )))
            }
            Err(error) => Err(BusError::trying(&format!("enable {mode}"))(error)),
        }
    }

    fn disable_interrupts(&self, mode: IrqMode) -> Result<(), BusError> {
        ioctl::disable_irqs(&self.handle.device, irq_index(mode))
            .map_err(BusError::trying("disable interrupts"))
    }

    fn unmask_intx(&self) -> Result<(), BusError> {
        ioctl::unmask_intx(&self.handle.device).map_err(BusError::trying("unmask INTx"))
    }

    fn intx_sharers(&self) -> &[String] {
        &self.intx_sharers
    }

    fn host_irq_name(&self, Route { mode, vector }: Route) -> Option<String> {
        Some(match mode {
            IrqMode::Msix => format!("vfio-msix[{vector}]({})", self.address),
            IrqMode::Msi => format!("vfio-msi[{vector}]({})", self.address),
            IrqMode::Intx => format!("vfio-intx({})", self.address),
        })
    }

    fn can_reset(&self) -> bool {
        self.was_reset
    }

    fn reset(&self) -> Result<(), BusError> {
        ioctl::reset(&self.handle.device).map_err(BusError::trying("reset the function"))
    }

    fn pause(&self, duration: Duration) {
        std::thread::sleep(duration);
    }

    /// No spin hint: an emulator leaves the guest on each one, and the spin is short.
    fn relax(&self) {}
}

fn irq_index(mode: IrqMode) -> u32 {
    match mode {
        IrqMode::Msix => VFIO_PCI_MSIX_IRQ_INDEX,
        IrqMode::Msi => VFIO_PCI_MSI_IRQ_INDEX,
        IrqMode::Intx => VFIO_PCI_INTX_IRQ_INDEX,
    }
}

fn system_error(error: VfioError) -> io::Error {
    match error {
        VfioError::IommuDmaMap(cause) | VfioError::IommuDmaUnmap(cause) => cause.into(),
        other => io::Error::other(other.to_string()),
    }
}
