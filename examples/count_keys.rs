//! Asks a device how many MKeys fit, through the library.
//!
//! `cargo run --example count_keys -- model:sinai`

use std::error::Error;
use std::process::ExitCode;

use hcadiag::{FillPlan, Options, Target};

fn main() -> Result<ExitCode, Box<dyn Error>> {
    let device = std::env::args().nth(1).ok_or("name a device, such as model:sinai")?;
    let target: Target = device.parse()?;
    let mut options = Options::default();
    options.memory = Some(256 << 20);
    let mut plan = FillPlan::default();
    plan.max = Some(200_000);

    let report = hcadiag::fill(&target, &options, &plan)?;
    if let Some(keys) = &report.mkey {
        println!("{target}: {} keys made, of {} advertised", keys.created, keys.advertised);
    }
    for finding in &report.findings {
        println!("{}: {}", finding.code, finding.summary);
    }
    report.verdict.caveats.iter().for_each(|caveat| println!("{caveat}"));
    Ok(ExitCode::from(report.verdict.exit_status))
}
