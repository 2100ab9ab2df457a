//! Copies to and from host memory. Inlined, that of a small structure is a few moves and no call.

use std::sync::atomic::{Ordering, fence};

use vm_memory::{Bytes, VolatileMemory, VolatileSlice};

/// Beyond this, the C library is faster.
const MAX_BY_WORD: usize = 64;
const WORD: usize = size_of::<u32>();

/// `piece` is as long as `buffer`.
#[inline(always)]
pub(crate) fn from_host(piece: VolatileSlice<'_>, buffer: &mut [u8]) {
    if buffer.len() > MAX_BY_WORD || !buffer.len().is_multiple_of(size_of::<u128>()) {
        piece.copy_to(buffer);
        return;
    }
    for (nth, word) in buffer.as_chunks_mut().0.iter_mut().enumerate() {
        *word =
            piece.get_ref(nth * size_of::<u128>()).map_or(u128::MAX, |it| it.load()).to_ne_bytes();
    }
}

/// `piece` is at least as long as `data`.
#[inline(always)]
pub(crate) fn to_host(piece: VolatileSlice<'_>, data: &[u8]) {
    if data.len() > MAX_BY_WORD || !data.len().is_multiple_of(WORD) {
        return piece.copy_from(data);
    }
    let (pairs, last) = data.as_chunks();
    for (nth, pair) in pairs.iter().enumerate() {
        piece.get_ref(nth * 2 * WORD).iter().for_each(|it| it.store(u64::from_ne_bytes(*pair)));
    }
    if let Some(word) = last.first_chunk() {
        piece.get_ref(size_of_val(pairs)).iter().for_each(|it| it.store(u32::from_ne_bytes(*word)));
    }
}

/// The same, with the last word arriving last.
#[inline(always)]
pub(crate) fn publish(piece: VolatileSlice<'_>, data: &[u8]) {
    if let Some((body, last)) = data.split_last_chunk() {
        to_host(piece, body);
        if piece.store(u32::from_ne_bytes(*last), body.len(), Ordering::Release).is_ok() {
            return;
        }
    }
    fence(Ordering::Release);
    piece.copy_from(data);
}

/// Reads a byte of each cache line, so that the CPU fetches them side by side.
pub(crate) fn touch(piece: VolatileSlice<'_>) {
    const CACHE_LINE: usize = 64;
    let lines = (0..piece.len()).step_by(CACHE_LINE).filter_map(|at| piece.get_ref::<u8>(at).ok());
    lines.for_each(|line| _ = line.load());
}
