//! The statistics of a soak, and the traces of its failing rounds.

use serde_json::{Value, json};

use crate::folder::Folder;
use crate::support::{Run, column, in_parallel};

fn soak(folder: &Folder, body: &str, arguments: &str) -> Run {
    folder.save("s.toml", format!("version = 1\n{body}"));
    folder.run(&format!("run s.toml {arguments}"))
}

fn statistics(run: &Run) -> Value {
    run.json()["runs"][0]["soak"].clone()
}

fn named<'a>(list: &'a Value, name: &str) -> &'a Value {
    list.as_array().unwrap().iter().find(|it| it["name"] == name).unwrap()
}

#[test]
fn a_thousand_rounds_name_exactly_those_that_failed_and_keep_their_traces() {
    let folder = Folder::new();
    let faults = "--fault every=97:cmd-fail=INIT_HCA:1 --fault every=250:dma-stray";
    let body = "repeat = 1000\nkeep_going = true\n[[step]]\nrun = 'check'\nuntil = 'init-hca'";
    let run = soak(
        &folder,
        body,
        &format!("model:cx4lx {faults} --trace-on-failure t --json --html page"),
    );
    let [refused, stray] = [97, 250].map(|period| Vec::from_iter((period..=1000).step_by(period)));
    let found = statistics(&run);
    let wanted = json!([
        { "code": "cmd.failed", "count": 10, "rounds": refused },
        { "code": "dma.stray-write", "count": 4, "rounds": stray },
    ]);
    assert_eq!((run.status, &found["failures"]), (1, &wanted));

    let mut files = Vec::from_iter(
        refused.iter().chain(&stray).map(|it| format!("1-cx4lx-step1-round{it}.jsonl")),
    );
    files.sort();
    assert_eq!(folder.names("t"), files);
    for kept in found["traces"].as_array().unwrap() {
        let file = kept["file"].as_str().unwrap();
        let code = if kept["round"].as_u64().unwrap() % 97 == 0 {
            "cmd.failed"
        } else {
            "dma.stray-write"
        };
        assert_eq!(folder.events(file, "finding")[0]["code"], code);
        assert_eq!((folder.events(file, "start").len(), folder.events(file, "end").len()), (1, 1));
    }

    let (step, command) =
        (named(&found["steps"], "init-hca"), named(&found["commands"], "INIT_HCA"));
    assert_eq!((&step["count"], &command["count"]), (&990.into(), &1000.into()));
    let figures =
        ["min_us", "p50_us", "p99_us", "max_us"].map(|key| command[key].as_f64().unwrap());
    assert!(
        figures.is_sorted() && figures[0] > 0.0 && command["drift"]["first_us"].is_f64(),
        "{command}"
    );
    let page = folder.read("page");
    assert!(
        page.contains("250, 500, 750, 1000") && page.contains("<polyline") && !page.contains("NaN")
    );
    folder.save("r.json", &run.stdout);
    let text = folder.run("report r.json").stdout;
    assert!(text.contains("rounds 97, 194, 291,") && text.contains("drift"), "{text}");
}

#[test]
fn every_family_counts_its_rounds_and_only_so_many_traces_are_kept() {
    in_parallel(
        &[("cx4", "INIT_HCA"), ("sinai", "INIT_HCA"), ("tavor", "NOP"), ("cx3", "SW2HW_MPT")],
        |(card, opcode)| {
            let (folder, body) =
                (Folder::new(), "keep_going = true\n[[step]]\nrun = 'check'\nrepeat = 9");
            let options = "--trace-on-failure t --max-traces 2 --trace all --json";
            let found = statistics(&soak(
                &folder,
                body,
                &format!("model:{card} --fault every=3:cmd-fail={opcode}:1 {options}"),
            ));
            assert_eq!(found["failures"][0]["rounds"], json!([3, 6, 9]), "{card}");
            assert_eq!(
                (column(&found["traces"], "round"), folder.names("t").len()),
                (json!([3, 6]), 2)
            );
            assert_eq!(folder.events("all", "start").len(), 9);
        },
    );
}

