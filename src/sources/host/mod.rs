//! The host as sysfs shows it: its adapters, whether they are ready, and their drivers.

mod binding;
mod function;
mod iommu;
mod kernel;
mod lock;
mod memlock;
mod pcie;
mod plan;
mod processes;
mod readiness;
mod record;
pub(crate) mod reports;
mod siblings;
mod sysfs;
#[cfg(test)]
pub(crate) mod testing;
#[cfg(test)]
mod tests;
mod tools;
mod usage;
mod vpd;
mod windows;

use std::cell::RefCell;
use std::path::PathBuf;

use hw_defs::adapters::{Product, VENDOR_MELLANOX};

pub(crate) use binding::{Change, Rebind, Save};
pub(crate) use function::{Function, leaves_dma_alone};
use kernel::{Kernel, RunningKernel};
pub(crate) use lock::Lock;
pub(crate) use memlock::{memlock, pinnable};
pub use reports::list;
pub(crate) use siblings::Intent;
pub(crate) use vpd::Vpd;

use crate::base::PciAddress;
use crate::observation::Access;

/// The driver that `bind` hands a function to.
const VFIO_PCI: &str = "vfio-pci";
const DEVICES: &str = "sys/bus/pci/devices";
const DRIVERS: &str = "sys/bus/pci/drivers";

/// A machine's `/sys`, `/proc`, `/dev` and `/run`, and the kernel behind them.
pub(crate) struct Host {
    root: PathBuf,
    kernel: Box<dyn Kernel>,
    open_nodes: RefCell<Option<processes::OpenNodes>>,
}

impl Host {
    /// This machine. Only unit tests can make another, and theirs is never mixed with this one.
    pub(crate) fn this() -> Self {
        Self {
            root: PathBuf::from("/"),
            kernel: Box::new(RunningKernel),
            open_nodes: RefCell::default(),
        }
    }

    /// The adapter at this address, found without touching it.
    pub(crate) fn adapter(
        &self,
        address: PciAddress,
    ) -> Result<(Function<'_>, &'static Product), Access> {
        let function = self.function(address);
        let (vendor_id, device_id) = function.ids().ok_or(Access::Absent)?;
        let product = function.product().ok_or(Access::NotAdapter { vendor_id, device_id })?;
        Ok((function, product))
    }

    /// Every Mellanox function, whether or not it is an adapter.
    pub(crate) fn inventory(&self) -> Vec<Function<'_>> {
        let is_mellanox = |function: &Function<'_>| {
            function.product().is_some()
                || function.ids().is_some_and(|ids| ids.0 == VENDOR_MELLANOX)
        };
        self.functions_in(DEVICES).filter(is_mellanox).collect()
    }

    pub(crate) fn function(&self, address: PciAddress) -> Function<'_> {
        Function::new(self, address)
    }

    fn functions_in(&self, directory: &str) -> impl Iterator<Item = Function<'_>> + use<'_> {
        let names = sysfs::names(&self.path(directory)).into_iter();
        names.filter_map(|name| name.parse().ok()).map(|address| self.function(address))
    }

    pub(crate) fn path(&self, path: &str) -> PathBuf {
        self.root.join(path.trim_start_matches('/'))
    }
}
