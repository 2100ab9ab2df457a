//! Rules for what an IOMMU refused, by its reason.

use super::advice::with_suspects;
use crate::diagnosis::placement::try_placements;
use crate::diagnosis::{Context, Source, catalogue};
use crate::observation::{DmaReason, RemapReason};
use crate::results::Finding;

const UNMAPPED: &str =
    "Software unmapped a buffer that the card was still using, or never mapped it.";
const STALE: &str =
    "The card uses an address that it was not given, or one from an earlier kernel.";
const ALIAS: &str =
    "Its requests carry another requester id than the IOMMU expects, as behind some bridges.";
const TABLES: &str =
    "A bug in the kernel's IOMMU driver, or memory corruption, has spoilt the tables.";

pub(super) fn dma_fault(
    write: Option<bool>,
    address: Option<u64>,
    reason: Option<DmaReason>,
    context: &Context<'_>,
) -> Finding {
    let access = match write {
        Some(true) => "DMA write",
        Some(false) => "DMA read",
        None => "DMA",
    };
    let place = address.map(|address| format!(" at IOVA {address:#x}")).unwrap_or_default();
    let device = context.argument();
    let (meaning, suspects, next) = of_dma(reason);
    let mut finding = catalogue::DMA_UNREACHABLE
        .finding(format!("The IOMMU blocked the card's {access}{place}"))
        .evidence("The card was alive and asked for memory; the access never got there.");
    finding.evidence.extend(meaning.map(String::from));
    match context.source {
        Source::Live => finding
            .suspect("The card uses an address that it was not given, or one from before its reset.")
            .suspect(ALIAS)
            .next(format!("`hcadiag check {device} -v` logs every mapping, to compare with that address."))
            .next(format!("{} checks the path to the card.", context.doctor())),
        Source::Log if suspects.contains(&STALE) => with_suspects(finding, suspects)
            .next(next)
            .next(context.resetting(format!("`hcadiag check {device}` runs the card behind the IOMMU with guard pages: if that passes, look at the software.")))
            .next(try_placements(context)),
        Source::Log => with_suspects(finding, suspects).next(next),
    }
}

