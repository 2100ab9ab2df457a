//! The family's tables, from firmware's replies.

use hcadiag_model::card::HcrSection;
use hw_defs::adapters::{Family, Product};
use hw_defs::mlx5::{CapabilityType, cmd_hca_cap, cmd_hca_cap_2, roce_cap};
use hw_defs::{Field, Layout, hcr, infiniband, mlx4, mthca};

use super::evidence::Mlx5Evidence;
use super::sheet::{self, Sheet};
use crate::driver::{CapabilityGroup, Facts, HcrReplies, Replies};

/// A group of capabilities that a card file has.
pub(super) struct Mlx5Group {
    pub(super) kind: CapabilityType,
    pub(super) name: &'static str,
    pub(super) announced_by: Option<Field>,
    layout: Layout,
}

pub(super) const MLX5_GROUPS: [Mlx5Group; 3] = [
    Mlx5Group {
        kind: CapabilityType::GENERAL,
        name: "general",
        announced_by: None,
        layout: cmd_hca_cap::LAYOUT,
    },
    Mlx5Group {
        kind: CapabilityType::GENERAL_2,
        name: "general_2",
        announced_by: Some(cmd_hca_cap::HCA_CAP_2),
        layout: cmd_hca_cap_2::LAYOUT,
    },
    Mlx5Group {
        kind: CapabilityType::ROCE,
        name: "roce",
        announced_by: Some(cmd_hca_cap::ROCE),
        layout: roce_cap::LAYOUT,
    },
];
/// The top of the file has the version.
const VERSION: [&str; 3] = ["MAJOR", "MINOR", "SUBMINOR"];
/// These lie within a vendor's free text.
const SIGNATURES: [&str; 2] = ["SIGNATURE_1", "SIGNATURE_2"];
/// From here up a value is likelier an address or a set of flags than a count.
const MIN_IN_HEX: u64 = 1 << 18;

pub(super) fn describe(
    sheet: &mut Sheet,
    product: &Product,
    facts: &Facts,
    replies: &Replies,
    seen: &Mlx5Evidence,
) {
    sheet.table(product.family);
    match replies {
        Replies::Mlx5(groups) => {
            describe_pages(sheet, product, facts, seen);
            describe_numbering(sheet, seen);
            describe_mlx5(sheet, facts, groups);
        }
        Replies::Hcr(replies) => describe_hcr(sheet, product, facts, replies),
    }
}

fn describe_pages(sheet: &mut Sheet, product: &Product, facts: &Facts, seen: &Mlx5Evidence) {
    let pages = facts.pages.unwrap_or_default();
    sheet.read("boot_pages", pages.boot);
    sheet.read("init_pages", pages.init);
    match seen.request_pages {
        Some(count) => sheet.derived("request_pages", count, "the smallest request at run time"),
        None if product.is_virtual => {
            sheet.derived("pages_from_parent", true, "it is a virtual function");
        }
        None if (pages.boot, pages.init) == (0, 0) => {
            sheet.assumed("pages_from_parent", true, "it asked for no pages to start");
        }
        None => {
            let why = "it made no request at run time, and a ConnectX-5 asked for so many";
            sheet.assumed("request_pages", 4096, why);
        }
    }
}

fn describe_numbering(sheet: &mut Sheet, seen: &Mlx5Evidence) {
    let why = format!("{}; this is the model's default", sheet.not_shown());
    for (key, value, default) in [
        ("issi_mask", seen.issi_mask, 0x3),
        ("first_uar", seen.first_uar, 16),
        ("first_eq", seen.first_eq, 4),
    ] {
        match value {
            Some(value) => sheet.read(key, value),
            None => sheet.assumed(key, default, &why),
        }
    }
}

fn describe_mlx5(sheet: &mut Sheet, facts: &Facts, groups: &[CapabilityGroup]) {
    if let Some(version) = &facts.pending_firmware {
        sheet.read("pending_firmware", sheet::quoted(version));
    }
    sheet.assumed("hardware_id", 0, "only a failed card is known to show it");
    for Mlx5Group { kind, name, layout, .. } in MLX5_GROUPS {
        let Some(group) = groups.iter().find(|group| group.kind == kind) else { continue };
        let fields = numeric_fields(&[layout], &[]);
        sheet.table(format_args!("mlx5.capabilities.{name}"));
        differences(sheet, &fields, &group.current, &[]);
        if fields.iter().any(|(_, field)| field.get(&group.maximum) != field.get(&group.current)) {
            sheet.table(format_args!("mlx5.maximum.{name}"));
            differences(sheet, &fields, &group.maximum, &group.current);
        }
    }
}

