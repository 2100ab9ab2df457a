//! The command queue: its slots, and who owns each. Nothing here waits.
//!
//! A set of slots is a bit mask, as in the doorbell and in completion events.

use std::sync::Arc;
use std::time::{Duration, Instant};

use hw_defs::mlx5::{
    self as defs, CMD_INLINE_BYTES, CmdIn, CmdLayout, CmdOut, CmdOwnerWord, MAILBOX_ALIGN, Opcode,
    PAGE_BYTES, QueryHcaCapOut, cmd_layout,
};
use hw_defs::{Overflow, Structure};
use zerocopy::IntoBytes;

use super::commands::command;
use super::init_segment::{InitSegment, QueueGeometry};
use super::mailbox::{Mailboxes, mailboxes_for};
use crate::bus::{Device, DmaBuffer, barrier};
use crate::driver::Result;
use crate::observation::{CommandFailure, Mlx5Limitation};
use crate::trace::CommandRecord;

/// Enough for the capabilities, so that bring-up maps no mailboxes of its own.
const FIRST_SLOT_MAILBOXES: usize = mailboxes_for(size_of::<QueryHcaCapOut>());
/// Always there, so that pages can be taken back when no more memory can be mapped.
pub(super) const PAGE_SLOT_MAILBOXES: usize = 12;

/// The part of a message that travels in the queue entry.
pub(super) type Inline = [u8; CMD_INLINE_BYTES];

/// The slots of a set, lowest first.
pub(super) fn each_slot(mut set: u32) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let slot = (set != 0).then_some(set.trailing_zeros() as usize);
        set &= set.wrapping_sub(1);
        slot
    })
}

/// How a command ended. Aligned, its output is moved in whole words.
#[repr(C, align(8))]
pub(super) struct Reply {
    pub(super) output: Inline,
    pub(super) failure: Option<CommandFailure>,
}

struct Slot {
    mailboxes: Mailboxes,
    /// Firmware only compares an entry's token with its mailboxes', so each slot keeps one.
    token: u8,
    input: Inline,
    input_bytes: usize,
    output_bytes: usize,
    sequence: u64,
    rung_at: Instant,
    /// When it was found to have ended, if nobody was watching then.
    noticed_late: Option<Instant>,
}

pub(super) struct CommandQueue {
    device: Arc<Device>,
    memory: Arc<DmaBuffer>,
    stride: usize,
    slots: Vec<Slot>,
    /// Written, and waiting for the doorbell.
    posted: u32,
    /// Posted, and neither finished nor abandoned.
    busy: u32,
    /// Given up on. Firmware may write to their entries and mailboxes at any time until a reset.
    abandoned: u32,
    /// Their mailboxes still hold what [`CommandQueue::stage_for_reuse`] put there.
    reusable: u32,
    has_answered: bool,
}

impl CommandQueue {
    pub(super) fn new(device: &Arc<Device>, geometry: QueueGeometry) -> Result<Self> {
        let counts = (0..geometry.slots).map(|slot| match slot {
            0 => FIRST_SLOT_MAILBOXES,
            _ if slot + 1 == geometry.slots => PAGE_SLOT_MAILBOXES,
            _ => 1,
        });
        let bytes = PAGE_BYTES + counts.clone().sum::<usize>() * MAILBOX_ALIGN;
        let memory = Arc::new(device.dma_alloc("command queue", bytes, PAGE_BYTES as u64)?);
        let (mut offset, now) = (PAGE_BYTES, Instant::now());
        let slots = counts.zip(1..).map(|(count, token)| {
            let mailboxes = Mailboxes::within(&memory, offset, count);
            offset += count * MAILBOX_ALIGN;
            Slot {
                mailboxes,
                token,
                input: Inline::default(),
                input_bytes: 0,
                output_bytes: 0,
                sequence: 0,
                rung_at: now,
                noticed_late: None,
            }
        });
        Ok(Self {
            device: Arc::clone(device),
            slots: slots.collect(),
            memory,
            stride: geometry.stride,
            posted: 0,
            busy: 0,
            abandoned: 0,
            reusable: 0,
            has_answered: false,
        })
    }

