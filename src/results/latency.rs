//! Latencies, summarized in constant memory.

use std::fmt;
use std::time::Duration;

use hdrhistogram::Histogram;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::base::units;

/// How long something took, over many tries.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Latency {
    /// The median, in microseconds.
    pub p50_us: f64,
    /// The 99th percentile, in microseconds.
    pub p99_us: f64,
    /// The longest, in microseconds.
    pub max_us: f64,
}

impl Latency {
    /// The median, the 99th percentile and the longest, as text.
    pub(crate) fn texts(&self) -> [String; 3] {
        [self.p50_us, self.p99_us, self.max_us].map(units::duration_of_micros)
    }
}

impl fmt::Display for Latency {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [p50, p99, max] = self.texts();
        write!(f, "p50 {p50}, p99 {p99}, max {max}")
    }
}

/// Gathers latencies, to within one percent.
#[derive(Clone)]
pub(crate) struct Latencies(Histogram<u64>);

impl Default for Latencies {
    /// It grows as far as the longest latency needs, to about 40 KiB.
    fn default() -> Self {
        Self(Histogram::new(2).expect("this precision is constant and valid"))
    }
}

impl Latencies {
    #[inline]
    pub(crate) fn record(&mut self, latency: Duration) {
        const LONGEST: Duration = Duration::from_secs(366 * 24 * 3600);
        let _always_fits = self.0.record(latency.min(LONGEST).as_nanos() as u64);
    }

    pub(crate) fn add(&mut self, more: &Self) {
        let _always_fits = self.0.add(&more.0);
    }

    pub(crate) fn count(&self) -> u64 {
        self.0.len()
    }

    pub(crate) fn min_us(&self) -> f64 {
        self.0.min() as f64 / 1e3
    }

    /// Between which values the median would lie in another run, in microseconds: three standard
    /// errors of its rank to either side.
    pub(crate) fn median_range_us(&self) -> (f64, f64) {
        let margin = 1.5 / (self.count().max(1) as f64).sqrt();
        let micros =
            |quantile: f64| self.0.value_at_quantile(quantile.clamp(0.0, 1.0)) as f64 / 1e3;
        (micros(0.5 - margin), micros(0.5 + margin))
    }

    pub(crate) fn summary(&self) -> Option<Latency> {
        let micros = |quantile| self.0.value_at_quantile(quantile) as f64 / 1e3;
        (!self.0.is_empty()).then(|| Latency {
            p50_us: micros(0.5),
            p99_us: micros(0.99),
            max_us: micros(1.0),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn percentiles_are_within_one_percent() {
        let mut latencies = Latencies::default();
        assert_eq!(latencies.summary(), None);
        (1..=1000).for_each(|micros| latencies.record(Duration::from_micros(micros)));
        let summary = latencies.summary().unwrap();
        // The rank of the median of 1,000 has a standard error of 15.8.
        let (low, high) = latencies.median_range_us();
        for (got, wanted) in [
            (summary.p50_us, 500.0),
            (summary.p99_us, 990.0),
            (summary.max_us, 1000.0),
            (low, 453.0),
            (high, 547.0),
        ] {
            assert!((got / wanted - 1.0).abs() < 0.01, "{got} for {wanted}");
        }
    }
}
