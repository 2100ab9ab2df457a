//! The host's memory as the card sees it: I/O addresses that lead into shared files.

use std::collections::HashMap;
use std::io;
use std::ops::Range;
use std::os::fd::BorrowedFd;
use std::sync::{Arc, Weak};

use hw_defs::hcr::PAGE_BYTES;
use rustix::mm::{MapFlags, ProtFlags};
use vm_memory::VolatileSlice;

use crate::integer::saturating_usize;
use crate::ranges::RangeMap;

/// A file, mapped into this process from its start. It keeps no descriptor.
struct FileMapping {
    address: usize,
    len: usize,
}

#[allow(unsafe_code)]
impl FileMapping {
    fn new(file: BorrowedFd<'_>, len: usize) -> io::Result<Self> {
        let (anywhere, access) = (std::ptr::null_mut(), ProtFlags::READ | ProtFlags::WRITE);
        // SAFETY: the kernel picks the address, so nothing that exists is replaced.
        let pointer =
            unsafe { rustix::mm::mmap(anywhere, len, access, MapFlags::SHARED, file, 0) }?;
        Ok(Self { address: pointer.expose_provenance(), len })
    }

    #[inline]
    fn slice(&self, file_offset: u64, len: usize) -> Option<VolatileSlice<'_>> {
        let pointer = std::ptr::with_exposed_provenance_mut(self.address);
        // SAFETY: the mapping is this long and outlives the slice, and no reference points into it.
        let whole = unsafe { VolatileSlice::new(pointer, self.len) };
        whole.subslice(saturating_usize(file_offset), len).ok()
    }
}

#[allow(unsafe_code)]
impl Drop for FileMapping {
    fn drop(&mut self) {
        let pointer = std::ptr::with_exposed_provenance_mut(self.address);
        // SAFETY: `new` mapped exactly this range, and every slice of it borrowed `self`.
        if let Err(error) = unsafe { rustix::mm::munmap(pointer, self.len) } {
            log::warn!("the model cannot unmap shared memory: {error}");
        }
    }
}

/// One DMA mapping.
#[derive(Clone)]
struct Window {
    mapping: Arc<FileMapping>,
    /// What to add to an I/O address to get its offset in the file.
    to_file: u64,
    writable: bool,
}

/// Which way the card moves data.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Access {
    Read,
    Write,
}

/// A command's entry, its mailbox and its key lie in three pages, and those of 32 slots in a dozen.
const IOTLB_ENTRIES: usize = 32;

/// The IOMMU's table for this function.
#[derive(Default)]
pub(crate) struct Memory {
    windows: RangeMap<Window>,
    /// Writable windows that were used lately, by page.
    iotlb: [Option<(Range<u64>, Window)>; IOTLB_ENTRIES],
    /// By device and inode, since a client may send a new descriptor of one file with every page.
    files: HashMap<(u64, u64), Weak<FileMapping>>,
}

impl Memory {
    pub(crate) fn map(
        &mut self,
        iovas: Range<u64>,
        file: BorrowedFd<'_>,
        file_offset: u64,
        writable: bool,
    ) -> io::Result<()> {
        if iovas.is_empty() {
            return Err(io::Error::new(io::ErrorKind::InvalidInput, "the DMA mapping is empty"));
        }
        let file_end = file_offset.saturating_add(iovas.end - iovas.start);
        let mapping = self.mapping_of(file, file_end)?;
        let window = Window { mapping, to_file: file_offset.wrapping_sub(iovas.start), writable };
        self.windows
            .insert(iovas, window)
            .map_err(|_| io::Error::new(io::ErrorKind::AlreadyExists, "DMA mappings overlap"))
    }

    /// Removes whatever is mapped in the range, which may span many mappings or part of one.
    pub(crate) fn unmap(&mut self, iovas: Range<u64>) {
        self.windows.remove(&iovas);
        self.iotlb = Default::default();
    }

