//! How long firmware took over each kind of command.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use hw_defs::adapters::Family;
use parking_lot::Mutex;

use crate::observation::Command;
use crate::results::Latencies;

/// Clones share one record.
#[derive(Clone, Default)]
pub(crate) struct CommandTimings(Arc<Mutex<BTreeMap<u16, (Family, Latencies)>>>);

impl CommandTimings {
    pub(super) fn record(&self, family: Family, opcode: u16, latency: Duration) {
        self.0
            .lock()
            .entry(opcode)
            .or_insert_with(|| (family, Latencies::default()))
            .1
            .record(latency);
    }

    /// All that was recorded, by the command's name.
    pub(crate) fn take(&self) -> impl Iterator<Item = (String, Latencies)> + use<> {
        let by_opcode = std::mem::take(&mut *self.0.lock()).into_iter();
        by_opcode.map(|(opcode, (family, taken))| (Command { family, opcode }.to_string(), taken))
    }
}

impl std::fmt::Debug for CommandTimings {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("CommandTimings").finish_non_exhaustive()
    }
}
