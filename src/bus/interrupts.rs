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
use crate::observation::{IrqMode, Route};

/// The longest that one wait lasts. A running tick ends it, since setting a timer for each wait
/// costs as much as a quick command.
pub(super) const TICK: Duration = Duration::from_millis(10);
/// What the tick is watched under: no vector has this number.
const TICK_TAG: u64 = u64::MAX;

/// Vectors `0..n` of one mode, all watched at once.
pub(super) struct Interrupts {
    pub(super) mode: IrqMode,
    events: Vec<OwnedFd>,
    tick: OwnedFd,
    watcher: OwnedFd,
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
            Ok::<_, Errno>(Self { mode, events, tick, watcher })
        };
        let interrupts = create().map_err(BusError::trying("create eventfds for interrupts"))?;
        bus.enable_interrupts(mode, &interrupts.events)?;
        Ok(interrupts)
    }

    /// Waits up to `patience` for interrupts, and reports each vector that had some, with how many.
    pub(super) fn collect(
        &self,
        patience: Duration,
        mut arrived: impl FnMut(Route, u64),
    ) -> Result<(), BusError> {
        let timeout = (patience < TICK).then(|| Timespec::try_from(patience).unwrap_or_default());
        let mut space = [MaybeUninit::uninit(); 16];
        let ready = match epoll::wait(&self.watcher, &mut space, timeout.as_ref()) {
            Ok((ready, _)) => ready,
            Err(Errno::INTR) => return Ok(()),
            Err(errno) => return Err(BusError::trying("wait for an interrupt")(errno)),
        };
        for tag in ready.iter().map(|event| event.data.u64()) {
            let (vector, mut count) = (self.events.get(tag as usize), [0; 8]);
            match rustix::io::read(vector.unwrap_or(&self.tick), &mut count) {
                Ok(_) if vector.is_some() => arrived(
                    Route { mode: self.mode, vector: tag as u32 },
                    u64::from_ne_bytes(count),
                ),
                Ok(_) | Err(Errno::AGAIN) => {}
                Err(errno) => return Err(BusError::trying("read an interrupt")(errno)),
            }
        }
        Ok(())
    }
}
