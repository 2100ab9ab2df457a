//! What each kind of log is found to say.

use super::{MLX4, MLX5, MTHCA, assert_explains, explain, log};

#[test]
fn each_message_gives_its_finding() {
    #[rustfmt::skip]
    let cases: &[(&str, &[&str], &str, &[&str])] = &[
        (MLX5, &["mlx5_cmd_check:744:(pid 13): CREATE_EQ(0x301) op_mod(0x0) failed, status bad parameter(0x3), syndrome (0x8fef)", "mlx5_load:1053:(pid 13): Failed to create EQs", "probe with driver mlx5_core failed with error -22"],
            "error cmd.failed", &["CREATE_EQ", "event queue", "BAD_PARAM_ERR", "0x8fef is unknown", "EINVAL"]),
        (MLX5, &["mlx5_cmd_out_err:779:(pid 0): CREATE_MKEY(0x200) op_mod(0x0) failed, status limits exceeded(0x8), syndrome (0x18af6), err(-12)", "!mlx5_cmd_out_err: 21 callbacks suppressed"],
            "error mkey.limit", &["memory key", "issue 6264", "ENOMEM", "mkey fill 0000:01:00.0", "21 more"]),
        (MLX5, &["!command failed, status limits exceeded(0x8), syndrome 0x5a7939", "Failed allocating uar, aborting"], "error cmd.failed", &["ALLOC_UAR", "inferred"]),
        (MLX5, &["wait_func:1203:(pid 4): ENABLE_HCA(0x104) timeout. Will cause a leak of a command resource"], "error cmd.timeout", &["ENABLE_HCA", "ARI"]),
        (MLX5, &["wait_func_handle_exec_timeout:1062:(pid 1): cmd[0]: CREATE_EQ(0x301) recovered after timeout"], "error irq.not-delivered", &["CREATE_EQ", "hcadiag irq"]),
        (MLX5, &["wait_fw_init:211:(pid 8): Waiting for FW pre-initializing, timeout abort in 19s (0x87010000)", "wait_fw_init:201:(pid 8): Firmware over 120000 MS in pre-initializing state, aborting"],
            "error fw.stuck-initializing", &["0x87010000", "Arm side"]),
        (MLX5, &["wait_fw_init:211:(pid 8): Waiting for FW initialization, timeout abort in 100s (0xffffffff)"], "error pci.device-gone", &["all ones"]),
        (MLX5, &["device's health compromised - reached miss count"], "error fw.stalled", &[]),
        (MLX5, &["device's health compromised - reached miss count", "assert_var[0] 0xffffffff", "time 1742220438", "synd 0x7: irisc not responding", "ext_synd 0x8f7a", "!mlx5_core 0000:01:00.1: device's health compromised - reached miss count"],
            "error fw.fatal", &["DEAD_IRISC", "0x8f7a is unknown", "2025-03-17T14:07:18Z", "0000:01:00.1"]),
        (MLX5, &["device's health compromised - reached miss count", "hw_id 0xffffffff", "synd 0xff: unrecognized error"], "error pci.device-gone", &[]),
        (MLX5, &["give_pages:389:(pid 7): failed to allocate page", "pages_work_handler:618:(pid 7): give fail -12"], "error memory.refused", &["pages"]),
        (MLX5, &["mlx5_reclaim_root_pages:700:(pid 7): FW did not return all pages. giving up..."], "error pages.not-returned", &[]),
        (MLX5, &["mlx5_pcie_event:326:(pid 12): Detected insufficient power on the PCIe slot (27W)."], "warning pci.slot-power", &["27W"]),
        (MLX5, &["temp_warn:170:(pid 0): High temperature on sensors with bit set 0 1"], "warning fw.high-temperature", &[]),
        (MLX5, &["63.008 Gb/s available PCIe bandwidth, limited by 8 GT/s x8 link at 0000:00:01.0 (capable of 126.016 Gb/s with 8 GT/s x16 link)"], "warning host.link-degraded", &["x8 at 0000:00:01.0", "x16"]),
        (MLX5, &["!mlx5_core 0000:01:00.0 eth1: Error cqe on cqn 0x817, ci 0x8, qn 0x1dbb, opcode 0xd, syndrome 0x1, vendor syndrome 0x68", "!00000020: 00 00 00 00 00 00 00 00 00 00 00 00 00 00 00 00", "!00000030: 00 00 00 00 60 10 68 01 0a 00 1d bb 00 0f 9f d2"],
            "error cqe.error", &["SEND", "0x1dbb", "local length", "hardware syndrome 0x60", "unknown"]),
        (MLX5, &["!mlx5_core 0000:01:00.0 eth1: Error cqe on cqn 0x428, ci 0x0, sqn 0x10a9, syndrome 0x4, vendor syndrome 0x32"], "error cqe.error", &["local protection", "0x32"]),
        (MLX5, &["frobnicate:12:(pid 1): the widget failed"], "warning log.unrecognised", &["the widget failed"]),
        (MLX5, &["Sync reset did not complete, state=3"], "warning log.unrecognised", &["did not complete"]),
        (MLX5, &["AMD-Vi: Event logged [RMP_PAGE_FAULT vmg_tag=0x0000, gpa=0x1000, flags_rmp=0x0000, flags=0x0020]"], "warning log.unrecognised", &["RMP_PAGE_FAULT"]),
        (MLX5, &["Firmware is not responsive (0xffff) after 2000 ms"], "error pci.device-gone", &["after a reset"]),
        (MLX5, &["CREATE_QP(0x500) op_mod(0x0) uid(2) failed, status bad parameter(0x3), syndrome (0x65b500), err(-22)"], "error cmd.failed", &["CREATE_QP", "0x65b500"]),
        (MLX5, &["PTM is not supported by PCIe", "!mlx5_vfio_op_code(0x200), op_mod(0x0) failed, status bad parameter(0x3), syndrome (0x1)"], "error cmd.failed", &["refused CREATE_MKEY"]),
        (MLX5, &["device's health compromised", "!assert_var[0] 0x00000001", "!assert_exit_ptr 0x0080a1b0", "!assert_callra 0x0080b000", "!fw_ver 0xa00a03e8", "!hw_id 0x000001ff", "!irisc_index 2", "!synd 0x1", "!ext_sync 0x0040"],
            "error fw.fatal", &["FW_INTERNAL_ERR", "0x0080a1b0", "0x0080b000", "(irisc) 2", "0x0040"]),
        (MLX5, &["Health issue observed, ICM fetch PCI data poisoned error, severity(3) ERROR:"], "error fw.fatal", &["ICM_PCI_POISONED_ERR"]),
        (MLX5, &["device\u{2019}s health compromised - reached miss count"], "error fw.stalled", &[]),
        (MLX5, &["device=E2=80=99s health compromised - reached miss count"], "error fw.stalled", &[]),

        (MLX4, &["command 0x19 failed: fw status = 0x9"], "error cmd.failed", &["RST2INIT_QP", "BAD_RES_STATE"]),
        (MLX4, &["command 0x49 timed out (go bit not cleared)", "device is going to be reset", "device was reset successfully", "command 0x21 failed: fw status = 0x1"], "error cmd.timeout", &["DUMP_ETH_STATS"]),
        (MLX4, &["Internal error detected:", "  buf[00]: 001805a5", "  buf[01]: 00000000"], "error fw.fatal", &["0x001805a5"]),
        (MLX4, &["Internal error detected:", "  buf[00]: ffffffff", "  buf[01]: ffffffff"], "error pci.device-gone", &[]),
        (MLX4, &["Installed FW has unsupported command interface revision 0", "QUERY_FW command failed, aborting"], "error dma.unreachable", &["QUERY_FW"]),
        (MLX4, &["Multiple PFs not yet supported - Skipping PF", "probe with driver mlx4_core failed with error -22"], "error driver.ownership-taken", &["stale", "Another physical function", "EINVAL"]),
        (MLX4, &["Missing UAR, aborting"], "error host.bar-unassigned", &["BAR 2"]),
        (MLX4, &["FW size 385 KB", "!Completion event for bogus CQ 00000000"], "error eq.no-entry", &["event queue"]),
        (MLX4, &["Failed to map MTT context memory, aborting", "!mlx4_core: probe of 0000:01:00.0 failed with error -12"], "error driver.step-failed", &["MTT", "ENOMEM"]),
        (MLX4, &["NOP command failed to generate MSI-X interrupt IRQ 241).", "NOP command IRQ test passed"], "error irq.not-delivered", &["MSI-X (IRQ 241)", "works on INTx"]),
        (MTHCA, &["NOP command failed to generate interrupt (IRQ 16), aborting.", "BIOS or ACPI interrupt routing problem?", "HW2SW_EQ failed (-11)"], "error cmd.timeout", &["routing does not explain", "go bit"]),
        (MTHCA, &["MAP_FA returned status 0x03, aborting."], "error cmd.failed", &["MAP_FA", "BAD_PARAM"]),
        (MTHCA, &["INIT_HCA command returned -16, aborting."], "error cmd.timeout", &["INIT_HCA", "EBUSY"]),
        (MTHCA, &["Catastrophic error detected: uplink bus error", "  buf[00]: 03000000"], "error fw.fatal", &["uplink"]),
        (MTHCA, &["SYS_EN DDR error: syn=4, sock=0, sladdr=0, SPD source=DIMM", "SYS_EN command returned -12, aborting."], "error cmd.failed", &["DDR_MEM_ERR", "syn=4", "memory on the card"]),
        (MTHCA, &["CQ access violation on CQN 000084"], "warning log.unrecognised", &["access violation"]),
        (MTHCA, &["FW size 5136 KB", "!local QP operation err (QPN 000406, WQE @ 00000082, CQN 000084, index 0)"], "error cqe.error", &["QP 0x406"]),
        (MLX4, &["FW size 385 KB", "!mlx4: local QP operation err (QPN 000048, WQE index 0, vendor syndrome 6f, opcode = 5e)"], "error cqe.error", &["0x6f", "QP 0x48"]),
        (MLX4, &["!mlx4_en: 0000:01:00.0: Port 1: Using 8 TX rings", "!mlx4_en: eth2: CQE completed in error - vendor syndrome:50 syndrome:4"], "error cqe.error", &["local protection", "vendor syndrome 0x32"]),
        (MLX4, &["FW size 385 KB", "!mlx4_en: eth2: CQE completed in error - vendor syndrom: 0x50 syndrom: 0x4"], "error cqe.error", &["vendor syndrome 0x50"]),
        // The second line is 80 columns wide, though no terminal broke it.
        (MLX4, &["FW size 385 KB", "!mlx4_en: eth2: CQE error - cqn 0x8e, ci 0x0, vendor syndrome: 0x57 syndrome: 0x4", "!00000000: 00 00 02 08 00 00 00 00 00 00 00 00 00 00 00 00"],
            "error cqe.error", &["local protection", "0x57"]),

        (MLX5, &["PTM is not supported by PCIe", "!DMAR: [DMA Write NO_PASID] Request device [01:00.0] fault addr 0xffe4c000 [fault reason 0x05] PTE Write access is not set"], "error dma.unreachable", &["DMA write", "0xffe4c000", "PTE Write"]),
        (MLX5, &["PTM is not supported by PCIe", "!dmar: DMAR:[DMA Read] Request device [01:00.0] fault addr fffff000", "!DMAR:[fault reason 02] Present bit in context entry is clear"], "error dma.unreachable", &["0xfffff000", "Present bit"]),
        (MLX5, &["PTM is not supported by PCIe", "!DMAR: [INTR-REMAP] Request device [01:00.0] fault index 14 [fault reason 38] Blocked an interrupt request due to source-id verification failure"], "error irq.blocked", &["source-id"]),
        (MLX5, &["AMD-Vi: Event logged [IO_PAGE_FAULT domain=0x002f address=0x24d08000 flags=0x0000]"], "error dma.unreachable", &["0x24d08000"]),
        (MLX4, &["FW size 385 KB", "!AMD-Vi: Event logged [IO_PAGE_FAULT device=01:00.0 domain=0x0001 address=0x0000000000003000 flags=0x0020]"], "error dma.unreachable", &["DMA write at IOVA 0x3000"]),
        (MLX5, &["PTM is not supported by PCIe", "!arm-smmu-v3 fc900000.iommu: event 0x10 received:", "!arm-smmu-v3 fc900000.iommu: \t0x0000010000000010", "!arm-smmu-v3 fc900000.iommu: \t0x0000020000000000", "!arm-smmu-v3 fc900000.iommu: \t0x000000090000f040"],
            "error dma.unreachable", &["DMA write at IOVA 0x90000f040"]),
        (MLX5, &["PTM is not supported by PCIe", "!arm-smmu-v3 arm-smmu-v3.0.auto: event: F_TRANSLATION client: 0000:01:00.0 sid: 0x100 ssid: 0x0 iova: 0x9b0cc000 ipa: 0x0"], "error dma.unreachable", &["0x9b0cc000"]),
        (MLX5, &["PTM is not supported by PCIe", "!DMAR: [DMA Write NO_PASID] Request device [0x01:0x00.0] fault addr 0x69974000 [fault reason 0x05] PTE Write access is not set"], "error dma.unreachable", &["0x69974000"]),
        (MLX5, &["PTM is not supported by PCIe", "!AMD-Vi: Event logged [IOTLB_INV_TIMEOUT device=0000:01:00.0 address=0x100203000]"], "warning driver.step-failed", &["IOTLB_INV_TIMEOUT"]),
        (MLX5, &["PTM is not supported by PCIe", "!arm-smmu 5000000.iommu: Blocked unknown Stream ID 0x100; boot with \"arm-smmu.disable_bypass=0\" to allow"], "error dma.unreachable", &["Stream ID"]),
        (MLX5, &["PTM is not supported by PCIe", "!6,2,9,-;arm-smmu-v3 smmu.0: event 0x10 received:", "!6,3,9,-;arm-smmu-v3 smmu.0: \\x090x0000010000000010", "!6,4,9,-;arm-smmu-v3 smmu.0: \\x090x0000020000000000", "!6,5,9,-;arm-smmu-v3 smmu.0: \\x090x000000090000f040"],
            "error dma.unreachable", &["0x90000f040"]),
        (MLX5, &["AER: aer_status: 0x00000001, aer_mask: 0x00002000", "   [ 0] RxErr", "AER: aer_layer=Physical Layer, aer_agent=Receiver ID"], "warning pci.bus-error", &["RxErr"]),
        (MLX5, &["AER: aer_status: 0x00004000, aer_mask: 0x00000000", "   [14] CmpltTO", "AER: aer_layer=Transaction Layer, aer_agent=Requester ID", "AER: aer_uncor_severity: 0x00062010"], "error pci.bus-error", &["CmpltTO"]),
        ("vfio-pci 0000:01:00.0:", &["PCIe Bus Error: severity=Uncorrected (Fatal), type=Transaction Layer, (Requester ID)", "  device [10de:1b80] error status/mask=00004000/00000000"], "note log.other-device", &["10de:1b80"]),
        ("vfio-pci 0000:01:00.0:", &["BAR 0: can't reserve [mem 0xf8000000-0xf9ffffff 64bit pref]"], "warning driver.step-failed", &["can't reserve"]),
        (MLX5, &["PTM is not supported by PCIe", "!WARNING: lib/refcount.c:28 at refcount_warn_saturate+0x3c/0x4f, CPU#3: kworker/3:1/706", "! mlx5_cmd_comp_handler+0x5b/0x1a0 [mlx5_core]"], "warning kernel.crash", &["refcount"]),
        (MLX5, &["PTM is not supported by PCIe", "!BUG: KASAN: slab-use-after-free in mlx5_cmd_comp_handler+0x5b/0x1a0 [mlx5_core]"], "warning kernel.crash", &["KASAN"]),
        (MLX5, &["PTM is not supported by PCIe", "!Internal error: synchronous external abort: 96000210 [#1] PREEMPT SMP", "!pc : mlx5_cmd_init+0x5b/0x1a0 [mlx5_core]"], "error kernel.crash", &["external abort"]),
        (MLX5, &["firmware version: 12.18.2000", "!BUG: KFENCE: memory corruption in kfree+0x5b/0x1a0", "enable hca failed"], "error memory.corrupted", &["KFENCE"]),
        (MLX5, &["PCIe Bus Error: severity=Corrected, type=Physical Layer, (Receiver ID)", "   [ 0] RxErr"], "warning pci.bus-error", &["RxErr"]),
        (MLX5, &["!pci 0000:00:01.0: PCI bridge to [bus 01]", "!pcieport 0000:00:01.0: PCIe Bus Error: severity=Uncorrected (Fatal), type=Transaction Layer, (Requester ID)", "poll_health:478:(pid 0): Fatal error 1 detected"],
            "error pci.bus-error", &["Port 0000:00:01.0", "all ones"]),
        ("vfio-pci 0000:01:00.0:", &["Device is ineligible for IOMMU domain attach due to platform RMRR requirement.  Contact your platform vendor."], "error host.reserved-region", &["RMRR", "not at fault"]),
        ("vfio-pci 0000:01:00.0:", &["DMAR: Device is ineligible for IOMMU domain attach due to platform RMRR requirement.  Contact your platform vendor."], "error host.reserved-region", &[]),
        ("vfio-pci 0000:01:00.0:", &["Firmware has requested this device have a 1:1 IOMMU mapping, rejecting configuring the device without a 1:1 mapping. Contact your platform vendor."],
            "error host.reserved-region", &["hcadiag doctor 0000:01:00.0"]),
        (MLX4, &["!genirq: Flags mismatch irq 16. 00000000 (vfio-intx(0000:01:00.0)) vs. 00000000 (vfio-intx(0000:04:00.0))"], "error host.shared-intx", &["IRQ 16 with 0000:04:00.0"]),
        (MTHCA, &["!ib_mthca: Initializing 0000:01:00.0", "!Oops: 0002 [1] SMP", "!Slab corruption: start=ffff880096c743b8, len=256", "NOP command failed to generate interrupt (IRQ 16), aborting."],
            "error memory.corrupted", &["DMA", "NOP"]),
    ];
    for (tag, lines, heading, mentions) in cases {
        assert_explains(&log(tag, lines), &[&format!("{heading} 0000:01:00.0")], mentions);
    }
}

