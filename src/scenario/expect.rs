//! What a step expects of its report, and the judging of it.

use std::ops::RangeInclusive;

use super::Scenario;
use super::expect_soak::SoakExpectations;
use super::measure::{MEASURES, Measure, Reading, STATUS, Unit};
use super::table::{self, Placed, Table, Value};
use crate::diagnosis::catalogue::{self, CMD_FAILED, CMD_TIMEOUT, FW_FATAL, SCENARIO_MISSED};
use crate::results::{Ending, Finding, Report, Severity, UNABLE};
use hcadiag_model::document::{self, Mistake};

const ADVICE: &str = "If the card is right, correct that line; if not, run the step's subcommand alone with -v or --trace.";

/// Each finding of these is a fault of its own, so an entry of `findings` stands for one.
const ONE_BY_ONE: [&str; 3] = [CMD_FAILED.code, CMD_TIMEOUT.code, FW_FATAL.code];

#[derive(Debug, Default)]
pub(super) struct Expectations {
    /// Codes that must be found, and are then no failure.
    findings: Vec<Placed<String>>,
    /// Codes that must not be found, whatever their severity.
    no_findings: Vec<Placed<String>>,
    figures: Vec<Placed<Figure>>,
    pub(super) soak: SoakExpectations,
}

#[derive(Debug)]
enum Figure {
    Number { key: &'static str, unit: Unit, read: fn(&Report) -> Option<u64>, wanted: Bounds },
    Text { key: &'static str, read: fn(&Report) -> Option<&str>, wanted: String },
    Capability { name: String, wanted: Bounds },
}

pub(super) type Bounds = RangeInclusive<u64>;

impl Expectations {
    pub(super) fn read(subcommand: &str, mut table: Table<'_>) -> Result<Self, Mistake> {
        let findings = table.list("findings", code_pattern)?;
        let no_findings = table.list("no_findings", code_pattern)?;
        let mut figures = Vec::new();
        for measure in MEASURES.iter().filter(|measure| measure.is_of(subcommand)) {
            if let Some(value) = table.value(measure.key) {
                figures.push(Placed { at: value.span().start, value: figure(measure, value)? });
            }
        }
        if let Some(capabilities) = table.value("capabilities") {
            let known = capability_names();
            for (name, value) in Table::of(capabilities, "capabilities.NAME = 1")?.entries() {
                if !known.iter().any(|known| known == name) {
                    let reason = document::unknown_key(name, known.iter().map(String::as_str));
                    return Err(table::mistake(value, reason));
                }
                let (name, wanted) = (name.to_owned(), bounds(name, value, Unit::Count)?);
                let at = value.span().start;
                figures.push(Placed { at, value: Figure::Capability { name, wanted } });
            }
        }
        let soak = SoakExpectations::read(&mut table)?;
        table.finish()?;
        let is_wanted = |unwanted: &&Placed<String>| {
            findings.iter().any(|wanted| matches(&unwanted.value, &wanted.value))
        };
        if let Some(Placed { at, value }) = no_findings.iter().find(is_wanted) {
            let reason = format!("{value:?} rules out what `findings` expects; keep one");
            return Err(Mistake { at: *at, reason });
        }
        figures.sort_by_key(|figure| figure.at);
        Ok(Self { findings, no_findings, figures, soak })
    }

    /// Makes notes of the findings that were expected, adds one for each expectation that was
    /// missed, and concludes again. A run that was cut short is left as it is.
    pub(super) fn judge(&self, scenario: &Scenario, step: &str, report: &mut Report) {
        if report.verdict.exit_status > UNABLE {
            return;
        }
        let misses = self.misses(report);
        let mut expected_refusal = self.expected_refusal(report);
        let (mut excused, mut unspent) = (None, Vec::from_iter(&self.findings));
        for finding in &mut report.findings {
            let is_listed = |code: &&Placed<String>| matches(&code.value, &finding.code);
            let listed = match ONE_BY_ONE.contains(&&*finding.code) {
                true => unspent.iter().position(is_listed).map(|place| unspent.remove(place)),
                false => self.findings.iter().find(is_listed),
            };
            let implied = expected_refusal.take_if(|_| finding.code == CMD_FAILED.code);
            if let Some(at) = listed.map(|code| code.at).or(implied) {
                if finding.severity == Severity::Error {
                    excused.get_or_insert_with(|| finding.code.clone());
                }
                finding.severity = Severity::Note;
                finding.evidence.push(format!("{} expects this", scenario.cite(at)));
                finding.next.clear();
            }
        }
        let has_error = report.findings.iter().any(|finding| finding.severity == Severity::Error);
        if report.verdict.exit_status == UNABLE && (has_error || excused.is_none()) {
            return;
        }
        if let Some(code) = excused {
            report.verdict.summary = format!("{code}, as expected");
        }
        report.findings.extend(missed(scenario, step, report, misses));
        report.findings.sort_by_key(|finding| finding.severity);
        report.conclude(Ending::Finished);
    }

    fn misses(&self, report: &Report) -> Vec<Placed<String>> {
        let codes = Vec::from_iter(report.findings.iter().map(|finding| &*finding.code));
        let found = |pattern: &str| codes.iter().find(|code| matches(pattern, code));
        let got = if codes.is_empty() { "no finding".to_owned() } else { codes.join(", ") };
        let is_absent = |&(place, code): &(usize, &Placed<String>)| {
            let earlier = self.findings[..place].iter().filter(|other| other.value == code.value);
            let taken = if ONE_BY_ONE.contains(&&*code.value) { earlier.count() } else { 0 };
            codes.iter().filter(|found| matches(&code.value, found)).count() <= taken
        };
        let absent = self.findings.iter().enumerate().filter(is_absent).map(|(_, code)| {
            (code.at, format!("expected the finding {}, and got {got}", code.value))
        });
        let present = self.no_findings.iter().filter_map(|code| {
            let got = found(&code.value)?;
            Some((code.at, format!("expected no finding {}, and got {got}", code.value)))
        });
        let figures =
            self.figures.iter().filter_map(|figure| Some((figure.at, figure.value.miss(report)?)));
        absent.chain(present).chain(figures).map(|(at, value)| Placed { at, value }).collect()
    }

    /// Where the step expects the status with which its raw command was refused, if it does.
    fn expected_refusal(&self, report: &Report) -> Option<usize> {
        report.command.as_ref()?.status.filter(|&status| status != 0)?;
        let is_met_status = |figure: &&Placed<Figure>| {
            matches!(figure.value, Figure::Number { key: STATUS, .. })
                && figure.value.miss(report).is_none()
        };
        self.figures.iter().find(is_met_status).map(|figure| figure.at)
    }
}

/// A finding for each miss of a step whose run gave `report`.
pub(super) fn missed(
    scenario: &Scenario,
    step: &str,
    report: &Report,
    misses: Vec<Placed<String>>,
) -> Vec<Finding> {
    let device = report.device.as_ref().map(|device| device.address.clone());
    let advice = match report.findings.iter().find(|f| f.severity == Severity::Error) {
        Some(cause) => format!("Start with {}, which came in the same run.", cause.code),
        None => ADVICE.to_owned(),
    };
    let finding = |Placed { at, value: miss }| Finding {
        device: device.clone(),
        file: Some(scenario.document.origin().to_owned()),
        lines: vec![scenario.line(at)],
        ..SCENARIO_MISSED
            .finding(format!("{}: step {step:?} {miss}.", scenario.cite(at)))
            .next(&advice)
    };
    misses.into_iter().map(finding).collect()
}

impl Figure {
    fn miss(&self, report: &Report) -> Option<String> {
        match self {
            Self::Number { key, unit, read, wanted } => miss_of(key, *unit, wanted, read(report)),
            Self::Capability { name, wanted } => {
                let got = report.capabilities.iter().find(|capability| capability.name == *name);
                miss_of(name, Unit::Count, wanted, got.map(|got| got.current))
            }
            Self::Text { key, read, wanted } => match read(report) {
                Some(got) if fold(got) == fold(wanted) => None,
                got => Some(in_words(key, wanted, got)),
            },
        }
    }
}

/// What was expected and what came, if they differ.
pub(super) fn miss_of(key: &str, unit: Unit, wanted: &Bounds, got: Option<u64>) -> Option<String> {
    let is_met = got.is_some_and(|got| wanted.contains(&got));
    (!is_met)
        .then(|| in_words(key, &describe(wanted, unit), got.map(|got| unit.show(got)).as_deref()))
}

fn in_words(key: &str, wanted: &str, got: Option<&str>) -> String {
    match got {
        Some(got) => format!("expected {key} to be {wanted}, and got {got}"),
        None => format!("expected {key} to be {wanted}, and the run reports none"),
    }
}

fn figure(
    &Measure { key, ref reading, .. }: &Measure,
    value: Value<'_>,
) -> Result<Figure, Mistake> {
    Ok(match *reading {
        Reading::Number(unit, read) => {
            Figure::Number { key, unit, read, wanted: bounds(key, value, unit)? }
        }
        Reading::Text(words, read) => {
            let parse = |text: &str| match words {
                [] => table::text(text),
                words => table::word(text, words).map(str::to_owned),
            };
            Figure::Text { key, read, wanted: table::scalar(key, value, parse)?.value }
        }
    })
}

/// Reads `5`, `{ min = 5 }`, `{ max = 9 }` or `{ min = 5, max = 9 }`.
pub(super) fn bounds(key: &str, value: Value<'_>, unit: Unit) -> Result<Bounds, Mistake> {
    let parse = |text: &str| unit.parse(text);
    if !value.get_ref().is_table() && unit != Unit::Nanoseconds {
        let exact = table::scalar(key, value, parse)?.value;
        return Ok(exact..=exact);
    }
    let mut range =
        Table::of(value, &format!("{key} = {{ max = \"10ms\" }}, as no time is exact"))?;
    let (least, most) = (range.get("min", parse)?, range.get("max", parse)?);
    range.finish()?;
    let wanted = least.unwrap_or(0)..=most.unwrap_or(u64::MAX);
    match (least, most) {
        (None, None) => Err(table::mistake(value, format!("`{key}` needs `min`, `max` or both"))),
        _ if wanted.is_empty() => {
            Err(table::mistake(value, format!("`{key}` can never be met: `min` is above `max`")))
        }
        _ => Ok(wanted),
    }
}

fn describe(bounds: &Bounds, unit: Unit) -> String {
    match (*bounds.start(), *bounds.end()) {
        (least, most) if least == most => unit.show(least),
        (least, u64::MAX) => format!("at least {}", unit.show(least)),
        (0, most) => format!("at most {}", unit.show(most)),
        (least, most) => format!("{} to {}", unit.show(least), unit.show(most)),
    }
}

/// A code of the catalogue, or the start of some with `*` behind it.
fn code_pattern(text: &str) -> Result<String, String> {
    let (pattern, codes) = (fold(text), || catalogue::entries().map(|entry| entry.code));
    if codes().any(|code| matches(&pattern, code)) {
        return Ok(pattern);
    }
    let nearest = document::nearest(&pattern, codes()).unwrap_or_default();
    Err(format!("no finding has the code {text:?}; the nearest is {nearest:?}"))
}

fn matches(pattern: &str, code: &str) -> bool {
    pattern.strip_suffix('*').map_or(pattern == code, |start| code.starts_with(start))
}

fn fold(text: &str) -> String {
    text.to_ascii_lowercase().replace('_', "-")
}

/// What `info` lists, on any family.
fn capability_names() -> Vec<String> {
    use hw_defs::{hcr, mlx4, mlx5, mthca};
    [mlx5::cmd_hca_cap::LAYOUT, hcr::limits::LAYOUT, mlx4::limits::LAYOUT, mthca::limits::LAYOUT]
        .iter()
        .flat_map(|layout| layout.fields)
        .map(|(name, _)| name.to_ascii_lowercase())
        .collect()
}
