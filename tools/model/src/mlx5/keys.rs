//! The commands for memory keys.

use hw_defs::mlx5::{
    AccessMode, CreateMkeyIn, CreateMkeyOut, DestroyMkeyIn, KEY_VARIANT_BITS, MKC_ANY_QP, Mkc, Mtt,
    OCTWORD_BYTES, PAGE_BYTES, PAGE_SHIFT, QueryMkeyIn, QueryMkeyOut, QuerySpecialContextsOut,
    Status, cmd_hca_cap, create_mkey_out, mtt, query_mkey_out,
};
use zerocopy::{IntoBytes, transmute};

use super::copy_what_fits;
use super::function::Function;
use super::key_table::{Mkey, RESERVED_KEYS, list_bytes};
use super::pages::addresses;
use super::refusal::{Outcome, limit, parameter, refuse, trailing};
use crate::hardware::Hardware;
use crate::integer::saturating_usize;

/// The key through which a privileged queue pair reads and writes by bus address.
pub(super) const RESERVED_LKEY: u32 = 7 << KEY_VARIANT_BITS;
/// By the vendor's support: more memory regions than the card allows.
const TABLE_FULL_SYNDROME: u32 = 0x1_8af6;
/// What a real ConnectX-4 Lx answered when it would create no more keys.
const FIELD_LIMIT_SYNDROME: u32 = 0x59_c8a4;
/// The longest translation list: 128 GiB of small pages.
const MAX_LIST_BYTES: u64 = 256 << 20;
/// The low bits of a translation entry, which are no part of the address.
const ENTRY_FLAGS: u64 = 0xff;

impl Function {
    pub fn create_mkey(
        &mut self,
        hw: &mut Hardware,
        (input, tail): (&CreateMkeyIn, &[u8]),
    ) -> Outcome<CreateMkeyOut> {
        log::trace!("model: CREATE_MKEY {}", hex::encode(input.as_bytes()));
        let context = input.mkc();
        let domain = context.pd();
        self.domains.get(domain)?;
        let list = self.check_key(input, tail)?;

        let indexes = self.capabilities.power(cmd_hca_cap::LOG_MAX_MKEY);
        if hw.faults.mkey_limit.is_some_and(|limit| self.keys.taken >= limit) {
            return Err(limit(FIELD_LIMIT_SYNDROME, "a fault limits the keys"));
        }
        if RESERVED_KEYS + self.keys.taken >= indexes.min(create_mkey_out::MKEY_INDEX.max() + 1) {
            return Err(limit(TABLE_FULL_SYNDROME, "every index is taken"));
        }

        let key = self.keys.create(hw, &mut self.pages, *context)?;
        self.domains.get_mut(domain)?.keys += 1;
        if list_bytes(context) != 0 {
            self.fill_list(hw, &key, list, input.pg_access())?;
        }
        Ok(CreateMkeyOut::new().with_mkey_index(key.index)?)
    }

