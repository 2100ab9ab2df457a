//! Why a driver stopped.

use hw_defs::Overflow;

use crate::bus::BusError;
use crate::bus::vfio::PastMemlockLimit;
use crate::observation::{
    Absurdity, Command, CommandFailure, HcrLimitation, Health, Limit, Limitation, Misfit,
    Mlx5Limitation, Observation, PlacementProblem, Stall, UserFault,
};

/// A driver reports what it saw; the words are the diagnosis's business.
#[derive(Debug)]
pub(crate) enum DriverError {
    Bus(BusError),
    Failed(CommandFailure),
    /// The driver fills in `limit`, `progress` and `answered_before`; the checks gather the rest.
    Timeout(Stall),
    Unhealthy {
        health: Health,
        during: Option<Command>,
    },
    StuckInitializing {
        word: Option<u32>,
        limit: Limit,
    },
    /// A command succeeded, yet its output mailbox is as the host left it, and no DMA has worked.
    MailboxUntouched(Command),
    BadReply {
        command: Option<Command>,
        what: Absurdity,
    },
    /// The profile does not fit.
    Profile {
        table: &'static str,
        reason: Misfit,
    },
    PagesNotReturned {
        given: u64,
        returned: u64,
    },
    User(UserFault),
    /// The driver will not do this on this function, for this reason.
    Unsupported(Limitation),
    Cancelled,
}

impl From<BusError> for DriverError {
    fn from(error: BusError) -> Self {
        Self::Bus(error)
    }
}

impl From<Overflow> for DriverError {
    fn from(overflow: Overflow) -> Self {
        Self::Unsupported(Limitation::Overflow(overflow))
    }
}

impl From<Mlx5Limitation> for DriverError {
    fn from(limitation: Mlx5Limitation) -> Self {
        Self::Unsupported(Limitation::Mlx5(limitation))
    }
}

impl From<HcrLimitation> for DriverError {
    fn from(limitation: HcrLimitation) -> Self {
        Self::Unsupported(Limitation::Hcr(limitation))
    }
}

impl DriverError {
    /// The card reads all ones.
    pub(super) const GONE: Self = Self::Unhealthy { health: Health::Gone, during: None };

    /// A command succeeded with no output, on a card whose DMA has been seen to work.
    pub(super) fn empty_reply(command: Command) -> Self {
        Self::BadReply { command: Some(command), what: Absurdity::EmptyReply }
    }

    /// Names the command that was running when the card died, unless one is named already.
    pub(crate) fn during(self, command: Option<Command>) -> Self {
        match self {
            Self::Unhealthy { health, during: None } => Self::Unhealthy { health, during: command },
            error => error,
        }
    }

    /// What was seen. Cancellation says nothing about the card.
    pub(crate) fn into_observation(self) -> Option<Observation> {
        Some(match self {
            Self::Bus(BusError::OverBudget { wanted, mapped, budget }) => {
                Observation::OverBudget { wanted, mapped, budget }
            }
            Self::Bus(BusError::MemoryRefused { wanted, mapped, source }) => {
                let is_past_memlock =
                    source.get_ref().is_some_and(|why| why.is::<PastMemlockLimit>());
                Observation::MemoryRefused {
                    wanted,
                    mapped,
                    reason: source.to_string(),
                    is_past_memlock,
                }
            }
            Self::Bus(BusError::IovaRefused { address, obstacle }) => {
                Observation::Placement(PlacementProblem::Refused { address, obstacle })
            }
            // Only a figure from the card can lead outside a BAR or a buffer.
            Self::Bus(error @ (BusError::OutsideBar { .. } | BusError::OutsideBuffer { .. })) => {
                Observation::BadReply {
                    command: None,
                    what: Absurdity::OutOfBounds(error.to_string()),
                }
            }
            Self::Bus(error) => Observation::AccessFailed(error.to_string()),
            Self::Failed(failure) => Observation::CommandFailed(failure),
            Self::Timeout(stall) => Observation::CommandTimedOut(stall),
            Self::Unhealthy { health, during } => Observation::Unhealthy { health, during },
            Self::StuckInitializing { word, limit } => {
                Observation::StuckInitializing { word, limit: Some(limit) }
            }
            Self::MailboxUntouched(command) => Observation::MailboxUntouched(command),
            Self::BadReply { command, what } => Observation::BadReply { command, what },
            Self::Profile { table, reason } => Observation::ProfileRefused { table, reason },
            Self::PagesNotReturned { given, returned } => {
                Observation::PagesNotReturned { given, returned }
            }
            Self::User(fault) => Observation::User(fault),
            Self::Unsupported(reason) => Observation::Unsupported(reason),
            Self::Cancelled => return None,
        })
    }
}
