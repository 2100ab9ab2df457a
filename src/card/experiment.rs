//! What every experiment is to a card.

use std::any::Any;
use std::fmt::Debug;

use hw_defs::adapters::Product;

use super::{Card, CardError, Impact, Located, OpenError, Options, Stopped, Target, bring_up};
use crate::base::UsageError;
use crate::diagnosis::Flags;
use crate::driver::PagePolicy;
use crate::observation::Command;
use crate::results::Report;

/// The plan of a built-in experiment, such as [`CheckPlan`](crate::CheckPlan), for [`Card::run`].
#[expect(private_bounds, reason = "only this crate implements it")]
pub trait Experiment: Plan {}

impl<P: Plan> Experiment for P {}

/// An experiment's options, with its validation and its run. Its `clap` arguments are the one
/// declaration of those options: the command line and scenario files are both read by them.
pub(crate) trait Plan: Any + Debug + Send + Sync {
    /// The subcommand's name.
    fn command(&self) -> &'static str;

    /// Its options that are not at their defaults, as the command line gives them.
    fn flags(&self) -> Flags {
        Flags::default()
    }

    /// Refuses what cannot work on this product, before the device is touched.
    fn validate(&self, _product: &Product) -> Result<Needs, Objection> {
        Ok(Needs::default())
    }

    /// Lets commands through that may leave something persistent, if it sends a user's commands.
    fn force(&mut self) {}

    /// Its own steps, where they are always the same. Those that do not run are listed as skipped.
    fn steps(&self) -> &'static [&'static str] {
        &[]
    }

    /// Whether it brings the card up for itself, and wants it as it is.
    fn does_own_bring_up(&self) -> bool {
        false
    }

    /// Runs its steps, and puts what it measured into the report, also when it fails.
    fn run(&self, card: &mut Card, report: &mut Report) -> Result<(), Stopped>;
}

/// What a valid plan needs of its card.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Needs {
    /// The last step of bring-up to run first, if not all of them.
    pub(crate) until: Option<&'static str>,
    pub(crate) impact: Impact,
    /// The command that it sends for the user.
    pub(crate) raw_command: Option<Command>,
}

impl Needs {
    pub(crate) const WHOLE_CARD: Self =
        Self { until: None, impact: Impact::WholeCard, raw_command: None };
}

/// Why a plan or an option does not suit a device.
#[derive(Debug)]
pub(crate) struct Objection {
    /// The option at fault, by its long name, if there is one.
    pub(crate) option: Option<&'static str>,
    pub(crate) reason: String,
}

impl Objection {
    pub(crate) fn to(option: &'static str, reason: impl Into<String>) -> Self {
        Self { option: Some(option), reason: reason.into() }
    }
}

impl From<String> for Objection {
    fn from(reason: String) -> Self {
        Self { option: None, reason }
    }
}

impl From<Objection> for UsageError {
    fn from(objection: Objection) -> Self {
        Self(objection.reason)
    }
}

/// The step of `known` that `name` stands for.
pub(crate) fn find_step<'a>(name: &str, known: &[&'a str]) -> Result<&'a str, Objection> {
    let wanted = name.replace('_', "-");
    let found = known.iter().find(|step| step.eq_ignore_ascii_case(&wanted));
    found.copied().ok_or_else(|| {
        let reason =
            format!("this device has no step {name:?}; its steps are {}", known.join(", "));
        Objection::to("until", reason)
    })
}

/// One whole run: open, bring up, experiment, tear down and diagnose.
pub(crate) fn run(
    target: &Target,
    options: &Options,
    plan: &dyn Plan,
) -> Result<Report, UsageError> {
    let located = Located::new(target, options)?;
    let needs =
        located.product().map(|product| plan.validate(product)).transpose()?.unwrap_or_default();
    match located.open(options, plan.command(), plan.flags(), needs) {
        Ok(mut card) => {
            let _on_record: Result<(), Stopped> = card.run_plan(plan, needs);
            Ok(card.close())
        }
        Err(OpenError::Unable(report)) => Ok(*report),
        Err(OpenError::Usage(error)) => Err(error),
    }
}

impl Card {
    /// Brings the card up as far as the experiment needs, and runs it.
    ///
    /// It gives the report so far, which has the experiment's figures. Steps, findings and the
    /// verdict come with [`Card::close`]. An error finding of this run is an `Err`.
    pub fn run(&mut self, plan: &impl Experiment) -> Result<&Report, CardError> {
        let needs = plan.validate(self.product).map_err(UsageError::from)?;
        if self.record.page_policy != PagePolicy::Serve {
            return Err(CardError::usage("an experiment needs the page policy Serve"));
        }
        self.demand_sound()?;
        self.allow_impact(needs.impact)?;
        self.watched(|card| {
            card.adapter.unroute_events().map_err(|error| card.fail(error))?;
            card.run_plan(plan, needs)
        })?;
        Ok(&self.report)
    }

    fn run_plan(&mut self, plan: &dyn Plan, needs: Needs) -> Result<(), Stopped> {
        self.record.planned = plan.steps();
        let mut report = std::mem::take(&mut self.report);
        let ready =
            if plan.does_own_bring_up() { Ok(()) } else { bring_up::bring_up(self, needs.until) };
        let outcome = ready.and_then(|()| plan.run(self, &mut report));
        if outcome.is_err() {
            report.verdict.summary.clear();
        }
        // A teardown within the run has left its facts here.
        let Report { capabilities, icm, pages, placement, .. } =
            std::mem::replace(&mut self.report, report);
        if !capabilities.is_empty() {
            self.report.capabilities = capabilities;
        }
        self.report.icm = icm.or(self.report.icm.take());
        self.report.pages = pages.or(self.report.pages);
        self.report.placement = placement.or(self.report.placement);
        outcome
    }
}
