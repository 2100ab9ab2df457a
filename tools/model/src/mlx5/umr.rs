//! Registration and invalidation of keys by work request.

use hw_defs::Field;
use hw_defs::mlx5::{
    ACCESS_MODE_MTT, CqeSyndrome, KEY_VARIANT_BITS, OCTWORD_BYTES, UMR_CHECK_FREE,
    UMR_CHECK_NOT_FREE, UMR_INLINE, UMR_OFFSET_ENABLED, WQE_BLOCK_BYTES, cmd_hca_cap, mkc,
    mkey_mask, wqe_data_seg, wqe_umr_ctrl_seg,
};

use super::function::Function;
use super::key_table::{Key, list_bytes};
use super::work::{Requester, WorkError};
use crate::hardware::Hardware;

const REFUSED: WorkError = WorkError::plain(CqeSyndrome::MW_BIND_ERR);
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
    /// Changes the key `name` as `body` says, and returns its index.
    pub fn umr(
        &mut self,
        hw: &mut Hardware,
        requester: &Requester,
        name: u64,
        body: &[u8],
    ) -> Result<u64, WorkError> {
        self.umr_count += 1;
        if hw.faults.umr_error.is_some_and(|nth| nth.get() == self.umr_count) {
            return Err(FIELD_FAILURE);
        }
        let (control, rest) =
            body.split_at_checked(wqe_umr_ctrl_seg::BYTES).ok_or(WorkError::MALFORMED)?;
        let (wanted, list) = rest.split_at_checked(mkc::BYTES).ok_or(WorkError::MALFORMED)?;
        let mut key =
            self.keys.load(hw, &self.pages, name >> KEY_VARIANT_BITS).map_err(|_| REFUSED)?;
        self.check_umr(requester, &key, control, wanted)?;
        self.update_list(hw, requester, &key, control, list)?;

        let mask = wqe_umr_ctrl_seg::MKEY_MASK.get(control);
        if mask & mkey_mask::PD != 0 {
            self.domains.get_mut(mkc::PD.get(wanted))?.keys += 1;
            let former = self.domains.get_mut(mkc::PD.get(&key.context))?;
            former.keys = former.keys.saturating_sub(1);
        }
        for (_, part) in PARTS.iter().filter(|(bit, _)| mask & bit != 0) {
            part.set(&mut key.context, part.get(wanted));
        }
        self.keys.store(hw, &mut self.pages, &mut key)?;
        Ok(key.index)
    }

    fn check_umr(
        &self,
        requester: &Requester,
        key: &Key,
        control: &[u8],
        wanted: &[u8],
    ) -> Result<(), WorkError> {
        let pair = self.queue_pairs.get(requester.number)?;
        let mask = wqe_umr_ctrl_seg::MKEY_MASK.get(control);
        let changes = |bit| mask & bit != 0;
        let forbids = |capability| self.capabilities.has(capability);
        let is_free = mkc::FREE.is_set(&key.context);
        let faults = [
            !pair.may_register,
            !mkc::UMR_EN.is_set(&key.context),
            // Linux's own queue pair for registration changes the keys of every domain.
            pair.is_reliable && pair.domain != mkc::PD.get(&key.context),
            UMR_CHECK_NOT_FREE.is_set(control) && !is_free,
            UMR_CHECK_FREE.is_set(control) && is_free,
            changes(mkey_mask::PD) && self.domains.get(mkc::PD.get(wanted)).is_err(),
            changes(mkey_mask::PAGE_SIZE) && forbids(cmd_hca_cap::UMR_MODIFY_ENTITY_SIZE_DISABLED),
            changes(mkey_mask::A) && forbids(cmd_hca_cap::UMR_MODIFY_ATOMIC_DISABLED),
        ];
        if faults.contains(&true) { Err(REFUSED) } else { Ok(()) }
    }

    /// Stores the translation entries that a UMR holds or points to.
    fn update_list(
        &mut self,
        hw: &mut Hardware,
        requester: &Requester,
        key: &Key,
        control: &[u8],
        source: &[u8],
    ) -> Result<(), WorkError> {
        use wqe_umr_ctrl_seg::{XLT_OCTOWORDS, XLT_OFFSET, XLT_OFFSET_47_16};
        let bytes = XLT_OCTOWORDS.get(control) as usize * OCTWORD_BYTES;
        if bytes == 0 {
            return Ok(());
        }
        let octwords = XLT_OFFSET_47_16.get(control) << XLT_OFFSET.width | XLT_OFFSET.get(control);
        let offset =
            u64::from(UMR_OFFSET_ENABLED.is_set(control)) * octwords * OCTWORD_BYTES as u64;
        let is_in_blocks = (offset | bytes as u64).is_multiple_of(WQE_BLOCK_BYTES as u64);
        if !is_in_blocks || mkc::ACCESS_MODE_1_0.get(&key.context) != ACCESS_MODE_MTT {
            return Err(REFUSED);
        }
        if offset + bytes as u64 > list_bytes(&key.context) {
            return Err(LIST_TOO_LONG);
        }
        let mut fetched = Vec::new();
        let list = if UMR_INLINE.is_set(control) {
            source
        } else {
            let segment = source.get(..wqe_data_seg::BYTES).ok_or(WorkError::MALFORMED)?;
            fetched.resize(bytes.min(wqe_data_seg::BYTE_COUNT.get(segment) as usize), 0);
            self.read_local(hw, requester, segment, 0, &mut fetched)?;
            &fetched
        };
        let list = list.get(..bytes).ok_or(WorkError::MALFORMED)?;
        Ok(self.keys.write_list(hw, &mut self.pages, key, offset, list)?)
    }
}
