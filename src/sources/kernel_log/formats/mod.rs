//! The messages that hcadiag knows, as patterns over lower-case text.
//!
//! In a pattern a space is optional, since wrapping loses some, and `=` stands for any run of equals
//! signs and spaces. An apostrophe may have become a typographic one, which reads as a space.
//! `{x}` captures a hexadecimal number, `{d}` a decimal one and `{a}` a PCI address.
//! A group named `device`, `requester`, `stream`, `domain` or `name` says which device the message
//! is about.

mod applications;
mod exits;
mod iommu;
mod mlx5;
mod older;
mod platform;
mod routine;
mod tone;

use std::ops::Range;
use std::sync::{LazyLock, OnceLock};

use hw_defs::adapters::Family;
use regex::bytes::{Captures, Regex, RegexSet, RegexSetBuilder};

use super::event::{LogEvent, Subject, Tone};
use super::message::{ADDRESS, Level, LogMessage, family_of};
use super::sieve;
use crate::base::Errno;
use crate::observation::{Command, FailedStep, Stage};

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

const LAST_RESORT: &[LogFormat] =
    &[(Scope::Adapter, r"^.{0,120}?[,.] aborting\b(?: \({d}\))?", |hit| {
        hit.fatal_step(None, hit.errno(1))
    })];

/// Formats that are tried together, in their order. Each is compiled when it is first needed.
struct Table {
    formats: Vec<(&'static LogFormat, OnceLock<Regex>)>,
    any: RegexSet,
}

impl Table {
    fn of(lists: &[&'static [LogFormat]], keep: impl Fn(Scope) -> bool) -> Self {
        let formats = lists.iter().copied().flatten().filter(|format| keep(format.0));
        let formats = Vec::from_iter(formats.map(|format| (format, OnceLock::new())));
        let patterns = formats.iter().map(|(format, _)| expand(format.1));
        let any = RegexSetBuilder::new(patterns).unicode(false).build();
        Self { formats, any: any.expect("a test compiles every pattern") }
    }

    /// What the kernel may say of a device of this family, or of no known adapter.
    fn of_kernel(family: Option<Family>) -> &'static Self {
        const LISTS: [&[LogFormat]; 6] = [
            iommu::FORMATS,
            platform::FORMATS,
            exits::FORMATS,
            mlx5::FORMATS,
            older::FORMATS,
            LAST_RESORT,
        ];
        static TABLES: [OnceLock<Table>; Family::ALL.len() + 1] = [const { OnceLock::new() }; _];
        let index = family.map_or(Family::ALL.len(), |family| family as usize);
        TABLES[index].get_or_init(|| Self::of(&LISTS, |scope| scope.admit(family).is_some()))
    }

    fn of_applications() -> &'static Self {
        static TABLE: OnceLock<Table> = OnceLock::new();
        TABLE.get_or_init(|| Self::of(&[applications::FORMATS], |_| true))
    }
}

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

/// A message's text from some point on.
struct Text<'a> {
    message: &'a LogMessage<'a>,
    from: usize,
    /// Where its words begin after the driver's `function:line`, and where they surely end.
    start: usize,
    own_end: usize,
    family: Option<Family>,
    level: Option<Level>,
}

/// Reads the message from `from` on. Only its start is the tag's; `family` is that of its device.
pub(super) fn read(
    message: &LogMessage<'_>,
    from: usize,
    family: Option<Family>,
) -> Option<Parsed> {
    let origin = ORIGIN.find(message.lower(from..message.range.end).as_bytes());
    let start = from + origin.map_or(0, |origin| origin.end());
    let is_first = from == message.range.start;
    // Only mlx5 writes that way, and its RDMA devices may have any name.
    let family = family.or(origin.map(|_| Family::Mlx5).filter(|_| is_first));
    let (own_end, level) = (end_of_own_words(message, start), message.level.filter(|_| is_first));
    let text = Text { message, from, start, own_end, family, level };

    let first_line_end = message.end_of_line(start);
    let of_application = (family.is_none()
        && sieve::may_be_applications(message.lower(start..message.range.end)))
    .then(|| text.best_match(Table::of_applications()))
    .flatten();
    let best = match of_application {
        Some((line_end, mut parsed)) => {
            applications::name_device(&mut parsed, &text);
            Some((line_end, parsed))
        }
        None => text.best_match(Table::of_kernel(family)),
    };
    match best {
        Some((line_end, parsed)) if line_end <= first_line_end => Some(text.weighed(parsed)),
        best => {
            text.routine().or(best.map(|it| text.weighed(it.1))).or_else(|| text.unrecognised())
        }
    }
}

