//! What mthca and mlx4 have in common: the host command register (HCR) and most of each mailbox.
//!
//! Where a family adds fields to a mailbox, its module has a layout of the same name that
//! overlays the one here. Register values are given in host order; the bus carries them big-endian.

#[macro_use]
mod call;

pub use call::{Call, Immediate, MailboxSchemas, Mailboxes, Op, Opaque, Parameter};

use crate::{Field, open_enum};

/// The commands that both families have, with the fields that both have.
pub mod cmd {
    use super::{EqContext, InitHca, Limits, Mpt, QueryFw};
    use crate::adapters::Family;
    use crate::mthca::Opcode;

    with_shared_commands!(typed_commands, [Family::Mthca, Family::Mlx4], QUERY_DEV_LIM,);
}

/// The BAR that holds the registers.
pub const REGISTER_BAR: u8 = 0;
/// Its size.
pub const REGISTER_BAR_BYTES: u64 = 1 << 20;
/// The BAR that holds the doorbell pages (UARs).
pub const UAR_BAR: u8 = 2;
/// Offset of the command [`register`].
pub const BASE: u64 = 0x80680;
/// Offset of the software reset register.
pub const RESET: u64 = 0xf0010;
/// What to write to [`RESET`].
pub const RESET_VALUE: u32 = 1;
/// Config space dwords that are a window on internal registers, and must not be saved or dumped.
pub const CONFIG_GATEWAY: [u16; 2] = [0x58, 0x5c];

/// Size and alignment of a mailbox.
pub const MAILBOX_BYTES: usize = 4096;
/// The token of a polled command.
pub const POLL_TOKEN: u16 = 0xffff;
/// The input modifier that asks NOP to finish at once.
pub const NOP_AT_ONCE: u32 = 0x1f;
/// In the input modifier of MAP_EQ, beside the EQ number: stop routing these events.
pub const MAP_EQ_UNMAP: u32 = 1 << 31;
/// The opcode modifier of HW2SW commands that want no copy of the context.
pub const NO_OUTPUT: u8 = 1;

/// Log2 of [`PAGE_BYTES`].
pub const PAGE_SHIFT: u32 = 12;
/// The page in which ICM, the firmware area and UARs are counted, whatever the host's.
pub const PAGE_BYTES: u64 = 1 << PAGE_SHIFT;
/// Bytes of one translation (MTT) entry: a page's bus address, with [`MTT_PRESENT`].
pub const MTT_ENTRY_BYTES: u64 = 8;
/// Marks a translation entry as valid.
pub const MTT_PRESENT: u64 = 1;
/// Bytes of the smallest UAR BAR; [`limits::LOG_UAR_MEGABYTES`] counts from here.
pub const UAR_MEGABYTE: u64 = 1 << 20;

open_enum! {
    /// The result of a command.
    pub struct Status(u8) {
        OK = 0x00, "success";
        INTERNAL_ERR = 0x01, "internal error, such as a bus error";
        BAD_OP = 0x02, "opcode or opcode modifier not supported";
        BAD_PARAM = 0x03, "parameter not supported or out of range";
        BAD_SYS_STATE = 0x04, "adapter not enabled, or in the wrong state";
        BAD_RESOURCE = 0x05, "resource is reserved or not allocated";
        RESOURCE_BUSY = 0x06, "resource is busy";
        DDR_MEM_ERR = 0x07, "error in the memory on the card";
        EXCEED_LIM = 0x08, "beyond the adapter's limits";
        BAD_RES_STATE = 0x09, "resource has the wrong state or owner";
        BAD_INDEX = 0x0a, "index out of range";
        BAD_NVMEM = 0x0b, "firmware image is corrupt";
        ICM_ERROR = 0x0c, "ICM mapping error, such as too few auxiliary pages";
        BAD_QP_STATE = 0x10, "queue pair is not in the presumed state";
        BAD_SEG_PARAM = 0x20, "bad segment address or size";
        REG_BOUND = 0x21, "memory windows are bound to the region";
        LAM_NOT_PRE = 0x22, "the card has no memory of its own";
        BAD_PKT = 0x30, "bad management packet";
        BAD_SIZE = 0x40, "the queue holds more entries than the new size";
        MULTI_FUNC_REQ = 0x50, "needs multi-function support";
    }
}

