//! As many keys as fit, twice.

use std::time::Instant;

use super::{FillPlan, Holding, free, prepare, refill, report_leak, report_limit};
use crate::base::units;
use crate::card::{Card, Stopped};
use crate::observation::{KeyEvent, KeyRefusal, Observation};
use crate::results::KeyResult;

/// Keys lie in blocks, so in the same memory a refill may end this fraction short by chance.
const BUDGET_SLACK: u64 = 16;

pub(crate) fn fill(
    card: &mut Card,
    plan: &FillPlan,
    result: &mut KeyResult,
) -> Result<(), Stopped> {
    let mut keys = prepare(card, &plan.keys)?;
    let (allowance, empty) = (keys.allowance, Holding::now(card));
    // If every key leaks, the refill takes as much again.
    keys.allowance /= 2;
    card.step("fill", |card| {
        let (started, mapped_before) = (Instant::now(), card.device.mapped_bytes());
        keys.time_limit = plan.duration.map(|duration| (started, duration));
        let filled = keys.fill_to_limit(card, "fill", plan.max.unwrap_or(u64::MAX));
        keys.time_limit = None;
        keys.measure(card, filled.is_err(), result);
        if keys.created > 0 {
            result.per_second = Some(keys.created as f64 / started.elapsed().as_secs_f64());
            let grown = card.device.mapped_bytes().saturating_sub(mapped_before);
            let is_seen = keys.unseen_bytes_per_key().is_none();
            result.bytes_per_key = is_seen.then(|| grown as f64 / keys.created as f64);
        }
        filled?;
        let cancelled = card.device.cancel().is_requested();
        let limit = keys.refusal.take().map(|refusal| report_limit(card, &keys, refusal, true));
        if let Some(expected) =
            plan.expect_at_least.filter(|&expected| keys.created < expected && !cancelled)
        {
            card.observe_problem(Observation::Key(KeyEvent::TooFew {
                created: keys.created,
                expected,
            }));
        }
        let then = limit.map(|words| format!(", then {words}")).unwrap_or_default();
        Ok(format!("{}{then}", units::counted(keys.created, "key")))
    })?;
    let full = Holding::now(card);
    let freed = free(card, "free", &mut keys, result);
    result.destroyed = keys.destroyed;
    freed?;
    if keys.confused || result.created == 0 {
        return Ok(());
    }
    keys.allowance = allowance;
    let mut refill = refill(card, "refill", &mut keys, result.peak_live, result)?;
    let slack = budget_slack(result.created, [empty, full, refill.holding]);
    match refill.refusal.take() {
        // What the host has to give changes by itself, so this says nothing of the card.
        None | Some(KeyRefusal::HostMemory(..) | KeyRefusal::Estimate(_)) => {}
        Some(KeyRefusal::Budget(_) | KeyRefusal::AfterDenial(_))
            if refill.wanted - refill.fitted <= slack => {}
        Some(refusal) => report_leak(card, &keys, refusal, &refill),
    }
    Ok(())
}

/// How many of the first fill's `keys` a refill that ends at the budget may lack with no leak.
///
/// mlx5 firmware gets a batch of pages whole or not at all, so the refill may end with up to a
/// batch less than the first fill had. The keys that this memory would have held are not missed.
fn budget_slack(keys: u64, [empty, full, refilled]: [Holding; 3]) -> u64 {
    let shortfall = full.bytes.saturating_sub(refilled.bytes).min(refilled.batch);
    let taken = full.bytes.saturating_sub(empty.bytes).max(1);
    let share = (u128::from(keys) * u128::from(shortfall)).div_ceil(taken.into());
    u64::try_from(share).unwrap_or(u64::MAX).saturating_add(keys / BUDGET_SLACK)
}
