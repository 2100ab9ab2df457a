//! Puts a cause before the symptoms that were reported ahead of it.

use std::collections::HashSet;

use super::Foldable;
use super::role::{Role, role};
use super::table::needs_dma;
use crate::diagnosis::Source;
use crate::observation::{Logged, Observation, Observed, Reach, Topic};

/// A fault may be logged this much later than its first symptom.
const LOGGED_LATE: Reach = Reach { seconds: 10.0, lines: 12 };
/// The same for a failed step, which a whole report may part from its cause.
const LOGGED_AFTER_STEP: Reach = Reach { lines: 40, ..LOGGED_LATE };

pub(super) fn put_causes_first(episode: &mut [impl Foldable], source: Source) {
    if source == Source::Live {
        return put_symptoms_of_blocked_dma_last(episode);
    }
    // An application's line has its own clock, and is often pasted first.
    episode.sort_by_key(|it| role(&it.seen().what) == Role::Application);
    let kernels = episode.partition_point(|it| role(&it.seen().what) != Role::Application);
    let episode = &mut episode[..kernels];
    // The earliest failure leads, unless it is a mere symptom of one that was logged after it.
    if let Some(first) = episode.iter().position(|it| role(&it.seen().what) != Role::Aside) {
        let failures = &mut episode[first..];
        put_cause_before_steps(failures);
        put_fault_before_silence(failures);
        blame_first_step(failures);
    }
}

/// The kernel's word on a live run comes last, after the timeouts that it explains.
fn put_symptoms_of_blocked_dma_last(episode: &mut [impl Foldable]) {
    let is_fault =
        |seen: &&Observed| matches!(seen.what, Observation::Logged(Logged::DmaFault { .. }));
    let faults = episode.iter().map(Foldable::seen).filter(is_fault);
    let blocked: HashSet<_> = faults.map(|seen| seen.device.clone()).collect();
    episode.sort_by_key(|it| blocked.contains(&it.seen().device) && needs_dma(&it.seen().what));
}

fn shows_no_cause(seen: &Observed) -> bool {
    matches!(role(&seen.what), Role::Step | Role::Aside)
}

fn put_cause_before_steps(failures: &mut [impl Foldable]) {
    let Some(at) = failures.iter().position(|it| !shows_no_cause(it.seen())) else { return };
    let (first, cause) = (failures[0].seen(), failures[at].seen());
    let is_crash = matches!(cause.what, Observation::Logged(Logged::Crash(_)));
    if !is_crash && cause.position.is_near(&first.position, LOGGED_AFTER_STEP) {
        let order = first.order;
        move_to_front(failures, at, order);
    }
}

fn put_fault_before_silence(failures: &mut [impl Foldable]) {
    let reports = |seen: &Observed, wanted| match seen.what {
        Observation::Logged(Logged::Reported { topic, .. }) => topic == wanted,
        _ => false,
    };
    let first = failures[0].seen();
    let queue_stopped = reports(first, Topic::TransmitTimeout);
    let explains = |seen: &Observed| {
        let is_fault = matches!(
            seen.what,
            Observation::Unhealthy { .. }
                | Observation::Logged(Logged::DmaFault { .. } | Logged::InterruptBlocked(_))
        ) || (queue_stopped && reports(seen, Topic::MissedCompletions));
        is_fault
            && role(&seen.what) != Role::Aside
            && seen.position.is_near(&first.position, LOGGED_LATE)
    };
    if (queue_stopped || matches!(role(&first.what), Role::Silence | Role::Completion))
        && let Some(at) = failures.iter().map(Foldable::seen).position(explains)
    {
        let order = first.order.saturating_sub(1);
        move_to_front(failures, at, order);
    }
}

fn move_to_front(failures: &mut [impl Foldable], at: usize, order: u64) {
    failures[at].seen_mut().order = order;
    failures[..=at].rotate_right(1);
}

/// With no better cause, the first step that failed is why the driver gave up.
fn blame_first_step(failures: &mut [impl Foldable]) {
    let mut steps = failures.iter().map(Foldable::seen).take_while(|seen| shows_no_cause(seen));
    let gave_up = steps.find_map(|seen| match &seen.what {
        Observation::Logged(Logged::StepFailed(step)) if step.fatal => Some(step.errno),
        _ => None,
    });
    if let (Observation::Logged(Logged::StepFailed(step)), Some(errno)) =
        (&mut failures[0].seen_mut().what, gave_up)
    {
        step.fatal = true;
        step.errno = step.errno.or(errno.filter(|_| step.command.is_none()));
    }
}
