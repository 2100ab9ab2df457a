//! Each mistake that a driver can make, how the card answers it, and the violation.

use hw_defs::hcr::{self, Event, Status, eq_context, init_hca, mpt, register};
use hw_defs::mthca::Opcode;
use hw_defs::{mthca, pci};

use super::driver::{
    CHUNK, Driver, EQ_SLOT, Kind, MPT_SLOT, PAGE, QUEUE, QUEUE_ENTRIES, QUEUE_KEY, VECTOR,
};
use super::{ALL, MLX4, MTHCA, WITH_ICM};
use crate::ViolationKind::*;
use crate::{Card, IrqMode};

fn started(card: &str) -> Driver {
    let mut driver = Driver::new(card, &[]);
    driver.start();
    driver
}

#[test]
fn the_command_register_takes_whole_dwords_and_only_while_go_is_clear() {
    let mut driver = Driver::new("sinai", &["cmd-hang=NOP"]);
    driver.host.device.bar_write(0, hcr::BASE, &[1]);
    driver.post(Opcode::NOP, &[]);
    driver.host.write(0, hcr::BASE, 1);
    assert_eq!(driver.host.read(0, hcr::BASE), 0);
    driver.expect(&[RegisterAccess, RegisterAccess]);
}

#[test]
fn a_wrong_toggle_leaves_go_set() {
    for card in MLX4 {
        let mut driver = started(card);
        driver.toggle ^= true;
        driver.post(Opcode::NOP, &[]);
        assert_eq!(driver.result(), None);
        driver.expect(&[MalformedCommand]);
    }
}

/// Device Control as `mthca_reset` restores it, as `pcie_write_mrrs` bounds it, and as it is left.
#[test]
fn after_a_software_reset_reads_must_fit_the_payload_size() {
    const DEVICE_CONTROL: u16 = 0x68;
    for (control, violations) in [(0x2020, &[][..]), (0, &[]), (0x2000, &[PayloadExceeded])] {
        let mut host = Driver::new("sinai", &[]).host;
        host.set_config(DEVICE_CONTROL, 0x2020);
        host.write(0, hcr::RESET, 1);
        host.advance(std::time::Duration::from_secs(1));
        host.restore_config();
        host.set_config(DEVICE_CONTROL, control);
        let mailbox = host.allocate(PAGE);
        let read = host.device.hw.dma_read(mailbox, &mut [0; init_hca::BYTES]);
        assert_eq!((read.is_ok(), &host.violations()[..]), (violations.is_empty(), violations));
    }
}

#[test]
fn a_mailbox_must_be_aligned_mapped_and_reachable() {
    for card in ALL {
        let mut driver = started(card);
        let query = |driver: &mut Driver, mailbox| {
            driver.post(Opcode::QUERY_FW, &[(register::OUT_PARAM, mailbox)]);
            driver.result().unwrap().0
        };
        let mailbox = driver.host.allocate(PAGE);
        assert_eq!(query(&mut driver, mailbox + 0x100), Status::BAD_PARAM);
        assert_eq!(query(&mut driver, PAGE), Status::INTERNAL_ERR);
        driver.host.set_config(pci::COMMAND, pci::COMMAND_MEMORY);
        assert_eq!(query(&mut driver, mailbox), Status::INTERNAL_ERR);
        driver.expect(&[MisalignedMailbox, DmaUnmapped, DmaWithoutBusMaster]);
    }
}

