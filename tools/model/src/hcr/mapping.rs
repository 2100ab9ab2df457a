//! The commands by which the driver maps host memory for firmware, and unmaps it.

use std::ops::Range;

use hw_defs::hcr::{MAILBOX_BYTES, MapEntry, PAGE_BYTES, PAGE_SHIFT, Status};

use super::{CmdError, CmdResult, Command, DONE, Hca, HcaPhase, power_of_two, require};
use crate::ViolationKind;
use crate::hardware::Hardware;
use crate::ranges::span;

/// Host memory that firmware uses as it likes: its own area, or the auxiliary pages.
#[derive(Debug, Default)]
pub(crate) struct Area {
    chunks: Vec<Range<u64>>,
    pages: u64,
}

/// One entry of a mapping command.
struct Chunk {
    icm: Range<u64>,
    host: Range<u64>,
}

impl Hca {
    pub(super) fn map_firmware_area(&mut self, hw: &mut Hardware, command: &Command) -> CmdResult {
        self.expect(HcaPhase::Stopped)?;
        let chunks = self.claim_area(hw, command, "the firmware area")?;
        self.firmware_area.extend(chunks);
        DONE
    }

    pub(super) fn run_firmware(&mut self) -> CmdResult {
        self.expect(HcaPhase::Stopped)?;
        let (needed, mapped) =
            (u64::from(self.identity.query_fw.pages()), self.firmware_area.pages);
        if mapped < needed {
            let why = format!("firmware has {mapped} of its {needed} pages");
            return Err(CmdError::out_of_order(why));
        }
        self.phase = HcaPhase::Running;
        DONE
    }

    pub(super) fn unmap_firmware_area(&mut self) -> CmdResult {
        self.expect_closed()?;
        if self.aux_area.pages > 0 {
            return Err(CmdError::out_of_order("the auxiliary pages are still mapped"));
        }
        let area = std::mem::take(&mut self.firmware_area);
        self.release(&area.chunks);
        self.aux_pages_needed = None;
        self.phase = HcaPhase::Stopped;
        DONE
    }

    pub(super) fn set_icm_size(&mut self, command: &Command) -> CmdResult {
        self.expect(HcaPhase::Running)?;
        if self.aux_area.pages > 0 {
            return Err(CmdError::out_of_order("auxiliary pages are mapped for another size"));
        }
        let (bytes, max) = (command.in_param, self.identity.limits.max_icm_bytes());
        if bytes > max {
            let why = format!("{bytes:#x} bytes of ICM are more than the limit, {max:#x}");
            return Err(CmdError::malformed(why).with_status(Status::EXCEED_LIM));
        }
        let pages = super::Section::aux_pages_for_tables(bytes);
        let pages = pages.saturating_add(self.identity.aux_base_pages);
        self.memory.bounds = 0..bytes;
        self.aux_pages_needed = Some(pages);
        Ok(pages)
    }

    pub(super) fn map_aux(&mut self, hw: &mut Hardware, command: &Command) -> CmdResult {
        self.expect(HcaPhase::Running)?;
        self.aux_pages_needed()?;
        let chunks = self.claim_area(hw, command, "auxiliary ICM")?;
        if let Some(chunk) = chunks.iter().find(|chunk| self.is_unzeroed(hw, chunk)) {
            let why = format_args!("auxiliary ICM at {:#x} was not zeroed", chunk.start);
            hw.violation(ViolationKind::IcmUnzeroed, why);
        }
        self.aux_area.extend(chunks);
        DONE
    }

    pub(super) fn unmap_aux(&mut self) -> CmdResult {
        self.expect(HcaPhase::Running)?;
        if !self.memory.icm.is_empty() {
            return Err(CmdError::out_of_order("ICM that these pages describe is still mapped"));
        }
        let area = std::mem::take(&mut self.aux_area);
        self.release(&area.chunks);
        DONE
    }

    pub(super) fn map_icm(&mut self, hw: &mut Hardware, command: &Command) -> CmdResult {
        self.expect_started()?;
        let (needed, mapped) = (self.aux_pages_needed()?, self.aux_area.pages);
        if mapped < needed {
            let why = format!("firmware has {mapped} of its {needed} auxiliary pages");
            return Err(CmdError::out_of_order(why).with_status(Status::ICM_ERROR));
        }
        let chunks = read_chunks(hw, command)?;
        for (done, chunk) in chunks.iter().enumerate() {
            if let Err(error) = self.map_chunk(chunk) {
                chunks[..done].iter().for_each(|chunk| self.unmap_range(&chunk.icm));
                return Err(error);
            }
        }
        for chunk in chunks {
            if self.is_unzeroed(hw, &chunk.host) {
                self.unzeroed_icm.push(chunk.icm);
            }
        }
        if self.phase == HcaPhase::Open {
            self.report_unzeroed_icm(hw);
        }
        DONE
    }

    /// Linux unmaps 256 KiB even where it mapped less, so holes in the range are no error.
    pub(super) fn unmap_icm(&mut self, hw: &mut Hardware, command: &Command) -> CmdResult {
        self.expect_started()?;
        check_page_aligned(command.in_param)?;
        let range = span(command.in_param, u64::from(command.in_modifier) * PAGE_BYTES);
        if let Some(page) = self.memory.first_pinned(&range).filter(|_| !self.driver_was_misled) {
            let why = format_args!("UNMAP_ICM took the page at {page:#x}, which is in use");
            hw.violation(ViolationKind::IcmUnmapped, why);
        }
        self.unmap_range(&range);
        DONE
    }

