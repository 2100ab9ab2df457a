//! The tests, a file per suite, and the loop that runs them.

mod arm64;
mod backports;
mod bring_up;
mod chip_reset;
mod dma;
mod examples;
mod explain;
mod export;
mod faults;
mod gateway;
mod guests;
mod headers;
mod host;
mod ipxe;
mod irq;
mod jobs;
mod mkey;
mod mlx5_core;
mod mlx5_ib;
mod rdma_core;
mod signals;
mod snapshot;
mod stock_hcr;

use std::time::Instant;

use anyhow::{Result, ensure};

use crate::lab::Lab;

const SUITES: &[(&str, &[Test])] = &[
    // A row per suite, in the order in which they run.
    ("headers", headers::TESTS),
    ("guests", guests::TESTS),
    ("mlx5_core", mlx5_core::TESTS),
    ("mlx5_ib", mlx5_ib::TESTS),
    ("rdma_core", rdma_core::TESTS),
    ("host", host::TESTS),
    ("stock_hcr", stock_hcr::TESTS),
    ("bring_up", bring_up::TESTS),
    ("chip_reset", chip_reset::TESTS),
    ("irq", irq::TESTS),
    ("faults", faults::TESTS),
    ("dma", dma::TESTS),
    ("signals", signals::TESTS),
    ("mkey", mkey::TESTS),
    ("snapshot", snapshot::TESTS),
    ("gateway", gateway::TESTS),
    ("examples", examples::TESTS),
    ("jobs", jobs::TESTS),
    ("export", export::TESTS),
    ("explain", explain::TESTS),
    ("ipxe", ipxe::TESTS),
    ("backports", backports::TESTS),
    ("arm64", arm64::TESTS),
];

pub(crate) struct Test {
    name: &'static str,
    by_default: bool,
    run: fn(&Lab) -> Result<()>,
}

impl Test {
    /// A test of the default set, which must fit CI's time.
    const fn always(name: &'static str, run: fn(&Lab) -> Result<()>) -> Self {
        Self { name, by_default: true, run }
    }

    /// A test that runs under `--all`.
    const fn with_all(name: &'static str, run: fn(&Lab) -> Result<()>) -> Self {
        Self { name, by_default: false, run }
    }
}

/// Which tests to run.
#[derive(clap::Args)]
pub(crate) struct Selection {
    /// Only tests whose SUITE::NAME contains this
    filter: Option<String>,
    /// Add the tests that are outside the default set
    #[arg(long)]
    all: bool,
    /// Name the tests instead of running them
    #[arg(long)]
    pub(crate) list: bool,
}

impl Selection {
    /// The selected tests by full name; there is at least one.
    pub(crate) fn tests(&self) -> Result<Vec<(String, &'static Test)>> {
        let filter = self.filter.as_deref().unwrap_or_default();
        let mut tests: Vec<_> = SUITES
            .iter()
            .flat_map(|&(suite, tests)| tests.iter().map(move |test| (suite, test)))
            .map(|(suite, test)| (format!("{suite}::{}", test.name), test))
            .filter(|(name, _)| name.contains(filter))
            .collect();
        ensure!(!tests.is_empty(), "no test matches `{filter}`; see --all --list");
        tests.retain(|(_, test)| self.all || test.by_default);
        ensure!(!tests.is_empty(), "the tests that match `{filter}` need --all");
        Ok(tests)
    }
}

/// Runs every one of `tests`, and fails if any did.
pub(crate) fn run(lab: &Lab, tests: &[(String, &Test)]) -> Result<()> {
    let mut failed = Vec::new();
    for (name, test) in tests {
        let transcript = lab.start_transcript(name)?;
        let start = Instant::now();
        let result = (test.run)(lab);
        let verdict = if result.is_ok() { "ok" } else { "FAILED" };
        println!("{verdict:6} {name} ({:.0} s)", start.elapsed().as_secs_f64());
        if let Err(error) = result {
            println!("{error:#}\nTranscript: {}\n", transcript.display());
            failed.push(name.as_str());
        }
    }
    ensure!(failed.is_empty(), "{} of {} failed: {}", failed.len(), tests.len(), failed.join(" "));
    println!("{} passed", tests.len());
    Ok(())
}