open_enum! {
    /// The type of an event. Those from 0x18 on are mlx4's.
    pub struct Event(u8) {
        COMP = 0x00, "completion";
        PATH_MIG = 0x01, "path migrated";
        COMM_EST = 0x02, "communication established";
        SQ_DRAINED = 0x03, "send queue drained";
        CQ_ERROR = 0x04, "completion queue error";
        WQ_CATAS_ERROR = 0x05, "catastrophic work queue error";
        EEC_CATAS_ERROR = 0x06, "catastrophic end-to-end context error";
        PATH_MIG_FAILED = 0x07, "path migration failed";
        LOCAL_CATAS_ERROR = 0x08, "catastrophic adapter error";
        PORT_CHANGE = 0x09, "port state changed";
        CMD = 0x0a, "command completed";
        ECC_DETECT = 0x0e, "memory error detected";
        EQ_OVERFLOW = 0x0f, "event queue overflowed";
        WQ_INVAL_REQ_ERROR = 0x10, "invalid request on a work queue";
        WQ_ACCESS_ERROR = 0x11, "access violation on a work queue";
        SRQ_CATAS_ERROR = 0x12, "catastrophic shared receive queue error";
        SRQ_QP_LAST_WQE = 0x13, "last work request reached";
        SRQ_LIMIT = 0x14, "shared receive queue limit reached";
        COMM_CHANNEL = 0x18, "a virtual function sent a command";
        VEP_UPDATE = 0x19, "virtual port updated";
        OP_REQUIRED = 0x1a, "firmware asks the driver for an operation";
        FATAL_WARNING = 0x1b, "fatal warning, such as overheating";
        FLR_EVENT = 0x1c, "a virtual function was reset";
        PORT_MNG_CHG_EVENT = 0x1d, "port management change";
        RECOVERABLE_ERROR_EVENT = 0x3e, "recoverable error, such as a bad cable";
    }
}

impl Event {
    /// Its bit in the input parameter of MAP_EQ.
    pub const fn mask(self) -> u64 {
        1 << (self.0 % 64)
    }
}

open_enum! {
    /// The first byte of the catastrophic error buffer. Linux names these for mthca only.
    pub struct Catastrophe(u8) {
        INTERNAL = 0, "internal error";
        UPLINK = 3, "uplink bus error";
        DDR = 4, "DDR data error";
        PARITY = 5, "internal parity error";
    }
}

