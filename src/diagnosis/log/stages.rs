//! Rules for the failure exits of the drivers' probe, interrupt, SR-IOV and page paths.

use super::advice::{check, with_suspects};
use crate::base::Errno;
use crate::diagnosis::Context;
use crate::diagnosis::catalogue::{self, Entry};
use crate::observation::Stage;
use crate::results::Finding;

const REALLOC: &str =
    "Turn on SR-IOV and decoding above 4 GiB in the BIOS, or boot with `pci=realloc`.";
const NO_ANSWER: &str = "The card does not answer, so that what the driver read is all ones.";
const LSPCI: &str = "`lspci -vvv` on the card shows whether it answers, and its BARs.";
const MEMORY: &str =
    "`free` and /proc/buddyinfo show whether the host has memory, and in large enough pieces.";

/// What a stage's failure means.
struct Exit {
    entry: &'static Entry,
    summary: &'static str,
    evidence: &'static str,
    suspects: &'static [&'static str],
    next: &'static [&'static str],
}

/// `reported` is the driver's message with its errno, as a clause.
pub(super) fn failed(
    stage: Stage,
    errno: Option<Errno>,
    reported: &str,
    context: &Context<'_>,
) -> Finding {
    let exit = exit(stage, errno);
    let finding = exit.entry.finding(format!("{}: the driver reports {reported}", exit.summary));
    let mut finding = with_suspects(finding.evidence(exit.evidence), exit.suspects);
    finding.next.extend(exit.next.iter().map(|&next| next.to_owned()));
    match stage {
        Stage::EnableDevice | Stage::VfioProbe | Stage::ClaimBars => finding
            .next(format!("{} checks the BARs, the power state and the IOMMU.", context.doctor())),
        Stage::CommandInterface | Stage::Recovery => finding.next(check(context)),
        _ => finding,
    }
}

