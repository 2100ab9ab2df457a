//! `report`.

use serde_json::{Value, json};

use crate::folder::Folder;
use crate::support::{column, in_parallel};
use crate::variant::card_file;

const STORED: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/stored/v1/check.json");
const RUNS: [&str; 11] = [
    "check model:cx3 --fault cmd-fail=INIT_HCA:1",
    "info model:cx6dx",
    "icm model:sinai",
    "irq model:sinai --count 1 --vectors 0-2",
    "dma model:tavor",
    "cmd model:cx4 QUERY_ADAPTER",
    "mkey fill model:cx4lx --max 3000",
    "snapshot model:cx4lx",
    "run s.toml model:cx4lx --fault every=4:cmd-fail=INIT_HCA:1",
    "trace t.jsonl",
    "diff t.jsonl t.jsonl",
];

fn prepared() -> Folder {
    let folder = Folder::new();
    folder.save(
        "s.toml",
        "version = 1\nrepeat = 20\nkeep_going = true\n[[step]]\nrun = 'check'\nuntil = 'init-hca'",
    );
    folder.run("check model:cx4lx --trace t.jsonl --fault cmd-fail=INIT_HCA:1");
    folder
}

#[test]
fn one_result_is_shown_as_its_run_showed_it() {
    in_parallel(&RUNS, |arguments| {
        let folder = prepared();
        let result = folder.store("r.json", &format!("{arguments} --html a.html --junit a.xml"));
        let words = result["run"]["command_line"].as_array().unwrap();
        assert_eq!(words[1..4], Vec::from_iter(format!("{arguments} --html").split(' ').take(3)));
        let shown = folder.run("report r.json --html b.html --junit b.xml");
        assert_eq!(shown.status, result["verdict"]["exit_status"], "{arguments}");
        assert_eq!(folder.read("a.html"), folder.read("b.html"), "{arguments}");
        assert_eq!(folder.read("a.xml"), folder.read("b.xml"), "{arguments}");
    });
}

/// Makes each number as large as its type allows, or zero, and each free text hostile.
fn spoil(value: &mut Value, key: &str, is_large: bool) {
    const KEPT: [&str; 8] =
        ["schema", "command", "status", "severity", "mode", "stopped_by", "iova", "exit_status"];
    const WIDE: [&str; 12] = [
        "_us",
        "bytes",
        "count",
        "created",
        "offset",
        "runs",
        "failures",
        "received",
        "rounds",
        "earlier",
        "unlisted",
        "differences",
    ];
    match value {
        Value::Object(members) => members.iter_mut().for_each(|(key, it)| spoil(it, key, is_large)),
        Value::Array(elements) => elements.iter_mut().for_each(|it| spoil(it, key, is_large)),
        _ if KEPT.contains(&key) => {}
        Value::String(text) => *text = "\x1b[2J<script>\u{0}é".to_owned(),
        Value::Number(_) if !is_large => *value = 0.into(),
        Value::Number(_) if WIDE.iter().any(|end| key.ends_with(end)) => *value = u64::MAX.into(),
        _ => {}
    }
}

#[test]
fn whatever_a_result_holds_stays_text() {
    in_parallel(&RUNS, |arguments| {
        let folder = prepared();
        let result = folder.store("r.json", arguments);
        for is_large in [false, true] {
            let mut spoiled = result.clone();
            spoil(&mut spoiled, "", is_large);
            folder.save("r.json", spoiled.to_string());
            for files in ["r.json", "r.json r.json r.json"] {
                let run = folder.run(&format!("report {files} -v --html page --junit xml"));
                assert!([0, 1, 3].contains(&run.status), "{arguments}: {}", run.stderr);
                let [page, xml] = ["page", "xml"].map(|name| folder.read(name));
                assert!(
                    ![&run.stdout, &page, &xml].iter().any(|it| it.contains(['\x1b', '\0'])),
                    "{arguments}"
                );
                assert!(!page.contains("<script") && !xml.contains("<script"), "{arguments}");
            }
        }
    });
}

