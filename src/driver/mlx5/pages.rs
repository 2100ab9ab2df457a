//! Firmware's requests for pages, answered one at a time while other commands wait.

use std::collections::VecDeque;
use std::time::Instant;

use hw_defs::mlx5::{
    EqePageReq, MAILBOX_DATA_BYTES, ManagePagesIn, ManagePagesOut, Opcode, PageOperation,
};
use hw_defs::{Overflow, Structure};
use zerocopy::IntoBytes;

use super::commands::{bad_reply, with_pas};
use super::page_pool::PagePool;
use super::queue::{CommandQueue, PAGE_SLOT_MAILBOXES};
use crate::base::units::to_usize;
use crate::bus::{BusError, Device};
use crate::driver::{DriverError, PagePolicy, PageUse, Result};
use crate::observation::{CommandFailure, KeyRefusal, Mlx5Absurdity};
use crate::results::PageLedger;
use crate::trace::Trace;
use crate::trace::format::PageAction;

const ADDRESS_BYTES: usize = size_of::<u64>();
/// As many as fit the mailboxes that the page slot always has.
const MAX_PAGES_PER_RETURN: u64 = (PAGE_SLOT_MAILBOXES * MAILBOX_DATA_BYTES / ADDRESS_BYTES) as u64;
/// Firmware has one request open per function. More than this many is a flood, and is dropped.
const MAX_OPEN_REQUESTS: usize = 1024;

/// The function that pages are for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Function {
    pub(super) id: u16,
    pub(super) is_embedded_cpu: bool,
}

#[derive(Clone, Copy, Debug)]
struct Request {
    function: Function,
    /// Negative if firmware has pages to return.
    pages: i64,
    since: Instant,
}

/// The MANAGE_PAGES command in flight.
enum Answer {
    Give(Vec<u64>),
    CannotGive,
    /// It asks for so many pages.
    Take(u64),
}

/// Why firmware has less memory than it last asked for.
#[derive(Clone, Debug)]
enum Shortage {
    Policy,
    Budget,
    Host(String),
    /// It refused the pages. Linux takes that to mean that it needs them no longer.
    Refused(CommandFailure),
}

impl Shortage {
    fn action(&self) -> PageAction {
        match self {
            Self::Policy => PageAction::DeniedByPolicy,
            Self::Budget => PageAction::DeniedByBudget,
            Self::Host(_) => PageAction::DeniedByHost,
            Self::Refused(_) => PageAction::Refused,
        }
    }
}

#[derive(Default)]
pub(super) struct Pages {
    pub(super) function: Function,
    pub(super) ledger: PageLedger,
    pub(super) policy: PagePolicy,
    requests_seen: u64,
    last_request: u64,
    pool: PagePool,
    requests: VecDeque<Request>,
    answer: Option<Answer>,
    /// With the time at which firmware had learned of it.
    shortage: Option<(Shortage, Instant)>,
}

impl Pages {
    pub(super) fn held(&self) -> u64 {
        self.ledger.given.saturating_sub(self.ledger.returned)
    }

    pub(super) fn usage(&self) -> PageUse {
        PageUse { held: self.held(), requests: self.requests_seen, last_request: self.last_request }
    }

    #[inline]
    pub(super) fn is_answering(&self) -> bool {
        self.answer.is_some()
    }

    /// Whether a request is due for its answer.
    #[inline]
    pub(super) fn has_requests(&self) -> bool {
        self.requests.front().is_some_and(|request| match self.policy {
            PagePolicy::Delay(delay) => request.pages <= 0 || request.since.elapsed() >= delay,
            _ => true,
        })
    }

    /// Whether the policy has kept pages from firmware that a command, `started` then, may wait for.
    pub(super) fn withholds(&self, started: Instant) -> bool {
        match self.policy {
            PagePolicy::Serve => false,
            PagePolicy::Deny => {
                matches!(self.shortage, Some((Shortage::Policy, at)) if at >= started)
            }
            PagePolicy::Delay(_) => self.requests.iter().any(|request| request.pages > 0),
        }
    }

    /// Reports what has happened to pages of this driver's own function.
    pub(super) fn report(&self, trace: &Trace, action: PageAction, pages: u64) {
        trace.pages(action, self.function.id, pages, self.held());
    }

    fn report_request(&self, trace: &Trace, action: PageAction, request: &Request) {
        trace.pages(action, request.function.id, request.pages.unsigned_abs(), self.held());
    }

    pub(super) fn note_request(&mut self, trace: &Trace, event: &EqePageReq) {
        let function = Function { id: event.func_id(), is_embedded_cpu: event.embedded_cpu() };
        let request = Request { function, pages: event.num_pages().into(), since: Instant::now() };
        let action = if request.pages < 0 { PageAction::Offered } else { PageAction::Asked };
        self.report_request(trace, action, &request);
        if self.requests.len() < MAX_OPEN_REQUESTS {
            self.requests.push_back(request);
        } else {
            self.report_request(trace, PageAction::Unanswered, &request);
        }
    }

