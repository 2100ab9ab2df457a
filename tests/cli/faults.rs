//! Each fault of a model gives its finding first, on every card that it applies to.

use crate::support::{
    MLX5_CARDS, OLDER_CARDS, Run, VIRTUAL_FUNCTION, all_cards, hcadiag, in_parallel, with_own_pages,
};

/// Short enough to be quick, and long enough for a busy machine.
const DEADLINES: &str = "--timeout 300ms --irq-timeout 200ms";

fn leads_with(code: &str, subcommand: &str, cards: &[&str], faults: &str) -> Vec<Run> {
    in_parallel(cards, |card| {
        let arguments = format!("{subcommand} model:{card} --json {DEADLINES} --fault {faults}");
        let run = hcadiag(&arguments);
        assert_eq!(
            run.codes().first().map(String::as_str),
            Some(code),
            "{arguments}\n{}",
            run.stdout
        );
        assert!(
            !run.codes().contains(&"model.violation".to_owned()),
            "{arguments}\n{}",
            run.stdout
        );
        assert_eq!(run.status, 1, "{arguments}");
        run
    })
}

fn says(runs: &[Run], words: &str) {
    for run in runs {
        let first = run.json()["findings"][0].to_string();
        assert!(first.contains(words), "no {words:?} in {first}");
    }
}

#[test]
fn healthy_cards_give_no_finding() {
    for subcommand in ["check", "info", "irq --count 3 --require-all"] {
        in_parallel(&all_cards(), |card| {
            let run = hcadiag(&format!("{subcommand} model:{card} --json"));
            assert_eq!(
                (run.status, run.codes()),
                (0, vec![]),
                "{subcommand} {card}\n{}",
                run.stdout
            );
            assert_eq!(run.json()["device"]["simulated"], true);
        });
    }
}

#[test]
fn a_dropped_interrupt_is_not_delivered() {
    leads_with("irq.not-delivered", "check", &all_cards(), "irq-drop");
    let runs =
        leads_with("irq.not-delivered", "irq --vectors 0-3 --count 2", &all_cards(), "irq-drop=2");
    says(&runs, "on MSI-X vector 2; delivery works on MSI-X vectors 0-1, 3");
}

#[test]
fn on_mlx5_a_query_confirms_the_loss() {
    says(
        &leads_with("irq.not-delivered", "check", &MLX5_CARDS, "msix-drop"),
        "lost its interrupt too",
    );
}

#[test]
fn when_only_msix_is_lost_the_working_mode_is_named() {
    for run in leads_with("irq.not-delivered", "check", &OLDER_CARDS, "msix-drop") {
        let summary = run.json()["findings"][0]["summary"].as_str().unwrap().to_owned();
        assert!(summary.split_once("works on").unwrap().1.contains("INTx"), "{summary}");
    }
}

#[test]
fn a_swapped_vector_is_named() {
    let runs =
        leads_with("irq.wrong-vector", "irq --vectors 0-3 --count 2", &all_cards(), "irq-swap=1:3");
    says(&runs, "MSI-X vector 1 arrived on vector 3");
}

#[test]
fn a_storm_is_a_storm() {
    leads_with("irq.storm", "check", &all_cards(), "irq-storm");
    leads_with("irq.storm", "irq --count 2", &["cx4lx", "sinai"], "irq-storm");
}

#[test]
fn a_missing_event_is_blamed_only_after_a_polled_retry() {
    says(
        &leads_with("eq.no-entry", "check", &all_cards(), "eqe-drop"),
        "A polled command was answered",
    );
}

#[test]
fn a_hung_command_is_no_interrupt_problem() {
    for fault in ["cmd-hang=NOP", "cmd-hang=nop@2", "cmd-late=NOP:2s"] {
        for run in leads_with("cmd.timeout", "check", &all_cards(), fault) {
            assert_eq!(run.codes(), ["cmd.timeout"], "{fault}");
        }
    }
    leads_with("cmd.timeout", "check", &OLDER_CARDS, "cmd-hang=NOP:go-stays");
}

#[test]
fn a_late_command_fails_only_past_the_deadline() {
    says(
        &leads_with("cmd.timeout", "check", &all_cards(), "cmd-late=INIT_HCA:600ms"),
        "shorter than Linux's",
    );
    in_parallel(&all_cards(), |card| {
        let run = hcadiag(&format!(
            "check model:{card} --fault cmd-late=INIT_HCA:100ms --fault cmd-late=NOP@1:100ms"
        ));
        assert_eq!(run.status, 0, "{}", run.stdout);
    });
}

