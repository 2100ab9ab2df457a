//! The messages that hcadiag knows, as patterns over lower-case text.
//!
//! In a pattern a space is optional, since wrapping loses some, and `=` stands for any run of equals
//! signs and spaces. An apostrophe may have become a typographic one, which reads as a space.
//! `{x}` captures a hexadecimal number, `{d}` a decimal one and `{a}` a PCI address.
//! A group named `device`, `requester`, `stream`, `domain` or `name` says which device the message
//! is about.

mod mlx5;
mod older;
mod platform;
mod tone;

use std::ops::Range;
use std::sync::{LazyLock, OnceLock};

use hw_defs::adapters::Family;
use regex::bytes::{Captures, Regex, RegexSet, RegexSetBuilder};

use super::event::{LogEvent, Subject};
use super::message::{ADDRESS, LogMessage, family_of};
use crate::base::Errno;
use crate::observation::{Command, FailedStep};

/// A quoted message is cut to this length.
const MAX_QUOTE_BYTES: usize = 200;

/// Which messages a format applies to.
#[derive(Clone, Copy, PartialEq)]
enum Scope {
    /// Those of a device of this family.
    Of(Family),
    /// Those of mthca and mlx4.
    Older,
    /// Those of any adapter.
    Adapter,
    /// Any: only this family says such a thing.
    Implies(Family),
    Any,
}

type LogFormat = (Scope, &'static str, fn(&Hit<'_>) -> Option<LogEvent>);

/// Tried in this order.
const TABLES: [&[LogFormat]; 4] = [platform::FORMATS, mlx5::FORMATS, older::FORMATS, LAST_RESORT];

const LAST_RESORT: &[LogFormat] = &[
    (Scope::Adapter, HARMLESS, |_| Some(LogEvent::Routine)),
    (Scope::Adapter, ROUTINE, |hit| (!hit.reports_failure).then_some(LogEvent::Routine)),
    (Scope::Adapter, r"^.{0,120}?[,.] aborting\b(?: \({d}\))?", |hit| {
        hit.fatal_step(None, hit.errno(1))
    }),
];

/// What reads like a failure, or is logged as an error, and is none.
const HARMLESS: &str = "^(?:module verification failed|can't disable aspm|invalid vpd tag 0x00|.{0,50}deferring probe\
    |(?:start|end) $|(?:suspend|resume) was called|device was reset succ|vf reset is not needed\
    |memory key throughput|recoverable error events support)";

/// What the drivers, and the PCI core in their name, say when all is well.
const ROUTINE: &str = "^(?:enabling device|pci int|setting latency|irq \\d+ for|adding to iommu|removing from iommu\
    |loading out-of-tree|missing \\w+ capability|ptm is|rate limit|e-switch|mlx5e|flow counters|firmware diagnostics|supported tc|lag |lag:|shared_fdb|modify lag\
    |shutdown was|mlx[45]_shutdown|using \\d+|using (?:64|iommu)|dmfs|pcie link|pcie slot|pcie bw|bar \\d|rom |vf |vf\\(|reg 0x|pme#\
    |supports d|max |reserved |base mm|blueflame|local ca|flags|dev_cap|num sys|fw (?:size|supports)|clear int|mapped \
    |unmapping|hca (?:context|memory|-attached|core)|no hca-attached|allocated eq|(?:setting|clearing) mask\
    |steering|running in|enabling sr-iov|disabling sr-iov|detected virtual|sending (?:reset|vhcr)|received reset|mellanox\
    |internal clock|communication vector|port change|old device|consider upgrading|64b eqes|timestamping|hca minimum\
    |unknown pf context|counter index|mlx4_ib_add|multi-function|initializing|activating port|registered phc|udp rss\
    |(?:[\\w.-]+: )?(?:port \\d+: )?(?:using|initializing port|frag:|steering mode|close port|removed phc)\
    |start|end|nic mode|crdump|fwtracer|fw tracer|query issi|log_max_qp|interface is|health recovery succeeded\
    |reset succeeded|vf reset|pci sync fw|sync reset|wait vital|live patch|if you have problems\
    |trying again|dropping c-tag|disabling (?:rx|lro|hw)|s-tagged|recovered \\d+ eqes on cmd_eq|done with all\
    |\\(?\\d[\\d.]* (?:gb/s|kb of)|vfio_ecap|vfio_cap|vgaarb|masking broken|resetting|reset done\
    |enabling extended tags|(?:entered|left) (?:promiscuous|allmulticast) mode|mlx5_pci_resume\
    |disabling aspm|uar_page_shift|effective reserved|tunneling offload|bus: \\d|(?:rc|uc|ud|xrc) transport|ipoib checksum\
    |[pq]_key violation counter|(?:[\\w-]+\\s){1,4}support\\b)";

