//! What the runs of one scenario on one device have in common.

use std::sync::OnceLock;
use std::sync::atomic::AtomicU64;

use crate::sources::host::Vpd;

#[derive(Debug)]
pub(crate) struct Turn {
    /// How many cards run at once, and so share the default memory budget.
    pub(super) side_by_side: u64,
    /// Reading it is slow, so that is done once.
    pub(super) vpd: OnceLock<Vpd>,
    /// How often a model has been started, for the faults that outlive a reset.
    pub(super) model_starts: AtomicU64,
}

impl Turn {
    pub(crate) fn beside(side_by_side: usize) -> Self {
        let side_by_side = side_by_side.max(1) as u64;
        Self { side_by_side, vpd: OnceLock::new(), model_starts: AtomicU64::new(0) }
    }
}
