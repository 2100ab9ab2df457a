//! `run`, and the examples.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

use crate::support::{Run, all_cards, column, command, hcadiag, in_parallel};

fn run_bytes(file: &[u8], arguments: &str) -> Run {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("s.toml"), file).unwrap();
    command(&format!("run s.toml {arguments}")).current_dir(&folder).output().unwrap().into()
}

/// `body` starts at line 2.
fn run(body: &str, arguments: &str) -> Run {
    run_bytes(format!("version = 1\n{body}").as_bytes(), arguments)
}

#[test]
fn the_routing_check_and_the_soak_pass_on_every_card() {
    let devices = Vec::from_iter(all_cards().iter().map(|card| format!("model:{card}")));
    in_parallel(&[("irq-routing", 1), ("bring-up-soak", 2)], |(example, steps)| {
        let run = hcadiag(&format!("run examples/{example}.toml {} --json", devices.join(" ")));
        assert_eq!((run.status, run.codes()), (0, vec![]), "{}", run.stdout);
        assert_eq!(run.json()["runs"].as_array().unwrap().len(), steps * devices.len());
        assert_eq!(column(&run.json()["devices"], "address"), json!(devices));
    });
}

#[test]
fn the_routing_check_finds_crossed_vectors() {
    let run = hcadiag("run examples/irq-routing.toml model:sinai --fault irq-swap=2:5 --json");
    assert_eq!((run.status, &*run.codes()[0]), (1, "irq.wrong-vector"));
}

#[test]
fn the_key_limit_example_tells_a_leak_from_a_limit_and_from_health() {
    let cases = [
        ("model:cx4lx", 0, vec![]),
        ("model:sinai", 0, vec![]),
        ("model:cx4lx --fault mkey-limit=1000 --fault mkey-leak=1", 1, vec!["mkey.leak"]),
        ("model:cx4lx --fault mkey-limit=1000", 1, vec!["mkey.limit"]),
    ];
    in_parallel(&cases, |(device, status, wanted)| {
        let run = hcadiag(&format!("run examples/key-limit.toml {device} --json"));
        let codes =
            Vec::from_iter(run.codes().into_iter().filter(|code| code != "scenario.missed"));
        assert_eq!(run.status, *status, "{}", run.stdout);
        assert_eq!(&codes, wanted);
    });
}

const EVERY_KIND: &str = r#"name = "all"
[options]
timeout = "30s"
memory = "256MiB"

[[step]]
run = "check"
until = "init-hca"
expect = { firmware = "14.29.1016", pages = 1030, capabilities.log_max_mkey = { min = 20 } }

[[step]]
run = "info"
repeat = 2
expect = { link_width = 8, time = { max = "1h" } }

[[step]]
run = "irq"
mode = "msix"
vectors = "0,2-3"
count = 4
expect = { passed = 3, untested = 0, sent = 12, received = 12, latency_p99 = { max = "1h" } }

[[step]]
run = "mkey fill"
kind = "cache"
faults = ["mkey-limit=100"]
[step.expect]
findings = "mkey.limit"
created = 100
stopped_by = "firmware"
status = 8
syndrome = 0x59c8a4

[[step]]
run = "mkey churn"
cycles = 64
live = 4
expect = { cycles = 64, peak_live = 4 }

[[step]]
run = "mkey fastreg"
cycles = 16
expect = { writes_verified = 16 }

[[step]]
run = "cmd"
opcode = "nop"
count = 10
expect = { count = 10, status = 0 }

[[step]]
run = "icm"
"#;

/// All that does not depend on time.
fn outcome(run: &Run) -> Value {
    let report = run.json();
    let runs = &report["runs"];
    let figures =
        [&runs[3]["mkey"]["created"], &runs[4]["mkey"]["cycles"], &runs[6]["command"]["count"]];
    json!([
        run.status,
        run.codes(),
        column(&report["steps"], "status"),
        column(runs, "scenario_step"),
        figures
    ])
}

