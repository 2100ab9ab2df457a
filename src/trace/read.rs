//! Reads a trace file, a line at a time.

use std::collections::BTreeMap;
use std::io::{BufRead, Read};

use hw_defs::adapters::Family;

use super::format::{Event, Line, Start, VERSION};

/// Longer than the longest command, in hex.
const MOST_LINE_BYTES: u64 = 256 << 20;
/// A file that is no trace is refused without reading much of it.
const MOST_FIRST_LINE_BYTES: u64 = 64 << 10;
/// More than the functions of any host.
const MOST_DEVICES: usize = 65_536;

pub(crate) struct Reader<R> {
    input: R,
    line_number: u64,
    /// Of the run that the latest line belongs to.
    pub(crate) family: Family,
    /// The first line.
    pub(crate) start: Start,
    /// By device, the first line of its first run. A scenario can have several devices.
    pub(crate) devices: BTreeMap<String, Start>,
    /// The latest run has reached its end.
    pub(crate) ended: bool,
}

impl<R: BufRead> Reader<R> {
    pub(crate) fn open(mut input: R) -> Result<Self, String> {
        let text = read_line(&mut input, MOST_FIRST_LINE_BYTES)?;
        let header: serde_json::Value =
            serde_json::from_slice(text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&text))
                .unwrap_or_default();
        match header["version"].as_u64().filter(|_| header["event"] == "start") {
            Some(version) if version > VERSION.into() => {
                return Err(format!(
                    "it is a version {version} trace, and this hcadiag reads up to version {VERSION}; upgrade hcadiag"
                ));
            }
            Some(_) => {}
            None => return Err("it is no trace; record one with --trace FILE".to_owned()),
        }
        let start: Start =
            serde_json::from_value(header).map_err(|error| format!("line 1: {error}"))?;
        let devices = BTreeMap::from([(start.device.clone(), start.clone())]);
        Ok(Self { input, line_number: 1, family: family(&start)?, start, devices, ended: false })
    }

    /// The next line. One that a crash has cut short is the end.
    pub(crate) fn next_line(&mut self) -> Result<Option<Line>, String> {
        loop {
            let text = read_line(&mut self.input, MOST_LINE_BYTES)?;
            self.line_number += 1;
            let is_last = !text.ends_with(b"\n") && (text.len() as u64) < MOST_LINE_BYTES;
            let line: Line = match serde_json::from_slice(&text) {
                Ok(line) => line,
                Err(_) if is_last => {
                    self.ended &= text.trim_ascii().is_empty();
                    return Ok(None);
                }
                Err(_) if text.trim_ascii().is_empty() => continue,
                Err(error) => return Err(format!("line {} is damaged: {error}", self.line_number)),
            };
            self.ended = matches!(line.event, Event::End);
            if let Event::Start(start) = &line.event {
                self.family = family(start)?;
                self.devices.entry(start.device.clone()).or_insert_with(|| start.clone());
                if self.devices.len() > MOST_DEVICES {
                    return Err(format!("it has over {MOST_DEVICES} devices, so it is no host's"));
                }
            }
            return Ok(Some(line));
        }
    }
}

fn read_line(input: &mut impl BufRead, most: u64) -> Result<Vec<u8>, String> {
    let mut text = Vec::new();
    input.take(most).read_until(b'\n', &mut text).map_err(|error| error.to_string())?;
    Ok(text)
}

fn family(start: &Start) -> Result<Family, String> {
    Family::from_name(&start.family)
        .ok_or_else(|| format!("it is of an unknown family, {:?}", start.family))
}
