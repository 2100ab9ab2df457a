//! The figures of a report that a step can have expectations on.

use std::time::Duration;

use crate::base::units;
use crate::results::{IrqRow, IrqStatus, Latency, Report, StepStatus, StoppedBy};

#[derive(Debug)]
pub(super) struct Measure {
    pub(super) key: &'static str,
    /// Empty if every report has it.
    subcommands: &'static [&'static str],
    pub(super) reading: Reading,
}

impl Measure {
    pub(super) fn is_of(&self, subcommand: &str) -> bool {
        self.subcommands.is_empty() || self.subcommands.contains(&subcommand)
    }
}

/// A reading is `None` where the report lacks the figure.
#[derive(Debug)]
pub(super) enum Reading {
    Number(Unit, fn(&Report) -> Option<u64>),
    /// With the words that it can be, where those are known.
    Text(&'static [&'static str], fn(&Report) -> Option<&str>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Unit {
    Count,
    /// A status or a syndrome.
    Code,
    Percent,
    Bytes,
    Nanoseconds,
}

impl Unit {
    pub(super) fn parse(self, text: &str) -> Result<u64, String> {
        match self {
            Self::Count | Self::Code => units::parse_number(text),
            Self::Percent => units::parse_percent(text),
            Self::Bytes => units::parse_size(text),
            Self::Nanoseconds => units::parse_duration(text).map(|time| time.as_nanos() as u64),
        }
    }

    pub(super) fn show(self, value: u64) -> String {
        match self {
            Self::Count => value.to_string(),
            Self::Code => format!("{value:#x}"),
            Self::Percent => format!("{value}%"),
            Self::Bytes => units::size(value),
            Self::Nanoseconds => units::duration(Duration::from_nanos(value)),
        }
    }
}

pub(super) const STATUS: &str = "status";

const CHECK: &str = "check";
const IRQ: &str = "irq";
const FILL: &str = "mkey fill";
const CHURN: &str = "mkey churn";
const FASTREG: &str = "mkey fastreg";
const CMD: &str = "cmd";
const ALL: &[&str] = &[];
const INTERRUPTS: &[&str] = &[CHECK, IRQ];
const KEYS: &[&str] = &[FILL, CHURN];
const TIMED: &[&str] = &[CHECK, IRQ, FILL, CHURN, CMD];
const STOPS: &[&str] = &["firmware", "memory", "table", "max"];

pub(super) const MEASURES: &[Measure] = {
    use Unit::{Bytes, Code, Count, Nanoseconds};
    &[
        number("time", ALL, Nanoseconds, |r| Some(micros(r).saturating_mul(1000))),
        text("failed_step", ALL, &[], failed_step),
        text("firmware", ALL, &[], |r| r.device.as_ref()?.firmware.as_deref()),
        text("psid", ALL, &[], |r| r.device.as_ref()?.psid.as_deref()),
        number("link_width", ALL, Count, |r| Some(r.device.as_ref()?.link?.width.into())),
        number("pages", ALL, Count, |r| Some(r.pages?.given)),
        number("icm_bytes", ALL, Bytes, |r| Some(r.icm.as_ref()?.total_bytes)),
        number("passed", INTERRUPTS, Count, |r| rows(r, IrqStatus::Passed)),
        number("failed", INTERRUPTS, Count, |r| rows(r, IrqStatus::Failed)),
        number("untested", INTERRUPTS, Count, |r| rows(r, IrqStatus::Untested)),
        number("sent", INTERRUPTS, Count, |r| sum(r, |row| row.sent)),
        number("received", INTERRUPTS, Count, |r| sum(r, |row| row.received)),
        number("lost", INTERRUPTS, Count, |r| sum(r, |row| row.sent.saturating_sub(row.received))),
        number("created", KEYS, Count, |r| Some(r.mkey.as_ref()?.created)),
        number("destroyed", KEYS, Count, |r| Some(r.mkey.as_ref()?.destroyed)),
        number("peak_live", KEYS, Count, |r| Some(r.mkey.as_ref()?.peak_live)),
        number("advertised", KEYS, Count, |r| Some(r.mkey.as_ref()?.advertised)),
        number("refilled", KEYS, Count, |r| r.mkey.as_ref()?.refilled),
        text("stopped_by", KEYS, STOPS, stopped_by),
        number(STATUS, KEYS, Code, |r| Some(r.mkey.as_ref()?.status.unwrap_or(0).into())),
        number("syndrome", KEYS, Code, |r| r.mkey.as_ref()?.syndrome.map(u64::from)),
        number("per_second", KEYS, Count, |r| Some(r.mkey.as_ref()?.per_second? as u64)),
        number("cycles", &[CHURN], Count, |r| r.mkey.as_ref()?.cycles),
        number("cycles", &[FASTREG], Count, |r| Some(r.fastreg.as_ref()?.cycles)),
        number("failed_cycle", &[FASTREG], Count, |r| r.fastreg.as_ref()?.failed_cycle),
        number("writes_verified", &[FASTREG], Count, |r| Some(r.fastreg.as_ref()?.writes_verified)),
        number("per_second", &[FASTREG], Count, |r| Some(r.fastreg.as_ref()?.per_second as u64)),
        number(STATUS, &[CMD], Code, |r| r.command.as_ref()?.status.map(u64::from)),
        number("syndrome", &[CMD], Code, |r| r.command.as_ref()?.syndrome.map(u64::from)),
        number("immediate", &[CMD], Code, |r| r.command.as_ref()?.immediate),
        number("count", &[CMD], Count, |r| Some(r.command.as_ref()?.count)),
        number("per_second", &[CMD], Count, |r| Some(r.command.as_ref()?.per_second? as u64)),
        number("latency_p50", TIMED, Nanoseconds, |r| latency(r, |latency| latency.p50_us)),
        number("latency_p99", TIMED, Nanoseconds, |r| latency(r, |latency| latency.p99_us)),
        number("latency_max", TIMED, Nanoseconds, |r| latency(r, |latency| latency.max_us)),
    ]
};

const fn number(
    key: &'static str,
    subcommands: &'static [&'static str],
    unit: Unit,
    read: fn(&Report) -> Option<u64>,
) -> Measure {
    Measure { key, subcommands, reading: Reading::Number(unit, read) }
}