#[test]
fn commands_out_of_order_are_refused() {
    type Stage = fn(&str) -> Driver;
    let (reset, opened): (Stage, Stage) =
        (|card| Driver::new(card, &[]), |card| Driver::opened(card, &[]));
    let closed: Stage = |card| {
        let mut driver = Driver::opened(card, &[]);
        driver.run(Opcode::CLOSE_HCA, 0, 0);
        driver
    };
    let cases: [(&[&str], Stage, Opcode); 13] = [
        (&ALL, reset, Opcode::QUERY_DEV_LIM),
        (&["tavor"], reset, Opcode::QUERY_FW),
        (&WITH_ICM, reset, Opcode::RUN_FW),
        (&WITH_ICM, started, Opcode::MAP_FA),
        (&WITH_ICM, started, Opcode::MAP_ICM_AUX),
        (&WITH_ICM, started, Opcode::MAP_ICM),
        (&ALL, started, Opcode::SW2HW_MPT),
        (&ALL, started, Opcode::CLOSE_HCA),
        (&ALL, opened, Opcode::INIT_HCA),
        (&WITH_ICM, opened, Opcode::UNMAP_FA),
        (&["tavor"], opened, Opcode::SYS_DIS),
        (&WITH_ICM, closed, Opcode::UNMAP_ICM_AUX),
        (&WITH_ICM, closed, Opcode::UNMAP_FA),
    ];
    for (cards, stage, opcode) in cases {
        for card in cards {
            let mut driver = stage(card);
            assert_eq!(driver.run(opcode, 0, 1), Status::BAD_SYS_STATE, "{card} {opcode}");
            driver.expect(&[CommandOrder]);
        }
    }
}

#[test]
fn a_chunk_must_be_aligned_mapped_and_given_once() {
    for card in WITH_ICM {
        let mut driver = Driver::opened(card, &[]);
        let (fresh, free) = (driver.host.allocate(CHUNK), driver.slot(MPT_SLOT) + CHUNK);
        for (icm, iova, bytes) in [
            (free, fresh + PAGE, 2 * PAGE),
            (free + 64, fresh, PAGE),
            (free, PAGE, PAGE),
            (free, driver.last_firmware_page, PAGE),
            (free - PAGE, fresh, PAGE),
            (1 << 40, fresh, PAGE),
        ] {
            assert_eq!(driver.map(Opcode::MAP_ICM, icm, iova, bytes), Status::BAD_PARAM);
        }
        assert_eq!(driver.map(Opcode::MAP_ICM, free, fresh, CHUNK), Status::OK);
        driver.expect(&[
            IcmMisaligned,
            IcmMisaligned,
            BadPage,
            BadPage,
            MalformedCommand,
            MalformedCommand,
        ]);
    }
}

#[test]
fn init_hca_checks_its_tables() {
    for card in ALL {
        let mut driver = started(card);
        driver.map_tables();
        let mpt_base = driver.slot(MPT_SLOT);
        for (field, value, status) in [
            (init_hca::MPT_BASE, mpt_base + PAGE, Status::BAD_PARAM),
            (init_hca::MCG_BASE, mpt_base + CHUNK, Status::BAD_PARAM),
            (init_hca::MCG_BASE, 1 << 44, Status::BAD_PARAM),
            (init_hca::LOG_MPTS, 2, Status::BAD_PARAM),
            (init_hca::LOG_EQS, 10, Status::EXCEED_LIM),
        ] {
            let mut setup = driver.setup();
            field.set(&mut setup, value);
            assert_eq!(driver.send(Opcode::INIT_HCA, 0, &setup), status, "{card} {field:?}");
        }
        driver.expect(&[
            IcmMisaligned,
            MalformedCommand,
            MalformedCommand,
            MalformedCommand,
            MalformedCommand,
        ]);
    }
}

#[test]
fn contexts_need_their_icm() {
    for card in WITH_ICM {
        let status = if MLX4.contains(&card) { Status::ICM_ERROR } else { Status::INTERNAL_ERR };
        let mut driver = started(card);
        driver.map_aux();
        assert_eq!(driver.send(Opcode::INIT_HCA, 0, &driver.setup()), status);
        driver.expect(&[IcmUnmapped]);

        let mut driver = Driver::opened(card, &[]);
        let (index, second_chunk) = (CHUNK as u32 / 64, driver.slot(MPT_SLOT) + CHUNK);
        assert_eq!(driver.create_key(index), status);
        driver.map_fresh(Opcode::MAP_ICM, second_chunk, CHUNK);
        assert_eq!(driver.create_key(index), Status::OK);
        driver.expect(&[IcmUnmapped]);
        driver.run(Opcode::UNMAP_ICM, second_chunk, 64);
        driver.expect(&[IcmUnmapped; 2]);
        assert_eq!(driver.run(Opcode::HW2SW_MPT, 0, index), status);
    }
}

