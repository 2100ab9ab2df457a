//! Event queues and interrupts.

use hw_defs::mlx5::*;

use super::driver::{Driver, PAGE, TestEq, input, status};
use crate::IrqMode;
use crate::ViolationKind::*;

const VECTOR: usize = 5;

/// A running card with an armed queue for command events.
pub(super) fn listening(faults: &[&str]) -> (Driver, TestEq) {
    let mut driver = Driver::running("cx6dx-vf", faults);
    driver.host.enable_irqs(IrqMode::Msix, 8);
    let events = driver.create_eq(&[EventType::CMD], VECTOR as u64);
    driver.ring_eq(&events, UAR_EQ_ARM);
    (driver, events)
}

#[test]
fn an_armed_queue_interrupts_once_with_the_slots_that_completed() {
    let (mut driver, mut events) = listening(&[]);
    assert_eq!(driver.next_event(&mut events), None, "CREATE_EQ itself is polled");
    [2, 9].into_iter().for_each(|slot| driver.prepare(slot, &input(Opcode::NOP, &[]), 16));
    driver.ring(0x204);
    assert_eq!(driver.next_event(&mut events).unwrap()[..4], [0, 0, 2, 4]);
    assert_eq!(driver.host.take_irqs(VECTOR), 1);

    driver.ok(Opcode::NOP, &[]);
    driver.ring_eq(&events, UAR_EQ_UPDATE);
    assert_eq!(driver.host.take_irqs(VECTOR), 0, "it has not been armed again");
    driver.ring_eq(&events, UAR_EQ_ARM);
    assert_eq!(driver.host.take_irqs(VECTOR), 1, "an event is waiting");
    assert_eq!(driver.host.violations(), []);
}

#[test]
fn ownership_alternates_with_each_pass() {
    let (mut driver, mut events) = listening(&[]);
    for _ in 0..3 * TestEq::ENTRIES {
        driver.ok(Opcode::NOP, &[]);
        assert!(driver.next_event(&mut events).is_some());
        assert_eq!(driver.next_event(&mut events), None);
        driver.ring_eq(&events, UAR_EQ_ARM);
    }
    assert_eq!(driver.host.take_irqs(VECTOR), 3 * TestEq::ENTRIES);
    assert_eq!(driver.host.violations(), []);
}

#[test]
fn a_queue_that_was_never_armed_raises_nothing() {
    let mut driver = Driver::running("cx6dx-vf", &[]);
    driver.host.enable_irqs(IrqMode::Msix, 1);
    let mut events = driver.create_eq(&[EventType::CMD], 0);
    driver.ok(Opcode::NOP, &[]);
    assert!(driver.next_event(&mut events).is_some());
    assert_eq!((driver.host.take_irqs(0), driver.host.violations()), (0, vec![UnarmedEq]));
}

#[test]
fn an_overrun_ends_the_queue_and_shows_in_the_health_buffer() {
    let (mut driver, mut events) = listening(&[]);
    (0..TestEq::ENTRIES).for_each(|_| drop(driver.ok(Opcode::NOP, &[])));
    assert_eq!(driver.host.violations(), []);
    driver.ok(Opcode::NOP, &[]);
    assert_eq!(driver.host.violations(), [EqOverrun]);
    assert_eq!(driver.read(init_seg::HEALTH.at(health_buffer::SYND)), 0xc);

    events.consumed = TestEq::ENTRIES;
    driver.ring_eq(&events, UAR_EQ_ARM);
    let output = driver.ok(Opcode::QUERY_EQ, &[(query_eq_in::EQ_NUMBER, events.number)]);
    assert_eq!(query_eq_out::EQ_CONTEXT_ENTRY.at(eqc::STATUS).get(&output), EQ_WRITE_FAILURE);
    assert_eq!(driver.next_event(&mut events), None);
}

#[test]
fn a_queue_is_checked_when_it_is_created() {
    let context = |field| create_eq_in::EQ_CONTEXT_ENTRY.at(field);
    let (mut driver, _) = listening(&[]);
    let address = driver.preset_page(eqe::OWNER, 1);
    let unset = driver.host.allocate(PAGE);
    for (change, status) in [
        ((context(eqc::INTR), 12), Status::BAD_PARAM_ERR),
        ((context(eqc::UAR_PAGE), driver.uar + 1), Status::BAD_RES_ERR),
        ((context(eqc::LOG_EQ_SIZE), 7), Status::BAD_INP_LEN_ERR),
        ((context(eqc::LOG_EQ_SIZE), 23), Status::BAD_PARAM_ERR),
        ((FIRST_EVENT_MASK, 1 << EventType::CMD.0), Status::BAD_PARAM_ERR),
        ((create_eq_in::PAS, address + 64), Status::BAD_PARAM_ERR),
        ((create_eq_in::PAS, unset), Status::OK),
    ] {
        let fields = [driver.eq_fields(address, &[], 0), vec![change]].concat();
        assert_eq!(driver.status(Opcode::CREATE_EQ, &fields), status, "{change:?}");
    }
    assert_eq!(driver.host.violations(), [BadPage, MalformedCommand]);
}

#[test]
fn a_queue_keeps_its_memory_and_its_doorbell_until_it_is_destroyed() {
    let mut driver = Driver::running("cx6dx-vf", &[]);
    let [kept, destroyed] = [0, 1].map(|vector| driver.create_eq(&[], vector));
    driver.ok(Opcode::DESTROY_EQ, &[(destroy_eq_in::EQ_NUMBER, destroyed.number)]);
    driver.unmap(destroyed.address);
    driver.ring_eq(&kept, UAR_EQ_ARM);
    assert_eq!(driver.host.violations(), []);
    driver.unmap(kept.address);
    driver.ring_eq(&destroyed, UAR_EQ_ARM);
    assert_eq!(driver.host.violations(), [UnmappedWhileOwned, RegisterAccess]);
}

#[test]
fn all_queues_together_have_at_most_a_gibibyte_of_small_pages() {
    let mut driver = Driver::running("cx6dx-vf", &[]);
    let page = driver.preset_page(eqe::OWNER, 1);
    let mut fields = driver.eq_fields(page, &[], 0);
    fields.push((create_eq_in::EQ_CONTEXT_ENTRY.at(eqc::LOG_EQ_SIZE), 22));
    let pages = page.to_be_bytes().repeat((256 << 20) / PAGE_BYTES);
    let creation = [input(Opcode::CREATE_EQ, &fields), pages].concat();
    let create = |driver: &mut Driver| driver.exchange(0, &creation, create_eq_out::BYTES);
    let created = [0; 4].map(|_| create(&mut driver));
    assert_eq!(created.each_ref().map(|output| status(output)), [Status::OK; 4]);
    assert_eq!(status(&create(&mut driver)), Status::NO_RES_ERR);
    let number = create_eq_out::EQ_NUMBER.get(&created[0]);
    driver.ok(Opcode::DESTROY_EQ, &[(destroy_eq_in::EQ_NUMBER, number)]);
    assert_eq!(status(&create(&mut driver)), Status::OK);
}
