//! Getting a card ready on a real kernel: bind and release, and hosts that are set up wrongly.

use anyhow::{Context, Result, ensure};
use regex::Regex;
use serde_json::Value;

use super::Test;
use crate::guest::{Guest, Iommu, Machine, Output};
use crate::lab::Lab;

pub(super) const TESTS: &[Test] = &[
    Test::always("there_and_back", there_and_back),
    Test::with_all("wrong_device_or_driver", wrong_device_or_driver),
    Test::always("unprivileged_user", unprivileged_user),
    Test::always("whole_card", whole_card),
    Test::with_all("firmware_update", firmware_update),
    Test::with_all("killed_run_on_mlx4", killed_run_on_mlx4),
    Test::with_all("hung_probe", hung_probe),
    Test::with_all("busy", busy),
    Test::with_all("in_use", in_use),
    Test::with_all("shared_group", shared_group),
    Test::with_all("no_interrupt_remapping", no_interrupt_remapping),
    Test::with_all("no_iommu", no_iommu),
];

const CHECK: &str = "hcadiag check $DEV0 --json";
const DOCTOR: &str = "hcadiag doctor $DEV0 --json";

fn there_and_back(lab: &Lab) -> Result<()> {
    let mut guest = lab.boot(&Machine::with(["cx4lx", "sinai"]))?;
    guest.ok("modprobe mlx5_core; modprobe ib_mthca")?;
    for (device, driver) in [("$DEV0", "mlx5_core"), ("$DEV1", "ib_mthca")] {
        expect_driver(&mut guest, device, driver)?;
        guest.ok(&format!("hcadiag bind {device}; hcadiag bind {device}"))?;
        expect_driver(&mut guest, device, "vfio-pci")?;
        guest.ok(&format!("hcadiag doctor {device}; hcadiag check {device}"))?;
        guest.ok(&format!("hcadiag release {device}; hcadiag release {device}"))?;
        expect_driver(&mut guest, device, driver)?;
    }
    guest.ok("hcadiag check $DEV0 --bind")?;
    expect_driver(&mut guest, "$DEV0", "mlx5_core")?;
    // The report goes through a pipe, which the limit does not bind.
    let limited = guest.run(&format!("(ulimit -f 8; exec {CHECK} --bind --trace trace) | cat"))?;
    only_error(limited, 0, "output.lost")?;
    expect_driver(&mut guest, "$DEV0", "mlx5_core")?;
    guest.ok("grep -qx '(null)' /sys/bus/pci/devices/$DEV0/driver_override")?;
    guest.ok("rmmod mlx5_core ib_mthca")?;
    guest.finish()
}

fn wrong_device_or_driver(lab: &Lab) -> Result<()> {
    let mut guest = lab.boot(&Machine::with(["cx4lx"]))?;
    for command in ["check", "bind", "release"] {
        only_error(guest.run(&format!("hcadiag {command} 7f:00.0 --json"))?, 3, "host.no-device")?;
        let host_bridge = guest.run(&format!("hcadiag {command} 00:00.0 --json"))?;
        only_error(host_bridge, 3, "host.not-an-adapter")?;
    }
    guest.ok("modprobe mlx5_core")?;
    let listing = guest.run_as_user("hcadiag list --json")?.exits(0)?.json()?;
    let card = &listing["devices"][0];
    ensure!(card["driver"] == "mlx5_core" && card["ready"] == false, "{listing}");
    ensure!(card["iommu_group"].is_u64() && card["link"]["max_width"] == 8, "{listing}");
    only_error(guest.run_as_user("hcadiag bind $DEV0 --json")?, 3, "host.permission")?;
    cure_and_check(&mut guest, Guest::run, "host.wrong-driver")?;
    let listing = guest.run("hcadiag list --json")?.exits(0)?.json()?;
    ensure!(listing["devices"][0]["ready"] == true, "{listing}");

    guest.ok("rmmod vfio_iommu_type1")?;
    let finding = only_error(guest.run(CHECK)?, 3, "host.no-vfio")?;
    guest.ok(&format!("{}; {CHECK}", cure(&finding)?))?;
    guest.finish()
}

