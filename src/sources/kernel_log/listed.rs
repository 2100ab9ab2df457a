//! Enters what tools have listed beside what the messages say.

use std::collections::HashMap;

use hw_defs::adapters::{Family, Product};

use super::NodeLog;
use super::event::{Item, Learned, LogEvent, Subject};
use super::nodes::Nodes;
use super::reader::LogReader;
use crate::base::Errno;
use crate::diagnosis::Folded;
use crate::observation::{
    Application, Logged, Node, Observation, Observed, Position, VerbsFailure,
};
use crate::sources::listings::{Entry, Label};

/// So many cards get a note on their keys.
const MAX_KEY_NOTES: usize = 8;
/// The InfiniHost, and the InfiniHost III Ex in its mode.
const TAVOR_IDS: [u16; 2] = [0x5a44, 0x6278];

/// An adapter that a tool has listed.
pub(super) struct Card {
    node: Node,
    subject: Subject,
    family: Family,
    product: Option<&'static Product>,
    line: u64,
}

pub(super) fn enter(entries: Vec<Entry>, reader: &mut LogReader, nodes: &mut Nodes) -> Vec<Card> {
    let mut products = HashMap::new();
    let mut cards: Vec<Card> = Vec::new();
    let mut names_of_family: HashMap<_, Vec<String>> = HashMap::new();
    for entry in &entries {
        if let Label::Name(name) = &entry.label {
            let names = names_of_family.entry((entry.node.clone(), entry.family)).or_default();
            if names.len() < 2 && !names.contains(name) {
                names.push(name.clone());
            }
        }
    }
    for entry in entries {
        let node = entry.node.as_ref().map_or(0, |name| {
            nodes.enter(name);
            nodes.current
        });
        let is_only_name = names_of_family
            .get(&(entry.node.clone(), entry.family))
            .is_some_and(|it| it.len() == 1);
        let mut subject = subject_of(&entry, node, is_only_name, reader);
        // Two machines' listings may stand in one paste, with nothing to tell them apart.
        if let Some(id) = entry.product.map(|product| product.device_id)
            && *products.entry((node, subject.clone())).or_insert(id) != id
        {
            subject = Subject::Name(format!("{} of line {}", entry.label, entry.line));
        }
        let family = entry.family.or(reader.devices.family_of(node, &subject));
        if let Some(family) = family {
            reader.devices.add(node, &subject, family);
            reader.adapter_lines += 1;
            match cards.iter_mut().find(|card| (card.node, &card.subject) == (node, &subject)) {
                Some(card) => card.product = card.product.or(entry.product),
                None => cards.push(Card {
                    node,
                    subject: subject.clone(),
                    family,
                    product: entry.product,
                    line: entry.line,
                }),
            }
        }
        let facts = entry.facts.into_iter().map(|(name, value)| Learned::Fact(name, value));
        let known = [entry.product.map(Learned::Product), entry.firmware.map(Learned::Firmware)];
        for learned in known.into_iter().flatten().chain(facts) {
            reader.devices.learn(node, &subject, &learned);
        }
        for problem in entry.problems {
            let position =
                Position { line: problem.line, seconds: None, node, times: problem.count };
            let event = LogEvent::Seen(problem.what, problem.details);
            reader.push(Item::new(event, subject.clone(), family, position));
        }
    }
    cards
}

/// An RDMA name is the adapter with an address only if there is one of each.
fn subject_of(entry: &Entry, node: Node, is_only_name: bool, reader: &LogReader) -> Subject {
    match &entry.label {
        Label::Address(address) => Subject::Address(*address),
        Label::Name(name) => {
            let mut own = reader.devices.addresses(node).filter(|it| Some(it.1) == entry.family);
            match (own.next(), own.next()) {
                (Some((address, _)), None) if is_only_name => Subject::Address(address),
                _ => Subject::Name(name.clone()),
            }
        }
    }
}

/// Where a registration failed for a reason that the log does not show, says of each listed card
/// where it keeps its keys.
pub(super) fn locate_keys(cards: &[Card], logs: &mut Vec<NodeLog>, nodes: &Nodes) {
    let is_unexplained = |folded: &Folded| {
        let Observation::Logged(Logged::Application(Application { failure, .. })) =
            folded.cause.what
        else {
            return false;
        };
        matches!(
            failure,
            VerbsFailure::RegistrationMentioned
                | VerbsFailure::Registration {
                    errno: None | Some(Errno::ENOMEM | Errno::EAGAIN),
                    ..
                }
        )
    };
    if !logs.iter().flat_map(|log| &log.folded).any(is_unexplained) {
        return;
    }
    // A card's further functions keep theirs where its first does.
    let is_first = |card: &&Card| {
        !matches!(card.subject, Subject::Address(address) if address.function > 0 && cards.iter().any(|other| {
            matches!(other.subject, Subject::Address(first) if (other.node, first.domain, first.bus, first.function) == (card.node, address.domain, address.bus, 0))
        }))
    };
    for card in cards.iter().filter(is_first).take(MAX_KEY_NOTES) {
        let is_on_card = match card.family {
            Family::Mthca => card.product.map(|product| TAVOR_IDS.contains(&product.device_id)),
            Family::Mlx4 | Family::Mlx5 => Some(false),
        };
        let what = Observation::Logged(Logged::KeyLocation { family: card.family, is_on_card });
        let (device, lines, family) = (card.subject.label(), vec![card.line], Some(card.family));
        let note = NodeLog::of(Observed { device, lines, family, ..what.into() });
        logs.push(NodeLog { name: nodes.name(card.node).map(String::from), ..note });
    }
}
