//! The work requests of fast registration, as Linux's `wr.c` builds them.

use hw_defs::mlx5::{
    self as defs, AccessMode, FenceMode, Mkc, Mtt, RdmaWqe, UmrWqe, WQE_BLOCK_BYTES,
    WQE_SEGMENT_BYTES, WqeCtrlSeg, WqeDataSeg, WqeOpcode, WqeRaddrSeg, WqeUmrCtrlSeg, mkey_mask,
};
use hw_defs::{Overflow, Structure};
use zerocopy::{Immutable, IntoBytes};

use super::mkc::mkey_variant;
use crate::driver::Result;

/// An inline list is padded to a whole block.
pub(super) const LIST_PAGES: usize = WQE_BLOCK_BYTES / size_of::<Mtt>();
pub(super) const MAX_WQE_BYTES: usize = size_of::<RegisterWqe>();

#[derive(IntoBytes, Immutable)]
#[repr(C)]
struct RegisterWqe {
    umr: UmrWqe,
    list: [Mtt; LIST_PAGES],
}

#[derive(IntoBytes, Immutable)]
#[repr(C)]
struct WriteWqe {
    rdma: RdmaWqe,
    data: WqeDataSeg,
}

/// Memory as a request names it.
#[derive(Clone, Copy)]
pub(super) struct KeyedAddress {
    pub(super) key: u32,
    pub(super) address: u64,
}

pub(super) struct WorkRequest {
    bytes: [u8; MAX_WQE_BYTES],
    length: usize,
}

impl WorkRequest {
    /// Every request asks for a completion, so that a failure names its own.
    fn new<W: IntoBytes + Immutable>(opcode: WqeOpcode, wqe: &W) -> Result<Self> {
        const { assert!(size_of::<W>() <= MAX_WQE_BYTES) };
        let mut request = Self { bytes: [0; _], length: size_of::<W>() };
        request.bytes[..size_of::<W>()].copy_from_slice(wqe.as_bytes());
        let ctrl = request.ctrl().with_opcode(opcode).with_signaled(true);
        request.set_ctrl(ctrl.with_ds(size_of::<W>() / WQE_SEGMENT_BYTES)?);
        Ok(request)
    }

    pub(super) fn ctrl(&self) -> WqeCtrlSeg {
        WqeCtrlSeg::copied_from(&self.bytes)
    }

    fn set_ctrl(&mut self, ctrl: WqeCtrlSeg) {
        self.bytes[..size_of::<WqeCtrlSeg>()].copy_from_slice(ctrl.as_bytes());
    }

    /// Makes a free key cover `pages`, from `start` on.
    pub(super) fn register<const PAGES: usize>(
        start: KeyedAddress,
        pages: [u64; PAGES],
    ) -> Result<Self> {
        const { assert!(PAGES <= LIST_PAGES) };
        const CHANGES: u64 = mkey_mask::LEN
            | mkey_mask::PAGE_SIZE
            | mkey_mask::START_ADDR
            | mkey_mask::EN_RINVAL
            | mkey_mask::KEY
            | mkey_mask::LR
            | mkey_mask::LW
            | mkey_mask::RR
            | mkey_mask::RW
            | mkey_mask::SMALL_FENCE
            | mkey_mask::FREE;
        let octwords: u16 = Overflow::fit("xlt_octowords", WQE_BLOCK_BYTES / defs::OCTWORD_BYTES)?;
        let umr = UmrWqe {
            ctrl: WqeCtrlSeg::new().with_imm(start.key),
            umr_ctrl: WqeUmrCtrlSeg::new()
                .with_inline(true)
                .with_check_not_free(true)
                .with_xlt_octowords(octwords)
                .with_mkey_mask(CHANGES),
            mkc: Mkc::new()
                .with_umr_en(true)
                .with_rw(true)
                .with_lw(true)
                .with_lr(true)
                .with_access_mode_1_0(AccessMode::MTT)?
                .with_qpn(defs::MKC_ANY_QP)?
                .with_mkey_7_0(mkey_variant(start.key))
                .with_en_rinval(true)
                .with_start_addr(start.address)
                .with_len((PAGES * defs::PAGE_BYTES) as u64)
                .with_translations_octword_size(octwords.into())
                .with_log_page_size(defs::PAGE_SHIFT)?,
        };
        let mut list = [Mtt::new(); LIST_PAGES];
        for (entry, page) in list.iter_mut().zip(pages) {
            *entry = Mtt::of_page(page).with_rd_en(true).with_wr_en(true);
        }
        Self::new(WqeOpcode::UMR, &RegisterWqe { umr, list })
    }

