//! `snapshot` on models, and its archives.

use std::io::Write;

use serde_json::Value;

use crate::folder::Folder;
use crate::support::{all_cards, hcadiag, in_parallel};

fn fact(report: &Value, name: &str) -> Value {
    let facts = report["snapshot"]["facts"].as_array().unwrap();
    facts.iter().find(|it| it["name"] == name).map_or(Value::Null, |it| it["value"].clone())
}

#[test]
fn a_sound_card_gives_no_finding() {
    in_parallel(&all_cards(), |card| {
        let run = hcadiag(&format!("snapshot model:{card} --json"));
        assert_eq!((run.status, run.codes()), (0, vec![]), "{}", run.stdout);
    });
}

#[test]
fn it_names_the_cause_and_its_archive_gives_the_same() {
    let cases = [
        ("cx4lx", "fw-fatal=INIT_HCA", "fw.fatal"),
        ("cx6dx", "fw-reset-request=NOP --gateway", "fw.fatal"),
        ("cx4lx", "fw-stale", "fw.fatal"),
        ("cx4lx", "fw-stall", "fw.stalled"),
        ("cx4", "init-stuck", "fw.stuck-initializing"),
        ("cx4lx", "gone=INIT_HCA --gateway", "pci.device-gone"),
        ("cx3", "gone=INIT_HCA", "pci.device-gone"),
        ("cx3", "fw-fatal=INIT_HCA", "fw.fatal"),
        ("sinai", "fw-fatal=INIT_HCA", "fw.fatal"),
    ];
    in_parallel(&cases, |(card, fault, code)| {
        let folder = Folder::new();
        let taken =
            folder.run(&format!("snapshot model:{card} --fault {fault} --output s.tar.gz --json"));
        assert_eq!(
            (taken.status, taken.codes()),
            (1, vec![code.to_string()]),
            "{fault}: {}",
            taken.stdout
        );
        let explained = folder.run("explain s.tar.gz --json");
        assert_eq!(
            (explained.status, &explained.json()["findings"]),
            (1, &taken.json()["findings"])
        );
    });
}

#[test]
fn the_gateway_is_used_only_when_it_is_allowed_and_needs_no_command_queue() {
    let [without, with] = ["", "--gateway"]
        .map(|flag| hcadiag(&format!("snapshot model:cx4lx --fault dma-dead {flag} --json -vv")));
    assert!(!without.stderr.contains("gateway write") && with.stderr.contains("gateway write"));
    assert_eq!(fact(&without.json(), "chip"), Value::Null);
    assert_eq!(
        [fact(&with.json(), "chip"), fact(&with.json(), "temperature")],
        ["0x20b", "45.5 °C"]
    );
}

#[test]
fn the_archive_has_plain_files_that_tar_can_read() {
    let folder = Folder::new();
    let run = folder.run("snapshot model:cx4lx --gateway --output s.tar.gz");
    assert!(run.stdout.contains("names this host"), "{}", run.stdout);
    let tar = |arguments: &str| {
        std::process::Command::new("tar")
            .args(arguments.split(' '))
            .current_dir(&folder.0)
            .status()
            .unwrap()
    };
    assert!(tar("xf s.tar.gz").success());
    assert!(folder.read("hcadiag-snapshot/report.html").contains("health counter"));
    // Of each 64 KiB the model has 32 words, each the complement of its address.
    let dump = folder.read("hcadiag-snapshot/crdump.txt");
    assert_eq!((dump.lines().count(), dump.lines().nth(32)), (512, Some("0x00010000 0xfffeffff")));
    assert!(tar("czf again.tgz ./hcadiag-snapshot").success());
    assert_eq!(folder.run("explain again.tgz").status, 0);
}

#[test]
fn diff_tells_a_bad_card_from_its_twin_and_not_a_twin_from_itself() {
    let folder = Folder::new();
    for (name, fault) in [("a", ""), ("b", ""), ("bad", "--fault fw-stale")] {
        folder.run(&format!("snapshot model:cx4lx {fault} --gateway --output {name}"));
    }
    assert_eq!(folder.differences("a", "b"), [""; 0]);
    let differences = folder.differences("a", "bad");
    assert!(
        differences.contains(&"snapshot.facts[health counter].value".to_owned()),
        "{differences:?}"
    );
}

/// One entry, whose header is written as it is given.
fn archive(name: &str, kind: tar::EntryType, size: u64, content: &[u8]) -> Vec<u8> {
    let mut header = tar::Header::new_ustar();
    header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
    header.set_entry_type(kind);
    header.set_size(size);
    header.set_cksum();
    let mut packer = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    packer
        .write_all(&[header.as_bytes(), content, &[0; 2048][content.len() % 512..]].concat())
        .unwrap();
    packer.finish().unwrap()
}

#[test]
fn an_archive_that_is_cut_too_large_or_leads_elsewhere_is_refused() {
    use tar::EntryType::{Regular, Symlink};
    let folder = Folder::new();
    folder.run("snapshot model:cx4lx --gateway --output good");
    let good = std::fs::read(folder.0.path().join("good")).unwrap();
    let manifest = |text: &str| {
        archive("hcadiag-snapshot/manifest.json", Regular, text.len() as u64, text.as_bytes())
    };
    let cases = [
        (good[..good.len() / 2].to_vec(), "cut short"),
        (good[..good.len() - 3].to_vec(), "cut short"),
        (archive("hcadiag-snapshot/kernel.log", Regular, 1 << 32, b""), "at most"),
        (archive("../escaped", Regular, 1, b"x"), "leads out"),
        (archive("/tmp/escaped", Regular, 1, b"x"), "leads out"),
        (archive("hcadiag-snapshot/kernel.log", Symlink, 0, b""), "is a link"),
        (archive("dmesg.txt", Regular, 1, b"x"), "no snapshot"),
        (manifest(r#"{"version": 2}"#), "version 2"),
        (manifest(r#"{"version": 1}"#), "damaged"),
    ];
    for (bytes, words) in cases {
        folder.save("bad", bytes);
        for run in [folder.run("explain bad"), folder.run("diff good bad")] {
            assert!(run.status == 2 && run.stderr.contains(words), "{words}: {}", run.stderr);
        }
    }
    assert_eq!(std::fs::read_dir(&folder.0).unwrap().count(), 2);
}
