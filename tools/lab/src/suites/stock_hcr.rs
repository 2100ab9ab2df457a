//! Debian's `ib_mthca` and `mlx4_core`, unmodified, on the mthca and mlx4 models.

use anyhow::{Context, Result, ensure};
use regex::Regex;
use serde_json::Value;

use super::Test;
use crate::guest::{Guest, Machine};
use crate::lab::Lab;
use crate::report::Report;

pub(super) const TESTS: &[Test] = &[
    Test::always("msix_and_profiles", msix_and_profiles),
    Test::always("intx_and_the_routing_question", intx_and_the_routing_question),
    Test::with_all("intx_then_command_doorbells", intx_then_command_doorbells),
];

/// Each card and the module that drives it.
const CARDS: [(&str, &str); 5] = [
    ("sinai", "ib_mthca"),
    ("arbel", "ib_mthca"),
    ("tavor", "ib_mthca"),
    ("cx1", "mlx4_core"),
    ("cx3", "mlx4_core"),
];

/// The tables as `ib_mthca` numbers them in `mthca_profile.c`.
const MTHCA_TABLES: [&str; 14] = [
    "qp", "eec", "srq", "cq", "eqp", "eeec", "eq", "rdb", "mcg", "mpt", "mtt", "uar", "udav",
    "uarc",
];

/// Both drivers read the catastrophic error buffer every five seconds.
const OUTLAST_HEALTH_POLL: &str = "sleep 6";

fn msix_and_profiles(lab: &Lab) -> Result<()> {
    let mut guest = lab.boot(&Machine::with(CARDS.map(|(card, _)| card)))?;
    let log = load_and_unload(&mut guest, "", "PCI-MSIX")?;
    guest.bind_to_vfio()?;
    for (device, (card, _)) in guest.devices.clone().iter().zip(CARDS) {
        let linux = logged_profile(&log, device)?;
        let report = Report::in_guest(&mut guest, &format!("icm {device}"))?.exits(0)?.json;
        let ours = reported_profile(&report).with_context(|| format!("no tables in {report}"))?;
        ensure!(!linux.is_empty() && ours == linux, "{card}:\nLinux {linux:x?}\nhcadiag {ours:x?}");
    }
    guest.finish()
}

fn intx_then_command_doorbells(lab: &Lab) -> Result<()> {
    let mut guest = lab.boot(&Machine::with(CARDS.map(|(card, _)| card)))?;
    load_and_unload(&mut guest, "msi_x=0", "IO-APIC")?;
    guest.ok("modprobe ib_mthca debug_level=1 fw_cmd_doorbell=1; rmmod ib_mthca")?;
    let log = guest.dmesg()?;
    for device in &guest.devices[..2] {
        expect_logged(&log, device, "Mapped doorbell page for posting FW commands")?;
        expect_logged(&log, device, "NOP command IRQ test passed")?;
    }
    expect_no_complaint(&log)?;
    guest.finish()
}

fn intx_and_the_routing_question(lab: &Lab) -> Result<()> {
    let mut guest = lab.boot(&Machine::with(["sinai", "sinai:irq-drop"]))?;
    let (sound, deaf) = (guest.devices[0].clone(), guest.devices[1].clone());
    guest.ok("modprobe ib_mthca debug_level=1 msi_x=0")?;
    let log = guest.dmesg()?;
    expect_working(&mut guest, &log, &sound, "ib_mthca", "IO-APIC")?;
    expect_logged(&log, &deaf, "BIOS or ACPI interrupt routing problem?")?;
    ensure!(guest.driver_of(&deaf)?.is_none(), "ib_mthca kept a card without interrupts");
    guest.ok("rmmod ib_mthca")?;
    expect_no_complaint(&guest.dmesg()?)?;

    guest.bind_to_vfio()?;
    Report::in_guest(&mut guest, &format!("check {deaf}"))?.blames("irq.not-delivered")?;
    guest.finish()
}

