//! `info --export-card`, and `trace --export-card` on our own traces.

use std::fs;
use std::path::Path;

use hcadiag_model::Card;
use hw_defs::Layout;
use hw_defs::mlx5::{cmd_hca_cap, cmd_hca_cap_2, roce_cap};

use crate::support::{Run, all_cards, command, in_parallel};

const GROUPS: [(&str, Layout); 3] = [
    ("general", cmd_hca_cap::LAYOUT),
    ("general_2", cmd_hca_cap_2::LAYOUT),
    ("roce", roce_cap::LAYOUT),
];

fn run_in(folder: &Path, arguments: &str, status: i32) -> Run {
    let run = Run::from(command(arguments).current_dir(folder).output().unwrap());
    assert_eq!(run.status, status, "{arguments}\n{}{}", run.stdout, run.stderr);
    run
}

/// Exports the card, and holds the copy to the original in `info` and in the trace of `check`.
fn round_trip(folder: &Path, original: &str) -> String {
    let info = run_in(folder, &format!("info {original} --export-card copy.toml --json"), 0);
    assert_eq!(info.codes(), [""; 0], "{original}");
    fs::write(folder.join("a.json"), info.stdout).unwrap();
    fs::write(folder.join("b.json"), run_in(folder, "info model:copy.toml --json", 0).stdout)
        .unwrap();
    run_in(folder, "diff a.json b.json", 0);
    run_in(folder, &format!("check {original} --trace a.jsonl"), 0);
    run_in(folder, "check model:copy.toml --trace b.jsonl", 0);
    run_in(folder, "diff a.jsonl b.jsonl", 0);
    fs::read_to_string(folder.join("copy.toml")).unwrap()
}

fn round_trip_of(card: &Card) -> Card {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("odd.toml"), card.to_toml().unwrap()).unwrap();
    Card::from_toml(&round_trip(folder.path(), "model:odd.toml"), "copy.toml").unwrap()
}

#[test]
fn an_exported_card_gives_no_diff_and_marks_each_figure() {
    in_parallel(&all_cards(), |name| {
        let folder = tempfile::tempdir().unwrap();
        let text = round_trip(folder.path(), &format!("model:{name}"));
        assert!(text.lines().next().unwrap().contains("simulated"));
        let settings = text.lines().filter(|line| line.contains(" = "));
        for figure in settings.skip_while(|line| !line.starts_with("firmware")) {
            let marks = [" # source: read from a model", " # assumed: "];
            assert!(marks.iter().any(|mark| figure.contains(mark)), "{name}: {figure}");
        }
        let (mut original, copy) =
            (Card::load(name).unwrap(), Card::from_toml(&text, name).unwrap());
        original.pci.subsystem_vendor_id.get_or_insert(original.pci.vendor_id);
        assert_eq!(copy.pci, original.pci, "{name}");
    });
}

#[test]
fn another_card_does_give_a_diff() {
    let folder = tempfile::tempdir().unwrap();
    let text = round_trip(folder.path(), "model:cx4lx");
    let changed = text.replace("init_pages = 1024", "init_pages = 1025");
    fs::write(folder.path().join("copy.toml"), changed).unwrap();
    run_in(folder.path(), "check model:copy.toml --trace b.jsonl", 0);
    run_in(folder.path(), "diff a.jsonl b.jsonl", 1);
}

/// The model's GUIDs start with 0x02, as a locally administered address does.
#[test]
fn an_exported_card_names_no_one_card_and_no_host() {
    for name in ["cx4", "cx3", "sinai"] {
        let folder = tempfile::tempdir().unwrap();
        let run =
            run_in(folder.path(), &format!("info model:{name} --export-card a.toml --json"), 0);
        let text = fs::read_to_string(folder.path().join("a.toml")).unwrap();
        assert!(!text.contains(&run.json()["run"]["started"].as_str().unwrap()[..10]));
        for line in text.lines().filter(|line| !line.starts_with('#')) {
            let Some((key, value)) = line.split_once(" = ") else { continue };
            assert!(
                !key.split('_').any(|word| ["guid", "serial", "mac"].contains(&word)),
                "{line}"
            );
            assert!(!value.starts_with("0x2000000000000"), "{line}");
        }
    }
}

#[test]
fn a_card_with_features_that_the_model_lacks_still_passes() {
    let mut card = Card::load("cx6dx").unwrap();
    let section = card.mlx5.as_mut().unwrap();
    for (group, layout) in GROUPS {
        let flags = layout.fields.iter().filter(|(_, field)| field.width == 1);
        let values = section.capabilities.entry(group.to_owned()).or_default();
        values.extend(flags.map(|(name, _)| (name.to_lowercase(), 1)));
    }
    // Firmware need not keep a current value within the maximum that it reports.
    section.maximum.entry("general".to_owned()).or_default().insert("log_max_qp".to_owned(), 0);
    section.pending_firmware = Some("22.40.1".to_owned().try_into().unwrap());
    card.psid = "A\"B\\C #1".to_owned();
    let copy = round_trip_of(&card);
    assert_eq!(copy.psid, card.psid);
    assert_eq!(copy.mlx5.unwrap().capabilities["general"]["eth_net_offloads"], 1);

    for name in ["cx3", "arbel", "tavor"] {
        let mut card = Card::load(name).unwrap();
        let limits = &mut card.mlx4.as_mut().or(card.mthca.as_mut()).unwrap().limits;
        limits.insert("flags".to_owned(), u32::MAX.into());
        if name == "cx3" {
            limits.insert("extended_flags".to_owned(), u32::MAX.into());
        }
        let copy = round_trip_of(&card);
        assert_eq!(copy.mlx4.or(copy.mthca).unwrap().limits["flags"], u64::from(u32::MAX));
    }
}

