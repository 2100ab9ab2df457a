//! `explain`: logs and pastes, diagnosed.

use std::io::{self, Read};

use super::kernel_log::{self, NodeLog, device_label};
use crate::base::{Cancel, UsageError};
use crate::diagnosis;
use crate::results::{Ending, Finding, LogSummary, Report, Severity};

/// Diagnoses logs, each given by its name and the outcome of opening it.
///
/// A log may hold the kernel's messages, the RDMA errors of applications, and what `lspci`,
/// `ibv_devinfo` and `devlink health` list. It may be compressed with gzip.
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
    let (mut devices, mut has_messages) = (Vec::new(), false);
    for (name, input) in logs {
        let file = name.into();
        let contents = input
            .and_then(|mut input| kernel_log::read(&mut input, &|| cancel.is_requested()))
            .map_err(|error| UsageError(format!("cannot read the log {file}: {error}")))?;
        for node in &contents.nodes {
            report.findings.extend(findings(node, &file));
        }
        has_messages |= contents.has_messages;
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
    sum_up(&mut report, has_messages);
    report.conclude(cancel.signal().map_or(Ending::Finished, Ending::Signal));
    Ok(report)
}

fn findings(node: &NodeLog, file: &str) -> Vec<Finding> {
    let mut findings = diagnosis::diagnose_log(&node.folded);
    for finding in &mut findings {
        finding.file = Some(file.to_owned());
        finding.device =
            finding.device.as_deref().map(|device| device_label(device, node.name.as_deref()));
    }
    findings
}

/// The verdict if no error was found, and what any verdict leaves open.
fn sum_up(report: &mut Report, has_messages: bool) {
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
    } else if !has_messages && total(|log| log.adapter_lines) > 0 {
        (
            if has_warning {
                "no error, but see the warnings"
            } else {
                "the text lists adapters, and shows no failure of one"
            },
            "A listing shows little of how a card works. Paste `sudo dmesg` from the time of the problem, the application's own error, and `sudo lspci -vvv -d 15b3:`.",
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
    let unknown = total(|log| log.unrecognised);
    let unknown = (unknown > 0).then(|| {
        format!("Of the adapters' lines, {unknown} could be judged only by level and wording.")
    });
    let bounds = report.logs.iter().flat_map(|log| &log.bounds).cloned();
    report.verdict.caveats.extend([caveat.to_owned()].into_iter().chain(unknown).chain(bounds));
}
