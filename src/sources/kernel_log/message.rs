//! From lines to messages. A message may be wrapped over lines, and a reflowed line holds several.

use std::ops::Range;
use std::sync::LazyLock;
use std::time::Duration;

use hw_defs::adapters::Family;
use regex::bytes::{Captures, Regex};

use super::clock::{Clock, Moment, Stamp};
use super::event::Subject;
use super::nodes::Nodes;
use super::paste::Tidy;
use crate::observation::{Node, Position};

pub(super) const ADDRESS: &str = r"1?[0-9a-f]{4}:[0-9a-f]{2}:[0-9a-f]{2}\.[0-7]";
/// No message is wrapped over more lines.
const MAX_LINES: usize = 12;
/// A terminal of these widths breaks a line in the middle of a word.
const TERMINAL_WIDTHS: [usize; 4] = [80, 100, 120, 132];

/// What may stand before a message's text: stamps of every style, and the tag of its device.
static START: LazyLock<Regex> = LazyLock::new(|| {
    const WEEKDAY: &str = "(?:mon|tue|wed|thu|fri|sat|sun)";
    const MONTH: &str = "(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)";
    super::regex(&format!(
        r"(?x)
          \[\s?(?<uptime>\d+\.\d+)(?:\s?<\s?[\d.]+\s?>)?\](?:\s(?<uptime_host>[\w.-]+)\skernel:)?
        | \b(?<epoch>\d{{10}}\.\d{{6}})\s(?<epoch_host>[\w.-]+)\skernel:
        | \b(?<priority>\d{{1,3}}),\d+,(?<micros>\d+),[-c+][^;\s]*;
        | \[?(?:\b(?:{WEEKDAY}\s)?{MONTH}\s(?<day>\d\d?)\s|(?:{WEEKDAY}\s)?\d{{4}}-\d\d-(?<iso_day>\d\d)[t\s])
          (?<clock>\d\d:\d\d:\d\d)(?:[.,]\d+)?(?:z|[+-]\d\d:?\d\d)?(?:\s\d{{4}}\]|\])?
          (?:(?:\s[a-z]{{3,4}}|\s[+-]\d\d)?\s(?<host>[\w.-]+)\skernel:)?
        | \[\s?\+(?<delta>\d+\.\d+)\] | (?<minute>\[{MONTH}\s?\d+\s\d\d:\d\d\])
        | \[\s?[tc]\d+\] | <(?<raw_level>\d)>
        | \bmessage\srepeated\s(?<times>\d{{1,9}})\stimes:\s\[
        | \bkernel: | \bkern\s?:(?<level>\w+)\s?:
        | (?<net_driver>mlx[45]_(?:core|en|ib)):?\s?(?<net_address>{ADDRESS})(?:\s[\w.@-]+(?:\s\(\w+\))?)?:
        | (?<driver>[a-z][\w-]*)\s(?<address>{ADDRESS}):
        | mlx5_core\.sf\s(?<sub_function>mlx5_core\.sf\.\d+)(?:\s[\w.@-]+(?:\s\(\w+\))?)?:
        | \binfiniband\s(?<ib_name>[\w.-]+):
        | \b(?<name>(?:mlx[45]_|mthca)\d+):
        | (?<module>\b(?:mlx[45]_(?:core|en|ib)|ib_mthca|mlx5):\s|<mlx4_ib>)"
    ))
});

/// Such as `node1: `, `[node1] ` or `node1 | `, from pdsh and its kin.
static NODE: LazyLock<Regex> = LazyLock::new(|| {
    super::regex(r"^(?:\[([a-z][\w.-]*)\]:?|([a-z][\w.-]*|[\d.]{7,})\s?[:|])(?:\s[>\s]*|$)")
});

/// A sentence or a row of a dump: the line before it had a terminal's width only by chance.
static FRESH_LINE: LazyLock<Regex> =
    LazyLock::new(|| super::regex(r"^(?:[A-Z][a-z ]|[0-9a-f]{8}(?::| [0-9a-f]{8}))"));

/// The device and driver that a message names before its text.
#[derive(Clone, Debug, Default)]
pub(super) struct Tag {
    pub(super) subject: Subject,
    pub(super) driver: String,
    pub(super) family: Option<Family>,
}

