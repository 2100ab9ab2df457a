//! A PCI function in sysfs. Each question is answered afresh, since drivers come and go.

use std::fs;
use std::path::{Path, PathBuf};

use hw_defs::adapters::{self, Product};

use super::{DEVICES, Host, VFIO_PCI, sysfs};
use crate::base::PciAddress;
use crate::results::Link;

pub(crate) struct Function<'a> {
    pub(super) host: &'a Host,
    pub(crate) address: PciAddress,
    directory: PathBuf,
}

/// A range of addresses, with the kernel's `IORESOURCE_` flags.
pub(super) struct Resource {
    pub(super) start: u64,
    pub(super) end: u64,
    flags: u64,
}

impl Resource {
    const MEM: u64 = 0x200;
    const UNSET: u64 = 0x2000_0000;

    pub(super) fn is_assigned(&self) -> bool {
        self.start != 0 && self.flags & Self::UNSET == 0
    }

    pub(super) fn is_memory(&self) -> bool {
        self.flags & Self::MEM != 0
    }
}

impl<'a> Function<'a> {
    pub(super) fn new(host: &'a Host, address: PciAddress) -> Self {
        Self { host, address, directory: host.path(DEVICES).join(address.to_string()) }
    }

    pub(crate) fn directory(&self) -> &Path {
        &self.directory
    }

    pub(super) fn path(&self, attribute: &str) -> PathBuf {
        self.directory.join(attribute)
    }

    pub(crate) fn text(&self, attribute: &str) -> Option<String> {
        sysfs::text(&self.path(attribute))
    }

    pub(super) fn number(&self, attribute: &str) -> Option<u32> {
        self.text(attribute)?.parse().ok()
    }

    /// The vendor and device ids, if the function exists.
    pub(crate) fn ids(&self) -> Option<(u16, u16)> {
        let id = |attribute| u16::try_from(sysfs::hex(&self.text(attribute)?)?).ok();
        Some((id("vendor")?, id("device")?))
    }

    pub(crate) fn product(&self) -> Option<&'static Product> {
        self.ids().and_then(|(vendor_id, device_id)| adapters::identify(vendor_id, device_id))
    }

    pub(crate) fn driver(&self) -> Option<String> {
        sysfs::link_name(&self.path("driver"))
    }

    pub(super) fn driver_override(&self) -> Option<String> {
        self.text("driver_override").filter(|name| !name.is_empty() && name != "(null)")
    }

    pub(crate) fn is_on_vfio(&self) -> bool {
        self.driver().is_some_and(|driver| is_vfio(&driver))
    }

    /// Whether a driver in the kernel works with the function, and so may make it do DMA.
    pub(crate) fn is_driven(&self) -> bool {
        self.driver().is_some_and(|driver| !leaves_dma_alone(&driver))
    }

    /// Its IOMMU group. The stand-in that VFIO's no-IOMMU mode makes up is none.
    pub(crate) fn group(&self) -> Option<u32> {
        sysfs::link_name(&self.path("iommu_group"))?.parse().ok().filter(|_| !self.is_noiommu())
    }

    pub(super) fn is_noiommu(&self) -> bool {
        self.text("iommu_group/name").is_some_and(|name| name == "vfio-noiommu")
    }

    pub(super) fn group_node(&self) -> Option<String> {
        self.group().map(|group| format!("/dev/vfio/{group}"))
    }

    pub(crate) fn interfaces(&self) -> Vec<String> {
        sysfs::names(&self.path("net"))
    }

    pub(crate) fn rdma_devices(&self) -> Vec<String> {
        sysfs::names(&self.path("infiniband"))
    }

    /// The kernel writes -1 for no node, which does not parse.
    pub(crate) fn numa_node(&self) -> Option<u32> {
        self.number("numa_node")
    }

    pub(crate) fn link(&self) -> Option<Link> {
        let speed = |attribute| self.text(attribute)?.split_once(" GT/s")?.0.parse().ok();
        Some(Link {
            speed_gts: speed("current_link_speed")?,
            width: self.number("current_link_width")?,
            max_speed_gts: speed("max_link_speed")?,
            max_width: self.number("max_link_width")?,
        })
    }

    /// The resets that the kernel would try, in order. Before Linux 5.15 it does not name them.
    pub(crate) fn reset_methods(&self) -> Vec<String> {
        match self.text("reset_method") {
            Some(methods) => methods.split_whitespace().map(str::to_owned).collect(),
            None => Vec::from_iter(self.path("reset").exists().then(|| "unnamed".to_owned())),
        }
    }

    /// In a virtual machine only the device id tells, since there is no `physfn`.
    pub(crate) fn is_virtual(&self) -> bool {
        self.product().is_some_and(|product| product.is_virtual) || self.linked("physfn").is_some()
    }

    /// The physical function of a virtual one; any other is its own.
    pub(crate) fn physical(&self) -> Function<'a> {
        self.linked("physfn").unwrap_or_else(|| self.host.function(self.address))
    }

    pub(super) fn virtual_functions(&self) -> Vec<Function<'a>> {
        let names = sysfs::names(&self.directory);
        let links = names.iter().filter(|name| name.starts_with("virtfn"));
        links.filter_map(|link| self.linked(link)).collect()
    }

    /// The lines of `resource`: its BARs, its ROM, its virtual functions' BARs, a bridge's windows.
    pub(super) fn resources(&self) -> Vec<Resource> {
        let resource = |line: &str| {
            let mut words = line.split_whitespace().map(sysfs::hex);
            Some(Resource { start: words.next()??, end: words.next()??, flags: words.next()?? })
        };
        self.text("resource").unwrap_or_default().lines().map_while(resource).collect()
    }

    /// The bridges above it, nearest first.
    pub(crate) fn bridges(&self) -> Vec<Function<'a>> {
        let place = fs::canonicalize(&self.directory).unwrap_or_default();
        let above = place.ancestors().skip(1);
        let addresses = above.map_while(|bridge| bridge.file_name()?.to_str()?.parse().ok());
        addresses.map(|address| self.host.function(address)).collect()
    }

    fn linked(&self, link: &str) -> Option<Function<'a>> {
        Some(self.host.function(sysfs::link_name(&self.path(link))?.parse().ok()?))
    }
}

/// vfio-pci, or a variant of it such as `mlx5_vfio_pci`.
pub(crate) fn leaves_dma_alone(driver: &str) -> bool {
    is_vfio(driver) || ["pci-stub", "pcieport"].contains(&driver)
}

fn is_vfio(driver: &str) -> bool {
    driver.replace('_', "-").ends_with(VFIO_PCI)
}
