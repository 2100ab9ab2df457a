//! The state of keys and queues, as commands carry it.

use crate::open_enum;

/// [`mkc::ACCESS_MODE_1_0`]: addresses are bus addresses.
pub const ACCESS_MODE_PA: u64 = AccessMode::PA.0 as u64;
/// [`mkc::ACCESS_MODE_1_0`]: addresses go through a list of pages.
pub const ACCESS_MODE_MTT: u64 = AccessMode::MTT.0 as u64;
/// [`mkc::QPN`] of a key that is bound to no queue pair.
pub const MKC_ANY_QP: u64 = 0xff_ffff;
/// Bits of a key below its index, which the driver chooses.
pub const KEY_VARIANT_BITS: u32 = 8;
/// The unit in which translation lists are counted.
pub const OCTWORD_BYTES: usize = 16;
/// [`qpc::ST`]: reliable connection.
pub const QP_SERVICE_RC: u64 = ServiceType::RC.0 as u64;
/// [`qpc::ST`]: registration only, with no peer.
pub const QP_SERVICE_UMR: u64 = ServiceType::REG_UMR.0 as u64;
/// [`qpc::PM_STATE`] of a queue pair with one path.
pub const QP_PM_MIGRATED: u64 = 3;
/// [`qpc::RQ_TYPE`] of a queue pair that only sends.
pub const QP_NO_RECEIVE_QUEUE: u64 = 3;
/// [`qpc::RQ_TYPE`] of a queue pair that receives through a shared queue.
pub const QP_SHARED_RECEIVE_QUEUE: u64 = 1;
/// [`qpc::MTU`] of 1024 bytes.
pub const MTU_1024: u64 = 3;
/// [`qpc::MTU`] of 4096 bytes.
pub const MTU_4096: u64 = 5;
/// [`qpc::TS_FORMAT`] that leaves the choice to a card that has one.
pub const TIMESTAMP_DEFAULT: u64 = 1;
/// [`eqc::ST`] and [`cqc::ST`] of a queue that signals its next entry.
pub const QUEUE_ARMED: u64 = 0x9;
/// [`eqc::ST`] and [`cqc::ST`] of a queue that waits to be armed.
pub const QUEUE_FIRED: u64 = 0xa;
/// [`eqc::STATUS`] of a queue that could not take an event.
pub const EQ_WRITE_FAILURE: u64 = 0xa;
/// [`cqc::STATUS`] of a queue that was overrun.
pub const CQ_OVERFLOW: u64 = 0x9;
/// [`cq_error::SYNDROME`](super::cq_error::SYNDROME) of a queue that was overrun.
pub const CQ_ERROR_OVERRUN: u64 = 1;

open_enum! {
    /// How an MKey's addresses are translated.
    pub struct AccessMode(u8) {
        PA = 0, "they are bus addresses";
        MTT = 1, "through a list of pages";
    }
}

open_enum! {
    /// A queue pair's transport.
    pub struct ServiceType(u8) {
        RC = 0, "reliable connection";
        QP0 = 7, "subnet management (SMI)";
        QP1 = 8, "general services (GSI)";
        REG_UMR = 0xc, "registration only, with no peer";
    }
}

field_types!(AccessMode(u8) ServiceType(u8));

