//! Rules for what the card says in numbers: statuses, health buffers and error completions.

use super::{Context, catalogue, stall};
use crate::finding::Finding;
use crate::observation::{Command, CommandFailure, Health, Limit};

pub(super) fn command_failed(failure: &CommandFailure, _context: &Context<'_>) -> Finding {
    catalogue::CMD_FAILED
        .finding(format!("Firmware refused {} with status {:#x}", failure.command, failure.status))
        .evidence(format!("{failure:x?}"))
}

pub(super) fn unhealthy(
    health: &Health,
    during: Option<Command>,
    _context: &Context<'_>,
) -> Finding {
    let during = during.map(|command| format!(" during {command}")).unwrap_or_default();
    match health {
        Health::Gone => catalogue::PCI_DEVICE_GONE.finding(format!("The card vanished{during}")),
        Health::Stalled { .. } => {
            catalogue::FW_STALLED.finding(format!("Firmware stalled{during}"))
        }
        _ => catalogue::FW_FATAL
            .finding(format!("Firmware reported an error{during}"))
            .evidence(format!("{health:x?}")),
    }
}

pub(super) fn stuck_initializing(
    word: Option<u32>,
    limit: Option<Limit>,
    _context: &Context<'_>,
) -> Finding {
    let finding = catalogue::FW_STUCK_INITIALIZING.finding("Firmware never finished initializing");
    stall::with_limit(finding.evidence(format!("{word:x?}")), limit)
}

pub(super) fn error_cqe(cqe: &[u8; 64], cycle: Option<u64>, _context: &Context<'_>) -> Finding {
    catalogue::CQE_ERROR
        .finding(format!("A work request failed in cycle {cycle:?}"))
        .evidence(format!("{cqe:02x?}"))
}
