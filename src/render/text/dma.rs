//! The text of `dma`, and the placement of any run.

use std::time::Duration;

use super::{Page, cell};
use crate::base::units;
use crate::results::{DmaRow, DmaStatus, Report};

/// A line for a placement that is not the default.
pub(super) fn placement(page: &mut Page, report: &Report) {
    if let Some(words) = report.placement.and_then(|placement| placement.unless_default()) {
        page.line(words);
    }
}

pub(super) fn body(page: &mut Page, report: &Report) {
    let Some(dma) = &report.dma else { return };
    page.heading("Placements");
    page.table(["placement", "IOVAs", ">time", "result"], dma.placements.iter().map(cells));
}

fn cells(row: &DmaRow) -> [String; 4] {
    let result = match (row.status, &row.failed_step, &row.failure) {
        (DmaStatus::Passed, ..) => "passed".to_owned(),
        (DmaStatus::Failed, step, code) => {
            format!("FAILED in {}: {}", cell(step.as_ref()), cell(code.as_ref()))
        }
        (DmaStatus::Untested, ..) => format!("untested: {}", cell(row.reason.as_ref())),
    };
    let time = row.placement.map(|_| units::duration(Duration::from_micros(row.duration_us)));
    [row.name.clone(), cell(row.used()), cell(time), result]
}
