//! The gateway in an mlx5 card's config space. It needs no BAR, no DMA and no command queue.
//!
//! Linux's driver and firmware tools share it. So its semaphore is held for a few dwords at a time,
//! only a guard ever holds one, and nothing here writes to CR space or flash.

mod icmd;
#[cfg(test)]
mod tests;

use std::fs::{File, TryLockError};
use std::io;
use std::os::unix::fs::FileExt;
use std::time::{Duration, Instant};

use hw_defs::gateway::{Address, CHIP_ID, COUNTER, Control, DATA, Header, SEMAPHORE, Space};
use hw_defs::pci::{self, Capability};
use hw_defs::{Overflow, Word};
use rustix::fs::{Mode, OFlags};

use crate::base::{Cancel, PciAddress};
use crate::bus::Device;
use crate::observation::{GatewayFault, GatewayLock};

pub(crate) type Result<T> = std::result::Result<T, GatewayFault>;

/// Linux tries for at least as long.
const LOCK_TIMEOUT: Duration = Duration::from_secs(2);
const ACCESS_TIMEOUT: Duration = Duration::from_millis(250);
const POLL_INTERVAL: Duration = Duration::from_millis(1);
/// Polls before the first pause.
const QUICK_POLLS: u32 = 16;
/// How often a failing host is asked to let a semaphore be freed.
const RELEASE_TRIES: u32 = 3;
/// A signal and other holders get their turn between holds.
const DWORDS_PER_HOLD: usize = 64;
const MSTFLINT_LOCKS: &str = "/tmp/mstflint_lockfiles";

/// Config space, by aligned dword.
pub(crate) trait ConfigSpace {
    fn read32(&self, offset: u16) -> io::Result<u32>;
    fn write32(&self, offset: u16, value: u32) -> io::Result<()>;

    fn capability(&self, wanted: Capability) -> io::Result<Option<u16>> {
        pci::find_capability(wanted, |offset| {
            let [a, b, c, d] = self.read32(offset & !3)?.to_le_bytes();
            Ok(u16::from_le_bytes(if offset & 2 == 0 { [a, b] } else { [c, d] }))
        })
    }
}

/// A function's `config` in sysfs.
impl ConfigSpace for File {
    fn read32(&self, offset: u16) -> io::Result<u32> {
        let mut bytes = [0; _];
        self.read_exact_at(&mut bytes, offset.into()).map(|()| u32::from_le_bytes(bytes))
    }

    fn write32(&self, offset: u16, value: u32) -> io::Result<()> {
        self.write_all_at(&value.to_le_bytes(), offset.into())
    }
}

impl ConfigSpace for Device {
    fn read32(&self, offset: u16) -> io::Result<u32> {
        self.config32(offset).map_err(io::Error::other)
    }

    fn write32(&self, offset: u16, value: u32) -> io::Result<()> {
        self.set_config32(offset, value).map_err(io::Error::other)
    }
}

impl From<io::Error> for GatewayFault {
    fn from(error: io::Error) -> Self {
        Self::Access(error.to_string())
    }
}

impl From<Overflow> for GatewayFault {
    fn from(overflow: Overflow) -> Self {
        Self::Access(overflow.to_string())
    }
}

pub(crate) struct Gateway<'a> {
    config: &'a dyn ConfigSpace,
    /// Where the capability starts.
    base: u16,
    cancel: &'a Cancel,
    _mstflint_lock: Option<File>,
}

impl<'a> Gateway<'a> {
    /// Finds the gateway of an mlx5 function, without writing to it. A model has no `address`.
    pub(crate) fn open(
        config: &'a dyn ConfigSpace,
        address: Option<PciAddress>,
        cancel: &'a Cancel,
    ) -> Result<Self> {
        if config.read32(pci::CLASS_REVISION)? == pci::ALL_ONES {
            return Err(GatewayFault::Gone);
        }
        let base = config.capability(Capability::VENDOR)?.ok_or(GatewayFault::Absent)?;
        match Header::from(config.read32(base)?).kind() {
            0 => {}
            kind => return Err(GatewayFault::NotFunctional(kind)),
        }
        let lock =
            address.map(|address| lock_file(&format!("{MSTFLINT_LOCKS}/{address}_config"), cancel));
        Ok(Self { config, base, cancel, _mstflint_lock: lock.transpose()?.flatten() })
    }

    pub(crate) fn chip_id(&self) -> Result<u16> {
        let [low, high, ..] = self.read(Space::CR, CHIP_ID)?.to_le_bytes();
        Ok(u16::from_le_bytes([low, high]))
    }

    pub(crate) fn read(&self, space: Space, address: u32) -> Result<u32> {
        self.hold(space)?.read(address)
    }

    /// Gives each word of the crash dump with its address, for as long as `take` wants more, and
    /// says whether that was all. Unlike Linux it leaves the reset's semaphore alone, since the
    /// kernel's driver would skip its own recovery if it found that one taken.
    pub(crate) fn scan(&self, mut take: impl FnMut(u32, u32) -> bool) -> Result<bool> {
        let end = self.hold(Space::SCAN)?.size()?.ok_or(GatewayFault::NoSpace(Space::SCAN))?;
        let mut address = 0;
        while address < end {
            let held = self.hold(Space::SCAN)?;
            for _ in 0..DWORDS_PER_HOLD {
                let value = held.read(address)?;
                let next = self.word::<Address>()?.address();
                if next <= address {
                    return Err(GatewayFault::BadAddress(Space::SCAN, next));
                }
                if !take(std::mem::replace(&mut address, next), value) {
                    return Ok(address >= end);
                }
                if address >= end {
                    break;
                }
            }
        }
        Ok(true)
    }

