//! Faults as people write them: `NAME[=ARGUMENT[:ARGUMENT…]]`.

use std::fmt::LowerHex;
use std::num::NonZeroU64;
use std::time::Duration;

use hw_defs::adapters::Family;
use hw_defs::mthca::Chip;

use super::{CommandRule, Effect, FAULTS, Faults};
use crate::number::{nearest, parse_duration, parse_number};
use crate::{Card, IrqMode, family};

/// A fault that is miswritten, or that the card cannot have.
#[derive(Debug, thiserror::Error)]
#[error("fault `{}`: {reason}", spec.escape_debug())]
pub struct FaultError {
    spec: String,
    reason: String,
}

impl Faults {
    /// Reads faults, as `--fault` takes them, and checks that `card` can have them.
    pub fn parse<S: AsRef<str>>(card: &Card, specs: &[S]) -> Result<Self, FaultError> {
        let mut faults = Self::default();
        for spec in specs.iter().map(AsRef::as_ref) {
            faults.add(card, spec).map_err(|reason| FaultError { spec: spec.into(), reason })?;
        }
        let mut recurrence = std::mem::take(&mut faults.recurrence);
        recurrence.variants.push(faults.clone());
        for (_, spec) in &recurrence.rules {
            for mut variant in recurrence.variants.clone() {
                variant
                    .add(card, spec)
                    .map_err(|reason| FaultError { spec: spec.clone(), reason })?;
                if !variant.recurrence.rules.is_empty() {
                    let reason = "one `every` cannot stand within another".to_owned();
                    return Err(FaultError { spec: spec.clone(), reason });
                }
                recurrence.variants.push(variant);
            }
        }
        if !recurrence.rules.is_empty() {
            faults.recurrence = recurrence;
        }
        Ok(faults)
    }

    pub(super) fn add_recurring(&mut self, arguments: &mut Arguments<'_>) -> Result<(), String> {
        // Each doubles the variants.
        const MAX_RULES: usize = 8;
        if self.recurrence.rules.len() == MAX_RULES {
            return Err(format!("it can be given at most {MAX_RULES} times"));
        }
        let (period, mut parts) = (arguments.ordinal()?, vec![arguments.next("FAULT")?]);
        parts.extend(arguments.rest.drain(..).rev());
        self.recurrence.rules.push((period, parts.join(":")));
        Ok(())
    }

    fn add(&mut self, card: &Card, spec: &str) -> Result<(), String> {
        let (name, rest) = match spec.split_once('=') {
            Some((name, rest)) => (name, rest.rsplit(':').map(str::trim).collect()),
            None => (spec, Vec::new()),
        };
        let name = name.trim().to_ascii_lowercase().replace('_', "-");
        let Some(kind) = FAULTS.iter().find(|kind| kind.name == name) else {
            let nearest = nearest(&name, FAULTS.iter().map(|kind| kind.name)).unwrap_or_default();
            return Err(format!(
                "there is no such fault; the nearest is `{nearest}`, and `hcadiag model list` shows all"
            ));
        };
        if !kind.families.contains(&card.family) {
            return Err(format!(
                "{} cards such as {} cannot have it; `hcadiag model list` shows which can",
                card.family, card.name
            ));
        }
        let mut arguments = Arguments { card, rest };
        let with_syntax = |reason| format!("{reason}; write it as {}", kind.syntax());
        let added = (kind.add)(self, &mut arguments);
        if kind.arguments.is_empty() { added } else { added.map_err(with_syntax) }?;
        // A rule for one use must be found before a rule for every use of the same command.
        self.commands.sort_by_key(|rule| rule.nth.is_none());
        arguments.finish().map_err(with_syntax)
    }
}

/// An opcode, and perhaps one of its uses.
pub(super) struct CommandUse(u16, Option<NonZeroU64>);

impl CommandUse {
    pub(super) fn with(self, effect: Effect) -> CommandRule {
        CommandRule { opcode: self.0, nth: self.1, effect }
    }
}

/// The arguments of one fault that are still unread, last first.
pub(super) struct Arguments<'a> {
    card: &'a Card,
    rest: Vec<&'a str>,
}

impl<'a> Arguments<'a> {
    pub(super) fn optional<T>(
        &mut self,
        read: impl FnOnce(&mut Self) -> Result<T, String>,
    ) -> Result<Option<T>, String> {
        if self.rest.is_empty() { Ok(None) } else { read(self).map(Some) }
    }

