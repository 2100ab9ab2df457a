//! What the interrupt test reports.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Latency;

/// A way for a card to interrupt.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema, clap::ValueEnum,
)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum IrqMode {
    /// MSI-X: a message per vector.
    #[value(alias = "msi-x")]
    Msix,
    /// MSI: one message.
    Msi,
    /// INTx: the legacy interrupt line.
    Intx,
}

impl IrqMode {
    /// In order of preference.
    pub(crate) const ALL: [Self; 3] = [Self::Msix, Self::Msi, Self::Intx];
}

impl fmt::Display for IrqMode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Msix => "MSI-X",
            Self::Msi => "MSI",
            Self::Intx => "INTx",
        })
    }
}

/// The interrupts that were tested.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct IrqResult {
    /// A row per vector, and with `--cpus` per vector and CPU.
    pub vectors: Vec<IrqRow>,
}

/// How the test of one interrupt ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum IrqStatus {
    /// Every interrupt arrived where it should.
    Passed,
    /// One did not.
    Failed,
    /// It could not be tested, or not as asked.
    Untested,
}

/// The test of one interrupt.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct IrqRow {
    /// The kind of interrupt.
    pub mode: IrqMode,
    /// Its vector; 0 for MSI and INTx.
    pub vector: u32,
    /// Commands sent to raise it.
    pub sent: u64,
    /// Those whose interrupt arrived on this vector.
    pub received: u64,
    /// How the test ended.
    pub status: IrqStatus,
    /// Why it failed or was not tested.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// The number of the EQ that pointed at it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub eq: Option<u32>,
    /// Its number in `/proc/interrupts`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub host_irq: Option<u32>,
    /// The host's interrupt chip.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub chip: Option<String>,
    /// Whether the host remaps it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub remapped: Option<bool>,
    /// The CPU that it was steered to.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub steered_to: Option<u32>,
    /// The CPU that took most of them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cpu: Option<u32>,
    /// By how much its count in `/proc/interrupts` grew.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub host_count: Option<u64>,
    /// From posting a command until its interrupt woke this process.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub latency: Option<Latency>,
}
