//! Advice begins with what destroys nothing, and opens the card only if that is a suspect.

use super::{MLX4, MLX5, explain, log};

const HARMLESS_COMMANDS: [&str; 4] = ["doctor", "list", "explain", "snapshot"];

const STALL: &str = "device's health compromised - reached miss count";
const REFUSAL: &str =
    "INIT_HCA(0x102) op_mod(0x0) failed, status internal error(0x1), syndrome (0x1)";

fn opens_the_card(advice: &str) -> bool {
    let mut commands = advice.split("`hcadiag ").skip(1);
    commands.any(|command| !HARMLESS_COMMANDS.iter().any(|name| command.starts_with(name)))
}

fn advice(tag: &str, line: &str) -> Vec<String> {
    explain(log(tag, &[line])).findings.remove(0).next
}

fn snapshots(advice: &[String]) -> usize {
    advice.iter().filter(|it| it.contains("`hcadiag snapshot 0000:01:00.0 ")).count()
}

#[test]
fn a_test_of_the_card_says_that_it_resets_and_comes_after_a_snapshot_of_what_is_left() {
    for (tag, line, has_state) in [
        (MLX5, STALL, true),
        (MLX5, "Fatal error 1 detected", true),
        (MLX5, "Firmware over 120000 MS in pre-initializing state, aborting", true),
        (MLX5, "CREATE_CQ(0x400) timeout. Will cause a leak of a command resource", true),
        (MLX5, "cmd[0]: CREATE_EQ(0x301) recovered after timeout", true),
        (
            MLX5,
            "CREATE_MKEY(0x200) op_mod(0x0) failed, status limits exceeded(0x8), syndrome (0x1)",
            true,
        ),
        (MLX5, REFUSAL, true),
        (MLX5, "TX timeout detected", true),
        (MLX5, "AMD-Vi: Event logged [IO_PAGE_FAULT domain=0x1 address=0x1000 flags=0x0000]", true),
        (MLX5, "mlx5_init_one failed with error code -110", false),
        (MLX5, "FW did not return all pages. giving up...", false),
        (MLX4, "Multiple PFs not yet supported - Skipping PF", false),
        (MLX4, "NOP command failed to generate interrupt (IRQ 16), aborting", false),
        (MLX4, "Profile requires 0x200 bytes; won't fit in 0x100 bytes of context memory", false),
    ] {
        let next = advice(tag, line);
        let first = next.iter().position(|it| opens_the_card(it)).expect(line);
        assert_eq!(
            [snapshots(&next[..first]), snapshots(&next)],
            [usize::from(has_state); 2],
            "{next:#?}"
        );
        let mut opening = next.iter().filter(|it| opens_the_card(it));
        assert!(opening.all(|it| it.contains("resets the function")), "{next:#?}");
    }
}

#[test]
fn no_snapshot_is_advised_of_a_state_that_the_log_shows_to_be_over() {
    let [stall, start] = [STALL, "firmware version: 14.29.1016"].map(|line| log(MLX5, &[line]));
    let boot = "Linux version 6.12.0 (build@host) #1 SMP\n";
    let other = "mlx5_core 0000:02:00.0: firmware version: 14.29.1016\n";
    for (lines, advised) in [
        (format!("{start}{stall}"), 1),
        (format!("{stall}{start}"), 0),
        (format!("{stall}{boot}"), 0),
        (format!("{stall}{other}"), 1),
        (format!("{stall}{boot}{start}{stall}"), 1),
        (log(MLX5, &[REFUSAL, "probe_one:1:(pid 1): mlx5_init_one failed with error code -5"]), 0),
    ] {
        assert_eq!(snapshots(&explain(lines.clone()).findings[0].next), advised, "{lines}");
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
