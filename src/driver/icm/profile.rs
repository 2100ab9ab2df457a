//! What the user changes in the sizes of the context tables.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::str::FromStr;

use hw_defs::adapters::Family;
use hw_defs::{mlx4, mthca};

use crate::base::units;

const MCG_ENTRY_SIZE: &str = "mcg-entry-size";
const HOST_MEMORY: &str = "host-memory";
/// From the size that early Linux used on mthca to the largest that it allows on mlx4.
const MCG_ENTRY_BYTES: RangeInclusive<u64> = 64..=4096;
const MAX_ENTRIES: u64 = 1 << 32;

/// Changes to Linux's default sizes for the context tables of an mthca or mlx4 card.
///
/// It is read from `NAME=VALUE,…`, where a name is a table's, `mcg-entry-size` or `host-memory`.
/// Counts are rounded up to a power of two, as Linux rounds them.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Profile {
    values: BTreeMap<String, u64>,
}

impl Profile {
    /// The entries of a table to which Linux gives `default`.
    pub(crate) fn entries(&self, table: &str, default: u64) -> u64 {
        self.chosen(table).unwrap_or(default)
    }

    /// The same, where the card takes no more than `most`. Only the user's own count can be refused.
    pub(crate) fn entries_up_to(&self, table: &str, default: u64, most: u64) -> u64 {
        self.entries(table, default.min(most))
    }

    /// The entries that the user asked for.
    pub(crate) fn chosen(&self, table: &str) -> Option<u64> {
        let count = *self.values.get(canonical(table))?;
        Some(if count == 0 { 0 } else { count.next_power_of_two() })
    }

    pub(crate) fn mcg_entry_bytes(&self) -> Option<u64> {
        self.values.get(MCG_ENTRY_SIZE).copied()
    }

    pub(crate) fn host_memory(&self) -> Option<u64> {
        self.values.get(HOST_MEMORY).copied()
    }

    /// Says why, if the profile names something that this family lacks.
    pub(crate) fn suits(&self, family: Family) -> Result<(), String> {
        let known = names(family);
        match self.values.keys().find(|name| !known.iter().any(|known| canonical(known) == *name)) {
            None => Ok(()),
            Some(_) if known.is_empty() => {
                Err(format!("{family} firmware sizes its own tables, so it takes no profile"))
            }
            Some(name) => {
                Err(format!("an {family} profile has no {name}; it has {}", known.join(", ")))
            }
        }
    }
}

/// As it is read.
impl serde::Serialize for Profile {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let settings = self.values.iter().map(|(name, value)| format!("{name}={value}"));
        serializer.serialize_str(&Vec::from_iter(settings).join(","))
    }
}

impl FromStr for Profile {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut values = BTreeMap::new();
        for setting in text.split(',').map(str::trim).filter(|setting| !setting.is_empty()) {
            let (name, value) = setting
                .split_once('=')
                .ok_or_else(|| format!("{setting:?} is not NAME=VALUE, such as mpt=65536"))?;
            let name = known_name(name)?;
            let value = units::parse_size(value).map_err(|why| format!("{name}: {why}"))?;
            check(&name, value)?;
            if values
                .insert(canonical(&name).to_owned(), value)
                .is_some_and(|earlier| earlier != value)
            {
                return Err(format!("{name} is given twice, with different values"));
            }
        }
        Ok(Self { values })
    }
}

/// The key table is `mpt` on mthca and `dmpt` on mlx4, and either name does for both.
fn canonical(name: &str) -> &str {
    if name == "dmpt" { "mpt" } else { name }
}

fn names(family: Family) -> Vec<String> {
    let tables: Vec<&str> = match family {
        Family::Mthca => mthca::Resource::KNOWN.iter().map(|known| known.1).collect(),
        Family::Mlx4 => mlx4::Resource::KNOWN.iter().map(|known| known.1).collect(),
        Family::Mlx5 => return Vec::new(),
    };
    tables.into_iter().chain([MCG_ENTRY_SIZE, HOST_MEMORY]).map(str::to_ascii_lowercase).collect()
}

fn known_name(typed: &str) -> Result<String, String> {
    let name = typed.trim().to_ascii_lowercase().replace('_', "-");
    let mut known: Vec<String> = Family::ALL.into_iter().flat_map(names).collect();
    known.sort();
    known.dedup();
    if known.contains(&name) {
        Ok(name)
    } else {
        Err(format!("a profile has no {typed:?}; it has {}", known.join(", ")))
    }
}

fn check(name: &str, value: u64) -> Result<(), String> {
    let (smallest, largest) = MCG_ENTRY_BYTES.into_inner();
    match name {
        MCG_ENTRY_SIZE if !(value.is_power_of_two() && MCG_ENTRY_BYTES.contains(&value)) => {
            Err(format!("{name} must be a power of two from {smallest} to {largest}"))
        }
        HOST_MEMORY if value == 0 => {
            Err(format!("{name} must be a size above zero, such as 16GiB"))
        }
        MCG_ENTRY_SIZE | HOST_MEMORY => Ok(()),
        _ if value > MAX_ENTRIES => {
            Err(format!("{name}: no table has more than {MAX_ENTRIES} entries"))
        }
        _ => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_names_in_either_case_and_rounds_counts_up() {
        let profile: Profile =
            " MPT = 1000 , srq=0,mcg_entry_size=0x40,host-memory=3GiB,".parse().unwrap();
        assert_eq!(
            ["mpt", "dmpt", "srq", "qp"].map(|name| profile.entries(name, 7)),
            [1024, 1024, 0, 7]
        );
        assert_eq!((profile.mcg_entry_bytes(), profile.host_memory()), (Some(64), Some(3 << 30)));
    }

    #[test]
    fn a_mistake_is_named_with_its_cure() {
        for (text, cure) in [
            ("mpt", "NAME=VALUE"),
            ("mtp=4", "mpt, mtt"),
            ("qp=many", "qp: "),
            ("qp=0xffffffffffffffff", "no table has more"),
            ("mcg-entry-size=100", "power of two"),
            ("host-memory=0", "above zero"),
            ("mpt=32,dmpt=64", "twice"),
        ] {
            let message = text.parse::<Profile>().unwrap_err();
            assert!(message.contains(cure), "{text}: {message}");
        }
    }

    #[test]
    fn a_table_of_another_family_does_not_suit() {
        let suited = |text: &str| {
            Family::ALL.map(|family| text.parse::<Profile>().unwrap().suits(family).is_ok())
        };
        assert_eq!(suited("uarc=4"), [true, false, false]);
        assert_eq!(suited("altc=4"), [false, true, false]);
        assert_eq!(suited("dmpt=64"), [true, true, false]);
        assert_eq!(suited(""), [true, true, true]);
    }
}
