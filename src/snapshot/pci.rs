//! The function and the bridges above it: config space, links, error counts and VPD.

use std::fs::File;
use std::io;

use hw_defs::adapters::Family;
use hw_defs::pci::{self, Capability};
use hw_defs::{gateway, hcr};
use serde::{Deserialize, Serialize};

use super::files::{Files, Unread};
use super::sources::Place;
use crate::driver::gateway::ConfigSpace;
use crate::observation::Pcie;
use crate::results::Link;
use crate::sources::host::{Function, Vpd};

pub(super) const BUS: &str = "bus.json";
pub(super) const CONFIG: &str = "config.bin";
pub(super) const VPD: &str = "vpd.bin";

/// A function or a bridge. A virtual function has its physical function's.
#[derive(Serialize, Deserialize)]
pub(super) struct OnBus {
    pub(super) address: String,
    pub(super) link: Option<Link>,
    pub(super) power_state: Option<String>,
    /// AER's counts that are not zero.
    pub(super) uncorrectable: Vec<(String, u64)>,
    pub(super) correctable: Vec<(String, u64)>,
}

/// The function, and then its bridges, nearest first.
pub(super) fn bus(function: &Function<'_>) -> Vec<OnBus> {
    let describe = |it: &Function<'_>| {
        // Reading the link wakes a sleeping function.
        let power_state = it.text("power_state");
        let [uncorrectable, correctable] = it.aer_counts().map(|counts| match counts {
            Some(Pcie::AerCounts { counts, .. }) => counts,
            _ => Vec::new(),
        });
        OnBus {
            address: it.address.to_string(),
            link: it.link(),
            power_state,
            uncorrectable,
            correctable,
        }
    };
    let physical = function.physical();
    [&physical].into_iter().chain(&physical.bridges()).map(describe).collect()
}

pub(super) fn read_configs(place: &Place, files: &mut Files) -> Result<(), Unread> {
    let config = read_config(&File::open(place.directory.join("config"))?, place.family())?;
    let is_whole = config.len() >= pci::LEGACY_CONFIG_BYTES;
    files.put(CONFIG, config);
    for bridge in &place.bridges {
        let address = bridge.file_name().unwrap_or_default().to_string_lossy();
        files.put(&format!("config-{address}.bin"), std::fs::read(bridge.join("config"))?);
    }
    if is_whole { Ok(()) } else { Err(Unread::failed("only root may read more than the header")) }
}

/// As much as can be read. The words of a gateway are left zero, since reading them acts.
pub(super) fn read_config(config: &dyn ConfigSpace, family: Family) -> Result<Vec<u8>, Unread> {
    // Only the first word of each capability is read on the way.
    let vendor = config.capability(Capability::VENDOR).ok().flatten();
    let mut bytes = Vec::new();
    for offset in (0..).step_by(size_of::<u32>()).take(pci::CONFIG_BYTES / size_of::<u32>()) {
        let is_gateway = match family {
            Family::Mlx5 => {
                vendor.is_some_and(|start| (start + 1..start + gateway::BYTES).contains(&offset))
            }
            Family::Mthca | Family::Mlx4 => hcr::CONFIG_GATEWAY.contains(&offset),
        };
        match if is_gateway { Ok(0) } else { config.read32(offset) } {
            Ok(dword) => bytes.extend(dword.to_le_bytes()),
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => break,
            Err(error) => return Err(error.into()),
        }
    }
    Ok(bytes)
}

/// The ids are no sign, since a virtual function's are always all ones.
pub(super) fn reads_all_ones(config: &[u8]) -> bool {
    config
        .get(pci::CLASS_REVISION.into()..)
        .is_some_and(|rest| rest.starts_with(&pci::ALL_ONES.to_le_bytes()))
}

pub(super) fn read_vpd(place: &Place, files: &mut Files) -> Result<(), Unread> {
    let absent = || Unread::Absent("the function offers none".to_owned());
    // The kernel says ENODEV where it has found no valid tag.
    let is_none = |error: &io::Error| {
        error.kind() == io::ErrorKind::NotFound
            || error.raw_os_error() == Some(rustix::io::Errno::NODEV.raw_os_error())
    };
    match Vpd::read(&place.directory) {
        Ok(vpd) if vpd.is_empty() => return Err(absent()),
        Ok(vpd) => files.put(VPD, vpd),
        Err(error) => return Err(if is_none(&error) { absent() } else { error.into() }),
    }
    Ok(())
}
