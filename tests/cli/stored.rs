//! Files of each format version open whole. Those under `tests/stored` are never rewritten.

use serde_json::Value;

use crate::folder::Folder;
use crate::support::{Run, command};

const V1: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/stored/v1");

fn opens(arguments: &str) -> Value {
    let run = Run::from(command(&format!("{arguments} --json")).current_dir(V1).output().unwrap());
    assert_eq!(run.status, 0, "{arguments}\n{}{}", run.stdout, run.stderr);
    run.json()
}

#[test]
fn a_version_1_result() {
    let text = std::fs::read_to_string(format!("{V1}/check.json")).unwrap();
    let read: hcadiag::Report = serde_json::from_str(&text).unwrap();
    assert_eq!(read.findings[0].code, "irq.not-delivered");
    assert_contains(
        &serde_json::from_str(&serde_json::to_string(&read).unwrap()).unwrap(),
        &serde_json::from_str(&text).unwrap(),
    );
    assert!(opens("diff check.json check.json")["diff"]["rows"].as_array().unwrap().len() > 100);
}

#[test]
fn a_version_1_result_has_the_capabilities_of_a_new_one() {
    let folder = Folder::new();
    folder.save("old", std::fs::read(format!("{V1}/check.json")).unwrap());
    folder.save("new", folder.run("check model:tavor --json").stdout);
    let differences = folder.differences("old", "new");
    assert!(!differences.iter().any(|name| name.starts_with("capabilities")), "{differences:?}");
}

/// A later release may add members, and must lose none.
fn assert_contains(now: &Value, stored: &Value) {
    match stored {
        Value::Object(members) => {
            members.iter().for_each(|(name, member)| assert_contains(&now[name], member))
        }
        Value::Array(elements) => elements
            .iter()
            .enumerate()
            .for_each(|(index, element)| assert_contains(&now[index], element)),
        leaf => assert_eq!(now, leaf),
    }
}

/// It was taken in the lab, of a model whose firmware had crashed under `mlx5_core`.
#[test]
fn a_version_1_snapshot() {
    let run =
        Run::from(command("explain snapshot.tar.gz --json").current_dir(V1).output().unwrap());
    assert_eq!((run.status, run.codes()), (1, vec!["fw.fatal".to_owned()]), "{}", run.stderr);
    assert!(run.stdout.contains("0x8f7a") && !run.stdout.contains("without its severity"));
    let archive = std::fs::File::open(format!("{V1}/snapshot.tar.gz")).unwrap();
    let mut archive = tar::Archive::new(flate2::read::GzDecoder::new(archive));
    let mut files = archive.entries().unwrap().map(Result::unwrap);
    let stored = files.find(|it| it.path().unwrap().ends_with("report.json")).unwrap();
    let stored: Value = serde_json::from_reader(stored).unwrap();
    for member in ["device", "steps", "snapshot"] {
        assert_contains(&run.json()[member], &stored[member]);
    }
}

#[test]
fn a_version_1_trace() {
    let commands = std::fs::read_to_string(format!("{V1}/check.jsonl"))
        .unwrap()
        .matches(r#""event":"command""#)
        .count();
    let trace = &opens("trace check.jsonl")["trace"];
    assert_eq!((&trace["complete"], &trace["commands"]), (&true.into(), &commands.into()));
}

#[test]
fn a_version_1_trace_equals_a_new_one_of_the_same_run() {
    let folder = Folder::new();
    folder.save("old", std::fs::read(format!("{V1}/check.jsonl")).unwrap());
    folder.run("check model:tavor --fault msix-drop --irq-timeout 200ms --trace new");
    assert_eq!(folder.differences("old", "new"), [""; 0]);
    let failed = ["old", "new"].map(|name| {
        let run = folder.run(&format!("trace {name} --json"));
        (run.status, run.json()["trace"]["failed_runs"].as_u64())
    });
    assert_eq!(failed, [(0, Some(0)), (0, Some(1))]);
}

#[test]
fn a_version_1_scenario_on_version_1_cards() {
    let report = opens("run scenario.toml model:cx4lx.toml model:sinai.toml model:cx3.toml");
    // Six steps on three cards, one of them for mlx5 alone.
    assert_eq!(report["runs"].as_array().unwrap().len(), 16);
}
