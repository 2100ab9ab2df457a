//! Rules for the DMA memory that the card is given.

use super::placement::PLACEMENT_FLAGS;
use super::{Context, Source, catalogue};
use crate::base::units::{counted, size};
use crate::observation::{Command, StrayWrite};
use crate::results::Finding;

pub(super) fn mailbox_untouched(command: Command, context: &Context<'_>) -> Finding {
    let look = match context.source {
        Source::Live => "Look for IOMMU faults: `dmesg | hcadiag explain`.".to_owned(),
        Source::Log => "Look for IOMMU faults; in a guest, in the host's log too.".to_owned(),
    };
    catalogue::DMA_UNREACHABLE
        .finding(format!("The card's DMA does not reach host memory: {command} succeeded but wrote nothing"))
        .evidence(command.described())
        .evidence(format!("Firmware reported success for {command}, and its output mailbox is as the host left it."))
        .evidence("The command went through registers, so the card is alive and its BAR works.")
        .suspect("The IOMMU blocks or misdirects the card's DMA, as in a nested guest.")
        .suspect("A bridge above the card has bus mastering off, or a smaller payload size.")
        .next(look)
        .next(format!("{} checks the path to the card.", context.doctor()))
}

pub(super) fn stray_write(write: &StrayWrite, context: &Context<'_>) -> Finding {
    let side = if write.iova < write.buffer_iova { "before" } else { "past the end of" };
    let sample: Vec<String> = write.sample.iter().map(|byte| format!("{byte:02x}")).collect();
    let part = if write.scattered_guards_hit.is_some() { "a chunk of " } else { "" };
    let (placement, _) = context.run.shared.clone().partition(&PLACEMENT_FLAGS);
    let placement: String = placement.words().map(|word| format!(" {word}")).collect();
    let device = format!("{}{placement}", context.argument());
    let mut finding = catalogue::DMA_STRAY_WRITE
        .finding(format!(
            "The card wrote {} {side} {part}the {}",
            counted(write.bytes, "byte"),
            write.purpose
        ))
        .evidence(format!(
            "It was given {} at IOVA {:#x}; the guard page changed at {:#x}.",
            size(write.buffer_bytes),
            write.buffer_iova,
            write.iova
        ))
        .evidence(format!("The bytes begin {}.", sample.join(" ")));
    if let Some(guards) = write.scattered_guards_hit.filter(|&guards| guards > 1) {
        finding = finding
            .evidence(format!("{guards} of the guards between its scattered chunks changed."))
            .suspect("Firmware takes the pages that it is given to follow one another.");
    }
    finding
        .evidence("Under a kernel driver this write would corrupt other memory, and any later failure may follow from it.")
        .suspect("Firmware uses more memory than it asked for.")
        .next(format!("Find the step that does it: run `hcadiag check {device}` with `--until` and one step after another."))
        .next("Keep the IOMMU on for this card, and try another firmware version.")
}

pub(super) fn pages_kept(given: u64, returned: u64) -> Finding {
    catalogue::PAGES_NOT_RETURNED
        .finding(format!("Firmware kept {} of the {given} that it was given", counted(given.saturating_sub(returned), "page")))
        .evidence("It stopped returning pages when asked for them at teardown.")
        .evidence("They stayed mapped until the card's DMA was stopped.")
        .suspect("Firmware still holds an object that was destroyed, or leaks pages.")
        .next("Under a kernel driver these pages are lost at each unload. Try another firmware version.")
}

pub(super) fn profile_refused(table: &str, reason: &str, context: &Context<'_>) -> Finding {
    catalogue::ICM_PROFILE
        .finding(format!("The profile does not fit the card, at table {table}: {reason}"))
        .evidence("INIT_HCA was not sent.")
        .next(format!(
            "Give table {table} another count with `--profile`; `hcadiag icm {}` shows the usual ones.",
            context.argument()
        ))
}

pub(super) fn over_budget(wanted: u64, allocated: u64, budget: u64) -> Finding {
    catalogue::MEMORY_BUDGET
        .finding(format!(
            "The card needs more than the {} of memory that it may be given",
            size(budget)
        ))
        .evidence(format!("It had {} and needed {} more.", size(allocated), size(wanted)))
        .next("Allow more with `--memory SIZE`, unless the amount is absurd for this card.")
}

pub(super) fn refused(wanted: u64, allocated: u64, reason: &str, context: &Context<'_>) -> Finding {
    catalogue::MEMORY_REFUSED
        .finding(format!("The host refused {} more for the card: {reason}", size(wanted)))
        .evidence(format!("The card had {} by then.", size(allocated)))
        .next(format!("{} checks the memlock limit and gives the cure.", context.doctor()))
}
