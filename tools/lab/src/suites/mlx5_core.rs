//! Debian's `mlx5_core`, unmodified, on the mlx5 models.

use anyhow::{Context, Result, ensure};

use super::Test;
use crate::guest::{Guest, Machine};
use crate::kernel::Kernel;
use crate::lab::Lab;
use crate::report::Report;

pub(super) const TESTS: &[Test] = &[
    Test::always("stays_healthy_and_unloads", |lab| stays_healthy_and_unloads(lab, Kernel::Stable)),
    Test::with_all("its_log_is_a_trace", its_log_is_a_trace),
    Test::with_all("reports_faults_as_on_real_cards", reports_faults_as_on_real_cards),
];

const CARDS: [(&str, &str); 5] = [
    ("cx4lx-recorded", "14.12.1220"),
    ("cx4lx", "14.29.1016"),
    ("cx4", "12.18.2000"),
    ("cx6dx", "22.44.1036"),
    ("cx6dx-vf", "22.35.2000"),
];

/// All that the driver may say. The last is why its network driver stays off.
pub(super) const HARMLESS: [&str; 5] = [
    "firmware version: ",
    "PTM is not supported by PCIe",
    "available PCIe bandwidth",
    "Flow counters bulk query buffer size increased",
    "Missing eth_net_offloads capability",
];

/// What it says only of the first card, whose old firmware gives no clock rate in kHz, and which
/// announces a switch and offloads.
const OF_THE_RECORDED_CARD: [&str; 5] = [
    "invalid device_frequency_khz",
    "Missing csum_cap capability",
    "E-Switch: Total vports",
    "active vports(0)",
    "E-Switch: cleanup",
];

