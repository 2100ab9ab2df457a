//! What keeps a function from being opened through VFIO, found by reading only.

use std::io::ErrorKind;

use super::{DRIVERS, Function, Host, VFIO_PCI, sysfs};
use crate::observation::{Access, Observed, Sharing};

/// With this much, every experiment runs at its default size.
const AMPLE_PIN_LIMIT: u64 = 1 << 30;
/// The ACPI tables that announce an IOMMU: Intel's, AMD's, Arm's and virtio's.
const IOMMU_TABLES: [&str; 4] = ["DMAR", "IVRS", "IORT", "VIOT"];
const CONTAINER_NODE: &str = "/dev/vfio/vfio";

impl Host {
    /// What is amiss for every function alike.
    pub(crate) fn problems(&self) -> Vec<Access> {
        let iommu = if self.has_iommu() { self.remapping() } else { Some(self.no_iommu(false)) };
        let limit = self.kernel.pin_limit().filter(|&limit| limit < AMPLE_PIN_LIMIT);
        let memlock = limit.map(|limit| memlock(limit, None));
        [iommu, self.missing_vfio(), memlock].into_iter().flatten().collect()
    }

    fn has_iommu(&self) -> bool {
        let groups = self.path("sys/kernel/iommu_groups");
        let is_real = |group: &String| {
            sysfs::text(&groups.join(group).join("name")).is_none_or(|name| name != "vfio-noiommu")
        };
        sysfs::names(&groups).iter().any(is_real)
    }

    fn no_iommu(&self, noiommu_mode: bool) -> Access {
        let tables = self.path("sys/firmware/acpi/tables");
        let table = IOMMU_TABLES.into_iter().find(|table| tables.join(table).exists());
        Access::NoIommu { table, noiommu_mode }
    }

    /// On x86 the chip of a remapped interrupt has `IR-` before its name. Elsewhere nothing shows,
    /// and only opening the function tells.
    pub(crate) fn remapping(&self) -> Option<Access> {
        let interrupts = sysfs::text(&self.path("proc/interrupts"))?;
        let has_chip = |name| interrupts.split_whitespace().any(|word| word.starts_with(name));
        let setting = self.path("sys/module/vfio_iommu_type1/parameters/allow_unsafe_interrupts");
        (has_chip("IO-APIC") && !has_chip("IR-")).then(|| Access::NoInterruptRemapping {
            tolerated: sysfs::text(&setting).is_some_and(|value| value == "Y"),
        })
    }

    pub(super) fn has_driver(&self, driver: &str) -> bool {
        self.path(DRIVERS).join(driver).exists()
    }

    fn missing_vfio(&self) -> Option<Access> {
        if self.has_driver(VFIO_PCI) {
            return None;
        }
        let modules = sysfs::text(&self.path("proc/sys/kernel/osrelease")).and_then(|release| {
            sysfs::text(&self.path(&format!("lib/modules/{release}/modules.dep")))
        });
        Some(Access::NoVfioPci {
            installed: modules.map(|list| list.replace('_', "-").contains("vfio-pci.ko")),
        })
    }
}

/// The limit on pinned memory, with what its cure needs to know.
pub(crate) fn memlock(limit: u64, needed: Option<u64>) -> Access {
    let shell = rustix::process::getppid().map(|parent| parent.as_raw_nonzero().get());
    Access::Memlock { limit, needed, uid: rustix::process::geteuid().as_raw(), shell }
}

impl Function<'_> {
    /// Why opening cannot work, most basic first. It is quick when nothing is in the way.
    pub(crate) fn obstacles(&self) -> Vec<Observed> {
        let mut obstacles: Vec<Observed> = self.isolation().into_iter().map(Into::into).collect();
        if self.group().is_none() {
            return obstacles;
        }
        obstacles.extend(self.unassigned_bars().map(Into::into));
        if self.is_on_vfio() {
            obstacles.extend(self.closed_nodes().map(Into::into));
        } else {
            obstacles.push(Access::WrongDriver(self.as_peer()).into());
        }
        obstacles
    }

    /// All that `doctor` has to say of this function, beside [`Host::problems`].
    pub(crate) fn problems(&self) -> Vec<Observed> {
        let is_the_hosts = self.group().is_none() && !self.host.has_iommu();
        let mut problems = if is_the_hosts { Vec::new() } else { self.obstacles() };
        let users = if self.is_on_vfio() { self.vfio_users() } else { Vec::new() };
        problems.extend((!users.is_empty()).then(|| Sharing::Busy(users).into()));
        problems.extend(self.bus_problems().into_iter().map(Into::into));
        problems
    }

    /// Why the IOMMU cannot give this function to VFIO.
    pub(super) fn isolation(&self) -> Vec<Access> {
        let Some(group) = self.group() else { return vec![self.host.no_iommu(self.is_noiommu())] };
        let members = self.host.functions_in(&format!("sys/kernel/iommu_groups/{group}/devices"));
        let blocking = members.filter(|it| it.address != self.address && it.is_driven());
        blocking.map(|member| Access::GroupBlocked { group, member: member.as_peer() }).collect()
    }

    fn closed_nodes(&self) -> impl Iterator<Item = Access> {
        let nodes = [CONTAINER_NODE.to_owned()].into_iter().chain(self.group_node());
        nodes.filter_map(|node| {
            Some(match self.host.kernel.may_write(&self.host.path(&node)).err()?.kind() {
                ErrorKind::NotFound => Access::NoNode(node),
                _ => Access::NoPermission { node, uid: rustix::process::geteuid().as_raw() },
            })
        })
    }
}
