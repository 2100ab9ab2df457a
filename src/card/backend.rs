//! Where a device lives: on this host's PCI bus, or in a model.

use hw_defs::adapters::Product;

use super::model_backend::ModelBackend;
use super::pci_backend::PciBackend;
use super::{Options, Target};
use crate::base::UsageError;
use crate::bus::Bus;
use crate::observation::Observed;
use crate::results::{DeviceInfo, Finding};
use crate::sources::host::{Host, Vpd};

/// How much a run may disturb other functions of the same card.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Impact {
    /// It stays within this function, apart from the reset at opening.
    #[default]
    Contained,
    /// It can exhaust or upset the firmware that all functions share.
    WholeCard,
}

/// Why this host cannot do it. The run ends with these findings and exit status 3.
pub(crate) struct Unable(pub(crate) Vec<Observed>);

pub(crate) trait Backend: Send {
    /// Which adapter it is, found without touching it.
    fn product(&self) -> Result<&'static Product, Unable>;

    /// Asked before opening, since firmware serves it and is slow to after a reset.
    fn vpd(&self) -> Vpd;

    /// Opens the device, which resets it. Also gives what is worth saying about its surroundings.
    fn open(
        &mut self,
        options: &Options,
        impact: Impact,
    ) -> Result<(Box<dyn Bus>, Vec<Observed>), Unable>;

    /// Called once the bus has been dropped, and after a failed `open` too. It undoes what `open`
    /// did to the host, and gives what the host saw of the device meanwhile. Dropping the backend
    /// without it, in a panic, undoes the same.
    fn close(&mut self) -> Vec<Observed>;

    /// Refuses a wider impact than the device was opened for, if another function is in the way.
    fn allow(&self, _options: &Options, _impact: Impact) -> Result<(), Unable> {
        Ok(())
    }

    /// How often a model has caught its driver at something so far.
    fn violation_count(&self) -> u64 {
        0
    }

    /// What a model holds against its driver, and from that number on against the user. Diagnosis
    /// never sees it.
    fn violations(&self, _users_from: Option<u64>) -> Vec<Finding> {
        Vec::new()
    }
}

/// A device that has been found and suits the options, and is not yet touched.
pub(crate) struct Located {
    pub(super) backend: Box<dyn Backend>,
    pub(super) product: Result<&'static Product, Unable>,
    pub(crate) identity: DeviceInfo,
}

impl Located {
    pub(crate) fn new(target: &Target, options: &Options) -> Result<Self, UsageError> {
        let backend = backend(target, options)?;
        let (product, simulated) = (backend.product(), matches!(target, Target::Model(_)));
        let mut identity =
            DeviceInfo { address: target.to_string(), simulated, ..DeviceInfo::default() };
        if let Ok(product) = product {
            options.suit(product.family).map_err(UsageError)?;
            identity.family = Some(product.family.to_string());
            identity.name = Some(product.name.to_owned());
        }
        Ok(Self { backend, product, identity })
    }

    /// Unknown where this host has no such adapter, which opening then reports.
    pub(crate) fn product(&self) -> Option<&'static Product> {
        self.product.as_ref().ok().copied()
    }
}

fn backend(target: &Target, options: &Options) -> Result<Box<dyn Backend>, UsageError> {
    match target {
        Target::Pci(_) if !options.faults.is_empty() => {
            Err(UsageError(format!("--fault is for models only, and {target} is a PCI address")))
        }
        Target::Model(_) if options.bind => {
            Err(UsageError(format!("--bind is for PCI addresses, and {target} is a model")))
        }
        Target::Pci(address) => Ok(Box::new(PciBackend::new(Host::this(), *address))),
        Target::Model(card) => Ok(Box::new(ModelBackend::new(card, &options.faults)?)),
    }
}
