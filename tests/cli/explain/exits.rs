//! The failure exits of the drivers and the IOMMUs, each with its own meaning, and one finding for
//! one cause.

use std::collections::HashSet;

use super::{MLX4, MLX5, MTHCA, assert_explains, explain, log};

const READ_REFUSED: &str = "mlx5_cmd_out_err:800:(pid 9): ACCESS_REG(0x805) op_mod(0x1) failed, status bad parameter(0x3), syndrome (0x1), err(-22)";

#[test]
fn each_exit_has_its_meaning() {
    #[rustfmt::skip]
    let cases: &[(&str, &[&str], &str, &[&str])] = &[
        (MLX5, &["not enough MMIO resources for SR-IOV", "mlx5_sriov_enable:200:(pid 1): pci_enable_sriov failed : -12"], "error sriov.failed", &["not RAM", "pci=realloc"]),
        (MLX5, &["can't enable 64 VFs (bus 02 out of range of [bus 01])", "pci_enable_sriov failed : -12"], "error sriov.failed", &["pci=assign-busses"]),
        (MLX4, &["Failed to enable SR-IOV, continuing without SR-IOV (err = -12)"], "error sriov.failed", &["MMIO space or bus numbers"]),
        (MLX4, &["requested vfs (16) > available vfs (8). Continuing without SR_IOV"], "error sriov.failed", &["NUM_OF_VFS"]),
        (MLX5, &["QUERY_HCA_CAP(0x100) op_mod(0x41) failed, status bad parameter(0x3), syndrome (0x1)", "failed to enable eswitch SRIOV (-22)"], "error cmd.failed", &["general, second part", "SR-IOV"]),
        (MLX5, &["Failed to alloc IRQs", "mlx5_init_one failed with error code -28"], "error irq.allocation-failed", &["ENOSPC", "no interrupt vector left"]),
        (MLX5, &["mlx5_irq_alloc:320:(pid 1): Failed to request irq. err = -22"], "error irq.allocation-failed", &["granted fewer"]),
        (MLX5, &["failed to allocate command entry", "create tis failed, -11"], "error cmd.no-slot", &["EAGAIN", "create tis failed"]),
        (MLX5, &["CREATE_CQ(0x400) timeout. Will cause a leak of a command resource", "failed to allocate command entry"], "error cmd.timeout", &["No command slot"]),
        (MLX5, &["Couldn't get PCI resources, aborting", "error requesting BARs, aborting", "mlx5_pci_init failed with error code -16"], "error driver.step-failed", &["/proc/iomem"]),
        (MLX5, &["Failed to init flow steering", "mlx5_init_one failed with error code -95"], "error driver.step-failed", &["EOPNOTSUPP means"]),
        (MLX5, &["frobnicator setup failed", "probe with driver mlx5_core failed with error -12"], "error driver.step-failed", &["frobnicator", "ENOMEM means"]),
        (MLX4, &["Couldn't allocate FW area, aborting", "Failed to start FW, aborting"], "error driver.step-failed", &["host had no memory"]),
        (MLX4, &["Only 64 UAR pages (need more than 128)"], "error driver.step-failed", &["does not fit"]),
        (MLX4, &["PF is not responsive, skipping initialization"], "error driver.step-failed", &["physical function"]),
        (MTHCA, &["Couldn't map interrupt clear register, aborting."], "error driver.step-failed", &["ioremap"]),
        (MTHCA, &["Failed to initialize event queue table, aborting.", "probe with driver ib_mthca failed with error -16"], "error driver.step-failed", &["tables", "EBUSY is what"]),
        (MTHCA, &["Loading FW returned -12, aborting."], "error driver.step-failed", &["ENOMEM means"]),
        (MLX4, &["Failed to map internal clock. Timestamping is not supported"], "warning driver.step-failed", &["goes on without"]),
        (MLX4, &["mlx4_pci_err_detected was called", "mlx4_pci_slot_reset was called"], "error pci.bus-error", &["recovery"]),
        (MTHCA, &["Can't set PCI DMA mask, aborting."], "error driver.step-failed", &["DMA addresses"]),
        (MLX5, &["Flow table 7 wasn't destroyed, refcount > 1", "!VFs FW pages counter is 42 after reclaiming all pages"], "error pages.not-returned", &["42 are left", "Flow table 7"]),
        (MLX5, &["firmware version: 14.32.1010", "!kworker/0:1 invoked oom-killer: order=0", "! give_pages+0x1/0x2 [mlx5_core]", "!Kernel panic - not syncing: System is deadlocked on memory"],
            "error memory.refused", &["out of memory", "pages"]),
        (MLX5, &["not ready 1023ms after FLR; waiting"], "note pci.slow-reset", &["FLR"]),
        (MLX5, &["not ready 32767ms after FLR; waiting", "not ready 65535ms after FLR; giving up"], "error pci.device-gone", &["FLR", "reset_method"]),
        (MLX5, &["!do_IRQ: 1.55 No irq handler for vector", "cmd[0]: ALLOC_PD(0x800) recovered after timeout"], "error irq.not-delivered", &["No irq handler", "did raise"]),
        (MLX5, &["firmware version: 28.43.1014", "!cx7-pcie-hotplug MTKP0001:00: Cable removal"], "warning pci.hot-removed", &["cable"]),
        (MLX5, &["Fatal error 3 detected", "firmware version: 28.43.1014", "enable hca failed"], "error fw.function-disabled", &["reload", "enable hca failed"]),
        (MLX5, &["Fatal error 1 detected", "![ 9000.0] pci 0000:01:00.0: [15b3:1021] type 00 class 0xffffff", "Missing registers BAR, aborting"], "error pci.device-gone", &["ASPM", "missing the BAR"]),
        (MLX5, &[READ_REFUSED], "note cmd.failed", &["monitoring"]),
        (MLX5, &[READ_REFUSED, "failed to read dtor"], "error cmd.failed", &["dtor"]),
        (MLX5, &[&READ_REFUSED.replace("op_mod(0x1)", "op_mod(0x0)")], "error cmd.failed", &[]),
    ];
    for (tag, lines, heading, mentions) in cases {
        let report =
            assert_explains(&log(tag, lines), &[&format!("{heading} 0000:01:00.0")], mentions);
        assert!(!format!("{:?}", report.findings).contains("no more than that"), "{lines:?}");
    }
}