structures! {
    /// A memory key.
    pub mod mkc as Mkc("include/linux/mlx5/mlx5_ifc.h:mlx5_ifc_mkc_bits", 64) {
        FREE: 0x1, 1;
        ACCESS_MODE_4_2: 0x3, 3;
        RELAXED_ORDERING_WRITE: 0xd, 1;
        SMALL_FENCE_ON_RDMA_READ_RESPONSE: 0xf, 1;
        UMR_EN: 0x10, 1;
        A: 0x11, 1;
        RW: 0x12, 1;
        RR: 0x13, 1;
        LW: 0x14, 1;
        LR: 0x15, 1;
        ACCESS_MODE_1_0: 0x16, 2 [as AccessMode];
        MA_TRANSLATION_MODE: 0x1a, 2;
        QPN: 0x20, 24;
        MKEY_7_0: 0x38, 8;
        LENGTH64: 0x60, 1;
        BSF_EN: 0x61, 1;
        SYNC_UMR: 0x62, 1;
        EN_RINVAL: 0x67, 1;
        PD: 0x68, 24;
        START_ADDR: 0x80, 64;
        LEN: 0xc0, 64;
        BSF_OCTWORD_SIZE: 0x100, 32;
        TRANSLATIONS_OCTWORD_SIZE: 0x1a0, 32;
        RELAXED_ORDERING_READ: 0x1d9, 1;
        LOG_PAGE_SIZE: 0x1da, 6;
    }

    /// An entry of a translation list.
    pub mod mtt as Mtt("include/linux/mlx5/mlx5_ifc.h:mlx5_ifc_mtt_bits", 8) {
        PTAG_63_32: 0x0, 32;
        PTAG_31_8: 0x20, 24;
        WR_EN: 0x3e, 1;
        RD_EN: 0x3f, 1;
    }

    /// An event queue.
    pub mod eqc as Eqc("include/linux/mlx5/mlx5_ifc.h:mlx5_ifc_eqc_bits", 64) {
        STATUS: 0x0, 4;
        EC: 0xd, 1;
        OI: 0xe, 1;
        ST: 0x14, 4;
        PAGE_OFFSET: 0x54, 6;
        LOG_EQ_SIZE: 0x63, 5;
        UAR_PAGE: 0x68, 24;
        INTR: 0xb4, 12;
        LOG_PAGE_SIZE: 0xc3, 5;
        CONSUMER_COUNTER: 0x148, 24 [counter];
        PRODUCER_COUNTER: 0x168, 24 [counter];
    }

    /// A completion queue.
    pub mod cqc as Cqc("include/linux/mlx5/mlx5_ifc.h:mlx5_ifc_cqc_bits", 64) {
        STATUS: 0x0, 4;
        CQE_SZ: 0x8, 3;
        CC: 0xb, 1;
        OI: 0xe, 1;
        ST: 0x14, 4;
        PAGE_OFFSET: 0x54, 6;
        LOG_CQ_SIZE: 0x63, 5;
        UAR_PAGE: 0x68, 24;
        C_EQN_OR_APU_ELEMENT: 0xa0, 32;
        LOG_PAGE_SIZE: 0xc3, 5;
        CONSUMER_COUNTER: 0x148, 24 [counter];
        PRODUCER_COUNTER: 0x168, 24 [counter];
        DBR_ADDR: 0x1c0, 64;
    }

    /// A queue pair.
    pub mod qpc as Qpc("include/linux/mlx5/mlx5_ifc.h:mlx5_ifc_qpc_bits", 232) {
        STATE: 0x0, 4;
        ST: 0x8, 8 [as ServiceType];
        PM_STATE: 0x13, 2;
        PD: 0x28, 24;
        MTU: 0x40, 3;
        LOG_MSG_MAX: 0x43, 5;
        LOG_RQ_SIZE: 0x49, 4;
        LOG_RQ_STRIDE: 0x4d, 3;
        NO_SQ: 0x50, 1;
        LOG_SQ_SIZE: 0x51, 4;
        TS_FORMAT: 0x58, 2;
        RLKY: 0x5b, 1;
        UAR_PAGE: 0x68, 24;
        USER_INDEX: 0x88, 24;
        LOG_PAGE_SIZE: 0xa3, 5;
        REMOTE_QPN: 0xa8, 24;
        PRIMARY_ADDRESS_PATH: 0xc0, 352 [primary_address_path: Ads];
        LOG_ACK_REQ_FREQ: 0x380, 4;
        LOG_SRA_MAX: 0x388, 3;
        RETRY_COUNT: 0x38d, 3;
        RNR_RETRY: 0x390, 3;
        FRE: 0x394, 1;
        NEXT_SEND_PSN: 0x3c8, 24;
        CQN_SND: 0x3e8, 24;
        LOG_RRA_MAX: 0x488, 3;
        RRE: 0x490, 1;
        RWE: 0x491, 1;
        RAE: 0x492, 1;
        PAGE_OFFSET: 0x494, 6;
        MIN_RNR_NAK: 0x4a3, 5;
        NEXT_RCV_PSN: 0x4a8, 24;
        XRCD: 0x4c8, 24;
        CQN_RCV: 0x4e8, 24;
        DBR_ADDR: 0x500, 64;
        RQ_TYPE: 0x565, 3;
        SRQN_RMPN_XRQN: 0x568, 24;
    }

    /// A queue pair's path.
    pub mod ads as Ads("include/linux/mlx5/mlx5_ifc.h:mlx5_ifc_ads_bits", 44) {
        FL: 0x0, 1;
        PKEY_INDEX: 0x10, 16;
        GRH: 0x28, 1;
        RLID: 0x30, 16;
        ACK_TIMEOUT: 0x40, 5;
        VHCA_PORT_NUM: 0x128, 8;
    }
}

impl Mtt {
    /// The entry for a page, with no access yet.
    #[inline]
    pub fn of_page(address: u64) -> Self {
        zerocopy::transmute!(address.to_be_bytes())
    }

    /// The page's address.
    #[inline]
    pub fn page(&self) -> u64 {
        u64::from(self.ptag_63_32()) << 32 | u64::from(self.ptag_31_8()) << 8
    }
}
