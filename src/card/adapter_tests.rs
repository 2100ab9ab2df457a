//! The drivers' keys and events, driven through the adapter trait on their models.

use std::collections::HashSet;
use std::time::Duration;

use super::backend::Located;
use super::model_backend::ModelBackend;
use super::{Card, Options, Target};
use crate::driver::{self, Completion, DriverError, KeyOutcome, KeyShape, KeyWork, Probe};
use crate::message::RawCommand;
use crate::observation::{FullTable, KeyRefusal, Route};
use crate::results::{Iova, IrqMode};

const CARDS: [&str; 5] = ["sinai", "arbel", "tavor", "cx1", "cx3"];
const TIMEOUT: Duration = Duration::from_secs(30);
const MIB: u64 = 1 << 20;

/// Runs `test` on a card that is up. Any finding fails it, the model's violations included.
fn on(card: &str, options: &Options, test: impl FnOnce(&mut Card) -> driver::Result<()>) {
    on_pages_of(rustix::param::page_size() as u64, card, options, test);
}

fn on_pages_of(
    page_bytes: u64,
    card: &str,
    options: &Options,
    test: impl FnOnce(&mut Card) -> driver::Result<()>,
) {
    let mut backend = ModelBackend::new(card, &options.faults).unwrap();
    backend.page_bytes = page_bytes;
    let located = Located::new(&Target::Model(card.to_owned()), options).unwrap();
    let located = Located { backend: Box::new(backend), ..located };
    let mut open = located.open(options, "test", Default::default(), Default::default()).unwrap();
    open.bring_up().unwrap();
    open.step("test", |card| test(card).map(|()| String::new())).unwrap();
    let report = open.close();
    assert!(report.findings.is_empty(), "{card}: {:#?}", report.findings);
}

fn with_profile(profile: &str) -> Options {
    Options { profile: profile.parse().unwrap(), ..Options::default() }
}

fn route(card: &mut Card, mode: IrqMode, vector: u32) -> driver::Result<()> {
    card.adapter.unroute_events()?;
    card.device.enable_interrupts(mode, vector + 1)?;
    card.adapter.route_events(Route { mode, vector }).map(drop)
}

fn work(
    card: &mut Card,
    batch: impl ExactSizeIterator<Item = KeyWork>,
) -> driver::Result<Vec<KeyOutcome>> {
    let (count, mut done) = (batch.len(), Vec::new());
    for work in batch {
        card.adapter.submit_key(work)?;
    }
    while done.len() < count {
        card.adapter.reap_keys(&mut done)?;
    }
    Ok(done.into_iter().map(|done| done.outcome).collect())
}

/// Makes keys until one is refused, checks the last, and destroys all. Their memory must come back.
fn fill(card: &mut Card, bytes: Option<u64>) -> driver::Result<(usize, KeyRefusal)> {
    let plan = card.adapter.prepare_keys(KeyShape { bytes, ..KeyShape::default() })?;
    let (mapped, mut keys, mut refusal) = (card.device.mapped_bytes(), Vec::new(), None);
    let refusal = loop {
        for outcome in work(card, std::iter::repeat_n(KeyWork::Create, plan.depth))? {
            match outcome {
                KeyOutcome::Created(key) => keys.push(key),
                KeyOutcome::NotCreated(reason) => refusal = Some(reason),
                other => panic!("{other:?}"),
            }
        }
        if let Some(refusal) = refusal.take() {
            break refusal;
        }
    };
    assert_eq!(keys.iter().copied().map(plan.index_of).collect::<HashSet<_>>().len(), keys.len());
    if let Some(&last) = keys.last() {
        card.adapter.verify_key(last)?;
    }
    for batch in keys.chunks(plan.depth) {
        let outcomes = work(card, batch.iter().copied().map(KeyWork::Destroy))?;
        assert!(
            outcomes.iter().all(|outcome| matches!(outcome, KeyOutcome::Destroyed)),
            "{outcomes:?}"
        );
    }
    assert_eq!(card.device.mapped_bytes(), mapped);
    Ok((keys.len(), refusal))
}

#[test]
fn probes_interrupt_in_every_mode_through_several_passes_of_the_ring() {
    for name in CARDS {
        on(name, &Options::default(), |card| {
            for (mode, vector) in
                [(IrqMode::Msix, 5), (IrqMode::Intx, 0), (IrqMode::Msi, 0), (IrqMode::Msix, 0)]
            {
                if card.device.vector_count(mode) == 0 {
                    assert_eq!((mode, &name[..2]), (IrqMode::Msi, "cx"));
                    continue;
                }
                route(card, mode, vector)?;
                for probe in [Probe::Nop, Probe::Query].repeat(300) {
                    card.adapter.post_probe(probe)?;
                    let mut arrived = Vec::new();
                    card.device
                        .collect_interrupts(TIMEOUT, |route, count| arrived.push((route, count)))?;
                    assert_eq!(arrived, [(Route { mode, vector }, 1)], "{name}");
                    assert_eq!(card.adapter.probe_progress()?.event_written, Some(true));
                    let acknowledged = card.adapter.acknowledge()?;
                    assert!(acknowledged.probe_done && acknowledged.other_events == 0);
                    card.device.unmask()?;
                }
            }
            Ok(())
        });
    }
}