static FORMATS: LazyLock<Vec<(&LogFormat, OnceLock<Regex>)>> = LazyLock::new(|| {
    TABLES.into_iter().flatten().map(|format| (format, OnceLock::new())).collect()
});

static ANY_FORMAT: LazyLock<RegexSet> = LazyLock::new(|| {
    let patterns = FORMATS.iter().map(|(format, _)| expand(format.1));
    RegexSetBuilder::new(patterns).unicode(false).build().expect("a test compiles every pattern")
});

/// `function:line:(pid N):`, with which mlx5 starts most lines.
static ORIGIN: LazyLock<Regex> =
    LazyLock::new(|| super::regex(r"^[\w.:\s]{1,100}?:\s?\d+:\s?\(pid\s?\d+\):\s?"));

fn expand(pattern: &str) -> String {
    pattern
        .replace('=', r"[\s=]*")
        .replace(' ', r"\s?")
        .replace('\'', r"['\s]")
        .replace("{x}", "(?:0x)?([0-9a-f]+)")
        .replace("{d}", r"(-?\d+)")
        .replace("{a}", ADDRESS)
}

/// A message, or one line of it, as understood.
pub(super) struct Parsed {
    pub(super) event: LogEvent,
    pub(super) subject: Option<Subject>,
    pub(super) family: Option<Family>,
    /// What was read of the message.
    pub(super) range: Range<usize>,
    pub(super) quote: String,
}

/// Reads the message from `from` on. Only its start is the tag's; `family` is that of its device.
pub(super) fn read(
    message: &LogMessage<'_>,
    from: usize,
    family: Option<Family>,
) -> Option<Parsed> {
    let origin = ORIGIN.find(message.lower(from..message.range.end).as_bytes());
    let start = from + origin.map_or(0, |origin| origin.end());
    // Only mlx5 writes that way, and its RDMA devices may have any name.
    let family = family.or(origin.map(|_| Family::Mlx5).filter(|_| from == message.range.start));
    let own_end = end_of_own_words(message, start);
    let own_words = message.lower(start..own_end);
    let level = message.level.filter(|_| from == message.range.start);
    let reports_failure = tone::reports_failure(own_words, level);
    let rest = message.lower(start..message.range.end).as_bytes();

    let mut best: Option<(usize, Parsed)> = None;
    for index in ANY_FORMAT.matches(rest) {
        let (&(scope, pattern, handler), compiled) = (FORMATS[index].0, &FORMATS[index].1);
        let Some(family) = scope.admit(family) else { continue };
        let Some(groups) = compiled.get_or_init(|| super::regex(&expand(pattern))).captures(rest)
        else {
            continue;
        };
        let span = groups.get_match().range();
        let line_end = message.end_of_line(start + span.start);
        if best.as_ref().is_some_and(|(earliest, _)| *earliest <= line_end) {
            continue;
        }
        // A match on a later line is another message's, unless the lines before it are this one's.
        let is_own = start + span.start < own_end;
        if !is_own && matches!(scope, Scope::Any | Scope::Implies(_)) {
            continue;
        }
        let end = message.end_of_line((start + span.end).saturating_sub(1)).max(start);
        let hit = Hit { message, start, end, groups, family, reports_failure };
        if let Some(event) = handler(&hit) {
            // A crash's heading may go on to name the module.
            let end = if matches!(event, LogEvent::Crash(_)) { start + span.end } else { end };
            let subject = hit.subject();
            let named = hit.groups.name("name").and_then(|name| family_of(hit.lower(name.range())));
            let reading = Parsed {
                event,
                subject,
                family: family.or(named),
                range: from..end,
                quote: hit.quote(),
            };
            best = Some((line_end, reading));
        }
    }
    best.map(|(_, reading)| reading).or_else(|| {
        let family = family?;
        let failure = reports_failure || tone::complains(own_words, level);
        Some(Parsed {
            event: LogEvent::Unrecognised { failure },
            subject: None,
            family: Some(family),
            range: from..own_end,
            quote: cut(message.text(start..own_end)),
        })
    })
}

