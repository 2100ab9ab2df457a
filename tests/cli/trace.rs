//! `--trace`, `trace` and `diff`.

use std::fs;
use std::process::Command;

use serde_json::Value;

use crate::folder::Folder;
use crate::support::{Run, all_cards, in_parallel};

#[test]
fn a_trace_has_every_command_mapping_and_interrupt() {
    in_parallel(&all_cards(), |card| {
        let folder = Folder::new();
        let log = folder.run(&format!("check model:{card} --trace t -v")).stderr;
        let lines = folder.lines("t");
        let count = |event: &str| lines.iter().filter(|line| line["event"] == event).count();
        assert_eq!((&lines[0]["version"], &lines[0]["simulated"]), (&1.into(), &true.into()));
        assert_eq!(
            (count("submit"), count("command")),
            (
                log.matches(" modifier 0x").count() - log.matches("input modifier").count(),
                count("submit")
            )
        );
        assert!(count("map") > 0 && count("map") == count("unmap") && count("interrupt") >= 5);

        let decoded = folder.run("trace t --json").json()["trace"].clone();
        assert_eq!(
            (&decoded["complete"], &decoded["commands"]),
            (&true.into(), &count("command").into())
        );
        assert_eq!(
            decoded["opcodes"].as_array().unwrap().iter().find(|row| row["name"] == "NOP").unwrap()
                ["count"],
            5
        );
        assert!(folder.run("trace t").stdout.contains("simulated"));
    });
}

#[test]
fn a_cut_trace_is_read_to_its_last_whole_line() {
    let folder = Folder::new();
    folder.run("check model:cx4lx --trace t");
    let whole = folder.read("t");
    folder.save("cut", &whole[..whole.find("\"name\":\"INIT_HCA\"").unwrap()]);
    let run = folder.run("trace cut --json");
    let trace = &run.json()["trace"];
    assert_eq!((run.status, &trace["complete"]), (0, &false.into()));
    assert!(
        trace["unfinished"][0].as_str().unwrap().ends_with("INIT_HCA"),
        "{}",
        trace["unfinished"]
    );
}

#[test]
fn a_file_that_is_no_trace_is_refused_with_the_reason() {
    let folder = Folder::new();
    folder.run("check model:sinai --trace t");
    let whole = folder.read("t");
    for (content, reason) in [
        (String::new(), "no trace"),
        (whole.replacen("\"version\":1", "\"version\":2", 1), "upgrade hcadiag"),
        (whole.replacen('\n', "\nnonsense\n", 1), "line 2 is damaged"),
    ] {
        folder.save("bad", content);
        let run = folder.run("trace bad");
        assert!(run.status == 2 && run.stderr.contains(reason), "{}", run.stderr);
    }
    folder.save(
        "later",
        format!(
            "\u{feff}{}",
            whole
                .replacen('\n', "\n{\"time_us\":1,\"event\":\"novel\"}\n", 1)
                .replace('\n', "\r\n")
        ),
    );
    assert_eq!(folder.differences("t", "later"), [""; 0]);
}

#[test]
fn wrong_usage_leaves_the_trace_file_as_it_was() {
    let folder = Folder::new();
    folder.save("old", "precious");
    for arguments in [
        "check model:none --trace old",
        "check model:none --trace new",
        "check model:cx4 --trace no/t",
    ] {
        assert_eq!(folder.run(arguments).status, 2);
    }
    assert_eq!(
        (folder.read("old").as_str(), fs::read_dir(&folder.0).unwrap().count()),
        ("precious", 1)
    );
    assert_eq!(folder.run("check model:cx4 --json --trace /dev/full").codes(), ["output.lost"]);
}

#[test]
fn two_runs_of_one_card_differ_in_nothing_but_timing() {
    in_parallel(&all_cards(), |card| {
        let folder = Folder::new();
        for name in ["a", "b"] {
            folder.save(
                name,
                folder.run(&format!("check model:{card} --json --trace {name}.trace")).stdout,
            );
        }
        assert_eq!(
            [folder.differences("a", "b"), folder.differences("a.trace", "b.trace")].concat(),
            [""; 0],
            "{card}"
        );
        assert_eq!(folder.run("diff a a.trace").status, 2);
    });
}

#[test]
fn results_differ_by_name() {
    let folder = Folder::new();
    for (name, arguments) in [
        ("a", "info model:cx4"),
        ("b", "info model:cx6dx"),
        ("good", "mkey fill model:cx4 --max 50"),
        ("bad", "mkey fill model:cx4 --fault mkey-limit=40"),
    ] {
        folder.save(name, folder.run(&format!("{arguments} --json")).stdout);
    }
    let cards = folder.differences("a", "b");
    assert!(
        cards.contains(&"device.firmware".to_owned())
            && cards.iter().any(|name| name.starts_with("capabilities[")),
        "{cards:?}"
    );
    let fills = folder.differences("good", "bad");
    assert!(
        fills.contains(&"mkey.created".to_owned())
            && fills.contains(&"findings[mkey.limit].severity".to_owned()),
        "{fills:?}"
    );
}

