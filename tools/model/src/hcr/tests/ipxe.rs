//! What iPXE's arbel and hermon do and Linux does not, and the nearest thing that is still refused.

use hw_defs::hcr::{self, Status, eq_context, mpt, register};
use hw_defs::mlx4;
use hw_defs::mthca::Opcode;

use super::driver::{Driver, MTT_SLOT, PAGE, QUEUE};
use crate::ViolationKind::*;

#[test]
fn mlx4_works_without_its_semaphores_and_resets_at_ipxes_value() {
    for (card, value, resets) in
        [("cx3", 0x0100_0001, true), ("cx3", 0x0100_0000, false), ("sinai", 0x0100_0001, false)]
    {
        let mut driver = Driver::new(card, &[]);
        if card == "cx3" {
            driver.host.write(0, mlx4::OWNER, 0);
        }
        assert_eq!(driver.run(Opcode::NOP, 0, 0), Status::OK);
        driver.host.write(0, hcr::RESET, value);
        assert_eq!(driver.host.config(0) == u32::MAX, resets, "{card} {value:#x}");
        driver.expect(if resets { &[] } else { &[RegisterAccess] });
    }
}

#[test]
fn mlx4_writes_translations_by_their_offset_in_the_table() {
    let mut driver = Driver::opened("cx3", &[]);
    let input = |offset: u64| [offset, 0, 0xabc_d001].map(u64::to_be_bytes).concat();
    assert_eq!(driver.send(Opcode::WRITE_MTT, 1, &input(PAGE)), Status::OK);
    assert_eq!(driver.host.load(driver.chunks[MTT_SLOT as usize] + PAGE, 8), input(0)[16..]);
    assert_eq!(driver.send(Opcode::WRITE_MTT, 1, &input(0)), Status::BAD_PARAM);
    driver.expect(&[MalformedCommand]);
}

#[test]
fn a_key_may_come_with_status_0_and_go_with_no_mailbox() {
    let mut driver = Driver::opened("sinai", &[]);
    for (status, expected) in [(3, Status::BAD_PARAM), (0, Status::OK)] {
        let mut key = Driver::key(0x200);
        mpt::STATUS.set(&mut key, status);
        assert_eq!(driver.send(Opcode::SW2HW_MPT, 0x200, &key), expected);
    }
    driver.post(Opcode::HW2SW_MPT, &[(register::IN_MODIFIER, 0x200)]);
    assert_eq!(driver.result(), Some((Status::OK, 0)));
    driver.expect(&[MalformedCommand]);
}

#[test]
fn mthca_takes_doorbell_records_just_past_the_size_that_was_set() {
    let mut driver = Driver::opened("sinai", &[]);
    let end = driver.slot(12);
    for (icm, status) in [(end + 2 * PAGE, Status::OK), (end + 3 * PAGE, Status::BAD_PARAM)] {
        let page = driver.host.allocate(PAGE);
        assert_eq!(driver.map(Opcode::MAP_ICM, icm, page, PAGE), status);
    }
    driver.expect(&[MalformedCommand]);
}

#[test]
fn only_a_queue_that_starts_as_fired_may_lack_its_owner_and_interrupt() {
    let mut driver = Driver::opened("arbel", &[]);
    let mut context = driver.queue_context(Some(0));
    eq_context::OWNER.set(&mut context, 0);
    eq_context::INTERRUPT.set(&mut context, 0);
    assert_eq!(driver.send(Opcode::SW2HW_EQ, QUEUE, &context), Status::BAD_PARAM);
    eq_context::STATE.set(&mut context, 0xa);
    assert_eq!(driver.send(Opcode::SW2HW_EQ, 0, &context), Status::OK);
    driver.expect(&[MalformedCommand]);
}

#[test]
fn a_packet_for_a_port_that_the_card_lacks_is_only_refused() {
    let mut driver = Driver::opened("sinai", &[]);
    assert_eq!(driver.send(Opcode::MAD_IFC, 2, &[0; 256]), Status::BAD_PARAM);
    driver.expect(&[]);
}
