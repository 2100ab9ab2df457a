//! Latency and memory against the number of keys made.

use maud::{Markup, html};

use crate::results::{KeyResult, KeySample};

const WIDTH: f64 = 480.0;
const HEIGHT: f64 = 220.0;
const LEFT: f64 = 52.0;
const RIGHT: f64 = WIDTH - 36.0;
const TOP: f64 = 12.0;
const BOTTOM: f64 = HEIGHT - 40.0;
const MAX_X_LABELS: usize = 5;
const MIB: f64 = (1 << 20) as f64;

/// A name, and its value in a sample.
type Series = (&'static str, fn(&KeySample) -> f64);

pub(super) fn charts(keys: &KeyResult) -> Markup {
    html! {
        @if keys.created > 1 && !keys.samples.is_empty() {
            h2 { "Keys" }
            p { (keys.created) " made and " (keys.destroyed) " freed; at most " (keys.peak_live) " live, of " (keys.advertised) " advertised." }
            div.charts {
                (chart("Latency of making a key, µs", &keys.samples, &[("p50", |sample| sample.latency.p50_us), ("p99", |sample| sample.latency.p99_us)]))
                (chart("Memory mapped for the card, MiB", &keys.samples, &[("mapped", |sample| sample.lent_bytes as f64 / MIB)]))
            }
        }
    }
}

fn chart(title: &str, samples: &[KeySample], series: &[Series]) -> Markup {
    let doublings = |sample: &KeySample| (sample.created.max(1) as f64).log2();
    let [first, last] =
        [samples.first(), samples.last()].map(|sample| sample.map_or(0.0, doublings));
    let x = |sample: &KeySample| {
        LEFT + (RIGHT - LEFT)
            * if last > first { (doublings(sample) - first) / (last - first) } else { 0.5 }
    };
    let highest = round_up(
        series.iter().flat_map(|(_, value)| samples.iter().map(value)).fold(0.0, f64::max),
    );
    let y = |value: f64| BOTTOM - (BOTTOM - TOP) * value / highest;
    let at = |coordinate: f64| format!("{coordinate:.1}");
    // From the right, so that the final count is always named, and never crowded by the one before.
    let mut next_label = f64::MAX;
    let labelled = samples.iter().rev().filter(|sample| {
        let fits = x(sample) <= next_label;
        if fits {
            next_label = x(sample) - (RIGHT - LEFT) / MAX_X_LABELS as f64;
        }
        fits
    });
    html! {
        figure {
            figcaption { (title) }
            svg viewBox=(format!("0 0 {WIDTH} {HEIGHT}")) role="img" aria-label=(title) {
                @for value in [0.0, highest / 2.0, highest] {
                    line x1=(LEFT) x2=(RIGHT) y1=(at(y(value))) y2=(at(y(value))) {}
                    text x=(LEFT - 8.0) y=(at(y(value) + 4.0)) text-anchor="end" { (value) }
                }
                @for sample in labelled { text x=(at(x(sample))) y=(BOTTOM + 17.0) text-anchor="middle" { (sample.created) } }
                text x=((LEFT + RIGHT) / 2.0) y=(HEIGHT - 4.0) text-anchor="middle" { "keys made (log scale)" }
                @for (index, (name, value)) in series.iter().enumerate() {
                    @let points: Vec<[String; 2]> = samples.iter().map(|sample| [x(sample), y(value(sample))].map(at)).collect();
                    g.(if index == 0 { "first" } else { "second" }) {
                        polyline points=(points.iter().map(|point| point.join(",")).collect::<Vec<_>>().join(" ")) {}
                        @for ([x, y], sample) in points.iter().zip(samples) {
                            circle cx=(x) cy=(y) r="3" { title { (sample.created) " keys: " (name) " " (at(value(sample))) } }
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
