//! The registers at the start of BAR 0: versions, the command queue's address, and health.

use std::sync::Arc;
use std::time::{Duration, Instant};

use hw_defs::mlx5::{
    self as defs, CmdLayout, CmdifRevFwSub, CmdqAddrLSz, DefaultTimeout, FwRev, Initializing,
    health_buffer, init_seg,
};
use hw_defs::{Field, Structure, Word, pci};
use zerocopy::IntoBytes;

use super::commands::bad_reply;
use crate::bus::{Bar, Device, Waited, barrier};
use crate::driver::{DriverError, Result};
use crate::observation::{Health, HealthBuffer, Limit, Mlx5Absurdity, Mlx5Limitation};

/// Linux samples the health counter this often, and calls three misses in a row a stall.
const HEALTH_INTERVAL: Duration = Duration::from_secs(2);
const HEALTH_MISSES: u32 = 3;
const WATCH_STEP: Duration = Duration::from_millis(20);
/// Firmware may ask for deadlines of years. No wait of ours is longer than this on its word.
const MAX_REQUESTED_TIMEOUT: Duration = Duration::from_secs(600);

/// The shape of the command queue, as firmware wants it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct QueueGeometry {
    pub(super) slots: usize,
    pub(super) stride: usize,
}

impl QueueGeometry {
    fn new(log_slots: u8, log_stride: u8) -> Option<Self> {
        let (slots, stride) = (1 << log_slots, 1 << log_stride);
        // One slot is kept for MANAGE_PAGES, so two are the fewest that work.
        let fits = (2..=defs::MAX_COMMANDS).contains(&slots)
            && stride >= size_of::<CmdLayout>()
            && slots * stride <= defs::PAGE_BYTES;
        fits.then_some(Self { slots, stride })
    }
}

pub(super) struct InitSegment {
    device: Arc<Device>,
    bar: Bar,
    health_interval: Duration,
    /// The health counter's last value, and when it was first seen.
    heartbeat: Option<(u32, Instant)>,
    /// The health buffer as it was before the driver first wrote to the card, once it has.
    before_commands: Option<defs::HealthBuffer>,
}

impl InitSegment {
    pub(super) fn map(device: &Arc<Device>) -> Result<Self> {
        Ok(Self {
            device: Arc::clone(device),
            bar: device.bar(defs::REGISTER_BAR)?,
            health_interval: HEALTH_INTERVAL,
            heartbeat: None,
            before_commands: None,
        })
    }

    pub(super) fn bar(&self) -> &Bar {
        &self.bar
    }

    fn read(&self, field: Field) -> Result<u32> {
        Ok(field.of_dword(self.bar.read32(field.dword_offset() as u64)?))
    }

    fn word<W: Word<Raw = u32>>(&self) -> Result<W> {
        Ok(self.bar.read32(W::OFFSET.into())?.into())
    }

    fn write(&self, word: Field, value: u32) -> Result<()> {
        Ok(self.bar.write32(word.dword_offset() as u64, value)?)
    }

    /// The running firmware, unless the BAR reads all ones.
    pub(super) fn firmware_version(&self) -> Result<Option<String>> {
        let (rev, subminor) = (self.word::<FwRev>()?, self.word::<CmdifRevFwSub>()?.subminor());
        Ok((u32::from(rev) != pci::ALL_ONES)
            .then(|| version_text(rev.major(), rev.minor(), subminor)))
    }

    /// Whether this is the Arm side of a BlueField, which says so in several commands.
    pub(super) fn is_embedded_cpu(&self) -> Result<bool> {
        Ok(self.word::<Initializing>()?.embedded_cpu())
    }

    pub(super) fn wait_until_initialized(&self, limit: Limit) -> Result<()> {
        let mut wait = self.device.wait(limit.used);
        loop {
            let word = self.word::<Initializing>()?;
            if !word.initializing() {
                return Ok(());
            }
            let word = u32::from(word);
            match wait.pause() {
                Waited::CheckHealth if word == pci::ALL_ONES && self.device.is_gone()? => {
                    return Err(DriverError::GONE);
                }
                Waited::Again | Waited::CheckHealth => {}
                Waited::Expired => {
                    return Err(DriverError::StuckInitializing { word: Some(word), limit });
                }
                Waited::Cancelled => return Err(DriverError::Cancelled),
            }
        }
    }

