//! The drivers, behind the traits that experiments are written against.

#![warn(clippy::cast_possible_truncation)]

mod adapter;
mod cap_request;
mod error;
mod facts;
mod fastreg;
pub(crate) mod gateway;
mod hcr;
mod icm;
mod keys;
mod mlx4;
mod mlx5;
mod mthca;
mod registers;

use std::sync::Arc;
use std::time::Duration;

use hw_defs::adapters::{Family, Product};

pub(crate) use adapter::{
    Acknowledged, Adapter, CommandInterface, Events, FirmwarePages, HandMade, HealthCheck,
    IcmEntry, Lifecycle, MemoryKeys, Probe, RawReply,
};
pub use adapter::{Completion, PagePolicy};
pub use cap_request::CapRequest;
pub(crate) use error::DriverError;
pub(crate) use facts::*;
pub(crate) use fastreg::{
    FastRegistration, FastregSetup, Payload, Work, WorkFailure, WorkFailureCause,
};
pub(crate) use icm::CHUNK_BYTES;
pub use icm::Profile;
pub use keys::KeyKind;
pub(crate) use keys::{KeyDone, KeyOutcome, KeyPlan, KeyShape, KeyWork};
pub(crate) use mlx5::{health_error, version_text};
pub(crate) use registers::{RegisterAnswer, read_register, read_sensors};

use crate::bus::Device;
use crate::message::RawCommand;
use crate::observation::{HcrLimitation, Limit};

pub(crate) type Result<T> = std::result::Result<T, DriverError>;

/// What the user may set in a driver.
#[derive(Clone, Debug, Default)]
pub(crate) struct Settings {
    /// Replaces Linux's deadlines for a command and for firmware's start.
    pub(crate) timeout: Option<Duration>,
    pub(crate) profile: Profile,
}

impl Settings {
    /// The deadline for something to which Linux gives `linux`.
    pub(crate) fn limit(&self, linux: Duration) -> Limit {
        Limit { used: self.timeout.unwrap_or(linux), linux }
    }
}

/// Refuses a function that no driver here can take, before it is opened.
pub(crate) fn admit(product: &Product) -> Result<()> {
    if product.family == Family::Mlx4 && product.is_virtual {
        return Err(HcrLimitation::VirtualFunction(product.name).into());
    }
    Ok(())
}

/// The names of a product's bring-up steps, in order.
pub(crate) fn steps(product: &Product) -> &'static [&'static str] {
    match product.family {
        Family::Mlx5 => mlx5::STEPS,
        Family::Mlx4 => mlx4::STEPS,
        Family::Mthca => mthca::steps(product),
    }
}

/// The driver for a product. It touches the card in its first step, not here.
pub(crate) fn attach(
    product: &'static Product,
    device: Arc<Device>,
    settings: Settings,
) -> Result<Box<dyn Adapter>> {
    match product.family {
        Family::Mlx5 => Ok(Box::new(mlx5::Mlx5::new(product, device, settings))),
        Family::Mlx4 => mlx4::attach(device, settings),
        Family::Mthca => mthca::attach(product, device, settings),
    }
}
