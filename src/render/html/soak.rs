//! The rounds of a soak: those that failed, and the times of its steps and commands.

use maud::{Markup, html};

use super::chart::{self, Axis};
use crate::base::units::printable;
use crate::results::{Soak, Timing};

/// Of the steps, and again of the commands.
const PLOTTED: usize = 2;

pub(super) fn rounds(soak: &Soak) -> Markup {
    let failed = Vec::from_iter(soak.failures.iter().flat_map(|it| it.rounds.iter().copied()));
    html! {
        @if !soak.failures.is_empty() {
            h2 { "Rounds that failed" }
            table {
                @for it in &soak.failures { tr { td.name { code { (printable(&it.code)) } } td.number { (it.count) } td { (it.list()) } } }
            }
            @if !soak.traces.is_empty() {
                details { summary { "Their traces" } ol { @for it in &soak.traces { li { code { (printable(&it.file)) } } } } }
            }
        }
        @for (kind, timings) in [("step", &soak.steps), ("command", &soak.commands)] {
            @if !timings.is_empty() {
                h2 { "Each " (kind) " over all rounds" }
                div.charts { @for it in notable(timings) { (course(it, &failed)) } }
                (table(kind, timings))
            }
        }
    }
}

/// The one that takes longest, and the one that has moved most.
fn notable(timings: &[Timing]) -> Vec<&Timing> {
    let measures: [fn(&Timing) -> f64; PLOTTED] =
        [|it| it.latency.p50_us, |it| it.drift.map_or(0.0, |it| (it.last_us - it.first_us).abs())];
    let mut chosen: Vec<&Timing> = Vec::new();
    for measure in measures {
        let rest = timings
            .iter()
            .filter(|it| it.course.len() > 1 && chosen.iter().all(|other| other.name != it.name));
        chosen.extend(rest.max_by(|a, b| measure(a).total_cmp(&measure(b))));
    }
    chosen
}

fn course(timing: &Timing, failed: &[u64]) -> Markup {
    let (counts, medians) = timing.course.iter().copied().unzip();
    let title = if failed.is_empty() { "round" } else { "round; those marked failed" };
    let axis = Axis { title, counts, scale: |round| round, failed };
    chart::lines(&format!("{}, µs", timing.name), &axis, &[("p50", medians)])
}

fn table(kind: &str, timings: &[Timing]) -> Markup {
    let longest = timings.iter().map(|it| it.latency.max_us).fold(0.0, f64::max);
    // From a microsecond on, and in thousandths of a doubling.
    let place = |micros: f64| (micros.max(1.0).log2() * 1e3) as u64;
    html! {
        table {
            tr { th { (kind) } @for title in ["count", "min", "p50", "p99", "max", "drift"] { th.number { (title) } } th.track { "min to p99, log scale" } }
            @for it in timings {
                tr {
                    td.name { (printable(&it.name)) }
                    td.number { (it.count) }
                    @for text in it.texts() { td.number { (text) } }
                    td.track { div { i style=(super::span(place(it.min_us), place(it.latency.p99_us).saturating_sub(place(it.min_us)), place(longest))) {} } }
                }
            }
        }
    }
}
