//! A capability that the user asks of an mlx5 card.

use std::fmt;
use std::str::FromStr;

use hw_defs::mlx5::cmd_hca_cap;
use hw_defs::{Field, Overflow};

use crate::base::{nearest, units};

/// A value for one of an mlx5 card's general capabilities, read from `NAME=VALUE`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CapRequest {
    /// In upper case.
    pub(crate) name: &'static str,
    pub(crate) field: Field,
    pub(crate) value: u64,
}

impl CapRequest {
    pub(crate) fn new(name: &str, value: u64) -> Result<Self, String> {
        let (known, typed) = (cmd_hca_cap::LAYOUT.fields, name.trim().to_ascii_uppercase());
        let typed = typed.strip_prefix("CMD_HCA_CAP.").unwrap_or(&typed);
        let Some(&(name, field)) = known.iter().find(|known| known.0 == typed) else {
            let near = nearest(typed, known.iter().map(|known| known.0)).unwrap_or_default();
            return Err(format!(
                "there is no capability {name}; the nearest is {}",
                near.to_lowercase()
            ));
        };
        let checked = Overflow::check("the field", field.width, value);
        checked.map_err(|overflow| format!("{}: {overflow}", name.to_lowercase()))?;
        Ok(Self { name, field, value })
    }

    /// Says why, if the driver sets it for its own work.
    pub(crate) fn suits_the_driver(&self) -> Result<(), String> {
        use cmd_hca_cap::{CMDIF_CHECKSUM, LOG_UAR_PAGE_SZ, UAR_4K};
        match [CMDIF_CHECKSUM, LOG_UAR_PAGE_SZ, UAR_4K].contains(&self.field) {
            true => Err(format!(
                "hcadiag sets {} for its own commands and doorbells, which may fail under another \
                 value; add --force to set it",
                self.name.to_lowercase()
            )),
            false => Ok(()),
        }
    }
}

impl FromStr for CapRequest {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let pair = text.split_once('=');
        let (name, value) =
            pair.ok_or_else(|| format!("{text:?} is not NAME=VALUE, such as log_max_qp=17"))?;
        Self::new(name, units::parse_number(value)?)
    }
}

impl fmt::Display for CapRequest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}={}", self.name.to_lowercase(), self.value)
    }
}

impl serde::Serialize for CapRequest {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}
