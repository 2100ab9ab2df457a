//! `--export-card`: a card file from what a live card shows, or what a trace shows of one.
//!
//! Only numeric fields that `hw-defs` names are copied, and the board id. So nothing that tells one
//! card from another of its kind can get in: no VPD, serial number, GUID or MAC address.

mod evidence;
mod firmware;
mod pci;
mod recorded;
mod sheet;

use std::sync::OnceLock;
use std::sync::mpsc::Receiver;

use hcadiag_model::card::FORMAT_VERSION;
use hw_defs::adapters::Product;
use parking_lot::Mutex;

pub(crate) use self::recorded::RecordedCard;

use self::evidence::Evidence;
use self::sheet::{Origin, Sheet};
use crate::base::UsageError;
use crate::card::experiment::{self, Plan};
use crate::card::{Card, Options, Stopped, Target};
use crate::diagnosis::catalogue::EXPORT_UNLOADABLE;
use crate::driver;
use crate::experiments::InfoPlan;
use crate::results::{Finding, Report};
use crate::trace::TraceFile;
use crate::trace::format::Event;

/// The size of the field in which firmware gives it.
const PSID_BYTES: usize = 16;
/// What the built-in cards assume.
const PARALLELISM: u64 = 8;

/// Does what `info` does, and gives the text of a card file too, if the card got far enough.
pub(crate) fn export_card(
    target: &Target,
    options: &Options,
) -> Result<(Report, Option<String>), UsageError> {
    // A driver does not keep what firmware numbered first; the commands of its bring-up show that.
    let (trace, events) = TraceFile::with_listener(options.trace.as_ref());
    let options = Options { trace: Some(trace), ..options.clone() };
    let simulated = matches!(target, Target::Model(_));
    let plan = Export { events: Mutex::new(events), simulated, text: OnceLock::new() };
    let mut report = experiment::run(target, &options, &plan)?;
    let text = plan.text.into_inner();
    report.findings.extend(text.as_deref().and_then(unloadable));
    report.findings.sort_by_key(|finding| finding.severity);
    Ok((report, text))
}

#[derive(Debug)]
struct Export {
    events: Mutex<Receiver<Event>>,
    simulated: bool,
    text: OnceLock<String>,
}

impl Plan for Export {
    fn command(&self) -> &'static str {
        InfoPlan {}.command()
    }

    fn steps(&self) -> &'static [&'static str] {
        InfoPlan {}.steps()
    }

    fn run(&self, card: &mut Card, report: &mut Report) -> Result<(), Stopped> {
        InfoPlan::run_with(card, report, |card| {
            let mut evidence = Evidence::default();
            self.events.lock().try_iter().for_each(|event| evidence.add(card.family(), &event));
            let text = describe(card, &evidence, self.simulated)?;
            self.text.get_or_init(|| text);
            Ok(())
        })
    }
}

pub(crate) fn unloadable(text: &str) -> Option<Finding> {
    let error = hcadiag_model::Card::from_toml(text, "the card file").err()?;
    let finding = EXPORT_UNLOADABLE.finding("The model cannot load the exported card file.");
    let advice = "Send the file with a bug report all the same: it shows what the model lacks.";
    Some(finding.evidence(error.to_string()).next(advice))
}

fn describe(card: &mut Card, evidence: &Evidence, simulated: bool) -> driver::Result<String> {
    let (replies, facts, product) = (card.adapter.replies()?, card.adapter.facts(), card.product);
    let mut sheet = Sheet::new(Origin::Live, simulated);
    let psid = facts.psid.as_deref().unwrap_or_default();
    heading(&mut sheet, product, facts.firmware.as_deref(), Some(psid));
    pci::describe(&mut sheet, &card.device, card.product.family)?;
    timing(&mut sheet);
    firmware::describe(&mut sheet, product, &facts, &replies, &evidence.mlx5);
    Ok(sheet.into_text())
}

fn heading(sheet: &mut Sheet, product: &Product, firmware: Option<&str>, psid: Option<&str>) {
    sheet.plain("version", FORMAT_VERSION);
    sheet.plain("name", sheet::quoted(&format!("{}-{:04x}", product.family, product.device_id)));
    sheet.plain("description", sheet::quoted(product.name));
    sheet.plain("family", sheet::quoted(product.family.name()));
    match firmware {
        Some(version) => sheet.read("firmware", sheet::quoted(version)),
        None => sheet.assumed("firmware", sheet::quoted("0.0.0"), sheet.not_shown()),
    }
    match psid {
        Some(psid) if psid.len() <= PSID_BYTES && psid.is_ascii() => {
            sheet.read("psid", sheet::quoted(psid));
        }
        // It is a vendor's free text, which may hold a serial number.
        Some(_) => sheet.assumed("psid", sheet::quoted(""), "the card's board id is no PSID"),
        None => sheet.assumed("psid", sheet::quoted(""), sheet.not_shown()),
    }
}

fn timing(sheet: &mut Sheet) {
    sheet.table("timing");
    sheet.assumed("latency_us", 0, "not measured");
    sheet.assumed("parallelism", PARALLELISM, "not measured");
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::results::Severity;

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
