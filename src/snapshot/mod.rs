//! A look at a card that changes nothing: no unbind, no reset, no command to firmware.
//!
//! Each of `sources` gives plain files, under a deadline that `reader` keeps. `judge` and `facts`
//! read only those files, so an `archive` gives the same report on any machine.

pub(crate) mod archive;
mod before_bind;
mod debugfs;
mod devlink;
mod facts;
mod files;
mod gateway;
mod judge;
mod kernel;
mod logged;
mod netlink;
mod pci;
mod rdma;
mod reader;
mod registers;
mod sources;
#[cfg(test)]
mod tests;

use std::time::{Duration, Instant};

use hw_defs::adapters::{Family, Product};

pub use before_bind::doctor;
pub(crate) use before_bind::save_if_failed;
pub(crate) use files::Snapshot;
pub(crate) use gateway::{open_config, what_it_tells};
pub(crate) use reader::serve_as_reader;

use crate::base::{Cancel, PciAddress};
use crate::bus::Device;
use crate::observation::Access;
use crate::results::DeviceInfo;
use crate::sources::host::{Host, reports};
use files::{Files, Unread};
use sources::{Place, Source};

/// With the time that the gateway may take to let go, a snapshot ends within 15 s.
pub(crate) const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10);

/// How closely to look.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Look {
    /// The deadline of each source. They are read side by side.
    pub(crate) timeout: Duration,
    pub(crate) gateway: bool,
}

/// Looks at a function of this host.
pub(crate) fn take(
    host: &Host,
    address: PciAddress,
    look: Look,
    cancel: &Cancel,
) -> Result<Snapshot, Access> {
    take_sources(host, address, &Source::ALL, look, cancel)
}

fn take_sources(
    host: &Host,
    address: PciAddress,
    sources: &[Source],
    look: Look,
    cancel: &Cancel,
) -> Result<Snapshot, Access> {
    let (function, product) = host.adapter(address)?;
    let mut snapshot = Snapshot::begin(reports::describe(&function));
    snapshot.files.put_json(pci::BUS, &pci::bus(&function));
    let place = Place::of(host, &function, product, look);
    for (source, (took, files, outcome)) in
        sources.iter().zip(reader::read_all(sources, &place, cancel))
    {
        snapshot.add(source.name(), took, files, outcome);
    }
    Ok(snapshot)
}

/// Looks at a device that this process has open, as it would at one under a kernel driver.
pub(crate) fn take_open(
    device: &Device,
    product: &Product,
    identity: DeviceInfo,
    look: Look,
) -> Snapshot {
    let mut snapshot = Snapshot::begin(identity);
    let watch = registers::Watch {
        limit: look.timeout,
        is_driven: true,
        pause: &|time| device.pause(time),
        cancel: device.cancel(),
    };
    for source in Source::ALL {
        let (started, mut files) = (Instant::now(), Files::default());
        let outcome = match source {
            Source::Config => {
                pci::read_config(device, product.family).map(|bytes| files.put(pci::CONFIG, bytes))
            }
            Source::Bar => device.bar(0).map_err(Unread::failed).and_then(|bar| {
                registers::read_bar(
                    product.family,
                    &|at| bar.read32(at.into()).map_err(Unread::failed),
                    &watch,
                    &mut files,
                )
            }),
            Source::Gateway => allow_gateway(product.family, look)
                .and_then(|()| gateway::read(device, None, &watch, &mut files)),
            _ => Err(Unread::Absent("a model has no host".to_owned())),
        };
        snapshot.add(source.name(), started.elapsed(), files, outcome);
    }
    snapshot
}

fn allow_gateway(family: Family, look: Look) -> Result<(), Unread> {
    match (family, look.gateway) {
        (Family::Mlx5, true) => Ok(()),
        (Family::Mlx5, false) => {
            Err(Unread::Absent("it writes to config space, so it needs --gateway".to_owned()))
        }
        _ => Err(Unread::Absent("only mlx5 has this one".to_owned())),
    }
}
