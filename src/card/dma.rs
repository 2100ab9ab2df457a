//! Memory that a user's own commands can point the card at.

use super::{Card, CardError};
use crate::base::UsageError;
use crate::bus::{self, barrier};

/// No queue or table of a card needs a wider alignment.
const MAX_ALIGN: usize = 1 << 20;

/// Zeroed memory that the card can reach, between two guard pages.
///
/// It stays mapped until the card is closed or restarted and its DMA has stopped, since the card
/// may own it: dropping it unmaps nothing. A write of the card's into a guard is a finding.
pub struct DmaBuffer(bus::DmaBuffer);

impl Card {
    /// Maps a buffer within the memory budget. Its IOVA is aligned to its size, up to 1 MiB.
    pub fn dma_alloc(&mut self, bytes: usize) -> Result<DmaBuffer, CardError> {
        if bytes == 0 {
            return Err(CardError::usage("a DMA buffer has at least 1 byte"));
        }
        let align = bytes.min(MAX_ALIGN).next_power_of_two() as u64;
        let buffer = self.device.dma_alloc("user's buffer", bytes, align);
        buffer.map(DmaBuffer).map_err(CardError::usage)
    }
}

impl DmaBuffer {
    /// The address of its first byte, for the card.
    pub fn iova(&self) -> u64 {
        self.0.iova()
    }

    /// Its size.
    pub fn bytes(&self) -> usize {
        self.0.bytes()
    }

    /// Copies bytes out.
    pub fn read(&self, offset: usize, into: &mut [u8]) -> Result<(), UsageError> {
        barrier::from_device();
        self.0.read(offset, into).map_err(|error| UsageError(error.to_string()))
    }

    /// Copies bytes in.
    pub fn write(&self, offset: usize, from: &[u8]) -> Result<(), UsageError> {
        self.0.write(offset, from).map_err(|error| UsageError(error.to_string()))
    }
}

impl std::fmt::Debug for DmaBuffer {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "DmaBuffer({} bytes at {:#x})", self.bytes(), self.iova())
    }
}
