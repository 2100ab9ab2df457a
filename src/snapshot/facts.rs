//! What a snapshot's files say, for people and for `diff`.

use super::judge::Contents;
use super::registers::Segment;
use super::{kernel, pci};
use crate::base::units::counted;
use crate::results::Fact;
use crate::sources::host::Vpd;

/// A damaged archive cannot make a report of any length.
const MAX_FACTS: usize = 500;

pub(super) fn of(contents: &Contents<'_>) -> Vec<Fact> {
    let Contents { files, bus, error_buffer, gateway, reporters, rdma, .. } = contents;
    let mut facts = Vec::new();
    let vpd = files.get(pci::VPD).map(Vpd::parse).unwrap_or_default();
    facts.extend(vpd.product.map(|name| Fact::new("product", name)));
    facts.extend(vpd.part_number.map(|number| Fact::new("part number", number)));
    facts.extend(vpd.serial_number.map(|it| Fact::new("serial number", "given").detail(it)));
    for (nth, it) in bus.iter().enumerate() {
        let name = if nth == 0 { "function".to_owned() } else { format!("bridge {nth}") };
        let state = it.link.map(|link| link.to_string()).into_iter().chain(it.power_state.clone());
        facts.push(Fact::new(&name, Vec::from_iter(state).join(", ")).detail(&it.address));
        let counts = it.uncorrectable.iter().chain(&it.correctable);
        facts.extend(counts.map(|(error, count)| Fact::new(format!("{name}: AER {error}"), count)));
    }
    facts.extend(contents.segment().into_iter().flat_map(of_segment));
    facts.extend(error_buffer.iter().map(|it| {
        let words = Vec::from_iter(it.words.iter().map(|word| format!("{word:08x}"))).join(" ");
        let is_empty = it.words.iter().all(|&word| word == 0);
        Fact::new("error buffer", if is_empty { "all zero" } else { &words })
            .detail(format!("at {:#x}", it.offset))
    }));
    facts.extend(gateway.iter().flat_map(|told| told.facts()));
    for it in reporters.iter().flatten() {
        let (port, state) = (
            it.port.map(|port| format!(" of port {port}")),
            if it.is_in_error { "in error" } else { "healthy" },
        );
        let syndrome = it.syndrome.filter(|&it| it != 0).map(|it| format!(", syndrome {it:#x}"));
        let value =
            format!("{state}, {}{}", counted(it.errors, "error"), syndrome.unwrap_or_default());
        let fact = Fact::new(format!("reporter {}{}", it.name, port.unwrap_or_default()), value);
        facts.push(fact.detail(if it.has_dump { "it has a dump" } else { "" }));
    }
    facts.extend(of_debugfs(contents));
    for it in rdma.iter() {
        facts.extend(
            it.counts
                .iter()
                .filter(|(_, count)| **count != 0)
                .map(|(kind, count)| Fact::new(format!("RDMA {kind}"), count)),
        );
        facts.extend((1..=5).zip(&it.users).map(|(nth, user)| {
            Fact::new(
                format!("user {nth} of memory regions"),
                format!("{}, {}", user.name, user.regions),
            )
            .detail(user.label())
        }));
    }
    facts.extend(files.get(kernel::INTERRUPTS).map(|table| {
        let (irqs, taken) = kernel::interrupt_counts(&String::from_utf8_lossy(table));
        Fact::new("interrupts", counted(irqs, "IRQ")).detail(format!("{taken} taken"))
    }));
    facts.truncate(MAX_FACTS);
    facts
}

pub(super) fn of_segment(segment: &Segment) -> Vec<Fact> {
    if segment.is_gone() {
        return vec![Fact::new("init segment", "all ones")];
    }
    let ([first, last], buffer) = (segment.health_counter, segment.health_buffer());
    let counter = Fact::new("health counter", if segment.beats() { "moving" } else { "stopped" });
    vec![
        Fact::new("init segment", if segment.is_initializing() { "initializing" } else { "ready" }),
        counter.detail(format!("from {first:#x} to {last:#x} in {} ms", segment.watched_ms)),
        Fact::new(
            "health buffer",
            match buffer.synd() {
                0 => "no syndrome".to_owned(),
                syndrome => format!("syndrome {syndrome:#x}, extended {:#06x}", buffer.ext_synd()),
            },
        ),
    ]
}

fn of_debugfs(Contents { counters, .. }: &Contents<'_>) -> Vec<Fact> {
    let Some(counters) = counters else { return Vec::new() };
    let counts = [
        ("firmware pages", counters.get("pages/fw_pages_total")),
        ("pages that the host could not give", counters.get("pages/fw_pages_alloc_failed")),
        ("commands under way", counters.get("commands/slots_inuse")),
        ("live MKeys", counters.live_keys()),
        ("free MKeys in the cache", counters.cached_keys().map(|(keys, _)| keys)),
    ];
    let failed = counters.failed_commands().map(|(name, count)| {
        let last = counters.refusal(name).map(|(it, _)| {
            format!("last status {:#x}, syndrome {:#x}", it.status, it.syndrome.unwrap_or(0))
        });
        Fact::new(
            format!("failed {name}"),
            last.unwrap_or_else(|| "no answer from firmware".to_owned()),
        )
        .detail(counted(count, "time"))
    });
    counts
        .into_iter()
        .filter_map(|(name, count)| Some(Fact::new(name, count?)))
        .chain(failed)
        .collect()
}