    pub(super) fn iova(&self) -> u64 {
        self.memory.iova()
    }

    /// The last slot, which belongs to MANAGE_PAGES so that pages can be given whatever else waits.
    #[inline]
    pub(super) fn page_slot(&self) -> usize {
        self.slots.len() - 1
    }

    #[inline]
    pub(super) fn is_free(&self, slot: usize) -> bool {
        (self.busy | self.abandoned) & 1 << slot == 0
    }

    /// The slots that are free for commands other than MANAGE_PAGES.
    #[inline]
    pub(super) fn free(&self) -> u32 {
        ((1 << self.page_slot()) - 1) & !(self.busy | self.abandoned)
    }

    #[inline]
    pub(super) fn first_free(&self) -> Result<usize> {
        each_slot(self.free()).next().ok_or_else(|| Mlx5Limitation::NoSlotLeft.into())
    }

    pub(super) fn abandoned(&self) -> u32 {
        self.abandoned
    }

    pub(super) fn has_answered(&self) -> bool {
        self.has_answered
    }

    #[inline]
    pub(super) fn opcode(&self, slot: usize) -> Opcode {
        CmdIn::copied_from(&self.slots[slot].input).opcode()
    }

    pub(super) fn rung_at(&self, slot: usize) -> Instant {
        self.slots[slot].rung_at
    }

    /// The opcode of the oldest of these slots and, if there are several, when it was started.
    #[inline]
    pub(super) fn awaited(&self, slots: u32) -> (Opcode, Option<Instant>) {
        let oldest = each_slot(slots).min_by_key(|&slot| self.slots[slot].sequence).unwrap_or(0);
        (self.opcode(oldest), (!slots.is_power_of_two()).then_some(self.slots[oldest].rung_at))
    }

    /// How long before `now` the slot's doorbell was rung.
    #[inline]
    pub(super) fn age(&self, slot: usize, now: Instant) -> Duration {
        now.saturating_duration_since(self.slots[slot].rung_at)
    }

    /// Writes a whole command into a free slot. The doorbell is rung separately.
    #[inline]
    pub(super) fn post(&mut self, slot: usize, input: &[u8], output_bytes: usize) -> Result<()> {
        if input.len().max(output_bytes) > CMD_INLINE_BYTES {
            self.stage(slot, input, output_bytes)?;
        }
        self.post_staged(slot, inline_part(input), input.len(), output_bytes)
    }

    /// Makes sure that a free slot can carry messages of these lengths.
    pub(super) fn reserve(
        &mut self,
        slot: usize,
        input_bytes: usize,
        output_bytes: usize,
    ) -> Result<()> {
        Overflow::fit::<u32>("a command's length", input_bytes.max(output_bytes))?;
        let count = mailboxes_for(input_bytes) + mailboxes_for(output_bytes);
        if count > 0 {
            self.reusable &= !(1 << slot);
        }
        self.slots[slot].mailboxes.reserve(&self.device, count)
    }

    fn stage(&mut self, slot: usize, input: &[u8], output_bytes: usize) -> Result<()> {
        self.reserve(slot, input.len(), output_bytes)?;
        let (Slot { mailboxes, token, .. }, inputs) =
            (&self.slots[slot], mailboxes_for(input.len()));
        mailboxes.write_chain(
            0,
            inputs,
            *token,
            input.get(CMD_INLINE_BYTES..).unwrap_or_default(),
        )?;
        mailboxes.write_chain(inputs, mailboxes_for(output_bytes), *token, &[])
    }

    /// Puts `input` into a free slot's mailboxes, unless it is still there from the last time, and
    /// sets its byte at `position`. So a long input that is sent again and again is written once.
    #[inline]
    pub(super) fn stage_for_reuse(
        &mut self,
        slot: usize,
        input: &[u8],
        position: usize,
        byte: u8,
    ) -> Result<()> {
        if self.reusable & 1 << slot == 0 {
            self.stage(slot, input, CMD_INLINE_BYTES)?;
            self.reusable |= 1 << slot;
        }
        self.slots[slot].mailboxes.patch(position - CMD_INLINE_BYTES, byte)
    }

