//! The chip reset with which Linux starts, as far as it works through VFIO.
//!
//! The reset wipes config space. VFIO lets a driver put back all of it but the maximum payload
//! size and Link Control, which the kernel restores when the device is closed, and anything in
//! another function. Where there is one, the host's reset on opening the device has to do.

use std::time::Duration;

use hw_defs::hcr;
use hw_defs::pci::{self, Capability, DeviceControl, express};

use crate::bus::Device;
use crate::driver::{DriverError, Result};
use crate::observation::{HcrLimitation, HcrOutcome};

/// For this long after a reset the card must not be touched.
const SILENCE: Duration = Duration::from_secs(1);
const POLL_INTERVAL: Duration = Duration::from_millis(10);

/// What sets one chip's reset apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Reset {
    /// The register that must read zero first, and how long Linux waits for that.
    pub(crate) semaphore: Option<(u64, Duration)>,
    /// How long Linux waits for the card to return.
    pub(crate) timeout: Duration,
    /// The reset also wipes a bridge in front of the card.
    pub(crate) has_bridge: bool,
}

impl Reset {
    pub(crate) fn run(&self, device: &Device) -> Result<HcrOutcome> {
        if device.is_gone()? {
            return Err(DriverError::GONE);
        }
        if self.has_bridge {
            return match device.can_reset() {
                true => Ok(HcrOutcome::ResetLeftToHost),
                false => Err(HcrLimitation::ResetWipesBridge.into()),
            };
        }
        let saved = SavedConfig::read(device)?;
        let registers = device.bar(hcr::REGISTER_BAR)?;
        if let Some((semaphore, timeout)) = self.semaphore
            && !poll(device, timeout, || Ok(registers.read32(semaphore)? == 0))?
        {
            let held = HcrLimitation::FlashSemaphoreTaken.into();
            return Err(if device.is_gone()? { DriverError::GONE } else { held });
        }
        registers.write32(hcr::RESET, hcr::RESET_VALUE)?;
        device.pause(SILENCE);
        let returned = poll(device, self.timeout, || Ok(!device.is_gone()?));
        // Whatever came of the wait: a reset by the host would preserve the wiped state.
        let restored = saved.restore(device);
        if !returned? {
            return Err(DriverError::GONE);
        }
        restored?;
        let lost_payload_bytes = saved.express.and_then(Express::lost_payload_bytes);
        Ok(HcrOutcome::ChipReset { lost_payload_bytes })
    }
}

/// Whether `ready` came true in time, by the card's clock.
fn poll(
    device: &Device,
    timeout: Duration,
    mut ready: impl FnMut() -> Result<bool>,
) -> Result<bool> {
    for _ in 0..=timeout.as_millis() / POLL_INTERVAL.as_millis() {
        if ready()? {
            return Ok(true);
        }
        if device.cancel().is_requested() {
            return Err(DriverError::Cancelled);
        }
        device.pause(POLL_INTERVAL);
    }
    Ok(false)
}

#[derive(Clone, Copy)]
struct Express {
    at: u16,
    device_control: DeviceControl,
    link_control: u16,
}

impl Express {
    /// The payload size, unless it is the smallest, which a reset leaves.
    fn lost_payload_bytes(self) -> Option<u32> {
        let code = self.device_control.payload();
        (code != 0).then(|| express::size_in_bytes(code.into()))
    }

    /// The bridge keeps the larger payload size, and would answer a long read with more than the
    /// card now takes. Linux bounds reads in the same way under `pci=pcie_bus_perf`.
    fn control_after_reset(self) -> Result<DeviceControl> {
        Ok(match self.lost_payload_bytes() {
            Some(_) => self.device_control.with_read_request(0)?,
            None => self.device_control,
        })
    }
}

struct SavedConfig {
    command: u16,
    /// Offset and value, in the order in which they go back.
    dwords: Vec<(u16, u32)>,
    express: Option<Express>,
}

impl SavedConfig {
    fn read(device: &Device) -> Result<Self> {
        let header = (0..pci::HEADER_BYTES)
            .step_by(size_of::<u32>())
            .filter(|&offset| offset != pci::COMMAND);
        let offsets = device.capability(Capability::PCIX)?.into_iter().chain(header);
        let dwords =
            offsets.map(|offset| Ok((offset, device.config32(offset)?))).collect::<Result<_>>()?;
        let express = match device.capability(Capability::EXPRESS)? {
            Some(at) => Some(Express {
                at,
                device_control: device.config16(at + express::DEVICE_CONTROL)?.into(),
                link_control: device.config16(at + express::LINK_CONTROL)?,
            }),
            None => None,
        };
        Ok(Self { command: device.config16(pci::COMMAND)?, dwords, express })
    }

    fn restore(&self, device: &Device) -> Result<()> {
        if let Some(saved @ Express { at, link_control, .. }) = self.express {
            let device_control = saved.control_after_reset()?;
            // VFIO passes the read request size on only when it changes.
            let other_size = device_control.with_read_request(device_control.read_request() ^ 1)?;
            device.set_config16(at + express::DEVICE_CONTROL, other_size.into())?;
            device.set_config16(at + express::DEVICE_CONTROL, device_control.into())?;
            device.set_config16(at + express::LINK_CONTROL, link_control)?;
        }
        for &(offset, value) in &self.dwords {
            device.set_config32(offset, value)?;
        }
        // This is the write at which VFIO puts the real BARs back.
        Ok(device.set_config16(pci::COMMAND, self.command)?)
    }
}
