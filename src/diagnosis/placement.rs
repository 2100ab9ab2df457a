//! Rules for failures that depend on where DMA memory lies.

use super::{Context, catalogue};
use crate::base::units::size;
use crate::observation::{Culprit, Doubt, IovaObstacle, PlacementProblem};
use crate::results::{DmaRow, Finding, IovaRange, Placement};

pub(super) fn problem(problem: &PlacementProblem, context: &Context<'_>) -> Finding {
    match problem {
        PlacementProblem::Refused { address, obstacle } => refused(*address, *obstacle),
        PlacementProblem::Untested { name, reason } => catalogue::DMA_UNTESTED
            .finding(format!("The placement \"{name}\" was not tested: {reason}")),
        PlacementProblem::Confirmed { culprit, failure, failed } => {
            confirmed(*culprit, failure, failed, context)
        }
        PlacementProblem::Unconfirmed { name, doubt } => unconfirmed(name, *doubt, context),
    }
}

fn refused(address: u64, obstacle: IovaObstacle) -> Finding {
    let reason = match obstacle {
        IovaObstacle::PciWindow(window) => {
            format!("it lies in {window}, which the host routes to PCI devices")
        }
        IovaObstacle::Reserved(gap) => format!("it lies in {gap}, which the IOMMU does not map"),
        IovaObstacle::Beyond(last) => format!("the IOMMU's usable range ends at {last:#x}"),
    };
    catalogue::DMA_PLACEMENT_REFUSED
        .finding(format!("No memory can be mapped at IOVA {address:#x}: {reason}"))
        .evidence("The card was sent no command.")
        .next("Give `--iova` another address, or `high` for the highest that can be had.")
}

fn confirmed(
    culprit: Culprit,
    failure: &DmaRow,
    failed: &[String],
    context: &Context<'_>,
) -> Finding {
    let placement = failure.placement.unwrap_or_default();
    let place = placement.used.map(|used| used.to_string()).unwrap_or_default();
    let finding = match culprit {
        Culprit::Bit { bit, passed } => failing_bit(bit, passed),
        Culprit::Addresses => catalogue::DMA_HIGH_ADDRESS
            .finding(format!("DMA fails at IOVA {place}, and works at other high addresses"))
            .suspect("The platform keeps these addresses for something else, and does not tell the kernel.")
            .suspect("The card, or a bridge above it, loses one of the lower address bits."),
        Culprit::Boundary => catalogue::DMA_HIGH_ADDRESS
            .finding("DMA fails when the card's memory lies on both sides of 4 GiB")
            .suspect("The platform keeps the addresses just below 4 GiB for something else, and does not tell the kernel.")
            .suspect("The card or its firmware takes the upper 32 bits of one address for those of another."),
        Culprit::SmallChunks => catalogue::DMA_SMALL_CHUNKS
            .finding(format!(
                "The card fails when it is given its memory in chunks of {}",
                size(placement.chunk_bytes.unwrap_or_default())
            ))
            .evidence("The memory was as contiguous as in the low placement; only its list was longer.")
            .suspect("Firmware cannot keep so many chunks, or mishandles a list that takes several commands."),
        Culprit::Scatter => catalogue::DMA_SCATTER
            .finding("The card fails when its memory is scattered, and works when it is contiguous")
            .suspect("Firmware takes the pages that it is given to follow one another.")
            .suspect("Firmware overruns a page, which goes unseen while the next one is its own too."),
    };
    let finding = finding
        .evidence(format!(
            "With memory at {place}, step {} failed: {} ({}).",
            failure.failed_step.as_deref().unwrap_or("unknown"),
            failure.reason.as_deref().unwrap_or_default(),
            failure.failure.as_deref().unwrap_or_default()
        ))
        .evidence(format!("These placements failed: {}.", failed.join(", ")))
        .evidence("The low placement passed before and after each of them.")
        .next(format!("{} repeats the failure alone.", check_under(&placement, context)));
    match culprit {
        Culprit::SmallChunks | Culprit::Scatter => finding
            .next("Linux gives single pages when its memory is fragmented, and under Xen. Keep the IOMMU on for this card, and try another firmware version."),
        _ => finding
            .next("Run the same in another slot or host: if the failure follows the card, it is the card's.")
            .next("To get going, boot with `iommu.passthrough=0`: Linux then gives the card addresses below 4 GiB while it has any."),
    }
}

fn failing_bit(bit: u32, passed: IovaRange) -> Finding {
    let next = passed.top_bit() + 1;
    let summary = match next < bit {
        true => format!("DMA first fails at one of the address bits {next} to {bit}"),
        false => format!("DMA first fails at address bit {bit}"),
    };
    let mut finding = catalogue::DMA_HIGH_ADDRESS
        .finding(summary)
        .evidence(format!("Memory at {passed} works, which takes the bits up to {}.", next - 1));
    if next < bit {
        finding = finding.evidence("No memory could be placed to test the bits between.");
    }
    let card = "The card or its firmware drops the upper bits of an address.";
    let path =
        "A bridge, the root complex or the IOMMU passes fewer address bits than the IOMMU reports.";
    let guest = "In a guest: the virtual IOMMU offers more address bits than the host's has.";
    // 32 bits are what a card's own registers and descriptors split an address into.
    let suspects = if next <= u32::BITS { [card, path, guest] } else { [path, guest, card] };
    suspects.into_iter().fold(finding, Finding::suspect).evidence(
        "Linux's driver sets a DMA mask of 64 bits, so it may give the card such addresses.",
    )
}

fn unconfirmed(name: &str, doubt: Doubt, context: &Context<'_>) -> Finding {
    let why = match doubt {
        Doubt::LowFailedAfterwards => "the low placement did not pass afterwards either",
        Doubt::PassedWhenRepeated => "it passed when it was repeated",
        Doubt::NotRepeated => "it was not repeated",
        Doubt::EventWasWritten => "the card wrote its event, so its DMA worked",
    };
    catalogue::DMA_UNCONFIRMED
        .finding(format!("The failure under \"{name}\" need not come from the placement: {why}"))
        .next(format!(
            "Run {} again, after a power cycle if the card no longer starts.",
            context.again(|flags| flags)
        ))
}

/// Advice after a log has shown corruption or an IOMMU fault, which `check` alone may not repeat.
pub(super) fn try_placements(context: &Context<'_>) -> String {
    context.resetting(format!(
        "`hcadiag dma {}` gives the card high addresses and scattered single pages, as Linux does and `check` does not.",
        context.argument()
    ))
}

/// The command that checks the card under this placement, in backquotes.
fn check_under(placement: &Placement, context: &Context<'_>) -> String {
    context.instead("check", |flags| {
        let others = flags.without(&PLACEMENT_FLAGS);
        let options = placement.options().into_iter();
        options.fold(others, |flags, (name, value)| flags.value(name, [value]))
    })
}

pub(super) const PLACEMENT_FLAGS: [&str; 3] = ["--iova", "--dma-chunk", "--dma-scatter"];
