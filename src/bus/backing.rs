//! Where the memory of an arena comes from.

use std::fs::File;
use std::io;
use std::ops::Deref;
use std::sync::Arc;

use rustix::fs::{FallocateFlags, MemfdFlags};
use rustix::mm::{self, Advice, MapFlags, ProtFlags};
use vm_memory::{FileOffset, MmapRegion};

/// The huge page of a host with 4 KiB pages. One is pinned and mapped in a single step.
pub(crate) const HUGE_PAGE_BYTES: usize = 2 << 20;

pub(super) enum Backing {
    /// One memfd, which the other side of the bus maps for itself. It only grows and is sparse, so
    /// one descriptor serves any number of arenas.
    Shared { file: Arc<File>, bytes: u64 },
    /// Anonymous memory, which gets huge pages where by default a memfd does not.
    Private,
}

impl Backing {
    pub(super) fn shared() -> io::Result<Self> {
        let file = rustix::fs::memfd_create("hcadiag-dma", MemfdFlags::CLOEXEC)?;
        Ok(Self::Shared { file: Arc::new(file.into()), bytes: 0 })
    }

    /// Zeroed memory. `bytes` is a multiple of the page size.
    pub(super) fn allocate(&mut self, bytes: usize) -> io::Result<Pages> {
        let Self::Shared { file, bytes: file_bytes } = self else { return Pages::private(bytes) };
        let place = FileOffset::from_arc(Arc::clone(file), *file_bytes);
        let end = file_bytes.saturating_add(bytes as u64);
        file.set_len(end)?;
        *file_bytes = end;
        let region = MmapRegion::from_file(place, bytes).map_err(io::Error::other)?;
        Ok(Pages { region, _reservation: None })
    }
}

/// The memory of one arena, which goes back to the host when this is dropped.
pub(super) struct Pages {
    region: MmapRegion,
    /// The larger mapping in which a private `region` lies.
    _reservation: Option<MmapRegion>,
}

impl Pages {
    /// Starts on a huge page if it can fill one. The slack around it is never touched.
    #[allow(unsafe_code)]
    fn private(bytes: usize) -> io::Result<Self> {
        let slack = if bytes >= HUGE_PAGE_BYTES { HUGE_PAGE_BYTES } else { 0 };
        let protection = (ProtFlags::READ | ProtFlags::WRITE).bits() as i32;
        let flags = MapFlags::PRIVATE.bits() as i32;
        let reservation = MmapRegion::new(bytes.saturating_add(slack)).map_err(io::Error::other)?;
        let start =
            reservation.as_ptr().wrapping_add(reservation.as_ptr().align_offset(slack.max(1)));
        // SAFETY: `start` is less than `slack` into the reservation, so `bytes` from it lie inside
        // it. The region does not own them, and is dropped together with the reservation.
        let region = unsafe { MmapRegion::build_raw(start, bytes, protection, flags) }
            .map_err(io::Error::other)?;
        let whole = (reservation.as_ptr(), reservation.size());
        let huge = (start, bytes - bytes % HUGE_PAGE_BYTES);
        // A child of this process must not share pinned pages, and the odd end is not worth a huge one.
        for ((address, length), advice) in [
            (whole, Advice::LinuxDontFork),
            (whole, Advice::LinuxNoHugepage),
            (huge, Advice::LinuxHugepage),
        ] {
            // SAFETY: each range lies in the reservation, and none of these changes its contents.
            if let Err(error) = unsafe { mm::madvise(address.cast(), length, advice) } {
                log::debug!("the kernel does not take {advice:?} for DMA memory: {error}");
            }
        }
        Ok(Self { region, _reservation: Some(reservation) })
    }
}

impl Deref for Pages {
    type Target = MmapRegion;

    #[inline]
    fn deref(&self) -> &MmapRegion {
        &self.region
    }
}

impl Drop for Pages {
    fn drop(&mut self) {
        let Some(place) = self.region.file_offset() else { return };
        let punch = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
        if let Err(error) =
            rustix::fs::fallocate(place.file(), punch, place.start(), self.region.size() as u64)
        {
            log::warn!("unmapped DMA memory stays allocated until the run ends: {error}");
        }
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::MetadataExt;

    use vm_memory::{Bytes, VolatileMemory};

    use super::*;

    #[test]
    fn a_large_private_arena_starts_on_a_huge_page_and_is_usable_to_its_end() {
        let bytes = 2 * HUGE_PAGE_BYTES + rustix::param::page_size();
        let pages = Backing::Private.allocate(bytes).unwrap();
        assert_eq!((pages.as_ptr().addr() % (2 << 20), pages.size()), (0, bytes));
        assert_eq!(pages.as_volatile_slice().read_obj::<u8>(bytes - 1).unwrap(), 0);
        assert!(Backing::Private.allocate(usize::MAX).is_err());
    }

    #[test]
    fn a_dropped_shared_arena_takes_no_memory() {
        let pages = Backing::shared().unwrap().allocate(1 << 20).unwrap();
        let file = Arc::clone(pages.file_offset().unwrap().arc());
        pages.as_volatile_slice().write_obj(1u8, 0).unwrap();
        assert!(file.metadata().unwrap().blocks() > 0);
        drop(pages);
        assert_eq!(file.metadata().unwrap().blocks(), 0);
    }
}
