//! `mkey fill` and `mkey churn`.

use hw_defs::adapters::{Family, Product};

use super::session::{self, Experiment};
use super::site::Impact;
use super::{Options, Target, UsageError};
use crate::checks::mkey::{self, ChurnPlan, FillPlan, KeyOptions, StoppedBy};
use crate::checks::{Bench, Stopped, bring_up};
use crate::driver::KeyKind;
use crate::report::Report;
use crate::units;

/// Makes keys until something refuses, frees them, and sees that as many fit again.
pub fn fill(target: &Target, options: &Options, plan: &FillPlan) -> Result<Report, UsageError> {
    session::run(target, options, &mut Keys::Fill(plan))
}

/// Frees and makes keys over and over, with a few held, and looks for a leak.
pub fn churn(target: &Target, options: &Options, plan: &ChurnPlan) -> Result<Report, UsageError> {
    session::run(target, options, &mut Keys::Churn(plan))
}

#[derive(Clone, Copy)]
enum Keys<'a> {
    Fill(&'a FillPlan),
    Churn(&'a ChurnPlan),
}

impl Keys<'_> {
    fn options(&self) -> &KeyOptions {
        match self {
            Self::Fill(plan) => &plan.keys,
            Self::Churn(plan) => &plan.keys,
        }
    }

    /// Such as "plain keys of 1 MiB".
    fn describe(&self) -> String {
        let KeyOptions { kind, size, .. } = self.options();
        let kind = if *kind == KeyKind::Cache { "cache" } else { "plain" };
        format!(
            "{kind} keys{}",
            size.map(|bytes| format!(" of {}", units::size(bytes))).unwrap_or_default()
        )
    }
}

impl Experiment for Keys<'_> {
    fn command(&self) -> &'static str {
        match self {
            Self::Fill(_) => "mkey fill",
            Self::Churn(_) => "mkey churn",
        }
    }

    fn validate(&mut self, product: &Product) -> Result<(), UsageError> {
        let problem = match (*self, self.options()) {
            (_, KeyOptions { kind: KeyKind::Cache, .. }) if product.family != Family::Mlx5 => {
                format!("--kind cache is for mlx5, and this card is {}", product.family)
            }
            (_, KeyOptions { size: Some(0), .. }) => {
                "--size must be more than 0; leave it out for keys with no list".to_owned()
            }
            (Self::Fill(&FillPlan { max: Some(max), expect_at_least: Some(expected), .. }), _)
                if max < expected =>
            {
                format!("--expect-at-least {expected} cannot be met with --max {max}")
            }
            _ => return Ok(()),
        };
        Err(UsageError(problem))
    }

    fn impact(&self) -> Impact {
        Impact::WholeCard
    }

    fn run(&mut self, bench: &mut Bench, _: &Options, report: &mut Report) -> Result<(), Stopped> {
        let (result, verdict, keys) =
            (report.mkey.insert(Default::default()), &mut report.verdict, self.describe());
        match self {
            Self::Fill(plan) => {
                mkey::fill(bench, plan, result)?;
                let limit = if result.stopped_by == Some(StoppedBy::Max) {
                    " with no limit reached"
                } else {
                    ""
                };
                let again = result
                    .refilled
                    .map(|keys| format!(", and {keys} again once freed"))
                    .unwrap_or_default();
                verdict.summary = format!("{} {keys} fit{limit}{again}", result.created);
                verdict.caveats.push(
                    "Not exercised: other kinds and sizes of key, and traffic through them."
                        .to_owned(),
                );
            }
            Self::Churn(plan) => {
                mkey::churn(bench, plan, result)?;
                let cycles = units::counted(result.cycles.unwrap_or(0), "cycle");
                verdict.summary = format!("no leak in {cycles} of {keys}");
                if bench.observed.is_empty() {
                    verdict.caveats.push(NEXT_AFTER_CLEAN_CHURN.to_owned());
                } else {
                    verdict.summary = format!("no key was refused in {cycles} of {keys}");
                }
            }
        }
        bring_up::end_with_health(bench)
    }
}

const NEXT_AFTER_CLEAN_CHURN: &str = "Look next at other keys (--kind, --size) and more cycles; then at the software above, \
    with `rdma resource show mr` and the kernel's key cache while the failure lasts.";
