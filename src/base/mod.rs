//! What any part may use, and that knows nothing of adapters.

mod address;
mod errno;
pub(crate) mod input_file;
pub(crate) mod meminfo;
mod output_file;
pub(crate) mod progress;
pub(crate) mod quoting;
pub(crate) mod rlimits;
pub(crate) mod signals;
pub(crate) mod time;
pub(crate) mod units;
mod usage;

pub use address::{BadAddress, PciAddress};
pub(crate) use errno::Errno;
/// The name that a mistyped one is nearest to, as card files are answered too.
pub(crate) use hcadiag_model::document::nearest;
pub(crate) use output_file::OutputFile;
pub(crate) use progress::{Goal, Progress};
pub use time::Cancel;
pub use usage::UsageError;
