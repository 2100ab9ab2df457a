//! Rules for the key experiments.

use super::{Context, Flags, catalogue, decode};
use crate::base::units::{counted, size};
use crate::observation::{FullTable, KeyEvent, KeyMemory, KeyRefusal};
use crate::results::{Finding, Severity};

const UNSEEN: &str = "This function's keys live in memory that another function gives, such as a virtual function's parent. That memory cannot be seen from here.";
const PARENT_IS_SHORT: &str =
    "The function that gives the memory had no more to give; its host's kernel log would say so.";
/// The options that only one of `fill` and `churn` takes.
const OF_FILL: &[&str] = &["--max", "--expect-at-least"];
const OF_CHURN: &[&str] = &["--cycles", "--duration", "--live"];

pub(super) fn event(event: &KeyEvent, context: &Context<'_>) -> Finding {
    match *event {
        KeyEvent::Limit { ref refusal, live, advertised, memory, sought } => {
            let finding = limit(refusal, &counted(live, "key"), memory, context)
                .evidence(format!("The card advertises {advertised} keys, and had been given {}.", size(memory.mapped)));
            with_answer(finding, refusal, context).severity(if sought { Severity::Note } else { Severity::Error })
        }
        KeyEvent::Leak { ref refusal, reached, refilled, created, destroyed, memory } => {
            let finding = catalogue::MKEY_LEAK
                .finding(format!("Freed keys do not come back: {reached} fitted, and with all of them freed there is room for {refilled}"))
                .evidence(format!("{} made and {destroyed} freed, each free confirmed by firmware.", counted(created, "key")));
            let finding = match refusal {
                _ if memory.is_unseen => finding.evidence(UNSEEN).suspect("Firmware leaks keys.").suspect(PARENT_IS_SHORT),
                KeyRefusal::Firmware(_) => finding.evidence("Firmware got all the memory that it asked for, so the host is not the limit."),
                _ => finding.evidence("The second fill had the same memory budget and tables as the first."),
            };
            let blame = if memory.is_unseen { "" } else { ", so the fault lies in firmware" };
            let finding = finding.evidence(format!("No kernel driver or application took part{blame}."));
            with_answer(finding, refusal, context)
                .next("Send this report to the vendor, and try another firmware version.")
                .next("Until then, reuse keys where you can; a function level reset should restore the capacity.")
        }
        KeyEvent::BelowAdvertised { fitted, advertised, cycles } => {
            let fill = context.instead("mkey fill", |flags| flags.without(OF_CHURN));
            catalogue::MKEY_BELOW_ADVERTISED
                .finding(format!("After {} firmware has room for {fitted} of the {advertised} keys that it advertises", counted(cycles, "cycle")))
                .evidence("As many fitted a second time.")
                .suspect("Firmware has a lower limit than it advertises, or keeps some keys for itself.")
                .suspect("Firmware leaks a key now and then.")
                .next(format!("{fill} counts them from a reset: if more fit there, the rest had leaked."))
        }
        KeyEvent::CutShort { cycles, bytes_per_key, budget } => catalogue::MKEY_BUDGET
            .finding(format!("The churn stopped after {}, where a leak could have taken hcadiag's own memory budget of {}", counted(cycles, "cycle"), size(budget)))
            .severity(if cycles == 0 { Severity::Error } else { Severity::Warning })
            .evidence(UNSEEN)
            .evidence(format!("So every key made counts against the budget, at an estimate of {} each.", size(bytes_per_key)))
            .next("Raise `--memory` to what the host of that other function can spare."),
        KeyEvent::Relented { failure, live, depth } => {
            let finding = catalogue::MKEY_PASSING_REFUSAL
                .finding(format!("Firmware refused a key with {live} live, and then made the next"))
                .evidence("So this is no limit, yet an application would have seen its registration fail. Only the first such refusal is reported.");
            with_depth(with_answer(finding, &KeyRefusal::Firmware(failure), context), depth, context)
        }
        KeyEvent::Duplicate { key, live, depth } => {
            let finding = catalogue::MKEY_DUPLICATE
                .finding(format!("Firmware handed out key {key:#x}, whose table slot belongs to a live key"))
                .evidence(format!("{} were live. Two regions under one slot can reach each other's memory.", counted(live, "key")));
            with_depth(finding, depth, context)
        }
        KeyEvent::TooFew { created, expected } => catalogue::MKEY_BELOW_EXPECTED
            .finding(format!("Only {} fit, and at least {expected} are expected", counted(created, "key")))
            .next("The next finding, or `--max`, names the limit."),
        KeyEvent::MemoryGrew { before, after, live, cycles } => catalogue::MKEY_MEMORY_GROWTH
            .finding(format!("Firmware's memory grew from {} to {} with {} held", size(before), size(after), counted(live, "key")))
            .evidence(format!("That took {}.", counted(cycles, "cycle")))
            .suspect("Freed keys keep their memory.")
            .suspect("Firmware goes through its whole table before it reuses a slot, and the growth ends there.")
            .next(format!("Go on until it ends or a key is refused: {}.", context.again(|flags| longer(flags, cycles)))),
    }
}

