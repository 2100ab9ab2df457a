//! The host memory that the driver has given to firmware.

use std::collections::BTreeSet;
use std::mem;
use std::ops::Range;

use hw_defs::Overflow;
use hw_defs::mlx5::{ManagePagesOut, PAGE_BYTES, Status};
use zerocopy::IntoBytes;

use super::copy_what_fits;
use super::refusal::{Outcome, Stop, refuse, trailing};
use super::section::Profile;
use crate::ViolationKind;
use crate::hardware::{DmaLost, Hardware};
use crate::integer::saturating_usize;

pub(super) const PAGE: u64 = PAGE_BYTES as u64;
/// The most pages that one command returns while firmware runs, by Linux's `MAX_RECLAIM_NPAGES`.
const MAX_RETURN: usize = 50_000;
/// The most once it has stopped. Linux asks for 768, and so has to ask again.
const MAX_RETURN_AT_TEARDOWN: usize = 512;
/// Init pages that are left for the first keys.
const SPARE_INIT_PAGES: usize = 16;
/// Linux gives a virtual function all that it asks for. The model must end somewhere: at 4 GiB.
const MAX_PARENT_PAGES: usize = 1 << 20;

/// How the host has met a request for pages.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Answer {
    Given,
    Denied,
}

/// Firmware's latest offer to return pages.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Offer {
    #[default]
    None,
    Open,
    Answered,
}

#[derive(Default)]
pub(super) struct Pages {
    /// Pages asked for at a time.
    batch: usize,
    given: BTreeSet<u64>,
    /// Pages that hold no object.
    idle: Vec<u64>,
    /// Pages that firmware needs for itself while it runs.
    fixed: Vec<u64>,
    /// The memory behind `idle`, if it comes from the physical function and not from the driver.
    parent: Option<Vec<u8>>,
    is_running: bool,
    /// Whether firmware leaves its pages alone, as it does from TEARDOWN_HCA to the next command.
    /// rdma-core unmaps them then, and sends no other.
    is_dormant: bool,
    /// What the neediest waiting command lacks.
    lacking: usize,
    /// One request of each kind is open at a time; rdma-core has no room for more.
    has_asked: bool,
    offer: Offer,
    /// For `page-release`: pages to ask for with no use for them, and then those to offer back.
    to_request: usize,
    to_release: usize,
    /// Set by the host's answer, for the commands that wait on it.
    pub answer: Option<Answer>,
    /// Where the boot pages end, for `dma-stray`.
    pub end_of_boot_pages: Option<u64>,
}

impl Pages {
    pub fn new(profile: &Profile) -> Self {
        let parent = profile.pages_from_parent.then(Vec::new);
        Self { batch: profile.request_pages, parent, ..Self::default() }
    }

    /// How many pages the driver has given.
    pub fn count(&self) -> usize {
        self.given.len()
    }

    pub fn owns(&self, iovas: &Range<u64>) -> bool {
        let first = iovas.start - iovas.start % PAGE;
        !self.is_dormant && self.given.range(first..).next().is_some_and(|&page| page < iovas.end)
    }

    /// Takes up the pages again, and objects to any that went while firmware left them alone.
    pub fn wake(&mut self, hw: &mut Hardware) {
        if mem::take(&mut self.is_dormant)
            && let Some(page) = self.given.iter().find(|&&page| !hw.is_mapped(page, PAGE))
        {
            hw.violation(
                ViolationKind::UnmappedWhileOwned,
                format_args!("the firmware page at {page:#x} was unmapped before it was returned"),
            );
        }
    }

