//! `mkey fastreg`.

mod cycles;

use std::time::Duration;

use hw_defs::adapters::{Family, Product};

use crate::base::{UsageError, units};
use crate::card::experiment::{self, Needs, Objection, Plan};
use crate::card::{Card, Options, Stopped, Target, bring_up};
use crate::diagnosis::Flags;
use crate::results::{FastregResult, Fence, Report};

/// Register and invalidate a key by work request, over and over (mlx5).
#[derive(Clone, Copy, Debug, clap::Args, serde::Serialize)]
#[command(after_help = "Examples:
  hcadiag mkey fastreg 0000:01:00.0 --cycles 10000000
  hcadiag mkey fastreg model:cx4lx --fence none
  hcadiag mkey fastreg model:cx4 --fault umr-error=500")]
#[non_exhaustive]
pub struct FastregPlan {
    /// How often to register the key and invalidate it.
    #[arg(long, value_name = "N", default_value_t = FastregPlan::default().cycles, value_parser = units::parse_count)]
    pub cycles: u64,
    /// Go on for this long, in place of a number of cycles.
    #[arg(long, conflicts_with = "cycles", value_parser = units::parse_duration)]
    #[serde(serialize_with = "Flags::duration_text")]
    pub duration: Option<Duration>,
    /// What each registration waits for. By default what the card asks for, as in Linux.
    #[arg(long, value_enum, ignore_case = true)]
    pub fence: Option<Fence>,
}

impl Default for FastregPlan {
    fn default() -> Self {
        Self { cycles: 10_000, duration: None, fence: None }
    }
}

/// Registers and invalidates a key by work request, over and over, on an mlx5 card. Where the card
/// allows loopback, it writes through each registration and checks the bytes.
pub fn fastreg(
    target: &Target,
    options: &Options,
    plan: &FastregPlan,
) -> Result<Report, UsageError> {
    experiment::run(target, options, plan)
}

impl Plan for FastregPlan {
    fn command(&self) -> &'static str {
        "mkey fastreg"
    }

    fn flags(&self) -> Flags {
        Flags::of(self).without(if self.duration.is_some() { &["--cycles"] } else { &[] })
    }

    fn validate(&self, product: &Product) -> Result<Needs, Objection> {
        match product.family {
            Family::Mlx5 => Ok(Needs::WHOLE_CARD),
            family => Err(Objection::from(format!(
                "mkey fastreg is for mlx5, and this card is {family}; `mkey churn` registers keys by command"
            ))),
        }
    }

    fn run(&self, card: &mut Card, report: &mut Report) -> Result<(), Stopped> {
        let outcome = cycles::fastreg(card, self, &mut report.fastreg);
        if let Some(result) = &report.fastreg {
            let cycles = units::counted(result.cycles, "cycle");
            report.verdict.summary =
                format!("no error in {cycles} of fast registration with fence {}", result.fence);
            report.verdict.caveats.extend(caveats(result));
        }
        bring_up::end_with_health(card).and(outcome)
    }
}

fn caveats(result: &FastregResult) -> Vec<String> {
    let unexercised = if result.loopback { "" } else { "access through the key, " };
    let mut caveats = vec![format!(
        "Not exercised: {unexercised}other QPs at the same time, long lists and invalidation by a peer."
    )];
    if result.fence < result.advised_fence {
        caveats.push(format!(
            "The card asks for the fence {}, so a failure with a weaker one is no fault of the card's.",
            result.advised_fence
        ));
    }
    caveats
}
