//! Work requests that failed without an error completion.

use super::{Context, catalogue};
use crate::finding::Finding;
use crate::observation::FastregProblem;
use crate::units;

pub(super) fn problem(problem: &FastregProblem, context: &Context<'_>) -> Finding {
    let device = context.argument();
    let stronger = format!(
        "`hcadiag mkey fastreg {device} --fence strong` rules out the fence; if it still fails, send the vendor this report."
    );
    match problem {
        FastregProblem::NoCompletion { cycle, request, limit, completed_before } => {
            let mut finding = catalogue::CQE_MISSING
                .finding(format!(
                    "The {request} of cycle {cycle} got no completion in {}",
                    units::duration(limit.used)
                ))
                .evidence("Firmware is running: its health counter moves, and its health buffer is empty.");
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
                    .suspect("The card cannot read the send queue, or write the completion queue.")
                    .next("Look in `dmesg` for IOMMU faults and PCIe errors of this device.")
            } else {
                finding
                    .evidence(format!(
                        "It is request {} on this queue pair, so doorbells and DMA have worked.",
                        completed_before + 1
                    ))
                    .suspect("The card's send engine has stopped on this queue pair.")
                    .next(stronger)
            }
        }
        FastregProblem::WrongBytes { cycle, expected, found } => {
            let hex =
                |bytes: &[u8]| bytes.iter().map(|byte| format!("{byte:02x}")).collect::<String>();
            let wrong = expected.iter().zip(found).filter(|(sent, seen)| sent != seen).count();
            catalogue::MKEY_WRONG_DATA
                .finding(format!("The write of cycle {cycle} succeeded, yet {wrong} of its {} bytes are not in the key's pages", expected.len()))
                .evidence(format!("Sent  {}", hex(expected)))
                .evidence(format!("Found {}", hex(found)))
                .suspect("The card used the key's list of an earlier cycle: the fence is too weak.")
                .suspect("The card's DMA goes astray, or is not coherent with the CPU's caches.")
                .next(stronger)
        }
    }
}
