//! Expected values are those of the PCI specification, as `pci_regs.h` has them.

use hw_defs::pci::{self, Capability};
use proptest::prelude::*;

use super::*;
use crate::ViolationKind;
use crate::testing::seeded;

#[test]
fn the_header_and_capabilities_are_where_the_card_file_puts_them() {
    let mut host = host(&[]);
    assert_eq!([0x00, 0x08].map(|at| host.config(at)), [0x1003_15b3, 0x0280_0000]);
    let wanted = [Capability::POWER, Capability::EXPRESS, Capability::MSIX, Capability::VENDOR];
    let found = wanted
        .map(|id| pci::find_capability(id, |at| Ok::<_, ()>(host.config(at) as u16)).unwrap());
    assert_eq!(found, [Some(0x40), Some(0x60), Some(0x9c), None]);
    assert_eq!([0x9c, 0xa0, 0xa4].map(|at| host.config(at)), [0x007f_b011, 0x7c000, 0x7d000]);
    assert_eq!(host.config(0x70) >> 16, 0x83, "8 GT/s, 8 lanes");
    assert_eq!(host.config(0x8c), 0x0e, "2.5, 5 and 8 GT/s");
    assert_eq!([0x100, 0x150].map(|at| host.config(at)), [0x1500_0000, 0x0001_000e]);
}

#[test]
fn bars_show_their_sizes() {
    let mut host = host(&[]);
    host.device.config_write(0x10, &[0xff; 24]);
    let bars = [0x10, 0x14, 0x18, 0x1c, 0x20].map(|at| host.config(at));
    assert_eq!(bars, [0xfff0_0004, u32::MAX, 0xff80_000c, u32::MAX, 0]);
}

#[test]
fn a_vpd_read_completes_with_the_end_tag() {
    let mut host = host(&[]);
    host.set_config(0x4a, 0);
    assert_eq!((host.config(0x48) >> 16, host.config(0x4c)), (0x8000, 0x78));
}

#[test]
fn nothing_is_decoded_with_memory_off_or_in_d3() {
    for (register, off, on) in [(pci::COMMAND, 0, 2), (0x44, 3, 0)] {
        let mut host = host(&[]);
        host.set_config(register, off);
        host.write(0, SCRATCH, 7);
        assert_eq!(host.read(0, SCRATCH), u32::MAX);
        host.set_config(register, on);
        assert_eq!(host.read(0, SCRATCH), 0);
    }
}

#[test]
fn a_function_level_reset_clears_firmware_and_bus_mastering() {
    let mut host = host(&[]);
    host.write(0, SCRATCH, 7);
    host.set_config(0x68, 0x8000);
    assert_eq!((host.config(pci::COMMAND) & 0xffff, host.config(0x68) & 0x8000), (0, 0));
    host.set_config(pci::COMMAND, pci::COMMAND_MEMORY);
    assert_eq!(host.read(0, SCRATCH), 0);
}

#[test]
fn after_a_software_reset_it_is_dead_until_time_has_passed_and_config_is_restored() {
    let mut host = host(&[]);
    host.write(0, SCRATCH, 7);
    host.write(0, SOFTWARE_RESET, 1);
    host.advance(Duration::from_millis(499));
    host.restore_config();
    assert_eq!(host.config(pci::CLASS_REVISION), u32::MAX);

    host.advance(Duration::from_millis(1));
    assert_eq!(host.config(pci::CLASS_REVISION), 0x0280_0000);
    assert_eq!(host.read(0, SCRATCH), u32::MAX, "the early restore was lost");
    host.set_config(pci::COMMAND, pci::COMMAND_MEMORY);
    assert_eq!(host.read(0, SCRATCH), u32::MAX, "the BARs have no address");

    host.restore_config();
    assert_eq!(host.read(0, SCRATCH), 0);
    assert_eq!(host.violations(), []);
}

#[test]
fn narrow_misaligned_and_outlying_writes_are_violations_and_have_no_effect() {
    let mut host = host(&[]);
    host.device.bar_write(0, SCRATCH, &[1, 2]);
    host.device.bar_write(0, SCRATCH + 2, &[1, 2, 3, 4]);
    host.write(0, 0x10_0000, 1);
    assert_eq!(host.violations(), [ViolationKind::RegisterAccess; 3]);
    assert_eq!(host.read(0, SCRATCH), 0);
}

#[test]
fn a_narrow_read_sees_part_of_a_big_endian_register() {
    let (mut host, mut data) = (host(&[]), [0; 3]);
    host.write(0, SCRATCH, 0x1122_3344);
    host.device.bar_read(0, SCRATCH + 2, &mut data);
    assert_eq!(data, [0x33, 0x44, 0x11]);
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn no_access_panics_or_changes_the_ids(
        accesses in prop::collection::vec(
            (0..8_u8, prop_oneof![0..0x100_u64, 0xff0..0x1010_u64, u64::MAX - 16..], any::<Vec<u8>>()),
            1..30,
        ),
    ) {
        let mut host = host(&[]);
        for (bar, offset, mut data) in accesses {
            host.device.config_write(offset, &data);
            host.device.bar_write(bar, offset, &data[..data.len() % 9]);
            host.device.config_read(offset, &mut data);
            host.device.bar_read(bar, offset, &mut data);
            host.advance(Duration::from_secs(1));
        }
        host.advance(Duration::from_secs(1));
        prop_assert_eq!(host.config(0), 0x1003_15b3);
    }
}
