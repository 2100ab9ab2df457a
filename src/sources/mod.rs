//! What is read without opening a card: the host, logs, the listings of tools, and traces.

mod explain;
pub(crate) mod host;
pub(crate) mod kernel_log;
mod listings;
pub(crate) mod traces;

pub use explain::explain;
