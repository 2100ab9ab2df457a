//! `explain` on a journal of a gigabyte, nearly all of it about other things.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::Path;
use std::process::Command;
use std::time::Instant;

use anyhow::{Result, ensure};

use super::measure::measure;
use super::{Goal, medians, print_figure};
use crate::lab::Lab;
use crate::process::text_of;

const JOURNAL_BYTES: usize = 1_000_000_000;
/// One line in this many is an adapter's.
const ADAPTER_EVERY: usize = 10_000;
const ADAPTER: &str = "kernel: mlx5_core 0000:01:00.0: mlx5_cmd_out_err:779:(pid 0): \
    CREATE_MKEY(0x200) op_mod(0x0) failed, status limits exceeded(0x8), syndrome (0x59c8a4), err(-12)";
/// Each `#` becomes a number that differs from line to line.
const UNRELATED: &[&str] = &[
    "systemd[1]: Started session-#.scope - Session # of User backup.",
    "sshd[#]: Accepted publickey for backup from 192.0.2.17 port # ssh2",
    "kernel: EXT4-fs (nvme0n1p2): error count since last fsck: #",
    "kernel: audit: type=1400 audit(#.512:#): apparmor=\"STATUS\" operation=\"profile_load\"",
    "kernel: ixgbe 0000:5e:00.1 eno2: NIC Link is Up 10 Gbps, Flow Control: RX/TX",
    "kernel: usb 1-4: device descriptor read/64, error -71",
    "CRON[#]: pam_unix(cron:session): session closed for user root",
    "containerd[#]: level=warning msg=\"cleanup failed\" id=# error=\"command timed out\"",
];

pub(super) fn run(lab: &Lab, rounds: usize) -> Result<()> {
    let journal = lab.scratch().join("journal");
    let (bytes, adapter_lines) = write_journal(&journal)?;
    let [seconds, resident, grep_seconds] = medians(rounds, || {
        let run = measure(lab.hcadiag()?, &["explain", &journal.to_string_lossy()])?;
        let report = run.report.blames("mkey.limit")?;
        let counted = report.json["findings"][0]["count"] == adapter_lines;
        ensure!(counted, "expected a count of {adapter_lines}:\n{report}");
        Ok([run.seconds, run.resident_bytes, time_grep(&journal, adapter_lines)?])
    })?;
    let megabytes = bytes as f64 / 1e6;
    println!("\nexplain, on a cached journal of {megabytes:.0} MB (medians of {rounds})");
    let from = format!("{seconds:.2} s");
    print_figure("MB a second", megabytes / seconds, Goal::AtLeast(200.0), &from);
    print_figure("MB of memory", resident / 1e6, Goal::AtMost(50.0), "at its peak");
    let from = format!("grep: {:.0} MB a second", megabytes / grep_seconds);
    print_figure(
        "times as long as `grep -c -F mlx5_core`",
        seconds / grep_seconds,
        Goal::AtMost(5.0),
        &from,
    );
    Ok(())
}

/// The least that any reader must do: find one fixed word.
fn time_grep(journal: &Path, adapter_lines: usize) -> Result<f64> {
    let start = Instant::now();
    let count = text_of(
        Command::new("grep").args(["-c", "-F", "mlx5_core"]).arg(journal).env("LC_ALL", "C"),
    )?;
    ensure!(count.trim() == adapter_lines.to_string(), "grep counted {count}");
    Ok(start.elapsed().as_secs_f64())
}

/// Returns its size, and how many of its lines are the adapter's.
fn write_journal(path: &Path) -> Result<(usize, usize)> {
    let mut file = BufWriter::new(File::create(path)?);
    let (mut bytes, mut lines) = (0, 0usize);
    while bytes < JOURNAL_BYTES {
        lines += 1;
        let message = match lines % ADAPTER_EVERY {
            0 => ADAPTER.to_owned(),
            _ => UNRELATED[lines % UNRELATED.len()].replace('#', &(lines % 65_521).to_string()),
        };
        let second = lines / 200;
        let (hour, minute) = (second / 3600 % 24, second / 60 % 60);
        let line = format!("Nov 02 {hour:02}:{minute:02}:{:02} node1 {message}\n", second % 60);
        file.write_all(line.as_bytes())?;
        bytes += line.len();
    }
    file.flush()?;
    Ok((bytes, lines / ADAPTER_EVERY))
}
