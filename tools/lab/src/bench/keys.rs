//! Keys in process: the use of a slow card's parallelism, and time and memory at full scale.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};

use super::measure::{Measured, measure};
use super::{Goal, medians, print_figure};
use crate::lab::{Lab, workspace};
use crate::report::Report;

const LATENCY_US: u32 = 200;
const PARALLELISM: u32 = 8;
const MIB: f64 = 1024.0 * 1024.0;

pub(super) fn run(lab: &Lab, rounds: usize) -> Result<()> {
    println!("\nIn process: keys (medians of {rounds})");
    slow_card(lab, rounds)?;
    whole_table(lab.hcadiag()?, rounds)?;
    churn(lab.hcadiag()?, rounds)
}

fn slow_card(lab: &Lab, rounds: usize) -> Result<()> {
    let card = fs::read_to_string(workspace().join("tools/model/cards/cx4lx.toml"))?;
    let parallelism = format!("parallelism = {PARALLELISM} ");
    ensure!(card.contains("latency_us = 0 ") && card.contains(&parallelism), "cx4lx has changed");
    let file = lab.scratch().join("slow.toml");
    fs::write(&file, card.replace("latency_us = 0 ", &format!("latency_us = {LATENCY_US} ")))?;
    let device = format!("model:{}", file.display());
    let [rate] = medians(rounds, || {
        let fill = mkey(lab.hcadiag()?, &["fill", &device, "--max", "50000"])?;
        Ok([fill.report.number("/mkey/per_second")?])
    })?;
    let possible = f64::from(PARALLELISM) * 1e6 / f64::from(LATENCY_US);
    let what = format!("fill at {LATENCY_US} µs, {PARALLELISM} at once: % of possible");
    let from = format!("{rate:.0} of {possible:.0} a second");
    print_figure(&what, 100.0 * rate / possible, Goal::AtLeast(90.0), &from);
    Ok(())
}

fn whole_table(hcadiag: &Path, rounds: usize) -> Result<()> {
    let [keys, seconds, bytes, tenth_seconds, tenth_bytes] = medians(rounds, || {
        let all = mkey(hcadiag, &["fill", "model:cx6dx", "--memory", "2GiB"])?;
        ensure!(all.report.json["mkey"]["stopped_by"] == "firmware", "{}", all.report);
        let keys = all.report.number("/mkey/created")?;
        let max = format!("{:.0}", keys / 10.0);
        let tenth = mkey(hcadiag, &["fill", "model:cx6dx", "--memory", "2GiB", "--max", &max])?;
        let (seconds, tenth_seconds) = (fill_and_free(&all.report)?, fill_and_free(&tenth.report)?);
        Ok([keys, seconds, all.private_bytes, tenth_seconds, tenth.private_bytes])
    })?;
    let from = format!("{keys:.0} keys");
    print_figure("fill and free all of cx6dx: seconds", seconds, Goal::AtMost(60.0), &from);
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
