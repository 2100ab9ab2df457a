//! The commands that findings advise run as they are printed.

use std::collections::BTreeSet;
use std::process::{Command, Stdio};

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
    let deadlines = if line.contains("--fault") { DEADLINES } else { "" };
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
