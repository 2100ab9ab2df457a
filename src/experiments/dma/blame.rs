//! From the placements that failed to what they have in common, by further bring-ups.
//!
//! A placement is blamed only if it fails three times, and the low one passes after each failure. Any
//! other failure is reported as what it was.

use super::grid::{Aspect, Attempt, Grid, Halt};
use super::with_top_bit;
use crate::bus::End;
use crate::observation::{Culprit, Doubt, Observation, PlacementProblem};
use crate::results::{DmaRow, DmaStatus, IovaRange};

/// A fault that strikes at random passes for a placement's up to 3 times in 100 with one repeat,
/// and less than once with two.
const REPEATS: usize = 2;

/// Records a finding for every failure, and gives the first address bit that fails, if one does.
pub(super) fn judge(grid: &mut Grid<'_>) -> Option<u32> {
    let lowest = failed(grid, &[Aspect::Address]).min_by_key(|&index| top_bit(row(grid, index)));
    let address = lowest.and_then(|index| blame_address(grid, index));
    let bit = match address {
        Some((culprit @ Culprit::Bit { bit, .. }, index)) => {
            confirm(grid, culprit, index, |row| top_bit(row) >= bit);
            Some(bit)
        }
        Some((culprit, index)) => {
            let used = row(grid, index).used();
            confirm(grid, culprit, index, |row| row.used().zip(used).is_some_and(overlap));
            None
        }
        None => None,
    };
    for (aspect, culprit) in [
        (Aspect::Boundary, Culprit::Boundary),
        (Aspect::Chunks, Culprit::SmallChunks),
        (Aspect::Scatter, Culprit::Scatter),
    ] {
        let first = failed(grid, &[aspect]).next();
        if let Some(index) = first.filter(|&index| fails_again(grid, index, REPEATS)) {
            // Scattered memory is in small chunks too.
            let also = if aspect == Aspect::Chunks { Aspect::Scatter } else { aspect };
            let explained = Vec::from_iter(failed(grid, &[aspect, also]));
            report(grid, culprit, index, &explained);
        }
    }
    report_the_rest(grid);
    bit
}

/// Narrows a failure at a high address down to a bit. It gives the attempt that shows it, too.
fn blame_address(grid: &mut Grid<'_>, failure: usize) -> Option<(Culprit, usize)> {
    let index = bisect(grid, failure);
    let used = row(grid, index).used().filter(|_| grid.halt.is_none())?;
    let bit = used.top_bit();
    // A bit fails wherever it is set, and a stretch that the platform keeps for itself does not.
    let addresses = with_top_bit(bit);
    let elsewhere = grid
        .room(addresses.start..used.first, End::Bottom)
        .or_else(|| grid.room(used.last.saturating_add(1)..addresses.end, End::Top));
    let second =
        elsewhere.map(|it| grid.test(&format!("bit {bit} elsewhere"), Aspect::Address, it));
    let status = second.map(|second| row(grid, second).status);
    let repeated = second.is_some_and(|second| grid.attempts[second].is_suspect());
    if !fails_again(grid, index, REPEATS - usize::from(repeated)) {
        return None;
    }
    let below = passed(grid).filter(|it| it.top_bit() < bit);
    match below.max_by_key(|it| it.last) {
        Some(passed) if status != Some(DmaStatus::Passed) => {
            Some((Culprit::Bit { bit, passed }, index))
        }
        _ => Some((Culprit::Addresses, index)),
    }
}

/// The failure with the lowest top bit. Each probe lies as high as its top bit allows, and so sets
/// the bits below it too: then one stuck bit fails all probes above it, as dropped bits do.
fn bisect(grid: &mut Grid<'_>, mut failure: usize) -> usize {
    let bits = top_bit(row(grid, 0)) + 1..top_bit(row(grid, failure));
    // At one end of each placement lies the command queue or the mailboxes, which must have worked.
    let lower_passes = passed(grid).filter(|used| used.top_bit() < bits.end);
    let proven = lower_passes.fold(0, |proven, used| proven | used.first & used.last);
    let bits = bits.filter(|bit| proven >> bit & 1 == 0);
    let room = |bit| Some((bit, grid.room(with_top_bit(bit), End::Top)?));
    let mut probes = Vec::from_iter(bits.filter_map(room));
    while !probes.is_empty() && grid.halt.is_none() {
        // The lower 32 bits seldom fail, and one probe can clear them all.
        let lower = probes.partition_point(|&(bit, _)| bit < u32::BITS);
        let middle = (probes.len() / 2).max(lower.saturating_sub(1));
        let (bit, placement) = probes.remove(middle);
        let index = grid.test(&format!("bit {bit}"), Aspect::Address, placement);
        match row(grid, index).status {
            DmaStatus::Passed => drop(probes.drain(..middle)),
            DmaStatus::Failed if grid.attempts[index].is_suspect() => {
                probes.truncate(middle);
                failure = index;
            }
            DmaStatus::Failed | DmaStatus::Untested => {}
        }
    }
    failure
}