    pub(super) fn drop_requests(&mut self, trace: &Trace) {
        while let Some(request) = self.requests.pop_front() {
            self.report_request(trace, PageAction::Unanswered, &request);
        }
    }

    /// Posts the answer to the oldest request, if it needs one. The page slot is free.
    pub(super) fn answer_request(
        &mut self,
        device: &Device,
        queue: &mut CommandQueue,
    ) -> Result<()> {
        let Some(request @ Request { function, pages, .. }) = self.requests.pop_front() else {
            return Ok(());
        };
        let count = pages.unsigned_abs();
        if pages > 0 && function == self.function {
            (self.requests_seen, self.last_request) = (self.requests_seen + 1, count);
        }
        match (pages.signum(), function == self.function) {
            (1, true) if self.policy == PagePolicy::Deny => {
                self.ledger.asked = self.ledger.asked.saturating_add(count);
                self.deny(queue, count, Shortage::Policy)
            }
            (1, true) => match self.post_give(device, queue, "firmware pages", count, true) {
                Err(DriverError::Bus(BusError::OverBudget { .. })) => {
                    self.deny(queue, count, Shortage::Budget)
                }
                Err(DriverError::Bus(BusError::MemoryRefused { source, .. })) => {
                    self.deny(queue, count, Shortage::Host(source.to_string()))
                }
                outcome => outcome,
            },
            // This driver enables no other function, and would not know when to ask its pages back.
            (1, false) => {
                self.report_request(device.trace(), PageAction::DeniedToOtherFunction, &request);
                self.post_cannot_give(queue, function)
            }
            (-1, true) if self.held() > 0 => self.post_take(queue, count),
            _ => {
                self.report_request(device.trace(), PageAction::Unanswered, &request);
                Ok(())
            }
        }
    }

    fn deny(&mut self, queue: &mut CommandQueue, count: u64, shortage: Shortage) -> Result<()> {
        self.report(queue.device().trace(), shortage.action(), count);
        self.ledger.denied = self.ledger.denied.saturating_add(count);
        self.shortage = Some((shortage, Instant::now()));
        self.post_cannot_give(queue, self.function)
    }

    fn post_cannot_give(&mut self, queue: &mut CommandQueue, function: Function) -> Result<()> {
        let input = manage_pages(PageOperation::CANT_GIVE, function, 0)?;
        queue.post(queue.page_slot(), input.as_bytes(), return_bytes(0))?;
        self.answer = Some(Answer::CannotGive);
        Ok(())
    }

    /// Posts all `count` pages in one command, as Linux does, or none.
    pub(super) fn post_give(
        &mut self,
        device: &Device,
        queue: &mut CommandQueue,
        purpose: &'static str,
        count: u64,
        ahead: bool,
    ) -> Result<()> {
        self.ledger.asked = self.ledger.asked.saturating_add(count);
        let header = manage_pages(PageOperation::GIVE, self.function, count)?;
        let pages = self.pool.take(device, purpose, count, ahead)?;
        let input = with_pas(&header, pages.iter().copied());
        if let Err(error) = queue.post(queue.page_slot(), &input, return_bytes(0)) {
            self.keep(pages);
            return Err(error);
        }
        self.answer = Some(Answer::Give(pages));
        Ok(())
    }

    /// Posts a call for up to `count` of the pages that firmware holds. An event gets this one
    /// answer, as in Linux: firmware sends a new event for what is left of its offer.
    pub(super) fn post_take(&mut self, queue: &mut CommandQueue, count: u64) -> Result<()> {
        let asked = count.min(self.held()).min(MAX_PAGES_PER_RETURN);
        let input = manage_pages(PageOperation::TAKE, self.function, asked)?;
        queue.post(queue.page_slot(), input.as_bytes(), return_bytes(asked))?;
        self.answer = Some(Answer::Take(asked));
        Ok(())
    }

    /// Books the completed answer, and gives firmware's refusal of it, if any.
    pub(super) fn finish_answer(
        &mut self,
        queue: &mut CommandQueue,
    ) -> Result<Option<CommandFailure>> {
        let answer = self.answer.take();
        let reply = queue.finish(queue.page_slot())?;
        match (answer, reply.failure) {
            (Some(Answer::Give(pages)), None) => {
                pages.iter().for_each(|page| log::trace!("page {page:#x} given"));
                self.ledger.given += pages.len() as u64;
                self.shortage = None;
                self.report(queue.device().trace(), PageAction::Given, pages.len() as u64);
            }
            (Some(Answer::Give(pages)), Some(failure)) => {
                self.report(queue.device().trace(), PageAction::Refused, pages.len() as u64);
                self.keep(pages);
                self.shortage = Some((Shortage::Refused(failure), Instant::now()));
            }
            (Some(Answer::Take(asked)), None) => {
                let mut output = vec![0; return_bytes(asked)];
                queue.read_output(queue.page_slot(), &reply, &mut output)?;
                self.book_returned(queue.device().trace(), &output)?;
            }
            (Some(Answer::CannotGive), _) => {
                self.shortage = self.shortage.take().map(|(why, _)| (why, Instant::now()));
            }
            _ => {}
        }
        Ok(reply.failure)
    }

