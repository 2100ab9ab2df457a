//! The health counter and the health buffer.

use std::time::Duration;

use hw_defs::mlx5::{HealthBuffer, HealthSyndrome};

use super::section::{Profile, packed};
use crate::hardware::Hardware;

const COUNTER_BITS: u32 = 24;
/// Severity "error", on the scale of syslog.
const SEVERITY_ERROR: u8 = 3;

pub(super) struct Health {
    buffer: HealthBuffer,
    halted_at: Option<Duration>,
}

impl Health {
    pub fn new(profile: &Profile) -> Self {
        let mut health = Self { buffer: HealthBuffer::new(), halted_at: None };
        if let Some(syndrome) = profile.health_syndrome {
            health.report(profile, HealthSyndrome(syndrome));
        }
        health
    }

    /// Whether firmware has stopped running, and so answers no doorbell.
    pub fn is_halted(&self, hw: &Hardware) -> bool {
        self.halted_at.is_some() || hw.faults.fw_stall
    }

    /// The buffer as a driver reads it.
    pub fn shown(&self, hw: &Hardware, profile: &Profile) -> HealthBuffer {
        if !hw.faults.fw_stale || self.buffer.synd() != 0 {
            return self.buffer;
        }
        let mut stale = Self::new(profile);
        stale.report(profile, HealthSyndrome::FW_INTERNAL_ERR);
        stale.buffer
    }

    /// Counts tenths of a millisecond for as long as firmware runs. Real cards have gone on
    /// working with it stopped, after an error.
    pub fn counter(&self, hw: &Hardware) -> u32 {
        let is_stopped = hw.faults.fw_stall || hw.faults.fw_stale;
        let running = if is_stopped { Duration::ZERO } else { hw.now() };
        let ticks = self.halted_at.unwrap_or(running).as_micros() / 100 + 1;
        (ticks % (1 << COUNTER_BITS)) as u32
    }

    /// Fills the buffer; firmware goes on.
    pub fn report(&mut self, profile: &Profile, syndrome: HealthSyndrome) {
        self.buffer.set_fw_ver(packed(profile.firmware));
        self.buffer.set_hw_id(profile.hardware_id);
        self.buffer.set_synd(syndrome.0);
        self.buffer.set_valid(true);
        self.buffer.set_severity(SEVERITY_ERROR).expect("a severity has 3 bits");
    }

    /// Fills the buffer as a failed assertion does; firmware goes on.
    pub fn fail_assertion(&mut self, profile: &Profile) {
        self.report(profile, HealthSyndrome::FW_INTERNAL_ERR);
        // What a real ConnectX-6 Dx left in its buffer beside "firmware internal error".
        self.buffer.assert_var_mut()[..4].copy_from_slice(&0x0521_945b_u32.to_be_bytes());
        self.buffer.set_assert_exit_ptr(0x2149_2f38);
        self.buffer.set_assert_callra(0x2102_d5f0);
        self.buffer.set_irisc_index(3);
        self.buffer.set_ext_synd(0x8f7a);
    }

    /// Stops firmware on a failed assertion.
    pub fn crash(&mut self, hw: &Hardware, profile: &Profile) {
        self.fail_assertion(profile);
        self.buffer.set_rfr(hw.faults.asks_for_reset);
        self.halted_at = Some(hw.now());
    }
}
