//! `mkey fill` and `mkey churn`.

use serde_json::json;

use crate::support::{MLX5_CARDS, OLDER_CARDS, Run, all_cards, hcadiag, in_parallel};
use crate::variant::Variant;

fn mkey(arguments: &str, status: i32, codes: &[&str]) -> Run {
    let run = hcadiag(&format!("mkey {arguments} --json"));
    assert_eq!(run.codes(), codes, "{arguments}\n{}", run.stdout);
    assert_eq!(run.status, status, "{arguments}");
    run
}

#[test]
fn every_card_fills_and_churns_both_ways() {
    for completion in ["poll", "irq"] {
        in_parallel(&all_cards(), |card| {
            let keys =
                mkey(&format!("fill model:{card} --max 3000 --completion {completion}"), 0, &[])
                    .json()["mkey"]
                    .clone();
            let counts =
                ["created", "destroyed", "peak_live", "refilled"].map(|name| keys[name].as_u64());
            assert_eq!((counts, &keys["stopped_by"]), ([Some(3000); 4], &json!("max")), "{card}");

            let run = mkey(
                &format!("churn model:{card} --cycles 2000 --live 10 --completion {completion}"),
                0,
                &[],
            )
            .json();
            let counts = ["cycles", "created", "destroyed", "peak_live"]
                .map(|name| run["mkey"][name].as_u64().unwrap());
            assert_eq!(counts, [2000, 2010, 2010, 10], "{card}");
            assert_eq!(
                run["verdict"]["summary"],
                "no key was refused in 2000 cycles of plain keys"
            );
        });
    }
}

#[test]
fn firmwares_limit_is_a_result() {
    in_parallel(&all_cards(), |card| {
        let report =
            mkey(&format!("fill model:{card} --fault mkey-limit=1500"), 0, &["mkey.limit"]).json();
        let keys = &report["mkey"];
        assert_eq!(
            (&keys["created"], &keys["stopped_by"], &keys["status"]),
            (&json!(1500), &json!("firmware"), &json!(8))
        );
        assert_eq!(keys["syndrome"].as_u64(), MLX5_CARDS.contains(card).then_some(0x59c8a4));
        assert_eq!(report["findings"][0]["severity"], "note");
    });
    mkey("fill model:cx4 --fault mkey-limit=99 --expect-at-least 99", 0, &["mkey.limit"]);
    mkey(
        "fill model:cx4 --fault mkey-limit=99 --expect-at-least 100",
        1,
        &["mkey.below-expected", "mkey.limit"],
    );
}

#[test]
fn capacity_that_does_not_return_is_a_leak() {
    in_parallel(&MLX5_CARDS, |card| {
        let run = mkey(
            &format!("fill model:{card} --fault mkey-limit=1000 --fault mkey-leak=10"),
            1,
            &["mkey.leak", "mkey.limit"],
        );
        assert_eq!(run.json()["mkey"]["refilled"], 900);
    });
    in_parallel(&OLDER_CARDS, |card| {
        mkey(
            &format!("churn model:{card} --live 8 --fault mkey-limit=500 --fault mkey-leak=3"),
            1,
            &["mkey.leak"],
        );
    });
}

#[test]
fn the_leak_after_165000_registrations_is_found() {
    let churn = "churn model:cx4lx --cycles 1100000 --live 64 --fault mkey-limit=165000";
    let run =
        mkey(&format!("{churn} --fault mkey-leak=1"), 1, &["mkey.leak", "mkey.memory-growth"]);
    assert_eq!(run.json()["mkey"]["created"], 165_000);
    assert_eq!(mkey(churn, 0, &[]).json()["mkey"]["cycles"], 1_100_000);
}

#[test]
fn a_leak_that_has_not_yet_filled_the_table_is_found_by_filling_it() {
    in_parallel(&OLDER_CARDS, |card| {
        let churn = format!("churn model:{card} --profile mpt=8192 --cycles 3000");
        for every in [1, 1000] {
            mkey(&format!("{churn} --fault mkey-leak={every}"), 1, &["mkey.leak"]);
        }
        for completion in ["poll", "irq"] {
            let sound = mkey(&format!("{churn} --completion {completion}"), 0, &[]).json();
            assert!(sound["verdict"]["summary"].as_str().unwrap().starts_with("no leak in 3000"));
        }
        // One key lost for good looks like a lower limit, and neither passes in silence.
        let rare =
            format!("churn model:{card} --profile mpt=8192 --cycles 30000 --fault mkey-leak=29000");
        for short in [rare, format!("{churn} --fault mkey-limit=500")] {
            let said = mkey(&short, 0, &["mkey.below-advertised"]).stdout;
            assert!(!said.contains("no leak") && !said.contains("no key was refused"), "{said}");
        }
    });
}

