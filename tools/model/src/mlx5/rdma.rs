//! Reading and writing host memory through keys.

use hw_defs::Field;
use hw_defs::mlx5::{
    ACCESS_MODE_PA, CqeSyndrome, KEY_VARIANT_BITS, PAGE_BYTES, WQE_DATA_BYTES, WQE_DATA_IS_INLINE,
    WQE_SEGMENT_BYTES, mkc, mtt, wqe_data_seg, wqe_raddr_seg,
};

use super::function::Function;
use super::key_table::Key;
use super::keys::{ENTRY_FLAGS, RESERVED_LKEY, list_covers_region};
use super::pages::PAGE;
use super::queue_pairs::{QueuePair, State};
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
    key: Field,
    page: Field,
}

const LOCAL_READ: Rights = Rights { key: mkc::LR, page: mtt::RD_EN };
const REMOTE_WRITE: Rights = Rights { key: mkc::RW, page: mtt::WR_EN };

/// A stretch of memory as a work request names it.
struct Region {
    key: u64,
    address: u64,
    bytes: u64,
}

impl Function {
    /// Copies a request's data to where its remote key points, on this same card.
    pub fn rdma_write(
        &self,
        hw: &mut Hardware,
        requester: &Requester,
        body: &[u8],
    ) -> Result<(), WorkError> {
        let (target, data) =
            body.split_at_checked(wqe_raddr_seg::BYTES).ok_or(WorkError::MALFORMED)?;
        let sources = sources(data)?;
        let pair = self.queue_pairs.get(requester.number)?;
        let peer = self.peer_of(requester.number, pair)?;
        let region = Region {
            key: wqe_raddr_seg::RKEY.get(target),
            address: wqe_raddr_seg::RADDR.get(target),
            bytes: sources.iter().map(|source| WQE_DATA_BYTES.get(source)).sum(),
        };
        if region.bytes > pair.connection.longest_message {
            return Err(WorkError::plain(CqeSyndrome::LOCAL_LENGTH_ERR));
        }
        if region.bytes == 0 {
            return Ok(());
        }
        check_fence(requester, &region)?;
        let key =
            self.open(hw, peer.domain, &region, REMOTE_WRITE).map_err(|_| PEER_REFUSES_KEY)?;

        let mut address = region.address;
        for source in sources {
            let mut done = 0;
            while done < WQE_DATA_BYTES.get(source) {
                let bytes = (WQE_DATA_BYTES.get(source) - done).min(PAGE - address % PAGE);
                let piece = &mut [0; PAGE_BYTES][..bytes as usize];
                if WQE_DATA_IS_INLINE.is_set(source) {
                    piece
                        .copy_from_slice(&source[INLINE_START + done as usize..][..bytes as usize]);
                } else {
                    self.read_local(hw, requester, source, done, piece)?;
                }
                let place = self.translate(hw, &key, address, REMOTE_WRITE);
                hw.dma_write(place.map_err(|_| PEER_REFUSES_KEY)?, piece)
                    .map_err(|_| WorkError::plain(CqeSyndrome::REMOTE_OP_ERR))?;
                done += bytes;
                address += bytes;
            }
        }
        Ok(())
    }

    /// The queue pair that answers `pair`'s writes.
    fn peer_of(&self, number: u64, pair: &QueuePair) -> Result<&QueuePair, WorkError> {
        if !pair.is_reliable {
            return Err(WorkError::MALFORMED);
        }
        let peer = (pair.connection.peer.and_then(|peer| self.queue_pairs.get(peer).ok()))
            .filter(|peer| matches!(peer.state, State::ReadyToReceive | State::ReadyToSend))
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
        segment: &[u8],
        offset: u64,
        mut buffer: &mut [u8],
    ) -> Result<(), WorkError> {
        let pair = self.queue_pairs.get(requester.number)?;
        let region = Region {
            key: wqe_data_seg::LKEY.get(segment),
            address: wqe_data_seg::ADDR.get(segment).checked_add(offset).ok_or(PROTECTED)?,
            bytes: buffer.len() as u64,
        };
        if region.key == RESERVED_LKEY && pair.may_use_reserved_key {
            return hw.dma_read(region.address, buffer).map_err(|_| PROTECTED);
        }
        check_fence(requester, &region)?;
        let key = self.open(hw, pair.domain, &region, LOCAL_READ)?;
        let mut address = region.address;
        while !buffer.is_empty() {
            let bytes = buffer.len().min((PAGE - address % PAGE) as usize);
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
        domain: u64,
        region: &Region,
        rights: Rights,
    ) -> Result<Key, WorkError> {
        let key = self.keys.load(hw, &self.pages, region.key >> KEY_VARIANT_BITS)?;
        let context = &key.context;
        if mkc::FREE.is_set(context) {
            return Err(KEY_IS_FREE);
        }
        if mkc::PD.get(context) != domain {
            return Err(WRONG_DOMAIN_OR_FENCE);
        }
        let start = mkc::START_ADDR.get(context);
        let end = region.address.checked_add(region.bytes).ok_or(PROTECTED)?;
        let is_inside = mkc::LENGTH64.is_set(context)
            || region.address >= start && end - start <= mkc::LEN.get(context);
        let is_current = mkc::MKEY_7_0.get(context) == region.key % (1 << KEY_VARIANT_BITS);
        if is_inside && is_current && rights.key.is_set(context) { Ok(key) } else { Err(PROTECTED) }
    }

    /// The bus address of a byte within a key's region.
    fn translate(
        &self,
        hw: &mut Hardware,
        key: &Key,
        address: u64,
        rights: Rights,
    ) -> Result<u64, WorkError> {
        let context = &key.context;
        if mkc::ACCESS_MODE_1_0.get(context) == ACCESS_MODE_PA {
            return Ok(address);
        }
        if mkc::LENGTH64.is_set(context) || !list_covers_region(context) {
            return Err(PROTECTED);
        }
        let page_bytes = 1 << mkc::LOG_PAGE_SIZE.get(context);
        let index = address / page_bytes - mkc::START_ADDR.get(context) / page_bytes;
        let entry = self.keys.list_entry(hw, &self.pages, key, index)?;
        let page = u64::from_be_bytes(entry) & !ENTRY_FLAGS;
        if !rights.page.is_set(&entry) || !page.is_multiple_of(page_bytes) {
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

/// Where the bytes of an inline segment begin.
const INLINE_START: usize = wqe_data_seg::BYTE_COUNT.range().end;

/// The data segments of a request, an inline one with its bytes.
fn sources(mut data: &[u8]) -> Result<Vec<&[u8]>, WorkError> {
    let mut sources = Vec::new();
    while !data.is_empty() {
        let inline = u64::from(WQE_DATA_IS_INLINE.is_set(data)) * WQE_DATA_BYTES.get(data);
        let bytes = (INLINE_START + inline as usize).next_multiple_of(WQE_SEGMENT_BYTES);
        let (source, rest) = data.split_at_checked(bytes).ok_or(WorkError::MALFORMED)?;
        sources.push(source);
        data = rest;
    }
    Ok(sources)
}
