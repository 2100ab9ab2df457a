//! Reading and writing card files, as people save them.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use serde::Deserialize;
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::{Card, FORMAT_VERSION, builtin};
use crate::family;
use crate::number::nearest;

/// Card files are a few KiB.
const MOST_BYTES: u64 = 256 * 1024;

/// Why there is no card.
#[derive(Debug, thiserror::Error)]
pub enum CardError {
    /// No built-in card has this name.
    #[error(
        "there is no card `{}`; choose one of {}, or name a card file that ends in .toml",
        .0.escape_debug(),
        Card::builtin_names().collect::<Vec<_>>().join(", ")
    )]
    Unknown(String),
    /// The file cannot be read.
    #[error("cannot read the card file {}: {error}; check its path and permissions", path.display())]
    Unreadable {
        /// The file.
        path: PathBuf,
        /// What the host said.
        error: io::Error,
    },
    /// The file is too large to be a card file.
    #[error("{} is over {} KiB, so it is no card file; check its path", .0.display(), MOST_BYTES / 1024)]
    TooLarge(PathBuf),
    /// The text describes no card.
    #[error("{origin}:{line}:{column}: {reason}")]
    Invalid {
        /// The file's name.
        origin: String,
        /// The line, from 1.
        line: usize,
        /// The column, from 1.
        column: usize,
        /// What is wrong there.
        reason: String,
    },
}

impl Card {
    /// The names of the built-in cards.
    pub fn builtin_names() -> impl Iterator<Item = &'static str> {
        builtin::FILES.iter().map(|(name, _)| *name)
    }

    /// The built-in card of this name, in either letter case, or else the card file at this path.
    pub fn load(name: &str) -> Result<Self, CardError> {
        let mut builtin = builtin::FILES.iter();
        if let Some((name, text)) = builtin.find(|(known, _)| known.eq_ignore_ascii_case(name)) {
            Self::from_toml(text, name)
        } else if name.contains(['/', '.']) {
            Self::from_toml(&read_text(Path::new(name))?, name)
        } else {
            Err(CardError::Unknown(name.into()))
        }
    }

    /// Reads the text of a card file. Errors name `origin`.
    pub fn from_toml(text: &str, origin: &str) -> Result<Self, CardError> {
        // Text copied from a web page or a mail has no-break spaces.
        let text = text.trim_start_matches('\u{feff}').replace('\u{a0}', " ");
        let text = &text.replace("\r\n", "\n").replace('\r', "\n");
        parse(text).map_err(|Mistake { at, reason }| {
            let before = text.get(..at).unwrap_or(text);
            let line_start = before.rfind('\n').map_or(0, |newline| newline + 1);
            CardError::Invalid {
                origin: origin.into(),
                line: before.matches('\n').count() + 1,
                column: before[line_start..].chars().count() + 1,
                reason: reason.replace(char::is_control, " "),
            }
        })
    }

    /// The text of a card file that reads back as this card.
    pub fn to_toml(&self) -> io::Result<String> {
        toml::to_string(self).map_err(io::Error::other)
    }
}

/// Reads UTF-8, or the UTF-16 that Windows tools write. Other bytes can only be in comments.
fn read_text(path: &Path) -> Result<String, CardError> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(MOST_BYTES + 1).read_to_end(&mut bytes))
        .map_err(|error| CardError::Unreadable { path: path.into(), error })?;
    if bytes.len() as u64 > MOST_BYTES {
        return Err(CardError::TooLarge(path.into()));
    }
    let unit = match bytes[..] {
        [0xff, 0xfe, ..] => u16::from_le_bytes,
        [0xfe, 0xff, ..] => u16::from_be_bytes,
        _ => return Ok(String::from_utf8_lossy(&bytes).into_owned()),
    };
    let units: Vec<u16> = bytes.as_chunks().0.iter().copied().map(unit).collect();
    Ok(String::from_utf16_lossy(&units))
}

/// What is wrong at a byte of the text.
struct Mistake {
    at: usize,
    reason: String,
}

impl From<toml::de::Error> for Mistake {
    fn from(error: toml::de::Error) -> Self {
        Self { at: error.span().map_or(0, |span| span.start), reason: explain(error.message()) }
    }
}

fn parse(text: &str) -> Result<Card, Mistake> {
    let mut document = DeTable::parse(text)?;
    lower_keys(document.get_mut())?;
    check_version(document.get_ref())?;
    let card = Card::deserialize(toml::de::Deserializer::from(document.clone()))?;
    let mistake = |key, reason| Mistake { at: locate(document.get_ref(), key), reason };
    if let Err(flaw) = card.validate() {
        return Err(Mistake {
            at: locate(document.get_ref(), &flaw.key),
            reason: flaw.to_string(),
        });
    }
    family::power_on(&card).map_err(|reason| mistake(card.family.name(), reason))?;
    Ok(card)
}

/// A newer file is told so, rather than that it has unknown keys.
fn check_version(document: &DeTable<'_>) -> Result<(), Mistake> {
    let version = document.get("version").and_then(|value| value.get_ref().as_integer());
    let reason = match version.and_then(|v| u32::from_str_radix(v.as_str(), v.radix()).ok()) {
        Some(FORMAT_VERSION) => return Ok(()),
        Some(newer) if newer > FORMAT_VERSION => format!(
            "this file has format version {newer} and this hcadiag reads {FORMAT_VERSION}; use a newer hcadiag"
        ),
        _ => {
            format!("a card file must begin with `version = {FORMAT_VERSION}`, the number unquoted")
        }
    };
    Err(Mistake { at: locate(document, "version"), reason })
}

fn lower_keys(table: &mut DeTable<'_>) -> Result<(), Mistake> {
    for (key, mut value) in std::mem::take(table) {
        lower_keys_within(value.get_mut())?;
        let (span, lower) = (key.span(), key.get_ref().to_ascii_lowercase());
        if table.insert(Spanned::new(span.clone(), lower.clone().into()), value).is_some() {
            let reason = format!("`{lower}` is given twice, in different letter case; keep one");
            return Err(Mistake { at: span.start, reason });
        }
    }
    Ok(())
}

fn lower_keys_within(value: &mut DeValue<'_>) -> Result<(), Mistake> {
    match value {
        DeValue::Table(table) => lower_keys(table),
        DeValue::Array(items) => {
            items.iter_mut().try_for_each(|item| lower_keys_within(item.get_mut()))
        }
        _ => Ok(()),
    }
}

/// Where the value of a dotted key is, or else the nearest table around it.
fn locate(table: &DeTable<'_>, key: &str) -> usize {
    let (first, rest) = key.split_once('.').unwrap_or((key, ""));
    table.get(first).map_or(0, |value| {
        let inner = value.get_ref().as_table().map_or(0, |inner| locate(inner, rest));
        if inner == 0 { value.span().start } else { inner }
    })
}

/// Puts serde's messages in a card file's terms.
fn explain(message: &str) -> String {
    let mut quoted = message.split('`').skip(1).step_by(2);
    if message.starts_with("unknown field")
        && let Some(key) = quoted.next()
        && let Some(nearest) = nearest(key, quoted)
    {
        return format!("unknown key `{key}`; the nearest valid key is `{nearest}`");
    }
    if let Some(key) = message.strip_prefix("missing field ") {
        return format!("the key {key} is missing from this table; add it");
    }
    if let Some((found, bits)) = message.rsplit_once(", expected u")
        && let Ok(bits @ 8..=64) = bits.parse::<u32>()
    {
        return format!("{found}, expected a whole number, 0 to {:#x}", u64::MAX >> (64 - bits));
    }
    message.into()
}
