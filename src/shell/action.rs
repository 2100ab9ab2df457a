//! A statement, checked and encoded, with no card at hand.

use std::ops::Range;
use std::time::Duration;

use hw_defs::adapters::{Family, Product};

use super::answer::{Fields, fields, reply_fields};
use super::help::{self, STATEMENTS};
use super::syntax::Statement;
use super::variables::{Buffer, Variables};
use crate::base::{nearest, units};
use crate::card::experiment::find_step;
use crate::card::{Effect, Space};
use crate::driver::{self, CapRequest, PagePolicy};
use crate::message::{self, Draft, RawCommand, Value};
use crate::observation::Command;
use crate::results::ShellAnswer;

/// The most that `read` or `peek` shows at once.
const MAX_SHOWN_BYTES: u64 = 4096;
const USUAL_READ_BYTES: u64 = 64;

pub(super) enum Action {
    /// Until so many steps have passed.
    Up(usize),
    Down,
    Cap(Vec<CapRequest>),
    Pages(Option<PagePolicy>),
    Send {
        raw: RawCommand,
        repeat: Option<u64>,
    },
    Dma(usize),
    Read(Buffer, Range<usize>),
    Write {
        buffer: Buffer,
        offset: usize,
        bytes: Vec<u8>,
        stride: usize,
    },
    Peek(Space, Range<u64>),
    Poke(Space, u64, u32),
    Irq(u32),
    Arm {
        eqn: u8,
        cons_index: u32,
    },
    Events,
    Health,
    ShowIcm,
    MapIcm {
        table: String,
        index: Option<u32>,
    },
    Sleep(Duration),
    Help(Vec<String>),
    Quit,
}

/// All that a statement's meaning depends on.
pub(super) struct Scope<'a> {
    pub(super) product: &'a Product,
    pub(super) is_forced: bool,
    /// How many steps of bring-up have passed since the last reset.
    pub(super) steps_passed: usize,
    pub(super) variables: &'a Variables,
}

