//! Whether the host has an IOMMU, and whether that will give a function to VFIO.

use super::{Function, Host, sysfs};
use crate::base::PciAddress;
use crate::observation::Access;

/// The ACPI tables that announce an IOMMU: Intel's, AMD's and virtio's.
const IOMMU_TABLES: [&str; 3] = ["DMAR", "IVRS", "VIOT"];
/// From this Linux on, every IOMMU refuses a device with a direct region. Before, only Intel's did.
const REQUIRES_DIRECT: (u32, u32) = (6, 6);

impl Host {
    pub(super) fn has_iommu(&self) -> bool {
        let groups = self.path("sys/kernel/iommu_groups");
        let is_real = |group: &String| {
            sysfs::text(&groups.join(group).join("name")).is_none_or(|name| name != "vfio-noiommu")
        };
        sysfs::names(&groups).iter().any(is_real)
    }

    pub(super) fn no_iommu(&self, noiommu_mode: bool) -> Access {
        let tables = self.path("sys/firmware/acpi/tables");
        let table = IOMMU_TABLES.into_iter().find(|table| tables.join(table).exists());
        // Arm's table also routes interrupts. The kernel makes a device of each SMMU that it lists.
        let platform = sysfs::names(&self.path("sys/bus/platform/devices"));
        let has_smmu = platform.iter().any(|name| name.starts_with("arm-smmu"));
        let arm = Some("IORT").filter(|table| has_smmu && tables.join(table).exists());
        Access::NoIommu { table: table.or(arm), noiommu_mode }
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

    fn kernel_version(&self) -> Option<(u32, u32)> {
        let release = sysfs::text(&self.path("proc/sys/kernel/osrelease"))?;
        let mut numbers = release.split(['.', '-']).map(|number| number.parse().ok());
        Some((numbers.next()??, numbers.next()??))
    }
}

impl Function<'_> {
    /// Where a device tree or Arm's ACPI table describes the IOMMU, Linux 6.12 puts a function in
    /// its group only when the first driver probes it (`of_iommu_configure`). The bridge above has
    /// had a driver, so it shows whether there is a group to get.
    pub(super) fn gets_its_group_with_a_driver(&self) -> bool {
        let is_behind_iommu = || match self.bridges().first() {
            Some(bridge) => bridge.group().is_some(),
            None => self.host.has_iommu(),
        };
        !self.path("iommu_group").exists() && self.driver().is_none() && is_behind_iommu()
    }

    /// Why the IOMMU cannot keep this function apart, once `leaving` have left their drivers.
    pub(super) fn isolation(&self, leaving: &[PciAddress]) -> Vec<Access> {
        let Some(group) = self.group() else {
            let no_iommu = || self.host.no_iommu(self.is_noiommu());
            return Vec::from_iter((!self.gets_its_group_with_a_driver()).then(no_iommu));
        };
        let members = self.host.functions_in(&format!("sys/kernel/iommu_groups/{group}/devices"));
        let stays = |it: &Self| it.address != self.address && !leaving.contains(&it.address);
        let blocked_by = |member: Self| Access::GroupBlocked {
            group,
            is_of_the_card: self.rest_of_card().iter().any(|it| it.address == member.address),
            member: member.as_peer(),
        };
        members.filter(|it| stays(it) && it.is_driven()).map(blocked_by).collect()
    }

    /// The memory that the host's firmware wants mapped one to one for its group.
    pub(crate) fn direct_regions(&self) -> Option<Access> {
        let region = |line: &str| match line.split_whitespace().collect::<Vec<_>>()[..] {
            [start, end, "direct"] => Some(sysfs::hex(start)?..=sysfs::hex(end)?),
            _ => None,
        };
        let listing = self.text("iommu_group/reserved_regions")?;
        let regions: Vec<_> = listing.lines().filter_map(region).collect();
        let is_intel =
            sysfs::link_name(&self.path("iommu")).is_some_and(|it| it.starts_with("dmar"));
        let is_older = self.host.kernel_version().is_some_and(|it| it < REQUIRES_DIRECT);
        let is_refused = is_intel || !is_older;
        (!regions.is_empty()).then_some(Access::DirectRegions { regions, is_refused })
    }
}
