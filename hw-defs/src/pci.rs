//! PCI config space, which is little-endian. Source: `include/uapi/linux/pci_regs.h`.

use zerocopy::{FromBytes, FromZeros, IntoBytes};

use crate::{Word, open_enum};

/// Bytes of config space of a PCI Express function.
pub const CONFIG_BYTES: usize = 4096;
/// Bytes of conventional config space; extended capabilities start here.
pub const LEGACY_CONFIG_BYTES: usize = 256;
/// Bytes of the header; capabilities lie above it.
pub const HEADER_BYTES: u16 = 0x40;

/// Vendor id, 16 bits.
pub const VENDOR_ID: u16 = 0x00;
/// Device id, 16 bits.
pub const DEVICE_ID: u16 = 0x02;
/// Command register, 16 bits.
pub const COMMAND: u16 = 0x04;
/// Status register, 16 bits.
pub const STATUS: u16 = 0x06;
/// Class code above the revision, 32 bits. VFIO passes it through, unlike the ids.
pub const CLASS_REVISION: u16 = 0x08;
/// The first base address register.
pub const BAR0: u16 = 0x10;
/// How many base address registers a function has.
pub const BAR_COUNT: u8 = 6;
/// Offset of the first capability, 8 bits.
pub const CAPABILITY_LIST: u16 = 0x34;
/// The INTx pin, 8 bits; zero if there is none.
pub const INTERRUPT_PIN: u16 = 0x3d;

/// [`COMMAND`]: the function decodes its memory BARs.
pub const COMMAND_MEMORY: u16 = 0x2;
/// [`COMMAND`]: the function may do DMA and send message interrupts.
pub const COMMAND_MASTER: u16 = 0x4;
/// [`COMMAND`]: INTx is masked.
pub const COMMAND_INTX_DISABLE: u16 = 0x400;
/// [`STATUS`]: INTx is asserted.
pub const STATUS_INTERRUPT: u16 = 0x08;
/// [`STATUS`]: there is a capability list.
pub const STATUS_CAPABILITY_LIST: u16 = 0x10;

/// What a 32-bit read yields when no device answers.
pub const ALL_ONES: u32 = u32::MAX;

/// The bits of `register` that `mask` selects, moved down to bit 0.
pub const fn extract(register: u32, mask: u32) -> u32 {
    (register & mask) >> (mask.trailing_zeros() % 32)
}

/// `value` moved up to the bits that `mask` selects.
pub const fn deposit(value: u32, mask: u32) -> u32 {
    (value << (mask.trailing_zeros() % 32)) & mask
}

open_enum! {
    /// The id of a conventional capability.
    pub struct Capability(u8) {
        POWER = 0x01, "power management";
        VPD = 0x03, "vital product data";
        MSI = 0x05, "MSI";
        PCIX = 0x07, "PCI-X";
        VENDOR = 0x09, "vendor specific";
        EXPRESS = 0x10, "PCI Express";
        MSIX = 0x11, "MSI-X";
    }
}

open_enum! {
    /// The id of an extended capability.
    pub struct ExtendedCapability(u16) {
        AER = 0x01, "advanced error reporting";
        ACS = 0x0d, "access control services";
        ARI = 0x0e, "alternative routing ids";
        SRIOV = 0x10, "single root I/O virtualization";
    }
}

/// Finds a capability. `read16` reads config space; a list that loops or leaves it ends the walk.
pub fn find_capability<E>(
    wanted: Capability,
    mut read16: impl FnMut(u16) -> Result<u16, E>,
) -> Result<Option<u16>, E> {
    const MAX_CAPABILITIES: usize = (LEGACY_CONFIG_BYTES - HEADER_BYTES as usize) / 4;
    if !Status::from(read16(STATUS)?).capability_list() {
        return Ok(None);
    }
    let mut offset = read16(CAPABILITY_LIST)? & 0xfc;
    for _ in 0..MAX_CAPABILITIES {
        if offset < HEADER_BYTES {
            break;
        }
        let [id, next] = read16(offset)?.to_le_bytes();
        if id == wanted.0 {
            return Ok(Some(offset));
        }
        offset = u16::from(next & 0xfc);
    }
    Ok(None)
}

