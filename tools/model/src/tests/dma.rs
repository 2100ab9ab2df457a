use std::os::fd::AsFd;

use hw_defs::pci;

use super::*;
use crate::ViolationKind::{DmaUnmapped, DmaWithoutBusMaster, UnmappedWhileOwned};
use crate::testing::memory_file;

const ALL_MEMORY: Range<u64> = Host::IOVA..Host::IOVA + Host::MEMORY_BYTES;

#[test]
fn an_access_may_span_two_mappings() {
    let mut host = host(&[]);
    let next = ALL_MEMORY.end..ALL_MEMORY.end + 4096;
    host.device.dma_map(next, memory_file(4096).as_fd(), 0, true).unwrap();
    host.store(ALL_MEMORY.end - 3, &[1, 2, 3]);
    host.write64(0, DOORBELL, ALL_MEMORY.end - 3);
    let mut data = [0; 9];
    host.device.hw.dma_read(ALL_MEMORY.end - 3, &mut data).unwrap();
    assert_eq!(data, [0xfe, 0xfd, 0xfc, 0xff, 0xff, 0xff, 0xff, 0xff, 0]);
}

#[test]
fn a_doorbell_with_bus_mastering_off_is_a_violation_and_reaches_no_memory() {
    let mut host = host(&[]);
    host.set_config(pci::COMMAND, pci::COMMAND_MEMORY);
    host.write64(0, DOORBELL, Host::IOVA);
    assert_eq!(host.violations(), [DmaWithoutBusMaster]);
    assert_eq!(host.load(Host::IOVA, 8), [0; 8]);
}

#[test]
fn dma_outside_the_maps_is_a_violation() {
    for iova in [0, Host::IOVA - 1, ALL_MEMORY.end - 4, u64::MAX - 3] {
        let mut host = host(&[]);
        host.write64(0, DOORBELL, iova);
        assert_eq!(host.violations(), [DmaUnmapped], "{iova:#x}");
    }
}

#[test]
fn a_write_to_a_read_only_mapping_is_a_violation() {
    let mut host = host(&[]);
    host.device.dma_map(0..4096, memory_file(4096).as_fd(), 0, false).unwrap();
    host.write64(0, DOORBELL, 0);
    assert_eq!(host.violations(), [DmaUnmapped]);
    assert_eq!(host.device.hw.dma_is_zero(0, 4096), Ok(true));
}

#[test]
fn unmapping_what_the_card_owns_is_a_violation() {
    let mut host = host(&[]);
    host.write64(0, GIVE_PAGE, Host::IOVA);
    host.device.dma_unmap(Host::IOVA + 4096..ALL_MEMORY.end);
    assert_eq!(host.violations(), []);
    host.device.dma_unmap(ALL_MEMORY);
    assert_eq!(host.violations(), [UnmappedWhileOwned]);
}

#[test]
fn a_card_can_be_abandoned_by_clearing_bus_mastering_or_by_a_reset() {
    let stops: [fn(&mut Host); 2] =
        [|host| host.set_config(pci::COMMAND, pci::COMMAND_MEMORY), |host| host.device.reset()];
    for stop in stops {
        let mut host = host(&["cmd-late=NOP:1s"]);
        host.write64(0, GIVE_PAGE, Host::IOVA);
        host.write64(0, DOORBELL, Host::IOVA);
        stop(&mut host);
        host.device.dma_unmap(ALL_MEMORY);
        host.restore_config();
        host.advance(Duration::from_secs(2));
        assert_eq!((host.violations(), host.load(Host::IOVA, 8)), (vec![], vec![0; 8]));
    }
}

#[test]
fn one_byte_anywhere_makes_memory_not_zero() {
    for at in [0, 4095, 4096, 9999] {
        let mut host = host(&[]);
        host.store(Host::IOVA + at, &[1]);
        assert_eq!(host.device.hw.dma_is_zero(Host::IOVA, 10_000), Ok(false));
        assert_eq!(host.device.hw.dma_is_zero(Host::IOVA, at), Ok(true));
    }
}

#[test]
fn the_list_of_violations_is_bounded_and_outlives_a_reset() {
    let mut host = host(&[]);
    (0..1000).for_each(|_| host.write64(0, DOORBELL, 0));
    host.device.reset();
    assert_eq!((host.violations().len(), host.device.hw.violations.total()), (32, 1000));
}
