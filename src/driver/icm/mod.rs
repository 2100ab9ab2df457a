//! Context memory (ICM): the tables that mthca and mlx4 firmware keeps in the host's memory.
//!
//! Memory counts as the card's from the moment that a command offers it, until firmware has
//! refused it or given it back. So a command that times out leaves nothing unmapped under the card.

mod plan;
mod profile;

use std::collections::btree_map::{BTreeMap, Entry};
use std::ops::Range;

use hw_defs::Overflow;
use hw_defs::hcr::{Immediate, MAILBOX_BYTES, MapEntry, Op, PAGE_BYTES, PAGE_SHIFT, cmd};

pub(crate) use plan::{MAX_QUEUES, Plan, Space, Table, Wanted};
pub use profile::Profile;

use super::hcr::Hcr;
use super::{DriverError, Result};
use crate::base::units::to_usize;
use crate::bus::DmaChunks;
use crate::observation::{Absurdity, HcrAbsurdity};
use crate::results::IcmChunk;

/// The unit in which Linux backs tables, and the largest piece that it offers firmware.
pub(crate) const CHUNK_BYTES: u64 = 256 << 10;

/// Memory that firmware takes as a whole, and that has no ICM address.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Area {
    Firmware,
    /// Where firmware keeps the page tables of ICM.
    Auxiliary,
}

impl Area {
    /// Its name in the map, what its memory is for, and the commands that map and unmap it.
    const fn terms(self) -> (&'static str, &'static str, MapCommand, Op<(), ()>) {
        match self {
            Self::Firmware => ("firmware", "firmware area", cmd::MAP_FA, cmd::UNMAP_FA),
            Self::Auxiliary => ("aux", "auxiliary ICM area", cmd::MAP_ICM_AUX, cmd::UNMAP_ICM_AUX),
        }
    }
}

type MapCommand = Op<[MapEntry], ()>;

struct Chunk {
    table: &'static str,
    memory: DmaChunks,
    users: u64,
}

/// The host memory behind a card's tables.
#[derive(Default)]
pub(crate) struct Icm {
    areas: BTreeMap<Area, DmaChunks>,
    /// By ICM address.
    chunks: BTreeMap<u64, Chunk>,
    /// The addresses of chunks that have lost their last user.
    idle: Vec<u64>,
}

impl Icm {
    pub(crate) fn map_area(&mut self, commands: &mut Hcr, area: Area, bytes: u64) -> Result<()> {
        let (name, purpose, map, _) = area.terms();
        offer(commands, map, name, purpose, bytes, None, |memory| {
            self.areas.insert(area, memory);
        })
    }

    pub(crate) fn has_area(&self, area: Area) -> bool {
        self.areas.contains_key(&area)
    }

    /// Gives the bytes that came back.
    pub(crate) fn unmap_area(&mut self, commands: &mut Hcr, area: Area) -> Result<u64> {
        let Some(memory) = self.areas.remove(&area) else { return Ok(0) };
        let (name, .., unmap) = area.terms();
        commands.run(&unmap.call())?;
        commands.device().trace().icm_unmapped(name, None);
        dma_free(commands, memory)
    }

    /// Backs these bytes of a table until [`Icm::release`]. If it fails, nothing is held.
    pub(crate) fn hold(
        &mut self,
        commands: &mut Hcr,
        table: &Table,
        bytes: Range<u64>,
    ) -> Result<()> {
        for start in chunk_starts(table, &bytes) {
            let address = table.offset + start;
            if let Entry::Vacant(unbacked) = self.chunks.entry(address) {
                let size = CHUNK_BYTES.min(table.bytes - start);
                let offered = offer(
                    commands,
                    cmd::MAP_ICM,
                    table.name,
                    "ICM chunk",
                    size,
                    Some(address),
                    |memory| {
                        unbacked.insert(Chunk { table: table.name, memory, users: 0 });
                    },
                );
                offered.inspect_err(|_| self.release(table, bytes.start..start))?;
            }
            self.chunks.entry(address).and_modify(|chunk| chunk.users += 1);
        }
        Ok(())
    }

