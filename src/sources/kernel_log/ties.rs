//! Ties messages that name no adapter by address to one, where address or order supports it.

use hw_defs::adapters::Family;

use super::devices::Devices;
use super::event::HealthLine::{MissedCount, Syndrome};
use super::event::{Item, LogEvent, Subject, Tone};
use crate::base::PciAddress;
use crate::observation::{FailedStep, Logged, Node, Observation, Reach, Stage, Topic};

/// How many items to either side are searched, so that the work stays linear.
pub(super) const WINDOW: usize = 64;
pub(super) const ADJACENT_LINES: u64 = 8;
pub(super) const AT_ONCE: Reach = Reach { seconds: 10.0, lines: ADJACENT_LINES };

pub(super) fn tie(items: &mut [Item], devices: &mut Devices) {
    for index in 0..items.len() {
        drop_second_handler(items, index);
    }
    // Those with no name at all take their neighbours' devices, so they come last.
    let (unnamed, named): (Vec<_>, Vec<_>) =
        (0..items.len()).partition(|&index| items[index].subject == Subject::Unnamed);
    // A requester id may turn out to be a port's, which then gets a turn as such.
    let requesters: Vec<_> = (0..items.len())
        .filter(|&index| matches!(items[index].subject, Subject::Requester(_)))
        .collect();
    for index in requesters.into_iter().chain(named).chain(unnamed) {
        let Some((subject, how)) = better_subject(items, index, devices) else { continue };
        items[index].family =
            items[index].family.or(devices.family_of(items[index].position.node, &subject));
        items[index].tie = how.or(items[index].tie.take());
        items[index].subject = subject;
    }
    for index in 0..items.len() {
        tie_to_sick_sibling(items, index);
    }
    for item in items {
        if let (Subject::Name(_), Some(family)) = (&item.subject, item.family) {
            devices.add(item.position.node, &item.subject, family);
        }
    }
}

/// The items around `index` from the same node, nearest first.
fn around(items: &[Item], index: usize) -> impl Iterator<Item = &Item> {
    let places =
        (1..=WINDOW).flat_map(move |step| [index.checked_add(step), index.checked_sub(step)]);
    places
        .flatten()
        .filter_map(|at| items.get(at))
        .filter(move |item| item.position.node == items[index].position.node)
}

fn adjacent(items: &[Item], index: usize) -> impl Iterator<Item = &Item> {
    around(items, index).filter(move |item| {
        item.position.line.abs_diff(items[index].position.line) <= ADJACENT_LINES
    })
}

fn better_subject(
    items: &[Item],
    index: usize,
    devices: &Devices,
) -> Option<(Subject, Option<String>)> {
    let item = &items[index];
    let node = item.position.node;
    let adapter_in_trouble = |other: &&Item| other.family.is_some() && other.event.is_trouble();
    match (&item.subject, &item.event) {
        (_, LogEvent::Boot | LogEvent::Frame(_) | LogEvent::PagesFrame(_)) => None,
        (&Subject::Requester(id), _) => {
            let mut known = devices.addresses(node).map(|(address, _)| address);
            let address = known.find(|&address| PciAddress { domain: 0, ..address } == id);
            Some((Subject::Address(address.unwrap_or(id)), None))
        }
        (&Subject::Domain(domain), _) => {
            let (address, _) =
                devices.addresses(node).find(|(address, _)| address.domain == domain)?;
            Some((
                Subject::Address(address),
                Some(format!(
                    "The host bridge of PCI domain {domain:04x} reported it; the adapter is below that bridge."
                )),
            ))
        }
        (
            &Subject::Address(port),
            LogEvent::Seen(Observation::Logged(Logged::PcieError { corrected, .. }), _)
            | LogEvent::PcieNotice { corrected },
        ) if devices.is_port(node, port) => {
            if let Some(below) = devices.below(node, port) {
                return Some((
                    Subject::Address(below?),
                    Some(format!("Port {port}, above the adapter, reported it.")),
                ));
            }
            let victim = around(items, index)
                .filter(adapter_in_trouble)
                .find(|other| !corrected && other.position.is_near(&item.position, AT_ONCE))?;
            let how = format!(
                "Port {port} reported it as the adapter failed; the log does not show whether the adapter is below it."
            );
            Some((victim.subject.clone(), Some(how)))
        }
        (Subject::Address(_), _) => None,
        (Subject::Name(name), _) if name.contains(".sf.") => None,
        (Subject::Name(name), _) => {
            let address = address_in_name(name)
                .filter(|&address| devices.family_of(node, &Subject::Address(address)).is_some());
            if let Some(address) = address {
                return Some((Subject::Address(address), None));
            }
            let family = item.family?;
            let is_only_name = |other: &Item| {
                other.family != item.family
                    || !matches!(&other.subject, Subject::Name(other) if other != name)
            };
            if let Some(only) = only_adapter(devices, node, family)
                .filter(|_| around(items, index).all(is_only_name))
            {
                let how = format!(
                    "The log calls it {name}, and shows no other {family} adapter than this one."
                );
                return Some((Subject::Address(only), Some(how)));
            }
            // A step that merely failed belongs to the refusal beside it.
            let cause = adjacent(items, index)
                .filter(|_| {
                    matches!(item.event, LogEvent::Step(_) | LogEvent::Unrecognised(Tone::Failure))
                })
                .find(|other| {
                    let is_cause = match &other.event {
                        LogEvent::Step(step) => step.stage.is_some_and(Stage::is_reason),
                        event => matches!(event, LogEvent::Seen(..)),
                    };
                    is_cause
                        && other.family == item.family
                        && matches!(other.subject, Subject::Address(_))
                })?;
            Some((cause.subject.clone(), None))
        }
        (Subject::Unnamed, _) if is_handler(item) => {
            let how = "The log shows no other device under VFIO than this one.".to_owned();
            Some((Subject::Address(devices.only_passed_through()?), Some(how)))
        }
        // A module's parameters belong to none of its devices.
        (
            Subject::Unnamed,
            LogEvent::Seen(
                Observation::Logged(Logged::Reported { topic: Topic::IgnoredParameter, .. }),
                _,
            ),
        ) => None,
        (Subject::Unnamed, event) => {
            let fits = |other: &&Item| match (item.family, event) {
                (_, LogEvent::Detail) => {
                    other.event.is_trouble() && other.position.line <= item.position.line
                }
                (Some(family), _) => other.family == Some(family),
                (None, LogEvent::Seen(Observation::Logged(Logged::Reported { topic, .. }), _)) => {
                    *topic == Topic::EmptyEvent
                        && other.family.is_some_and(|family| family != Family::Mlx5)
                }
                (None, _) => false,
            };
            let neighbour =
                adjacent(items, index).filter(|other| other.subject != Subject::Unnamed).find(fits);
            let subject = neighbour.map(|other| other.subject.clone());
            Some((
                subject
                    .or_else(|| only_adapter(devices, node, item.family?).map(Subject::Address))?,
                None,
            ))
        }
    }
}

