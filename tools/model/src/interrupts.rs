//! Interrupt delivery on eventfds, and the faults that disturb it.

use std::os::fd::OwnedFd;
use std::time::Duration;

use crate::fault::{Faults, IrqDrop};

/// Fast enough to be a storm, slow enough for an emulated guest to live through.
const STORM_PERIOD: Duration = Duration::from_micros(250);
/// The most interrupts that a storm makes up for after the model was kept from running.
const STORM_BACKLOG: u128 = 4096;

/// A kind of PCI interrupt.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum IrqMode {
    /// The level-triggered pin.
    Intx,
    /// Message interrupts, up to 32.
    Msi,
    /// Message interrupts from a table.
    Msix,
}

/// The vector that keeps firing under `irq-storm`.
#[derive(Clone, Copy)]
struct Storm {
    mode: IrqMode,
    vector: u32,
    next: Duration,
}

/// The wires between the function and the host.
pub(crate) struct Interrupts {
    intx: [Option<OwnedFd>; 1],
    msi: Vec<Option<OwnedFd>>,
    msix: Vec<Option<OwnedFd>>,
    /// MSI-X vectors that were raised while nothing could take them.
    pending: Vec<bool>,
    intx_level: bool,
    intx_masked: bool,
    storm: Option<Storm>,
}

impl Interrupts {
    pub(crate) fn new(msi_vectors: u32, msix_vectors: u32) -> Self {
        let unconnected = |count| (0..count).map(|_| None).collect();
        Self {
            intx: [None],
            msi: unconnected(msi_vectors),
            msix: unconnected(msix_vectors),
            pending: vec![false; msix_vectors as usize],
            intx_level: false,
            intx_masked: false,
            storm: None,
        }
    }

    /// Forgets what the function raised. The host's eventfds stay.
    pub(crate) fn reset(&mut self) {
        self.pending.fill(false);
        self.intx_level = false;
        self.storm = None;
    }

    /// Connects a vector to an eventfd, or to nothing. False if there is no such vector.
    pub(crate) fn connect(&mut self, mode: IrqMode, vector: u32, eventfd: Option<OwnedFd>) -> bool {
        let Some(wire) = self.wires(mode).get_mut(vector as usize) else { return false };
        *wire = eventfd;
        self.intx_masked &= mode != IrqMode::Intx;
        true
    }

    pub(crate) fn disconnect_all(&mut self, mode: IrqMode) {
        self.wires(mode).fill_with(|| None);
    }

    pub(crate) fn is_any_connected(&self) -> bool {
        self.intx.iter().chain(&self.msi).chain(&self.msix).any(Option::is_some)
    }

    /// Sends a message interrupt. A `masked` or unconnected MSI-X vector becomes pending instead.
    pub(crate) fn send(
        &mut self,
        mode: IrqMode,
        vector: u32,
        masked: bool,
        faults: &Faults,
        now: Duration,
    ) {
        let dropped = faults.irq_drops.iter().any(|drop| match *drop {
            IrqDrop::All => true,
            IrqDrop::Msix => mode == IrqMode::Msix,
            IrqDrop::Vector(dropped) => dropped == vector,
        });
        if dropped {
            return;
        }
        let swap = faults.irq_swaps.iter().find(|(from, _)| *from == vector);
        let vector = swap.map_or(vector, |(_, to)| *to);
        if (masked || !self.signal(mode, vector, 1))
            && mode == IrqMode::Msix
            && let Some(pending) = self.pending.get_mut(vector as usize)
        {
            *pending = true;
        }
        if faults.irq_storm {
            self.storm = Some(Storm { mode, vector, next: now + STORM_PERIOD });
        }
    }

    /// Sends the pending MSI-X vectors that can now be taken.
    pub(crate) fn send_pending(&mut self) {
        for (vector, index) in (0..).zip(0..self.pending.len()) {
            if self.pending[index] && self.signal(IrqMode::Msix, vector, 1) {
                self.pending[index] = false;
            }
        }
    }

    /// Word `index` of the pending bit array.
    pub(crate) fn pending_word(&self, index: usize) -> u32 {
        let bits = self.pending.iter().skip(index * 32).take(32);
        bits.rev().fold(0, |word, pending| word << 1 | u32::from(*pending))
    }

    pub(crate) fn intx_level(&self) -> bool {
        self.intx_level
    }

    pub(crate) fn set_intx_level(&mut self, level: bool) {
        self.intx_level = level;
    }

    pub(crate) fn set_intx_masked(&mut self, masked: bool) {
        self.intx_masked = masked;
    }

    /// Signals an asserted pin once; the host must unmask it to hear of it again.
    pub(crate) fn send_intx(&mut self, faults: &Faults, now: Duration) {
        if self.intx_level && !faults.irq_drops.contains(&IrqDrop::All) {
            self.signal_intx();
            if faults.irq_storm {
                self.storm =
                    Some(Storm { mode: IrqMode::Intx, vector: 0, next: now + STORM_PERIOD });
            }
        }
    }

    /// Keeps a storm going while its kind of interrupt is the one that is `live`.
    pub(crate) fn run_storm(&mut self, live: Option<IrqMode>, now: Duration) -> Option<Duration> {
        let mut storm = self.storm.take().filter(|storm| Some(storm.mode) == live)?;
        if let Some(overdue) = now.checked_sub(storm.next) {
            if storm.mode == IrqMode::Intx {
                self.signal_intx();
            } else {
                let missed = (overdue.as_nanos() / STORM_PERIOD.as_nanos()).min(STORM_BACKLOG);
                self.signal(storm.mode, storm.vector, 1 + missed as u64);
            }
            storm.next = now + STORM_PERIOD;
        }
        self.storm = Some(storm);
        Some(storm.next)
    }

    fn signal_intx(&mut self) {
        if !self.intx_masked {
            self.intx_masked = self.signal(IrqMode::Intx, 0, 1);
        }
    }

    fn signal(&mut self, mode: IrqMode, vector: u32, count: u64) -> bool {
        let Some(Some(eventfd)) = self.wires(mode).get(vector as usize) else { return false };
        rustix::io::write(eventfd, &count.to_ne_bytes()).is_ok()
    }

    fn wires(&mut self, mode: IrqMode) -> &mut [Option<OwnedFd>] {
        match mode {
            IrqMode::Intx => &mut self.intx,
            IrqMode::Msi => &mut self.msi,
            IrqMode::Msix => &mut self.msix,
        }
    }
}
