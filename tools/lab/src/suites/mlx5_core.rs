//! Debian's `mlx5_core`, unmodified, on the mlx5 models.

use anyhow::{Result, ensure};

use super::Test;
use crate::guest::{Guest, Machine};
use crate::lab::Lab;

pub(super) const TESTS: &[Test] = &[
    Test::always("stays_healthy_and_unloads", stays_healthy_and_unloads),
    Test::with_all("reports_faults_as_on_real_cards", reports_faults_as_on_real_cards),
];

const CARDS: [(&str, &str); 4] = [
    ("cx4lx", "14.29.1016"),
    ("cx4", "12.18.2000"),
    ("cx6dx", "22.44.1036"),
    ("cx6dx-vf", "22.35.2000"),
];

/// All that the driver may say. The last is why its network driver stays off.
const HARMLESS: [&str; 4] = [
    "firmware version: ",
    "PTM is not supported by PCIe",
    "available PCIe bandwidth",
    "Missing eth_net_offloads capability",
];

/// Without this the kernel puts off its unmaps, and the model would learn of them too late to object.
const UNMAP_AT_ONCE: &str = "for group in /sys/kernel/iommu_groups/*; do
    if grep -qs 0x15b3 $group/devices/*/vendor; then echo DMA >$group/type; fi
done";

fn stays_healthy_and_unloads(lab: &Lab) -> Result<()> {
    let mut guest = lab.boot(&Machine::with(CARDS.map(|(card, _)| card)))?;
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
            ["mlx5", "DMAR", "WARNING"].iter().any(|source| line.contains(source))
                && !HARMLESS.iter().any(|harmless| line.contains(harmless))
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
