//! `explain`: kernel logs, diagnosed.

use std::io::{self, Read};

use hw_defs::adapters::Family;

use super::kernel_log::{self, NodeLog, device_label};
use crate::base::{Cancel, UsageError};
use crate::diagnosis;
use crate::results::{DeviceInfo, Ending, Finding, LogSummary, Report, Severity};

/// Diagnoses kernel logs, each given by its name and the outcome of opening it.
///
/// It needs no device. Each log is judged by itself, in memory that does not grow with its length.
///
/// ```
/// let log = "mlx4_core 0000:03:00.0: command 0x19 failed: fw status = 0x9";
/// let report = hcadiag::explain([("dmesg", Ok(log.as_bytes()))], &hcadiag::Cancel::default())?;
/// assert!(report.findings[0].summary.contains("RST2INIT_QP"));
/// # Ok::<(), hcadiag::UsageError>(())
/// ```
pub fn explain(
    logs: impl IntoIterator<Item = (impl Into<String>, io::Result<impl Read>)>,
    cancel: &Cancel,
) -> Result<Report, UsageError> {
    let mut report = Report::begin("explain");
    let mut devices = Vec::new();
    for (name, input) in logs {
        let file = name.into();
        let contents = input
            .and_then(|mut input| kernel_log::read(&mut input, &|| cancel.is_requested()))
            .map_err(|error| UsageError(format!("cannot read the log {file}: {error}")))?;
        for node in &contents.nodes {
            report.findings.extend(findings(node, &contents.devices, &file));
        }
        devices.extend(contents.devices);
        report.logs.push(LogSummary { file, ..contents.summary });
    }
    if report.logs.len() == 1 {
        report.findings.iter_mut().for_each(|finding| finding.file = None);
    }
    report.findings.sort_by_key(|finding| finding.severity);
    report.icm =
        report.logs.iter().flat_map(|log| &log.adapters).find_map(|adapter| adapter.icm.clone());
    report.devices = Some(devices);
    sum_up(&mut report);
    report.conclude(cancel.signal().map_or(Ending::Finished, Ending::Signal));
    Ok(report)
}

fn findings(node: &NodeLog, devices: &[DeviceInfo], file: &str) -> Vec<Finding> {
    let mut findings = diagnosis::diagnose_log(&node.folded);
    for finding in &mut findings {
        finding.file = Some(file.to_owned());
        let label =
            finding.device.as_deref().map(|device| device_label(device, node.name.as_deref()));
        let adapter = devices.iter().find(|device| Some(&device.address) == label.as_ref());
        let family = match adapter {
            Some(adapter) => adapter.family.as_deref().and_then(Family::from_name),
            None => node.family_of_unnamed.filter(|_| finding.device.is_none()),
        };
        if let Some(family) = family.filter(|_| finding.severity == Severity::Error) {
            diagnosis::capture_first(finding, family);
        }
        finding.device = label;
    }
    findings
}

/// The verdict if no error was found, and what any verdict leaves open.
fn sum_up(report: &mut Report) {
    let total = |count: fn(&LogSummary) -> u64| report.logs.iter().map(count).sum::<u64>();
    let has_warning = report.findings.iter().any(|finding| finding.severity == Severity::Warning);
    let (summary, caveat) = if total(|log| log.lines) == 0 {
        (
            "nothing to judge: the input is empty",
            "Reading the kernel's log may need root: `sudo dmesg | hcadiag explain`.",
        )
    } else if total(|log| log.adapter_lines) == 0
        && report.findings.iter().all(|finding| finding.severity == Severity::Note)
    {
        (
            "nothing to judge: no line is about a Mellanox adapter",
            "Its lines may have left the kernel's buffer; `journalctl -k` keeps more.",
        )
    } else {
        let summary = if has_warning {
            "no error, but see the warnings"
        } else {
            "the log shows no failure of an adapter"
        };
        (summary, "This rests on the log alone: no card was tested.")
    };
    report.verdict.summary = summary.to_owned();
    let bounds = report.logs.iter().flat_map(|log| &log.bounds).cloned();
    report.verdict.caveats.extend([caveat.to_owned()].into_iter().chain(bounds));
}
