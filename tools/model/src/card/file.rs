//! Reading and writing card files.

use std::io;
use std::os::unix::fs::FileTypeExt;
use std::path::Path;

use serde::Deserialize;

use super::{Card, FORMAT_VERSION, builtin};
use crate::document::{Document, FileError, Format, Mistake, locate};
use crate::family;

const FORMAT: Format = Format { name: "card file", version: FORMAT_VERSION };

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
    /// Reading a pipe could wait for ever.
    #[error("the card file {0} is a pipe; save what it holds to a file, and name that")]
    Pipe(String),
    /// The file cannot be read, or describes no card.
    #[error(transparent)]
    File(#[from] FileError),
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
        } else if !name.contains(['/', '.']) {
            Err(CardError::Unknown(name.into()))
        } else if Path::new(name).metadata().is_ok_and(|file| file.file_type().is_fifo()) {
            Err(CardError::Pipe(name.into()))
        } else {
            Self::from_document(&Document::read(Path::new(name), FORMAT)?)
        }
    }

    /// Reads the text of a card file. Errors name `origin`.
    pub fn from_toml(text: &str, origin: &str) -> Result<Self, CardError> {
        Self::from_document(&Document::new(text, origin))
    }

    /// The text of a card file that reads back as this card.
    pub fn to_toml(&self) -> io::Result<String> {
        toml::to_string(self).map_err(io::Error::other)
    }

    fn from_document(document: &Document) -> Result<Self, CardError> {
        parse(document).map_err(|mistake| document.error(mistake).into())
    }
}

fn parse(document: &Document) -> Result<Card, Mistake> {
    let tables = document.parse(FORMAT)?;
    let card = Card::deserialize(toml::de::Deserializer::from(tables.clone()))?;
    match family::firmware(&card) {
        Ok(_) => Ok(card),
        Err(flaw) => {
            Err(Mistake { at: locate(tables.get_ref(), &flaw.key), reason: flaw.to_string() })
        }
    }
}
