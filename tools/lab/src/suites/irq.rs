//! `hcadiag irq` on healthy models, held to the guest kernel's record of what it took.

use anyhow::{Context, Result, ensure};

use super::Test;
use crate::guest::{Guest, Machine};
use crate::lab::Lab;
use crate::report::Report;

pub(super) const TESTS: &[Test] =
    &[Test::always("each_cpu", each_cpu), Test::with_all("every_vector", every_vector)];

const CARDS: [&str; 3] = ["cx4lx", "sinai", "cx3"];

fn boot(lab: &Lab) -> Result<Guest> {
    let mut guest = lab.boot(&Machine { cpus: 2, ..Machine::with(CARDS) })?;
    guest.bind_to_vfio()?;
    guest.record_interrupts()?;
    Ok(guest)
}

fn each_cpu(lab: &Lab) -> Result<()> {
    let mut guest = boot(lab)?;
    for device in guest.devices.clone() {
        let options = "--mode msix --vectors 0,1 --cpus 0,1 --require-all";
        let report = confirmed(&mut guest, &device, options)?;
        for (vector, cpu) in [(0, 0), (0, 1), (1, 0), (1, 1)] {
            let mut rows = report.list("/irq/vectors").iter();
            let tested = rows.any(|row| row["vector"] == vector && row["cpu"] == cpu);
            ensure!(tested, "vector {vector} never reached CPU {cpu}:\n{report}");
        }
    }
    guest.finish()
}

fn every_vector(lab: &Lab) -> Result<()> {
    let mut guest = boot(lab)?;
    // The cards' MSI-X table sizes, as lspci shows them on real ones.
    let expected = [(64, 0), (32, 1), (128, 1)];
    for (device, expected) in guest.devices.clone().iter().zip(expected) {
        let report = confirmed(&mut guest, device, "--count 3 --require-all")?;
        let rows =
            |mode| report.list("/irq/vectors").iter().filter(|row| row["mode"] == mode).count();
        ensure!((rows("msix"), rows("intx")) == expected, "expected {expected:?} rows:\n{report}");
    }
    guest.finish()
}

/// Runs `irq`; every row must pass, and the kernel must have taken that interrupt on that CPU.
fn confirmed(guest: &mut Guest, device: &str, options: &str) -> Result<Report> {
    let report = Report::in_guest(guest, &format!("irq {device} {options}"))?.clean()?;
    let taken = guest.interrupts_taken()?;
    for row in report.list("/irq/vectors") {
        let handler = match row["mode"].as_str().context("a row has no mode")? {
            "intx" => format!("vfio-intx({device})"),
            mode => format!("vfio-{mode}[{}]({device})", row["vector"]),
        };
        let is_real = taken.iter().any(|irq| {
            irq.handler == handler && row["host_irq"] == irq.host_irq && row["cpu"] == irq.cpu
        });
        ensure!(row["status"] == "passed" && is_real, "{row}, but the kernel took {taken:?}");
    }
    Ok(report)
}