#[test]
fn a_timeout_that_equals_linuxs_applies_to_a_taken_nop() {
    let run =
        hcadiag("check model:cx3 --fault cmd-late=NOP@1:400ms --irq-timeout 200ms --timeout 60s");
    assert_eq!(run.status, 0, "{}", run.stdout);
}

#[test]
fn a_refusal_is_decoded() {
    let runs = leads_with("cmd.failed", "check", &MLX5_CARDS, "cmd-fail=CREATE_EQ:0x3:0x8fef");
    ["CREATE_EQ", "bad parameter", "0x8fef"].iter().for_each(|words| says(&runs, words));
    says(
        &leads_with("cmd.failed", "check", &MLX5_CARDS, "cmd-fail=CREATE_MKEY:8:0x59c8a4"),
        "0x59c8a4",
    );
    says(&leads_with("cmd.failed", "check", &OLDER_CARDS, "cmd-fail=SW2HW_MPT:3"), "BAD_PARAM");
}

#[test]
fn dead_firmware_is_told_from_a_dead_bus() {
    leads_with("fw.stuck-initializing", "check", &MLX5_CARDS, "init-stuck");
    leads_with("fw.stalled", "check", &MLX5_CARDS, "fw-stall");
    for opcode in ["INIT_HCA", "NOP"] {
        says(&leads_with("fw.fatal", "check", &all_cards(), &format!("fw-fatal={opcode}")), opcode);
        says(
            &leads_with("pci.device-gone", "check", &all_cards(), &format!("gone={opcode}")),
            opcode,
        );
    }
}

#[test]
fn dead_dma_is_the_first_suspect() {
    leads_with("dma.unreachable", "check", &OLDER_CARDS, "dma-dead");
    for run in leads_with("cmd.no-response", "check", &MLX5_CARDS, "dma-dead") {
        assert!(run.json()["findings"][0]["suspects"][0].as_str().unwrap().starts_with("DMA"));
    }
}

#[test]
fn dma_that_has_worked_is_not_blamed_for_an_empty_reply() {
    for (cards, opcode) in [(&OLDER_CARDS[..], "QUERY_MPT"), (&MLX5_CARDS, "QUERY_HCA_CAP")] {
        let runs = leads_with("fw.bad-reply", "check", cards, &format!("cmd-skip={opcode}"));
        says(&runs, "DMA had worked");
    }
    leads_with("dma.unreachable", "check", &OLDER_CARDS, "cmd-skip=QUERY_FW");
}

#[test]
fn the_wait_for_a_lost_interrupt_is_no_latency_of_firmwares() {
    in_parallel(&["cx4lx", "sinai", "cx3"], |card| {
        let folder = tempfile::tempdir().unwrap();
        let trace = folder.path().join("irq.jsonl").display().to_string();
        let lost =
            format!("--vectors 2 --count 1 --fault irq-swap=2:0 {DEADLINES} --trace {trace}");
        assert_eq!(
            hcadiag(&format!("irq model:{card} {lost} --json")).codes(),
            ["irq.wrong-vector"]
        );
        let report = hcadiag(&format!("trace {trace} --json")).json();
        let opcodes = report["trace"]["opcodes"].as_array().unwrap();
        let nop = opcodes.iter().find(|row| row["name"] == "NOP").unwrap();
        assert_eq!((&nop["count"], nop.get("latency")), (&1.into(), None), "{card}");
        assert!(report["trace"]["events"].to_string().contains("status 0x0 in at most"));

        let keys = format!("mkey fill model:{card} --completion irq --fault irq-drop {DEADLINES}");
        assert_eq!(hcadiag(&format!("{keys} --json")).json()["mkey"].get("latency"), None);
    });
}

#[test]
fn a_stray_write_is_caught_by_its_guard() {
    // In Tavor mode firmware lives on the card, and a virtual function's in its parent's pages.
    let mut cards = all_cards();
    cards.retain(|card| !["tavor", VIRTUAL_FUNCTION].contains(card));
    says(&leads_with("dma.stray-write", "check", &cards, "dma-stray"), "64 bytes past the end");
}

#[test]
fn the_stray_write_leads_the_timeout_that_follows_it() {
    let runs = leads_with("dma.stray-write", "check", &["sinai"], "dma-stray --fault cmd-hang=NOP");
    assert_eq!(runs[0].codes(), ["dma.stray-write", "cmd.timeout"]);
}