fn describe_hcr(sheet: &mut Sheet, product: &Product, facts: &Facts, replies: &HcrReplies) {
    if let Some((asked, icm)) = replies.aux_pages.zip(facts.icm.as_ref()) {
        let how = format!("it asked for {asked} pages for {} KB of ICM", icm.total_bytes >> 10);
        match asked.checked_sub(HcrSection::aux_pages_for_tables(icm.total_bytes)) {
            Some(base) => sheet.derived("aux_base_pages", base, &how),
            None => sheet.assumed("aux_base_pages", 0, &format!("{how}, and the model asks more")),
        }
    }
    let (own_firmware, own_limits) = match product.family {
        Family::Mlx4 => (mlx4::query_fw::LAYOUT, mlx4::limits::LAYOUT),
        _ => (mthca::query_fw::LAYOUT, mthca::limits::LAYOUT),
    };
    // One word of QUERY_FW has two names, by mode.
    let is_tavor = mthca::Chip::from_device_id(product.device_id).is_some_and(|c| !c.is_memfree());
    let alias = if is_tavor { "CLEAR_INTERRUPT" } else { "START" };
    let left_out = [&VERSION[..], &SIGNATURES, &[alias]].concat();
    let tables: [(_, &[Layout], &[&str], _); 5] = [
        ("query_fw", &[hcr::query_fw::LAYOUT, own_firmware], &left_out, &replies.firmware),
        ("query_ddr", &[mthca::query_ddr::LAYOUT], &[], &replies.memory),
        ("limits", &[hcr::limits::LAYOUT, own_limits], &[], &replies.limits),
        ("query_adapter", &[hcr::query_adapter::LAYOUT], &left_out, &replies.adapter),
        ("query_port", &[infiniband::query_port::LAYOUT], &[], &replies.port),
    ];
    for (name, layouts, left_out, reply) in tables.into_iter().filter(|table| !table.3.is_empty()) {
        sheet.table(format_args!("{}.{name}", product.family));
        differences(sheet, &numeric_fields(layouts, left_out), reply, &[]);
    }
}

/// Without blocks of text, and without the single flags of a word of flags.
fn numeric_fields(layouts: &[Layout], left_out: &[&str]) -> Vec<(&'static str, Field)> {
    let all = layouts.iter().flat_map(|layout| layout.fields).copied();
    let all = Vec::from_iter(all.filter(|(name, f)| f.width <= 64 && !left_out.contains(name)));
    let is_within = |inner: Field, outer: Field| {
        inner.width < outer.width
            && outer.offset <= inner.offset
            && inner.offset + inner.width <= outer.offset + outer.width
    };
    let is_whole = |field| !all.iter().any(|(_, other)| is_within(field, *other));
    all.iter().copied().filter(|(_, field)| is_whole(*field)).collect()
}

/// Writes the fields in which `reply` differs from `base`; an empty `base` is all zero.
fn differences(sheet: &mut Sheet, fields: &[(&str, Field)], reply: &[u8], base: &[u8]) {
    for (name, field) in fields.iter().filter(|(_, field)| field.get(reply) != field.get(base)) {
        let (key, value) = (name.to_ascii_lowercase(), field.get(reply));
        if value >= MIN_IN_HEX || key.ends_with("flags") || key.ends_with("_id") {
            sheet.read_hex(&key, value);
        } else {
            sheet.read(&key, value);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Where Linux reads them: `mlx4_QUERY_PORT` the MAC address at 0x10, and `get_board_id` the
    /// vendor's data from 0x20 of QUERY_ADAPTER.
    #[test]
    fn a_mac_address_and_a_vendors_text_stay_out() {
        let export = |mark| {
            let (mut port, mut adapter) = (vec![1; 0x100], vec![1; 0x100]);
            port[0x10..0x18].fill(mark);
            adapter[0x20..].fill(mark);
            let replies = Replies::Hcr(HcrReplies { port, adapter, ..HcrReplies::default() });
            let (mut sheet, product) = (
                Sheet::new(sheet::Origin::Live, false),
                hw_defs::adapters::identify(0x15b3, 0x1003),
            );
            describe(&mut sheet, product.unwrap(), &Facts::default(), &replies, &<_>::default());
            sheet.into_text()
        };
        assert!(export(0).contains("inta_pin = 1 # source: read from the card"));
        assert_eq!(export(0), export(0xa5));
    }

    #[test]
    fn no_field_that_is_copied_names_one_card() {
        let older = [
            hcr::query_fw::LAYOUT,
            hcr::limits::LAYOUT,
            hcr::query_adapter::LAYOUT,
            mthca::query_fw::LAYOUT,
            mthca::query_ddr::LAYOUT,
            mthca::limits::LAYOUT,
            mlx4::query_fw::LAYOUT,
            mlx4::limits::LAYOUT,
            infiniband::query_port::LAYOUT,
        ];
        for layout in older.into_iter().chain(MLX5_GROUPS.map(|group| group.layout)) {
            // A flag such as `query_vuid` only says that there is such a number.
            for (name, _) in numeric_fields(&[layout], &[]).iter().filter(|it| it.1.width > 1) {
                let is_unique = |word| ["GUID", "UUID", "VUID", "MAC", "SERIAL"].contains(&word);
                assert!(!name.split('_').any(is_unique), "{name} must be left out of card files");
            }
        }
    }
}
