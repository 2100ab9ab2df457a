//! As many keys as fit, twice.

use std::time::Instant;

use super::{KeyOptions, KeyResult, free, prepare, refill, report_leak, report_limit};
use crate::checks::{Bench, Stopped};
use crate::observation::{KeyEvent, KeyRefusal, Observation};
use crate::units;

/// Memory is lent in blocks, so a refill under a budget may end this fraction short by chance.
const BUDGET_SLACK: u64 = 16;

/// How far to fill.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct FillPlan {
    /// What keys to make.
    pub keys: KeyOptions,
    /// Stop at this many.
    pub max: Option<u64>,
    /// Fewer than this many is an error.
    pub expect_at_least: Option<u64>,
}

pub(crate) fn fill(
    bench: &mut Bench,
    plan: &FillPlan,
    result: &mut KeyResult,
) -> Result<(), Stopped> {
    let mut keys = prepare(bench, &plan.keys)?;
    bench.step("fill", |bench| {
        let (started, lent_before) = (Instant::now(), bench.device.lent_bytes());
        let filled = keys.fill_to_limit(bench, "fill", plan.max.unwrap_or(u64::MAX));
        keys.measure(bench, filled.is_err(), result);
        if keys.created > 0 {
            result.per_second = Some(keys.created as f64 / started.elapsed().as_secs_f64());
            result.bytes_per_key = Some(
                bench.device.lent_bytes().saturating_sub(lent_before) as f64 / keys.created as f64,
            );
        }
        filled?;
        let cancelled = bench.device.cancel().is_requested();
        let limit = keys.refusal.take().map(|refusal| report_limit(bench, &keys, refusal, true));
        if let Some(expected) =
            plan.expect_at_least.filter(|&expected| keys.created < expected && !cancelled)
        {
            bench.observe_problem(Observation::Key(KeyEvent::TooFew {
                created: keys.created,
                expected,
            }));
        }
        let then = limit.map(|words| format!(", then {words}")).unwrap_or_default();
        Ok(format!("{}{then}", units::counted(keys.created, "key")))
    })?;
    let freed = free(bench, "free", &mut keys);
    result.destroyed = keys.destroyed;
    freed?;
    if keys.confused || result.created == 0 {
        return Ok(());
    }
    let Some(refusal) = refill(bench, &mut keys, result)? else { return Ok(()) };
    let missing = result.created - result.refilled.unwrap_or(0);
    match refusal {
        KeyRefusal::Firmware(failure) if !failure.is_exhaustion() => {
            bench.observe_in_step("refill", Observation::CommandFailed(failure));
        }
        // What the host has to give changes by itself, so this says nothing of the card.
        KeyRefusal::HostMemory(..) => {}
        KeyRefusal::Budget(_) if missing <= result.created / BUDGET_SLACK => {}
        refusal => report_leak(bench, refusal, result),
    }
    Ok(())
}
