//! A run that is stopped from outside leaves a report, and a card that works.

use anyhow::{Result, ensure};

use super::Test;
use crate::guest::{Guest, Machine, Output};
use crate::lab::Lab;
use crate::report::Report;

pub(super) const TESTS: &[Test] = &[
    Test::always("mlx5", |lab| stop(lab, "cx4lx", &["0", "2"])),
    Test::with_all("mlx5_sweep", |lab| stop(lab, "cx4lx", SWEEP)),
    Test::with_all("mthca_sweep", |lab| stop(lab, "sinai", SWEEP)),
    Test::with_all("mlx4_sweep", |lab| stop(lab, "cx3", SWEEP)),
];

/// Seconds after the device is opened. Where in the run each lands does not matter to the verdict.
const SWEEP: &[&str] = &["0", "0.1", "0.3", "1.2", "3"];

fn stop(lab: &Lab, card: &str, delays: &[&str]) -> Result<()> {
    let mut guest = lab.boot(&Machine::with([card]))?;
    guest.bind_to_vfio()?;
    for delay in delays {
        for (signal, status) in [("INT", 130), ("TERM", 143)] {
            let report = Report::of(churn_until(&mut guest, signal, delay)?)?.exits(status)?;
            let keys = &report.json["mkey"];
            ensure!(report.problems().is_empty(), "teardown did not go well:\n{report}");
            ensure!(keys["created"] == keys["destroyed"], "keys were left:\n{report}");
        }
        churn_until(&mut guest, "KILL", delay)?.exits(137)?;
        Report::in_guest(&mut guest, "check $DEV0")?.clean()?;
    }
    guest.finish()
}

/// Churns keys in the foreground, as at a terminal, until `signal` comes.
fn churn_until(guest: &mut Guest, signal: &str, delay: &str) -> Result<Output> {
    guest.run(&format!(
        "{{
            until ls -l /proc/$$/fd | grep -q /dev/vfio; do [ -e /proc/$$ ] || exit; done
            sleep {delay}
            kill -{signal} $$
        }} &
        exec hcadiag mkey churn $DEV0 --duration 3600s --json"
    ))
}
