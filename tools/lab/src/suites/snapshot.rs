//! `snapshot` beside the stock drivers, on cards that have failed and on one that has not.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use super::Test;
use crate::guest::{Guest, Machine};
use crate::guest_programs;
use crate::kernel::Kernel;
use crate::lab::Lab;
use crate::report::Report;

pub(super) const TESTS: &[Test] = &[
    Test::always("names_the_cause", |lab| names_the_cause(lab, Kernel::Stable)),
    Test::always("under_the_older_drivers", under_the_older_drivers),
    Test::with_all("with_a_shared_bar_and_a_stuck_probe", with_a_shared_bar_and_a_stuck_probe),
];

const LIMIT: Duration = Duration::from_secs(15);

/// Has the bound driver send a NOP, which may never return.
pub(super) fn send_nop(device: &str) -> String {
    format!(
        "cd /sys/kernel/debug/mlx5/{device}/cmd; printf '\\010\\015' | dd of=in bs=16 conv=sync 2>/dev/null
         echo 16 >out_len; (printf go >run) >/dev/null 2>&1 &"
    )
}

pub(super) fn wait_for_log(guest: &mut Guest, words: &str) -> Result<()> {
    let found = format!("dmesg | grep -q '{words}'");
    guest
        .ok(&format!("for _ in $(seq 240); do {found} && break; usleep 250000; done; {found}"))
        .map(drop)
}

/// Runs it on a card, and holds it to its time and to leaving the card alone.
fn look(guest: &mut Guest, card: usize, options: &str) -> Result<Report> {
    let counts =
        |guest: &Guest| ["model: reset", "model: gateway"].map(|words| guest.served(card, words));
    let (before, started) = (counts(guest), Instant::now());
    let report = Report::in_guest(guest, &format!("snapshot $DEV{card} {options}"))?;
    let (took, after) = (started.elapsed(), counts(guest));
    println!("       card {card} {options}: {:.1} s", took.as_secs_f32());
    ensure!(took < LIMIT, "it took {took:?}:\n{report}");
    ensure!(before[0] > 0 && after[0] == before[0], "resets: {before:?}, then {after:?}");
    let uses_gateway = options.contains("--gateway");
    ensure!((after[1] > before[1]) == uses_gateway, "gateway accesses: {before:?}, then {after:?}");
    Ok(report)
}

fn unread(report: &Report, source: &str, words: &str) -> Result<()> {
    let is_it = |it: &&serde_json::Value| {
        it["name"] == source && it["reason"].as_str().is_some_and(|why| why.contains(words))
    };
    ensure!(
        report.list("/snapshot/unread").iter().any(|it| is_it(&it)),
        "{source} does not say `{words}`:\n{report}"
    );
    Ok(())
}

fn has_fact(report: &Report, name: &str, value: &str) -> Result<()> {
    let is_it = |it: &serde_json::Value| {
        it["name"] == name && it["value"].as_str().is_some_and(|it| it.contains(value))
    };
    ensure!(report.list("/snapshot/facts").iter().any(is_it), "no `{name}: {value}`:\n{report}");
    Ok(())
}

pub(super) fn names_the_cause(lab: &Lab, kernel: Kernel) -> Result<()> {
    let cards = ["cx4lx", "cx6dx:fw-fatal=NOP", "cx4:init-stuck", "cx4lx:gone=NOP"];
    let mut guest = lab.boot(&Machine { kernel, verbose_servers: true, ..Machine::with(cards) })?;
    let devices = guest.devices.clone();
    guest.ok("echo none >/sys/bus/pci/devices/$DEV2/driver_override; modprobe mlx5_core")?;
    guest.ok(&send_nop(&devices[1]))?;

    let sound = look(&mut guest, 0, "--output sound.tar.gz")?.clean()?;
    unread(&sound, "bar", "the driver owns the BAR")?;
    has_fact(&sound, "reporter fw", "healthy")?;
    has_fact(&sound, "firmware pages", "")?;
    has_fact(&look(&mut guest, 0, "--gateway")?.clean()?, "health counter", "moving")?;
    look(&mut guest, 2, "")?.blames("fw.stuck-initializing")?;

    wait_for_log(&mut guest, "raw fw_ver")?;
    let crashed = look(&mut guest, 1, "--output crashed.tar.gz")?.blames("fw.fatal")?;
    ensure!(
        crashed.problems() == ["fw.fatal"] && crashed.to_string().contains("0x8f7a"),
        "{crashed}"
    );
    let again = Report::in_guest(&mut guest, "explain crashed.tar.gz")?;
    ensure!(again.json["findings"] == crashed.json["findings"], "{again}");
    Report::in_guest(&mut guest, "diff sound.tar.gz crashed.tar.gz")?.blames("diff.differs")?;
    let doctor = Report::in_guest(&mut guest, "doctor $DEV1")?.blames("fw.fatal")?;
    ensure!(
        doctor.json["findings"][0]["next"][0].to_string().contains("hcadiag snapshot"),
        "{doctor}"
    );

    guest.ok(&send_nop(&devices[3]))?;
    guest.ok("until [ $(setpci -s $DEV3 8.l) = ffffffff ]; do usleep 100000; done")?;
    look(&mut guest, 3, "")?.blames("pci.device-gone")?;

    // The kernel shows a user its reporters' states, and neither the syndrome nor the log.
    let as_user = Report::of(guest.run_as_user("hcadiag snapshot $DEV1 --gateway --json")?)?
        .blames("driver.health-reporter")?;
    for source in ["config-space", "debugfs", "gateway", "bar", "devlink-health", "kernel-log"] {
        unread(&as_user, source, "only root")?;
    }
    guest.ok("mount -t securityfs none /sys/kernel/security; echo integrity >/sys/kernel/security/lockdown")?;
    let locked = Report::in_guest(&mut guest, "snapshot $DEV2 --gateway")?;
    let locked = locked.exits(3)?;
    unread(&locked, "bar", "lockdown")?;
    unread(&locked, "gateway", "")?;
    look(&mut guest, 1, "")?.blames("fw.fatal")?;

    let still = look(&mut guest, 0, "")?.clean()?;
    has_fact(&still, "reporter fw", "healthy, 0 errors")?;
    ensure!(
        guest.driver_of(&devices[0])?.as_deref() == Some("mlx5_core"),
        "the sound card lost its driver"
    );
    // Powering off would wait for the commands that firmware died in.
    let served = guest.pull_the_plug()?;
    ensure!(served[0].clean && served[2].clean, "{}{}", served[0].log, served[2].log);
    Ok(())
}

