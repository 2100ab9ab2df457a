//! What keeps a function from being opened through VFIO, found by reading only.

use std::io::ErrorKind;

use super::memlock::{AMPLE_PIN_LIMIT, memlock};
use super::{DRIVERS, Function, Host, VFIO_PCI, sysfs};
use crate::observation::{Access, Need, Observed, Sharing};

const CONTAINER_NODE: &str = "/dev/vfio/vfio";

impl Host {
    /// What is amiss for all of these functions alike.
    pub(crate) fn problems(&self, functions: &[Function<'_>]) -> Vec<Access> {
        let iommu = if self.has_iommu() { self.remapping() } else { Some(self.no_iommu(false)) };
        let limit = self.kernel.pin_limit().filter(|&limit| limit < AMPLE_PIN_LIMIT);
        let is_said = functions.iter().any(|it| it.memlock_shortfall().is_some());
        let memlock = limit.filter(|_| !is_said).map(|limit| memlock(limit, Need::Unknown));
        [iommu, self.missing_vfio(), memlock].into_iter().flatten().collect()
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

impl Function<'_> {
    /// Why opening cannot work, most basic first. It is quick when nothing is in the way.
    pub(crate) fn obstacles(&self) -> Vec<Observed> {
        let isolation = self.isolation(&[]);
        let needs_whole_card = isolation
            .iter()
            .any(|it| matches!(it, Access::GroupBlocked { is_of_the_card: true, .. }));
        let mut obstacles: Vec<Observed> = isolation.into_iter().map(Into::into).collect();
        if self.group().is_none() && !self.gets_its_group_with_a_driver() {
            return obstacles;
        }
        obstacles.extend(self.unassigned_bars().map(Into::into));
        if self.is_on_vfio() {
            obstacles.extend(self.closed_nodes().map(Into::into));
        } else {
            obstacles.extend(self.unsettled_driver().map(Into::into));
            obstacles
                .push(Access::WrongDriver { function: self.as_peer(), needs_whole_card }.into());
        }
        obstacles
    }

    /// All that `doctor` has to say of this function, beside [`Host::problems`].
    pub(crate) fn problems(&self) -> Vec<Observed> {
        let is_the_hosts = self.group().is_none() && !self.host.has_iommu();
        // No obstacle to opening: the kernel refuses before any reset, and a patched one may not.
        let mut problems = Vec::from_iter(self.direct_regions().map(Observed::from));
        problems.extend(if is_the_hosts { Vec::new() } else { self.obstacles() });
        problems.extend(self.memlock_shortfall().map(Into::into));
        problems.extend(self.tool_at_work(true).map(Into::into));
        let users = if self.is_on_vfio() { self.vfio_users() } else { Vec::new() };
        problems.extend((!users.is_empty()).then(|| Sharing::Busy(users).into()));
        problems.extend(self.bus_problems().into_iter().map(Into::into));
        problems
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
