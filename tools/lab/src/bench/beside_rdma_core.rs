//! hcadiag and rdma-core's VFIO provider, taking turns on one model in one guest.

use anyhow::{Context, Result};

use super::{Goal, medians, print_figure};
use crate::guest::{Guest, Machine};
use crate::guest_programs;
use crate::lab::Lab;
use crate::report::Report;

/// Counts that keep each loop going for about half a second.
const THEIR_NOPS: u32 = 4_000;
const THEIR_KEYS: u32 = 1_500;
const POLLED_NOPS: u32 = 20_000;
const OUR_KEYS: u32 = 150_000;

pub(super) fn run(lab: &Lab, rounds: usize) -> Result<()> {
    lab.start_transcript("bench")?;
    let programs = vec![guest_programs::rdma_client(lab)?, guest_programs::bare_nop(lab)?];
    let mut guest = lab.boot(&Machine { programs, ..Machine::with(["cx4lx"]) })?;
    guest.bind_to_vfio()?;
    println!("\nIn a guest, on cx4lx: how many times as fast as rdma-core (medians of {rounds})");

    let [polled, bare, their_nops, by_interrupt] = medians(rounds, || {
        Ok([
            our_nop_rate(&mut guest, "poll", POLLED_NOPS)?,
            bare_nop_rate(&mut guest)?,
            f64::from(THEIR_NOPS) / their_seconds(&mut guest, &format!("nop {THEIR_NOPS}"))?,
            our_nop_rate(&mut guest, "irq", THEIR_NOPS)?,
        ])
    })?;
    compare_rates("NOP, one at a time, polled", polled, their_nops, 7.0);
    let from = format!("which does {bare:.0} a second, {:.1} times rdma-core's", bare / their_nops);
    print_figure("the same: % of a bare loop", 100.0 * polled / bare, None, &from);
    compare_rates("NOP, one at a time, by interrupt", by_interrupt, their_nops, 1.0);

    let [ours, theirs] = medians(rounds, || {
        let churn = format!("mkey churn $DEV0 --cycles {OUR_KEYS}");
        Ok([
            Report::in_guest(&mut guest, &churn)?.clean()?.number("/mkey/per_second")?,
            f64::from(THEIR_KEYS) / their_seconds(&mut guest, &format!("mkey {THEIR_KEYS}"))?,
        ])
    })?;
    compare_rates("CREATE_MKEY and DESTROY_MKEY, all slots", ours, theirs, 75.0);

    let [ours, theirs] = medians(rounds, || {
        Ok([
            process_seconds(&mut guest, "hcadiag cmd $DEV0 NOP --completion irq")?,
            process_seconds(&mut guest, "rdma-client $DEV0 nop 1")?,
        ])
    })?;
    let from = format!("{ours:.2} s against {theirs:.2} s");
    print_figure("open, bring up, close", theirs / ours, Goal::AtLeast(1.0), &from);
    guest.finish()
}

fn compare_rates(work: &str, ours: f64, theirs: f64, goal: f64) {
    let from = format!("{ours:.0} against {theirs:.0} a second");
    print_figure(work, ours / theirs, Goal::AtLeast(goal), &from);
}

fn our_nop_rate(guest: &mut Guest, completion: &str, count: u32) -> Result<f64> {
    let arguments = format!("cmd $DEV0 NOP --repeat {count} --completion {completion}");
    Report::in_guest(guest, &arguments)?.clean()?.number("/command/per_second")
}

fn bare_nop_rate(guest: &mut Guest) -> Result<f64> {
    let group = "$(basename $(readlink /sys/bus/pci/devices/$DEV0/iommu_group))";
    let took = seconds(&guest.ok(&format!("bare-nop $DEV0 /dev/vfio/{group} {POLLED_NOPS}"))?)?;
    Ok(f64::from(POLLED_NOPS) / took)
}

fn their_seconds(guest: &mut Guest, work: &str) -> Result<f64> {
    seconds(&guest.ok(&format!("rdma-client $DEV0 {work}"))?)
}

/// How long the whole process takes.
fn process_seconds(guest: &mut Guest, command: &str) -> Result<f64> {
    seconds(&guest.ok(&format!("time -f %e -o elapsed {command} >/dev/null; cat elapsed"))?)
}

fn seconds(text: &str) -> Result<f64> {
    text.trim().parse().with_context(|| format!("expected seconds, not {text:?}"))
}