#[test]
fn a_queue_whose_context_is_unmapped_falls_silent() {
    let mut driver = Driver::with_events("cx1", &[]);
    driver.run(Opcode::UNMAP_ICM, driver.slot(EQ_SLOT), 1);
    driver.post_by_event(Opcode::NOP);
    assert_eq!(driver.next_event(), None);
    driver.expect(&[IcmUnmapped; 2]);
}

#[test]
fn mthca_takes_unzeroed_icm_for_live_contexts_and_mlx4_does_not() {
    for (card, status, violations) in [
        ("arbel", Status::BAD_RES_STATE, &[IcmUnzeroed, CommandOrder][..]),
        ("cx1", Status::OK, &[]),
    ] {
        let mut driver = Driver::opened(card, &[]);
        let page = driver.host.allocate(PAGE);
        driver.host.store(page, &[0x5a; 64]);
        driver.map(Opcode::MAP_ICM, driver.slot(MPT_SLOT) + CHUNK, page, PAGE);
        assert_eq!(driver.create_key(CHUNK as u32 / 64), status);
        driver.expect(violations);
    }
}

#[test]
fn of_all_that_mthca_is_given_early_only_the_eq_page_and_firmwares_area_may_be_unzeroed() {
    let dirty_page = |driver: &mut Driver| {
        let page = driver.host.allocate(PAGE);
        driver.host.store(page + PAGE - 1, &[1]);
        page
    };
    for (slot, violations) in [(EQ_SLOT, &[][..]), (MPT_SLOT, &[IcmUnzeroed])] {
        let mut driver = started("sinai");
        driver.map_tables();
        driver.run(Opcode::UNMAP_ICM, driver.slot(slot), 1);
        let page = dirty_page(&mut driver);
        driver.map(Opcode::MAP_ICM, driver.slot(slot), page, PAGE);
        assert_eq!(driver.send(Opcode::INIT_HCA, 0, &driver.setup()), Status::OK);
        driver.expect(violations);
    }
    let mut driver = Driver::new("sinai", &[]);
    let page = dirty_page(&mut driver);
    assert_eq!(driver.map(Opcode::MAP_FA, 0, page, PAGE), Status::OK);
    driver.expect(&[]);
    let mut driver = started("sinai");
    driver.run(Opcode::SET_ICM_SIZE, CHUNK, 0);
    let page = dirty_page(&mut driver);
    driver.map(Opcode::MAP_ICM_AUX, 0, page, PAGE);
    driver.expect(&[IcmUnzeroed]);
}

#[test]
fn memory_that_the_card_owns_must_stay_mapped() {
    for nth in 0..4 {
        let mut driver = Driver::with_events("sinai", &["cmd-hang=QUERY_HCA"]);
        let mailbox = driver.host.allocate(PAGE);
        driver.post(Opcode::QUERY_HCA, &[(register::OUT_PARAM, mailbox)]);
        let page = [driver.last_firmware_page, driver.chunks[0], driver.queue, mailbox][nth];
        driver.host.device.dma_unmap(page..page + PAGE);
        driver.expect(&[UnmappedWhileOwned]);
    }
}

