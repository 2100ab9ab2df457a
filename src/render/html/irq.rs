//! The interrupts, as a grid of vectors by CPUs, and the route of each.

use std::collections::{BTreeMap, BTreeSet};

use maud::{Markup, Render, html};

use crate::base::units::printable;
use crate::results::{IrqResult, IrqRow, IrqStatus};

/// Vectors run across, so that a hundred of them take a few lines.
const VECTORS_PER_TABLE: usize = 32;
/// A longer table of routes starts folded.
const MAX_OPEN_ROUTES: usize = 16;

pub(super) fn grid(result: &IrqResult) -> Markup {
    let rows = &result.vectors;
    let cpu_of = |row: &IrqRow| row.steered_to.or(row.cpu);
    let by_route: Vec<&[IrqRow]> = rows.chunk_by(|a, b| a.route() == b.route()).collect();
    let blocks = by_route
        .chunk_by(|a, b| a[0].mode == b[0].mode)
        .flat_map(|mode| mode.chunks(VECTORS_PER_TABLE));
    html! {
        @if !rows.is_empty() {
            h2 { "Interrupts by vector and CPU" }
            @for block in blocks {
                @let cpus: BTreeSet<Option<u32>> = block.iter().flat_map(|route| route.iter().map(cpu_of)).collect();
                @let by_cpu = Vec::from_iter(block.iter().map(|route| BTreeMap::from_iter(route.iter().rev().map(|row| (cpu_of(row), row)))));
                table.grid {
                    tr { th { (block[0][0].mode) } @for route in block { th { (route[0].vector) } } }
                    @for cpu in cpus {
                        tr {
                            th { @if let Some(cpu) = cpu { "CPU " (cpu) } @else { "CPU not known" } }
                            @for route in &by_cpu {
                                @if let Some(row) = route.get(&cpu) { (cell(row)) } @else { td {} }
                            }
                        }
                    }
                }
            }
            p.muted { "✓ passed, ✗ failed, ? untested. Point at a cell for its counts and latency." }
        }
    }
}

pub(super) fn routes(result: &IrqResult) -> Markup {
    let routed = Vec::from_iter(result.vectors.iter().filter_map(|row| Some((row.eq?, row))));
    let is_steered = routed.iter().any(|(_, row)| row.steered_to.is_some());
    html! {
        @if !routed.is_empty() {
            h2 { "Interrupt routes" }
            details open[routed.len() <= MAX_OPEN_ROUTES] {
                summary { "From each EQ to the CPU that took its interrupts" }
                table {
                    tr {
                        th { "EQ" } th { "interrupt" } th { "host IRQ" } th { "chip" } th { "remapped" }
                        @if is_steered { th { "steered to" } }
                        th { "CPU" } th.number { "arrived" }
                    }
                    @for (eq, row) in routed {
                        tr {
                            td { (eq) }
                            td.name { (row.route()) }
                            (known(row.host_irq))
                            (known(row.chip.as_deref().map(printable)))
                            (known(row.remapped.map(|remapped| if remapped { "yes" } else { "no" })))
                            @if is_steered { (known(row.steered_to)) }
                            (known(row.cpu))
                            td.number { (row.received) " of " (row.sent) }
                        }
                    }
                }
            }
        }
    }
}

fn known(value: Option<impl Render>) -> Markup {
    html! { @if let Some(value) = value { td { (value) } } @else { td.muted { "unknown" } } }
}

fn cell(row: &IrqRow) -> Markup {
    let (class, mark) = match row.status {
        IrqStatus::Passed => ("passed", "✓"),
        IrqStatus::Failed => ("failed", "✗"),
        IrqStatus::Untested => ("skipped", "?"),
    };
    let facts = [
        Some(format!("{}: {} of {} arrived", row.route(), row.received, row.sent)),
        row.host_irq.map(|irq| format!("host IRQ {irq}")),
        row.latency.map(|latency| latency.to_string()),
        row.reason.clone(),
    ];
    html! { td.(class) title=(printable(&facts.into_iter().flatten().collect::<Vec<_>>().join("; "))) { (mark) } }
}
