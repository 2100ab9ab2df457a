//! Folds consequences under their causes, for live runs and logs alike.

mod across;
mod order;
mod role;
mod table;

use std::cmp::Reverse;

pub(crate) use across::fold_across;
pub(crate) use role::{is_error, takes_device_down};

use super::Source;
use crate::observation::{Observation, Observed};
use role::role;
use table::Fit;

/// A cause, with what merely follows from it.
pub(crate) struct Folded {
    pub(crate) cause: Observed,
    pub(crate) consequences: Vec<Observed>,
}

/// An observation, with whatever else its source keeps about it.
pub(crate) trait Foldable {
    fn seen(&self) -> &Observed;
    fn seen_mut(&mut self) -> &mut Observed;
}

/// Where [`fold`] puts its results. A log's has bounds, since a log may be endless.
pub(crate) trait Causes<T> {
    /// Gives the cause's index, if there was room for it.
    fn add(&mut self, cause: T) -> Option<usize>;
    fn add_consequence(&mut self, cause: usize, effect: T);
}

/// An earlier observation, with the index of the cause under which its consequences go.
struct Candidate {
    what: Observation,
    device: Option<String>,
    cause: usize,
}

/// Tells causes from consequences in an episode: a whole live run, or a device's part of a log
/// between two breaks. It is in the order in which things were reported.
pub(crate) fn fold<T: Foldable>(mut episode: Vec<T>, source: Source, causes: &mut impl Causes<T>) {
    order::put_causes_first(&mut episode, source);
    let mut earlier: Vec<Candidate> = Vec::new();
    for next in episode {
        let seen = next.seen();
        let found = best_cause(&earlier, seen, source);
        // A chain of consequences needs evidence for each link, which a log does not have.
        let can_explain = source == Source::Live || (found.is_none() && is_error(&seen.what));
        let kept = can_explain.then(|| (seen.what.clone(), seen.device.clone()));
        let cause = match found {
            Some(cause) => {
                causes.add_consequence(cause, next);
                found
            }
            None => causes.add(next),
        };
        if let Some(((what, device), cause)) = kept.zip(cause) {
            if source == Source::Log {
                drop_superseded(&mut earlier);
            }
            earlier.push(Candidate { what, device, cause });
        }
    }
}

/// The one that fits best. Among equals it is the earliest, or for a loose fit the nearest.
fn best_cause(earlier: &[Candidate], effect: &Observed, source: Source) -> Option<usize> {
    let own = earlier.iter().enumerate().filter(|(_, it)| it.device == effect.device);
    let fits = own.filter_map(|(at, it)| Some((table::fit(source, &it.what, effect)?, at)));
    let (_, at) =
        fits.max_by_key(|&(fit, at)| (fit, (fit == Fit::Loose).then_some(at), Reverse(at)))?;
    Some(earlier[at].cause)
}

/// Of a log's candidates only the first in each role and the latest can be the best. Dropping the
/// rest keeps the work linear in a flood of errors.
fn drop_superseded(earlier: &mut Vec<Candidate>) {
    if let [before @ .., last] = &earlier[..]
        && before.iter().any(|it| it.device == last.device && role(&it.what) == role(&last.what))
    {
        earlier.pop();
    }
}

impl Foldable for Observed {
    fn seen(&self) -> &Observed {
        self
    }

    fn seen_mut(&mut self) -> &mut Observed {
        self
    }
}

impl Causes<Observed> for Vec<Folded> {
    fn add(&mut self, cause: Observed) -> Option<usize> {
        self.push(Folded { cause, consequences: Vec::new() });
        Some(self.len() - 1)
    }

    fn add_consequence(&mut self, cause: usize, effect: Observed) {
        self[cause].consequences.push(effect);
    }
}
