//! Context memory: host pages mapped as ICM, or in Tavor mode the card's own.

use std::collections::BTreeMap;
use std::ops::Range;

use hw_defs::hcr::{PAGE_BYTES, PAGE_SHIFT, Status};
use zerocopy::{FromBytes, IntoBytes};

use super::CmdError;
use crate::ViolationKind;
use crate::hardware::Hardware;
use crate::integer::saturating_usize;
use crate::ranges::RangeMap;

type Page = Box<[u8; 1 << PAGE_SHIFT]>;

/// The card's own memory. Only pages that were written take room.
#[derive(Debug)]
pub(crate) struct CardMemory {
    pages: BTreeMap<u64, Page>,
    max_pages: u64,
}

impl CardMemory {
    /// Memory that keeps at most `bytes`, wherever they lie.
    pub(crate) fn new(bytes: u64) -> Self {
        Self { pages: BTreeMap::new(), max_pages: bytes / PAGE_BYTES }
    }

    pub(crate) fn read(&self, address: u64, bytes: &mut [u8]) {
        for (at, piece) in by_page(address, bytes.len()) {
            let (piece, start) = (&mut bytes[piece], (at % PAGE_BYTES) as usize);
            match self.pages.get(&(at / PAGE_BYTES)) {
                Some(page) => piece.copy_from_slice(&page[start..][..piece.len()]),
                None => piece.fill(0),
            }
        }
    }

    pub(crate) fn write(&mut self, address: u64, bytes: &[u8]) -> Result<(), Status> {
        for (at, piece) in by_page(address, bytes.len()) {
            let is_full = self.pages.len() as u64 == self.max_pages;
            if is_full && !self.pages.contains_key(&(at / PAGE_BYTES)) {
                return Err(Status::INTERNAL_ERR);
            }
            let page = self.pages.entry(at / PAGE_BYTES).or_insert_with(|| Box::new([0; _]));
            page[(at % PAGE_BYTES) as usize..][..piece.len()].copy_from_slice(&bytes[piece]);
        }
        Ok(())
    }
}

/// Splits `len` bytes at `address` on page boundaries: each piece's address and place in a buffer.
fn by_page(address: u64, len: usize) -> impl Iterator<Item = (u64, Range<usize>)> {
    let mut done = 0;
    std::iter::from_fn(move || {
        let (at, from) = (address.wrapping_add(done as u64), done);
        done = len.min(from + saturating_usize(PAGE_BYTES - at % PAGE_BYTES));
        (from < len).then_some((at, from..done))
    })
}

#[derive(Debug, Default)]
pub(crate) struct ContextMemory {
    /// The addresses that tables may use.
    pub(crate) bounds: Range<u64>,
    /// In Tavor mode, what backs all of them.
    pub(crate) on_card: Option<CardMemory>,
    /// What to add to an ICM address to get its I/O address.
    pub(crate) icm: RangeMap<u64>,
    /// For each page, the number of live contexts that lie in it.
    pins: BTreeMap<u64, u32>,
}

impl ContextMemory {
    pub(crate) fn read<T: FromBytes + IntoBytes>(
        &self,
        hw: &mut Hardware,
        address: u64,
    ) -> Result<T, CmdError> {
        let mut value = T::new_zeroed();
        if let Some(memory) = &self.on_card {
            memory.read(address, value.as_mut_bytes());
            return Ok(value);
        }
        for (at, piece) in by_page(address, size_of::<T>()) {
            hw.dma_read(self.io_address(at)?, &mut value.as_mut_bytes()[piece])?;
        }
        Ok(value)
    }

    pub(crate) fn write(
        &mut self,
        hw: &mut Hardware,
        address: u64,
        bytes: &[u8],
    ) -> Result<(), CmdError> {
        if let Some(memory) = &mut self.on_card {
            return Ok(memory.write(address, bytes)?);
        }
        for (at, piece) in by_page(address, bytes.len()) {
            hw.dma_write(self.io_address(at)?, &bytes[piece])?;
        }
        Ok(())
    }

    fn io_address(&self, address: u64) -> Result<u64, CmdError> {
        let (_, offset) = self.icm.holding(address).ok_or_else(|| unmapped(address))?;
        Ok(address.wrapping_add(*offset))
    }

    /// Checks that memory stands behind all of `range`.
    pub(crate) fn check_backed(&self, range: &Range<u64>) -> Result<(), CmdError> {
        let mut at = range.start;
        while self.on_card.is_none() && at < range.end {
            at = self.icm.holding(at).ok_or_else(|| unmapped(at))?.0;
        }
        Ok(())
    }

    /// Notes that firmware relies on `range`, which [`Self::check_backed`] has passed.
    pub(crate) fn pin(&mut self, range: &Range<u64>) {
        for page in self.pinnable_pages(range) {
            let count = self.pins.entry(page).or_default();
            *count = count.saturating_add(1);
        }
    }

    pub(crate) fn unpin(&mut self, range: &Range<u64>) {
        for page in self.pinnable_pages(range) {
            match self.pins.get_mut(&page) {
                Some(count) if *count > 1 => *count -= 1,
                _ => drop(self.pins.remove(&page)),
            }
        }
    }

    pub(crate) fn unpin_all(&mut self) {
        self.pins.clear();
    }

    /// The address of a page in `range` that firmware relies on.
    pub(crate) fn first_pinned(&self, range: &Range<u64>) -> Option<u64> {
        self.pins.range(self.pinnable_pages(range)).next().map(|(page, _)| page * PAGE_BYTES)
    }

    fn pinnable_pages(&self, range: &Range<u64>) -> Range<u64> {
        if range.is_empty() || self.on_card.is_some() {
            return 0..0;
        }
        range.start / PAGE_BYTES..range.end.div_ceil(PAGE_BYTES)
    }
}

fn unmapped(address: u64) -> CmdError {
    let why = format!("no host memory is mapped at ICM address {address:#x}");
    CmdError::blaming(Status::ICM_ERROR, ViolationKind::IcmUnmapped, why)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_card_takes_writes_only_to_the_pages_that_it_has() {
        let mut memory = CardMemory::new(2 * PAGE_BYTES);
        let written = [0, 1 << 40, PAGE_BYTES, 1].map(|address| memory.write(address, &[7]));
        assert_eq!(written, [Ok(()), Ok(()), Err(Status::INTERNAL_ERR), Ok(())]);
        let mut bytes = [1; 3];
        memory.read(0, &mut bytes);
        assert_eq!((bytes, memory.pages.len()), ([7, 7, 0], 2));
    }
}
