//! What `lspci`, `ibv_devinfo`, `ibstat` and `devlink` print.

use hcadiag::Report;

use super::{MLX5, assert_explains, explain};
use crate::support::hcadiag;

const PORT: &str = "\
00:03.0 PCI bridge: Intel Corporation Device 2030 (rev 04) (prog-if 00 [Normal decode])
\tBus: primary=00, secondary=01, subordinate=01, sec-latency=0
\t\tDevCtl:\tCorrErr- NonFatalErr+ FatalErr+ UnsupReq-
\t\t\tMaxPayload 256 bytes, MaxReadReq 128 bytes
\t\tLnkCap:\tPort #5, Speed 8GT/s, Width x16, ASPM not supported
\t\tLnkSta:\tSpeed 8GT/s, Width x16
\t\tDevCap2: Completion Timeout: Range BCD, TimeoutDis+ NROPrPrP- LTR-
\t\t\t FRS- LN System CLS Not Supported, TPHComp+ ExtTPHComp- ARIFwd+
\t\tDevCtl2: Completion Timeout: 50us to 50ms, TimeoutDis- LTR- OBFF Disabled, ARIFwd+

";
const CARD: &str = "\
01:00.0 Infiniband controller: Mellanox Technologies MT27800 Family [ConnectX-5]
\tSubsystem: Mellanox Technologies Device 0007
\tRegion 0: Memory at f0000000 (64-bit, prefetchable) [size=32M]
\tCapabilities: [60] Express (v2) Endpoint, MSI 00
\t\tDevCap:\tMaxPayload 512 bytes, PhantFunc 0
\t\tDevCtl:\tCorrErr- NonFatalErr+ FatalErr+ UnsupReq-
\t\t\tMaxPayload 256 bytes, MaxReadReq 512 bytes
\t\tDevSta:\tCorrErr+ NonFatalErr- FatalErr- UnsupReq+ AuxPwr- TransPend-
\t\tLnkCap:\tPort #0, Speed 8GT/s, Width x16, ASPM not supported
\t\tLnkCtl:\tASPM Disabled; RCB 64 bytes, Disabled- CommClk+
\t\tLnkSta:\tSpeed 8GT/s (ok), Width x16 (ok)
\tCapabilities: [9c] MSI-X: Enable+ Count=64 Masked-
\tCapabilities: [100 v1] Advanced Error Reporting
\t\tUESta:\tDLP- SDES- TLP- FCP- CmpltTO- CmpltAbrt- UnxCmplt- RxOF- MalfTLP- ECRC- UnsupReq+ ACSViol-
\t\tUESvrt:\tDLP+ SDES- TLP- FCP+ CmpltTO- CmpltAbrt- UnxCmplt- RxOF+ MalfTLP+ ECRC- UnsupReq- ACSViol-
\t\tCESta:\tRxErr- BadTLP- BadDLLP- Rollover- Timeout- AdvNonFatalErr+
\t\tCEMsk:\tRxErr+ BadTLP- BadDLLP- Rollover- Timeout- AdvNonFatalErr+
\tCapabilities: [180 v1] Single Root I/O Virtualization (SR-IOV)
\t\tInitial VFs: 16, Total VFs: 16, Number of VFs: 16, Function Dependency Link: 00
\t\tVF offset: 2, stride: 1, Device ID: 1018
\tKernel driver in use: mlx5_core

02:00.0 Non-Volatile memory controller: Samsung Electronics Co Ltd Device a808
\t\tLnkSta:\tSpeed 2.5GT/s (downgraded), Width x1 (downgraded)
\t\tUESta:\tDLP+ SDES-
";
const DEVINFO: &str = "\
hca_id:\tmlx4_0
\ttransport:\t\t\tInfiniBand (0)
\tfw_ver:\t\t\t\t2.42.5000
\tvendor_id:\t\t\t0x02c9
\tvendor_part_id:\t\t\t4099
\tboard_id:\t\t\tMT_1090120019
\t\tport:\t1
\t\t\tstate:\t\t\tPORT_ACTIVE (4)
\t\t\tlink_layer:\t\tInfiniBand
";

/// Such as "0000:01:00.0, ConnectX-5, mlx5".
fn cards(report: &Report) -> Vec<String> {
    let describe = |it: &hcadiag::results::DeviceInfo| {
        let parts = [Some(&it.address), it.name.as_ref(), it.family.as_ref(), it.firmware.as_ref()];
        Vec::from_iter(parts.into_iter().flatten().cloned()).join(", ")
    };
    report.devices.iter().flatten().map(describe).collect()
}

