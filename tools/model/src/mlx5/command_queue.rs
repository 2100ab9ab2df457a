//! The command queue: from a doorbell to a completion, in any order.

use std::mem;
use std::ops::Range;
use std::time::Duration;

use hw_defs::Structure;
use hw_defs::mlx5::{
    CMD_INLINE_BYTES, CmdIn, CmdInterCompEvent, CmdLayout, CmdOut, DeliveryStatus, Eqe, EventType,
    MAX_COMMANDS, Opcode, Status, cmd_layout, cmd_prot_block,
};
use zerocopy::IntoBytes;

use super::copy_what_fits;
use super::function::Function;
use super::pages::Answer;
use super::refusal::{Refusal, Stop};
use super::transport::{Message, release_slot};
use crate::ViolationKind;
use crate::card::Timing;
use crate::fault::Fate;
use crate::hardware::Hardware;
use crate::ranges::{overlap, span};
use crate::scheduler::Scheduler;

const DENIED: Refusal = Refusal::new(Status::NO_RES_ERR, "the host gave no pages");
const NOT_YET: Refusal = Refusal::new(Status::NO_RES_ERR, "its pages have not come yet");

/// A command that firmware owns.
#[derive(Clone, Copy)]
struct Posted {
    address: u64,
    entry: CmdLayout,
    /// The status and syndrome of an injected refusal.
    doom: Option<(u8, u32)>,
    /// Whether a driver has had time to give up on it.
    is_delayed: bool,
}

impl Posted {
    fn opcode(&self) -> Opcode {
        CmdIn::copied_from(self.entry.r#in()).opcode()
    }
}

pub(super) struct CommandQueue {
    slots: [Option<Posted>; MAX_COMMANDS],
    scheduler: Scheduler<usize>,
    waiting_for_pages: Vec<usize>,
    /// Slots whose completion has yet to go into an event.
    unannounced: u32,
    message: Message,
}

impl CommandQueue {
    pub fn new(timing: &Timing) -> Self {
        Self {
            slots: [None; MAX_COMMANDS],
            scheduler: Scheduler::new(timing),
            waiting_for_pages: Vec::new(),
            unannounced: 0,
            message: Message::default(),
        }
    }

    pub fn clear(&mut self) {
        self.slots = [None; MAX_COMMANDS];
        self.scheduler.clear();
        self.waiting_for_pages.clear();
    }

    /// Takes the entries that a doorbell names from the queue at `queue`.
    pub fn ring(&mut self, hw: &mut Hardware, function: &mut Function, queue: u64, slots: u32) {
        let now = hw.now();
        for slot in (0..MAX_COMMANDS).filter(|slot| slots & 1 << slot != 0) {
            let Some(posted) = take(hw, &mut self.slots[slot], queue, slot) else { continue };
            let fate = hw.begin_command(posted.opcode().0);
            function.was_misled |= !matches!(fate, Fate::Run | Fate::Survive);
            match fate {
                Fate::Run => self.scheduler.submit(now, Duration::ZERO, slot),
                Fate::Survive => {
                    function.health.fail_assertion(&function.profile);
                    self.scheduler.submit(now, Duration::ZERO, slot);
                }
                Fate::Late(delay) => {
                    posted.is_delayed = true;
                    self.scheduler.submit(now, delay, slot);
                }
                Fate::Fail { status, syndrome } => {
                    posted.doom = Some((status, syndrome));
                    self.scheduler.submit(now, Duration::ZERO, slot);
                }
                Fate::Hang { .. } => {}
                Fate::Fatal => function.health.crash(hw, &function.profile),
            }
        }
    }

    /// Runs the commands that are due, and says when the next one is.
    pub fn run(&mut self, hw: &mut Hardware, function: &mut Function) -> Option<Duration> {
        let now = hw.now();
        while let Some(slot) = self.scheduler.pop_due(now) {
            self.execute(hw, function, slot, None);
            if let Some(answer) = function.pages.answer.take() {
                for slot in mem::take(&mut self.waiting_for_pages) {
                    self.execute(hw, function, slot, (answer == Answer::Denied).then_some(DENIED));
                }
            }
        }
        let completed = mem::take(&mut self.unannounced);
        if completed != 0 && !hw.faults.eqe_drop {
            let data = CmdInterCompEvent::new().with_command_completion_vector(completed);
            function.post_event(hw, Eqe::new().with_event_type(EventType::CMD).with_cmd(data));
        }
        function.request_pages(hw);
        self.scheduler.next_due()
    }

