//! What `-v` and a trace say of mappings, pages, routes and registers.

use regex::Regex;
use serde_json::{Value, json};

use crate::folder::Folder;
use crate::support::{all_cards, hcadiag, in_parallel, with_own_pages};

fn number(line: &Value, name: &str) -> u64 {
    line[name].as_u64().unwrap_or_else(|| panic!("no {name} in {line}"))
}

/// The table, ICM address, KiB and chunks of each `ICM map` or `ICM unmap` line.
fn icm_lines(log: &str, action: &str) -> Vec<(String, Option<u64>, u64, u64)> {
    let pattern =
        format!(r"ICM {action} (\w+)(?: at 0x(\w+))?: (\d+) KiB in (\d+) chunks?, IOVA 0x");
    let parse = |found: regex::Captures<'_>| {
        let address = found.get(2).map(|it| u64::from_str_radix(it.as_str(), 16).unwrap());
        (found[1].to_owned(), address, found[3].parse().unwrap(), found[4].parse().unwrap())
    };
    Regex::new(&pattern).unwrap().captures_iter(log).map(parse).collect()
}

/// The `Mapped …` lines of `ib_mthca` on an InfiniHost III Lx in 2007, in their order, each named
/// by the `profile[..]` line that holds its address.
const MAPPED_IN_2007: [(&str, Option<u64>, u64); 11] = [
    ("firmware", None, 5136),
    ("aux", None, 1244),
    ("eq", Some(0x2689_a000), 4),
    ("mtt", Some(0x2000_0000), 256),
    ("mpt", Some(0x2580_0000), 256),
    ("qp", Some(0x2400_0000), 256),
    ("eqp", Some(0x2640_0000), 256),
    ("cq", Some(0x2600_0000), 256),
    ("srq", Some(0x2689_0000), 32),
    ("mcg", Some(0x2680_0000), 256),
    ("mcg", Some(0x2684_0000), 256),
];

#[test]
fn sinai_logs_each_mapping_of_its_kernel_log_and_each_unmapping() {
    let log = hcadiag("icm model:sinai --profile mcg-entry-size=64 -v").stderr;
    let (mut mapped, mut unmapped) = (icm_lines(&log, "map"), icm_lines(&log, "unmap"));
    let places = mapped.iter().map(|(table, address, kib, _)| (table.as_str(), *address, *kib));
    assert_eq!(Vec::from_iter(places), MAPPED_IN_2007);
    mapped.sort();
    unmapped.sort();
    assert_eq!(mapped, unmapped);
}

/// That log has "Mapped 1284 chunks/5136 KB for FW" and "Mapped 311 chunks/1244 KB for ICM aux".
#[test]
fn in_one_page_chunks_sinai_logs_the_counts_of_its_kernel_log() {
    let log = hcadiag("icm model:sinai --profile mcg-entry-size=64 --dma-chunk 4K -v").stderr;
    let mapped = icm_lines(&log, "map");
    let places = mapped.iter().map(|(table, address, kib, _)| (table.as_str(), *address, *kib));
    assert_eq!(Vec::from_iter(places), MAPPED_IN_2007);
    assert_eq!([mapped[0].3, mapped[1].3], [1284, 311]);
    assert!(mapped.iter().all(|&(_, _, kib, chunks)| chunks * 4 == kib), "{mapped:?}");
}

#[test]
fn a_mapping_is_what_its_commands_gave_firmware() {
    in_parallel(&["sinai", "arbel", "cx1", "cx3"], |card| {
        let folder = Folder::new();
        folder.run(&format!("mkey fill model:{card} --max 9000 --trace t"));
        let lines = folder.lines("t");
        let (mut entries, mut mappings) = (Vec::new(), 0);
        for line in &lines {
            if ["MAP_FA", "MAP_ICM_AUX", "MAP_ICM"].map(Value::from).contains(&line["name"]) {
                // As in `mthca_map_cmd`: an ICM address, then an IOVA with its log size in pages.
                let input = line["input"].as_str().unwrap();
                let word = |at: usize| u64::from_str_radix(&input[at * 16..][..16], 16).unwrap();
                let count = number(line, "input_modifier") as usize;
                entries.extend((0..count).map(|at| (word(2 * at), word(2 * at + 1))));
            } else if line["event"] == "icm" && line["action"] == "map" {
                let bytes = entries.iter().map(|entry| 4096 << (entry.1 & 0xfff)).sum();
                let logged = ["iova", "bytes", "chunks"].map(|name| number(line, name));
                assert_eq!(logged, [entries[0].1 & !0xfff, bytes, entries.len() as u64]);
                assert_eq!(line["icm_address"].as_u64().unwrap_or(0), entries[0].0);
                (entries, mappings) = (Vec::new(), mappings + 1);
            }
        }
        let unmappings = lines.iter().filter(|line| line["action"] == "unmap").count();
        assert!(entries.is_empty() && mappings > 11 && unmappings == mappings, "{card}");
    });
}

#[test]
fn what_firmware_refuses_is_not_logged_as_done() {
    let log = hcadiag("icm model:sinai --fault cmd-fail=MAP_ICM_AUX:1 -v").stderr;
    assert_eq!(Vec::from_iter(icm_lines(&log, "map").into_iter().map(|it| it.0)), ["firmware"]);
    let log = hcadiag("icm model:sinai --fault cmd-fail=UNMAP_ICM:1 -v").stderr;
    assert_eq!((icm_lines(&log, "map").len() > 2, icm_lines(&log, "unmap")), (true, vec![]));
}

