//! Arbitrary replies, events and registers cause no panic, no hang and no wild access.

use crate::support::{all_cards, hcadiag, in_parallel};

const SEEDS: u64 = 24;

#[test]
fn any_answer_of_a_card_ends_in_a_report() {
    let subcommands =
        ["check", "info", "mkey fill --max 1500", "mkey churn --cycles 200 --completion irq"];
    let cases: Vec<_> =
        all_cards().into_iter().flat_map(|card| (0..SEEDS).map(move |seed| (card, seed))).collect();
    let statuses = in_parallel(&cases, |&(card, seed)| {
        let subcommand = subcommands[seed as usize % subcommands.len()];
        let arguments = format!(
            "{subcommand} model:{card} --json --memory 256M --timeout 100ms --irq-timeout 50ms --fault garble={seed}"
        );
        let run = hcadiag(&arguments);
        assert!([0, 1, 3].contains(&run.status), "{arguments}\n{}", run.stderr);
        assert_eq!(
            run.json()["steps"].as_array().unwrap().last().unwrap()["name"],
            "release",
            "{arguments}"
        );
        run.status
    });
    assert!(statuses.contains(&1), "nothing was garbled");
}
