//! Holds a scenario against a device, without touching the device.

use hw_defs::adapters::Family;

use super::file::Step;
use super::table::Placed;
use super::{Scenario, usage};
use crate::base::UsageError;
use crate::card::experiment::Objection;
use crate::card::{Located, Options, Target};
use crate::results::DeviceInfo;
use hcadiag_model::document::Mistake;

/// A device that every step suits, as far as can be known.
pub(super) struct Vetted<'a> {
    pub(super) target: &'a Target,
    pub(super) identity: DeviceInfo,
    /// Unknown where this host has no such adapter, which the first step then reports.
    family: Option<Family>,
}

impl Vetted<'_> {
    pub(super) fn takes(&self, step: &Step) -> bool {
        step.families.is_empty() || self.family.is_none_or(|own| step.families.contains(&own))
    }
}

pub(super) fn vet<'a>(
    scenario: &Scenario,
    target: &'a Target,
    given: &Options,
) -> Result<Vetted<'a>, UsageError> {
    let located = Located::new(target, given)?;
    let family = located.product().map(|product| product.family);
    let device = Vetted { target, identity: located.identity, family };

    let mut steps = scenario.script.steps.iter().filter(|step| device.takes(step)).peekable();
    if let (None, Some(family)) = (steps.peek(), family) {
        let file = scenario.document.origin();
        return Err(UsageError(format!(
            "no step of {file} is for {target}, which is {family}; leave that device out"
        )));
    }
    for step in steps {
        vet_step(scenario, step, target, given).map_err(|Mistake { at, reason }| {
            let reason = format!("step {:?} on {target}: {reason}", step.name);
            usage(&scenario.document, Mistake { at, reason })
        })?;
    }
    Ok(device)
}

/// Adds the file's settings one by one, so that an objection is placed at its cause.
fn vet_step(
    scenario: &Scenario,
    step: &Step,
    target: &Target,
    given: &Options,
) -> Result<(), Mistake> {
    let mut options = given.clone();
    let mut located = Located::new(target, given)
        .map_err(|UsageError(reason)| Mistake { at: step.at, reason })?;
    for Placed { at, value } in scenario.script.settings(step, given) {
        let changed = options.update(&value.matches).and_then(|()| Located::new(target, &options));
        located = changed.map_err(|UsageError(reason)| Mistake { at: *at, reason })?;
    }
    let Some(product) = located.product() else { return Ok(()) };
    step.plan.validate(product).map(drop).map_err(|Objection { option, reason }| {
        let key = step.own.iter().find(|own| Some(own.value.as_str()) == option);
        Mistake { at: key.map_or(step.at, |key| key.at), reason }
    })
}