#[test]
fn each_page_request_has_its_answer_and_the_total_runs_to_zero() {
    in_parallel(&with_own_pages(), |card| {
        let folder = Folder::new();
        let run = folder.run(&format!("mkey fill model:{card} --max 3000 --json -v --trace t"));
        let lines = folder.events("t", "pages");
        let (mut held, mut wanted, mut given) = (0, 0, 0);
        for line in &lines {
            let pages = number(line, "pages");
            match line["action"].as_str().unwrap() {
                "asked-for-boot" | "asked-for-init" | "asked" => wanted += pages,
                "given" => (held, given) = (held + pages, given + pages),
                "returned" => held -= pages,
                other => assert!(["offered", "unanswered"].contains(&other), "{line}"),
            }
            assert_eq!(number(line, "held"), held, "{card}: {line}");
        }
        assert_eq!((held, wanted, given), (0, given, number(&run.json()["pages"], "given")));
        assert!(lines.iter().any(|line| line["action"] == "asked"), "{card}");
        assert_eq!(run.stderr.matches("pages of function").count(), lines.len());
    });
    let log = hcadiag("mkey fill model:cx4lx --memory 6MiB -v").stderr;
    assert!(log.contains("denied 256 pages, which exceed the budget"), "no denial is logged");
}

#[test]
fn each_route_is_logged_and_what_a_model_cannot_tell_is_unknown() {
    in_parallel(&all_cards(), |card| {
        let folder = Folder::new();
        let run =
            folder.run(&format!("irq model:{card} --vectors 0,2 --count 1 --json -v --trace t"));
        let routes = folder.events("t", "route");
        let rows = run.json()["irq"]["vectors"].as_array().unwrap().clone();
        assert_eq!(rows.len(), 2);
        for row in rows {
            let (eq, vector) = (&row["eq"], &row["vector"]);
            let unknown = "host IRQ unknown, remapping unknown, CPU unknown";
            let line = format!("route created: EQ {eq} to MSI-X vector {vector}, {unknown}\n");
            assert!(run.stderr.contains(&line), "{card}: no {line}");
            assert!(routes.iter().any(|it| (&it["eq"], &it["vector"]) == (eq, vector)));
        }
        for name in ["host_irq", "chip", "remapped", "affinity", "effective_affinity"] {
            assert!(routes.iter().all(|route| route[name].is_null()), "{routes:?}");
        }
    });
    assert!(hcadiag("irq model:cx3 --mode intx --count 1 -v").stderr.contains(" to INTx, host"));
}

#[test]
fn an_eq_made_before_its_vector_is_enabled_gets_its_route_then() {
    let folder = Folder::new();
    let by_hand = include_str!("../../examples/eq-by-hand.hca");
    folder.save("s", format!("{by_hand}down\nup init-hca\n"));
    assert_eq!(folder.run("shell model:cx4lx s --trace t").status, 0);
    let routes = folder.events("t", "route");
    let of_vector = |vector: u64| {
        let routes = routes.iter().filter(|route| route["vector"] == vector);
        json!(Vec::from_iter(routes.map(|route| json!([route["change"], route["mode"]]))))
    };
    assert_eq!(of_vector(0), json!([["created", null], ["enabled", "msix"]]));
    let own = of_vector(1);
    assert!(
        own[0][0] == "created" && own.as_array().unwrap().last().unwrap()[1] == "msix",
        "{own}"
    );
}

/// The offsets are `MTHCA_RESET_OFFSET`, `MLX4_OWNER_BASE` and `cmdq_addr_l_sz` of `mlx5_init_seg`.
#[test]
fn each_start_has_the_register_writes_of_reset_and_initialization() {
    for (card, offset) in [("sinai", 0xf0010), ("cx3", 0xf0010), ("cx3", 0x8069c), ("cx4", 0x14)] {
        let folder = Folder::new();
        folder.save("s", "up\ndown\nup\n");
        assert_eq!(folder.run(&format!("shell model:{card} s --trace t")).status, 0);
        let mut writes = folder.events("t", "register");
        writes.retain(|line| line["access"] == "write" && line["bar"] == 0);
        assert_eq!(writes.iter().filter(|line| line["offset"] == offset).count(), 2, "{card}");
        assert!(writes.len() <= 4, "the registers of commands are recorded: {writes:?}");
    }
}

#[test]
fn a_wait_for_stuck_firmware_takes_few_lines_and_counts_its_reads() {
    let folder = Folder::new();
    folder.run("check model:cx4lx --fault init-stuck --timeout 300ms --trace t");
    let reads = folder.events("t", "register");
    let polled = reads.iter().filter(|line| line["bar"] == 0 && line["offset"] == 0x1fc);
    let repeats = Vec::from_iter(polled.map(|line| number(line, "repeats")));
    assert!(reads.len() < 40 && matches!(repeats[..], [0, (10..)]), "{repeats:?}");
    assert!(folder.run("trace t").stdout.contains(&format!(", {} more times", repeats[1])));
}

#[test]
fn a_model_logs_why_it_refuses() {
    for (command, reason) in [
        (
            "cmd model:cx4 DEALLOC_XRCD xrcd=9",
            "DEALLOC_XRCD: it names an object that does not exist",
        ),
        ("reg model:cx4lx PVLC --gateway", "the register PVLC: the card has no such register"),
        ("check model:sinai --fault cmd-fail=NOP:3", "NOP: parameter not supported"),
    ] {
        let log = hcadiag(&format!("{command} -v")).stderr;
        assert!(log.contains(&format!("firmware refuses {reason}")), "{command}: {log}");
    }
}
