//! MKeys: one, as many as fit, or a few over and over.

mod churn;
mod experiment;
mod fill;
mod memory;
mod pipeline;
mod plans;

use std::time::Instant;

pub use experiment::{churn, fill};
pub use plans::{ChurnPlan, FillPlan, KeyOptions};

use super::irq;
use crate::base::units;
use crate::card::{Card, Stopped};
use crate::driver::{Completion, DriverError, KeyKind, KeyShape, Result};
use crate::observation::{KeyEvent, KeyMemory, KeyRefusal, Observation};
use crate::results::{KeyResult, StoppedBy};
use memory::Holding;
use pipeline::Pipeline;

/// Two pages, so that the key of `check` has a translation list.
const SINGLE_KEY_BYTES: u64 = 8192;

/// A step that makes a key, reads it back and frees it.
pub(crate) fn single(card: &mut Card, result: &mut KeyResult) -> Result<String> {
    let plan = card
        .adapter
        .prepare_keys(KeyShape { kind: KeyKind::Plain, bytes: Some(SINGLE_KEY_BYTES) })?;
    let mut keys = Pipeline::new(card, plan, Some(1));
    let made = keys.fill(card, "mkey", 1);
    keys.measure(card, made.is_err(), result);
    made?;
    let Some(key) = keys.oldest() else {
        return match keys.refusal.take() {
            Some(KeyRefusal::Firmware(failure)) => Err(DriverError::Failed(failure)),
            Some(refusal) => Ok(report_limit(card, &keys, refusal, false)),
            None => Err(DriverError::Cancelled),
        };
    };
    let described = card.adapter.verify_key(key);
    // After a refused query the key can still be freed; a card that hangs is left to teardown.
    let freed = match described {
        Ok(_) | Err(DriverError::Failed(_) | DriverError::BadReply { .. }) => keys.free(card),
        Err(_) => Ok(()),
    };
    result.destroyed = keys.destroyed;
    let described = described?;
    freed.map(|()| format!("made, read back and freed: {described}"))
}

fn prepare(card: &mut Card, options: &KeyOptions) -> std::result::Result<Pipeline, Stopped> {
    if options.completion == Completion::Irq {
        card.step("events", irq::complete_by_interrupt)?;
    }
    let mut keys = None;
    card.step("prepare", |card| {
        let plan =
            card.adapter.prepare_keys(KeyShape { kind: options.kind, bytes: options.size })?;
        let keys = keys.insert(Pipeline::new(card, plan, options.depth));
        Ok(format!(
            "{}; {} advertised, {} in flight",
            options.describe(),
            units::counted(plan.advertised, "key"),
            units::counted(keys.depth as u64, "command")
        ))
    })?;
    keys.ok_or(Stopped)
}

/// A step that runs after a signal too.
fn free(
    card: &mut Card,
    name: &str,
    keys: &mut Pipeline,
    result: &mut KeyResult,
) -> std::result::Result<(), Stopped> {
    let (started, live) = (Instant::now(), keys.live());
    let outcome = keys.free(card).map(|()| {
        result.left_to_reset = Some(keys.live()).filter(|&left| left > 0);
        let left = match (result.left_to_reset, card.adapter.page_use()) {
            (Some(left), _) => format!("{left} left to teardown and the reset"),
            _ if keys.unseen_bytes_per_key().is_some() => "their memory is not seen".to_owned(),
            (_, Some(pages)) => format!("firmware holds {}", units::counted(pages.held, "page")),
            (_, None) => format!("{} still mapped", units::size(card.device.mapped_bytes())),
        };
        format!("{} freed; {left}", units::counted(live - keys.live(), "key"))
    });
    card.record(name, started, outcome)
}

/// How far a fill got after every key had been freed.
struct Refill {
    wanted: u64,
    fitted: u64,
    /// The limit that kept the rest from fitting. There is none after a signal or a failure.
    refusal: Option<KeyRefusal>,
    /// What firmware held then.
    holding: Holding,
}

