//! Reading and writing host memory through keys.

use hw_defs::mlx5::{
    AccessMode, CqeSyndrome, KEY_VARIANT_BITS, Mkc, Mtt, PAGE_BYTES, RdmaWqe, WQE_SEGMENT_BYTES,
    WqeDataSeg, wqe_data_seg,
};
use zerocopy::FromBytes;

use super::function::Function;
use super::key_table::Mkey;
use super::keys::{RESERVED_LKEY, list_covers_region};
use super::pages::PAGE;
use super::queue_pairs::{QpState, QueuePair};
use super::work::{Requester, WorkError};
use crate::hardware::Hardware;

const PROTECTED: WorkError = WorkError::plain(CqeSyndrome::LOCAL_PROT_ERR);
/// By the vendor's decode: access through a key that is free.
const KEY_IS_FREE: WorkError = WorkError::new(CqeSyndrome::LOCAL_PROT_ERR, 0x52, 0x93);
/// Seen on real cards with a key of another domain, and with a wrong fence after a UMR.
const WRONG_DOMAIN_OR_FENCE: WorkError = WorkError::new(CqeSyndrome::LOCAL_PROT_ERR, 0x32, 0x93);
/// Seen on a real card whose peer refused the key.
const PEER_REFUSES_KEY: WorkError = WorkError::new(CqeSyndrome::REMOTE_ACCESS_ERR, 0x88, 0);

/// What an access needs of the key, and of each page.
#[derive(Clone, Copy)]
struct Rights {
    key: fn(&Mkc) -> bool,
    page: fn(&Mtt) -> bool,
}

const LOCAL_READ: Rights = Rights { key: Mkc::lr, page: Mtt::rd_en };
const REMOTE_WRITE: Rights = Rights { key: Mkc::rw, page: Mtt::wr_en };

/// A stretch of memory as a work request names it.
struct Region {
    key: u32,
    address: u64,
    bytes: u64,
}

impl Function {
    /// Copies a request's data to where its remote key points, on this same card.
    pub fn rdma_write(
        &self,
        hw: &mut Hardware,
        requester: &Requester,
        request: &[u8],
    ) -> Result<(), WorkError> {
        let (wqe, data) = RdmaWqe::ref_from_prefix(request).map_err(|_| WorkError::MALFORMED)?;
        let sources = sources(data)?;
        let pair = self.queue_pairs.get(requester.number)?;
        let peer = self.peer_of(requester.number, pair)?;
        let region = Region {
            key: wqe.raddr.rkey(),
            address: wqe.raddr.raddr(),
            bytes: sources.iter().map(|(segment, _)| u64::from(segment.data_bytes())).sum(),
        };
        if region.bytes > pair.connection.max_message_bytes {
            return Err(WorkError::plain(CqeSyndrome::LOCAL_LENGTH_ERR));
        }
        if region.bytes == 0 {
            return Ok(());
        }
        check_fence(requester, &region)?;
        let key =
            self.open(hw, peer.domain, &region, REMOTE_WRITE).map_err(|_| PEER_REFUSES_KEY)?;

        let mut address = region.address;
        for (segment, inline) in sources {
            let (mut done, total) = (0, segment.data_bytes() as usize);
            while done < total {
                let bytes = (total - done).min(rest_of_page(address));
                let piece = &mut [0; PAGE_BYTES][..bytes];
                if segment.inline() {
                    piece.copy_from_slice(&inline[done..][..bytes]);
                } else {
                    self.read_local(hw, requester, segment, done as u64, piece)?;
                }
                let place = self.translate(hw, &key, address, REMOTE_WRITE);
                hw.dma_write(place.map_err(|_| PEER_REFUSES_KEY)?, piece)
                    .map_err(|_| WorkError::plain(CqeSyndrome::REMOTE_OP_ERR))?;
                done += bytes;
                address += bytes as u64;
            }
        }
        Ok(())
    }

    /// The queue pair that answers `pair`'s writes.
    fn peer_of(&self, number: u32, pair: &QueuePair) -> Result<&QueuePair, WorkError> {
        if !pair.is_reliable() {
            return Err(WorkError::MALFORMED);
        }
        let peer = (pair.connection.peer.and_then(|peer| self.queue_pairs.get(peer).ok()))
            .filter(|peer| matches!(peer.state, QpState::ReadyToReceive | QpState::ReadyToSend))
            .filter(|peer| peer.connection.peer == Some(number))
            .filter(|peer| peer.connection.receive_sequence == pair.connection.send_sequence)
            .ok_or(WorkError::plain(CqeSyndrome::TRANSPORT_RETRY_EXC_ERR))?;
        if !peer.connection.accepts_writes {
            return Err(WorkError::plain(CqeSyndrome::REMOTE_INVAL_REQ_ERR));
        }
        Ok(peer)
    }

