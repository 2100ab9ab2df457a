//! Which messages warn although no format knows them. The words and levels are Linux 6.12's.

use super::{MLX4, MLX5, MTHCA, assert_explains};

const WARNING: &[&str] = &["warning log.unrecognised 0000:01:00.0"];

#[test]
fn an_error_of_a_driver_warns_by_its_words() {
    for (tag, text) in [
        (MLX5, "Unsupported action type 7"),
        (MLX5, "SW steering is not supported"),
        (MLX5, "FW doesn't support insert by index and hash distribute"),
        (MLX5, "Rate limiting is not supported on this device"),
        (MLX5, "Stop room 95 is bigger than the SQ size 64"),
        (MLX5, "Max number of 13 rates reached"),
        (MLX5, "MACsec offload: TX sa 0x1 doesn't exist"),
        (MLX4, "Requested port type for port 1 is not supported on this HCA"),
        (MLX4, "VF reset is not supported"),
        (MTHCA, "No AMGM entries left"),
        (MTHCA, "SRQ 000012 full"),
    ] {
        assert_explains(&format!("{tag} {text}"), WARNING, &[text]);
    }
    let text = "infiniband mlx5_0: Got WQE with zero DS. wqe_index=1, qpn=1";
    assert_explains(text, &["warning log.unrecognised mlx5_0"], &[]);
}

#[test]
fn what_a_healthy_card_lacks_is_no_warning() {
    for (tag, text) in [
        (MLX5, "PTM is not supported by PCIe"),
        (MLX5, "Query ISSI is not supported by FW, ISSI is 0"),
        (MLX5, "Disabling LRO, not supported in legacy RQ"),
        (MLX5, "Disabling ntuple, not supported in switchdev mode"),
        (MLX5, "Tc chains and priorities offload aren't supported, update firmware if needed"),
        (MLX5, "tc ct offload not supported, post action is missing"),
        (MLX5, "RAW PACKET QP counters are not supported on current FW"),
        (MLX4, "crdump: FW doesn't support health buffer access, skipping"),
        (MLX4, "Timestamping is not supported in slave mode"),
        (MLX4, "UDP RSS is not supported on this device"),
        (MLX4, "Recoverable error events support"),
        (MTHCA, "No PCI-X capability, not setting RBC."),
    ] {
        assert_explains(&format!("{tag} {text}"), &[], &[]);
    }
}

#[test]
fn a_level_in_the_log_outranks_doubtful_words() {
    for [error, warning, info] in [
        ["3,812,408368677,-;", "4,812,408368677,-;", "6,813,408368677,-;"],
        ["<2>[  408.368677] ", "<4>[  408.368677] ", "<5>[  408.368677] "],
        ["kern  :err   : [ 12.5] ", "kern  :warn  : [ 12.5] ", "kern  :debug : [ 12.5] "],
    ] {
        for text in ["a novel remark", "Reserved lanes went astray"] {
            assert_explains(&format!("{error}{MLX5} {text}"), WARNING, &[text]);
            assert_explains(&format!("{warning}{MLX5} {text}"), &[], &[]);
        }
        assert_explains(&format!("{warning}{MLX5} CQ widgets are not supported"), WARNING, &[]);
        assert_explains(&format!("{info}{MLX5} CQ widgets are not supported"), &[], &[]);
        let note = ["note log.unrecognised 0000:01:00.0"];
        let expected = if info.contains("debug") { &[][..] } else { &note };
        assert_explains(&format!("{info}{MLX5} the widget failed"), expected, &[]);
        // The level is one message's, and mlx4 logs a suspend as an error.
        let log = format!("{error}{MLX4} suspend was called\n{MLX4} a novel remark");
        assert_explains(&log, &[], &[]);
    }
}

#[test]
fn a_message_is_routine_only_as_a_whole() {
    for text in [
        "Starting self test: all 12 lanes lost signal",
        "Link down: the module failed",
        "Rate limit: 127 rates are supported, range: 0Mbps to 97656Mbps, and all were rejected",
        "enabling device (0000 -> 0002) failed",
    ] {
        assert_explains(&format!("{MLX5} {text}"), WARNING, &[text]);
    }
    let report = assert_explains(&format!("{MLX5} E-Switch: has gone fishing"), &[], &[]);
    assert_eq!(report.logs[0].unrecognised, 1);
    assert!(
        report.verdict.caveats.iter().any(|caveat| caveat.contains("only by level and wording"))
    );
}

#[test]
fn debug_output_and_a_vendors_notices_are_known_and_no_failures() {
    for (tag, text) in [
        (MLX5, "cmd_exec:1900:(pid 7): err 0, status 0"),
        (MLX5, "wait_func:1190:(pid 7): err 0, delivery status no errors(0)"),
        (MLX5, "dump_command:930:(pid 7): dump command unknown command opcode(0x10b) INPUT"),
        (MLX5, "Successfully registered panic handler for port 2"),
        (MLX5, "mlx5_fw_tracer_start:830:(pid 9): FWTracer: Ownership granted and active"),
        (MLX4, "Max CQEs: 4194304, max WQEs: 16384,\nmax SRQ WQEs: 16384"),
        ("vfio-pci 0000:01:00.0:", "vfio_bar_restore: reset recovery - restoring BARs"),
    ] {
        let report = assert_explains(&format!("{tag} {text}"), &[], &[]);
        assert_eq!(report.logs[0].unrecognised, 0, "{text}");
    }
    let stray = format!(
        "mlx5_core: unknown parameter 'num_vfs' ignored\n{MLX5} firmware version: 22.39.1002"
    );
    assert_explains(&stray, &["note driver.parameter-ignored -"], &["num_vfs"]);
}
