//! Expected behaviour is that of `drivers/vfio/` in Linux 6.12.

use rustix::event::{EventfdFlags, eventfd};
use vm_memory::FileOffset;

use super::*;

/// `MTHCA_RESET_OFFSET`, the command register's status word, and a Sinai's Device Control.
const RESET: u64 = 0xf_0010;
const STATUS: u64 = 0x8_0698;
const DEVICE_CONTROL: u16 = 0x68;

fn open() -> ModelBus {
    let card = Card::load("sinai").unwrap();
    let model = Arc::new(Model::start(&card, Default::default()).unwrap());
    ModelBus::open(model, &card, rustix::param::page_size() as u64)
}

fn read16(bus: &ModelBus, offset: u16) -> u16 {
    let mut data = [0; 2];
    bus.config_read(offset, &mut data).map(|()| u16::from_le_bytes(data)).unwrap()
}

fn write16(bus: &ModelBus, offset: u16, value: u16) {
    bus.config_write(offset, &value.to_le_bytes()).unwrap();
}

#[test]
fn opening_and_closing_leave_bus_mastering_off() {
    let bus = open();
    assert_eq!(read16(&bus, pci::COMMAND), pci::COMMAND_MEMORY);
    write16(&bus, pci::COMMAND, pci::COMMAND_MEMORY | pci::COMMAND_MASTER);
    let model = Arc::clone(&bus.model);
    drop(bus);
    assert_eq!(physical_config(&model)[usize::from(pci::COMMAND)], 0);
}

#[test]
fn the_ids_answer_during_a_software_reset_and_only_command_restores_the_bars() {
    let mut card = Card::load("sinai").unwrap();
    card.pci.reset_ms = 3_600_000;
    let model = Arc::new(Model::start(&card, Default::default()).unwrap());
    let bus = ModelBus::open(model, &card, rustix::param::page_size() as u64);
    let bar = bus.map_bar(0).unwrap();
    bar.write32(RESET, 1).unwrap();
    assert_eq!([pci::VENDOR_ID, pci::CLASS_REVISION].map(|at| read16(&bus, at)), [0x15b3, 0xffff]);

    bus.pause(Duration::from_secs(3600));
    bus.config_write(pci::BAR0, &bus.at_open[BARS]).unwrap();
    assert_ne!(physical_config(&bus.model)[BARS], bus.at_open[BARS]);
    assert_eq!(bar.read32(STATUS).unwrap(), pci::ALL_ONES);
    write16(&bus, pci::COMMAND, pci::COMMAND_MEMORY);
    assert_ne!(bar.read32(STATUS).unwrap(), pci::ALL_ONES);
}

#[test]
fn the_payload_size_is_virtual_and_the_read_request_size_passes_only_when_it_changes() {
    let bus = open();
    let write = |control| {
        write16(&bus, DEVICE_CONTROL, control);
        (read16(&bus, DEVICE_CONTROL), bus.physical16(DEVICE_CONTROL))
    };
    assert_eq!([0, 0x5040].map(write), [(0, 0x1020), (0x5040, 0x5020)]);
    bus.model.reset();
    assert_eq!([0x5040, 0x40].map(write), [(0x5040, 0x2000), (0x40, 0)]);
}

#[test]
fn a_host_reset_restores_config_space() {
    let bus = open();
    write16(&bus, pci::COMMAND, pci::COMMAND_MEMORY | pci::COMMAND_MASTER);
    let before = physical_config(&bus.model);
    bus.reset().unwrap();
    let header = ..usize::from(pci::HEADER_BYTES);
    assert_eq!(physical_config(&bus.model)[header], before[header]);
}

#[test]
fn a_bar_is_refused_outside_its_size_off_alignment_and_with_decoding_off() {
    let bus = open();
    let bar = bus.map_bar(0).unwrap();
    assert!(matches!(bus.map_bar(4), Err(BusError::NoBar(4))));
    assert!(matches!(bar.read32(1 << 20), Err(BusError::OutsideBar { .. })));
    assert!(matches!(bar.write64(4, 0), Err(BusError::OutsideBar { .. })));
    write16(&bus, pci::COMMAND, 0);
    assert!(matches!(bar.read32(STATUS), Err(BusError::System { .. })));
}

#[test]
fn mappings_avoid_the_holes_are_limited_and_are_never_split() {
    let (bus, file) = (open(), tempfile::tempfile().unwrap());
    let bytes = 2 * bus.dma_limits().page_bytes;
    file.set_len(bytes).unwrap();
    let memory = MmapRegion::from_file(FileOffset::new(file, 0), bytes as usize).unwrap();
    let errno = |iova| bus.map_dma(iova, &memory).err().and_then(|e| Errno::from_io_error(&e));
    for iova in [0xfee0_0000 - bytes / 2, 0xfd_0000_0000, 1 << 48, 1] {
        assert_eq!(errno(iova), Some(Errno::INVAL), "{iova:#x}");
    }
    let nth = |index| (1 << 32) + index * bytes;
    assert!((0..65_535).all(|index| bus.map_dma(nth(index), &memory).is_ok()));
    assert_eq!(errno(0), Some(Errno::NOSPC));
    assert!(bus.unmap_dma(nth(0), bytes / 2).is_err());
    bus.unmap_dma(nth(0), bytes).unwrap();
    assert_eq!(bus.model.mapping_count(), 65_534);
}

#[test]
fn one_kind_of_interrupt_is_enabled_at_a_time() {
    let (bus, events) = (open(), [eventfd(0, EventfdFlags::NONBLOCK).unwrap()]);
    let msix_is_on = || read16(&bus, 0x84 + msix::FLAGS) & 0x8000 != 0;
    bus.enable_interrupts(IrqMode::Msix, &events).unwrap();
    assert!(msix_is_on());
    assert!(bus.enable_interrupts(IrqMode::Intx, &events).is_err() && bus.unmask_intx().is_err());
    bus.disable_interrupts(IrqMode::Msix).unwrap();
    assert!(!msix_is_on());
    bus.enable_interrupts(IrqMode::Intx, &events).unwrap();
}

/// The models do not demand it of a firmware area, since iPXE does not clear one. Linux does.
#[test]
fn memory_for_firmware_is_zero_even_at_an_address_that_was_used_before() {
    let trace = Arc::new(crate::trace::Trace::new(hw_defs::adapters::Family::Mthca));
    let device =
        crate::bus::Device::new(Box::new(open()), 1 << 20, Default::default(), trace).unwrap();
    let addresses = [(); 2].map(|()| {
        let area = device.dma_alloc_chunks("firmware area", 1 << 16, 4096).unwrap().into_buffer();
        let (iova, mut contents) = (area.iova(), vec![1; area.bytes()]);
        area.read(0, &mut contents).unwrap();
        assert!(contents.iter().all(|&byte| byte == 0));
        area.fill(0, area.bytes(), 0x5a).unwrap();
        device.dma_free(area).unwrap();
        iova
    });
    assert_eq!(addresses[0], addresses[1]);
}
