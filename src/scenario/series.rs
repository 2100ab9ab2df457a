//! The times of one step or command over any number of rounds, in constant memory.

use crate::results::{Drift, Latencies, Timing};

/// Of more rounds than this, every second, fourth and so on is kept for the drift and the plot.
const MAX_SAMPLES: usize = 1024;
const PLACES: usize = 20;
const TENTHS: usize = 10;

pub(super) struct Series {
    pub(super) name: String,
    all: Latencies,
    /// A round, and the median within it.
    samples: Vec<(u64, f64)>,
    rounds: u64,
    stride: u64,
}

impl Series {
    pub(super) fn new(name: String) -> Self {
        Self { name, all: Latencies::default(), samples: Vec::new(), rounds: 0, stride: 1 }
    }

    pub(super) fn add(&mut self, round: u64, times: &Latencies) {
        let Some(latency) = times.summary() else { return };
        self.all.add(times);
        if self.samples.len() == MAX_SAMPLES {
            self.samples = self.samples.iter().copied().step_by(2).collect();
            self.stride *= 2;
        }
        if self.rounds.is_multiple_of(self.stride) {
            self.samples.push((round, latency.p50_us));
        }
        self.rounds += 1;
    }

    pub(super) fn summary(&self) -> Option<Timing> {
        let (samples, tenth) = (&self.samples, self.samples.len() / TENTHS);
        let drift = (samples.len() >= PLACES).then(|| {
            let (first_us, last_us) =
                (median(&samples[..tenth]), median(&samples[samples.len() - tenth..]));
            // Steps are timed in whole microseconds, and may take none.
            let percent = ((last_us - first_us) / first_us.max(1.0) * 1000.0).round() / 10.0;
            Drift { first_us, last_us, percent }
        });
        let places = samples.chunks(samples.len().div_ceil(PLACES).max(1));
        Some(Timing {
            name: self.name.clone(),
            count: self.all.count(),
            min_us: self.all.min_us(),
            latency: self.all.summary()?,
            p50_range_us: self.all.median_range_us(),
            drift,
            course: places.filter(|_| samples.len() > 1).map(|it| (it[0].0, median(it))).collect(),
        })
    }
}

/// Of at least one.
fn median(samples: &[(u64, f64)]) -> f64 {
    let mut values = Vec::from_iter(samples.iter().map(|sample| sample.1));
    *values.select_nth_unstable_by(samples.len() / 2, f64::total_cmp).1
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    fn series(rounds: u64, micros: impl Fn(u64) -> u64) -> Series {
        let mut series = Series::new(String::new());
        for round in 1..=rounds {
            let mut times = Latencies::default();
            times.record(Duration::from_micros(micros(round)));
            series.add(round, &times);
        }
        series
    }

    #[test]
    fn a_steady_rise_has_the_figures_of_its_line_however_long_it_is() {
        for rounds in [1000, 5000] {
            let series = series(rounds, |round| 1000 + round * 1000 / rounds);
            assert!(series.samples.len() <= MAX_SAMPLES);
            let Timing { count, min_us, latency, drift, course, .. } = series.summary().unwrap();
            let Drift { first_us, last_us, percent } = drift.unwrap();
            let got = [
                min_us,
                latency.p50_us,
                latency.p99_us,
                latency.max_us,
                first_us,
                last_us,
                percent,
            ];
            for (got, wanted) in
                got.into_iter().zip([1000.0, 1500.0, 1990.0, 2000.0, 1050.0, 1950.0, 85.7])
            {
                assert!((got / wanted - 1.0).abs() < 0.025, "{got} for {wanted}");
            }
            assert_eq!((count, course.len(), course[0].0), (rounds, PLACES, 1));
        }
    }

    #[test]
    fn a_few_stalls_are_no_drift_and_a_few_rounds_have_none() {
        let stalls = series(200, |round| if round > 195 { 900_000 } else { 500 });
        assert_eq!(stalls.summary().unwrap().drift.unwrap().percent, 0.0);
        assert!(series(19, |round| round).summary().unwrap().drift.is_none());
    }
}
