//! What an observation can be to its neighbours, where nothing but their order connects them.

use crate::observation::{Crash, CrashKind, Health, Logged, Observation, Tie, Topic};

/// What part an observation can play.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Role {
    /// It takes the whole device down, and is worth reading even after another cause.
    Breakdown,
    /// It takes the device down, unless something had done so before.
    Outage,
    /// A command got no answer, for a reason that it does not show.
    Silence,
    /// One operation failed, on a device that works.
    Refusal,
    /// Like a refusal, but its decoding is worth reading whatever caused it.
    Completion,
    /// The driver says that something failed, and not why.
    Step,
    /// No error: it neither causes nor follows.
    Aside,
}

pub(super) fn role(what: &Observation) -> Role {
    match what {
        Observation::Unhealthy { health: Health::Fatal(buffer), .. } if buffer.is_minor() => {
            Role::Aside
        }
        Observation::Unhealthy {
            health: Health::Fatal(_) | Health::Catastrophic { .. }, ..
        } => Role::Breakdown,
        Observation::Unhealthy { .. }
        | Observation::StuckInitializing { .. }
        | Observation::MailboxUntouched(_) => Role::Outage,
        Observation::CommandTimedOut(_) | Observation::Irq(_) => Role::Silence,
        Observation::ErrorCqe { .. } => Role::Completion,
        Observation::Logged(logged) => match logged {
            Logged::DmaFault { .. } | Logged::InterruptBlocked => Role::Breakdown,
            Logged::PcieError { corrected: false, .. } => Role::Outage,
            Logged::Crash(Crash { tie: Tie::BringUp | Tie::Driver, kind }) => match kind {
                CrashKind::Corruption => Role::Breakdown,
                CrashKind::Oops => Role::Outage,
                CrashKind::Hang | CrashKind::Warning => Role::Step,
            },
            Logged::NopTest(_) => Role::Silence,
            Logged::UnnamedRefusal { .. } => Role::Refusal,
            Logged::StepFailed(_) => Role::Step,
            Logged::Reported { topic, .. } => match topic {
                Topic::Temperature
                | Topic::SlotPower
                | Topic::NarrowLink
                | Topic::Cable
                | Topic::OldFirmware
                | Topic::SoftwareRoce => Role::Aside,
                Topic::MissingBar
                | Topic::PowerState
                | Topic::NoReturnFromReset
                | Topic::FunctionDisabled
                | Topic::OwnershipTaken
                | Topic::EmptyEvent => Role::Outage,
                _ => Role::Refusal,
            },
            _ => Role::Aside,
        },
        _ => Role::Refusal,
    }
}

/// Whether a log's observation is an error, and so can have consequences.
pub(crate) fn is_error(what: &Observation) -> bool {
    match what {
        Observation::Logged(Logged::StepFailed(step)) => step.fatal,
        _ => !matches!(role(what), Role::Step | Role::Aside),
    }
}