    /// Which table a page belongs to is known only from INIT_HCA on.
    pub(super) fn report_unzeroed_icm(&mut self, hw: &mut Hardware) {
        for range in std::mem::take(&mut self.unzeroed_icm) {
            if !self.tables.may_be_unzeroed(range.start) {
                let why = format_args!("the ICM at {:#x} was not zeroed", range.start);
                hw.violation(ViolationKind::IcmUnzeroed, why);
            }
        }
    }

    fn aux_pages_needed(&self) -> Result<u64, CmdError> {
        self.aux_pages_needed.ok_or_else(|| CmdError::out_of_order("SET_ICM_SIZE must come first"))
    }

    fn map_chunk(&mut self, chunk: &Chunk) -> Result<(), CmdError> {
        let start = chunk.icm.start;
        check_page_aligned(start)?;
        let end = self.memory.bounds.end.saturating_add(self.manner.icm_overhang);
        require!(chunk.icm.end <= end, "the ICM at {start:#x} lies past the size that was set");
        require!(
            self.memory.icm.meeting(&chunk.icm).is_none(),
            "the ICM at {start:#x} is mapped already"
        );
        self.claim(chunk.host.clone(), "ICM")?;
        self.memory.icm.insert(chunk.icm.clone(), chunk.host.start.wrapping_sub(start)).ok();
        Ok(())
    }

    fn unmap_range(&mut self, icm: &Range<u64>) {
        for (piece, offset) in self.memory.icm.remove(icm) {
            self.host_in_use
                .remove(&span(piece.start.wrapping_add(offset), piece.end - piece.start));
        }
        self.unzeroed_icm.retain(|range| !icm.contains(&range.start));
    }

    fn claim_area(
        &mut self,
        hw: &mut Hardware,
        command: &Command,
        purpose: &'static str,
    ) -> Result<Vec<Range<u64>>, CmdError> {
        let chunks: Vec<_> =
            read_chunks(hw, command)?.into_iter().map(|chunk| chunk.host).collect();
        self.claim_all(&chunks, purpose)?;
        Ok(chunks)
    }

    fn is_unzeroed(&self, hw: &mut Hardware, host: &Range<u64>) -> bool {
        self.manner.assumes_zeroed_memory
            && matches!(hw.dma_is_zero(host.start, host.end - host.start), Ok(false))
    }

    /// Takes all of these ranges of host memory, or none.
    pub(super) fn claim_all(
        &mut self,
        ranges: &[Range<u64>],
        purpose: &'static str,
    ) -> Result<(), CmdError> {
        for (done, range) in ranges.iter().enumerate() {
            self.claim(range.clone(), purpose).inspect_err(|_| self.release(&ranges[..done]))?;
        }
        Ok(())
    }

    fn claim(&mut self, host: Range<u64>, purpose: &'static str) -> Result<(), CmdError> {
        let start = host.start;
        self.host_in_use
            .insert(host, purpose)
            .map_err(|other| bad_page(format!("the memory at {start:#x} is already {other}")))
    }

    pub(super) fn release(&mut self, ranges: &[Range<u64>]) {
        for range in ranges {
            self.host_in_use.remove(range);
        }
    }
}

impl Area {
    pub(super) fn end(&self) -> Option<u64> {
        self.chunks.iter().map(|chunk| chunk.end).max()
    }

    /// Its lowest address, and how many pages it has.
    pub(super) fn as_one_block(&self) -> Option<(u64, u64)> {
        Some((self.chunks.iter().map(|chunk| chunk.start).min()?, self.pages))
    }

    fn extend(&mut self, chunks: Vec<Range<u64>>) {
        self.pages +=
            chunks.iter().map(|chunk| (chunk.end - chunk.start) / PAGE_BYTES).sum::<u64>();
        self.chunks.extend(chunks);
    }
}

fn read_chunks(hw: &mut Hardware, command: &Command) -> Result<Vec<Chunk>, CmdError> {
    const MAX_CHUNKS: usize = MAILBOX_BYTES / size_of::<MapEntry>();
    let count = command.in_modifier as usize;
    require!(
        (1..=MAX_CHUNKS).contains(&count),
        "a mailbox holds 1 to {MAX_CHUNKS} chunks, not {count}"
    );
    let mailbox: [MapEntry; MAX_CHUNKS] = command.input(hw)?;
    let parse = |entry: &MapEntry| {
        let start = entry.page() << PAGE_SHIFT;
        let bytes = power_of_two(u32::from(entry.log_pages()) + PAGE_SHIFT);
        if !start.is_multiple_of(bytes) {
            return Err(misaligned(format!(
                "the chunk at {start:#x} is not aligned to its {bytes:#x} bytes"
            )));
        }
        let host = reachable(hw, start, bytes)?;
        Ok(Chunk { icm: span(entry.icm_address(), bytes), host })
    };
    mailbox[..count].iter().map(parse).collect()
}

/// The `bytes` of host memory from `start`, if the IOMMU lets the card reach them.
pub(super) fn reachable(hw: &Hardware, start: u64, bytes: u64) -> Result<Range<u64>, CmdError> {
    if hw.is_mapped(start, bytes) {
        return Ok(span(start, bytes));
    }
    Err(bad_page(format!("the {bytes:#x} bytes at {start:#x} are not mapped for DMA")))
}

fn check_page_aligned(icm_address: u64) -> Result<(), CmdError> {
    if icm_address.is_multiple_of(PAGE_BYTES) {
        return Ok(());
    }
    Err(misaligned(format!("ICM address {icm_address:#x} is not that of a page")))
}

pub(super) fn misaligned(why: String) -> CmdError {
    CmdError::blaming(Status::BAD_PARAM, ViolationKind::IcmMisaligned, why)
}

pub(super) fn bad_page(why: String) -> CmdError {
    CmdError::blaming(Status::BAD_PARAM, ViolationKind::BadPage, why)
}
