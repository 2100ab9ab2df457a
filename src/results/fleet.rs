//! What `report` makes of many results.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::DeviceInfo;

/// One card of one result, or a host that gave none.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct FleetCard {
    /// How its run ended.
    pub verdict: CardVerdict,
    /// The codes of its errors and warnings, cause first.
    pub findings: Vec<String>,
    /// The host's name.
    pub host: String,
    /// The result that it is from.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub file: Option<String>,
    /// The card, if the result is of one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub device: Option<DeviceInfo>,
    /// In what it differs from its peers.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub differs: Vec<String>,
}

/// How a card's run ended, from worst to best.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum CardVerdict {
    /// An error was found.
    Failed,
    /// Its host could not be reached.
    Unreachable,
    /// Its host was reached, and gave no result.
    Missing,
    /// Its host could not do the run.
    Unable,
    /// A signal stopped the run.
    Stopped,
    /// The run came to its end with no error.
    Passed,
}

impl CardVerdict {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Failed => "failed",
            Self::Unreachable => "unreachable",
            Self::Missing => "missing",
            Self::Unable => "unable",
            Self::Stopped => "stopped",
            Self::Passed => "passed",
        }
    }
}

impl FleetCard {
    pub(crate) const COLUMNS: [&str; 8] =
        ["verdict", "firmware", "findings", "host", "device", "card", "serial", "result"];

    /// Such as `node7 0000:01:00.0 (node7.json)`.
    pub(crate) fn label(&self) -> String {
        let address = self.device.as_ref().map(|device| format!(" {}", device.address));
        let file = self.file.as_ref().map(|file| format!(" ({file})"));
        [Some(self.host.clone()), address, file].into_iter().flatten().collect()
    }

    pub(crate) fn cells(&self) -> [String; 8] {
        let device = self.device.clone().unwrap_or_default();
        let cells = [
            Some(self.verdict.name().to_owned()),
            device.firmware,
            Some(self.findings.join(", ")),
            Some(self.host.clone()),
            Some(device.address),
            device.name,
            device.serial_number,
            self.file.clone(),
        ];
        cells.map(|cell| cell.filter(|text| !text.is_empty()).unwrap_or_else(|| "-".to_owned()))
    }
}