#[test]
fn every_kind_of_step_runs_however_the_file_was_saved() {
    let text = format!("version = 1\n{EVERY_KIND}");
    let clean = run_bytes(text.as_bytes(), "model:cx4lx --json");
    assert_eq!((clean.status, clean.codes()), (0, vec!["mkey.limit".into()]), "{}", clean.stdout);
    assert_eq!(column(&clean.json()["steps"], "status"), json!(["passed"; 8].to_vec()));
    assert_eq!(clean.json()["runs"][1]["scenario_step"]["runs"], 2);

    let windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
    let respelt =
        text.replace("100", "0x64").replace("0x59c8a4", "5884068").replace("= 64", "= \"0X40\"");
    let variants = [
        windows.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        windows.into_bytes(),
        text.to_uppercase().replace("0X", "0x").into_bytes(),
        respelt.replace("peak_live", "peak-live").replace("mkey churn", "mkey-churn").into_bytes(),
        text.replace("\"0,2-3\"", "[3, 2, 0, 2]").into_bytes(),
    ];
    in_parallel(&variants, |variant| {
        assert_eq!(outcome(&run_bytes(variant, "model:cx4lx --json")), outcome(&clean));
    });
}

#[test]
fn each_kind_of_expectation_can_be_missed_and_names_its_line() {
    let cases = [
        ("created = 99", "expected created to be 99, and got 100"),
        ("created = { min = 101 }", "expected created to be at least 101, and got 100"),
        ("status = { min = 1, max = 7 }", "expected status to be 0x1 to 0x7, and got 0x8"),
        ("stopped_by = \"max\"", "expected stopped_by to be max, and got firmware"),
        ("latency_p50 = { max = \"1ns\" }", "expected latency_p50 to be at most 0 µs, and got "),
        ("icm_bytes = \"1M\"", "expected icm_bytes to be 1 MiB, and the run reports none"),
        ("capabilities.log_max_mkey = 3", "expected log_max_mkey to be 3, and got 24"),
        ("findings = \"mkey.leak\"", "expected the finding mkey.leak, and got mkey.limit"),
        ("no_findings = \"mkey.*\"", "expected no finding mkey.*, and got mkey.limit"),
    ];
    in_parallel(&cases, |(expectation, words)| {
        let body = format!("[[step]]\nrun = \"mkey fill\"\n[step.expect]\n{expectation}");
        let run = run(&body, "model:cx4lx --fault mkey-limit=100 --json");
        let finding = &run.json()["findings"][0];
        assert_eq!((run.status, &finding["code"]), (1, &json!("scenario.missed")), "{expectation}");
        assert_eq!((&finding["lines"], &finding["device"]), (&json!([5]), &json!("model:cx4lx")));
        let summary = finding["summary"].as_str().unwrap();
        assert!(summary.starts_with(&format!("s.toml:5: step \"mkey fill\" {words}")), "{summary}");
    });
}

#[test]
fn an_expected_error_is_a_pass_and_another_is_not() {
    let step = "[[step]]\nrun = \"check\"\nfaults = \"cmd-fail=INIT_HCA:3\"\n";
    let expected =
        format!("{step}expect = {{ findings = \"cmd.failed\", failed_step = \"init-hca\" }}");
    let passed = run(&expected, "model:sinai --json");
    assert_eq!((passed.status, &passed.json()["findings"][0]["severity"]), (0, &json!("note")));
    assert_eq!(passed.json()["runs"][0]["verdict"]["exit_status"], 0);

    let failed = run(&format!("{step}expect.findings = \"fw.fatal\""), "model:sinai --json");
    assert_eq!(
        (failed.status, failed.codes()),
        (1, vec!["cmd.failed".into(), "scenario.missed".into()])
    );

    for (status, exit) in [(3, 0), (4, 1)] {
        let body = format!("[[step]]\nrun = \"cmd\"\nopcode = \"NOP\"\nexpect.status = {status}");
        assert_eq!(run(&body, "model:cx4lx --fault cmd-fail=NOP:3").status, exit);
    }
}

#[test]
fn a_failing_device_skips_its_own_steps_and_stops_no_other() {
    let body = "[[step]]\nrun = \"check\"\nfamilies = \"mthca\"\nfaults = \"cmd-fail=INIT_HCA:3\"\n[[step]]\nrun = \"info\"";
    let report = run(body, "model:sinai model:cx3 --json").json();
    assert_eq!(
        column(&report["steps"], "status"),
        json!(["failed", "skipped", "skipped", "passed"])
    );
    assert_eq!(report["verdict"]["summary"], "s.toml failed: cmd.failed; 1 of 2 devices passed");
    assert_eq!(column(&report["findings"], "device"), json!(["model:sinai"]));

    let text = run(body, "model:sinai model:cx3 -q");
    assert_eq!(text.status, 1);
    assert!(text.stdout.contains("Verdict (simulated): "), "{}", text.stdout);
}

