//! What `diff` concludes.

use super::listing::Listing;
use super::speed::{MIN_SAMPLES, Speed};
use super::{ignore, pair};
use crate::base::units::counted;
use crate::diagnosis::catalogue::{DIFF_DIFFERS, DIFF_NOT_TIMED, DIFF_SLOWER};
use crate::results::{Ending, Report};

const MAX_SLOWDOWNS_LISTED: usize = 20;

pub(super) type Speeds = Vec<(String, Speed)>;

/// `gate` has the percent by which the second run may be slower, and the speeds of both.
pub(super) fn conclude(mut listing: Listing, gate: Option<(u64, [Speeds; 2])>) -> Report {
    let mut report = Report::begin("diff");
    let (mut summary, mut caveats) = ("nothing but timing differs".to_owned(), Vec::new());
    if let Some(ignored) = listing.comparison.ignored {
        summary += &format!(", apart from {}", counted(ignored, "ignored value"));
    }
    if let Some(first) = listing.comparison.rows.iter().find(|row| row.differs()) {
        let values = counted(listing.comparison.differences, "value");
        report.findings.push(
            DIFF_DIFFERS.finding(format!("The runs differ in {values}, first in {}", first.name)),
        );
    }
    if let Some((percent, [a, b])) = gate {
        let shared = pair(a, b).into_iter().filter_map(|(name, a, b)| Some((name, a?, b?)));
        let (judged, too_few): (Vec<_>, Vec<_>) = shared
            .filter(|(name, ..)| !ignore::covers(&mut listing.ignored, name))
            .partition(|(_, a, b)| a.has_enough_samples() && b.has_enough_samples());
        judge_speeds(&mut report, percent, &judged);
        summary += &match judged.len() {
            0 => "; speed was not judged".to_owned(),
            count => format!(
                "; none of {} is more than {percent}% slower beyond noise",
                counted(count as u64, "timing")
            ),
        };
        if !too_few.is_empty() {
            let timings = counted(too_few.len() as u64, "timing");
            caveats.push(format!("Not judged: {timings} with fewer than {MIN_SAMPLES} samples."));
        }
    }
    let unused = listing.ignored.iter().filter(|it| !it.has_matched);
    caveats
        .extend(unused.map(|it| format!("--ignore {} matched nothing that was listed.", it.name)));
    if !listing.lists_the_same() {
        caveats.push(
            "Every value was compared, but only the first timings and equal values are listed."
                .to_owned(),
        );
    }
    if listing.comparison.simulated {
        caveats.push("At least one of the two runs is simulated.".to_owned());
    }
    (report.verdict.summary, report.verdict.caveats) =
        (summary, [listing.caveats, caveats].concat());
    report.diff = Some(listing.comparison);
    report.conclude(Ending::Finished);
    report
}

fn judge_speeds(report: &mut Report, percent: u64, judged: &[(String, Speed, Speed)]) {
    if judged.is_empty() {
        let summary = format!(
            "The runs share no rate or median of {MIN_SAMPLES} samples or more, so speed was not judged"
        );
        let advice = format!(
            "Compare runs of `mkey fill`, `cmd --repeat`, or a scenario of {MIN_SAMPLES} rounds or more."
        );
        report.findings.push(DIFF_NOT_TIMED.finding(summary).next(advice));
    }
    let growth = |a: &Speed, b: &Speed| (b.micros / a.micros - 1.0) * 100.0;
    let mut slower = Vec::from_iter(judged.iter().filter(|(_, a, b)| b.is_slower(a, percent)));
    slower.sort_by(|(_, a, b), (_, c, d)| growth(c, d).total_cmp(&growth(a, b)));
    let Some((worst, ..)) = slower.first() else { return };
    let mut finding = DIFF_SLOWER.finding(format!(
        "B is more than {percent}% slower in {} of {}, most in {worst}",
        slower.len(),
        counted(judged.len() as u64, "timing")
    ));
    finding.evidence.extend(slower.iter().take(MAX_SLOWDOWNS_LISTED).map(|(name, a, b)| {
        format!(
            "{name}: from {a} to {b}, which takes {:.0}% longer ({} and {} samples)",
            growth(a, b),
            a.samples,
            b.samples
        )
    }));
    report.findings.push(
        finding.next(
            "If the host or its load was not the same in both, run both again on an idle one.",
        ),
    );
}
