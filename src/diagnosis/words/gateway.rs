//! Sentences for what goes wrong at the gateway.

use std::fmt;

use crate::base::units;
use crate::observation::{GatewayFault, GatewayLock};

impl fmt::Display for GatewayFault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Access(reason) => write!(f, "config space cannot be used: {reason}"),
            Self::Absent => f.write_str(
                "this function has no gateway; only an mlx5 card's physical functions do",
            ),
            Self::NotFunctional(kind) => write!(
                f,
                "the vendor capability is of type {kind}, not the gateway of running firmware"
            ),
            Self::Gone => f.write_str("config space reads all ones"),
            Self::Held { lock, owner } => {
                let lock = match lock {
                    GatewayLock::File => "mstflint's lock file",
                    GatewayLock::Gateway => "the gateway's semaphore",
                    GatewayLock::Icmd => "the semaphore of ICMD",
                };
                let owner =
                    owner.map(|owner| format!(" (it reads {owner:#x})")).unwrap_or_default();
                write!(f, "another program holds {lock}{owner}, and hcadiag does not take it away")
            }
            Self::NoSpace(space) => {
                write!(f, "the gateway does not offer {}", space.meaning().unwrap_or("that space"))
            }
            Self::BadAddress(space, at) => write!(
                f,
                "the gateway refused address {at:#x} of {}",
                space.meaning().unwrap_or("a space")
            ),
            Self::Stuck => f.write_str("an access through the gateway did not end"),
            Self::UnknownChip(id) => {
                write!(f, "chip {id:#x} is unknown, so it is not known when ICMD may be used")
            }
            Self::NotConfigured => f.write_str(
                "firmware has not finished its static configuration, so ICMD may not be used",
            ),
            Self::IcmdBusy(opcode) => {
                write!(f, "ICMD is still busy with an earlier command, {opcode:#x}")
            }
            Self::IcmdTimeout(limit) => {
                write!(f, "firmware did not answer ICMD within {}", units::duration(*limit))
            }
            Self::IcmdFailed(status) => {
                write!(
                    f,
                    "firmware refused the ICMD: {} (status {:#x})",
                    status.meaning().unwrap_or("an unknown reason"),
                    status.0
                )
            }
            Self::WrongAnswer => f.write_str("ICMD's answer is for another register"),
            Self::MailboxTooSmall { bytes, needed } => {
                write!(f, "ICMD's mailbox has {bytes} bytes, and this needs {needed}")
            }
            Self::Cancelled => f.write_str("it was stopped"),
        }
    }
}
