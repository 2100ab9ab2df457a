//! Where a card's DMA memory lay, and what `dma` found.

use std::fmt;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::base::{UsageError, units};

/// Which IOVAs a card's memory gets.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
#[non_exhaustive]
pub enum Iova {
    /// From 16 MiB upwards.
    #[default]
    Low,
    /// From the top of the IOMMU's range downwards.
    High,
    /// From this address upwards.
    At(u64),
}

impl FromStr for Iova {
    type Err = UsageError;

    fn from_str(text: &str) -> Result<Self, UsageError> {
        match text.trim().to_ascii_lowercase().as_str() {
            "low" => Ok(Self::Low),
            "high" => Ok(Self::High),
            _ => units::parse_size(text).map(Self::At).map_err(|_| {
                UsageError(format!(
                    "{text:?} is not low, high or an address, such as 0x100000000 or 4G"
                ))
            }),
        }
    }
}

impl fmt::Display for Iova {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Low => f.write_str("low"),
            Self::High => f.write_str("high"),
            Self::At(address) => write!(f, "{address:#x}"),
        }
    }
}

impl From<Iova> for String {
    fn from(iova: Iova) -> Self {
        iova.to_string()
    }
}

impl TryFrom<String> for Iova {
    type Error = UsageError;

    fn try_from(text: String) -> Result<Self, UsageError> {
        text.parse()
    }
}

/// How a card's DMA memory is laid out.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Placement {
    /// `low`, `high` or an address in hexadecimal, as `--iova` takes it.
    #[schemars(with = "String")]
    pub iova: Iova,
    /// The value of `--dma-chunk`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub chunk_bytes: Option<u64>,
    /// The value of `--dma-scatter`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub scatter_seed: Option<u64>,
    /// The IOVAs between which all mappings lay, once there has been one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub used: Option<IovaRange>,
}

impl Placement {
    pub(crate) fn at(iova: Iova) -> Self {
        Self { iova, ..Self::default() }
    }

    /// What was asked for, without what came of it.
    pub(crate) fn asked(self) -> Self {
        Self { used: None, ..self }
    }

    /// The options that give it, each with its value. The default placement has none.
    pub(crate) fn options(&self) -> Vec<(&'static str, String)> {
        let iova = (self.iova != Iova::Low).then(|| ("--iova", self.iova.to_string()));
        let chunk = self.chunk_bytes.map(|it| ("--dma-chunk", units::size(it).replace(' ', "")));
        let scatter = self.scatter_seed.map(|seed| ("--dma-scatter", seed.to_string()));
        [iova, chunk, scatter].into_iter().flatten().collect()
    }

    /// Those options as one would type them.
    pub(crate) fn arguments(&self) -> String {
        let words = self.options().into_iter().map(|(name, value)| format!("{name} {value}"));
        Vec::from_iter(words).join(" ")
    }

    /// A line for a report, unless it is the default.
    pub(crate) fn unless_default(&self) -> Option<String> {
        let used = self.used.map(|used| format!(", at IOVA {used}")).unwrap_or_default();
        (self.asked() != Self::default())
            .then(|| format!("DMA memory placed by {}{used}", self.arguments()))
    }
}

/// A range of IOVAs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct IovaRange {
    /// The address of its first byte.
    pub first: u64,
    /// The address of its last byte.
    pub last: u64,
}

impl IovaRange {
    /// The highest address bit that it uses.
    pub(crate) fn top_bit(self) -> u32 {
        self.last.checked_ilog2().unwrap_or(0)
    }
}

impl fmt::Display for IovaRange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:#x}-{:#x}", self.first, self.last)
    }
}

/// The placements that `dma` tried.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct DmaResult {
    /// A row for each bring-up, in order.
    pub placements: Vec<DmaRow>,
    /// The lowest address bit that was seen to fail.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub first_failing_bit: Option<u32>,
}

/// How the test of one placement ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum DmaStatus {
    /// Bring-up, the interrupt, the MKey and teardown all passed.
    Passed,
    /// One of them did not.
    Failed,
    /// The placement could not be had, or was not tried.
    Untested,
}

/// One bring-up under one placement.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct DmaRow {
    /// Such as `low`, `above 4 GiB`, `scattered` or `bit 36`.
    pub name: String,
    /// How the test ended.
    pub status: DmaStatus,
    /// Where the memory lay, if the placement was tried.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub placement: Option<Placement>,
    /// The first step that failed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub failed_step: Option<String>,
    /// The code of the finding that this failure alone would give.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub failure: Option<String>,
    /// Why it failed or was not tested.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// How long it took, from reset to the end of teardown.
    pub duration_us: u64,
}

impl DmaRow {
    pub(crate) fn used(&self) -> Option<IovaRange> {
        self.placement?.used
    }
}