impl Scope<'_> {
    pub(super) fn resolve(&self, statement: &Statement<'_>) -> Result<Action, String> {
        let Statement { head, words, pairs, repeat, .. } = statement;
        let word = head.to_ascii_lowercase();
        let Some(usage) = help::usage(if word == "exit" { "quit" } else { &word }) else {
            return self.send(self.draft(head, words)?, statement);
        };
        let wrong = || format!("write {usage}");
        let action = match (word.as_str(), &words[..], &pairs[..]) {
            ("reg", [name], _) => return self.send(self.register(name)?, statement),
            _ if repeat.is_some() => return Err("only a command can be repeated".to_owned()),
            ("up", [] | [_], []) => self.up(words.first().copied())?,
            ("down", [], []) => Action::Down,
            ("cap", [], [_, ..]) => self.cap(pairs)?,
            ("pages", _, []) => self.on_mlx5(&word).and(pages(words).ok_or_else(wrong)?)?,
            ("dma", [size], []) if statement.variable.is_some() => {
                Action::Dma(self.dma_bytes(size)?)
            }
            ("dma", [_], []) => {
                return Err("keep the buffer in a variable, as in `buf = dma 4K`".to_owned());
            }
            ("read", [buffer, place @ ..], []) if place.len() <= 2 => self.read(buffer, place)?,
            ("write", [buffer, offset, hex @ ..], [] | [_]) if !hex.is_empty() => {
                self.write(buffer, offset, hex, pairs)?
            }
            ("peek", [space, offset, bytes @ ..], []) if bytes.len() <= 1 => {
                Action::Peek(self::space(space)?, self.span(offset, bytes.first().unwrap_or(&"4"))?)
            }
            ("poke", [space, offset, value], []) if self.is_forced => Action::Poke(
                self::space(space)?,
                self.variables.number(offset)?,
                self.within(value)?,
            ),
            ("poke", [_, _, _], []) => {
                return Err(
                    "a poke can change anything on the card; add --force to allow it".to_owned()
                );
            }
            ("irq", [vector], []) => self.after(None).and(self.within(vector).map(Action::Irq))?,
            ("arm", [eqn, index @ ..], []) if index.len() <= 1 => {
                self.on_mlx5(&word)?;
                Action::Arm {
                    eqn: self.within(eqn)?,
                    cons_index: self.within(index.first().unwrap_or(&"0"))?,
                }
            }
            ("events", [], []) => Action::Events,
            ("health", [], []) => self.after_first_step().map(|()| Action::Health)?,
            ("icm", [], []) => Action::ShowIcm,
            ("icm", [table, index @ ..], []) if index.len() <= 1 => {
                self.map_icm(table, index.first().copied())?
            }
            ("sleep", [time], []) => Action::Sleep(units::parse_duration(time)?),
            ("help", [], []) => Action::Help(help::statements()),
            ("help", [name, register @ ..], _) if register.len() <= 1 => {
                self.help(name, register, pairs)?
            }
            ("quit" | "exit", [], []) => Action::Quit,
            _ => return Err(wrong()),
        };
        Ok(action)
    }

    fn draft(&self, head: &str, words: &[&str]) -> Result<Draft, String> {
        let family = self.product.family;
        let command = message::parse_command(family, head).map_err(|why| {
            let names = STATEMENTS.iter().map(|(word, ..)| *word);
            let typed = head.to_ascii_lowercase();
            match nearest(&typed, names)
                .filter(|near| typed.len() < 16 && strsim::damerau_levenshtein(near, &typed) < 2)
            {
                Some(near) => {
                    format!("{head:?} is no statement or {family} command; the nearest is {near}")
                }
                None => why,
            }
        })?;
        match words.first() {
            Some(word) => {
                Err(format!("{word:?} is not FIELD=VALUE; `help {command}` lists the fields"))
            }
            None => Ok(Draft::new(command)),
        }
    }

    fn register(&self, name: &str) -> Result<Draft, String> {
        self.on_mlx5("reg")?;
        let mut draft = self.draft("ACCESS_REG", &[])?;
        draft.set_register(self.variables.value(name)?).map(|()| draft)
    }

    fn with_fields(&self, mut draft: Draft, pairs: &[(&str, &str)]) -> Result<Draft, String> {
        let given = pairs.iter().map(|&(name, value)| Ok((name, self.variables.value(value)?)));
        draft.set_fields(&given.collect::<Result<Vec<_>, String>>()?).map(|()| draft)
    }

    fn send(&self, draft: Draft, statement: &Statement<'_>) -> Result<Action, String> {
        let (command, raw) = (draft.command, self.with_fields(draft, &statement.pairs)?.finish()?);
        Effect::of(command.family, &raw).allow(command, self.is_forced)?;
        let repeat = statement.repeat.map(|count| self.variables.value(count)).transpose()?;
        let repeat = repeat.map(|count| match count {
            Value::Typed(text) => units::parse_count(text).map_err(|why| format!("repeat: {why}")),
            Value::Number(count) => Ok(count.max(1)),
        });
        let repeat = repeat.transpose()?;
        match command.family {
            Family::Mlx5 => self.after(Some("command-queue")),
            Family::Mthca | Family::Mlx4 => self.after_first_step(),
        }?;
        Ok(Action::Send { raw, repeat })
    }

    fn help(
        &self,
        name: &str,
        register: &[&str],
        pairs: &[(&str, &str)],
    ) -> Result<Action, String> {
        let draft = match (help::usage(name), register) {
            (_, [register]) if name.eq_ignore_ascii_case("reg") => self.register(register)?,
            (Some(usage), []) => {
                return Ok(Action::Help(
                    help::statements().into_iter().filter(|it| it.starts_with(&usage)).collect(),
                ));
            }
            _ => self.draft(name, register)?,
        };
        help::command(self.with_fields(draft, pairs)?).map(Action::Help)
    }

    fn up(&self, step: Option<&str>) -> Result<Action, String> {
        let steps = driver::steps(self.product);
        let step = step
            .map(|name| find_step(name, steps))
            .transpose()
            .map_err(|objection| objection.reason)?;
        match (self.steps_through(step), step) {
            (count, Some(step)) if count < self.steps_passed => {
                Err(format!("the card is past {step}; `down` starts again from reset"))
            }
            (count, _) => Ok(Action::Up(count)),
        }
    }

    fn cap(&self, pairs: &[(&str, &str)]) -> Result<Action, String> {
        self.on_mlx5("cap")?;
        let request = |&(name, value): &(&str, &str)| {
            let request = CapRequest::new(name, self.variables.value(value)?.number()?)?;
            if self.is_forced { Ok(request) } else { request.suits_the_driver().map(|()| request) }
        };
        let requests = pairs.iter().map(request).collect::<Result<_, _>>()?;
        match self.after(Some("set-hca-cap")) {
            Ok(()) => Err("`cap` takes effect in the step set-hca-cap, which has run; `down` starts again from reset".to_owned()),
            Err(_) => Ok(Action::Cap(requests)),
        }
    }

    fn dma_bytes(&self, size: &str) -> Result<usize, String> {
        match self.variables.number(size)? {
            0 => Err("a buffer has at least 1 byte".to_owned()),
            bytes => Ok(units::to_usize(bytes)),
        }
    }

    fn read(&self, buffer: &str, place: &[&str]) -> Result<Action, String> {
        let (buffer, offset) = (self.variables.buffer(buffer)?, place.first().unwrap_or(&"0"));
        let left = (buffer.bytes as u64).saturating_sub(self.variables.number(offset)?);
        let usual = left.clamp(1, USUAL_READ_BYTES).to_string();
        let span = self.span(offset, place.get(1).unwrap_or(&usual.as_str()))?;
        let span = within_buffer(&buffer, span.start, units::to_usize(span.end - span.start))?;
        Ok(Action::Read(buffer, span))
    }

    fn write(
        &self,
        buffer: &str,
        offset: &str,
        hex: &[&str],
        pairs: &[(&str, &str)],
    ) -> Result<Action, String> {
        let buffer = self.variables.buffer(buffer)?;
        let bytes = match hex {
            [word] => self.variables.value(word)?.bytes()?,
            words => message::parse_hex(&words.join(" "))?,
        };
        let offset = within_buffer(&buffer, self.variables.number(offset)?, bytes.len())?.start;
        let stride = match pairs {
            [] => buffer.bytes,
            [(name, stride)] if name.eq_ignore_ascii_case("every") => {
                units::to_usize(self.variables.number(stride)?)
            }
            _ => return Err("`write` takes no other NAME=VALUE than every=STRIDE".to_owned()),
        };
        match bytes.len() {
            0 => Err("give the bytes in hex, such as 01ff".to_owned()),
            length if length > stride => {
                Err(format!("every={stride} is less than the {length} bytes"))
            }
            _ => Ok(Action::Write { buffer, offset, bytes, stride }),
        }
    }

    fn map_icm(&self, table: &str, index: Option<&str>) -> Result<Action, String> {
        if self.product.family == Family::Mlx5 {
            return Err(
                "mlx5 firmware keeps its own tables; `icm` alone shows its pages".to_owned()
            );
        }
        self.after(Some("init-hca"))?;
        let index = index.map(|index| self.within(index)).transpose()?;
        Ok(Action::MapIcm { table: table.to_ascii_lowercase(), index })
    }

    fn span(&self, offset: &str, bytes: &str) -> Result<Range<u64>, String> {
        let (offset, bytes) = (self.variables.number(offset)?, self.variables.number(bytes)?);
        match offset.checked_add(bytes) {
            Some(end) if (1..=MAX_SHOWN_BYTES).contains(&bytes) => Ok(offset..end),
            Some(_) => {
                Err(format!("from 1 to {MAX_SHOWN_BYTES} bytes are shown at once, not {bytes}"))
            }
            None => Err(format!("{offset:#x} is no offset")),
        }
    }

    fn within<T: TryFrom<u64>>(&self, word: &str) -> Result<T, String> {
        units::parse_within(&self.variables.value(word)?.number()?.to_string())
    }

    fn on_mlx5(&self, statement: &str) -> Result<(), String> {
        match self.product.family {
            Family::Mlx5 => Ok(()),
            family => Err(format!("`{statement}` is for mlx5, and this card is {family}")),
        }
    }

    /// How many steps there are up to and including this one, or in all.
    fn steps_through(&self, step: Option<&str>) -> usize {
        let steps = driver::steps(self.product);
        steps.iter().position(|known| Some(*known) == step).map_or(steps.len(), |place| place + 1)
    }

    fn after(&self, step: Option<&str>) -> Result<(), String> {
        match (self.steps_passed, step) {
            (passed, _) if passed >= self.steps_through(step) => Ok(()),
            (0, _) => Err("the card is down; `up` brings it up".to_owned()),
            (_, Some(step)) => Err(format!("this needs `up {step}` first")),
            (_, None) => Err("this needs the whole bring-up; `up` runs the rest".to_owned()),
        }
    }

    fn after_first_step(&self) -> Result<(), String> {
        self.after(driver::steps(self.product).first().copied())
    }
}

