//! Kernel logs as people paste them, read as observations.
//!
//! `lines`, `journal` and `paste` recover lines, of which `sieve` drops nearly all. `message` joins and splits
//! the rest, and `formats` and `dump` read them as events. `crashes` and `ties` give each event its
//! device. `episode` groups them and `assemble` makes observations of each group, which the
//! diagnosis folds into `ledger`, where repeats are only counted. `command_lines` reads the same
//! messages for the commands that `mlx5_core` dumps. The lines of applications are messages too, and
//! `listed` adds what the listings of tools show.

mod assemble;
mod clock;
mod command_lines;
mod crashes;
mod devices;
mod dump;
mod episode;
mod event;
mod formats;
mod journal;
mod ledger;
mod lines;
mod listed;
mod message;
mod neighbours;
mod nodes;
mod paste;
mod reader;
mod registrations;
mod scan;
mod sieve;
mod ties;
mod watch;

use std::io::{self, Read};

use regex::bytes::{Regex, RegexBuilder};

pub(crate) use clock::Moment;
pub(crate) use command_lines::{ROW_BYTES, Said, Speaker, read_command_lines};
pub(crate) use devices::product_running;
pub(crate) use lines::not_text;
pub(crate) use message::family_of;
pub(crate) use nodes::device_label;
pub(crate) use watch::Watch;

use crate::base::units::{counted, size};
use crate::diagnosis::Folded;
use crate::observation::{Logged, Observation, Observed};
use crate::results::{DeviceInfo, LogSummary};
use crate::sources::listings::{self, Listings};
use reader::LogReader;
use sieve::Sieve;

/// What a log holds.
pub(crate) struct Contents {
    pub(crate) nodes: Vec<NodeLog>,
    pub(crate) devices: Vec<DeviceInfo>,
    pub(crate) summary: LogSummary,
    /// Whether any message is about an adapter, beside what tools list.
    pub(crate) has_messages: bool,
}

/// The problems of one machine.
#[derive(Default)]
pub(crate) struct NodeLog {
    /// Its name, if the log has several machines.
    pub(crate) name: Option<String>,
    /// Causes in the log's order.
    pub(crate) folded: Vec<Folded>,
}

impl NodeLog {
    /// A remark on the log as a whole.
    fn of(cause: Observed) -> Self {
        Self { folded: vec![Folded { cause, consequences: Vec::new() }], ..Self::default() }
    }
}

/// Reads a log to its end, or until `stop` says so.
pub(crate) fn read(input: &mut dyn Read, stop: &dyn Fn() -> bool) -> io::Result<Contents> {
    read_with(LogReader::default(), input, stop)
}

fn read_with(
    reader: LogReader,
    input: &mut dyn Read,
    stop: &dyn Fn() -> bool,
) -> io::Result<Contents> {
    let mut sieved = Sieved { sieve: Sieve::new(), reader, listings: Listings::default() };
    let (totals, mut nodes, binary) = scan::scan(input, stop, &mut sieved)?;
    let Sieved { mut reader, listings, .. } = sieved;
    let (has_messages, listings_overflowed) = (reader.adapter_lines > 0, listings.has_overflowed());
    let cards = listed::enter(listings.finish(), &mut reader, &mut nodes);
    reader.end_stretch();

    let bounds = [
        (totals.overlong > 0).then(|| {
            format!(
                "{} longer than {} had to be read in pieces.",
                counted(totals.overlong, "line"),
                size(lines::MAX_LINE_BYTES as u64)
            )
        }),
        reader
            .devices
            .overflowed
            .then(|| format!("Only the first {} adapters are listed.", devices::MAX_ADAPTERS)),
        listings_overflowed.then(|| {
            format!("Only the first {} entries of listings are read.", listings::MAX_ENTRIES)
        }),
        nodes
            .overflowed
            .then(|| format!("Only the first {} nodes are told apart.", nodes::MAX_NODES)),
        (reader.unrecognised_count > reader.unrecognised.len() as u64).then(|| {
            format!("Only the first {} unrecognised lines are kept.", reader::MAX_UNRECOGNISED_KEPT)
        }),
    ];
    let mut logs = reader.ledger.into_logs(&reader.devices, &nodes);
    listed::locate_keys(&cards, &mut logs, &nodes);
    logs.extend(binary.map(|binary| {
        let what = Observation::Logged(Logged::Binary(binary.kind));
        NodeLog::of(Observed { lines: vec![binary.line], ..what.into() })
    }));
    let (devices, adapters) = reader.devices.into_report(&nodes).into_iter().unzip();
    let summary = LogSummary {
        file: String::new(),
        lines: totals.lines,
        adapter_lines: reader.adapter_lines,
        unrecognised: reader.unrecognised_count,
        unrecognised_lines: reader.unrecognised,
        adapters,
        bounds: bounds.into_iter().flatten().collect(),
    };
    Ok(Contents { nodes: logs, devices, summary, has_messages })
}

struct Sieved {
    sieve: Sieve,
    reader: LogReader,
    listings: Listings,
}

impl scan::MessageSink for Sieved {
    #[inline]
    fn wants(&mut self, number: u64, line: &[u8]) -> bool {
        let is_wanted = self.sieve.wants(line, &mut self.reader.devices);
        if is_wanted || self.listings.is_open() {
            self.listings.read(number, &paste::tidy(line).text);
        }
        is_wanted
    }

    fn read(&mut self, message: &message::LogMessage<'_>) {
        self.reader.read(message);
    }
}

/// Compiles a pattern over ASCII.
fn regex(pattern: &str) -> Regex {
    RegexBuilder::new(pattern).unicode(false).build().expect("the patterns are fixed, and tested")
}
