//! The distinct problems of a log, each with its count and its consequences, in bounded memory.

use std::collections::{BTreeMap, HashMap};
use std::rc::Rc;

use hw_defs::mlx5;

use super::NodeLog;
use super::devices::{Devices, Kinship};
use super::event::{Item, Subject};
use super::nodes::Nodes;
use crate::diagnosis::{self, Causes, Foldable, Folded};
use crate::observation::{
    DmaReason, ErrorCompletion, Health, Logged, Node, Observation, Observed, Topic,
};

/// Errors and lesser problems each have this many entries, so that neither crowds the other out.
const MAX_PROBLEMS: usize = 250;
const MAX_CONSEQUENCES: usize = 24;
const MAX_LINES: usize = 32;
const MAX_DETAILS: usize = 8;

/// An observation under construction.
pub(super) struct Draft {
    pub(super) seen: Observed,
    subject: Subject,
    /// Evidence that only the first occurrence gives. A repeat may add to the details of `seen`.
    notes: Vec<String>,
    /// The versions under which it happened.
    firmware: Vec<Rc<str>>,
}

impl Draft {
    pub(super) fn new(item: &Item, what: Observation) -> Self {
        let seen = Observed {
            what,
            // An episode has one device, so only what is kept needs its name.
            device: None,
            other_devices: Vec::new(),
            count: item.position.times.into(),
            lines: vec![item.position.line],
            details: Vec::new(),
            family: item.family,
            position: item.position.clone(),
            order: item.order,
            is_past: false,
        };
        Self {
            seen,
            subject: item.subject.clone(),
            notes: item.tie.iter().cloned().collect(),
            firmware: item.firmware.iter().cloned().collect(),
        }
    }

    pub(super) fn of_all<'a>(
        mut items: impl Iterator<Item = &'a Item>,
        what: Observation,
    ) -> Option<Self> {
        let mut draft = Self::new(items.next()?, what);
        items.for_each(|item| draft.add_line(item));
        Some(draft)
    }

    pub(super) fn with(mut self, details: &[String]) -> Self {
        details.iter().for_each(|detail| self.add_detail(detail.clone()));
        self
    }

    pub(super) fn once(&mut self, note: String) {
        self.notes.push(note);
    }

    pub(super) fn quote(&mut self, item: &Item) {
        if !item.quote.is_empty() {
            self.add_detail(format!("The log says: {}", item.quote));
        }
    }

    pub(super) fn add_line(&mut self, item: &Item) {
        if self.seen.lines.len() < MAX_LINES {
            self.seen.lines.push(item.position.line);
        }
        // A health buffer names its firmware only after its first line.
        if self.firmware.is_empty() {
            self.firmware.extend(item.firmware.clone());
        }
    }

    fn add_detail(&mut self, detail: String) {
        if self.seen.details.len() < MAX_DETAILS && !self.seen.details.contains(&detail) {
            self.seen.details.push(detail);
        }
    }

    fn absorb(&mut self, repeat: Self) {
        self.seen.count = self.seen.count.saturating_add(repeat.seen.count);
        self.seen.is_past &= repeat.seen.is_past;
        for version in repeat.firmware {
            if self.firmware.len() < MAX_DETAILS && !self.firmware.contains(&version) {
                self.firmware.push(version);
            }
        }
        self.seen
            .lines
            .extend(repeat.seen.lines.iter().take(MAX_LINES.saturating_sub(self.seen.lines.len())));
        if let (Observation::ErrorCqe { cqe: first, .. }, Observation::ErrorCqe { cqe, .. }) =
            (&self.seen.what, &repeat.seen.what)
            && mlx5::CQE_QPN.get(first) != mlx5::CQE_QPN.get(cqe)
        {
            self.add_detail(format!(
                "Queue pair {:#x} got the same error.",
                mlx5::CQE_QPN.get(cqe)
            ));
        }
        repeat.seen.details.into_iter().for_each(|detail| self.add_detail(detail));
    }

    /// Restates a port's problem as one of whatever is behind it, if it is of that kind.
    fn blame_port(&mut self) -> bool {
        let (kind, corrected) = match self.seen.what {
            Observation::Logged(Logged::PcieError { kind, corrected }) => (kind, corrected),
            Observation::Unhealthy { health: Health::Gone, .. } => ("it stopped answering", false),
            _ => return false,
        };
        self.seen.what = Observation::Logged(Logged::PortError { kind, corrected });
        true
    }

    /// What repeats have in common.
    fn likeness(&self) -> String {
        let without_numbers = |text: &str| {
            let words = text
                .split([' ', ',', '(', ')'])
                .filter(|word| !word.contains(|c: char| c.is_ascii_digit()));
            words.collect::<String>().to_ascii_lowercase()
        };
        match &self.seen.what {
            Observation::ErrorCqe { cqe, .. } => {
                format!(
                    "cqe {:?}",
                    [mlx5::CQE_SYNDROMES, mlx5::CQE_OPCODE, mlx5::CQE_WQE_OPCODE]
                        .map(|field| field.get(cqe))
                )
            }
            Observation::Unhealthy { health: Health::Fatal(buffer), .. } => {
                format!(
                    "health {:?}",
                    (buffer.syndrome, buffer.extended_syndrome, buffer.is_minor())
                )
            }
            Observation::Unhealthy { health: Health::Catastrophic { words, .. }, .. } => {
                format!("buffer {:?}", words.first())
            }
            // A buffer that is gone faults on reads and on writes.
            Observation::Logged(Logged::DmaFault { reason, .. }) => match reason {
                None
                | Some(DmaReason::NotMapped | DmaReason::NotReadable | DmaReason::NotWritable) => {
                    "dma".to_owned()
                }
                Some(reason) => format!("dma {reason:?}"),
            },
            Observation::Logged(Logged::Unrecognised { is_minor, .. }) => {
                format!("unrecognised {is_minor}")
            }
            Observation::Logged(Logged::Completion(error)) => {
                format!("{:?}", ErrorCompletion { qpn: None, ..error.clone() })
            }
            Observation::Logged(Logged::Reported {
                topic: Topic::PortDown | Topic::NoSubnetManager,
                ..
            }) => {
                format!("{:?}", self.seen.what)
            }
            Observation::Logged(Logged::StepFailed(step)) => {
                format!(
                    "step {} {:?}",
                    without_numbers(&step.text),
                    (step.command, step.errno, step.fatal, step.sibling)
                )
            }
            Observation::Logged(Logged::Reported { topic, subject }) => {
                format!("{topic:?} {}", without_numbers(subject))
            }
            what => format!("{what:?}"),
        }
    }

    fn into_observed(mut self) -> Observed {
        self.seen.lines.sort_unstable();
        self.seen.lines.dedup();
        self.seen.details.append(&mut self.notes);
        Observed { device: self.subject.label(), ..self.seen }
    }
}