    /// Undoes one [`Icm::hold`]. The memory goes back at the next [`Icm::return_idle`].
    pub(crate) fn release(&mut self, table: &Table, bytes: Range<u64>) {
        for address in chunk_starts(table, &bytes).map(|start| table.offset + start) {
            if let Some(chunk) = self.chunks.get_mut(&address) {
                chunk.users = chunk.users.saturating_sub(1);
                if chunk.users == 0 {
                    self.idle.push(address);
                }
            }
        }
    }

    pub(crate) fn return_idle(&mut self, commands: &mut Hcr) -> Result<()> {
        while let Some(address) = self.idle.pop() {
            if self.chunks.get(&address).is_some_and(|chunk| chunk.users == 0) {
                self.unmap_chunk(commands, address)?;
            }
        }
        Ok(())
    }

    pub(crate) fn has_chunks(&self) -> bool {
        !self.chunks.is_empty()
    }

    /// Takes back all chunks of a closed adapter, and gives their bytes.
    pub(crate) fn unmap_chunks(&mut self, commands: &mut Hcr) -> Result<u64> {
        let mut bytes = 0;
        while let Some(&address) = self.chunks.keys().next_back() {
            bytes += self.unmap_chunk(commands, address)?;
        }
        Ok(bytes)
    }

    /// Writes bytes that are held, and that lie within one page.
    pub(crate) fn write(&self, address: u64, bytes: &[u8]) -> Result<()> {
        let (start, chunk) =
            self.chunks.range(..=address).next_back().ok_or(DriverError::BadReply {
                command: None,
                what: Absurdity::Hcr(HcrAbsurdity::OutsideTables(address)),
            })?;
        Ok(chunk.memory.write(to_usize(address - start), bytes)?)
    }

    /// All memory that is mapped now.
    pub(crate) fn mapped(&self) -> Vec<IcmChunk> {
        let areas = self.areas.iter().map(|(area, memory)| (area.terms().0, None, memory));
        let chunks =
            self.chunks.iter().map(|(&address, chunk)| (chunk.table, Some(address), &chunk.memory));
        let mut mapped = Vec::new();
        for (owner, start, memory) in areas.chain(chunks) {
            mapped.extend(extents(memory, start).map(|(iova, bytes, icm_address)| IcmChunk {
                owner: owner.to_owned(),
                icm_address,
                iova,
                bytes,
            }));
        }
        mapped
    }

    fn unmap_chunk(&mut self, commands: &mut Hcr, address: u64) -> Result<u64> {
        let Some(chunk) = self.chunks.remove(&address) else { return Ok(0) };
        let pages = Overflow::fit("pages", chunk.memory.bytes() as u64 / PAGE_BYTES)?;
        match commands.run(&cmd::UNMAP_ICM.with(&Immediate::new(address)).in_modifier(pages)) {
            Ok(_) => {
                commands.device().trace().icm_unmapped(chunk.table, Some(address));
                dma_free(commands, chunk.memory)
            }
            Err(refusal @ DriverError::Failed(_)) => {
                self.chunks.insert(address, chunk);
                Err(refusal)
            }
            Err(error) => Err(error),
        }
    }
}

/// The offsets of the chunks that these bytes of a table touch.
fn chunk_starts(table: &Table, bytes: &Range<u64>) -> impl Iterator<Item = u64> + use<> {
    let end = if bytes.is_empty() { 0 } else { bytes.end.min(table.bytes) };
    (bytes.start / CHUNK_BYTES * CHUNK_BYTES..end).step_by(to_usize(CHUNK_BYTES))
}

/// Offers firmware fresh memory, which goes to `keep` unless firmware is known to have none of it.
fn offer(
    commands: &mut Hcr,
    map: MapCommand,
    table: &str,
    purpose: &'static str,
    bytes: u64,
    icm_address: Option<u64>,
    keep: impl FnOnce(DmaChunks),
) -> Result<()> {
    let memory = commands.device().dma_alloc_chunks(
        purpose,
        to_usize(bytes),
        bytes.next_power_of_two().min(CHUNK_BYTES),
    )?;
    let max_bytes = commands.device().placement().chunk_bytes.unwrap_or(CHUNK_BYTES);
    let mut entries = Vec::new();
    for (iova, bytes, icm_address) in extents(&memory, icm_address) {
        entries.extend(map_entries(iova, bytes, icm_address, max_bytes)?);
    }
    let mut accepted = 0;
    let outcome = entries.chunks(MAILBOX_BYTES / size_of::<MapEntry>()).try_for_each(|some| {
        commands.run(&map.with(some).in_modifier(Overflow::fit("entries", some.len())?))?;
        accepted += some.len();
        Ok(())
    });
    commands.device().trace().icm_mapped(table, icm_address, &entries[..accepted]);
    match outcome {
        Err(DriverError::Failed(_)) if accepted == 0 => {
            commands.device().dma_free(memory.into_buffer())?
        }
        _ => keep(memory),
    }
    outcome
}

