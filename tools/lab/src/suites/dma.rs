//! `hcadiag dma` through a real IOMMU driver, on faults that only the server knows of.

use anyhow::{Context, Result, ensure};

use super::Test;
use crate::guest::{Iommu, Machine};
use crate::lab::Lab;
use crate::report::Report;

pub(super) const TESTS: &[Test] = &[
    Test::always("mlx5", |lab| both_faults(lab, "cx4lx", 36)),
    Test::with_all("mthca", |lab| both_faults(lab, "sinai", 32)),
    Test::with_all("mlx4", |lab| both_faults(lab, "cx3", 40)),
    Test::with_all("pci_windows", pci_windows),
    Test::with_all("amd_iommu", amd_iommu),
];

/// Two cards, so that each fault is alone.
fn both_faults(lab: &Lab, card: &str, bit: u32) -> Result<()> {
    let cards = [format!("{card}:dma-bits={bit}"), format!("{card}:dma-contiguous")];
    let mut guest = lab.boot(&Machine { no_high_window: true, ..Machine::with(cards) })?;
    guest.bind_to_vfio()?;
    for (device, code, summary) in [
        ("$DEV0", "dma.high-address", format!("DMA first fails at address bit {bit}")),
        ("$DEV1", "dma.scatter", "The card fails when its memory is scattered".to_owned()),
    ] {
        let report = Report::in_guest(&mut guest, &format!("dma {device}"))?.blames(code)?;
        ensure!(report.problems() == [code], "expected no other problem:\n{report}");
        says(&report, &summary)?;
    }
    guest.finish()
}

/// The window from 4 to 36 GiB hides the bits 32 to 35.
fn pci_windows(lab: &Lab) -> Result<()> {
    let mut guest = lab.boot(&Machine::with(["cx4lx:dma-bits=32"]))?;
    guest.bind_to_vfio()?;
    let report = Report::in_guest(&mut guest, "dma $DEV0")?.blames("dma.high-address")?;
    says(&report, "one of the address bits 32 to 36")?;
    ensure!(report.json["dma"]["placements"][1]["status"] == "untested", "{report}");

    let resources = guest.ok("cat /sys/bus/pci/devices/$DEV0/resource")?;
    let bar = resources.split_whitespace().next().context("the card has no BAR")?;
    for address in [bar, "8G"] {
        let report = Report::in_guest(&mut guest, &format!("check $DEV0 --iova {address}"))?;
        says(&report.exits(3)?, "which the host routes to PCI devices")?;
    }
    guest.finish()
}

fn amd_iommu(lab: &Lab) -> Result<()> {
    let machine = Machine { iommu: Iommu::Amd, no_high_window: true, ..Machine::with(["cx4lx"]) };
    let mut guest = lab.boot(&machine)?;
    guest.bind_to_vfio()?;
    Report::in_guest(&mut guest, "dma $DEV0")?.clean()?;
    guest.finish()
}

fn says(report: &Report, words: &str) -> Result<()> {
    let summary = report.json["findings"][0]["summary"].as_str().unwrap_or_default();
    ensure!(summary.contains(words), "expected `{words}` in the first finding:\n{report}");
    Ok(())
}
