//! Cards with slow firmware, in process: the rate, what waiting costs, and many side by side.

use std::fs;

use anyhow::{Result, ensure};

use super::measure::{Measured, measure};
use super::{Goal, medians, print_figure};
use crate::lab::{Lab, workspace};

const LATENCY_US: u32 = 200;
const CARDS: usize = 8;
/// With the refill, two seconds of firmware's time on each lane.
const KEYS_A_LANE: u32 = 2500;

pub(super) fn run(lab: &Lab, rounds: usize) -> Result<()> {
    println!("\nIn process: commands of {LATENCY_US} µs (medians of {rounds})");
    fill(lab, rounds, "8 at once", 8, &[])?;
    fill(lab, rounds, "one at a time", 1, &[])?;
    fill(lab, rounds, "with --depth 1", 1, &["--depth", "1"])?;
    side_by_side(lab, rounds)
}

fn slow_card(lab: &Lab, parallelism: u32) -> Result<String> {
    let card = fs::read_to_string(workspace().join("tools/model/cards/cx4lx.toml"))?;
    let (latency, lanes) = ("latency_us = 0 ", "parallelism = 8 ");
    ensure!(card.contains(latency) && card.contains(lanes), "cx4lx has changed");
    let card = card.replace(latency, &format!("latency_us = {LATENCY_US} "));
    let file = lab.scratch().join("slow.toml");
    fs::write(&file, card.replace(lanes, &format!("parallelism = {parallelism} ")))?;
    Ok(format!("model:{}", file.display()))
}

fn passed(lab: &Lab, arguments: &[&str]) -> Result<Measured> {
    let measured = measure(lab.hcadiag()?, arguments)?;
    Ok(Measured { report: measured.report.clean()?, ..measured })
}

fn fill(lab: &Lab, rounds: usize, how: &str, parallelism: u32, options: &[&str]) -> Result<()> {
    let (device, max) = (slow_card(lab, parallelism)?, (KEYS_A_LANE * parallelism).to_string());
    let [rate, load] = medians(rounds, || {
        let fill = passed(lab, &[&["mkey", "fill", &device, "--max", &max], options].concat())?;
        Ok([fill.report.number("/mkey/per_second")?, fill.cpu_seconds / fill.seconds])
    })?;
    let possible = f64::from(parallelism) * 1e6 / f64::from(LATENCY_US);
    let from = format!("{rate:.0} of {possible:.0} a second");
    print_figure(
        &format!("fill, {how}: % of possible"),
        100.0 * rate / possible,
        Goal::AtLeast(95.0),
        &from,
    );
    print_figure(
        "the same: % of a core",
        100.0 * load,
        (parallelism == 1).then_some(Goal::AtMost(25.0)),
        "the model's share included",
    );
    Ok(())
}

fn side_by_side(lab: &Lab, rounds: usize) -> Result<()> {
    let (device, scenario) = (slow_card(lab, 1)?, lab.scratch().join("fill.toml"));
    fs::write(
        &scenario,
        format!("version = 1\n[[step]]\nrun = 'mkey fill'\nmax = {KEYS_A_LANE}\n"),
    )?;
    let (scenario, jobs) = (scenario.display().to_string(), CARDS.to_string());
    let seconds = |cards| -> Result<f64> {
        Ok(passed(lab, &[vec!["run", &scenario, "--jobs", &jobs], vec![&device; cards]].concat())?
            .seconds)
    };
    let [one, all] = medians(rounds, || Ok([seconds(1)?, seconds(CARDS)?]))?;
    let from = format!("{all:.2} s against {one:.2} s");
    print_figure(
        &format!("{CARDS} such cards at once: times as long"),
        all / one,
        Goal::AtMost(1.25),
        &from,
    );
    Ok(())
}
