//! Latency and memory against the number of keys made.

use maud::{Markup, html};

use super::chart::{self, Axis};
use crate::results::{KeyResult, KeySample};

const MIB: f64 = (1 << 20) as f64;

pub(super) fn charts(keys: &KeyResult) -> Markup {
    let counts = keys.samples.iter().map(|sample| sample.created).collect();
    let axis = Axis { title: "keys made (log scale)", counts, scale: f64::log2, failed: &[] };
    let of = |value: fn(&KeySample) -> f64| Vec::from_iter(keys.samples.iter().map(value));
    html! {
        @if keys.created > 1 && !keys.samples.is_empty() {
            h2 { "Keys" }
            p { (keys.created) " made and " (keys.destroyed) " freed; at most " (keys.peak_live) " live, of " (keys.advertised) " advertised." }
            div.charts {
                (chart::lines("Latency of making a key, µs", &axis, &[("p50", of(|sample| sample.latency.p50_us)), ("p99", of(|sample| sample.latency.p99_us))]))
                (chart::lines("Memory mapped for the card, MiB", &axis, &[("mapped", of(|sample| sample.lent_bytes as f64 / MIB))]))
            }
        }
    }
}