/// Where a message surely ends: in a log with stamps, a line without one continues it, unless it
/// is quoted differently, begins like a sentence or is one of journalctl's own.
fn end_of_own_words(message: &LogMessage<'_>, start: usize) -> usize {
    let mut end = message.end_of_line(start);
    while message.is_stamped
        && end < message.range.end
        && message.depth(end) == message.depth(start)
    {
        match message.text(end..message.range.end).as_bytes() {
            [b'A'..=b'Z', b'a'..=b'z' | b' ' | b'\'', ..] | [b'-', b'-', b' ', ..] => break,
            _ => end = message.end_of_line(end),
        }
    }
    end
}

fn cut(text: &str) -> String {
    match text.trim() {
        long if long.len() > MAX_QUOTE_BYTES => format!("{}...", &long[..MAX_QUOTE_BYTES]),
        short => short.to_owned(),
    }
}

impl Scope {
    /// If the format applies to a device of this family, the family that the message then has.
    fn admit(self, family: Option<Family>) -> Option<Option<Family>> {
        let applies = match self {
            Self::Of(own) => family == Some(own),
            Self::Older => matches!(family, Some(Family::Mthca | Family::Mlx4)),
            Self::Adapter => family.is_some(),
            Self::Implies(own) => return Some(family.or(Some(own))),
            Self::Any => true,
        };
        applies.then_some(family)
    }
}

/// A pattern's match.
struct Hit<'a> {
    message: &'a LogMessage<'a>,
    start: usize,
    end: usize,
    groups: Captures<'a>,
    family: Option<Family>,
    reports_failure: bool,
}

impl Hit<'_> {
    fn lower(&self, range: Range<usize>) -> &str {
        self.message.lower(self.start + range.start..self.start + range.end)
    }

    /// A group, in lower case.
    fn word(&self, group: usize) -> Option<&str> {
        Some(self.lower(self.groups.get(group)?.range()))
    }

    /// A group, as the log has it.
    fn text(&self, group: usize) -> Option<&str> {
        let range = self.groups.get(group)?.range();
        Some(self.message.text(self.start + range.start..self.start + range.end).trim())
    }

    fn has(&self, group: usize) -> bool {
        self.groups.get(group).is_some()
    }

    fn hex<T: TryFrom<u64>>(&self, group: usize) -> Option<T> {
        u64::from_str_radix(self.word(group)?, 16).ok()?.try_into().ok()
    }

    fn number<T: std::str::FromStr>(&self, group: usize) -> Option<T> {
        self.word(group)?.parse().ok()
    }

    fn errno(&self, group: usize) -> Option<Errno> {
        self.number(group).filter(|&number| number < 0).map(Errno)
    }

    fn opcode(&self, group: usize) -> Option<Command> {
        Some(Command { family: self.family?, opcode: self.hex(group)? })
    }

    fn command(&self, name: &str) -> Option<Command> {
        Command::parse(self.family?, name).filter(|command| command.name().is_some())
    }

    fn driver(&self) -> &str {
        &self.message.tag.driver
    }

    fn quote(&self) -> String {
        cut(self.message.text(self.start..self.end))
    }

    fn subject(&self) -> Option<Subject> {
        let group = |name| self.groups.name(name).map(|group| self.lower(group.range()));
        // Linux 5.14 writes a requester as 0x04:0x00.0.
        let address = |name| group(name)?.replace("0x", "").parse().ok();
        let hex = |name| u32::from_str_radix(group(name)?, 16).ok();
        (address("device").map(Subject::Address))
            .or(address("requester").map(Subject::Requester))
            .or(group("name").map(|name| Subject::Name(name.to_owned())))
            .or(hex("domain").map(Subject::Domain))
            .or(hex("stream").map(|id| Subject::requester(id.into())))
    }

    /// A failed step, in the words that matched.
    fn step(&self, command: Option<Command>, errno: Option<Errno>) -> Option<LogEvent> {
        Some(LogEvent::Step(FailedStep {
            text: cut(self.text(0)?),
            command,
            errno,
            ..FailedStep::default()
        }))
    }

    fn fatal_step(&self, command: Option<Command>, errno: Option<Errno>) -> Option<LogEvent> {
        Some(LogEvent::Step(FailedStep {
            text: cut(self.text(0)?),
            command,
            errno,
            fatal: true,
            sibling: None,
        }))
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn every_pattern_compiles() {
        assert_eq!(super::ANY_FORMAT.len(), super::FORMATS.len());
    }
}