/// Without this the kernel puts off its unmaps, and the model would learn of them too late to object.
pub(super) const UNMAP_AT_ONCE: &str = "for group in /sys/kernel/iommu_groups/*; do
    if grep -qs 0x15b3 $group/devices/*/vendor; then echo DMA >$group/type; fi
done";

pub(super) fn stays_healthy_and_unloads(lab: &Lab, kernel: Kernel) -> Result<()> {
    let mut guest = lab.boot(&Machine { kernel, ..Machine::with(CARDS.map(|(card, _)| card)) })?;
    guest.ok(UNMAP_AT_ONCE)?;
    guest.dmesg()?;
    // The driver needs about 10 s to notice that firmware has stalled.
    for seconds in [20, 0] {
        guest.ok(&format!("modprobe mlx5_core; sleep {seconds}"))?;
        for device in guest.devices.clone() {
            is_bound_with_interrupts(&mut guest, &device)?;
        }
        guest.ok("rmmod mlx5_core")?;

        let log = guest.dmesg()?;
        for (device, (_, firmware)) in guest.devices.iter().zip(CARDS) {
            let greeting = format!("{device}: firmware version: {firmware}");
            ensure!(log.contains(&greeting), "no `{greeting}` in:\n{log}");
        }
        let is_trouble = |line: &&str| {
            let is_recorded = line.contains(&guest.devices[0]);
            let own = OF_THE_RECORDED_CARD.iter().filter(|_| is_recorded);
            ["mlx5", "DMAR", "WARNING"].iter().any(|source| line.contains(source))
                && !HARMLESS.iter().chain(own).any(|harmless| line.contains(harmless))
        };
        let trouble: Vec<_> = log.lines().filter(is_trouble).collect();
        ensure!(trouble.is_empty(), "the kernel complained:\n{}", trouble.join("\n"));
    }
    guest.finish()
}

fn is_bound_with_interrupts(guest: &mut Guest, device: &str) -> Result<()> {
    let driver = guest.driver_of(device)?;
    ensure!(driver.as_deref() == Some("mlx5_core"), "{device} is bound to {driver:?}");
    let line = guest.ok(&format!("grep mlx5_async0@pci:{device} /proc/interrupts"))?;
    let count: u64 = line.split_whitespace().nth(1).unwrap_or_default().parse()?;
    ensure!(count > 0, "no command of {device} completed by interrupt: {line}");
    Ok(())
}

/// With the kernel parameters that the manual gives.
fn its_log_is_a_trace(lab: &Lab) -> Result<()> {
    // Linux raises log_max_qp to 18, or to the card's maximum. Twice as many QPs as in the
    // recording cost 4,232 + (12,868 - 4,232) * 15 / 7 pages.
    let cards = [("cx6dx", [8, 2304, 17]), ("cx4lx-recorded", [6, 22_737, 18])];
    let append = "mlx5_core.dyndbg=+p log_buf_len=16M".to_owned();
    let mut guest = lab.boot(&Machine { append, ..Machine::with(cards.map(|card| card.0)) })?;
    guest.ok("modprobe mlx5_core; rmmod mlx5_core; dmesg | cat /lab/boot.log - | gzip >log.gz")?;
    let sent: f64 = guest.ok("dmesg | grep -c 'to command doorbell'")?.trim().parse()?;
    for source in ["log.gz", "/dev/kmsg"] {
        let report =
            Report::in_guest(&mut guest, &format!("trace {source} --events 0"))?.clean()?;
        let is_whole = report.json["trace"]["complete"] == true;
        ensure!(
            is_whole && report.number("/trace/commands")? == sent,
            "{sent} were sent:\n{report}"
        );
    }

    guest.bind_to_vfio()?;
    for ((card, [boot, init, log_max_qp]), device) in cards.into_iter().zip(guest.devices.clone()) {
        let export = format!("trace log.gz --events 0 --device {device} --export-card logged.toml");
        Report::in_guest(&mut guest, &export)?.clean()?;
        let as_linux = format!("--cap log_max_qp={log_max_qp}");
        guest.ok(&format!("hcadiag info model:{card} {as_linux} --export-card served.toml"))?;
        let [logged, served] = [guest.ok("cat logged.toml")?, guest.ok("cat served.toml")?];
        for pages in
            [format!("boot_pages = {boot} # source"), format!("init_pages = {init} # source")]
        {
            ensure!(logged.contains(&pages), "{card}: no `{pages}` in\n{logged}");
        }
        let same = firmware_figures(&logged)? == firmware_figures(&served)?;
        ensure!(same, "from the log:\n{logged}\nserved:\n{served}");
        Report::in_guest(&mut guest, "check model:logged.toml")?.clean()?;

        // Firmware tells both drivers the same of itself. Only Linux raises log_max_qp unasked,
        // and that is what costs the pages.
        for (options, differs) in [("", true), (as_linux.as_str(), false)] {
            guest.ok(&format!("hcadiag check {device} {options} --trace own.jsonl"))?;
            let diff =
                Report::in_guest(&mut guest, "diff log.gz own.jsonl")?.blames("diff.differs")?;
            let names = diff.list("/diff/rows").iter().filter_map(|row| row["name"].as_str());
            let has =
                |parts: &[&str]| names.clone().any(|name| parts.iter().all(|it| name.contains(it)));
            ensure!(has(&["SET_HCA_CAP", "in.cmd_hca_cap.log_max_qp"]) == differs, "{diff}");
            ensure!(has(&["QUERY_PAGES", "out."]) == differs, "{diff}");
            ensure!(!has(&["maximum", "out."]), "{diff}");
        }
    }
    guest.finish()
}

/// The settings of a card file from its `[mlx5]` table on, without their comments.
fn firmware_figures(card_file: &str) -> Result<Vec<&str>> {
    let (_, tables) = card_file.split_once("[mlx5]").context("a card file has no [mlx5]")?;
    let settings = tables.lines().filter_map(|line| line.split('#').next());
    Ok(settings.filter(|setting| !setting.is_empty()).collect())
}

/// The lines expected are those of public kernel logs of a ConnectX-4 Lx and a ConnectX-6 Dx.
fn reports_faults_as_on_real_cards(lab: &Lab) -> Result<()> {
    let cards = ["cx4lx:cmd-fail=CREATE_EQ@2:3:0x8fef", "cx6dx:fw-fatal=INIT_HCA"];
    let mut guest = lab.boot(&Machine::with(cards))?;
    guest.ok("modprobe mlx5_core >/dev/null 2>&1 &
              for _ in $(seq 50); do dmesg | grep -q 'raw fw_ver' && break; sleep 1; done")?;
    let log = guest.dmesg()?;
    for line in [
        "CREATE_EQ(0x301) op_mod(0x0) failed, status bad parameter(0x3), syndrome (0x8fef)",
        "device's health compromised - reached miss count",
        "Health issue observed, firmware internal error, severity(3) ERROR",
        "assert_var[0] 0x0521945b",
        "hw_id 0x00000212",
        "ext_synd 0x8f7a",
        "raw fw_ver 0x162c040c",
    ] {
        ensure!(log.contains(line), "no `{line}` in:\n{log}");
    }
    // Powering off would wait a minute for the command that firmware died in.
    Ok(())
}