structures! {
    /// The command register. It takes whole dwords only, the last of which starts the command.
    pub mod register as Register("mlx4/cmd.c:mlx4_cmd_post", 0x1c) {
        IN_PARAM: 0, 64;
        IN_MODIFIER: 0x08 * 8, 32;
        OUT_PARAM: 0x0c * 8, 64;
        TOKEN: 0x14 * 8, 16;
        STATUS: 0x18 * 8, 8;
        /// The card owns the register.
        GO: 0x18 * 8 + 8, 1;
        /// Report completion by an event.
        EVENT: 0x18 * 8 + 9, 1;
        /// mlx4 only: 1 for the first command, then alternating. The card echoes it.
        TOGGLE: 0x18 * 8 + 10, 1;
        OP_MODIFIER: 0x18 * 8 + 16, 4;
        OPCODE: 0x18 * 8 + 20, 12;
    }

    /// The catastrophic error buffer, whose length QUERY_FW gives.
    pub mod catastrophe as ErrorBuffer("mthca/mthca_catas.c:handle_catas", 4) {
        TYPE: 0, 8;
    }

    /// The reply to QUERY_FW.
    pub mod query_fw as QueryFw("mthca/mthca_cmd.c:mthca_QUERY_FW", 0x100) {
        /// Pages that MAP_FA must supply. Not in Tavor mode.
        PAGES: 0, 16;
        MAJOR: 0x02 * 8, 16;
        SUBMINOR: 0x04 * 8, 16;
        MINOR: 0x06 * 8, 16;
        LOG_MAX_COMMANDS: 0x0f * 8, 8;
        /// A bus address on mthca (not in Tavor mode), an offset on mlx4.
        CLEAR_INTERRUPT: 0x20 * 8, 64;
        /// A bus address on mthca, an offset on mlx4.
        ERROR_BUFFER: 0x30 * 8, 64;
        ERROR_BUFFER_DWORDS: 0x38 * 8, 32;
    }

    /// The reply to QUERY_DEV_LIM and to QUERY_DEV_CAP.
    pub mod limits as Limits("mthca/mthca_cmd.c:mthca_QUERY_DEV_LIM", 0x100) {
        LOG_MAX_SRQ_SIZE: 0x10 * 8, 8;
        LOG_MAX_QP_SIZE: 0x11 * 8, 8;
        LOG_RESERVED_QPS: 0x12 * 8 + 4, 4;
        LOG_MAX_QPS: 0x13 * 8 + 3, 5;
        LOG_RESERVED_SRQS: 0x14 * 8, 4;
        LOG_MAX_SRQS: 0x15 * 8 + 3, 5;
        LOG_MAX_CQ_SIZE: 0x19 * 8, 8;
        LOG_RESERVED_CQS: 0x1a * 8 + 4, 4;
        LOG_MAX_CQS: 0x1b * 8 + 3, 5;
        LOG_MAX_MPTS: 0x1d * 8 + 2, 6;
        LOG_RESERVED_EQS: 0x1e * 8 + 4, 4;
        /// Counts segments in Tavor mode, otherwise entries.
        LOG_RESERVED_MTTS: 0x20 * 8, 4;
        LOG_MAX_REGION_BYTES: 0x21 * 8, 8;
        LOG_RESERVED_MPTS: 0x22 * 8 + 4, 4;
        LOG_MAX_MTT_SEGMENTS: 0x23 * 8 + 2, 6;
        LOG_MAX_REQUESTER_PER_QP: 0x29 * 8 + 2, 6;
        LOG_MAX_RESPONDER_PER_QP: 0x2b * 8 + 2, 6;
        LOG_MAX_RDMA: 0x2f * 8 + 2, 6;
        RESIZE_SRQ: 0x33 * 8 + 7, 1;
        ACK_DELAY: 0x35 * 8 + 3, 5;
        MAX_MTU: 0x36 * 8, 4;
        MAX_PORT_WIDTH: 0x36 * 8 + 4, 4;
        MAX_VL: 0x37 * 8, 4;
        PORTS: 0x37 * 8 + 4, 4;
        LOG_MAX_GIDS: 0x3b * 8 + 4, 4;
        STATIC_RATES: 0x3c * 8, 16;
        LOG_MAX_PKEYS: 0x3f * 8 + 4, 4;
        FLAGS: 0x44 * 8, 32;
        FLAG_MEMORY_WINDOWS: 0x44 * 8 + 15, 1;
        FLAG_IPOIB_CHECKSUM: 0x44 * 8 + 24, 1;
        FLAG_SRQ: 0x44 * 8 + 25, 1;
        RESERVED_UARS: 0x48 * 8, 4;
        LOG_UAR_MEGABYTES: 0x49 * 8 + 2, 6;
        LOG_MIN_PAGE_BYTES: 0x4b * 8, 8;
        MAX_SEND_SG: 0x51 * 8, 8;
        MAX_SEND_DESCRIPTOR_BYTES: 0x52 * 8, 16;
        MAX_RECEIVE_SG: 0x55 * 8, 8;
        MAX_RECEIVE_DESCRIPTOR_BYTES: 0x56 * 8, 16;
        LOG_MAX_QPS_PER_MCG: 0x61 * 8, 8;
        RESERVED_MCGS: 0x62 * 8 + 4, 4;
        LOG_MAX_MCGS: 0x63 * 8, 8;
        RESERVED_PDS: 0x64 * 8, 4;
        LOG_MAX_PDS: 0x65 * 8 + 2, 6;
        QP_ENTRY_BYTES: 0x82 * 8, 16;
        EQ_ENTRY_BYTES: 0x88 * 8, 16;
        CQ_ENTRY_BYTES: 0x8a * 8, 16;
        SRQ_ENTRY_BYTES: 0x8c * 8, 16;
        MTT_ENTRY_BYTES: 0x90 * 8, 16;
        /// Not in Tavor mode.
        MPT_ENTRY_BYTES: 0x92 * 8, 16;
        RESERVED_LKEY: 0x98 * 8, 32;
        /// Not in Tavor mode.
        MAX_ICM_BYTES: 0xa0 * 8, 64;
    }

    /// The reply to QUERY_ADAPTER. [`board_id`] reads the board's name from it.
    pub mod query_adapter as QueryAdapter("mthca/mthca_cmd.c:mthca_QUERY_ADAPTER", 0x100) {
        /// Tavor mode only.
        VENDOR_ID: 0, 32;
        /// Tavor mode only.
        DEVICE_ID: 0x04 * 8, 32;
        /// Tavor mode only.
        REVISION_ID: 0x08 * 8, 32;
        INTA_PIN: 0x10 * 8, 8;
        SIGNATURE_1: 0x20 * 8, 16;
        /// Text, if both signatures are Topspin's.
        TOPSPIN_BOARD_ID: 0x40 * 8, 512 [text];
        /// Text, with the bytes of each dword reversed.
        BOARD_ID: 0xf0 * 8, 128 [text];
        SIGNATURE_2: 0xfe * 8, 16;
    }

    /// The input of INIT_HCA. A table's base is aligned, so its log size shares the low byte.
    pub mod init_hca as InitHca("mthca/mthca_cmd.c:mthca_INIT_HCA", 0x200) {
        BIG_ENDIAN_HOST: 0x14 * 8 + 30, 1;
        CHECK_UD_PORT: 0x14 * 8 + 31, 1;
        QP_BASE: 0x30 * 8, 56;
        LOG_QPS: 0x37 * 8, 8;
        SRQ_BASE: 0x48 * 8, 56;
        LOG_SRQS: 0x4f * 8, 8;
        CQ_BASE: 0x50 * 8, 56;
        LOG_CQS: 0x57 * 8, 8;
        EQ_BASE: 0x80 * 8, 56;
        LOG_EQS: 0x87 * 8, 8;
        MCG_BASE: 0xc0 * 8, 64;
        LOG_MCG_ENTRY_BYTES: 0xd2 * 8, 16;
        LOG_MCGS: 0xdb * 8, 8;
        MPT_BASE: 0xf0 * 8, 64;
        LOG_MPTS: 0xfb * 8, 8;
        MTT_BASE: 0x100 * 8, 64;
        /// Not in Tavor mode.
        LOG_UARS: 0x12a * 8, 8;
        /// Less 12.
        LOG_UAR_PAGE_BYTES: 0x12b * 8, 8;
    }

    /// One chunk in the input of MAP_FA, MAP_ICM_AUX and MAP_ICM; the modifier counts them.
    pub mod map_entry as MapEntry("mthca/mthca_cmd.c:mthca_map_cmd", 16) {
        /// MAP_ICM only.
        ICM_ADDRESS: 0, 64;
        /// The bus address in pages. It is aligned to the chunk's size.
        PAGE: 64, 52;
        LOG_PAGES: 116, 12;
    }

    /// The input of WRITE_MTT; the modifier counts the entries.
    pub mod write_mtt as WriteMtt("mthca/mthca_mr.c:__mthca_write_mtt", 16) {
        ADDRESS: 0, 64;
        /// The first entry of an array.
        ENTRY: 128, 64 [list];
    }

    /// A memory protection table entry: a key.
    pub mod mpt as Mpt("mthca/mthca_mr.c:mthca_mpt_entry", 0x40) {
        /// [`MPT_SOFTWARE_OWNS`](super::MPT_SOFTWARE_OWNS) on the way in.
        STATUS: 0, 4;
        MEMORY_IO: 14, 1;
        BIND_ENABLE: 16, 1;
        ATOMIC: 17, 1;
        REMOTE_WRITE: 18, 1;
        REMOTE_READ: 19, 1;
        LOCAL_WRITE: 20, 1;
        LOCAL_READ: 21, 1;
        /// Addresses are not translated.
        PHYSICAL: 22, 1;
        REGION: 23, 1;
        /// The key before rotation; modulo the table's size it is the index.
        KEY: 0x08 * 8, 32;
        PD: 0x0c * 8 + 8, 24;
        START: 0x10 * 8, 64;
        LENGTH: 0x18 * 8, 64;
        LKEY: 0x20 * 8, 32;
        WINDOW_COUNT: 0x24 * 8, 32;
        /// An address in context memory on mthca, an offset into the MTT table on mlx4.
        MTT_ADDRESS: 0x2c * 8, 64;
        MTT_SIZE: 0x34 * 8, 32;
    }

    /// The context of an event queue.
    pub mod eq_context as EqContext("mthca/mthca_eq.c:mthca_eq_context", 0x40) {
        /// 0 is well, 9 an overflow, 10 a failed write.
        STATUS: 0, 4;
        OWNER: 4, 4;
        OVERRUN_IGNORE: 14, 1;
        STATE: 20, 4;
        LOG_ENTRIES: 0x0c * 8, 8;
        INTERRUPT: 0x17 * 8, 8;
        CONSUMER_INDEX: 0x28 * 8, 32;
        PRODUCER_INDEX: 0x2c * 8, 32;
    }

    /// An event queue entry.
    pub mod eqe as Eqe("mthca/mthca_eq.c:mthca_eqe", 0x20) {
        TYPE: 8, 8;
        SUBTYPE: 0x03 * 8, 8;
        COMMAND_TOKEN: 0x06 * 8, 16;
        COMMAND_STATUS: 0x0f * 8, 8;
        COMMAND_OUT_PARAM: 0x10 * 8, 64;
        /// On mthca, set while the card owns the entry. On mlx4, the parity of the card's pass.
        OWNER: 0x1f * 8, 1;
    }
}