#[test]
fn a_vendors_decode_needs_all_three_syndromes() {
    let dump = |hardware| {
        let zeros = "00000000 00000000 00000000 00000000\n".repeat(3);
        format!(
            "mlx5_0:dump_cqe:262:(pid 1): dump error cqe\n{zeros}00000000 {hardware}007806 2500002a 14a527d0\n"
        )
    };
    let fields = [
        "UMR",
        "QP 0x2a",
        "0x14a5",
        "bind",
        "more translation entries than",
        "fastreg DEVICE",
        "to put for DEVICE; `hcadiag list`",
    ];
    assert_explains(&dump("0f"), &["error cqe.error mlx5_0"], &fields);
    assert_explains(&dump("08"), &["error cqe.error mlx5_0"], &["no public decode"]);
}

#[test]
fn a_healthy_log_names_its_devices_and_tables() {
    let mthca = [
        "FW version 000100020000, max commands 16",
        "Catastrophic error buffer at 0xb9382a50, size 0x10",
        "profile[ 0]--13/11 @ 0x               0 (size 0x20000000)",
        "profile[ 1]-- 9/17 @ 0x        20000000 (size 0x  800000)",
        "NOP command IRQ test passed",
        "a novel remark",
    ];
    let prose = "Subject: [PATCH] net/mlx5: Fix an error path\nThe mlx5 driver failed for me.\n";
    let report = assert_explains(
        &(log(MTHCA, &mthca) + prose + "mlx5_core 0000:02:00.0: firmware version: 14.21.1000"),
        &[],
        &[],
    );
    let devices: Vec<_> = report
        .devices
        .iter()
        .flatten()
        .map(|device| (device.name.as_deref(), device.firmware.as_deref()))
        .collect();
    assert_eq!(
        devices,
        [
            (Some("InfiniHost III Lx MT25204"), Some("1.2.0")),
            (Some("ConnectX-4 Lx"), Some("14.21.1000"))
        ]
    );
    let tables: Vec<_> = report
        .icm
        .iter()
        .flat_map(|icm| &icm.tables)
        .map(|table| (table.name.as_str(), table.entries, table.bytes))
        .collect();
    assert_eq!(tables, [("uarc", 2048, 0x2000_0000), ("mpt", 1 << 17, 0x80_0000)]);
    assert_eq!((report.logs[0].unrecognised, report.passed()), (1, true));
}

