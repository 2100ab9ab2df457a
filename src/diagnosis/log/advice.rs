//! What the advice on a log has in common: nothing is destroyed before it has been saved.

use crate::diagnosis::{Context, UNKNOWN_DEVICE, snapshot};
use crate::observation::{Logged, Observation, Observed, Topic};
use crate::results::Finding;

/// For a finding that has the card itself among its suspects.
pub(super) fn check(context: &Context<'_>) -> String {
    let device = context.argument();
    context
        .resetting(format!("`hcadiag check {device}` tests the card without the kernel's driver."))
}

pub(super) fn with_suspects(finding: Finding, suspects: &[&str]) -> Finding {
    suspects.iter().fold(finding, |finding, &cause| finding.suspect(cause))
}

/// Whether the card or its driver may still be as they were when this was logged.
pub(in crate::diagnosis) fn leaves_state(cause: &Observed, consequences: &[Observed]) -> bool {
    let gave_up = |it: &Observed| matches!(&it.what, Observation::Logged(Logged::StepFailed(step)) if step.fatal);
    !cause.is_past
        && match &cause.what {
            // Firmware stays so, whatever its driver does next.
            Observation::Unhealthy { .. }
            | Observation::StuckInitializing { .. }
            | Observation::CommandTimedOut(_) => true,
            // A probe that fails undoes its work, and so does an unload.
            Observation::Logged(
                Logged::StepFailed(_)
                | Logged::NopTest(_)
                | Logged::KeyLocation { .. }
                | Logged::Crash(_)
                | Logged::Reported {
                    topic:
                        Topic::OwnershipTaken
                        | Topic::PagesKept
                        | Topic::ProfileTooLarge
                        | Topic::MissingBar,
                    ..
                },
            ) => false,
            _ => !consequences.iter().any(gave_up),
        }
}

/// Advises a snapshot before the first step that resets the function, and says what DEVICE stands for.
pub(in crate::diagnosis) fn complete_advice(
    finding: &mut Finding,
    has_state: bool,
    context: &Context<'_>,
) {
    let first_reset = context.first_reset.get().filter(|_| has_state);
    if let Some(at) = finding.next.iter().position(|next| Some(next) == first_reset) {
        finding.next.insert(at, snapshot::advice(context.argument()));
    }
    if context.address.is_none() && context.has_named_device.get() {
        finding.next.push(format!(
            "The log does not give the PCI address to put for {UNKNOWN_DEVICE}; `hcadiag list` shows it."
        ));
    }
}
