//! What the advice on a log has in common: nothing is destroyed before it has been captured.

use hw_defs::adapters::Family;

use crate::diagnosis::{Context, UNKNOWN_DEVICE};
use crate::results::Finding;

/// For a finding that has the card itself among its suspects.
pub(super) fn check(context: &Context<'_>) -> String {
    let device = context.argument();
    context
        .resetting(format!("`hcadiag check {device}` tests the card without the kernel's driver."))
}

pub(super) fn with_suspects(finding: Finding, suspects: &[&str]) -> Finding {
    suspects.iter().fold(finding, |finding, &cause| finding.suspect(cause))
}

/// Says what to capture before the first step that resets the function, and what DEVICE stands for.
pub(in crate::diagnosis) fn complete_advice(
    finding: &mut Finding,
    family: Option<Family>,
    context: &Context<'_>,
) {
    let first_reset = context.first_reset.get();
    if let Some(at) = finding.next.iter().position(|next| Some(next) == first_reset) {
        let when = if at == 0 { "First" } else { "Then" };
        finding.next.insert(
            at,
            format!(
                "{when} capture what a reset or a reboot would destroy: {}.",
                state_to_capture(family, context)
            ),
        );
    }
    if context.address.is_none() && context.has_named_device.get() {
        finding.next.push(format!(
            "The log does not give the PCI address to put for {UNKNOWN_DEVICE}; `hcadiag list` shows it."
        ));
    }
}

fn state_to_capture(family: Option<Family>, context: &Context<'_>) -> String {
    let own = match (family, context.address) {
        (Some(Family::Mlx5), Some(address)) => format!(
            "the counts in debugfs (`grep -r . /sys/kernel/debug/mlx5/{address}/{{pages,mr_cache}}`), `devlink health dump show pci/{address} reporter fw` (and `fw_fatal`), "
        ),
        (Some(Family::Mlx5), None) => "the counts in debugfs (`grep -r . /sys/kernel/debug/mlx5/*/{pages,mr_cache}`), devlink health dump show for each reporter that `devlink health` lists, ".to_owned(),
        (Some(Family::Mlx4), _) => "`devlink region show` with its dumps, ".to_owned(),
        (Some(Family::Mthca) | None, _) => String::new(),
    };
    let selection =
        context.address.map_or("-d 15b3:".to_owned(), |address| format!("-s {address}"));
    format!("`rdma resource show mr`, {own}`lspci -vvv {selection}` and the whole of `dmesg`")
}
