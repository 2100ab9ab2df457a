//! hcadiag for arm64 through `/dev/vfio`, with both page sizes of Debian's kernels.
//!
//! QEMU keeps the stricter order of this machine's memory, so nothing here tests a barrier.

use anyhow::{Result, ensure};

use super::{Test, irq};
use crate::guest::{Guest, Iommu, Machine};
use crate::kernel::Kernel;
use crate::lab::Lab;
use crate::report::Report;

pub(super) const TESTS: &[Test] = &[
    Test::with_all("pages_of_4_kib", |lab| each_family(lab, Kernel::Arm64, 4)),
    Test::with_all("pages_of_16_kib", |lab| each_family(lab, Kernel::Arm64With16kPages, 16)),
];

const CARDS: [&str; 3] = ["cx4lx", "sinai", "cx1"];
/// Only the servers know it.
const KEY_LIMIT: u64 = 1650;

fn each_family(lab: &Lab, kernel: Kernel, page_kib: u32) -> Result<()> {
    let cards = CARDS.map(|card| format!("{card}:mkey-limit={KEY_LIMIT}"));
    let machine = Machine { kernel, iommu: Iommu::Virtio, cpus: 2, ..Machine::with(cards) };
    let mut guest = lab.boot(&machine)?;
    let host = guest.ok("echo $(uname -m) $(grep -m1 KernelPageSize /proc/self/smaps)")?;
    ensure!(host.trim() == format!("aarch64 KernelPageSize: {page_kib} kB"), "it runs on {host}");

    guest.record_interrupts()?;
    for device in guest.devices.clone() {
        // No driver has had the card yet, so with a device tree it is in no IOMMU group.
        Report::in_guest(&mut guest, &format!("check {device} --bind"))?.clean()?;
        guest.ok(&format!("hcadiag bind {device}"))?;
        irq::reaches_each_cpu(&mut guest, &device)?;
        fills_to_the_limit(&mut guest, &device)?;
        passes_every_placement(&mut guest, &device)?;
    }
    keeps_clear_of_the_host_bridge(&mut guest)?;
    // Only work requests use a UAR's send doorbell, whose place depends on the page size.
    Report::in_guest(&mut guest, "mkey fastreg $DEV0 --cycles 10")?.exits(0)?;
    guest.finish()
}

fn fills_to_the_limit(guest: &mut Guest, device: &str) -> Result<()> {
    let fill = Report::in_guest(guest, &format!("mkey fill {device} --size 64KiB"))?.clean()?;
    let keys = &fill.json["mkey"];
    let is_full = keys["created"] == KEY_LIMIT && keys["refilled"] == KEY_LIMIT;
    ensure!(keys["stopped_by"] == "firmware" && is_full, "{fill}");
    Ok(())
}

/// This board has no PCI window at 4 GiB, so none may stay untested.
fn passes_every_placement(guest: &mut Guest, device: &str) -> Result<()> {
    let dma = Report::in_guest(guest, &format!("dma {device}"))?.clean()?;
    let placements = dma.list("/dma/placements");
    let passed = placements.iter().filter(|row| row["status"] == "passed").count();
    ensure!((passed, placements.len()) == (6, 6), "{dma}");
    Ok(())
}

/// The last pages of the two windows of QEMU's `virt` board, which no device uses.
fn keeps_clear_of_the_host_bridge(guest: &mut Guest) -> Result<()> {
    for address in ["0x3efe0000", "0xffffff0000"] {
        let report = Report::in_guest(guest, &format!("check $DEV0 --iova {address}"))?.exits(3)?;
        ensure!(report.to_string().contains("which the host routes to PCI devices"), "{report}");
    }
    Ok(())
}
