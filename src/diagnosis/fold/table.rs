//! Which failure can be a consequence of which. Every other keeps its own finding.

use std::mem::discriminant;

use hw_defs::adapters::Family;

use super::role::{Role, role};
use crate::diagnosis::Source;
use crate::observation::Logged::{Crash, DmaFault, StepFailed};
use crate::observation::{
    CommandFailure, Health, KeyEvent, Observation, Observed, PlacementProblem, Stage, Stall,
};

/// For a command, the later ones that firmware may refuse because of it.
type Dependents = &'static [(&'static str, &'static [&'static str])];

/// An object that was not destroyed keeps those that it rests on in use.
const LEFT_BY_REFUSAL: Dependents = &[
    ("DESTROY_MKEY", &["DEALLOC_PD"]),
    ("DESTROY_QP", &["DESTROY_CQ", "DESTROY_EQ", "DEALLOC_PD", "DEALLOC_UAR"]),
    ("DESTROY_CQ", &["DESTROY_EQ", "DEALLOC_UAR"]),
    ("DESTROY_EQ", &["DEALLOC_UAR"]),
    ("HW2SW_EQ", &["HW2SW_MPT", "UNMAP_ICM"]),
    ("HW2SW_MPT", &["UNMAP_ICM"]),
];
/// One whose number is wrong cannot be destroyed, and stays.
const MISNUMBERED: Dependents =
    &[("CREATE_MKEY", &["DESTROY_MKEY", "DEALLOC_PD"]), ("ALLOC_UAR", &["DEALLOC_UAR"])];

/// How well a cause accounts for an effect, in ascending order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Fit {
    /// It merely came before.
    Loose,
    /// It would account for it, but may itself be a symptom.
    Likely,
    Firm,
    /// It accounts for the other causes too.
    Root,
}

/// How well `cause` accounts for a later `effect` on the same device, if it does.
pub(super) fn fit(source: Source, cause: &Observation, effect: &Observed) -> Option<Fit> {
    use Fit::*;
    use Observation::*;
    use Role::*;
    use Source::*;
    let (what, family) = (&effect.what, effect.family);
    let (fit, holds) = match (source, cause, what) {
        // A live run has gathered evidence on each failure, and folds only what that supports.
        (Live, Placement(PlacementProblem::Confirmed { .. }), Logged(DmaFault { .. })) => {
            (Root, true)
        }
        (Live, Logged(DmaFault { .. }), _) => (Root, needs_dma(what)),
        (Live, Unhealthy { health: Health::Gone, .. }, _) => (Firm, is_missing_answer(what)),
        (Live, Unhealthy { health: first, .. }, Unhealthy { health: second, .. }) => {
            (Firm, first == second || matches!(second, Health::Stalled { .. }))
        }
        // An error that cost no command explains none.
        (Live, Unhealthy { health, during }, _) => {
            (Firm, during.is_some() && !health.predates_run() && is_missing_answer(what))
        }
        (Live, CommandTimedOut(first), CommandTimedOut(second)) => (Firm, holds_up(first, second)),
        // The driver cannot know whether the command took effect.
        (Live, CommandTimedOut(stall), CommandFailed(refusal)) => {
            (Firm, !stall.command.only_reads() && refusal.is_out_of_step())
        }
        (Live, CommandFailed(first), CommandFailed(second)) => {
            (Firm, is_blocked_by(second, LEFT_BY_REFUSAL, first.command.name()?))
        }
        // The driver does not know the number of what was made.
        (Live, BadReply { command: Some(command), .. }, CommandFailed(refusal)) => {
            (Firm, is_blocked_by(refusal, MISNUMBERED, command.name()?))
        }
        (Live, Key(KeyEvent::Duplicate { .. }), CommandFailed(refusal)) => {
            (Firm, is_blocked_by(refusal, MISNUMBERED, "CREATE_MKEY"))
        }
        (
            Live,
            CommandTimedOut(Stall { command, .. }) | BadReply { command: Some(command), .. },
            PagesNotReturned { .. },
        ) => (Firm, command.name() == Some("MANAGE_PAGES")),
        // The commands that never ended keep their slots.
        (Live, CommandTimedOut(_), Unsupported(_)) => (Firm, true),
        (Live, OverBudget { .. } | MemoryRefused { .. } | AccessFailed(_), _) => {
            (Firm, discriminant(cause) == discriminant(what))
        }
        (Live, ..) => return None,

        // A log has no such evidence. A few of its rows go by what a driver was doing.
        (Log, Logged(StepFailed(first)), Logged(StepFailed(second)))
            if first.stage.is_some() && first.stage == second.stage =>
        {
            (Firm, true)
        }
        (Log, CommandTimedOut(_), Logged(StepFailed(step)))
            if step.stage == Some(Stage::CommandSlot) =>
        {
            (Likely, true)
        }
        // The driver's way out of a failed set-up is seldom run.
        (Log, Logged(StepFailed(step)), Logged(Crash(_))) if step.stage == Some(Stage::Vectors) => {
            (Likely, true)
        }
        // The rest go by roles. `across` sees to applications.
        (Log, ..) => match (role(cause), role(what)) {
            (Application, _) | (_, Application) => return None,
            (Breakdown | Outage, Outage | Silence | Refusal | Step) => (Firm, true),
            (Silence, Silence | Step) => (Likely, true),
            // mlx4 resets the card after a timeout, and makes up refusals meanwhile.
            (Silence, Refusal) => (Likely, family != Some(Family::Mlx5)),
            (Silence, Outage) => (Likely, !matches!(what, Unhealthy { .. })),
            (_, Step) => (Loose, true),
            _ => return None,
        },
    };
    holds.then_some(fit)
}

/// Whether it is what a card does when its DMA is blocked.
pub(super) fn needs_dma(effect: &Observation) -> bool {
    use Observation::*;
    matches!(effect, CommandTimedOut(_) | MailboxUntouched(_) | BadReply { .. })
}

/// Whether all that it shows is that the card no longer works.
fn is_missing_answer(effect: &Observation) -> bool {
    use Observation::*;
    matches!(
        effect,
        Unhealthy { .. }
            | CommandFailed(_)
            | CommandTimedOut(_)
            | BadReply { .. }
            | MailboxUntouched(_)
            | PagesNotReturned { .. }
            | AccessFailed(_)
            | Unsupported(_)
    )
}

fn holds_up(first: &Stall, second: &Stall) -> bool {
    let has_stopped = first.polled_retry == Some(false) || first.progress.taken == Some(false);
    let both_await_events =
        first.progress.event_written.is_some() && second.progress.event_written.is_some();
    has_stopped || both_await_events || first.command == second.command
}

fn is_blocked_by(refusal: &CommandFailure, table: Dependents, first: &str) -> bool {
    let dependents = table.iter().find(|(name, _)| *name == first).map_or(&[][..], |row| row.1);
    refusal.is_out_of_step()
        && refusal.command.name().is_some_and(|name| dependents.contains(&name))
}