#[test]
fn others_troubles_are_not_the_adapters() {
    let log = "\
[ 1.0] mlx5_core 0000:01:00.0: firmware version: 16.35.4030
[ 1.5] mlx5_core 0000:01:00.0 eth0: Link up
[ 1.6] nvme 0000:03:00.0: enabling device (0000 -> 0002)
[ 2.0] DMAR: [DMA Read] Request device [03:00.0] PASID ffffffff fault addr 1000 [fault reason 06] PTE Read access is not set
[ 3.0] BUG: kernel NULL pointer dereference, address: 0000000000000008
[ 3.0] Modules linked in: mlx5_ib mlx5_core
[90.0] WARNING: CPU: 0 PID: 0 at drivers/infiniband/sw/rxe/rxe_comp.c:741 rxe_completer+0xd84/0xe30 [rdma_rxe]
";
    let log = log.replace("[90.0]", &format!("{}[90.0]", "\n".repeat(9)));
    let expected = [
        "warning log.software-roce -",
        "note log.other-device 0000:03:00.0",
        "note kernel.crash -",
    ];
    let report = assert_explains(&log, &expected, &["no adapter firmware"]);
    assert!(
        report.findings[1]
            .summary
            .contains("not a Mellanox matter: it is another device's (driver nvme)")
    );
}

