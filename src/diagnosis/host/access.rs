//! Why a function cannot be opened, and the cure.

use std::ops::RangeInclusive;

use hw_defs::adapters::VENDOR_MELLANOX;

use super::{listed, with_uses};
use crate::base::units::size;
use crate::diagnosis::catalogue;
use crate::observation::{Access, Need, Peer};
use crate::results::{Finding, Severity};

pub(super) fn judge(fact: &Access, device: &str) -> Finding {
    match fact {
        Access::Absent => catalogue::HOST_NO_DEVICE
            .finding(format!("This host has no PCI function {device}"))
            .next("`hcadiag list` shows the adapters that it has.")
            .next("If the card was removed or has just been powered, as root: `echo 1 > /sys/bus/pci/rescan`"),
        Access::NotAdapter { vendor_id, device_id } => not_adapter(*vendor_id, *device_id, device),
        Access::NoIommu { table, noiommu_mode } => no_iommu(*table, *noiommu_mode),
        Access::NoInterruptRemapping { tolerated } => no_remapping(*tolerated),
        Access::NoVfioPci { installed: Some(false) } => catalogue::HOST_NO_VFIO
            .finding("This kernel has no vfio-pci")
            .evidence("It is not loaded, and the kernel's list of modules lacks it.")
            .next("Install this kernel's full set of modules, or boot one with CONFIG_VFIO_PCI and CONFIG_VFIO_IOMMU_TYPE1."),
        Access::NoVfioPci { .. } => catalogue::HOST_NO_VFIO
            .finding("vfio-pci is not loaded")
            .severity(Severity::Note)
            .next("As root: `modprobe vfio-pci` (`bind` does it too)"),
        Access::NoType1 => catalogue::HOST_NO_VFIO
            .finding("VFIO has no IOMMU backend: vfio_iommu_type1 is not loaded")
            .next("As root: `modprobe vfio_iommu_type1`"),
        Access::WrongDriver { function, needs_whole_card } => wrong_driver(function, *needs_whole_card, device),
        Access::GroupBlocked { group, member, is_of_the_card } => group_blocked(*group, member, *is_of_the_card, device),
        Access::DirectRegions { regions, is_refused } => direct_regions(regions, *is_refused),
        Access::NoNode(node) => catalogue::HOST_NO_VFIO
            .finding(format!("{node} does not exist, although the function is on vfio-pci"))
            .suspect("This is a container without that node.")
            .suspect("The kernel was built without CONFIG_VFIO_GROUP or CONFIG_VFIO_CONTAINER.")
            .next(format!("Run on the host, or start the container with `--device {node}`.")),
        Access::NoPermission { node, uid } => catalogue::HOST_PERMISSION
            .finding(format!("User {uid} may not open {node}"))
            .next(match node.ends_with("/vfio") {
                // The container node gives access to nothing by itself, and is meant for everyone.
                true => format!("As root: `chmod 666 {node}`"),
                false => format!("As root: `chown {uid} {node}`"),
            })
            .next("Or run hcadiag as root."),
        Access::Memlock { limit, need, uid, shell } => memlock(*limit, *need, *uid, *shell),
        Access::OpenFailed(reason) => catalogue::HOST_OPEN_FAILED
            .finding(format!("{device} could not be opened: {reason}"))
            .next(format!("The kernel's reason is in its log: `dmesg | grep -e vfio -e {device}`")),
    }
}

fn not_adapter(vendor_id: u16, device_id: u16, device: &str) -> Finding {
    let what = match vendor_id {
        VENDOR_MELLANOX => "a Mellanox function, but no adapter that hcadiag knows",
        _ => "not a Mellanox adapter",
    };
    let mut finding = catalogue::HOST_NOT_ADAPTER
        .finding(format!("{device} is {what}"))
        .evidence(format!("Its PCI id is {vendor_id:04x}:{device_id:04x}. It was not touched."));
    if vendor_id == VENDOR_MELLANOX {
        finding = finding
            .suspect("It is a bridge, a switch or a management function.")
            .suspect("It is an adapter in flash recovery mode, with no firmware running.");
    }
    finding.next("`hcadiag list` shows the adapters of this host.")
}

fn no_iommu(table: Option<&str>, noiommu_mode: bool) -> Finding {
    let mut finding = catalogue::HOST_NO_IOMMU
        .finding("No IOMMU confines the card's DMA, and hcadiag does not run without one");
    if noiommu_mode {
        finding = finding.evidence("VFIO is in its no-IOMMU mode, which protects nothing.");
    }
    let Some(table) = table else {
        return finding
            .evidence("The kernel has no IOMMU group for it, and firmware announces no IOMMU through ACPI.")
            .next("Turn on VT-d, AMD-Vi or the SMMU in the firmware setup; give a virtual machine a virtual IOMMU.")
            .next("On Intel, also boot with `intel_iommu=on`.");
    };
    finding
        .evidence(format!("Firmware announces one (ACPI table {table}), but the kernel does not use it for this card."))
        .next(match table {
            "DMAR" => "Boot with `intel_iommu=on`, and without `iommu=off`.",
            "IVRS" => "Boot without `amd_iommu=off` and `iommu=off`.",
            _ => "Boot a kernel with this IOMMU's driver, such as CONFIG_ARM_SMMU_V3.",
        })
}

