//! How much memory a card may be given when the user does not say.

use std::fs;

use crate::observation::{Need, Observation, Observed};
use crate::sources::host::{self, pinnable};

/// Where the host says nothing: enough to bring up any card.
const FALLBACK: u64 = 1 << 30;

/// Half of the memory that is available, and less than may be pinned, in so many equal shares.
pub(super) fn default_budget(pin_limit: Option<u64>, sharers: u64) -> u64 {
    let available = [meminfo_available(), cgroup_headroom()].into_iter().flatten().min();
    available.map_or(FALLBACK, |bytes| bytes / 2).min(pin_limit.map_or(u64::MAX, pinnable))
        / sharers
}

/// Names the memlock limit where it is why memory ran out: the kernel enforced it, or it set the
/// default budget of `sharers` cards.
pub(super) fn blame_pin_limit(
    seen: &mut Observed,
    limit: u64,
    is_default_budget: bool,
    sharers: u64,
) {
    let needed = match &seen.what {
        Observation::OverBudget { wanted, mapped, budget }
            if is_default_budget && *budget == pinnable(limit) / sharers =>
        {
            mapped.saturating_add(*wanted)
        }
        Observation::MemoryRefused { wanted, mapped, is_past_memlock: true, .. } => {
            mapped.saturating_add(*wanted)
        }
        _ => return,
    };
    seen.what =
        Observed::from(host::memlock(limit, Need::Met(needed.saturating_mul(sharers)))).what;
}

fn meminfo_available() -> Option<u64> {
    crate::base::meminfo::bytes("MemAvailable")
}

/// The least room left in this process's memory cgroup or one above it.
fn cgroup_headroom() -> Option<u64> {
    let groups = fs::read_to_string("/proc/self/cgroup").ok()?;
    let own = groups.lines().find_map(|line| line.strip_prefix("0::/"))?;
    let headroom = |group: &std::path::Path| {
        let read = |file| {
            fs::read_to_string(std::path::Path::new("/sys/fs/cgroup").join(group).join(file)).ok()
        };
        let limit: u64 = read("memory.max")?.trim().parse().ok()?;
        // The page cache gives way, so only these two count as used.
        let statistics = read("memory.stat")?;
        let fixed = statistics
            .lines()
            .filter_map(|line| line.strip_prefix("anon ").or(line.strip_prefix("shmem ")));
        Some(limit.saturating_sub(fixed.filter_map(|bytes| bytes.parse::<u64>().ok()).sum()))
    };
    std::path::Path::new(own).ancestors().filter_map(headroom).min()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::diagnosis::{Source, diagnose};

    #[test]
    fn the_memlock_limit_is_blamed_only_where_it_is_the_cause() {
        let (limit, wanted, mapped) = (64 << 10, 1 << 20, 0);
        let over = |budget| Observation::OverBudget { wanted, mapped, budget };
        let refused = |is_past_memlock| Observation::MemoryRefused {
            wanted,
            mapped,
            reason: String::new(),
            is_past_memlock,
        };
        for (what, is_default_budget, code) in [
            (over(default_budget(Some(limit), 2)), true, "host.memlock"),
            (over(default_budget(Some(limit), 2)), false, "memory.budget"),
            (over(4096), true, "memory.budget"),
            (refused(true), false, "host.memlock"),
            (refused(false), true, "memory.refused"),
        ] {
            let mut seen = Observed::from(what);
            blame_pin_limit(&mut seen, limit, is_default_budget, 2);
            assert_eq!(diagnose(&[seen], Source::Live)[0].code, code);
        }
    }
}
