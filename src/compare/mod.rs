//! Two stored runs, side by side.

mod alignment;
mod json;
mod results;
mod traces;

use std::collections::HashMap;
use std::io::Read;
use std::path::Path;

use crate::base::input_file;
use crate::results::{ComparedValue, Comparison};
use crate::snapshot::archive;
use crate::sources::traces::read::{HOW_TO_RECORD, Reader};
use crate::sources::traces::unpack;

/// Both files are held in memory.
const MAX_FILE_BYTES: u64 = 256 << 20;
const MAX_DIFFERENCES_LISTED: u64 = 1000;
/// For the differences, and again for the other rows. It holds about 100,000.
const MAX_LISTED_BYTES: usize = 12 << 20;

/// A comparison under way, of which only so much is listed.
struct Listing {
    comparison: Comparison,
    caveats: Vec<String>,
    /// The bytes that the differences take, and those that the other rows take.
    differing_bytes: usize,
    other_bytes: usize,
}

impl Listing {
    fn new(a: &str, b: &str, simulated: bool) -> Self {
        let (a, b) = (a.to_owned(), b.to_owned());
        let comparison = Comparison { a, b, simulated, ..Comparison::default() };
        Self { comparison, caveats: Vec::new(), differing_bytes: 0, other_bytes: 0 }
    }

    /// Whether there is still room for timings, and for values that are the same.
    fn lists_the_same(&self) -> bool {
        self.other_bytes < MAX_LISTED_BYTES
    }

    fn add(&mut self, name: &str, a: Option<String>, b: Option<String>, timing: bool) {
        let mut row = ComparedValue { name: String::new(), a, b, timing };
        self.comparison.differences += u64::from(row.differs());
        let listed = match row.differs() {
            true if self.comparison.differences > MAX_DIFFERENCES_LISTED => return,
            true => &mut self.differing_bytes,
            false => &mut self.other_bytes,
        };
        if *listed < MAX_LISTED_BYTES {
            row.name = name.to_owned();
            let values = [&row.a, &row.b].into_iter().flatten().map(String::len);
            *listed += size_of::<ComparedValue>() + name.len() + values.sum::<usize>();
            self.comparison.rows.push(row);
        }
    }
}

/// Pairs values by name, in the order of the first run and then of what only the second has.
fn pair<T>(a: Vec<(String, T)>, b: Vec<(String, T)>) -> Vec<(String, Option<T>, Option<T>)> {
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

enum Stored<'a> {
    Result(results::Stored<'a>),
    Trace(traces::Stored),
}

/// Compares two files, and gives what the result does not cover. One name in `devices` chooses in
/// each trace that has several, and two choose in one each.
pub(crate) fn files(
    paths: [&Path; 2],
    devices: &[String],
) -> Result<(Comparison, Vec<String>), String> {
    let contents = [read(paths[0])?, read(paths[1])?];
    let [a, b] = paths.map(Path::display);
    let unreadable = |side: usize| {
        move |reason: String| format!("cannot read {}: {reason}", paths[side].display())
    };
    let open =
        |side: usize, device: Option<&str>| load(&contents[side], device).map_err(unreadable(side));
    let mut listing = match (open(0, None)?, open(1, None)?) {
        (Stored::Result(_), Stored::Result(_)) if !devices.is_empty() => {
            return Err("--device chooses within traces, and these are JSON results".to_owned());
        }
        (Stored::Result(first), Stored::Result(second)) => results::compare(&first, &second)
            .map_err(|reason| format!("cannot compare {a} and {b}: {reason}"))?,
        (Stored::Trace(first), Stored::Trace(second)) => {
            let mut traces = [first, second];
            let choices = traces::choose_devices(&traces, devices);
            for (side, choice) in choices.into_iter().enumerate() {
                let choice = choice.map_err(|reason| format!("{} {reason}", paths[side].display()));
                if let Some(device) = choice? {
                    traces[side] = traces::Stored::default();
                    if let Stored::Trace(chosen) = open(side, Some(&device))? {
                        traces[side] = chosen;
                    }
                }
            }
            traces::compare(&traces[0], &traces[1])
        }
        _ => {
            return Err(format!(
                "of {a} and {b} one is a trace and one a JSON result; give two of a kind"
            ));
        }
    };
    if !listing.lists_the_same() {
        let caveat =
            "Every value was compared, but only the first timings and equal values are listed.";
        listing.caveats.push(caveat.to_owned());
    }
    let Listing { mut comparison, caveats, .. } = listing;
    for (label, path) in [(&mut comparison.a, a), (&mut comparison.b, b)] {
        *label = if label.is_empty() { path.to_string() } else { format!("{path} ({label})") };
    }
    Ok((comparison, caveats))
}

fn read(path: &Path) -> Result<Vec<u8>, String> {
    let bytes = input_file::read(path, MAX_FILE_BYTES)?;
    if archive::is_archive(&bytes) {
        let report = archive::unpack(&bytes[..]).and_then(|snapshot| snapshot.report(None));
        let json = report
            .and_then(|report| serde_json::to_vec(&report).map_err(|error| error.to_string()));
        return json.map_err(|reason| format!("cannot read {}: {reason}", path.display()));
    }
    if !bytes.starts_with(&unpack::GZIP_MAGIC) {
        return Ok(bytes);
    }
    let mut content = Vec::new();
    unpack::unpacked(&bytes[..], MAX_FILE_BYTES)
        .and_then(|mut unpacked| unpacked.read_to_end(&mut content))
        .map_err(|error| format!("cannot read {}: {error}", path.display()))?;
    Ok(content)
}

fn load<'a>(bytes: &'a [u8], device: Option<&str>) -> Result<Stored<'a>, String> {
    let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
    results::load(bytes).map(Stored::Result).or_else(|as_json| {
        let reader = Reader::open(Box::new(bytes), device)?.ok_or_else(|| {
            format!("it is neither the output of --json nor a trace ({as_json}); {HOW_TO_RECORD}")
        })?;
        traces::load(reader).map(Stored::Trace)
    })
}
