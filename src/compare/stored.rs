//! A stored result, read whole, and the cards in it.

use std::path::Path;

use super::speed;
use super::verdict::Speeds;
use crate::base::{input_file, units};
use crate::results::{DeviceInfo, Report, SCHEMA_VERSION};

/// Read whole, a document can take ten times its size.
const MAX_BYTES: u64 = 64 << 20;
/// A card has about a dozen, and each is looked up among all chunks.
const MAX_ICM_TABLES: usize = 64;

pub(crate) fn read(path: &Path) -> Result<Report, String> {
    parse(&input_file::read(path, MAX_BYTES)?)
        .map_err(|why| format!("cannot read {}: {why}", path.display()))
}

pub(super) fn parse(bytes: &[u8]) -> Result<Report, String> {
    if bytes.len() as u64 > MAX_BYTES {
        return Err(format!(
            "it is larger than {}, the most that is read whole",
            units::size(MAX_BYTES)
        ));
    }
    let report: Report = serde_json::from_str(&encoding_rs::UTF_8.decode(bytes).0)
        .map_err(|error| format!("it is not the whole output of --json ({error})"))?;
    if report.schema != SCHEMA_VERSION {
        return Err(format!(
            "its schema is {}, and this release reads {SCHEMA_VERSION}",
            report.schema
        ));
    }
    let logged = report.logs.iter().flat_map(|log| &log.adapters).map(|adapter| &adapter.icm);
    let maps = [&report].into_iter().chain(&report.runs).map(|run| &run.icm).chain(logged);
    if maps.flatten().any(|map| map.tables.len() > MAX_ICM_TABLES) {
        return Err(format!("it has more than {MAX_ICM_TABLES} context tables"));
    }
    Ok(report)
}

/// Each device of a scenario with its runs, or else the one run with its device, if it has one.
pub(crate) fn cards(report: &Report) -> Vec<(Option<&DeviceInfo>, &[Report])> {
    let Some(devices) =
        report.devices.as_ref().filter(|it| report.run.command == "run" && !it.is_empty())
    else {
        return vec![(report.device.as_ref(), std::slice::from_ref(report))];
    };
    let address = |run: &Report| run.device.as_ref().map(|device| device.address.clone());
    let line = |run: &Report| run.scenario_step.as_ref().map(|step| step.line);
    // One model may be given twice, and then the steps start again.
    let is_same_turn = |a: &Report, b: &Report| {
        let name = |run: &Report| run.scenario_step.as_ref().map(|step| step.name.clone());
        address(a) == address(b)
            && (line(a) < line(b) || (line(a) == line(b) && name(a) != name(b)))
    };
    let mut turns = report.runs.chunk_by(is_same_turn).peekable();
    let card = |device: &'_ DeviceInfo| {
        turns
            .next_if(|runs| address(&runs[0]).as_ref() == Some(&device.address))
            .unwrap_or_default()
    };
    devices.iter().map(Some).zip(devices.iter().map(card)).collect()
}

/// All speeds of a result, named as the rows of a comparison are.
pub(super) fn speeds(report: &Report) -> Speeds {
    let mut all = Vec::new();
    for ((_, runs), device) in cards(report).into_iter().zip(1..) {
        for run in runs {
            let step = run
                .scenario_step
                .as_ref()
                .map(|step| format!("runs[device {device}: {}].", step.name));
            let step = step.unwrap_or_default();
            all.extend(
                speed::of_run(run)
                    .into_iter()
                    .map(|(name, speed)| (format!("{step}{name}"), speed)),
            );
        }
    }
    all
}
