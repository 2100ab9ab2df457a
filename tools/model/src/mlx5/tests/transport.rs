//! The command queue and its mailboxes. Delivery statuses are those of Linux's `cmd.c`.

use std::time::Duration;

use hw_defs::Field;
use hw_defs::mlx5::*;
use hw_defs::pci;
use proptest::prelude::*;

use super::driver::{Driver, PAGE, input, status};
use crate::ViolationKind::{self, *};
use crate::testing::{Host, seeded};

/// The delivery status and the violations of a SET_HCA_CAP, once `spoil` has had its entry.
fn deliver(spoil: impl FnOnce(&Driver, u64)) -> (u64, Vec<ViolationKind>) {
    let mut driver = Driver::new("cx4lx", &[]);
    driver.prepare(3, &input(Opcode::SET_HCA_CAP, &[]), PAGE_BYTES);
    let entry = driver.entry(3);
    spoil(&driver, entry);
    driver.ring(1 << 3);
    assert_eq!(driver.peek(entry, cmd_queue_entry::OWNERSHIP), 0);
    (driver.peek(entry, cmd_queue_entry::STATUS), driver.host.violations())
}

#[test]
fn a_spoilt_entry_is_not_delivered() {
    for (field, value, status, kind) in [
        (cmd_layout::TYPE, 6, 0x10, MalformedCommand),
        (cmd_layout::RSVD1, 1, 0x9, MalformedCommand),
        (cmd_layout::TOKEN, 1, 0x2, MalformedCommand),
        (cmd_layout::INLEN, 4, 0x7, MalformedCommand),
        (cmd_layout::INLEN, 8192, 0x7, MalformedCommand),
        (cmd_layout::INLEN, u32::MAX.into(), 0x7, MalformedCommand),
        (cmd_layout::OUTLEN, 0, 0x8, MalformedCommand),
        (cmd_layout::OUT_PTR, 0, 0x8, MalformedCommand),
        (cmd_layout::IN_PTR, Host::IOVA + 576, 0x5, MisalignedMailbox),
        (cmd_layout::OUT_PTR, Host::IOVA + 512, 0x4, MisalignedMailbox),
        (cmd_layout::IN_PTR, PAGE, 0x6, DmaUnmapped),
    ] {
        let outcome = deliver(|driver, entry| driver.poke(entry, field, value));
        assert_eq!(outcome, (status, vec![kind]), "{field:?} = {value:#x}");
    }
}

#[test]
fn every_mailbox_of_both_chains_needs_its_token_and_number() {
    for chain in [cmd_layout::IN_PTR, cmd_layout::OUT_PTR] {
        for (field, status) in [(cmd_prot_block::TOKEN, 0x2), (cmd_prot_block::BLOCK_NUM, 0x3)] {
            let outcome = deliver(|driver, entry| {
                let second = driver.peek(driver.peek(entry, chain), cmd_prot_block::NEXT);
                driver.poke(second, field, 0);
            });
            assert_eq!(outcome, (status, vec![MalformedCommand]));
        }
    }
}

#[test]
fn firmware_refuses_what_it_cannot_read_without_blame() {
    let mut driver = Driver::running("cx4lx", &[]);
    assert_eq!(driver.status(Opcode(0x7777), &[]), Status::BAD_OP_ERR);
    assert_eq!(driver.status(Opcode::CREATE_FLOW_TABLE, &[]), Status::BAD_OP_ERR);
    let creation = input(Opcode::CREATE_MKEY, &[]);
    assert_eq!(status(&driver.exchange(0, &creation[..80], 16)), Status::BAD_INP_LEN_ERR);
    assert_eq!(status(&driver.exchange(0, &creation, 8)), Status::BAD_OUTP_LEN_ERR);
    assert_eq!(driver.host.violations(), []);
}

#[test]
fn a_doorbell_before_firmware_is_ready_goes_unanswered() {
    let mut driver = Driver::new("cx4lx", &[]);
    driver.host.device.reset();
    driver.host.restore_config();
    driver.set_queue();
    assert_eq!(driver.read(initial_seg::INITIALIZING), 1);
    driver.post(0, Opcode::ENABLE_HCA, &[]);
    driver.host.advance(Duration::from_secs(1));
    assert_eq!(driver.read(initial_seg::INITIALIZING), 0);
    assert_eq!((driver.output(0), driver.host.violations()), (None, vec![CommandOrder]));
}