fn exit(stage: Stage, errno: Option<Errno>) -> Exit {
    let step = |summary, evidence, suspects, next| Exit {
        entry: &catalogue::DRIVER_STEP_FAILED,
        summary,
        evidence,
        suspects,
        next,
    };
    match stage {
        Stage::Vectors => vectors(errno),
        Stage::VfAddressSpace
        | Stage::VfBusNumbers
        | Stage::VfCount
        | Stage::PciSriov
        | Stage::VfSetup => sriov(stage, errno),
        Stage::CommandSlot => Exit {
            entry: &catalogue::CMD_NO_SLOT,
            summary: "No command slot was free",
            evidence: "The command ends with EAGAIN (-11) before it is sent, so firmware has refused nothing.",
            suspects: &[
                "A race in the driver's accounting of slots, as in some stable kernels around 5.4.70.",
                "Earlier commands timed out, and still hold their slots.",
            ],
            next: &["Look for earlier timeouts in `dmesg`. If there is none, try a newer kernel."],
        },
        Stage::EnableDevice => step(
            "The PCI core would not enable the function",
            "That takes a function in power state D0 with an address for each BAR. No command had been sent.",
            &["A BAR has no address.", "The function does not wake, or has left the bus."],
            &[LSPCI],
        ),
        Stage::ClaimBars => step(
            "Something else holds the function's BARs",
            "The kernel gives each range of addresses to one driver.",
            &[
                "Another driver or a firmware tool has claimed the range.",
                "A BAR is missing, or overlaps a reserved range.",
            ],
            &["/proc/iomem names the holder of each range."],
        ),
        Stage::MapRegisters => step(
            "The kernel could not map the card's registers",
            "That is `ioremap` on the host, which does not touch the card.",
            &[
                "The BAR has no address, or is smaller than firmware says.",
                "The kernel has no address space left, as on a 32-bit host.",
            ],
            &[LSPCI, REALLOC],
        ),
        Stage::DmaMask => step(
            "The platform offers the card no usable range of DMA addresses",
            "The kernel decides that without asking the card.",
            &[
                "The IOMMU or the platform's description (ACPI, or `dma-ranges` in a device tree) allows no such addresses.",
            ],
            &["Look for the IOMMU's and swiotlb's messages early in `dmesg`."],
        ),
        Stage::ConfigSpace => step(
            "Config space could not be saved or restored around the card's reset",
            "The chip's reset wipes its PCI header, which the driver writes back.",
            &["A hypervisor or the platform blocks the access.", NO_ANSWER],
            &[LSPCI],
        ),
        Stage::HostMemory => step(
            "The host had no memory for the driver",
            "The allocation is the kernel's own; firmware has refused nothing.",
            &[
                "The host is short of memory, as a kdump kernel or a small guest is.",
                "Memory is fragmented, or the IOMMU or swiotlb has no addresses left.",
            ],
            &[MEMORY],
        ),
        Stage::ContextMemory => step(
            "A table of context memory (ICM) could not be set up",
            "The driver allocates host pages for it and hands them over with MAP_ICM, and says ENOMEM if either fails.",
            &[
                "The host is short of memory, or the module's parameters make the table too large.",
                "Firmware refused MAP_ICM.",
            ],
            &[
                MEMORY,
                "Load the driver with its default parameters; with `debug_level=1` it prints each table's size.",
            ],
        ),
        Stage::Table => step(
            "The driver could not set up one of its tables",
            "That takes host memory, for most tables a few commands, and for the event queues their interrupts.",
            match errno {
                Some(Errno::ENOMEM) => &[
                    "The host is short of memory, or the module's parameters make the table too large or too small.",
                ],
                _ => &[
                    "One of those commands failed or timed out.",
                    "The host had no memory or no interrupt to give.",
                ],
            },
            &[
                "Load the driver with its default parameters and `debug_level=1`, which prints what firmware answers.",
            ],
        ),
        Stage::OptionalFeature => step(
            "The driver goes on without a feature",
            "It is not needed for the card to work.",
            &[
                "Firmware, or the physical function's driver, is too old for it or configured without it.",
            ],
            &[
                "If you need the feature, compare the module's parameters with `mstconfig query`, or try newer firmware.",
            ],
        ),
        Stage::FirmwarePages => step(
            "Pages could not be passed between the driver and firmware",
            "The driver allocates them on the host, and gives or takes them with MANAGE_PAGES.",
            match errno {
                Some(Errno::ENOMEM) => {
                    &["The host is out of memory, or of IOVAs, for firmware's pages."]
                }
                _ => &[
                    "MANAGE_PAGES failed, as it does once firmware has failed or the function is being reset.",
                    "The host is out of memory for firmware's pages.",
                ],
            },
            &[
                "Look in `dmesg` for an earlier failure of this device; `free` shows the host's memory.",
            ],
        ),
        Stage::CommandInterface => step(
            "The card describes a command interface that the driver cannot use",
            "The driver checks that description before it relies on it.",
            &[NO_ANSWER, "Firmware is too old or too new for this driver, or damaged."],
            &[LSPCI],
        ),
        Stage::Limits => step(
            "What firmware reports does not fit this host or driver",
            "Firmware answered; the driver compares its page size, ports, UAR size and capabilities with its own.",
            &[
                "Firmware is configured for a larger BAR or page size than this host gives it.",
                "A virtual function's driver is older than its physical function's.",
            ],
            &["Compare the figures in the message with `lspci -vv` and `mstconfig query`."],
        ),
        Stage::Parameter => step(
            "A setting cannot be applied",
            "The driver turns it down by itself, or by what firmware supports.",
            &["A module parameter or a port's type is out of range for this card."],
            &[
                "`modprobe -c | grep -E 'mlx|mthca'` and /proc/cmdline show the parameters; try without them.",
            ],
        ),
        Stage::ModuleMismatch => step(
            "The driver's module does not fit the modules that are loaded",
            "It never got as far as the card.",
            &[
                "The vendor's modules and the distribution's are mixed, or were built for another kernel.",
            ],
            &[
                "`modinfo -n mlx5_core mlx4_core ib_core` shows where each comes from. Install one set, and rebuild the initramfs.",
            ],
        ),
        Stage::PhysicalFunction => step(
            "The virtual function got no answer from its physical function",
            "On mlx4 the physical function's driver carries out a virtual function's commands.",
            &["That driver is unloaded, being reset, or of a version that does not match."],
            &["Explain the log of the host that has the physical function."],
        ),
        Stage::LeakedObject => step(
            "An object was still in use when the driver wanted to destroy it",
            "Firmware keeps the pages of an object that is not destroyed.",
            &["A bug in the driver left flow rules behind."],
            &[
                "Note which rules (VLANs, tc, switchdev) were set up before, and try a newer kernel.",
            ],
        ),
        Stage::Recovery => step(
            "The driver could not bring the card back after a failure",
            "It recovers only from an earlier failure, which is the one to explain.",
            &[
                "Firmware has failed beyond what the driver's reset clears.",
                "The card has left the bus.",
            ],
            &["Look in the whole of `dmesg` for the first failure of this device."],
        ),
        Stage::VfioProbe => step(
            "vfio-pci would not take the function",
            "It says EINVAL where the function has no IOMMU group or no ordinary header, and EBUSY where it has virtual functions enabled.",
            match errno {
                Some(Errno::EBUSY) => &["SR-IOV is enabled on it."],
                _ => &[
                    "The IOMMU is off.",
                    "The function does not answer, so that its header reads as all ones.",
                ],
            },
            &[],
        ),
    }
}

