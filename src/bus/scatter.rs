//! Firmware's memory as Linux often gives it: in chunks that do not follow one another.

use std::ops::Range;

/// Where the chunks of one buffer lie in it. Each is followed by a guard of its own size, which
/// keeps the next one aligned, so a single mapping holds them all.
pub(super) struct Scatter {
    bytes: usize,
    chunk_bytes: usize,
    /// The offset of each chunk, in the order in which firmware is told of them.
    offsets: Vec<usize>,
}

impl Scatter {
    /// The size of the buffer that holds so many bytes, up to the end of its last whole chunk.
    pub(super) fn buffer_bytes(bytes: usize, chunk_bytes: usize) -> usize {
        bytes.div_ceil(chunk_bytes).saturating_mul(2).saturating_sub(1).saturating_mul(chunk_bytes)
    }

    pub(super) fn new(bytes: usize, chunk_bytes: usize, random: &mut fastrand::Rng) -> Self {
        let mut offsets =
            Vec::from_iter((0..bytes.div_ceil(chunk_bytes)).map(|slot| slot * 2 * chunk_bytes));
        random.shuffle(&mut offsets);
        Self { bytes, chunk_bytes, offsets }
    }

    /// The chunks, in firmware's order. The last may be short.
    pub(super) fn chunks(&self) -> impl Iterator<Item = Range<usize>> {
        let starts = (0..self.bytes).step_by(self.chunk_bytes);
        let sizes = starts.map(|start| self.chunk_bytes.min(self.bytes - start));
        self.offsets.iter().zip(sizes).map(|(&offset, bytes)| offset..offset + bytes)
    }

    /// Where these bytes of firmware's memory lie in the buffer, if one chunk has them all.
    pub(super) fn locate(&self, offset: usize, bytes: usize) -> Option<usize> {
        let within = offset % self.chunk_bytes;
        let fits = offset.checked_add(bytes)? <= self.bytes && within + bytes <= self.chunk_bytes;
        self.offsets.get(offset / self.chunk_bytes).filter(|_| fits).map(|start| start + within)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn chunks_are_aligned_apart_and_in_an_order_that_the_seed_decides() {
        let scatter = |seed| Scatter::new(311 << 12, 0x4000, &mut fastrand::Rng::with_seed(seed));
        let mut chunks = Vec::from_iter(scatter(1).chunks());
        assert!(scatter(1).chunks().eq(chunks.clone()) && scatter(2).chunks().ne(chunks.clone()));
        assert_eq!(Vec::from_iter(chunks.iter().map(Range::len))[76..], [0x4000, 0x3000]);
        assert_eq!(scatter(1).locate(0x4008, 8), Some(chunks[1].start + 8));
        assert_eq!([0x3ffc, 311 << 12].map(|offset| scatter(1).locate(offset, 8)), [None; 2]);

        assert!(!chunks.is_sorted_by_key(|chunk| chunk.start));
        chunks.sort_by_key(|chunk| chunk.start);
        assert!(chunks.iter().all(|chunk| chunk.start.is_multiple_of(0x4000)));
        assert!(chunks.windows(2).all(|pair| pair[0].end + 0x4000 <= pair[1].start));
        assert!(chunks[77].end <= Scatter::buffer_bytes(311 << 12, 0x4000));
    }
}
