//! Reads a file of `--trace`, a line at a time.

use std::io::{BufRead, Read};

use serde::Deserialize;

use crate::trace::format::{Line, Start, VERSION};

/// Longer than the longest command, in hex.
const MAX_LINE_BYTES: u64 = 256 << 20;
/// Parsing a value takes many times its length in memory. No event has more than a few.
const MAX_VALUES_IN_LINE: usize = 4096;

pub(super) struct JsonLines<R> {
    input: R,
    line_number: u64,
    /// The file ends within a line, as a crash leaves it.
    pub(super) is_cut: bool,
}

/// The start of a run, if that is what the first line of a file holds.
pub(super) fn first_line(text: &[u8]) -> Result<Option<Start>, String> {
    #[derive(Deserialize)]
    struct Versioned {
        event: String,
        version: u64,
    }
    let text = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text);
    match serde_json::from_slice(text).ok().filter(|line: &Versioned| line.event == "start") {
        Some(Versioned { version, .. }) if version > VERSION.into() => Err(format!(
            "it is a version {version} trace, and this hcadiag reads up to version {VERSION}; upgrade hcadiag"
        )),
        Some(_) => serde_json::from_slice(text).map_err(|error| format!("line 1: {error}")),
        None => Ok(None),
    }
}

pub(super) fn read_line(input: &mut impl BufRead, max_bytes: u64) -> Result<Vec<u8>, String> {
    let mut text = Vec::new();
    input.take(max_bytes).read_until(b'\n', &mut text).map_err(|error| error.to_string())?;
    Ok(text)
}

/// The commas of a finding's sentences are none.
fn has_too_many_values(text: &[u8]) -> bool {
    if memchr::memchr2_iter(b',', b'[', text).nth(MAX_VALUES_IN_LINE).is_none() {
        return false;
    }
    let (mut in_string, mut is_escaped) = (false, false);
    let mut separators = text.iter().filter(|&&byte| {
        in_string ^= byte == b'"' && !is_escaped;
        is_escaped = in_string && byte == b'\\' && !is_escaped;
        !in_string && matches!(byte, b',' | b'[')
    });
    separators.nth(MAX_VALUES_IN_LINE).is_some()
}

impl<R: BufRead> JsonLines<R> {
    /// `input` goes on after the first line.
    pub(super) fn new(input: R) -> Self {
        Self { input, line_number: 1, is_cut: false }
    }

    /// The next line. One that a crash has cut short is the end.
    pub(super) fn next_line(&mut self) -> Result<Option<Line>, String> {
        loop {
            let text = read_line(&mut self.input, MAX_LINE_BYTES)?;
            self.line_number += 1;
            let damaged = |reason| format!("line {} is damaged: {reason}", self.line_number);
            if has_too_many_values(&text) {
                return Err(damaged(format!("it has more than {MAX_VALUES_IN_LINE} values")));
            }
            let is_last = !text.ends_with(b"\n") && (text.len() as u64) < MAX_LINE_BYTES;
            match serde_json::from_slice(&text) {
                Ok(line) => return Ok(Some(line)),
                Err(_) if is_last => {
                    self.is_cut = !text.trim_ascii().is_empty();
                    return Ok(None);
                }
                Err(_) if text.trim_ascii().is_empty() => {}
                Err(error) => return Err(damaged(error.to_string())),
            }
        }
    }
}
