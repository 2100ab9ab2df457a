//! Keys in process: time and memory at full scale.

use std::path::Path;

use anyhow::{Context, Result, ensure};

use super::measure::{Measured, measure};
use super::{Goal, medians, print_figure};
use crate::lab::Lab;
use crate::report::Report;

const MIB: f64 = 1024.0 * 1024.0;
const WHOLE_TABLE: [&str; 4] = ["fill", "model:cx6dx", "--memory", "2GiB"];

pub(super) fn run(lab: &Lab, rounds: usize, baseline: Option<&Path>) -> Result<()> {
    println!("\nIn process: keys (medians of {rounds})");
    whole_table(lab.hcadiag()?, rounds, baseline)?;
    churn(lab.hcadiag()?, rounds)
}

fn whole_table(hcadiag: &Path, rounds: usize, baseline: Option<&Path>) -> Result<()> {
    let [keys, seconds, bytes, tenth_seconds, tenth_bytes, before] = medians(rounds, || {
        let all = mkey(hcadiag, &WHOLE_TABLE)?;
        ensure!(all.report.json["mkey"]["stopped_by"] == "firmware", "{}", all.report);
        let keys = all.report.number("/mkey/created")?;
        let max = format!("{:.0}", keys / 10.0);
        let tenth = mkey(hcadiag, &[&WHOLE_TABLE[..], &["--max", &max]].concat())?;
        let (seconds, tenth_seconds) = (fill_and_free(&all.report)?, fill_and_free(&tenth.report)?);
        let before =
            baseline.map_or(Ok(0.0), |it| fill_and_free(&mkey(it, &WHOLE_TABLE)?.report))?;
        Ok([keys, seconds, all.private_bytes, tenth_seconds, tenth.private_bytes, before])
    })?;
    let from = format!("{keys:.0} keys");
    print_figure("fill and free all of cx6dx: seconds", seconds, Goal::AtMost(60.0), &from);
    if baseline.is_some() {
        let from = format!("{before:.2} s for the baseline");
        print_figure(
            "the same: times as long as the baseline",
            seconds / before,
            Goal::AtMost(0.5),
            &from,
        );
    }
    let (ratio, from) = (seconds / tenth_seconds, format!("{tenth_seconds:.2} s for a tenth"));
    print_figure("ten times the keys: times as long", ratio, Goal::AtMost(12.0), &from);
    let per_key = (bytes - tenth_bytes) / (keys * 0.9);
    let from = format!("{:.1} MiB against {:.1} for a tenth", bytes / MIB, tenth_bytes / MIB);
    print_figure("bytes kept per key, the model's included", per_key, Goal::AtMost(8.0), &from);
    Ok(())
}

fn churn(hcadiag: &Path, rounds: usize) -> Result<()> {
    let resident = |cycles| -> Result<f64> {
        Ok(mkey(hcadiag, &["churn", "model:cx4lx", "--cycles", cycles])?.resident_bytes)
    };
    let [short, long] = medians(rounds, || Ok([resident("500000")?, resident("5000000")?]))?;
    let from = format!("{:.1} MiB against {:.1}", long / MIB, short / MIB);
    print_figure("ten times the churn: times the memory", long / short, Goal::AtMost(1.1), &from);
    Ok(())
}

fn mkey(hcadiag: &Path, arguments: &[&str]) -> Result<Measured> {
    let measured = measure(hcadiag, &[&["mkey"], arguments].concat())?;
    Ok(Measured { report: measured.report.clean()?, ..measured })
}

/// Seconds in the first fill and in freeing it, without the refill.
fn fill_and_free(report: &Report) -> Result<f64> {
    let micros = |name: &str| {
        let step = report.list("/steps").iter().find(|step| step["name"] == name);
        step.and_then(|step| step["duration_us"].as_f64()).context(format!("no {name}:\n{report}"))
    };
    Ok((micros("fill")? + micros("free")?) / 1e6)
}
