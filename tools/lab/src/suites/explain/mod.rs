//! `explain` on what Debian's drivers really print about faulty and sound models.

mod formats;
mod levels;

use anyhow::{Result, ensure};

use super::Test;
use crate::guest::{Guest, Machine};
use crate::kernel::Kernel;
use crate::lab::Lab;
use crate::report::Report;

pub(super) const TESTS: &[Test] = &[
    Test::always("levels", levels::every_message),
    Test::always("refusals", |lab| refusals(lab, Kernel::Stable)),
    Test::always("after_check", |lab| after_check(lab, Kernel::Stable)),
    Test::with_all("mlx5_breakdowns", mlx5_breakdowns),
    Test::with_all("older_breakdowns", older_breakdowns),
];

/// A card with its fault, and the code and words of its first finding. A sound card has none.
type Case = (&'static str, Option<(&'static str, &'static str)>);

pub(super) fn refusals(lab: &Lab, kernel: Kernel) -> Result<()> {
    let cases = [
        ("cx4lx:cmd-fail=CREATE_EQ:3:0x8fef", Some(("cmd.failed", "CREATE_EQ"))),
        ("cx4", None),
        ("cx3:dma-dead", Some(("dma.unreachable", "QUERY_FW"))),
        ("sinai:cmd-fail=MAP_FA:3", Some(("cmd.failed", "MAP_FA"))),
    ];
    let load = "modprobe mlx5_core; modprobe mlx4_core; modprobe ib_mthca debug_level=1";
    explain(lab, kernel, &cases, load)
}

/// What hcadiag's own run makes the kernel say is no failure.
pub(super) fn after_check(lab: &Lab, kernel: Kernel) -> Result<()> {
    let mut guest = lab.boot(&Machine { kernel, ..Machine::with(["cx4lx", "cx3", "sinai"]) })?;
    guest.ok("modprobe mlx5_core; modprobe mlx4_core; modprobe ib_mthca")?;
    for device in guest.devices.clone() {
        guest.ok(&format!("hcadiag check {device} --bind"))?;
    }
    for dmesg in ["dmesg", "dmesg -r"] {
        let report =
            Report::of(guest.run(&format!("{dmesg} | hcadiag explain --json"))?)?.clean()?;
        ensure!(
            report.list("/devices").len() == guest.devices.len(),
            "cards are missing:\n{report}"
        );
    }
    guest.ok("rmmod mlx5_core mlx4_core ib_mthca")?;
    guest.finish()
}

fn mlx5_breakdowns(lab: &Lab) -> Result<()> {
    let cases = [
        ("cx4lx:fw-fatal=INIT_HCA", Some(("fw.fatal", "firmware internal error"))),
        ("cx4lx:gone=INIT_HCA", Some(("pci.device-gone", "all ones"))),
        ("cx4lx:cmd-hang=ENABLE_HCA", Some(("cmd.timeout", "ENABLE_HCA"))),
    ];
    // A boot each, since the driver waits out its own minute-long timeouts on one card after another.
    cases
        .into_iter()
        .try_for_each(|case| explain(lab, Kernel::Stable, &[case], "modprobe mlx5_core"))
}

fn older_breakdowns(lab: &Lab) -> Result<()> {
    let cases = [
        ("cx3", None),
        ("cx3:cmd-fail=INIT_HCA:3", Some(("cmd.failed", "INIT_HCA"))),
        ("cx1:msix-drop", Some(("irq.not-delivered", "works on INTx"))),
        ("tavor", None),
        ("sinai:irq-drop", Some(("cmd.timeout", "NOP"))),
    ];
    let load = "modprobe mlx4_core debug_level=1; modprobe ib_mthca debug_level=1";
    explain(lab, Kernel::Stable, &cases, load)
}

fn explain(lab: &Lab, kernel: Kernel, cases: &[Case], load: &str) -> Result<()> {
    let cards = cases.iter().map(|case| case.0);
    let mut guest = lab.boot(&Machine { kernel, ..Machine::with(cards) })?;
    guest.ok(load)?;
    // The kernel's own record format, which holds the boot's messages too.
    let report = Report::in_guest(&mut guest, "explain /dev/kmsg")?.exits(1)?;
    judge(&guest, cases, &report)?;
    let report = Report::of(guest.run("dmesg | hcadiag explain --json")?)?.exits(1)?;
    judge(&guest, cases, &report)?;
    // A driver that gives up on a broken card leaves it in a state that the model objects to.
    guest.power_off().map(drop)
}

fn judge(guest: &Guest, cases: &[Case], report: &Report) -> Result<()> {
    for (device, (card, expected)) in guest.devices.iter().zip(cases) {
        let is_listed = report.list("/devices").iter().any(|listed| listed["address"] == **device);
        ensure!(is_listed, "{card} is not among the devices:\n{report}");
        let mut findings = report
            .list("/findings")
            .iter()
            .filter(|found| found["device"] == **device && found["severity"] != "note");
        let first = findings.next();
        let agrees = match (first, expected) {
            (Some(found), Some((code, words))) => {
                found["code"] == *code && found["summary"].to_string().contains(words)
            }
            (first, expected) => first.is_none() && expected.is_none(),
        };
        ensure!(agrees, "{card}: expected {expected:?} first:\n{report}");
    }
    ensure!(
        !report.problems().contains(&"log.unrecognised"),
        "a failure went unrecognised:\n{report}"
    );
    Ok(())
}