fn fails_again(grid: &mut Grid<'_>, index: usize, times: usize) -> bool {
    let DmaRow { name, placement, .. } = row(grid, index).clone();
    let Some(placement) = placement.filter(|_| grid.halt.is_none()) else { return false };
    let aspect = grid.attempts[index].aspect;
    (0..times).all(|_| {
        let again = grid.test(&format!("{name} again"), aspect, placement.asked());
        grid.attempts[again].is_suspect() && grid.halt.is_none()
    })
}

/// Reports a culprit among addresses, for those failures that it `explains`.
fn confirm(
    grid: &mut Grid<'_>,
    culprit: Culprit,
    index: usize,
    explains: impl Fn(&DmaRow) -> bool,
) {
    let aspects = [Aspect::Address, Aspect::Boundary];
    let explained = failed(grid, &aspects).filter(|&index| explains(row(grid, index)));
    report(grid, culprit, index, &Vec::from_iter(explained));
}

fn report(grid: &mut Grid<'_>, culprit: Culprit, index: usize, explained: &[usize]) {
    let failed = explained.iter().map(|&index| row(grid, index).name.clone()).collect();
    let failure = Box::new(row(grid, index).clone());
    let problem = PlacementProblem::Confirmed { culprit, failure, failed };
    grid.card.observe_problem(Observation::Placement(problem));
    explained.iter().for_each(|&index| grid.attempts[index].trial = None);
}

/// Each failure that no culprit explains keeps its own finding.
fn report_the_rest(grid: &mut Grid<'_>) {
    for index in 0..grid.attempts.len() {
        let Some(trial) = grid.attempts[index].trial.take() else { continue };
        let name = row(grid, index).name.clone();
        let arguments = Some(trial.placement.arguments()).filter(|it| !it.is_empty());
        let arguments = arguments.map(|it| format!(" (`{it}`)")).unwrap_or_default();
        grid.card
            .put_on_record(&trial, &format!("This was under the placement \"{name}\"{arguments}."));
        let ended = |attempts: &[Attempt], status| {
            attempts.iter().any(|it| {
                it.row.status == status
                    && it.row.placement.is_some_and(|it| it.asked() == trial.placement.asked())
            })
        };
        let is_repeat = ended(&grid.attempts[..index], DmaStatus::Failed);
        if grid.attempts[index].aspect == Aspect::Nothing || is_repeat {
            continue;
        }
        let has_passed = ended(&grid.attempts, DmaStatus::Passed);
        let doubt = match grid.halt {
            _ if trial.failed_only_in_delivery() => Doubt::EventWasWritten,
            _ if has_passed => Doubt::PassedWhenRepeated,
            Some(Halt::LowFailedLater) => Doubt::LowFailedAfterwards,
            _ => Doubt::NotRepeated,
        };
        let problem = PlacementProblem::Unconfirmed { name, doubt };
        grid.card.observe_problem(Observation::Placement(problem));
    }
}

/// The failures of these aspects that memory can have caused, and that nothing explains yet.
fn failed<'a>(grid: &'a Grid<'_>, aspects: &'a [Aspect]) -> impl Iterator<Item = usize> + 'a {
    let attempts = grid.attempts.iter().enumerate();
    attempts.filter(|(_, it)| it.is_suspect() && aspects.contains(&it.aspect)).map(|it| it.0)
}

/// The IOVAs of each placement that has passed.
fn passed<'a>(grid: &'a Grid<'_>) -> impl Iterator<Item = IovaRange> + 'a {
    let passes = grid.attempts.iter().filter(|it| it.row.status == DmaStatus::Passed);
    passes.filter_map(|it| it.row.used())
}

fn row<'a>(grid: &'a Grid<'_>, index: usize) -> &'a DmaRow {
    &grid.attempts[index].row
}

fn top_bit(row: &DmaRow) -> u32 {
    row.used().map_or(0, IovaRange::top_bit)
}

fn overlap((one, other): (IovaRange, IovaRange)) -> bool {
    one.first <= other.last && other.first <= one.last
}
