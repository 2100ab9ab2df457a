//! The kernel's log, and its counts of the function's interrupts.

use std::collections::VecDeque;
use std::fs::{self, File};
use std::io::{ErrorKind, Read};

use rustix::fs::{Mode, OFlags};

use super::files::{Files, Unread};
use super::sources::Place;

pub(super) const LOG: &str = "kernel.log";
pub(super) const INTERRUPTS: &str = "interrupts.txt";
/// Of a longer log the end is kept.
const MAX_LOG_BYTES: usize = 32 << 20;
/// Ends the reading even if the kernel logs faster than it is read.
const MAX_READ_BYTES: u64 = 1 << 30;

/// As `/dev/kmsg` gives it, which is one record at each read.
pub(super) fn read_log(place: &Place, files: &mut Files) -> Result<(), Unread> {
    let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
    let opened = rustix::fs::open(place.root.join("dev/kmsg"), flags, Mode::empty());
    let mut kmsg = File::from(opened.map_err(std::io::Error::from)?).take(MAX_READ_BYTES);
    let (mut log, mut record) = (VecDeque::new(), vec![0; 16 << 10]);
    loop {
        match kmsg.read(&mut record) {
            Ok(0) => break,
            Ok(length) => log.extend(&record[..length]),
            Err(error) if error.kind() == ErrorKind::WouldBlock => break,
            // The record has been overwritten, and the next read gives the oldest.
            Err(error)
                if matches!(error.kind(), ErrorKind::BrokenPipe | ErrorKind::Interrupted) => {}
            Err(error) => return Err(error.into()),
        }
        log.drain(..log.len().saturating_sub(MAX_LOG_BYTES));
    }
    files.put(LOG, log);
    Ok(())
}

/// The heading of `/proc/interrupts`, and the lines of the function's IRQs.
pub(super) fn read_interrupts(place: &Place, files: &mut Files) -> Result<(), Unread> {
    let vectors = fs::read_dir(place.directory.join("msi_irqs")).into_iter().flatten().flatten();
    let mut irqs =
        Vec::from_iter(vectors.map(|entry| entry.file_name().to_string_lossy().into_owned()));
    if irqs.is_empty() && place.is_driven {
        irqs.extend(
            fs::read_to_string(place.directory.join("irq"))
                .ok()
                .map(|irq| irq.trim().to_owned())
                .filter(|irq| irq != "0"),
        );
    }
    let table = fs::read(place.root.join("proc/interrupts"))?;
    let table = String::from_utf8_lossy(&table);
    let is_own = |line: &&str| {
        line.split_once(':').is_some_and(|(irq, _)| irqs.iter().any(|own| own == irq.trim()))
    };
    let lines = table.lines().take(1).chain(table.lines().skip(1).filter(is_own));
    files.put(INTERRUPTS, String::from_iter(lines.map(|line| format!("{line}\n"))));
    Ok(())
}

/// How many IRQs that file has, and how many interrupts they have taken.
pub(super) fn interrupt_counts(table: &str) -> (u64, u64) {
    let cpus = table.lines().next().map_or(0, |heading| heading.split_whitespace().count());
    let taken = |line: &str| {
        let counts = line.split_whitespace().skip(1).take(cpus);
        counts.filter_map(|count| count.parse::<u64>().ok()).fold(0, u64::saturating_add)
    };
    table
        .lines()
        .skip(1)
        .fold((0, 0), |(irqs, all), line| (irqs + 1, taken(line).saturating_add(all)))
}