impl Foldable for Draft {
    fn seen(&self) -> &Observed {
        &self.seen
    }

    fn seen_mut(&mut self) -> &mut Observed {
        &mut self.seen
    }
}

struct Problem {
    draft: Draft,
    likeness: String,
    consequences: Vec<(String, Draft)>,
}

#[derive(Default)]
pub(super) struct Ledger {
    problems: Vec<Problem>,
    indices: HashMap<(Node, Subject, String), usize>,
    /// How many of the entries are errors of an adapter.
    errors: usize,
    left_out: u64,
}

impl Causes<Draft> for Ledger {
    fn add(&mut self, draft: Draft) -> Option<usize> {
        let key = (draft.seen.position.node, draft.subject.clone(), draft.likeness());
        if let Some(&index) = self.indices.get(&key) {
            self.problems[index].draft.absorb(draft);
            return Some(index);
        }
        let is_error = diagnosis::is_error(&draft.seen.what) && draft.seen.family.is_some();
        if (if is_error { self.errors } else { self.problems.len() - self.errors }) == MAX_PROBLEMS
        {
            self.left_out += 1;
            return None;
        }
        self.errors += usize::from(is_error);
        self.problems.push(Problem { draft, likeness: key.2.clone(), consequences: Vec::new() });
        self.indices.insert(key, self.problems.len() - 1);
        Some(self.problems.len() - 1)
    }

    fn add_consequence(&mut self, cause: usize, draft: Draft) {
        let (problem, likeness) = (&mut self.problems[cause], draft.likeness());
        if likeness == problem.likeness {
            problem.draft.absorb(draft);
        } else if let Some((_, first)) =
            problem.consequences.iter_mut().find(|known| known.0 == likeness)
        {
            first.absorb(draft);
        } else if problem.consequences.len() < MAX_CONSEQUENCES {
            let delay = draft
                .seen
                .position
                .seconds_since(&problem.draft.seen.position)
                .filter(|&delay| delay >= 1.0);
            if let (Observation::Unhealthy { health: Health::Gone, .. }, Some(delay)) =
                (&draft.seen.what, delay)
            {
                problem
                    .draft
                    .once(format!("The card stopped answering on PCI {delay:.0} s later."));
            }
            problem.consequences.push((likeness, draft));
        }
    }
}

impl Ledger {
    /// For each node, every cause in the log's order.
    pub(super) fn into_logs(mut self, devices: &Devices, nodes: &Nodes) -> Vec<NodeLog> {
        self.problems.sort_by_key(|problem| problem.draft.seen.order);
        let mut logs: BTreeMap<Node, NodeLog> = BTreeMap::new();
        for Problem { mut draft, mut consequences, .. } in self.problems {
            let node = draft.seen.position.node;
            let log = logs.entry(node).or_default();
            log.name = nodes.name(node).map(String::from);
            draft.notes.extend(devices.firmware_note(node, &draft.subject, &draft.firmware));
            draft.notes.extend(nodes.name(node).map(|name| format!("Logged by {name}.")));
            let is_at_port =
                devices.may_lead_to_adapter(node, &draft.subject) && draft.blame_port();
            match devices.kinship(node, &draft.subject) {
                _ if is_at_port => consequences.clear(),
                Kinship::Adapter => {}
                _ if draft.seen.family.is_some() => {}
                // A card without firmware shows no family.
                _ if matches!(draft.seen.what, Observation::Logged(Logged::Reported { topic: Topic::FlashRecovery, .. })) => {}
                Kinship::Possible => draft.once("The log does not show whether this device is a Mellanox adapter; `lspci -nn` does.".to_owned()),
                Kinship::Foreign(owner) => {
                    if let Observation::Logged(Logged::StepFailed(step)) = &draft.seen.what {
                        draft.seen.details.push(format!("The log says: {}", step.text));
                    }
                    draft.seen.what = Observation::Logged(Logged::OtherDevice { owner });
                    consequences.clear();
                }
            }
            let consequences = consequences.into_iter().map(|(_, it)| it.into_observed()).collect();
            log.folded.push(Folded { cause: draft.into_observed(), consequences });
        }
        for log in logs.values_mut() {
            log.folded = diagnosis::fold_across(std::mem::take(&mut log.folded));
        }
        let left_out = (self.left_out > 0)
            .then(|| NodeLog::of(Observation::Logged(Logged::LeftOut(self.left_out)).into()));
        logs.into_values().chain(left_out).collect()
    }
}
