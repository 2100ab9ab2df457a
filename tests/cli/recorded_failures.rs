//! What `trace` makes of a run that failed, and its choice of events.

use std::process::Command;

use serde_json::{Value, json};

use crate::folder::Folder;
use crate::support::{Run, all_cards, in_parallel};

const QUICK: &str = "--timeout 300ms --irq-timeout 200ms";

fn summaries(folder: &Folder, options: &str) -> Vec<String> {
    let report = folder.run(&format!("trace t --json {options}")).json();
    let events = report["trace"]["events"].as_array().unwrap().iter();
    events.map(|event| event["summary"].as_str().unwrap().to_owned()).collect()
}

#[test]
fn a_crash_is_named_by_step_command_and_health_buffer() {
    in_parallel(&all_cards(), |card| {
        let folder = Folder::new();
        let fault = "--fault fw-fatal=INIT_HCA";
        let live = folder.run(&format!("check model:{card} {fault} {QUICK} --json --trace t"));
        let read = folder.run("trace t --json");
        let (live, report) = (live.json(), read.json());
        let run = &report["trace"]["failed"][0];
        assert_eq!((read.status, &run["findings"]), (0, &live["findings"]), "{card}");
        assert_eq!(run["failures"].as_array().unwrap().len(), 1, "{run}");
        let failure = &run["failures"][0];
        assert_eq!(
            (&failure["step"], &failure["command"]),
            (&json!("init-hca"), &json!("INIT_HCA"))
        );
        assert!(failure["exchange"]["summary"].as_str().unwrap().contains(" INIT_HCA "));

        let health = folder.events("t", "health").pop().unwrap();
        let buffer = health["buffer"].as_str().unwrap();
        let first_word = u32::from_str_radix(&buffer[..8], 16).unwrap();
        assert_eq!(buffer.len(), 2 * 64, "{card}");
        assert_eq!(failure["health"]["buffer"][0]["value"], format!("{first_word:#x}"));
        assert!(live["findings"][0]["evidence"].to_string().contains(&buffer[..8]));

        let text = folder.run("trace t --events 0").stdout;
        let field = failure["health"]["buffer"][0]["name"].as_str().unwrap();
        let verdict = "the run failed in step init-hca at INIT_HCA, with fw.fatal";
        for part in [&format!("{field}={first_word:#x}"), "error fw.fatal: ", verdict] {
            assert!(text.contains(part), "{card}: no {part} in\n{text}");
        }
    });
}

#[test]
fn a_trace_has_the_steps_and_findings_of_its_report_and_fails_when_that_does() {
    let faults = ["irq-drop", "cmd-fail=INIT_HCA:1", "cmd-hang=QUERY_ADAPTER", "gone=INIT_HCA"];
    let faults = faults.map(|fault| format!("--fault {fault}")).into_iter().chain([String::new()]);
    let runs = faults.flat_map(|fault| ["cx4lx", "sinai", "cx3"].map(|it| format!("{it} {fault}")));
    let more =
        ["cx4lx --fault fw-stale", "cx4lx --fault cmd-fail=QUERY_ISSI:2", "sinai --memory 4K"];
    in_parallel(&Vec::from_iter(runs.chain(more.map(str::to_owned))), |run| {
        let folder = Folder::new();
        let live = folder.run(&format!("check model:{run} {QUICK} --json --trace t"));
        let (report, lines) = (live.json(), folder.lines("t"));
        let ended = |line: &&Value| line["event"] == "step" && !line["status"].is_null();
        let outcome = |step: &Value| json!([step["name"], step["status"], step["duration_us"]]);
        let steps = report["steps"].as_array().unwrap().iter().map(outcome);
        assert!(lines.iter().filter(ended).map(outcome).eq(steps), "{run}");
        let last = lines[lines.len() - live.codes().len() - 1..].iter();
        let last = last.map(|line| line.get("code").unwrap_or(&line["event"]).as_str().unwrap());
        assert_eq!(Vec::from_iter(last), [live.codes(), vec!["end".to_owned()]].concat(), "{run}");
        let trace = &folder.run("trace t --json").json()["trace"];
        assert_eq!(trace["failed_runs"], u64::from(live.status != 0), "{run}");
        let failures = trace["failed"][0]["failures"].as_array().cloned().unwrap_or_default();
        let failed =
            report["steps"].as_array().unwrap().iter().filter(|it| it["status"] == "failed");
        assert!(failures.iter().map(|it| &it["step"]).eq(failed.map(|it| &it["name"])), "{run}");
    });
}