/// A reason's meaning, its suspects and the first step.
fn of_dma(
    reason: Option<DmaReason>,
) -> (Option<&'static str>, &'static [&'static str], &'static str) {
    const GPU: &str =
        "It is a GPU's or another device's address, which the IOMMU does not map for the card.";
    const WHEN: &str = "Note what had just ended or been unloaded, and whether /proc/iomem has the address in another device's BAR.";
    const OTHER_KERNEL: &str =
        "Look for the IOMMU's own errors earlier in `dmesg`, and compare with another kernel.";
    let Some(reason) = reason else { return (None, &[UNMAPPED, STALE], WHEN) };
    let (meaning, suspects, next): (_, &[_], _) = match reason {
        DmaReason::NotMapped => {
            ("The reason is that nothing is mapped at that address.", &[UNMAPPED, GPU, STALE], WHEN)
        }
        DmaReason::NotWritable => (
            "The reason is that the page is not mapped for writing, which mostly means not mapped at all.",
            &[UNMAPPED, "The buffer was mapped for the card to read only.", GPU, STALE],
            WHEN,
        ),
        DmaReason::NotReadable => (
            "The reason is that the page is not mapped for reading, which mostly means not mapped at all.",
            &[UNMAPPED, GPU, STALE],
            WHEN,
        ),
        DmaReason::Permission => (
            "The reason is that the page is mapped, but not for this kind of access.",
            &[
                "Software mapped the buffer for the other direction, or registered it without that right.",
            ],
            "Compare the access with the flags of the buffer's registration or DMA mapping.",
        ),
        DmaReason::NotAttached => (
            "The reason is that the IOMMU has no entry for this requester: no address would have worked.",
            &[
                "The function went on with DMA after its driver or guest had let go of it, or across a kexec.",
                ALIAS,
                "The BIOS's tables leave this function out.",
            ],
            "`ls -l /sys/bus/pci/devices/*/iommu_group` shows whether the function has a group, and `lspci -tv` the bridges above it.",
        ),
        DmaReason::AddressTooWide => (
            "The reason is that the address is beyond what the IOMMU can translate.",
            &[
                "Software gave the card a value that is no DMA address, such as a failed mapping's or a pointer.",
                "A BAR or memory lies above the IOMMU's address width, as with a high MMIO base in the BIOS.",
                STALE,
            ],
            "Compare the address with /proc/iomem, and with the IOMMU's address width early in `dmesg`.",
        ),
        DmaReason::BadTables => (
            "The reason is that the IOMMU's own tables are invalid or unreadable, which the card has no part in.",
            &[TABLES, "They are left from an earlier kernel, as under kdump."],
            OTHER_KERNEL,
        ),
        DmaReason::Ats => (
            "The reason is a kind of request that the IOMMU does not allow this function, mostly one of Address Translation Services (ATS).",
            &[
                "ATS is on in the card and off in the IOMMU, as after a change of driver or in a guest.",
            ],
            "`lspci -vvv` shows ATSCtl, and `mstconfig query` ATS_ENABLED; compare with a boot that has `pci=noats`.",
        ),
        DmaReason::Pasid => (
            "The reason is a process address space id (PASID) that the IOMMU does not allow this function.",
            &[
                "The process or domain that owned the PASID is gone, or PASIDs are not enabled for the function.",
            ],
            "`lspci -vvv` shows PASIDCtl; on Intel, compare with a boot that has `intel_iommu=sm_off`.",
        ),
        DmaReason::InterruptRange => (
            "The reason is that the address translates into the range that is reserved for interrupts.",
            &["Software mapped that range as if it were memory.", TABLES],
            OTHER_KERNEL,
        ),
    };
    (Some(meaning), suspects, next)
}

pub(super) fn interrupt_blocked(reason: Option<RemapReason>, context: &Context<'_>) -> Finding {
    const OTHER_ID: &str = "The message carries another requester id than its remapping entry allows, as behind some bridges.";
    const FREED: &str = "The card sends a message that was set up earlier and has been freed, as after a kexec or a driver's unload.";
    const OVERWRITTEN: &str = "The card's MSI-X table holds a message that the kernel did not write, as after a reset that it does not know of.";
    let (meaning, suspects): (_, &[_]) = match reason {
        None => ("The fault lies in the remapping table or in the message.", &[OTHER_ID, FREED]),
        Some(RemapReason::WrongRequester) => (
            "The reason is that its requester id is not the one in the remapping entry.",
            &[OTHER_ID, FREED],
        ),
        Some(RemapReason::EntryAbsent) => {
            ("The reason is that its remapping entry is not in use.", &[FREED, OVERWRITTEN])
        }
        Some(RemapReason::IndexTooLarge) => (
            "The reason is that it names an entry beyond the remapping table.",
            &[OVERWRITTEN, FREED],
        ),
        Some(RemapReason::MalformedMessage) => (
            "The reason is that the message has reserved bits set.",
            &[OVERWRITTEN, "It is no interrupt, but a stray DMA write into the interrupt range."],
        ),
        Some(RemapReason::CompatibilityFormat) => (
            "The reason is that the message is in the format from before remapping.",
            &["It was set up by the BIOS or an earlier kernel, without remapping.", OVERWRITTEN],
        ),
        Some(RemapReason::BadTable) => (
            "The reason is that the remapping table is invalid or unreadable, which the card has no part in.",
            &[TABLES],
        ),
    };
    let finding = catalogue::IRQ_BLOCKED
        .finding("The IOMMU blocked the card's interrupt")
        .evidence("The card did send it.")
        .evidence(meaning);
    let finding = with_suspects(finding, suspects)
        .next("`lspci -tv` shows the bridges above the card, and /proc/interrupts whether its other interrupts arrive.");
    match reason {
        Some(RemapReason::BadTable) => finding.next("Compare with another kernel."),
        _ => finding
            .next(context.resetting(format!(
                "`hcadiag irq {}` raises every vector and shows which arrive.",
                context.argument()
            )))
            .next("Compare with a boot that has `intremap=nosid`, then `intremap=off`."),
    }
}
