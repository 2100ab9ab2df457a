//! The sources of a snapshot, and what they need to know of the function.

use std::path::PathBuf;
use std::time::Duration;

use hw_defs::adapters::{Family, Product};
use serde::{Deserialize, Serialize};

use super::files::{Files, Unread};
use super::{Look, debugfs, devlink, gateway, kernel, pci, rdma, registers};
use crate::base::Cancel;
use crate::sources::host::{Function, Host};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Source {
    Config,
    Vpd,
    Bar,
    Gateway,
    Debugfs,
    Devlink,
    DevlinkDumps,
    Rdma,
    Interrupts,
    KernelLog,
}

/// A function, as plain data that another thread or process can have.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Place {
    pub(super) root: PathBuf,
    pub(super) address: String,
    pub(super) directory: PathBuf,
    pub(super) bridges: Vec<PathBuf>,
    pub(super) family: String,
    /// The kernel's own driver of the card has it.
    pub(super) is_driven: bool,
    pub(super) rdma_devices: Vec<String>,
    pub(super) timeout: Duration,
    gateway: bool,
}

impl Place {
    pub(super) fn of(host: &Host, function: &Function<'_>, product: &Product, look: Look) -> Self {
        Self {
            root: host.path("/"),
            address: function.address.to_string(),
            directory: function.directory().to_owned(),
            bridges: function
                .physical()
                .bridges()
                .iter()
                .map(|it| it.directory().to_owned())
                .collect(),
            family: product.family.to_string(),
            is_driven: function.is_driven(),
            rdma_devices: function.rdma_devices(),
            timeout: look.timeout,
            gateway: look.gateway,
        }
    }

    pub(super) fn family(&self) -> Family {
        Family::from_name(&self.family).unwrap_or(Family::Mlx5)
    }

    /// Netlink reaches the running kernel, whatever the root of the files is.
    pub(super) fn is_this_host(&self) -> bool {
        self.root.parent().is_none()
    }
}

impl Source {
    pub(super) const ALL: [Self; 10] = [
        Self::Config,
        Self::Vpd,
        Self::Bar,
        Self::Gateway,
        Self::Debugfs,
        Self::Devlink,
        Self::DevlinkDumps,
        Self::Rdma,
        Self::Interrupts,
        Self::KernelLog,
    ];
    /// Enough to tell whether a card has failed.
    pub(super) const TELLING: [Self; 6] = [
        Self::Config,
        Self::Bar,
        Self::Debugfs,
        Self::Devlink,
        Self::DevlinkDumps,
        Self::KernelLog,
    ];

    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Config => "config-space",
            Self::Vpd => "vpd",
            Self::Bar => "bar",
            Self::Gateway => "gateway",
            Self::Debugfs => "debugfs",
            Self::Devlink => "devlink-health",
            Self::DevlinkDumps => "devlink-dumps",
            Self::Rdma => "rdma-resources",
            Self::Interrupts => "interrupts",
            Self::KernelLog => "kernel-log",
        }
    }

    /// Says why there is nothing to read, where that shows without reading.
    pub(super) fn applies(self, place: &Place) -> Result<(), Unread> {
        let absent = |why: &str| Err(Unread::Absent(why.to_owned()));
        match (self, place.family()) {
            (Self::Gateway, family) => super::allow_gateway(
                family,
                Look { timeout: place.timeout, gateway: place.gateway },
            ),
            (Self::Debugfs | Self::Devlink | Self::DevlinkDumps | Self::Rdma, _)
                if !place.is_driven =>
            {
                absent("the card's kernel driver is not bound")
            }
            (Self::Debugfs, Family::Mthca | Family::Mlx4)
            | (Self::Devlink, Family::Mlx4)
            | (Self::Devlink | Self::DevlinkDumps, Family::Mthca) => absent("this driver has none"),
            (Self::Rdma, _) if place.rdma_devices.is_empty() => {
                absent("the function has no RDMA device")
            }
            (Self::Devlink | Self::DevlinkDumps | Self::Rdma, _) if !place.is_this_host() => {
                absent("netlink reaches another host")
            }
            _ => Ok(()),
        }
    }

    /// What it has put into `files` is good, even if it then fails.
    pub(super) fn read(
        self,
        place: &Place,
        cancel: &Cancel,
        files: &mut Files,
    ) -> Result<(), Unread> {
        let watch = registers::Watch {
            limit: place.timeout,
            is_driven: place.is_driven,
            pause: &std::thread::sleep,
            cancel,
        };
        match self {
            Self::Config => pci::read_configs(place, files),
            Self::Vpd => pci::read_vpd(place, files),
            Self::Bar => registers::read_resource(place, &watch, files),
            Self::Gateway => gateway::read(
                &gateway::open_config(&place.directory)?,
                place.address.parse().ok(),
                &watch,
                files,
            ),
            Self::Debugfs => debugfs::read(place, files),
            Self::Devlink => devlink::read_health(&place.address, files),
            Self::DevlinkDumps => devlink::read_dumps(&place.address, files),
            Self::Rdma => rdma::read(place, files),
            Self::Interrupts => kernel::read_interrupts(place, files),
            Self::KernelLog => kernel::read_log(place, files),
        }
    }
}
