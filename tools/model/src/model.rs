//! A model that runs in this process, with its firmware on a thread of its own.

use std::io;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use crate::device::Device;
use crate::{Card, Faults, IrqMode, Violations, family};

/// While doorbells keep coming the thread looks for them this often, so that none has to wake it.
const NAP: Duration = Duration::from_micros(500);
/// A host that polls does the work that is due, so the thread stays away until this long after.
const AFTER_POLL: Duration = Duration::from_millis(5);
/// A time, in nanoseconds, that never comes.
const NEVER: u64 = u64::MAX;
/// Like a link out of credits, a full queue makes the writer wait.
const MAX_POSTED_WRITES: usize = 1024;

/// Why a model could not start.
#[derive(Debug, thiserror::Error)]
pub enum StartError {
    /// The card's description cannot be built.
    #[error("card `{name}`: {reason}")]
    Card {
        /// The card's name.
        name: String,
        /// What is wrong with it.
        reason: String,
    },
    /// The host refused a thread.
    #[error("cannot start the model's thread: {0}; raise the limit on processes (ulimit -u)")]
    Thread(io::Error),
}

/// A running PCI function, as a host sees it. Data is in the bus's byte order.
///
/// BAR writes are posted: they return at once, and any other access waits for them.
pub struct Model {
    shared: Arc<Shared>,
    firmware_thread: Option<JoinHandle<()>>,
}

#[derive(Clone, Copy)]
struct PostedWrite {
    bar: u8,
    offset: u64,
    data: [u8; size_of::<u64>()],
    len: usize,
}

struct Shared {
    /// The device, and the spare of the two buffers for posted writes.
    device: Mutex<(Device, Vec<PostedWrite>)>,
    posted: Mutex<Vec<PostedWrite>>,
    /// Writes posted so far, and how many of them firmware has acted on.
    posted_count: AtomicU64,
    served_count: AtomicU64,
    /// When firmware next has work, and when its thread will next look, on the model's clock.
    next_due: AtomicU64,
    wakes_at: AtomicU64,
    polled_until: AtomicU64,
    /// Its host may then be asleep, and waiting for one.
    has_interrupts: AtomicBool,
    powered_on: Instant,
    skipped: AtomicU64,
    stopping: AtomicBool,
}

impl Model {
    /// Powers a card on. Its BARs have no address yet, and bus mastering is off.
    pub fn start(card: &Card, faults: Faults) -> Result<Self, StartError> {
        let firmware = family::firmware(card).map_err(|flaw| StartError::Card {
            name: card.name.clone(),
            reason: flaw.to_string(),
        })?;
        Self::with_device(Device::new(card, faults, firmware))
    }

    pub(crate) fn with_device(device: Device) -> Result<Self, StartError> {
        let shared = Arc::new(Shared {
            device: Mutex::new((device, Vec::new())),
            posted: Mutex::default(),
            posted_count: AtomicU64::new(0),
            served_count: AtomicU64::new(0),
            next_due: AtomicU64::new(0),
            wakes_at: AtomicU64::new(0),
            polled_until: AtomicU64::new(0),
            has_interrupts: AtomicBool::new(false),
            powered_on: Instant::now(),
            skipped: AtomicU64::new(0),
            stopping: AtomicBool::new(false),
        });
        let for_thread = Arc::clone(&shared);
        let thread = thread::Builder::new()
            .name("model firmware".into())
            .spawn(move || for_thread.run_firmware())
            .map_err(StartError::Thread)?;
        Ok(Self { shared, firmware_thread: Some(thread) })
    }

    /// Reads config space.
    pub fn config_read(&self, offset: u64, data: &mut [u8]) {
        self.access(|device| device.config_read(offset, data));
    }

    /// Writes config space.
    pub fn config_write(&self, offset: u64, data: &[u8]) {
        self.access(|device| device.config_write(offset, data));
    }

    /// Reads a BAR.
    pub fn bar_read(&self, bar: u8, offset: u64, data: &mut [u8]) {
        self.access(|device| device.bar_read(bar, offset, data));
    }

    /// Posts a write to a BAR.
    pub fn bar_write(&self, bar: u8, offset: u64, data: &[u8]) {
        let mut write = PostedWrite { bar, offset, data: [0; _], len: data.len() };
        let mut posted = lock(&self.shared.posted);
        match write.data.get_mut(..data.len()) {
            Some(room) if posted.len() < MAX_POSTED_WRITES => room.copy_from_slice(data),
            _ => {
                drop(posted);
                return self.access(|device| device.bar_write(bar, offset, data));
            }
        }
        posted.push(write);
        self.shared.posted_count.fetch_add(1, SeqCst);
        drop(posted);
        self.wake_by(self.shared.now().saturating_add(nanos(NAP)));
    }

    /// Lets the card reach `len` bytes of a file, from `file_offset` on, at `iova`.
    ///
    /// The file must not shrink while it is mapped.
    pub fn dma_map(
        &self,
        iova: u64,
        len: u64,
        file: BorrowedFd<'_>,
        file_offset: u64,
    ) -> io::Result<()> {
        self.access(|device| {
            device.dma_map(iova..iova.saturating_add(len), file, file_offset, true)
        })
    }

    /// Removes whatever is mapped in the range.
    pub fn dma_unmap(&self, iova: u64, len: u64) {
        self.access(|device| device.dma_unmap(iova..iova.saturating_add(len)));
    }

    /// How many DMA mappings exist.
    pub fn mapping_count(&self) -> usize {
        self.access(|device| device.hw.memory.mapping_count())
    }