/// Whether it lists a handler of a line on which nobody cared. VFIO's has no family.
fn is_handler(item: &Item) -> bool {
    matches!(
        item.event,
        LogEvent::Seen(
            Observation::Logged(Logged::Reported { topic: Topic::UnhandledInterrupt, .. }),
            _
        )
    )
}

/// Where VFIO shares the line with an adapter's driver, the adapter's finding says it all.
fn drop_second_handler(items: &mut [Item], index: usize) {
    if is_handler(&items[index])
        && items[index].family.is_none()
        && adjacent(items, index).any(|other| is_handler(other) && other.family.is_some())
    {
        items[index].event = LogEvent::Routine;
    }
}

fn only_adapter(devices: &Devices, node: Node, family: Family) -> Option<PciAddress> {
    let mut adapters = devices.addresses(node).filter(|adapter| adapter.1 == family);
    adapters.next().filter(|_| adapters.next().is_none()).map(|adapter| adapter.0)
}

/// rdma-core names a device after its address, in decimal: `rocep1s0f1`, `ibp59s0`.
fn address_in_name(name: &str) -> Option<PciAddress> {
    let position = name.strip_prefix("rocep").or(name.strip_prefix("ibp"))?;
    let (bus, rest) = position.split_once('s')?;
    let (device, function) = rest.split_once('f').unwrap_or((rest, "0"));
    Some(PciAddress {
        domain: 0,
        bus: bus.parse().ok()?,
        device: device.parse().ok()?,
        function: function.parse().ok()?,
    })
}

/// Functions of one card share their firmware, and only one of them may print its health buffer.
fn tie_to_sick_sibling(items: &mut [Item], index: usize) {
    let item = &items[index];
    let (LogEvent::Health(MissedCount), &Subject::Address(own)) = (&item.event, &item.subject)
    else {
        return;
    };
    let buffers = || {
        around(items, index).filter(|other| {
            matches!(other.event, LogEvent::Health(Syndrome(_)))
                && other.position.is_near(&item.position, Reach { lines: 40, ..AT_ONCE })
        })
    };
    let on_the_same_card = |other: &&Item| matches!(other.subject, Subject::Address(address) if (address.domain, address.bus) == (own.domain, own.bus));
    let has_own_buffer = buffers().any(|other| other.subject == item.subject);
    let sibling = buffers().find(on_the_same_card).map(|sibling| sibling.subject.clone());
    if let Some(sibling) = sibling.filter(|_| !has_own_buffer) {
        let text = format!("the health counter of {own}, on the same card, stopped too");
        let step = FailedStep { text, sibling: Some(own), ..FailedStep::default() };
        (items[index].subject, items[index].event) = (sibling, LogEvent::Step(step));
    }
}
