//! The text of `icm`.

use super::Page;
use crate::base::units;
use crate::results::{IcmMap, PageLedger, Report};

pub(crate) fn body(page: &mut Page, report: &Report) {
    if let Some(map) = &report.icm {
        tables(page, map);
        chunks(page, map);
    }
    if let Some(pages) = &report.pages {
        ledger(page, pages);
    }
}

/// Sizes are in hexadecimal too, and the total in KB, as in Linux's debug output.
fn tables(page: &mut Page, map: &IcmMap) {
    page.heading(format!("Context tables: {} KB", map.total_bytes >> 10));
    let rows = map.tables.iter().map(|table| {
        let mapped = map.mapped_for(&table.name);
        [
            table.name.clone(),
            table.entries.to_string(),
            table.entry_bytes.to_string(),
            format!("{:#x}", table.offset),
            format!("{:#x}", table.bytes),
            units::size(table.bytes),
            if mapped == 0 { "-".to_owned() } else { units::size(mapped) },
        ]
    });
    page.table(["table", ">entries", ">entry size", ">offset", ">bytes", ">size", ">mapped"], rows);
}

fn chunks(page: &mut Page, map: &IcmMap) {
    page.heading(format!(
        "Host memory mapped: {}",
        units::size(map.chunks.iter().map(|chunk| chunk.bytes).fold(0, u64::saturating_add))
    ));
    if map.chunks.is_empty() {
        return page.line("  None: in Tavor mode the tables lie in the card's own memory.");
    }
    let rows = map.chunks.iter().map(|chunk| {
        let address = chunk.icm_address.map_or("-".to_owned(), |address| format!("{address:#x}"));
        [chunk.owner.clone(), address, format!("{:#x}", chunk.iova), units::size(chunk.bytes)]
    });
    page.table(["for", ">ICM address", ">IOVA", ">size"], rows);
}

fn ledger(page: &mut Page, pages: &PageLedger) {
    page.heading("Firmware pages, from reset to teardown");
    let rows = [
        ("asked", pages.asked),
        ("  to boot", pages.boot),
        ("  to initialize", pages.init),
        ("given", pages.given),
        ("denied", pages.denied),
        ("returned", pages.returned),
    ];
    let row = |(name, count): (&str, u64)| {
        [
            name.to_owned(),
            count.to_string(),
            units::size(count.saturating_mul(hw_defs::hcr::PAGE_BYTES)),
        ]
    };
    page.table(["", ">pages", ">size"], rows.map(row));
}
