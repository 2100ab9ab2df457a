//! The options of `run` itself.

use std::path::PathBuf;

use crate::base::units;

/// How a scenario goes through its devices.
#[derive(Clone, Debug, clap::Args)]
#[command(about = None)]
#[non_exhaustive]
pub struct RunPlan {
    /// Run this many cards at once. Functions of one card or IOMMU group still take turns.
    #[arg(short, long, value_name = "N", default_value_t = RunPlan::default().jobs, value_parser = |text: &str| units::parse_count(text).map(units::to_usize))]
    pub jobs: usize,
    /// Keep the trace of each round that fails in this folder.
    #[arg(long, value_name = "FOLDER")]
    pub trace_on_failure: Option<PathBuf>,
    /// The most such traces to keep of each device.
    #[arg(long, value_name = "N", requires = "trace_on_failure", default_value_t = RunPlan::default().max_traces, value_parser = units::parse_count)]
    pub max_traces: u64,
}

impl Default for RunPlan {
    fn default() -> Self {
        Self { jobs: 1, trace_on_failure: None, max_traces: 100 }
    }
}
