//! Which card differs from the others of its kind.

use std::collections::BTreeMap;

use crate::compare::speed::{self, Speed};
use crate::results::{DeviceInfo, Report, StepStatus};

/// Of two, either could be the odd one.
const MIN_PEERS: usize = 3;
/// Hosts differ too, so it takes more than it would to fail one build against another.
const SPEED_PERCENT: u64 = 50;
const MAX_DIFFERENCES_LISTED: usize = 20;
/// These do not change what a run asks of a card.
const ACCESS_FLAGS: [&str; 3] = ["--bind", "--whole-card", "--shared-card"];
const FAULT_FLAG: &str = "--fault";

/// What a card is held against its peers by.
#[derive(Default)]
pub(super) struct Traits {
    /// Peers are the same product on the same board, and all models or none.
    kind: (Option<String>, Option<String>, bool),
    values: BTreeMap<String, String>,
    /// By the work that was asked for, and the name.
    speeds: BTreeMap<(String, String), Speed>,
}

impl Traits {
    pub(super) fn of(device: &DeviceInfo, runs: &[Report]) -> Self {
        let kind = (device.name.clone(), device.psid.clone(), device.simulated);
        let mut traits = Self { kind, ..Self::default() };
        traits.values.extend(
            device
                .link
                .map(|it| ("link".to_owned(), format!("{} GT/s x{}", it.speed_gts, it.width))),
        );
        for run in runs.iter().filter(|run| run.passed()) {
            let step = run.scenario_step.as_ref().map_or(&run.run.command, |step| &step.name);
            let speeds = speed::of_run(run).into_iter().filter(|it| it.1.has_enough_samples());
            let work = work(run);
            traits.speeds.extend(
                speeds.map(|(name, speed)| ((work.clone(), format!("{step}: {name}")), speed)),
            );
        }
        // Bring-up raises some, so one that stopped early has other values.
        let is_up = |run: &&Report| {
            run.steps.iter().any(|it| it.name == "init-hca" && it.status == StepStatus::Passed)
        };
        let unasked = |run: &&Report| !run.run.arguments.iter().any(|it| it == "--cap");
        for it in runs.iter().filter(is_up).find(unasked).iter().flat_map(|run| &run.capabilities) {
            traits.values.insert(format!("capability {}", it.name), it.current.to_string());
            traits.values.extend(
                it.maximum.map(|most| (format!("the maximum of {}", it.name), most.to_string())),
            );
        }
        traits
    }
}

fn work(run: &Report) -> String {
    let (mut words, mut work) = (run.run.arguments.iter(), run.run.command.clone());
    while let Some(word) = words.next() {
        if word == FAULT_FLAG {
            words.next();
        } else if !ACCESS_FLAGS.contains(&word.as_str()) {
            work.extend([" ", word]);
        }
    }
    work
}

/// For each card, in what it differs from most of its peers.
pub(super) fn differences(cards: &[&Traits]) -> Vec<Vec<String>> {
    let mut differences = vec![Vec::new(); cards.len()];
    let (mut values, mut speeds) = (BTreeMap::<_, Vec<_>>::new(), BTreeMap::<_, Vec<_>>::new());
    for (place, Traits { kind, values: own_values, speeds: own_speeds }) in
        cards.iter().copied().enumerate()
    {
        own_values
            .iter()
            .for_each(|(name, it)| values.entry((kind, name)).or_default().push((it, place)));
        own_speeds
            .iter()
            .for_each(|(name, it)| speeds.entry((kind, name)).or_default().push((it, place)));
    }
    for ((_, name), mut all) in values.into_iter().filter(|it| it.1.len() >= MIN_PEERS) {
        all.sort();
        // A value that most have is the middle one.
        let usual = all[all.len() / 2].0;
        let most = all.iter().filter(|it| it.0 == usual).count();
        for (own, place) in all.iter().filter(|it| it.0 != usual && most * 2 > all.len()) {
            differences[*place]
                .push(format!("{name} is {own}, and {usual} on {most} of {}", all.len()));
        }
    }
    for ((_, (_, name)), mut all) in speeds.into_iter().filter(|it| it.1.len() >= MIN_PEERS) {
        all.sort_by(|a, b| a.0.micros.total_cmp(&b.0.micros));
        let usual = all[all.len() / 2].0;
        let is_odd = |own: &Speed| {
            own.is_slower(usual, SPEED_PERCENT) || usual.is_slower(own, SPEED_PERCENT)
        };
        let odd = Vec::from_iter(all.iter().filter(|it| is_odd(it.0)));
        for (own, place) in odd.iter().filter(|_| odd.len() * 2 < all.len()) {
            differences[*place]
                .push(format!("{name} is {own}, and {usual} on the middle one of {}", all.len()));
        }
    }
    for own in &mut differences {
        let more = own.len().saturating_sub(MAX_DIFFERENCES_LISTED);
        own.truncate(MAX_DIFFERENCES_LISTED);
        own.extend((more > 0).then(|| format!("and {more} more")));
    }
    differences
}
