//! MKeys, made and destroyed in every slot at once.

use std::time::{Duration, Instant};

use hw_defs::Structure;
use hw_defs::mlx5::{
    self as defs, CreateMkeyIn, CreateMkeyOut, DestroyMkeyIn, DestroyMkeyOut, MAILBOX_ALIGN,
    Opcode, PAGE_BYTES, QueryMkeyIn, create_mkey_in,
};
use zerocopy::IntoBytes;

use super::capabilities::Capabilities;
use super::commands::{Commands, bad_reply};
use super::firmware::Firmware;
use super::mailbox::mailboxes_for;
use super::mkc::{
    MAX_LISTED_BYTES, difference, direct_key, estimated_bytes, free_key, listed_key,
    listed_key_bytes, mkey_of, mkey_to_index, mkey_variant,
};
use super::queue::{each_slot, inline_part};
use crate::base::units::{from_log, to_usize};
use crate::driver::{Completion, KeyDone, KeyKind, KeyOutcome, KeyPlan, KeyShape, KeyWork, Result};
use crate::observation::{Mlx5Absurdity, Mlx5Limitation, Mlx5Outcome};

/// The one byte of CREATE_MKEY that differs from key to key.
const VARIANT_POSITION: usize =
    create_mkey_in::MEMORY_KEY_MKEY_ENTRY.at(defs::mkc::MKEY_7_0).range().start;
const PAGE: u64 = PAGE_BYTES as u64;
/// The smallest keys of the kernel's cache have room for this many pages.
const MIN_CACHE_PAGES: u64 = 4;
/// A card that allows only smaller keys than this misreports its limit.
const MIN_CREDIBLE_KEY_BYTES: u64 = 1 << 30;
/// Long lists may take this part of the memory that is left; firmware needs the rest for the keys.
const MAILBOX_SHARE: u64 = 4;
/// How often commands in flight are held against their deadlines while others keep completing.
const REVIEW_INTERVAL: Duration = Duration::from_millis(10);

pub(super) struct Mkeys {
    /// The input of CREATE_MKEY, but for the variant.
    creation: Vec<u8>,
    /// The slots whose mailboxes can take it.
    slots: u32,
    outstanding: u32,
    /// The low byte of the key that each slot is making. It varies, so that a stale key is wrong.
    variants: [u8; defs::MAX_COMMANDS],
    next_variant: u8,
    live: u64,
    reviewed: Instant,
}

impl Mkeys {
    pub(super) fn prepare(
        firmware: &mut Firmware,
        capabilities: &Capabilities,
        pd: u32,
        shape: KeyShape,
        gives_the_pages: bool,
    ) -> Result<(Self, KeyPlan)> {
        check_size(capabilities, shape.bytes.unwrap_or(0))?;
        let mut slots = firmware.queue.free();
        let creation = match (shape.kind, shape.bytes.filter(|&bytes| bytes > 0)) {
            (KeyKind::Plain, None) => direct_key(pd)?.as_bytes().to_vec(),
            (KeyKind::Plain, Some(bytes)) => {
                // The mailboxes come first: their budget bounds the copy that is kept here.
                slots = reserve_mailboxes(firmware, listed_key_bytes(bytes))?;
                let page = firmware.device.dma_alloc("page behind the keys", PAGE_BYTES, PAGE)?;
                listed_key(pd, bytes, page.iova())?
            }
            (KeyKind::Cache, bytes) => {
                let pages = bytes.unwrap_or(0).div_ceil(PAGE).max(MIN_CACHE_PAGES);
                // Each entry of the kernel's cache has room for twice as many as the one before.
                free_key(pd, pages.next_power_of_two().min(MAX_LISTED_BYTES / PAGE))?
                    .as_bytes()
                    .to_vec()
            }
        };
        firmware.queue.forget_staged();
        let plan = KeyPlan {
            advertised: capabilities.advertised_keys(),
            depth: slots.count_ones().max(1) as usize,
            index_of: mkey_to_index,
            unseen_bytes_per_key: (!gives_the_pages)
                .then(|| estimated_bytes(CreateMkeyIn::copied_from(&creation).mkc())),
        };
        let keys = Self {
            creation,
            slots,
            outstanding: 0,
            variants: [0; _],
            next_variant: 0,
            live: 0,
            reviewed: Instant::now(),
        };
        Ok((keys, plan))
    }

    pub(super) fn live(&self) -> u64 {
        self.live
    }

    pub(super) fn has_outstanding_work(&self) -> bool {
        self.outstanding != 0
    }

    #[inline]
    pub(super) fn submit(&mut self, firmware: &mut Firmware, work: KeyWork) -> Result<()> {
        let queue = &mut firmware.queue;
        let slot =
            each_slot(queue.free() & self.slots).next().map_or_else(|| queue.first_free(), Ok)?;
        match work {
            KeyWork::Create => {
                self.next_variant = self.next_variant.wrapping_add(1);
                self.variants[slot] = self.next_variant;
                queue.stage_for_reuse(slot, &self.creation, VARIANT_POSITION, self.next_variant)?;
                queue.post_staged(
                    slot,
                    inline_part(&self.creation),
                    self.creation.len(),
                    size_of::<CreateMkeyOut>(),
                )?;
            }
            KeyWork::Destroy(key) => {
                let input = DestroyMkeyIn::new().with_mkey_index(mkey_to_index(key))?;
                queue.post(slot, input.as_bytes(), size_of::<DestroyMkeyOut>())?;
            }
        }
        self.outstanding |= 1 << slot;
        Ok(())
    }

