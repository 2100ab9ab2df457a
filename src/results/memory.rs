//! The host memory that firmware works in: ICM on the older cards, pages on mlx5.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The context tables of an mthca or mlx4 card, and the host memory behind them.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct IcmMap {
    /// The size of all tables together.
    pub total_bytes: u64,
    /// The tables, by ascending offset.
    pub tables: Vec<IcmTable>,
    /// The host memory that is mapped now.
    #[serde(default)]
    pub chunks: Vec<IcmChunk>,
}

/// One context table.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct IcmTable {
    /// Its name, as `--profile` takes it.
    pub name: String,
    /// Its address in ICM; in Tavor mode, in the card's own memory.
    pub offset: u64,
    /// Its size.
    pub bytes: u64,
    /// How many entries it has.
    pub entries: u64,
    /// The size of one entry.
    pub entry_bytes: u64,
}

/// Host memory that backs part of a table, the firmware area or the auxiliary pages.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct IcmChunk {
    /// A table's name, `firmware` or `aux`.
    pub owner: String,
    /// Its address in ICM. The firmware area and the auxiliary pages have none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub icm_address: Option<u64>,
    /// Its IOVA.
    pub iova: u64,
    /// Its size.
    pub bytes: u64,
}

/// The 4 KiB pages that mlx5 firmware has been given.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct PageLedger {
    /// Pages that it asked for to boot.
    pub boot: u64,
    /// Pages that it asked for before INIT_HCA.
    pub init: u64,
    /// All pages that it asked for, at run time too.
    pub asked: u64,
    /// Pages that it was given.
    pub given: u64,
    /// Pages that it asked for and was refused.
    pub denied: u64,
    /// Pages that it gave back.
    pub returned: u64,
}

impl IcmMap {
    /// The bytes of host memory behind one table, or behind the firmware's own areas.
    pub(crate) fn mapped_for(&self, owner: &str) -> u64 {
        self.chunks
            .iter()
            .filter(|chunk| chunk.owner == owner)
            .map(|chunk| chunk.bytes)
            .fold(0, u64::saturating_add)
    }
}
