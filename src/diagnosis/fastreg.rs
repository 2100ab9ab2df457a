//! Work requests that failed without an error completion.

use super::{Context, catalogue};
use crate::base::units;
use crate::observation::{FastregCycle, FastregProblem};
use crate::results::Finding;

pub(super) fn problem(problem: &FastregProblem, context: &Context<'_>) -> Finding {
    match problem {
        FastregProblem::NoCompletion { cycle, request, limit, completed_before } => {
            let mut finding = catalogue::CQE_MISSING
                .finding(format!(
                    "The {request} of cycle {} got no completion in {}",
                    cycle.number,
                    units::duration(limit.used)
                ))
                .evidence(
                    "The card answers on PCI, and firmware has recorded no error in this run.",
                );
            if limit.used < limit.linux {
                finding = finding.evidence(format!(
                    "That is less than the {} that Linux gives a command.",
                    units::duration(limit.linux)
                ));
            }
            if *completed_before == 0 {
                finding
                    .evidence("No work request has completed, although commands do.")
                    .suspect("The send doorbell does not arrive whole: something splits 64-bit writes to the BAR.")
                    .suspect("The card cannot read the send queue, or write the CQ.")
                    .next("Look in `dmesg` for IOMMU faults and PCIe errors of this device.")
            } else {
                let finding = finding
                    .evidence(format!(
                        "It is request {} on this QP, so doorbells and DMA have worked.",
                        completed_before + 1
                    ))
                    .suspect("The card's send engine has stopped on this QP.");
                with_fence(finding, *cycle, context)
            }
        }
        FastregProblem::WrongBytes { cycle, expected, found } => {
            let hex =
                |bytes: &[u8]| bytes.iter().map(|byte| format!("{byte:02x}")).collect::<String>();
            let wrong = expected.iter().zip(found).filter(|(sent, seen)| sent != seen).count();
            let finding = catalogue::MKEY_WRONG_DATA
                .finding(format!("The write of cycle {} succeeded, yet {wrong} of its {} bytes are not in the key's pages", cycle.number, expected.len()))
                .evidence(format!("Sent  {}", hex(expected)))
                .evidence(format!("Found {}", hex(found)))
                .suspect("The card used the key's list of an earlier cycle.")
                .suspect("The card's DMA goes astray, or is not coherent with the CPU's caches.");
            with_fence(finding, *cycle, context)
        }
    }
}

/// Says whether the fence can be the cause, and what to run next.
pub(super) fn with_fence(finding: Finding, cycle: FastregCycle, context: &Context<'_>) -> Finding {
    let finding = if cycle.has_strongest_fence {
        finding
            .evidence("Each registration had the strongest fence, so the fence is not the cause.")
    } else {
        let stronger =
            context.again(|flags| flags.without(&["--fence"]).value("--fence", ["strong"]));
        finding
            .suspect("The fence between requests on the key is too weak.")
            .next(format!("See whether it depends on the fence: {stronger} has the strongest."))
    };
    finding.next(format!("Try another firmware version, and {}.", context.record()))
}
