//! The output of `devlink health` and `devlink dev info`, as text or as JSON. Both are a series of
//! keys and values once the punctuation is gone.

use hw_defs::adapters::Family;

use super::{Entry, Label, Line, MAX_ENTRIES, short};
use crate::observation::{Logged, Observation};
use crate::sources::kernel_log::family_of;

const MAX_REPORTERS: usize = 16;

/// A device or one of its ports.
pub(super) struct Handle {
    entry: Entry,
    reporters: Vec<Reporter>,
}

#[derive(Default)]
struct Reporter {
    line: u64,
    name: String,
    is_in_error: Option<bool>,
    errors: Option<u64>,
    recoveries: Option<u64>,
}

fn words<'a>(line: &Line<'a>) -> impl Iterator<Item = &'a str> {
    let words = line.lower.split([' ', '"', ',', '{', '}', '[', ']']);
    words.map(|word| word.trim_matches(':')).filter(|word| !word.is_empty())
}

/// Such as `pci/0000:01:00.0/65535` or `auxiliary/mlx5_core.eth.0`.
fn label(word: &str) -> Option<Label> {
    let mut parts = word.split('/');
    match (parts.next()?, parts.next()?) {
        ("pci", address) => address.parse().ok().map(Label::Address),
        ("auxiliary", name) => family_of(name).map(|_| Label::Name(short(name))),
        _ => None,
    }
}

pub(super) fn has_handle(line: &Line<'_>) -> bool {
    words(line).any(|word| label(word).is_some())
}

pub(super) fn read(line: &Line<'_>, handles: &mut Vec<Handle>) {
    let mut key = "";
    for word in words(line) {
        match label(word) {
            Some(_) if handles.len() >= MAX_ENTRIES => return,
            Some(label) => {
                handles.push(Handle { entry: Entry::new(line, label), reporters: Vec::new() })
            }
            None => handles.last_mut().into_iter().for_each(|it| it.set(line.number, key, word)),
        }
        key = word;
    }
}

impl Handle {
    fn set(&mut self, line: u64, key: &str, value: &str) {
        let has_room = self.reporters.len() < MAX_REPORTERS;
        match (key, self.reporters.last_mut()) {
            ("driver", _) => self.entry.family = self.entry.family.or(family_of(value)),
            ("fw.version", _) => {
                self.entry.firmware = self.entry.firmware.take().or(Some(short(value)))
            }
            // Older versions say "name".
            ("reporter" | "name", _) if has_room => {
                self.reporters.push(Reporter { line, name: short(value), ..Reporter::default() });
            }
            ("state", Some(last)) if matches!(value, "healthy" | "error") => {
                last.is_in_error.get_or_insert(value == "error");
            }
            ("error", Some(last)) => last.errors = last.errors.or(value.parse().ok()),
            ("recover", Some(last)) => last.recoveries = last.recoveries.or(value.parse().ok()),
            _ => {}
        }
    }

    pub(super) fn into_entry(self) -> Option<Entry> {
        let Self { mut entry, reporters } = self;
        let has = |name| reporters.iter().any(|it| it.name == name && it.is_in_error.is_some());
        // Broadcom's driver has had "fw_fatal" too, beside "fw_reset".
        if has("vnic") || (has("fw_fatal") && !has("fw_reset")) {
            entry.family = Some(Family::Mlx5);
        }
        for Reporter { line, name, is_in_error, errors, recoveries } in reporters {
            if let (Some(is_in_error), Some(errors)) = (is_in_error, errors)
                && (is_in_error || errors > 0)
            {
                let recoveries = recoveries.unwrap_or(0);
                entry.report(
                    line,
                    Observation::Logged(Logged::Reporter { name, is_in_error, errors, recoveries }),
                );
            }
        }
        if let (Label::Name(name), false) = (&entry.label, entry.problems.is_empty()) {
            entry.family = family_of(name);
        }
        (entry.family.is_some() || !entry.problems.is_empty()).then_some(entry)
    }
}
