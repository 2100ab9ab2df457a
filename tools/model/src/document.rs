//! Versioned TOML files, as people save them. Card files and hcadiag's scenarios are read so.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use toml::Spanned;
use toml::de::{DeTable, DeValue};

pub use crate::number::nearest;

/// Such files are a few KiB.
const MAX_BYTES: u64 = 256 * 1024;

/// One kind of file.
#[derive(Clone, Copy, Debug)]
pub struct Format {
    /// What messages call it, such as `card file`.
    pub name: &'static str,
    /// The version that this program reads.
    pub version: u32,
}

/// Why a file cannot be used.
#[derive(Debug, thiserror::Error)]
pub enum FileError {
    /// It cannot be read.
    #[error("cannot read the {kind} {}: {error}; check its path and permissions", path.display())]
    Unreadable {
        /// The format's name.
        kind: &'static str,
        /// The file.
        path: PathBuf,
        /// What the host said.
        error: io::Error,
    },
    /// It is too large to be of its kind.
    #[error("{} is over {} KiB, so it is no {kind}; check its path", path.display(), MAX_BYTES / 1024)]
    TooLarge {
        /// The format's name.
        kind: &'static str,
        /// The file.
        path: PathBuf,
    },
    /// Its text has a mistake.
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

/// What is wrong at one place of a [`Document`].
#[derive(Debug)]
pub struct Mistake {
    /// The byte of the text, as the spans of [`Document::parse`] count them.
    pub at: usize,
    /// What is wrong, and how to mend it.
    pub reason: String,
}

impl From<toml::de::Error> for Mistake {
    fn from(error: toml::de::Error) -> Self {
        Self { at: error.span().map_or(0, |span| span.start), reason: explain(error.message()) }
    }
}

/// The text of a file, with its name.
#[derive(Clone, Debug)]
pub struct Document {
    origin: String,
    text: String,
}

impl Document {
    /// Errors name `origin`.
    pub fn new(text: &str, origin: &str) -> Self {
        // Text copied from a web page or a mail has no-break spaces.
        let text = text.trim_start_matches('\u{feff}').replace('\u{a0}', " ");
        Self { origin: origin.into(), text: text.replace("\r\n", "\n").replace('\r', "\n") }
    }

    /// Reads UTF-8, or the UTF-16 that Windows tools write. Other bytes can only be in comments.
    pub fn read(path: &Path, Format { name: kind, .. }: Format) -> Result<Self, FileError> {
        let mut bytes = Vec::new();
        File::open(path)
            .and_then(|file| file.take(MAX_BYTES + 1).read_to_end(&mut bytes))
            .map_err(|error| FileError::Unreadable { kind, path: path.into(), error })?;
        if bytes.len() as u64 > MAX_BYTES {
            return Err(FileError::TooLarge { kind, path: path.into() });
        }
        let utf16 = |unit: fn([u8; 2]) -> u16| {
            String::from_utf16_lossy(&Vec::from_iter(bytes.as_chunks().0.iter().copied().map(unit)))
        };
        let text = match bytes[..] {
            [0xff, 0xfe, ..] => utf16(u16::from_le_bytes),
            [0xfe, 0xff, ..] => utf16(u16::from_be_bytes),
            _ => String::from_utf8_lossy(&bytes).into_owned(),
        };
        Ok(Self::new(&text, &path.display().to_string()))
    }

    /// Its text, with plain line ends and no BOM.
    pub fn text(&self) -> &str {
        &self.text
    }

    /// The file's name.
    pub fn origin(&self) -> &str {
        &self.origin
    }

    /// Its tables, if it has the format's version. Keys come in lower case, with `_` for `-`.
    pub fn parse(&self, format: Format) -> Result<Spanned<DeTable<'_>>, Mistake> {
        if self.text.trim_start().starts_with("```") {
            let reason = "remove the lines of backticks, which belong to Markdown".to_owned();
            return Err(Mistake { at: 0, reason });
        }
        let mut tables = DeTable::parse(&self.text)?;
        fold_keys(tables.get_mut())?;
        check_version(tables.get_ref(), format)?;
        Ok(tables)
    }

    /// The line and column of a byte, both from 1.
    pub fn position(&self, at: usize) -> (usize, usize) {
        let before = self.text.get(..at).unwrap_or(&self.text);
        let line_start = before.rfind('\n').map_or(0, |newline| newline + 1);
        (before.matches('\n').count() + 1, before[line_start..].chars().count() + 1)
    }

    /// A mistake, with its file, line and column.
    pub fn error(&self, Mistake { at, reason }: Mistake) -> FileError {
        let (line, column) = self.position(at);
        let reason = reason.replace(char::is_control, " ");
        FileError::Invalid { origin: self.origin.clone(), line, column, reason }
    }
}

/// Says that `key` is none of `valid`, and which of them it most resembles.
pub fn unknown_key<'a>(key: &str, valid: impl IntoIterator<Item = &'a str>) -> String {
    match nearest(key, valid) {
        Some(nearest) => format!("unknown key `{key}`; the nearest valid key is `{nearest}`"),
        None => format!("unknown key `{key}`; this table takes none"),
    }
}

/// A newer file is told so, rather than that it has unknown keys.
fn check_version(tables: &DeTable<'_>, Format { name, version }: Format) -> Result<(), Mistake> {
    let given = tables.get("version").and_then(|value| value.get_ref().as_integer());
    let reason = match given.and_then(|v| u32::from_str_radix(v.as_str(), v.radix()).ok()) {
        Some(given) if given == version => return Ok(()),
        Some(newer) if newer > version => format!(
            "this file has format version {newer} and this hcadiag reads {version}; use a newer hcadiag"
        ),
        _ => format!("a {name} must begin with `version = {version}`, the number unquoted"),
    };
    Err(Mistake { at: locate(tables, "version"), reason })
}

fn fold_keys(table: &mut DeTable<'_>) -> Result<(), Mistake> {
    for (key, mut value) in std::mem::take(table) {
        fold_keys_within(value.get_mut())?;
        let (span, folded) = (key.span(), key.get_ref().to_ascii_lowercase().replace('-', "_"));
        if table.insert(Spanned::new(span.clone(), folded.clone().into()), value).is_some() {
            let reason = format!(
                "`{folded}` is given twice, in different letter case or spelling; keep one"
            );
            return Err(Mistake { at: span.start, reason });
        }
    }
    Ok(())
}

fn fold_keys_within(value: &mut DeValue<'_>) -> Result<(), Mistake> {
    match value {
        DeValue::Table(table) => fold_keys(table),
        DeValue::Array(items) => {
            items.iter_mut().try_for_each(|item| fold_keys_within(item.get_mut()))
        }
        _ => Ok(()),
    }
}

/// Where the value of a dotted key is, or else the nearest table around it.
pub(crate) fn locate(table: &DeTable<'_>, key: &str) -> usize {
    let (first, rest) = key.split_once('.').unwrap_or((key, ""));
    table.get(first).map_or(0, |value| {
        let inner = value.get_ref().as_table().map_or(0, |inner| locate(inner, rest));
        if inner == 0 { value.span().start } else { inner }
    })
}

/// Puts serde's messages in a file's terms.
fn explain(message: &str) -> String {
    let mut quoted = message.split('`').skip(1).step_by(2);
    if message.starts_with("unknown field")
        && let Some(key) = quoted.next()
    {
        return unknown_key(key, quoted);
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
