//! The distinct problems of a log, each with its count and its consequences, in bounded memory.

use std::collections::{BTreeSet, HashMap};
use std::rc::Rc;

use hw_defs::adapters::Family;
use hw_defs::mlx5;

use super::devices::{Devices, Standing};
use super::episode::{Role, role};
use super::event::{Item, Place, Subject};
use crate::observation::{Health, Logged, Observation, Observed};

/// Errors and lesser problems each have this many places, so that neither crowds the other out.
pub(super) const MOST_ENTRIES: usize = 250;
const MOST_CONSEQUENCES: usize = 24;
const MOST_LINES: usize = 32;
const MOST_DETAILS: usize = 8;

/// An observation under construction.
pub(super) struct Record {
    pub(super) what: Observation,
    pub(super) family: Option<Family>,
    pub(super) place: Place,
    pub(super) order: u64,
    pub(super) lines: Vec<u64>,
    subject: Subject,
    count: u64,
    /// Evidence of which a repeat may have more.
    details: Vec<String>,
    /// Evidence that only the first occurrence gives.
    notes: Vec<String>,
}

impl Record {
    pub(super) fn new(item: &Item, what: Observation) -> Self {
        Self {
            what,
            family: item.family,
            place: item.place.clone(),
            order: item.order,
            lines: vec![item.place.line],
            subject: item.subject.clone(),
            count: 1,
            details: Vec::new(),
            notes: item.tie.iter().cloned().collect(),
        }
    }

    pub(super) fn of_all<'a>(
        mut items: impl Iterator<Item = &'a Item>,
        what: Observation,
    ) -> Option<Self> {
        let mut record = Self::new(items.next()?, what);
        items.for_each(|item| record.add_line(item));
        Some(record)
    }

    pub(super) fn with(mut self, details: &[String]) -> Self {
        details.iter().for_each(|detail| self.add_detail(detail.clone()));
        self
    }

    pub(super) fn once(&mut self, note: String) {
        self.notes.push(note);
    }

    pub(super) fn quote(&mut self, item: &Item) {
        self.add_detail(format!("The log says: {}", item.quote));
    }

    pub(super) fn add_line(&mut self, item: &Item) {
        if self.lines.len() < MOST_LINES {
            self.lines.push(item.place.line);
        }
    }

    fn add_detail(&mut self, detail: String) {
        if self.details.len() < MOST_DETAILS && !self.details.contains(&detail) {
            self.details.push(detail);
        }
    }

    pub(super) fn is_error(&self) -> bool {
        match (&self.what, role(&self.what)) {
            (Observation::Logged(Logged::StepFailed(step)), _) => step.fatal,
            (_, role) => !matches!(role, Role::Step | Role::Aside),
        }
    }

    fn absorb(&mut self, repeat: Self) {
        self.count += repeat.count;
        self.lines.extend(repeat.lines.iter().take(MOST_LINES.saturating_sub(self.lines.len())));
        if let (Observation::ErrorCqe { cqe: first, .. }, Observation::ErrorCqe { cqe, .. }) =
            (&self.what, &repeat.what)
            && mlx5::CQE_QPN.get(first) != mlx5::CQE_QPN.get(cqe)
        {
            self.add_detail(format!(
                "Queue pair {:#x} got the same error.",
                mlx5::CQE_QPN.get(cqe)
            ));
        }
        repeat.details.into_iter().for_each(|detail| self.add_detail(detail));
    }

    /// What repeats have in common.
    fn likeness(&self) -> String {
        let without_numbers = |text: &str| {
            let words = text
                .split([' ', ',', '(', ')'])
                .filter(|word| !word.contains(|c: char| c.is_ascii_digit()));
            words.collect::<String>().to_ascii_lowercase()
        };
        match &self.what {
            Observation::ErrorCqe { cqe, .. } => {
                format!(
                    "cqe {:?}",
                    [mlx5::CQE_SYNDROMES, mlx5::CQE_OPCODE, mlx5::CQE_WQE_OPCODE]
                        .map(|field| field.get(cqe))
                )
            }
            Observation::Unhealthy { health: Health::Fatal(buffer), .. } => {
                format!("health {:?}", (buffer.syndrome, buffer.extended_syndrome))
            }
            Observation::Unhealthy { health: Health::Catastrophic { words, .. }, .. } => {
                format!("buffer {:?}", words.first())
            }
            Observation::Logged(Logged::DmaFault { .. }) => "dma".to_owned(),
            // A sibling's address is the news in such a step.
            Observation::Logged(Logged::StepFailed(step)) if !step.text.contains("same card") => {
                format!(
                    "step {} {:?}",
                    without_numbers(&step.text),
                    (step.command, step.errno, step.fatal)
                )
            }
            Observation::Logged(Logged::Reported { topic, subject }) => {
                format!("{topic:?} {}", without_numbers(subject))
            }
            what => format!("{what:?}"),
        }
    }

    fn into_observed(mut self, aftermath: bool) -> Observed {
        self.lines.sort_unstable();
        self.lines.dedup();
        self.details.append(&mut self.notes);
        Observed {
            what: self.what,
            device: self.subject.label(),
            count: self.count,
            lines: self.lines,
            details: self.details,
            aftermath,
        }
    }
}