#[test]
fn boots_and_nodes_keep_their_own_causes() {
    let timeout = "mlx4_core 0000:01:00.0: command 0x49 timed out (go bit not cleared)";
    let fatal = "mlx4_core 0000:01:00.0: Internal error detected:";
    let apart = ["error fw.fatal 0000:01:00.0", "error cmd.timeout 0000:01:00.0"];
    assert_explains(&format!("{fatal}\n{timeout}"), &apart[..1], &["DUMP_ETH_STATS"]);
    assert_explains(&format!("{fatal}\nLinux version 6.12.0\n{timeout}"), &apart, &[]);
    assert_explains(&format!("[ 10.0] {fatal}\n[ 9000.0] {timeout}"), &apart, &[]);
    assert_explains(&format!("[ 100.0] {fatal}\n[ 5.0] {timeout}"), &apart, &[]);
    for mark in ["-- Reboot --", "-- Boot 0123456789abcdef0123456789abcdef --"] {
        let stamp = "Mar 05 10:00:01 n1 kernel:";
        let remark = format!("{stamp} {MLX4} a novel remark");
        assert_explains(
            &format!("{stamp} {fatal}\n{remark}\n{mark}\n{stamp} {timeout}"),
            &apart,
            &[],
        );
    }
    let on_nodes = ["error fw.fatal 0000:01:00.0 on n1", "error cmd.timeout 0000:01:00.0 on n2"];
    assert_explains(&format!("n1: {fatal}\nn2: {timeout}"), &on_nodes, &["Logged by n1"]);
    let report = assert_explains(&format!("{timeout}\n").repeat(3), &apart[1..], &[]);
    assert_eq!((report.findings[0].count, &report.findings[0].lines[..]), (3, &[1, 2, 3][..]));
}

