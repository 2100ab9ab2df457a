//! `diff` as the gate of a firmware build.

use serde_json::{Value, json};

use crate::folder::Folder;
use crate::support::{all_cards, in_parallel};

const GATE: &str = "--ignore firmware --max-slowdown 20";
const SCENARIO: &str = "version = 1\n[[step]]\nname = 'start'\nrun = 'check'\n\
    [[step]]\nname = 'keys'\nrun = 'mkey fill'\nmax = 100";

fn gate(folder: &Folder, arguments: &str) -> (i32, Vec<String>) {
    let run = folder.run(&format!("diff {arguments} --json"));
    (run.status, run.codes())
}

#[test]
fn a_new_version_alone_passes_once_it_is_ignored() {
    in_parallel(&all_cards(), |card| {
        let folder = Folder::new();
        folder.run(&format!("info model:{card} --export-card a.toml"));
        let version = folder.store("r", "info model:a.toml")["device"]["firmware"].to_string();
        folder.save("b.toml", folder.read("a.toml").replace(&version, "\"16.40.7\""));
        for side in ["a", "b"] {
            folder.store(side, &format!("check model:{side}.toml --trace {side}.jsonl"));
        }
        assert_eq!(gate(&folder, "a b"), (1, vec!["diff.differs".into()]), "{card}");
        for files in ["a b", "a.jsonl b.jsonl"] {
            let arguments = format!("diff {files} --ignore FIRMWARE");
            let run = folder.run(&arguments);
            assert_eq!(run.status, 0, "{card}: {}", run.stdout);
        }
        assert_eq!(gate(&folder, &format!("a b {GATE}")), (0, vec!["diff.not-timed".into()]));
    });
}

#[test]
fn a_repeated_difference_stands_once_under_its_step_and_can_be_ignored() {
    let folder = Folder::new();
    folder.save("s.toml", SCENARIO);
    folder.save(
        "b.toml",
        crate::variant::card_file("cx4lx", &[("mlx5.capabilities.general.log_max_cq", 20.into())]),
    );
    folder.store("a", "run s.toml model:cx4lx");
    folder.store("b", "run s.toml model:b.toml");
    let name = "runs[device 1: start].capabilities[log_max_cq]";
    assert_eq!(
        folder.differences("a", "b"),
        [format!("{name}.current"), format!("{name}.maximum")]
    );
    let text = folder.run("diff a b").stdout;
    assert!(
        text.contains("24  20  and in 1 more place") && text.contains("differ in 4 values"),
        "{text}"
    );
    assert_eq!(gate(&folder, "a b --ignore log_max_cq").0, 0);
    let mistyped = folder.run("diff a b --ignore log_max_c");
    assert!(mistyped.status == 1 && mistyped.stdout.contains("log_max_c matched nothing"));
}

#[test]
fn a_syndrome_is_in_hex() {
    let folder = Folder::new();
    folder.store("a", "mkey fill model:cx4lx --max 10");
    folder.store("b", "mkey fill model:cx4lx --fault mkey-limit=5");
    assert!(folder.run("diff a b").stdout.contains("0x59c8a4"));
}

/// The figures are written in, so that no test depends on a clock.
#[test]
fn slower_is_an_error_only_when_asked_for_and_with_enough_samples() {
    let folder = Folder::new();
    folder.save("s.toml", SCENARIO);
    let mut result = folder.store("a", "run s.toml model:cx4lx");
    let mut save = |name: &str, created: u64, per_second: f64, p50_us: f64| {
        let keys: &mut Value = &mut result["runs"][1]["mkey"];
        (keys["created"], keys["per_second"], keys["latency"]["p50_us"]) =
            (json!(created), json!(per_second), json!(p50_us));
        folder.save(name, result.to_string());
    };
    save("a", 10_000, 5000.0, 6200.0);
    save("near", 10_000, 4300.0, 7200.0);
    save("rate", 10_000, 4000.0, 6200.0);
    save("median", 10_000, 5000.0, 7600.0);
    save("few", 19, 5000.0, 6200.0);
    save("few-slow", 19, 50.0, 620_000.0);
    for (files, status, codes) in [
        ("a near", 0, &[][..]),
        ("a rate", 1, &["diff.slower"]),
        ("rate a", 0, &[]),
        ("a median", 1, &["diff.slower"]),
        ("a median --ignore latency", 0, &[]),
        ("few few-slow", 0, &["diff.not-timed"]),
    ] {
        let (got, found) = gate(&folder, &format!("{files} {GATE}"));
        assert!(got == status && found == codes, "{files}: {found:?}");
        assert_eq!(gate(&folder, files), (0, vec![]));
    }
    let text = folder.run(&format!("diff a rate {GATE}")).stdout;
    assert!(text.contains("runs[device 1: keys].mkey.per_second: from 5000 a second to 4000 a second, which takes 25% longer"), "{text}");
}

#[test]
fn a_command_that_became_late_is_named_in_a_soak_and_in_a_trace() {
    let folder = Folder::new();
    folder.save("s.toml", "version = 1\nrepeat = 20\n[[step]]\nrun = 'check'\nuntil = 'init-hca'");
    folder.store("a", "run s.toml model:cx4lx --trace a.jsonl");
    folder.store("b", "run s.toml model:cx4lx --trace b.jsonl --fault cmd-late=INIT_HCA:100ms");
    for (files, name) in [
        ("a b", "soak.commands[INIT_HCA].p50_us: from"),
        ("a.jsonl b.jsonl", "INIT_HCA p50_us: from"),
    ] {
        let run = folder.run(&format!("diff {files} {GATE}"));
        assert!(run.status == 1 && run.stdout.contains(name), "{}", run.stdout);
        assert_eq!(gate(&folder, files), (0, vec![]));
    }
}