    /// Takes all the pages of a MANAGE_PAGES, or none. Linux avoids address zero, but rdma-core
    /// gives it first.
    pub fn receive(&mut self, hw: &mut Hardware, count: u32, pas: &[u8]) -> Outcome {
        let pages = addresses(trailing(pas, u64::from(count) * ADDRESS_BYTES)?);
        let mut fresh = BTreeSet::new();
        for (index, page) in pages.enumerate() {
            let fault = if !page.is_multiple_of(PAGE) {
                "is not aligned"
            } else if !hw.is_mapped(page, PAGE) {
                "is not mapped"
            } else if self.given.contains(&page) || !fresh.insert(page) {
                "is given twice"
            } else {
                continue;
            };
            hw.violation(
                ViolationKind::BadPage,
                format_args!("MANAGE_PAGES: page {index} of {count}, {page:#x}, {fault}"),
            );
            return Err(refuse(Status::BAD_PARAM_ERR, "a page is bad"));
        }
        if self.given.is_empty() {
            self.end_of_boot_pages = fresh.last().and_then(|page| page.checked_add(PAGE));
        }
        if hw.faults.dma_contiguous
            && !self.is_running
            && let Some(&lowest) = fresh.first()
        {
            hw.write_as_if_contiguous(lowest, count.into());
        }
        if self.has_asked {
            self.to_release += self.to_request.min(fresh.len());
        }
        self.settle(if fresh.is_empty() { Answer::Denied } else { Answer::Given });
        let pool = if self.parent.is_some() { &mut self.fixed } else { &mut self.idle };
        pool.extend(fresh.iter().rev());
        self.given.extend(fresh);
        Ok(())
    }

    pub fn deny(&mut self) {
        self.settle(Answer::Denied);
    }

    fn settle(&mut self, answer: Answer) {
        self.answer = Some(answer);
        self.lacking = 0;
        if mem::take(&mut self.has_asked) {
            self.to_request = 0;
        }
    }

    /// Whether firmware has offered pages, and each offer has had its answer.
    pub fn has_only_answered_offers(&self) -> bool {
        self.offer == Offer::Answered
    }

    /// Returns idle pages, as many as a MANAGE_PAGES asks for or fewer.
    pub fn reclaim(&mut self, asked: u32, output: &mut [u8], hoard: bool) -> Outcome {
        let parts = output.split_at_mut_checked(size_of::<ManagePagesOut>());
        let Some((header, pas)) =
            parts.filter(|(_, pas)| pas.len() as u64 >= u64::from(asked) * ADDRESS_BYTES)
        else {
            return Err(refuse(Status::BAD_OUTP_LEN_ERR, "the output has no room for the pages"));
        };
        if self.offer == Offer::Open {
            self.offer = Offer::Answered;
        }
        let pool = match self.parent {
            _ if hoard => return Ok(()),
            Some(_) if self.is_running => return Ok(()),
            Some(_) => &mut self.fixed,
            None => &mut self.idle,
        };
        let max = if self.is_running { MAX_RETURN } else { MAX_RETURN_AT_TEARDOWN };
        let count = pool.len().min(asked as usize).min(max);
        self.to_release = self.to_release.saturating_sub(count);
        for (page, slot) in pool.drain(pool.len() - count..).zip(pas.as_chunks_mut().0) {
            *slot = page.to_be_bytes();
            self.given.remove(&page);
        }
        let count = Overflow::fit("output_num_entries", count)?;
        copy_what_fits(header, ManagePagesOut::new().with_output_num_entries(count).as_bytes());
        Ok(())
    }

    /// Sets aside what firmware needs to run.
    pub fn start(&mut self, boot_pages: usize, init_pages: usize) {
        self.is_running = true;
        if self.parent.is_none() {
            let needed = boot_pages + init_pages.saturating_sub(SPARE_INIT_PAGES);
            self.fixed = self.idle.drain(..needed.min(self.idle.len())).collect();
        }
    }

    /// Asks for `count` pages as soon as someone listens, and then offers them back.
    pub fn request_extra(&mut self, count: usize) {
        self.to_request = count;
    }

