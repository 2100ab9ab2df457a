//! Ties the kernel's reports on itself to an adapter, by their traces or their place in a bring-up.

use super::event::{Item, Learned, LogEvent, Subject};
use super::ties::{ADJACENT_LINES, AT_ONCE, WINDOW};
use crate::observation::{Crash, CrashKind, Logged, Observation, Reach, Tie, Topic};

/// The longest pause in a bring-up: a command's timeout, or pages of oopses.
const WITHIN_BRING_UP: Reach = Reach { seconds: 130.0, lines: 400 };
/// The length of one trace.
const TRACE_LINES: u64 = 120;

pub(super) fn tie(items: &mut [Item]) {
    for index in 0..items.len() {
        match items[index].event {
            LogEvent::Crash(kind) => tie_crash(items, index, kind),
            LogEvent::Panic if follows_its_cause(items, index) => {
                items[index].event = LogEvent::Routine
            }
            LogEvent::Panic => tie_crash(items, index, CrashKind::Oops),
            LogEvent::NoMemory { is_killing } => tie_shortage(items, index, is_killing),
            _ => {}
        }
    }
}

/// An oops, or memory that has run out, ends in a panic that adds nothing to it.
fn follows_its_cause(items: &[Item], index: usize) -> bool {
    let position = &items[index].position;
    let recent = items[..index].iter().rev().take(WINDOW).filter(|item| {
        item.position.node == position.node && item.position.line + 2 * TRACE_LINES >= position.line
    });
    recent.take_while(|item| !matches!(item.event, LogEvent::Boot)).any(|item| match &item.event {
        LogEvent::Seen(Observation::Logged(Logged::Reported { topic, .. }), _) => {
            *topic == Topic::OutOfMemory
        }
        event => event
            .crash()
            .is_some_and(|crash| crash.kind >= CrashKind::Oops && crash.tie != Tie::None),
    })
}

/// A shortage of memory is an adapter's matter only if its driver was the one to ask.
fn tie_shortage(items: &mut [Item], index: usize, is_killing: bool) {
    let position = &items[index].position;
    let trace = items[index + 1..]
        .iter()
        .take(WINDOW)
        .filter(|item| item.position.node == position.node)
        .take_while(|item| item.position.line <= position.line + TRACE_LINES)
        .take_while(|item| {
            !matches!(item.event, LogEvent::Crash(_) | LogEvent::NoMemory { .. } | LogEvent::Boot)
        });
    let asker =
        |wanted: fn(&LogEvent) -> Option<_>| trace.clone().find_map(|item| wanted(&item.event));
    let for_firmware =
        asker(|event| if let LogEvent::PagesFrame(family) = *event { Some(family) } else { None });
    let for_itself =
        asker(|event| if let LogEvent::Frame(family) = *event { family } else { None });
    let item = &mut items[index];
    item.family = for_firmware.or(for_itself.filter(|_| !is_killing));
    item.event = match item.family {
        None => LogEvent::Routine,
        Some(_) if for_firmware.is_some() && is_killing => LogEvent::topic(Topic::OutOfMemory, ""),
        Some(_) => LogEvent::topic(Topic::AllocationFailed, ""),
    };
}

fn tie_crash(items: &mut [Item], index: usize, kind: CrashKind) {
    let position = &items[index].position;
    let same_node = |item: &&Item| item.position.node == position.node;
    let before = || {
        items[..index]
            .iter()
            .rev()
            .take(4 * WINDOW)
            .filter(same_node)
            .take_while(|item| !matches!(item.event, LogEvent::Boot))
    };
    let after = || {
        items[index + 1..]
            .iter()
            .take(WINDOW)
            .filter(same_node)
            .take_while(|item| !matches!(item.event, LogEvent::Boot))
    };

    // The line that raises a warning may come just before it.
    let just_before = before().take(1).filter(|item| item.position.line + 1 >= position.line);
    let trace = after()
        .take_while(|item| item.position.line <= position.line + TRACE_LINES)
        .take_while(|item| {
            item.position.line <= position.line + ADJACENT_LINES
                || !matches!(
                    item.event,
                    LogEvent::Crash(_) | LogEvent::Panic | LogEvent::NoMemory { .. }
                )
        });
    let frame = trace.chain(just_before).find_map(|item| match item.event {
        LogEvent::Frame(family) => Some(family),
        LogEvent::PagesFrame(family) => Some(Some(family)),
        _ => None,
    });

    let of_adapter =
        |item: &&Item| item.family.is_some() && matches!(item.subject, Subject::Address(_));
    let starting = before().filter(of_adapter).find(|item| !is_crash(item)).filter(|last| {
        let own = |item: &&Item| item.subject == last.subject && !is_crash(item);
        let milestone = before().filter(own).find(|item| {
            matches!(
                item.event,
                LogEvent::Probe
                    | LogEvent::Ready
                    | LogEvent::Learned(
                        Learned::NopPassed | Learned::Firmware(_) | Learned::Interface(..)
                    )
            )
        });
        let under_way = milestone.is_some_and(|item| {
            !matches!(item.event, LogEvent::Ready | LogEvent::Learned(Learned::NopPassed))
        });
        let then_failed = after().filter(own).any(|item| {
            item.event.is_trouble() && item.position.is_near(position, WITHIN_BRING_UP)
        });
        let never_went_on = after().find(own).is_none() && last.position.is_near(position, AT_ONCE);
        kind >= CrashKind::Oops
            && under_way
            && last.position.is_near(position, WITHIN_BRING_UP)
            && (then_failed || never_went_on)
    });

    let (tie, subject, family) = match (frame, starting) {
        (Some(None), _) => (Tie::SoftwareRoce, Subject::Unnamed, None),
        (Some(family), starting) if kind != CrashKind::Corruption || starting.is_none() => {
            let last = before().filter(of_adapter).find(|item| {
                item.family == family && item.position.is_near(position, WITHIN_BRING_UP)
            });
            (Tie::Driver, last.map(|item| item.subject.clone()).unwrap_or_default(), family)
        }
        (_, Some(last)) => (Tie::BringUp, last.subject.clone(), last.family),
        _ => (Tie::None, Subject::Unnamed, None),
    };
    let item = &mut items[index];
    (item.subject, item.family) = (subject, family);
    item.event = match tie {
        Tie::None if kind < CrashKind::Oops => LogEvent::Routine,
        _ => LogEvent::logged(Logged::Crash(Crash { kind, tie })),
    };
}

fn is_crash(item: &Item) -> bool {
    matches!(item.event, LogEvent::Crash(_) | LogEvent::Panic) || item.event.crash().is_some()
}
