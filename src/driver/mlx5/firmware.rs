//! The conversation with firmware: commands are run and awaited here, while events are consumed,
//! page requests answered and health watched.

use std::sync::Arc;
use std::time::{Duration, Instant};

use hw_defs::mlx5::{Eqe, EventType, Opcode, Status};

use super::commands::{Commands, command};
use super::events::{Eq, EqBuffer, EqLimits, Uar};
use super::init_segment::{InitSegment, is_beyond_commands};
use super::pages::Pages;
use super::queue::{CommandQueue, each_slot};
use crate::base::time::AFTER_TIMEOUT;
use crate::bus::{Device, Waited};
use crate::driver::{Completion, DriverError, Result};
use crate::observation::{
    CommandFailure, Health, Limit, Limitation, Mlx5Limitation, Mlx5Object, Progress, Stall,
    UserFault,
};

/// How long page requests wait for a command that is to run alone. One that takes longer may be
/// waiting for those very pages.
const MAX_PAGE_DEFERRAL: Duration = Duration::from_secs(1);
/// How long `mlx5_ib` waits after a refused key before it asks for another.
const FILL_DELAY: Duration = Duration::from_secs(1);
const FILL_DELAY_STEP: Duration = Duration::from_millis(5);

/// What the card has shown of its ability to take more commands; it only gets worse.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Condition {
    Answering,
    MissedDeadline,
    Dead,
}

/// The queue that announces completed commands.
pub(super) struct CommandEvents {
    pub(super) queue: Eq,
    /// Slots whose event has been consumed since they were last started.
    pub(super) announced: u32,
}

pub(super) struct Firmware {
    pub(super) device: Arc<Device>,
    pub(super) segment: InitSegment,
    pub(super) queue: CommandQueue,
    pub(super) pages: Pages,
    pub(super) page_events: Option<Eq>,
    pub(super) command_events: Option<CommandEvents>,
    pub(super) completion: Completion,
    pub(super) condition: Condition,
    /// Events consumed since a probe last asked.
    pub(super) events_seen: u32,
    pub(super) eq_limits: EqLimits,
    full_limit: Limit,
    has_warned_of_error: bool,
    pages_deferred_until: Option<Instant>,
}

impl Firmware {
    pub(super) fn new(
        device: &Arc<Device>,
        segment: InitSegment,
        queue: CommandQueue,
        limit: Limit,
    ) -> Self {
        Self {
            device: Arc::clone(device),
            segment,
            queue,
            pages: Pages::default(),
            page_events: None,
            command_events: None,
            completion: Completion::Poll,
            condition: Condition::Answering,
            events_seen: 0,
            eq_limits: EqLimits::default(),
            full_limit: limit,
            has_warned_of_error: false,
            pages_deferred_until: None,
        }
    }

    /// The deadline of the next command.
    pub(super) fn limit(&self) -> Limit {
        match self.condition {
            Condition::Answering => self.full_limit,
            _ => Limit { used: self.full_limit.used.min(AFTER_TIMEOUT), ..self.full_limit },
        }
    }

    pub(super) fn set_completion(&mut self, completion: Completion) -> Result<()> {
        if completion == Completion::Irq && self.command_events.is_none() {
            return Err(DriverError::Unsupported(Limitation::NoCommandEq));
        }
        self.completion = completion;
        // A sleeper must be woken for page requests too, so this arms their queue.
        self.consume_events(completion == Completion::Irq)
    }

    /// Starts those of `slots` that are posted, waits until some have completed, and gives those.
    #[inline]
    pub(super) fn run_posted(&mut self, slots: u32, completion: Completion) -> Result<u32> {
        self.start(slots)
            .and_then(|()| self.await_any(slots, completion))
            .inspect_err(|_| self.queue.abandon(slots))
    }

    /// Rings the doorbell for those of `slots` that are posted.
    #[inline]
    pub(super) fn start(&mut self, slots: u32) -> Result<()> {
        let started = self.queue.ring(&self.segment, slots)?;
        if let Some(events) = &mut self.command_events {
            events.announced &= !started;
        }
        Ok(())
    }

