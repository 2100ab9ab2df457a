//! The MKeys that this driver makes, as inputs of CREATE_MKEY.

use hw_defs::Overflow;
use hw_defs::mlx5::{
    self as defs, AccessMode, CreateMkeyIn, KEY_VARIANT_BITS, Mkc, Mtt, OCTWORD_BYTES, PAGE_BYTES,
};

use super::commands::with_pas;
use crate::base::units::to_usize;
use crate::driver::Result;

const PAGE: u64 = PAGE_BYTES as u64;
const PAGES_PER_OCTWORD: u64 = (OCTWORD_BYTES / size_of::<Mtt>()) as u64;
/// The vendor's manual, by the notes of glennswest/stormnic-mlx5, wants a list's room in multiples
/// of this many octwords, although Linux does not round it.
const LIST_ROOM_OCTWORDS: u64 = 4;
/// The most bytes that a context has room to list.
pub(super) const MAX_LISTED_BYTES: u64 =
    u32::MAX as u64 / LIST_ROOM_OCTWORDS * LIST_ROOM_OCTWORDS * PAGES_PER_OCTWORD * PAGE;

pub(super) const fn mkey_to_index(mkey: u32) -> u32 {
    mkey >> KEY_VARIANT_BITS
}

pub(super) fn mkey_of(index: u32, variant: u8) -> u32 {
    index << KEY_VARIANT_BITS | u32::from(variant)
}

pub(super) fn mkey_variant(mkey: u32) -> u8 {
    mkey.to_le_bytes()[0]
}

/// The context of a key that can be read locally.
fn context(pd: u32, mode: AccessMode) -> Result<Mkc> {
    let mkc = Mkc::new().with_pd(pd)?.with_qpn(defs::MKC_ANY_QP)?.with_lr(true);
    Ok(mkc.with_access_mode_1_0(mode)?)
}

fn paged_context(pd: u32, pages: u64) -> Result<Mkc> {
    let mkc = context(pd, AccessMode::MTT)?.with_umr_en(true);
    Ok(mkc.with_log_page_size(defs::PAGE_SHIFT)?.with_translations_octword_size(octwords(pages)?))
}

fn octwords(pages: u64) -> Result<u32> {
    Ok(Overflow::fit("translations_octword_size", pages.div_ceil(PAGES_PER_OCTWORD))?)
}

/// A key with no list, whose addresses are bus addresses, as `mlx5_ib_get_dma_mr` makes.
pub(super) fn direct_key(pd: u32) -> Result<CreateMkeyIn> {
    Ok(CreateMkeyIn::new().with_mkc(context(pd, AccessMode::PA)?.with_length64(true).with_lw(true)))
}

/// A free key with room for `pages`, which a work request fills in, as `set_cache_mkc` makes.
pub(super) fn free_key(pd: u32, pages: u64) -> Result<CreateMkeyIn> {
    Ok(CreateMkeyIn::new().with_mkc(paged_context(pd, pages)?.with_free(true)))
}

/// A key of `bytes` whose list names one page over and over, otherwise as `reg_create` makes.
pub(super) fn listed_key(pd: u32, bytes: u64, page: u64) -> Result<Vec<u8>> {
    let pages = bytes.div_ceil(PAGE);
    let room = pages.next_multiple_of(LIST_ROOM_OCTWORDS * PAGES_PER_OCTWORD);
    let header = CreateMkeyIn::new()
        .with_mkc(paged_context(pd, room)?.with_lw(true).with_len(bytes))
        .with_translations_octword_actual_size(octwords(pages)?);
    let mut input = with_pas(&header, (0..pages).map(|_| page));
    input.resize(listed_key_bytes(bytes), 0);
    Ok(input)
}

pub(super) fn listed_key_bytes(bytes: u64) -> usize {
    let list = bytes.div_ceil(PAGE).div_ceil(PAGES_PER_OCTWORD) * OCTWORD_BYTES as u64;
    to_usize(list + size_of::<CreateMkeyIn>() as u64)
}

/// A guess at the firmware memory behind a key: its context, and its list in a block of a power
/// of two. No real card's figure is known.
pub(super) fn estimated_bytes(mkc: &Mkc) -> u64 {
    let context = size_of::<Mkc>() as u64;
    match u64::from(mkc.translations_octword_size()) * OCTWORD_BYTES as u64 {
        0 => context,
        list => context + list.next_power_of_two().max(context),
    }
}

/// The first field that matters in which a key is not as asked: its name, and both values.
pub(super) fn difference(asked: &Mkc, found: &Mkc) -> Option<(&'static str, u64, u64)> {
    let has_length = !asked.length64() && !asked.free();
    let telling = |mkc: &Mkc| {
        [
            ("pd", mkc.pd().into()),
            ("mkey_7_0", mkc.mkey_7_0().into()),
            ("access_mode_1_0", mkc.access_mode_1_0().0.into()),
            ("free", mkc.free().into()),
            ("len", if has_length { mkc.len() } else { 0 }),
        ]
    };
    let mut pairs = telling(asked).into_iter().zip(telling(found));
    pairs.find(|(asked, found)| asked != found).map(|(asked, found)| (asked.0, asked.1, found.1))
}

#[cfg(test)]
mod tests {
    use hw_defs::Structure;
    use zerocopy::IntoBytes;

    use super::*;

    fn listed(pd: u32, bytes: u64) -> CreateMkeyIn {
        CreateMkeyIn::copied_from(&listed_key(pd, bytes, 0).unwrap())
    }

    /// Linux rounds the list up to an even number of pages and counts it in pairs (`get_octo_len`).
    #[test]
    fn a_list_is_padded_to_whole_octwords() {
        let input = listed_key(5, 2 * 4096 + 1, 0xabc000).unwrap();
        assert_eq!(
            input[272..],
            [0xabc000u64, 0xabc000, 0xabc000, 0].map(u64::to_be_bytes).concat()
        );
        assert_eq!(CreateMkeyIn::copied_from(&input).translations_octword_actual_size(), 2);
        assert_eq!(listed_key_bytes(1 << 30), 272 + (2 << 20));
    }

    #[test]
    fn the_room_for_a_list_is_a_multiple_of_four_octwords() {
        let room = |pages: u64| listed(5, pages * 4096).mkc().translations_octword_size();
        assert_eq!([1, 2, 3, 8, 9, 256].map(room), [4, 4, 4, 4, 8, 128]);
    }

    #[test]
    fn a_cache_key_is_free_and_open_to_work_requests() {
        // free; umr_en, lr and the MTT mode; any QP; the PD.
        let expected = [0x40, 0, 0x85, 0, 0xff, 0xff, 0xff, 0, 0, 0, 0, 0, 0, 0, 0, 5];
        assert_eq!(free_key(5, 4).unwrap().as_bytes()[16..32], expected);
    }

    #[test]
    fn a_key_that_reads_back_otherwise_is_noticed() {
        let differs = |pd, bytes| difference(listed(5, 8192).mkc(), listed(pd, bytes).mkc());
        assert_eq!(differs(5, 8192), None);
        assert_eq!(differs(5, 4096), Some(("len", 0x2000, 0x1000)));
        assert_eq!(differs(6, 8192), Some(("pd", 5, 6)));
    }
}
