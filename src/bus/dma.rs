//! Memory mapped for the card: arenas, each between two patterned guards.

use std::io;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use hw_defs::Word;
use vm_memory::{ByteValued, Bytes, VolatileMemory, VolatileRef, VolatileSlice};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::BusError;
use super::backing::Pages;
use super::scatter::Scatter;
use crate::observation::StrayWrite;

/// Neither zero nor all ones, which are what a card most often writes.
const GUARD_PATTERN: u8 = 0xa5;
const STRAY_SAMPLE_BYTES: usize = 32;

/// One DMA mapping: a guard, the mapped bytes, and a guard that also fills the last page.
pub(super) struct Arena {
    pub(super) memory: Pages,
    pub(super) purpose: &'static str,
    pub(super) mapping_iova: u64,
    pub(super) guard_bytes: usize,
    pub(super) buffer_bytes: usize,
    pub(super) scatter: Option<Scatter>,
}

/// Bytes of an arena that the card must not write, and the bytes beside them that it was given.
struct Guard {
    bytes: Range<usize>,
    beside: Range<usize>,
}

impl Arena {
    /// The parts of the buffer that are the card's, in the order in which it is told of them.
    fn extents(&self) -> impl Iterator<Item = Range<usize>> {
        let whole = self.scatter.is_none().then_some(0..self.buffer_bytes);
        self.scatter.iter().flat_map(Scatter::chunks).chain(whole)
    }

    /// The guard before the lowest extent, and then the one behind each.
    fn guards(&self) -> Vec<Guard> {
        let in_arena = |it: Range<usize>| it.start + self.guard_bytes..it.end + self.guard_bytes;
        let mut given = Vec::from_iter(self.extents().map(in_arena));
        given.sort_unstable_by_key(|extent| extent.start);
        let first = given.first().map(|it| Guard { bytes: 0..it.start, beside: it.clone() });
        let ends = given.iter().skip(1).map(|next| next.start).chain([self.memory.size()]);
        let behind = given
            .iter()
            .zip(ends)
            .map(|(it, end)| Guard { bytes: it.end..end, beside: it.clone() });
        first.into_iter().chain(behind).collect()
    }

    pub(super) fn paint_guards(&self) -> io::Result<()> {
        self.guards().into_iter().try_for_each(|Guard { bytes, .. }| {
            let pattern = vec![GUARD_PATTERN; bytes.len()];
            self.memory
                .as_volatile_slice()
                .write_slice(&pattern, bytes.start)
                .map_err(io::Error::other)
        })
    }

    /// A card that misplaces scattered chunks hits most of their guards, so the first stands for all.
    pub(super) fn stray_writes(&self) -> Vec<StrayWrite> {
        let mut writes = self.guards().into_iter().filter_map(|guard| self.stray_write(guard));
        if self.scatter.is_none() {
            return writes.collect();
        }
        let first = writes.next();
        let scattered_guards_hit = Some(writes.count() as u64 + 1);
        Vec::from_iter(first.map(|first| StrayWrite { scattered_guards_hit, ..first }))
    }

    fn stray_write(&self, Guard { bytes: guard, beside }: Guard) -> Option<StrayWrite> {
        let mut seen = vec![GUARD_PATTERN; guard.len()];
        self.memory.get_slice(guard.start, guard.len()).ok()?.copy_to(&mut seen);
        let first = seen.iter().position(|&byte| byte != GUARD_PATTERN)?;
        let changed = &seen[first..=seen.iter().rposition(|&byte| byte != GUARD_PATTERN)?];
        Some(StrayWrite {
            purpose: self.purpose,
            buffer_iova: self.mapping_iova + beside.start as u64,
            buffer_bytes: beside.len() as u64,
            iova: self.mapping_iova + (guard.start + first) as u64,
            bytes: changed.len() as u64,
            sample: changed.iter().copied().take(STRAY_SAMPLE_BYTES).collect(),
            scattered_guards_hit: None,
        })
    }
}

/// Zeroed memory that the card can reach. No reference ever points into it: copy out, then parse.
///
/// Dropping it does not unmap it, since the card may still own it. It stays mapped until
/// [`super::Device::dma_free`], or until the device is closed and its DMA has stopped.
pub(crate) struct DmaBuffer(pub(super) Arc<Arena>);

impl DmaBuffer {
    /// The address of its first byte, for the card.
    #[inline]
    pub(crate) fn iova(&self) -> u64 {
        self.0.mapping_iova + self.0.guard_bytes as u64
    }

    #[inline]
    pub(crate) fn bytes(&self) -> usize {
        self.0.buffer_bytes
    }