struct Entry {
    record: Record,
    likeness: String,
    hosts: BTreeSet<Rc<str>>,
    consequences: Vec<(String, Record)>,
}

#[derive(Default)]
pub(super) struct Ledger {
    entries: Vec<Entry>,
    places: HashMap<(Subject, String), usize>,
    /// How many of the entries are errors of an adapter.
    errors: usize,
    left_out: u64,
}

impl Ledger {
    /// Gives the entry that holds the record, if there was room for it.
    pub(super) fn add(&mut self, record: Record) -> Option<usize> {
        let key = (record.subject.clone(), record.likeness());
        let host = Rc::clone(&record.place.host);
        if let Some(&index) = self.places.get(&key) {
            let entry = &mut self.entries[index];
            entry.record.absorb(record);
            if entry.hosts.len() < MOST_LINES {
                entry.hosts.insert(host);
            }
            return Some(index);
        }
        let is_error = record.is_error() && record.family.is_some();
        if (if is_error { self.errors } else { self.entries.len() - self.errors }) == MOST_ENTRIES {
            self.left_out += 1;
            return None;
        }
        self.errors += usize::from(is_error);
        self.entries.push(Entry {
            record,
            likeness: key.1.clone(),
            hosts: [host].into(),
            consequences: Vec::new(),
        });
        self.places.insert(key, self.entries.len() - 1);
        Some(self.entries.len() - 1)
    }

    pub(super) fn add_consequence(&mut self, cause: usize, record: Record) {
        let (entry, likeness) = (&mut self.entries[cause], record.likeness());
        if likeness == entry.likeness {
            entry.record.absorb(record);
        } else if let Some((_, first)) =
            entry.consequences.iter_mut().find(|known| known.0 == likeness)
        {
            first.absorb(record);
        } else if entry.consequences.len() < MOST_CONSEQUENCES {
            let delay =
                record.place.seconds_since(&entry.record.place).filter(|&delay| delay >= 1.0);
            if let (Observation::Unhealthy { health: Health::Gone, .. }, Some(delay)) =
                (&record.what, delay)
            {
                entry.record.once(format!("The card stopped answering on PCI {delay:.0} s later."));
            }
            entry.consequences.push((likeness, record));
        }
    }

    pub(super) fn family_of_unnamed(&self) -> Option<Family> {
        let records = self.entries.iter().map(|entry| &entry.record);
        records.filter(|record| record.subject == Subject::Unnamed).find_map(|record| record.family)
    }

    /// Every cause in the log's order, each followed by its consequences.
    pub(super) fn into_observed(mut self, devices: &Devices) -> Vec<Observed> {
        let has_several_hosts = self
            .entries
            .iter()
            .flat_map(|entry| &entry.hosts)
            .filter(|host| !host.is_empty())
            .collect::<BTreeSet<_>>()
            .len()
            > 1;
        self.entries.sort_by_key(|entry| entry.record.order);
        let mut observed = Vec::new();
        for Entry { mut record, hosts, mut consequences, .. } in self.entries {
            if has_several_hosts {
                record.once(format!(
                    "Logged by {}.",
                    Vec::from_iter(hosts.iter().map(|host| &**host)).join(", ")
                ));
            }
            match devices.standing(&record.subject) {
                Standing::Adapter => {}
                _ if record.family.is_some() => {}
                Standing::Possible => record.once("The log does not show whether this device is a Mellanox adapter; `lspci -nn` does.".to_owned()),
                Standing::Foreign(owner) => {
                    if let Observation::Logged(Logged::StepFailed(step)) = &record.what {
                        record.details.push(format!("The log says: {}", step.text));
                    }
                    record.what = Observation::Logged(Logged::OtherDevice { owner });
                    consequences.clear();
                }
            }
            observed.push(record.into_observed(false));
            observed.extend(consequences.into_iter().map(|(_, record)| record.into_observed(true)));
        }
        if self.left_out > 0 {
            observed.push(Observation::Logged(Logged::LeftOut(self.left_out)).into());
        }
        observed
    }
}
