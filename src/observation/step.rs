//! A kernel driver's word that something failed, without the card's own answer.

use hw_defs::adapters::Family;

use super::Command;
use crate::base::{Errno, PciAddress};

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct FailedStep {
    pub(crate) text: String,
    pub(crate) stage: Option<Stage>,
    pub(crate) family: Option<Family>,
    pub(crate) command: Option<Command>,
    pub(crate) errno: Option<Errno>,
    /// The driver gave up on the device, or on what it had been asked to do.
    pub(crate) fatal: bool,
    /// Another function of the same card, if the step failed there.
    pub(crate) sibling: Option<PciAddress>,
}

/// What the driver was trying to get or do, where its message says.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Stage {
    EnableDevice,
    ClaimBars,
    MapRegisters,
    DmaMask,
    /// Saving or restoring config space around the reset of mthca and mlx4.
    ConfigSpace,
    HostMemory,
    Vectors,
    CommandSlot,
    /// What the card says of its command queue does not suit the driver.
    CommandInterface,
    /// Nor does its page size, its number of ports or its UAR size.
    Limits,
    Parameter,
    ModuleMismatch,
    VfAddressSpace,
    VfBusNumbers,
    VfCount,
    /// A virtual function's driver gets no answer from its physical function's.
    PhysicalFunction,
    /// The PCI core's part of enabling SR-IOV, and firmware's.
    PciSriov,
    VfSetup,
    ContextMemory,
    /// One of the tables in which mthca and mlx4 keep their objects.
    Table,
    OptionalFeature,
    FirmwarePages,
    LeakedObject,
    Recovery,
    VfioProbe,
}

impl Stage {
    /// Whether such a message is itself the reason, and no mere echo of a failed command.
    pub(crate) fn is_reason(self) -> bool {
        use Stage::*;
        !matches!(
            self,
            PciSriov
                | VfSetup
                | ContextMemory
                | Table
                | FirmwarePages
                | LeakedObject
                | Recovery
                | VfioProbe
        )
    }
}
