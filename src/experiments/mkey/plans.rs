//! The options of `mkey fill` and `mkey churn`.

use std::time::Duration;

use serde::Serialize;

use crate::base::units;
use crate::diagnosis::Flags;
use crate::driver::{Completion, KeyKind};

/// What keys to make, and how.
#[derive(Clone, Debug, Default, clap::Args, Serialize)]
#[command(about = None)]
#[non_exhaustive]
pub struct KeyOptions {
    /// The sort of key.
    #[arg(long, value_enum, default_value_t, ignore_case = true)]
    pub kind: KeyKind,
    /// Give each key a translation list that covers this many bytes.
    #[arg(long, value_parser = units::parse_size)]
    #[serde(serialize_with = "Flags::size_text")]
    pub size: Option<u64>,
    /// The most commands in flight. By default all that the card takes.
    #[arg(long, value_name = "N", value_parser = |text: &str| units::parse_count(text).map(units::to_usize))]
    pub depth: Option<usize>,
    /// How to learn that a command has ended.
    #[arg(long, value_enum, default_value_t, ignore_case = true)]
    pub completion: Completion,
}

impl KeyOptions {
    /// Such as "plain keys of 1 MiB".
    pub(crate) fn describe(&self) -> String {
        let kind = if self.kind == KeyKind::Cache { "cache" } else { "plain" };
        let size = self.size.map(|bytes| format!(" of {}", units::size(bytes)));
        format!("{kind} keys{}", size.unwrap_or_default())
    }
}

/// Make keys until something refuses, free them, and see that they fit again.
#[derive(Clone, Debug, Default, clap::Args, Serialize)]
#[command(after_help = "Examples:
  hcadiag mkey fill 0000:01:00.0 --kind cache --expect-at-least 1000000
  hcadiag mkey fill model:cx1 --memory 32MiB
  hcadiag mkey fill model:cx4lx --size 1GiB --max 16")]
#[non_exhaustive]
pub struct FillPlan {
    /// What keys to make.
    #[command(flatten)]
    #[serde(flatten)]
    pub keys: KeyOptions,
    /// Stop at this many keys.
    #[arg(long, value_name = "N", value_parser = units::parse_count)]
    pub max: Option<u64>,
    /// Stop making keys after this long. Freeing them and the refill take about three times as long again.
    #[arg(long, value_parser = units::parse_duration)]
    #[serde(serialize_with = "Flags::duration_text")]
    pub duration: Option<Duration>,
    /// Fail if fewer keys fit.
    #[arg(long, value_name = "N", value_parser = units::parse_number)]
    pub expect_at_least: Option<u64>,
}

/// Free and make keys over and over, looking for a leak.
#[derive(Clone, Debug, clap::Args, Serialize)]
#[command(after_help = "Examples:
  hcadiag mkey churn 0000:01:00.0 --kind cache --duration 10m
  hcadiag mkey churn model:cx4lx --fault mkey-limit=165000 --fault mkey-leak=1")]
#[non_exhaustive]
pub struct ChurnPlan {
    /// What keys to make.
    #[command(flatten)]
    #[serde(flatten)]
    pub keys: KeyOptions,
    /// How often to free a key and make another.
    #[arg(long, value_name = "N", default_value_t = ChurnPlan::default().cycles, value_parser = units::parse_count)]
    pub cycles: u64,
    /// Go on for this long, in place of a number of cycles.
    #[arg(long, conflicts_with = "cycles", value_parser = units::parse_duration)]
    #[serde(serialize_with = "Flags::duration_text")]
    pub duration: Option<Duration>,
    /// How many keys to hold meanwhile.
    #[arg(long, value_name = "N", default_value_t = ChurnPlan::default().live, value_parser = units::parse_count)]
    pub live: u64,
}

impl Default for ChurnPlan {
    fn default() -> Self {
        Self { keys: KeyOptions::default(), cycles: 1_000_000, duration: None, live: 64 }
    }
}