    pub(super) fn queue_geometry(&self) -> Result<QueueGeometry> {
        let revision = self.word::<CmdifRevFwSub>()?.cmd_interface_rev();
        let word = self.word::<CmdqAddrLSz>()?;
        if u32::from(word) == pci::ALL_ONES {
            return Err(DriverError::GONE);
        }
        if u32::from(revision) != defs::CMD_INTERFACE_REV {
            return Err(Mlx5Limitation::CommandInterfaceRevision(revision).into());
        }
        let (log_slots, log_stride) = (word.log_cmdq_size(), word.log_cmdq_stride());
        QueueGeometry::new(log_slots, log_stride)
            .ok_or_else(|| bad_reply(None, Mlx5Absurdity::CommandQueue { log_slots, log_stride }))
    }

    /// The write of the low half is the one that firmware acts on.
    pub(super) fn set_queue_address(&self, iova: u64) -> Result<()> {
        barrier::to_device();
        self.write(init_seg::CMDQ_ADDR_H, (iova >> 32) as u32)?;
        self.write(init_seg::CMDQ_ADDR_L_SZ, (iova & 0xffff_ffff) as u32)
    }

    #[inline]
    pub(super) fn ring_doorbell(&self, slots: u32) -> Result<()> {
        barrier::to_device();
        self.write(init_seg::CMD_DBELL, slots)
    }

    /// The deadline that firmware asks for to take up its command queue. Only firmware that has
    /// this one has the others.
    pub(super) fn start_timeout(&self) -> Result<Option<Duration>> {
        Ok(timeout_in(self.read(init_seg::CMD_Q_INIT_TO)?))
    }

    pub(super) fn command_timeout(&self) -> Result<Option<Duration>> {
        Ok(timeout_in(self.read(init_seg::CMD_EXEC_TO)?))
    }

    /// Firmware can only lengthen it: Linux adds up to a second to each, and ends no wait by it.
    pub(super) fn set_health_interval(&mut self, interval: Duration) {
        self.health_interval = interval.max(HEALTH_INTERVAL);
    }

    /// Remembers what the health buffer holds now, so that no command is blamed for it.
    pub(super) fn note_health_before_commands(&mut self) -> Result<()> {
        self.before_commands = Some(self.read_health()?);
        Ok(())
    }

    /// One look, which finds a stall only if earlier looks saw the same counter long enough ago.
    pub(super) fn health(&mut self) -> Result<Health> {
        if self.read(init_seg::HEALTH.at(health_buffer::FW_VER))? == pci::ALL_ONES {
            return Ok(Health::Gone);
        }
        if self.read(init_seg::HEALTH.at(health_buffer::SYND))? != 0 {
            return self.read_error();
        }
        Ok(if self.counter_age()? >= self.stall_time() { self.stalled() } else { Health::Good })
    }

    /// Looks until the health counter moves, or has stood still for as long as Linux allows.
    pub(super) fn watch_health(&mut self) -> Result<Health> {
        let first = self.read(init_seg::HEALTH_COUNTER)?;
        let mut watched = Duration::ZERO;
        loop {
            let health = self.health()?;
            let moved = self.heartbeat.is_some_and(|(counter, _)| counter != first);
            if health != Health::Good || moved {
                return Ok(health);
            }
            if watched >= self.stall_time() {
                return Ok(self.stalled());
            }
            if self.device.cancel().is_requested() {
                return Err(DriverError::Cancelled);
            }
            self.device.pause(WATCH_STEP);
            watched += WATCH_STEP;
        }
    }

    fn stall_time(&self) -> Duration {
        self.health_interval * HEALTH_MISSES
    }

    fn stalled(&self) -> Health {
        Health::Stalled { counter: self.heartbeat.map(|(counter, _)| counter) }
    }

    /// For how long the health counter has been seen to stand still.
    fn counter_age(&mut self) -> Result<Duration> {
        let counter = self.read(init_seg::HEALTH_COUNTER)?;
        match self.heartbeat {
            Some((last, since)) if last == counter => Ok(since.elapsed()),
            _ => {
                self.heartbeat = Some((counter, Instant::now()));
                Ok(Duration::ZERO)
            }
        }
    }

    fn read_health(&self) -> Result<defs::HealthBuffer> {
        let mut buffer = defs::HealthBuffer::new();
        let offsets = (init_seg::HEALTH.dword_offset() as u64..).step_by(size_of::<u32>());
        for (word, offset) in buffer.as_mut_bytes().as_chunks_mut().0.iter_mut().zip(offsets) {
            *word = self.bar.read32(offset)?.to_be_bytes();
        }
        Ok(buffer)
    }

