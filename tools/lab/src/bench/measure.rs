//! Runs hcadiag on this machine, watching its time and memory.

use std::fs;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;

use crate::report::Report;

const SAMPLE_EVERY: Duration = Duration::from_millis(10);

pub(super) struct Measured {
    pub(super) report: Report,
    pub(super) seconds: f64,
    /// Of all its threads, as last seen.
    pub(super) cpu_seconds: f64,
    /// The most private memory seen. Pages mapped for a card are shared memory, and so not in it.
    pub(super) private_bytes: f64,
    /// The most memory of any kind.
    pub(super) resident_bytes: f64,
}

/// Runs `hcadiag ARGUMENTS --json`.
pub(super) fn measure(hcadiag: &Path, arguments: &[&str]) -> Result<Measured> {
    let start = Instant::now();
    let child = Report::start(hcadiag, arguments)?;
    let (status_file, ended) = (format!("/proc/{}/status", child.id()), AtomicBool::new(false));
    let stat_file = format!("/proc/{}/stat", child.id());
    let (mut private_bytes, mut resident_bytes, mut cpu_seconds) = (0.0, 0.0, 0.0);
    let (report, seconds) = thread::scope(|scope| {
        scope.spawn(|| {
            while !ended.load(Ordering::Relaxed) {
                let status = fs::read_to_string(&status_file).unwrap_or_default();
                private_bytes = bytes_of(&status, "RssAnon:").max(private_bytes);
                resident_bytes = bytes_of(&status, "VmHWM:").max(resident_bytes);
                cpu_seconds =
                    cpu_of(&fs::read_to_string(&stat_file).unwrap_or_default()).max(cpu_seconds);
                thread::sleep(SAMPLE_EVERY);
            }
        });
        let report = Report::wait_for(child, arguments);
        ended.store(true, Ordering::Relaxed);
        (report, start.elapsed().as_secs_f64())
    });
    Ok(Measured { report: report?, seconds, cpu_seconds, private_bytes, resident_bytes })
}

/// A size from `/proc/PID/status`; zero once the process has ended.
fn bytes_of(status: &str, name: &str) -> f64 {
    let kib = |line: &str| line.strip_prefix(name)?.trim().strip_suffix(" kB")?.parse().ok();
    status.lines().find_map(kib).unwrap_or(0.0) * 1024.0
}

/// `utime` and `stime` of `/proc/PID/stat`, its 14th and 15th fields; the name is the second.
fn cpu_of(stat: &str) -> f64 {
    const TICKS_A_SECOND: f64 = 100.0;
    let fields = stat.rsplit(')').next().unwrap_or_default().split_whitespace();
    fields.skip(11).take(2).filter_map(|ticks| ticks.parse::<f64>().ok()).sum::<f64>()
        / TICKS_A_SECOND
}