/// With every key freed, makes `wanted` keys in the step `name`, and frees them again.
fn refill(
    card: &mut Card,
    name: &'static str,
    keys: &mut Pipeline,
    wanted: u64,
    result: &mut KeyResult,
) -> std::result::Result<Refill, Stopped> {
    card.step(name, |card| {
        keys.fill_to_limit(card, name, wanted)?;
        if let Some(KeyRefusal::Firmware(failure)) = keys.refusal.take_if(|it| !it.is_limit()) {
            card.observe_problem(Observation::CommandFailed(failure));
        }
        Ok(format!("{} of {} fit again", keys.live(), units::counted(wanted, "key")))
    })?;
    let (fitted, is_whole) = (keys.live(), !card.device.cancel().is_requested());
    result.refilled = is_whole.then_some(fitted);
    let refusal = keys.refusal.take().filter(|_| is_whole);
    let refill = Refill { wanted, fitted, refusal, holding: Holding::now(card) };
    free(card, "free-again", keys, result).map(|()| refill)
}

fn report_leak(card: &mut Card, keys: &Pipeline, refusal: KeyRefusal, refill: &Refill) {
    let leak = KeyEvent::Leak {
        refusal,
        reached: refill.wanted,
        refilled: refill.fitted,
        created: keys.created - refill.fitted,
        destroyed: keys.destroyed - refill.fitted,
        memory: keys.memory(card),
    };
    card.observe_in_step("refill", Observation::Key(leak));
}

/// Records a refusal, and names it in a few words. One that is about no limit is a failed command,
/// and so is firmware's refusal of the very first key.
fn report_limit(card: &mut Card, keys: &Pipeline, refusal: KeyRefusal, sought: bool) -> String {
    let words = match &refusal {
        KeyRefusal::Firmware(failure) if !failure.is_exhaustion() || keys.created == 0 => {
            card.observe_problem(Observation::CommandFailed(*failure));
            return "firmware refused a key".to_owned();
        }
        KeyRefusal::Firmware(_) | KeyRefusal::AfterDenial(_) => "firmware refused a key".to_owned(),
        KeyRefusal::Budget(_) | KeyRefusal::Estimate(_) => "the memory budget is spent".to_owned(),
        KeyRefusal::HostMemory(..) => "the host refused memory".to_owned(),
        KeyRefusal::TableFull(table) => format!("table {} is full", table.name),
    };
    let (live, sought) = (keys.peak_live, sought && keys.created > 0);
    let (advertised, memory) = (keys.advertised(), keys.memory(card));
    let limit = KeyEvent::Limit { refusal, live, advertised, memory, sought };
    if sought {
        card.observe(Observation::Key(limit))
    } else {
        card.observe_problem(Observation::Key(limit))
    }
    words
}

impl Pipeline {
    fn memory(&self, card: &Card) -> KeyMemory {
        let (mapped, budget) = (card.device.mapped_bytes(), card.device.budget());
        KeyMemory { mapped, budget, is_unseen: self.unseen_bytes_per_key().is_some() }
    }

    /// Writes down the counts, the curve and what stopped the making of keys. Later keys are not
    /// measured.
    fn measure(&mut self, card: &Card, card_failed: bool, result: &mut KeyResult) {
        (result.created, result.destroyed, result.peak_live) =
            (self.created, self.destroyed, self.peak_live);
        (result.advertised, result.depth) = (self.advertised(), self.depth);
        result.estimated_bytes_per_key = self.unseen_bytes_per_key();
        if let Some(curve) = self.curve.take() {
            (result.samples, result.latency) =
                curve.finish(self.created, card.device.mapped_bytes());
        }
        let (stopped_by, failure) = match &self.refusal {
            Some(KeyRefusal::Firmware(failure)) => (StoppedBy::Firmware, Some(*failure)),
            Some(KeyRefusal::Budget(failure) | KeyRefusal::HostMemory(_, failure)) => {
                (StoppedBy::Memory, *failure)
            }
            Some(KeyRefusal::AfterDenial(failure)) => (StoppedBy::Memory, Some(*failure)),
            Some(KeyRefusal::Estimate(_)) => (StoppedBy::Memory, None),
            Some(KeyRefusal::TableFull(..)) => (StoppedBy::Table, None),
            None if card.device.cancel().is_requested() => (StoppedBy::Signal, None),
            None if self.confused || card_failed => return,
            None => (StoppedBy::Max, None),
        };
        result.stopped_by = Some(stopped_by);
        (result.status, result.syndrome) =
            (failure.map(|f| f.status), failure.and_then(|f| f.syndrome));
    }
}
