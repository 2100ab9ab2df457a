//! Snapshots of a host in a temporary directory, and of files as the kernel gives them.

use std::sync::Arc;

use serde_json::json;

use super::*;
use crate::results::{Report, Severity};
use crate::sources::host::Rebind;
use crate::sources::host::reports::save_and_bind;
use crate::sources::host::testing::*;

const LOOK: Look = Look { timeout: Duration::from_secs(30), gateway: false };
const STARTED: &str = "firmware version: 14.29.1016";
const REFUSED: &str = "mlx5_cmd_check:810:(pid 7): CREATE_MKEY(0x200) op_mod(0x0) failed, status limits exceeded(0x8), syndrome (0x59c8a4)";
const STALLED: &str = "poll_health:795:(pid 0): device's health compromised - reached miss count";

fn logged(tree: &Tree, messages: &[&str]) {
    let record = |(nth, text)| format!("3,{nth},{nth}000000,-;mlx5_core {CARD}: {text}\n");
    tree.write("dev/kmsg", &String::from_iter((1..).zip(messages).map(record)));
}

fn snapshot(tree: &Arc<Tree>) -> Snapshot {
    take(&tree.host(), address(CARD), LOOK, &Cancel::default()).unwrap()
}

fn codes(report: &Report) -> Vec<(&str, Severity)> {
    report.findings.iter().map(|it| (it.code.as_str(), it.severity)).collect()
}

#[test]
fn a_failure_from_before_the_drivers_last_start_is_only_a_warning() {
    for (messages, severity) in
        [([STARTED, STALLED], Severity::Error), ([STALLED, STARTED], Severity::Warning)]
    {
        let tree = Tree::new();
        logged(&tree, &messages);
        assert_eq!(codes(&snapshot(&tree).report(None).unwrap()), [("fw.stalled", severity)]);
    }
}

#[test]
fn a_snapshot_that_could_read_nothing_of_firmware_is_no_pass() {
    let report = snapshot(&Tree::new()).report(None).unwrap();
    assert_eq!(report.verdict.exit_status, 3);
    let unread = report.snapshot.unwrap().unread;
    assert!(
        ["debugfs", "kernel-log"].iter().all(|name| unread.iter().any(|it| it.name == *name)),
        "{unread:?}"
    );
}

#[test]
fn a_quiet_log_vouches_only_for_a_card_that_its_driver_has() {
    let tree = Tree::new();
    logged(&tree, &[STARTED]);
    for (driver, status) in [(Some("mlx5_core"), 0), (Some("vfio-pci"), 3), (None, 3)] {
        let mut snapshot = snapshot(&tree);
        snapshot.manifest.device.driver = driver.map(str::to_owned);
        assert_eq!(snapshot.report(None).unwrap().verdict.exit_status, status, "{driver:?}");
    }
}

#[test]
fn what_the_driver_has_got_over_fails_no_card() {
    let refused =
        |status| format!("CREATE_QP(0x500) op_mod(0x0) failed, status {status}, syndrome (0x1)");
    for (status, severity) in [
        ("bad parameter(0x3)", Severity::Note),
        ("internal error(0x1)", Severity::Error),
        ("limits exceeded(0x8)", Severity::Error),
    ] {
        let tree = Tree::new();
        logged(&tree, &[STARTED, &refused(status)]);
        assert_eq!(codes(&snapshot(&tree).report(None).unwrap()), [("cmd.failed", severity)]);
    }
    let tree = Tree::new();
    let lines =
        ["Internal error detected:", "  buf[00]: 001805a5", "mlx4_restart_one was ended, ret=0"];
    for (kept, severity) in [(2, Severity::Error), (3, Severity::Warning)] {
        tree.write(
            "dev/kmsg",
            &String::from_iter(lines[..kept].iter().map(|it| format!("mlx4_core {CARD}: {it}\n"))),
        );
        assert_eq!(codes(&snapshot(&tree).report(None).unwrap()), [("fw.fatal", severity)]);
    }
}