#[test]
fn a_host_without_vectors_is_one_finding_for_all_functions() {
    let exhausted =
        |function| format!("mlx5_core 0000:01:00.{function}: Failed to request irq. err = -28\n");
    let oops = "general protection fault: 0000 [#1] SMP\n mlx5_irq_alloc+0x1/0x2 [mlx5_core]\nKernel panic - not syncing: Fatal exception\n";
    let text = [0, 1, 2].map(exhausted).concat() + oops;
    assert_explains(
        &text,
        &["error irq.allocation-failed 0000:01:00.0"],
        &["00.1, 0000:01:00.2", "oopsed"],
    );
}

#[test]
fn what_is_no_adapters_doing_stays_apart() {
    let start = format!("[ 1.0] {MLX5} firmware version: 14.32.1010\n[ 2.0] {MLX5} Link up\n");
    assert_explains(
        &(start.clone() + "[ 3.0] java invoked oom-killer: order=0\n[ 3.0] ? give_pages+0x1/0x2"),
        &[],
        &[],
    );
    assert_explains(&(start + "[ 3.0] No irq handler for 1.55"), &["note irq.stray-vector -"], &[]);
}

#[test]
fn no_error_hides_under_a_flush() {
    let lines = [
        "Error cqe on cqn 0x4, ci 0x0, sqn 0x9, syndrome 0x5, vendor syndrome 0xf9",
        "Failed to create EQs",
    ];
    assert_explains(
        &log(MLX5, &lines),
        &["error driver.step-failed 0000:01:00.0", "warning cqe.error 0000:01:00.0"],
        &[],
    );
}

#[test]
fn each_reason_of_an_iommu_has_its_own_meaning() {
    let intel = |reason| {
        format!(
            "DMAR: [DMA Read] Request device [01:00.0] fault addr 1000 [fault reason {reason}] words"
        )
    };
    let remap = |reason| {
        format!(
            "DMAR: [INTR-REMAP] Request device [01:00.0] fault index 1 [fault reason {reason}] words"
        )
    };
    let amd = |flags| {
        format!(
            "{MLX5} AMD-Vi: Event logged [IO_PAGE_FAULT domain=0x1 address=0x1000 flags={flags}]"
        )
    };
    let cases = [
        (intel("0x02"), "no entry for this requester"),
        (intel("04"), "beyond what the IOMMU can translate"),
        (intel("0x05"), "not mapped for writing"),
        (intel("06"), "not mapped for reading"),
        (intel("12"), "own tables are invalid"),
        (intel("0x0d"), "(ATS)"),
        (intel("0x45"), "(PASID)"),
        (intel("113"), "nothing is mapped"),
        (intel("0x87"), "reserved for interrupts"),
        (amd("0x0070"), "mapped, but not for this kind"),
        (remap("0x20"), "reserved bits"),
        (remap("33"), "beyond the remapping table"),
        (remap("0x22"), "entry is not in use"),
        (remap("0x24"), "table is invalid"),
        (remap("37"), "before remapping"),
        (remap("0x26"), "requester id is not"),
    ];
    let mut rankings = HashSet::new();
    for (line, meaning) in &cases {
        let finding = explain(line).findings.remove(0);
        assert!(finding.evidence.iter().any(|it| it.contains(meaning)), "{line}: {finding:?}");
        rankings.insert(finding.suspects);
    }
    // A page that cannot be read is one that is not mapped.
    assert_eq!(rankings.len(), cases.len() - 1);
    let old = "DMAR:[DMA Read] Request device [01:00.0] fault addr 1000\n[ 1.0] DMAR:[fault reason 01] Present bit in root entry is clear";
    assert_explains(old, &["error dma.unreachable 0000:01:00.0"], &["no entry for this requester"]);
}
