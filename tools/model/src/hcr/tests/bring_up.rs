//! What a sound driver meets.

use hw_defs::hcr::{self, Status, limits, mpt, query_fw, register};
use hw_defs::mthca::Opcode;
use hw_defs::{mlx4, mthca, pci};
use proptest::prelude::*;

use super::driver::{
    Driver, EQ_SLOT, Kind, MPT_SLOT, MTT_SLOT, PAGE, QUEUE, QUEUE_ENTRIES, VECTOR,
};
use super::{ALL, MLX4, WITH_ICM};
use crate::testing::{Host, seeded};
use crate::{Card, IrqMode};

#[test]
fn events_interrupt_lap_after_lap_and_teardown_frees_all_memory() {
    for card in ALL {
        let mut driver = Driver::with_events(card, &[]);
        for _ in 0..3 * QUEUE_ENTRIES {
            assert_eq!(driver.next_event(), None);
            let token = driver.post_by_event(Opcode::NOP);
            assert_eq!(driver.host.take_irqs(VECTOR), 1, "{card}");
            assert_eq!(driver.next_event(), Some((token, Status::OK)));
            driver.rearm();
        }
        driver.stop();
        driver.host.device.dma_unmap(Host::IOVA..Host::IOVA + Host::MEMORY_BYTES);
        driver.expect(&[]);
    }
}

#[test]
fn a_queue_that_has_fired_is_quiet_until_armed_with_events_unread() {
    for card in ALL {
        let mut driver = Driver::with_events(card, &[]);
        driver.post_by_event(Opcode::NOP);
        driver.post_by_event(Opcode::NOP);
        assert_eq!(driver.host.take_irqs(VECTOR), 1);
        for interrupts in [1, 0] {
            driver.next_event().unwrap();
            driver.rearm();
            assert_eq!(driver.host.take_irqs(VECTOR), interrupts, "{card}");
        }
        driver.expect(&[]);
    }
}

#[test]
fn intx_stays_asserted_until_the_clear_register_is_written() {
    for card in ALL {
        let mut driver = Driver::opened(card, &[]);
        driver.host.enable_irqs(IrqMode::Intx, 1);
        let context = driver.queue_context(None);
        driver.start_queue(&context);
        driver.post_by_event(Opcode::NOP);
        assert_eq!(driver.host.take_irqs(0), 1);
        driver.next_event().unwrap();
        driver.rearm();
        driver.host.device.mask_intx(false);
        assert_eq!(driver.host.take_irqs(0), 1, "{card}: the pin dropped by itself");
        if driver.kind == Kind::Tavor {
            assert_eq!(driver.host.read(0, 0x80704), 1 << QUEUE);
            driver.host.write(0, 0x8070c, 1 << QUEUE);
            assert_eq!(driver.host.read(0, 0x80704), 0);
        }
        driver.clear_interrupt();
        driver.host.device.mask_intx(false);
        assert_eq!(driver.host.take_irqs(0), 0, "{card}");
        driver.expect(&[]);
    }
}

#[test]
fn sinai_has_msi() {
    let mut driver = Driver::opened("sinai", &[]);
    driver.host.enable_irqs(IrqMode::Msi, 1);
    let context = driver.queue_context(Some(0));
    driver.start_queue(&context);
    driver.post_by_event(Opcode::NOP);
    assert_eq!(driver.host.take_irqs(0), 1);
}

#[test]
fn a_software_reset_leaves_the_card_dead_until_config_space_is_restored() {
    for card in ALL {
        let mut driver = Driver::new(card, &[]);
        driver.start();
        if driver.kind == Kind::Mlx4 {
            assert_eq!(driver.host.read(0, 0xf03fc), 0);
        }
        driver.host.write(0, 0xf0010, 1);
        driver.host.advance(std::time::Duration::from_secs(1));
        assert_eq!(driver.host.read(0, hcr::BASE), u32::MAX);
        driver.host.set_config(pci::COMMAND, pci::COMMAND_MEMORY | pci::COMMAND_MASTER);
        assert_eq!(driver.host.read(0, hcr::BASE), u32::MAX, "{card}: alive without its BARs");
        driver.host.restore_config();
        driver.toggle = true;
        driver.start();
        driver.expect(&[]);
    }
}