field_types!(Status(u8));

words! {
    /// The last dword of the command [`register`], which starts a command and shows its end.
    pub struct GoWord(u32) at register::GO.dword_offset() => {
        status: register::STATUS.dword_mask(), 8 [as Status];
        go: register::GO.dword_mask(), 1;
        event: register::EVENT.dword_mask(), 1;
        toggle: register::TOGGLE.dword_mask(), 1;
        op_modifier: register::OP_MODIFIER.dword_mask(), 4;
        opcode: register::OPCODE.dword_mask(), 12;
    }

    /// The word of an [`Eqe`] that changes hands last.
    pub struct EqeOwnerWord(u32) at eqe::OWNER.dword_offset() => {
        owner: eqe::OWNER.dword_mask(), 1;
    }
}

/// [`mpt::STATUS`] of an entry that software hands over.
pub const MPT_SOFTWARE_OWNS: u64 = 0xf;
/// [`eq_context::STATE`]: the next event raises an interrupt. Tavor mode has its own value.
pub const EQ_ARMED: u64 = 9;
/// [`eq_context::STATE`]: an interrupt was raised, and no more until the queue is armed.
pub const EQ_FIRED: u64 = 10;
/// [`eq_context::STATUS`] of a queue that has overflowed.
pub const EQ_OVERFLOWED: u64 = 9;
/// Both signatures of [`query_adapter`] on a Topspin board.
const TOPSPIN_SIGNATURE: u64 = 0x5ad;