    /// Frees every page, now that no object is left.
    pub fn stop(&mut self) {
        let all = self.given.iter().copied().collect();
        (self.idle, self.fixed) = match &mut self.parent {
            Some(memory) => {
                *memory = Vec::new();
                (Vec::new(), all)
            }
            None => (all, Vec::new()),
        };
        (self.is_running, self.is_dormant) = (false, true);
        (self.offer, self.to_request, self.to_release) = (Offer::None, 0, 0);
        self.deny();
    }

    /// Makes sure that [`Self::take`] can be called `count` times.
    #[inline]
    pub fn reserve(&mut self, count: usize) -> Outcome {
        match count.saturating_sub(self.idle.len()) {
            0 => Ok(()),
            lacking => self.ask_parent(lacking),
        }
    }

    /// The physical function gives at once, and the driver of this one learns nothing of it.
    #[cold]
    fn ask_parent(&mut self, lacking: usize) -> Outcome {
        let Some(memory) = &mut self.parent else { return Err(Stop::NeedsPages(lacking)) };
        let had = memory.len() / PAGE_BYTES;
        if had + lacking > MAX_PARENT_PAGES {
            return Err(refuse(Status::NO_RES_ERR, "the physical function has no more pages"));
        }
        memory.resize((had + lacking) * PAGE_BYTES, 0);
        self.idle.extend((had..had + lacking).rev().map(|page| page as u64 * PAGE));
        Ok(())
    }

    pub fn take(&mut self) -> Outcome<u64> {
        self.idle.pop().ok_or(Stop::NeedsPages(1))
    }

    pub fn release(&mut self, page: u64) {
        self.idle.push(page);
    }

    /// Notes that a command waits for `count` more pages.
    pub fn want(&mut self, count: usize) {
        self.lacking = self.lacking.max(count);
    }

    /// How many pages firmware asks for now.
    pub fn wanted(&self) -> usize {
        let needed = if self.lacking == 0 { 0 } else { self.lacking.max(self.batch) };
        needed + self.to_request
    }

    /// The count for the next page event, if one is due: negative for an offer. An offer names all
    /// that firmware can spare, and what the host leaves of it is offered again.
    pub fn next_request(&mut self, hoard: bool) -> Option<i32> {
        let signed = |count: usize| i32::try_from(count).unwrap_or(i32::MAX);
        if self.wanted() > 0 {
            return (!mem::replace(&mut self.has_asked, true)).then_some(signed(self.wanted()));
        }
        if hoard || self.parent.is_some() || self.offer == Offer::Open {
            return None;
        }
        // A batch stays, so that a key created and destroyed in turn moves no pages.
        let surplus = self.idle.len().saturating_sub(self.batch);
        let surplus = if surplus >= self.batch { surplus } else { 0 };
        self.to_release = self.to_release.max(surplus).min(self.idle.len());
        (self.to_release > 0).then(|| {
            self.offer = Offer::Open;
            -signed(self.to_release)
        })
    }

    /// Reads within a page that [`Self::take`] gave.
    #[inline(always)]
    pub fn read(&self, hw: &mut Hardware, address: u64, bytes: &mut [u8]) -> Result<(), DmaLost> {
        let Some(memory) = &self.parent else { return hw.dma_read(address, bytes) };
        bytes.copy_from_slice(&memory[saturating_usize(address)..][..bytes.len()]);
        Ok(())
    }

    /// Writes within a page that [`Self::take`] gave.
    #[inline(always)]
    pub fn write(&mut self, hw: &mut Hardware, address: u64, bytes: &[u8]) -> Result<(), DmaLost> {
        let Some(memory) = &mut self.parent else { return hw.dma_write(address, bytes) };
        memory[saturating_usize(address)..][..bytes.len()].copy_from_slice(bytes);
        Ok(())
    }
}

pub(super) const ADDRESS_BYTES: u64 = size_of::<u64>() as u64;

/// The big-endian addresses in `list`.
pub(super) fn addresses(list: &[u8]) -> impl Iterator<Item = u64> {
    list.as_chunks().0.iter().map(|&address| u64::from_be_bytes(address))
}
