//! `mkey fill` and `mkey churn`.

use hw_defs::adapters::{Family, Product};

use super::churn::Capacity;
use super::pipeline::FREEING_AFTER_SIGNAL;
use super::{ChurnPlan, FillPlan, KeyOptions};
use crate::base::{UsageError, units};
use crate::card::experiment::{self, Needs, Objection, Plan};
use crate::card::{Card, Options, Stopped, Target, bring_up};
use crate::diagnosis::Flags;
use crate::driver::KeyKind;
use crate::results::{KeyResult, Report, StoppedBy};

/// Makes keys until something refuses, frees them, and sees that as many fit again.
pub fn fill(target: &Target, options: &Options, plan: &FillPlan) -> Result<Report, UsageError> {
    experiment::run(target, options, plan)
}

/// Frees and makes keys over and over, with a few held, and looks for a leak.
pub fn churn(target: &Target, options: &Options, plan: &ChurnPlan) -> Result<Report, UsageError> {
    experiment::run(target, options, plan)
}

impl KeyOptions {
    fn validate(&self, Product { family, .. }: &Product) -> Result<Needs, Objection> {
        if self.kind == KeyKind::Cache && *family != Family::Mlx5 {
            return Err(Objection::to(
                "kind",
                format!("--kind cache is for mlx5, and this card is {family}"),
            ));
        }
        if self.size == Some(0) {
            return Err(Objection::to(
                "size",
                "--size must be more than 0; leave it out for keys with no list",
            ));
        }
        Ok(Needs::WHOLE_CARD)
    }
}

impl Plan for FillPlan {
    fn command(&self) -> &'static str {
        "mkey fill"
    }

    fn flags(&self) -> Flags {
        Flags::of(self)
    }

    fn validate(&self, product: &Product) -> Result<Needs, Objection> {
        let needs = self.keys.validate(product)?;
        match self.max.zip(self.expect_at_least) {
            Some((max, expected)) if max < expected => Err(Objection::to(
                "expect-at-least",
                format!("--expect-at-least {expected} cannot be met with --max {max}"),
            )),
            _ => Ok(needs),
        }
    }

    fn run(&self, card: &mut Card, report: &mut Report) -> Result<(), Stopped> {
        let result = report.mkey.insert(Default::default());
        let outcome = super::fill::fill(card, self, result);
        report.verdict.caveats.extend(left_to_reset(result));
        outcome?;
        let limit =
            if result.stopped_by == Some(StoppedBy::Max) { " with no limit reached" } else { "" };
        let again = result
            .refilled
            .map(|keys| format!(", and {keys} again once freed"))
            .unwrap_or_default();
        report.verdict.summary =
            format!("{} {} fit{limit}{again}", result.created, self.keys.describe());
        let untested = "Not exercised: other kinds and sizes of key, and traffic through them.";
        report.verdict.caveats.push(untested.to_owned());
        finish(card, report)
    }
}

impl Plan for ChurnPlan {
    fn command(&self) -> &'static str {
        "mkey churn"
    }

    fn flags(&self) -> Flags {
        Flags::of(self).without(if self.duration.is_some() { &["--cycles"] } else { &[] })
    }

    fn validate(&self, product: &Product) -> Result<Needs, Objection> {
        self.keys.validate(product)
    }

    fn run(&self, card: &mut Card, report: &mut Report) -> Result<(), Stopped> {
        let (result, verdict) = (report.mkey.insert(Default::default()), &mut report.verdict);
        let outcome = super::churn::churn(card, self, result);
        verdict.caveats.extend(left_to_reset(result));
        let capacity = outcome?;
        let (cycles, keys) =
            (units::counted(result.cycles.unwrap_or(0), "cycle"), self.keys.describe());
        let is_clean = !card.has_seen(|_| true);
        verdict.summary = match (capacity, result.refilled) {
            (Capacity::Whole, Some(fitted)) if is_clean => {
                format!("no leak in {cycles} of {keys}: all {fitted} fit afterwards")
            }
            (Capacity::Unknown, Some(fitted)) => {
                format!("{cycles} of {keys} passed, and {fitted} fit afterwards")
            }
            _ => format!("no key was refused in {cycles} of {keys}"),
        };
        if is_clean {
            verdict.caveats.extend((capacity == Capacity::Unknown).then(|| reach(result)));
            verdict.caveats.push(NEXT_AFTER_CLEAN_CHURN.to_owned());
        }
        finish(card, report)
    }
}

fn finish(card: &mut Card, report: &mut Report) -> Result<(), Stopped> {
    if report.mkey.as_ref().is_some_and(|result| result.estimated_bytes_per_key.is_some()) {
        report.verdict.caveats.push(UNSEEN_MEMORY.to_owned());
    }
    bring_up::end_with_health(card)
}

fn left_to_reset(result: &KeyResult) -> Option<String> {
    Some(format!(
        "Freeing got {} after the signal, and left {} to teardown and the reset.",
        units::duration(FREEING_AFTER_SIGNAL),
        units::counted(result.left_to_reset?, "key")
    ))
}

/// Which leaks a churn with no refusal rules out: those that would have filled the card's table.
fn reach(result: &KeyResult) -> String {
    let (cycles, advertised) = (result.cycles.unwrap_or(0), result.advertised.max(1));
    let (ruled_out, one_in) = match cycles / advertised {
        0 => ("is too few to rule out a leak".to_owned(), 1),
        1 => ("rules out a leak of every key".to_owned(), 10),
        rounds => (format!("rules out a leak of one key in {rounds}"), rounds.saturating_mul(10)),
    };
    let next = if one_in == 1 { "every key".to_owned() } else { format!("one key in {one_in}") };
    format!(
        "That {ruled_out} on a card that advertises {advertised} keys. A leak of {next} would show within --cycles {}.",
        advertised.saturating_mul(one_in)
    )
}

const UNSEEN_MEMORY: &str = "This function's keys live in memory that another function gives, which cannot be seen from here. \
    An estimate of it was held against --memory, and a leak of it would go unnoticed.";
const NEXT_AFTER_CLEAN_CHURN: &str = "Look next at other keys (--kind, --size); then at the software above, \
    with `rdma resource show mr` and the kernel's key cache while the failure lasts.";
