//! What each injected fault shows to a driver. None of it is the driver's violation.

use std::time::Duration;

use hw_defs::hcr::{Status, register};
use hw_defs::mthca::Opcode;

use super::driver::{Driver, PAGE, VECTOR};
use super::{ALL, MLX4, WITH_ICM};

#[test]
fn a_hung_command_keeps_go_if_it_is_polled_or_the_fault_says_so() {
    for card in ALL {
        for (fault, by_event, go_clears) in [
            ("cmd-hang=NOP", false, false),
            ("cmd-hang=NOP", true, true),
            ("cmd-hang=NOP:go-stays", true, false),
        ] {
            let mut driver = Driver::with_events(card, &[fault]);
            driver.post(Opcode::NOP, &[(register::EVENT, by_event.into())]);
            driver.host.advance(Duration::from_secs(100));
            assert_eq!(driver.result().is_some(), go_clears, "{card} {fault}");
            assert_eq!((driver.next_event(), driver.host.take_irqs(VECTOR)), (None, 0));
            driver.expect(&[]);
        }
    }
}

#[test]
fn commands_that_hang_do_not_pile_up_without_end() {
    let mut driver = Driver::with_events("cx1", &["cmd-hang=NOP"]);
    let is_stuck = |_| {
        driver.post_by_event(Opcode::NOP);
        driver.result().is_none()
    };
    assert_eq!((0..2000).position(is_stuck), Some(1024));
}

#[test]
fn a_late_command_is_overtaken_and_keeps_its_token() {
    for card in ALL {
        let mut driver = Driver::with_events(card, &["cmd-late=NOP@1:2s"]);
        let [late, prompt] = [Opcode::NOP; 2].map(|opcode| driver.post_by_event(opcode));
        assert_eq!([driver.next_event(), driver.next_event()], [Some((prompt, Status::OK)), None]);
        driver.host.advance(Duration::from_secs(2));
        assert_eq!(driver.next_event(), Some((late, Status::OK)));
        driver.expect(&[]);
    }
}

#[test]
fn a_failed_command_has_no_effect_and_excuses_what_follows() {
    for card in ALL {
        let mut driver = Driver::opened(card, &["cmd-fail=SW2HW_MPT:0x3"]);
        assert_eq!(driver.create_key(0x200), Status(3));
        assert_eq!(driver.run(Opcode::HW2SW_MPT, 0, 0x200), Status::BAD_RES_STATE);
        driver.expect(&[]);
    }
}

#[test]
fn eqe_drop_frees_the_register_and_spares_polled_commands() {
    for card in ALL {
        let mut driver = Driver::with_events(card, &["eqe-drop"]);
        driver.post_by_event(Opcode::NOP);
        assert_eq!((driver.next_event(), driver.host.take_irqs(VECTOR)), (None, 0));
        assert_eq!(driver.run(Opcode::NOP, 0, 0), Status::OK);
        driver.expect(&[]);
    }
}

#[test]
fn fw_fatal_fills_the_error_buffer_and_stops() {
    for card in ALL {
        let mut driver = Driver::with_events(card, &["fw-fatal=NOP"]);
        assert_eq!(driver.error_word(), 0);
        driver.post_by_event(Opcode::NOP);
        assert_eq!(driver.error_word(), if MLX4.contains(&card) { 0x0018_05a5 } else { 0x31 });
        assert_eq!((driver.result(), driver.next_event()), (None, None));
        driver.expect(&[]);
    }
}

#[test]
fn a_card_that_is_gone_reads_all_ones() {
    for card in ALL {
        let mut driver = Driver::opened(card, &["gone=NOP"]);
        driver.post(Opcode::NOP, &[]);
        assert_eq!(driver.error_word(), u32::MAX);
        driver.expect(&[]);
    }
}

#[test]
fn with_dead_dma_a_query_succeeds_and_leaves_its_mailbox_untouched() {
    for card in WITH_ICM {
        let mut driver = Driver::new(card, &["dma-dead"]);
        assert_eq!(driver.query(Opcode::QUERY_FW, 0), [0; 0x100]);
        driver.expect(&[]);
    }
}

#[test]
fn dma_stray_writes_the_field_reports_pattern_past_the_firmware_area() {
    for card in WITH_ICM {
        let driver = Driver::opened(card, &["dma-stray"]);
        let past = driver.host.load(driver.last_firmware_page + PAGE, 72);
        assert_eq!(past[8..16], [1, 0, 0, 0, 1, 0, 0, 0]);
        assert_eq!(past[56..], [7, 0, 0, 0, 7, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0]);
        driver.expect(&[]);
    }
}

/// Creates keys until one is refused, destroys them again, and gives their number.
fn capacity(driver: &mut Driver) -> u32 {
    let count = (0..).find(|nth| driver.create_key(0x200 + nth) == Status::EXCEED_LIM).unwrap();
    for index in 0x200..0x200 + count {
        assert_eq!(driver.run(Opcode::HW2SW_MPT, 0, index), Status::OK);
    }
    count
}

#[test]
fn mkey_limit_counts_the_users_keys_alone() {
    for card in ALL {
        for limit in [0, 6] {
            let mut driver = Driver::with_events(card, &[&format!("mkey-limit={limit}")]);
            assert_eq!([capacity(&mut driver), capacity(&mut driver)], [limit; 2], "{card}");
            driver.expect(&[]);
        }
    }
}

#[test]
fn mkey_leak_loses_every_nth_key() {
    for card in ALL {
        let mut driver = Driver::with_events(card, &["mkey-limit=9", "mkey-leak=3"]);
        assert_eq!([0; 3].map(|_| capacity(&mut driver)), [9, 6, 4], "{card}");
        driver.expect(&[]);
    }
}
