//! Rules for a command that never ended, or ended in nonsense.

use hw_defs::adapters::Family;

use super::{Context, Source, catalogue};
use crate::base::units;
use crate::observation::{Command, Limit, Stall};
use crate::results::Finding;

const DMA_BLOCKED: &str = "DMA does not reach host memory: the IOMMU, a bridge with bus mastering off, or for a virtual function a port without ARI forwarding.";

pub(super) fn timed_out(stall: &Stall, context: &Context<'_>) -> Finding {
    let finding = if is_silent(stall) {
        no_response(stall, context)
    } else if stall.progress.event_written == Some(true) {
        no_interrupt(stall, context)
    } else if lost_only_its_event(stall) {
        no_entry(stall)
    } else {
        timeout(stall, context)
    };
    with_limit(with_evidence(finding, stall), stall.limit)
}

/// Says so where a finding was reached under a shorter deadline than Linux's.
pub(super) fn with_limit(finding: Finding, limit: Option<Limit>) -> Finding {
    match limit {
        Some(Limit { used, linux }) if used < linux => finding.evidence(format!(
            "The deadline was {}, shorter than Linux's {}; a slow card might have met that one.",
            units::duration(used),
            units::duration(linux)
        )),
        _ => finding,
    }
}

/// On mlx5 a command is fetched and answered by DMA alone, while health is read from a register.
fn is_silent(stall: &Stall) -> bool {
    stall.command.family == Family::Mlx5
        && stall.healthy
        && stall.answered_before == Some(false)
        && stall.polled_retry == Some(false)
}

fn lost_only_its_event(stall: &Stall) -> bool {
    let progress = stall.progress;
    // The older cards complete such a command by its event alone, so there it takes a second
    // missing event to tell a dead queue from one command that hung.
    let completed = progress
        .completed
        .unwrap_or(progress.taken == Some(true) && stall.event_retry == Some(false));
    progress.event_written == Some(false) && completed && stall.polled_retry == Some(true)
}

fn no_response(stall: &Stall, context: &Context<'_>) -> Finding {
    catalogue::CMD_NO_RESPONSE
        .finding(format!(
            "Firmware is alive but answered neither {} nor any other command",
            stall.command
        ))
        .suspect(DMA_BLOCKED)
        .suspect("Firmware's command processor hangs while its health counter runs on.")
        .next("Look for IOMMU faults: `dmesg | hcadiag explain`.")
        .next(format!("{} checks the path to the card.", context.doctor()))
}

fn no_interrupt(stall: &Stall, context: &Context<'_>) -> Finding {
    catalogue::IRQ_NOT_DELIVERED
        .finding(format!(
            "The card wrote the event for {}, but no interrupt arrived",
            stall.command
        ))
        .next(format!("`hcadiag irq {}` tests every vector and mode.", context.argument()))
        .next(format!(
            "{} goes on without interrupts.",
            context.again(|flags| flags.without(&["--completion"]))
        ))
}

fn no_entry(stall: &Stall) -> Finding {
    catalogue::EQ_NO_ENTRY
        .finding(format!("The card wrote no event for {}, although polled commands complete", stall.command))
        .evidence("With no event the card has no reason to interrupt, so this says nothing against interrupt routing.")
        .suspect("Firmware accepted the EQ without setting it up, as some versions do after a function level reset.")
        .suspect("The card's writes to the queue's memory are lost.")
        .next("Power-cycle the card and run again; if that cures it, the reset is at fault.")
        .next("Try another firmware version.")
}