#[test]
fn ownership_lasts_until_it_is_given_back() {
    for card in MLX4 {
        let mut host = Host::new(card, &[]);
        let take = |host: &mut Host| host.read(0, mlx4::OWNER) == 0;
        assert!(take(&mut host) && !take(&mut host));
        host.write(0, mlx4::OWNER, 0);
        assert!(take(&mut host));
        host.device.reset();
        host.restore_config();
        assert!(!take(&mut host));
    }
}

#[test]
fn a_key_lives_in_the_memory_that_the_driver_mapped() {
    for card in WITH_ICM {
        let mut driver = Driver::opened(card, &[]);
        assert_eq!(driver.create_key(0x200), Status::OK);
        let address = driver.chunks[MPT_SLOT as usize] + 0x200 * 64;
        let mut entry = driver.host.load(address, 64);
        assert_eq!((mpt::STATUS.get(&entry), mpt::KEY.get(&entry)), (0, 0x200));
        mpt::PD.set(&mut entry, 77);
        driver.host.store(address, &entry);
        assert_eq!(mpt::PD.get(&driver.query(Opcode::QUERY_MPT, 0x200)), 77);
        assert_eq!(driver.run(Opcode::HW2SW_MPT, 0, 0x200), Status::OK);
        assert_eq!(driver.host.load(address, 1), [0xf0]);
        driver.expect(&[]);
    }
}

#[test]
fn tavors_own_memory_shows_through_its_bar() {
    let mut driver = Driver::opened("tavor", &[]);
    let (address, entry) = (driver.slot(MTT_SLOT) + PAGE, 0x1234_5001);
    let input: Vec<u8> = [address, 0, entry, 0].into_iter().flat_map(u64::to_be_bytes).collect();
    assert_eq!(driver.send(Opcode::WRITE_MTT, 2, &input), Status::OK);
    assert_eq!(u64::from(driver.host.read(4, address - driver.slot(0) + 4)), entry);
    let key = driver.translated_key(0x200, PAGE);
    assert_eq!(driver.send(Opcode::SW2HW_MPT, 0x200, &key), Status::OK);
    assert_eq!(driver.host.read(4, driver.slot(MPT_SLOT) - driver.slot(0) + 0x200 * 64 + 8), 0x200);
    driver.expect(&[]);
}

#[test]
fn the_figures_are_those_of_the_debug_logs() {
    for (card, firmware_kb, icm_kb, aux_kb, max_icm_mb) in
        [("sinai", 5136, 631_408, 1244, 523_264), ("cx1", 6168, 4_393_092, 8620, 4_294_967_296)]
    {
        let mut driver = Driver::new(card, &[]);
        driver.start();
        assert_eq!(query_fw::PAGES.get(&driver.firmware) * 4, firmware_kb);
        assert_eq!(driver.limit(limits::MAX_ICM_BYTES) >> 20, max_icm_mb);
        assert_eq!(driver.run(Opcode::SET_ICM_SIZE, icm_kb << 10, 0), Status::OK);
        assert_eq!(driver.result().unwrap().1 * 4, aux_kb);
    }
    let mut tavor = Driver::new("tavor", &[]);
    tavor.start();
    let start = mthca::query_ddr::START.get(&tavor.query(Opcode::QUERY_DDR, 0));
    assert_eq!((mthca::query_fw::START.get(&tavor.firmware) - start) >> 10, 256_000);
}

#[test]
fn a_command_that_the_card_lacks_is_refused_without_blame() {
    let mut driver = Driver::new("sinai", &[]);
    assert_eq!(driver.run(Opcode::ENABLE_LAM, 0, 0), Status(0x22));
    assert_eq!(driver.run(Opcode::SYS_EN, 0, 0), Status::BAD_OP);
    assert_eq!(driver.run(Opcode(0x7ff), 0, 0), Status::BAD_OP);
    driver.expect(&[]);
    assert_eq!(Driver::new("tavor", &[]).run(Opcode::MAP_FA, 0, 1), Status::BAD_OP);
}