/// Finds an extended capability, as [`find_capability`] does the others.
pub fn find_extended_capability<E>(
    wanted: ExtendedCapability,
    mut read32: impl FnMut(u16) -> Result<u32, E>,
) -> Result<Option<u16>, E> {
    let mut offset = LEGACY_CONFIG_BYTES as u16;
    for _ in 0..(CONFIG_BYTES - LEGACY_CONFIG_BYTES) / 8 {
        let first_word = read32(offset)?;
        if first_word as u16 == wanted.0 {
            return Ok(Some(offset));
        }
        offset = extract(first_word, header::EXTENDED_NEXT) as u16 & !3;
        if first_word == ALL_ONES || usize::from(offset) < LEGACY_CONFIG_BYTES {
            break;
        }
    }
    Ok(None)
}

/// The MSI-X capability: offsets from its start, and masks.
pub mod msix {
    /// Message control, 16 bits.
    pub const FLAGS: u16 = 2;
    /// [`FLAGS`]: the number of vectors, less one.
    pub const FLAGS_TABLE_SIZE: u32 = 0x07ff;
    /// [`FLAGS`]: every vector is masked.
    pub const FLAGS_MASK_ALL: u32 = 0x4000;
    /// [`FLAGS`]: MSI-X is on.
    pub const FLAGS_ENABLE: u32 = 0x8000;
    /// Place of the table, 32 bits.
    pub const TABLE: u16 = 4;
    /// Place of the pending bits, 32 bits.
    pub const PENDING: u16 = 8;
    /// [`TABLE`] and [`PENDING`]: the BAR. The other bits are the offset.
    pub const PLACE_BAR: u32 = 0x7;
    /// Bytes of a table entry.
    pub const ENTRY_BYTES: u64 = 16;

    /// The BAR, the offset of the little-endian word, and the mask of a vector's pending bit.
    pub const fn pending_bit(place: u32, vector: u32) -> (u8, u64, u32) {
        let word = (place & !PLACE_BAR) as u64 + (vector / 32 * 4) as u64;
        ((place & PLACE_BAR) as u8, word, 1 << (vector % 32))
    }
}

/// The rest of the header, which only a function itself has to know.
pub mod header {
    /// Cache line size, 8 bits.
    pub const CACHE_LINE_SIZE: u16 = 0x0c;
    /// Header type, 8 bits.
    pub const TYPE: u16 = 0x0e;
    /// [`TYPE`]: the device may have other physical functions.
    pub const MULTI_FUNCTION: u16 = 0x80;
    /// Subsystem vendor id, 16 bits.
    pub const SUBSYSTEM_VENDOR_ID: u16 = 0x2c;
    /// Subsystem id, 16 bits.
    pub const SUBSYSTEM_ID: u16 = 0x2e;
    /// Interrupt line, 8 bits.
    pub const INTERRUPT_LINE: u16 = 0x3c;
    /// [`CLASS_REVISION`](super::CLASS_REVISION): the class code.
    pub const CLASS: u32 = 0xffff_ff00;
    /// [`COMMAND`](super::COMMAND): parity and system errors are reported.
    pub const COMMAND_ERROR_REPORTING: u16 = 0x140;
    /// A BAR: it is 64 bits wide.
    pub const BAR_64_BIT: u32 = 0x4;
    /// A BAR: it is prefetchable.
    pub const BAR_PREFETCHABLE: u32 = 0x8;
    /// The first word of an extended capability: its version.
    pub const EXTENDED_VERSION: u32 = 0x000f_0000;
    /// The first word of an extended capability: the offset of the next.
    pub const EXTENDED_NEXT: u32 = 0xfff0_0000;
}

/// The memory windows in a bridge's header.
pub mod bridge {
    use core::ops::RangeInclusive;

    /// From the memory base to the upper half of the prefetchable limit, 16 bytes.
    pub const WINDOWS: u16 = 0x20;

    /// The bus addresses of the plain and the prefetchable window. A closed one is empty.
    pub fn windows(registers: [u8; 16]) -> [RangeInclusive<u64>; 2] {
        let word = |at: usize| u64::from(u16::from_le_bytes([registers[at], registers[at + 1]]));
        let lower = |at| (word(at) & 0xfff0) << 16;
        let upper = |at| word(at) << 32 | word(at + 2) << 48;
        [lower(0)..=lower(2) | 0xf_ffff, upper(8) | lower(4)..=upper(12) | lower(6) | 0xf_ffff]
    }
}