/// The names in the dump are those of `health.c`.
#[test]
fn devlink_fails_a_card_unless_that_very_error_is_known_to_be_minor_or_over() {
    let event = [
        "Health issue observed, firmware internal error, severity(6) INFO:",
        "severity 6 (INFO)",
        "synd 0x1: firmware internal error",
    ];
    let dump = "rfr: 0x0\nseverity: 0x6\nsynd: 0x1\next_synd: 0x8f7a\n";
    let minor = "fw.health-event";
    // The syndrome, the log, the stored dump, the recoveries of `fw_fatal`, and the result.
    let cases = [
        (Some(1), &[][..], "", 0, "fw.fatal", 1),
        (Some(1), &event, "", 0, minor, 0),
        (Some(1), &[], dump, 0, minor, 0),
        (Some(7), &event, "", 0, "fw.fatal", 1),
        (Some(7), &[], dump, 0, "fw.fatal", 1),
        (Some(0), &[], "", 0, "driver.health-reporter", 1),
        (None, &[], "", 0, "driver.health-reporter", 1),
        (Some(0), &[], "", 1, "driver.health-reporter", 0),
    ];
    for (syndrome, log, dump, recoveries, code, status) in cases {
        let tree = Tree::new();
        logged(&tree, log);
        let mut snapshot = snapshot(&tree);
        let reporters = json!([
            {"name": "fw", "is_in_error": true, "errors": 1, "recoveries": 0, "has_dump": false, "syndrome": syndrome},
            {"name": "fw_fatal", "is_in_error": false, "errors": recoveries, "recoveries": recoveries, "has_dump": false},
        ]);
        snapshot.files.put_json(devlink::HEALTH, &reporters);
        snapshot.files.put("devlink-dump-fw.txt", dump);
        let segment = json!({
            "fw_rev": 0, "cmdif_rev_fw_sub": 0, "cmdq_addr_l_sz": 0, "initializing": 0, "health": vec![0; 16],
            "health_counter": [0, 0], "watched_ms": 0, "is_driven": true,
        });
        snapshot.files.put_json(
            gateway::FILE,
            &json!({"chip_id": 0x20b, "init_segment": segment, "registers": []}),
        );
        let report = snapshot.report(None).unwrap();
        assert_eq!(
            (codes(&report)[0].0, report.verdict.exit_status),
            (code, status),
            "{report:#?}"
        );
    }
}

#[test]
fn a_source_that_blocks_is_given_up_and_holds_up_no_other() {
    let tree = Tree::new();
    logged(&tree, &[STALLED]);
    rustix::fs::mkfifoat(rustix::fs::CWD, tree.path(&of(CARD, "vpd")), rustix::fs::Mode::RWXU)
        .unwrap();
    let look = Look { timeout: Duration::from_secs(3), ..LOOK };
    let report =
        take(&tree.host(), address(CARD), look, &Cancel::default()).unwrap().report(None).unwrap();
    assert_eq!(codes(&report), [("fw.stalled", Severity::Error)]);
    let unread = report.snapshot.unwrap().unread;
    assert!(
        unread.iter().any(|it| it.name == "vpd" && it.reason.contains("no answer within 3 s")),
        "{unread:?}"
    );
}

#[test]
fn exhausted_keys_are_laid_to_whoever_holds_most_or_to_nobody() {
    // The live keys, the cache's free keys, each process's regions if they were read, and the words.
    let cases: [(u64, u64, Option<&[u64]>, &str); 9] = [
        (170_000, 900, Some(&[169_000, 3]), "process 100 (app) holds 169000"),
        // A cache below its limit of 500 shows that the refusal is no old one.
        (700, 400, Some(&[300]), "process 100 (app) holds 300"),
        (1_300, 1_000, Some(&[300]), "nobody"),
        (170_000, 900, Some(&[50_000; 3]), "processes hold 150000"),
        (170_000, 169_990, Some(&[5]), "key cache holds 169990"),
        (170_000, 900, Some(&[5]), "169095 are neither"),
        (910, 900, Some(&[5]), "nobody"),
        (7, 0, Some(&[5]), "nobody"),
        (170_000, 900, None, "could not be read"),
    ];
    for (live, cached, regions, words) in cases {
        let tree = Tree::new();
        logged(&tree, &[STARTED, REFUSED]);
        for (file, value) in [
            ("commands/CREATE_MKEY/n", (live + 12).to_string()),
            ("commands/CREATE_MKEY/failed", "2".into()),
            ("commands/CREATE_MKEY/failed_mbox_status", "2".into()),
            ("commands/CREATE_MKEY/last_failed_mbox_status", "8".into()),
            ("commands/CREATE_MKEY/last_failed_syndrome", "0x0059c8a4".into()),
            ("commands/DESTROY_MKEY/n", "10".into()),
            ("mr_cache/2/cur", cached.to_string()),
            ("mr_cache/2/limit", "500".into()),
        ] {
            tree.write(&format!("sys/kernel/debug/mlx5/{CARD}/{file}"), &value);
        }
        let mut snapshot = snapshot(&tree);
        if let Some(regions) = regions {
            let user =
                |(pid, regions)| json!({"pid": pid, "name": "app", "regions": regions, "bytes": 0});
            let (all, users) =
                (regions.iter().sum::<u64>(), Vec::from_iter((100..).zip(regions).map(user)));
            let cut =
                json!({"counts": {"mr": live}, "in_processes": 0, "is_partial": true, "users": []});
            snapshot.files.put_json(rdma::FILE, &cut);
            let summary = snapshot.report(None).unwrap().findings.remove(0).summary;
            assert!(
                summary.contains("could not be read") || summary.contains("cache"),
                "{summary}"
            );
            snapshot.files.put_json(
                rdma::FILE,
                &json!({"counts": {"mr": all}, "in_processes": all, "users": users}),
            );
        }
        let report = snapshot.report(None).unwrap();
        assert_eq!(codes(&report), [("mkey.limit", Severity::Error)], "{report:#?}");
        assert!(
            report.findings[0].summary.contains(words),
            "{words}: {}",
            report.findings[0].summary
        );
        let first_suspect = report.findings[0].suspects.first();
        let doubts_firmware = first_suspect.is_some_and(|it| it.contains("little room"));
        assert_eq!(doubts_firmware, live == 700, "{report:#?}");
    }
}

