//! ConnectX to ConnectX-3. Layouts overlay those of [`crate::hcr`].

pub mod cmd;
mod opcode;

pub use crate::hcr::Status;
pub use opcode::Opcode;

use crate::{hcr, open_enum};

/// The ownership semaphore. *Reading* zero takes it, and writing zero gives it back.
pub const OWNER: u64 = 0x8069c;
/// The semaphore that keeps flash updates out during a reset. Reading zero takes it.
pub const RESET_SEMAPHORE: u64 = 0xf03fc;
/// The command interface revisions that Linux drives.
pub const COMMAND_REVISIONS: core::ops::RangeInclusive<u64> = 2..=3;
/// The value of [`init_hca::VERSION`].
pub const INIT_HCA_VERSION: u64 = 2;
/// [`init_hca::LOG_CACHE_LINE_BYTES`] of 64 bytes.
pub const CACHE_LINE_64: u64 = 2;
/// The log count of EQs in INIT_HCA that defers to [`init_hca::SYSTEM_EQS`].
pub const LOG_EQS_SYSTEM: u64 = 0x1f;
/// How many EQ doorbells a UAR page holds.
pub const EQS_PER_UAR: u64 = 4;
/// Entries in each of the four ranges of the cMPT table.
pub const CMPT_RANGE_ENTRIES: u64 = 1 << 24;
/// What those ranges describe, in order.
pub const CMPT_RANGES: [Resource; 4] = [Resource::QP, Resource::SRQ, Resource::CQ, Resource::EQ];

/// Offset of an EQ's [`eq_doorbell`] in the UAR BAR, with 4 KiB UAR pages.
pub const fn eq_doorbell_offset(eq: u32) -> u64 {
    eq as u64 / EQS_PER_UAR * hcr::PAGE_BYTES + 0x800 + eq as u64 % EQS_PER_UAR * 8
}

/// The BAR that a two-bit field of [`query_fw`] names.
pub const fn bar(field: u64) -> u8 {
    (field % 4) as u8 * 2
}

open_enum! {
    /// A context table, in Linux's order and with the names of its `profile[..]` debug lines.
    pub struct Resource(u8) {
        QP = 0, "queue pair contexts";
        RDMARC = 1, "incoming RDMA reads and atomics";
        ALTC = 2, "alternate paths";
        AUXC = 3, "auxiliary queue pair contexts";
        SRQ = 4, "shared receive queue contexts";
        CQ = 5, "completion queue contexts";
        EQ = 6, "event queue contexts";
        DMPT = 7, "memory keys";
        CMPT = 8, "keys of the queues' own buffers";
        MTT = 9, "address translations";
        MCG = 10, "multicast groups";
    }
}

