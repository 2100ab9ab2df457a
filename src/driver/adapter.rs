//! What every driver offers, in small traits.

use std::time::Duration;

use super::{
    CapRequest, DriverError, Facts, FastRegistration, KeyDone, KeyPlan, KeyShape, KeyWork, PageUse,
    Replies, Result,
};
use crate::message::RawCommand;
use crate::observation::{
    Command, CommandFailure, Health, Limit, Limitation, Outcome, Progress, Route,
};

/// One card, from reset to teardown.
///
/// Every wait has a deadline, and watches the card's health meanwhile, so that a dead or vanished
/// card ends it early with [`DriverError::Unhealthy`]. The buffers of a command that timed out are
/// never used again. Commands are polled unless a method says otherwise, and every one is reported
/// to the device's trace.
pub(crate) trait Adapter:
    Lifecycle + CommandInterface + HealthCheck + Events + MemoryKeys + FirmwarePages + HandMade + Send
{
}

/// From reset to a working card, and back.
pub(crate) trait Lifecycle {
    /// Runs the next of [`super::steps`], and tells what it learned. Memory decoding and bus
    /// mastering are on. After the last step, probes and keys work.
    fn bring_up(&mut self, step: &'static str) -> Result<Outcome>;

    /// Undoes the next part of whatever was done, however far bring-up got, and gives that part's
    /// name and outcome; `None` when nothing is left. It leaves memory that the card may still own
    /// to [`crate::bus::Device::close`]. After a timeout each command gets at most
    /// [`crate::base::time::AFTER_TIMEOUT`], and a card that is unhealthy, failed its
    /// [`CommandInterface::polled_retry`] or times out again gets no more commands.
    fn tear_down(&mut self) -> Option<(&'static str, Result<Outcome>)>;

    /// Asks for what only `info` shows, so that bring-up need not. A query that the card lacks
    /// leaves its facts out.
    fn query_details(&mut self) -> Result<()>;

    /// All that firmware says of the card, once it is up. A query that it refuses is left out.
    fn replies(&mut self) -> Result<Replies>;

    /// What has been learned so far. It does not touch the card.
    fn facts(&self) -> Facts;
}

/// Commands to firmware.
pub(crate) trait CommandInterface {
    /// Runs any command and fills `output` with its reply. A refusal is a reply, not an error.
    fn raw(&mut self, command: &RawCommand, output: &mut [u8]) -> Result<RawReply>;

    /// Runs commands side by side, in any order, where the card takes several at once. Each reply
    /// goes to `done` with the place of its command, also when another command then fails.
    fn raw_batch(
        &mut self,
        commands: &[RawCommand],
        done: &mut dyn FnMut(usize, RawReply, Vec<u8>),
    ) -> Result<()> {
        commands.iter().enumerate().try_for_each(|(place, command)| {
            let mut output = vec![0; command.output_bytes];
            self.raw(command, &mut output).map(|reply| done(place, reply, output))
        })
    }

    /// The deadline of a command.
    fn command_limit(&self) -> Limit;

    /// How keys and raw commands complete from now on. Interrupts need [`Events::route_events`].
    fn set_completion(&mut self, completion: Completion) -> Result<()>;

    /// After a timeout: whether the card still answers a harmless polled command, on mlx5 in
    /// another slot, within the shorter of the deadline and [`crate::base::time::AFTER_TIMEOUT`]. A
    /// refusal is an answer.
    fn polled_retry(&mut self) -> Result<bool>;
}

/// The card's own word on its health.
pub(crate) trait HealthCheck {
    /// Reads the card's health. With `watch`, it also takes the seconds (by [`crate::bus::Device::pause`]) that
    /// it needs to tell a stopped health counter from a slow one, but no longer than until it moves.
    fn health(&mut self, watch: bool) -> Result<Health>;

    /// mlx5: what the health buffer held before the first command.
    fn old_error(&self) -> Option<Health> {
        None
    }

    /// Fails if the card shows that it will complete nothing more. An error that firmware has
    /// recorded and survived does not count.
    fn expect_alive(&mut self) -> Result<()> {
        match self.health(false)? {
            Health::Good => Ok(()),
            health => Err(DriverError::Unhealthy { health, during: None }),
        }
    }
}

/// The EQ that announces completed commands, and the probes that test its interrupt.
pub(crate) trait Events {
    /// Makes an armed EQ for command completions that raises `route`, and gives its
    /// number. The caller has enabled that interrupt, and removed any earlier queue.
    fn route_events(&mut self, route: Route) -> Result<u32>;

    /// Removes that queue, if there is one, and returns to polling.
    fn unroute_events(&mut self) -> Result<()>;

    /// Posts a command that completes by an event in that queue, and does not wait for it.
    fn post_probe(&mut self, probe: Probe) -> Result<Command>;

    /// How far the probe has got. It consumes no event and arms nothing.
    fn probe_progress(&mut self) -> Result<Progress>;

    /// Does what an interrupt handler would: clears the card's INTx cause, consumes all events,
    /// serves page requests and arms the queues again. A probe that was refused is an error. The
    /// caller unmasks.
    fn acknowledge(&mut self) -> Result<Acknowledged>;

    /// Consumes the events that have come and answers page requests, without waiting. It works at
    /// any step of bring-up.
    fn serve(&mut self) -> Result<()>;

    /// Gives up on the probe, so that another can be posted. One that may still be running counts
    /// as timed out.
    fn abandon_probe(&mut self);
}

/// MKeys, made and destroyed many at a time.
pub(crate) trait MemoryKeys {
    /// Sets the shape of the keys to come, while none exists.
    fn prepare_keys(&mut self, shape: KeyShape) -> Result<KeyPlan>;

    /// Queues one piece of work. The caller keeps at most [`KeyPlan::depth`] outstanding.
    fn submit_key(&mut self, work: KeyWork) -> Result<()>;

    /// Starts all queued work, with one doorbell where the card allows, waits until some of the
    /// outstanding work has ended, and appends that to `done`, even when it then fails. Polling, it
    /// neither allocates nor makes a system call per command.
    fn reap_keys(&mut self, done: &mut Vec<KeyDone>) -> Result<()>;

    /// Reads a key back from the card, and checks it against what was asked for.
    fn verify_key(&mut self, key: u32) -> Result<Outcome>;

    /// Registration by work request, where the driver has it.
    fn fast_registration(&mut self) -> Option<&mut dyn FastRegistration> {
        None
    }
}

/// The pages that mlx5 firmware asks for as it runs. The older cards ask for none.
pub(crate) trait FirmwarePages {
    /// On mlx5. It does not touch the card, and is cheap enough to ask in a loop.
    fn page_use(&self) -> Option<PageUse> {
        None
    }

    /// After a command was refused: answers the requests for pages that may be why.
    fn supply_pages(&mut self, _refusal: CommandFailure) -> Result<()> {
        Ok(())
    }

    /// Holds until teardown, which serves every request.
    fn set_page_policy(&mut self, _policy: PagePolicy) -> Result<()> {
        Err(DriverError::Unsupported(Limitation::NoPageRequests))
    }
}

/// What a user needs beside commands, to set a card up and make objects by hand.
pub(crate) trait HandMade {
    /// mlx5: values for SET_HCA_CAP, in place of any asked for before. Of two for one capability
    /// the later counts. One above the card's maximum fails that step, unless it `is_forced`.
    fn request_capabilities(&mut self, _requests: &[CapRequest], _is_forced: bool) {}

    /// mlx5, after the boot pages: fails as that step would, and changes nothing.
    fn check_capabilities(&mut self, _requests: &[CapRequest]) -> Result<()> {
        Ok(())
    }

    /// mlx5: arms an EQ that has its doorbell in this UAR.
    fn arm_eq(&mut self, _uar: u32, _eqn: u8, _cons_index: u32) -> Result<()> {
        Err(DriverError::Unsupported(Limitation::OnlyOnMlx5))
    }

    /// mthca and mlx4: backs an entry of a table until teardown. With no `index` it takes a free
    /// entry of the MPT, which the driver then leaves alone.
    fn map_icm(&mut self, _table: &str, _index: Option<u32>) -> Result<IcmEntry> {
        Err(DriverError::Unsupported(Limitation::NoIcmTables))
    }
}

/// An entry of a context table that has memory behind it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct IcmEntry {
    pub(crate) index: u32,
    pub(crate) address: u64,
    /// Of the MPT: what the entry's field `key` takes, and the key as work requests name it.
    pub(crate) keys: Option<(u32, u32)>,
}

/// A command whose only purpose is its completion.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Probe {
    Nop,
    /// A query that Linux uses too.
    Query,
}

/// What [`Events::acknowledge`] found.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Acknowledged {
    /// The probe's event was there, so the probe is over.
    pub(crate) probe_done: bool,
    /// Every other event in any queue; each may have raised an interrupt of its own.
    pub(crate) other_events: u32,
}

/// How the driver learns that a command has ended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum, serde::Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Completion {
    /// It watches the command itself.
    #[default]
    Poll,
    /// It sleeps until the card interrupts.
    Irq,
}

/// How the driver answers when mlx5 firmware asks for pages as it runs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum PagePolicy {
    /// It gives them at once, within the memory budget.
    #[default]
    Serve,
    /// It says that it has none, as Linux does when it is out of memory.
    Deny,
    /// It gives them after this long.
    Delay(Duration),
}

/// What firmware answered beside the output bytes.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct RawReply {
    /// `None` if the command succeeded.
    pub(crate) failure: Option<CommandFailure>,
    /// The older cards: the output parameter, where there was no output mailbox.
    pub(crate) immediate: Option<u64>,
    /// The driver knows what the command has changed, and teardown allows for it.
    pub(crate) is_followed: bool,
}
