//! What `lspci`, `ibv_devinfo`, `ibstat` and `devlink` list, wherever it stands in a paste.
//!
//! Each entry has a heading, and fields on the lines below it. Indentation plays no part, since
//! pasting loses it.

mod devlink;
mod lspci;
mod pci_checks;
mod products;
mod verbs;

use std::fmt;

use hw_defs::adapters::{Family, Product};

use crate::base::PciAddress;
use crate::observation::Observation;

/// Every heading that matters holds one of these.
pub(super) const WORDS: [&str; 10] = [
    "mellanox",
    "15b3",
    "1867:",
    "pci bridge",
    "0604: ",
    "hca_id",
    "ca \'",
    "net/ib",
    "pci/0",
    "auxiliary/mlx5",
];
pub(super) const MAX_ENTRIES: usize = 4096;
/// `lspci -vvv` has about 130 lines on a function, and a forum may put an empty one after each.
const MAX_ENTRY_LINES: u64 = 400;

/// A device that a tool has listed.
pub(super) struct Entry {
    pub(super) line: u64,
    /// The prefix that pdsh or its kin gave its lines.
    pub(super) node: Option<String>,
    pub(super) label: Label,
    /// `None` if nothing shows it to be an adapter.
    pub(super) family: Option<Family>,
    pub(super) product: Option<&'static Product>,
    pub(super) firmware: Option<String>,
    pub(super) facts: Vec<(&'static str, String)>,
    pub(super) problems: Vec<Problem>,
}

#[derive(Clone)]
pub(super) enum Label {
    Address(PciAddress),
    Name(String),
}

pub(super) struct Problem {
    pub(super) line: u64,
    pub(super) what: Observation,
    pub(super) count: u32,
    pub(super) details: Vec<String>,
}

impl Entry {
    fn new(line: &Line<'_>, label: Label) -> Self {
        Self {
            line: line.number,
            node: line.node.map(String::from),
            label,
            family: None,
            product: None,
            firmware: None,
            facts: Vec::new(),
            problems: Vec::new(),
        }
    }

    fn report(&mut self, line: u64, what: Observation) {
        self.problems.push(Problem { line, what, count: 1, details: Vec::new() });
    }
}

impl fmt::Display for Label {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Address(address) => address.fmt(f),
            Self::Name(name) => name.fmt(f),
        }
    }
}

/// A line of printable ASCII with single spaces, without its node's prefix.
#[derive(Clone, Copy)]
struct Line<'a> {
    number: u64,
    node: Option<&'a str>,
    text: &'a str,
    lower: &'a str,
}

#[derive(Clone, Copy)]
enum Tool {
    Lspci,
    Verbs,
    Devlink,
}

#[derive(Default)]
pub(super) struct Listings {
    functions: Vec<lspci::Function>,
    devices: Vec<verbs::Device>,
    handles: Vec<devlink::Handle>,
    /// The tool whose entry is being read, the line of its heading, and its node.
    open: Option<(Tool, u64, Option<String>)>,
}

impl Listings {
    /// Whether the next line may be a field, whatever its words.
    pub(super) fn is_open(&self) -> bool {
        self.open.is_some()
    }

    pub(super) fn has_overflowed(&self) -> bool {
        self.functions.len() + self.devices.len() + self.handles.len() >= MAX_ENTRIES
    }

    #[cold]
    pub(super) fn read(&mut self, number: u64, text: &str) {
        let lower = text.to_ascii_lowercase();
        let whole = Line { number, node: None, text, lower: &lower };
        let prefixed = without_prefix(whole);
        self.open.take_if(|open| number - open.1 > MAX_ENTRY_LINES || is_command(&lower));
        if WORDS.iter().any(|word| lower.contains(word)) && !self.has_overflowed() {
            let heading = prefixed.filter(is_heading).unwrap_or(whole);
            if let Some(tool) = self.begin(&heading) {
                return self.open = Some((tool, number, heading.node.map(String::from)));
            }
        }
        let Some((tool, _, node)) = &self.open else { return };
        let line = match node {
            Some(node) => prefixed.filter(|line| line.node == Some(node)),
            None => Some(whole),
        };
        match (tool, line) {
            (_, None) => {}
            (_, Some(line)) if is_heading(&line) => self.open = None,
            (Tool::Lspci, Some(line)) => {
                self.functions.last_mut().into_iter().for_each(|it| it.read(&line))
            }
            (Tool::Verbs, Some(line)) => {
                self.devices.last_mut().into_iter().for_each(|it| it.read(&line))
            }
            (Tool::Devlink, Some(line)) => devlink::read(&line, &mut self.handles),
        }
    }

    fn begin(&mut self, line: &Line<'_>) -> Option<Tool> {
        if let Some(function) = lspci::Function::begin(line) {
            self.functions.push(function);
            return Some(Tool::Lspci);
        }
        if let Some(device) = verbs::Device::begin(line) {
            self.devices.push(device);
            return Some(Tool::Verbs);
        }
        verbs::add_those_of_nccl(line, &mut self.devices);
        devlink::has_handle(line).then(|| {
            devlink::read(line, &mut self.handles);
            Tool::Devlink
        })
    }

    /// Those with addresses come first, so that a name can be matched with one.
    pub(super) fn finish(self) -> Vec<Entry> {
        let handles = self.handles.into_iter().filter_map(devlink::Handle::into_entry);
        let devices = self.devices.into_iter().filter_map(verbs::Device::into_entry);
        pci_checks::entries(&self.functions).into_iter().chain(handles).chain(devices).collect()
    }
}

/// The line after a first word such as `node01:`.
fn without_prefix(line: Line<'_>) -> Option<Line<'_>> {
    let (node, lower) = line.lower.split_once(": ")?;
    let is_name = node.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte));
    let text = &line.text[node.len() + ": ".len()..];
    is_name.then_some(Line { node: Some(node), text, lower, ..line })
}

/// Whether it begins an entry, of any vendor's device.
fn is_heading(line: &Line<'_>) -> bool {
    line.lower.split(' ').next().is_some_and(|word| word.parse::<PciAddress>().is_ok())
        || ["hca_id:", "ca \'", "pci/", "auxiliary/"]
            .iter()
            .any(|start| line.lower.starts_with(start))
}

/// What follows another command is not of the entry before it.
fn is_command(lower: &str) -> bool {
    lower.starts_with(['$', '#'])
        || ["]$ ", "]# ", "lspci ", "dmesg"].iter().any(|it| lower.contains(it))
}

/// The word after `key` in a line, without its comma.
fn word_after<'a>(text: &'a str, key: &str) -> Option<&'a str> {
    text.split_once(key)?.1.trim_start().split([' ', ',', ';']).next()
}

/// A value from a paste, cut to a length that any real one stays within.
fn short(value: &str) -> String {
    const MAX_BYTES: usize = 40;
    value[..value.len().min(MAX_BYTES)].to_owned()
}