/// How grave the kernel says that a message is.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Level {
    /// `err`, or graver.
    Error,
    Warning,
    /// `notice` or `info`.
    Information,
    Debug,
}

pub(super) struct LogMessage<'a> {
    paragraph: &'a Paragraph,
    pub(super) range: Range<usize>,
    pub(super) tag: &'a Tag,
    pub(super) is_stamped: bool,
    /// Only `/dev/kmsg`, `dmesg -r` and `dmesg -x` show it.
    pub(super) level: Option<Level>,
    seconds: Option<f64>,
    times: u32,
}

impl LogMessage<'_> {
    pub(super) fn text(&self, range: Range<usize>) -> &str {
        &self.paragraph.text[range]
    }

    pub(super) fn lower(&self, range: Range<usize>) -> &str {
        &self.paragraph.lower[range]
    }

    /// Where the line that holds `offset` ends, within this message.
    pub(super) fn end_of_line(&self, offset: usize) -> usize {
        let next = self.paragraph.lines.iter().find(|line| line.offset > offset);
        next.map_or(self.range.end, |line| line.offset.min(self.range.end))
    }

    fn line(&self, offset: usize) -> Option<&MessageLine> {
        self.paragraph.lines.iter().rfind(|line| line.offset <= offset)
    }

    /// How deeply the line that holds `offset` was quoted.
    pub(super) fn depth(&self, offset: usize) -> usize {
        self.line(offset).map_or(0, |line| line.depth)
    }

    pub(super) fn node(&self) -> Node {
        self.paragraph.nodes.current
    }

    pub(super) fn moment(&self) -> Option<Moment> {
        self.paragraph.clock.now().filter(|_| self.is_stamped)
    }

    pub(super) fn position(&self, offset: usize) -> Position {
        let line = self.line(offset).map_or(0, |line| line.number);
        Position { line, seconds: self.seconds, node: self.node(), times: self.times }
    }
}

#[derive(Clone, Copy)]
struct MessageLine {
    offset: usize,
    number: u64,
    depth: usize,
}

/// Lines that may belong together, joined.
#[derive(Default)]
pub(super) struct Paragraph {
    text: String,
    lower: String,
    lines: Vec<MessageLine>,
    /// The time of a stamp that ended the last paragraph, and so belongs to this one.
    stamp: Option<Option<f64>>,
    clock: Clock,
    pub(super) nodes: Nodes,
    /// A prefix has named the node, which outranks the name in a syslog stamp.
    is_prefixed: bool,
    last_width: usize,
    widest: usize,
}

impl Paragraph {
    pub(super) fn is_open(&self) -> bool {
        !self.lines.is_empty()
    }

    /// Takes a line, which is tidy ASCII. One that is not `wanted` can only continue a message.
    pub(super) fn add(
        &mut self,
        number: u64,
        &Tidy { text: ref line, width, depth }: &Tidy,
        wanted: bool,
        each: &mut dyn FnMut(&LogMessage<'_>),
    ) {
        let lower = line.to_ascii_lowercase();
        let (node, skipped) = self.node_prefix(&lower);
        let (line, lower) = (&line[skipped..], &lower[skipped..]);
        let first_start = START.find(lower.as_bytes()).map(|found| found.start());
        // /dev/kmsg follows a record with its properties.
        let is_property = lower.starts_with("subsystem=") || lower.starts_with("device=+");
        if line.is_empty()
            || first_start == Some(0)
            || is_property
            || node.is_some_and(|node| !self.nodes.is_current(node))
        {
            self.flush(each);
        } else if self.lines.len() >= MAX_LINES {
            self.flush_all_but_last(each);
        }
        if line.is_empty() || is_property || (!wanted && !self.is_open()) {
            return;
        }
        if let Some(node) = node {
            self.nodes.enter(node);
        }
        self.is_prefixed = node.is_some() || (self.is_prefixed && self.is_open());
        self.widest = self.widest.max(width);
        let broke_a_word = TERMINAL_WIDTHS.contains(&self.last_width)
            && self.last_width == self.widest
            && !FRESH_LINE.is_match(line.as_bytes());
        if self.is_open() && !(broke_a_word && first_start.is_none()) {
            self.text.push(' ');
            self.lower.push(' ');
        }
        self.lines.push(MessageLine { offset: self.text.len(), number, depth });
        self.text.push_str(line);
        self.lower.push_str(lower);
        self.last_width = width;
    }

    /// The node that the line is from, and the length of the prefix that says so.
    fn node_prefix<'a>(&mut self, lower: &'a str) -> (Option<&'a str>, usize) {
        let starts =
            |text: &str| START.find(text.as_bytes()).is_some_and(|found| found.start() == 0);
        let prefix = NODE.captures(lower.as_bytes()).and_then(|found| {
            let node = &lower[found.get(1).or(found.get(2))?.range()];
            let length = found.get(0)?.end();
            let is_node = self.nodes.is_current(node)
                || ((self.nodes.recognises(node) || starts(&lower[length..])) && !starts(lower));
            if !is_node {
                self.nodes.doubt(node);
            }
            is_node.then_some((Some(node), length))
        });
        prefix.unwrap_or((None, 0))
    }

