//! Where keys live: their contexts and translation lists, in the pages that the host has given.

use std::collections::HashMap;

use hw_defs::mlx5::{Mkc, Mtt, OCTWORD_BYTES, PAGE_BYTES, Status, mkc, mtt};
use hw_defs::{Field, Overflow};
use zerocopy::IntoBytes;

use super::pages::{PAGE, Pages};
use super::refusal::{Outcome, Stop, refuse, violate};
use super::slab::{MIN_PIECE_BYTES, Slab};
use crate::ViolationKind;
use crate::hardware::Hardware;
use crate::integer::saturating_usize;

/// Indexes below this are firmware's own.
pub(super) const RESERVED_KEYS: u64 = 64;
/// Lists up to a page long come in sizes that double from [`MIN_PIECE_BYTES`].
const LIST_SIZES: usize = (PAGE / MIN_PIECE_BYTES).ilog2() as usize + 1;
/// Firmware's notes, in the words of a context that are reserved: the piece that holds the list,
/// and a checksum that shows whether the host has written to the page.
const LIST_PIECE: Field = mkc::BSF_OCTWORD_SIZE.nth(1);
const SEAL: Field = mkc::BSF_OCTWORD_SIZE.nth(2);

const NO_KEY: Stop = refuse(Status::BAD_RES_ERR, "there is no such key");
const OVERWRITTEN: Stop =
    violate(ViolationKind::BadPage, Status::INT_ERR, "the host has written to a page that it gave");

/// A copy of a key, as read from its page.
pub(super) struct Mkey {
    pub index: u32,
    pub context: Mkc,
    address: u64,
}

impl Mkey {
    /// The context without firmware's notes.
    pub fn public_context(&self) -> Mkc {
        let mut context = self.context;
        LIST_PIECE.set(context.as_mut_bytes(), 0);
        SEAL.set(context.as_mut_bytes(), 0);
        context
    }

    fn checksum(&self) -> u64 {
        let mut context = self.context;
        SEAL.set(context.as_mut_bytes(), 0);
        let mix = |sum: u64, word: &[u8; 8]| {
            (sum.rotate_left(23) ^ u64::from_ne_bytes(*word)).wrapping_mul(0x9e37_79b9_7f4a_7c15)
        };
        context.as_bytes().as_chunks().0.iter().fold(self.index.into(), mix) >> 32
    }
}

/// The room that a context's translation list has.
#[inline]
pub(super) fn list_bytes(context: &Mkc) -> u64 {
    (u64::from(context.translations_octword_size()) * OCTWORD_BYTES as u64)
        .next_multiple_of(MIN_PIECE_BYTES)
}

/// How a list is stored.
enum Storage {
    Nothing,
    /// In one piece, of the slab with this index.
    Piece(usize),
    WholePages(usize),
}

impl Storage {
    #[inline]
    fn of(context: &Mkc) -> Self {
        match list_bytes(context) {
            0 => Self::Nothing,
            bytes @ ..=PAGE => {
                Self::Piece((bytes / MIN_PIECE_BYTES).next_power_of_two().ilog2() as usize)
            }
            bytes => Self::WholePages(saturating_usize(bytes.div_ceil(PAGE))),
        }
    }
}

pub(super) struct MkeyTable {
    contexts: Slab,
    short_lists: [Slab; LIST_SIZES],
    /// The pages of each longer list, by the index of its key.
    long_lists: HashMap<u32, Vec<u64>>,
    /// Indexes that are not free: keys in use, and keys leaked.
    pub taken: u64,
    pub destroyed: u64,
}

impl MkeyTable {
    pub fn new() -> Self {
        Self {
            contexts: Slab::new(mkc::BYTES as u64),
            short_lists: std::array::from_fn(|size| Slab::new(MIN_PIECE_BYTES << size)),
            long_lists: HashMap::new(),
            taken: 0,
            destroyed: 0,
        }
    }

