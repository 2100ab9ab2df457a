//! Cuts each device's messages into episodes, within which one failure may follow from another.

use std::collections::HashMap;

use super::assemble;
use super::event::{Item, Learned, LogEvent};
use super::ledger::Ledger;
use crate::diagnosis::{self, Source};
use crate::observation::{Node, Reach};

/// After such a silence, what comes no longer follows from what was.
const SAME_EPISODE: Reach = Reach { seconds: 600.0, lines: 2000 };
/// Stamps may be this far out of order within one boot.
const MAX_SECONDS_BACK: f64 = 10.0;

/// Enters a stretch of the log in the ledger.
pub(super) fn interpret(items: &[Item], ledger: &mut Ledger) {
    let mut boots: HashMap<Node, u64> = HashMap::new();
    let mut open: HashMap<_, usize> = HashMap::new();
    let mut episodes: Vec<Vec<&Item>> = Vec::new();
    // The last start of each host, and of each device's driver.
    let mut starts = HashMap::new();
    for item in items {
        if starts_over(item) {
            starts.insert((item.position.node, Some(&item.subject)), item.order);
        }
        let boot = boots.entry(item.position.node).or_default();
        if matches!(item.event, LogEvent::Boot) {
            *boot += 1;
            starts.insert((item.position.node, None), item.order);
            continue;
        }
        let device = (item.position.node, *boot, &item.subject);
        match open.get(&device).map(|&index| &mut episodes[index]) {
            Some(episode) if continues(episode, item) => episode.push(item),
            _ => {
                open.insert(device, episodes.len());
                episodes.push(vec![item]);
            }
        }
    }
    for episode in episodes {
        let (node, subject) = (episode[0].position.node, &episode[0].subject);
        let start = starts.get(&(node, None)).max(starts.get(&(node, Some(subject))));
        let mut drafts = assemble::drafts(&episode);
        drafts.iter_mut().for_each(|it| it.seen.is_past = start > Some(&it.seen.order));
        diagnosis::fold(drafts, Source::Log, ledger);
    }
}

fn starts_over(item: &Item) -> bool {
    matches!(item.event, LogEvent::Probe | LogEvent::Learned(Learned::Firmware(_)))
}

fn continues(episode: &[&Item], item: &Item) -> bool {
    // Failed steps alone end nothing, as their cause may still come.
    let has_ended = || {
        episode.iter().rev().take(64).any(|earlier| {
            earlier.event.is_trouble() && !matches!(earlier.event, LogEvent::Step(_))
        })
    };
    // A clock that goes back is another boot's, or another excerpt's.
    let is_near = |last: &&Item| {
        last.position.is_near(&item.position, SAME_EPISODE)
            && item
                .position
                .seconds_since(&last.position)
                .is_none_or(|gap| gap >= -MAX_SECONDS_BACK)
    };
    let last_trouble = episode.iter().rev().take(64).find(|earlier| earlier.event.is_trouble());
    last_trouble.or(episode.last()).is_some_and(is_near) && !(starts_over(item) && has_ended())
}