#[test]
fn a_soak_counts_its_failures_and_keeps_one_report() {
    let body = "repeat = 4\nkeep_going = true\n[[step]]\nrun = \"info\"\nrepeat = 3\nexpect = { link_width = 1, pages = 1 }";
    let report = run(body, "model:cx4lx --json").json();
    let step = json!({ "name": "info", "line": 4, "runs": 12, "failures": 12, "shown": 1 });
    assert_eq!(column(&report["runs"], "scenario_step"), json!([step]));
    assert_eq!(column(&report["findings"], "count"), json!([12, 12]));
}

#[test]
fn a_steps_option_beats_the_command_lines_which_beats_the_files() {
    let body = "[options]\nmemory = \"64M\"\n[[step]]\nrun = \"info\"\n[[step]]\nrun = \"info\"\nmemory = \"48M\"";
    for (arguments, budgets) in [("", ["64 MiB", "48 MiB"]), ("--memory 32M", ["32 MiB", "48 MiB"])]
    {
        let report = run(body, &format!("model:cx4lx --json {arguments}")).json();
        for (index, budget) in budgets.iter().enumerate() {
            let opened = report["runs"][index]["steps"][0]["detail"].as_str().unwrap();
            assert!(opened.contains(&format!("up to {budget} ")), "{opened}");
        }
    }
}

#[test]
fn a_mistake_is_placed_before_any_device_is_touched() {
    let cases = [
        (
            "run = \"irq\"\nvektors = 1",
            "6:1: unknown key `vektors`; the nearest valid key is `vectors`",
        ),
        ("rnu = \"irq\"", "5:1: unknown key `rnu`; the nearest valid key is `run`"),
        ("count = 1", "4:1: `run` is missing"),
        ("run = \"mkey fil\"", "5:7: `run`: \"mkey fil\" is none of check, "),
        ("run = \"irq\"\ncount = 0", "6:9: `count`: it must be at least 1"),
        ("run = \"irq\"\ncount = -1", "6:9: `count`: a number must be from 0"),
        ("run = \"irq\"\ntimeout = 5", "6:11: `timeout`: \"5\" is not a duration with a unit"),
        (
            "run = \"irq\"\nexpect.lots = 0",
            "6:8: unknown key `lots`; the nearest valid key is `lost`",
        ),
        (
            "run = \"irq\"\nexpect.findings = [\"irq.strom\"]",
            "6:20: `findings`: no finding has the code \"irq.strom\"; the nearest is \"irq.storm\"",
        ),
        ("run = \"irq\"\nexpect.lost = { min = 2, max = 1 }", "6:15: `lost` can never be met"),
        ("run = \"irq\"\nexpect.time = \"1s\"", "6:15: this must be a table; write time = { max"),
        (
            "run = \"mkey churn\"\ncycles = 1\nduration = \"1s\"",
            "7:12: give `cycles` or `duration`",
        ),
        ("run = \"cmd\"\nopcode = 1\nforce = true", "7:1: unknown key `force`"),
        ("run = \"irq", "5:11: "),
        (
            "run = \"check\"\nuntil = \"set-issi\"",
            "6:9: step \"check\" on model:sinai: this device has no step",
        ),
        (
            "run = \"mkey fill\"\nkind = \"cache\"",
            "6:8: step \"mkey fill\" on model:sinai: --kind cache",
        ),
        (
            "run = \"check\"\nfaults = [\"irq-drop\", \"fw-stall\"]",
            "6:23: step \"check\" on model:sinai: ",
        ),
        (
            "run = \"check\"\nprofile = \"mpt=1024\"",
            "6:11: step \"check\" on model:cx4lx: mlx5 firmware sizes",
        ),
        ("run = \"cmd\"\nopcode = \"INIT_HCA\"", "4:1: step \"cmd\" on model:cx4lx: INIT_HCA"),
    ];
    in_parallel(&cases, |(step, message)| {
        let run = run(
            &format!("[[step]]\nrun = \"check\"\n[[step]]\n{step}"),
            "model:cx4lx model:sinai -v",
        );
        // With -v, a device that was opened would have logged its steps first.
        assert!(run.stderr.starts_with(&format!("error: s.toml:{message}")), "{}", run.stderr);
        assert_eq!((run.status, &*run.stdout), (2, ""));
    });
}

