//! What many rounds of one step have shown.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Latency;

/// The rounds of one step on one device. Each run of the step is a round, counted from 1.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Soak {
    /// Its subcommand's own steps, where they passed.
    pub steps: Vec<Timing>,
    /// The commands that firmware answered.
    pub commands: Vec<Timing>,
    /// The rounds that failed, by finding.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub failures: Vec<FailingRounds>,
    /// The files of `--trace-on-failure`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub traces: Vec<KeptTrace>,
}

/// How long one step or one kind of command took.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Timing {
    /// Such as `init-hca`, or `INIT_HCA`.
    pub name: String,
    /// How often it was timed.
    pub count: u64,
    /// The shortest, in microseconds.
    pub min_us: f64,
    /// The median, the 99th percentile and the longest.
    #[serde(flatten)]
    pub latency: Latency,
    /// The lowest and the highest median that its spread makes likely in another run, in microseconds.
    pub p50_range_us: (f64, f64),
    /// How its median has moved, once there are 20 rounds.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub drift: Option<Drift>,
    /// Its median as the rounds went on, at up to 20 places: the first round there, and microseconds.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub course: Vec<(u64, f64)>,
}

/// The median of the first tenth of the rounds, and of the last.
#[derive(Clone, Copy, Debug, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Drift {
    /// In microseconds.
    pub first_us: f64,
    /// In microseconds.
    pub last_us: f64,
    /// By how much the last is longer; below zero if it is shorter.
    pub percent: f64,
}

/// The rounds that had one error.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct FailingRounds {
    /// The finding's code.
    pub code: String,
    /// How many rounds had it.
    pub count: u64,
    /// Their numbers; of many, the first 1,000.
    pub rounds: Vec<u64>,
}

/// The trace of a round that failed.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct KeptTrace {
    /// The round.
    pub round: u64,
    /// Its file.
    pub file: String,
}

impl Timing {
    /// The shortest, the median, the 99th percentile, the longest and the drift, as text.
    pub(crate) fn texts(&self) -> [String; 5] {
        let [p50, p99, max] = self.latency.texts();
        let drift = self.drift.map_or("-".to_owned(), |drift| format!("{:+.0}%", drift.percent));
        [crate::base::units::duration_of_micros(self.min_us), p50, p99, max, drift]
    }
}

impl FailingRounds {
    /// Such as `7, 14-16 and 3 more`.
    pub(crate) fn list(&self) -> String {
        let spans =
            self.rounds.chunk_by(|a, b| a.checked_add(1) == Some(*b)).map(|span| match span {
                [first, .., last] => format!("{first}-{last}"),
                _ => span[0].to_string(),
            });
        let more = match self.count.saturating_sub(self.rounds.len() as u64) {
            0 => String::new(),
            more => format!(" and {more} more"),
        };
        Vec::from_iter(spans).join(", ") + &more
    }
}