/// ENABLE_LAM is refused on a card without memory, which is normal.
#[test]
fn only_the_command_that_the_driver_blamed_is_named() {
    let folder = Folder::new();
    folder.run(&format!("check model:sinai --fault irq-drop {QUICK} --trace t"));
    let trace = &folder.run("trace t --json").json()["trace"];
    assert_eq!(trace["failed"][0]["failures"], json!([{ "step": "irq" }]));
    assert!(summaries(&folder, "--failed")[0].contains("ENABLE_LAM"));

    folder
        .run("mkey fill model:cx4lx --max 200 --fault cmd-fail=CREATE_MKEY@70:3:0x1234 --trace t");
    let failure = &folder.run("trace t --json").json()["trace"]["failed"][0]["failures"][0];
    assert!(failure["exchange"]["summary"].to_string().contains("syndrome 0x1234"), "{failure}");
}

#[test]
fn a_crash_in_the_shell_has_its_command_and_no_step() {
    let folder = Folder::new();
    folder.save("s", "up\ndown\nup\nNOP\n");
    folder.run(&format!("shell model:cx4lx s --fault fw-fatal=NOP {QUICK} --trace t"));
    let failure = &folder.run("trace t --json").json()["trace"]["failed"][0]["failures"][0];
    assert_eq!((&failure["step"], &failure["command"]), (&Value::Null, &json!("NOP")), "{failure}");
    assert!(failure["health"]["summary"].to_string().contains("firmware internal error"));
}

#[test]
fn a_trace_that_breaks_off_in_the_wait_after_a_crash_still_has_it() {
    let folder = Folder::new();
    folder.run(&format!("check model:cx4lx --fault fw-fatal=INIT_HCA {QUICK} --trace t"));
    let whole = folder.read("t");
    folder.save("t", &whole[..whole.find("\"name\":\"INIT_HCA\"").unwrap()]);
    let trace = &folder.run("trace t --json").json()["trace"];
    assert_eq!(
        (&trace["unfinished_step"], &trace["unfinished"][0]),
        (&json!("init-hca"), &json!("#11 INIT_HCA"))
    );
    let failure = &trace["failed"][0]["failures"][0];
    assert!(failure["step"] == "init-hca" && failure["health"]["buffer"].is_array(), "{trace}");
}

#[test]
fn of_a_scenario_the_failed_runs_are_counted_and_the_first_are_named() {
    let folder = Folder::new();
    let failing = "[[step]]\nrun = 'check'\nfaults = ['cmd-fail=INIT_HCA:1']\nrepeat = 20";
    folder.save(
        "s.toml",
        format!("version = 1\nkeep_going = true\n[[step]]\nrun = 'info'\n{failing}"),
    );
    let run = folder.run("run s.toml model:cx4 --trace t");
    assert_eq!(run.status, 1, "{}", run.stderr);
    let report = folder.run("trace t --json").json();
    let named = report["trace"]["failed"].as_array().unwrap().iter().map(|run| run["run"].clone());
    assert_eq!(
        (&report["trace"]["failed_runs"], json!(Vec::from_iter(named))),
        (&json!(20), json!(Vec::from_iter(2..18)))
    );
    assert!(
        report["verdict"]["summary"].to_string().contains("20 runs failed, first run 2 in step")
    );
    assert_eq!(summaries(&folder, "--failed --opcode INIT_HCA").len(), 20);
}

