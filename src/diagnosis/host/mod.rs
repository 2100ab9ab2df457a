//! Rules for the host around a function. No cure here detaches a device that is in use.

mod access;
mod pcie;
mod sharing;

use super::Context;
use crate::finding::Finding;
use crate::observation::{HostFact, Use};

/// A finding lists this many uses or functions, and counts the rest.
const MOST_NAMED: usize = 8;

pub(super) fn judge(fact: &HostFact, context: &Context<'_>) -> Finding {
    let device = context.argument();
    match fact {
        HostFact::Access(fact) => access::judge(fact, device),
        HostFact::Sharing(fact) => sharing::judge(fact, device),
        HostFact::Pcie(fact) => pcie::judge(fact, device),
    }
}

fn listed<T: ToString>(items: &[T], separator: &str) -> String {
    let named = items.iter().take(MOST_NAMED).map(T::to_string);
    let rest = (items.len() > MOST_NAMED).then(|| format!("and {} more", items.len() - MOST_NAMED));
    named.chain(rest).collect::<Vec<_>>().join(separator)
}

fn with_uses(finding: Finding, device: &str, uses: &[Use]) -> Finding {
    if uses.is_empty() {
        return finding;
    }
    finding.evidence(format!("{device}: {}.", listed(uses, "; ")))
}
