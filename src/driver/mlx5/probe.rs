//! Commands that are sent only to see them complete, and the EQ that announces them.

use hw_defs::mlx5::{EventType, Input, NopIn, Opcode, QueryAdapterIn, QueryIssiIn};

use super::commands::{Commands, command};
use super::events::{EqBuffer, Uar};
use super::firmware::{CommandEvents, Condition, Firmware};
use super::queue::each_slot;
use crate::driver::{Acknowledged, Completion, DriverError, Probe, Result};
use crate::observation::{Command, Mlx5Limitation, Progress, Route};
use crate::results::IrqMode;

#[derive(Default)]
pub(super) struct Prober {
    /// The slot of the probe in flight.
    slot: Option<usize>,
    /// Slots of probes that completed unannounced. A late event would be taken for the next one's.
    unannounced: u32,
    spare_buffer: Option<EqBuffer>,
}

impl Prober {
    pub(super) fn route(
        &mut self,
        firmware: &mut Firmware,
        uar: &Uar,
        route: Route,
    ) -> Result<u32> {
        if route.mode == IrqMode::Intx {
            return Err(Mlx5Limitation::Intx.into());
        }
        let buffer = self
            .spare_buffer
            .take()
            .map_or_else(|| firmware.alloc_eq_buffer("command event queue"), Ok)?;
        // As in Linux, the queue is made by polling, with nothing else in flight.
        let queue = firmware.alone(|firmware| {
            firmware.create_eq(buffer, uar, route.vector, Some(EventType::CMD))
        })?;
        let number = queue.number;
        firmware.command_events = Some(CommandEvents { queue, announced: 0 });
        (firmware.events_seen, self.unannounced) = (0, 0);
        // This arms it. On a recorded ConnectX-4 Lx a queue got no event for its own creation.
        firmware.consume_events(true)?;
        Ok(number.into())
    }

    pub(super) fn unroute(&mut self, firmware: &mut Firmware) -> Result<()> {
        self.abandon(firmware);
        firmware.completion = Completion::Poll;
        let Some(events) = firmware.command_events.take() else { return Ok(()) };
        if firmware.condition != Condition::Dead {
            let buffer = firmware.alone(|firmware| firmware.destroy_eq(events.queue))?;
            self.spare_buffer = Some(buffer);
        }
        Ok(())
    }

    pub(super) fn post(&mut self, firmware: &mut Firmware, probe: Probe) -> Result<Command> {
        match probe {
            Probe::Nop => self.post_input(firmware, &NopIn::new()),
            Probe::Query => self.post_input(firmware, &QueryAdapterIn::new()),
        }
    }

    fn post_input<C: Input>(&mut self, firmware: &mut Firmware, input: &C) -> Result<Command> {
        // Polled commands take the lowest slots, and their events too may still be on their way.
        let highest = |slots| each_slot(slots).last();
        let free = firmware.queue.free();
        let slot = highest(free & !self.unannounced).or_else(|| highest(free));
        let slot = slot.ok_or(Mlx5Limitation::NoSlotLeft)?;
        firmware.queue.post(slot, input.as_bytes(), size_of::<C::Output>())?;
        self.slot = Some(slot);
        firmware.start(1 << slot)?;
        Ok(command(C::OPCODE))
    }

    pub(super) fn progress(&self, firmware: &mut Firmware) -> Result<Progress> {
        self.slot.map_or(Ok(Progress::default()), |slot| firmware.progress(slot, Completion::Irq))
    }

    pub(super) fn acknowledge(&mut self, firmware: &mut Firmware) -> Result<Acknowledged> {
        firmware.catch_up(true)?;
        let events = std::mem::take(&mut firmware.events_seen);
        let announced = firmware.command_events.as_ref().map_or(0, |events| events.announced);
        match self.slot {
            Some(slot) if firmware.queue.completed(announced & 1 << slot)? != 0 => {
                self.slot = None;
                match firmware.queue.finish(slot)?.failure {
                    Some(failure) => Err(DriverError::Failed(failure)),
                    None => Ok(Acknowledged {
                        probe_done: true,
                        other_events: events.saturating_sub(1),
                    }),
                }
            }
            _ => Ok(Acknowledged { probe_done: false, other_events: events }),
        }
    }

    pub(super) fn abandon(&mut self, firmware: &mut Firmware) {
        let Some(slot) = self.slot.take() else { return };
        self.unannounced |= 1 << slot;
        firmware.queue.abandon(1 << slot);
        if !firmware.queue.is_free(slot) {
            firmware.note_missed_deadline();
        }
    }
}

/// Whether firmware answers a harmless command other than the one that it has left unanswered.
pub(super) fn polled_retry(firmware: &mut Firmware) -> Result<bool> {
    firmware.condition = firmware.condition.max(Condition::MissedDeadline);
    let queue = &firmware.queue;
    let issi_hangs =
        each_slot(queue.abandoned()).any(|slot| queue.opcode(slot) == Opcode::QUERY_ISSI);
    let outcome = match issi_hangs {
        true => firmware.exec(&NopIn::new()).map(drop),
        false => firmware.exec(&QueryIssiIn::new()).map(drop),
    };
    match outcome {
        Ok(()) | Err(DriverError::Failed(_)) => Ok(true),
        Err(DriverError::Timeout(_)) => Ok(false),
        Err(error) => Err(error),
    }
}
