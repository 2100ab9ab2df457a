//! The benchmark. Its figures measure the host's overhead, and say nothing of real firmware.

mod beside_rdma_core;
mod explain;
mod keys;
mod measure;
mod shell;
mod slow_cards;

use std::fmt;
use std::num::NonZeroUsize;
use std::path::PathBuf;

use anyhow::Result;

use crate::lab::Lab;

const ROUNDS: usize = 5;
/// A guest's speed drifts within seconds, so there the programs take many short turns.
const GUEST_ROUNDS: usize = 15;

/// What to measure.
#[derive(clap::Args)]
pub(crate) struct Plan {
    /// The parts to run [default: all]
    #[arg(value_enum, value_name = "PART")]
    parts: Vec<Part>,
    /// How many runs each median is taken from [default: 15 in the guest, 5 in process]
    #[arg(long)]
    rounds: Option<NonZeroUsize>,
    /// An earlier hcadiag, to take turns with in filling a whole key table
    #[arg(long, value_name = "FILE")]
    baseline: Option<PathBuf>,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Part {
    /// hcadiag beside rdma-core's VFIO provider, in one guest on one model
    RdmaCore,
    /// `mkey fill` and `churn`, in process
    Keys,
    /// Cards with slow firmware, alone and side by side
    SlowCards,
    /// `explain` on a large journal
    Explain,
    /// `shell` beside `cmd --repeat` and `cat`
    Shell,
}

/// Prints each figure beside its goal. A goal that is missed is shown, and is no failure.
pub(crate) fn run(lab: &Lab, plan: &Plan) -> Result<()> {
    let rounds = |default| plan.rounds.map_or(default, NonZeroUsize::get);
    let wanted = |part| plan.parts.is_empty() || plan.parts.contains(&part);
    println!("On models: these measure host overhead, not firmware.");
    if wanted(Part::RdmaCore) {
        beside_rdma_core::run(lab, rounds(GUEST_ROUNDS))?;
    }
    if wanted(Part::Keys) {
        keys::run(lab, rounds(ROUNDS), plan.baseline.as_deref())?;
    }
    if wanted(Part::SlowCards) {
        slow_cards::run(lab, rounds(ROUNDS))?;
    }
    if wanted(Part::Explain) {
        explain::run(lab, rounds(ROUNDS))?;
    }
    if wanted(Part::Shell) {
        shell::run(lab, rounds(ROUNDS))?;
    }
    Ok(())
}

#[derive(Clone, Copy)]
enum Goal {
    AtLeast(f64),
    AtMost(f64),
}

impl Goal {
    fn is_met_by(self, figure: f64) -> bool {
        match self {
            Self::AtLeast(least) => figure >= least,
            Self::AtMost(most) => figure <= most,
        }
    }
}

impl fmt::Display for Goal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&match self {
            Self::AtLeast(least) => format!(">= {least}"),
            Self::AtMost(most) => format!("<= {most}"),
        })
    }
}

/// Prints a figure, whether it meets its goal if it has one, and what it was worked out from.
fn print_figure(what: &str, figure: f64, goal: impl Into<Option<Goal>>, from: &str) {
    let verdict = |goal: Goal| if goal.is_met_by(figure) { "met" } else { "MISSED" };
    let judged = goal.into().map(|goal| format!("goal {goal:7} {}", verdict(goal)));
    println!("  {what:44} {figure:8.2}   {:19}  {from}", judged.unwrap_or_default());
}

/// The median of each of the numbers that `round` gives.
fn medians<const N: usize>(
    rounds: usize,
    mut round: impl FnMut() -> Result<[f64; N]>,
) -> Result<[f64; N]> {
    let results = (0..rounds).map(|_| round()).collect::<Result<Vec<_>>>()?;
    Ok(std::array::from_fn(|index| {
        let mut column: Vec<_> = results.iter().map(|result| result[index]).collect();
        column.sort_by(f64::total_cmp);
        f64::midpoint(column[(rounds - 1) / 2], column[rounds / 2])
    }))
}

#[cfg(test)]
mod tests {
    use super::medians;

    #[test]
    fn each_column_has_its_own_median() {
        let of = |rows: &[[f64; 2]]| {
            let mut next = rows.iter();
            medians(rows.len(), || Ok(*next.next().unwrap())).unwrap()
        };
        assert_eq!(of(&[[9.0, 1.0], [1.0, 2.0], [2.0, 90.0]]), [2.0, 2.0]);
        assert_eq!(of(&[[4.0, 1.0], [2.0, 2.0]]), [3.0, 1.5]);
    }
}