#[test]
fn a_paste_that_only_names_cards_lists_them_and_says_what_to_paste_next() {
    #[rustfmt::skip]
    let cases: &[(&str, &[&str])] = &[
        ("81:00.0 0207: 15b3:101b", &["0000:81:00.0, ConnectX-6, mlx5"]),
        ("0001:81:00.0 Network controller [0280]: Mellanox Technologies MT27500 Family [ConnectX-3] [15b3:1003]", &["0001:81:00.0, ConnectX-3, mlx4"]),
        ("81:00.0 Ethernet controller: Mellanox Technologies Device 1021", &["0000:81:00.0, ConnectX-7, mlx5"]),
        ("81:00.0 InfiniBand: Mellanox Technologies MT26428 [ConnectX VPI PCIe 2.0 5GT/s - IB QDR / 10GigE] (rev b0)", &["0000:81:00.0, ConnectX QDR, PCIe 2.0, mlx4"]),
        ("> 81:00.0 InfiniBand: Mellanox Technologies MT25208 InfiniHost III Ex (Tavor\n> compatibility mode) (rev 20)", &["0000:81:00.0, InfiniHost III Ex MT25208, Tavor mode, mthca"]),
        ("81:00.0 InfiniBand: Mellanox Technologies MT25208 [InfiniHost III Ex] (rev 20)", &["0000:81:00.0, InfiniHost III Ex MT25208, MemFree mode, mthca"]),
        ("81:00.0 Ethernet controller: Mellanox Technologies MT42822 BlueField-2 integrated ConnectX-6 Dx network controller (rev 01)\n81:00.2 DMA controller: Mellanox Technologies MT42822 BlueField-2 SoC Management Interface (rev 01)",
            &["0000:81:00.0, BlueField-2, mlx5"]),
        ("n1: 81:00.0 0207: 15b3:101b\nn2: 81:00.0 0207: 15b3:1021", &["0000:81:00.0 on n1, ConnectX-6, mlx5", "0000:81:00.0 on n2, ConnectX-7, mlx5"]),
        ("81:00.0 0207: 15b3:101b\n81:00.0 0207: 15b3:1021", &["0000:81:00.0, ConnectX-6, mlx5", "0000:81:00.0 of line 2, ConnectX-7, mlx5"]),
        (DEVINFO, &["mlx4_0, ConnectX-3, mlx4, 2.42.5000"]),
        (&format!("{DEVINFO}81:00.0 0280: 15b3:1003"), &["0000:81:00.0, ConnectX-3, mlx4, 2.42.5000"]),
        ("hca_id: rocep1s0\n fw_ver: 26.36.1010\n vendor_id: 0x02c9\n vendor_part_id: 4127\nhca_id: irdma0\n vendor_id: 0x8086\n vendor_part_id: 4099", &["rocep1s0, ConnectX-6 Lx, mlx5, 26.36.1010"]),
        ("CA 'mthca0'\n\tCA type: MT25208 (MT23108 compat mode)\n\tFirmware version: 4.8.200\n\tPort 1:\n\t\tState: Active", &["mthca0, InfiniHost III Ex MT25208, Tavor mode, mthca, 4.8.200"]),
        ("pci/0000:81:00.0:\n  reporter fw\n    state healthy error 0 recover 0\n  reporter fw_fatal\n    state healthy error 0 recover 0", &["0000:81:00.0, mlx5"]),
    ];
    for (text, expected) in cases {
        let report = assert_explains(text, &[], &[]);
        assert_eq!(cards(&report), *expected);
        assert!(report.verdict.caveats[0].contains("Paste `sudo dmesg`"), "{:?}", report.verdict);
    }
}

#[test]
fn lspci_shows_a_cards_link_payload_interrupts_and_errors() {
    let report = assert_explains(&format!("{PORT}{CARD}"), &[], &[]);
    let facts = &report.logs[0].adapters[0].facts;
    assert_eq!(
        ["link", "MSI-X", "mode"].map(|name| &*facts[name]),
        ["8 GT/s x16", "64 vectors, enabled", "InfiniBand"]
    );

    #[rustfmt::skip]
    let changes = [
        ("Width x16 (ok)", "Width x4 (downgraded)", "warning host.link-degraded", "x4 (capable of 8 GT/s x16)"),
        ("256 bytes, MaxReadReq 128", "128 bytes, MaxReadReq 128", "warning host.payload-mismatch", "128 at bridge 0000:00:03.0"),
        ("Count=64 Masked-", "Count=64 Masked+", "warning irq.msix-off", "masked"),
        ("MSI-X: Enable+", "MSI-X: Enable-", "note irq.msix-off", "mlx5_core"),
        ("FCP- CmpltTO-", "FCP- CmpltTO+", "warning host.pcie-errors", "record: CmpltTO"),
        ("RxErr- BadTLP-", "RxErr+ BadTLP+", "note host.pcie-errors", "RxErr, BadTLP"),
        ("at f0000000", "at <unassigned>", "error host.bar-unassigned", "BAR 0"),
        ("Disabled, ARIFwd+", "Disabled, ARIFwd-", "warning host.no-ari", "0000:00:03.0"),
        ("[ConnectX-5]", "[ConnectX-5] (rev ff)", "error pci.device-gone", "all ones"),
        ("[ConnectX-5]", "[ConnectX-5] (rev ff) (prog-if ff)\n\t!!! Unknown header type 7f", "error pci.device-gone", "all ones"),
        ("[ConnectX-5]", "[ConnectX-5 Flash Recovery]", "error fw.flash-recovery", "mstflint"),
    ];
    for (old, new, heading, mention) in changes {
        let text = format!("{PORT}{CARD}").replace(old, new);
        let flat = text.replace('\t', " ").replace('\n', "\n\n");
        for text in [text, flat] {
            assert_explains(&text, &[&format!("{heading} 0000:01:00.0")], &[mention]);
        }
    }
}

