//! `--trace`, `trace` and `diff`.

use std::fs;

use serde_json::Value;

use crate::support::{Run, all_cards, command, in_parallel};

struct Folder(tempfile::TempDir);

impl Folder {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn run(&self, arguments: &str) -> Run {
        command(arguments).current_dir(&self.0).output().unwrap().into()
    }

    fn save(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::write(self.0.path().join(name), content).unwrap();
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.0.path().join(name)).unwrap()
    }

    /// The names of the values that differ.
    fn differences(&self, a: &str, b: &str) -> Vec<String> {
        let run = self.run(&format!("diff {a} {b} --json"));
        let rows = run.json()["diff"]["rows"].as_array().unwrap().clone();
        let differing = rows.iter().filter(|row| row["timing"] == false && row["a"] != row["b"]);
        let names: Vec<String> =
            differing.map(|row| row["name"].as_str().unwrap().to_owned()).collect();
        assert_eq!(run.status, i32::from(!names.is_empty()));
        names
    }
}

#[test]
fn a_trace_has_every_command_mapping_and_interrupt() {
    in_parallel(&all_cards(), |card| {
        let folder = Folder::new();
        let log = folder.run(&format!("check model:{card} --trace t -v")).stderr;
        let lines: Vec<Value> =
            folder.read("t").lines().map(|line| serde_json::from_str(line).unwrap()).collect();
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
    let devices = serde_json::json!([
        { "address": "model:cx4", "family": "mlx5", "simulated": false },
        { "address": "model:sinai", "family": "mthca", "simulated": true },
    ]);
    assert_eq!(folder.run("trace t --json").json()["devices"], devices);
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
        folder.differences("cx4.json", "cx6dx.json").contains(&"runs[0].device.firmware".into())
    );
}
