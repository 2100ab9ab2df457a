//! The commands for memory keys.

use hw_defs::mlx5::{
    ACCESS_MODE_MTT, ACCESS_MODE_PA, KEY_VARIANT_BITS, MKC_ANY_QP, OCTWORD_BYTES, PAGE_BYTES,
    PAGE_SHIFT, Status, cmd_hca_cap, create_mkey_in, create_mkey_out, destroy_mkey_in, mkc, mtt,
    query_mkey_in, query_mkey_out, query_special_contexts_out,
};

use super::function::Function;
use super::key_table::{Context, Key, RESERVED_KEYS, list_bytes};
use super::pages::addresses;
use super::put;
use super::refusal::{Outcome, limit, parameter, refuse, trailing};
use crate::hardware::Hardware;

/// The key through which a privileged queue pair reads and writes by bus address.
pub(super) const RESERVED_LKEY: u64 = 7 << KEY_VARIANT_BITS;
/// By the vendor's support: more memory regions than the card allows.
const TABLE_FULL_SYNDROME: u32 = 0x1_8af6;
/// What a real ConnectX-4 Lx answered when it would create no more keys.
const FIELD_LIMIT_SYNDROME: u32 = 0x59_c8a4;
/// The longest translation list: 128 GiB of small pages.
const LONGEST_LIST: u64 = 256 << 20;
/// The low bits of a translation entry, which are no part of the address.
pub(super) const ENTRY_FLAGS: u64 = 0xff;

impl Function {
    pub fn create_mkey(&mut self, hw: &mut Hardware, input: &[u8], output: &mut [u8]) -> Outcome {
        let mut context = [0; mkc::BYTES];
        context.copy_from_slice(create_mkey_in::MEMORY_KEY_MKEY_ENTRY.bytes(input));
        let domain = mkc::PD.get(&context);
        self.domains.get(domain)?;
        let list = self.check_key(&context, input)?;

        let indexes = self.capabilities.power(cmd_hca_cap::LOG_MAX_MKEY);
        if hw.faults.mkey_limit.is_some_and(|limit| self.keys.taken >= limit) {
            return Err(limit(FIELD_LIMIT_SYNDROME, "a fault limits the keys"));
        }
        if RESERVED_KEYS + self.keys.taken >= indexes.min(create_mkey_out::MKEY_INDEX.max() + 1) {
            return Err(limit(TABLE_FULL_SYNDROME, "every index is taken"));
        }

        let key = self.keys.create(hw, &mut self.pages, context)?;
        self.domains.get_mut(domain)?.keys += 1;
        if list_bytes(&context) != 0 {
            self.fill_list(hw, &key, list, create_mkey_in::PG_ACCESS.is_set(input))?;
        }
        create_mkey_out::MKEY_INDEX.set(output, key.index);
        Ok(())
    }

