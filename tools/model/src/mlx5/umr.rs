//! Registration and invalidation of keys by work request.

use hw_defs::Field;
use hw_defs::mlx5::{
    AccessMode, CqeSyndrome, KEY_VARIANT_BITS, Mkc, OCTWORD_BYTES, UmrWqe, WQE_BLOCK_BYTES,
    WqeDataSeg, WqeUmrCtrlSeg, cmd_hca_cap, mkc, mkey_mask,
};
use zerocopy::{FromBytes, IntoBytes};

use super::function::Function;
use super::key_table::{Mkey, list_bytes};
use super::work::{Requester, WorkError};
use crate::hardware::Hardware;

/// By the vendor's decode: the UMR has more translation entries than the key holds.
const LIST_TOO_LONG: WorkError = WorkError::new(CqeSyndrome::MW_BIND_ERR, 0x78, 0x0f);
/// What a real ConnectX-4 gave now and then, for a cause that is not public.
const FIELD_FAILURE: WorkError = WorkError::new(CqeSyndrome::MW_BIND_ERR, 0x78, 0x08);

/// The part of a key that each bit of the mask changes.
const PARTS: [(u64, Field); 14] = [
    (mkey_mask::LEN, mkc::LEN),
    (mkey_mask::PAGE_SIZE, mkc::LOG_PAGE_SIZE),
    (mkey_mask::START_ADDR, mkc::START_ADDR),
    (mkey_mask::PD, mkc::PD),
    (mkey_mask::EN_RINVAL, mkc::EN_RINVAL),
    (mkey_mask::KEY, mkc::MKEY_7_0),
    (mkey_mask::QPN, mkc::QPN),
    (mkey_mask::LR, mkc::LR),
    (mkey_mask::LW, mkc::LW),
    (mkey_mask::RR, mkc::RR),
    (mkey_mask::RW, mkc::RW),
    (mkey_mask::A, mkc::A),
    (mkey_mask::SMALL_FENCE, mkc::SMALL_FENCE_ON_RDMA_READ_RESPONSE),
    (mkey_mask::FREE, mkc::FREE),
];

impl Function {
    /// Changes the key that `request` names, and returns its index.
    pub fn umr(
        &mut self,
        hw: &mut Hardware,
        requester: &Requester,
        request: &[u8],
    ) -> Result<u32, WorkError> {
        self.umr_count += 1;
        if hw.faults.umr_error.is_some_and(|nth| nth.get() == self.umr_count) {
            return Err(FIELD_FAILURE);
        }
        let (UmrWqe { ctrl, umr_ctrl: control, mkc: wanted }, list) =
            UmrWqe::ref_from_prefix(request).map_err(|_| WorkError::MALFORMED)?;
        let mut key = self
            .keys
            .load(hw, &self.pages, ctrl.imm() >> KEY_VARIANT_BITS)
            .map_err(|_| refused("no such key"))?;
        self.check_umr(requester, &key, control, wanted)?;
        self.update_list(hw, requester, &key, control, list)?;

        let mask = control.mkey_mask();
        if mask & mkey_mask::PD != 0 {
            self.domains.get_mut(wanted.pd())?.keys += 1;
            let former = self.domains.get_mut(key.context.pd())?;
            former.keys = former.keys.saturating_sub(1);
        }
        for (_, part) in PARTS.iter().filter(|(bit, _)| mask & bit != 0) {
            part.set(key.context.as_mut_bytes(), part.get(wanted.as_bytes()));
        }
        self.keys.store(hw, &mut self.pages, &mut key)?;
        Ok(key.index)
    }

    fn check_umr(
        &self,
        requester: &Requester,
        key: &Mkey,
        control: &WqeUmrCtrlSeg,
        wanted: &Mkc,
    ) -> Result<(), WorkError> {
        let pair = self.queue_pairs.get(requester.number)?;
        let mask = control.mkey_mask();
        let changes = |bit| mask & bit != 0;
        let forbids = |capability| self.capabilities.has(capability);
        let is_free = key.context.free();
        let faults = [
            (!pair.may_register, "the queue pair may not register"),
            (!key.context.umr_en(), "the key is closed to work requests"),
            // Linux's own queue pair for registration changes the keys of every domain.
            (pair.is_reliable() && pair.domain != key.context.pd(), "the key is of another domain"),
            (control.check_not_free() && !is_free, "the key is not free"),
            (control.check_free() && is_free, "the key is free"),
            (changes(mkey_mask::PD) && self.domains.get(wanted.pd()).is_err(), "no such domain"),
            (
                changes(mkey_mask::PAGE_SIZE)
                    && forbids(cmd_hca_cap::UMR_MODIFY_ENTITY_SIZE_DISABLED),
                "the page size cannot be changed",
            ),
            (
                changes(mkey_mask::A) && forbids(cmd_hca_cap::UMR_MODIFY_ATOMIC_DISABLED),
                "atomic access cannot be changed",
            ),
        ];
        faults.iter().find(|(applies, _)| *applies).map_or(Ok(()), |(_, why)| Err(refused(why)))
    }

    /// Stores the translation entries that a UMR holds or points to.
    fn update_list(
        &mut self,
        hw: &mut Hardware,
        requester: &Requester,
        key: &Mkey,
        control: &WqeUmrCtrlSeg,
        source: &[u8],
    ) -> Result<(), WorkError> {
        let bytes = usize::from(control.xlt_octowords()) * OCTWORD_BYTES;
        if bytes == 0 {
            return Ok(());
        }
        let octwords =
            u64::from(control.xlt_offset_47_16()) << u16::BITS | u64::from(control.xlt_offset());
        let offset = u64::from(control.offset_enabled()) * octwords * OCTWORD_BYTES as u64;
        let is_in_blocks = (offset | bytes as u64).is_multiple_of(WQE_BLOCK_BYTES as u64);
        if !is_in_blocks || key.context.access_mode_1_0() != AccessMode::MTT {
            return Err(refused("the list is not in whole blocks, or the key takes none"));
        }
        if offset + bytes as u64 > list_bytes(&key.context) {
            return Err(LIST_TOO_LONG);
        }
        let mut fetched = Vec::new();
        let list = if control.inline() {
            source
        } else {
            let (segment, _) =
                WqeDataSeg::ref_from_prefix(source).map_err(|_| WorkError::MALFORMED)?;
            fetched.resize(bytes.min(segment.byte_count() as usize), 0);
            self.read_local(hw, requester, segment, 0, &mut fetched)?;
            &fetched
        };
        let list = list.get(..bytes).ok_or(WorkError::MALFORMED)?;
        Ok(self.keys.write_list(hw, &mut self.pages, key, offset, list)?)
    }
}

fn refused(reason: &str) -> WorkError {
    log::debug!("firmware refuses UMR: {reason}");
    WorkError::plain(CqeSyndrome::MW_BIND_ERR)
}
