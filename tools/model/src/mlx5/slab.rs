//! Equal pieces of firmware's pages, by number.

use std::collections::BTreeSet;

use super::pages::{PAGE, Pages};
use super::refusal::Outcome;

/// The smallest piece, of which a page has one for each bit of a word.
pub(super) const MIN_PIECE_BYTES: u64 = PAGE / u64::BITS as u64;

#[derive(Clone, Copy, Default)]
struct Sheet {
    page: u64,
    /// Pieces that cannot be given out. Without any, the sheet has no page.
    taken: u64,
    /// Of those, the pieces that are in use, and not leaked.
    live: u64,
}

/// Keeps 24 bytes for each page. What is in the pieces is in the pages alone.
pub(super) struct Slab {
    piece_bytes: u64,
    sheets: Vec<Sheet>,
    /// Sheets that have a page with room.
    open: BTreeSet<usize>,
    /// Sheets that have no page.
    vacant: Vec<usize>,
}

impl Slab {
    /// `piece_bytes` is a power of two from [`MIN_PIECE_BYTES`] to a page.
    pub fn new(piece_bytes: u64) -> Self {
        Self { piece_bytes, sheets: Vec::new(), open: BTreeSet::new(), vacant: Vec::new() }
    }

    /// How many pages the next piece takes.
    #[inline]
    pub fn pages_needed(&self) -> usize {
        self.open.is_empty().into()
    }

    /// The number and the address of a fresh piece. Numbers stay below the most pieces ever taken
    /// at once, rounded up to a page.
    #[inline]
    pub fn allocate(&mut self, pages: &mut Pages) -> Outcome<(u64, u64)> {
        let index = match self.open.first() {
            Some(&index) => index,
            None => self.open_sheet(pages.take()?),
        };
        let sheet = &mut self.sheets[index];
        let bit = sheet.taken.trailing_ones();
        sheet.taken |= 1 << bit;
        sheet.live |= 1 << bit;
        if u64::from(sheet.taken.trailing_ones()) * self.piece_bytes == PAGE {
            self.open.remove(&index);
        }
        let number = index as u64 * u64::from(u64::BITS) + u64::from(bit);
        Ok((number, sheet.page + u64::from(bit) * self.piece_bytes))
    }

    fn open_sheet(&mut self, page: u64) -> usize {
        let index = self.vacant.pop().unwrap_or_else(|| {
            self.sheets.push(Sheet::default());
            self.sheets.len() - 1
        });
        self.sheets[index].page = page;
        self.open.insert(index);
        index
    }

    /// The sheet and the bit of a piece that is in use.
    #[inline]
    fn find(&self, number: u64) -> Option<(usize, u64)> {
        let index = usize::try_from(number / u64::from(u64::BITS)).ok()?;
        let bit = number % u64::from(u64::BITS);
        (self.sheets.get(index)?.live & 1 << bit != 0).then_some((index, bit))
    }

    #[inline]
    pub fn address(&self, number: u64) -> Option<u64> {
        self.find(number).map(|(index, bit)| self.sheets[index].page + bit * self.piece_bytes)
    }

    #[inline]
    pub fn free(&mut self, number: u64, pages: &mut Pages) {
        let Some((index, bit)) = self.find(number) else { return };
        let sheet = &mut self.sheets[index];
        let was_full = u64::from(sheet.taken.trailing_ones()) * self.piece_bytes == PAGE;
        sheet.taken &= !(1 << bit);
        sheet.live &= !(1 << bit);
        if sheet.taken == 0 {
            pages.release(sheet.page);
            self.open.remove(&index);
            self.vacant.push(index);
        } else if was_full {
            self.open.insert(index);
        }
    }

    /// Ends the use of a piece without making room for another.
    pub fn leak(&mut self, number: u64) {
        if let Some((index, bit)) = self.find(number) {
            self.sheets[index].live &= !(1 << bit);
        }
    }
}
