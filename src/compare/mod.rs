//! Two stored runs, side by side.

mod alignment;
mod ignore;
mod json;
mod listing;
mod results;
pub(crate) mod speed;
pub(crate) mod stored;
mod traces;
mod verdict;

use std::collections::{HashMap, VecDeque};
use std::io::Read;
use std::path::Path;

use crate::base::{input_file, units};
use crate::results::Report;
use crate::snapshot::archive;
use crate::sources::traces::read::{HOW_TO_RECORD, Reader};
use crate::sources::traces::unpack;
use listing::Listing;

/// Both files are held in memory.
const MAX_FILE_BYTES: u64 = 256 << 20;

/// What to compare, and what counts.
#[derive(Clone, Debug, clap::Args)]
#[command(about = None)]
pub(crate) struct Rules {
    /// In a trace of several devices, the one to compare; given twice, A's and then B's
    #[arg(long = "device", value_name = "DEVICE")]
    devices: Vec<String>,
    /// Leave out the values with this name, such as firmware or log_max_qp; may be repeated
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    ignore: Vec<String>,
    /// Fail if a rate or a median of B takes more than this much longer than in A
    #[arg(long, value_name = "PERCENT", value_parser = units::parse_percent)]
    max_slowdown: Option<u64>,
}

/// Pairs values by name, in the order of the first run and then of what only the second has.
fn pair<T>(a: Vec<(String, T)>, b: Vec<(String, T)>) -> Vec<(String, Option<T>, Option<T>)> {
    let mut places: HashMap<String, usize> = HashMap::new();
    // Of several with one name, each leads to the next.
    let mut next = VecDeque::new();
    for (place, (name, _)) in a.iter().enumerate().rev() {
        next.push_front(places.insert(name.clone(), place));
    }
    let mut pairs: Vec<_> = a.into_iter().map(|(name, value)| (name, Some(value), None)).collect();
    for (name, value) in b {
        match places.remove(&name) {
            Some(place) => {
                pairs[place].2 = Some(value);
                places.extend(next[place].map(|next| (name, next)));
            }
            None => pairs.push((name, None, Some(value))),
        }
    }
    pairs
}

enum Stored<'a> {
    Result(results::Stored<'a>),
    Trace(traces::Stored),
}

/// Compares two files.
pub(crate) fn files(paths: [&Path; 2], rules: &Rules) -> Result<Report, String> {
    let Rules { devices, ignore, max_slowdown } = rules;
    if devices.len() > 2 {
        return Err("give --device at most twice, once for each file".to_owned());
    }
    let contents = [read(paths[0])?, read(paths[1])?];
    let [a, b] = paths.map(Path::display);
    let unreadable = |side: usize| {
        move |reason: String| format!("cannot read {}: {reason}", paths[side].display())
    };
    let open =
        |side: usize, device: Option<&str>| load(&contents[side], device).map_err(unreadable(side));
    let (mut listing, mut gate) = (Listing::new(ignore), None);
    match (open(0, None)?, open(1, None)?) {
        (Stored::Result(_), Stored::Result(_)) if !devices.is_empty() => {
            return Err("--device chooses within traces, and these are JSON results".to_owned());
        }
        (Stored::Result(first), Stored::Result(second)) => {
            results::compare(&first, &second, &mut listing)
                .map_err(|reason| format!("cannot compare {a} and {b}: {reason}"))?;
            let speeds = |side: usize| {
                stored::parse(&contents[side])
                    .map(|it| stored::speeds(&it))
                    .map_err(unreadable(side))
            };
            if let Some(percent) = *max_slowdown {
                gate = Some((percent, [speeds(0)?, speeds(1)?]));
            }
        }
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
            traces::compare(&traces[0], &traces[1], &mut listing);
            gate = max_slowdown.map(|percent| (percent, traces.each_ref().map(traces::medians)));
        }
        _ => {
            return Err(format!(
                "of {a} and {b} one is a trace and one a JSON result; give two of a kind"
            ));
        }
    }
    let comparison = &mut listing.comparison;
    for (label, path) in [(&mut comparison.a, a), (&mut comparison.b, b)] {
        *label = if label.is_empty() { path.to_string() } else { format!("{path} ({label})") };
    }
    Ok(verdict::conclude(listing, gate))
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
