//! The card's registers: the command register itself, and the catastrophic error buffer.

use std::sync::Arc;

use hw_defs::adapters::Family;
use hw_defs::hcr::{self, GoWord, register};
use hw_defs::{Field, Word, pci};
use zerocopy::IntoBytes;

use crate::bus::{Bar, Device, barrier};
use crate::driver::{DriverError, Result};
use crate::observation::Health;

/// A register that firmware names, known to lie within its BAR.
#[derive(Clone)]
pub(crate) struct BarOffset {
    pub(crate) bar: Bar,
    pub(crate) offset: u64,
}

/// What goes into the command register.
pub(super) struct Posting {
    pub(super) opcode: u16,
    pub(super) modifier: u16,
    pub(super) input: u64,
    pub(super) input_modifier: u32,
    pub(super) output: u64,
    /// The token of a command that is to complete by an event.
    pub(super) event_token: Option<u16>,
}

struct ErrorBuffer {
    start: BarOffset,
    dwords: u32,
    /// What it held before firmware ran. Linux reads it only later, so that may mean nothing.
    stale: Vec<u32>,
}

pub(super) struct Register {
    device: Arc<Device>,
    family: Family,
    bar: Bar,
    /// mlx4: the toggle bit that the card shows once it has taken the last command.
    toggle: Option<bool>,
    error_buffer: Option<ErrorBuffer>,
}

impl Register {
    pub(super) fn new(device: Arc<Device>, family: Family) -> Result<Self> {
        let bar = device.bar(hcr::REGISTER_BAR)?;
        Ok(Self { device, family, bar, toggle: None, error_buffer: None })
    }

    /// The status of the last command, once the card has let go of the register.
    pub(super) fn released(&self) -> Result<Option<u8>> {
        let word = self.last_dword()?;
        let echoed = self.toggle.is_none_or(|toggle| word.toggle() == toggle);
        Ok((!word.go() && echoed).then_some(word.status().0))
    }

    /// Starts a command. The register has been [`Register::released`].
    pub(super) fn post(&mut self, posting: &Posting) -> Result<()> {
        let go = GoWord::default()
            .with_go(true)
            .with_event(posting.event_token.is_some())
            .with_op_modifier(posting.modifier)?
            .with_opcode(posting.opcode)?;
        if self.family == Family::Mlx4 {
            // Linux counts on the zero that a chip reset leaves here.
            let shown = match self.toggle {
                Some(toggle) => toggle,
                None => self.last_dword()?.toggle(),
            };
            self.toggle = Some(!shown);
        }
        let image = hcr::Register::new()
            .with_in_param(posting.input)
            .with_in_modifier(posting.input_modifier)
            .with_out_param(posting.output)
            .with_token(posting.event_token.unwrap_or(hcr::POLL_TOKEN));
        let parameters = image.as_bytes()[..GoWord::OFFSET.into()].as_chunks().0;
        for (offset, dword) in (hcr::BASE..).step_by(size_of::<u32>()).zip(parameters) {
            self.bar.write32(offset, u32::from_be_bytes(*dword))?;
        }
        barrier::to_device();
        let go = go.with_toggle(self.toggle.unwrap_or(false));
        Ok(self.bar.write32(address(register::GO), go.into())?)
    }

    /// The output parameter of a polled command.
    pub(super) fn immediate(&self) -> Result<u64> {
        let high = address(register::OUT_PARAM);
        let halves = [self.bar.read32(high)?, self.bar.read32(high + size_of::<u32>() as u64)?];
        Ok(u64::from(halves[0]) << u32::BITS | u64::from(halves[1]))
    }

    pub(super) fn watch_errors(&mut self, start: BarOffset, dwords: u32) -> Result<()> {
        let mut buffer = ErrorBuffer { start, dwords, stale: Vec::new() };
        buffer.stale = buffer.read()?;
        self.error_buffer = Some(buffer);
        Ok(())
    }

    /// From now on anything in the buffer is an error.
    pub(super) fn trust_errors(&mut self) {
        if let Some(buffer) = &mut self.error_buffer {
            buffer.stale.clear();
        }
    }

    pub(super) fn ignore_errors(&mut self) {
        self.error_buffer = None;
    }

    pub(super) fn health(&self) -> Result<Health> {
        if self.device.is_gone()? || self.bar.read32(address(register::GO))? == pci::ALL_ONES {
            return Ok(Health::Gone);
        }
        let Some(buffer) = &self.error_buffer else { return Ok(Health::Good) };
        let words = buffer.read()?;
        // Linux looks at every word on mthca, and at the first on mlx4.
        let telling = if self.family == Family::Mlx4 { 1 } else { words.len() };
        Ok(if words == buffer.stale || words.iter().take(telling).all(|&word| word == 0) {
            Health::Good
        } else {
            Health::Catastrophic { family: self.family, words }
        })
    }

    fn last_dword(&self) -> Result<GoWord> {
        match self.bar.read32(address(register::GO))? {
            pci::ALL_ONES => Err(DriverError::GONE),
            word => Ok(word.into()),
        }
    }
}

impl ErrorBuffer {
    fn read(&self) -> Result<Vec<u32>> {
        let offsets = (self.start.offset..).step_by(size_of::<u32>()).take(self.dwords as usize);
        offsets.map(|offset| Ok(self.start.bar.read32(offset)?)).collect()
    }
}

const fn address(field: Field) -> u64 {
    hcr::BASE + field.dword_offset() as u64
}
