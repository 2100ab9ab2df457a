//! A few keys, freed and made over and over.

use std::time::Instant;

use super::memory::Growth;
use super::pipeline::Pipeline;
use super::{ChurnPlan, Holding, free, prepare, refill, report_leak, report_limit};
use crate::base::{Goal, units};
use crate::card::{Card, Stopped};
use crate::observation::{CommandFailure, FullTable, KeyEvent, KeyRefusal, Observation};
use crate::results::{KeyResult, StoppedBy};

/// Filling the card after a churn is cheap if it holds at most this many times the keys just made,
const MAX_CAPACITY_RATIO: u64 = 4;
/// and at most this many: eight minutes at the 480 µs that Linux commit dd1b913fb0d0 measured to
/// make and destroy a key.
const MAX_CHEAP_CAPACITY: u64 = 1 << 20;

/// What is known of the room for keys after a churn.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Capacity {
    /// All that the card advertises fitted, so no key has leaked.
    Whole,
    Unknown,
}

pub(crate) fn churn(
    card: &mut Card,
    plan: &ChurnPlan,
    result: &mut KeyResult,
) -> Result<Capacity, Stopped> {
    let mut keys = prepare(card, &plan.keys)?;
    let live = plan.live.max(1);
    let mut refused_by_firmware = None;
    card.step("churn", |card| {
        let held = keys.fill_to_limit(card, "hold", live);
        let (started, warm) = (Instant::now(), keys.created);
        let mut growth = Growth::from(Holding::now(card));
        let (progress, goal) =
            (card.options.progress.clone(), Goal::time_or(plan.duration, plan.cycles));
        let churned = held.and_then(|()| {
            keys.churn(card, live, goal.count.unwrap_or(u64::MAX), |card, cycles| {
                growth.note(Holding::now(card), cycles);
                progress.report("churn", cycles, goal);
                !goal.is_reached(cycles, || started.elapsed())
            })
        });
        let cycles = keys.created - warm;
        keys.measure(card, churned.is_err(), result);
        result.cycles = Some(cycles);
        result.per_second = (cycles > 0).then(|| cycles as f64 / started.elapsed().as_secs_f64());
        churned?;

        let ran_out =
            matches!(keys.refusal, Some(KeyRefusal::Budget(_) | KeyRefusal::HostMemory(..)));
        let now = Holding::now(card);
        if let Some(before) = growth.notable(now, cycles, ran_out) {
            let grew = KeyEvent::MemoryGrew { before, after: now.bytes, live: warm, cycles };
            card.observe(Observation::Key(grew));
        }
        let then = match keys.refusal.take() {
            Some(KeyRefusal::Firmware(failure)) if warm == live && failure.is_exhaustion() => {
                refused_by_firmware = Some(failure);
                ", then firmware refused a key".to_owned()
            }
            Some(KeyRefusal::Estimate(bytes_per_key)) if warm == live => {
                let budget = card.device.budget();
                let cut = Observation::Key(KeyEvent::CutShort { cycles, bytes_per_key, budget });
                if cycles == 0 {
                    card.observe_problem(cut)
                } else {
                    card.observe(cut)
                }
                ", then the memory budget is spent".to_owned()
            }
            Some(refusal) => format!(", then {}", report_limit(card, &keys, refusal, false)),
            None => String::new(),
        };
        Ok(format!("{} with {warm} held{then}", units::counted(cycles, "cycle")))
    })?;
    let freed = free(card, "free", &mut keys, result);
    result.destroyed = keys.destroyed;
    freed?;
    let is_cheap = keys.advertised()
        <= keys.created.saturating_mul(MAX_CAPACITY_RATIO).min(MAX_CHEAP_CAPACITY);
    let is_clean = result.stopped_by == Some(StoppedBy::Max);
    match refused_by_firmware {
        Some(failure) => judge_refusal(card, &mut keys, failure, result),
        None if is_cheap && is_clean => return test_capacity(card, &mut keys, result),
        None => {}
    }
    Ok(Capacity::Unknown)
}

/// It is a leak only if the room is still missing with every key freed, and memory to be had.
fn judge_refusal(
    card: &mut Card,
    keys: &mut Pipeline,
    failure: CommandFailure,
    result: &mut KeyResult,
) {
    match refill(card, "refill", keys, result.peak_live, result) {
        Ok(refill) if matches!(refill.refusal, Some(KeyRefusal::Firmware(_))) => {
            report_leak(card, keys, KeyRefusal::Firmware(failure), &refill);
        }
        _ => card.observe_in_step("churn", Observation::CommandFailed(failure)),
    }
}

/// Fills the card. Firmware that refuses short of what it advertises may only have a lower limit,
/// so it is a leak only if fewer fit the next time.
fn test_capacity(
    card: &mut Card,
    keys: &mut Pipeline,
    result: &mut KeyResult,
) -> Result<Capacity, Stopped> {
    let first = refill(card, "capacity", keys, keys.advertised(), result)?;
    match first.refusal {
        None if first.fitted == first.wanted => return Ok(Capacity::Whole),
        // The driver's own keys have the rest of the table.
        Some(KeyRefusal::TableFull(FullTable { enough: None, .. })) => return Ok(Capacity::Whole),
        Some(KeyRefusal::Firmware(_)) => {}
        _ => return Ok(Capacity::Unknown),
    }
    let mut second = refill(card, "refill", keys, first.fitted.max(result.peak_live), result)?;
    if let Some(refusal @ KeyRefusal::Firmware(_)) = second.refusal.take() {
        report_leak(card, keys, refusal, &second);
    } else if second.fitted == second.wanted {
        let (advertised, cycles) = (first.wanted, result.cycles.unwrap_or(0));
        let short = KeyEvent::BelowAdvertised { fitted: first.fitted, advertised, cycles };
        card.observe(Observation::Key(short));
    }
    Ok(Capacity::Unknown)
}
