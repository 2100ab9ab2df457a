//! `run --jobs`, and long runs on slow cards.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;

use crate::folder::Folder;
use crate::support::{Run, column, command, in_parallel};
use crate::variant::card_file;

const CARDS: &str = "model:cx3 model:cx4lx model:sinai model:cx4lx";

/// Sends SIGTERM once `is_time` has said so of a line of standard error.
fn signalled(folder: &Folder, arguments: &str, mut is_time: impl FnMut(&str) -> bool) -> Run {
    let mut command = command(&format!("{arguments} --json"));
    let mut child = command
        .current_dir(&folder.0)
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let mut log = BufReader::new(child.stderr.take().unwrap()).lines().map(Result::unwrap);
    assert!(log.any(|line| is_time(&line)), "{arguments}");
    kill_process(Pid::from_child(&child), Signal::TERM).unwrap();
    let rest = std::thread::spawn(move || log.count());
    let run = Run::from(child.wait_with_output().unwrap());
    rest.join().unwrap();
    assert_eq!((run.status, run.codes()), (143, vec![]), "{}", run.stdout);
    run
}

#[test]
fn side_by_side_the_result_and_the_trace_are_those_of_taking_turns() {
    let folder = Folder::new();
    folder
        .save("s.toml", "version = 1\nrepeat = 2\n[[step]]\nrun = 'check'\n[[step]]\nrun = 'info'");
    for jobs in [1, 3] {
        let report = folder.store(
            &format!("{jobs}.json"),
            &format!("run s.toml {CARDS} -j {jobs} --trace {jobs}.jsonl"),
        );
        assert_eq!(column(&report["devices"], "address"), json!(Vec::from_iter(CARDS.split(' '))));
    }
    assert_eq!(folder.differences("1.json", "3.json"), [""; 0]);
    assert_eq!(folder.differences("1.jsonl", "3.jsonl"), [""; 0]);
    assert_eq!(folder.names("."), ["1.json", "1.jsonl", "3.json", "3.jsonl", "s.toml"]);
}

#[test]
fn the_default_budget_is_shared_and_a_given_one_is_each_cards_own() {
    let folder = Folder::new();
    folder.save("s.toml", "version = 1\n[[step]]\nrun = 'info'");
    let budget = |options: &str| {
        let report = folder.store("r", &format!("run s.toml {CARDS} {options}"));
        let detail = report["runs"][3]["steps"][0]["detail"].as_str().unwrap().to_owned();
        let words = Vec::from_iter(detail.split_once("up to ").unwrap().1.split(' '));
        words[0].parse::<f64>().unwrap() * if words[1] == "GiB" { 1024.0 } else { 1.0 }
    };
    // What is available moves as other tests run.
    let shares = budget("") / budget("--jobs 100");
    assert!((3.0..5.0).contains(&shares), "{shares}");
    assert_eq!(budget("--jobs 4 --memory 100MiB"), 100.0);
}

#[test]
fn a_hung_card_holds_up_no_other_and_a_signal_tears_all_down() {
    let folder = Folder::new();
    let hung =
        "[[step]]\nrun = 'check'\nfamilies = 'mlx5'\ntimeout = '1h'\nfaults = 'cmd-hang=NOP'";
    let endless = "[[step]]\nrun = 'check'\n[[step]]\nrun = 'mkey churn'\nduration = '1h'";
    folder.save("s.toml", format!("version = 1\n{hung}\n{endless}"));
    let mut awaited =
        vec!["model:cx4lx: step init-hca", "model:sinai: step prepare", "model:cx3: step prepare"];
    let run =
        signalled(&folder, "run s.toml model:cx4lx model:sinai model:cx3 --jobs 3 -v", |line| {
            awaited.retain(|words| !line.contains(words));
            awaited.is_empty()
        });
    let report = run.json();
    let statuses = Vec::from_iter(report["runs"].as_array().unwrap().iter().map(|run| {
        let last = run["steps"].as_array().unwrap().last().unwrap();
        assert_eq!((&last["name"], &last["status"]), (&"release".into(), &"passed".into()));
        run["verdict"]["exit_status"].as_u64().unwrap()
    }));
    assert_eq!(statuses, [143, 0, 143, 0, 143]);
}

#[test]
fn a_long_fill_says_so_early_and_after_a_signal_leaves_the_rest_to_the_reset() {
    in_parallel(
        &[("cx4lx", "DESTROY_MKEY"), ("sinai", "HW2SW_MPT"), ("cx3", "HW2SW_MPT")],
        |(card, destroy)| {
            let folder = Folder::new();
            folder.save(
                "slow.toml",
                card_file(
                    card,
                    &[("timing.latency_us", 2000.into()), ("timing.parallelism", 1.into())],
                ),
            );
            let arguments = format!("mkey fill model:slow.toml --fault cmd-late={destroy}:600ms");
            let report = signalled(&folder, &arguments, |line| {
                line.contains("will be long") && line.contains("--duration")
            })
            .json();
            let [created, destroyed, left] = ["created", "destroyed", "left_to_reset"]
                .map(|key| report["mkey"][key].as_u64().unwrap());
            assert!(destroyed > 0 && left > 0 && created == destroyed + left, "{}", report["mkey"]);
            assert!(
                report["verdict"]["caveats"][0]
                    .as_str()
                    .unwrap()
                    .contains(&format!("left {left} keys to teardown"))
            );
        },
    );
}