/// `None` if these are not its words.
fn pages(words: &[&str]) -> Option<Result<Action, String>> {
    let policy = match (
        words.first().map(|word| word.to_ascii_lowercase()).as_deref(),
        words.get(1..).unwrap_or_default(),
    ) {
        (None, _) => Ok(None),
        (Some("serve"), []) => Ok(Some(PagePolicy::Serve)),
        (Some("deny"), []) => Ok(Some(PagePolicy::Deny)),
        (Some("delay"), [time]) => {
            units::parse_duration(time).map(|it| Some(PagePolicy::Delay(it)))
        }
        _ => return None,
    };
    Some(policy.map(Action::Pages))
}

fn space(word: &str) -> Result<Space, String> {
    match word.to_ascii_lowercase().as_str() {
        "bar0" => Ok(Space::Bar(0)),
        "bar2" => Ok(Space::Bar(2)),
        "config" => Ok(Space::Config),
        _ => Err(format!("{word:?} is none of bar0, bar2, config")),
    }
}

fn within_buffer(buffer: &Buffer, offset: u64, bytes: usize) -> Result<Range<usize>, String> {
    let start = units::to_usize(offset);
    match start.checked_add(bytes).filter(|&end| end <= buffer.bytes) {
        Some(end) => Ok(start..end),
        None => Err(format!(
            "{bytes} bytes at {offset:#x} lie outside the buffer, which has {:#x}",
            buffer.bytes
        )),
    }
}

