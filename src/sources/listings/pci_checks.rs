//! What the functions of an `lspci` listing show, each by itself and beside the port above it.

use std::collections::HashMap;

use super::lspci::{Function, Kind};
use super::{Entry, Problem};
use crate::observation::{Health, HostFact, Logged, Observation, Pcie, Topic};
use crate::results::Link;

/// Without ARI a bus has this many functions.
const FUNCTIONS_WITHOUT_ARI: u32 = 8;

/// A node, a domain and a bus: the functions of one card.
type Bus<'a> = (Option<&'a str>, u32, u8);

fn bus(function: &Function) -> Option<Bus<'_>> {
    function.address.map(|address| (function.node.as_deref(), address.domain, address.bus))
}

pub(super) fn entries(functions: &[Function]) -> Vec<Entry> {
    let (mut ports, mut cards) = (HashMap::new(), HashMap::<_, Vec<&Function>>::new());
    for function in functions {
        match (function.kind(), bus(function), function.fields.secondary_bus) {
            (Kind::Bridge, Some((node, domain, _)), Some(below)) => {
                ports.insert((node, domain, below), function);
            }
            (Kind::Adapter(..), Some(bus), _) => cards.entry(bus).or_default().push(function),
            _ => {}
        }
    }
    let entry = |function: &Function| {
        let mut entry = function.entry();
        match function.kind() {
            Kind::Adapter(family, product) => {
                (entry.family, entry.product) = (Some(family), product)
            }
            Kind::InFlashRecovery => {
                entry.report(function.line, reported(Topic::FlashRecovery, ""));
                return Some(entry);
            }
            Kind::Bridge | Kind::Other => return None,
        }
        let alone = [function];
        let card = bus(function).and_then(|bus| cards.get(&bus)).map_or(&alone[..], Vec::as_slice);
        let is_virtual = entry.product.is_some_and(|product| product.is_virtual);
        entry.facts = facts(function);
        if function.reads_all_ones() {
            entry.problems.extend(all_ones(function, card, is_virtual));
        } else {
            check_function(function, &mut entry);
        }
        // The functions of a card share its link.
        let first_with_link = card.iter().find(|it| it.fields.link_status.is_some());
        if !is_virtual && first_with_link.is_some_and(|first| first.line == function.line) {
            check_path(
                function,
                bus(function).and_then(|bus| ports.get(&bus).copied()),
                &mut entry,
            );
        }
        Some(entry)
    };
    functions.iter().filter_map(entry).collect()
}

fn reported(topic: Topic, subject: &str) -> Observation {
    Observation::Logged(Logged::Reported { topic, subject: subject.to_owned() })
}

fn pcie(fact: Pcie) -> Observation {
    Observation::Host(HostFact::Pcie(fact))
}

fn link(function: &Function) -> Option<Link> {
    let (_, (speed_gts, width)) = function.fields.link_status?;
    let (max_speed_gts, max_width) = function.fields.link_capability.unwrap_or((speed_gts, width));
    Some(Link { speed_gts, width, max_speed_gts, max_width })
}

fn facts(function: &Function) -> Vec<(&'static str, String)> {
    let fields = &function.fields;
    let msix = fields.msix.map(|(_, msix)| {
        format!(
            "{} vectors, {}",
            msix.vectors,
            if msix.is_enabled { "enabled" } else { "disabled" }
        )
    });
    let facts = [
        ("PCI id", function.ids().map(|(vendor, device)| format!("{vendor:04x}:{device:04x}"))),
        ("mode", function.link_layer().map(String::from)),
        ("driver", fields.driver.clone()),
        ("config space", function.reads_all_ones().then(|| "all ones".to_owned())),
        ("link", link(function).map(|link| link.to_string())),
        ("ASPM", fields.aspm.clone()),
        (
            "payload",
            fields.payload.map(|(_, (bytes, read))| format!("{bytes} bytes, reads of {read}")),
        ),
        ("MSI-X", msix),
        ("SR-IOV", fields.virtual_functions.map(|(_, count)| format!("{count} enabled"))),
    ];
    facts.into_iter().filter_map(|(name, value)| Some((name, value?))).collect()
}

