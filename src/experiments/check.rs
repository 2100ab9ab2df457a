//! `check`.

use hw_defs::adapters::Product;

use super::{irq, mkey};
use crate::base::UsageError;
use crate::card::experiment::{self, Needs, Objection, Plan, find_step};
use crate::card::{Card, Options, Stopped, Target, bring_up};
use crate::diagnosis::Flags;
use crate::driver;
use crate::results::Report;

/// Bring a device up, test an interrupt and a key, tear down and diagnose.
#[derive(Clone, Debug, Default, clap::Args, serde::Serialize)]
#[command(after_help = "Examples:
  hcadiag check 0000:01:00.0
  hcadiag check model:cx4lx --until init-hca -v
  hcadiag check model:sinai --fault irq-drop")]
#[non_exhaustive]
pub struct CheckPlan {
    /// Stop after this step and tear down.
    #[arg(long, value_name = "STEP")]
    pub until: Option<String>,
}

/// Brings the device up, tests an interrupt and an MKey, tears down and diagnoses.
pub fn check(target: &Target, options: &Options, plan: &CheckPlan) -> Result<Report, UsageError> {
    experiment::run(target, options, plan)
}

impl Plan for CheckPlan {
    fn command(&self) -> &'static str {
        "check"
    }

    fn flags(&self) -> Flags {
        Flags::of(self)
    }

    fn validate(&self, product: &Product) -> Result<Needs, Objection> {
        let known = [&["open"], driver::steps(product), self.steps()].concat();
        let until = self.until.as_ref().map(|name| find_step(name, &known)).transpose()?;
        Ok(Needs { until, ..Needs::default() })
    }

    fn steps(&self) -> &'static [&'static str] {
        &["irq", "mkey", "health"]
    }

    fn run(&self, card: &mut Card, report: &mut Report) -> Result<(), Stopped> {
        let until = self.validate(card.product).ok().and_then(|needs| needs.until);
        for &step in self.steps() {
            if let Some(last) = until.filter(|&last| card.has_run(last)) {
                report.verdict.summary = format!("passed up to step {last}");
                let untested = "Not exercised: the steps that are marked as skipped.";
                report.verdict.caveats.push(untested.to_owned());
                return Ok(());
            }
            card.step(step, |card| match step {
                "irq" => irq::quick_test(card, report.irq.insert(Default::default())),
                "mkey" => mkey::single(card, report.mkey.insert(Default::default())),
                _ => bring_up::health(card),
            })?;
        }
        let untested = "Not exercised: the other vectors (hcadiag irq), key limits (hcadiag mkey), other DMA addresses and layouts (hcadiag dma), ports and traffic.";
        report.verdict.caveats.push(untested.to_owned());
        Ok(())
    }
}
