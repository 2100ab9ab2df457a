//! Many stored results as one table of cards.

mod peers;

use std::collections::{BTreeMap, HashSet};
use std::path::PathBuf;

use crate::base::units::counted;
use crate::compare::stored;
use crate::diagnosis::catalogue::{FLEET_FAILED, FLEET_ODD_CARD, FLEET_UNTESTED, OUTPUT_LOST};
use crate::results::{
    CardVerdict, DeviceInfo, Ending, Finding, FleetCard, Report, Severity, UNABLE,
};
use peers::Traits;

/// A card, with the words of its first error and what sets it apart.
struct Entry {
    card: FleetCard,
    cause: Option<String>,
    traits: Traits,
}

/// `absent` has the hosts that gave no result, and why.
pub(crate) fn report(
    files: &[PathBuf],
    absent: Vec<(String, CardVerdict)>,
) -> Result<Report, String> {
    let mut entries = Vec::new();
    for file in files {
        let (result, file) = (stored::read(file)?, file.display().to_string());
        if !result.fleet.is_empty() {
            return Err(format!(
                "{file} is a table of cards already; give the results that it was made of"
            ));
        }
        let cards = stored::cards(&result).into_iter();
        entries.extend(cards.map(|(device, runs)| Entry::of(&result, &file, device, runs)));
    }
    let differences = peers::differences(&Vec::from_iter(entries.iter().map(|it| &it.traits)));
    for (Entry { card, .. }, differs) in entries.iter_mut().zip(differences) {
        card.findings.extend((!differs.is_empty()).then(|| FLEET_ODD_CARD.code.to_owned()));
        card.differs = differs;
    }
    entries.extend(absent.into_iter().map(|(host, verdict)| {
        let card = FleetCard {
            verdict,
            findings: Vec::new(),
            host,
            file: None,
            device: None,
            differs: Vec::new(),
        };
        Entry { card, cause: None, traits: Traits::default() }
    }));
    entries.sort_by_cached_key(|Entry { card, .. }| {
        (
            card.verdict,
            card.device.as_ref().and_then(|it| it.firmware.clone()),
            card.findings.clone(),
        )
    });
    Ok(conclude(entries))
}

impl Entry {
    fn of(result: &Report, file: &str, device: Option<&DeviceInfo>, runs: &[Report]) -> Self {
        let lost = result.findings.iter().filter(|it| it.code == OUTPUT_LOST.code);
        let mut findings = Vec::from_iter(runs.iter().flat_map(|run| &run.findings).chain(lost));
        findings.retain(|finding| finding.severity != Severity::Note);
        findings.sort_by_key(|finding| finding.severity);
        let cause = findings.first().filter(|first| first.severity == Severity::Error);
        let has_status = |status| runs.iter().any(|run| run.verdict.exit_status == status);
        let verdict = match (has_status(1), has_status(UNABLE)) {
            (true, _) => CardVerdict::Failed,
            (_, true) => CardVerdict::Unable,
            _ if cause.is_some() => CardVerdict::Failed,
            _ if runs.is_empty()
                || !runs.iter().all(Report::passed)
                || result.verdict.exit_status > UNABLE =>
            {
                CardVerdict::Stopped
            }
            _ => CardVerdict::Passed,
        };
        let mut seen = HashSet::new();
        // A scenario keeps one run of each step, and only the codes of the other rounds.
        let soaks = runs.iter().filter_map(|run| run.soak.as_ref());
        let of_other_rounds = soaks.flat_map(|soak| &soak.failures).map(|failing| &failing.code);
        let codes = findings.iter().map(|finding| &finding.code).chain(of_other_rounds);
        let codes = codes.filter(|code| seen.insert(*code));
        let card = FleetCard {
            verdict,
            findings: codes.cloned().collect(),
            host: result.run.host.clone(),
            file: Some(file.to_owned()),
            device: device.cloned(),
            differs: Vec::new(),
        };
        let traits = device.map(|device| Traits::of(device, runs)).unwrap_or_default();
        Self { card, cause: cause.map(|cause| cause.summary.clone()), traits }
    }

    fn account(&self) -> String {
        let cause = self.cause.as_ref().map(|cause| format!(": {cause}")).unwrap_or_default();
        format!(
            "{} {}{cause}",
            self.card.label(),
            match self.card.verdict {
                CardVerdict::Unreachable => "was unreachable",
                CardVerdict::Missing => "gave no result",
                CardVerdict::Unable => "could not be tested",
                CardVerdict::Stopped => "was stopped",
                other => other.name(),
            }
        )
    }
}

fn conclude(entries: Vec<Entry>) -> Report {
    let mut report = Report::begin("report");
    let with = |verdict| entries.iter().filter(move |it| it.card.verdict == verdict);
    let mut by_cause: BTreeMap<_, Vec<&Entry>> = BTreeMap::new();
    with(CardVerdict::Failed)
        .for_each(|it| by_cause.entry(it.card.findings.first()).or_default().push(it));
    for (code, failed) in &by_cause {
        let who = match &failed[..] {
            [only] => only.card.label(),
            _ => counted(failed.len() as u64, "card"),
        };
        let summary =
            format!("{who} failed{}", code.map(|code| format!(" with {code}")).unwrap_or_default());
        let evidence = failed.iter().map(|it| it.account()).collect();
        let finding = Finding { evidence, ..FLEET_FAILED.finding(summary) };
        report
            .findings
            .push(finding.next("Give one result alone to `report`, for its evidence and advice."));
    }
    let is_untested =
        |it: &&Entry| !matches!(it.card.verdict, CardVerdict::Failed | CardVerdict::Passed);
    let untested = Vec::from_iter(entries.iter().filter(is_untested).map(Entry::account));
    let ending =
        if by_cause.is_empty() && !untested.is_empty() { Ending::Unable } else { Ending::Finished };
    if !untested.is_empty() {
        let summary =
            format!("Of {} hosts and cards, {} went untested", entries.len(), untested.len());
        report.findings.push(Finding { evidence: untested, ..FLEET_UNTESTED.finding(summary) });
    }
    for Entry { card, .. } in entries.iter().filter(|it| !it.card.differs.is_empty()) {
        let finding = FLEET_ODD_CARD.finding(format!("{} differs from its peers", card.label()));
        let finding = Finding { evidence: card.differs.clone(), ..finding };
        report.findings.push(finding.next("Give its result and a peer's to `diff`."));
    }
    report.conclude(ending);
    let counts = entries.chunk_by(|a, b| a.card.verdict == b.card.verdict);
    let counts = counts.map(|alike| format!("{} {}", alike.len(), alike[0].card.verdict.name()));
    report.verdict.summary = Vec::from_iter(counts).join(", ");
    report.fleet = entries.into_iter().map(|entry| entry.card).collect();
    if report.is_simulated() {
        report.verdict.caveats.push(
            "Results of models are simulated. They say nothing about any physical card.".to_owned(),
        );
    }
    report
}
