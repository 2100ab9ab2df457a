//! Experiments on an open card, and the list of them.

pub(crate) mod check;
pub(crate) mod cmd;
mod dma;
pub(crate) mod fastreg;
mod icm;
mod info;
pub(crate) mod irq;
pub(crate) mod mkey;
mod reg;
mod registry;
mod release;
pub(crate) mod snapshot;

pub use check::{CheckPlan, check};
pub use cmd::{CommandPlan, cmd};
pub use dma::{DmaPlan, dma};
pub use fastreg::{FastregPlan, fastreg};
pub use icm::{IcmPlan, icm};
pub use info::{InfoPlan, info};
pub use irq::{IrqPlan, irq};
pub use mkey::{ChurnPlan, FillPlan, KeyOptions, churn, fill};
pub use reg::{RegPlan, reg};
pub(crate) use registry::Registered;
pub(crate) use release::release;

/// Each is a subcommand, and can be a step of a scenario.
pub(crate) const EXPERIMENTS: &[Registered] = &[
    Registered::of::<CheckPlan>(),
    Registered::of::<InfoPlan>(),
    Registered::of::<IcmPlan>(),
    Registered::of::<IrqPlan>(),
    Registered::of::<DmaPlan>(),
    Registered::of::<FillPlan>(),
    Registered::of::<ChurnPlan>(),
    Registered::of::<FastregPlan>(),
    Registered::of::<CommandPlan>(),
    Registered::of::<RegPlan>(),
];