    /// Stores a new key. Its list is for the caller to fill.
    pub fn create(&mut self, hw: &mut Hardware, pages: &mut Pages, context: Mkc) -> Outcome<Mkey> {
        let storage = Storage::of(&context);
        let list_pages = match storage {
            Storage::Nothing => 0,
            Storage::Piece(size) => self.short_lists[size].pages_needed(),
            Storage::WholePages(count) => count,
        };
        pages.reserve(self.contexts.pages_needed() + list_pages)?;
        let (number, address) = self.contexts.allocate(pages)?;
        let index = Overflow::fit("mkey_index", RESERVED_KEYS + number)?;
        let mut key = Mkey { index, context, address };
        self.taken += 1;
        match storage {
            Storage::Nothing => {}
            Storage::Piece(size) => {
                LIST_PIECE
                    .set(key.context.as_mut_bytes(), self.short_lists[size].allocate(pages)?.0);
            }
            Storage::WholePages(count) => {
                let list = (0..count).map(|_| pages.take()).collect::<Outcome<_>>()?;
                self.long_lists.insert(key.index, list);
            }
        }
        self.store(hw, pages, &mut key)?;
        Ok(key)
    }

    pub fn load(&self, hw: &mut Hardware, pages: &Pages, index: u32) -> Outcome<Mkey> {
        let number = u64::from(index).checked_sub(RESERVED_KEYS).ok_or(NO_KEY)?;
        let address = self.contexts.address(number).ok_or(NO_KEY)?;
        // Keys mostly go in the order in which they came, and waiting for memory is a fifth of that.
        if address.is_multiple_of(PAGE)
            && let Some(next) = self.contexts.address(number + PAGE / mkc::BYTES as u64)
        {
            hw.read_ahead(next);
        }
        let mut key = Mkey { index, context: Mkc::new(), address };
        pages.read(hw, address, key.context.as_mut_bytes())?;
        if SEAL.get(key.context.as_bytes()) != key.checksum() {
            return Err(OVERWRITTEN);
        }
        Ok(key)
    }

    pub fn store(&self, hw: &mut Hardware, pages: &mut Pages, key: &mut Mkey) -> Outcome {
        let checksum = key.checksum();
        SEAL.set(key.context.as_mut_bytes(), checksum);
        Ok(pages.write(hw, key.address, key.context.as_bytes())?)
    }

    pub fn destroy(&mut self, pages: &mut Pages, key: &Mkey) {
        match Storage::of(&key.context) {
            Storage::Nothing => {}
            Storage::Piece(size) => {
                self.short_lists[size].free(LIST_PIECE.get(key.context.as_bytes()), pages)
            }
            Storage::WholePages(_) => {
                let list = self.long_lists.remove(&key.index).unwrap_or_default();
                list.into_iter().for_each(|page| pages.release(page));
            }
        }
        self.contexts.free(u64::from(key.index) - RESERVED_KEYS, pages);
        self.taken -= 1;
    }

    /// Ends a key's life, but keeps its index and its memory.
    pub fn leak(&mut self, key: &Mkey) {
        self.contexts.leak(u64::from(key.index) - RESERVED_KEYS);
    }

    /// The address of the byte at `offset` of a key's list.
    fn list_address(&self, key: &Mkey, offset: u64) -> Outcome<u64> {
        let page = match Storage::of(&key.context) {
            _ if offset >= list_bytes(&key.context) => None,
            Storage::Nothing => None,
            Storage::Piece(size) => {
                self.short_lists[size].address(LIST_PIECE.get(key.context.as_bytes()))
            }
            Storage::WholePages(_) => {
                let list = self.long_lists.get(&key.index);
                list.and_then(|list| list.get(saturating_usize(offset / PAGE)).copied())
            }
        };
        Ok(page.ok_or(OVERWRITTEN)? + offset % PAGE)
    }

    /// Writes `bytes` at `offset` of a key's list, which has room for them.
    pub fn write_list(
        &self,
        hw: &mut Hardware,
        pages: &mut Pages,
        key: &Mkey,
        mut offset: u64,
        mut bytes: &[u8],
    ) -> Outcome {
        while !bytes.is_empty() {
            let room = PAGE_BYTES - (offset % PAGE) as usize;
            let (piece, rest) = bytes.split_at(room.min(bytes.len()));
            pages.write(hw, self.list_address(key, offset)?, piece)?;
            offset += piece.len() as u64;
            bytes = rest;
        }
        Ok(())
    }

    /// Entry `index` of a key's list, which has that many.
    pub fn list_entry(
        &self,
        hw: &mut Hardware,
        pages: &Pages,
        key: &Mkey,
        index: u64,
    ) -> Outcome<Mtt> {
        let mut entry = Mtt::new();
        pages.read(hw, self.list_address(key, index * mtt::BYTES as u64)?, entry.as_mut_bytes())?;
        Ok(entry)
    }
}
