//! Memory mapped for the card: arenas, each between two patterned guards.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use hw_defs::Word;
use vm_memory::{Bytes, VolatileMemory, VolatileSlice};
use zerocopy::{FromBytes, IntoBytes};

use super::backing::{Backing, HUGE_PAGE_BYTES, Pages};
use super::iova::IovaSpace;
use super::{Bus, BusError, DmaLimits};
use crate::observation::StrayWrite;

/// Neither zero nor all ones, which are what a card most often writes.
const GUARD_PATTERN: u8 = 0xa5;
const STRAY_SAMPLE_BYTES: usize = 32;
const MAX_STRAY_WRITES: usize = 16;

/// One DMA mapping: a guard, the mapped bytes, and a guard that also fills the last page.
struct Arena {
    memory: Pages,
    purpose: &'static str,
    mapping_iova: u64,
    guard_bytes: usize,
    buffer_bytes: usize,
}

impl Arena {
    fn guards(&self) -> [std::ops::Range<usize>; 2] {
        [0..self.guard_bytes, self.guard_bytes + self.buffer_bytes..self.memory.size()]
    }

    fn paint_guards(&self) -> io::Result<()> {
        self.guards().into_iter().try_for_each(|guard| {
            let pattern = vec![GUARD_PATTERN; guard.len()];
            self.memory
                .as_volatile_slice()
                .write_slice(&pattern, guard.start)
                .map_err(io::Error::other)
        })
    }

    fn stray_writes(&self) -> impl Iterator<Item = StrayWrite> {
        self.guards().into_iter().filter_map(|guard| {
            let mut seen = vec![GUARD_PATTERN; guard.len()];
            self.memory.get_slice(guard.start, guard.len()).ok()?.copy_to(&mut seen);
            let first = seen.iter().position(|&byte| byte != GUARD_PATTERN)?;
            let changed = &seen[first..=seen.iter().rposition(|&byte| byte != GUARD_PATTERN)?];
            Some(StrayWrite {
                purpose: self.purpose,
                buffer_iova: self.mapping_iova + self.guard_bytes as u64,
                buffer_bytes: self.buffer_bytes as u64,
                iova: self.mapping_iova + (guard.start + first) as u64,
                bytes: changed.len() as u64,
                sample: changed.iter().copied().take(STRAY_SAMPLE_BYTES).collect(),
            })
        })
    }
}

/// Zeroed memory that the card can reach. No reference ever points into it: copy out, then parse.
///
/// Dropping it does not unmap it, since the card may still own it. It stays mapped until
/// [`super::Device::dma_free`], or until the device is closed and its DMA has stopped.
pub(crate) struct DmaBuffer(Arc<Arena>);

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

    /// Copies a structure out.
    #[inline]
    pub(crate) fn get<T: FromBytes + IntoBytes>(&self, offset: usize) -> Result<T, BusError> {
        let mut copy = T::new_zeroed();
        self.read(offset, copy.as_mut_bytes()).map(|()| copy)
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

/// Every arena of one device, and the budget that they count against.
pub(super) struct DmaPool {
    backing: Backing,
    page_bytes: u64,
    addresses: IovaSpace,
    arenas: BTreeMap<u64, Arc<Arena>>,
    stray_writes: Vec<StrayWrite>,
    pub(super) budget: u64,
    pub(super) mapped: u64,
    pub(super) peak_mapped: u64,
}

impl DmaPool {
    pub(super) fn new(limits: &DmaLimits, budget: u64) -> Result<Self, BusError> {
        let backing = if limits.is_shared { Backing::shared() } else { Ok(Backing::Private) };
        Ok(Self {
            backing: backing.map_err(BusError::trying("create memory for DMA"))?,
            page_bytes: limits.page_bytes,
            addresses: IovaSpace::new(&limits.ranges),
            arenas: BTreeMap::new(),
            stray_writes: Vec::new(),
            budget,
            mapped: 0,
            peak_mapped: 0,
        })
    }

    pub(super) fn dma_alloc(
        &mut self,
        bus: &dyn Bus,
        purpose: &'static str,
        bytes: usize,
        align: u64,
    ) -> Result<DmaBuffer, BusError> {
        let (wanted, mapped, budget, guard) =
            (bytes as u64, self.mapped, self.budget, self.page_bytes);
        if mapped.saturating_add(wanted) > budget {
            return Err(BusError::OverBudget { wanted, mapped, budget });
        }
        let refused = |source| BusError::MemoryRefused { wanted, mapped, source };
        let mapping_bytes = wanted.div_ceil(guard).saturating_add(2).saturating_mul(guard);
        // The IOMMU maps a huge page as one only where its IOVA is aligned too.
        let (lead, align) = match HUGE_PAGE_BYTES as u64 {
            huge if align <= guard && mapping_bytes >= huge => (0, huge.max(guard)),
            _ => (guard, align.max(guard)),
        };
        let mapping_iova = self.addresses.take(mapping_bytes, lead, align).ok_or_else(|| {
            refused(io::Error::other("the IOMMU has no such range of addresses left"))
        })?;
        let mapped = self.backing.allocate(mapping_bytes as usize).and_then(|memory| {
            let arena = Arena {
                memory,
                purpose,
                mapping_iova,
                guard_bytes: guard as usize,
                buffer_bytes: bytes,
            };
            arena.paint_guards()?;
            bus.map_dma(mapping_iova, &arena.memory).map(|()| Arc::new(arena))
        });
        let arena = mapped
            .map_err(refused)
            .inspect_err(|_| self.addresses.free(mapping_iova, mapping_bytes))?;
        self.arenas.insert(mapping_iova, Arc::clone(&arena));
        self.mapped += wanted;
        self.peak_mapped = self.peak_mapped.max(self.mapped);
        Ok(DmaBuffer(arena))
    }

    pub(super) fn dma_free(&mut self, bus: &dyn Bus, buffer: &DmaBuffer) -> Result<(), BusError> {
        let arena = &buffer.0;
        let mapping_bytes = arena.memory.size() as u64;
        bus.unmap_dma(arena.mapping_iova, mapping_bytes)?;
        self.stray_writes.extend(arena.stray_writes());
        self.stray_writes.truncate(MAX_STRAY_WRITES);
        self.arenas.remove(&arena.mapping_iova);
        self.addresses.free(arena.mapping_iova, mapping_bytes);
        self.mapped -= arena.buffer_bytes as u64;
        Ok(())
    }

    /// Every buffer that is still mapped.
    pub(super) fn buffers(&self) -> Vec<DmaBuffer> {
        self.arenas.values().cloned().map(DmaBuffer).collect()
    }

    /// The writes found in the guards of arenas that were taken back.
    pub(super) fn take_stray_writes(&mut self) -> Vec<StrayWrite> {
        std::mem::take(&mut self.stray_writes)
    }
}
