//! The placement of DMA memory, and `dma`.

use std::time::Duration;

use hcadiag::{Card, CheckPlan, DmaPlan, Iova, Options};
use serde_json::{Value, json};

use crate::folder::Folder;
use crate::support::{Run, VIRTUAL_FUNCTION, all_cards, hcadiag, in_parallel};

const DEADLINES: &str = "--timeout 300ms --irq-timeout 200ms";
/// Their firmware takes no memory from the driver.
const WITHOUT_PAGES: [&str; 2] = [VIRTUAL_FUNCTION, "tavor"];

fn with_pages() -> Vec<&'static str> {
    all_cards().into_iter().filter(|card| !WITHOUT_PAGES.contains(card)).collect()
}

fn list<'a>(document: &'a Value, pointer: &str) -> &'a [Value] {
    document.pointer(pointer).and_then(Value::as_array).unwrap()
}

/// The statuses of the six placements that `dma` always lists.
fn grid(run: &Run) -> String {
    let names =
        ["low", "across 4 GiB", "above 4 GiB", "top of the range", "4 KiB chunks", "scattered"];
    let json = run.json();
    let row = |name| list(&json, "/dma/placements").iter().find(|row| row["name"] == name).unwrap();
    names.map(|name| row(name)["status"].as_str().unwrap()).join(" ")
}

fn used(placement: &Value) -> [u64; 2] {
    ["first", "last"].map(|end| placement["used"][end].as_u64().unwrap())
}

/// The IOVA and size of each mapping in the trace of a run that passes, and its report.
fn mappings(arguments: &str) -> (Vec<[u64; 2]>, Value) {
    let folder = Folder::new();
    let run = folder.run(&format!("{arguments} --trace t.jsonl --json"));
    assert_eq!((run.status, run.codes()), (0, vec![]), "{arguments}\n{}", run.stdout);
    let trace = folder.read("t.jsonl");
    let events = trace.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    let maps = events.filter(|event| event["event"] == "map");
    let maps =
        Vec::from_iter(maps.map(|it| ["iova", "bytes"].map(|key| it[key].as_u64().unwrap())));
    assert!(!maps.is_empty(), "{trace}");
    (maps, run.json())
}

#[test]
fn every_mapping_lies_where_it_was_asked_for_and_the_report_says_where() {
    in_parallel(&all_cards(), |card| {
        for (iova, recorded, bounds) in [
            ("low", "low", 1 << 24..1 << 32),
            ("HIGH", "high", 0xfff0_0000_0000..1 << 48),
            ("64G", "0x1000000000", 1 << 36..0x10_1000_0000),
        ] {
            let (maps, report) = mappings(&format!("check model:{card} --iova {iova}"));
            assert_eq!(report["placement"]["iova"], recorded);
            let [first, last] = used(&report["placement"]);
            assert!(bounds.contains(&first) && bounds.contains(&last), "{card} {iova}");
            assert!(maps.iter().all(|&[iova, bytes]| first < iova && iova + bytes <= last));
        }
    });
}

#[test]
fn a_placement_that_cannot_be_had_is_refused_with_the_reason() {
    for (address, reason) in [
        ("0xfee01000", "0xfee00000-0xfeefffff, which the IOMMU does not map"),
        ("0x1000000000000", "range ends at 0xffffffffffff"),
        ("0xffffffffffffffff", "range ends at 0xffffffffffff"),
    ] {
        for subcommand in ["check model:cx4lx", "dma model:sinai"] {
            let run = hcadiag(&format!("{subcommand} --iova {address} --json"));
            assert_eq!((run.status, run.codes()), (3, vec!["dma.placement-refused".into()]));
            assert!(run.json()["findings"][0]["summary"].as_str().unwrap().ends_with(reason));
        }
    }
    let cramped = hcadiag("check model:cx4lx --iova 0xfffcffff0000 --json");
    assert_eq!((cramped.status, cramped.codes()), (3, vec!["memory.refused".into()]));
    for wrong in ["--iova middle", "--dma-chunk 2K", "--dma-chunk 12K", "--dma-chunk 1M"] {
        assert_eq!(hcadiag(&format!("check model:sinai {wrong}")).status, 2, "{wrong}");
    }
}

/// Linux logged "Mapped 1284 chunks/5136 KB for FW" and "Mapped 311 chunks/1244 KB for ICM aux".
#[test]
fn one_page_chunks_are_as_many_as_linux_gave_an_infinihost() {
    for options in ["--dma-chunk 4K", "--dma-scatter 1"] {
        let folder = Folder::new();
        let run = format!("icm model:sinai --profile mcg-entry-size=64 {options} --trace t.jsonl");
        assert_eq!(folder.run(&run).status, 0);
        let trace = folder.read("t.jsonl");
        let entries = |name: &str| -> u64 {
            let events = trace.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
            let commands = events.filter(|event| event["name"] == name);
            commands.filter_map(|event| event["input_modifier"].as_u64()).sum()
        };
        assert_eq!(["MAP_FA", "MAP_ICM_AUX"].map(entries), [1284, 311], "{options}");
    }
}

