//! Bring-up undone, last step first, until firmware holds no page of ours.

use std::time::{Duration, Instant};

use hw_defs::mlx5::{DisableHcaIn, TeardownHcaIn, TeardownProfile};

use super::Mlx5;
use super::commands::{Commands, command};
use super::firmware::{Condition, Firmware};
use super::queue::each_slot;
use crate::base::time::AFTER_TIMEOUT;
use crate::driver::{DriverError, PagePolicy, Result};
use crate::observation::{Mlx5Object, Mlx5Outcome};

/// How long firmware is left alone after it has returned no page.
const PAGE_RETURN_PAUSE: Duration = Duration::from_millis(10);

/// Something that firmware holds until it is told otherwise.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Resource {
    Enabled,
    Pages,
    Initialized,
    PageEvents,
    Object(Mlx5Object, u32),
}

impl Resource {
    /// From ENABLE_HCA on, firmware may be given pages.
    pub(super) const OF_ENABLE_HCA: [Self; 2] = [Self::Enabled, Self::Pages];
}

type Undone = Option<(&'static str, Result<Mlx5Outcome>)>;

impl Mlx5 {
    pub(super) fn undo_next(&mut self) -> Undone {
        let firmware = self.firmware.value.as_mut()?;
        firmware.pages.policy = PagePolicy::Serve;
        self.prober.abandon(firmware);
        if !can_go_on(firmware) {
            return None;
        }
        if let Some(keys) = self.keys.value.as_mut().filter(|keys| keys.has_outstanding_work()) {
            let outcome = keys.settle(firmware);
            return Some(("settle-keys", outcome.map(|()| Mlx5Outcome::Settled)));
        }
        if let Some(number) = firmware.command_events.as_ref().map(|events| events.queue.number) {
            let outcome = self.prober.unroute(firmware);
            return Some(("destroy-command-eq", outcome.map(|()| destroyed_eq(number))));
        }
        if let Some(outcome) = self.user_objects.destroy(firmware) {
            if !self.user_objects.are_gone() {
                // They may rest on the driver's own, and TEARDOWN_HCA frees them all together.
                self.resources.retain(|resource| !matches!(resource, Resource::Object(..)));
            }
            return Some(("destroy-objects", outcome));
        }
        let resource = self.resources.pop()?;
        self.undo(resource).or_else(|| self.undo_next())
    }

    /// `None` if there turns out to be nothing to do.
    fn undo(&mut self, resource: Resource) -> Undone {
        let firmware = self.firmware.value.as_mut()?;
        Some(match resource {
            // Firmware would refuse. TEARDOWN_HCA frees the keys and their PD together.
            Resource::Object(Mlx5Object::Pd, _)
                if self.keys.value.as_ref().is_some_and(|keys| keys.live() > 0) =>
            {
                return None;
            }
            Resource::Object(object, number) => {
                let outcome = object.destroy(firmware, number);
                (object.step(), outcome.map(|()| Mlx5Outcome::Object(object, number)))
            }
            Resource::PageEvents => ("destroy-eq", destroy_page_eq(firmware).transpose()?),
            Resource::Initialized => {
                let input = TeardownHcaIn::new().with_profile(TeardownProfile::GRACEFUL_CLOSE);
                let outcome = firmware.exec(&input);
                // A function that still runs needs its pages, so Linux stops here too.
                let outcome = outcome.inspect_err(|_| self.resources.clear());
                ("teardown-hca", outcome.map(|_| Mlx5Outcome::TornDown))
            }
            Resource::Pages if firmware.pages.held() == 0 => return None,
            Resource::Pages => ("reclaim-pages", reclaim_pages(firmware, self.page_return_timeout)),
            Resource::Enabled => {
                let is_embedded_cpu = firmware.pages.function.is_embedded_cpu;
                let input = DisableHcaIn::new().with_embedded_cpu_function(is_embedded_cpu);
                ("disable-hca", firmware.exec(&input).map(|_| Mlx5Outcome::Disabled))
            }
        })
    }
}

/// While a command that changes firmware's state may yet complete, nobody knows what there is to
/// undo, and only a reset helps.
fn can_go_on(firmware: &Firmware) -> bool {
    firmware.condition != Condition::Dead
        && each_slot(firmware.queue.abandoned())
            .all(|slot| command(firmware.queue.opcode(slot)).only_reads())
}

fn destroy_page_eq(firmware: &mut Firmware) -> Result<Option<Mlx5Outcome>> {
    // A request that has come is answered, so that firmware does not go on waiting for it.
    let answered = firmware.catch_up(false);
    firmware.pages.drop_requests(firmware.device.trace());
    let Some(queue) = firmware.page_events.take() else { return Ok(None) };
    let number = queue.number;
    answered.and_then(|()| firmware.await_page_answer())?;
    firmware.pages.drop_requests(firmware.device.trace());
    firmware.destroy_eq(queue).map(|_| Some(destroyed_eq(number)))
}

fn destroyed_eq(number: u8) -> Mlx5Outcome {
    Mlx5Outcome::Object(Mlx5Object::Eq, number.into())
}

/// Asks until all pages are back, or none has come for as long as firmware may take.
fn reclaim_pages(firmware: &mut Firmware, timeout: Duration) -> Result<Mlx5Outcome> {
    let (held_at_first, mut without_progress) = (firmware.pages.held(), Duration::ZERO);
    while firmware.pages.held() > 0 {
        let (held, asked_at) = (firmware.pages.held(), Instant::now());
        firmware.free_page_slot()?;
        firmware.pages.post_take(&mut firmware.queue, held)?;
        let refusal = firmware.await_page_answer();
        firmware.pages.drop_requests(firmware.device.trace());
        if let Some(failure) = refusal? {
            return Err(DriverError::Failed(failure));
        }
        if firmware.pages.held() < held {
            without_progress = Duration::ZERO;
            continue;
        }
        without_progress += asked_at.elapsed() + PAGE_RETURN_PAUSE;
        let is_hurried =
            firmware.condition != Condition::Answering || firmware.device.cancel().is_requested();
        if without_progress > if is_hurried { timeout.min(AFTER_TIMEOUT) } else { timeout } {
            let ledger = firmware.pages.ledger;
            return Err(DriverError::PagesNotReturned {
                given: ledger.given,
                returned: ledger.returned,
            });
        }
        firmware.device.pause(PAGE_RETURN_PAUSE);
    }
    Ok(Mlx5Outcome::PagesReclaimed(held_at_first))
}
