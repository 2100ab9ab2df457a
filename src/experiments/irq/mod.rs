//! Interrupts, raised by firmware and followed to the CPU that takes them.

mod experiment;
mod probe;
mod rows;
mod survey;

use std::time::Duration;

use hw_defs::adapters::Family;

pub use experiment::{IrqPlan, irq};

use crate::base::units;
use crate::card::Card;
use crate::driver::{DriverError, Result};
use crate::observation::Limitation;
use crate::observation::{IrqProblem, Limit, Observation, Route};
use crate::results::{IrqMode, IrqResult, IrqRow, IrqStatus};
use survey::Survey;

/// An interrupt takes microseconds; this leaves room for a busy host.
pub(crate) const DEFAULT_TIMEOUT: Duration = Duration::from_secs(1);
/// What `mthca_NOP` allows. The other drivers allow a command's usual time.
const LINUX_MTHCA_NOP: Duration = Duration::from_millis(100);
const QUICK_COUNT: u64 = 5;

/// A step that tests what the plan names.
pub(crate) fn test(card: &mut Card, plan: &IrqPlan, result: &mut IrqResult) -> Result<String> {
    let modes = match plan.modes.as_slice() {
        [] if card.product.family == Family::Mlx5 || !plan.vectors.is_empty() => &[IrqMode::Msix],
        [] => &[IrqMode::Msix, IrqMode::Intx][..],
        chosen => chosen,
    };
    let mut survey =
        Survey::new(plan.count.max(1), plan.cpus.clone(), limit(card), card.options.timeout);
    let outcome = modes.iter().try_for_each(|&mode| {
        let vectors =
            (mode == IrqMode::Msix && !plan.vectors.is_empty()).then_some(plan.vectors.as_slice());
        match plan.modes.is_empty() {
            true => survey.test_mode_unasked(card, mode, vectors),
            false => survey.test_mode(card, mode, vectors),
        }
    });
    let tally = |status| survey.rows.iter().filter(|row| row.status == status).count();
    let [passed, failed, untested] =
        [IrqStatus::Passed, IrqStatus::Failed, IrqStatus::Untested].map(tally);
    let detail =
        format!("{passed} passed, {failed} failed, {untested} untested{}", stand_in(&survey));
    conclude(card, &mut survey);
    if outcome.is_ok() {
        let nothing_sent = survey.rows.iter().all(|row| row.sent == 0);
        report_untested(card, &survey.rows, plan.require_all || nothing_sent);
    }
    result.vectors = survey.rows;
    outcome.map(|()| detail)
}

/// A step that tests one MSI-X vector and, if that fails, the other modes.
pub(crate) fn quick_test(card: &mut Card, result: &mut IrqResult) -> Result<String> {
    let mut survey = Survey::new(QUICK_COUNT, Vec::new(), limit(card), card.options.timeout);
    let mut outcome = survey.test_mode(card, IrqMode::Msix, Some(&[0]));
    let settled =
        survey.rows.iter().all(|row| row.status == IrqStatus::Passed) || survey.saw_storm();
    for mode in [IrqMode::Msi, IrqMode::Intx] {
        if !settled && card.device.vector_count(mode) > 0 {
            outcome = outcome.and_then(|()| survey.test_mode_unasked(card, mode, None));
        }
    }
    conclude(card, &mut survey);
    if outcome.is_ok() && survey.rows.iter().all(|row| row.status != IrqStatus::Failed) {
        report_untested(card, &survey.rows, survey.rows.iter().all(|row| row.sent == 0));
    }
    let detail =
        survey.rows.iter().map(describe).collect::<Vec<_>>().join("; ") + stand_in(&survey);
    result.vectors = survey.rows;
    outcome.map(|()| detail)
}

/// A step after which keys and raw commands complete by interrupt.
pub(crate) fn complete_by_interrupt(card: &mut Card) -> Result<String> {
    let mode = IrqMode::ALL.into_iter().find(|&mode| card.device.vector_count(mode) > 0);
    let mode = mode.ok_or(DriverError::Unsupported(Limitation::NoInterrupt))?;
    let route = Route { mode, vector: 0 };
    let eq = card.route(route)?;
    Ok(format!("commands complete through EQ {eq} on {route}"))
}

fn limit(card: &Card) -> Limit {
    let linux = match card.product.family {
        Family::Mthca => LINUX_MTHCA_NOP,
        Family::Mlx4 | Family::Mlx5 => card.adapter.command_limit().linux,
    };
    Limit { used: card.options.irq_timeout.unwrap_or(DEFAULT_TIMEOUT), linux }
}

fn conclude(card: &mut Card, survey: &mut Survey) {
    survey.compare_losses();
    for problem in survey.problems.drain(..) {
        card.observe_problem(Observation::Irq(problem));
    }
}

fn report_untested(card: &mut Card, rows: &[IrqRow], required: bool) {
    for row in rows.iter().filter(|row| row.status == IrqStatus::Untested) {
        let reason = row.reason.clone().unwrap_or_default();
        let what = Observation::Irq(IrqProblem::Untested { route: row.route(), reason, required });
        if required { card.observe_problem(what) } else { card.observe(what) }
    }
}

fn stand_in(survey: &Survey) -> &'static str {
    if survey.used_query() {
        " (raised by a query: NOP raises nothing on this firmware)"
    } else {
        ""
    }
}

fn describe(row: &IrqRow) -> String {
    let Some(eq) = row.eq else { return format!("{} untested", row.mode) };
    let host = row.host_irq.map(|irq| format!(", host IRQ {irq}")).unwrap_or_default();
    let cpu = row.cpu.map(|cpu| format!(", CPU {cpu}")).unwrap_or_default();
    format!(
        "EQ {eq} on {}{host}{cpu}: {} of {}",
        row.route(),
        row.received,
        units::counted(row.sent, "interrupt")
    )
}
