//! The gateway in an mlx5 card's vendor capability, and the commands that go through it (ICMD).
//!
//! Its words are little-endian, like all of config space. Sources: Linux's
//! `mlx5/core/lib/pci_vsc.c`, and `mtcr_ul/mtcr_ul_com.c` and `mtcr_ul_icmd_cif.c` of mstflint 4.31.

use crate::mlx5::Register;
use crate::open_enum;

/// The capability's size.
pub const BYTES: u16 = 0x18;
/// Offset of the counter, which gives a new ticket at each read.
pub const COUNTER: u16 = 0x8;
/// Offset of the gateway's own semaphore: zero, or its holder's ticket.
pub const SEMAPHORE: u16 = 0xc;
/// Offset of the dword that is read or written.
pub const DATA: u16 = 0x14;

/// In [`Space::SEMAPHORES`]: the semaphore of ICMD.
pub const ICMD_SEMAPHORE: u32 = 0;
/// In [`Space::SEMAPHORES`]: the one that Linux takes for a crash dump or a reset.
pub const RESET_SEMAPHORE: u32 = 0x20;
/// In [`Space::CR`]: the word whose low half names the chip.
pub const CHIP_ID: u32 = 0xf0014;
/// In a chip's [`Chip::configuration`] word: ICMD may not be used yet.
pub const CONFIGURATION_NOT_DONE: u32 = 1 << 31;
/// In [`Space::ICMD`]: the size of the mailbox.
pub const ICMD_MAILBOX_SIZE: u32 = 0x1000;
/// In [`Space::ICMD`]: the mailbox, whose dwords hold their bytes in big-endian order.
pub const ICMD_MAILBOX: u32 = 0x10_0000;
/// The ICMD that asks what ICMD can do.
pub const ICMD_QUERY_CAP: u16 = 0x8400;
/// In the first word of its answer: every register can be reached this way.
pub const ICMD_CAP_ALL_REGISTERS: u32 = 1 << 29;
/// The ICMD that reads or writes a register, behind a [`RegisterTlvs`].
pub const ICMD_ACCESS_REG: u16 = 0x9001;
/// [`register_tlvs::METHOD`] that reads.
pub const METHOD_QUERY: u8 = 1;
/// [`register_tlvs::METHOD`] that writes.
pub const METHOD_WRITE: u8 = 2;
/// [`register_tlvs::OPERATION_TYPE`].
pub const TLV_OPERATION: u8 = 1;
/// [`register_tlvs::OPERATION_DWORDS`].
pub const OPERATION_DWORDS: u8 = 4;
/// [`register_tlvs::REGISTER_TYPE`].
pub const TLV_REGISTER: u8 = 3;
/// [`register_tlvs::CLASS`].
pub const CLASS_REGISTER_ACCESS: u8 = 1;

open_enum! {
    /// An address space behind the gateway.
    pub struct Space(u16) {
        ICMD_EXTENDED = 1, "extended ICMD";
        CR = 2, "CR space";
        ICMD = 3, "ICMD";
        INIT_SEGMENT = 4, "the init segment";
        SCAN = 7, "the crash dump";
        SEMAPHORES = 0xa, "the semaphores";
    }
}

open_enum! {
    /// How an ICMD has ended.
    pub struct IcmdStatus(u8) {
        OK = 0, "success";
        BAD_OPCODE = 1, "unknown opcode";
        BAD_COMMAND = 2, "bad command";
        OPERATIONAL_ERROR = 3, "operational error";
        BAD_PARAMETER = 4, "bad parameter";
        BUSY = 5, "busy";
        NO_ICM = 6, "no context memory";
        WRITE_PROTECTED = 7, "write-protected";
    }
}

open_enum! {
    /// How an access to a register has ended.
    pub struct RegisterStatus(u8) {
        OK = 0, "success";
        BUSY = 1, "the device is busy";
        BAD_VERSION = 2, "the version is not supported";
        UNKNOWN_TLV = 3, "unknown header";
        NO_REGISTER = 4, "the register is not supported";
        BAD_CLASS = 5, "the class is not supported";
        BAD_METHOD = 6, "the method is not supported";
        BAD_PARAMETER = 7, "bad parameter";
        NO_RESOURCE = 8, "a resource is not available";
        TOO_SHORT = 0x24, "the register is longer than that";
        INTERNAL_ERROR = 0x70, "internal error";
    }
}

field_types!(Space(u16) IcmdStatus(u8) RegisterStatus(u8));

words! {
    /// The capability's first word.
    pub struct Header(u32) at 0 => {
        kind: 0xff00_0000_u32, 8;
    }

    /// Chooses the space.
    pub struct Control(u32) at 0x4 => {
        space: 0x0000_ffff_u32, 16 [as Space];
        size_valid: 0x1000_0000_u32, 1;
        status: 0xe000_0000_u32, 3;
    }

    /// Starts an access. The flag is clear for a read and set for a write, and flips at its end.
    /// After a choice of space it has that space's size, and after a read of [`Space::SCAN`] the
    /// next address.
    pub struct Address(u32) at 0x10 => {
        address: 0x3fff_ffff_u32, 30;
        syndrome: 0x4000_0000_u32, 1;
        flag: 0x8000_0000_u32, 1;
    }

    /// The first word of [`Space::ICMD`].
    pub struct IcmdControl(u32) at 0 => {
        busy: 0x0000_0001_u32, 1;
        mailbox_by_dma: 0x0000_0002_u32, 1;
        status: 0x0000_ff00_u32, 8 [as IcmdStatus];
        opcode: 0xffff_0000_u32, 16;
    }
}

structures! {
    /// What stands before a register in the mailbox.
    pub mod register_tlvs as RegisterTlvs("mstflint/mtcr_ul/packets_layout.c:OperationTlv", 20) {
        OPERATION_TYPE: 0, 5;
        OPERATION_DWORDS: 5, 11;
        STATUS: 17, 7 [as RegisterStatus];
        REGISTER_ID: 32, 16 [as Register];
        RESPONSE: 48, 1;
        METHOD: 49, 7;
        CLASS: 56, 8;
        REGISTER_TYPE: 128, 5;
        /// Of the register and of the one word before it.
        REGISTER_DWORDS: 133, 11;
    }
}

/// A chip that has ICMD.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Chip {
    /// Its number at [`CHIP_ID`].
    pub id: u16,
    /// The PCI device id of its physical functions.
    pub device_id: u16,
    /// The address in CR space of its [`CONFIGURATION_NOT_DONE`] bit.
    pub configuration: u32,
}

/// Connect-IB, ConnectX-4 to ConnectX-8, and BlueField 1 to 3.
pub const CHIPS: [Chip; 12] = {
    const fn chip(id: u16, device_id: u16, configuration: u32) -> Chip {
        Chip { id, device_id, configuration }
    }
    [
        chip(0x1ff, 0x1011, 0xb0004),
        chip(0x209, 0x1013, 0xb0004),
        chip(0x20b, 0x1015, 0xb0004),
        chip(0x20d, 0x1017, 0xb5e04),
        chip(0x211, 0xa2d2, 0xb5e04),
        chip(0x20f, 0x101b, 0xb5f04),
        chip(0x212, 0x101d, 0xb5f04),
        chip(0x214, 0xa2d6, 0xb5f04),
        chip(0x216, 0x101f, 0xb5f04),
        chip(0x218, 0x1021, 0xb5f04),
        chip(0x21c, 0xa2dc, 0xb5f04),
        chip(0x21e, 0x1023, 0xa0304),
    ]
};
