//! From reset to a working card, and back.

use std::time::Instant;

use super::experiment::find_step;
use super::steps::Phase;
use super::{Card, CardError, Options, Stopped};
use crate::base::{UsageError, units};
use crate::driver::{self, DriverError};
use crate::observation::{Health, Interference, Observation, UserFault};
use crate::results::{Capability, Step, StepStatus};
use crate::snapshot;

impl Card {
    /// The names of its steps of bring-up, in order.
    pub fn bring_up_steps(&self) -> &'static [&'static str] {
        driver::steps(self.product)
    }

    /// The steps of bring-up that have passed since the last reset.
    pub(crate) fn steps_passed(&self) -> &'static [&'static str] {
        &self.bring_up_steps()[..self.record.steps_passed]
    }

    /// Runs the steps of bring-up that are left.
    pub fn bring_up(&mut self) -> Result<(), CardError> {
        self.demand_sound()?;
        self.watched(|card| bring_up(card, None))
    }

    /// Runs them up to and including this one.
    pub fn bring_up_to(&mut self, step: &str) -> Result<(), CardError> {
        let step = find_step(step, self.bring_up_steps()).map_err(UsageError::from)?;
        self.demand_sound()?;
        self.watched(|card| bring_up(card, Some(step)))
    }
}

/// Runs the driver's steps that are left, up to and including `until`; after a teardown, from reset.
pub(crate) fn bring_up(card: &mut Card, until: Option<&str>) -> Result<(), Stopped> {
    if card.is_down() {
        card.start_again()?;
    }
    let is_first = card.record.phase == Phase::Opened;
    let outcome = run_steps(card, until);
    if is_first {
        card.device.trace().identify(card.product.device_id, || card.adapter.facts().firmware);
    }
    outcome
}

fn run_steps(card: &mut Card, until: Option<&str>) -> Result<(), Stopped> {
    if card.is_broken() {
        return Err(Stopped);
    }
    let Options { caps, force, .. } = &card.options;
    card.adapter.request_capabilities(caps, *force);
    if *force && !caps.is_empty() && !card.is_up() {
        card.interfere(Interference::Capability);
        card.blame_violations_from(card.violations_so_far());
    }
    for &step in &card.bring_up_steps()[card.record.steps_passed..] {
        if until.is_some_and(|last| card.has_run(last)) {
            return Ok(());
        }
        card.step(step, |card| Ok(card.adapter.bring_up(step)?.to_string()))?;
        (card.record.phase, card.record.steps_passed) =
            (Phase::Started, card.record.steps_passed + 1);
        if step == "init-hca" {
            compare_capabilities(card);
        }
    }
    card.record.phase = Phase::Up;
    Ok(())
}

/// What was asked for takes effect with INIT_HCA, and firmware ignores some requests in silence.
fn compare_capabilities(card: &mut Card) {
    if card.options.caps.is_empty() {
        return;
    }
    for Capability { name, current: granted, asked, .. } in card.adapter.facts().capabilities {
        if let Some(asked) = asked.filter(|&asked| asked != granted) {
            card.observe(Observation::User(UserFault::CapNotGranted { name, asked, granted }));
        }
    }
}

/// Ends an experiment with the step `health`, after a signal too, unless the card has failed. The
/// waits before it pass over an error that firmware has recorded and survived.
pub(crate) fn end_with_health(card: &mut Card) -> Result<(), Stopped> {
    if card.is_broken() {
        return Err(Stopped);
    }
    let (started, outcome) = (Instant::now(), health(card));
    card.record("health", started, outcome)
}

