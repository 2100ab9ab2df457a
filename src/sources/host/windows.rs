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
        let window = |line: &str| {
            let (start, end) = line.split_once(" : PCI Bus ")?.0.trim().split_once('-')?;
            Some(u64::from_str_radix(start, 16).ok()?..=u64::from_str_radix(end, 16).ok()?)
        };
        let iomem = sysfs::text(&self.path("proc/iomem")).unwrap_or_default();
        iomem.lines().filter_map(window).collect()
    }
}