fn unprivileged_user(lab: &Lab) -> Result<()> {
    // BusyBox has no prlimit, so this machine's goes along.
    let programs = vec!["/usr/bin/prlimit".into()];
    let mut guest = lab.boot(&Machine { programs, ..Machine::with(["cx4lx"]) })?;
    guest.ok("hcadiag bind $DEV0")?;
    // A guest has no udev, which opens this node to everyone elsewhere.
    guest.ok("chmod 666 /dev/vfio/vfio")?;
    // Linux's default of 8 MiB is too little for a real card. Every later shell inherits this.
    guest.ok(&format!("prlimit --pid 1 --memlock={}", 64 << 20))?;
    cure_and_check(&mut guest, Guest::run_as_user, "host.permission")?;

    // Only root sees the host bridge's windows; a user sees those of the bridges below it.
    let as_root = guest.run("hcadiag info $DEV0 -v")?;
    keeps_clear_of(&as_root, &guest.ok("grep ': PCI Bus' /proc/iomem")?)?;
    let as_user = guest.run_as_user("hcadiag info $DEV0 -v")?;
    keeps_clear_of(&as_user, &guest.ok("grep ': PCI Bus 0000:01' /proc/iomem")?)?;

    // Soft limits are raised: this card has more vectors than the shell allows files.
    let every_vector = "hcadiag irq $DEV0 --count 1 --require-all";
    guest.run_as_user(&format!("ulimit -S -l 64; ulimit -S -n 24; {every_vector}"))?.exits(0)?;
    only_error(guest.run_as_user(&format!("ulimit -l 8192; {DOCTOR}"))?, 1, "host.memlock")?;
    // It shows at once, during bring-up, and in the kernel's refusal.
    for (kibibytes, options) in [(0, ""), (2048, ""), (2048, "--memory 1G")] {
        let run = guest.run_as_user(&format!("ulimit -l {kibibytes}; {CHECK} {options}"))?;
        only_error(run, 3, "host.memlock")?;
    }
    // The cure names the user's shell, so that shell has to wait for it.
    guest.ok("mkfifo -m 666 report cured status")?;
    let shell = format!("ulimit -l 64; {CHECK} >report; cat cured; {CHECK}; echo $? >status");
    guest.ok(&format!("su user -c '{shell}' >/dev/null 2>&1 &"))?;
    let finding = only_error(guest.run("cat report")?, 0, "host.memlock")?;
    let status = guest.ok(&format!("{}; echo >cured; cat status", cure(&finding)?))?;
    ensure!(status == "0\n", "after the cure, check exits with {status}");
    guest.finish()
}

/// Fails if an I/O address that the run may use lies in one of these lines of `/proc/iomem`.
fn keeps_clear_of(run: &Output, windows: &str) -> Result<()> {
    let pair = Regex::new(r"([0-9a-f]+)(?:-|\.\.=)([0-9a-f]+)")?;
    let ranges = |text: &str| -> Result<Vec<[u64; 2]>> {
        let hex = |digits: &str| u64::from_str_radix(digits, 16);
        pair.captures_iter(text).map(|found| Ok([hex(&found[1])?, hex(&found[2])?])).collect()
    };
    let logged = run.stderr.lines().find_map(|line| line.split_once("PCI windows lie"));
    let usable = ranges(logged.with_context(|| format!("no ranges in {run}"))?.1)?;
    let overlaps =
        |[first, last]: &[u64; 2]| usable.iter().any(|it| it[0] <= *last && *first <= it[1]);
    let is_clear = !usable.is_empty() && !ranges(windows)?.iter().any(overlaps);
    ensure!(is_clear, "{usable:x?} reach into\n{windows}");
    Ok(())
}

/// Both ports are in one IOMMU group, so each keeps VFIO from the other.
fn whole_card(lab: &Lab) -> Result<()> {
    let mut guest = lab.boot(&Machine { two_ports: true, ..Machine::with(["cx4lx", "cx4lx"]) })?;
    let expect_both = |guest: &mut Guest, driver| {
        ["$DEV0", "$DEV1"].iter().try_for_each(|device| expect_driver(guest, device, driver))
    };
    guest.ok("modprobe mlx5_core")?;
    let finding = only_error(guest.run("hcadiag bind $DEV0 --json")?, 3, "host.group-not-viable")?;
    let take_both = cure(&finding)?;
    let held =
        format!("exec 7<>/sys/bus/pci/devices/$DEV1/config; {take_both} --json 7>&-; exit $?");
    only_error(guest.run(&held)?, 3, "host.in-use")?;
    expect_both(&mut guest, "mlx5_core")?;

    guest.ok(&take_both)?;
    expect_both(&mut guest, "vfio-pci")?;
    guest.ok("hcadiag doctor; hcadiag check $DEV0; hcadiag release $DEV1")?;
    expect_both(&mut guest, "mlx5_core")?;
    guest.ok("hcadiag mkey fill $DEV1 --max 10 --bind --whole-card")?;
    expect_both(&mut guest, "mlx5_core")?;
    guest.ok("[ -z \"$(ls /run/hcadiag)\" ]; rmmod mlx5_core")?;
    guest.finish()
}