    /// Checks a new key, and returns the translation entries that come with it.
    fn check_key<'a>(&self, context: &Context, input: &'a [u8]) -> Outcome<&'a [u8]> {
        parameter(mkc::QPN.get(context) == MKC_ANY_QP, "only a memory window has a queue pair")?;
        parameter(!create_mkey_in::MKEY_UMEM_VALID.is_set(input), "there is no such user memory")?;
        let (start, length) = (mkc::START_ADDR.get(context), mkc::LEN.get(context));
        let log_longest = self.capabilities.get(cmd_hca_cap::LOG_MAX_MRW_SZ);
        let fits = log_longest >= u64::BITS.into() || length <= 1 << log_longest;
        parameter(fits && start.checked_add(length).is_some(), "the region is too long")?;

        let room = mkc::TRANSLATIONS_OCTWORD_SIZE.get(context) * OCTWORD_BYTES as u64;
        let given = create_mkey_in::TRANSLATIONS_OCTWORD_ACTUAL_SIZE.get(input);
        let given = given * OCTWORD_BYTES as u64;
        parameter(given <= room, "the list is longer than the key's room for it")?;
        match (mkc::ACCESS_MODE_4_2.get(context), mkc::ACCESS_MODE_1_0.get(context)) {
            (0, ACCESS_MODE_PA) => {
                parameter(room == 0, "a key for bus addresses has no list")?;
                return Ok(&[]);
            }
            (0, ACCESS_MODE_MTT) => {}
            _ => parameter(false, "the model has no indirect keys")?,
        }
        if room > LONGEST_LIST {
            return Err(refuse(Status::LIM_ERR, "the list is too long"));
        }
        let list = trailing(input, create_mkey_in::BYTES, given)?;
        if !mkc::FREE.is_set(context) {
            parameter(list_covers_region(context), "the list does not cover the region")?;
            let within_page = ((1 << mkc::LOG_PAGE_SIZE.get(context)) - 1) & !ENTRY_FLAGS;
            let is_aligned = addresses(list).all(|entry| entry & within_page == 0);
            parameter(is_aligned, "a page of the list is not aligned to its size")?;
        }
        Ok(list)
    }

    /// Stores the entries given and clears the others. Unless the driver has asked to set access
    /// page by page, each entry given allows all that the key does.
    fn fill_list(&mut self, hw: &mut Hardware, key: &Key, list: &[u8], by_page: bool) -> Outcome {
        let room = list_bytes(&key.context) as usize;
        let mut page = [0; PAGE_BYTES];
        for offset in (0..room).step_by(PAGE_BYTES) {
            let piece = &mut page[..(room - offset).min(PAGE_BYTES)];
            let rest = list.get(offset..).unwrap_or_default();
            let (given, absent) = piece.split_at_mut(rest.len().min(piece.len()));
            given.copy_from_slice(&rest[..given.len()]);
            absent.fill(0);
            if !by_page {
                for entry in given.as_chunks_mut::<{ mtt::BYTES }>().0 {
                    mtt::RD_EN.set(entry, 1);
                    mtt::WR_EN.set(entry, 1);
                }
            }
            self.keys.write_list(hw, &mut self.pages, key, offset as u64, piece)?;
        }
        Ok(())
    }

    pub fn query_mkey(&self, hw: &mut Hardware, input: &[u8], output: &mut [u8]) -> Outcome {
        let key = self.keys.load(hw, &self.pages, query_mkey_in::MKEY_INDEX.get(input))?;
        put(query_mkey_out::MEMORY_KEY_MKEY_ENTRY, output, &key.public_context());
        let start = query_mkey_out::BSF0_KLM0_PAS_MTT0_1.range().start;
        let slots = output.get_mut(start..).unwrap_or_default().as_chunks_mut().0;
        for (index, slot) in (0..list_bytes(&key.context) / mtt::BYTES as u64).zip(slots) {
            *slot = self.keys.list_entry(hw, &self.pages, &key, index)?;
        }
        Ok(())
    }

    pub fn destroy_mkey(&mut self, hw: &mut Hardware, input: &[u8]) -> Outcome {
        let key = self.keys.load(hw, &self.pages, destroy_mkey_in::MKEY_INDEX.get(input))?;
        let domain = self.domains.get_mut(mkc::PD.get(&key.context))?;
        domain.keys = domain.keys.saturating_sub(1);
        self.keys.destroyed += 1;
        if hw.faults.mkey_leak.is_some_and(|nth| self.keys.destroyed % nth == 0) {
            self.keys.leak(&key);
        } else {
            self.keys.destroy(&mut self.pages, &key);
        }
        Ok(())
    }

    pub fn query_special_contexts(&self, output: &mut [u8]) -> Outcome {
        query_special_contexts_out::RESD_LKEY.set(output, RESERVED_LKEY);
        Ok(())
    }
}

/// Whether a key has pages of a size that the card knows, and room for all that its region spans.
pub(super) fn list_covers_region(context: &Context) -> bool {
    let shift = mkc::LOG_PAGE_SIZE.get(context);
    let into_page = mkc::START_ADDR.get(context) % (1 << shift);
    let pages = (u128::from(into_page) + u128::from(mkc::LEN.get(context))).div_ceil(1 << shift);
    let room = mkc::TRANSLATIONS_OCTWORD_SIZE.get(context) * (OCTWORD_BYTES / mtt::BYTES) as u64;
    shift >= PAGE_SHIFT.into() && pages <= room.into()
}