/// One problem for all of a card's functions that read all ones, which the first of them gets.
fn all_ones(function: &Function, card: &[&Function], is_virtual: bool) -> Option<Problem> {
    let (blank, answering): (Vec<&Function>, Vec<_>) =
        card.iter().partition(|it| it.reads_all_ones());
    let (first, last) = (blank.first().filter(|first| first.line == function.line)?, blank.last()?);
    let needs_ari =
        |function: &&Function| function.address.is_some_and(|address| address.device > 0);
    let what = match is_virtual && blank.iter().all(needs_ari) && !answering.iter().any(needs_ari) {
        true => {
            Observation::Logged(Logged::BeyondAri { first_eight_answer: !answering.is_empty() })
        }
        false => Observation::Unhealthy { health: Health::Gone, during: None },
    };
    let which = match last.address.filter(|_| blank.len() > 1) {
        Some(last) => format!("{} functions, up to {last}", blank.len()),
        None => "the function".to_owned(),
    };
    let details = vec![format!("lspci shows revision ff or header type 7f for {which}.")];
    Some(Problem { line: first.line, what, count: 1, details })
}

fn check_function(function: &Function, entry: &mut Entry) {
    let fields = &function.fields;
    if let Some((line, bar)) = fields.unassigned_bar {
        entry.report(line, pcie(Pcie::BarUnassigned(bar)));
    }
    // vfio-pci enables MSI-X only for a user that asks for it.
    let driver =
        fields.driver.as_deref().filter(|driver| !driver.contains("vfio") && *driver != "pci-stub");
    match (fields.msix, driver) {
        (Some((line, msix)), _) if msix.is_enabled && msix.is_masked => {
            entry.report(line, reported(Topic::MsixMasked, ""))
        }
        (Some((line, msix)), Some(driver)) if !msix.is_enabled => {
            entry.report(line, reported(Topic::MsixOff, driver))
        }
        _ => {}
    }
    check_aer(function, entry);
}

/// `function` is the adapter or the port above it.
fn check_aer(function: &Function, entry: &mut Entry) {
    let fields = &function.fields;
    for (bits, uncorrectable) in [(&fields.uncorrectable, true), (&fields.corrected, false)] {
        if let (Some((line, bits)), Some(reporter)) = (bits, function.address)
            && !bits.is_empty()
        {
            let what = Logged::AerStatus { reporter, bits: bits.clone(), uncorrectable };
            entry.report(*line, Observation::Logged(what));
        }
    }
}

fn check_path(function: &Function, port: Option<&Function>, entry: &mut Entry) {
    let fields = &function.fields;
    if let Some(((line, _), own)) = fields.link_status.zip(link(function).filter(Link::is_degraded))
    {
        entry.report(line, pcie(Pcie::LinkDegraded { link: own, port: port.and_then(link) }));
    }
    let Some((port, bridge)) = port.and_then(|port| Some((port, port.address?))) else { return };
    check_aer(port, entry);
    if let Some(((line, (bytes, read_bytes)), (_, (bridge_bytes, _)))) =
        fields.payload.zip(port.fields.payload)
        && (bytes > bridge_bytes || (bytes < bridge_bytes && read_bytes > bytes))
    {
        entry.report(line, pcie(Pcie::PayloadMismatch { bytes, read_bytes, bridge, bridge_bytes }));
    }
    if let Some(((line, count @ 1..), offset)) =
        fields.virtual_functions.zip(fields.first_vf_offset)
        && port.fields.forwards_ari == Some(false)
        && offset.saturating_add(count) > FUNCTIONS_WITHOUT_ARI
    {
        entry.report(line, pcie(Pcie::NoAri { bridge, has_virtual_functions: true }));
    }
}