/// Each limit in turn is zero, then all ones. The card says so, and refuses what it must.
#[test]
fn absurd_limits_are_reported_and_survived() {
    for (name, own) in [
        ("sinai", mthca::limits::LAYOUT),
        ("tavor", mthca::limits::LAYOUT),
        ("cx3", mlx4::limits::LAYOUT),
    ] {
        let sound = Card::load(name).unwrap();
        for &(key, field) in limits::LAYOUT.fields.iter().chain(own.fields) {
            for value in [0, field.max()] {
                let mut card = sound.clone();
                let section = card.mthca.as_mut().or(card.mlx4.as_mut()).unwrap();
                section.limits.retain(|key, _| !key.starts_with("flag"));
                section.limits.insert(key.to_lowercase(), value);
                let mut driver = Driver::with_card(card, &[]);
                driver.start();
                assert_eq!(driver.limit(field), value, "{name} {key}");
                if field != limits::MAX_ICM_BYTES {
                    driver.map_tables();
                }
                driver.send(Opcode::INIT_HCA, 0, &driver.setup());
                driver.create_key(0x200);
                driver.send(Opcode::SW2HW_EQ, QUEUE, &[1; 64]);
                assert_eq!(driver.run(Opcode::NOP, 0, 0), Status::OK);
            }
        }
    }
}

fn any_byte() -> impl Strategy<Value = u8> {
    prop_oneof![6 => Just(0), 1 => Just(0xff), 1 => any::<u8>()]
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 48, ..seeded() })]

    /// Sound inputs with bytes changed get past the first checks, where noise would not.
    #[test]
    fn damaged_commands_and_contexts_always_get_an_answer(
        card in proptest::sample::select(&ALL[..]),
        steps in proptest::collection::vec(
            (0..6usize, proptest::collection::vec((0..0x140usize, any_byte()), 0..6)), 40),
    ) {
        let mut driver = Driver::opened(card, &[]);
        let context = driver.queue_context(Some(0));
        driver.start_queue(&context);
        for (step, damage) in steps {
            let (opcode, modifier, mut input) = match step {
                0 => (Opcode::SW2HW_MPT, 0x200, driver.translated_key(0x200, PAGE).to_vec()),
                1 => (Opcode::SW2HW_EQ, QUEUE + 1, context.to_vec()),
                2 => (Opcode::MAP_ICM, 1, vec![0; 16]),
                3 => (Opcode::WRITE_MTT, 2, vec![0; 32]),
                4 => (Opcode::MAD_IFC, 1, vec![1; 256]),
                _ => (Opcode::SW2HW_EQ, QUEUE, context.to_vec()),
            };
            let len = input.len();
            damage.iter().for_each(|&(at, byte)| input[at % len] = byte);
            if step == 5 && driver.kind != Kind::Tavor {
                let offset = u64::from(QUEUE) * driver.limit(limits::EQ_ENTRY_BYTES);
                driver.host.store(driver.chunks[EQ_SLOT as usize] + offset, &input);
            }
            driver.send(opcode, modifier, &input);
            driver.post(Opcode::NOP, &[(register::EVENT, 1)]);
            driver.rearm();
            driver.run(Opcode::HW2SW_MPT, 0, 0x200);
            prop_assert_eq!(driver.run(Opcode::NOP, 0, 0), Status::OK);
        }
    }

    #[test]
    fn a_damaged_init_hca_always_gets_an_answer(
        card in proptest::sample::select(&ALL[..]),
        attempts in proptest::collection::vec(proptest::collection::vec((0..0x140usize, any::<u8>()), 1..5), 60),
    ) {
        let mut driver = Driver::opened(card, &[]);
        for damage in attempts {
            driver.run(Opcode::CLOSE_HCA, 0, 0);
            let mut setup = driver.setup();
            damage.iter().for_each(|&(at, byte)| setup[at] = byte);
            let opened = driver.send(Opcode::INIT_HCA, 0, &setup) == Status::OK;
            driver.create_key(0x200);
            prop_assert_eq!(driver.run(Opcode::SYNC_TPT, 0, 0) == Status::OK, opened);
        }
    }
}
