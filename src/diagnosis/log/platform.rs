//! Rules for what the PCI core and the kernel's own checks report.

use crate::diagnosis::placement::try_placements;
use crate::diagnosis::{Context, catalogue};
use crate::observation::{Crash, CrashKind, Tie};
use crate::results::{Finding, Severity};

pub(super) fn pcie_error(kind: &str, corrected: bool, context: &Context<'_>) -> Finding {
    let doctor = format!("{} shows the link and its error counts.", context.doctor());
    let finding = if corrected {
        catalogue::PCI_BUS_ERROR
            .finding(format!("The PCIe link to the card corrected an error ({kind})"))
            .severity(Severity::Warning)
            .evidence("No data was lost. Many such errors point at a marginal link.")
    } else {
        catalogue::PCI_BUS_ERROR
            .finding(format!("An uncorrected PCIe error hit the path to the card ({kind})"))
            .suspect("The card did not answer a request in time, as during a reset or a change of power state.")
            .suspect("The link is faulty: the slot, a riser, power or heat.")
    };
    finding.next(doctor).next("Reseat the card, or try another slot.")
}

pub(super) fn port_error(kind: &str, corrected: bool, context: &Context<'_>) -> Finding {
    let (what, severity, effect) = if corrected {
        ("corrected an error", Severity::Note, "No data was lost.")
    } else {
        (
            "had an uncorrected error",
            Severity::Warning,
            "Any adapter behind it may have lost data or its link.",
        )
    };
    catalogue::PCI_BUS_ERROR
        .finding(format!("A PCIe port {what} ({kind}), and the log does not show what is behind the port"))
        .severity(severity)
        .evidence(effect)
        .next(format!("`ls /sys/bus/pci/devices/{}` or `lspci -tv` shows what is behind it.", context.argument()))
        .next("If an adapter is, `hcadiag doctor` with its address shows the link and its error counts.")
}

pub(super) fn crash(crash: &Crash, context: &Context<'_>) -> Finding {
    let (what, severity) = match crash.kind {
        CrashKind::Warning => ("The kernel raised a warning", Severity::Warning),
        CrashKind::Hang => ("A task or a CPU hung", Severity::Warning),
        CrashKind::Oops => ("The kernel oopsed", Severity::Error),
        CrashKind::Corruption => ("Host memory was corrupted", Severity::Error),
    };
    let entry = if crash.kind == CrashKind::Corruption {
        &catalogue::MEMORY_CORRUPTED
    } else {
        &catalogue::KERNEL_CRASH
    };
    match crash.tie {
        Tie::None => catalogue::KERNEL_CRASH
            .finding(format!("{what}, and nothing ties that to an adapter"))
            .severity(Severity::Note),
        Tie::SoftwareRoce => software_roce(format!("{what} in")).severity(severity),
        Tie::BringUp => entry
            .finding(format!("{what} while the card was being brought up"))
            .evidence("Only the order of events ties this to the card. It came first, so what failed later may merely follow from it.")
            .suspect("The card's DMA wrote to memory that it does not own: firmware overran what it was given, or was given wrong bus addresses (as under Xen).")
            .suspect("A bug in the driver, or elsewhere in the kernel.")
            .next(context.resetting(format!("`hcadiag check {}` brings the card up behind the IOMMU, with guard pages that catch a stray write.", context.argument())))
            .next(try_placements(context))
            .next("Boot with the IOMMU on and strict (`iommu.strict=1`): stray DMA then faults instead of corrupting."),
        Tie::Driver => entry
            .finding(format!("{what} in the adapter's driver"))
            .severity(severity)
            .evidence("The trace runs through the driver's module.")
            .suspect("A bug in the driver, or an answer of the card that it did not expect.")
            .next("Try a newer kernel; report the whole trace to linux-rdma or netdev."),
    }
}

pub(super) fn software_roce(what: String) -> Finding {
    catalogue::LOG_SOFTWARE_ROCE
        .finding(format!("{what} rdma_rxe, which is software RoCE: no adapter firmware is involved"))
        .evidence("rdma_rxe does RDMA in the kernel, over any network interface, so there is no card to test.")
        .next("Try a newer kernel; report the whole trace to linux-rdma.")
}
