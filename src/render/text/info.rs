//! The text of `info`.

use super::Page;
use crate::results::{Capability, Report};

pub(crate) fn body(page: &mut Page, report: &Report, verbose: bool) {
    let Some(device) = report.device.as_ref().filter(|device| device.firmware.is_some()) else {
        return;
    };
    let facts = [
        ("running firmware", device.firmware.clone(), "not reported"),
        ("pending firmware", device.pending_firmware.clone(), "none reported"),
        ("PSID", device.psid.clone(), "not reported"),
        ("PCIe link", device.link.map(|link| link.to_string()), "not reported"),
    ];
    page.heading("Adapter");
    page.table(
        ["", ""],
        facts.map(|(name, value, absent)| [name.to_owned(), value.unwrap_or(absent.to_owned())]),
    );
    if !report.capabilities.is_empty() {
        capabilities(page, &report.capabilities, verbose);
    }
}

/// On any run that asked for some.
pub(super) fn asked_capabilities(page: &mut Page, all: &[Capability]) {
    let row = |it: &Capability| {
        Some([
            it.name.clone(),
            it.asked?.to_string(),
            it.current.to_string(),
            super::cell(it.maximum),
        ])
    };
    let rows = Vec::from_iter(all.iter().filter_map(row));
    if !rows.is_empty() {
        page.gap();
        page.table(["capability", ">asked", ">granted", ">maximum"], rows);
    }
}

fn capabilities(page: &mut Page, all: &[Capability], verbose: bool) {
    let is_nonzero = |it: &Capability| it.current != 0 || it.maximum.is_some_and(|max| max != 0);
    let shown = Vec::from_iter(all.iter().filter(|it| verbose || is_nonzero(it)));
    let has_maxima = all.iter().any(|capability| capability.maximum.is_some());
    let rows = shown.iter().map(|capability| {
        let maximum = capability.maximum.map(|maximum| maximum.to_string());
        [capability.name.clone(), capability.current.to_string(), maximum.unwrap_or_default()]
    });
    page.heading("Capabilities");
    page.table(["name", ">current", if has_maxima { ">maximum" } else { "" }], rows);
    if shown.len() < all.len() {
        page.line(format!("  and {} at zero (-v shows all)", all.len() - shown.len()));
    }
}