/// Runs both drivers on all of [`CARDS`], and gives the kernel's log.
fn load_and_unload(guest: &mut Guest, options: &str, interrupt_chip: &str) -> Result<String> {
    for module in ["ib_mthca", "mlx4_core"] {
        guest.ok(&format!("modprobe {module} debug_level=1 {options}"))?;
    }
    guest.ok(OUTLAST_HEALTH_POLL)?;
    let mut log = guest.dmesg()?;
    for (device, (_, module)) in guest.devices.clone().iter().zip(CARDS) {
        expect_working(guest, &log, device, module, interrupt_chip)?;
    }
    // On a shared INTx line mlx4_core sets an affinity notifier, at which ib_mthca's unload warns.
    guest.ok("rmmod mlx4_core; rmmod ib_mthca")?;
    log += &guest.dmesg()?;
    expect_no_complaint(&log).map(|()| log)
}

/// The driver is bound, has passed its NOP test, and has had interrupts from `chip`.
fn expect_working(
    guest: &mut Guest,
    log: &str,
    device: &str,
    module: &str,
    chip: &str,
) -> Result<()> {
    expect_logged(log, device, "NOP command IRQ test passed")?;
    let driver = guest.driver_of(device)?;
    ensure!(driver.as_deref() == Some(module), "{device} is bound to {driver:?}:\n{log}");
    let table = guest.ok("cat /proc/interrupts")?;
    let counted = table.lines().any(|line| {
        line.contains(chip)
            && line.contains(&format!("@pci:{device}"))
            && line.split_whitespace().nth(1).is_some_and(|count| count != "0")
    });
    ensure!(counted, "{device} has had no interrupt from {chip}:\n{table}");
    Ok(())
}

fn expect_logged(log: &str, device: &str, message: &str) -> Result<()> {
    ensure!(log.contains(&format!("{device}: {message}")), "{device} lacks `{message}`:\n{log}");
    Ok(())
}

fn expect_no_complaint(log: &str) -> Result<()> {
    let complaint = Regex::new(
        "(?i)fail|error detected|abort|timed out|returned|couldn't|unhandled|bogus|overrun|warning|\
         with status|nobody cared|DMAR:",
    )?;
    // A card without memory of its own answers ENABLE_LAM so.
    let lines = log.lines().filter(|line| !line.ends_with("Command ff8 completed with status 22"));
    let complaints: Vec<_> = lines.filter(|line| complaint.is_match(line)).collect();
    ensure!(complaints.is_empty(), "the kernel complains:\n{}", complaints.join("\n"));
    Ok(())
}

/// A table's name, the logarithm of its entries, its offset and its bytes.
type Row = (String, u32, u64, u64);

fn logged_profile(log: &str, device: &str) -> Result<Vec<Row>> {
    let row = Regex::new(concat!(
        r"profile\[ ?\d+\](?:-- ?(?<number>\d+)/ ?| \( *(?<name>\w+)\): 2\^)(?<log>\d+)",
        r"(?: entries)? @ 0x *(?<offset>[0-9a-f]+),? \(?size 0x *(?<bytes>[0-9a-f]+)"
    ))?;
    let rows = log.lines().filter(|line| line.contains(device) && line.contains("profile["));
    rows.map(|line| {
        let row = row.captures(line).with_context(|| format!("cannot read `{line}`"))?;
        let name = match row.name("number") {
            Some(number) => {
                *MTHCA_TABLES.get(number.as_str().parse::<usize>()?).context("no such table")?
            }
            None => &row["name"],
        };
        let hex = |part| u64::from_str_radix(&row[part], 16);
        Ok((name.to_lowercase(), row["log"].parse()?, hex("offset")?, hex("bytes")?))
    })
    .collect()
}

fn reported_profile(report: &Value) -> Option<Vec<Row>> {
    let row = |table: &Value| {
        // Linux prints the logarithm of no entries as zero.
        let log = table["entries"].as_u64()?.checked_ilog2().unwrap_or(0);
        Some((
            table["name"].as_str()?.into(),
            log,
            table["offset"].as_u64()?,
            table["bytes"].as_u64()?,
        ))
    };
    report["icm"]["tables"].as_array()?.iter().map(row).collect()
}