#[test]
fn a_sub_function_is_a_device_of_its_own() {
    let log = "mlx5_core 0000:01:00.0: firmware version: 22.44.1036
mlx5_core.sf mlx5_core.sf.2: wait_func:1203:(pid 4): CREATE_CQ(0x400) timeout. Will cause a leak of a command resource";
    assert_explains(log, &["error cmd.timeout mlx5_core.sf.2"], &["CREATE_CQ"]);
}

#[test]
fn a_ports_error_is_dismissed_only_if_the_log_shows_where_the_port_leads() {
    let adapter = format!("[1.0] {MLX5} firmware version: 14.21.1000\n");
    let port = |text: &str| format!("[50.0] pcieport 0000:00:01.0: {text}\n");
    let buses = |range| format!("[0.5] pci 0000:00:01.0: PCI bridge to [bus {range}]\n");
    let notice = port("AER: Uncorrected (Fatal) error received: 0000:00:01.0");
    let report =
        port("PCIe Bus Error: severity=Uncorrected (Fatal), type=Data Link Layer, (Receiver ID)");
    let unknown = ["does not show what is behind the port"];
    for error in [
        format!("{notice}{report}"),
        notice,
        port("AER: Uncorrected (Fatal) error received: id=0008"),
        port("DPC: containment event, status:0x1f01 source:0x0000"),
        port("pciehp: Slot(1): Link Down"),
    ] {
        for before in ["", &adapter, "[0.1] pci 0000:00:01.0: [8086:1901] type 01 class 0x060400\n"]
        {
            assert_explains(
                &format!("{before}{error}"),
                &["warning pci.bus-error 0000:00:01.0"],
                &unknown,
            );
        }
        assert_explains(
            &(buses("01") + &adapter + &error),
            &["error pci.bus-error 0000:01:00.0"],
            &[],
        );
        assert_explains(
            &(buses("02-03") + &adapter + &error),
            &["note log.other-device 0000:00:01.0"],
            &[],
        );
    }
    let corrected = port("PCIe Bus Error: severity=Corrected, type=Physical Layer, (Receiver ID)");
    assert_explains(&(adapter + &corrected), &["note pci.bus-error 0000:00:01.0"], &unknown);
}

