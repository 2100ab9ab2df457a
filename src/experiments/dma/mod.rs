//! `dma`: the same bring-up under one placement of memory after another.

mod blame;
mod grid;
#[cfg(test)]
mod tests;

use std::ops::Range;
use std::time::Instant;

use hw_defs::adapters::Product;
use hw_defs::hcr::PAGE_BYTES;

use super::{irq, mkey};
use crate::base::UsageError;
use crate::base::units::{counted, size};
use crate::bus::End;
use crate::card::experiment::{self, Needs, Objection, Plan};
use crate::card::{Card, Options, Stopped, Target, bring_up};
use crate::results::{DmaResult, DmaStatus, Iova, Placement, Report};
use grid::{Aspect, Grid, Untested, Work};

const FOUR_GIB: u64 = 1 << 32;
const DEFAULT_SEED: u64 = 1;

/// Bring a device up with its memory low, high, in small chunks and scattered, and compare.
#[derive(Clone, Debug, Default, clap::Args)]
#[command(
    after_help = "Here --iova adds a placement, and --dma-chunk and --dma-scatter set the size and the seed of the last two.

Examples:
  hcadiag dma 0000:01:00.0
  hcadiag dma model:cx3 --fault dma-bits=36
  hcadiag dma model:sinai --fault dma-contiguous"
)]
#[non_exhaustive]
pub struct DmaPlan {}

/// Tests an interrupt and an MKey under each placement of DMA memory, from reset each time, and
/// finds what a failure depends on.
pub fn dma(target: &Target, options: &Options, plan: &DmaPlan) -> Result<Report, UsageError> {
    experiment::run(target, options, plan)
}

impl Plan for DmaPlan {
    fn command(&self) -> &'static str {
        "dma"
    }

    /// Firmware that loses its memory may take the other functions with it.
    fn validate(&self, _: &Product) -> Result<Needs, Objection> {
        Ok(Needs::WHOLE_CARD)
    }

    fn steps(&self) -> &'static [&'static str] {
        &["irq", "mkey", "health"]
    }

    fn does_own_bring_up(&self) -> bool {
        true
    }

    fn run(&self, card: &mut Card, report: &mut Report) -> Result<(), Stopped> {
        compare(card, report, &mut exercise)
    }
}

/// What `check` does with a card that is up.
fn exercise(card: &mut Card, report: &mut Report) -> Result<(), Stopped> {
    card.step("irq", |card| irq::quick_test(card, report.irq.insert(Default::default())))?;
    card.step("mkey", |card| mkey::single(card, report.mkey.insert(Default::default())))?;
    card.step("health", bring_up::health)
}

fn compare(card: &mut Card, report: &mut Report, work: Work<'_>) -> Result<(), Stopped> {
    let asked = card.options.placement();
    let mut grid = Grid::begin(card, report, work);
    let started = Instant::now();
    for (name, aspect, placement) in placements(&grid, asked) {
        match placement {
            Ok(placement) => drop(grid.test(&name, aspect, placement)),
            Err(why) => grid.skip(&name, aspect, why),
        }
    }
    let first_failing_bit = blame::judge(&mut grid);
    let has_begun = grid.has_begun();
    let placements = grid.into_rows();
    let [passed, failed, untested] = [DmaStatus::Passed, DmaStatus::Failed, DmaStatus::Untested]
        .map(|status| placements.iter().filter(|row| row.status == status).count() as u64);
    report.dma = Some(DmaResult { placements, first_failing_bit });
    if !has_begun {
        return Err(Stopped);
    }
    if untested > 0 {
        report.verdict.summary =
            format!("passed, with {} untested", counted(untested, "placement"));
    }
    let caveat = "Not exercised: the address bits that no placement sets, and DMA of traffic.";
    report.verdict.caveats.push(caveat.to_owned());
    let detail = format!("{passed} passed, {failed} failed, {untested} untested");
    card.record("placements", started, Ok(detail))
}

/// The placements that follow the low one.
fn placements(
    grid: &Grid<'_>,
    asked: Placement,
) -> Vec<(String, Aspect, Result<Placement, Untested>)> {
    let above = grid.room(FOUR_GIB..u64::MAX, End::Bottom).ok_or_else(|| {
        Untested::ByHost("the IOMMU has no room there outside the host's PCI windows".to_owned())
    });
    let chunk = asked.chunk_bytes.unwrap_or(PAGE_BYTES);
    let cut = |placement| match grid.largest_chunked_bytes() {
        0 => Err(Untested::Moot("firmware takes no pages from this driver".to_owned())),
        bytes if bytes <= chunk => Err(Untested::Moot("firmware's memory is one chunk".to_owned())),
        _ => Ok(placement),
    };
    let chunks = Placement { chunk_bytes: Some(chunk), ..Placement::default() };
    let scatter_seed = asked.scatter_seed.or(Some(DEFAULT_SEED));
    let scattered = Placement { iova: Iova::Low, scatter_seed, ..asked };
    let mut all = vec![
        ("across 4 GiB".to_owned(), Aspect::Boundary, across(grid)),
        ("above 4 GiB".to_owned(), Aspect::Address, above),
        ("top of the range".to_owned(), Aspect::Address, Ok(Placement::at(Iova::High))),
    ];
    if let Iova::At(address) = asked.iova {
        all.push((format!("at {address:#x}"), Aspect::Address, Ok(Placement::at(asked.iova))));
    }
    all.push((format!("{} chunks", size(chunk)), Aspect::Chunks, cut(chunks)));
    all.push(("scattered".to_owned(), Aspect::Scatter, cut(scattered)));
    all
}

/// The first page of the first buffer below 4 GiB, and the rest above. That buffer has the command
/// queue or the mailboxes, so the card must use both sides; it may leave its other pages alone.
fn across(grid: &Grid<'_>) -> Result<Placement, Untested> {
    let device = &grid.card.device;
    let guard_and_page = 2 * device.host_page_bytes();
    let start = FOUR_GIB.saturating_sub(guard_and_page);
    match device.can_map(start..=FOUR_GIB) {
        true => Ok(Placement::at(Iova::At(start))),
        false => Err(Untested::ByHost(
            "a PCI window or the end of an IOMMU range lies at 4 GiB".to_owned(),
        )),
    }
}

/// The addresses whose highest bit is this one.
fn with_top_bit(bit: u32) -> Range<u64> {
    1 << bit..1u64.checked_shl(bit + 1).unwrap_or(u64::MAX)
}