#[test]
fn a_scenario_can_expect_the_statistics() {
    let late = "--fault every=10:cmd-late=INIT_HCA:30ms";
    let refused = "--fault every=10:cmd-fail=INIT_HCA:1";
    let cases = [
        ("commands.INIT_HCA = { min.max = '29ms', max.min = '29ms' }", late, None),
        (
            "steps.init-hca.max = { max = '29ms' }",
            late,
            Some("steps.init_hca.max to be at most 29 ms"),
        ),
        ("commands.init_hca.p99 = { max = '29ms' }", late, Some("commands.init_hca.p99")),
        (
            "commands.INIT_HCA.drift = { max = '100%' }",
            "--fault every=20:cmd-late=INIT_HCA:2s",
            Some("at most 100%"),
        ),
        ("steps.init-hac.p50 = { max = '1h' }", "", Some("the nearest name is init-hca")),
        ("failures = { max = 2 }", refused, None),
        ("failures = { max = 1 }", refused, Some("failures to be at most 1, and got 2")),
        ("failures = 2", "", Some("failures to be 2, and got 0")),
    ];
    in_parallel(&cases, |(expectation, fault, miss)| {
        let body = format!(
            "repeat = 20\n[[step]]\nrun = 'check'\nuntil = 'init-hca'\n[step.expect]\n{expectation}"
        );
        let run = soak(&Folder::new(), &body, &format!("model:cx4lx {fault} --json"));
        let (report, status) = (run.json(), i32::from(miss.is_some()));
        assert_eq!(
            (run.status, &report["runs"][0]["verdict"]["exit_status"]),
            (status, &status.into()),
            "{expectation}\n{}",
            run.stdout
        );
        assert_eq!(report["runs"][0]["scenario_step"]["runs"], 20);
        let missed = report["findings"]
            .as_array()
            .unwrap()
            .iter()
            .find(|it| it["code"] == "scenario.missed");
        assert!(
            missed.map_or(miss.is_none(), |it| it["summary"]
                .as_str()
                .unwrap()
                .contains(miss.unwrap())),
            "{expectation}: {missed:?}"
        );
    });
}

#[test]
fn allowed_failures_never_cover_what_the_host_could_not_do() {
    let body = "repeat = 3\n[[step]]\nrun = 'check'\nexpect.failures = { max = 3 }";
    assert_eq!(soak(&Folder::new(), body, "model:cx4lx --memory 4K").status, 3);
}

#[test]
fn mistakes_are_found_before_the_first_round() {
    let folder = Folder::new();
    folder.save("file", "");
    for (expectation, arguments, words) in [
        ("expect.steps.open.median = { max = '1s' }", "", "median"),
        ("expect.steps.open = {}", "", "expects nothing"),
        ("", "--trace-on-failure file", "cannot make the folder"),
        ("", "--fault every=0:irq-drop", "from 1"),
        ("", "--fault every=2:every=3:irq-drop", "within another"),
        ("", "--fault every=2:irq-dorp", "irq-drop"),
        ("", "--jobs 0", "at least 1"),
    ] {
        let run = soak(
            &folder,
            &format!("[[step]]\nrun = 'check'\n{expectation}"),
            &format!("model:cx4lx {arguments}"),
        );
        assert!(
            run.status == 2 && run.stderr.contains(words),
            "{expectation}{arguments}: {}",
            run.stderr
        );
    }
}

#[test]
fn fill_and_fastreg_end_after_their_duration() {
    let folder = Folder::new();
    let fill = folder
        .store("r", "mkey fill model:cx4lx --duration 200ms --fault cmd-late=CREATE_MKEY:20ms");
    let keys = &fill["mkey"];
    assert_eq!((&keys["stopped_by"], &keys["refilled"]), (&"max".into(), &keys["created"]));
    // 31 slots, each taken for 20 ms, until the end is noticed.
    assert!((1..=31 * 16).contains(&keys["created"].as_u64().unwrap()), "{keys}");
    let fastreg = folder.store("r", "mkey fastreg model:cx4 --duration 1us");
    assert_eq!(
        (&fastreg["verdict"]["exit_status"], &fastreg["fastreg"]["cycles"]),
        (&0.into(), &1.into())
    );
    assert_eq!(fastreg["run"]["arguments"], json!(["--duration", "1µs"]));
}
