//! Rules for conditions that a log names outright.

use super::{check, platform};
use crate::diagnosis::{Context, catalogue, host};
use crate::observation::Topic;
use crate::results::{Finding, Severity};

pub(super) fn reported(topic: Topic, subject: &str, context: &Context<'_>) -> Finding {
    let device = context.argument();
    let doctor = |shows: &str| format!("{} {shows}.", context.doctor());
    let irq = || format!("`hcadiag irq {device}` raises every vector and shows which arrive.");
    match topic {
        Topic::Temperature => catalogue::FW_TEMPERATURE
            .finding(format!("The card warns of a high temperature {subject}"))
            .suspect("Too little airflow, a loose heat sink, or a hot module.")
            .next("Cool the card: firmware shuts it down if it gets hotter.")
            .next(format!("`hcadiag info {device}` shows its health.")),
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
            .next("Turn on decoding above 4 GiB in the BIOS, or boot with `pci=realloc`.")
            .next(doctor("checks every BAR")),
        Topic::PowerState => catalogue::HOST_POWER_STATE
            .finding(format!("The card would not leave power state {subject}"))
            .severity(Severity::Error)
            .evidence("A card that no longer answers reads as all ones, which looks like D3 too.")
            .suspect("It did not survive being put to sleep, which vfio-pci does to an idle device.")
            .suspect("It had left the bus before.")
            .next("Power-cycle the host, and load vfio-pci with `disable_idle_d3=1`.")
            .next(doctor("shows the power state")),
        Topic::NoReturnFromReset => catalogue::PCI_DEVICE_GONE
            .finding(format!("The card did not answer after a reset{subject}"))
            .suspect("Firmware does not boot, or hangs beyond what this reset clears.")
            .suspect("The link did not come back.")
            .next(format!("Power-cycle the host, then run `hcadiag check {device}`.")),
        Topic::FunctionDisabled => catalogue::FW_DISABLED
            .finding(format!("The function {subject} while its driver was using it"))
            .suspect("Firmware was reset or updated, or another function began a recovery.")
            .suspect("For a virtual function: its physical function was unloaded or reset.")
            .next(check(context)),
        Topic::OwnershipTaken => catalogue::DRIVER_OWNERSHIP_TAKEN
            .finding("The driver skipped the card, because its ownership semaphore was taken")
            .evidence("mlx4 says \"Multiple PFs\" whenever the semaphore reads as other than 0. It counts no functions, and has sent no command yet.")
            .suspect("The semaphore is stale: an earlier driver ended without giving it back, as after a crash, a kexec or a killed guest.")
            .suspect("Another physical function of the same card has a driver, and so owns it.")
            .suspect("The card does not answer, so that the semaphore reads as all ones.")
            .next("`lspci -k -d 15b3:` shows whether the card has another physical function with a driver.")
            .next(format!("`hcadiag check {device}` takes a stale semaphore over on a card with one function, and gives it back; otherwise power-cycle the host.")),
        Topic::PagesRefused => catalogue::MEMORY_REFUSED
            .finding("The driver could not give firmware the pages that it asked for")
            .evidence("Firmware keeps its objects in host pages, so commands that create objects may fail from here on.")
            .suspect("The host, or the card's NUMA node, is out of memory or of IOVAs.")
            .next(format!("`hcadiag icm {device}` shows how many pages firmware takes.")),
        Topic::PagesKept => catalogue::PAGES_NOT_RETURNED
            .finding("Firmware did not return the pages that it had been given")
            .suspect("An object was never destroyed, or a virtual function is still in use.")
            .suspect("Firmware leaks pages.")
            .next(format!("`hcadiag check {device}` counts the pages given and returned.")),
        Topic::Registration => catalogue::MKEY_REGISTRATION
            .finding("An application could not register memory")
            .evidence("The application does not learn who refused; any cause that it names is its guess.")
            .suspect("The limit on locked memory (`ulimit -l`).")
            .suspect("The card's translation table (MTT) or key table is full; on mlx4, `log_mtts_per_seg` sizes the first.")
            .suspect("The host could not allocate memory for those tables.")
            .suspect("With \"Bad address\": the buffer cannot be pinned, as GPU memory cannot without its peer driver.")
            .next(format!("`hcadiag mkey fill {device}` finds how many regions fit, and which limit ends it; give it the application's `--size`.")),
        Topic::ProfileTooLarge => catalogue::ICM_PROFILE
            .finding(format!("The driver's profile does not fit the card's context memory: {subject}"))
            .next("Lower the counts in the driver's module parameters.")
            .next(format!("`hcadiag icm {device}` shows the tables, and tries other counts with `--profile`.")),
        Topic::EmptyEvent => catalogue::EQ_NO_ENTRY
            .finding("The driver read a completion event for CQ 0, which is how an all-zero entry of an EQ reads")
            .evidence("CQ 0 is reserved, so the card probably never wrote to that EQ.")
            .suspect("Firmware accepted the queue without setting it up, as some versions do after a function level reset.")
            .suspect("The card's DMA does not reach the queue's memory.")
            .next(format!("`hcadiag check {device}` sees whether events are written."))
            .next("Power-cycle the card and avoid the function level reset; try newer firmware."),
        Topic::QueueOverrun => catalogue::EQ_OVERRUN
            .finding(format!("{subject} overran"))
            .suspect("The queue is too small for its load, or software stopped reading it.")
            .suspect("Its interrupts are lost.")
            .next(irq()),
        Topic::MissedCompletions => catalogue::IRQ_NOT_DELIVERED
            .finding("The driver found events in a completion EQ whose interrupt it had not handled")
            .evidence("The card wrote them, so firmware and DMA work.")
            .suspect("The interrupt was lost, as when its affinity changes.")
            .suspect("The CPU that should take it was stuck.")
            .next(irq()),
        Topic::TransmitTimeout => catalogue::NET_TIMEOUT
            .finding("A send queue of the network interface timed out")
            .suspect("The peer holds the port paused, or the link is down.")
            .suspect("A completion's interrupt was lost.")
            .suspect("The queue or firmware is stuck.")
            .next(irq()),
        Topic::Completion => catalogue::CQE_ERROR
            .finding(format!("A work request ended in an error completion: {subject}"))
            .evidence("Without a dump of the whole completion there is no more to decode.")
            .next(check(context)),
        Topic::SharedLine => catalogue::HOST_SHARED_INTX
            .finding(format!("VFIO could not have the card's INTx line, since it shares {subject}"))
            .severity(Severity::Error)
            .evidence("The kernel refuses with EBUSY: vfio-pci needs the line for itself where it cannot mask a device's INTx, as on mlx4.")
            .next("Move one card to a slot with another line, or pass only one of them through.")
            .next(doctor("shows who shares the line")),
        Topic::UnhandledInterrupt => catalogue::IRQ_UNHANDLED
            .finding(format!("The kernel gave up on {subject}, on which nobody claimed the interrupts"))
            .suspect("Another device's interrupt is routed to this line.")
            .suspect("The card keeps the line asserted.")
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
        Topic::ReservedRegion => host::reserved_region().next(doctor("names the region")),
        Topic::SoftwareRoce => platform::software_roce("A failure is reported by".to_owned()),
    }
}
