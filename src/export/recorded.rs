//! `trace --export-card`: a card file from what a trace shows. The rest is marked as assumed.

use std::collections::BTreeMap;
use std::rc::Rc;

use hcadiag_model::Card;
use hw_defs::adapters::{self, Family, Product, VENDOR_MELLANOX};
use hw_defs::mlx5::CapabilityType;
use hw_defs::{Structure, hcr, mthca};

use super::evidence::Evidence;
use super::sheet::{Origin, Sheet};
use super::{firmware, heading, timing};
use crate::driver::{CapabilityGroup, Facts, Replies};
use crate::results::{IcmMap, PageLedger};
use crate::sources::kernel_log;
use crate::sources::traces::read::{Run, first_few};
use crate::trace::format::Event;

/// Only so many runs of a trace are looked at.
const MAX_RUNS: usize = 256;
/// Such figures read better in decimal.
const COUNTS: [&str; 4] = ["vectors", "generation", "width", "reset_ms"];

/// Gathers what each run of a trace shows.
#[derive(Default)]
pub(crate) struct RecordedCard(BTreeMap<u64, (Rc<Run>, Evidence)>);

impl RecordedCard {
    pub(crate) fn add(&mut self, run: &Rc<Run>, event: &Event) {
        if self.0.len() < MAX_RUNS || self.0.contains_key(&run.number) {
            let entry = self.0.entry(run.number);
            entry.or_insert_with(|| (Rc::clone(run), <_>::default())).1.add(run.family, event);
        }
    }

    /// The card file of the first run that shows enough. `devices` are those of the whole trace.
    pub(crate) fn into_text<'a>(
        self,
        devices: impl ExactSizeIterator<Item = &'a String>,
    ) -> Result<String, String> {
        if devices.len() > 1 {
            let names = first_few(devices.len() as u64, devices);
            return Err(format!("it has the commands of {names}; choose one with --device"));
        }
        let closest = self.0.into_values().min_by_key(|(run, seen)| lacking(run, seen).len());
        let (run, evidence) = closest.ok_or("it has no commands")?;
        match &lacking(&run, &evidence)[..] {
            [] => describe(&run, evidence),
            lacking => Err(format!(
                "it does not show {}; record the bring-up from its first command",
                lacking.join(", nor ")
            )),
        }
    }
}

/// What no card file can do without.
fn lacking(run: &Run, Evidence { mlx5, hcr, .. }: &Evidence) -> Vec<&'static str> {
    let needs = match run.family {
        Family::Mlx5 => vec![
            (mlx5.boot_pages.is_some(), "the boot pages (QUERY_PAGES)"),
            (
                mlx5.at_power_on.contains_key(&CapabilityType::GENERAL.0),
                "the capabilities before the driver set any (QUERY_HCA_CAP)",
            ),
            (mlx5.init_pages.is_some(), "the init pages (QUERY_PAGES)"),
        ],
        Family::Mthca | Family::Mlx4 => vec![
            (!hcr.firmware.is_empty(), "firmware's own figures (QUERY_FW)"),
            (!hcr.limits.is_empty(), "the limits (QUERY_DEV_LIM or QUERY_DEV_CAP)"),
        ],
    };
    needs.into_iter().filter_map(|(is_shown, what)| (!is_shown).then_some(what)).collect()
}

fn describe(run: &Run, mut evidence: Evidence) -> Result<String, String> {
    let version = evidence.firmware.take().or_else(|| {
        let parts = [hcr::query_fw::MAJOR, hcr::query_fw::MINOR, hcr::query_fw::SUBMINOR];
        let [major, minor, subminor] = parts.map(|part| part.get(&evidence.hcr.firmware));
        (run.family != Family::Mlx5).then(|| format!("{major}.{minor}.{subminor}"))
    });
    let shown = evidence.device_id.and_then(|id| adapters::identify(VENDOR_MELLANOX, id));
    let shown = shown.filter(|product| product.family == run.family);
    let implied = version.as_ref().and_then(|it| kernel_log::product_running(run.family, it));
    let (name, like) = nearest_builtin(run.family, shown.or(implied))?;
    let product = shown.or(implied).or(adapters::identify(VENDOR_MELLANOX, like.pci.device_id));
    let product = product.ok_or("its adapter is unknown")?;

    let mut sheet = Sheet::new(Origin::Trace, run.simulated);
    let psid = evidence.board_id.as_ref().map(|padded| {
        let text = padded.split(|&byte| byte == 0).next().unwrap_or_default();
        String::from_utf8_lossy(text).trim().to_owned()
    });
    heading(&mut sheet, product, version.as_deref(), psid.as_deref());
    sheet.table("pci");
    match (shown, implied) {
        (Some(_), _) => sheet.read_hex("device_id", product.device_id),
        (None, guess) => {
            let why = guess.map_or(sheet.not_shown(), |_| "such a card runs this firmware");
            sheet.assumed("device_id", format_args!("{:#x}", product.device_id), why);
        }
    }
    let logged = [("class", run.pci.class.map(u64::from)), ("bar0_bytes", run.pci.bar0_bytes)];
    let mut assumed = toml::Table::try_from(&like.pci).map_err(|error| error.to_string())?;
    assumed.remove("device_id");
    for (key, value) in logged.into_iter().filter_map(|(key, value)| Some((key, value?))) {
        sheet.read_hex(key, value);
        assumed.remove(key);
    }
    if let Some(bytes) = uar_bar_bytes(run.family, &evidence.hcr.limits)
        && bytes > like.pci.bar_bytes(hcr::UAR_BAR)
    {
        sheet.assumed("bar2_bytes", format_args!("{bytes:#x}"), "its UARs need so much");
        assumed.remove("bar2_bytes");
    }
    assume_all(&mut sheet, "pci", &assumed, &format!("as on the built-in {name}"));
    timing(&mut sheet);

    if run.lacks_start || run.has_gaps {
        // The first of each may be among the commands that are missing.
        (evidence.mlx5.first_uar, evidence.mlx5.first_eq) = (None, None);
    }
    let (facts, replies) = replies(run.family, &evidence);
    firmware::describe(&mut sheet, product, &facts, &replies, &evidence.mlx5);
    for table in unshown_tables(product, &evidence) {
        sheet.assumed_table(&table.0, table.1);
    }
    Ok(sheet.into_text())
}