fn no_remapping(tolerated: bool) -> Finding {
    let finding = catalogue::HOST_NO_REMAPPING
        .finding(match tolerated {
            true => "Interrupt remapping is off, and VFIO is set to tolerate that",
            false => "Interrupt remapping is off, so VFIO refuses the device",
        })
        .evidence("Without it a card can raise any of the host's interrupts.")
        .next("Turn it on in the firmware setup, and boot with `intremap=on` and without `intremap=off`.");
    if tolerated {
        return finding.severity(Severity::Warning);
    }
    finding.next("Or accept that risk until the next boot. As root: `modprobe vfio_iommu_type1 && echo 1 > /sys/module/vfio_iommu_type1/parameters/allow_unsafe_interrupts`")
}

fn wrong_driver(function: &Peer, needs_whole_card: bool, device: &str) -> Finding {
    let finding = catalogue::HOST_WRONG_DRIVER.finding(match &function.driver {
        Some(driver) => format!("The device is bound to {driver}, not to vfio-pci"),
        None => "The device has no driver, and needs vfio-pci".to_owned(),
    });
    let finding = with_uses(finding, device, &function.uses);
    if needs_whole_card {
        return bind_whole_card(finding, function, device);
    }
    finding
        .next(format!("{}: `hcadiag bind {device}`", when_idle(function)))
        .next("Or add `--bind` to a command, which gives the device back afterwards.")
}

/// `bind` makes its own checks, so this cure cannot detach a function that is in use.
fn when_idle(function: &Peer) -> &'static str {
    if function.uses.is_empty() { "As root" } else { "Once nothing uses it, as root" }
}

fn bind_whole_card(finding: Finding, function: &Peer, device: &str) -> Finding {
    finding
        .next(format!(
            "{}: `hcadiag bind {device} --whole-card` takes every port of the card, and `hcadiag release {device}` gives them back.",
            when_idle(function)
        ))
        .next("Or add `--bind --whole-card` to a command, which gives them back afterwards.")
}

fn group_blocked(group: u32, member: &Peer, is_of_the_card: bool, device: &str) -> Finding {
    let (address, driver) = (member.address, member.driver.as_deref().unwrap_or("a driver"));
    let mut finding = catalogue::HOST_GROUP_BLOCKED
        .finding(format!("IOMMU group {group} also holds {address}, which is bound to {driver}"))
        .evidence("The IOMMU cannot keep the members of a group apart, so VFIO takes all of them or none.");
    finding = with_uses(finding, &address.to_string(), &member.uses);
    if is_of_the_card {
        finding = bind_whole_card(finding, member, device);
    } else if member.uses.is_empty() {
        finding = finding
            .next(format!("No use of {address} shows. If you can spare it, as root: `echo {address} > /sys/bus/pci/devices/{address}/driver/unbind`"))
            .next(format!("hcadiag keeps no record of that. To undo it, as root: `echo {address} > /sys/bus/pci/drivers_probe`"));
    }
    finding.next(
        "Move the card to a slot with a group of its own, or turn on ACS in the firmware setup.",
    )
}

fn direct_regions(regions: &[RangeInclusive<u64>], is_refused: bool) -> Finding {
    let regions: Vec<String> =
        regions.iter().map(|region| format!("{:#x}-{:#x}", region.start(), region.end())).collect();
    let finding = super::reserved_region().evidence(format!(
        "Its IOMMU group's reserved_regions lists {} as direct.",
        listed(&regions, ", ")
    ));
    if is_refused {
        return finding;
    }
    finding
        .severity(Severity::Warning)
        .evidence("Before Linux 6.6 only Intel's IOMMU refuses such a device, so this kernel may let it through.")
}

fn memlock(limit: u64, need: Need, uid: u32, shell: Option<i32>) -> Finding {
    let limited = format!("The memlock limit of {}", size(limit));
    let mut finding = match need {
        Need::Met(bytes) => catalogue::HOST_MEMLOCK
            .finding(format!("{limited} is too low for this card"))
            .evidence(format!("It needed at least {}, and guard pages on top.", size(bytes))),
        Need::Expected(bytes) => catalogue::HOST_MEMLOCK
            .finding(format!("{limited} is too low for cards of this kind"))
            .evidence(format!("They take about {} to start, and guard pages on top. Only a run shows what this one takes.", size(bytes))),
        Need::Unknown => catalogue::HOST_MEMLOCK
            .finding(format!("{limited} may be too low for firmware, its tables or many keys"))
            .severity(Severity::Warning),
    };
    finding = finding
        .evidence("All memory mapped for a card is pinned, and this process lacks CAP_IPC_LOCK.");
    if let Some(shell) = shell {
        finding = finding
            .next(format!("For this shell, as root: `prlimit --pid {shell} --memlock=unlimited`"));
    }
    finding
        .next(format!("For later logins, as root: `echo '{uid}:{uid} - memlock unlimited' > /etc/security/limits.d/hcadiag.conf`"))
        .next(match uid {
            0 => "Start a container with `--ulimit memlock=-1`.",
            _ => "Or run hcadiag as root, whom the limit does not bind.",
        })
}
