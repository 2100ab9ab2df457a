//! The faults that firmware acts out.

use std::time::Duration;

use hw_defs::mlx5::*;

use super::driver::{Driver, PAGE, status};
use super::events::listening;

const LONG: Duration = Duration::from_secs(600);

fn counter_moves(driver: &mut Driver) -> bool {
    let before = driver.read(init_seg::HEALTH_COUNTER);
    driver.host.advance(LONG);
    driver.read(init_seg::HEALTH_COUNTER) != before
}

#[test]
fn init_stuck_stays_initializing() {
    let mut driver = Driver::new("cx4", &["init-stuck"]);
    driver.host.advance(LONG);
    assert_eq!(driver.read(init_seg::INITIALIZING), 0x8000_0000);
}

#[test]
fn fw_stall_stops_the_counter_and_commands_but_reports_nothing() {
    let mut driver = Driver::new("cx4", &["fw-stall"]);
    driver.post(0, Opcode::ENABLE_HCA, &[]);
    assert!(!counter_moves(&mut driver));
    assert_eq!(driver.output(0), None);
    assert_eq!(driver.read(init_seg::HEALTH.at(health_buffer::SYND)), 0);
}

#[test]
fn fw_stale_has_an_error_and_a_stopped_counter_and_answers_all_the_same() {
    let mut driver = Driver::new("cx6dx", &["fw-stale"]);
    assert_eq!(driver.read(init_seg::HEALTH.at(health_buffer::SYND)), 1);
    assert_eq!(driver.read(init_seg::HEALTH.at(health_flags::RFR)), 0);
    assert!(!counter_moves(&mut driver));
    assert_eq!(driver.started(&[]).host.violations(), []);
}

#[test]
fn fw_fatal_fills_the_health_buffer_as_a_real_card_did() {
    let mut driver = Driver::running("cx6dx", &["fw-fatal=NOP"]);
    assert!(counter_moves(&mut driver));
    driver.post(0, Opcode::NOP, &[]);
    driver.post(1, Opcode::QUERY_ISSI, &[]);
    assert!(!counter_moves(&mut driver));
    assert_eq!([driver.output(0), driver.output(1)], [None, None]);
    let words = [0x200, 0x230, 0x234, 0x23c].map(|offset| driver.host.read(0, offset));
    assert_eq!(words, [0x0521_945b, 0x162c_040c, 0x212, 0x0301_8f7a]);
}

#[test]
fn a_command_that_hangs_or_is_late_holds_up_no_other_slot() {
    let mut driver = Driver::running("cx4", &["cmd-hang=NOP@1", "cmd-late=NOP@2:2s"]);
    (0..3).for_each(|slot| driver.post(slot, Opcode::NOP, &[]));
    let done = |driver: &Driver| [0, 1, 2].map(|slot| driver.output(slot).is_some());
    assert_eq!(done(&driver), [false, false, true]);
    assert!(counter_moves(&mut driver));
    assert_eq!(done(&driver), [false, true, true]);
    assert_eq!(driver.host.violations(), []);
}

#[test]
fn a_command_that_fails_does_nothing_and_what_follows_from_it_is_no_violation() {
    let mut driver = Driver::running("cx4", &["cmd-fail=DESTROY_MKEY:6:0xabc"]);
    let key = driver.create_key(&[]);
    let output = driver.command(Opcode::DESTROY_MKEY, &[(destroy_mkey_in::MKEY_INDEX, key)]);
    assert_eq!((status(&output), cmd_out::SYNDROME.get(&output)), (Status::RES_BUSY, 0xabc));
    let domain = [(dealloc_pd_in::PD, driver.domain)];
    assert_eq!(driver.status(Opcode::DEALLOC_PD, &domain), Status::BAD_RES_STATE_ERR);
    assert_eq!(driver.host.violations(), []);
}

#[test]
fn gone_reads_all_ones_from_its_command_on() {
    let mut driver = Driver::running("cx4", &["gone=NOP"]);
    driver.post(0, Opcode::NOP, &[]);
    assert_eq!((driver.read(init_seg::FW_REV), driver.output(0)), (u32::MAX, None));
}

#[test]
fn dma_dead_is_alive_and_silent() {
    let mut driver = Driver::new("cx4", &["dma-dead"]);
    driver.post(0, Opcode::ENABLE_HCA, &[]);
    assert!(counter_moves(&mut driver));
    assert_eq!((driver.output(0), driver.host.violations()), (None, vec![]));
}

#[test]
fn dma_stray_writes_64_bytes_past_the_boot_pages() {
    let mut driver = Driver::new("cx4", &["dma-stray"]);
    driver.ok(Opcode::ENABLE_HCA, &[]);
    driver.satisfy(QUERY_PAGES_BOOT);
    let past = driver.given.iter().max().unwrap() + PAGE;
    driver.satisfy(QUERY_PAGES_INIT);
    driver.host.store(past, &[0xee; 128]);
    driver.ok(Opcode::INIT_HCA, &[]);
    let written = driver.host.load(past, 128).into_iter().map(|byte| byte != 0xee);
    assert!(written.eq((0..128).map(|offset| offset < 64)));
}

#[test]
fn page_hoard_returns_nothing() {
    let mut driver = Driver::running("cx4", &["page-hoard"]);
    driver.ok(Opcode::TEARDOWN_HCA, &[]);
    assert_eq!(driver.reclaim(768), 0);
    driver.ok(Opcode::DISABLE_HCA, &[]);
}

#[test]
fn eqe_drop_completes_without_an_event() {
    let (mut driver, mut events) = listening(&["eqe-drop"]);
    driver.ok(Opcode::NOP, &[]);
    assert_eq!(driver.next_event(&mut events), None);
}

/// Creates keys until the card refuses as the real one did, then destroys them.
fn capacity(driver: &mut Driver) -> usize {
    let mut keys = Vec::new();
    loop {
        let output = driver.command(Opcode::CREATE_MKEY, &driver.key_fields(&[]));
        if status(&output) != Status::OK {
            assert_eq!((status(&output).0, cmd_out::SYNDROME.get(&output)), (0x8, 0x59c8a4));
            break;
        }
        keys.push(create_mkey_out::MKEY_INDEX.get(&output));
    }
    for &key in &keys {
        assert_eq!([0; 2].map(|_| driver.destroy_key(key)), [Status::OK, Status::BAD_RES_ERR]);
    }
    keys.len()
}

#[test]
fn a_limit_holds_and_a_leak_lowers_it() {
    let mut driver = Driver::running("cx4lx", &["mkey-limit=100"]);
    assert_eq!([0; 3].map(|_| capacity(&mut driver)), [100; 3]);
    let mut driver = Driver::running("cx4lx", &["mkey-limit=100", "mkey-leak=5"]);
    assert_eq!([0; 3].map(|_| capacity(&mut driver)), [100, 80, 64]);
    driver.ok(Opcode::DEALLOC_PD, &[(dealloc_pd_in::PD, driver.domain)]);
    driver.ok(Opcode::TEARDOWN_HCA, &[]);
    while driver.reclaim(768) > 0 {}
    assert_eq!(driver.given, [0; 0]);
}
