//! The placements of `dma`, as a grid with each one's address bits to scale.

use std::time::Duration;

use maud::{Markup, html};

use crate::base::units::{self, printable};
use crate::results::{DmaResult, DmaStatus};

pub(super) fn grid(result: &DmaResult) -> Markup {
    html! {
        h2 { "DMA by placement" }
        table {
            tr {
                th { "placement" } th {} th { "IOVAs" } th.number { "bits" } th.track { "0 to 64 bits" }
                th.number { "time" } th {}
            }
            @for row in &result.placements {
                @let (class, status) = match row.status {
                    DmaStatus::Passed => ("passed", "passed"),
                    DmaStatus::Failed => ("failed", "failed"),
                    DmaStatus::Untested => ("skipped", "untested"),
                };
                @let bits = row.used().map(|used| u64::from(used.top_bit()) + 1);
                tr.(class) {
                    td.name title=[row.placement.map(|it| it.arguments())] { (printable(&row.name)) }
                    td { span.tag { (status) } }
                    td.name { @if let Some(used) = row.used() { code { (used) } } }
                    td.number { @if let Some(bits) = bits { (bits) } }
                    td.track { div { @if let Some(bits) = bits { i style=(super::span(0, bits, 64)) {} } } }
                    td.number { @if row.placement.is_some() { (units::duration(Duration::from_micros(row.duration_us))) } }
                    td.muted {
                        @if let Some(step) = &row.failed_step { (printable(step)) ": " }
                        (printable(row.reason.as_deref().unwrap_or_default()))
                    }
                }
            }
        }
    }
}
