//! Failures that no fault of a model gives, since a reset starts each of those afresh.

use super::*;
use crate::diagnosis::{Source, diagnose};
use crate::driver::DriverError;
use crate::observation::{
    Culprit, IrqProblem, Logged, Observation, Observed, PlacementProblem, Route,
};
use crate::results::{IovaRange, IrqMode};

/// `dma` on a card whose one step fails whenever `fails` says so of its memory.
fn dma_where(mut fails: impl FnMut(IovaRange) -> bool) -> Report {
    dma_with(&mut |card, _| {
        card.step("work", |card| match fails(card.device.placement().used.unwrap()) {
            true => Err(DriverError::PagesNotReturned { given: 1, returned: 0 }),
            false => Ok(String::new()),
        })
    })
}

fn dma_with(work: Work<'_>) -> Report {
    let mut card = Card::open(&"model:cx4lx".parse().unwrap(), &Options::default()).unwrap();
    let mut report = Report::default();
    compare(&mut card, &mut report, work).unwrap();
    Report { dma: report.dma, ..card.close() }
}

fn codes(report: &Report) -> Vec<&str> {
    report.findings.iter().map(|finding| finding.code.as_str()).collect()
}

fn bit(report: &Report) -> Option<u32> {
    report.dma.as_ref().unwrap().first_failing_bit
}

#[test]
fn a_failure_that_does_not_repeat_is_not_laid_to_its_placement() {
    for unlucky in 2..=6 {
        let mut runs = 0;
        let report = dma_where(|_| {
            runs += 1;
            runs == unlucky
        });
        assert_eq!(codes(&report), ["pages.not-returned", "dma.unconfirmed"], "{unlucky}");
        assert!(report.findings[1].summary.ends_with("it passed when it was repeated"));
        assert_eq!(bit(&report), None);
    }
}

#[test]
fn a_card_that_breaks_for_good_is_not_taken_for_one_that_minds_its_addresses() {
    let mut runs = 0;
    let report = dma_where(|_| {
        runs += 1;
        runs >= 3
    });
    assert_eq!(codes(&report), ["pages.not-returned", "dma.unconfirmed"]);
    assert!(report.findings[1].summary.contains("the low placement did not pass afterwards"));
    let statuses = report.dma.unwrap().placements.into_iter().map(|row| row.status);
    use DmaStatus::*;
    assert!(statuses.eq([Passed, Passed, Failed, Failed, Untested, Untested, Untested]));
}

#[test]
fn a_card_that_starts_only_after_a_failure_is_not_taken_for_one_either() {
    let mut has_passed = false;
    let report = dma_where(|_| {
        has_passed = !has_passed;
        !has_passed
    });
    assert_eq!(codes(&report), ["pages.not-returned", "dma.unconfirmed"]);
}

#[test]
fn two_failures_confirm_nothing() {
    let mut failures = 0;
    let report = dma_with(&mut |card, _| {
        let is_unlucky = card.device.placement().scatter_seed.is_some() && failures < 2;
        failures += u32::from(is_unlucky);
        card.step("work", |_| match is_unlucky {
            true => Err(DriverError::PagesNotReturned { given: 1, returned: 0 }),
            false => Ok(String::new()),
        })
    });
    assert_eq!((failures, codes(&report)), (2, vec!["pages.not-returned", "dma.unconfirmed"]));
}

#[test]
fn an_interrupt_that_goes_astray_is_not_laid_to_memory() {
    let report = dma_with(&mut |card, _| {
        if card.device.placement().scatter_seed.is_some() {
            let route = Route { mode: IrqMode::Msix, vector: 0 };
            card.observe_problem(Observation::Irq(IrqProblem::WrongVector { route, arrived: 1 }));
        }
        Ok(())
    });
    assert_eq!(codes(&report), ["irq.wrong-vector", "dma.unconfirmed"]);
    assert!(report.findings[1].summary.ends_with("so its DMA worked"));
}

#[test]
fn a_host_that_is_out_of_vectors_leaves_a_placement_untested() {
    let report = dma_with(&mut |card, _| {
        if card.device.placement().iova == Iova::High {
            let (route, reason) = (Route { mode: IrqMode::Msix, vector: 0 }, String::new());
            card.observe(Observation::Irq(IrqProblem::Untested { route, reason, required: true }));
        }
        Ok(())
    });
    assert_eq!(codes(&report), ["dma.untested"]);
}

#[test]
fn one_stuck_bit_is_found_though_the_bits_above_it_work() {
    for stuck in [29, 35, 41, 47] {
        let report = dma_where(|used| (used.first | used.last) >> stuck & 1 == 1);
        assert_eq!((codes(&report), bit(&report)), (vec!["dma.high-address"], Some(stuck)));
    }
}

#[test]
fn a_bad_stretch_or_boundary_names_no_bit() {
    let stretch = dma_where(|used| used.last >= 0xfffc_0000_0000);
    let boundary = dma_where(|used| used.first < FOUR_GIB && used.last >= FOUR_GIB);
    for (report, words) in [(stretch, "other high addresses"), (boundary, "both sides of 4 GiB")] {
        assert_eq!((codes(&report), bit(&report)), (vec!["dma.high-address"], None));
        assert!(report.findings[0].summary.ends_with(words), "{:?}", report.findings);
    }
}

#[test]
fn the_kernels_iommu_fault_follows_from_the_bit_and_untested_bits_are_named() {
    let report = dma_where(|used| used.last >= 1 << 47);
    let failure = Box::new(report.dma.unwrap().placements.swap_remove(3));
    let culprit = Culprit::Bit { bit: 47, passed: IovaRange { first: 1 << 39, last: 1 << 39 } };
    let observed = [
        Observation::Placement(PlacementProblem::Confirmed { culprit, failure, failed: vec![] }),
        Observation::Logged(Logged::DmaFault {
            write: Some(false),
            address: Some(0x1000),
            reason: None,
        }),
    ];
    let [finding] = &diagnose(&observed.map(Observed::from), Source::Live)[..] else { panic!() };
    assert_eq!(finding.summary, "DMA first fails at one of the address bits 40 to 47");
    assert_eq!(finding.consequences, ["The IOMMU blocked the card's DMA read at IOVA 0x1000"]);
}
