//! Keeps a failed card's state from being destroyed unseen: `doctor` tells of it, and a change of
//! driver saves it first.

use std::io::{self, Write};
use std::path::PathBuf;
use std::time::Duration;

use super::sources::Source;
use super::{DEFAULT_TIMEOUT, Look, archive, take, take_sources};
use crate::base::{Cancel, PciAddress};
use crate::diagnosis::snapshot_advice;
use crate::observation::{Observation, Observed, SnapshotFact};
use crate::results::{Ending, Finding, Report, Severity};
use crate::sources::host::{Host, reports};

const GLANCE: Look = Look { timeout: Duration::from_secs(2), gateway: false };

/// Checks the host for one adapter, or for all, and tells of an error that one has recorded. It
/// only reads.
pub fn doctor(device: Option<PciAddress>) -> Report {
    doctor_on(&Host::this(), device)
}

pub(super) fn doctor_on(host: &Host, device: Option<PciAddress>) -> Report {
    let mut report = reports::doctor_on(host, device);
    // A host may have hundreds of virtual functions.
    let physical = || {
        host.inventory().into_iter().filter(|it| !it.is_virtual()).map(|it| it.address).collect()
    };
    let mut errors = Vec::new();
    for address in device.map_or_else(physical, |address| vec![address]) {
        let is_said = host.function(address).is_unresponsive();
        errors.extend(first_error(host, address, &Cancel::default()).filter(|_| !is_said).map(
            |mut error| {
                error.next = vec![snapshot_advice(address)];
                error
            },
        ));
    }
    if !errors.is_empty() {
        report.findings.splice(..0, errors);
        report.conclude(Ending::Finished);
    }
    report
}

/// Saves a snapshot if the card shows an error, and says where.
pub(crate) fn save_if_failed(
    host: &Host,
    address: PciAddress,
    cancel: &Cancel,
) -> Option<Observed> {
    let code = first_error(host, address, cancel)?.code;
    let snapshot =
        take(host, address, Look { timeout: DEFAULT_TIMEOUT, gateway: false }, cancel).ok()?;
    let packed = snapshot
        .report(cancel.signal())
        .and_then(|report| archive::pack(&snapshot, &report).map_err(|it| it.to_string()));
    let path = packed.and_then(|bytes| {
        // The first outlives a reboot.
        let saved = save(host.path("var/tmp"), address, &bytes)
            .or_else(|_| save(host.path("tmp"), address, &bytes));
        saved.map(|path| path.display().to_string()).map_err(|error| error.to_string())
    });
    Some(Observed {
        device: Some(address.to_string()),
        ..Observation::Snapshot(SnapshotFact::Saved { code, path }).into()
    })
}

/// Under a new name that only this user can read, since anyone may write to the folder.
fn save(folder: PathBuf, address: PciAddress, bytes: &[u8]) -> io::Result<PathBuf> {
    // With a colon in it, tar would take the name for a remote host's.
    let prefix = format!("hcadiag-{address}-").replace(':', "_");
    let mut file =
        tempfile::Builder::new().prefix(&prefix).suffix(".tar.gz").tempfile_in(folder)?;
    file.write_all(bytes)?;
    file.as_file().sync_all()?;
    Ok(file.keep()?.1)
}

/// One that is on vfio-pci has lost its state already. The bus's own errors are the host's matter.
fn first_error(host: &Host, address: PciAddress, cancel: &Cancel) -> Option<Finding> {
    if host.function(address).is_on_vfio() {
        return None;
    }
    let report =
        take_sources(host, address, &Source::TELLING, GLANCE, cancel).ok()?.report(None).ok()?;
    report
        .findings
        .into_iter()
        .find(|it| it.severity == Severity::Error && !it.code.starts_with("host."))
}