structures! {
    /// The reply to QUERY_FW. [`bar`] decodes the BAR fields.
    pub mod query_fw as QueryFw("mlx4/fw.c:mlx4_QUERY_FW", 0x100) over hcr::QueryFw {
        FUNCTION: 0x09 * 8, 8;
        COMMAND_REVISION: 0x0a * 8, 16;
        CLEAR_INTERRUPT_BAR: 0x28 * 8, 2;
        ERROR_BUFFER_BAR: 0x3c * 8, 2;
        COMM_CHANNEL: 0x40 * 8, 64;
        COMM_CHANNEL_BAR: 0x48 * 8, 2;
        CLOCK: 0x50 * 8, 64;
        CLOCK_BAR: 0x58 * 8, 2;
    }

    /// The reply to QUERY_DEV_CAP.
    pub mod limits as Limits("mlx4/fw.c:mlx4_QUERY_DEV_CAP", 0x100) over hcr::Limits {
        LOG_MAX_EQS: 0x1f * 8 + 4, 4;
        /// If not zero, the EQs of all functions together; QUERY_FUNC gives this one's.
        SYSTEM_EQS: 0x26 * 8 + 4, 12;
        LOG_MAX_GSO_BYTES: 0x2d * 8 + 3, 5;
        LOG_MAX_MESSAGE_BYTES: 0x38 * 8 + 3, 5;
        EXTENDED_FLAGS: 0x40 * 8, 32;
        FLAG_LARGE_CQE: 0x40 * 8 + 1, 1;
        FLAG_LARGE_EQE: 0x40 * 8 + 2, 1;
        FLAG_RSS_IP_FRAGMENTS: 0x40 * 8 + 11, 1;
        FLAG_COUNTERS: 0x40 * 8 + 15, 1;
        FLAG_MULTICAST_STEERING: 0x40 * 8 + 21, 1;
        FLAG_UNICAST_STEERING: 0x40 * 8 + 22, 1;
        BLUEFLAME: 0x4c * 8, 1;
        LOG_BLUEFLAME_BYTES: 0x4d * 8 + 3, 5;
        LOG_BLUEFLAMES_PER_PAGE: 0x4e * 8 + 2, 6;
        RESERVED_XRCDS: 0x66 * 8, 4;
        LOG_MAX_XRCDS: 0x67 * 8 + 3, 5;
        MAX_COUNTERS: 0x68 * 8, 32;
        RDMARC_ENTRY_BYTES: 0x80 * 8, 16;
        AUXC_ENTRY_BYTES: 0x84 * 8, 16;
        ALTC_ENTRY_BYTES: 0x86 * 8, 16;
        CMPT_ENTRY_BYTES: 0x8e * 8, 16;
        BMME_FLAGS: 0x94 * 8, 32;
    }

    /// The reply to QUERY_FUNC.
    pub mod query_func as QueryFunc("mlx4/fw.c:mlx4_QUERY_FUNC", 0x10) {
        RESERVED_EQS: 0x04 * 8, 16;
        MAX_EQS: 0x06 * 8, 16;
        RESERVED_UARS: 0x0b * 8 + 4, 4;
    }

    /// The input of MOD_STAT_CFG.
    pub mod mod_stat_cfg as ModStatCfg("mlx4/fw.c:mlx4_MOD_STAT_CFG", 0x100) {
        SET_PAGE_BYTES: 0x02 * 8, 8;
        /// Less 12.
        LOG_PAGE_BYTES: 0x03 * 8, 8;
    }

    /// The input of INIT_HCA.
    pub mod init_hca as InitHca("mlx4/fw.c:mlx4_INIT_HCA", 0x200) over hcr::InitHca {
        VERSION: 0, 8;
        /// Less 4.
        LOG_CACHE_LINE_BYTES: 0x0e * 8, 3;
        CACHE_LINE_GIVEN: 0x0e * 8 + 3, 1;
        RSS_IP_FRAGMENTS: 0x14 * 8 + 18, 1;
        MANAGED_STEERING: 0x14 * 8 + 25, 1;
        COUNTERS: 0x14 * 8 + 27, 1;
        IPOIB_CHECKSUM: 0x14 * 8 + 28, 1;
        LARGE_CQE: 0x58 * 8 + 1, 1;
        /// Events take 64 bytes, of which the second half is the entry.
        LARGE_EQE: 0x58 * 8 + 2, 1;
        ENTRY_STRIDES: 0x5b * 8, 8;
        ALTC_BASE: 0x60 * 8, 64;
        AUXC_BASE: 0x70 * 8, 64;
        SYSTEM_EQS: 0x8a * 8, 16;
        RDMARC_BASE: 0x90 * 8, 56;
        LOG_RDMARC_PER_QP: 0x97 * 8, 8;
        LOG_MCG_HASH_ENTRIES: 0xd7 * 8, 8;
        UNICAST_STEERING: 0xd8 * 8 + 4, 1;
        MEMORY_WINDOWS: 0xf8 * 8, 1;
        CMPT_BASE: 0x108 * 8, 64;
    }

    /// A memory protection table entry.
    pub mod mpt as Mpt("mlx4/mlx4.h:mlx4_mpt_entry", 0x40) over hcr::Mpt {
        QP: 0x04 * 8, 32;
        REMOTE_ACCESS_ENABLE: 0x0c * 8 + 3, 1;
        FAST_REGISTER: 0x0c * 8 + 4, 1;
        /// Both bits are set together.
        ENABLE_INVALIDATE: 0x0c * 8 + 6, 2;
        LOG_PAGE_BYTES: 0x38 * 8, 32;
        FIRST_BYTE_OFFSET: 0x3c * 8, 32;
    }

    /// The context of an event queue, which the card reaches through translation entries.
    pub mod eq_context as EqContext("mlx4/mlx4.h:mlx4_eq_context", 0x40) over hcr::EqContext {
        PAGE_OFFSET: 0x0a * 8, 16;
        /// Less 12.
        LOG_PAGE_BYTES: 0x18 * 8, 8;
        /// Bytes into the MTT table.
        MTT_OFFSET: 0x1b * 8, 40;
    }

    /// The doorbell of an event queue.
    pub mod eq_doorbell as EqDoorbell("mlx4/eq.c:eq_set_ci", 4) {
        ARM: 0, 1;
        CONSUMER_INDEX: 8, 24 [counter];
    }
}
