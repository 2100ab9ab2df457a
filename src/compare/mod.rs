//! Two stored runs, side by side.

mod results;
mod traces;

use std::collections::HashMap;
use std::path::Path;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::input_file;
use crate::trace::read::Reader;

/// Both files are held in memory.
const MOST_FILE_BYTES: u64 = 256 << 20;
const MOST_DIFFERENCES_LISTED: u64 = 1000;

/// Two JSON results or two traces, compared.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Comparison {
    /// The first file, and the device that it is of.
    pub a: String,
    /// The second.
    pub b: String,
    /// Whether either is of a model.
    pub simulated: bool,
    /// How many values differ, timing aside. Of many, the first are in `rows`.
    pub differences: u64,
    /// The values: of results all, of traces those that differ and the latencies.
    pub rows: Vec<ComparedValue>,
}

/// One value of both runs.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct ComparedValue {
    /// Where it stands.
    pub name: String,
    /// In the first run, if it has it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub a: Option<String>,
    /// In the second run, if it has it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub b: Option<String>,
    /// It is a time or a rate, and so never counts as a difference.
    pub timing: bool,
}

impl ComparedValue {
    pub(crate) fn differs(&self) -> bool {
        !self.timing && self.a != self.b
    }
}

impl Comparison {
    fn add(&mut self, row: ComparedValue) {
        self.differences += u64::from(row.differs());
        if !row.differs() || self.differences <= MOST_DIFFERENCES_LISTED {
            self.rows.push(row);
        }
    }
}

/// Pairs values by name, in the order of the first run and then of what only the second has.
fn pair(
    a: Vec<(String, String)>,
    b: Vec<(String, String)>,
) -> Vec<(String, Option<String>, Option<String>)> {
    let mut places: HashMap<String, usize> =
        a.iter().enumerate().map(|(place, (name, _))| (name.clone(), place)).collect();
    let mut pairs: Vec<_> = a.into_iter().map(|(name, value)| (name, Some(value), None)).collect();
    for (name, value) in b {
        match places.remove(&name).and_then(|place| pairs.get_mut(place)) {
            Some(pair) => pair.2 = Some(value),
            None => pairs.push((name, None, Some(value))),
        }
    }
    pairs
}

enum Stored {
    Result(results::Stored),
    Trace(traces::Stored),
}

pub(crate) fn files(a: &Path, b: &Path) -> Result<Comparison, String> {
    let mut comparison = match (load(a)?, load(b)?) {
        (Stored::Result(a), Stored::Result(b)) => results::compare(&a, &b),
        (Stored::Trace(a), Stored::Trace(b)) => traces::compare(&a, &b),
        _ => {
            return Err(format!(
                "of {} and {} one is a trace and one a JSON result; give two of a kind",
                a.display(),
                b.display()
            ));
        }
    };
    for (label, path) in [(&mut comparison.a, a), (&mut comparison.b, b)] {
        *label = if label.is_empty() {
            path.display().to_string()
        } else {
            format!("{} ({label})", path.display())
        };
    }
    Ok(comparison)
}

fn load(path: &Path) -> Result<Stored, String> {
    let bytes = input_file::read(path, MOST_FILE_BYTES)?;
    let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes);
    let is_trace = serde_json::from_slice::<serde_json::Value>(
        bytes.split(|&byte| byte == b'\n').next().unwrap_or_default(),
    )
    .is_ok_and(|first| first["event"] == "start");
    match is_trace {
        true => Reader::open(bytes).and_then(traces::load).map(Stored::Trace),
        false => results::load(bytes).map(Stored::Result),
    }
    .map_err(|reason| format!("cannot read {}: {reason}", path.display()))
}
