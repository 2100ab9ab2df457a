//! `info`.

use hw_defs::adapters::Family;

use crate::base::UsageError;
use crate::card::experiment::{self, Plan};
use crate::card::{Card, Options, Stopped, Target, bring_up};
use crate::driver;
use crate::message::register::sensor_facts;
use crate::results::Report;

/// Show firmware, capabilities and health.
#[derive(Clone, Debug, Default, clap::Args)]
#[command(after_help = "Examples:
  hcadiag info 0000:01:00.0
  hcadiag info model:cx6dx --json
  hcadiag info 0000:01:00.0 --export-card my-card.toml")]
#[non_exhaustive]
pub struct InfoPlan {}

/// Brings the device up and reads its firmware, capabilities and health.
pub fn info(target: &Target, options: &Options) -> Result<Report, UsageError> {
    experiment::run(target, options, &InfoPlan {})
}

impl InfoPlan {
    /// Runs with more to gather in the step `details`.
    pub(crate) fn run_with(
        card: &mut Card,
        report: &mut Report,
        gather: impl FnOnce(&mut Card) -> driver::Result<()>,
    ) -> Result<(), Stopped> {
        card.step("details", |card| {
            card.adapter.query_details()?;
            if card.family() == Family::Mlx5 {
                let mut registers = Vec::new();
                driver::read_sensors(&mut registers, |id, request| {
                    driver::read_register(&mut *card.adapter, id, request)
                })?;
                report.sensors = sensor_facts(&registers);
            }
            gather(card).map(|()| String::new())
        })?;
        let untested = "Not exercised: interrupts, MKeys, ports and traffic.";
        report.verdict.caveats.push(untested.to_owned());
        card.step("health", bring_up::health)
    }
}

impl Plan for InfoPlan {
    fn command(&self) -> &'static str {
        "info"
    }

    fn steps(&self) -> &'static [&'static str] {
        &["details", "health"]
    }

    fn run(&self, card: &mut Card, report: &mut Report) -> Result<(), Stopped> {
        Self::run_with(card, report, |_| Ok(()))
    }
}