#[test]
fn a_key_must_be_sound() {
    for card in ALL {
        let mut driver = Driver::opened(card, &[]);
        assert_eq!(driver.create_key(1), Status::BAD_RESOURCE);
        assert_eq!(driver.create_key(1 << 13), Status::BAD_INDEX);
        assert_eq!(driver.send(Opcode::SW2HW_MPT, 0x200, &Driver::key(0x201)), Status::BAD_PARAM);
        let in_reserved_entries = driver.translated_key(0x200, 0);
        assert_eq!(driver.send(Opcode::SW2HW_MPT, 0x200, &in_reserved_entries), Status::BAD_PARAM);
        let without_entries = driver.translated_key(0x200, PAGE);
        assert_eq!(driver.send(Opcode::SW2HW_MPT, 0x200, &without_entries), Status::BAD_PARAM);
        assert_eq!(driver.run(Opcode::HW2SW_MPT, 0, 0x200), Status::BAD_RES_STATE);
        assert_eq!([0; 2].map(|_| driver.create_key(0x200)), [Status::OK, Status::BAD_RES_STATE]);
        let malformed = [MalformedCommand; 4];
        driver.expect(&[&malformed[..], &[BadPage, CommandOrder, CommandOrder]].concat());
    }
}

/// A range that starts at the last address is cut to nothing, and must not pass for an empty one.
#[test]
fn an_address_of_all_ones_holds_no_queue_and_no_translation() {
    for card in MTHCA {
        let mut driver = Driver::opened(card, &[]);
        let mut context = driver.queue_context(Some(0));
        mthca::eq_context::TRANSLATE.set(&mut context, 0);
        mthca::eq_context::START.set(&mut context, u64::MAX);
        assert_eq!(driver.send(Opcode::SW2HW_EQ, QUEUE, &context), Status::BAD_PARAM, "{card}");
        driver.expect(&[BadPage]);
    }
    for card in ALL {
        let mut driver = Driver::opened(card, &[]);
        let mut key = driver.translated_key(0x200, 0);
        mpt::MTT_ADDRESS.set(&mut key, u64::MAX);
        assert_eq!(driver.send(Opcode::SW2HW_MPT, 0x200, &key), Status::BAD_PARAM, "{card}");
        driver.expect(&[MalformedCommand]);
    }
}

#[test]
fn sinais_key_rule_holds_once_it_is_turned_on() {
    for (card, status) in [("arbel", Status::BAD_PARAM), ("sinai", Status::OK)] {
        let mut driver = started(card);
        driver.map_tables();
        let mut setup = driver.setup();
        mthca::init_hca::SINAI_KEYS.set(&mut setup, 1);
        assert_eq!(driver.send(Opcode::INIT_HCA, 0, &setup), status);
        if status == Status::OK {
            assert_eq!(driver.create_key(0x18), Status::BAD_PARAM);
            assert_eq!(driver.send(Opcode::SW2HW_MPT, 0x18, &Driver::key(0x80_0018)), Status::OK);
            assert_eq!(mpt::KEY.get(&driver.query(Opcode::QUERY_MPT, 0x18)), 0x80_0018);
        }
        driver.expect(&[MalformedCommand]);
    }
}

#[test]
fn an_mthca_queue_needs_its_key_and_keeps_it() {
    for card in MTHCA {
        let mut driver = Driver::opened(card, &[]);
        let context = driver.queue_context(Some(0));
        let lkey = mthca::eq_context::LKEY.get(&context);
        for (field, value) in [
            (mthca::eq_context::LKEY, lkey | 1 << 30),
            (mthca::eq_context::START, PAGE),
            (eq_context::INTERRUPT, 128 + 32),
            (eq_context::INTERRUPT, 0),
        ] {
            let mut context = context;
            field.set(&mut context, value);
            assert_eq!(driver.send(Opcode::SW2HW_EQ, QUEUE, &context), Status::BAD_PARAM);
        }
        driver.start_queue(&context);
        assert_eq!(driver.run(Opcode::HW2SW_MPT, 0, QUEUE_KEY), Status::RESOURCE_BUSY);
        driver.expect(&[
            MalformedCommand,
            MalformedCommand,
            MalformedCommand,
            MalformedCommand,
            CommandOrder,
        ]);
    }
}