    /// Checks a new key, and returns the translation entries that come with it.
    fn check_key<'a>(&self, input: &CreateMkeyIn, tail: &'a [u8]) -> Outcome<&'a [u8]> {
        let context = input.mkc();
        parameter(u64::from(context.qpn()) == MKC_ANY_QP, "only a memory window has a queue pair")?;
        parameter(!input.mkey_umem_valid(), "there is no such user memory")?;
        let (start, length) = (context.start_addr(), context.len());
        let log_max = self.capabilities.get(cmd_hca_cap::LOG_MAX_MRW_SZ);
        let fits = log_max >= u64::BITS.into() || length <= 1 << log_max;
        parameter(fits && start.checked_add(length).is_some(), "the region is too long")?;

        let room = u64::from(context.translations_octword_size()) * OCTWORD_BYTES as u64;
        let given = u64::from(input.translations_octword_actual_size()) * OCTWORD_BYTES as u64;
        parameter(given <= room, "the list is longer than the key's room for it")?;
        match (context.access_mode_4_2(), context.access_mode_1_0()) {
            (0, AccessMode::PA) => {
                parameter(room == 0, "a key for bus addresses has no list")?;
                return Ok(&[]);
            }
            (0, AccessMode::MTT) => {}
            _ => parameter(false, "the model has no indirect keys")?,
        }
        if room > MAX_LIST_BYTES {
            return Err(refuse(Status::LIM_ERR, "the list is too long"));
        }
        let list = trailing(tail, given)?;
        if !context.free() {
            parameter(list_covers_region(context), "the list does not cover the region")?;
            let within_page: u64 = ((1 << context.log_page_size()) - 1) & !ENTRY_FLAGS;
            let is_aligned = addresses(list).all(|entry| entry & within_page == 0);
            parameter(is_aligned, "a page of the list is not aligned to its size")?;
        }
        Ok(list)
    }

    /// Stores the entries given and clears the others. Unless the driver has asked to set access
    /// page by page, each entry given allows all that the key does.
    fn fill_list(&mut self, hw: &mut Hardware, key: &Mkey, list: &[u8], by_page: bool) -> Outcome {
        let room = saturating_usize(list_bytes(&key.context));
        let mut page = [0; PAGE_BYTES];
        for offset in (0..room).step_by(PAGE_BYTES) {
            let piece = &mut page[..(room - offset).min(PAGE_BYTES)];
            let rest = list.get(offset..).unwrap_or_default();
            let (given, absent) = piece.split_at_mut(rest.len().min(piece.len()));
            given.copy_from_slice(&rest[..given.len()]);
            absent.fill(0);
            if !by_page {
                for entry in given.as_chunks_mut::<{ mtt::BYTES }>().0 {
                    let given: Mtt = transmute!(*entry);
                    *entry = transmute!(given.with_rd_en(true).with_wr_en(true));
                }
            }
            self.keys.write_list(hw, &mut self.pages, key, offset as u64, piece)?;
        }
        Ok(())
    }

    pub fn query_mkey(&self, hw: &mut Hardware, input: &QueryMkeyIn, output: &mut [u8]) -> Outcome {
        let key = self.keys.load(hw, &self.pages, input.mkey_index())?;
        copy_what_fits(output, QueryMkeyOut::new().with_mkc(key.public_context()).as_bytes());
        let start = query_mkey_out::BSF0_KLM0_PAS_MTT0_1.range().start;
        let slots = output.get_mut(start..).unwrap_or_default().as_chunks_mut::<{ mtt::BYTES }>().0;
        for (index, slot) in (0..list_bytes(&key.context) / mtt::BYTES as u64).zip(slots) {
            *slot = transmute!(self.keys.list_entry(hw, &self.pages, &key, index)?);
        }
        Ok(())
    }

    pub fn destroy_mkey(&mut self, hw: &mut Hardware, input: &DestroyMkeyIn) -> Outcome {
        let key = self.keys.load(hw, &self.pages, input.mkey_index())?;
        let domain = self.domains.get_mut(key.context.pd())?;
        domain.keys = domain.keys.saturating_sub(1);
        self.keys.destroyed += 1;
        if hw.faults.mkey_leak.is_some_and(|nth| self.keys.destroyed % nth == 0) {
            self.keys.leak(&key);
        } else {
            self.keys.destroy(&mut self.pages, &key);
        }
        Ok(())
    }
}

pub(super) fn special_contexts() -> QuerySpecialContextsOut {
    QuerySpecialContextsOut::new().with_resd_lkey(RESERVED_LKEY)
}

/// Whether a key has pages of a size that the card knows, and room for all that its region spans.
pub(super) fn list_covers_region(context: &Mkc) -> bool {
    let shift = context.log_page_size();
    let into_page = context.start_addr() % (1 << shift);
    let pages = (u128::from(into_page) + u128::from(context.len())).div_ceil(1 << shift);
    let room = u64::from(context.translations_octword_size()) * (OCTWORD_BYTES / mtt::BYTES) as u64;
    u32::from(shift) >= PAGE_SHIFT && pages <= room.into()
}