    /// The next [`CommandQueue::stage_for_reuse`] brings another input.
    pub(super) fn forget_staged(&mut self) {
        self.reusable = 0;
    }

    /// Writes the entry of a free slot whose mailboxes are ready, or that needs none.
    #[inline(always)]
    pub(super) fn post_staged(
        &mut self,
        slot: usize,
        input: Inline,
        input_bytes: usize,
        output_bytes: usize,
    ) -> Result<()> {
        let state = &mut self.slots[slot];
        // In place, since each `with_` may copy the entry, and this is the hot path.
        let mut entry = CmdLayout::new();
        entry.set_type(Overflow::fit("type", defs::CMD_TYPE_PCI)?);
        *entry.in_mut() = input;
        entry.set_inlen(Overflow::fit("inlen", input_bytes)?);
        entry.set_outlen(Overflow::fit("outlen", output_bytes)?);
        entry.set_token(state.token);
        if input_bytes > CMD_INLINE_BYTES {
            entry.set_in_ptr(state.mailboxes.iova(0));
        }
        if output_bytes > CMD_INLINE_BYTES {
            entry.set_out_ptr(state.mailboxes.iova(mailboxes_for(input_bytes)));
        }
        entry.set_ownership(true);
        let words = entry.as_bytes().as_chunks().0.iter();
        let sum = words.fold(0, |sum, word| sum ^ u64::from_ne_bytes(*word));
        entry.set_sig(!sum.to_ne_bytes().iter().fold(0, |sum, byte| sum ^ byte));
        self.memory.put(slot * self.stride, &entry)?;

        (state.input, state.input_bytes, state.output_bytes) = (input, input_bytes, output_bytes);
        state.noticed_late = None;
        state.sequence = self.device.trace().submit(CmdIn::copied_from(&input).opcode().0);
        self.posted |= 1 << slot;
        self.busy |= 1 << slot;
        Ok(())
    }

    /// Starts those of `slots` that are posted, with one doorbell, and gives those.
    #[inline]
    pub(super) fn ring(&mut self, segment: &InitSegment, slots: u32) -> Result<u32> {
        let starting = self.posted & slots;
        if starting == 0 {
            return Ok(0);
        }
        self.posted &= !starting;
        // The doorbell goes first, so that the card works while the clock is read.
        let rung = segment.ring_doorbell(starting);
        let now = Instant::now();
        each_slot(starting).for_each(|slot| self.slots[slot].rung_at = now);
        rung.map(|()| starting)
    }

    /// Those of `slots` that firmware has handed back.
    #[inline]
    pub(super) fn completed(&self, slots: u32) -> Result<u32> {
        let mut completed = 0;
        for slot in each_slot(slots) {
            let word = self.memory.load::<CmdOwnerWord>(slot * self.stride)?;
            completed |= u32::from(!word.ownership()) << slot;
        }
        if completed != 0 {
            barrier::from_device();
        }
        Ok(completed)
    }

    /// As [`CommandQueue::completed`], for slots that have gone unwatched. Those that have ended
    /// did so some time ago, so how long they took is not known.
    pub(super) fn completed_unwatched(&mut self, slots: u32) -> Result<u32> {
        let completed = self.completed(slots & self.busy)?;
        for slot in each_slot(completed) {
            self.slots[slot].noticed_late.get_or_insert_with(Instant::now);
        }
        Ok(completed)
    }

    /// How long a command took that was seen to end at `now`, if that is known.
    #[inline]
    pub(super) fn latency(&self, slot: usize, now: Instant) -> Option<Duration> {
        self.slots[slot].noticed_late.is_none().then(|| self.age(slot, now))
    }

    pub(super) fn device(&self) -> &Device {
        &self.device
    }