#[test]
fn a_finding_names_the_firmware_of_its_time() {
    let boot = "Linux version 6.12.0\n";
    let [old, new] = ["14.21.1000", "14.32.1010"]
        .map(|version| format!("{boot}{MLX5} firmware version: {version}\n"));
    let stall = format!("{MLX5} device's health compromised - reached miss count\n");
    for (log, says) in [
        (format!("{old}{stall}{new}"), "Firmware 14.21.1000 was running"),
        (format!("{old}{new}{stall}"), "Firmware 14.32.1010 was running"),
        (format!("{old}{stall}{new}{stall}"), "14.21.1000 and 14.32.1010"),
        (format!("{old}{boot}{stall}{new}"), "does not show which firmware"),
    ] {
        assert_explains(&log, &["error fw.stalled 0000:01:00.0"], &[says]);
    }
    let report =
        explain(log(MLX5, &["High temperature on sensors with bit set 0 1", "fw_ver 22.99.7864"]));
    assert!(!format!("{:?}", report.findings).contains("which firmware"));
}

#[test]
fn corruption_is_tied_to_the_card_only_where_the_log_has_it_within_the_bring_up() {
    let start = [
        "!ib_mthca: Initializing 0000:01:00.0",
        "FW version 000100020000, max commands 16",
        "Mapped 1284 chunks/5136 KB for FW.",
    ];
    let crash = ["!Oops: 0002 [1] SMP", "!Slab corruption: start=ffff880096c743b8, len=256"];
    let end = [
        "!<3>ib_mthca 0000:01:00.0: Memory key throughput optimization activated.",
        "NOP command failed to generate interrupt (IRQ 16), aborting.",
        "BIOS or ACPI interrupt routing problem?",
        "HW2SW_EQ failed (-11)",
    ];
    let within = log(MTHCA, &[&start[..], &crash, &end].concat());
    assert_explains(&within, &["error memory.corrupted 0000:01:00.0"], &["order of events", "NOP"]);

    let apart = ["error cmd.timeout 0000:01:00.0", "note kernel.crash -"];
    assert_explains(&log(MTHCA, &[&crash[..], &start, &end].concat()), &apart, &[]);
    // Sorting takes the evidence away.
    let mut sorted: Vec<&str> = within.lines().collect();
    sorted.sort_unstable();
    assert_explains(&sorted.join("\n"), &apart, &[]);
}

