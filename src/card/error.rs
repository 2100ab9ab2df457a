//! Why a call on a card gave no result.

use std::fmt;

use hw_defs::Overflow;

use crate::base::UsageError;
use crate::observation::{Command, CommandFailure};
use crate::results::{Finding, Report};

/// Why a card is not open.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum OpenError {
    /// The target or the options are wrong, and the device was not touched.
    #[error(transparent)]
    Usage(#[from] UsageError),
    /// The host or the card would not. The report is concluded, and its findings say why.
    #[error("{}", .0.findings.first().map_or(&.0.verdict.summary, |cause| &cause.summary))]
    Unable(Box<Report>),
}

/// Why a call on an open card gave no result. The card stays open.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum CardError {
    /// It cannot be done, or not yet, and nothing was sent.
    #[error(transparent)]
    Usage(#[from] UsageError),
    /// Firmware refused the command. That is an answer, and is not held against the card.
    #[error(transparent)]
    Refused(Refusal),
    /// The card or the host failed, with these findings. The report will have them too.
    #[error("{}", .0.first().map_or("the card has failed", |cause| &cause.summary))]
    Failed(Vec<Finding>),
    /// [`Options::cancel`](super::Options::cancel) was requested.
    #[error("stopped by a signal")]
    Cancelled,
}

impl CardError {
    pub(crate) fn usage(reason: impl ToString) -> Self {
        Self::Usage(UsageError(reason.to_string()))
    }
}

impl From<Overflow> for CardError {
    fn from(overflow: Overflow) -> Self {
        Self::usage(overflow)
    }
}

/// Firmware's refusal of a command.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub struct Refusal {
    command: Command,
    /// Firmware's status.
    pub status: u8,
    /// On mlx5: which of firmware's checks failed.
    pub syndrome: Option<u32>,
    /// On mlx5: not zero if the command never reached firmware; `status` then means nothing.
    pub delivery_status: u8,
}

impl From<CommandFailure> for Refusal {
    fn from(
        CommandFailure { command, status, syndrome, delivery_status, .. }: CommandFailure,
    ) -> Self {
        Self { command, status, syndrome, delivery_status }
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { command, status, syndrome, delivery_status } = *self;
        if delivery_status != 0 {
            return write!(f, "{command} was not delivered (delivery status {delivery_status:#x})");
        }
        write!(f, "{command} was refused with status {status:#x}")?;
        command.status_meaning(status).map_or(Ok(()), |meaning| write!(f, " ({meaning})"))?;
        syndrome.map_or(Ok(()), |syndrome| write!(f, ", syndrome {syndrome:#x}"))
    }
}
