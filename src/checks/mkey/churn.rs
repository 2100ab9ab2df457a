//! A few keys, freed and made over and over.

use std::time::{Duration, Instant};

use super::{KeyOptions, KeyResult, free, prepare, refill, report_leak, report_limit};
use crate::checks::{Bench, Stopped};
use crate::observation::{KeyEvent, KeyRefusal, Observation};
use crate::units;

/// Firmware borrows in batches and keeps some spare, so growth below this means nothing.
const NOTABLE_GROWTH: u64 = 2 << 20;

/// How long to churn.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ChurnPlan {
    /// What keys to make.
    pub keys: KeyOptions,
    /// How often to free a key and make another, where there is no `duration`.
    pub cycles: u64,
    /// Go on for this long.
    pub duration: Option<Duration>,
    /// How many keys to hold.
    pub live: u64,
}

impl Default for ChurnPlan {
    fn default() -> Self {
        Self { keys: KeyOptions::default(), cycles: 1_000_000, duration: None, live: 64 }
    }
}

pub(crate) fn churn(
    bench: &mut Bench,
    plan: &ChurnPlan,
    result: &mut KeyResult,
) -> Result<(), Stopped> {
    let mut keys = prepare(bench, &plan.keys)?;
    let live = plan.live.max(1);
    let mut refused_by_firmware = None;
    bench.step("churn", |bench| {
        let held = keys.fill(bench, "hold", live);
        let (started, before, warm) = (Instant::now(), bench.device.lent_bytes(), keys.created);
        let (progress, most) =
            (bench.progress.clone(), plan.duration.is_none().then_some(plan.cycles));
        let churned = held.and_then(|()| {
            keys.churn(bench, live, most.unwrap_or(u64::MAX), |cycles| {
                progress.report("churn", cycles, most);
                plan.duration.is_none_or(|duration| started.elapsed() < duration)
            })
        });
        let cycles = keys.created - warm;
        keys.measure(bench, churned.is_err(), result);
        result.cycles = Some(cycles);
        result.per_second = (cycles > 0).then(|| cycles as f64 / started.elapsed().as_secs_f64());
        churned?;

        let after = bench.device.lent_bytes();
        let halfway = result.samples.iter().rfind(|sample| sample.created <= warm + cycles / 2);
        let still_grows = halfway.is_none_or(|sample| after > sample.lent_bytes);
        let ran_out =
            matches!(keys.refusal, Some(KeyRefusal::Budget(_) | KeyRefusal::HostMemory(..)));
        let growth = after.saturating_sub(before);
        if (growth >= NOTABLE_GROWTH && still_grows) || (growth > 0 && ran_out) {
            bench.observe(Observation::Key(KeyEvent::MemoryGrew {
                before,
                after,
                live: warm,
                cycles,
            }));
        }
        let then = match keys.refusal.take() {
            Some(KeyRefusal::Firmware(failure)) if warm == live && failure.is_exhaustion() => {
                refused_by_firmware = Some(failure);
                ", then firmware refused a key".to_owned()
            }
            Some(refusal) => format!(", then {}", report_limit(bench, &keys, refusal, false)),
            None => String::new(),
        };
        Ok(format!("{} with {warm} held{then}", units::counted(cycles, "cycle")))
    })?;
    let freed = free(bench, "free", &mut keys);
    result.destroyed = keys.destroyed;
    freed?;
    // It is a leak only if the room is still missing with every key freed, and memory to be had.
    let Some(failure) = refused_by_firmware else { return Ok(()) };
    match refill(bench, &mut keys, result) {
        Ok(Some(KeyRefusal::Firmware(_))) => {
            report_leak(bench, KeyRefusal::Firmware(failure), result)
        }
        _ => bench.observe_in_step("churn", Observation::CommandFailed(failure)),
    }
    Ok(())
}