#[test]
fn an_event_command_needs_a_queue_before_and_after() {
    for card in ALL {
        let mut driver = Driver::opened(card, &[]);
        driver.post_by_event(Opcode::NOP);
        let context = driver.queue_context(Some(0));
        driver.start_queue(&context);
        let unmap = u64::from(hcr::MAP_EQ_UNMAP | QUEUE);
        let input = [
            (register::EVENT, 1),
            (register::IN_PARAM, Event::CMD.mask()),
            (register::IN_MODIFIER, unmap),
        ];
        driver.post(Opcode::MAP_EQ, &input);
        assert_eq!(driver.next_event(), None);
        driver.expect(&[CommandOrder; 2]);
    }
}

#[test]
fn a_queue_that_was_never_armed_gets_its_event_in_silence() {
    for card in ALL {
        let mut driver = Driver::opened(card, &[]);
        driver.host.enable_irqs(IrqMode::Msix, 4);
        let mut context = driver.queue_context(Some(VECTOR as u64));
        eq_context::STATE.set(&mut context, 0);
        driver.start_queue(&context);
        driver.post_by_event(Opcode::NOP);
        assert!(driver.next_event().is_some());
        assert_eq!(driver.host.take_irqs(VECTOR), 0);
        driver.expect(&[UnarmedEq]);
    }
}

#[test]
fn a_queue_overruns_unless_its_consumer_index_is_reported() {
    for card in ALL {
        let mut driver = Driver::with_events(card, &[]);
        let room = QUEUE_ENTRIES - u32::from(driver.kind == Kind::Tavor);
        for nth in 0..=room {
            driver.post_by_event(Opcode::NOP);
            assert_eq!(driver.next_event().is_some(), nth < room, "{card}");
        }
        driver.expect(&[EqOverrun]);
        assert_eq!(eq_context::STATUS.get(&driver.query(Opcode::QUERY_EQ, QUEUE)), 9);
    }
}

#[test]
fn an_mthca_entry_must_be_handed_back() {
    let mut driver = Driver::with_events("arbel", &[]);
    driver.host.store(driver.queue, &[0; 32]);
    driver.post_by_event(Opcode::NOP);
    driver.expect(&[EqOverrun]);
}

#[test]
fn a_doorbell_cannot_pass_the_producer_or_miss_its_register() {
    for card in ALL {
        let mut driver = Driver::with_events(card, &[]);
        driver.consumer = 1;
        driver.rearm();
        driver.host.write(2, 3 * PAGE + 0x804, 1);
        driver.expect(&[RegisterAccess; 2]);
    }
}

#[test]
fn a_late_command_keeps_its_mailbox_and_its_token() {
    for card in ALL {
        let mut driver = Driver::with_events(card, &["cmd-late=QUERY_HCA:1s"]);
        let mailbox = (register::OUT_PARAM, driver.host.allocate(PAGE));
        driver.post(Opcode::QUERY_HCA, &[(register::EVENT, 1), mailbox]);
        driver.expect(&[]);
        driver.post(Opcode::QUERY_FW, &[mailbox]);
        driver.post(Opcode::NOP, &[(register::EVENT, 1)]);
        driver.expect(&[MalformedCommand; 2]);
    }
}

#[test]
fn no_more_commands_may_be_in_flight_than_firmware_said() {
    let mut card = Card::load("cx1").unwrap();
    card.timing.latency_us = 1;
    let mut driver = Driver::with_card(card, &[]);
    driver.start();
    driver.map_tables();
    driver.send(Opcode::INIT_HCA, 0, &driver.setup());
    let context = driver.queue_context(Some(0));
    driver.start_queue(&context);
    for _ in 0..16 {
        driver.post_by_event(Opcode::NOP);
    }
    driver.expect(&[]);
    driver.post_by_event(Opcode::NOP);
    driver.expect(&[CommandOrder]);
}