fn timeout(stall: &Stall, context: &Context<'_>) -> Finding {
    let (command, device) = (stall.command, context.argument());
    let within = stall
        .limit
        .map(|limit| format!(" within {}", units::duration(limit.used)))
        .unwrap_or_default();
    let mut finding = catalogue::CMD_TIMEOUT.finding(format!("{command} did not complete{within}"));
    finding = finding.evidence(command.described());
    let never_taken = stall.progress.taken == Some(false);
    let awaits_event =
        stall.progress.event_written == Some(false) && stall.progress.completed.is_none();
    finding = match stall.polled_retry {
        Some(true) if awaits_event && !never_taken && stall.event_retry.is_none() => finding
            .suspect("The card completes commands but writes no event; this family shows a completion in no other way.")
            .suspect(format!("Firmware hangs in {command} itself, or is slower than the deadline."))
            .next(format!("`hcadiag irq {device} --vectors 0` tells the two apart.")),
        Some(true) => finding.suspect(format!(
            "Firmware hangs in {command} itself, or is slower than the deadline."
        )),
        Some(false) if never_taken || stall.answered_before == Some(true) => finding
            .suspect(format!("Firmware's command processor stopped at {command}."))
            .suspect("The card's DMA stopped reaching host memory."),
        None if stall.answered_before == Some(true) && context.source == Source::Live => finding
            .suspect(format!("Firmware hangs in {command}, or is slower than the deadline."))
            .suspect("The card's DMA stopped reaching host memory."),
        None if context.source == Source::Log && is_first_by_dma(command) => finding
            .evidence("It is among the first commands that need DMA, and it is polled, so interrupts play no part.")
            .suspect(DMA_BLOCKED)
            .suspect("Firmware is stuck."),
        _ if context.source == Source::Live || stall.progress.event_written == Some(false) || is_polled(command) => finding
            .suspect("Firmware is stuck, or slower than the deadline.")
            .suspect("The card's DMA does not reach host memory."),
        _ => finding
            .suspect("Firmware is stuck.")
            .suspect("The card's DMA does not reach host memory.")
            .suspect("The command completed, and its interrupt was lost."),
    };
    match context.source {
        Source::Log => finding
            .next(match is_first_by_dma(command) {
                true => "Look for IOMMU faults, in a guest in the host's log too. For a virtual function, `lspci -vvv` shows whether it reads all ones, and ARIFwd at the port above.",
                false => "Look for IOMMU faults, and read the card's lines in /proc/interrupts twice: counts that stand still point at lost interrupts or stuck firmware.",
            })
            .next(context.resetting(format!("`hcadiag check {device}` tells these causes apart on the card."))),
        Source::Live => finding
            .evidence("The card never reported the command as done, so interrupt routing is not the cause.")
            .next(format!("First {}.", context.record()))
            .next("Power-cycle the card, or try another firmware version."),
    }
}

fn is_first_by_dma(command: Command) -> bool {
    matches!(command.name(), Some("ENABLE_HCA" | "QUERY_FW"))
}

/// Whether Linux sends it before it has an EQ.
fn is_polled(command: Command) -> bool {
    const EARLY: [&str; 10] = [
        "QUERY_ISSI",
        "SET_ISSI",
        "INIT_HCA",
        "MAP_FA",
        "RUN_FW",
        "MOD_STAT_CFG",
        "QUERY_DEV_CAP",
        "SET_ICM_SIZE",
        "MAP_ICM_AUX",
        "QUERY_ADAPTER",
    ];
    command.name().is_some_and(|name| EARLY.contains(&name))
}

fn with_evidence(mut finding: Finding, stall: &Stall) -> Finding {
    let progress = stall.progress;
    let health = match stall.command.family {
        Family::Mlx5 => "Firmware's health counter advances, and its health buffer is empty.",
        Family::Mthca | Family::Mlx4 => {
            "The card answers on PCI, and has reported no catastrophic error."
        }
    };
    let completed = progress.completed.filter(|_| stall.command.family == Family::Mlx5);
    let facts = [
        (
            progress.taken,
            "The go bit is clear: the card took the command.",
            "The go bit is still set.",
        ),
        (
            completed,
            "The card handed the command's entry back.",
            "The card still owns the command's entry.",
        ),
        (progress.event_written, "Its event is in the EQ.", "The EQ holds no event for it."),
        (
            stall.answered_before,
            "Earlier commands were answered.",
            "No command has been answered since the reset.",
        ),
        (
            stall.polled_retry,
            "A polled command was answered afterwards.",
            "A polled command afterwards got no answer either.",
        ),
        (
            stall.event_retry,
            "Another command's event was written afterwards.",
            "Another command got no event either.",
        ),
    ];
    let known = facts.into_iter().filter_map(|(fact, yes, no)| Some(if fact? { yes } else { no }));
    finding.evidence.extend(known.chain(stall.healthy.then_some(health)).map(String::from));
    finding
}

pub(super) fn bad_reply(command: Option<Command>, what: &str, context: &Context<'_>) -> Finding {
    let origin = command.map_or("The card gave".to_owned(), |command| format!("{command} gave"));
    let verbose = context.again(|flags| flags.switch("-vv", true));
    catalogue::FW_BAD_REPLY
        .finding(format!("{origin} an answer that cannot be right: {what}"))
        .evidence("hcadiag did not act on the value.")
        .suspect("Firmware or its configuration is damaged.")
        .suspect("Data is corrupted on its way over PCI.")
        .next(format!("{verbose} shows the bytes of every reply."))
}