fn longer(flags: Flags, cycles: u64) -> Flags {
    flags.without(&["--cycles", "--duration"]).value("--cycles", [cycles.saturating_mul(20)])
}

/// Says whether commands in flight together can be the cause, and what to run next.
fn with_depth(finding: Finding, depth: usize, context: &Context<'_>) -> Finding {
    let finding = if depth > 1 {
        let alone = context.again(|flags| flags.without(&["--depth"]).value("--depth", [1]));
        finding.next(format!("{alone} shows whether it takes parallel commands."))
    } else {
        finding.evidence("Commands were sent one at a time.")
    };
    finding.next(format!("If it comes back, {}.", context.record()))
}

fn limit(refusal: &KeyRefusal, keys: &str, memory: KeyMemory, context: &Context<'_>) -> Finding {
    let (device, doctor, budget) = (context.argument(), context.doctor(), memory.budget);
    match refusal {
        KeyRefusal::Firmware(_) => {
            let finding = catalogue::MKEY_LIMIT.finding(format!("Firmware refuses more than {keys}"));
            let finding = match memory.is_unseen {
                true => finding.evidence(UNSEEN).suspect("That is firmware's limit for this function.").suspect(PARENT_IS_SHORT),
                false => finding.evidence("It got all the memory that it asked for, so neither the host nor `--memory` is the limit."),
            };
            let churn = context.instead("mkey churn", |flags| flags.without(OF_FILL).without(OF_CHURN));
            finding
                .next("If an application fails near this count, it or the kernel's key cache holds too many: `rdma resource show mr`.")
                .next(match context.run.subcommand {
                    "mkey churn" => "To look for a leak, hold fewer keys than that with `--live`.".to_owned(),
                    _ => format!("If it fails far below, look for a leak: {churn}."),
                })
        }
        KeyRefusal::AfterDenial(_) => catalogue::MKEY_BUDGET
            .finding(format!("Keys stopped at {keys}, some time after firmware had been denied pages"))
            .evidence(format!("It asked for none for the key that it refused. The memory budget is {}.", size(budget)))
            .suspect("It ran out of the pages that it had, and does not ask twice.")
            .suspect("That is firmware's own limit.")
            .next("Raise `--memory` until no page is denied; that tells the two apart."),
        KeyRefusal::Estimate(bytes_per_key) => catalogue::MKEY_BUDGET
            .finding(format!("Keys stopped at {keys}, by an estimate held against hcadiag's own memory budget of {}", size(budget)))
            .evidence(UNSEEN)
            .evidence(format!("The estimate is {} a key. A fill may take half of the budget, since after a leak the second fill takes as much again.", size(*bytes_per_key)))
            .next("Raise `--memory` to what the host of that other function can spare."),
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
fn larger_table(
    &FullTable { name, entries, most, enough }: &FullTable,
    device: impl std::fmt::Display,
) -> String {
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
        KeyRefusal::Firmware(failure) | KeyRefusal::AfterDenial(failure) => {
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
