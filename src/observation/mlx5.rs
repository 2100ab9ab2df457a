//! What the mlx5 driver tells, as data.

use std::time::Duration;

use hw_defs::mlx5::CqeOpcode;

/// What one command makes and another destroys.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Mlx5Object {
    Uar,
    Pd,
    Mkey,
    Eq,
    Cq,
    Qp,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Mlx5Outcome {
    FirmwareReady {
        version: Option<String>,
    },
    CommandQueue {
        slots: usize,
        iova: u64,
        timeout: Duration,
    },
    Enabled {
        is_virtual: bool,
    },
    Issi(u16),
    /// QUERY_ISSI was refused with this status, which means ISSI 0.
    IssiRefused(u8),
    PagesGiven(u64),
    CapabilitiesSet {
        uar_page_bytes: u64,
    },
    Initialized {
        advertised_mkeys: u64,
    },
    Psid(Option<String>),
    /// It was made, or in teardown destroyed.
    Object(Mlx5Object, u32),
    /// The EQ for page requests, unless the function makes none.
    PageEq(Option<u8>),
    MkeyVerified {
        mkey: u32,
        pd: u32,
    },
    /// Every command that was in flight has ended.
    Settled,
    UserObjects {
        destroyed: u64,
        left: u64,
    },
    TornDown,
    PagesReclaimed(u64),
    Disabled,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Mlx5Absurdity {
    CommandQueue {
        log_slots: u8,
        log_stride: u8,
    },
    NegativePages(i32),
    TooManyPagesReturned {
        returned: u32,
        asked: usize,
    },
    ForeignPage(u64),
    UarOutsideBar {
        index: u32,
        offset: u64,
    },
    /// No MKey may cover more bytes than this, which is too few to believe.
    TinyMkeyLimit(u64),
    MkeyDiffers {
        mkey: u32,
        field: &'static str,
        found: u64,
        asked: u64,
    },
    UnexpectedCqe {
        opcode: CqeOpcode,
        index: u16,
        expected: u16,
    },
}

/// Something of which a function advertises how many it allows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Mlx5Limit {
    Ports,
    EqEntries,
    CqEntries,
    SqBlocks,
    WqeBytes,
    MkeyPages,
    MkeyBytes,
    MessageBytes,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Mlx5Limitation {
    CommandInterfaceRevision(u16),
    /// The set of ISSIs that firmware offers.
    Issi(u32),
    TooFew {
        what: Mlx5Limit,
        needed: u64,
        allowed: u64,
    },
    NoEqLeft,
    NoSlotLeft,
    Intx,
    MkeyTooLarge {
        asked: u64,
        max: u64,
    },
    NoUmrPageSize,
}