#[test]
fn scattered_pages_are_shuffled_apart_and_cost_no_more_mappings() {
    let pages = |seed| {
        let (maps, report) = mappings(&format!("icm model:sinai --dma-scatter {seed}"));
        assert_eq!(maps.len(), mappings("icm model:sinai").0.len());
        assert_eq!(report["placement"]["scatter_seed"], seed);
        let chunks = list(&report, "/icm/chunks").iter().filter(|it| it["owner"] == "firmware");
        Vec::from_iter(chunks.map(|chunk| chunk["iova"].as_u64().unwrap()))
    };
    let mut first = pages(7);
    assert!(first.len() == 1284 && first == pages(7) && first != pages(8) && !first.is_sorted());
    first.sort_unstable();
    assert!(first.windows(2).all(|pair| pair[1] - pair[0] >= 8192));
}

#[test]
fn keys_and_work_requests_pass_in_high_scattered_memory() {
    let runs = [
        "mkey fill model:cx4lx --max 20000 --dma-scatter 2",
        "mkey fill model:cx3 --max 3000 --size 1M --dma-scatter 3 --dma-chunk 16K",
        "mkey churn model:arbel --cycles 3000 --size 4M --dma-scatter 4",
        "mkey fastreg model:cx6dx --cycles 50 --dma-scatter 5",
    ];
    in_parallel(&runs, |run| {
        let run = hcadiag(&format!("{run} --iova high --json"));
        assert_eq!(run.status, 0, "{}{}", run.stdout, run.stderr);
    });
}

#[test]
fn dma_passes_on_every_healthy_card() {
    in_parallel(&all_cards(), |card| {
        let run = hcadiag(&format!("dma model:{card} --json"));
        assert_eq!((run.status, run.codes()), (0, vec![]), "{}", run.stdout);
        let cut = if WITHOUT_PAGES.contains(card) { "untested" } else { "passed" };
        assert_eq!(grid(&run), format!("passed passed passed passed {cut} {cut}"));
        let json = run.json();
        let [across, above, top] =
            [1, 2, 3].map(|row| used(&json["dma"]["placements"][row]["placement"]));
        assert!(across[0] < 1 << 32 && across[1] > 1 << 32, "{card}");
        assert!(above[0] >= 1 << 32 && top[0] >= 1 << 47, "{card}");
    });
}

#[test]
fn dma_names_the_first_bit_that_is_dropped() {
    let cases = all_cards().into_iter().flat_map(|card| [32, 36, 40].map(|bit| (card, bit)));
    in_parallel(&Vec::from_iter(cases), |&(card, bit)| {
        let run = hcadiag(&format!("dma model:{card} --fault dma-bits={bit} {DEADLINES} --json"));
        assert_eq!(
            (run.status, run.codes()),
            (1, vec!["dma.high-address".into()]),
            "{}",
            run.stdout
        );
        let json = run.json();
        assert_eq!(json["dma"]["first_failing_bit"], bit);
        assert_eq!(json["findings"][0]["summary"], format!("DMA first fails at address bit {bit}"));
        let near = if bit == 32 { "failed failed" } else { "passed passed" };
        assert!(grid(&run).starts_with(&format!("passed {near} failed")), "{}", run.stdout);
    });
}

#[test]
fn dma_tells_scatter_from_addresses_and_from_small_chunks() {
    in_parallel(&with_pages(), |card| {
        let faulty = format!("model:{card} --fault dma-contiguous --json");
        let run = hcadiag(&format!("dma {faulty}"));
        assert_eq!((run.status, run.codes()), (1, vec!["dma.scatter".into()]), "{}", run.stdout);
        assert_eq!(grid(&run), "passed passed passed passed passed failed");
        assert_eq!(hcadiag(&format!("check {faulty}")).status, 0);
        let mut codes = hcadiag(&format!("check {faulty} --dma-scatter 9")).codes();
        codes.dedup();
        assert_eq!(codes, ["dma.stray-write"]);
    });
    let both = hcadiag("dma model:cx3 --fault dma-contiguous --fault dma-bits=44 --json");
    assert_eq!(both.codes(), ["dma.high-address", "dma.scatter"]);
    // Only a list of single pages takes a second command.
    let long_list = hcadiag("dma model:sinai --fault cmd-fail=MAP_FA@2:3 --json");
    assert_eq!(long_list.codes(), ["dma.small-chunks"]);
}

#[test]
fn a_dead_placement_gets_a_deadline_from_the_passing_one() {
    let run = hcadiag("dma model:cx4lx --fault dma-bits=47 --json");
    let json = run.json();
    assert_eq!(json["dma"]["first_failing_bit"], 47);
    let top = &json["dma"]["placements"][3];
    assert_eq!(top["failure"], "cmd.no-response");
    // Linux's deadline for one command.
    assert!(Duration::from_micros(top["duration_us"].as_u64().unwrap()) < Duration::from_secs(60));
}