    pub(super) fn reap(&mut self, firmware: &mut Firmware, done: &mut Vec<KeyDone>) -> Result<()> {
        if self.outstanding == 0 {
            return Ok(());
        }
        self.reap_some(firmware, done).inspect_err(|_| self.give_up(firmware, done))
    }

    fn reap_some(&mut self, firmware: &mut Firmware, done: &mut Vec<KeyDone>) -> Result<()> {
        firmware.start(self.outstanding)?;
        let completed = firmware.await_any(self.outstanding, firmware.completion)?;
        let now = Instant::now();
        self.collect(firmware, completed, now, done)?;
        if now.duration_since(self.reviewed) < REVIEW_INTERVAL {
            return Ok(());
        }
        self.reviewed = now;
        // Time that this process spent elsewhere is not the card's, so they get a last look.
        let overdue = firmware.overdue(self.outstanding, now);
        match overdue & !firmware.queue.completed(overdue)? {
            0 => Ok(()),
            hung => Err(firmware.time_out(hung, firmware.completion)),
        }
    }

    #[inline]
    fn collect(
        &mut self,
        firmware: &mut Firmware,
        completed: u32,
        now: Instant,
        done: &mut Vec<KeyDone>,
    ) -> Result<()> {
        for slot in each_slot(completed) {
            self.outstanding &= !(1 << slot);
            let reply = firmware.queue.finish(slot)?;
            let outcome = match (firmware.queue.opcode(slot) == Opcode::CREATE_MKEY, reply.failure)
            {
                (true, None) => {
                    self.live += 1;
                    let index = CreateMkeyOut::copied_from(&reply.output).mkey_index();
                    KeyOutcome::Created(mkey_of(index, self.variants[slot]))
                }
                (true, Some(failure)) => KeyOutcome::NotCreated(
                    firmware.pages.blame(failure, firmware.queue.rung_at(slot))?,
                ),
                (false, None) => {
                    self.live = self.live.saturating_sub(1);
                    KeyOutcome::Destroyed
                }
                (false, Some(failure)) => KeyOutcome::NotDestroyed(failure),
            };
            done.push(KeyDone { outcome, latency: firmware.queue.latency(slot, now) });
        }
        Ok(())
    }

    /// Takes in what has completed, announced or not, and abandons the rest.
    #[cold]
    fn give_up(&mut self, firmware: &mut Firmware, done: &mut Vec<KeyDone>) {
        firmware.completion = Completion::Poll;
        for slot in each_slot(firmware.queue.completed_unwatched(self.outstanding).unwrap_or(0)) {
            if let Err(error) = self.collect(firmware, 1 << slot, Instant::now(), done) {
                log::debug!("slot {slot} failed as well: {error:?}");
            }
        }
        firmware.queue.abandon(std::mem::take(&mut self.outstanding));
    }

    /// Waits for all outstanding work, whose results nobody wants any more.
    pub(super) fn settle(&mut self, firmware: &mut Firmware) -> Result<()> {
        while self.has_outstanding_work() {
            self.reap(firmware, &mut Vec::new())?;
        }
        Ok(())
    }

    pub(super) fn verify(&self, commands: &mut impl Commands, mkey: u32) -> Result<Mlx5Outcome> {
        let reply = commands.exec(&QueryMkeyIn::new().with_mkey_index(mkey_to_index(mkey))?)?;
        let asked =
            CreateMkeyIn::copied_from(&self.creation).mkc().with_mkey_7_0(mkey_variant(mkey));
        match difference(&asked, reply.mkc()) {
            Some((field, asked, found)) => Err(bad_reply(
                Some(Opcode::QUERY_MKEY),
                Mlx5Absurdity::MkeyDiffers { mkey, field, found, asked },
            )),
            None => Ok(Mlx5Outcome::MkeyVerified { mkey, pd: asked.pd() }),
        }
    }
}

fn check_size(capabilities: &Capabilities, asked: u64) -> Result<()> {
    match MAX_LISTED_BYTES.min(from_log(capabilities.current.log_max_mrw_sz())) {
        max if asked > max && max < MIN_CREDIBLE_KEY_BYTES => {
            Err(bad_reply(Some(Opcode::QUERY_HCA_CAP), Mlx5Absurdity::TinyMkeyLimit(max)))
        }
        max if asked > max => Err(Mlx5Limitation::MkeyTooLarge { asked, max }.into()),
        _ => Ok(()),
    }
}

/// Gives as many slots as memory allows the mailboxes for an input of `bytes`, and at least one.
fn reserve_mailboxes(firmware: &mut Firmware, bytes: usize) -> Result<u32> {
    let device = &firmware.device;
    let room = device.budget().saturating_sub(device.mapped_bytes()) / MAILBOX_SHARE;
    let affordable = room / mailboxes_for(bytes).saturating_mul(MAILBOX_ALIGN) as u64;
    let mut reserved = 0;
    for slot in each_slot(firmware.queue.free()).take(to_usize(affordable).max(1)) {
        firmware.queue.reserve(slot, bytes, size_of::<CreateMkeyOut>())?;
        reserved |= 1 << slot;
    }
    Ok(reserved)
}