#[test]
fn a_churn_too_short_to_tell_says_how_long_one_would_be() {
    let run = mkey("churn model:cx4lx --cycles 2000 --fault mkey-leak=2", 0, &[]);
    // `log_max_mkey` is 24.
    assert!(!run.stdout.contains("no leak") && run.stdout.contains("--cycles 16777216"));
}

#[test]
fn a_leak_is_found_in_large_batches_too() {
    let card = Variant::of("cx4lx", &[("mlx5.request_pages", 4096.into())]);
    let keys = "--kind cache --size 1M --fault mkey-leak=2";
    assert_eq!(
        card.run(&format!("mkey fill {keys} --memory 30M")).codes(),
        ["mkey.leak", "mkey.budget"]
    );
    assert_eq!(
        card.run(&format!("mkey churn {keys} --cycles 50000")).codes(),
        ["mkey.memory-growth"]
    );
}

#[test]
fn pages_that_firmware_took_and_gave_back_hide_no_growth() {
    let leaking = "churn model:cx4lx --cycles 100000 --fault mkey-leak=1 --fault page-release=2000";
    mkey(leaking, 0, &["mkey.memory-growth"]);
}

#[test]
fn an_earlier_denial_is_not_taken_for_the_cause_of_a_refusal() {
    let fill = "fill model:cx4lx --memory 30M --fault page-release=100000 --fault mkey-limit=100";
    let report = mkey(&format!("{fill} --depth 1"), 0, &["mkey.budget"]).json();
    assert!(report["findings"][0]["suspects"].to_string().contains("firmware's own limit"));
}

#[test]
fn a_fill_that_makes_no_key_fails() {
    mkey("fill model:cx4lx --fault cmd-fail=CREATE_MKEY:8", 1, &["cmd.failed"]);
    mkey("fill model:cx3 --fault mkey-limit=0", 1, &["cmd.failed"]);
    mkey("fill model:cx4lx --kind cache --size 64GiB --memory 32M", 3, &["mkey.budget"]);
}

/// The list of a 1 GiB key has 2^18 entries of 8 bytes, and Linux's `give_pages` has no cap.
#[test]
fn keys_in_a_parents_memory_are_bounded_by_the_budget_all_the_same() {
    let keys = "model:cx6dx-vf --kind cache --size 1GiB --memory 64M";
    for experiment in ["fill", "churn --live 2"] {
        let report = mkey(&format!("{experiment} {keys}"), 0, &["mkey.budget"]).json();
        let made = ["created", "refilled"].map(|count| report["mkey"][count].as_u64().unwrap_or(0));
        assert!((24..=32).contains(&(made[0] + made[1])), "{made:?}");
        assert_eq!(report["mkey"].get("bytes_per_key"), None);
        assert!(report["findings"][0].to_string().contains("cannot be seen from here"));
    }
}

#[test]
fn nothing_is_claimed_of_a_parents_memory() {
    let limit = mkey("fill model:cx6dx-vf --fault mkey-limit=100", 0, &["mkey.limit"]).stdout;
    let leak = "fill model:cx6dx-vf --fault mkey-limit=100 --fault mkey-leak=2";
    let leak = mkey(leak, 1, &["mkey.leak", "mkey.limit"]).stdout;
    let churn = mkey("churn model:cx6dx-vf --cycles 3000 --fault mkey-leak=2", 0, &[]).stdout;
    for said in [limit, leak, churn] {
        assert!(said.contains("cannot be seen from here"), "{said}");
        for claim in ["no leak", "all the memory that it asked for", "fault lies in firmware"] {
            assert!(!said.contains(claim), "{said}");
        }
    }
}

#[test]
fn a_refusal_in_churn_is_no_leak_without_lost_capacity() {
    mkey("churn model:cx4lx --cycles 500 --live 64 --fault mkey-limit=63", 1, &["mkey.limit"]);
    mkey(
        "churn model:cx4lx --cycles 500 --live 64 --fault cmd-fail=CREATE_MKEY@200:8",
        1,
        &["cmd.failed"],
    );
    mkey("churn model:cx4lx --cycles 500 --live 64 --fault mkey-limit=64", 0, &[]);
}

#[test]
fn one_refusal_is_neither_a_limit_nor_hidden() {
    for nth in [50, 1500] {
        let run = mkey(
            &format!("fill model:cx4lx --max 1000 --fault cmd-fail=CREATE_MKEY@{nth}:8"),
            0,
            &["mkey.passing-refusal"],
        );
        assert_eq!([&run.json()["mkey"]["created"], &run.json()["mkey"]["refilled"]], [1000, 1000]);
    }
}

