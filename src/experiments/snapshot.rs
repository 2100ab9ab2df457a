//! `snapshot`, of a function of this host or of a model.

use std::time::Duration;

use super::CheckPlan;
use crate::base::{PciAddress, UsageError};
use crate::card::{Card, OpenError, Options, Target};
use crate::diagnosis::{self, Source};
use crate::observation::{Access, Observed};
use crate::results::{Ending, Report};
use crate::snapshot::{self, Look, Snapshot};
use crate::sources::host::Host;

/// A model that has not answered by then never will.
const MODEL_TIMEOUT: Duration = Duration::from_secs(1);

/// Of `options` it heeds the deadline, the gateway, a model's faults and the signal. There is no
/// snapshot if there is no such adapter.
pub(crate) fn take(
    target: &Target,
    options: &Options,
) -> Result<(Option<Snapshot>, Report), UsageError> {
    let look = Look {
        timeout: options.timeout.unwrap_or(snapshot::DEFAULT_TIMEOUT),
        gateway: options.gateway,
    };
    let snapshot = match *target {
        Target::Pci(_) if !options.faults.is_empty() => {
            return Err(UsageError(format!(
                "--fault is for models only, and {target} is a PCI address"
            )));
        }
        Target::Pci(address) => match snapshot::take(&Host::this(), address, look, &options.cancel)
        {
            Ok(snapshot) => snapshot,
            Err(absent) => return Ok((None, unable("snapshot", address, absent))),
        },
        Target::Model(_) => {
            // A model has no past, so a `check` gives its faults their chance.
            let options =
                Options { timeout: Some(MODEL_TIMEOUT), gateway: false, ..options.clone() };
            let mut card = open_model(target, &options)?;
            let _is_the_state_to_look_at = card.run(&CheckPlan::default()).is_err();
            let identity = card.identity();
            snapshot::take_open(&card.device, card.product, identity, look)
        }
    };
    let report = snapshot.report(options.cancel.signal()).map_err(UsageError)?;
    Ok((Some(snapshot), report))
}

/// Switches it on, and sends it nothing.
pub(super) fn open_model(target: &Target, options: &Options) -> Result<Card, UsageError> {
    Card::open(target, options).map_err(|error| match error {
        OpenError::Usage(error) => error,
        error => UsageError(error.to_string()),
    })
}

pub(super) fn unable(command: &str, address: PciAddress, why: Access) -> Report {
    let mut report = Report::begin(command);
    report.findings = diagnosis::diagnose(
        &[Observed { device: Some(address.to_string()), ..why.into() }],
        Source::Live,
    );
    report.conclude(Ending::Unable);
    report
}
