//! The context tables, to scale.

use maud::{Markup, html};

use super::span;
use crate::base::units::{printable, size};
use crate::results::{IcmMap, IcmTable};

/// A table below this fraction of the whole has no room for its name.
const NARROWEST_LABELLED: u64 = 25;

pub(super) fn map(map: &IcmMap) -> Markup {
    // In Tavor mode the tables start at the card's memory, not at zero.
    let base = map.tables.iter().map(|table| table.offset).min().unwrap_or(0);
    let place = |table: &IcmTable| span(table.offset - base, table.bytes, map.total_bytes);
    let mapped = |owner: &str| map.mapped_for(owner);
    html! {
        h2 { "Context tables: " (size(map.total_bytes)) }
        div.strip { @for table in &map.tables { b style=(place(table)) title=(printable(&table.name)) { @if table.bytes > map.total_bytes / NARROWEST_LABELLED { (printable(&table.name)) } } } }
        table {
            tr {
                th { "table" } th.number { "entries" } th.number { "each" } th.number { "offset" } th.number { "size" }
                th.track { "place" } th.number { "host memory" }
            }
            @for table in &map.tables {
                tr {
                    td.name { (printable(&table.name)) }
                    td.number { (table.entries) }
                    td.number { (size(table.entry_bytes)) }
                    td.number { code { (format!("{:#x}", table.offset)) } }
                    td.number { (size(table.bytes)) }
                    td.track { div { i style=(place(table)) {} } }
                    td.number { @if mapped(&table.name) > 0 { (size(mapped(&table.name))) } }
                }
            }
        }
        @if mapped("firmware") > 0 {
            p.muted { "Beside them: " (size(mapped("firmware"))) " of firmware area and " (size(mapped("aux"))) " of auxiliary pages." }
        }
    }
}