/// Linux takes status 0x0f for EAGAIN.
#[test]
fn a_refusal_while_pages_are_on_their_way_is_no_limit() {
    let faults = "--fault page-eagain --fault cmd-late=MANAGE_PAGES:20ms";
    let run = mkey(&format!("fill model:cx4lx --max 20000 {faults}"), 0, &["mkey.passing-refusal"]);
    assert_eq!([&run.json()["mkey"]["created"], &run.json()["mkey"]["refilled"]], [20000, 20000]);
    let churn = format!("churn model:cx4lx --cycles 500 --live 5000 {faults}");
    mkey(&churn, 0, &["mkey.passing-refusal"]);
    let full = hcadiag("mkey fill model:cx4lx --memory 6M --fault page-eagain --json");
    assert_eq!((full.status, &full.json()["mkey"]["stopped_by"]), (0, &"memory".into()));
}

#[test]
fn memory_that_grows_in_churn_is_not_called_clean() {
    let leaking = "churn model:cx4lx --cycles 100000 --fault mkey-leak=1";
    assert!(!mkey(leaking, 0, &["mkey.memory-growth"]).stdout.contains("no leak"));
    mkey(&format!("{leaking} --memory 6M"), 1, &["mkey.budget", "mkey.memory-growth"]);
}

#[test]
fn memory_stops_a_connectx_and_not_a_tavor() {
    assert_eq!(
        mkey("fill model:cx1 --memory 32MiB", 0, &["mkey.budget"]).json()["mkey"]["stopped_by"],
        "memory"
    );
    let keys =
        mkey("fill model:tavor --memory 32MiB", 0, &["mkey.table-full"]).json()["mkey"].clone();
    // `max_mr` of a real MT25208.
    assert_eq!((&keys["created"], &keys["stopped_by"]), (&json!(131_056), &json!("table")));
}

/// The advice on a full table, and the setting that it names.
fn advice(arguments: &str, status: i32) -> (String, Option<String>) {
    let report = mkey(&format!("fill {arguments}"), status, &["mkey.table-full"]).json();
    let next = report["findings"][0]["next"][0].as_str().unwrap();
    let setting = next.split('`').find_map(|quoted| quoted.strip_prefix("--profile "));
    (next.to_owned(), setting.map(str::to_owned))
}

#[test]
fn the_advised_translation_table_holds_the_list_of_every_key() {
    in_parallel(&OLDER_CARDS, |card| {
        for size in ["4K", "1M"] {
            let fill = format!("model:{card} --size {size} --profile mpt=1024");
            let setting = advice(&format!("{fill},mtt=512"), 0).1.unwrap();
            let keys = mkey(&format!("fill {fill},{setting}"), 0, &["mkey.table-full"]).json();
            assert_eq!(keys["mkey"]["created"], keys["mkey"]["advertised"], "{card} {size}");
        }
    });
}

#[test]
fn no_table_is_advised_that_the_card_refuses() {
    in_parallel(&OLDER_CARDS, |card| {
        let setting = advice(&format!("model:{card} --profile mpt=512"), 0).1.unwrap();
        let (table, count) = setting.split_once('=').unwrap();
        let statuses = [1, 2].map(|factor| {
            let count = count.parse::<u64>().unwrap() * factor;
            hcadiag(&format!("icm model:{card} --profile {table}={count}")).status
        });
        assert_eq!(statuses, [0, 1], "{card} {setting}");
    });
    // 128 MiB of translations are all that fit into the 256 MiB of an MT25208 beside its firmware.
    // Not one such key fits, which is an error.
    let (next, setting) = advice("model:tavor --size 1024GiB --profile mtt=2M", 1);
    assert!(setting.is_none() && next.contains("no larger"), "{next}");
}

#[test]
fn a_denied_page_is_our_budget_and_not_firmwares_limit() {
    let report = mkey("fill model:cx4lx --memory 8MiB --kind cache", 0, &["mkey.budget"]).json();
    assert!(report["pages"]["denied"].as_u64().unwrap() > 0);
    assert_eq!(report["pages"]["given"], report["pages"]["returned"]);
}

#[test]
fn a_lost_interrupt_is_named_when_keys_complete_by_interrupt() {
    in_parallel(&["cx4lx", "sinai", "cx3"], |card| {
        let run = mkey(
            &format!("fill model:{card} --completion irq --timeout 300ms --fault irq-drop"),
            1,
            &["irq.not-delivered"],
        );
        assert_eq!(run.json()["mkey"].get("stopped_by"), None);
    });
}

#[test]
fn keys_cover_a_gibibyte() {
    in_parallel(&["cx4lx", "sinai", "tavor", "cx3"], |card| {
        assert_eq!(
            mkey(&format!("fill model:{card} --size 1GiB --max 2"), 0, &[]).json()["mkey"]["created"],
            2
        );
    });
}

#[test]
fn what_cannot_work_is_wrong_usage() {
    for arguments in [
        "fill model:cx3 --kind cache",
        "fill model:cx4 --size 0",
        "fill model:cx4 --max 1 --expect-at-least 2",
        "churn model:cx4 --live 0",
    ] {
        assert_eq!(hcadiag(&format!("mkey {arguments}")).status, 2, "{arguments}");
    }
}