fn vectors(errno: Option<Errno>) -> Exit {
    const NONE_LEFT: &str = "The host or the guest has no interrupt vector left: too many functions and queues for its CPUs.";
    const NO_MSIX: &str = "MSI-X is not available: `pci=nomsi`, a bridge or hypervisor without it, or a virtual function that was given no vectors.";
    const COUNT: &str = "`wc -l /proc/interrupts` and `nproc` show the load: an x86 CPU has about 200 vectors. `lspci -vv` shows the function's MSI-X count.";
    const FEWER: &str = "Use fewer channels (`ethtool -L`), fewer functions or a smaller NUM_PF_MSIX or NUM_VF_MSIX in mstconfig, or give the guest more CPUs.";
    let (evidence, suspects, next): (_, &[_], &[_]) = match errno {
        Some(Errno::ENOSPC) => (
            "ENOSPC comes from the host's allocator of vectors; the card is not asked.",
            &[NONE_LEFT, NO_MSIX],
            &[COUNT, FEWER],
        ),
        Some(Errno::EINVAL) => (
            "EINVAL means that the vector is not one that the function was granted, or that it may not use MSI-X.",
            &[
                "The platform granted fewer MSI-X vectors than the driver asked for, and the driver uses one beyond them, as some kernels do for sub-functions.",
                NO_MSIX,
            ],
            &[
                "Compare the MSI-X count in `lspci -vv` with the entries of the function's `msi_irqs` in sysfs.",
                "Use fewer sub-functions or channels, or try a newer kernel.",
            ],
        ),
        Some(Errno::EBUSY) => (
            "EBUSY means that the interrupt has another handler, which does not share it.",
            &["Another driver holds the line, or an earlier handler was never freed."],
            &["/proc/interrupts names the holder."],
        ),
        Some(Errno::ENOMEM) => (
            "ENOMEM comes from the host: memory, or entries of the interrupt remapping table.",
            &["The host is short of memory.", NONE_LEFT],
            &[COUNT, MEMORY],
        ),
        _ => (
            "The host's kernel hands out vectors; the card is not asked.",
            &[NONE_LEFT, NO_MSIX],
            &[COUNT, FEWER],
        ),
    };
    let summary = "The driver did not get its interrupt vectors";
    Exit { entry: &catalogue::IRQ_ALLOCATION, summary, evidence, suspects, next }
}

fn sriov(stage: Stage, errno: Option<Errno>) -> Exit {
    const NO_ROOM: &str = "The BIOS left no room for the virtual functions' BARs.";
    const NO_BUSES: &str = "The BIOS reserved too few bus numbers below the port, or ARI is off, so that only eight functions fit on a bus.";
    const SETTINGS: &str = "`mstconfig query` shows SRIOV_EN and NUM_OF_VFS, and `sriov_totalvfs` in sysfs what is in effect.";
    const VF_BARS: &str = "`lspci -vvv` shows the virtual functions' BARs under the SR-IOV capability; an address of 0 is unassigned.";
    let (evidence, suspects, next): (_, &[_], &[_]) = match (stage, errno) {
        (Stage::VfAddressSpace, _) => (
            "The virtual functions' BARs have no addresses. The ENOMEM that follows means MMIO space, and not RAM.",
            &[
                NO_ROOM,
                "The BARs are too large for the bridge's window: NUM_OF_VFS times VF_LOG_BAR_SIZE.",
            ],
            &[VF_BARS, REALLOC],
        ),
        (Stage::VfBusNumbers, _) => (
            "The virtual functions would lie on a bus that the port above does not lead to.",
            &[NO_BUSES],
            &[
                "`lspci -vvv` on the port shows its buses and ARIFwd.",
                "Turn on SR-IOV and ARI in the BIOS, or boot with `pci=assign-busses`.",
            ],
        ),
        (Stage::PciSriov, Some(Errno::ENOMEM)) => (
            "From the PCI core, ENOMEM means MMIO space or bus numbers, and not RAM.",
            &[NO_ROOM, NO_BUSES],
            &[VF_BARS, REALLOC],
        ),
        (Stage::PciSriov, Some(Errno::EIO)) => (
            "From the PCI core, EIO means that the card's SR-IOV capability or a new function reads wrongly.",
            &["The new functions cannot be reached, as without ARI forwarding.", NO_ANSWER],
            &["`lspci -vvv` shows the capability, and ARIFwd at the port above."],
        ),
        (Stage::VfSetup, _) => (
            "The driver prepares the e-switch and each function with commands, before the PCI core enables them.",
            &[
                "Firmware refused one of them: the kernel asks for something that this firmware lacks, or SR-IOV is off in its settings.",
                "The host has no memory for the functions' pages.",
            ],
            &[
                "Look in `dmesg` for a refused command just before, and find out whether an earlier kernel worked.",
                SETTINGS,
            ],
        ),
        _ => (
            "The request does not fit what the function offers at present.",
            &[
                "Firmware is configured for fewer virtual functions, or none.",
                "Virtual functions are enabled already, and must be set to 0 first.",
            ],
            &[SETTINGS],
        ),
    };
    let summary = "SR-IOV could not be enabled";
    Exit { entry: &catalogue::SRIOV_FAILED, summary, evidence, suspects, next }
}