/// Some fields have 64 bits, one more than TOML promises.
#[test]
fn every_named_bit_of_the_capabilities_is_exported() {
    let mut card = Card::load("cx6dx").unwrap();
    for (group, layout) in GROUPS {
        let ones = layout.fields.iter().map(|(name, field)| (name.to_lowercase(), field.max()));
        card.mlx5.as_mut().unwrap().maximum.insert(group.to_owned(), ones.collect());
    }
    let (mut copy, original) = (round_trip_of(&card).mlx5.unwrap(), card.mlx5.unwrap());
    for (group, ones) in original.maximum {
        let mut maximum = copy.capabilities.remove(&group).unwrap();
        maximum.extend(copy.maximum.remove(&group).unwrap());
        assert_eq!(maximum, ones, "{group}");
    }
}

#[test]
fn a_pci_x_card_is_exported_too() {
    let mut card = Card::load("tavor").unwrap();
    (card.pci.device_id, card.pci.capabilities.express) = (0x5a44, None);
    assert_eq!(round_trip_of(&card).pci.capabilities, card.pci.capabilities);
}

#[test]
fn a_card_that_does_not_start_leaves_the_file_alone() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("a.toml"), "old").unwrap();
    let run =
        run_in(folder.path(), "info model:cx3 --export-card a.toml --fault cmd-fail=INIT_HCA:3", 1);
    assert!(run.stdout.contains("No card file was written"), "{}", run.stdout);
    assert_eq!(fs::read_to_string(folder.path().join("a.toml")).unwrap(), "old");
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);

    let run = run_in(folder.path(), "info model:cx3 --export-card no/a.toml -v", 2);
    assert_eq!(run.stderr, "error: cannot write no/a.toml: its folder does not exist\n");
}

#[test]
fn the_card_of_a_trace_gives_that_trace_again() {
    in_parallel(&all_cards(), |name| {
        let folder = tempfile::tempdir().unwrap();
        run_in(folder.path(), &format!("check model:{name} --trace a.jsonl"), 0);
        let run = run_in(folder.path(), "trace a.jsonl --export-card copy.toml --json", 0);
        assert_eq!(run.codes(), [""; 0], "{name}");
        run_in(folder.path(), "check model:copy.toml --trace b.jsonl", 0);
        run_in(folder.path(), "diff a.jsonl b.jsonl", 0);

        let text = fs::read_to_string(folder.path().join("copy.toml")).unwrap();
        assert!(text.lines().next().unwrap().contains("simulated"));
        let (original, copy) = (Card::load(name).unwrap(), Card::from_toml(&text, name).unwrap());
        let identity = |card: Card| (card.firmware, card.psid, card.pci.device_id);
        assert_eq!(identity(copy), identity(original), "{name}");
        let bar = text.lines().find(|line| line.starts_with("bar0_bytes")).unwrap();
        assert!(bar.contains("# assumed: "), "{bar}");
    });
}

#[test]
fn a_trace_with_a_request_for_pages_shows_its_size() {
    let folder = tempfile::tempdir().unwrap();
    // Each key of 1 GiB takes 512 pages for its translations.
    run_in(folder.path(), "mkey fill model:cx4lx-recorded --size 1G --max 14 --trace t", 0);
    run_in(folder.path(), "trace t --export-card copy.toml", 0);
    let text = fs::read_to_string(folder.path().join("copy.toml")).unwrap();
    assert!(text.contains("request_pages = 4096 # source: "), "{text}");
}

/// The first release recorded neither the PCI id nor, on mlx5, the firmware's version.
#[test]
fn a_trace_of_the_first_release_gives_a_card_too() {
    for name in ["cx4lx", "tavor", "cx3"] {
        let folder = tempfile::tempdir().unwrap();
        run_in(folder.path(), &format!("check model:{name} --trace t"), 0);
        let trace = fs::read_to_string(folder.path().join("t")).unwrap();
        let lines = trace.split_inclusive('\n').filter(|line| !line.contains(r#""adapter""#));
        fs::write(folder.path().join("t"), String::from_iter(lines)).unwrap();
        run_in(folder.path(), "trace t --export-card copy.toml", 0);
        run_in(folder.path(), "check model:copy.toml", 0);
        let text = fs::read_to_string(folder.path().join("copy.toml")).unwrap();
        let id = Card::load(name).unwrap().pci.device_id;
        assert!(text.contains(&format!("device_id = {id:#x} # assumed")), "{text}");
    }
}

#[test]
fn an_assumed_bar_holds_the_doorbell_pages_that_the_trace_shows() {
    let folder = tempfile::tempdir().unwrap();
    let card = Card::load("cx3").unwrap().to_toml().unwrap();
    let larger = card
        .replace("log_uar_megabytes = 2", "log_uar_megabytes = 4")
        .replace("bar2_bytes = 8388608", "bar2_bytes = 33554432");
    fs::write(folder.path().join("large.toml"), larger).unwrap();
    run_in(folder.path(), "check model:large.toml --trace t", 0);
    run_in(folder.path(), "trace t --export-card copy.toml", 0);
    let text = fs::read_to_string(folder.path().join("copy.toml")).unwrap();
    assert!(text.contains("bar2_bytes = 0x2000000 # assumed"), "{text}");
    run_in(folder.path(), "check model:copy.toml", 0);
}
