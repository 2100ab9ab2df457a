//! The addresses that the host routes to PCI devices.
//!
//! A switch may pass a request for one of them straight to its owner, and the IOMMU never sees it.
//! The kernel keeps its own IOVAs clear of them (`iova_reserve_pci_windows`); VFIO does not.

use std::ops::RangeInclusive;

use hw_defs::pci::bridge;

use super::{DEVICES, Function, Host, sysfs};

impl Function<'_> {
    /// Where no IOVA of this function may lie. The ranges overlap, and are in no order.
    pub(crate) fn pci_windows(&self) -> Vec<RangeInclusive<u64>> {
        let resources = self.host.functions_in(DEVICES).flat_map(|function| function.resources());
        let in_use = resources.filter(|it| it.is_memory() && it.is_assigned());
        // Those are the CPU's addresses. Off x86 the bus may have others, which the bridges hold.
        let bridges = self.bridges();
        let on_the_bus = bridges.iter().filter_map(|it| it.config(bridge::WINDOWS));
        let windows =
            in_use.map(|it| it.start..=it.end).chain(on_the_bus.flat_map(bridge::windows));
        windows.chain(self.host.bus_windows()).filter(|window| !window.is_empty()).collect()
    }
}

impl Host {
    /// They include the host bridges' windows, used or not. Only root sees more than zeros.
    fn bus_windows(&self) -> Vec<RangeInclusive<u64>> {
        // With a device tree, a host bridge's windows have the name of its node.
        let buses = self.path("sys/class/pci_bus");
        let node = |bus: &String| sysfs::link_name(&buses.join(bus).join("of_node"));
        let nodes = Vec::from_iter(sysfs::names(&buses).iter().filter_map(node));
        let is_window =
            |name: &str| name.starts_with("PCI Bus ") || nodes.iter().any(|node| node == name);
        let window = |line: &str| {
            let (range, _) = line.split_once(" : ").filter(|(_, name)| is_window(name))?;
            let (start, end) = range.trim().split_once('-')?;
            Some(u64::from_str_radix(start, 16).ok()?..=u64::from_str_radix(end, 16).ok()?)
        };
        let iomem = sysfs::text(&self.path("proc/iomem")).unwrap_or_default();
        iomem.lines().filter_map(window).collect()
    }
}
