//! Rules for the host around a function. No cure here detaches a device that is in use.

mod access;
mod pcie;
mod sharing;

use super::{Context, catalogue};
use crate::observation::{HostFact, Use};
use crate::results::Finding;

/// A finding lists this many uses or functions, and counts the rest.
const MAX_NAMED: usize = 8;

pub(super) fn judge(fact: &HostFact, context: &Context<'_>) -> Finding {
    let device = &context.argument().to_string();
    match fact {
        HostFact::Access(fact) => access::judge(fact, device),
        HostFact::Sharing(fact) => sharing::judge(fact, device),
        HostFact::Pcie(fact) => pcie::judge(fact, device),
    }
}

/// What sysfs and a kernel log both show of a direct region.
pub(super) fn reserved_region() -> Finding {
    catalogue::HOST_RESERVED_REGION
        .finding("The host's firmware reserves memory for this device, which keeps VFIO from taking it")
        .evidence("Firmware wants that memory mapped one to one at all times (an RMRR, on Intel). The card is not at fault, and no setting of VFIO helps.")
        .next("Update the host's firmware, and ask its vendor how to exclude this slot from reserved regions; HPE servers have such a setting.")
        .next("Or test the card in another slot or host. Under its kernel driver, `dmesg | hcadiag explain` still works.")
}

pub(super) fn listed<T: ToString>(items: &[T], separator: &str) -> String {
    let named = items.iter().take(MAX_NAMED).map(T::to_string);
    let rest = (items.len() > MAX_NAMED).then(|| format!("and {} more", items.len() - MAX_NAMED));
    named.chain(rest).collect::<Vec<_>>().join(separator)
}

fn with_uses(finding: Finding, device: &str, uses: &[Use]) -> Finding {
    if uses.is_empty() {
        return finding;
    }
    finding.evidence(format!("{device}: {}.", listed(uses, "; ")))
}