/// Writes a table's base to an [`init_hca`] field, of which a 56-bit one leaves out the low byte.
pub fn set_base(field: Field, mailbox: &mut [u8], address: u64) {
    field.set(mailbox, address >> (64 - field.width));
}

/// Reads what [`set_base`] wrote.
pub fn base(field: Field, mailbox: &[u8]) -> u64 {
    field.get(mailbox) << (64 - field.width)
}

/// The board's name (PSID) in a reply to QUERY_ADAPTER, padded with zeros.
pub fn board_id(reply: &[u8]) -> [u8; 64] {
    let signatures = [query_adapter::SIGNATURE_1, query_adapter::SIGNATURE_2];
    let topspin = signatures.iter().all(|field| field.get(reply) == TOPSPIN_SIGNATURE);
    let field = if topspin { query_adapter::TOPSPIN_BOARD_ID } else { query_adapter::BOARD_ID };
    let stored = field.bytes(reply);
    let mut text = [0; 64];
    text[..stored.len()].copy_from_slice(stored);
    if !topspin {
        text.chunks_mut(4).for_each(<[u8]>::reverse);
    }
    text
}

/// The offset within the 64-bit clear-interrupt register, and the value, that drop INTx.
pub const fn clear_interrupt(inta_pin: u8) -> (u64, u32) {
    (if inta_pin < 32 { 4 } else { 0 }, 1 << (inta_pin % 32))
}