#[test]
fn a_step_goes_under_the_gravest_cause_or_else_under_the_nearest() {
    let refusal = |opcode| format!("{MLX4} command {opcode} failed: fw status = 0x9\n");
    let refusals = ["0x19", "0x1a", "0x1b"].map(refusal).concat();
    let step = format!("{MLX4} Failed to initialize queue pair table, aborting\n");
    let lines = |log: String| Vec::from_iter(explain(log).findings.into_iter().map(|it| it.lines));
    assert_eq!(lines(format!("{refusals}{step}")), [vec![1], vec![2], vec![3, 4]]);

    let fatal = format!("{MLX4} Internal error detected:\n");
    let dma = "DMAR: [DMA Read] Request device [01:00.0] fault addr 1000\n";
    assert_eq!(
        lines(format!("{}{fatal}{dma}{step}", refusal("0x19"))),
        [vec![1], vec![2, 4], vec![3]]
    );
}

#[test]
fn a_lost_interrupt_leads_the_transmit_timeout_that_revealed_it() {
    let lines =
        ["TX timeout detected", "EQ 0x8: Cons = 0x10, irqn = 0x5b", "Recovered 1 eqes on EQ 0x8"];
    let expected =
        ["error irq.not-delivered 0000:01:00.0", "error net.transmit-timeout 0000:01:00.0"];
    assert_explains(&log("mlx5_core 0000:01:00.0 eth1:", &lines), &expected, &[]);
}

#[test]
fn each_spelling_of_ucx_gives_the_size_of_a_failed_registration() {
    for (call, access) in [("reg_mr", "access"), ("reg_mr", "flags"), ("exp_reg_mr", "exp_access")]
    {
        let log = format!(
            "UCX ERROR ibv_{call}(address=0x1000, length=8192, {access}=0xf) failed: Bad address"
        );
        assert_explains(&log, &["error mkey.registration-failed -"], &["8192 bytes take 2 "]);
    }
}

