//! The PCI windows that IOVAs keep clear of.

use crate::sources::host::testing::*;

#[test]
fn windows_come_from_the_host_bridge_every_device_and_the_bridges_above() {
    let tree = Tree::new();
    let iomem = "00100000-7fffffff : System RAM\n90000000-c7ffbfff : PCI Bus 7e57:00\n";
    tree.write("proc/iomem", iomem);
    tree.add(NEIGHBOUR, (0x10de, 0x20b0), 8, None);
    let memory_and_ports = "0x0000038000000000 0x0000038fffffffff 0x000000000014220c\n\
        0x0000000000003000 0x000000000000307f 0x0000000000040101";
    tree.set(NEIGHBOUR, "resource", memory_and_ports);
    // Bus addresses 0x40000000-0x401fffff, and 0x2_10000000-0x2_1fffffff.
    let registers = [0x00, 0x40, 0x10, 0x40, 0x01, 0x10, 0xf1, 0x1f, 2, 0, 0, 0, 2, 0, 0, 0];
    tree.patch_config(PORT, 0x20, &registers);
    let mut windows = tree.host().function(address(CARD)).pci_windows();
    windows.sort_by_key(|window| *window.start());
    windows.dedup();
    let expected = [
        0x4000_0000..=0x401f_ffff,
        0x9000_0000..=0xc7ff_bfff,
        0xf800_0000..=0xf9ff_ffff,
        0x2_1000_0000..=0x2_1fff_ffff,
        0x380_0000_0000..=0x38f_ffff_ffff,
    ];
    assert_eq!(windows, expected);
}

/// The lines are those of Linux 6.12 on QEMU's `virt` board.
#[test]
fn with_a_device_tree_the_host_bridges_windows_have_the_name_of_its_node() {
    let tree = Tree::new();
    let iomem = "09000000-09000fff : pl011@9000000\n10000000-3efeffff : pcie@10000000\n\
        40000000-bfffffff : System RAM\n8000000000-ffffffffff : pcie@10000000\n";
    tree.write("proc/iomem", iomem);
    tree.link("sys/class/pci_bus/7e57:00/of_node", "../../firmware/devicetree/base/pcie@10000000");
    let mut windows = tree.host().function(address(CARD)).pci_windows();
    windows.retain(|window| *window.end() > 0xf_ffff && *window.start() != 0xf800_0000);
    assert_eq!(windows, [0x1000_0000..=0x3efe_ffff, 0x80_0000_0000..=0xff_ffff_ffff]);
}
