//! `info --export-card`: a card file from what a live card shows.
//!
//! Only numeric fields that `hw-defs` names are copied, and the board id. So nothing that tells one
//! card from another of its kind can get in: no VPD, serial number, GUID or MAC address.

mod firmware;
mod pci;
mod sheet;

use hcadiag_model::Card;
use hcadiag_model::card::FORMAT_VERSION;

use self::sheet::Sheet;
use super::{Options, Target, UsageError, check};
use crate::checks::Bench;
use crate::diagnosis::catalogue::EXPORT_UNLOADABLE;
use crate::driver::{self, Facts};
use crate::finding::Finding;
use crate::report::Report;

/// The size of the field in which firmware gives it.
const PSID_BYTES: usize = 16;
/// What the built-in cards assume.
const PARALLELISM: u64 = 8;

/// Does what `info` does, and gives the text of a card file too, if the card got far enough.
pub(crate) fn export_card(
    target: &Target,
    options: &Options,
) -> Result<(Report, Option<String>), UsageError> {
    let mut text = None;
    let mut report = check::info_with(target, options, &mut |bench| {
        text = Some(describe(bench, matches!(target, Target::Model(_)))?);
        Ok(())
    })?;
    report.findings.extend(text.as_deref().and_then(unloadable));
    report.findings.sort_by_key(|finding| finding.severity);
    Ok((report, text))
}

fn unloadable(text: &str) -> Option<Finding> {
    let error = Card::from_toml(text, "the card file").err()?;
    let finding = EXPORT_UNLOADABLE.finding("The model cannot load the exported card file.");
    let advice = "Send the file with a bug report all the same: it shows what the model lacks.";
    Some(finding.evidence(error.to_string()).next(advice))
}

fn describe(bench: &mut Bench, simulated: bool) -> driver::Result<String> {
    let (replies, facts, product) =
        (bench.adapter.replies()?, bench.adapter.facts(), bench.product);
    let mut sheet = Sheet::new(simulated);
    sheet.plain("version", FORMAT_VERSION);
    sheet.plain("name", sheet::quoted(&format!("{}-{:04x}", product.family, product.device_id)));
    sheet.plain("description", sheet::quoted(product.name));
    sheet.plain("family", sheet::quoted(product.family.name()));
    identity(&mut sheet, &facts);
    pci::describe(&mut sheet, &bench.device, bench.product.family)?;
    sheet.table("timing");
    sheet.assumed("latency_us", 0, "not measured");
    sheet.assumed("parallelism", PARALLELISM, "not measured");
    firmware::describe(&mut sheet, product, &facts, &replies);
    Ok(sheet.into_text())
}

fn identity(sheet: &mut Sheet, facts: &Facts) {
    match &facts.firmware {
        Some(version) => sheet.read("firmware", sheet::quoted(version)),
        None => sheet.assumed("firmware", sheet::quoted("0.0.0"), "the card reports none"),
    }
    match facts.psid.as_deref().unwrap_or_default() {
        psid if psid.len() <= PSID_BYTES && psid.is_ascii() => {
            sheet.read("psid", sheet::quoted(psid));
        }
        // It is a vendor's free text, which may hold a serial number.
        _ => sheet.assumed("psid", sheet::quoted(""), "the card's board id is no PSID"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::finding::Severity;

    /// No model can be such a card, so its export is made from that of one that can.
    #[test]
    fn a_card_whose_msix_table_is_in_bar_2_is_said_to_be_unloadable() {
        let target = Target::Model("cx4lx".to_owned());
        let text = export_card(&target, &Options::default()).unwrap().1.unwrap();
        assert_eq!(unloadable(&text), None);

        let finding = unloadable(&text.replace("table = 0x2000", "table = 0x2002")).unwrap();
        assert_eq!((&*finding.code, finding.severity), ("export.unloadable", Severity::Warning));
        assert!(finding.evidence[0].contains("pci.msix.table"), "{finding:?}");
    }
}