/// The access control services capability: offsets from its start, and masks.
pub mod acs {
    /// What can be controlled, 16 bits. Linux takes what cannot to be always on.
    pub const CAPABILITIES: u16 = 4;
    /// What is on, 16 bits.
    pub const CONTROL: u16 = 6;
    /// [`CAPABILITIES`] and [`CONTROL`]: a request for a peer goes up to the root complex.
    pub const REQUEST_REDIRECT: u16 = 0x0004;
}

/// The power management capability: offsets from its start, and masks.
pub mod power {
    /// Capabilities, 16 bits; the version is at the bottom.
    pub const CAPABILITIES: u16 = 2;
    /// Control and status, 16 bits.
    pub const CONTROL: u16 = 4;
    /// [`CONTROL`]: the power state, D0 to D3.
    pub const CONTROL_STATE: u32 = 0x3;
    /// [`CONTROL`]: leaving D3 does not reset the function.
    pub const CONTROL_NO_SOFT_RESET: u32 = 0x8;
}

/// The vital product data capability: offsets from its start, and masks.
pub mod vpd {
    /// The address to access, 16 bits.
    pub const ADDRESS: u16 = 2;
    /// [`ADDRESS`]: the function flips this bit when the access is done.
    pub const ADDRESS_FLAG: u32 = 0x8000;
    /// The data, 32 bits.
    pub const DATA: u16 = 4;
    /// The most data that 15 bits of address reach.
    pub const BYTES: u16 = 1 << 15;
    /// The tag of the product's name. Two bytes of length follow it.
    pub const ID_STRING: u8 = 0x82;
    /// The tag of the fields that cannot be written. Two bytes of length follow it.
    pub const READ_ONLY_DATA: u8 = 0x90;
    /// The keyword of the part number.
    pub const PART_NUMBER: [u8; 2] = *b"PN";
    /// The keyword of the serial number.
    pub const SERIAL_NUMBER: [u8; 2] = *b"SN";
    /// The tag that ends the data.
    pub const END_TAG: u32 = 0x78;
}

/// The MSI capability: offsets from its start, and masks.
pub mod msi {
    /// Message control, 16 bits.
    pub const FLAGS: u16 = 2;
    /// [`FLAGS`]: MSI is on.
    pub const FLAGS_ENABLE: u32 = 0x0001;
    /// [`FLAGS`]: log2 of the vectors on offer.
    pub const FLAGS_LOG_CAPABLE: u32 = 0x000e;
    /// [`FLAGS`]: log2 of the vectors in use.
    pub const FLAGS_LOG_ENABLED: u32 = 0x0070;
    /// [`FLAGS`]: the address is 64 bits wide.
    pub const FLAGS_64_BIT: u32 = 0x0080;
    /// The message address, 64 bits.
    pub const ADDRESS: u16 = 4;
    /// The message data after a 64-bit address, 16 bits.
    pub const DATA: u16 = 0x0c;
}

/// The PCI Express capability: offsets from its start, and masks.
pub mod express {
    /// Capabilities, 16 bits; the version is at the bottom.
    pub const FLAGS: u16 = 0x02;
    /// [`FLAGS`]: the kind of device or port.
    pub const FLAGS_TYPE: u32 = 0x00f0;
    /// [`FLAGS_TYPE`]: a downstream port of a switch.
    pub const TYPE_DOWNSTREAM: u32 = 6;
    /// Device capabilities, 32 bits.
    pub const DEVICE_CAPABILITIES: u16 = 0x04;
    /// [`DEVICE_CAPABILITIES`]: function level reset is supported.
    pub const DEVICE_CAPABILITIES_FLR: u32 = 0x1000_0000;
    /// Device control, 16 bits.
    pub const DEVICE_CONTROL: u16 = 0x08;
    /// [`DEVICE_CONTROL`]: maximum payload size, for [`size_in_bytes`].
    pub const DEVICE_CONTROL_PAYLOAD: u32 = 0x00e0;
    /// [`DEVICE_CONTROL`]: maximum read request size, for [`size_in_bytes`].
    pub const DEVICE_CONTROL_READ_REQUEST: u32 = 0x7000;
    /// [`DEVICE_CONTROL`]: starts a function level reset.
    pub const DEVICE_CONTROL_FLR: u32 = 0x8000;
    /// Link capabilities, 32 bits.
    pub const LINK_CAPABILITIES: u16 = 0x0c;
    /// Link control, 16 bits.
    pub const LINK_CONTROL: u16 = 0x10;
    /// [`LINK_CONTROL`]: the read completion boundary is 128 bytes, not 64.
    pub const LINK_CONTROL_RCB: u32 = 0x0008;
    /// Link status, 16 bits.
    pub const LINK_STATUS: u16 = 0x12;
    /// [`LINK_CAPABILITIES`] and [`LINK_STATUS`]: speed, for [`gigatransfers`].
    pub const LINK_SPEED: u32 = 0x000f;
    /// [`LINK_CAPABILITIES`] and [`LINK_STATUS`]: lanes.
    pub const LINK_WIDTH: u32 = 0x03f0;
    /// Link capabilities 2, 32 bits.
    pub const LINK_CAPABILITIES_2: u16 = 0x2c;
    /// [`LINK_CAPABILITIES_2`]: a bit for each supported speed, from 2.5 GT/s up.
    pub const LINK_SPEEDS: u32 = 0x00fe;

