//! Rules for what a look at a card under its kernel driver shows.

use std::fmt;

use super::catalogue::{MKEY_LIMIT, SNAPSHOT_SAVED};
use super::{Context, decode, for_shell};
use crate::base::units::counted;
use crate::observation::{KeyHolders, SnapshotFact};
use crate::results::{Finding, Severity};

/// Cards have room for tens of thousands of keys at least, so fewer than this exhaust none.
const FEW_KEYS: u64 = 256;
const USERS_SHOWN: usize = 5;

pub(super) fn fact(fact: &SnapshotFact, context: &Context<'_>) -> Finding {
    match fact {
        SnapshotFact::KeysExhausted(holders) => keys_exhausted(holders, context),
        SnapshotFact::Saved { code, path: Ok(path) } => SNAPSHOT_SAVED
            .finding(format!(
                "The card showed an error ({code}), so its state was first saved in {path}"
            ))
            .next(format!("`hcadiag explain {}` shows it again.", for_shell([path]))),
        SnapshotFact::Saved { code, path: Err(reason) } => SNAPSHOT_SAVED
            .finding(format!(
                "The card showed an error ({code}), and its state could not be saved: {reason}"
            ))
            .severity(Severity::Warning),
    }
}

/// It goes ahead of any advice that would destroy the card's state.
pub(crate) fn advice(device: impl fmt::Display) -> String {
    format!(
        "While the card is in this state, save it: `hcadiag snapshot {device} --output snapshot.tar.gz`. That changes nothing; `bind`, a reset or a reboot destroys the state."
    )
}

/// Someone is named only if they hold most of the keys, and enough to matter. While firmware still
/// refuses, the thousands that the kernel's cache keeps in stock on any host do not count.
fn keys_exhausted(holders: &KeyHolders, context: &Context<'_>) -> Finding {
    let &KeyHolders { live, regions, in_processes, cached, cache_excess, .. } = holders;
    let known = regions.unwrap_or(0).saturating_add(cached.unwrap_or(0));
    let all = live.unwrap_or(0).max(known);
    let stock =
        cached.filter(|_| holders.cache_is_starved).unwrap_or(0).saturating_sub(cache_excess);
    let holds_most = |keys: u64| keys >= FEW_KEYS && keys >= (all - stock) / 2;
    let finding = |who: String| {
        let finding = MKEY_LIMIT.finding(format!("Firmware has run out of MKeys, and {who}"));
        // Then firmware has stopped so early that no holder is the first suspect.
        match stock > all / 2 {
            true => finding
                .suspect(format!("Firmware has little room for this function, which has only {} keys beside the {stock} that the kernel keeps in stock.", all - stock))
                .next(format!("`hcadiag mkey fill {} --kind cache` shows how many fit with no kernel driver. It resets the function.", context.argument())),
            false => finding,
        }
    };
    let finding = match (holders.users.first(), regions) {
        (Some((name, keys)), _) if holds_most(*keys) => finding(format!("{name} holds {keys} of them"))
            .suspect("It registers memory and does not deregister it.")
            .suspect("It needs more regions than this firmware has room for.")
            .next("Ending it frees them. Have it register fewer and larger regions."),
        _ if holds_most(in_processes) => finding(format!("processes hold {in_processes} of them between them"))
            .next("Ending them frees the keys. Have them register fewer and larger regions."),
        _ if holds_most(cache_excess) => finding(format!("the kernel's key cache holds {} of them", cached.unwrap_or(0)))
            .suspect("An application held them and has let them go, and the cache has not shrunk since.")
            .next("The cache shrinks when it has been idle for five minutes; reloading mlx5_ib empties it at once."),
        _ if regions.is_none() || holders.is_partial => finding("who holds them could not be read".to_owned())
            .next("The RDMA resources show that; the list of sources says why they were not read."),
        (_, Some(regions)) if holds_most(regions.saturating_sub(in_processes)) => {
            finding(format!("{} are held in the kernel or by processes that cannot be seen from here", regions - in_processes))
        }
        _ if holds_most(all - known) => finding(format!("{} are neither memory regions nor in the cache's counts", all - known))
            .suspect("A program made them through DEVX, or for on-demand paging.")
            .suspect("The cache holds them in entries that debugfs does not show.")
            .suspect("The kernel's driver has lost track of them."),
        _ if cached.is_none() => finding("no process holds many; the kernel's key cache could not be read".to_owned()),
        _ => finding("nobody on this function holds them now".to_owned())
            .suspect("Their holder has ended since the refusal. A registration would then work again.")
            .suspect("Another function of the card holds them.")
            .suspect("Firmware does not free the keys that are destroyed.")
            .next(format!("If registrations still fail, `hcadiag mkey churn {}` looks for a leak in firmware. It resets the function.", context.argument())),
    };
    with_counts(finding, holders, context)
}

fn with_counts(mut finding: Finding, holders: &KeyHolders, context: &Context<'_>) -> Finding {
    let users =
        holders.users.iter().take(USERS_SHOWN).map(|(name, keys)| format!("{name} has {keys}"));
    let users = Vec::from_iter(users).join(", ");
    let refusal = holders.refusal.map(|(failure, count)| {
        format!(
            "{}; the driver counts {}.",
            decode::command_failed(&failure, context).summary,
            counted(count, "refusal")
        )
    });
    finding.evidence.extend(refusal);
    finding.evidence.extend(
        holders
            .live
            .map(|live| format!("The driver has made {live} more keys than it has destroyed.")),
    );
    finding.evidence.extend(holders.regions.map(|regions| {
        format!(
            "There are {}{}{users}.",
            counted(regions, "memory region"),
            if users.is_empty() { "" } else { ": " }
        )
    }));
    finding.evidence.extend(
        holders
            .cached
            .map(|cached| format!("The kernel's cache has {}.", counted(cached, "free key"))),
    );
    finding
}
