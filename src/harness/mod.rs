//! The library's front door: one function per experiment.

mod budget;
mod check;
mod icm;
mod model_site;
pub(crate) mod session;
pub(crate) mod site;
mod target;

pub use check::{check, info};
pub use icm::icm;
pub use target::{Options, Target, UsageError};
