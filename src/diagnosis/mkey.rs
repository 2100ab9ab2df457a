//! Rules for the key experiments.

use super::{Context, catalogue, decode};
use crate::finding::{Finding, Severity};
use crate::observation::{FullTable, KeyEvent, KeyRefusal};
use crate::units::{counted, size};

pub(super) fn event(event: &KeyEvent, context: &Context<'_>) -> Finding {
    let device = context.argument();
    match *event {
        KeyEvent::Limit { ref refusal, live, advertised, lent, budget, sought } => {
            let finding = limit(refusal, &counted(live, "key"), budget, context)
                .evidence(format!("The card advertises {advertised} keys, and had been lent {}.", size(lent)));
            with_answer(finding, refusal, context).severity(if sought { Severity::Note } else { Severity::Error })
        }
        KeyEvent::Leak { ref refusal, reached, refilled, created, destroyed } => {
            let finding = catalogue::MKEY_LEAK
                .finding(format!("Freed keys do not come back: {reached} fitted, and with all of them freed there is room for {refilled}"))
                .evidence(format!("{} made and {destroyed} freed, each free confirmed by firmware.", counted(created, "key")))
                .evidence(match refusal {
                    KeyRefusal::Firmware(_) => "Firmware got all the memory that it asked for, so the host is not the limit.",
                    _ => "The second fill had the same memory budget and tables as the first.",
                })
                .evidence("No kernel driver or application took part, so the fault lies in firmware.");
            with_answer(finding, refusal, context)
                .next("Send this report to the vendor, and try another firmware version.")
                .next("Until then, reuse keys where you can; a function level reset should restore the capacity.")
        }
        KeyEvent::Relented { failure, live } => {
            let finding = catalogue::MKEY_PASSING_REFUSAL
                .finding(format!("Firmware refused a key with {live} live, and then made the next"))
                .evidence("So this is no limit, yet an application would have seen its registration fail. Only the first such refusal is reported.");
            with_answer(finding, &KeyRefusal::Firmware(failure), context)
                .next("Run again with `--depth 1` to see whether it takes parallel commands.")
        }
        KeyEvent::Duplicate { key, live } => catalogue::MKEY_DUPLICATE
            .finding(format!("Firmware handed out key {key:#x}, whose table slot belongs to a live key"))
            .evidence(format!("{} were live. Two regions under one slot can reach each other's memory.", counted(live, "key")))
            .next("Run again with `--depth 1` to see whether it takes parallel commands, and report it to the vendor."),
        KeyEvent::TooFew { created, expected } => catalogue::MKEY_BELOW_EXPECTED
            .finding(format!("Only {} fit, and at least {expected} are expected", counted(created, "key")))
            .next("The next finding, or `--max`, names the limit."),
        KeyEvent::MemoryGrew { before, after, live, cycles } => catalogue::MKEY_MEMORY_GROWTH
            .finding(format!("The memory lent grew from {} to {} with {} held", size(before), size(after), counted(live, "key")))
            .evidence(format!("That took {}.", counted(cycles, "cycle")))
            .suspect("Freed keys keep their memory.")
            .suspect("Firmware goes through its whole table before it reuses a slot, and the growth ends there.")
            .next(format!("Go on until it ends or a key is refused: `hcadiag mkey churn {device} --duration 10m`.")),
    }
}

fn limit(refusal: &KeyRefusal, keys: &str, budget: u64, context: &Context<'_>) -> Finding {
    let (device, doctor) = (context.argument(), context.doctor());
    match refusal {
        KeyRefusal::Firmware(_) => catalogue::MKEY_LIMIT
            .finding(format!("Firmware refuses more than {keys}"))
            .evidence("It got all the memory that it asked for, so neither the host nor `--memory` is the limit.")
            .next("If an application fails near this count, it or the kernel's key cache holds too many: `rdma resource show mr`.")
            .next(format!("If it fails far below, look for a leak: `hcadiag mkey churn {device}`.")),
        KeyRefusal::Budget(_) => catalogue::MKEY_BUDGET
            .finding(format!("Keys stopped at {keys}, at hcadiag's own memory budget of {}", size(budget)))
            .evidence("This card keeps its keys in host memory, so it fails the same way on a host that is short of it.")
            .next(format!("Raise `--memory` to reach the card's own limit. By default it stays within the memlock limit, which {doctor} checks.")),
        KeyRefusal::HostMemory(reason, _) => catalogue::MKEY_HOST_MEMORY
            .finding(format!("Keys stopped at {keys}, because the host refused more memory: {reason}"))
            .evidence("This card keeps its keys in host memory; its own limit was not reached.")
            .next(format!("{doctor} checks the memlock limit.")),
        KeyRefusal::TableFull(table) => catalogue::MKEY_TABLE_FULL
            .finding(format!("Keys stopped at {keys}, because table {} is full", table.name))
            .evidence(format!("The profile gives it {} entries, some of them reserved. Firmware refused nothing.", table.entries))
            .next(larger_table(table, device)),
    }
}

/// Names only a count that the card takes.
fn larger_table(&FullTable { name, entries, most, enough }: &FullTable, device: &str) -> String {
    match enough {
        _ if most <= entries => format!(
            "The card takes no larger one beside the other tables, which `hcadiag icm {device}` lists."
        ),
        Some(enough) if enough <= most => {
            format!("With `--profile {name}={enough}` there is room for the list of every key.")
        }
        _ => format!("The largest that the card takes is `--profile {name}={most}`."),
    }
}

/// Adds firmware's answer, decoded, where it gave one.
fn with_answer(mut finding: Finding, refusal: &KeyRefusal, context: &Context<'_>) -> Finding {
    match refusal {
        KeyRefusal::Firmware(failure) => {
            finding =
                finding.evidence(format!("{}.", decode::command_failed(failure, context).summary));
            finding.evidence.extend(decode::known_of_syndrome(failure));
            finding
        }
        KeyRefusal::Budget(Some(failure)) | KeyRefusal::HostMemory(_, Some(failure)) => finding
            .evidence(format!(
                "Firmware was told that no page can be given, and answered status {:#x}.",
                failure.status
            )),
        _ => finding,
    }
}