#[test]
fn doctor_advises_a_snapshot_before_bind_and_bind_saves_one() {
    let tree = Tree::new();
    tree.write("tmp/empty", "");
    let (host, card) = (tree.host(), address(CARD));
    let save = |address| save_if_failed(&host, address, &Cancel::default());
    logged(&tree, &[STARTED]);
    assert!(save(card).is_none());

    logged(&tree, &[STARTED, STALLED]);
    let doctor = before_bind::doctor_on(&host, None);
    assert_eq!(
        codes(&doctor)[..2],
        [("fw.stalled", Severity::Error), ("host.wrong-driver", Severity::Error)]
    );
    assert!(doctor.findings[0].next[0].contains(&format!("hcadiag snapshot {CARD}")));

    let saved = || {
        Vec::from_iter(
            std::fs::read_dir(tree.path("tmp"))
                .unwrap()
                .map(|it| it.unwrap().path())
                .filter(|it| it.extension().is_some()),
        )
    };
    assert!(
        save_and_bind(&host, card, Rebind { dry_run: true, ..Rebind::default() }, &save).passed()
    );
    assert!(saved().is_empty());
    let bound = save_and_bind(&host, card, Rebind::default(), &save);
    assert_eq!((codes(&bound), bound.passed()), (vec![("snapshot.saved", Severity::Note)], true));
    assert!(bound.findings[0].summary.ends_with(saved()[0].to_str().unwrap()));
    let kept =
        archive::unpack(std::fs::File::open(&saved()[0]).unwrap()).unwrap().explain().unwrap();
    assert_eq!(
        (codes(&kept), kept.device.clone().unwrap().driver.unwrap()),
        (vec![("fw.stalled", Severity::Error)], "mlx5_core".into())
    );
}

/// Offsets and bits are those of `struct mlx5_init_seg` and `health.c`.
fn segment_with(words: &[(u32, u32)], files: &mut Files) -> registers::Segment {
    let read = |at| Ok(words.iter().find(|word| word.0 == at).map_or(0, |word| word.1));
    let (limit, cancel) = (LOOK.timeout, &Cancel::default());
    let watch = registers::Watch { limit, is_driven: true, pause: &|_| {}, cancel };
    registers::read_bar(hw_defs::adapters::Family::Mlx5, &read, &watch, files).ok().unwrap();
    files.json(registers::SEGMENT).unwrap().unwrap()
}

#[test]
fn a_minor_event_hides_no_firmware_that_has_stopped() {
    let (notice, error, syndrome) = ((0x238, 0x0d << 24), (0x238, 0x0b << 24), (0x23c, 1 << 16));
    let event = ("fw.health-event", Severity::Note);
    for (words, expected) in [
        (&[notice, syndrome][..], &[("fw.stalled", Severity::Error), event][..]),
        (
            &[notice, syndrome, (0x1fc, 1 << 31)],
            &[("fw.stuck-initializing", Severity::Error), event],
        ),
        (&[error, syndrome], &[("fw.fatal", Severity::Error)]),
    ] {
        let mut snapshot = snapshot(&Tree::new());
        segment_with(words, &mut snapshot.files);
        assert_eq!(codes(&snapshot.report(None).unwrap()), expected);
    }
}

#[test]
fn the_gateway_is_left_to_linux_in_each_state_that_it_dumps() {
    let (request, syndrome) = ((0x238, 1 << 31), (0x23c, 1 << 16));
    let states = [&[request, syndrome][..], &[(0x14, 1 << 8)], &[(0x14, 7 << 8)], &[syndrome], &[]];
    let is_fatal = |words| segment_with(words, &mut Files::default()).is_fatal_to_linux();
    assert_eq!(states.map(is_fatal), [true, true, true, false, false]);
}
