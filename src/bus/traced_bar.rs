//! A BAR whose accesses go to the trace. A run without a trace file never has one.

use std::sync::Arc;

use super::{Bar, BusError, Registers};
use crate::trace::Trace;
use crate::trace::format::{Access, Space};

pub(super) struct TracedBar {
    pub(super) bar: Bar,
    pub(super) space: Space,
    pub(super) trace: Arc<Trace>,
}

impl Registers for TracedBar {
    fn bytes(&self) -> u64 {
        self.bar.bytes()
    }

    fn read32(&self, offset: u64) -> Result<u32, BusError> {
        let value = self.bar.read32(offset)?;
        self.trace.register(Access::Read, self.space, offset, 4, value.into());
        Ok(value)
    }

    fn write32(&self, offset: u64, value: u32) -> Result<(), BusError> {
        self.trace.register(Access::Write, self.space, offset, 4, value.into());
        self.bar.write32(offset, value)
    }

    fn write64(&self, offset: u64, value: u64) -> Result<(), BusError> {
        self.trace.register(Access::Write, self.space, offset, 8, value);
        self.bar.write64(offset, value)
    }
}