#[test]
fn the_repeats_that_syslog_folded_are_counted() {
    let (stamp, refusal) = ("Mar  5 10:00:01 n1 kernel:", "command 0x19 failed: fw status = 0x9");
    let log = format!(
        "{stamp} {MLX4} {refusal}\n{stamp} message repeated 41 times: [ {MLX4} {refusal}]\n{stamp} {MLX4} {refusal}"
    );
    assert_eq!(explain(log).findings[0].count, 43);
}

#[test]
fn a_line_that_nobody_cared_for_is_found_by_its_handlers() {
    let report = |handlers: &[&str]| {
        let start = ["irq 16: nobody cared (try booting with the \"irqpoll\" option)", "handlers:"];
        log("[ 90.0]", &[&start, handlers, &["Disabling IRQ #16"]].concat())
    };
    let vfio = "[<00000000a1b2c3d4>] vfio_intx_handler [vfio_pci_core]";
    let unnamed = ["error irq.unhandled -"];
    for handler in [vfio, "[<(____ptrval____)>] vfio_intx_handler"] {
        assert_explains(&report(&[handler]), &unnamed, &["under VFIO", "need not be an adapter"]);
    }
    let after = |before: &[&str]| log("[ 1.0]", before) + &report(&[vfio]);
    let (card, gpu) = ("vfio-pci 0000:01:00.0: resetting", "vfio-pci 0000:02:00.0: resetting");
    assert_explains(&after(&[card]), &["error irq.unhandled 0000:01:00.0"], &["no other device"]);
    assert_explains(&after(&[card, gpu]), &unnamed, &[]);
    let ids = "pci 0000:02:00.0: [10de:1b80] type 00 class 0x030000";
    assert_explains(&after(&[ids, gpu]), &["note log.other-device 0000:02:00.0"], &[]);

    let mlx4 = "[<00000000a1b2c3d5>] mlx4_interrupt [mlx4_core]";
    assert_explains(&report(&[vfio, mlx4]), &["error irq.unhandled mlx4"], &["the card's"]);
    let old = "[<f8a01230>] (mthca_tavor_interrupt+0x0/0x1a0 [ib_mthca])";
    assert_explains(&report(&[old]), &["error irq.unhandled mthca"], &[]);
    let frame = "[<ffffffffa01b2c3d>] vfio_intx_handler+0x2a/0x120 [vfio_pci]";
    assert_explains(&report(&[frame, "[<00000000a1b2c3d6>] usb_hcd_irq"]), &[], &[]);
}

/// `print_health_info` logs a buffer at its severity, which is on the scale of syslog.
#[test]
fn a_health_buffer_is_as_grave_as_firmware_says() {
    let headline = |level: &str| {
        format!("{MLX5} Health issue observed, firmware internal error, severity{level}:\n")
    };
    let buffer =
        |level, rfr| headline(level) + &log(MLX5, &[rfr, "synd 0x1: firmware internal error"]);
    let [fatal, warning, note, stalled, refused] = [
        "error fw.fatal 0000:01:00.0",
        "warning fw.health-event 0000:01:00.0",
        "note fw.health-event 0000:01:00.0",
        "error fw.stalled 0000:01:00.0",
        "error cmd.failed 0000:01:00.0",
    ];
    assert_explains(&buffer("(3) ERROR", "rfr 0"), &[fatal], &[]);
    assert_explains(&buffer("(4) WARNING", "rfr 1"), &[fatal], &["asks to be reset"]);
    assert_explains(&headline("(6) INFO"), &[note], &["6 (info)"]);
    let minor = buffer("(4) WARNING", "rfr 0");
    assert!(assert_explains(&minor, &[warning], &["FW_INTERNAL_ERR"]).passed());

    // It hides nothing graver.
    let missed = log(MLX5, &["device's health compromised - reached miss count"]);
    assert_explains(&(missed + &minor), &[stalled, warning], &[]);
    assert_explains(&(minor.clone() + &buffer("(2) CRITICAL", "rfr 0")), &[fatal, warning], &[]);
    let refusal = "CREATE_QP(0x500) op_mod(0x0) failed, status bad parameter(0x3), syndrome (0x1)";
    assert_explains(&(minor + &log(MLX5, &[refusal])), &[refused, warning], &[]);
}