    /// Completes the command in `slot`, with `verdict` if there is one, or lets it wait for pages.
    fn execute(
        &mut self,
        hw: &mut Hardware,
        function: &mut Function,
        slot: usize,
        verdict: Option<Refusal>,
    ) {
        let Some(mut posted) = self.slots[slot].take() else { return };
        if posted.is_delayed {
            check_untouched(hw, slot, &posted);
        }
        // The command that creates the queue for these events gets none, as on a recorded
        // ConnectX-4 Lx.
        let has_listener = function.events.listener(EventType::CMD).is_some();
        let mut delivery = self.message.fetch(hw, &posted.entry);
        if delivery.is_ok() {
            let Message { input, output, .. } = &mut self.message;
            let outcome = match (posted.doom, verdict) {
                (Some((status, syndrome)), _) => Err(function.doom(input, status, syndrome)),
                (None, Some(refusal)) => Err(Stop::Refused(refusal)),
                (None, None) => match function.execute(hw, input, output) {
                    Err(Stop::NeedsPages(count)) if hw.faults.page_eagain => {
                        function.pages.want(count);
                        Err(Stop::Refused(NOT_YET))
                    }
                    outcome => outcome,
                },
            };
            match outcome {
                Ok(()) => {}
                Err(Stop::Refused(refusal)) => {
                    record(hw, function, posted.opcode(), &refusal);
                    output.truncate(CMD_INLINE_BYTES);
                    output.fill(0);
                    let header =
                        CmdOut::new().with_status(refusal.status).with_syndrome(refusal.syndrome());
                    copy_what_fits(output, header.as_bytes());
                }
                Err(Stop::NeedsPages(count)) => {
                    function.pages.want(count);
                    self.slots[slot] = Some(Posted { is_delayed: true, ..posted });
                    self.waiting_for_pages.push(slot);
                    return;
                }
            }
            delivery = self.message.store(hw, &mut posted.entry);
        }
        if let Err(status) = delivery {
            record_undelivered(hw, slot, posted.opcode(), status);
        }
        let status = delivery.err().unwrap_or(DeliveryStatus::OK);
        release_slot(hw, posted.address, &mut posted.entry, status);
        self.unannounced |= u32::from(has_listener) << slot;
    }

    pub fn owner_of(&self, iovas: &Range<u64>) -> Option<&'static str> {
        self.slots.iter().flatten().find_map(|Posted { address, entry, .. }| {
            let chains = [(entry.in_ptr(), entry.inlen()), (entry.out_ptr(), entry.outlen())];
            let holds_mailbox = chains.iter().any(|&(pointer, length)| {
                length as usize > CMD_INLINE_BYTES
                    && overlap(iovas, &span(pointer, cmd_prot_block::BYTES as u64))
            });
            if overlap(iovas, &span(*address, cmd_layout::BYTES as u64)) {
                return Some("the queue entry of a command in flight");
            }
            holds_mailbox.then_some("a mailbox of a command in flight")
        })
    }
}

/// Reads an entry straight into its `place`, since a copy of what was just read stalls the CPU.
#[inline]
fn take<'a>(
    hw: &mut Hardware,
    place: &'a mut Option<Posted>,
    queue: u64,
    slot: usize,
) -> Option<&'a mut Posted> {
    if let Some(busy) = place {
        hw.violation(
            ViolationKind::MalformedCommand,
            format_args!("slot {slot} was rung while it still held {}", busy.opcode()),
        );
        return None;
    }
    let address = queue + (slot * cmd_layout::BYTES) as u64;
    let posted =
        place.insert(Posted { address, entry: CmdLayout::new(), doom: None, is_delayed: false });
    if hw.dma_read(address, posted.entry.as_mut_bytes()).is_err() {
        *place = None;
    } else if !posted.entry.ownership() {
        hw.violation(
            ViolationKind::MalformedCommand,
            format_args!("slot {slot} was rung without being handed to the card"),
        );
        *place = None;
    }
    place.as_mut()
}

/// A driver that has given up on a command must still leave its slot alone.
fn check_untouched(hw: &mut Hardware, slot: usize, posted: &Posted) {
    let mut entry = CmdLayout::new();
    if hw.dma_read(posted.address, entry.as_mut_bytes()).is_ok() && entry != posted.entry {
        hw.violation(
            ViolationKind::MalformedCommand,
            format_args!("slot {slot} was overwritten while it still held {}", posted.opcode()),
        );
    }
}

fn record(hw: &mut Hardware, function: &Function, opcode: Opcode, refusal: &Refusal) {
    let Refusal { status, reason, .. } = refusal;
    log::debug!(
        "firmware refuses {opcode}: {reason} ({status}, syndrome {:#x})",
        refusal.syndrome()
    );
    match refusal.violation {
        Some(ViolationKind::CommandOrder) if function.was_misled => {}
        Some(kind) => hw.violation(kind, format_args!("{opcode}: {reason}")),
        None => {}
    }
}

fn record_undelivered(hw: &mut Hardware, slot: usize, opcode: Opcode, status: DeliveryStatus) {
    let kind = match status {
        // Memory that is out of reach has been recorded as such.
        DeliveryStatus::FW_ERR => return,
        DeliveryStatus::IN_PTR_ALIGN_ERR | DeliveryStatus::OUT_PTR_ALIGN_ERR => {
            ViolationKind::MisalignedMailbox
        }
        _ => ViolationKind::MalformedCommand,
    };
    let meaning = status.meaning().unwrap_or_default();
    hw.violation(kind, format_args!("{opcode} in slot {slot}: {meaning}"));
}
