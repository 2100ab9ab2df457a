//! The library's front door: one function per experiment.

mod budget;
mod check;
mod cmd;
mod explain;
mod export;
mod fastreg;
pub(crate) mod host;
mod icm;
mod irq;
mod mkey;
mod model_site;
mod pci_site;
pub(crate) mod session;
pub(crate) mod site;
mod target;

pub use check::{check, info};
pub(crate) use cmd::MOST_MESSAGE_BYTES;
pub use cmd::{CommandPlan, cmd};
pub use explain::explain;
pub(crate) use export::export_card;
pub use fastreg::fastreg;
// Scenarios are read as card files are.
pub(crate) use hcadiag_model::document;
pub use host::{bind, doctor, list, release};
pub use icm::icm;
pub use irq::irq;
pub use mkey::{churn, fill};
pub use target::{Options, Target, UsageError};
