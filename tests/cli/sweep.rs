//! Every command of bring-up and teardown fails, hangs and vanishes in turn, on every card.

use std::collections::HashMap;

use crate::support::{all_cards, hcadiag, in_parallel};

/// Each command that a healthy `check` sends, as `NAME` and which use of it that is.
fn commands(card: &str) -> Vec<(String, u32)> {
    let log = hcadiag(&format!("check model:{card} -v")).stderr;
    let mut uses = HashMap::new();
    let names =
        log.lines().filter_map(|line| line.split_once(" modifier ")?.0.split(' ').next_back());
    let commands: Vec<_> = names
        .map(|name| (name.to_owned(), *uses.entry(name).and_modify(|n| *n += 1).or_insert(1)))
        .collect();
    assert!(commands.len() > 15, "{card} sent only {commands:?}");
    commands
}

fn sweep(fault: impl Fn(&str, u32) -> String + Sync, code: &str) {
    let cases: Vec<_> = all_cards()
        .into_iter()
        .flat_map(|card| commands(card).into_iter().map(move |command| (card, command)))
        .collect();
    let complaints = in_parallel(&cases, |(card, (name, nth))| {
        let arguments = format!(
            "check model:{card} --json -v --timeout 200ms --irq-timeout 200ms --fault {}",
            fault(name, *nth)
        );
        let run = hcadiag(&arguments);
        let first = run.json()["findings"][0].clone();
        let unanswered = run.stderr.matches("no answer in").count();
        let complaint = if code == "cmd.failed" && TOLERATED.contains(&name.as_str()) {
            (run.status == 0 || first["code"] == code)
                .then_some(())
                .map_or(Some("a tolerated refusal went wrong"), |()| None)
        } else if run.status != 1 || first["code"] != code {
            Some("the first finding is another")
        } else if !first["summary"].as_str().unwrap().contains(name) {
            Some("the command is not named")
        } else if unanswered > 3 {
            Some("a dead card was waited for again and again")
        } else {
            None
        };
        // A model objects when memory that it owns is unmapped while it can still do DMA.
        let violation =
            run.codes().contains(&"model.violation".to_owned()).then_some("a violation");
        complaint
            .or(violation)
            .map(|complaint| format!("{complaint}: {arguments}\n  {}", run.json()["findings"]))
    });
    let complaints: Vec<String> = complaints.into_iter().flatten().collect();
    assert!(
        complaints.is_empty(),
        "{} of {}:\n{}",
        complaints.len(),
        cases.len(),
        complaints.join("\n")
    );
}

/// Old firmware refuses these, and Linux goes on without them.
const TOLERATED: [&str; 1] = ["QUERY_ISSI"];

#[test]
fn a_refusal_of_any_command_is_named_first() {
    sweep(|name, nth| format!("cmd-fail={name}@{nth}:1"), "cmd.failed");
}

#[test]
fn a_hang_at_any_command_is_named_first() {
    sweep(|name, nth| format!("cmd-hang={name}@{nth}"), "cmd.timeout");
}

#[test]
fn vanishing_at_any_command_is_named_first() {
    sweep(|name, nth| format!("gone={name}@{nth}"), "pci.device-gone");
}