    pub(super) fn number<T>(&mut self, what: &str, max: T) -> Result<T, String>
    where
        T: TryFrom<u64> + LowerHex,
    {
        parse_number(self.next(what)?)
            .ok_or_else(|| format!("{what} must be a number up to {max:#x}"))
    }

    pub(super) fn ordinal(&mut self) -> Result<NonZeroU64, String> {
        ordinal(self.next("N")?)
    }

    pub(super) fn status(&mut self) -> Result<u8, String> {
        match self.number("STATUS", u8::MAX)? {
            0 => Err("STATUS 0 means success".into()),
            status => Ok(status),
        }
    }

    pub(super) fn vector(&mut self) -> Result<u32, String> {
        let count = self.card.pci.vectors(IrqMode::Msix).max(self.card.pci.vectors(IrqMode::Msi));
        parse_number(self.next("a vector")?).filter(|vector| *vector < count).ok_or_else(|| {
            format!("a vector must be a number below {count}, as {} has no more", self.card.name)
        })
    }

    pub(super) fn duration(&mut self) -> Result<Duration, String> {
        const MAX_DURATION: Duration = Duration::from_secs(24 * 60 * 60);
        parse_duration(self.next("DURATION")?)
            .filter(|duration| *duration <= MAX_DURATION)
            .ok_or_else(|| "DURATION must read like 200ms or 2s, and be at most 24h".into())
    }

    pub(super) fn go_stays(&mut self) -> Result<(), String> {
        if !self.next("go-stays")?.eq_ignore_ascii_case("go-stays") {
            Err("only go-stays may follow the opcode".into())
        } else if self.card.family == Family::Mlx5 {
            Err("mlx5 cards have no go bit".into())
        } else {
            Ok(())
        }
    }

    pub(super) fn need_firmware_area(&self) -> Result<(), String> {
        match Chip::from_device_id(self.card.pci.device_id) {
            Some(chip) if !chip.is_memfree() => Err(format!(
                "{} keeps its firmware area in its own memory; choose another card",
                self.card.name
            )),
            _ => self.need_own_pages(),
        }
    }

    pub(super) fn need_own_pages(&self) -> Result<(), String> {
        match &self.card.mlx5 {
            Some(section) if section.pages_from_parent => Err(format!(
                "{} gets its pages from its physical function; choose another card",
                self.card.name
            )),
            _ => Ok(()),
        }
    }

    /// One above the offset in a page.
    pub(super) fn address_bit(&mut self) -> Result<u32, String> {
        let bit = parse_number(self.next("N")?).filter(|bit| (12..u64::BITS).contains(bit));
        bit.ok_or_else(|| "N must be 12 to 63".into())
    }

    /// As many as a page event can name.
    pub(super) fn page_count(&mut self) -> Result<usize, String> {
        let count =
            parse_number::<u32>(self.next("N")?).filter(|count| (1..=1 << 30).contains(count));
        count.map(|count| count as usize).ok_or_else(|| "N must be 1 to 0x40000000".into())
    }

    pub(super) fn command(&mut self) -> Result<CommandUse, String> {
        let text = self.next("OPCODE")?;
        let (name, nth) = match text.split_once('@') {
            Some((name, nth)) => (name.trim(), Some(ordinal(nth)?)),
            None => (text, None),
        };
        let known = family::opcodes(self.card.family);
        let spelled = name.replace('-', "_");
        let named = known.iter().find(|(known, _)| known.eq_ignore_ascii_case(&spelled));
        match named.map(|(_, opcode)| *opcode).or_else(|| parse_number(name)) {
            Some(opcode) => Ok(CommandUse(opcode, nth)),
            None => Err(format!(
                "{} has no command `{}` (the nearest is {})",
                self.card.family,
                name.escape_debug(),
                nearest(name, known.iter().map(|(known, _)| *known)).unwrap_or_default()
            )),
        }
    }

    fn next(&mut self, what: &str) -> Result<&'a str, String> {
        self.rest.pop().filter(|text| !text.is_empty()).ok_or_else(|| format!("{what} is missing"))
    }

    fn finish(&self) -> Result<(), String> {
        if self.rest.is_empty() { Ok(()) } else { Err("it has an argument too many".into()) }
    }
}

fn ordinal(text: &str) -> Result<NonZeroU64, String> {
    parse_number(text).and_then(NonZeroU64::new).ok_or_else(|| "N must be a number from 1".into())
}