#[test]
fn nothing_is_fetched_without_bus_mastering() {
    let mut driver = Driver::new("cx4lx", &[]);
    driver.host.set_config(pci::COMMAND, pci::COMMAND_MEMORY);
    driver.post(0, Opcode::ENABLE_HCA, &[]);
    assert_eq!((driver.output(0), driver.host.violations()), (None, vec![DmaWithoutBusMaster]));
}

#[test]
fn a_slot_must_be_handed_over_and_then_left_alone() {
    let mut driver = Driver::running("cx4lx", &["cmd-late=NOP:1s"]);
    driver.ring(1 << 5);
    assert_eq!(driver.host.violations(), [MalformedCommand]);
    driver.post(1, Opcode::NOP, &[]);
    driver.post(1, Opcode::QUERY_ISSI, &[]);
    assert_eq!(driver.host.violations(), [MalformedCommand; 2], "rung again");
    driver.host.advance(Duration::from_secs(1));
    assert_eq!(driver.host.violations(), [MalformedCommand; 3], "overwritten");
}

#[test]
fn the_memory_of_a_command_in_flight_must_stay_mapped() {
    for pointer in [None, Some(cmd_layout::OUT_PTR)] {
        let mut driver = Driver::running("cx4lx", &["cmd-hang=QUERY_ISSI"]);
        driver.post(0, Opcode::QUERY_ISSI, &[]);
        let entry = driver.entry(0);
        driver.unmap(pointer.map_or(entry, |pointer| driver.peek(entry, pointer)) / PAGE * PAGE);
        assert_eq!(driver.host.violations(), [UnmappedWhileOwned]);
    }
}

#[test]
fn all_slots_run_from_one_doorbell_and_out_of_order() {
    let mut driver = Driver::running("cx4lx", &[]);
    for slot in 0..MAX_COMMANDS {
        driver.prepare(slot, &input(Opcode::ALLOC_PD, &[]), alloc_pd_out::BYTES);
    }
    driver.ring(u32::MAX);
    let domain = |slot| alloc_pd_out::PD.get(&driver.output(slot).unwrap());
    let mut domains: Vec<_> = (0..MAX_COMMANDS).map(domain).collect();
    assert!(!domains.is_sorted());
    domains.sort();
    assert_eq!(domains, Vec::from_iter((driver.domain + 1..).take(MAX_COMMANDS)));
}

#[test]
fn a_command_takes_the_latency_of_the_card() {
    let mut card = crate::Card::load("cx4lx").unwrap();
    card.timing.latency_us = 200;
    let mut driver = Driver::with_card(card, &[]);
    driver.post(0, Opcode::ENABLE_HCA, &[]);
    driver.host.advance(Duration::from_micros(199));
    assert_eq!(driver.output(0), None);
    driver.host.advance(Duration::from_micros(1));
    assert_eq!(driver.output(0).as_deref().map(status), Some(Status::OK));
}

/// Changes to one field each of `layout`, many of them to small or to extreme values.
pub(super) fn mutations(fields: Vec<Field>) -> impl Strategy<Value = Vec<(Field, u64)>> {
    let value = prop_oneof![0..40u64, Just(u64::MAX), any::<u64>()];
    prop::collection::vec((prop::sample::select(fields), value), 1..4)
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn firmware_answers_after_any_command(
        commands in prop::collection::vec((
            prop::sample::select(Vec::from_iter(
                Opcode::KNOWN.iter().map(|known| known.0).filter(|code| code.layouts().is_some())
            )),
            mutations((0..160).map(|index| Field::new(0, 16).nth(index + 1)).collect()),
            8..600usize,
        ), 1..12)
    ) {
        let mut driver = Driver::running("cx6dx-vf", &[]);
        for (slot, (opcode, fields, output_bytes)) in (1..).zip(commands) {
            driver.prepare(slot, &input(opcode, &fields), output_bytes);
            driver.ring(1 << slot);
        }
        driver.post(0, Opcode::NOP, &[]);
        prop_assert!(driver.output(0).is_some());
    }
}
