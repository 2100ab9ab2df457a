//! iPXE's golan, hermon and arbel, unmodified. Each probe starts firmware, makes a key and an event
//! queue, reads the ports, and stops firmware again.

use anyhow::{Result, ensure};
use regex::Regex;

use super::Test;
use crate::guest::{Iommu, Machine, run_ipxe};
use crate::lab::Lab;

pub(super) const TESTS: &[Test] = &[
    Test::with_all("golan", |lab| probes(lab, &GOLAN)),
    Test::with_all("hermon", |lab| HERMON.iter().try_for_each(|probe| probes(lab, probe))),
    Test::with_all("arbel", |lab| ARBEL.iter().try_for_each(|probe| probes(lab, probe))),
];

/// A card, and what a whole probe of it shows.
struct Probe {
    card: &'static str,
    /// In the driver's table of ids.
    name: &'static str,
    /// Of each port. Only running firmware gives them, and iPXE lists none after a failed probe.
    guids: &'static [&'static str],
    /// The commands that firmware refuses, and iPXE does without.
    refused: &'static [&'static str],
    /// What the server logs at the probe's last step, and how often in all.
    last_step: (&'static str, usize),
}

const GOLAN: Probe = Probe {
    card: "cx4",
    name: "ConnectX-4",
    guids: &["020015b3:00101300"],
    refused: &[],
    last_step: ("firmware stops, with no object left", 1),
};

/// The model's start and QEMU's are resets too. The probe begins and ends with one.
const SECOND_CHIP_RESET: (&str, usize) = ("model: reset", 4);

const HERMON: [Probe; 2] = [
    Probe {
        card: "cx1",
        name: "mt25418",
        guids: &["020015b3:00634a01", "020015b3:00634a02"],
        refused: &[],
        last_step: SECOND_CHIP_RESET,
    },
    Probe {
        card: "cx3",
        name: "mt4099",
        guids: &["020015b3:00100301", "020015b3:00100302"],
        refused: &[],
        last_step: SECOND_CHIP_RESET,
    },
];

/// The driver asks every card for memory of its own, which these lack, and for a second port.
const ARBEL: [Probe; 2] = [
    Probe {
        card: "arbel",
        name: "mt25218",
        guids: &["020015b3:00628201", "020015b3:00628202"],
        refused: &["ENABLE_LAM"],
        last_step: SECOND_CHIP_RESET,
    },
    Probe {
        card: "sinai",
        name: "mt25204",
        guids: &["020015b3:00627401", "00000000:00000000"],
        refused: &["ENABLE_LAM", "MAD_IFC"],
        last_step: SECOND_CHIP_RESET,
    },
];

/// A boot takes about two seconds, so each card has its own, with memory that nothing has used.
fn probes(lab: &Lab, probe: &Probe) -> Result<()> {
    let machine =
        Machine { iommu: Iommu::None, verbose_servers: true, ..Machine::with([probe.card]) };
    let (screen, served) = run_ipxe(lab, &machine, "ibstat")?;
    let log = &served[0].log;
    let events = Vec::from_iter(log.lines().filter(|line| !line.contains("model: gateway")));
    let seen = format!("{screen}\n{}", events.join("\n"));
    ensure!(served[0].clean, "{} objects:\n{seen}", probe.card);

    for (port, guid) in (1..).zip(probe.guids) {
        let line = format!("{guid} using {} on 0000:01:00.0 port {port} (closed)", probe.name);
        ensure!(screen.contains(&line), "no `{line}` in:\n{seen}");
    }
    let refusal = Regex::new(r"firmware refuses ([^:]+):")?;
    let refused = Vec::from_iter(refusal.captures_iter(log).map(|it| it.extract::<1>().1[0]));
    ensure!(refused == probe.refused, "firmware refused {refused:?}:\n{seen}");
    let (words, times) = probe.last_step;
    ensure!(log.matches(words).count() == times, "the probe did not end:\n{seen}");
    Ok(())
}