    /// The memory of a range that lies in one writable window.
    #[inline(always)]
    pub(crate) fn whole(&mut self, iova: u64, len: usize) -> Option<VolatileSlice<'_>> {
        let (end, place) =
            (iova.checked_add(len as u64)?, saturating_usize(iova / PAGE_BYTES) % IOTLB_ENTRIES);
        if !matches!(&self.iotlb[place], Some((held, _)) if held.start <= iova && end <= held.end) {
            self.translate(place, iova..end)?;
        }
        let (_, window) = self.iotlb[place].as_ref()?;
        window.mapping.slice(iova.wrapping_add(window.to_file), len)
    }

    #[cold]
    fn translate(&mut self, place: usize, iovas: Range<u64>) -> Option<()> {
        let (held, window) = self.windows.meeting(&iovas)?;
        let is_whole = held.start <= iovas.start && iovas.end <= held.end && window.writable;
        is_whole.then(|| self.iotlb[place] = Some((held, window)))
    }

    pub(crate) fn mapping_count(&self) -> usize {
        self.windows.len()
    }

    pub(crate) fn overlaps(&self, iovas: &Range<u64>) -> bool {
        self.windows.meeting(iovas).is_some()
    }

    /// Hands `visit` each contiguous piece of a range, with its offset in the range.
    ///
    /// The error is the first address that does not allow the access.
    #[inline]
    pub(crate) fn for_each_piece(
        &self,
        iova: u64,
        len: u64,
        access: Access,
        mut visit: impl FnMut(usize, VolatileSlice<'_>),
    ) -> Result<(), u64> {
        let mut done = 0;
        while done < len {
            let at = iova + done;
            let (end, window) = self.windows.holding(at).ok_or(at)?;
            if access == Access::Write && !window.writable {
                return Err(at);
            }
            let piece = (len - done).min(end - at);
            let slice =
                window.mapping.slice(at.wrapping_add(window.to_file), saturating_usize(piece));
            visit(saturating_usize(done), slice.ok_or(at)?);
            done += piece;
        }
        Ok(())
    }

    /// A file is mapped whole, with room to grow, and again only once it has outgrown that room.
    fn mapping_of(&mut self, file: BorrowedFd<'_>, end: u64) -> io::Result<Arc<FileMapping>> {
        let stat = rustix::fs::fstat(file)?;
        let (identity, file_len) = ((stat.st_dev, stat.st_ino), stat.st_size as u64);
        if end > file_len {
            let message = "the DMA mapping reaches past the end of its file";
            return Err(io::Error::new(io::ErrorKind::InvalidInput, message));
        }
        let known = self.files.get(&identity).and_then(Weak::upgrade);
        if let Some(mapping) = known.filter(|mapping| end <= mapping.len as u64) {
            return Ok(mapping);
        }
        let len = usize::try_from(file_len.next_power_of_two()).map_err(io::Error::other)?;
        let mapping = Arc::new(FileMapping::new(file, len)?);
        self.files.retain(|_, mapping| mapping.strong_count() > 0);
        self.files.insert(identity, Arc::downgrade(&mapping));
        Ok(mapping)
    }
}

#[cfg(test)]
mod tests {
    use std::os::fd::AsFd;
    use std::os::unix::fs::FileExt;

    use proptest::prelude::*;

    use super::*;
    use crate::testing::{memory_file, seeded};

    const PAGE: u64 = 4096;

    fn distinct_mappings(memory: &Memory) -> usize {
        let windows = (0..).map_while(|page| memory.windows.holding(page * PAGE));
        let addresses = windows.map(|(_, window)| window.mapping.address);
        addresses.collect::<std::collections::HashSet<_>>().len()
    }

    #[test]
    fn a_descriptor_per_page_costs_one_mapping() {
        let (mut memory, file) = (Memory::default(), memory_file(100 * PAGE));
        for at in (0..100).map(|page| page * PAGE) {
            memory.map(at..at + PAGE, file.try_clone().unwrap().as_fd(), at, true).unwrap();
        }
        assert_eq!((memory.mapping_count(), distinct_mappings(&memory)), (100, 1));
    }

    #[test]
    fn a_growing_file_is_mapped_again_only_when_it_doubles() {
        let (mut memory, file) = (Memory::default(), memory_file(0));
        for at in (0..64).map(|page| page * PAGE) {
            file.write_all_at(&[7; PAGE as usize], at).unwrap();
            memory.map(at..at + PAGE, file.as_fd(), at, true).unwrap();
        }
        assert_eq!(distinct_mappings(&memory), 7);
        let mut all = vec![0; 64 * PAGE as usize];
        let read = memory.for_each_piece(0, 64 * PAGE, Access::Read, |at, piece| {
            piece.copy_to(&mut all[at..]);
        });
        assert_eq!((read, all), (Ok(()), vec![7_u8; 64 * PAGE as usize]));
    }

    #[test]
    fn a_mapping_past_the_end_of_its_file_is_refused() {
        let (mut memory, file) = (Memory::default(), memory_file(PAGE));
        for file_offset in [1, u64::MAX] {
            assert!(memory.map(0..PAGE, file.as_fd(), file_offset, true).is_err());
        }
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn the_table_agrees_with_a_list_of_bytes(
            steps in prop::collection::vec((any::<bool>(), 0..48_u8, 1..16_u8, 0..200_u8), 1..40),
        ) {
            let (mut memory, file) = (Memory::default(), memory_file(0));
            file.write_all_at(&Vec::from_iter(0..=u8::MAX), 0).unwrap();
            let mut expected = [None; 64];
            for (maps, start, len, file_offset) in steps {
                let iovas = start.into()..(start + len).into();
                let bytes = &mut expected[start.into()..(start + len).into()];
                let was_mapped = bytes.iter().all(Option::is_some);
                prop_assert!(memory.whole(start.into(), len.into()).is_none() || was_mapped);
                if maps {
                    let is_free = bytes.iter().all(Option::is_none);
                    let mapped = memory.map(iovas, file.as_fd(), file_offset.into(), true);
                    prop_assert_eq!(mapped.is_ok(), is_free);
                    if is_free {
                        bytes.iter_mut().zip(file_offset..).for_each(|(byte, n)| *byte = Some(n));
                    }
                } else {
                    memory.unmap(iovas);
                    bytes.fill(None);
                }
            }
            for (iova, expected) in (0..).zip(expected) {
                let mut byte = [0];
                let read = memory.for_each_piece(iova, 1, Access::Read, |_, piece| {
                    piece.copy_to(&mut byte);
                });
                prop_assert_eq!(read.ok().map(|()| byte[0]), expected);
                let cached = memory.whole(iova, 1).map(|piece| piece.copy_to(&mut byte));
                prop_assert_eq!(cached.map(|_| byte[0]), expected);
            }
        }
    }
}
