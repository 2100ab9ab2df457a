//! A report as one self-contained page. It has no script, and `maud` escapes every value.

mod chart;
mod dma;
mod fleet;
mod icm;
mod irq;
mod keys;
mod soak;
mod timeline;

use maud::{DOCTYPE, Markup, PreEscaped, html};

use crate::base::quoting::for_shell;
use crate::base::units::printable;
use crate::results::{Finding, Report};

/// Should anything ever slip through as markup, the browser still loads and runs nothing.
const POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'";

/// `text` is the text report, which the page carries too.
pub(crate) fn render(report: &Report, text: &str) -> String {
    let run = &report.run;
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta http-equiv="Content-Security-Policy" content=(POLICY);
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { "hcadiag " (printable(&report.title())) }
                style { (PreEscaped(include_str!("style.css"))) }
            }
            body {
                h1 { "hcadiag " (printable(&report.title())) }
                (sections(report))
                @for run in &report.runs {
                    @let step = run.scenario_step.as_ref().map_or("", |step| &step.name);
                    details.run open[!run.passed() || report.runs.len() == 1] {
                        summary { (printable(step)) ": " (printable(&run.title())) }
                        (sections(run))
                    }
                }
                details open[report.steps.is_empty()] { summary { "The report as text" } pre { (text) } }
                footer {
                    (printable(&format!("{} on {}, Linux {}, {}", run.tool, run.host, run.kernel, run.started)))
                    @if !run.command_line.is_empty() { br; code { (printable(&for_shell(&run.command_line))) } }
                }
            }
        }
    };
    page.into_string()
}

fn sections(report: &Report) -> Markup {
    html! {
        @if let Some(device) = &report.device {
            @let facts = [
                device.name.clone(),
                device.firmware.as_ref().map(|version| format!("firmware {version}")),
                device.psid.as_ref().map(|psid| format!("PSID {psid}")),
                device.part_number.as_ref().map(|number| format!("part {number}")),
                device.serial_number.as_ref().map(|number| format!("serial {number}")),
                device.link.map(|link| link.to_string()),
                report.placement.and_then(|placement| placement.unless_default()),
            ];
            p.muted { (printable(&facts.into_iter().flatten().collect::<Vec<_>>().join(" · "))) }
        }
        div.verdict.(if report.passed() { "passed" } else { "failed" }) {
            strong { "Verdict: " (printable(&report.verdict.summary)) }
            @for caveat in &report.verdict.caveats { div.muted { (printable(caveat)) } }
        }
        @if let Some(result) = &report.dma { (dma::grid(result)) }
        (fleet::table(&report.fleet))
        @for found in &report.findings { (finding(found)) }
        @if let Some(rounds) = &report.soak { (soak::rounds(rounds)) }
        @if let Some(result) = &report.irq { (irq::grid(result)) (irq::routes(result)) }
        @if let Some(result) = &report.mkey { (keys::charts(result)) }
        @if let Some(map) = &report.icm { (icm::map(map)) }
        (timeline::steps(&report.steps))
    }
}

fn finding(finding: &Finding) -> Markup {
    let lines: Vec<String> = finding.lines.iter().map(u64::to_string).collect();
    let parts = [
        ("Seen", &finding.evidence),
        ("Suspects", &finding.suspects),
        ("Then", &finding.consequences),
        ("Next", &finding.next),
    ];
    html! {
        section.finding.(finding.severity.name()) {
            div.muted {
                span.tag { (finding.severity.name()) } " " code { (printable(&finding.code)) }
                @if let Some(device) = &finding.device { " · " (printable(device)) }
                @if finding.count > 1 { " · " (finding.count) " times" }
                @if !lines.is_empty() { " · lines " (lines.join(", ")) }
                @if let Some(file) = &finding.file { " of " (printable(file)) }
            }
            h3 { (prose(&finding.summary)) }
            dl {
                @for (title, items) in parts.into_iter().filter(|(_, items)| !items.is_empty()) {
                    dt { (title) }
                    dd { ol.ranked[title == "Suspects"] { @for item in items { li { (prose(item)) } } } }
                }
            }
        }
    }
}

/// A sentence whose commands, between backticks, are set as code.
fn prose(sentence: &str) -> Markup {
    html! {
        @for (index, part) in printable(sentence).split('`').enumerate() {
            @if index % 2 == 1 { code { (part) } } @else { (part) }
        }
    }
}

/// The style of a bar that covers `length` from `start`, of `total`.
fn span(start: u64, length: u64, total: u64) -> String {
    let percent = |part: u64| (part as f64 / total.max(1) as f64 * 100.0).min(100.0);
    format!("left:{:.3}%;width:{:.3}%", percent(start), percent(length))
}
