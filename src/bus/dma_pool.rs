//! Every arena of one device: where each is placed, and the budget that they count against.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;

use hw_defs::hcr::PAGE_BYTES;

use super::backing::{Backing, HUGE_PAGE_BYTES};
use super::dma::{Arena, DmaBuffer, DmaChunks};
use super::iova::{self, IovaSpace};
use super::scatter::Scatter;
use super::{Bus, BusError, DmaLimits};
use crate::base::units::to_usize;
use crate::observation::StrayWrite;
use crate::results::{Iova, IovaRange, Placement};

const MAX_STRAY_WRITES: usize = 16;

pub(super) struct DmaPool {
    backing: Backing,
    pub(super) limits: DmaLimits,
    pub(super) placement: Placement,
    addresses: IovaSpace,
    /// Shuffles chunks, if the placement scatters them.
    random: Option<fastrand::Rng>,
    /// The largest memory that was given in chunks under this placement.
    pub(super) largest_chunked: u64,
    arenas: BTreeMap<u64, Arc<Arena>>,
    stray_writes: Vec<StrayWrite>,
    pub(super) budget: u64,
    pub(super) mapped: u64,
    pub(super) peak_mapped: u64,
}

impl DmaPool {
    pub(super) fn new(limits: DmaLimits, budget: u64) -> Result<Self, BusError> {
        let backing = if limits.is_shared { Backing::shared() } else { Ok(Backing::Private) };
        Ok(Self {
            backing: backing.map_err(BusError::trying("create memory for DMA"))?,
            placement: Placement::default(),
            addresses: IovaSpace::new(&limits.ranges, Iova::Low),
            limits,
            random: None,
            largest_chunked: 0,
            arenas: BTreeMap::new(),
            stray_writes: Vec::new(),
            budget,
            mapped: 0,
            peak_mapped: 0,
        })
    }

    pub(super) fn place(&mut self, placement: Placement) -> Result<(), BusError> {
        if let Iova::At(address) = placement.iova
            && let Some(obstacle) = iova::obstacle(&self.limits, address)
        {
            return Err(BusError::IovaRefused { address, obstacle });
        }
        if placement.iova != self.placement.iova {
            if !self.arenas.is_empty() {
                let why = io::Error::other("the memory from before the reset is still mapped");
                return Err(BusError::trying("move DMA memory")(why));
            }
            self.addresses = IovaSpace::new(&self.limits.ranges, placement.iova);
        }
        self.random = placement.scatter_seed.map(fastrand::Rng::with_seed);
        (self.placement, self.largest_chunked) = (placement.asked(), 0);
        Ok(())
    }

    pub(super) fn dma_alloc(
        &mut self,
        bus: &dyn Bus,
        purpose: &'static str,
        bytes: usize,
        align: u64,
    ) -> Result<DmaBuffer, BusError> {
        self.check_budget(bytes)?;
        self.map(bus, purpose, bytes, align, None)
    }

    /// The guards between scattered chunks are as large as the chunks, so they count as mapped.
    pub(super) fn dma_alloc_chunks(
        &mut self,
        bus: &dyn Bus,
        purpose: &'static str,
        bytes: usize,
        align: u64,
    ) -> Result<DmaChunks, BusError> {
        let chunk = self.placement.chunk_bytes.unwrap_or(PAGE_BYTES);
        let buffer = if self.random.is_some() && bytes as u64 > chunk {
            let buffer_bytes = Scatter::buffer_bytes(bytes, to_usize(chunk));
            self.check_budget(buffer_bytes)?;
            let scatter = self.random.as_mut().map(|it| Scatter::new(bytes, to_usize(chunk), it));
            self.map(bus, purpose, buffer_bytes, chunk, scatter)?
        } else {
            self.dma_alloc(bus, purpose, bytes, align)?
        };
        self.largest_chunked = self.largest_chunked.max(bytes as u64);
        Ok(DmaChunks { buffer, bytes })
    }

    fn check_budget(&self, bytes: usize) -> Result<(), BusError> {
        let (wanted, mapped, budget) = (bytes as u64, self.mapped, self.budget);
        match mapped.saturating_add(wanted) > budget {
            true => Err(BusError::OverBudget { wanted, mapped, budget }),
            false => Ok(()),
        }
    }

    fn map(
        &mut self,
        bus: &dyn Bus,
        purpose: &'static str,
        bytes: usize,
        align: u64,
        scatter: Option<Scatter>,
    ) -> Result<DmaBuffer, BusError> {
        let (wanted, mapped, guard) = (bytes as u64, self.mapped, self.limits.page_bytes);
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
                scatter,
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
        let (first, last) = (mapping_iova, mapping_iova + (mapping_bytes - 1));
        let used = self.placement.used.get_or_insert(IovaRange { first, last });
        (used.first, used.last) = (used.first.min(first), used.last.max(last));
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