    /// Waits until some of the started `slots` have completed, and gives those. On an error the
    /// caller abandons them.
    #[inline]
    pub(super) fn await_any(&mut self, slots: u32, completion: Completion) -> Result<u32> {
        let device = Arc::clone(&self.device);
        let (opcode, queued_since) = self.queue.awaited(slots);
        let mut wait = device.wait(self.limit().used).for_command(opcode.0, queued_since);
        loop {
            let candidates = match (completion, &self.command_events) {
                (Completion::Irq, Some(events)) => slots & events.announced,
                _ => {
                    self.consume_events(false)?;
                    slots
                }
            };
            self.serve_pages()?;
            let completed = self.queue.completed(candidates)?;
            if completed != 0 {
                return Ok(completed);
            }
            let waited = match completion {
                Completion::Poll => wait.pause(),
                Completion::Irq => {
                    let mut interrupted = false;
                    let waited = wait.for_interrupt(|_, _| interrupted = true)?;
                    // An empty page queue is still armed, and each doorbell costs a bus write. So
                    // it is armed again only if no command explains the wake-up.
                    let explained = interrupted && self.consume_command_events(true)?;
                    self.consume_page_events(!explained)?;
                    waited
                }
            };
            if waited != Waited::Again {
                self.review_wait(waited, slots, completion)?;
            }
        }
    }

    #[cold]
    fn review_wait(&mut self, waited: Waited, slots: u32, completion: Completion) -> Result<()> {
        match waited {
            Waited::Again => Ok(()),
            Waited::CheckHealth => self.expect_alive(Some(self.queue.opcode(self.culprit(slots)))),
            Waited::Expired => Err(self.time_out(slots, completion)),
            Waited::Cancelled => Err(DriverError::Cancelled),
        }
    }

    /// Fails if the card shows that it will complete nothing more.
    pub(super) fn expect_alive(&mut self, during: Option<Opcode>) -> Result<()> {
        let health = self.health(false)?;
        if is_beyond_commands(&health) {
            return Err(DriverError::Unhealthy { health, during: during.map(command) });
        }
        let is_news = health != Health::Good && !health.predates_run();
        if is_news && !std::mem::replace(&mut self.has_warned_of_error, true) {
            self.device.trace().health(&health);
            log::warn!(
                "firmware looks unwell but asks for no reset, so the wait goes on, as in Linux; --timeout shortens it"
            );
        }
        Ok(())
    }

    /// The oldest of `slots`, or the page slot if they may all be waiting for that one.
    fn culprit(&self, slots: u32) -> usize {
        let (now, page_slot) = (Instant::now(), self.queue.page_slot());
        let age = |slot: &usize| self.queue.age(*slot, now);
        let oldest = each_slot(slots).max_by_key(age).unwrap_or(page_slot);
        let waits_for_pages = self.pages.is_answering() && age(&page_slot) >= age(&oldest) / 2;
        if waits_for_pages { page_slot } else { oldest }
    }

    /// Those of `slots`, and the page slot, whose deadline has passed while others completed.
    #[inline]
    pub(super) fn overdue(&self, slots: u32, now: Instant) -> u32 {
        let answering = u32::from(self.pages.is_answering()) << self.queue.page_slot();
        let limit = self.limit().used;
        each_slot(slots | answering)
            .filter(|&slot| self.queue.age(slot, now) > limit)
            .fold(0, |overdue, slot| overdue | 1 << slot)
    }

    /// Records that `slots` missed their deadline, and says what was seen.
    #[cold]
    pub(super) fn time_out(&mut self, slots: u32, completion: Completion) -> DriverError {
        let slot = self.culprit(slots);
        let progress = match self.progress(slot, completion) {
            Ok(progress) => progress,
            Err(error) => return error,
        };
        let stall = Stall {
            limit: Some(self.limit()),
            progress,
            answered_before: Some(self.queue.has_answered()),
            ..Stall::of(command(self.queue.opcode(slot)))
        };
        self.note_missed_deadline();
        if slot == self.queue.page_slot() {
            self.pages.abandon_answer(&mut self.queue);
        }
        if self.pages.withholds(self.queue.rung_at(slot)) {
            return DriverError::User(UserFault::PagesWithheld(stall.command));
        }
        let cause = self.pages.refused_gift(self.queue.rung_at(slot));
        cause.map_or(DriverError::Timeout(stall), DriverError::Failed)
    }

