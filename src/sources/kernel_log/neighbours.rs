//! What the observations of one episode make of each other, before they are folded.

use hw_defs::adapters::Family;

use super::ledger::Draft;
use super::ties::AT_ONCE;
use crate::base::Errno;
use crate::diagnosis::{is_error, takes_device_down};
use crate::observation::{CommandFailure, Complaint, Logged, Observation, Position, Reach};

/// A driver undoes its bring-up before it prints the errno.
const WHILE_UNWINDING: Reach = Reach { seconds: 130.0, lines: 12 };
/// The modifier of ACCESS_REG that reads.
const READ: u16 = 1;

/// `drafts` are in the log's order.
pub(super) fn weigh(drafts: &mut [Draft]) {
    look_ahead(drafts);
    adopt_unrecognised(drafts.iter_mut(), true);
    adopt_unrecognised(drafts.iter_mut().rev(), false);
}

/// Gives a fatal step the errno that its caller prints, and excuses a refused register read that
/// no such step follows.
fn look_ahead(drafts: &mut [Draft]) {
    let mut gave_up: Option<(Position, Option<Errno>)> = None;
    for seen in drafts.iter_mut().rev().map(|draft| &mut draft.seen) {
        let within =
            |reach| gave_up.as_ref().filter(|later| later.0.is_near(&seen.position, reach));
        match &mut seen.what {
            Observation::Logged(Logged::StepFailed(step)) if step.fatal => {
                // On the older families, a command's errno stands for its status.
                if step.command.is_none_or(|command| command.family == Family::Mlx5) {
                    step.errno = step.errno.or(within(WHILE_UNWINDING).and_then(|later| later.1));
                }
                gave_up = Some((seen.position.clone(), step.errno));
            }
            Observation::CommandFailed(failure)
                if is_declined_read(failure) && within(AT_ONCE).is_none() =>
            {
                seen.what = Observation::Logged(Logged::RegisterRefused(*failure));
            }
            _ => {}
        }
    }
}

fn is_declined_read(failure: &CommandFailure) -> bool {
    let complaint = Complaint::of(failure.command.family, failure.status);
    (failure.command.name(), failure.modifier) == (Some("ACCESS_REG"), Some(READ))
        && matches!(complaint, Complaint::Unsupported | Complaint::Input | Complaint::Object)
}

/// A failure in unknown words is one more failed step if it stands beside a known error, or
/// comes after the device has gone down.
fn adopt_unrecognised<'a>(drafts: impl Iterator<Item = &'a mut Draft>, is_forward: bool) {
    let (mut error, mut is_down): (Option<Position>, _) = (None, false);
    for seen in drafts.map(|draft| &mut draft.seen) {
        match &seen.what {
            Observation::Logged(Logged::Unrecognised { step, is_minor: false }) => {
                let is_beside =
                    error.as_ref().is_some_and(|error| error.is_near(&seen.position, AT_ONCE));
                if is_beside || is_down || step.errno == Some(Errno::ENOLINK) {
                    seen.what = Observation::Logged(Logged::StepFailed(step.clone()));
                    seen.details.clear();
                }
            }
            Observation::Logged(Logged::Application(_)) => {}
            Observation::Logged(Logged::Completion(error)) if error.program.is_some() => {}
            what if is_error(what) => {
                is_down |= is_forward && takes_device_down(what);
                error = Some(seen.position.clone());
            }
            _ => {}
        }
    }
}
