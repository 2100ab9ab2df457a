//! The enabled interrupts of a device, on eventfds.

use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::time::Duration;

use rustix::event::{EventfdFlags, Timespec, epoll, eventfd};
use rustix::io::Errno;

use super::{Bus, BusError};
use crate::observation::{IrqMode, Route};

/// Vectors `0..n` of one mode, all watched at once.
pub(super) struct Interrupts {
    pub(super) mode: IrqMode,
    events: Vec<OwnedFd>,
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
            Ok::<_, Errno>(Self { mode, events, watcher })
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
        let timeout = Timespec::try_from(patience).unwrap_or_default();
        let mut space = [MaybeUninit::uninit(); 16];
        let ready = match epoll::wait(&self.watcher, &mut space, Some(&timeout)) {
            Ok((ready, _)) => ready,
            Err(Errno::INTR) => return Ok(()),
            Err(errno) => return Err(BusError::trying("wait for an interrupt")(errno)),
        };
        for vector in ready.iter().map(|event| event.data.u64() as u32) {
            let mut count = [0; 8];
            match self.events.get(vector as usize).map(|event| rustix::io::read(event, &mut count))
            {
                Some(Ok(_)) => {
                    arrived(Route { mode: self.mode, vector }, u64::from_ne_bytes(count))
                }
                None | Some(Err(Errno::AGAIN)) => {}
                Some(Err(errno)) => return Err(BusError::trying("read an interrupt")(errno)),
            }
        }
        Ok(())
    }
}