    pub(super) fn note_missed_deadline(&mut self) {
        self.condition = match self.condition {
            Condition::Answering => Condition::MissedDeadline,
            _ => Condition::Dead,
        };
    }

    /// How far a started command has got, changing nothing on the card.
    pub(super) fn progress(&mut self, slot: usize, completion: Completion) -> Result<Progress> {
        // The event is written last, so it is read first.
        let event_written = match (completion, &self.command_events) {
            (Completion::Irq, Some(events)) => Some(
                events.announced & 1 << slot != 0
                    || events.queue.holds(|event| announced_slots(event) & 1 << slot != 0)?,
            ),
            _ => None,
        };
        let completed = Some(self.queue.completed_unwatched(1 << slot)? != 0);
        Ok(Progress { taken: None, completed, event_written })
    }

    /// Consumes the events of both queues. After an `interrupt`, even an empty queue is armed again.
    #[inline]
    pub(super) fn consume_events(&mut self, interrupt: bool) -> Result<()> {
        self.consume_command_events(interrupt)?;
        self.consume_page_events(interrupt)
    }

    /// Says whether there were any. With `rearm`, even an empty queue is armed again.
    #[inline]
    fn consume_command_events(&mut self, rearm: bool) -> Result<bool> {
        let Some(CommandEvents { queue, announced }) = &mut self.command_events else {
            return Ok(false);
        };
        let any = queue.consume(self.device.trace(), |event| {
            self.events_seen = self.events_seen.saturating_add(1);
            *announced |= announced_slots(event);
        })?;
        if any || rearm {
            queue.update_ci(true)?;
        }
        Ok(any)
    }

    #[inline]
    fn consume_page_events(&mut self, rearm: bool) -> Result<()> {
        let Some(queue) = &mut self.page_events else { return Ok(()) };
        let any = queue.consume(self.device.trace(), |event| {
            self.events_seen = self.events_seen.saturating_add(1);
            if event.event_type() == EventType::PAGE_REQUEST {
                self.pages.note_request(self.device.trace(), event.req_pages());
            }
        })?;
        // Only while commands sleep: otherwise no vector may be there to take the interrupt.
        let arm = self.completion == Completion::Irq;
        if any || rearm && arm {
            queue.update_ci(arm)?;
        }
        Ok(())
    }

    /// Moves the answers to page requests along, without waiting.
    #[inline]
    pub(super) fn serve_pages(&mut self) -> Result<()> {
        let slot = self.queue.page_slot();
        if self.pages.is_answering() && self.queue.completed(1 << slot)? != 0 {
            // As in Linux, firmware may refuse an answer to its own request.
            self.pages.finish_answer(&mut self.queue)?;
        }
        while self.pages.has_requests()
            && self.queue.is_free(slot)
            && self.pages_deferred_until.is_none_or(|until| Instant::now() >= until)
        {
            self.pages.answer_request(&self.device, &mut self.queue)?;
            self.start(1 << slot)?;
        }
        Ok(())
    }

    /// Takes up events and page requests that have waited for the driver, without waiting.
    pub(super) fn catch_up(&mut self, interrupt: bool) -> Result<()> {
        self.queue.completed_unwatched(1 << self.queue.page_slot())?;
        self.consume_events(interrupt)?;
        self.serve_pages()
    }

