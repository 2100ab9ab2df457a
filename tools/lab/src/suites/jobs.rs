//! `run --jobs`, through `/dev/vfio`.

use std::fs;

use anyhow::{Result, ensure};

use super::Test;
use crate::guest::{Guest, Machine};
use crate::lab::{Lab, workspace};
use crate::report::Report;

pub(super) const TESTS: &[Test] = &[
    Test::always("three_cards", three_cards),
    Test::with_all("two_ports_take_turns", two_ports_take_turns),
];

const NUMBERS: &str = "[pci]\npart_number = 'MCX4121A-ACAT'\nserial_number = 'MT0000X00001'\n";

fn save_scenario(guest: &mut Guest, name: &str, body: &str) -> Result<()> {
    guest.ok(&format!("printf \"version = 1\\n{body}\\n\" >{name}")).map(drop)
}

fn three_cards(lab: &Lab) -> Result<()> {
    let card = fs::read_to_string(workspace().join("tools/model/cards/cx4lx.toml"))?;
    let numbered = lab.scratch().join("numbered.toml");
    fs::write(&numbered, card.replace("[pci]\n", NUMBERS))?;
    let mut guest = lab.boot(&Machine::with([&*numbered.to_string_lossy(), "sinai", "cx3"]))?;
    guest.bind_to_vfio()?;

    save_scenario(&mut guest, "soak.toml", r"repeat = 2\n[[step]]\nrun = 'check'")?;
    let arguments = "run soak.toml $DEV0 $DEV1 $DEV2 --jobs 3 --trace all.jsonl";
    let report = Report::in_guest(&mut guest, arguments)?.clean()?;
    let order = Vec::from_iter(report.list("/runs").iter().map(|run| &run["device"]["address"]));
    ensure!(order == Vec::from_iter(&guest.devices), "{report}");
    let first = &report.json["devices"][0];
    ensure!(
        first["part_number"] == "MCX4121A-ACAT" && first["serial_number"] == "MT0000X00001",
        "{report}"
    );
    for device in guest.devices.clone() {
        let trace =
            Report::in_guest(&mut guest, &format!("trace all.jsonl --device {device}"))?.clean()?;
        ensure!(trace.json["trace"]["complete"] == true, "{trace}");
    }

    // Each holds its card open until a signal, so all three must be open at once. Then the kernel
    // takes one away, and the other two must go on until the signal.
    save_scenario(&mut guest, "long.toml", r"[[step]]\nrun = 'mkey churn'\nduration = '1h'")?;
    let report = Report::of(guest.run(
        "hcadiag run long.toml $DEV0 $DEV1 $DEV2 --jobs 3 --json >long.json & run=$!
         open() { ls -l /proc/$run/fd | grep -c vfio-device; }
         until [ $(open) = 3 ]; do sleep 0.2; done; sleep 4
         echo $DEV1 >/sys/bus/pci/drivers/vfio-pci/unbind
         while grep -qs $DEV1 /proc/$run/task/*/comm; do sleep 0.2; done; sleep 1
         left=$(open); kill $run; wait $run; cat long.json; [ $left = 2 ]",
    )?)?
    .exits(0)?;
    let statuses =
        Vec::from_iter(report.list("/runs").iter().map(|run| &run["verdict"]["exit_status"]));
    ensure!(statuses == [143, 3, 143], "{report}");
    guest.finish()
}

/// At once, the second would find the group busy.
fn two_ports_take_turns(lab: &Lab) -> Result<()> {
    let mut guest = lab.boot(&Machine { two_ports: true, ..Machine::with(["cx4lx"; 3]) })?;
    guest.bind_to_vfio()?;
    save_scenario(&mut guest, "soak.toml", r"repeat = 3\n[[step]]\nrun = 'check'")?;
    Report::in_guest(&mut guest, "run soak.toml $DEV0 $DEV1 $DEV2 --jobs 3")?.clean()?;
    guest.finish()
}
