//! What an observation can be to its neighbours, where nothing but their order connects them.

use hw_defs::Structure;
use hw_defs::mlx5::{CqeSyndrome, ErrCqe};

use crate::observation::{
    Crash, CrashKind, Health, HostFact, Logged, Observation, Pcie, Stage, Tie, Topic,
};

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
    /// What an application saw of it. It explains nothing that the kernel says.
    Application,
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
        // A flush is only a warning, under which no error may disappear.
        Observation::ErrorCqe { cqe, .. } if syndrome_of(cqe) == CqeSyndrome::WR_FLUSH_ERR => {
            Role::Aside
        }
        Observation::ErrorCqe { .. } => Role::Completion,
        Observation::Host(HostFact::Pcie(Pcie::BarUnassigned(_))) => Role::Outage,
        Observation::Host(_) => Role::Aside,
        Observation::Logged(logged) => match logged {
            Logged::DmaFault { .. } | Logged::InterruptBlocked(_) => Role::Breakdown,
            Logged::PcieError { corrected: false, .. } => Role::Outage,
            Logged::Crash(Crash { tie: Tie::BringUp | Tie::Driver, kind }) => match kind {
                CrashKind::Corruption => Role::Breakdown,
                CrashKind::Oops => Role::Outage,
                CrashKind::Hang | CrashKind::Warning => Role::Step,
            },
            Logged::NopTest(_) => Role::Silence,
            Logged::UnnamedRefusal { .. } => Role::Refusal,
            Logged::StepFailed(step) if step.fatal && step.stage.is_some_and(Stage::is_reason) => {
                Role::Refusal
            }
            Logged::StepFailed(_) => Role::Step,
            Logged::Completion(error) if error.program.is_some() => Role::Application,
            Logged::Completion(error) if error.is_flush() => Role::Aside,
            Logged::Completion(_) => Role::Refusal,
            Logged::Application(_) => Role::Application,
            Logged::BeyondAri { .. } => Role::Outage,
            Logged::Reported { topic, .. } => match topic {
                Topic::Temperature
                | Topic::SlotPower
                | Topic::NarrowLink
                | Topic::Cable
                | Topic::OldFirmware
                | Topic::SoftwareRoce
                | Topic::AllocationFailed
                | Topic::SlowReset
                | Topic::StrayVector
                | Topic::HotRemoved
                | Topic::IgnoredParameter
                | Topic::ModuleUnreadable
                | Topic::MsixMasked
                | Topic::MsixOff
                | Topic::PortDown
                | Topic::NoSubnetManager => Role::Aside,
                Topic::MissingBar
                | Topic::PowerState
                | Topic::NoReturnFromReset
                | Topic::FunctionDisabled
                | Topic::OwnershipTaken
                | Topic::FlashRecovery
                | Topic::EmptyEvent => Role::Outage,
                _ => Role::Refusal,
            },
            _ => Role::Aside,
        },
        _ => Role::Refusal,
    }
}

pub(super) fn syndrome_of(cqe: &[u8; 64]) -> CqeSyndrome {
    CqeSyndrome(ErrCqe::copied_from(cqe).syndromes().syndrome())
}

/// Whether a log's observation is an error, and so can have consequences.
pub(crate) fn is_error(what: &Observation) -> bool {
    match what {
        Observation::Logged(Logged::StepFailed(step)) => step.fatal,
        _ => !matches!(role(what), Role::Step | Role::Aside),
    }
}

/// Whether nothing can be expected to work on the device afterwards.
pub(crate) fn takes_device_down(what: &Observation) -> bool {
    let is_one_request =
        matches!(what, Observation::Logged(Logged::DmaFault { .. } | Logged::InterruptBlocked(_)));
    matches!(role(what), Role::Breakdown | Role::Outage) && !is_one_request
}