    /// Waits for the MANAGE_PAGES command that is posted or in flight, if there is one, and gives
    /// firmware's refusal of it.
    pub(super) fn await_page_answer(&mut self) -> Result<Option<CommandFailure>> {
        if !self.pages.is_answering() {
            return Ok(None);
        }
        let (device, slots) = (Arc::clone(&self.device), 1 << self.queue.page_slot());
        let mut wait = device.wait(self.limit().used);
        self.queue.completed_unwatched(slots)?;
        self.start(slots)?;
        while self.queue.completed(slots)? == 0 {
            if let Err(error) = self.review_wait(wait.pause(), slots, Completion::Poll) {
                self.pages.abandon_answer(&mut self.queue);
                return Err(error);
            }
        }
        self.pages.finish_answer(&mut self.queue)
    }

    /// Finishes the answer that is due or in flight. Where Linux takes the `refusal` for EAGAIN,
    /// the request may be yet to come.
    pub(super) fn supply_pages(&mut self, refusal: CommandFailure) -> Result<()> {
        let is_temporary = Status(refusal.status) == Status::NO_RES_ERR;
        let (given, mut waited) = (self.pages.ledger.given, Duration::ZERO);
        loop {
            self.catch_up(false)?;
            self.await_page_answer()?;
            let is_over = !is_temporary || self.pages.ledger.given != given;
            if is_over || waited >= FILL_DELAY || self.device.cancel().is_requested() {
                return Ok(());
            }
            self.device.pause(FILL_DELAY_STEP);
            waited += FILL_DELAY_STEP;
        }
    }

    /// Runs `commands` with no answer to a page request in flight beside them.
    pub(super) fn alone<T>(&mut self, commands: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        self.await_page_answer()?;
        let deferral = MAX_PAGE_DEFERRAL.min(self.limit().used / 2);
        self.pages_deferred_until = Some(Instant::now() + deferral);
        let outcome = commands(self);
        self.pages_deferred_until = None;
        outcome
    }

    /// The page slot, once the answer in flight has left it.
    pub(super) fn free_page_slot(&mut self) -> Result<usize> {
        self.await_page_answer()?;
        let slot = self.queue.page_slot();
        if self.queue.is_free(slot) { Ok(slot) } else { Err(Mlx5Limitation::NoSlotLeft.into()) }
    }

    pub(super) fn alloc_eq_buffer(&self, purpose: &'static str) -> Result<EqBuffer> {
        EqBuffer::new(&self.device, purpose, self.eq_limits)
    }

    pub(super) fn create_eq(
        &mut self,
        buffer: EqBuffer,
        uar: &Uar,
        vector: u32,
        subscription: Option<EventType>,
    ) -> Result<Eq> {
        let unused = self.eq_limits.unused.checked_sub(1).ok_or(Mlx5Limitation::NoEqLeft)?;
        let eq = Eq::create(self, buffer, uar, vector, subscription)?;
        self.eq_limits.unused = unused;
        self.device.eq_created(eq.number.into(), vector);
        Ok(eq)
    }

    pub(super) fn destroy_eq(&mut self, eq: Eq) -> Result<EqBuffer> {
        Mlx5Object::Eq.destroy(self, eq.number.into())?;
        self.eq_limits.unused += 1;
        self.device.eq_destroyed(eq.number.into());
        Ok(eq.into_buffer())
    }

    pub(super) fn health(&mut self, watch: bool) -> Result<Health> {
        let health = if watch { self.segment.watch_health()? } else { self.segment.health()? };
        if is_beyond_commands(&health) {
            self.condition = Condition::Dead;
        }
        Ok(health)
    }
}

/// Commands are polled in the first free slot.
impl Commands for Firmware {
    fn exec_bytes(&mut self, input: &[u8], output: &mut [u8]) -> Result<()> {
        let slot = self.queue.first_free()?;
        self.queue.post(slot, input, output.len())?;
        self.run_posted(1 << slot, Completion::Poll)?;
        let reply = self.queue.finish(slot)?;
        self.queue.read_output(slot, &reply, output)?;
        reply.failure.map_or(Ok(()), |failure| Err(DriverError::Failed(failure)))
    }
}

/// The slots that an event reports as completed.
#[inline]
fn announced_slots(event: &Eqe) -> u32 {
    if event.event_type() == EventType::CMD { event.cmd().command_completion_vector() } else { 0 }
}