#[test]
fn a_finding_with_many_commas_is_read() {
    let folder = Folder::new();
    folder.run("check model:cx4 --fault cmd-fail=INIT_HCA:1 --trace t");
    let long = format!("\"summary\":\"{}", r#"\"a\", \\, "#.repeat(5000));
    folder.save("t", folder.read("t").replace("\"summary\":\"", &long));
    assert_eq!(folder.run("trace t --json").json()["trace"]["failed_runs"], 1);
}

#[test]
fn events_are_chosen_by_opcode_failure_and_place() {
    let folder = Folder::new();
    folder.run("check model:cx4lx --fault cmd-fail=DESTROY_MKEY:5 --trace t");
    let all = summaries(&folder, "");
    let with = |part: &str| Vec::from_iter(all.iter().filter(|it| it.contains(part)).cloned());
    let nops = with(" NOP modifier");
    assert_eq!((nops.len(), summaries(&folder, "--opcode nop")), (5, nops.clone()));
    assert_eq!(summaries(&folder, "--opcode 0x80d --tail 2"), nops[3..]);
    assert_eq!(summaries(&folder, "--opcode NOP --opcode SET_ISSI --events 3").len(), 3);
    assert_eq!(summaries(&folder, "--tail 7"), all[all.len() - 7..]);
    assert_eq!(
        (summaries(&folder, "--tail 0").len(), summaries(&folder, "--tail 99999")),
        (0, all.clone())
    );
    let failed = summaries(&folder, "--failed");
    assert_eq!(failed[..3], [with("status 0x5 in"), with("failure in"), with("FAILED")].concat());
    assert!(failed.len() == 4 && failed[3].starts_with("error cmd.failed"), "{failed:?}");
    assert!(folder.run("trace t --failed --opcode NOP").stdout.contains("No event matches."));

    let trace = &folder.run("trace t --opcode NOP --tail 2 --json").json()["trace"];
    let counts = json!([trace["earlier"], trace["unlisted"], trace["filtered_out"]]);
    assert_eq!(counts, json!([3, 0, all.len() - 5]));
    for (options, reason) in [
        ("--opcode NOPE", "the nearest is NOP"),
        ("--opcode MAP_ICM", "no mlx5 command"),
        ("--tail 1 --events 1", "cannot be used with"),
    ] {
        let run = folder.run(&format!("trace t {options}"));
        assert!(run.status == 2 && run.stderr.contains(reason), "{options}: {}", run.stderr);
    }
}

/// Held whole, these 100,000 commands of 1 KiB would take twice the limit.
#[test]
fn the_tail_of_a_long_trace_takes_little_memory() {
    let folder = Folder::new();
    folder.run("info model:cx4 --trace t");
    let line = json!({ "time_us": 1, "event": "command", "sequence": 99, "opcode": 0x80d,
        "modifier": 0, "status": 0, "duration_ns": 1, "input": "00".repeat(1024), "output": "" });
    let script = r#"ulimit -d 50000; { cat t; yes "$1" | head -100000; } | "$0" trace - --tail 3"#;
    let mut shell = Command::new("sh");
    shell.args(["-c", script, env!("CARGO_BIN_EXE_hcadiag"), &line.to_string()]);
    let run = Run::from(shell.current_dir(&folder.0).output().unwrap());
    assert_eq!((run.status, run.stdout.matches("#99 NOP").count()), (0, 3), "{}", run.stderr);
}

#[test]
fn a_card_that_is_dropped_leaves_its_findings_too() {
    let folder = Folder::new();
    let mut options = hcadiag::Options::default();
    options.trace = Some(hcadiag::TraceFile::create(folder.0.path().join("t")).unwrap());
    options.faults = vec!["cmd-fail=INIT_HCA:1".to_owned()];
    let mut card = hcadiag::Card::open(&"model:cx4".parse().unwrap(), &options).unwrap();
    assert!(card.bring_up().is_err());
    drop((card, options));
    let trace = &folder.run("trace t --json").json()["trace"];
    assert!(trace["complete"] == true && trace["failed"][0]["findings"][0]["code"] == "cmd.failed");
}
