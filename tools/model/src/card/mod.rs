//! Card files: which adapter a model is.
//!
//! The PCI part must describe a possible function. The limits that firmware reports, in the
//! family's section, may be zero or absurd, since drivers are tested against such cards.

pub(crate) mod builtin;
mod fields;
pub(crate) mod file;
mod pci;

use std::fmt;

use hw_defs::adapters::Family;
use serde::{Deserialize, Serialize};

pub use crate::hcr::Section as HcrSection;
pub use crate::mlx5::Section as Mlx5;
pub(crate) use fields::{Fields, lay_out};
pub use pci::{Capabilities, Pci};

/// The version of the card file format that this program reads and writes.
pub const FORMAT_VERSION: u32 = 1;

/// One adapter.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Card {
    /// The format's version, [`FORMAT_VERSION`].
    pub(crate) version: u32,
    /// A short name, such as `cx4lx`.
    pub name: String,
    /// A line for people.
    #[serde(default)]
    pub description: String,
    /// Its command interface. The section of this name holds its firmware's figures.
    #[serde(with = "family_name")]
    pub family: Family,
    /// The running firmware's version.
    pub firmware: FirmwareVersion,
    /// The board id that firmware reports, up to 16 characters.
    #[serde(default)]
    pub psid: String,
    /// The PCI function.
    pub pci: Pci,
    /// How long commands take.
    #[serde(default)]
    pub(crate) timing: Timing,
    /// The firmware of an mlx5 card.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub mlx5: Option<Mlx5>,
    /// The figures of an InfiniHost.
    pub mthca: Option<HcrSection>,
    /// The figures of a ConnectX to ConnectX-3.
    pub mlx4: Option<HcrSection>,
}

/// How long commands take.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Timing {
    /// Microseconds that each command takes.
    pub(crate) latency_us: u32,
    /// How many commands firmware works on at once.
    pub(crate) parallelism: u8,
}

impl Default for Timing {
    fn default() -> Self {
        Self { latency_us: 0, parallelism: 1 }
    }
}

/// A firmware version, written `14.21.1000`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct FirmwareVersion {
    /// The first number.
    pub(crate) major: u16,
    /// The second number.
    pub(crate) minor: u16,
    /// The third number.
    pub(crate) sub: u16,
}

impl TryFrom<String> for FirmwareVersion {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        match text.split('.').map(|part| part.trim().parse()).collect::<Vec<_>>()[..] {
            [Ok(major), Ok(minor), Ok(sub)] => Ok(Self { major, minor, sub }),
            _ => Err("a firmware version is three numbers up to 65535, such as \"14.21.1000\""),
        }
    }
}

impl From<FirmwareVersion> for String {
    fn from(version: FirmwareVersion) -> Self {
        version.to_string()
    }
}

impl fmt::Display for FirmwareVersion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}.{}", self.major, self.minor, self.sub)
    }
}

/// A key or a value that no card could have.
#[derive(Debug, thiserror::Error)]
#[error("`{key}` {rule}")]
pub(crate) struct Flaw {
    /// The key, with its tables, joined by dots.
    key: String,
    rule: String,
}

impl Flaw {
    pub(crate) fn new(key: &str, rule: impl fmt::Display) -> Self {
        Self { key: key.into(), rule: rule.to_string() }
    }

    pub(crate) fn unknown(key: &str, nearest: Option<&str>) -> Self {
        let nearest = nearest.unwrap_or_default().to_lowercase();
        Self::new(key, format_args!("is unknown; the nearest valid key is `{nearest}`"))
    }
}

pub(crate) fn require(holds: bool, key: &str, rule: impl fmt::Display) -> Result<(), Flaw> {
    if holds { Ok(()) } else { Err(Flaw::new(key, rule)) }
}

impl Card {
    pub(crate) fn validate(&self) -> Result<(), Flaw> {
        require(!self.name.trim().is_empty(), "name", "must not be empty")?;
        for (key, text, max) in [("name", &self.name, 64), ("description", &self.description, 200)]
        {
            let is_line = text.chars().count() <= max && !text.contains(char::is_control);
            require(is_line, key, format_args!("must be one line of at most {max} characters"))?;
        }
        let fits = self.psid.len() <= 16 && self.psid.is_ascii();
        require(fits, "psid", "must be at most 16 ASCII characters")?;
        require(self.timing.parallelism > 0, "timing.parallelism", "must be at least 1")?;
        self.pci.validate()
    }
}

mod family_name {
    use hw_defs::adapters::Family;
    use serde::de::Error;
    use serde::{Deserialize, Deserializer, Serializer};

    pub(super) fn serialize<S: Serializer>(family: &Family, to: S) -> Result<S::Ok, S::Error> {
        to.serialize_str(family.name())
    }

    pub(super) fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Family, D::Error> {
        Family::from_name(String::deserialize(from)?.trim())
            .ok_or_else(|| D::Error::custom("the family must be \"mlx5\", \"mlx4\" or \"mthca\""))
    }
}