    /// The bytes that a payload or read request code stands for.
    pub const fn size_in_bytes(code: u32) -> u32 {
        128 << (code & 7)
    }

    /// The GT/s that a speed code stands for.
    pub const fn gigatransfers(code: u32) -> Option<f32> {
        match code {
            1 => Some(2.5),
            2..=6 => Some(if code == 2 { 5.0 } else { (1 << code) as f32 }),
            _ => None,
        }
    }
}

/// A register of config space.
pub trait ConfigWord: Word<Raw: FromBytes + IntoBytes> {
    /// Reads it, in one access of its own width. `base` is where its capability starts, or zero in
    /// the header; `read` fills a buffer from an offset in config space.
    fn read<E>(base: u16, read: impl FnOnce(u16, &mut [u8]) -> Result<(), E>) -> Result<Self, E> {
        let mut raw = Self::Raw::new_zeroed();
        read(base.saturating_add(Self::OFFSET), raw.as_mut_bytes())?;
        if cfg!(target_endian = "big") {
            raw.as_mut_bytes().reverse();
        }
        Ok(raw.into())
    }
}

macro_rules! config_words {
    ($($(#[$meta:meta])* pub struct $name:ident($raw:ident) at $offset:expr => $fields:tt)*) => {
        words! { $($(#[$meta])* pub struct $name($raw) at $offset => $fields)* }
        $(impl ConfigWord for $name {})*
    };
}

config_words! {
    /// [`COMMAND`].
    pub struct Command(u16) at COMMAND => {
        memory: COMMAND_MEMORY, 1;
        master: COMMAND_MASTER, 1;
        intx_disable: COMMAND_INTX_DISABLE, 1;
    }

    /// [`STATUS`].
    pub struct Status(u16) at STATUS => {
        interrupt: STATUS_INTERRUPT, 1;
        capability_list: STATUS_CAPABILITY_LIST, 1;
    }

    /// [`CLASS_REVISION`].
    pub struct ClassRevision(u32) at CLASS_REVISION => {
        class: header::CLASS, 24;
        revision: !header::CLASS, 8;
    }

    /// [`header::INTERRUPT_LINE`], and [`INTERRUPT_PIN`] behind it.
    pub struct Interrupt(u16) at header::INTERRUPT_LINE => {
        line: 0x00ff, 8;
        pin: 0xff00, 8;
    }

    /// [`power::CONTROL`].
    pub struct PowerControl(u16) at power::CONTROL => {
        state: power::CONTROL_STATE, 2;
        no_soft_reset: power::CONTROL_NO_SOFT_RESET, 1;
    }

    /// [`vpd::ADDRESS`].
    pub struct VpdAddress(u16) at vpd::ADDRESS => {
        flag: vpd::ADDRESS_FLAG, 1;
    }

    /// [`msi::FLAGS`].
    pub struct MsiFlags(u16) at msi::FLAGS => {
        enable: msi::FLAGS_ENABLE, 1;
        log_capable: msi::FLAGS_LOG_CAPABLE, 3;
        log_enabled: msi::FLAGS_LOG_ENABLED, 3;
        address_64: msi::FLAGS_64_BIT, 1;
    }

    /// [`msix::FLAGS`].
    pub struct MsixFlags(u16) at msix::FLAGS => {
        table_size: msix::FLAGS_TABLE_SIZE, 11;
        mask_all: msix::FLAGS_MASK_ALL, 1;
        enable: msix::FLAGS_ENABLE, 1;
    }

    /// [`acs::CAPABILITIES`].
    pub struct AcsCapabilities(u16) at acs::CAPABILITIES => {
        request_redirect: acs::REQUEST_REDIRECT, 1;
    }

    /// [`acs::CONTROL`].
    pub struct AcsControl(u16) at acs::CONTROL => {
        request_redirect: acs::REQUEST_REDIRECT, 1;
    }

    /// [`express::FLAGS`].
    pub struct ExpressFlags(u16) at express::FLAGS => {
        port_type: express::FLAGS_TYPE, 4;
    }

    /// [`express::DEVICE_CAPABILITIES`].
    pub struct DeviceCapabilities(u32) at express::DEVICE_CAPABILITIES => {
        flr: express::DEVICE_CAPABILITIES_FLR, 1;
    }

    /// [`express::DEVICE_CONTROL`].
    pub struct DeviceControl(u16) at express::DEVICE_CONTROL => {
        payload: express::DEVICE_CONTROL_PAYLOAD, 3;
        read_request: express::DEVICE_CONTROL_READ_REQUEST, 3;
        flr: express::DEVICE_CONTROL_FLR, 1;
    }

    /// [`express::LINK_CAPABILITIES`].
    pub struct LinkCapabilities(u32) at express::LINK_CAPABILITIES => {
        speed: express::LINK_SPEED, 4;
        width: express::LINK_WIDTH, 6;
    }

    /// [`express::LINK_CONTROL`].
    pub struct LinkControl(u16) at express::LINK_CONTROL => {
        rcb: express::LINK_CONTROL_RCB, 1;
    }

    /// [`express::LINK_STATUS`].
    pub struct LinkStatus(u16) at express::LINK_STATUS => {
        speed: express::LINK_SPEED, 4;
        width: express::LINK_WIDTH, 6;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn walk(config: &[(u16, u16)], wanted: Capability) -> Option<u16> {
        let read = |offset| config.iter().find(|word| word.0 == offset).map_or(0, |word| word.1);
        find_capability(wanted, |offset| Ok::<_, ()>(read(offset))).unwrap()
    }

    #[test]
    fn finds_a_capability_and_survives_a_loop() {
        let config = [(STATUS, 0x10), (CAPABILITY_LIST, 0x60), (0x60, 0x9c10), (0x9c, 0x6011)];
        assert_eq!(walk(&config, Capability::MSIX), Some(0x9c));
        assert_eq!(walk(&config, Capability::MSI), None);
    }

    #[test]
    fn finds_an_extended_capability_and_survives_a_loop() {
        let read = |offset| Ok::<_, ()>(if offset == 0x100 { 0x1501_0001 } else { 0x1001_000e });
        assert_eq!(find_extended_capability(ExtendedCapability::ARI, read), Ok(Some(0x150)));
        assert_eq!(find_extended_capability(ExtendedCapability::ACS, read), Ok(None));
    }

    /// In `pci_regs.h`, `PCI_EXP_LNKSTA` is 0x12, `_CLS_8_0GB` is 0x3 and `_NLW_X8` is 0x80.
    #[test]
    fn a_word_is_read_little_endian_from_within_its_capability() {
        let status = LinkStatus::read(0x60, |offset, bytes| {
            assert_eq!((offset, bytes.len()), (0x72, 2));
            bytes.copy_from_slice(&[0x83, 0x10]);
            Ok::<_, ()>(())
        });
        assert_eq!(status.map(|status| (status.speed(), status.width())), Ok((3, 8)));
    }

    #[test]
    fn link_speeds_are_those_of_each_generation() {
        let speeds = [0, 1, 2, 3, 4, 5, 6, 7].map(express::gigatransfers);
        assert_eq!(
            speeds,
            [None, Some(2.5), Some(5.0), Some(8.0), Some(16.0), Some(32.0), Some(64.0), None]
        );
    }
}