#[test]
fn a_failure_under_the_low_placement_has_its_own_finding() {
    let cases = [("cx4lx", "irq-drop"), ("sinai", "dma-stray"), ("cx3", "dma-bits=20")];
    in_parallel(&cases, |(card, fault)| {
        let [dma, check] = ["dma", "check"]
            .map(|it| hcadiag(&format!("{it} model:{card} --fault {fault} {DEADLINES} --json")));
        assert_eq!((dma.status, dma.codes()), (1, check.codes()));
        assert_eq!(grid(&dma), "failed untested untested untested untested untested");
    });
}

#[test]
fn a_placement_that_the_budget_does_not_allow_is_untested() {
    let run = hcadiag("dma model:cx4lx --memory 6MiB --json");
    assert_eq!((run.status, run.codes()), (0, vec!["dma.untested".into()]));
    assert_eq!(grid(&run), "passed passed passed passed passed untested");
    assert_eq!(run.json()["verdict"]["summary"], "passed, with 1 placement untested");
}

#[test]
fn the_grid_is_in_every_form_of_the_report() {
    let folder = Folder::new();
    let run = folder.run("dma model:sinai --fault dma-bits=36 --html r.html --junit r.xml");
    assert!(run.stdout.contains("FAILED in query-fw: dma.unreachable"), "{}", run.stdout);
    let row = r#"<tr class="failed"><td class="name" title="--iova high">top of the range</td>"#;
    assert!(folder.read("r.html").contains(row));
    assert!(folder.read("r.xml").contains("placement 4: top of the range"));
    assert!(hcadiag("check model:sinai").stdout.contains("(hcadiag dma)"));
}

#[test]
fn a_scenario_places_memory_and_runs_dma() {
    let folder = Folder::new();
    folder.save(
        "s.toml",
        r#"version = 1
        options = { iova = 0x100000000, dma_chunk = "8K" }
        [[step]]
        run = "check"
        dma_scatter = 3
        [[step]]
        run = "dma"
        faults = "dma-contiguous"
        expect = { findings = "dma.scatter" }"#,
    );
    let run = folder.run("run s.toml model:arbel --json");
    assert_eq!(run.status, 0, "{}{}", run.stdout, run.stderr);
    let mut placement = run.json()["runs"][0]["placement"].take();
    placement["used"].take();
    let asked =
        json!({"iova": "0x100000000", "chunk_bytes": 8192, "scatter_seed": 3, "used": null});
    assert_eq!(placement, asked);
    assert_eq!(run.json()["runs"][1]["dma"]["placements"][4]["name"], "at 0x100000000");
}

#[test]
fn an_open_card_has_its_own_placement_again_after_dma() {
    let mut options = Options::default();
    options.iova = Some(Iova::High);
    let mut card = Card::open(&"model:cx3".parse().unwrap(), &options).unwrap();
    card.bring_up().unwrap();
    assert_eq!(card.run(&DmaPlan::default()).unwrap().dma.as_ref().unwrap().placements.len(), 6);
    card.run(&CheckPlan::default()).unwrap();
    assert!(card.dma_alloc(4096).unwrap().iova() >= 1 << 47);
    assert!(card.close().passed());
}

#[test]
fn explain_notes_one_page_chunks() {
    let folder = Folder::new();
    folder.save(
        "log",
        "ib_mthca 0000:08:00.0: Mapped 1284 chunks/5136 KB for FW.
        ib_mthca 0000:08:00.0: Mapped 9 chunks/1244 KB for ICM aux.",
    );
    let text = folder.run("explain log").stdout;
    assert!(text.contains("5136 KB") && text.contains("1244 KB"), "{text}");
    assert_eq!(text.matches("of one page each").count(), 1, "{text}");
    assert!(text.contains("1284 of one page each"), "{text}");
}

#[test]
fn explain_advises_dma_after_corruption_or_an_iommu_fault() {
    let start = "ib_mthca: Initializing 0000:08:00.0
ib_mthca 0000:08:00.0: FW version 000100020000, max commands 16";
    let end = "ib_mthca 0000:08:00.0: NOP command failed to generate interrupt (IRQ 16), aborting.";
    for (code, line) in [
        ("memory.corrupted", "Slab corruption: start=ffff880096c743b8, len=256"),
        (
            "dma.unreachable",
            "DMAR: [DMA Write NO_PASID] Request device [08:00.0] fault addr 0x7000 [fault reason 0x05] PTE Write access is not set",
        ),
    ] {
        let folder = Folder::new();
        folder.save("log", [start, line, end].join("\n"));
        let finding = folder.run("explain log --json").json()["findings"][0].take();
        assert_eq!(finding["code"], code);
        assert!(finding["next"].to_string().contains("`hcadiag dma 0000:08:00.0`"), "{finding}");
    }
}