/// Records a failed step `health` for each error of firmware's that no step has met: one from
/// before the run, one in a run that stopped early, or one that came in teardown.
pub(crate) fn report_ill_health(card: &mut Card, may_stall: bool) {
    let has_started = card.bring_up_steps().first().is_some_and(|step| card.has_run(step));
    if !has_started || card.has_seen(|what| matches!(what, Observation::StuckInitializing { .. })) {
        return;
    }
    let started = Instant::now();
    // The counter need not move in a function that is disabled.
    let now = card.adapter.health(false).ok();
    let now = now.filter(|health| match health {
        Health::Good => false,
        Health::Stalled { .. } => may_stall,
        _ => true,
    });
    for health in card.adapter.old_error().into_iter().chain(now) {
        let is_known = |what: &Observation| matches!(what, Observation::Unhealthy { health: seen, .. } if *seen == health);
        if !card.has_seen(is_known) {
            let error = DriverError::Unhealthy { health, during: None };
            let _: Result<(), Stopped> = card.record("health", started, Err(error));
        }
    }
}

/// A step that fails unless the card calls itself healthy.
pub(crate) fn health(card: &mut Card) -> driver::Result<String> {
    read_health(card, false)
}

pub(super) fn read_health(card: &mut Card, watch: bool) -> driver::Result<String> {
    match card.adapter.health(watch)? {
        Health::Good => {
            card.device.trace().health(&Health::Good);
            Ok("firmware reports no error".to_owned())
        }
        health => Err(DriverError::Unhealthy { health, during: None }),
    }
}

/// Undoes all that was done, stops the card's DMA, unmaps its memory and reads the guards.
pub(crate) fn tear_down(card: &mut Card) {
    if card.record.phase == Phase::Down {
        return;
    }
    report_ill_health(card, false);
    ask_the_gateway(card);
    card.skip_the_rest(&[card.bring_up_steps(), card.record.planned].concat());
    card.take_facts();
    card.record.phase = Phase::TearingDown;
    loop {
        let started = Instant::now();
        let Some((name, outcome)) = card.adapter.tear_down() else { break };
        // A failure is on record, and the rest must be undone all the same.
        let _: Result<(), Stopped> =
            card.record(name, started, outcome.map(|done| done.to_string()));
    }
    report_ill_health(card, false);
    let started = Instant::now();
    let outcome = release(card);
    let _: Result<(), Stopped> = card.record("release", started, outcome);
    card.report.pages = card.adapter.facts().pages.or(card.report.pages);
    card.report.placement = Some(card.device.placement());
    card.record.phase = Phase::Down;
}

/// Teardown and the reset would destroy what a card that has failed can still tell.
fn ask_the_gateway(card: &mut Card) {
    use Observation::{CommandTimedOut, StuckInitializing, Unhealthy};
    let has_failed = |what: &Observation| {
        matches!(what, StuckInitializing { .. } | Unhealthy { .. } | CommandTimedOut(_))
    };
    if !card.options.gateway || !card.has_seen(has_failed) {
        return;
    }
    let started = Instant::now();
    let (status, detail) = match snapshot::what_it_tells(&card.device, card.pci_address()) {
        Ok((facts, problems)) => {
            card.report.sensors = facts;
            (StepStatus::Passed, problems.join("; "))
        }
        Err(fault) => (StepStatus::Skipped, fault.to_string()),
    };
    card.record.steps.push(Step::ended("gateway", status, started, detail));
}

fn release(card: &mut Card) -> driver::Result<String> {
    let device = &card.device;
    device.trace().watch_registers();
    // After a failure firmware may still hold memory, and only a reset makes it forget that.
    let reset = (card.is_broken() && device.can_reset()).then(|| device.reset());
    let closed = device.close();
    let (peak, stray_writes) = (device.peak_mapped_bytes(), device.take_stray_writes());
    let guards = if stray_writes.is_empty() { "untouched" } else { "overwritten" };
    for write in stray_writes {
        card.observe_problem(Observation::StrayWrite(write));
    }
    closed?;
    let reset = reset.transpose()?.map_or("", |()| "card reset, ");
    Ok(format!(
        "{reset}DMA stopped, all memory unmapped ({} at the peak), guard pages {guards}",
        units::size(peak)
    ))
}
