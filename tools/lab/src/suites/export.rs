//! `info --export-card` and `run`, through `/dev/vfio`.

use anyhow::{Result, ensure};

use super::Test;
use crate::guest::Machine;
use crate::lab::Lab;
use crate::report::Report;

pub(super) const TESTS: &[Test] = &[Test::with_all("each_family", each_family)];

const CARDS: [&str; 3] = ["cx4lx", "sinai", "cx3"];
const SCENARIO: &str = r"version = 1\n[[step]]\nrun = 'check'\nrepeat = 2\nexpect.lost = 0\n";

fn each_family(lab: &Lab) -> Result<()> {
    let mut guest = lab.boot(&Machine::with(CARDS))?;
    guest.bind_to_vfio()?;
    for (card, device) in CARDS.iter().zip(guest.devices.clone()) {
        Report::in_guest(&mut guest, &format!("info {device} --export-card live.toml"))?.clean()?;
        guest.ok(&format!("hcadiag info model:{card} --export-card model.toml"))?;
        let [live, model] = [guest.ok("cat live.toml")?, guest.ok("cat model.toml")?];
        ensure!(live.contains("read from the card") && !live.contains(&device), "{live}");
        ensure!(figures(&live) == figures(&model), "through VFIO:\n{live}\nin process:\n{model}");
        guest.ok(&format!("hcadiag check {device} --trace live.jsonl"))?;
        guest.ok("hcadiag check model:live.toml --trace model.jsonl")?;
        guest.ok("hcadiag diff live.jsonl model.jsonl")?;
    }

    // The guest has no such function, which must not stop the rest.
    guest.ok(&format!("printf \"{SCENARIO}\" >check.toml"))?;
    let arguments = format!("run check.toml 0000:7f:00.0 {}", guest.devices.join(" "));
    let report = Report::in_guest(&mut guest, &arguments)?.exits(3)?;
    let statuses =
        Vec::from_iter((0..4).map(|run| &report.json["runs"][run]["verdict"]["exit_status"]));
    ensure!(statuses == [3, 0, 0, 0], "{report}");
    guest.finish()
}

/// Without the comments, and without the two capabilities that QEMU hides from its guest.
fn figures(card_file: &str) -> Vec<&str> {
    let shown =
        card_file.lines().filter(|line| !line.starts_with("ari ") && !line.starts_with("sriov "));
    shown.map(|line| line.split_once('#').map_or(line, |(figure, _)| figure)).collect()
}
