//! Capabilities in `info`, `diff` and scenarios.

use serde_json::Value;

use crate::folder::Folder;
use crate::support::hcadiag;
use crate::variant::Variant;

fn names(report: &Value) -> Vec<&str> {
    let listed = report["capabilities"].as_array().unwrap();
    listed.iter().map(|capability| capability["name"].as_str().unwrap()).collect()
}

/// The rows of the table, with single spaces.
fn rows(arguments: &str) -> Vec<String> {
    let text = hcadiag(arguments).stdout;
    let table = text.lines().skip_while(|line| *line != "Capabilities").skip(2);
    let row = |line: &str| Vec::from_iter(line.split_whitespace()).join(" ");
    table.take_while(|line| !line.is_empty()).map(row).collect()
}

#[test]
fn the_text_shows_the_nonzero_ones_and_verbose_text_and_json_all() {
    let report = hcadiag("info model:cx4lx-recorded --json").json();
    let (all, short) = (names(&report), rows("info model:cx4lx-recorded"));
    // The first and the last named member of `mlx5_ifc_cmd_hca_cap_bits`.
    assert_eq!(all.first(), Some(&"page_request_disable"));
    assert_eq!(all.last(), Some(&"match_definer_format_supported"));

    let verbose = rows("info model:cx4lx-recorded -v");
    assert_eq!(Vec::from_iter(verbose.iter().filter_map(|row| row.split(' ').next())), all);
    let (zero, mut nonzero): (Vec<_>, _) = verbose.into_iter().partition(|it| it.ends_with(" 0 0"));
    nonzero.push(format!("and {} at zero (-v shows all)", zero.len()));
    assert_eq!(short, nonzero);
    // As recorded: off, but a driver may turn it on.
    assert!(short.contains(&"cmdif_checksum 0 3".to_owned()), "{short:?}");
}

#[test]
fn a_capability_that_an_older_result_lacks_is_no_difference() {
    let folder = Folder::new();
    let mut older = folder.run("info model:cx6dx --json").json();
    let known = ["log_max_qp", "log_max_mkey"].map(Value::from);
    older["capabilities"].as_array_mut().unwrap().retain(|it| known.contains(&it["name"]));
    folder.save("older", older.to_string());
    folder.save("same", folder.run("info model:cx6dx --json").stdout);
    for (files, side) in [("older same", "A"), ("same older", "B")] {
        let run = folder.run(&format!("diff {files}"));
        assert_eq!(run.status, 0, "{}", run.stdout);
        assert!(run.stdout.contains(&format!("{side} is from a release that names fewer")));
    }
    assert!(!folder.run("diff same same").stdout.contains("names fewer"));

    let changed = |name| Variant::with_capability("cx6dx", name, 20).run("info").stdout;
    folder.save("keys", changed("log_max_mkey"));
    folder.save("queues", changed("log_max_rq"));
    for (a, b, name) in [("older", "keys", "log_max_mkey"), ("same", "queues", "log_max_rq")] {
        let expected = ["current", "maximum"].map(|value| format!("capabilities[{name}].{value}"));
        assert_eq!(folder.differences(a, b), expected);
    }
}

#[test]
fn what_another_family_or_a_failed_run_lacks_is_a_difference() {
    let folder = Folder::new();
    folder.save("whole", folder.run("info model:cx3 --json").stdout);
    for other in ["model:sinai", "model:cx4lx", "model:cx3 --fault cmd-fail=QUERY_FW:3"] {
        folder.save("other", folder.run(&format!("info {other} --json")).stdout);
        let diff = folder.run("diff whole other --json").json();
        let is_lacking = |row: &Value| {
            row["name"].as_str().unwrap().starts_with("capabilities[") && row["b"].is_null()
        };
        assert!(diff["diff"]["rows"].as_array().unwrap().iter().any(is_lacking), "{other}");
    }
}

/// INIT_HCA has a token of the same name, which is not compared.
#[test]
fn traces_differ_in_the_capability_sw_owner_id() {
    let folder = Folder::new();
    let card = hcadiag_model::Card::load("cx6dx").unwrap().to_toml().unwrap();
    folder.save("without.toml", card.replace("sw_owner_id = 1", "sw_owner_id = 0"));
    folder.run("info model:cx6dx --trace a");
    folder.run("info model:without.toml --trace b");
    let differences = folder.differences("a", "b");
    let is_it = |name: &String| name.ends_with("out.cmd_hca_cap.sw_owner_id");
    assert!(differences.iter().any(is_it), "{differences:?}");
}

#[test]
fn a_scenario_may_expect_each_that_info_lists() {
    let folder = Folder::new();
    for card in ["cx6dx", "cx3", "sinai"] {
        let report = folder.run(&format!("info model:{card} --json")).json();
        let mut scenario = "version = 1\n[[step]]\nrun = 'info'\n".to_owned();
        for (name, listed) in names(&report).iter().zip(report["capabilities"].as_array().unwrap())
        {
            scenario += &format!("expect.capabilities.{name} = {}\n", listed["current"]);
        }
        folder.save("all.toml", scenario);
        let run = folder.run(&format!("run all.toml model:{card}"));
        assert_eq!(run.status, 0, "{card}\n{}{}", run.stdout, run.stderr);
    }
}
