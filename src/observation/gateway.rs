//! What can go wrong at an mlx5 card's gateway, and with a register.

use std::time::Duration;

use hw_defs::gateway::{IcmdStatus, RegisterStatus, Space};
use hw_defs::mlx5::Register;

use super::CommandFailure;

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum GatewayFault {
    /// The host refused an access to config space, for this reason.
    Access(String),
    Absent,
    /// The capability is of this other kind, as in a card that waits for new firmware.
    NotFunctional(u8),
    Gone,
    /// Another program has kept a lock for as long as it was waited for.
    Held {
        lock: GatewayLock,
        owner: Option<u32>,
    },
    NoSpace(Space),
    BadAddress(Space, u32),
    /// An access to a dword did not end.
    Stuck,
    UnknownChip(u16),
    NotConfigured,
    /// An earlier ICMD, of this opcode, has not ended.
    IcmdBusy(u16),
    IcmdTimeout(Duration),
    IcmdFailed(IcmdStatus),
    /// The answer in the mailbox is not to what was asked.
    WrongAnswer,
    MailboxTooSmall {
        bytes: u32,
        needed: usize,
    },
    Cancelled,
}

impl GatewayFault {
    /// Whether the card has failed, and not merely lacks something or is in use.
    pub(crate) fn is_the_cards(&self) -> bool {
        use GatewayFault::*;
        match self {
            IcmdFailed(IcmdStatus::BUSY | IcmdStatus::BAD_OPCODE) => false,
            Gone | Stuck | NotConfigured | IcmdTimeout(_) | IcmdFailed(_) | WrongAnswer => true,
            _ => false,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum GatewayLock {
    /// mstflint's.
    File,
    Gateway,
    Icmd,
}

/// Firmware's refusal to give a register.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum RegisterRefusal {
    Command(CommandFailure),
    Icmd(RegisterStatus),
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum RegisterProblem {
    Refused(Register, RegisterRefusal),
    Gateway(GatewayFault),
}

#[cfg(test)]
mod tests {
    use super::*;

    /// In mstflint 1 is a bad opcode, 3 an operational error and 5 busy.
    #[test]
    fn an_icmd_that_is_unknown_or_busy_is_no_failure_of_the_card() {
        let is_the_cards = |status| GatewayFault::IcmdFailed(IcmdStatus(status)).is_the_cards();
        assert_eq!([1, 3, 5].map(is_the_cards), [false, true, false]);
    }
}