#[test]
fn ari_is_blamed_only_for_functions_beyond_the_first_eight() {
    let function = |place, id, revision| format!("01:{place} 0200: 15b3:{id} (rev {revision})\n");
    let beyond = function("01.0", 1018, "ff") + &function("01.1", 1018, "ff");
    let (no_ari, gone) =
        (["error host.no-ari 0000:01:01.0"], ["error pci.device-gone 0000:01:00.0"]);
    assert_explains(
        &(function("00.0", 1017, "00") + &beyond),
        &no_ari,
        &["2 functions", "card and its link work"],
    );
    assert_explains(&(function("00.0", 1017, "ff") + &beyond), &gone, &["3 functions"]);
    assert_explains(
        &(beyond.clone() + &function("01.2", 1018, "00")),
        &["error pci.device-gone 0000:01:01.0"],
        &[],
    );

    let timeout = "mlx5_core 0000:01:01.1: wait_func:1:(pid 4): ENABLE_HCA(0x104) timeout. Will cause a leak of a command resource\n";
    assert_explains(&(beyond + timeout), &no_ari, &["ENABLE_HCA did not complete"]);
    let found = |place| format!("pci 0000:01:{place}: [15b3:1018] type 7f class 0xffffff\n");
    assert_explains(&(found("01.0") + &found("01.1")), &no_ari, &["0000:01:01.1"]);
}

#[test]
fn a_ports_state_and_a_reporters_errors_are_findings() {
    assert_explains(
        &DEVINFO.replace("ACTIVE (4)", "DOWN (1)"),
        &["note port.inactive mlx4_0"],
        &[],
    );
    assert_explains(
        &DEVINFO.replace("ACTIVE (4)", "INIT (2)"),
        &["warning port.inactive mlx4_0"],
        &["subnet manager"],
    );

    let text = "pci/0000:01:00.0:\n  reporter fw_fatal\n    state error error 2 recover 1 grace_period 60000\n";
    let json = r#"{"health":{"pci/0000:01:00.0":[{"reporter":"fw_fatal","state":"error","error":2,"recover":1}]}}"#;
    for form in [text, json, &text.replace("reporter", "name")] {
        assert_explains(
            form,
            &["error driver.health-reporter 0000:01:00.0"],
            &["fw_fatal", "2 errors of which 1"],
        );
    }
    let recovered =
        "auxiliary/mlx5_core.eth.0/65535:\n  reporter tx\n    state healthy error 3 recover 3\n";
    assert_explains(
        recovered,
        &["warning driver.health-reporter mlx5_core.eth.0"],
        &["send queues"],
    );
    let kernel = format!("{MLX5} poll_health:800:(pid 0): Fatal error 1 detected\n");
    assert_explains(&(kernel + text), &["error pci.device-gone 0000:01:00.0"], &["fw_fatal"]);
    assert_explains(
        " Syndrome: 16 Description: High temperature",
        &["error fw.fatal -"],
        &["HIGH_TEMP_ERR"],
    );
}

#[test]
fn beside_a_failing_registration_each_card_says_where_it_keeps_its_keys() {
    let text = "On one of these ibv_reg_mr() keeps failing when the machine is busy:\n\n\
        03:00.0 0c06: 15b3:634a (rev a0)\n04:00.0 0c06: 15b3:6278 (rev a0)\n\
        05:00.0 0200: 15b3:1015\n05:00.1 0200: 15b3:1015\n";
    let report = explain(text);
    let [mention, notes @ ..] = &report.findings[..] else { panic!("no finding") };
    assert!(
        report.passed()
            && mention.code == "mkey.registration-failed"
            && mention.suspects.is_empty()
    );
    let cards = [
        ("cx1", "host memory", true),
        ("tavor", "its own memory", false),
        ("cx4lx", "host memory", true),
    ];
    assert_eq!(notes.len(), cards.len());
    for (note, (model, place, ends_at_budget)) in notes.iter().zip(cards) {
        assert!(note.summary.contains(place) && note.suspects.is_empty(), "{note:?}");
        let command =
            note.next.iter().find_map(|next| next.strip_prefix("`hcadiag ")?.split('`').next());
        let command =
            command.unwrap().replace(note.device.as_ref().unwrap(), &format!("model:{model}"));
        // Large keys reach mlx5's larger budget sooner.
        let size = if model == "cx4lx" { "--size 4MiB" } else { "" };
        let run = hcadiag(&format!("{command} {size} --json"));
        assert_eq!(
            (run.status, run.stdout.contains("mkey.budget")),
            (0, ends_at_budget),
            "{command}"
        );
    }
}