/// A shell stands in for mstflint, and opens what that opens.
fn firmware_update(lab: &Lab) -> Result<()> {
    let mut guest = lab.boot(&Machine::with(["cx4lx"]))?;
    let refused = |guest: &mut Guest, file: &str, command: &str| {
        let script = format!("exec 7<>{file}; hcadiag {command} $DEV0 --json 7>&-; exit $?");
        let finding = only_error(guest.run(&script)?, 3, "host.in-use")?;
        ensure!(finding["evidence"].to_string().contains("(sh)"), "no holder in {finding}");
        Ok(())
    };
    let config = "/sys/bus/pci/devices/$DEV0/config";
    guest.ok("modprobe mlx5_core")?;
    refused(&mut guest, config, "bind --force")?;
    refused(&mut guest, "/sys/bus/pci/devices/$DEV0/resource0", "check --bind")?;
    refused(&mut guest, "/proc/bus/pci/01/00.0", "bind")?;
    expect_driver(&mut guest, "$DEV0", "mlx5_core")?;
    guest.ok(&format!("exec 7<{config}; hcadiag bind $DEV0 7>&-; exit $?"))?;
    refused(&mut guest, config, "check")?;
    refused(&mut guest, config, "release")?;
    guest.ok(CHECK)?;
    guest.finish()
}

/// The kill leaves the ownership semaphore taken, for which mlx4_core refuses the card.
fn killed_run_on_mlx4(lab: &Lab) -> Result<()> {
    let mut guest = lab.boot(&Machine::with(["cx1"]))?;
    guest.ok("modprobe mlx4_core")?;
    guest.kill_after_chip_reset("mkey churn $DEV0 --bind --duration 3600s")?;
    guest.ok("hcadiag release $DEV0")?;
    ensure!(guest.dmesg()?.contains("Multiple PFs"), "the kill left no semaphore taken");
    expect_driver(&mut guest, "$DEV0", "mlx4_core")?;
    guest.ok("[ -z \"$(ls /run/hcadiag)\" ]; rmmod mlx4_core")?;
    guest.finish()
}

fn hung_probe(lab: &Lab) -> Result<()> {
    let mut guest = lab.boot(&Machine::with(["cx4lx:cmd-hang=ENABLE_HCA"]))?;
    guest.ok("modprobe mlx5_core >/dev/null 2>&1 &")?;
    guest.ok("until [ -e /sys/bus/pci/devices/$DEV0/driver ]; do sleep 0.2; done")?;
    only_error(guest.run(&format!("{CHECK} --bind"))?, 3, "host.driver-busy")?;
    guest.pull_the_plug().map(drop)
}

/// A second run leaves the first alone, and the first gives way to the kernel.
fn busy(lab: &Lab) -> Result<()> {
    let mut guest = lab.boot(&Machine::with(["cx4lx"]))?;
    guest.ok("hcadiag bind $DEV0; mkfifo ended")?;
    let hold = "exec 7<>/dev/vfio/$(basename $(readlink /sys/bus/pci/devices/$DEV0/iommu_group))";
    for (command, status) in [("check", 3), ("release", 3), ("doctor", 1)] {
        let run = guest.run(&format!("{hold}; hcadiag {command} $DEV0 --json 7>&-; exit $?"))?;
        let finding = only_error(run, status, "host.busy")?;
        ensure!(finding["evidence"].to_string().contains("(sh)"), "no holder in {finding}");
    }
    let device = "/sys/bus/pci/devices/$DEV0";
    for take in [format!("echo $DEV0 >{device}/driver/unbind"), format!("echo 1 >{device}/remove")]
    {
        guest.ok("hcadiag bind $DEV0; : >log")?;
        guest.ok("(set +e; hcadiag mkey churn $DEV0 --duration 280s --json -v >first 2>log; echo $? >ended) &")?;
        guest.ok("until grep -q CREATE_MKEY log; do sleep 0.2; done")?;
        for command in ["check --bind", "bind", "release"] {
            only_error(guest.run(&format!("hcadiag {command} $DEV0 --json"))?, 3, "host.busy")?;
        }
        guest.ok(&take)?;
        only_error(
            guest.run("status=$(cat ended); cat first; exit $status")?,
            3,
            "host.device-requested",
        )?;
    }
    guest.finish()
}

fn in_use(lab: &Lab) -> Result<()> {
    let mut guest = lab.boot(&Machine::with(["sinai"]))?;
    guest.ok("modprobe ib_uverbs; modprobe ib_mthca")?;
    for command in ["bind", "check --bind"] {
        let script = format!(
            "exec 7<>/dev/infiniband/uverbs0; hcadiag {command} $DEV0 --json 7>&-; exit $?"
        );
        let finding = only_error(guest.run(&script)?, 3, "host.in-use")?;
        ensure!(finding["evidence"].to_string().contains("uverbs0 open"), "{finding}");
    }
    guest.ok("hcadiag bind $DEV0 --dry-run")?;
    expect_driver(&mut guest, "$DEV0", "ib_mthca")?;
    guest.ok("rmmod ib_mthca")?;
    guest.finish()
}