#[test]
fn traces_differ_by_field_and_stay_aligned() {
    let folder = Folder::new();
    folder.run("check model:cx4lx --trace good");
    folder.run("check model:cx4lx --trace bad --fault cmd-fail=CREATE_MKEY:8:0x59c8a4");
    let differences = folder.differences("good", "bad");
    assert!(
        differences[0].ends_with("CREATE_MKEY status")
            && differences.iter().any(|name| name.ends_with("CREATE_MKEY syndrome")),
        "{differences:?}"
    );
    assert!(differences.iter().all(|name| name.contains("_MKEY")), "{differences:?}");

    folder.run("check model:sinai --trace a");
    folder.run("check model:sinai --trace b --profile qp=32768");
    assert!(folder.differences("a", "b").iter().any(|name| name.ends_with("INIT_HCA in.log_qps")));
}

const SCENARIO: &str = "version = 1\n[[step]]\nrun = 'info'";

#[test]
fn a_trace_of_several_devices_names_each_and_is_simulated_if_any_is() {
    let folder = Folder::new();
    folder.save("s.toml", SCENARIO);
    folder.run("run s.toml model:cx4 model:sinai --trace t");
    let as_a_card = folder.read("t").replacen(r#""simulated":true"#, r#""simulated":false"#, 1);
    folder.save("t", as_a_card);
    let devices = folder.run("trace t --json").json()["devices"].clone();
    let facts = |device: &Value| ["address", "family", "simulated"].map(|it| device[it].clone());
    let devices = Vec::from_iter(devices.as_array().unwrap().iter().map(facts));
    let expected =
        serde_json::json!([["model:cx4", "mlx5", false], ["model:sinai", "mthca", true]]);
    assert_eq!(serde_json::json!(devices), expected);
    for arguments in ["trace t -q", "diff t t -q"] {
        assert!(folder.run(arguments).stdout.starts_with("Verdict (simulated)"), "{arguments}");
    }
}

#[test]
fn a_scenario_on_two_like_cards_differs_in_nothing() {
    let folder = Folder::new();
    folder.save("s.toml", SCENARIO);
    folder.save("twin.toml", hcadiag_model::Card::load("cx4").unwrap().to_toml().unwrap());
    for card in ["cx4", "twin.toml", "cx6dx"] {
        let report = folder.run(&format!("run s.toml model:{card} --json")).stdout;
        folder.save(&format!("{card}.json"), report);
    }
    assert_eq!(folder.differences("cx4.json", "twin.toml.json"), [""; 0]);
    assert!(
        folder
            .differences("cx4.json", "cx6dx.json")
            .contains(&"runs[device 1: info].device.firmware".into())
    );
}

/// The model returns at most 512 pages at teardown, where the driver has room for 768.
#[test]
fn a_list_is_as_long_as_its_command_says() {
    let folder = Folder::new();
    folder.run("check model:cx4lx --trace t");
    let events = folder.run("trace t --json").json()["trace"]["events"].clone();
    let replies = events.as_array().unwrap().iter().filter_map(|event| event["output"].as_array());
    let mut returns = replies.filter(|fields| fields[0]["name"] == "output_num_entries");
    let fields = returns.next().unwrap();
    assert_eq!(fields[0]["value"], "0x200");
    assert!(fields[1]["value"].as_str().unwrap().ends_with(" and 511 more"), "{fields:?}");
}

/// Parsed whole, each of these files takes more than twenty times its size.
#[test]
fn diff_takes_no_large_multiple_of_its_files_in_memory() {
    let folder = Folder::new();
    let diff = |a: &str, b: &str| {
        folder.save("a", a);
        folder.save("b", b);
        let mut shell = Command::new("sh");
        let script = r#"ulimit -d 100000; exec "$0" diff a b -q"#;
        shell.args(["-c", script, env!("CARGO_BIN_EXE_hcadiag")]).current_dir(&folder.0);
        Run::from(shell.output().unwrap())
    };
    let zeros = |count| vec!["0"; count].join(",");
    let result = |last: u8| {
        let runs = vec![format!("[{}]", zeros(1000)); 1500].join(",");
        format!(r#"{{"schema":1,"runs":[{runs}],"last":{last}}}"#)
    };
    let run = diff(&result(1), &result(2));
    assert!(run.status == 1 && run.stdout.contains("1 value, first in last"), "{}", run.stderr);

    folder.run("info model:cx4 --trace t");
    let (trace, padding) = (folder.read("t"), zeros(4 << 20));
    let padded = format!("{trace}{{\"time_us\":1,\"event\":\"novel\",\"list\":[{padding}]}}\n");
    let deep = format!(r#"{{"schema":1,"a":{}{}}}"#, "[".repeat(9999), "]".repeat(9999));
    for (content, cause) in [(padded, "values"), (deep, "levels")] {
        let run = diff(&content, &content);
        assert!(run.status == 2 && run.stderr.contains(cause), "{}", run.stderr);
    }

    let command = |last: &str| {
        let output = "5a".repeat(3 << 20) + last;
        let line = serde_json::json!({ "time_us": 1, "event": "command", "sequence": 99, "opcode": 0xfff,
            "modifier": 0, "status": 0, "duration_ns": 1, "input": "", "output": output });
        format!("{trace}{line}\n")
    };
    let run = diff(&command("01"), &command("02"));
    assert!(run.status == 1 && run.stdout.contains("differ in 1 value"), "{}", run.stderr);
}
