//! The host's memory as the card sees it: I/O addresses that lead into shared files.

use std::collections::{BTreeMap, HashMap};
use std::io;
use std::ops::Range;
use std::os::fd::BorrowedFd;
use std::sync::{Arc, Weak};

use rustix::mm::{MapFlags, ProtFlags};
use vm_memory::VolatileSlice;

/// Part of a file, mapped into this process. It keeps no descriptor.
struct FileMapping {
    address: usize,
    file_range: Range<u64>,
}

#[allow(unsafe_code)]
impl FileMapping {
    fn new(file: BorrowedFd<'_>, file_range: Range<u64>) -> io::Result<Self> {
        let len = usize::try_from(file_range.end - file_range.start).map_err(io::Error::other)?;
        let access = ProtFlags::READ | ProtFlags::WRITE;
        let anywhere = std::ptr::null_mut();
        // SAFETY: the kernel picks the address, so nothing that exists is replaced.
        let pointer = unsafe {
            rustix::mm::mmap(anywhere, len, access, MapFlags::SHARED, file, file_range.start)
        }?;
        Ok(Self { address: pointer.expose_provenance(), file_range })
    }

    fn len(&self) -> usize {
        (self.file_range.end - self.file_range.start) as usize
    }

    fn slice(&self, file_offset: u64, len: usize) -> Option<VolatileSlice<'_>> {
        let pointer = std::ptr::with_exposed_provenance_mut(self.address);
        // SAFETY: the mapping is this long and outlives the slice, and no reference points into it.
        let whole = unsafe { VolatileSlice::new(pointer, self.len()) };
        whole.subslice((file_offset - self.file_range.start) as usize, len).ok()
    }
}

#[allow(unsafe_code)]
impl Drop for FileMapping {
    fn drop(&mut self) {
        let pointer = std::ptr::with_exposed_provenance_mut(self.address);
        // SAFETY: `new` mapped exactly this range, and every slice of it borrowed `self`.
        if let Err(error) = unsafe { rustix::mm::munmap(pointer, self.len()) } {
            log::warn!("the model cannot unmap shared memory: {error}");
        }
    }
}

/// One DMA mapping.
#[derive(Clone)]
struct Window {
    end: u64,
    mapping: Arc<FileMapping>,
    file_offset: u64,
    writable: bool,
}

/// Which way the card moves data.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Access {
    Read,
    Write,
}

/// The IOMMU's table for this function.
#[derive(Default)]
pub(crate) struct Memory {
    windows: BTreeMap<u64, Window>,
    /// By device and inode, since a client may send a new descriptor of one file with every page.
    files: HashMap<(u64, u64), Vec<Weak<FileMapping>>>,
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
        if self.overlaps(&iovas) {
            return Err(io::Error::new(io::ErrorKind::AlreadyExists, "DMA mappings overlap"));
        }
        let file_end = file_offset.saturating_add(iovas.end - iovas.start);
        let mapping = self.mapping_of(file, file_offset..file_end)?;
        self.windows.insert(iovas.start, Window { end: iovas.end, mapping, file_offset, writable });
        Ok(())
    }

    /// Removes whatever is mapped in the range, which may span many mappings or part of one.
    pub(crate) fn unmap(&mut self, iovas: Range<u64>) {
        while let Some(start) = self.last_overlapping(&iovas)
            && let Some(window) = self.windows.remove(&start)
        {
            if window.end > iovas.end {
                let file_offset = window.file_offset + (iovas.end - start);
                self.windows.insert(iovas.end, Window { file_offset, ..window.clone() });
            }
            if start < iovas.start {
                self.windows.insert(start, Window { end: iovas.start, ..window });
            }
        }
    }

    pub(crate) fn mapping_count(&self) -> usize {
        self.windows.len()
    }

    pub(crate) fn overlaps(&self, iovas: &Range<u64>) -> bool {
        self.last_overlapping(iovas).is_some()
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
            let (start, window) = self.windows.range(..=at).next_back().ok_or(at)?;
            if at >= window.end || (access == Access::Write && !window.writable) {
                return Err(at);
            }
            let piece = (len - done).min(window.end - at);
            let slice = window.mapping.slice(window.file_offset + (at - start), piece as usize);
            visit(done as usize, slice.ok_or(at)?);
            done += piece;
        }
        Ok(())
    }

    fn last_overlapping(&self, iovas: &Range<u64>) -> Option<u64> {
        let (start, window) = self.windows.range(..iovas.end).next_back()?;
        (window.end > iovas.start && !iovas.is_empty()).then_some(*start)
    }

    /// A file is mapped whole at first sight. If it grows, the new part is mapped beside it.
    fn mapping_of(
        &mut self,
        file: BorrowedFd<'_>,
        wanted: Range<u64>,
    ) -> io::Result<Arc<FileMapping>> {
        let stat = rustix::fs::fstat(file)?;
        let file_len = stat.st_size as u64;
        if wanted.end > file_len {
            let message = "the DMA mapping reaches past the end of its file";
            return Err(io::Error::new(io::ErrorKind::InvalidInput, message));
        }
        let identity = (stat.st_dev, stat.st_ino);
        let known = self.files.get(&identity).map_or(&[][..], Vec::as_slice);
        let covering = known.iter().rev().filter_map(Weak::upgrade).find(|mapping| {
            mapping.file_range.start <= wanted.start && wanted.end <= mapping.file_range.end
        });
        if let Some(mapping) = covering {
            return Ok(mapping);
        }
        self.files.retain(|_, mappings| {
            mappings.retain(|mapping| mapping.strong_count() > 0);
            !mappings.is_empty()
        });
        let known = self.files.entry(identity).or_default();
        let page = rustix::param::page_size() as u64;
        let start = if known.is_empty() { 0 } else { wanted.start / page * page };
        let mapping = Arc::new(FileMapping::new(file, start..file_len)?);
        known.push(Arc::downgrade(&mapping));
        Ok(mapping)
    }
}
