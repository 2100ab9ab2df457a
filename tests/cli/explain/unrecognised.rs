//! Which messages warn although no format knows them. The words and levels are Linux 6.12's.

use super::assert_explains;

const MLX5: &str = "mlx5_core 0000:01:00.0:";
const MLX4: &str = "mlx4_core 0000:01:00.0:";
const MTHCA: &str = "ib_mthca 0000:01:00.0:";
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
        (MLX4, "Requested more VF's (128) than allowed by hw (126)"),
        (MLX4, "VF reset is not supported"),
        (MLX4, "requested vfs (16) > available vfs (8). Continuing without SR_IOV"),
        (MLX4, "Only 64 UAR pages (need more than 128)"),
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
        assert_explains(&format!("{info}{MLX5} the widget failed"), WARNING, &[]);
        // The level is one message's, and mlx4 logs a suspend as an error.
        let log = format!("{error}{MLX4} suspend was called\n{MLX4} a novel remark");
        assert_explains(&log, &[], &[]);
    }
}