    fn read_error(&self) -> Result<Health> {
        let buffer = self.read_health()?;
        if buffer.fw_ver() == pci::ALL_ONES {
            return Ok(Health::Gone);
        }
        let predates_run = self.before_commands.is_none_or(|before| before == buffer);
        let error = health_error(&buffer, self.firmware_version()?);
        Ok(Health::Fatal(Box::new(HealthBuffer { predates_run, ..error })))
    }
}

/// The error in a health buffer that has a syndrome.
pub(crate) fn health_error(buffer: &defs::HealthBuffer, firmware: Option<String>) -> HealthBuffer {
    let (variables, _) = buffer.assert_var().as_chunks();
    HealthBuffer {
        syndrome: Some(buffer.synd()),
        extended_syndrome: Some(buffer.ext_synd()),
        assert_variables: variables.iter().copied().map(u32::from_be_bytes).collect(),
        assert_exit_pointer: Some(buffer.assert_exit_ptr()),
        assert_return_address: Some(buffer.assert_callra()),
        firmware,
        time: Some(buffer.time()),
        hardware_id: Some(buffer.hw_id()),
        reset_required: Some(buffer.rfr()),
        // Older firmware leaves the severity and its valid bit zero, which reads as emergency.
        severity: buffer.valid().then(|| buffer.severity()),
        irisc_index: Some(buffer.irisc_index()),
        predates_run: false,
        bytes: buffer.as_bytes().to_vec(),
    }
}

/// Whether a card in this state completes nothing more. Like Linux's `poll_health`, it takes a
/// stopped counter for no such sign: after an error that stopped theirs, a ConnectX-6 Dx worked
/// for another 47 minutes, and a ConnectX-8 still took commands (public reports).
pub(super) fn is_beyond_commands(health: &Health) -> bool {
    match health {
        Health::Gone => true,
        Health::Fatal(buffer) => buffer.reset_required == Some(true),
        _ => false,
    }
}

/// A firmware version as the vendor writes it.
pub(crate) fn version_text(major: u16, minor: u16, subminor: u16) -> String {
    format!("{major}.{minor}.{subminor:04}")
}

/// Zero asks for none.
pub(super) fn requested_timeout(timeout: &DefaultTimeout) -> Option<Duration> {
    const UNIT_MILLISECONDS: [u64; 4] = [1, 1_000, 60_000, 3_600_000];
    let unit = UNIT_MILLISECONDS[usize::from(timeout.to_multiplier()) % UNIT_MILLISECONDS.len()];
    let milliseconds = u64::from(timeout.to_value()) * unit;
    (milliseconds != 0).then(|| Duration::from_millis(milliseconds).min(MAX_REQUESTED_TIMEOUT))
}

fn timeout_in(word: u32) -> Option<Duration> {
    requested_timeout(&DefaultTimeout::copied_from(&word.to_be_bytes()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn timeouts_read_as_in_linux_but_are_bounded() {
        assert_eq!(timeout_in(0), None);
        assert_eq!(timeout_in(2000), Some(Duration::from_secs(2)));
        assert_eq!(timeout_in(1 << 29 | 60), Some(Duration::from_secs(60)));
        assert_eq!(timeout_in(2 << 29 | 2), Some(Duration::from_secs(120)));
        assert_eq!(timeout_in(u32::MAX), Some(MAX_REQUESTED_TIMEOUT));
    }

    /// As `sensor_fw_synd_rfr` in the core's `health.c`.
    #[test]
    fn only_a_reset_request_or_all_ones_ends_a_wait() {
        let error = |asks| {
            let reset_required = Some(asks);
            Health::Fatal(HealthBuffer { reset_required, ..Default::default() }.into())
        };
        let states = [error(true), Health::Gone, error(false), Health::Stalled { counter: None }];
        assert_eq!(states.each_ref().map(is_beyond_commands), [true, true, false, false]);
    }

    #[test]
    fn only_a_queue_that_fits_one_page_is_accepted() {
        assert_eq!(QueueGeometry::new(5, 6), Some(QueueGeometry { slots: 32, stride: 64 }));
        assert_eq!(QueueGeometry::new(5, 7), Some(QueueGeometry { slots: 32, stride: 128 }));
        for (log_slots, log_stride) in [(0, 6), (6, 6), (5, 5), (5, 8), (15, 15)] {
            assert_eq!(QueueGeometry::new(log_slots, log_stride), None);
        }
    }
}
