//! Every finding code, defined once.

mod card;
mod compare;
mod fastreg;
mod host;
mod log;
mod mkey;
mod scenario;
mod snapshot;
mod user;

pub(crate) use card::*;
pub(crate) use compare::*;
pub(crate) use fastreg::*;
pub(crate) use host::*;
pub(crate) use log::*;
pub(crate) use mkey::*;
pub(crate) use scenario::*;
pub(crate) use snapshot::*;
pub(crate) use user::*;

use crate::results::{Finding, Severity};

/// Where a finding stands among those of its severity.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Rank {
    /// It explains other failures although it may be noticed after them, so it comes first.
    Root,
    /// It takes its turn in the order in which things were seen.
    InOrder,
}

/// One finding code.
#[derive(Debug)]
pub(crate) struct Entry {
    pub(crate) code: &'static str,
    /// Its usual severity. A rule may set another, since that depends on the question.
    pub(crate) severity: Severity,
    pub(super) rank: Rank,
    pub(crate) meaning: &'static str,
}

impl Entry {
    pub(crate) fn finding(&self, summary: impl Into<String>) -> Finding {
        Finding {
            code: self.code.to_owned(),
            severity: self.severity,
            summary: summary.into(),
            evidence: Vec::new(),
            next: Vec::new(),
            suspects: Vec::new(),
            consequences: Vec::new(),
            device: None,
            count: 1,
            lines: Vec::new(),
            file: None,
        }
    }
}

/// Defines a constant per entry, and `$list` of them all.
///
/// Each entry reads `NAME = "code", Severity, Rank, "meaning";`.
macro_rules! catalogue {
    ($list:ident: $($name:ident = $code:literal, $severity:ident, $rank:ident, $meaning:literal;)*) => {
        $(pub(crate) const $name: super::Entry = super::Entry {
            code: $code,
            severity: crate::results::Severity::$severity,
            rank: super::Rank::$rank,
            meaning: $meaning,
        };)*
        pub(super) const $list: &[super::Entry] = &[$($name),*];
    };
}
use catalogue;

/// The whole catalogue.
pub(crate) fn entries() -> impl Iterator<Item = &'static Entry> {
    [
        HOST_ENTRIES,
        CARD_ENTRIES,
        COMPARE_ENTRIES,
        FASTREG_ENTRIES,
        LOG_ENTRIES,
        MKEY_ENTRIES,
        SCENARIO_ENTRIES,
        SNAPSHOT_ENTRIES,
        USER_ENTRIES,
    ]
    .into_iter()
    .flatten()
}

pub(crate) fn lookup(code: &str) -> Option<&'static Entry> {
    entries().find(|entry| entry.code == code)
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    const PAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/docs/findings.md");
    const TABLE_HEAD: &str = "| Code | Severity | Meaning |\n|---|---|---|\n";

    /// With `HCADIAG_BLESS=1` it writes the table.
    #[test]
    fn each_code_is_defined_once_and_the_manual_has_it() {
        let by_code: BTreeMap<_, _> = super::entries().map(|entry| (entry.code, entry)).collect();
        assert_eq!(by_code.len(), super::entries().count());
        let row = |entry: &&super::Entry| {
            format!(
                "| `{}` | {} | {} |\n",
                entry.code,
                entry.severity.name(),
                entry.meaning.replace('|', "\\|")
            )
        };
        let page = std::fs::read_to_string(PAGE).unwrap();
        let wanted = format!(
            "{}{TABLE_HEAD}{}",
            page.split(TABLE_HEAD).next().unwrap(),
            by_code.values().map(row).collect::<String>()
        );
        if std::env::var_os("HCADIAG_BLESS").is_some() {
            return std::fs::write(PAGE, wanted).unwrap();
        }
        assert!(
            page == wanted,
            "docs/findings.md is out of date; run this test with HCADIAG_BLESS=1"
        );
    }
}
