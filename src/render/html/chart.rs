//! A chart of one or two lines.

use maud::{Markup, html};

use crate::base::units::printable;

const WIDTH: f64 = 480.0;
const HEIGHT: f64 = 220.0;
const LEFT: f64 = 52.0;
const RIGHT: f64 = WIDTH - 36.0;
const TOP: f64 = 12.0;
const BOTTOM: f64 = HEIGHT - 40.0;
const MAX_X_LABELS: usize = 5;

/// What runs from left to right.
pub(super) struct Axis<'a> {
    pub(super) title: &'a str,
    pub(super) counts: Vec<u64>,
    /// Where a count lies.
    pub(super) scale: fn(f64) -> f64,
    /// Counts that are marked as failed.
    pub(super) failed: &'a [u64],
}

/// Each line has a name, and a value for each count.
pub(super) fn lines(title: &str, axis: &Axis<'_>, lines: &[(&str, Vec<f64>)]) -> Markup {
    let place = |count: &u64| (axis.scale)((*count).max(1) as f64);
    let places = || axis.counts.iter().chain(axis.failed).map(place);
    let (first, last) = (places().fold(f64::MAX, f64::min), places().fold(0.0, f64::max));
    let x = |count: &u64| {
        LEFT + (RIGHT - LEFT)
            * if last > first { (place(count) - first) / (last - first) } else { 0.5 }
    };
    let highest = round_up(lines.iter().flat_map(|line| &line.1).copied().fold(0.0, f64::max));
    let y = |value: f64| BOTTOM - (BOTTOM - TOP) * value / highest;
    let at = |coordinate: f64| format!("{coordinate:.1}");
    // From the right, so that the final count is always named, and never crowded by the one before.
    let mut next_label = f64::MAX;
    let labelled = axis.counts.iter().rev().filter(|count| {
        let fits = x(count) <= next_label;
        if fits {
            next_label = x(count) - (RIGHT - LEFT) / MAX_X_LABELS as f64;
        }
        fits
    });
    html! {
        figure {
            figcaption { (printable(title)) }
            svg viewBox=(format!("0 0 {WIDTH} {HEIGHT}")) role="img" aria-label=(printable(title)) {
                @for value in [0.0, highest / 2.0, highest] {
                    line x1=(LEFT) x2=(RIGHT) y1=(at(y(value))) y2=(at(y(value))) {}
                    text x=(LEFT - 8.0) y=(at(y(value) + 4.0)) text-anchor="end" { (value) }
                }
                @if !axis.failed.is_empty() {
                    path.failed d=(String::from_iter(axis.failed.iter().map(|count| format!("M{} {BOTTOM}v-8", at(x(count)))))) {}
                }
                @for count in labelled { text x=(at(x(count))) y=(BOTTOM + 17.0) text-anchor="middle" { (count) } }
                text x=((LEFT + RIGHT) / 2.0) y=(HEIGHT - 4.0) text-anchor="middle" { (axis.title) }
                @for (index, (name, values)) in lines.iter().enumerate() {
                    @let points: Vec<[String; 2]> = axis.counts.iter().zip(values).map(|(count, value)| [x(count), y(*value)].map(at)).collect();
                    g.(if index == 0 { "first" } else { "second" }) {
                        polyline points=(points.iter().map(|point| point.join(",")).collect::<Vec<_>>().join(" ")) {}
                        @for (([x, y], count), value) in points.iter().zip(&axis.counts).zip(values) {
                            circle cx=(x) cy=(y) r="3" { title { "at " (count) ": " (name) " " (at(*value)) } }
                        }
                        @if let Some([_, y]) = points.last() { text x=(RIGHT + 8.0) y=(y) { (name) } }
                    }
                }
            }
        }
    }
}

/// The next of 1, 2, 4, 6, 10, 20 and so on, whose half is a round number too.
fn round_up(value: f64) -> f64 {
    let decade = 10f64.powf(value.max(1.0).log10().floor());
    [1.0, 2.0, 4.0, 6.0]
        .into_iter()
        .map(|step| step * decade)
        .find(|&round| round >= value)
        .unwrap_or(10.0 * decade)
}