    /// Connects a vector to an eventfd. False if the card has no such vector.
    ///
    /// As on any function, MSI-X and MSI must also be enabled in config space.
    pub fn connect_irq(&self, mode: IrqMode, vector: u32, eventfd: OwnedFd) -> bool {
        self.shared.has_interrupts.store(true, SeqCst);
        self.shared.polled_until.store(0, SeqCst);
        self.access(|device| device.connect_irq(mode, vector, Some(eventfd)))
    }

    /// Disconnects every vector of a kind.
    pub fn disconnect_irqs(&self, mode: IrqMode) {
        let has_any = self.access(|device| {
            device.hw.interrupts.disconnect_all(mode);
            device.hw.interrupts.is_any_connected()
        });
        self.shared.has_interrupts.store(has_any, SeqCst);
    }

    /// Unmasks INTx, which masks itself each time that it is signalled.
    pub fn unmask_intx(&self) {
        self.access(|device| device.mask_intx(false));
    }

    /// Resets the function, config space included.
    pub fn reset(&self) {
        self.access(Device::reset);
    }

    /// How often the card has been used and then reset by the host; see [`Faults::after_starts`].
    pub fn starts(&self) -> u64 {
        self.access(|device| device.hw.faults.recurrence.starts)
    }

    /// What the driver has done that silicon would punish.
    pub fn violations(&self) -> Violations {
        self.access(|device| device.hw.violations.clone())
    }

    /// Does the work that is due on the caller's thread, and says how long it is until there is more.
    ///
    /// A host calls this while it waits, so that a starved firmware thread causes no timeout.
    pub fn service(&self) -> Option<Duration> {
        let now = self.shared.now();
        if !self.shared.has_interrupts.load(Relaxed) {
            self.shared.polled_until.store(now.saturating_add(nanos(AFTER_POLL)), Relaxed);
        }
        if self.shared.has_work(now) {
            self.access(|_| ());
        }
        let due = self.shared.next_due.load(SeqCst);
        (due != NEVER).then(|| Duration::from_nanos(due.saturating_sub(now)))
    }

    /// Moves the model's clock forward, as if the host had slept.
    pub fn skip_time(&self, duration: Duration) {
        self.access(|_| ());
        let add = |skipped: u64| Some(skipped.saturating_add(nanos(duration)).min(NEVER / 2));
        let _always_updated = self.shared.skipped.try_update(Relaxed, Relaxed, add);
        self.access(|_| ());
        self.wake_by(0);
    }

    /// Acts on the device after the posted writes, then lets firmware do what is due.
    pub(crate) fn access<T>(&self, action: impl FnOnce(&mut Device) -> T) -> T {
        let result = self.shared.access(&mut lock(&self.shared.device), action);
        self.wake_by(self.shared.next_due.load(SeqCst).saturating_add(nanos(NAP)));
        result
    }

    /// Wakes the thread if it would sleep past `time`.
    fn wake_by(&self, time: u64) {
        if self.shared.wakes_at.load(SeqCst) > time.max(self.shared.polled_until.load(Relaxed))
            && let Some(handle) = &self.firmware_thread
        {
            self.shared.wakes_at.store(0, SeqCst);
            handle.thread().unpark();
        }
    }
}

impl Drop for Model {
    fn drop(&mut self) {
        self.shared.stopping.store(true, SeqCst);
        if let Some(handle) = self.firmware_thread.take() {
            handle.thread().unpark();
            if handle.join().is_err() {
                log::error!("the model's firmware thread panicked");
            }
        }
    }
}

impl Shared {
    fn now(&self) -> u64 {
        nanos(self.powered_on.elapsed()).saturating_add(self.skipped.load(Relaxed))
    }

    fn has_work(&self, now: u64) -> bool {
        self.served_count.load(SeqCst) != self.posted_count.load(SeqCst)
            || self.next_due.load(SeqCst) <= now
    }

    fn access<T>(
        &self,
        (device, writes): &mut (Device, Vec<PostedWrite>),
        action: impl FnOnce(&mut Device) -> T,
    ) -> T {
        device.set_time(Duration::from_nanos(self.now()));
        let posted_count = self.posted_count.load(SeqCst);
        if posted_count != self.served_count.load(Relaxed) {
            std::mem::swap(writes, &mut lock(&self.posted));
            for write in writes.drain(..) {
                device.bar_write(write.bar, write.offset, &write.data[..write.len]);
            }
        }
        let result = action(device);
        self.next_due.store(device.run().map_or(NEVER, nanos), SeqCst);
        self.served_count.store(posted_count, SeqCst);
        result
    }

    fn run_firmware(&self) {
        let mut seen_count = 0;
        while !self.stopping.load(SeqCst) {
            if self.has_work(self.now()) {
                self.access(&mut lock(&self.device), |_| ());
            }
            let now = self.now();
            let posted_count = self.posted_count.load(SeqCst);
            let due = self.next_due.load(SeqCst);
            let is_busy = std::mem::replace(&mut seen_count, posted_count) != posted_count;
            let wakes_at = if is_busy { due.min(now + nanos(NAP)) } else { due };
            let wakes_at = wakes_at.max(self.polled_until.load(SeqCst));
            self.wakes_at.store(wakes_at, SeqCst);
            // Whoever brought work just before that store has seen no need to wake this thread.
            let missed_write = !is_busy && self.posted_count.load(SeqCst) != posted_count;
            if missed_write || self.next_due.load(SeqCst) < due {
                continue;
            }
            match wakes_at {
                NEVER => thread::park(),
                time => thread::park_timeout(Duration::from_nanos(time.saturating_sub(now))),
            }
        }
    }
}

fn nanos(duration: Duration) -> u64 {
    duration.as_nanos().try_into().unwrap_or(NEVER)
}

/// The host must be able to stop DMA even after a panic elsewhere.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
