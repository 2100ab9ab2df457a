//! Every subcommand's JSON is held to the schema: `Run::json` does it, for each document it reads.

use std::collections::BTreeSet;

use serde_json::json;

use crate::support::{SCHEMA, command, hcadiag};

/// These print no report.
const GENERATORS: [&str; 4] = ["schema", "completions", "man", "help"];

#[test]
fn every_subcommand_prints_a_valid_document() {
    // No host has this address, so no device is touched.
    let absent = "ffff:ff:1f.7";
    let runs = [
        "check model:sinai --fault irq-swap=0:1 --irq-timeout 50ms".to_owned(),
        format!("check {absent}"),
        "info model:cx6dx".to_owned(),
        "irq model:cx3 --vectors 0,999 --cpus 0 --count 2".to_owned(),
        "mkey fill model:cx4 --fault mkey-limit=2000".to_owned(),
        "mkey churn model:tavor --cycles 9".to_owned(),
        "mkey fastreg model:cx4 --fault umr-error=3".to_owned(),
        "dma model:tavor --fault dma-bits=36".to_owned(),
        "icm model:cx1".to_owned(),
        "cmd model:cx4lx QUERY_ADAPTER".to_owned(),
        "shell model:cx3 ../../../examples/mkey-by-hand-mlx4.hca".to_owned(),
        "run scenario.toml model:cx4".to_owned(),
        "trace check.jsonl".to_owned(),
        "diff check.jsonl check.jsonl".to_owned(),
        "report check.json check.json --unreachable far".to_owned(),
        "explain check.json".to_owned(),
        "snapshot model:cx4lx --gateway".to_owned(),
        "reg model:cx4lx MTMP".to_owned(),
        "list".to_owned(),
        format!("doctor {absent}"),
        format!("bind {absent}"),
        format!("release {absent}"),
        "model list".to_owned(),
    ];
    for arguments in &runs {
        let output = command(&format!("{arguments} --json"))
            .current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/stored/v1"))
            .output();
        assert_eq!(crate::support::Run::from(output.unwrap()).json()["schema"], 1, "{arguments}");
    }
    let help = hcadiag("--help").stdout;
    let listed = help
        .lines()
        .skip_while(|line| *line != "Commands:")
        .skip(1)
        .map_while(|line| line.split_whitespace().next());
    let covered =
        runs.iter().map(|arguments| arguments.split(' ').next().unwrap()).chain(GENERATORS);
    assert_eq!(listed.collect::<BTreeSet<_>>(), covered.collect());
}

#[test]
fn the_schema_refuses_a_wrong_document() {
    let good = hcadiag("check model:cx4lx --json").json();
    for (pointer, wrong) in [
        ("/steps/0/status", json!("fine")),
        ("/irq/vectors/0/sent", json!("5")),
        ("/findings", json!(null)),
    ] {
        let mut bad = good.clone();
        *bad.pointer_mut(pointer).unwrap() = wrong;
        assert!(!SCHEMA.is_valid(&bad), "{pointer}");
    }
}