fn shared_group(lab: &Lab) -> Result<()> {
    let mut guest = lab.boot(&Machine { shared_group: true, ..Machine::with(["cx4lx"]) })?;
    // The bridge is in the group too, and its hot-plug driver blocks it like any other.
    let refusal = guest.run("hcadiag bind $DEV0 --json")?.exits(3)?.json()?;
    let bridge = &refusal["findings"][0];
    ensure!(bridge["summary"].to_string().contains("bound to shpchp"), "{refusal}");
    guest.ok(&cure(bridge)?)?;
    only_error(guest.run("hcadiag bind $DEV0 --json")?, 3, "host.group-not-viable")?;
    ensure!(guest.driver_of("$DEV0")?.is_none(), "a refused bind bound it");
    guest.ok("hcadiag bind $DEV0 --force")?;
    expect_driver(&mut guest, "0000:01:02.0", "serial")?;

    let port = "/dev/$(basename $(find /sys/bus/pci/devices/0000:01:02.0/ -type d -name 'ttyS*'))";
    let held = guest.run(&format!("exec 7<>{port}; {DOCTOR} 7>&-; exit $?"))?;
    let finding = only_error(held, 1, "host.group-not-viable")?;
    ensure!(cure(&finding).is_err(), "the cure detaches a port that is in use: {finding}");
    cure_and_check(&mut guest, Guest::run, "host.group-not-viable")?;
    guest.finish()
}

fn no_interrupt_remapping(lab: &Lab) -> Result<()> {
    let machine = Machine { iommu: Iommu::IntelNoRemapping, ..Machine::with(["cx4lx"]) };
    let mut guest = lab.boot(&machine)?;
    guest.ok("hcadiag bind $DEV0")?;
    cure_and_check(&mut guest, Guest::run, "host.no-interrupt-remapping")?;
    guest.finish()
}

fn no_iommu(lab: &Lab) -> Result<()> {
    let mut guest = lab.boot(&Machine { iommu: Iommu::None, ..Machine::with(["cx4lx"]) })?;
    guest.ok("modprobe mlx5_core")?;
    only_error(guest.run(DOCTOR)?, 1, "host.no-iommu")?;
    for command in ["check", "check --bind", "bind"] {
        only_error(guest.run(&format!("hcadiag {command} $DEV0 --json"))?, 3, "host.no-iommu")?;
    }
    // vfio-pci refuses the card once mlx5_core has let go of it, so this is a real rollback.
    let forced = guest.run("hcadiag bind $DEV0 --force --json")?;
    only_error(forced, 3, "host.bind-failed")?;
    expect_driver(&mut guest, "$DEV0", "mlx5_core")?;
    guest.ok("rmmod mlx5_core")?;
    guest.finish()
}

/// `doctor` and `check` both give this one error, and once its cure has been run both pass.
fn cure_and_check(
    guest: &mut Guest,
    run: fn(&mut Guest, &str) -> Result<Output>,
    code: &str,
) -> Result<()> {
    let finding = only_error(run(guest, DOCTOR)?, 1, code)?;
    let from_check = only_error(run(guest, CHECK)?, 3, code)?;
    ensure!(finding["next"] == from_check["next"], "{finding} differs from {from_check}");
    guest.ok(&cure(&finding)?)?;
    run(guest, DOCTOR)?.exits(0)?;
    run(guest, CHECK)?.exits(0).map(drop)
}

/// The report's one error, which must come first and have this code.
fn only_error(output: Output, status: i32, code: &str) -> Result<Value> {
    let output = output.exits(status)?;
    let findings = output.json()?["findings"].take();
    let is_alone = findings[0]["severity"] == "error" && findings[1]["severity"] != "error";
    ensure!(findings[0]["code"] == code && is_alone, "expected {code} alone:\n{output}");
    Ok(findings[0].clone())
}

/// The first command that a finding asks root to run.
fn cure(finding: &Value) -> Result<String> {
    let mut advice = finding["next"].as_array().into_iter().flatten().filter_map(Value::as_str);
    let command = advice.find_map(|line| line.split_once("s root: `")?.1.split_once('`'));
    Ok(command.with_context(|| format!("no command in {finding}"))?.0.to_owned())
}

fn expect_driver(guest: &mut Guest, device: &str, driver: &str) -> Result<()> {
    let found = guest.driver_of(device)?;
    ensure!(found.as_deref() == Some(driver), "{device} is bound to {found:?}, not to {driver}");
    Ok(())
}
