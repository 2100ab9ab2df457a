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
    let (mut private_bytes, mut resident_bytes) = (0.0, 0.0);
    let (report, seconds) = thread::scope(|scope| {
        scope.spawn(|| {
            while !ended.load(Ordering::Relaxed) {
                let status = fs::read_to_string(&status_file).unwrap_or_default();
                private_bytes = bytes_of(&status, "RssAnon:").max(private_bytes);
                resident_bytes = bytes_of(&status, "VmHWM:").max(resident_bytes);
                thread::sleep(SAMPLE_EVERY);
            }
        });
        let report = Report::wait_for(child, arguments);
        ended.store(true, Ordering::Relaxed);
        (report, start.elapsed().as_secs_f64())
    });
    Ok(Measured { report: report?, seconds, private_bytes, resident_bytes })
}

/// A size from `/proc/PID/status`; zero once the process has ended.
fn bytes_of(status: &str, name: &str) -> f64 {
    let kib = |line: &str| line.strip_prefix(name)?.trim().strip_suffix(" kB")?.parse().ok();
    status.lines().find_map(kib).unwrap_or(0.0) * 1024.0
}
