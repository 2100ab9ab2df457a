//! The enabled interrupts of a device, on eventfds.

use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::time::Duration;

use rustix::event::{EventfdFlags, Timespec, epoll, eventfd};
use rustix::io::Errno;
use rustix::time::{
    Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, timerfd_create, timerfd_settime,
};

use super::{Bus, BusError};
use crate::observation::Route;
use crate::results::IrqMode;

/// The longest that one wait lasts. A running tick ends it, since setting a timer for each wait
/// costs as much as a quick command.
pub(super) const TICK: Duration = Duration::from_millis(10);
/// How often a lone vector is read before sleeping on it. A quick command is over in less time than
/// it takes to put the CPU to sleep and wake it again.
const READS_BEFORE_SLEEP: u32 = 200;
/// Once that has been in vain so often in a row, it is tried only every so many waits.
const READS_IN_VAIN: u32 = 16;
/// What the tick is watched under: no vector has this number.
const TICK_TAG: u64 = u64::MAX;

/// Vectors `0..n` of one mode, all watched at once.
pub(super) struct Interrupts {
    pub(super) mode: IrqMode,
    events: Vec<OwnedFd>,
    /// By vector: what has been collected.
    pub(super) counts: Vec<u64>,
    tick: OwnedFd,
    watcher: OwnedFd,
    /// The waits since a vector last fired while it was being read.
    sleeps: u32,
}

impl Interrupts {
    pub(super) fn enable(bus: &dyn Bus, mode: IrqMode, vectors: u32) -> Result<Self, BusError> {
        let create = || {
            let watcher = epoll::create(epoll::CreateFlags::CLOEXEC)?;
            let watched = |vector: u32| {
                let event = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?;
                epoll::add(
                    &watcher,
                    &event,
                    epoll::EventData::new_u64(vector.into()),
                    epoll::EventFlags::IN,
                )?;
                Ok(event)
            };
            let events = (0..vectors).map(watched).collect::<Result<_, Errno>>()?;
            let tick = timerfd_create(
                TimerfdClockId::Monotonic,
                TimerfdFlags::CLOEXEC | TimerfdFlags::NONBLOCK,
            )?;
            let period = Timespec::try_from(TICK).map_err(|_| Errno::INVAL)?;
            timerfd_settime(
                &tick,
                TimerfdTimerFlags::empty(),
                &Itimerspec { it_interval: period, it_value: period },
            )?;
            epoll::add(
                &watcher,
                &tick,
                epoll::EventData::new_u64(TICK_TAG),
                epoll::EventFlags::IN,
            )?;
            let counts = vec![0; vectors as usize];
            Ok::<_, Errno>(Self { mode, events, counts, tick, watcher, sleeps: 0 })
        };
        let interrupts = create().map_err(BusError::trying("create eventfds for interrupts"))?;
        bus.enable_interrupts(mode, &interrupts.events)?;
        Ok(interrupts)
    }

    /// Waits up to `timeout` for interrupts, and reports each vector that had some, with how many.
    pub(super) fn collect(
        &mut self,
        timeout: Duration,
        mut report: impl FnMut(Route, u64),
    ) -> Result<(), BusError> {
        let mut arrived = |vector: u32, count| {
            let total = &mut self.counts[vector as usize];
            *total = total.saturating_add(count);
            report(Route { mode: self.mode, vector }, count);
        };
        if let [only] = &self.events[..]
            && !timeout.is_zero()
        {
            let is_worth_it =
                self.sleeps < READS_IN_VAIN || self.sleeps.is_multiple_of(READS_IN_VAIN);
            for _ in 0..if is_worth_it { READS_BEFORE_SLEEP } else { 0 } {
                if let Some(count) = take_count(only)? {
                    arrived(0, count);
                    self.sleeps = 0;
                    return Ok(());
                }
            }
            self.sleeps = self.sleeps.wrapping_add(1);
        }
        let early = (timeout < TICK).then(|| Timespec::try_from(timeout).unwrap_or_default());
        let mut space = [MaybeUninit::uninit(); 16];
        let ready = match epoll::wait(&self.watcher, &mut space, early.as_ref()) {
            Ok((ready, _)) => ready,
            Err(Errno::INTR) => return Ok(()),
            Err(errno) => return Err(BusError::trying("wait for an interrupt")(errno)),
        };
        for tag in ready.iter().map(|event| event.data.u64()) {
            let vector = self.events.get(tag as usize);
            if let Some(count) = take_count(vector.unwrap_or(&self.tick))?
                && vector.is_some()
            {
                arrived(tag as u32, count);
            }
        }
        Ok(())
    }
}

/// Reads and clears the counter of an eventfd or a timer, if it has fired.
#[inline]
fn take_count(counter: &OwnedFd) -> Result<Option<u64>, BusError> {
    let mut count = [0; 8];
    match rustix::io::read(counter, &mut count) {
        Ok(_) => Ok(Some(u64::from_ne_bytes(count))),
        Err(Errno::AGAIN) => Ok(None),
        Err(errno) => Err(BusError::trying("read an interrupt")(errno)),
    }
}