#[test]
fn what_is_no_scenario_is_refused() {
    let deep = format!("version = 1\nname = {}", "[".repeat(100_000));
    for (file, message) in [
        (&b""[..], "s.toml:1:1: a scenario must begin with `version = 1`"),
        (b"version = 2\nnew = 1", "use a newer hcadiag"),
        (b"```toml\nversion = 1\n```", "s.toml:1:1: remove the lines of backticks"),
        (b"version = 1", "`step` is missing"),
        (b"version = 1\n[[steps]]", "the nearest valid key is `step`"),
        (b"version = 1\n[[step]]\nrun = 'info'\nfamilies = 'mlx4'", "no step of s.toml is for"),
        (deep.as_bytes(), "s.toml:2:"),
        (&vec![b'#'; (256 << 10) + 1], "s.toml is over 256 KiB"),
    ] {
        let run = run_bytes(file, "model:cx4lx");
        assert!(run.status == 2 && run.stderr.contains(message), "{message}\n{}", run.stderr);
    }
    assert!(hcadiag("run /dev/zero model:cx4lx").stderr.contains("is over 256 KiB"));
}

#[test]
fn only_the_command_line_can_force_a_command() {
    let body = "[[step]]\nrun = \"cmd\"\nopcode = 0xfff\nexpect.status = 2";
    assert!(run(body, "model:cx4lx").stderr.contains("add --force"));
    assert_eq!(run(body, "model:cx4lx --force").status, 0);
}

#[test]
fn a_signal_tears_down_and_reports_what_was_done() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let text = "version = 1\n[[step]]\nrun = 'info'\n[[step]]\nrun = 'mkey churn'\nduration = '1h'\nexpect.cycles = 1";
    std::fs::write(&file, text).unwrap();
    let mut child = command("run -v --json")
        .arg(file.path())
        .args(["model:cx4lx", "model:sinai"])
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let mut log = BufReader::new(child.stderr.take().unwrap()).lines().map(Result::unwrap);
    assert!(log.any(|line| line.contains("DESTROY_MKEY")));
    kill_process(Pid::from_child(&child), Signal::TERM).unwrap();
    let rest = std::thread::spawn(move || log.count());
    let run = Run::from(child.wait_with_output().unwrap());
    rest.join().unwrap();

    let report = run.json();
    assert_eq!((run.status, run.codes()), (143, vec![]));
    assert_eq!(
        column(&report["steps"], "status"),
        json!(["passed", "skipped", "skipped", "skipped"])
    );
    assert_eq!(report["runs"][1]["mkey"]["created"], report["runs"][1]["mkey"]["destroyed"]);
}

#[test]
fn a_card_file_that_vanishes_midway_ends_only_its_own_turn() {
    let folder = tempfile::tempdir().unwrap();
    let card = folder.path().join("card.toml");
    std::fs::write(&card, include_str!("../stored/v1/cx4lx.toml")).unwrap();
    // The first step logs more than a pipe holds, so it cannot end before the log is read.
    let text = "version = 1\n[[step]]\nrun = 'cmd'\nopcode = 'NOP'\ncount = 20_000\n[[step]]\nrun = 'info'";
    std::fs::write(folder.path().join("s.toml"), text).unwrap();
    let mut child = command("run s.toml model:card.toml model:cx4 -v --json")
        .current_dir(&folder)
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let mut log = BufReader::new(child.stderr.take().unwrap()).lines().map(Result::unwrap);
    assert!(log.any(|line| line.contains("NOP")));
    std::fs::remove_file(card).unwrap();
    let rest = std::thread::spawn(move || log.count());
    let run = Run::from(child.wait_with_output().unwrap());
    rest.join().unwrap();

    assert_eq!((run.status, run.codes()), (3, vec!["scenario.not-run".into()]));
    let report = run.json();
    assert_eq!(column(&report["steps"], "status"), json!(["passed", "failed", "passed", "passed"]));
    assert!(report["findings"][0]["evidence"][0].as_str().unwrap().contains("card.toml"));
}

#[test]
fn the_manuals_scenario_passes() {
    let manual = include_str!("../../docs/scenarios.md");
    let (file, _) = manual.split_once("```toml\n").unwrap().1.split_once("```").unwrap();
    let run = run_bytes(file.as_bytes(), "model:cx4lx");
    assert!(run.status == 0 && run.stdout.contains("cmd.failed, as expected"), "{}", run.stdout);
}