    /// Frees a completed slot. Its output stays readable until the slot is used again.
    #[inline(always)]
    pub(super) fn finish(&mut self, slot: usize) -> Result<Reply> {
        let entry = slot * self.stride;
        // As words, so that it stays in registers.
        let output: [u64; 2] = self.memory.get(entry + cmd_layout::OUT.range().start)?;
        let delivery_status = self.memory.load::<CmdOwnerWord>(entry)?.status();
        self.busy &= !(1 << slot);
        self.has_answered = true;

        let output: Inline = zerocopy::transmute!(output);
        let header = CmdOut::copied_from(&output);
        let status = header.status().0;
        let failure = (delivery_status != 0 || status != 0).then(|| CommandFailure {
            command: command(self.opcode(slot)),
            modifier: Some(CmdIn::copied_from(&self.slots[slot].input).op_mod()),
            status,
            syndrome: (delivery_status == 0).then(|| header.syndrome()),
            delivery_status,
        });
        let reply = Reply { output, failure };
        self.device.trace().answered(self.opcode(slot).0, || self.latency(slot, Instant::now()));
        if self.device.trace().is_active() || failure.is_some() {
            self.trace(slot, Some(&reply))?;
        }
        Ok(reply)
    }

    /// Copies as much of a finished command's output as `output` holds.
    pub(super) fn read_output(&self, slot: usize, reply: &Reply, output: &mut [u8]) -> Result<()> {
        let state = &self.slots[slot];
        let length = output.len().min(state.output_bytes);
        let (inline, rest) = output[..length].split_at_mut(length.min(CMD_INLINE_BYTES));
        inline.copy_from_slice(&reply.output[..inline.len()]);
        state.mailboxes.read_chain(mailboxes_for(state.input_bytes), rest)
    }

    /// Gives up on these slots. One that firmware never heard of, or has handed back, is freed.
    pub(super) fn abandon(&mut self, slots: u32) {
        let unheard = slots & self.posted;
        self.posted &= !unheard;
        self.busy &= !unheard;
        for slot in each_slot(slots & self.busy) {
            let completed =
                self.completed_unwatched(1 << slot).is_ok_and(|completed| completed != 0);
            if completed && self.finish(slot).is_ok() {
                continue;
            }
            self.busy &= !(1 << slot);
            self.abandoned |= 1 << slot;
            if let Err(error) = self.trace(slot, None) {
                log::warn!("the command in slot {slot} is missing from the trace: {error:?}");
            }
        }
    }

    #[cold]
    fn trace(&self, slot: usize, reply: Option<&Reply>) -> Result<()> {
        let state = &self.slots[slot];
        let mut input = state.input.to_vec();
        input.resize(state.input_bytes, 0);
        state.mailboxes.read_chain(0, input.get_mut(CMD_INLINE_BYTES..).unwrap_or_default())?;
        let mut output = Vec::new();
        if let Some(reply) = reply {
            output.resize(state.output_bytes, 0);
            self.read_output(slot, reply, &mut output)?;
        }
        self.device.trace().command(&CommandRecord {
            sequence: state.sequence,
            command: command(self.opcode(slot)),
            modifier: CmdIn::copied_from(&input).op_mod(),
            input_modifier: None,
            immediate_input: None,
            immediate_output: None,
            input: &input,
            output: &output,
            status: reply.map(|reply| CmdOut::copied_from(&reply.output).status().0),
            syndrome: reply.and_then(|reply| reply.failure?.syndrome),
            delivery_status: reply.and_then(|reply| Some(reply.failure?.delivery_status)),
            duration: self.age(slot, state.noticed_late.unwrap_or_else(Instant::now)),
            noticed_late: state.noticed_late.is_some(),
        });
        Ok(())
    }
}

#[inline]
pub(super) fn inline_part(message: &[u8]) -> Inline {
    if let Some(whole) = message.first_chunk() {
        return *whole;
    }
    let mut inline = Inline::default();
    let length = message.len().min(inline.len());
    inline[..length].copy_from_slice(&message[..length]);
    inline
}