/// `mlx4_ib` sends the command that the ConnectX-3 dies in.
fn under_the_older_drivers(lab: &Lab) -> Result<()> {
    let mut guest = lab.boot(&Machine {
        verbose_servers: true,
        // `ib_mthca` hands the RDMA core a region that it has not zeroed, which crashes the guest.
        append: "init_on_alloc=1".to_owned(),
        verbs: true,
        programs: vec![guest_programs::hold_regions(lab)?],
        ..Machine::with(["sinai", "cx3:fw-fatal=DIAG_RPRT"])
    })?;
    guest.ok("modprobe ib_mthca; modprobe ib_uverbs; modprobe mlx4_core internal_err_reset=0")?;
    look(&mut guest, 1, "")?.clean()?;
    guest.ok("modprobe mlx4_ib >/dev/null 2>&1 &")?;

    // So many that the kernel lists them in several parts.
    guest.ok("hold-regions mthca0 1500 >many 2>&1 & hold-regions mthca0 3 >few 2>&1 &
              until [ -s many ] && [ -s few ]; do usleep 100000; done; grep held many; grep held few")?;
    let held = look(&mut guest, 0, "")?.clean()?;
    has_fact(&held, "RDMA mr", "1503")?;
    has_fact(&held, "user 1 of memory regions", "hold-regions, 1500")?;
    has_fact(&held, "user 2 of memory regions", "hold-regions, 3")?;

    wait_for_log(&mut guest, "buf.0f.: ")?;
    look(&mut guest, 1, "")?.blames("fw.fatal")?;
    guest.pull_the_plug().map(drop)
}

/// In a probe that waits for firmware the driver holds devlink's lock.
fn with_a_shared_bar_and_a_stuck_probe(lab: &Lab) -> Result<()> {
    let cards = ["cx4lx:fw-error=NOP", "cx4lx:fw-fatal=INIT_HCA"];
    let machine = Machine {
        verbose_servers: true,
        append: "iomem=relaxed".to_owned(),
        ..Machine::with(cards)
    };
    let mut guest = lab.boot(&machine)?;
    guest.ok("echo none >/sys/bus/pci/devices/$DEV1/driver_override; modprobe mlx5_core")?;
    has_fact(&look(&mut guest, 0, "")?.clean()?, "health counter", "moving")?;

    let nop = send_nop(&guest.devices[0]);
    // Linux logs nothing while the counter moves.
    guest.ok(&format!("{nop} wait $!"))?;
    let bound = Report::in_guest(&mut guest, "bind $DEV0")?.exits(0)?;
    ensure!(bound.json["findings"][0]["code"] == "snapshot.saved", "{bound}");
    Report::in_guest(&mut guest, "explain /tmp/hcadiag-*.tar.gz")?.blames("fw.fatal")?;

    guest.dmesg()?;
    guest.ok("cd /sys/bus/pci; echo >devices/$DEV1/driver_override; (echo $DEV1 >drivers_probe) >/dev/null 2>&1 &")?;
    wait_for_log(&mut guest, "raw fw_ver")?;
    unread(&look(&mut guest, 1, "")?.blames("fw.fatal")?, "devlink-health", "no answer within")?;
    guest.pull_the_plug().map(drop)
}