/// The kernel answers each event once (`req_pages_handler`), and the model objects to more.
#[test]
fn a_large_release_is_taken_one_answer_to_an_event() {
    in_parallel(&with_own_pages(), |card| {
        let run = hcadiag(&format!(
            "cmd model:{card} NOP --repeat 3000 --fault page-release=20000 --json -v"
        ));
        assert_eq!((run.status, run.codes()), (0, vec![]), "{card}");
        let while_running = run.stderr.split_once("TEARDOWN_HCA").unwrap().0;
        let offers = while_running.matches("firmware offers ").count();
        let takes = while_running.matches("MANAGE_PAGES modifier 0x2").count();
        // 20,000 pages come back 768 at a time.
        assert_eq!([offers, takes], [27, 27], "{card}");
    });
}

#[test]
fn a_second_fault_keeps_its_own_finding() {
    for (second, code) in [
        ("fw-fatal=TEARDOWN_HCA", "fw.fatal"),
        ("gone=TEARDOWN_HCA", "pci.device-gone"),
        ("page-hoard", "pages.not-returned"),
        ("cmd-fail=DEALLOC_PD:9", "cmd.failed"),
    ] {
        let faults = format!("cmd-fail=CREATE_MKEY:8 --fault {second}");
        let runs = leads_with("cmd.failed", "check", &["cx4lx"], &faults);
        assert_eq!(runs[0].codes(), ["cmd.failed", code]);
    }
}

#[test]
fn what_the_first_fault_explains_is_folded_under_it() {
    // The EQ that was not destroyed keeps its UAR in use.
    let runs = leads_with("cmd.failed", "info", &["cx4lx"], "cmd-fail=DESTROY_EQ:1");
    assert_eq!(runs[0].codes(), ["cmd.failed"]);
    assert!(
        runs[0].json()["findings"][0]["consequences"][0].as_str().unwrap().contains("DEALLOC_UAR")
    );
}

#[test]
fn what_it_does_not_explain_is_not() {
    for second in ["cmd-fail=DEALLOC_UAR:5", "cmd-fail=TEARDOWN_HCA:4"] {
        let faults = format!("cmd-fail=DESTROY_MKEY:1 --fault {second}");
        assert_eq!(leads_with("cmd.failed", "check", &["cx4lx"], &faults)[0].codes().len(), 2);
    }
}

#[test]
fn an_error_that_firmware_survives_is_reported_whenever_it_comes() {
    for opcode in ["ENABLE_HCA", "NOP", "TEARDOWN_HCA", "DISABLE_HCA"] {
        for run in leads_with("fw.fatal", "check", &MLX5_CARDS, &format!("fw-error={opcode}")) {
            assert!(run.codes().len() == 1 && !run.stdout.contains("older than"), "{}", run.stdout);
        }
    }
}

#[test]
fn an_internal_error_is_not_taken_for_a_feature_that_is_missing() {
    for fault in ["cmd-fail=CREATE_CQ@1:3", "cmd-fail=RTR2RTS_QP@1:1"] {
        leads_with("cmd.failed", "mkey fastreg --cycles 3", &["cx4"], fault);
    }
}

#[test]
fn an_old_error_is_older_than_the_run() {
    says(&leads_with("fw.fatal", "check", &MLX5_CARDS, "fw-stale"), "older than the run");
}

#[test]
fn too_little_memory_has_one_exit_status_whenever_it_is_met() {
    for memory in ["64K", "1M", "12M"] {
        let run = hcadiag(&format!("check model:cx3 --memory {memory} --json"));
        assert_eq!((run.status, run.codes()), (3, vec!["memory.budget".into()]), "{memory}");
    }
    for keys in [
        "fill model:cx6dx-vf --size 1GiB --memory 7M",
        "churn model:cx4lx --live 99999 --memory 6M",
    ] {
        let run = hcadiag(&format!("mkey {keys} --json"));
        assert_eq!((run.status, run.codes()), (3, vec!["mkey.budget".into()]), "{keys}");
    }
    // A fault of the card's beside it is news of the card.
    let run = hcadiag("check model:cx4lx --memory 1M --fault cmd-fail=DISABLE_HCA:1 --json");
    assert_eq!((run.status, run.codes().join(" ").as_str()), (1, "memory.budget cmd.failed"));
}

#[test]
fn hoarded_pages_are_reported() {
    leads_with("pages.not-returned", "check", &with_own_pages(), "page-hoard");
}
