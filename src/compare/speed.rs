//! The rates and medians of a run, and when one is slower than another by more than noise.

use std::fmt;

use crate::base::units::duration_of_micros;
use crate::results::{Latency, Report};

pub(super) const MIN_SAMPLES: u64 = 20;
/// A wait that sleeps is no more exact than this.
const MEDIAN_NOISE_US: f64 = 50.0;
/// One that polls is, so a short median counts once it has grown by this much and by three quarters.
const SHORT_MEDIAN_NOISE_US: f64 = 10.0;
const SHORT_MEDIAN_GROWTH: f64 = 0.75;
/// A step has the host's work in it too, such as mapping memory.
const STEP_NOISE_US: f64 = 5_000.0;
/// The host's own share of one operation.
const OPERATION_NOISE_US: f64 = 1.0;
/// What a whole run may lose to a few other processes.
const RUN_NOISE_US: f64 = 250_000.0;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Rate,
    Median,
    MedianOfStep,
}

/// How long one operation takes.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Speed {
    pub(super) kind: Kind,
    pub(crate) micros: f64,
    /// Where chance may have put it, as far as the run tells.
    pub(super) range: (f64, f64),
    pub(super) samples: u64,
}

impl Speed {
    fn new(kind: Kind, micros: f64, samples: u64) -> Self {
        Self { kind, micros, range: (micros, micros), samples }
    }

    pub(super) fn median(latency: Latency, samples: u64) -> Self {
        Self::new(Kind::Median, latency.p50_us, samples)
    }

    fn rate(per_second: f64, samples: u64) -> Self {
        Self::new(Kind::Rate, 1e6 / per_second, samples)
    }

    pub(crate) fn has_enough_samples(&self) -> bool {
        self.samples >= MIN_SAMPLES && self.micros.is_finite()
    }

    /// Whether it takes more than so many percent longer than `other`, and noise cannot be why.
    pub(crate) fn is_slower(&self, other: &Self, percent: u64) -> bool {
        let noise = match self.kind {
            Kind::Rate => OPERATION_NOISE_US.max(RUN_NOISE_US / self.samples as f64),
            Kind::Median => {
                (other.micros * SHORT_MEDIAN_GROWTH).clamp(SHORT_MEDIAN_NOISE_US, MEDIAN_NOISE_US)
            }
            Kind::MedianOfStep => STEP_NOISE_US,
        };
        self.range.0 - other.range.1 > noise
            && self.micros - other.micros > other.micros * percent as f64 / 100.0
    }
}

impl fmt::Display for Speed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.kind {
            Kind::Rate => write!(f, "{:.0} a second", 1e6 / self.micros),
            Kind::Median | Kind::MedianOfStep => f.write_str(&duration_of_micros(self.micros)),
        }
    }
}

/// Those of one run, without the runs within it, each under its place in the document.
pub(crate) fn of_run(run: &Report) -> Vec<(String, Speed)> {
    let mut all = Vec::new();
    let mut add = |name: &str, per_second: Option<f64>, latency: Option<Latency>, samples| {
        all.extend(per_second.map(|it| (format!("{name}.per_second"), Speed::rate(it, samples))));
        all.extend(
            latency.map(|it| (format!("{name}.latency.p50_us"), Speed::median(it, samples))),
        );
    };
    if let Some(keys) = &run.mkey {
        add("mkey", keys.per_second, keys.latency, keys.cycles.unwrap_or(keys.created));
    }
    if let Some(command) = &run.command {
        add("command", command.per_second, command.latency, command.count);
    }
    if let Some(fastreg) = &run.fastreg {
        add("fastreg", Some(fastreg.per_second), None, fastreg.cycles);
    }
    // One row of many is late by chance, so it is the middle one that counts.
    let rows = run.irq.iter().flat_map(|irq| &irq.vectors);
    let mut rows = Vec::from_iter(rows.filter_map(|row| Some((row.latency?, row.received))));
    rows.sort_by(|a, b| a.0.p50_us.total_cmp(&b.0.p50_us));
    let received = rows.iter().fold(0, |sum: u64, row| sum.saturating_add(row.1));
    add("irq", None, rows.get(rows.len() / 2).map(|row| row.0), received);

    if let Some(soak) = &run.soak {
        for (list, kind, timings) in
            [("steps", Kind::MedianOfStep, &soak.steps), ("commands", Kind::Median, &soak.commands)]
        {
            all.extend(timings.iter().map(|it| {
                (
                    format!("soak.{list}[{}].p50_us", it.name),
                    Speed { kind, range: it.p50_range_us, ..Speed::median(it.latency, it.count) },
                )
            }));
        }
    }
    all
}

#[cfg(test)]
mod tests {
    use super::{Kind, Speed};

    #[test]
    fn only_what_noise_cannot_explain_is_slower() {
        for (kind, samples, [a, b], is_slower) in [
            (Kind::Median, 100, [200.0, 400.0], true),
            (Kind::Median, 100, [1000.0, 1190.0], false),
            (Kind::Median, 100, [1000.0, 1210.0], true),
            (Kind::Median, 100, [100.0, 140.0], false),
            (Kind::Median, 100, [20.0, 40.0], true),
            (Kind::Median, 100, [3.0, 9.0], false),
            (Kind::Median, 100, [400.0, 200.0], false),
            (Kind::MedianOfStep, 100, [500.0, 1500.0], false),
            (Kind::MedianOfStep, 100, [20_000.0, 40_000.0], true),
            (Kind::Rate, 10_000_000, [0.3, 0.9], false),
            (Kind::Rate, 100_000, [0.3, 4.8], true),
            (Kind::Rate, 1000, [57.0, 120.0], false),
        ] {
            let [a, b] = [a, b].map(|micros| Speed::new(kind, micros, samples));
            assert_eq!(b.is_slower(&a, 20), is_slower, "{a:?} and {b:?}");
        }
    }

    #[test]
    fn a_median_within_the_others_spread_is_no_slowdown() {
        let speed = |micros, range| Speed { range, ..Speed::new(Kind::Median, micros, 20) };
        let a = speed(1600.0, (1300.0, 5500.0));
        assert!(!speed(5700.0, (1400.0, 6000.0)).is_slower(&a, 20));
        assert!(speed(5700.0, (5600.0, 6000.0)).is_slower(&a, 20));
    }
}
