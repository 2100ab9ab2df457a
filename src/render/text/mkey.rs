//! The text of `mkey fill` and `mkey churn`.

use super::Page;
use crate::base::units;
use crate::results::{KeyResult, Report, StoppedBy};

pub(crate) fn body(page: &mut Page, report: &Report) {
    let Some(keys) = report.mkey.as_ref().filter(|keys| keys.depth > 0) else { return };
    let unit = if keys.cycles.is_some() { "cycles" } else { "keys" };
    let facts = [
        ("created", Some(format!("{}, and {} destroyed", keys.created, keys.destroyed))),
        ("most live", Some(format!("{} of {} advertised", keys.peak_live, keys.advertised))),
        ("stopped by", stopped_by(keys)),
        ("refilled", keys.refilled.map(|count| count.to_string())),
        ("memory mapped", keys.bytes_per_key.map(|bytes| format!("{bytes:.0} bytes per key"))),
        (
            "memory",
            keys.estimated_bytes_per_key.map(|bytes| {
                format!("another function's, and not seen; taken as {bytes} bytes per key")
            }),
        ),
        ("rate", keys.per_second.map(|rate| format!("{rate:.0} {unit} a second"))),
        ("latency", keys.latency.map(|latency| latency.to_string())),
    ];
    page.heading("Keys");
    page.facts(facts);
    if keys.samples.len() > 1 {
        page.gap();
        let rows = keys.samples.iter().map(|sample| {
            let [p50, p99, max] = sample.latency.texts();
            [sample.created.to_string(), units::size(sample.lent_bytes), p50, p99, max]
        });
        page.table([">keys made", ">mapped", ">p50", ">p99", ">max"], rows);
    }
}

fn stopped_by(keys: &KeyResult) -> Option<String> {
    let cause = match keys.stopped_by? {
        StoppedBy::Firmware => "firmware",
        StoppedBy::Memory => "memory",
        StoppedBy::Table => "a full table",
        StoppedBy::Max => "reaching what was asked for",
        StoppedBy::Signal => "a signal",
    };
    let status = keys.status.map(|status| format!(", status {status:#x}")).unwrap_or_default();
    let syndrome =
        keys.syndrome.map(|syndrome| format!(", syndrome {syndrome:#x}")).unwrap_or_default();
    Some(format!("{cause}{status}{syndrome}"))
}
