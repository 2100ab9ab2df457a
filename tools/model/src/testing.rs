//! A host for unit tests: one device, memory that it can reach, eventfds, and a clock moved by hand.

use std::fs::File;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::FileExt;
use std::time::Duration;

use hw_defs::pci::{self, msi, msix};
use proptest::test_runner::{Config, RngSeed};
use rustix::event::{EventfdFlags, eventfd};

use crate::device::Device;
use crate::firmware::Firmware;
use crate::{Card, Faults, IrqMode, ViolationKind, family};

/// Settings under which a property test does the same on every run.
pub(crate) fn seeded() -> Config {
    Config { rng_seed: RngSeed::Fixed(0x15b3), failure_persistence: None, ..Config::default() }
}

/// A new file in memory, full of zeros.
pub(crate) fn memory_file(bytes: u64) -> File {
    let file =
        File::from(rustix::fs::memfd_create("test", rustix::fs::MemfdFlags::CLOEXEC).unwrap());
    file.set_len(bytes).unwrap();
    file
}

/// Firmware runs after every access, so a command without latency is done when its doorbell returns.
pub(crate) struct Host {
    pub(crate) device: Device,
    pub(crate) card: Card,
    memory: File,
    allocated: u64,
    eventfds: Vec<OwnedFd>,
}

impl Host {
    /// Where the mapped memory starts, and its size.
    pub(crate) const IOVA: u64 = 0x1_0000_0000;
    pub(crate) const MEMORY_BYTES: u64 = 64 << 20;

    /// A built-in card, with its BARs assigned and bus mastering on.
    pub(crate) fn new(card: &str, faults: &[&str]) -> Self {
        Self::with_card(Card::load(card).unwrap(), faults)
    }

    pub(crate) fn with_card(card: Card, faults: &[&str]) -> Self {
        let firmware = family::firmware(&card).unwrap();
        Self::with_firmware(card, faults, firmware)
    }

    pub(crate) fn with_firmware(card: Card, faults: &[&str], firmware: Box<dyn Firmware>) -> Self {
        let mut device = Device::new(&card, Faults::parse(&card, faults).unwrap(), firmware);
        let memory = memory_file(Self::MEMORY_BYTES);
        let iovas = Self::IOVA..Self::IOVA + Self::MEMORY_BYTES;
        device.dma_map(iovas, memory.as_fd(), 0, true).unwrap();
        let mut host = Self { device, card, memory, allocated: 0, eventfds: Vec::new() };
        host.restore_config();
        host
    }

    /// Assigns the BARs, and enables memory and bus mastering.
    pub(crate) fn restore_config(&mut self) {
        for bar in [0, 2, 4] {
            let address: u64 = (bar + 1) << 36;
            self.device.config_write(u64::from(pci::BAR0) + bar * 4, &address.to_le_bytes());
        }
        self.set_config(pci::COMMAND, pci::COMMAND_MEMORY | pci::COMMAND_MASTER);
    }

    pub(crate) fn set_config(&mut self, offset: u16, value: u16) {
        self.device.config_write(offset.into(), &value.to_le_bytes());
        self.device.run();
    }

    pub(crate) fn config(&mut self, offset: u16) -> u32 {
        let mut data = [0; 4];
        self.device.config_read(offset.into(), &mut data);
        u32::from_le_bytes(data)
    }

    pub(crate) fn read(&mut self, bar: u8, offset: u64) -> u32 {
        let mut data = [0; 4];
        self.device.bar_read(bar, offset, &mut data);
        self.device.run();
        u32::from_be_bytes(data)
    }

    pub(crate) fn write(&mut self, bar: u8, offset: u64, value: u32) {
        self.device.bar_write(bar, offset, &value.to_be_bytes());
        self.device.run();
    }

    pub(crate) fn write64(&mut self, bar: u8, offset: u64, value: u64) {
        self.device.bar_write(bar, offset, &value.to_be_bytes());
        self.device.run();
    }

    /// Moves the clock, and lets firmware do what has become due.
    pub(crate) fn advance(&mut self, by: Duration) {
        self.device.set_time(self.device.hw.now() + by);
        self.device.run();
    }

    /// The I/O address of fresh zeroed memory, aligned to its size rounded up to a power of two.
    pub(crate) fn allocate(&mut self, bytes: u64) -> u64 {
        let start = self.allocated.next_multiple_of(bytes.next_power_of_two());
        self.allocated = start + bytes;
        assert!(self.allocated <= Self::MEMORY_BYTES, "the test host is out of memory");
        Self::IOVA + start
    }

    pub(crate) fn load(&self, iova: u64, len: usize) -> Vec<u8> {
        let mut data = vec![0; len];
        self.memory.read_exact_at(&mut data, iova - Self::IOVA).unwrap();
        data
    }

    pub(crate) fn store(&self, iova: u64, data: &[u8]) {
        self.memory.write_all_at(data, iova - Self::IOVA).unwrap();
    }

    /// Switches to one kind of interrupt, with an eventfd on each of its first `vectors`.
    pub(crate) fn enable_irqs(&mut self, mode: IrqMode, vectors: u32) {
        let capabilities = self.card.pci.capabilities.clone();
        let flags_if = |wanted, flags| if mode == wanted { flags as u16 } else { 0 };
        if let Some(at) = capabilities.msix {
            self.set_config(at + msix::FLAGS, flags_if(IrqMode::Msix, msix::FLAGS_ENABLE));
        }
        if let Some(at) = capabilities.msi {
            let count = pci::deposit(vectors.next_power_of_two().ilog2(), msi::FLAGS_LOG_ENABLED);
            self.set_config(at + msi::FLAGS, flags_if(IrqMode::Msi, msi::FLAGS_ENABLE | count));
        }
        self.eventfds = (0..vectors).map(|_| eventfd(0, EventfdFlags::NONBLOCK).unwrap()).collect();
        for (vector, eventfd) in (0..).zip(&self.eventfds) {
            assert!(self.device.connect_irq(mode, vector, Some(eventfd.try_clone().unwrap())));
        }
    }

    /// How many interrupts a vector has had since this was last asked.
    pub(crate) fn take_irqs(&self, vector: usize) -> u64 {
        let mut count = [0; 8];
        rustix::io::read(&self.eventfds[vector], &mut count)
            .map_or(0, |_| u64::from_ne_bytes(count))
    }

    /// The kinds of the violations so far, in order.
    pub(crate) fn violations(&self) -> Vec<ViolationKind> {
        self.device.hw.violations.first().iter().map(|violation| violation.kind).collect()
    }
}