    /// Fills `buffer` from `offset` of the memory that a data segment names.
    pub fn read_local(
        &self,
        hw: &mut Hardware,
        requester: &Requester,
        segment: &WqeDataSeg,
        offset: u64,
        mut buffer: &mut [u8],
    ) -> Result<(), WorkError> {
        let pair = self.queue_pairs.get(requester.number)?;
        let region = Region {
            key: segment.lkey(),
            address: segment.addr().checked_add(offset).ok_or(PROTECTED)?,
            bytes: buffer.len() as u64,
        };
        if region.key == RESERVED_LKEY && pair.may_use_reserved_key {
            return hw.dma_read(region.address, buffer).map_err(|_| PROTECTED);
        }
        check_fence(requester, &region)?;
        let key = self.open(hw, pair.domain, &region, LOCAL_READ)?;
        let mut address = region.address;
        while !buffer.is_empty() {
            let bytes = buffer.len().min(rest_of_page(address));
            let (piece, rest) = buffer.split_at_mut(bytes);
            let place = self.translate(hw, &key, address, LOCAL_READ)?;
            hw.dma_read(place, piece).map_err(|_| PROTECTED)?;
            address += bytes as u64;
            buffer = rest;
        }
        Ok(())
    }

    /// The key of `region`, if it allows this access from `domain`.
    fn open(
        &self,
        hw: &mut Hardware,
        domain: u32,
        region: &Region,
        rights: Rights,
    ) -> Result<Mkey, WorkError> {
        let key = self.keys.load(hw, &self.pages, region.key >> KEY_VARIANT_BITS)?;
        let context = &key.context;
        if context.free() {
            return Err(KEY_IS_FREE);
        }
        if context.pd() != domain {
            return Err(WRONG_DOMAIN_OR_FENCE);
        }
        let start = context.start_addr();
        let end = region.address.checked_add(region.bytes).ok_or(PROTECTED)?;
        let is_inside =
            context.length64() || region.address >= start && end - start <= context.len();
        let is_current = u32::from(context.mkey_7_0()) == region.key % (1 << KEY_VARIANT_BITS);
        if is_inside && is_current && (rights.key)(context) { Ok(key) } else { Err(PROTECTED) }
    }

    /// The bus address of a byte within a key's region.
    fn translate(
        &self,
        hw: &mut Hardware,
        key: &Mkey,
        address: u64,
        rights: Rights,
    ) -> Result<u64, WorkError> {
        let context = &key.context;
        if context.access_mode_1_0() == AccessMode::PA {
            return Ok(address);
        }
        if context.length64() || !list_covers_region(context) {
            return Err(PROTECTED);
        }
        let page_bytes: u64 = 1 << context.log_page_size();
        let index = address / page_bytes - context.start_addr() / page_bytes;
        let entry = self.keys.list_entry(hw, &self.pages, key, index)?;
        let page = entry.page();
        if !(rights.page)(&entry) || !page.is_multiple_of(page_bytes) {
            return Err(PROTECTED);
        }
        Ok(page + address % page_bytes)
    }
}

/// A card overlaps a request with the UMR before it, unless a fence says otherwise. Which of the
/// two gets to the key first is chance there; here the UMR always loses.
fn check_fence(requester: &Requester, region: &Region) -> Result<(), WorkError> {
    let is_racing = requester.unfenced_key == Some(region.key >> KEY_VARIANT_BITS);
    if is_racing { Err(WRONG_DOMAIN_OR_FENCE) } else { Ok(()) }
}

fn rest_of_page(address: u64) -> usize {
    PAGE_BYTES - (address % PAGE) as usize
}

/// The data segments of a request, each with the bytes that it has inline.
fn sources(mut data: &[u8]) -> Result<Vec<(&WqeDataSeg, &[u8])>, WorkError> {
    const INLINE_START: usize = wqe_data_seg::BYTE_COUNT.range().end;
    let mut sources = Vec::new();
    while !data.is_empty() {
        let (segment, _) = WqeDataSeg::ref_from_prefix(data).map_err(|_| WorkError::MALFORMED)?;
        let end = INLINE_START + if segment.inline() { segment.data_bytes() as usize } else { 0 };
        let bytes = end.next_multiple_of(WQE_SEGMENT_BYTES);
        let (source, rest) = data.split_at_checked(bytes).ok_or(WorkError::MALFORMED)?;
        sources.push((segment, &source[INLINE_START..end]));
        data = rest;
    }
    Ok(sources)
}