/// The built-in card whose config space stands in for this product's.
fn nearest_builtin(
    family: Family,
    product: Option<&Product>,
) -> Result<(&'static str, Card), String> {
    let chip = product.and_then(|product| mthca::Chip::from_device_id(product.device_id));
    let fallback = match family {
        Family::Mlx5 if product.is_some_and(|product| product.is_virtual) => "cx6dx-vf",
        Family::Mlx5 => "cx4lx",
        Family::Mlx4 => "cx3",
        Family::Mthca if chip.is_some_and(|chip| !chip.is_memfree()) => "tavor",
        Family::Mthca => "sinai",
    };
    let is_same = |name: &&str| {
        let id = Card::load(name).ok().map(|card| card.pci.device_id);
        id == product.map(|product| product.device_id)
    };
    let name = Card::builtin_names().find(is_same).unwrap_or(fallback);
    Ok((name, Card::load(name).map_err(|error| error.to_string())?))
}

/// The least that holds the UARs of an older card, and on mlx4 BlueFlame behind them.
fn uar_bar_bytes(family: Family, limits: &[u8]) -> Option<u64> {
    let log =
        hcr::Limits::copied_from(limits).log_uar_megabytes() + u8::from(family == Family::Mlx4);
    hcr::UAR_MEGABYTE.checked_shl(log.into()).filter(|_| family != Family::Mlx5)
}

/// Writes the values of a table that has been begun, and then the tables within it.
fn assume_all(sheet: &mut Sheet, name: &str, table: &toml::Table, why: &str) {
    for (key, value) in table.iter().filter(|(_, value)| !value.is_table()) {
        match value.as_integer().filter(|_| !COUNTS.contains(&key.as_str())) {
            Some(number) => sheet.assumed(key, format_args!("{number:#x}"), why),
            None => sheet.assumed(key, value, why),
        }
    }
    for (key, inner) in table.iter().filter_map(|(key, value)| Some((key, value.as_table()?))) {
        let name = format!("{name}.{key}");
        sheet.table(&name);
        assume_all(sheet, &name, inner, why);
    }
}

/// The evidence in the form in which a driver gives it.
fn replies(family: Family, evidence: &Evidence) -> (Facts, Replies) {
    if family != Family::Mlx5 {
        let icm = Some(IcmMap { total_bytes: evidence.icm_bytes, ..IcmMap::default() });
        return (Facts { icm, ..Facts::default() }, Replies::Hcr(evidence.hcr.clone()));
    }
    let mlx5 = &evidence.mlx5;
    let [boot, init] = [mlx5.boot_pages, mlx5.init_pages].map(Option::unwrap_or_default);
    let pages = Some(PageLedger { boot, init, ..PageLedger::default() });
    let group = |(kind, current): (&u16, &Vec<u8>)| CapabilityGroup {
        kind: CapabilityType(*kind),
        current: current.clone(),
        maximum: mlx5.maximum.get(kind).unwrap_or(current).clone(),
    };
    let groups = mlx5.at_power_on.iter().map(group).collect();
    (Facts { pages, ..Facts::default() }, Replies::Mlx5(groups))
}

/// The tables that such a card has and the trace does not show, and what the model makes of that.
fn unshown_tables(product: &Product, evidence: &Evidence) -> Vec<(String, &'static str)> {
    const ZERO: &str = "the trace does not show it, so each field reads 0";
    const CURRENT: &str = "the trace does not show it, so each is the current value";
    let Evidence { mlx5, hcr, .. } = evidence;
    let mut tables = Vec::new();
    let Some(general) = mlx5.at_power_on.get(&CapabilityType::GENERAL.0) else {
        let is_memfree =
            mthca::Chip::from_device_id(product.device_id).map(mthca::Chip::is_memfree);
        let replies = [
            ("query_adapter", hcr.adapter.is_empty()),
            ("query_ddr", is_memfree == Some(false) && hcr.memory.is_empty()),
            ("query_port", product.family == Family::Mlx4 && hcr.port.is_empty()),
        ];
        let unshown = replies.into_iter().filter(|reply| reply.1);
        return unshown.map(|(name, _)| (format!("{}.{name}", product.family), ZERO)).collect();
    };
    let announcements = mlx5.maximum.get(&CapabilityType::GENERAL.0).unwrap_or(general);
    for group in firmware::MLX5_GROUPS {
        if mlx5.at_power_on.contains_key(&group.kind.0) {
            let is_shown = mlx5.maximum.contains_key(&group.kind.0);
            tables.extend((!is_shown).then(|| (format!("mlx5.maximum.{}", group.name), CURRENT)));
        } else if group.announced_by.is_some_and(|flag| flag.is_set(announcements)) {
            tables.push((format!("mlx5.capabilities.{}", group.name), ZERO));
        }
    }
    tables
}
