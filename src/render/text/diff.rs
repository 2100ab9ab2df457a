//! The text of `diff`.

use super::{Page, cell};
use crate::base::units::counted;
use crate::results::{ComparedValue, Report};

/// With `everything`, also the values that are the same, and the time of each step.
pub(crate) fn body(page: &mut Page, report: &Report, everything: bool) {
    let Some(diff) = &report.diff else { return };
    page.line(format!("A  {}", diff.a));
    page.line(format!("B  {}", diff.b));
    let mut section = |title: &str, wanted: &dyn Fn(&ComparedValue) -> bool| {
        let rows: Vec<_> = diff
            .rows
            .iter()
            .filter(|row| wanted(row))
            .map(|row| {
                let again =
                    row.repeats.map(|more| format!("and in {}", counted(more, "more place")));
                [
                    row.name.clone(),
                    cell(row.a.as_ref()),
                    cell(row.b.as_ref()),
                    again.unwrap_or_default(),
                ]
            })
            .collect();
        if !rows.is_empty() {
            page.heading(title);
            page.table(["", "A", "B", ""], rows);
        }
    };
    let differing = || diff.rows.iter().filter(|row| row.differs());
    let listed = differing().count() as u64;
    let covered = differing().filter_map(|row| row.repeats).fold(listed, u64::saturating_add);
    let title = if covered < diff.differences {
        format!("Different (the first {listed})")
    } else {
        "Different".to_owned()
    };
    section(&title, &ComparedValue::differs);
    section("The same", &|row| everything && !row.timing && !row.differs());
    section("Timing", &|row| row.timing && (everything || !row.name.ends_with("duration_us")));
}
