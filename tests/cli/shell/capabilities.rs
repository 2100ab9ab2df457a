//! `cap` and `--cap`.

use serde_json::Value;

use super::fed;
use crate::support::hcadiag;

fn capability(report: &Value, name: &str) -> Value {
    let all = report["capabilities"].as_array().unwrap();
    all.iter().find(|it| it["name"] == name).unwrap().clone()
}

/// The recorded card asked for 12,868 init pages once Linux had set log_max_qp to 17.
#[test]
fn more_qps_are_granted_and_cost_more_init_pages() {
    let [usual, raised] = ["", "--cap LOG_MAX_QP=17"]
        .map(|option| hcadiag(&format!("info model:cx4lx-recorded {option} --json")).json());
    let granted = capability(&raised, "log_max_qp");
    assert_eq!((&granted["asked"], &granted["current"]), (&17.into(), &17.into()));
    assert_eq!(raised["pages"]["init"], 12_868);
    assert!(usual["pages"]["init"].as_u64().unwrap() < 12_868);
    let script = "cap log_max_qp=17\nup\nQUERY_HCA_CAP op_mod=1 expect log_max_qp=17\npages expect init=12868";
    assert_eq!(fed("shell model:cx4lx-recorded", script).status, 0);
}

#[test]
fn a_value_above_the_maximum_is_sent_only_by_force() {
    let refused = hcadiag("check model:cx4lx --cap log_max_qp=30 --json -v");
    assert_eq!(refused.codes(), ["cap.above-maximum"]);
    assert!(!refused.stderr.contains("SET_HCA_CAP"), "{}", refused.stderr);
    let forced = hcadiag("check model:cx4lx --cap log_max_qp=30 --force --json -v");
    assert!(forced.stderr.contains("SET_HCA_CAP"));
    assert_eq!(forced.codes(), ["user.interfered"], "{}", forced.stdout);
}

#[test]
fn a_request_that_cannot_be_meant_is_a_usage_error() {
    for (arguments, words) in [
        ("model:cx4lx --cap log_max_pq=3", "the nearest is"),
        ("model:cx4lx --cap log_max_qp=32", "5 bits"),
        ("model:cx4lx --cap log_max_qp", "NAME=VALUE"),
        ("model:cx4lx --cap cmdif_checksum=3", "--force"),
        ("model:cx3 --cap log_max_qp=3", "mlx5"),
    ] {
        let run = hcadiag(&format!("check {arguments}"));
        assert!(run.status == 2 && run.stderr.contains(words), "{arguments}: {}", run.stderr);
    }
}

#[test]
fn a_scenario_asks_for_one() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let step = "run = 'info'\ncap = 'log_max_qp=16'\nexpect = { capabilities.log_max_qp = 16 }";
    std::fs::write(&file, format!("version = 1\n[[step]]\n{step}")).unwrap();
    let run = hcadiag(&format!("run {} model:cx4lx", file.path().display()));
    assert_eq!(run.status, 0, "{}{}", run.stdout, run.stderr);
}