    /// Keeps an endless reflowed paragraph short, without cutting its last message.
    fn flush_all_but_last(&mut self, each: &mut dyn FnMut(&LogMessage<'_>)) {
        let recent = self.lines[MAX_LINES / 2].offset;
        let Some(cut) = START.find_at(self.lower.as_bytes(), recent).map(|found| found.start())
        else {
            return self.flush(each);
        };
        let (text, lower) = (self.text.split_off(cut), self.lower.split_off(cut));
        let first = self.lines.iter().rposition(|line| line.offset <= cut).unwrap_or(0);
        let lines = self.lines[first..]
            .iter()
            .map(|&line| MessageLine { offset: line.offset.saturating_sub(cut), ..line })
            .collect();
        self.flush(each);
        (self.text, self.lower, self.lines) = (text, lower, lines);
    }

    pub(super) fn flush(&mut self, each: &mut dyn FnMut(&LogMessage<'_>)) {
        let (mut tag, mut seconds, mut is_stamped) =
            (Tag::default(), self.stamp.flatten(), self.stamp.is_some());
        let (mut from, mut times, mut level) = (0, 1, None);
        while from < self.lower.len() {
            let start = Self::next_start(&self.lower, from);
            let span = start.as_ref().and_then(|start| start.get(0)).map(|all| all.range());
            let span = span.unwrap_or(self.lower.len()..self.lower.len());
            let body = &self.lower[from..span.start];
            let range = span.start - body.trim_start().len()..span.start;
            if !range.is_empty() {
                each(&LogMessage {
                    paragraph: self,
                    range,
                    tag: &tag,
                    is_stamped,
                    level,
                    seconds,
                    times,
                });
                (tag, is_stamped, times) = (Tag::default(), false, 1);
                // A module may name itself again, after its function.
                level =
                    level.filter(|_| start.as_ref().is_some_and(|it| it.name("module").is_some()));
            }
            from = span.end;
            let Some(start) = start else { break };
            match self.tag(&start) {
                // Old kernels name a device twice; the first has its address.
                Some(_) if matches!(tag.subject, Subject::Address(_)) => {}
                Some(new) => tag = new,
                None => {
                    (tag, is_stamped) = (Tag::default(), true);
                    seconds = self.seconds(&start).or(seconds);
                    if let Some(stamp) = self.stamp(&start) {
                        self.clock.follow(stamp);
                    }
                    let repeats = self.group(&start, "times").and_then(|times| times.parse().ok());
                    times = repeats.unwrap_or(times).max(1);
                    level = self.level(&start).or(level);
                    let host = ["host", "uptime_host", "epoch_host"]
                        .into_iter()
                        .find_map(|name| Some(&self.lower[start.name(name)?.range()]));
                    // Any machine is localhost until it has learnt its name, and "Booting kernel:"
                    // begins a message.
                    let is_name =
                        |host: &&str| !host.starts_with("localhost") && *host != "booting";
                    if let Some(host) = host.filter(|host| !self.is_prefixed && is_name(host)) {
                        self.nodes.enter(host);
                    }
                }
            }
        }
        self.stamp = is_stamped.then_some(seconds);
        self.text.clear();
        self.lower.clear();
        self.lines.clear();
    }

    /// The next stamp or tag. In an application's sentence an RDMA name is none, as in
    /// "on mlx5_0:1/IB" or "md[5]=mlx5_0: ...".
    fn next_start(lower: &str, mut from: usize) -> Option<Captures<'_>> {
        loop {
            let start = START.captures_at(lower.as_bytes(), from)?;
            let span = start.get_match().range();
            let (before, after) = (&lower[..span.start], &lower[span.end..]);
            let is_mention = start.name("name").is_some()
                && (after.starts_with(|c: char| c.is_ascii_digit())
                    || ["=", " on ", " for "].iter().any(|word| before.ends_with(word)));
            if !is_mention {
                return Some(start);
            }
            from = span.end;
        }
    }

    fn group(&self, start: &Captures<'_>, name: &str) -> Option<&str> {
        start.name(name).map(|found| &self.lower[found.range()])
    }

    fn tag(&self, start: &Captures<'_>) -> Option<Tag> {
        let group = |name| self.group(start, name);
        let (driver, subject) = if let Some(address) = group("net_address").or(group("address")) {
            let subject = address.parse().map(Subject::Address).unwrap_or_default();
            (group("net_driver").or(group("driver"))?, subject)
        } else if let Some(name) = group("sub_function").or(group("ib_name")).or(group("name")) {
            (name, Subject::Name(name.to_owned()))
        } else {
            // The subject of a patch reads "net/mlx5: ...".
            if self.lower[..start.name("module")?.start()].ends_with('/') {
                return Some(Tag::default());
            }
            (group("module")?.trim_matches([':', ' ', '<', '>']), Subject::Unnamed)
        };
        Some(Tag { subject, driver: driver.to_owned(), family: family_of(driver) })
    }

    fn level(&self, start: &Captures<'_>) -> Option<Level> {
        let group = |name| self.group(start, name);
        // A higher number has another facility than the kernel's.
        match group("priority").or_else(|| group("raw_level")).or_else(|| group("level"))? {
            "0" | "1" | "2" | "3" | "emerg" | "alert" | "crit" | "err" => Some(Level::Error),
            "4" | "warn" => Some(Level::Warning),
            "5" | "6" | "notice" | "info" => Some(Level::Information),
            "7" | "debug" => Some(Level::Debug),
            _ => None,
        }
    }

    fn stamp(&self, start: &Captures<'_>) -> Option<Stamp> {
        let group = |name| self.group(start, name);
        let seconds = |name| Duration::try_from_secs_f64(group(name)?.parse().ok()?).ok();
        let uptime = || Some(Duration::from_micros(group("micros")?.parse().ok()?));
        (seconds("uptime").or_else(uptime).map(Stamp::Uptime))
            .or_else(|| seconds("delta").map(Stamp::Delta))
            .or_else(|| group("minute").map(|_| Stamp::NewMinute))
            .or_else(|| group("clock").or_else(|| group("epoch")).map(|_| Stamp::WallClock))
    }

    fn seconds(&self, start: &Captures<'_>) -> Option<f64> {
        let number = |name| self.group(start, name)?.parse::<f64>().ok();
        let by_the_clock = || {
            let parts =
                self.group(start, "clock")?.split(':').filter_map(|part| part.parse::<f64>().ok());
            let day = number("day").or(number("iso_day"))?;
            Some(day * 86_400.0 + parts.fold(0.0, |total, part| total * 60.0 + part))
        };
        number("uptime")
            .or(number("micros").map(|micros| micros / 1e6))
            .or_else(|| number("epoch"))
            .or_else(by_the_clock)
    }
}

/// The family that a driver, a module or an RDMA device's name belongs to.
pub(crate) fn family_of(name: &str) -> Option<Family> {
    let name = name.strip_prefix("ib_").unwrap_or(name);
    Family::ALL.into_iter().find(|family| name.starts_with(family.name()))
}
