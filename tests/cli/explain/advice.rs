//! Advice begins with what destroys nothing, and opens the card only if that is a suspect.

use super::{MLX4, MLX5, explain, log};

const HARMLESS_COMMANDS: [&str; 3] = ["doctor", "list", "explain"];

fn opens_the_card(advice: &str) -> bool {
    let mut commands = advice.split("`hcadiag ").skip(1);
    commands.any(|command| !HARMLESS_COMMANDS.iter().any(|name| command.starts_with(name)))
}

fn advice(tag: &str, line: &str) -> Vec<String> {
    explain(log(tag, &[line])).findings.remove(0).next
}

#[test]
fn a_test_of_the_card_comes_after_the_capture_and_says_that_it_resets() {
    for (tag, line) in [
        (MLX5, "device's health compromised - reached miss count"),
        (MLX5, "Fatal error 1 detected"),
        (MLX5, "Firmware over 120000 MS in pre-initializing state, aborting"),
        (MLX5, "CREATE_CQ(0x400) timeout. Will cause a leak of a command resource"),
        (MLX5, "cmd[0]: CREATE_EQ(0x301) recovered after timeout"),
        (
            MLX5,
            "CREATE_MKEY(0x200) op_mod(0x0) failed, status limits exceeded(0x8), syndrome (0x1)",
        ),
        (MLX5, "INIT_HCA(0x102) op_mod(0x0) failed, status internal error(0x1), syndrome (0x1)"),
        (MLX5, "mlx5_init_one failed with error code -110"),
        (MLX5, "FW did not return all pages. giving up..."),
        (MLX5, "TX timeout detected"),
        (MLX5, "AMD-Vi: Event logged [IO_PAGE_FAULT domain=0x1 address=0x1000 flags=0x0000]"),
        (MLX4, "Multiple PFs not yet supported - Skipping PF"),
        (MLX4, "NOP command failed to generate interrupt (IRQ 16), aborting"),
        (MLX4, "Profile requires 0x200 bytes; won't fit in 0x100 bytes of context memory"),
    ] {
        let next = advice(tag, line);
        let first = next.iter().position(|it| opens_the_card(it)).expect(line);
        assert!(first > 0 && next[first - 1].contains("capture"), "{next:#?}");
        let mut opening = next.iter().filter(|it| opens_the_card(it));
        assert!(opening.all(|it| it.contains("resets the function")), "{next:#?}");
    }
    let first = &advice(MLX5, "device's health compromised - reached miss count")[0];
    for capture in ["rdma resource show mr", "debug/mlx5/0000:01:00.0", "devlink health dump show"]
    {
        assert!(first.contains(capture), "{first}");
    }
}

#[test]
fn a_card_that_is_no_suspect_is_not_opened() {
    for line in [
        "not enough MMIO resources for SR-IOV",
        "Failed to request irq. err = -28",
        "failed to allocate command entry",
        "failed to allocate page",
        "CREATE_QP(0x500) op_mod(0x0) failed, status bad parameter(0x3), syndrome (0x1)",
        "ALLOC_UAR(0x802) op_mod(0x0) failed, status limits exceeded(0x8), syndrome (0x1)",
        "Error cqe on cqn 0x4, ci 0x0, sqn 0x9, syndrome 0x15, vendor syndrome 0x81",
        "High temperature on sensors with bit set 0 1",
        "mlx5_init_one failed with error code -12",
        "the widget failed",
    ] {
        let next = advice(MLX5, line);
        assert!(!next.is_empty() && !next.iter().any(|it| opens_the_card(it)), "{line}: {next:#?}");
    }
}