    pub(super) fn invalidate(key: u32) -> Result<Self> {
        let umr = UmrWqe {
            ctrl: WqeCtrlSeg::new().with_imm(key),
            umr_ctrl: WqeUmrCtrlSeg::new().with_inline(true).with_mkey_mask(mkey_mask::FREE),
            mkc: Mkc::new().with_free(true),
        };
        Self::new(WqeOpcode::UMR, &umr)
    }

    pub(super) fn write(source: KeyedAddress, target: KeyedAddress, bytes: usize) -> Result<Self> {
        let raddr = WqeRaddrSeg::new().with_raddr(target.address).with_rkey(target.key);
        let data = WqeDataSeg::new().with_lkey(source.key).with_addr(source.address);
        let rdma = RdmaWqe { raddr, ..RdmaWqe::default() };
        Self::new(WqeOpcode::RDMA_WRITE, &WriteWqe { rdma, data: data.with_data_bytes(bytes)? })
    }

    /// A write of no bytes, for which the responder looks at no key.
    pub(super) fn empty_write() -> Result<Self> {
        Self::new(WqeOpcode::RDMA_WRITE, &RdmaWqe::default())
    }

    /// Fills in its place and its fence, and gives its blocks.
    pub(super) fn address(&mut self, qpn: u32, index: u16, fence: FenceMode) -> Result<&[u8]> {
        self.set_ctrl(self.ctrl().with_qpn(qpn)?.with_wqe_index(index).with_fence(fence)?);
        Ok(&self.bytes[..self.length.next_multiple_of(WQE_BLOCK_BYTES)])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn words(blocks: Result<&[u8]>) -> Vec<u32> {
        blocks.unwrap().as_chunks().0.iter().copied().map(u32::from_be_bytes).collect()
    }

    /// The words are worked out from `set_reg_wr` and the structures of `qp.h` and `device.h`.
    #[test]
    fn a_registration_is_what_linux_posts() {
        let start = KeyedAddress { key: 0x12_3456, address: 0x7000_0000 };
        let mut request = WorkRequest::register(start, [0xa000, 0x1_0000_b000]).unwrap();
        let words = words(request.address(0xcd, 0x240, FenceMode::STRONG_ORDERING));
        assert_eq!(words.len(), 48);
        assert_eq!(words[..4], [0x0002_4025, 0x0000_cd0c, 0x68, 0x12_3456]);
        assert_eq!(words[4..8], [0xa000_0000, 0x0004_0000, 0, 0x209e_2143]);
        assert_eq!(words[16..24], [0xad00, 0xffff_ff56, 0, 0x0100_0000, 0, 0x7000_0000, 0, 8192]);
        assert_eq!(words[29..31], [4, 12]);
        assert_eq!(words[32..37], [0, 0xa003, 1, 0xb003, 0]);
    }

    /// `mlx5_ib_post_send` adds no data segment for a length of zero.
    #[test]
    fn an_empty_write_has_two_segments() {
        let words = words(WorkRequest::empty_write().unwrap().address(0xcd, 0, FenceMode::NONE));
        assert_eq!((&words[..3], &words[3..]), (&[8, 0xcd02, 8][..], &[0; 13][..]));
    }

    /// From `set_linv_wr`.
    #[test]
    fn an_invalidation_changes_only_the_free_bit() {
        let words =
            words(WorkRequest::invalidate(0x12_3456).unwrap().address(0xcd, 3, FenceMode::NONE));
        let set: Vec<_> =
            words.iter().copied().enumerate().filter(|&(_, word)| word != 0).collect();
        let expected = [
            (0, 0x325),
            (1, 0xcd08),
            (2, 8),
            (3, 0x12_3456),
            (4, 1 << 31),
            (7, 1 << 29),
            (16, 1 << 30),
        ];
        assert_eq!((words.len(), &set[..]), (32, &expected[..]));
    }
}