impl Action {
    /// Its answer when it succeeds, with the right names and any values.
    pub(super) fn shape(&self, family: Family) -> ShellAnswer {
        let named = |names: &[&str]| {
            Fields::from_iter(names.iter().map(|&name| (name.to_owned(), 1.into())))
        };
        let mut answer = ShellAnswer::default();
        answer.fields = Some(match self {
            Self::Send { raw, repeat } => {
                (answer.status, answer.count) = (Some(0), *repeat);
                let out_param = (family != Family::Mlx5 && raw.output_bytes == 0).then_some(0);
                reply_fields(family, raw, &vec![0; raw.output_bytes], out_param)
            }
            Self::Dma(bytes) => fields([("iova", 0), ("bytes", *bytes as u64)]),
            Self::Read(_, span) => bytes_fields(&vec![0; span.len()], true),
            Self::Peek(_, span) => {
                bytes_fields(&vec![0; units::to_usize(span.end - span.start)], true)
            }
            Self::Pages(_) => named(&PAGE_FIELDS),
            Self::ShowIcm if family == Family::Mlx5 => named(&PAGE_FIELDS),
            Self::ShowIcm => named(&["total_bytes", "mapped_bytes"]),
            Self::MapIcm { table, .. } if table.ends_with("mpt") && table != "cmpt" => {
                named(&["index", "address", "key", "mkey"])
            }
            Self::MapIcm { .. } => named(&["index", "address"]),
            Self::Irq(_) => named(&["vector", "interrupts", "eq"]),
            Self::Events => named(&["events", "dropped"]),
            _ => Fields::new(),
        });
        answer
    }

    /// What a message calls it.
    pub(super) fn name(&self, family: Family, head: &str) -> String {
        match self {
            Self::Send { raw, .. } => {
                format!("the reply to {}", Command { family, opcode: raw.opcode })
            }
            _ => format!("the answer of `{head}`"),
        }
    }
}

pub(super) const PAGE_FIELDS: [&str; 7] =
    ["held", "asked", "boot", "init", "given", "denied", "returned"];

/// `data` in hex, and as a number too if it is short enough.
pub(super) fn bytes_fields(bytes: &[u8], is_big_endian: bool) -> Fields {
    let mut fields = Fields::new();
    if bytes.len() <= size_of::<u64>() {
        let add = |value: u64, byte: &u8| value << u8::BITS | u64::from(*byte);
        let value =
            if is_big_endian { bytes.iter().fold(0, add) } else { bytes.iter().rfold(0, add) };
        fields.insert("value".to_owned(), value.into());
    }
    fields.insert("data".to_owned(), hex::encode(bytes).into());
    fields
}
