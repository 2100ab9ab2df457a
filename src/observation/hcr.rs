//! What the mthca and mlx4 drivers tell, as data.

use std::ops::{Range, RangeInclusive};

use hw_defs::adapters::Family;
use hw_defs::hcr::Status;

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum HcrOutcome {
    /// The ownership semaphore is taken; a driver before this one may have left it so.
    Owned {
        was_left_taken: bool,
    },
    /// The chip has reset itself. VFIO could not restore this payload size.
    ChipReset {
        lost_payload_bytes: Option<u32>,
    },
    ResetLeftToHost,
    SystemEnabled,
    Firmware {
        version: String,
        max_commands: u64,
    },
    Ddr {
        bytes: u64,
        for_tables: u64,
    },
    /// The bytes of a MemFree card's own memory, if it has any.
    Lam(Option<u64>),
    /// With MOD_STAT_CFG's status, if it refused 4 KiB pages.
    FirmwareRunning {
        bytes: u64,
        page_size_refusal: Option<Status>,
    },
    Limits {
        ports: u8,
        log_qps: u8,
        log_mpts: u8,
    },
    Profile {
        tables: usize,
        bytes: u64,
    },
    IcmMapped {
        aux_bytes: u64,
        reserved_bytes: u64,
    },
    Initialized {
        free_mpts: u64,
    },
    Adapter {
        psid: Option<String>,
        inta_pin: u8,
    },
    MptVerified {
        key: u32,
        index: u32,
        table: &'static str,
        translated_bytes: Option<u64>,
    },
    EqRemoved,
    UserObjects {
        destroyed: u64,
        left: u64,
    },
    Closed,
    Unmapped {
        bytes: u64,
    },
    SystemDisabled,
    OwnershipReleased,
}

/// A `field` is named as `trace` prints it.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum HcrAbsurdity {
    OutOfRange { field: &'static str, value: u64, sane: RangeInclusive<u64> },
    EntryBytes { table: &'static str, bytes: u64 },
    UarsOutsideBar { megabytes: u64, bar_bytes: u64 },
    RegisterOutsideBar { field: &'static str, offset: u64, bytes: u64, bar_bytes: u64 },
    NoSuchBar(u8),
    Ddr { start: u64, end: u64, firmware: u64 },
    AuxPages { pages: u64, icm_bytes: u64, max: u64 },
    TableCannotFit { table: &'static str, needed: u64, allowed: u64 },
    OutsideTables(u64),
    MptDiffers { key: u32, field: &'static str, found: u64, asked: u64 },
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum HcrLimitation {
    VirtualFunction(&'static str),
    NoInfiniHost(&'static str),
    RegisterBar { family: Family, bytes: u64 },
    OwnedByAnotherFunction,
    FlashSemaphoreTaken,
    ResetWipesBridge,
    NoEqLeft(Range<u32>),
    VectorAbove { family: Family, last: u8 },
    NoMailboxLeft,
    MailboxTooLarge(usize),
    NoCacheKeys,
    NoSuchTable { known: Vec<&'static str> },
    NoSuchEntry { table: &'static str, entries: u64 },
}

/// Why a table of a profile does not fit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Misfit {
    TooMany {
        entries: u64,
        allowed: u64,
    },
    TooFew {
        entries: u64,
        needed: u64,
    },
    /// It is the largest, at `bytes`, and all together need more than there is.
    NoRoom {
        bytes: u64,
        total: u64,
        room: u64,
        is_in_ddr: bool,
    },
    NoEntryForEq {
        entries: u64,
    },
}
