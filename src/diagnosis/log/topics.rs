//! Rules for conditions that a log names outright.

use super::platform;
use crate::diagnosis::{Context, catalogue, host};
use crate::observation::Topic;
use crate::results::{Finding, Severity};

const PAGE_COUNTS: &str = "`free` shows the host's memory, and on mlx5 `grep -r . /sys/kernel/debug/mlx5/*/pages` how many pages firmware holds.";

pub(super) fn reported(topic: Topic, subject: &str, context: &Context<'_>) -> Finding {
    let device = context.argument();
    let doctor = |shows: &str| format!("{} {shows}.", context.doctor());
    let irq = || {
        context.resetting(format!(
            "`hcadiag irq {device}` raises every vector and shows which arrive."
        ))
    };
    const COUNTS: &str =
        "Read the card's lines in /proc/interrupts twice, to see whether their counts rise.";
    match topic {
        Topic::Temperature => catalogue::FW_TEMPERATURE
            .finding(format!("The card warns of a high temperature {subject}"))
            .suspect("Too little airflow, a loose heat sink, or a hot module.")
            .next("`sensors` shows the temperature, and `ethtool -m` a module's.")
            .next("Cool the card: firmware shuts it down if it gets hotter."),
        Topic::SlotPower => catalogue::PCI_SLOT_POWER
            .finding(format!("The card finds the PCIe slot's power insufficient ({subject})"))
            .evidence("This compares what the slot advertises with what the card may draw; nothing was measured. Firmware may keep modules off.")
            .suspect("The BIOS, a riser or a bridge advertises less than the slot can give.")
            .suspect("The slot really gives too little, or the card's own power connector is empty.")
            .next("Compare SlotPowerLimit in `lspci -vv` with the card's data sheet, or try another slot.")
            .next(doctor("checks the path to the card")),
        Topic::NarrowLink => catalogue::HOST_LINK_DEGRADED
            .finding(format!("PCIe limits the card's bandwidth to {subject}"))
            .evidence("That bounds throughput, and breaks nothing.")
            .suspect("The slot, or a bridge above it, has fewer lanes or an older generation than the card.")
            .suspect("The link trained down, as with a badly seated card.")
            .next(doctor("shows the link")),
        Topic::Cable => catalogue::PORT_CABLE
            .finding(format!("The card rejects a cable or a module ({subject})"))
            .next("Try another cable; `ethtool -m` shows what the module says of itself."),
        Topic::OldFirmware => catalogue::FW_OLD.finding(format!("Firmware {subject}, the newest that the driver knows")),
        Topic::MissingBar => catalogue::HOST_BAR_UNASSIGNED
            .finding(format!("The card is missing the BAR for {subject}, or has it in another size than the driver expects"))
            .evidence("The driver stopped before it touched the card, so this says nothing about firmware's health.")
            .suspect("The BIOS left no room for the BAR.")
            .suspect("The card is in flash recovery mode, or firmware is configured with other BAR sizes.")
            .next(doctor("checks every BAR"))
            .next("Turn on decoding above 4 GiB in the BIOS, or boot with `pci=realloc`."),
        Topic::PowerState => catalogue::HOST_POWER_STATE
            .finding(format!("The card would not leave power state {subject}"))
            .severity(Severity::Error)
            .evidence("A card that no longer answers reads as all ones, which looks like D3 too.")
            .suspect("It did not survive being put to sleep, which vfio-pci does to an idle device.")
            .suspect("It had left the bus before.")
            .next(doctor("shows the power state"))
            .next("Power-cycle the host, and load vfio-pci with `disable_idle_d3=1`."),
        Topic::NoReturnFromReset => catalogue::PCI_DEVICE_GONE
            .finding(format!("The card did not answer after a reset{subject}"))
            .suspect("Firmware does not boot, or hangs beyond what this reset clears.")
            .suspect("The link did not come back.")
            .next("`lspci -vvv` on the card and on the port above shows whether it has come back since, and the link. The function's `reset_method` in sysfs lists other resets to try.")
            .next(context.resetting(format!("Power-cycle the host, then run `hcadiag check {device}`."))),
        Topic::SlowReset => catalogue::PCI_SLOW_RESET
            .finding(format!("The function was slow to answer after a reset{subject}"))
            .evidence("The kernel waits for up to a minute, and these lines do not show it giving up. Firmware may need some seconds.")
            .next("If the function is missing afterwards, explain the lines that follow."),
        Topic::HotRemoved => catalogue::PCI_HOT_REMOVED
            .finding("The platform's hotplug driver took the card off the bus, because it sees no cable")
            .evidence("A DGX Spark does that by design, to save power. A corrected PCIe error at that moment is a side effect.")
            .suspect("No cable is plugged in, or it is not seated or not recognised.")
            .next("Plug a cable in; `lspci -d 15b3:` should then show the card again."),
        Topic::FunctionDisabled => catalogue::FW_DISABLED
            .finding(format!("The function {subject} while its driver was using it"))
            .suspect("Firmware was reset or updated, or another function began a recovery.")
            .suspect("For a virtual function: its physical function was unloaded or reset.")
            .suspect("The driver's own reload, as by `devlink dev reload` or a change of e-switch mode, left firmware with objects that it had not destroyed.")
            .next("Find out what was run at that time, here and on the card's other functions; for a virtual function, in the host's log. After a reload, try a newer kernel."),
        Topic::OwnershipTaken => catalogue::DRIVER_OWNERSHIP_TAKEN
            .finding("The driver skipped the card, because its ownership semaphore was taken")
            .evidence("mlx4 says \"Multiple PFs\" whenever the semaphore reads as other than 0. It counts no functions, and has sent no command yet.")
            .suspect("The semaphore is stale: an earlier driver ended without giving it back, as after a crash, a kexec or a killed guest.")
            .suspect("Another physical function of the same card has a driver, and so owns it.")
            .suspect("The card does not answer, so that the semaphore reads as all ones.")
            .next("`lspci -k -d 15b3:` shows whether the card has another physical function with a driver.")
            .next(context.resetting(format!("`hcadiag check {device}` takes a stale semaphore over on a card with one function, and gives it back; otherwise power-cycle the host."))),
        Topic::PagesRefused => catalogue::MEMORY_REFUSED
            .finding("The driver could not give firmware the pages that it asked for")
            .evidence("Firmware keeps its objects in host pages, so commands that create objects may fail from here on.")
            .suspect("The host, or the card's NUMA node, is out of memory or of IOVAs.")
            .next(PAGE_COUNTS),
        Topic::OutOfMemory => catalogue::MEMORY_REFUSED
            .finding("The host ran out of memory while the driver was giving firmware pages")
            .evidence("Firmware keeps its objects in host pages, and the driver gives it all that it asks for.")
            .suspect("The host is too small for this card as configured: each function and each cached key takes pages.")
            .suspect("Something else had used the memory up, and the driver merely asked last.")
            .next(PAGE_COUNTS)
            .next("Add memory, enable fewer functions, or load mlx5_core with `prof_sel=0`, which on older kernels leaves out the key cache."),
        Topic::AllocationFailed => catalogue::MEMORY_REFUSED
            .finding("The kernel could not allocate memory for the adapter's driver")
            .severity(Severity::Warning)
            .suspect("The host is short of memory, or has none in large enough pieces.")
            .next("`free` and /proc/buddyinfo tell the two apart."),
        Topic::PagesKept => catalogue::PAGES_NOT_RETURNED
            .finding(format!("Firmware did not return the pages that it had been given{subject}"))
            .suspect("The driver never destroyed an object, such as a flow table with rules in it, or a virtual function is still in use.")
            .suspect("Firmware leaks pages.")
            .next("Look just before it for objects that were not destroyed, and see whether a guest still has a virtual function. If so, firmware is not at fault.")
            .next(context.resetting(format!("`hcadiag check {device}` counts the pages given and returned."))),
        Topic::ProfileTooLarge => catalogue::ICM_PROFILE
            .finding(format!("The driver's profile does not fit the card's context memory: {subject}"))
            .next("Lower the counts in the driver's module parameters.")
            .next(context.resetting(format!("`hcadiag icm {device}` shows the tables, and tries other counts with `--profile`."))),
        Topic::EmptyEvent => catalogue::EQ_NO_ENTRY
            .finding("The driver read a completion event for CQ 0, which is how an all-zero entry of an event queue (EQ) reads")
            .evidence("CQ 0 is reserved, so the card probably never wrote to that EQ.")
            .suspect("Firmware accepted the queue without setting it up, as some versions do after a function level reset.")
            .suspect("The card's DMA does not reach the queue's memory.")
            .next("Look for IOMMU faults; in a guest, in the host's log too.")
            .next(context.resetting(format!("`hcadiag check {device}` sees whether events are written.")))
            .next("Power-cycle the card and avoid the function level reset; try newer firmware."),
        Topic::QueueOverrun => catalogue::EQ_OVERRUN
            .finding(format!("{subject} overran"))
            .suspect("The queue is too small for its load, or software stopped reading it.")
            .suspect("Its interrupts are lost.")
            .next("Compare the queue's size with the work that may be outstanding on it.")
            .next(COUNTS),
        Topic::MissedCompletions => catalogue::IRQ_NOT_DELIVERED
            .finding("The driver found events in a completion EQ whose interrupt it had not handled")
            .evidence("The card wrote them, so firmware and DMA work.")
            .suspect("The interrupt was lost, as when its affinity changes.")
            .suspect("The CPU that should take it was stuck.")
            .next(COUNTS)
            .next(irq()),
        Topic::StrayVector => catalogue::IRQ_STRAY_VECTOR
            .finding("A CPU took an interrupt on a vector that has no handler")
            .evidence("The kernel does not know which device sent it. Some hosts log a few at each boot.")
            .suspect("An interrupt was moved to another CPU, and the IOMMU or a hypervisor still sends it to the old one.")
            .next("If an adapter's commands or queues stall at the same time, explain those lines with it."),
        Topic::TransmitTimeout => catalogue::NET_TIMEOUT
            .finding("A send queue of the network interface timed out")
            .suspect("The peer holds the port paused, or the link is down.")
            .suspect("A completion's interrupt was lost.")
            .suspect("The queue or firmware is stuck.")
            .next("`ethtool -S` shows pause frames, and `devlink health diagnose` with reporter `tx` the queue's state.")
            .next(irq()),
        Topic::SharedLine => catalogue::HOST_SHARED_INTX
            .finding(format!("VFIO could not have the card's INTx line, since it shares {subject}"))
            .severity(Severity::Error)
            .evidence("The kernel refuses with EBUSY: vfio-pci needs the line for itself where it cannot mask a device's INTx, as on mlx4.")
            .next(doctor("shows who shares the line"))
            .next("Move one card to a slot with another line, or pass only one of them through."),
        Topic::UnhandledInterrupt => catalogue::IRQ_UNHANDLED
            .finding(format!("The kernel gave up on {subject}, on which nobody claimed the interrupts"))
            .suspect("Another device's interrupt is routed to this line.")
            .suspect("The card keeps the line asserted.")
            .next("/proc/interrupts shows who shares the line.")
            .next(irq()),
        Topic::Memlock => catalogue::HOST_MEMLOCK
            .finding(format!("VFIO could not pin memory beyond the limit of {subject}"))
            .next("Raise `ulimit -l` for the process that uses the device.")
            .next(doctor("checks the limit")),
        Topic::NoInterruptRemapping => catalogue::HOST_NO_REMAPPING
            .finding("VFIO refuses devices, because interrupt remapping is off")
            .next(doctor("gives the cure")),
        Topic::GroupNotViable => catalogue::HOST_GROUP_BLOCKED
            .finding(format!("IOMMU group {subject} has a member with another driver than vfio-pci"))
            .next(doctor("names the members")),
        Topic::ReservedRegion => {
            let mut finding = host::reserved_region();
            finding.next.insert(0, doctor("names the region"));
            finding
        }
        Topic::IgnoredParameter => catalogue::DRIVER_PARAMETER
            .finding("The driver ignores or corrects a module parameter")
            .next("`modprobe -c | grep -E 'mlx|mthca'` and /proc/cmdline show where it is set."),
        Topic::ModuleUnreadable => catalogue::CMD_FAILED
            .finding("Firmware could not read a cable's or a module's EEPROM")
            .severity(Severity::Note)
            .suspect("A monitoring tool or `ethtool -m` asks a port that is empty, or for a page that the module lacks."),
        Topic::FlashRecovery => catalogue::FW_FLASH_RECOVERY
            .finding("The card is in flash recovery mode, and runs no firmware")
            .suspect("Its flash holds no valid image, as after an update that was cut short.")
            .suspect("The jumper that disables the flash is set.")
            .next("`mstflint query` on the card shows what the flash holds. Check the jumper, then burn the image for the board's PSID."),
        Topic::MsixMasked => catalogue::IRQ_MSIX_OFF
            .finding("MSI-X is enabled and masked as a whole, so the function can raise no interrupt")
            .suspect("A hypervisor or a driver set the mask and did not clear it.")
            .next("Run `lspci -vvv` again: the kernel sets the mask for a moment while it sets vectors up."),
        Topic::MsixOff => catalogue::IRQ_MSIX_OFF
            .finding(format!("MSI-X is disabled although {subject} has the function"))
            .severity(Severity::Note)
            .suspect("The driver fell back to INTx, was loaded with `msi_x=0`, or has not finished its probe.")
            .next("`dmesg | hcadiag explain` shows why."),
        Topic::PortDown => catalogue::PORT_INACTIVE
            .finding(format!("Port {subject} is down"))
            .severity(Severity::Note)
            .suspect("It has no cable, its peer is down or of the other link type, or its network interface is not up.")
            .next("If it should be up, `ibstat` and `ethtool` show its physical state."),
        Topic::NoSubnetManager => catalogue::PORT_INACTIVE
            .finding(format!("Port {subject} has a link, and no subnet manager has activated it"))
            .suspect("No subnet manager runs on the fabric, or for a virtual function it has no virtualization enabled.")
            .next("`sminfo` shows whether one answers; if none does, start opensm on one node."),
        Topic::SoftwareRoce => platform::software_roce("A failure is reported by".to_owned()),
    }
}