/// The key that work requests use for [`mpt::KEY`], except in Tavor mode, where they are equal.
pub const fn rotated_key(stored: u32) -> u32 {
    stored.rotate_left(8)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::adapters::Family;
    use crate::{mlx4, mthca};

    #[test]
    fn the_last_dword_has_linuxs_bit_numbers() {
        let bits = [register::GO, register::EVENT, register::TOGGLE, register::OP_MODIFIER];
        assert_eq!(bits.map(|field| field.to_dword(1)), [1 << 23, 1 << 22, 1 << 21, 1 << 12]);
        assert_eq!(register::STATUS.of_dword(0x2200_0000), 0x22);
    }

    #[test]
    fn a_base_shares_its_low_byte_with_the_log_size() {
        let mut mailbox = [0; init_hca::BYTES];
        init_hca::LOG_QPS.set(&mut mailbox, 16);
        set_base(init_hca::QP_BASE, &mut mailbox, 0xfc_e400_0000);
        assert_eq!(mailbox[0x30..0x38], [0, 0, 0, 0xfc, 0xe4, 0, 0, 16]);
        assert_eq!(base(init_hca::QP_BASE, &mailbox), 0xfc_e400_0000);
    }

    #[test]
    fn a_board_id_is_swapped_unless_it_is_topspins() {
        let mut reply = [0; query_adapter::BYTES];
        reply[0xf0..0xf8].copy_from_slice(b"0_TM1020");
        assert_eq!(&board_id(&reply)[..9], b"MT_00201\0");
        reply[0x40..0x43].copy_from_slice(b"HCA");
        query_adapter::SIGNATURE_1.set(&mut reply, 0x5ad);
        query_adapter::SIGNATURE_2.set(&mut reply, 0x5ad);
        assert_eq!(&board_id(&reply)[..4], b"HCA\0");
    }

    /// A query that is sent without one would have the card write to address zero.
    #[test]
    fn every_query_has_an_output_mailbox() {
        let mthca = mthca::Opcode::KNOWN.iter().map(|known| (Family::Mthca, known.0.0, known.1));
        let mlx4 = mlx4::Opcode::KNOWN.iter().map(|known| (Family::Mlx4, known.0.0, known.1));
        for (family, opcode, name) in mthca.chain(mlx4).filter(|it| it.2.starts_with("QUERY_")) {
            assert!(Mailboxes::of(family, opcode).output.is_some(), "{family} {name}");
        }
    }

    /// Linux passes them in `fw_qos.c`, `fw.c`, `en_dcb_nl.c`, `qp.c` and `mthca_cmd.c`.
    #[test]
    fn commands_whose_names_do_not_show_it_have_their_mailboxes() {
        let has = |family, opcode| {
            let Mailboxes { input, output } = Mailboxes::of(family, opcode);
            (input.is_some(), output.is_some())
        };
        assert_eq!([0x68, 0x80, 0x81, 0x203].map(|it| has(Family::Mlx4, it)), [(true, true); 4]);
        let writes = [has(Family::Mlx4, 0x5c), has(Family::Mlx4, 0x1e), has(Family::Mthca, 0x1e)];
        assert_eq!(writes, [(true, false); 3]);
    }

    #[test]
    fn mlx4_kept_the_number_of_every_command_whose_name_it_kept() {
        for (opcode, name, _) in mthca::Opcode::KNOWN {
            assert!(mlx4::Opcode::from_name(name).is_none_or(|kept| kept.0 == opcode.0), "{name}");
        }
    }
}