    /// Forgets the answer in flight. Pages that it offered stay out of the pool for good.
    pub(super) fn abandon_answer(&mut self, queue: &mut CommandQueue) {
        self.answer = None;
        queue.abandon(1 << queue.page_slot());
    }

    /// Takes in the pages that an output of MANAGE_PAGES lists.
    pub(super) fn book_returned(&mut self, trace: &Trace, output: &[u8]) -> Result<()> {
        let absurd = |what| bad_reply(Some(Opcode::MANAGE_PAGES), what);
        let count = ManagePagesOut::copied_from(output).output_num_entries();
        let (pas, _) = output.get(size_of::<ManagePagesOut>()..).unwrap_or_default().as_chunks();
        let returned = pas.get(..count as usize).ok_or_else(|| {
            absurd(Mlx5Absurdity::TooManyPagesReturned { returned: count, asked: pas.len() })
        })?;
        for page in returned.iter().copied().map(u64::from_be_bytes) {
            if !self.pool.put_back(page) {
                return Err(absurd(Mlx5Absurdity::ForeignPage(page)));
            }
            log::trace!("page {page:#x} returned");
            self.ledger.returned += 1;
        }
        self.report(trace, PageAction::Returned, count.into());
        Ok(())
    }

    /// Puts back pages that firmware never took.
    fn keep(&mut self, pages: Vec<u64>) {
        for page in pages {
            // A refusal only means that firmware has already "returned" it.
            let _ = self.pool.put_back(page);
        }
    }

    /// Firmware's refusal of the pages that it last asked for, if a command that was `started` then
    /// can have been waiting for them. An earlier one explains nothing.
    pub(super) fn refused_gift(&self, started: Instant) -> Option<CommandFailure> {
        match self.shortage {
            Some((Shortage::Refused(failure), at)) if at >= started => Some(failure),
            _ => None,
        }
    }

    /// Whose limit a refused key met, given when its command was `started`.
    pub(super) fn blame(&self, failure: CommandFailure, started: Instant) -> Result<KeyRefusal> {
        if let Some(cause) = self.refused_gift(started) {
            return Err(DriverError::Failed(cause));
        }
        let is_denying = matches!(self.answer, Some(Answer::CannotGive));
        match &self.shortage {
            None | Some((Shortage::Refused(_), _)) => Ok(KeyRefusal::Firmware(failure)),
            Some((_, denied)) if *denied < started && !is_denying => {
                Ok(KeyRefusal::AfterDenial(failure))
            }
            Some((Shortage::Budget | Shortage::Policy, _)) => Ok(KeyRefusal::Budget(Some(failure))),
            Some((Shortage::Host(reason), _)) => {
                Ok(KeyRefusal::HostMemory(reason.clone(), Some(failure)))
            }
        }
    }
}

/// The size of an output with room for so many pages.
fn return_bytes(pages: u64) -> usize {
    size_of::<ManagePagesOut>() + to_usize(pages) * ADDRESS_BYTES
}

fn manage_pages(operation: PageOperation, function: Function, count: u64) -> Result<ManagePagesIn> {
    Ok(ManagePagesIn::new()
        .with_op_mod(operation)
        .with_function_id(function.id)
        .with_embedded_cpu_function(function.is_embedded_cpu)
        .with_input_num_entries(Overflow::fit("input_num_entries", count)?))
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::driver::mlx5::commands::command;

    /// `give_pages` ignores firmware's refusal of pages that firmware itself asked for.
    #[test]
    fn refused_pages_explain_only_the_commands_that_were_in_flight() {
        let failure = |opcode| CommandFailure {
            command: command(opcode),
            modifier: None,
            status: 8,
            syndrome: None,
            delivery_status: 0,
        };
        let (gift, key) = (failure(Opcode::MANAGE_PAGES), failure(Opcode::CREATE_MKEY));
        let start = Instant::now();
        let [before, then, after] = [0, 1, 2].map(|seconds| start + Duration::from_secs(seconds));
        let pages = Pages { shortage: Some((Shortage::Refused(gift), then)), ..Pages::default() };
        assert!(matches!(pages.blame(key, before), Err(DriverError::Failed(it)) if it == gift));
        assert!(matches!(pages.blame(key, after), Ok(KeyRefusal::Firmware(it)) if it == key));
    }
}
