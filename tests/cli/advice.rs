//! The commands that findings advise run as they are printed.

use std::collections::BTreeSet;
use std::process::{Command, Stdio};

use serde_json::Value;

use crate::support::{Run, command, hcadiag, in_parallel};

const DEADLINES: &str = "--timeout 300ms --irq-timeout 200ms";

/// The hcadiag commands in a run's advice, but for those that read a pipe.
fn advised(run: &Run) -> Vec<String> {
    let json = run.json();
    let advice =
        json["findings"].as_array().unwrap().iter().flat_map(|it| it["next"].as_array().unwrap());
    let quoted = advice.flat_map(|next| next.as_str().unwrap().split('`').skip(1).step_by(2));
    quoted.filter(|line| line.starts_with("hcadiag ")).map(String::from).collect()
}

/// Runs the line in a shell. The faults that it repeats would take Linux's deadlines to show.
fn assert_runs(line: &str) -> Run {
    let needs_deadlines = line.contains("--fault") && !line.contains("--timeout");
    let deadlines = if needs_deadlines { DEADLINES } else { "" };
    let line = format!("{line} --json {deadlines}");
    let folder = tempfile::tempdir().unwrap();
    let run = Run::from(
        Command::new("sh")
            .args(["-c", &line.replacen("hcadiag", "\"$0\"", 1), env!("CARGO_BIN_EXE_hcadiag")])
            .current_dir(&folder)
            .stdin(Stdio::null())
            .output()
            .unwrap(),
    );
    assert!(run.status <= 1, "`{line}` exits {}: {}", run.status, run.stderr);
    run
}

#[test]
fn advice_on_a_model_runs() {
    let runs = [
        "check model:cx4lx --fault dma-dead",
        "check model:cx4lx --fault irq-drop",
        "check model:cx4lx --fault fw-fatal=NOP",
        "check model:sinai --fault dma-dead",
        "check model:sinai --fault dma-stray",
        "check model:sinai --fault dma-contiguous --dma-scatter 5 --dma-chunk 8K",
        "dma model:cx3 --fault dma-bits=40 --fault dma-contiguous --iova 8G",
        "check model:cx3 --fault cmd-fail=SW2HW_MPT:3",
        "mkey fastreg model:cx4 --fault umr-error=3",
    ];
    let advice = in_parallel(&runs, |run| {
        let lines = advised(&hcadiag(&format!("{run} --json {DEADLINES}")));
        assert!(!lines.is_empty(), "{run}");
        lines
    });
    let lines = Vec::from_iter(BTreeSet::from_iter(advice.concat()));
    in_parallel(&lines, |line| assert_runs(line).status);
}

#[test]
fn advice_repeats_what_failed_and_differs_from_what_ran() {
    let runs = [
        "cmd model:cx4lx QUERY_MKEY --input 02010000,00000000,00000099",
        "cmd model:cx3 NOP --repeat 9 --fault cmd-fail=NOP@7:1",
        "cmd model:cx4lx 0xfff --force",
        "mkey fastreg model:cx4 --fault umr-error=500",
        "mkey fastreg model:cx6dx --cycles 300 --fence small --fault umr-error=500",
        "mkey fill model:cx4lx --max 99 --kind cache --size 1M --fault cmd-fail=DESTROY_MKEY@90:1",
        "mkey fill model:sinai --profile mpt=512 --fault cmd-fail=HW2SW_MPT@400:1",
        "irq model:cx4lx --vectors 3,5 --count 2 --fault cmd-hang=NOP@4",
        "info model:cx3 --fault gone=QUERY_DEV_CAP",
    ];
    in_parallel(&runs, |arguments| {
        let first = hcadiag(&format!("{arguments} --json {DEADLINES}"));
        let lines = advised(&first);
        assert!(!lines.is_empty(), "{arguments}");
        for line in lines {
            let again = assert_runs(&line);
            assert_eq!(again.codes(), first.codes(), "{line}");
            let is_the_same = again.json()["run"]["arguments"] == first.json()["run"]["arguments"];
            let is_after_power_cycle = arguments.contains("gone");
            assert!(!is_the_same || line.contains("--trace") || is_after_power_cycle, "{line}");
        }
    });
}

#[test]
fn what_has_just_run_is_not_advised() {
    let strong = hcadiag("mkey fastreg model:cx4 --fault umr-error=500 --json");
    assert_eq!(strong.json()["fastreg"]["fence"], "strong");
    assert!(!strong.stdout.contains("--fence"), "{}", strong.stdout);
    let alone = "mkey fill model:cx4lx --max 99 --depth 1 --fault cmd-fail=CREATE_MKEY@9:8 --json";
    assert!(advised(&hcadiag(alone)).iter().all(|line| line.contains("--trace")));
    let all_vectors =
        hcadiag(&format!("irq model:cx6dx-vf --count 1 --fault irq-drop=1 --json {DEADLINES}"));
    assert!(advised(&all_vectors).iter().all(|line| line.contains("--cpus")));
}

#[test]
fn a_report_records_what_was_asked_and_advice_keeps_it() {
    let keys = "--kind cache --size 1MiB";
    let churn =
        hcadiag(&format!("mkey churn model:cx4lx {keys} --cycles 5000 --fault mkey-leak=1 --json"));
    let asked = format!("--fault mkey-leak=1 {keys} --cycles 5000");
    assert_eq!(churn.json()["run"]["arguments"], Value::from_iter(asked.split(' ')));
    let fill = hcadiag(&format!("mkey fill model:cx4lx {keys} --fault mkey-limit=9 --json"));
    for lines in [advised(&churn), advised(&fill)] {
        assert!(lines[0].starts_with("hcadiag mkey churn") && lines[0].contains(keys), "{lines:?}");
    }
}

#[test]
fn a_card_files_path_is_quoted_for_the_shell() {
    let folder = tempfile::tempdir().unwrap();
    let card = folder.path().join("Ann's card.toml");
    let mut export = command("info model:cx3 --export-card");
    assert!(export.arg(&card).output().unwrap().status.success());
    let mut check = command("check --json --fault cmd-fail=SW2HW_MPT:3");
    let run = check.arg(format!("model:{}", card.display())).output().unwrap();
    let [line] = &advised(&run.into())[..] else { panic!("one command is advised") };
    assert_runs(line);
}

#[test]
fn advice_on_a_model_repeats_its_faults_and_so_shows_the_same() {
    let faults = "--fault cmd-fail=SW2HW_MPT:3 --fault msix-drop";
    let first = hcadiag(&format!("check model:cx3 {faults} --json {DEADLINES}"));
    let lines = advised(&first);
    assert!(lines.iter().all(|line| line.contains(&format!("model:cx3 {faults}"))), "{lines:?}");
    let check = lines.iter().find(|line| line.starts_with("hcadiag check")).unwrap();
    let again = assert_runs(check);
    assert_eq!((again.status, again.codes()), (1, first.codes()));
}
