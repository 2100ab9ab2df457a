//! What the shell costs: `repeat` beside `cmd --repeat`, and `--jsonl` beside `cat`.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::process::{Command, Stdio};
use std::time::Instant;

use anyhow::{Context, Result, ensure};

use super::measure::measure;
use super::{Goal, medians, print_figure};
use crate::lab::Lab;

const DEVICE: &str = "model:cx4lx";
const REPEATS: u32 = 500_000;
const EXCHANGES: u32 = 50_000;

pub(super) fn run(lab: &Lab, rounds: usize) -> Result<()> {
    println!("\nIn process: the shell (medians of {rounds})");
    repeat(lab, rounds)?;
    let hcadiag = lab.hcadiag()?;
    let [shell, cat] = medians(rounds, || {
        let shell =
            exchanges(Command::new(hcadiag).args(["shell", DEVICE, "--jsonl"]), "\"ok\":true")?;
        Ok([shell, exchanges(&mut Command::new("cat"), "")?])
    })?;
    let from = format!("{shell:.0} against {cat:.0} answers a second");
    print_figure("--jsonl: % of the rate of cat", 100.0 * shell / cat, Goal::AtLeast(50.0), &from);
    Ok(())
}

fn repeat(lab: &Lab, rounds: usize) -> Result<()> {
    let (hcadiag, script) = (lab.hcadiag()?, lab.scratch().join("repeat.hca"));
    fs::write(&script, format!("up\nrepeat {REPEATS} NOP\n"))?;
    let [shell, cmd] = medians(rounds, || {
        let shell =
            measure(hcadiag, &["shell", DEVICE, &script.to_string_lossy()])?.report.clean()?;
        let cmd = measure(hcadiag, &["cmd", DEVICE, "NOP", "--repeat", &REPEATS.to_string()])?;
        let seconds = shell.number("/shell/1/duration_ns")? / 1e9;
        Ok([f64::from(REPEATS) / seconds, cmd.report.clean()?.number("/command/per_second")?])
    })?;
    let from = format!("{shell:.0} against {cmd:.0} NOPs a second");
    print_figure("repeat: % of cmd --repeat", 100.0 * shell / cmd, Goal::AtLeast(80.0), &from);
    Ok(())
}

/// Lines a second for a program that waits for each answer, which must contain `sign`.
fn exchanges(command: &mut Command, sign: &str) -> Result<f64> {
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
    let mut input = child.stdin.take().context("no pipe")?;
    let mut output = BufReader::new(child.stdout.take().context("no pipe")?);
    let mut exchange = |line: &[u8]| {
        let mut answer = String::new();
        input.write_all(line)?;
        ensure!(
            output.read_line(&mut answer)? > 0 && answer.contains(sign),
            "it answered {answer:?}"
        );
        Ok(())
    };
    exchange(b"up\n")?;
    let start = Instant::now();
    (0..EXCHANGES).try_for_each(|_| exchange(b"NOP\n"))?;
    let rate = f64::from(EXCHANGES) / start.elapsed().as_secs_f64();
    drop(input);
    std::io::copy(&mut output, &mut std::io::sink())?;
    ensure!(child.wait()?.success(), "it failed at its end");
    Ok(rate)
}