const fn text(
    key: &'static str,
    subcommands: &'static [&'static str],
    words: &'static [&'static str],
    read: fn(&Report) -> Option<&str>,
) -> Measure {
    Measure { key, subcommands, reading: Reading::Text(words, read) }
}

/// From opening the device to its release.
fn micros(report: &Report) -> u64 {
    report.steps.iter().map(|step| step.duration_us).sum()
}

fn failed_step(report: &Report) -> Option<&str> {
    report.steps.iter().find(|step| step.status == StepStatus::Failed).map(|step| &*step.name)
}

fn stopped_by(report: &Report) -> Option<&str> {
    Some(match report.mkey.as_ref()?.stopped_by? {
        StoppedBy::Firmware => "firmware",
        StoppedBy::Memory => "memory",
        StoppedBy::Table => "table",
        StoppedBy::Max => "max",
        StoppedBy::Signal => "signal",
    })
}

fn rows(report: &Report, status: IrqStatus) -> Option<u64> {
    sum(report, |row| (row.status == status).into())
}

fn sum(report: &Report, of: impl Fn(&IrqRow) -> u64) -> Option<u64> {
    Some(report.irq.as_ref()?.vectors.iter().map(of).sum())
}

/// Of the worst interrupt row, or else of making a key, or else of the raw command.
fn latency(report: &Report, micros: fn(Latency) -> f64) -> Option<u64> {
    let nanos = |latency| (micros(latency) * 1e3) as u64;
    match (&report.irq, &report.mkey) {
        (Some(irq), _) => irq.vectors.iter().filter_map(|row| row.latency).map(nanos).max(),
        (None, Some(keys)) => keys.latency.map(nanos),
        (None, None) => report.command.as_ref()?.latency.map(nanos),
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_manual_lists_every_measure() {
        let manual = include_str!("../../docs/scenarios.md");
        for measure in super::MEASURES {
            assert!(manual.contains(&format!("`{}`", measure.key)), "{}", measure.key);
        }
    }
}
