//! `icm`.

use crate::base::UsageError;
use crate::card::experiment::{self, Plan};
use crate::card::{Card, Options, Stopped, Target, bring_up};
use crate::results::Report;

/// Show the context tables and the host memory behind them; on mlx5, the firmware pages.
#[derive(Clone, Debug, Default, clap::Args)]
#[command(after_help = "Examples:
  hcadiag icm 0000:01:00.0
  hcadiag icm model:sinai --profile mcg-entry-size=64
  hcadiag icm model:cx3 --profile host-memory=256GiB,dmpt=1M --json")]
#[non_exhaustive]
pub struct IcmPlan {}

/// Brings the device up and reports the host memory that its firmware works in: the context tables
/// of an mthca or mlx4 card, or the pages that an mlx5 card was given.
pub fn icm(target: &Target, options: &Options) -> Result<Report, UsageError> {
    experiment::run(target, options, &IcmPlan {})
}

impl Plan for IcmPlan {
    fn command(&self) -> &'static str {
        "icm"
    }

    fn run(&self, card: &mut Card, report: &mut Report) -> Result<(), Stopped> {
        let caveat = "Not exercised: interrupts, MKeys, and the memory that is mapped on demand.";
        report.verdict.caveats.push(caveat.to_owned());
        card.step("health", bring_up::health)
    }
}