impl Text<'_> {
    /// The first format that matches on the earliest line, and where that line ends.
    fn best_match(&self, table: &Table) -> Option<(usize, Parsed)> {
        let (message, start) = (self.message, self.start);
        let rest = message.lower(start..message.range.end).as_bytes();
        let mut best: Option<(usize, Parsed)> = None;
        for index in table.any.matches(rest) {
            let (&(scope, pattern, handler), compiled) =
                (table.formats[index].0, &table.formats[index].1);
            let Some(family) = scope.admit(self.family) else { continue };
            let regex = compiled.get_or_init(|| super::regex(&expand(pattern)));
            let Some(groups) = regex.captures(rest) else { continue };
            let span = groups.get_match().range();
            let line_end = message.end_of_line(start + span.start);
            if best.as_ref().is_some_and(|(earliest, _)| *earliest <= line_end) {
                continue;
            }
            // A match on a later line is another message's, unless the lines before it are this one's.
            let is_own = start + span.start < self.own_end;
            if !is_own && matches!(scope, Scope::Any | Scope::Implies(_)) {
                continue;
            }
            let end = message.end_of_line((start + span.end).saturating_sub(1)).max(start);
            let hit = Hit { message, start, end, own_end: self.own_end.max(end), groups, family };
            let Some(event) = handler(&hit) else { continue };
            // A crash's heading may go on to name the module.
            let is_heading = matches!(event, LogEvent::Crash(_) | LogEvent::Panic);
            let named = hit.groups.name("name").and_then(|name| family_of(hit.lower(name.range())));
            let parsed = Parsed {
                event,
                subject: hit.subject(),
                family: family.or(named),
                range: self.from..if is_heading { start + span.end } else { end },
                quote: hit.quote(),
            };
            best = Some((line_end, parsed));
        }
        best
    }

    /// A driver logs at the debug level the failures that it expects. mthca logs no other way
    /// what firmware answered, and mlx5 leaves the level of a health report to firmware.
    fn weighed(&self, mut parsed: Parsed) -> Parsed {
        let is_kept = match parsed.event {
            LogEvent::Seen(..) => self.family == Some(Family::Mthca),
            LogEvent::Health(_) => true,
            _ => !parsed.event.is_trouble(),
        };
        match (self.level.filter(|_| self.message.tag.family.is_some()), &parsed.event) {
            (Some(Level::Debug), _) if !is_kept => parsed.event = LogEvent::Routine,
            (Some(Level::Information), LogEvent::Step(step)) if !step.fatal => {
                parsed.event = LogEvent::Unrecognised(Tone::Minor);
            }
            _ => {}
        }
        parsed
    }

    fn own(&self, event: LogEvent, end: usize) -> Option<Parsed> {
        let quote = cut(self.message.text(self.start..end));
        Some(Parsed {
            event,
            subject: None,
            family: Some(self.family?),
            range: self.from..end,
            quote,
        })
    }

    fn routine(&self) -> Option<Parsed> {
        /// Without stamps, only a match shows that a message was wrapped.
        const MAX_LINES: usize = 3;
        self.family?;
        let message = self.message;
        let next = |&end: &usize| (end < message.range.end).then(|| message.end_of_line(end));
        let ends = std::iter::successors(Some(message.end_of_line(self.start)), next);
        let known = ends.take(MAX_LINES).filter_map(|end| {
            Some((routine::read(message.lower(self.start..end).trim(), self.level)?, end))
        });
        known.last().and_then(|(event, end)| self.own(event, end))
    }

    fn unrecognised(&self) -> Option<Parsed> {
        self.family?;
        let tone = tone::of(self.message.lower(self.start..self.own_end), self.level);
        self.own(LogEvent::Unrecognised(tone), self.own_end)
    }
}

/// The last negative number in a message, which is how the drivers print an errno.
pub(super) fn last_errno(text: &str) -> Option<Errno> {
    let words = text.rsplit([' ', '(', ')', '=', ':', ',', '.', '[', ']']);
    let mut errnos =
        words.filter_map(|word| word.parse().ok()).filter(|&number| number < 0).map(Errno);
    errnos.find(|errno| errno.name().is_some())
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
    /// The end of the line in which the match ends, and that of the message if it surely goes on.
    end: usize,
    own_end: usize,
    groups: Captures<'a>,
    family: Option<Family>,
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

    /// The whole message, in lower case.
    fn words(&self) -> &str {
        self.message.lower(self.start..self.own_end)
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
    fn failed_step(
        &self,
        command: Option<Command>,
        errno: Option<Errno>,
        fatal: bool,
    ) -> Option<LogEvent> {
        let (text, errno) = (cut(self.text(0)?), errno.or_else(|| last_errno(self.words())));
        Some(LogEvent::Step(FailedStep { text, command, errno, fatal, ..FailedStep::default() }))
    }

    fn step(&self, command: Option<Command>, errno: Option<Errno>) -> Option<LogEvent> {
        self.failed_step(command, errno, false)
    }

    fn fatal_step(&self, command: Option<Command>, errno: Option<Errno>) -> Option<LogEvent> {
        self.failed_step(command, errno, true)
    }

    /// A failure at a known stage, in the whole of its words and with any errno among them.
    fn exit(&self, stage: Stage, fatal: bool) -> Option<LogEvent> {
        let (text, errno) = (self.quote(), last_errno(self.words()));
        Some(LogEvent::Step(FailedStep {
            text,
            stage: Some(stage),
            errno,
            fatal,
            ..FailedStep::default()
        }))
    }
}

#[cfg(test)]
mod tests {
    use super::{Family, Table};

    #[test]
    fn every_pattern_compiles() {
        let kernel = Family::ALL.map(Some).into_iter().chain([None]).map(Table::of_kernel);
        for table in kernel.chain([Table::of_applications()]) {
            assert_eq!(table.any.len(), table.formats.len());
        }
    }
}