#[test]
fn the_key_table_fills_to_its_unreserved_entries_polled_and_by_interrupt() {
    for name in CARDS {
        on(name, &with_profile("mpt=8192"), |card| {
            let unreserved = 8192 - if name == "cx3" { 256 } else { 16 };
            let polled = fill(card, None)?;
            assert!(
                matches!(polled, (count, KeyRefusal::TableFull(FullTable { name: "mpt" | "dmpt", entries: 8192, .. })) if count == unreserved),
                "{name}: {polled:?}"
            );
            for mode in [IrqMode::Msix, IrqMode::Intx] {
                route(card, mode, 0)?;
                card.adapter.set_completion(Completion::Irq)?;
                // An InfiniHost reaches its EQ through a key.
                assert_eq!(
                    fill(card, Some(12288))?.0,
                    unreserved - usize::from(!name.starts_with("cx")),
                    "{name}"
                );
            }
            Ok(())
        });
    }
}

#[test]
fn keys_of_a_gibibyte_fill_the_translation_table() {
    for name in CARDS {
        // 8 MiB of entries, of which each key takes 2, and firmware's own spoil one such run.
        let profile = if name.starts_with("cx") { "mtt=1M" } else { "mtt=128K" };
        on(name, &with_profile(profile), |card| {
            let filled = fill(card, Some(1 << 30))?;
            assert!(
                matches!(filled, (3, KeyRefusal::TableFull(FullTable { name: "mtt", .. }))),
                "{name}: {filled:?}"
            );
            assert!(matches!(
                fill(card, Some(u64::MAX))?,
                (0, KeyRefusal::TableFull(FullTable { name: "mtt", .. }))
            ));
            Ok(())
        });
    }
}

#[test]
fn a_budget_stops_the_keys_of_a_connectx_but_not_those_in_tavor_mode() {
    let options = Options { memory: Some(32 * MIB), ..Options::default() };
    on("cx1", &options, |card| {
        assert!(card.device.mapped_bytes() < 28 * MIB);
        assert!(matches!(fill(card, Some(64 * MIB))?, (1.., KeyRefusal::Budget(None))));
        Ok(())
    });
    on("tavor", &Options { profile: "mpt=64".parse().unwrap(), ..options }, |card| {
        assert!(matches!(
            fill(card, Some(64 * MIB))?,
            (48, KeyRefusal::TableFull(FullTable { name: "mpt", entries: 64, .. }))
        ));
        Ok(())
    });
}

#[test]
fn a_key_that_firmware_refuses_leaves_its_entry_free() {
    for name in CARDS {
        on(
            name,
            &Options { faults: vec!["mkey-limit=10".to_owned()], ..with_profile("mpt=512") },
            |card| {
                for _ in 0..60 {
                    assert!(
                        matches!(fill(card, Some(4096))?, (10, KeyRefusal::Firmware(failure)) if failure.status == 8)
                    );
                }
                Ok(())
            },
        );
    }
}

#[test]
fn a_raw_command_gets_the_mailboxes_that_it_needs_and_no_more_than_fits() {
    for name in CARDS {
        on(name, &Options::default(), |card| {
            let mut raw = |opcode, output: &mut [u8]| {
                card.adapter.raw(&RawCommand { opcode, ..RawCommand::default() }, output)
            };
            let mut reply = [0xff; 4096];
            assert!(
                raw(0x4, &mut reply)?.failure.is_none() && raw(0x4, &mut [])?.failure.is_none()
            );
            assert!(reply[2..4] != [0, 0] && reply[0x100..].iter().all(|&byte| byte == 0));
            assert_eq!(raw(0x7ff, &mut [])?.failure.map(|failure| failure.status), Some(2));
            assert!(matches!(raw(0x1000, &mut []), Err(DriverError::Unsupported(_))));
            assert!(matches!(raw(0x4, &mut [0; 4097]), Err(DriverError::Unsupported(_))));
            Ok(())
        });
    }
}

/// Debian has no kernel with 64 KiB pages for the lab. `cx6dx` has `uar_4k`, and `cx4` lacks it.
#[test]
fn keys_complete_by_interrupt_on_a_host_with_pages_of_64_kib() {
    let low = Options { faults: vec!["mkey-limit=300".to_owned()], ..Options::default() };
    let scattered = Options { iova: Some(Iova::High), dma_scatter: Some(1), ..low.clone() };
    for name in ["cx4", "cx6dx", "sinai", "tavor", "cx3"] {
        for options in [&low, &scattered] {
            on_pages_of(64 << 10, name, options, |card| {
                assert_eq!(card.device.host_page_bytes(), 64 << 10);
                route(card, IrqMode::Msix, 1)?;
                card.adapter.set_completion(Completion::Irq)?;
                card.adapter
                    .prepare_keys(KeyShape { bytes: Some(12288), ..KeyShape::default() })?;
                for _ in 0..300 {
                    let made = work(card, std::iter::once(KeyWork::Create))?;
                    assert!(matches!(made[..], [KeyOutcome::Created(_)]), "{name}: {made:?}");
                }
                let refused = work(card, std::iter::once(KeyWork::Create))?;
                assert!(matches!(refused[..], [KeyOutcome::NotCreated(_)]), "{name}: {refused:?}");
                Ok(())
            });
        }
    }
}
