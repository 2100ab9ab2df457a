//! Logs of several machines, as pdsh and syslog gather them.

use super::{assert_explains, explain, headings};

const STALL: &str = "mlx5_core 0000:01:00.0: device's health compromised - reached miss count";

#[test]
fn the_same_address_on_two_nodes_is_two_cards() {
    for prefix in [
        "NODE: [ 1.0] ",
        "NODE: > [ 1.0] ",
        "Nov  2 11:03:28 NODE kernel: ",
        "Tue 2024-03-05 10:00:01 CET NODE kernel: ",
        "NODE: Nov  2 11:03:28 host kernel: ",
        // journalctl's short-monotonic, short-delta and short-unix.
        "[   12.345678] NODE kernel: ",
        "[   12.345678 <    0.000012 >] NODE kernel: ",
        "1709632801.123456 NODE kernel: ",
    ] {
        let [one, two] = ["node01", "node02"].map(|node| prefix.replace("NODE", node));
        let log = format!(
            "{one}mlx5_core 0000:01:00.0: firmware version: 14.21.1000
{two}mlx5_core 0000:01:00.0: firmware version: 16.35.4030
{one}{STALL}\n"
        );
        let both =
            ["error fw.stalled 0000:01:00.0 on node01", "error fw.stalled 0000:01:00.0 on node02"];
        let report =
            assert_explains(&log, &both[..1], &["snapshot 0000:01:00.0 ", "check 0000:01:00.0`"]);
        let devices = report.devices.iter().flatten();
        assert_eq!(
            Vec::from_iter(devices.map(|device| (&*device.address, device.firmware.as_deref()))),
            [
                ("0000:01:00.0 on node01", Some("14.21.1000")),
                ("0000:01:00.0 on node02", Some("16.35.4030"))
            ]
        );
        assert_explains(&format!("{log}{two}{STALL}"), &both, &[]);
    }
}

#[test]
fn nodes_may_have_different_families_at_one_address() {
    let log =
        format!("a: {STALL}\nb: mlx4_core 0000:01:00.0: command 0x19 failed: fw status = 0x9");
    let report = assert_explains(
        &log,
        &["error fw.stalled 0000:01:00.0 on a", "error cmd.failed 0000:01:00.0 on b"],
        &[],
    );
    assert!(report.findings[1].summary.contains("RST2INIT_QP"));
}

#[test]
fn a_machine_that_learns_its_name_stays_one_machine() {
    let log =
        format!("Nov  2 11:03:28 localhost kernel: {STALL}\nNov  2 11:03:29 n1 kernel: {STALL}");
    assert_explains(&log, &["error fw.stalled 0000:01:00.0"], &[]);
}

#[test]
fn a_message_about_the_kernel_names_no_node() {
    let stamp = "Nov  2 11:03:28 n1 kernel: [ 0.1]";
    let log =
        format!("{stamp} Booting kernel: `x' invalid for parameter `vfio.y'\n{stamp} {STALL}");
    assert_explains(&log, &["error fw.stalled 0000:01:00.0"], &[]);
}

#[test]
fn a_prefix_before_a_programs_output_keeps_the_cause_first() {
    let lines = [
        "kvm: -device vfio-pci,host=0000:01:00.0: vfio 0000:01:00.0: Failed to set up TRIGGER eventfd signaling for interrupt INTX-0: VFIO_DEVICE_SET_IRQS failure: Device or resource busy",
        "",
        "[ 3852.219438] genirq: Flags mismatch irq 16. 00000000 (vfio-intx(0000:01:00.0)) vs. 00000000 (vfio-intx(0000:04:00.0))",
    ];
    let on = |node: &str| lines.map(|line| format!("{node}: {line}\n")).concat();
    assert_explains(&on("node01"), &["error host.shared-intx 0000:01:00.0"], &["EBUSY (-16)"]);
    assert_eq!(
        headings(&explain(on("node01") + &on("node02"))),
        ["node01", "node02"].map(|node| format!("error host.shared-intx 0000:01:00.0 on {node}"))
    );
    // The first node's only line is not the second node's.
    assert_eq!(
        headings(&explain(format!("node01: {}\nnode02: {}", lines[0], lines[2]))),
        [
            "error driver.step-failed 0000:01:00.0 on node01",
            "error host.shared-intx 0000:01:00.0 on node02"
        ]
    );
}