#[test]
fn a_result_reads_as_people_save_it_and_anything_else_is_named() {
    let (folder, text) = (Folder::new(), std::fs::read_to_string(STORED).unwrap());
    let utf16 = Vec::from_iter(format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes));
    for bytes in
        [text.clone().into(), format!("\u{feff}{}", text.replace('\n', "\r\n")).into(), utf16]
    {
        folder.save("r.json", bytes);
        assert_eq!(folder.run("report r.json --json").codes(), ["irq.not-delivered"]);
    }
    for (content, words) in [
        (text[..text.len() / 2].to_owned(), "not the whole output"),
        (String::new(), "not the whole output"),
        (text.replace("\"schema\": 1", "\"schema\": 2"), "its schema is 2"),
        (" ".repeat((64 << 20) + 1), "larger than 64 MiB"),
    ] {
        folder.save("bad.json", content);
        let run = folder.run("report r.json bad.json");
        assert!(
            run.status == 2 && run.stderr.contains("bad.json") && run.stderr.contains(words),
            "{}",
            run.stderr
        );
    }
}

#[test]
fn many_results_are_one_table_of_cards_worst_first() {
    let folder = prepared();
    let numbers = [("pci.part_number", "MCX4121A".into()), ("pci.serial_number", "MT42".into())];
    folder.save("card.toml", card_file("cx4lx", &numbers));
    folder.store("sound", "run s.toml model:cx4lx model:cx4lx model:sinai");
    folder.store(
        "flaky",
        "run s.toml model:card.toml --fault every=7:cmd-fail=INIT_HCA:1 --fault every=9:dma-stray",
    );
    folder.store("short", "check model:cx4lx --memory 4K");
    let run =
        folder.run("report sound short flaky --unreachable far --json --junit xml --html page");
    let cards = &run.json()["fleet"];
    assert_eq!(
        (run.status, run.codes()),
        (1, vec!["fleet.failed".into(), "fleet.untested".into()])
    );
    assert_eq!(
        column(cards, "verdict"),
        json!(["failed", "unreachable", "unable", "passed", "passed", "passed"])
    );
    assert_eq!(cards[0]["findings"], json!(["cmd.failed", "dma.stray-write"]));
    assert_eq!(
        (&cards[0]["device"]["serial_number"], &cards[1]["host"]),
        (&"MT42".into(), &"far".into())
    );
    assert!(
        folder.read("page").contains("<td>MT42</td>")
            && folder.read("xml").contains("model:card.toml (flaky)")
    );
    for (arguments, status) in
        [("sound --cards", 0), ("sound short", 3), ("sound --missing near", 3)]
    {
        assert_eq!(folder.run(&format!("report {arguments}")).status, status, "{arguments}");
    }
}

#[test]
fn the_card_that_differs_from_its_peers_is_named() {
    let cases = [
        (
            Some(("mlx5.capabilities.general.log_max_cq", 20)),
            "capability log_max_cq is 20, and 24 on 2 of 3",
        ),
        (Some(("pci.link.width", 4)), "link is 8 GT/s x4, and 8 GT/s x8 on 2 of 3"),
        (
            None,
            "mkey fill: mkey.per_second is 100 a second, and 5000 a second on the middle one of 3",
        ),
    ];
    in_parallel(&cases, |(change, words)| {
        let folder = Folder::new();
        folder.save(
            "odd.toml",
            card_file("cx4lx", &Vec::from_iter(change.map(|(key, value)| (key, value.into())))),
        );
        for (name, card) in
            [("a", "cx4lx"), ("odd", "odd.toml"), ("b", "cx4lx"), ("other", "cx6dx")]
        {
            let mut result = folder.store(name, &format!("mkey fill model:{card} --max 100"));
            result["mkey"]["per_second"] =
                json!(if name == "odd" && change.is_none() { 100 } else { 5000 });
            result["mkey"]["latency"]["p50_us"] = json!(6200);
            folder.save(name, result.to_string());
        }
        let run = folder.run("report a odd b other --json");
        let finding = &run.json()["findings"][0];
        assert_eq!((run.status, run.codes()), (0, vec!["fleet.odd-card".into()]));
        assert!(
            finding["summary"].as_str().unwrap().contains("(odd)")
                && finding["evidence"][0] == *words,
            "{finding}"
        );
        assert_eq!(folder.run("report a odd other --json").codes(), [""; 0]);
    });
}
