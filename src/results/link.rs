//! A PCI Express link.

use std::fmt;

use hw_defs::pci::{LinkCapabilities, LinkStatus, express};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// A link as it has trained, beside what the function can do.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Link {
    /// Its speed in GT/s.
    pub speed_gts: f32,
    /// Its lanes.
    pub width: u32,
    /// The function's highest speed in GT/s.
    pub max_speed_gts: f32,
    /// The function's most lanes.
    pub max_width: u32,
}

impl Link {
    /// From the link status and capabilities registers. A virtual function reports no link.
    pub(crate) fn from_registers(status: u16, capabilities: u32) -> Option<Self> {
        let (status, capabilities) =
            (LinkStatus::from(status), LinkCapabilities::from(capabilities));
        Some(Self {
            speed_gts: express::gigatransfers(status.speed().into())?,
            width: status.width().into(),
            max_speed_gts: express::gigatransfers(capabilities.speed().into())?,
            max_width: capabilities.width().into(),
        })
    }

    pub(crate) fn is_degraded(&self) -> bool {
        self.speed_gts < self.max_speed_gts || self.width < self.max_width
    }
}

impl fmt::Display for Link {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} GT/s x{}", self.speed_gts, self.width)?;
        if self.is_degraded() {
            write!(f, " (capable of {} GT/s x{})", self.max_speed_gts, self.max_width)?;
        }
        Ok(())
    }
}