    pub(crate) fn purpose(&self) -> &'static str {
        self.0.purpose
    }

    #[inline]
    pub(crate) fn read(&self, offset: usize, into: &mut [u8]) -> Result<(), BusError> {
        self.slice(offset, into.len())?.copy_to(into);
        Ok(())
    }

    #[inline]
    pub(crate) fn write(&self, offset: usize, from: &[u8]) -> Result<(), BusError> {
        self.slice(offset, from.len())?.copy_from(from);
        Ok(())
    }

    /// Copies a structure out. Word by word, a small one takes no call and can stay in registers.
    #[inline(always)]
    pub(crate) fn get<T: FromBytes + IntoBytes>(&self, offset: usize) -> Result<T, BusError> {
        let mut copy = T::new_zeroed();
        let (words, rest) = copy.as_mut_bytes().as_chunks_mut();
        let (memory, end) = (self.slice(offset, size_of_val(words))?, offset + size_of_val(words));
        for (nth, word) in words.iter_mut().enumerate() {
            *word = self.part::<u64>(&memory, nth)?.load().to_ne_bytes();
        }
        if !rest.is_empty() {
            self.read(end, rest)?;
        }
        Ok(copy)
    }

    /// Copies a structure in, likewise.
    #[inline(always)]
    pub(crate) fn put(
        &self,
        offset: usize,
        value: &(impl IntoBytes + Immutable),
    ) -> Result<(), BusError> {
        let (words, rest) = value.as_bytes().as_chunks();
        let memory = self.slice(offset, size_of_val(value))?;
        for (nth, word) in words.iter().enumerate() {
            self.part(&memory, nth)?.store(u64::from_ne_bytes(*word));
        }
        for (nth, byte) in (size_of_val(words)..).zip(rest) {
            self.part(&memory, nth)?.store(*byte);
        }
        Ok(())
    }

    #[inline(always)]
    fn part<'a, T: ByteValued>(
        &self,
        memory: &'a VolatileSlice<'_>,
        nth: usize,
    ) -> Result<VolatileRef<'a, T>, BusError> {
        memory
            .get_ref(nth * size_of::<T>())
            .map_err(|_| self.outside(nth * size_of::<T>(), size_of::<T>()))
    }

    /// Reads its word of the entry at `entry`, in one access, as for an ownership bit.
    #[inline]
    pub(crate) fn load<W: Word<Raw = u32>>(&self, entry: usize) -> Result<W, BusError> {
        self.load32(entry + usize::from(W::OFFSET)).map(W::from)
    }

    /// Writes its word of the entry at `entry`, in one access.
    #[inline]
    pub(crate) fn store<W: Word<Raw = u32>>(&self, entry: usize, word: W) -> Result<(), BusError> {
        self.store32(entry + usize::from(W::OFFSET), word.into())
    }

    pub(crate) fn fill(&self, offset: usize, bytes: usize, value: u8) -> Result<(), BusError> {
        let (target, block) = (self.slice(offset, bytes)?, [value; 512]);
        for start in (0..bytes).step_by(block.len()) {
            target.offset(start).map_err(|_| self.outside(offset, bytes))?.copy_from(&block);
        }
        Ok(())
    }

    /// Reads an aligned big-endian word in one access, as for an ownership bit.
    #[inline]
    pub(crate) fn load32(&self, offset: usize) -> Result<u32, BusError> {
        self.word(offset).map(|word| u32::from_be(word.load(Ordering::Acquire)))
    }

    /// Writes an aligned big-endian word in one access.
    #[inline]
    pub(crate) fn store32(&self, offset: usize, value: u32) -> Result<(), BusError> {
        self.word(offset).map(|word| word.store(value.to_be(), Ordering::Release))
    }

    #[inline]
    fn word(&self, offset: usize) -> Result<&AtomicU32, BusError> {
        let start = self.start_of(offset, size_of::<u32>())?;
        self.0.memory.get_atomic_ref(start).map_err(|_| self.outside(offset, size_of::<u32>()))
    }

    #[inline]
    fn slice(&self, offset: usize, bytes: usize) -> Result<VolatileSlice<'_>, BusError> {
        let start = self.start_of(offset, bytes)?;
        self.0.memory.get_slice(start, bytes).map_err(|_| self.outside(offset, bytes))
    }

    #[inline]
    fn start_of(&self, offset: usize, bytes: usize) -> Result<usize, BusError> {
        match offset.checked_add(bytes) {
            Some(end) if end <= self.0.buffer_bytes => Ok(self.0.guard_bytes + offset),
            _ => Err(self.outside(offset, bytes)),
        }
    }

    #[cold]
    fn outside(&self, offset: usize, bytes: usize) -> BusError {
        BusError::OutsideBuffer { purpose: self.0.purpose, offset, bytes }
    }
}

/// Memory that firmware is given as a list of chunks, which therefore need not be contiguous.
pub(crate) struct DmaChunks {
    pub(super) buffer: DmaBuffer,
    pub(super) bytes: usize,
}

impl DmaChunks {
    /// What firmware is given, without the guards between.
    pub(crate) fn bytes(&self) -> usize {
        self.bytes
    }

    /// The IOVAs of each contiguous part, in the order in which firmware is to get them.
    pub(crate) fn extents(&self) -> impl Iterator<Item = Range<u64>> {
        let iova = self.buffer.iova();
        self.buffer.0.extents().map(move |it| iova + it.start as u64..iova + it.end as u64)
    }

    /// Writes bytes that lie within one page, at an offset as firmware counts it.
    #[inline]
    pub(crate) fn write(&self, offset: usize, from: &[u8]) -> Result<(), BusError> {
        let Some(scatter) = &self.buffer.0.scatter else { return self.buffer.write(offset, from) };
        let at = scatter.locate(offset, from.len());
        self.buffer.write(at.ok_or_else(|| self.buffer.outside(offset, from.len()))?, from)
    }

    /// For [`super::Device::dma_free`].
    pub(crate) fn into_buffer(self) -> DmaBuffer {
        self.buffer
    }
}
