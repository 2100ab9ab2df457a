//! All that a driver may touch: config space, BARs, DMA memory, interrupts and reset.
//!
//! A backend implements [`Bus`]. Drivers use [`Device`], which adds what all backends share.

mod backing;
pub(crate) mod barrier;
mod device;
mod dma;
mod dma_pool;
mod host_irq;
mod interrupts;
mod iova;
pub(crate) mod model;
mod pace;
mod routes;
mod scatter;
mod traced_bar;
pub(crate) mod vfio;
mod wait;

use std::io;
use std::ops::RangeInclusive;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::Duration;

use vm_memory::MmapRegion;

pub(crate) use backing::HUGE_PAGE_BYTES;
pub(crate) use device::Device;
pub(crate) use dma::{DmaBuffer, DmaChunks};
pub(crate) use host_irq::HostIrq;
pub(crate) use iova::End;
pub(crate) use wait::Waited;

pub(crate) use crate::trace::format::RouteChange;

use crate::observation::{IovaObstacle, Route};
use crate::results::IrqMode;

/// An open PCI function. It starts with bus mastering off and no interrupt enabled.
pub(crate) trait Bus: Send + Sync {
    fn config_read(&self, offset: u16, data: &mut [u8]) -> Result<(), BusError>;
    fn config_write(&self, offset: u16, data: &[u8]) -> Result<(), BusError>;
    fn map_bar(&self, index: u8) -> Result<Bar, BusError>;

    fn dma_limits(&self) -> DmaLimits;
    /// Lets the card read and write `memory` at `iova`. The caller
    /// keeps it mapped until [`Bus::unmap_dma`] has succeeded or the bus is dropped.
    fn map_dma(&self, iova: u64, memory: &MmapRegion) -> io::Result<()>;
    /// Undoes exactly one [`Bus::map_dma`].
    fn unmap_dma(&self, iova: u64, bytes: u64) -> Result<(), BusError>;

    /// How many vectors the function offers in this mode; zero if it lacks the mode.
    fn vector_count(&self, mode: IrqMode) -> u32;
    /// Signals `events[n]` for vector `n`. Every other mode must be disabled.
    fn enable_interrupts(&self, mode: IrqMode, events: &[OwnedFd]) -> Result<(), BusError>;
    fn disable_interrupts(&self, mode: IrqMode) -> Result<(), BusError>;
    /// INTx masks itself on every delivery.
    fn unmask_intx(&self) -> Result<(), BusError>;
    /// The handlers that the host has for other devices on the function's INTx line.
    fn intx_sharers(&self) -> &[String] {
        &[]
    }
    /// What `/proc/interrupts` calls this interrupt while it is enabled, if the host has it there.
    fn host_irq_name(&self, route: Route) -> Option<String>;

    /// Whether the host reset the function when it was opened, and so can again.
    fn can_reset(&self) -> bool;
    /// Resets the function as the host does, and restores config space.
    fn reset(&self) -> Result<(), BusError>;

    /// Lets time pass for the card, as after a reset or between two samples of its health.
    fn pause(&self, duration: Duration);
    /// Called between two polls of the card. It must be cheap, and makes no system call.
    fn relax(&self);
}

/// A mapped BAR.
pub(crate) type Bar = Arc<dyn Registers>;

/// Big-endian registers, each access single and aligned. An offset outside the BAR or off its
/// alignment is [`BusError::OutsideBar`]. Callers place the [`barrier`]s.
pub(crate) trait Registers: Send + Sync {
    fn bytes(&self) -> u64;
    fn read32(&self, offset: u64) -> Result<u32, BusError>;
    fn write32(&self, offset: u64, value: u32) -> Result<(), BusError>;
    /// One unsplit write, for doorbells. The high half goes to the lower address.
    fn write64(&self, offset: u64, value: u64) -> Result<(), BusError>;
}

/// Where and how much memory can be mapped for the card.
#[derive(Clone, Debug)]
pub(crate) struct DmaLimits {
    /// The IOVAs that reach the IOMMU and that it can map, in ascending order.
    pub(crate) ranges: Vec<RangeInclusive<u64>>,
    /// What the host routes to PCI devices, and `ranges` therefore lack.
    pub(crate) pci_windows: Vec<RangeInclusive<u64>>,
    /// The unit of a mapping: the larger of the host's page and the IOMMU's smallest.
    pub(crate) page_bytes: u64,
    /// The most bytes that this process may pin, where such a limit binds it.
    pub(crate) pin_limit: Option<u64>,
    /// The other side maps the memory for itself, so it must be a file's.
    pub(crate) is_shared: bool,
}

/// Why the bus could not do something.
#[derive(Debug, thiserror::Error)]
pub(crate) enum BusError {
    #[error("could not {action}: {source}")]
    System { action: String, source: io::Error },
    #[error("the function has no usable BAR {0}")]
    NoBar(u8),
    #[error("offset {offset:#x} is no aligned register of BAR {bar}")]
    OutsideBar { bar: u8, offset: u64 },
    #[error("{bytes} bytes at offset {offset:#x} lie outside the {purpose}")]
    OutsideBuffer { purpose: &'static str, offset: usize, bytes: usize },
    #[error("{wanted} more bytes, with {mapped} mapped already, exceed the budget of {budget}")]
    OverBudget { wanted: u64, mapped: u64, budget: u64 },
    #[error("the host refused {wanted} more bytes, with {mapped} mapped already: {source}")]
    MemoryRefused { wanted: u64, mapped: u64, source: io::Error },
    #[error("nothing can be mapped at IOVA {address:#x}")]
    IovaRefused { address: u64, obstacle: IovaObstacle },
    #[error("the host has only {available} of the {wanted} interrupt vectors")]
    TooFewVectors { wanted: u32, available: u32 },
}

impl BusError {
    /// For `map_err`: `action` completes "could not …".
    pub(crate) fn trying<E: Into<io::Error>>(action: &str) -> impl FnOnce(E) -> Self + '_ {
        move |source| Self::System { action: action.to_owned(), source: source.into() }
    }
}