    fn hold(&self, space: Space) -> Result<Held<'_>> {
        self.hold_within(space, LOCK_TIMEOUT, self.cancel)
    }

    fn hold_within(&self, space: Space, timeout: Duration, cancel: &Cancel) -> Result<Held<'_>> {
        let mut owner = None;
        let taken = poll(timeout, cancel, || {
            if *owner.insert(self.dword(SEMAPHORE)?) != 0 {
                return Ok(None);
            }
            let ticket = self.dword(COUNTER)?;
            // The guard exists before the write, which may take effect although it seems to fail.
            let mut held = Held { gateway: self, space, ticket, is_certain: false };
            self.config.write32(self.base + SEMAPHORE, ticket)?;
            held.is_certain = ticket != 0 && self.dword(SEMAPHORE)? == ticket;
            Ok(held.is_certain.then_some(held))
        })?;
        let held = taken.ok_or(GatewayFault::Held { lock: GatewayLock::Gateway, owner })?;
        self.set(self.word::<Control>()?.with_space(space))?;
        let control = self.word::<Control>()?;
        match control.status() != 0 && control.space() == space {
            true => Ok(held),
            false => Err(GatewayFault::NoSpace(space)),
        }
    }

    /// Of the gateway's own words only its data can rightly be all ones.
    fn dword(&self, offset: u16) -> Result<u32> {
        match self.config.read32(self.base + offset)? {
            pci::ALL_ONES if self.config.read32(pci::CLASS_REVISION)? == pci::ALL_ONES => {
                Err(GatewayFault::Gone)
            }
            value => Ok(value),
        }
    }

    fn word<W: Word<Raw = u32>>(&self) -> Result<W> {
        self.dword(W::OFFSET).map(W::from)
    }

    fn set<W: Word<Raw = u32>>(&self, word: W) -> Result<()> {
        Ok(self.config.write32(self.base + W::OFFSET, word.into())?)
    }
}

/// The gateway's semaphore, with a space chosen.
struct Held<'a> {
    gateway: &'a Gateway<'a>,
    space: Space,
    ticket: u32,
    /// The ticket has been read back from the semaphore.
    is_certain: bool,
}

impl Held<'_> {
    /// Only before the first access.
    fn size(&self) -> Result<Option<u32>> {
        let is_given = self.gateway.word::<Control>()?.size_valid();
        Ok(Some(self.gateway.word::<Address>()?.address()).filter(|&size| is_given && size != 0))
    }

    fn read(&self, address: u32) -> Result<u32> {
        self.access(address, false)?;
        self.gateway.dword(DATA)
    }

    fn write(&self, address: u32, value: u32) -> Result<()> {
        self.gateway.config.write32(self.gateway.base + DATA, value)?;
        self.access(address, true)
    }

    /// No signal cuts it short, so that the next holder finds the gateway at rest.
    fn access(&self, address: u32, is_write: bool) -> Result<()> {
        self.gateway.set(Address::default().with_address(address)?.with_flag(is_write))?;
        let ended = poll(ACCESS_TIMEOUT, &Cancel::default(), || {
            Ok(Some(self.gateway.word::<Address>()?).filter(|word| word.flag() != is_write))
        })?;
        match ended.ok_or(GatewayFault::Stuck)?.syndrome() {
            // Linux takes the scan's words as they come.
            true if self.space != Space::SCAN => Err(GatewayFault::BadAddress(self.space, address)),
            _ => Ok(()),
        }
    }
}

impl Drop for Held<'_> {
    fn drop(&mut self) {
        let Gateway { config, base, .. } = *self.gateway;
        let release = || match config.read32(base + SEMAPHORE) {
            Ok(owner) if owner != self.ticket || owner == 0 => Ok(()),
            Err(error) if !self.is_certain => Err(error),
            _ => config.write32(base + SEMAPHORE, 0),
        };
        if (0..RELEASE_TRIES).all(|_| release().is_err()) && self.is_certain {
            log::error!("the gateway's semaphore could not be freed, since config space fails");
        }
    }
}

/// Tries until there is a result, or until the time is over.
fn poll<T>(
    timeout: Duration,
    cancel: &Cancel,
    mut attempt: impl FnMut() -> Result<Option<T>>,
) -> Result<Option<T>> {
    let (started, mut polls) = (Instant::now(), 0_u32);
    loop {
        if cancel.is_requested() {
            return Err(GatewayFault::Cancelled);
        }
        // Read before the attempt, so that a process that was kept off its CPU tries once more.
        let is_over = started.elapsed() > timeout;
        match attempt()? {
            None if !is_over => {}
            result => return Ok(result),
        }
        polls = polls.saturating_add(1);
        if polls > QUICK_POLLS {
            std::thread::sleep(POLL_INTERVAL);
        }
    }
}

/// mstflint makes its file when it opens a device, so without one nobody holds it. Anyone may write
/// to its folder, so nothing is created there and no link is followed.
fn lock_file(path: &str, cancel: &Cancel) -> Result<Option<File>> {
    let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
    let Ok(file) = rustix::fs::open(path, flags, Mode::empty()).map(File::from) else {
        return Ok(None);
    };
    let locked = poll(LOCK_TIMEOUT, cancel, || match file.try_lock() {
        Ok(()) => Ok(Some(())),
        Err(TryLockError::WouldBlock) => Ok(None),
        Err(TryLockError::Error(error)) => Err(error.into()),
    })?;
    locked.map(|()| Some(file)).ok_or(GatewayFault::Held { lock: GatewayLock::File, owner: None })
}