fn dma_free(commands: &Hcr, memory: DmaChunks) -> Result<u64> {
    let bytes = memory.bytes() as u64;
    commands.device().dma_free(memory.into_buffer())?;
    Ok(bytes)
}

/// The IOVA, size and ICM address of each contiguous part of memory that starts at `icm_address`.
fn extents(
    memory: &DmaChunks,
    mut icm_address: Option<u64>,
) -> impl Iterator<Item = (u64, u64, Option<u64>)> {
    memory.extents().map(move |iovas| {
        let (bytes, start) = (iovas.end - iovas.start, icm_address);
        icm_address = start.map(|start| start + bytes);
        (iovas.start, bytes, start)
    })
}

/// Lists whole pages as pieces whose sizes are powers of two up to `max_bytes`, and whose addresses
/// are aligned to them.
fn map_entries(
    iova: u64,
    bytes: u64,
    icm_address: Option<u64>,
    max_bytes: u64,
) -> Result<Vec<MapEntry>> {
    let (mut entries, mut done) = (Vec::new(), 0);
    while done < bytes {
        let address = icm_address.map_or(0, |start| start + done);
        let log_bytes =
            ((iova + done) | address | max_bytes).trailing_zeros().min((bytes - done).ilog2());
        let entry =
            MapEntry::new().with_icm_address(address).with_page((iova + done) / PAGE_BYTES)?;
        entries.push(entry.with_log_pages(log_bytes - PAGE_SHIFT)?);
        done += 1 << log_bytes;
    }
    Ok(entries)
}

#[cfg(test)]
mod tests {
    use zerocopy::IntoBytes;

    use super::*;

    fn words(entries: Result<Vec<MapEntry>>) -> Vec<u64> {
        entries.unwrap().as_bytes().as_chunks().0.iter().copied().map(u64::from_be_bytes).collect()
    }

    #[test]
    fn a_piece_carries_its_log_size_in_the_low_bits_of_its_address() {
        assert_eq!(
            words(map_entries(0x4_0000, 0x4_0000, Some(0x2580_0000), CHUNK_BYTES)),
            [0x2580_0000, 0x4_0006]
        );
    }

    #[test]
    fn pieces_are_aligned_to_their_size_and_cover_the_memory_exactly() {
        for (iova, pages) in [(0x4_0000, 1284), (0x1000, 311), (0x7000, 1), (0x3_f000, 66)] {
            let mut next = iova;
            for entry in words(map_entries(iova, pages * 4096, None, CHUNK_BYTES)).chunks(2) {
                let (address, bytes) = (entry[1] & !0xfff, 4096 << (entry[1] & 0xfff));
                assert!(
                    entry[0] == 0
                        && address == next
                        && address.is_multiple_of(bytes)
                        && bytes <= CHUNK_BYTES
                );
                next += bytes;
            }
            assert_eq!(next, iova + pages * 4096);
        }
    }

    #[test]
    fn a_range_touches_the_chunks_that_it_overlaps_and_an_empty_one_none() {
        let table = Table { bytes: 3 * CHUNK_BYTES, ..Table::default() };
        let touched = |range| {
            chunk_starts(&table, &range).map(|start| start / CHUNK_BYTES).collect::<Vec<_>>()
        };
        assert_eq!(touched(CHUNK_BYTES - 1..CHUNK_BYTES + 1), [0, 1]);
        assert_eq!(touched(CHUNK_BYTES..u64::MAX), [1, 2]);
        assert!(touched(64..64).is_empty());
    }
}
