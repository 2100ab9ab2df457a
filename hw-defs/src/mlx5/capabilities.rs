//! What a function can do. The three layouts have every field that Linux 6.12 names, in its spelling.

use crate::{Field, Schema, Structure, open_enum};

/// The [`CapabilityType`], within the modifier of QUERY_HCA_CAP and SET_HCA_CAP.
pub const CAP_MODIFIER_TYPE: Field = Field::new(0x30, 15);
/// Within the modifier of QUERY_HCA_CAP: current values if set, else the maximum.
pub const CAP_MODIFIER_CURRENT: Field = Field::new(0x3f, 1);
/// [`cmd_hca_cap::PORT_TYPE`] of InfiniBand.
pub const PORT_TYPE_IB: u64 = PortType::IB.0 as u64;
/// [`cmd_hca_cap::PORT_TYPE`] of Ethernet.
pub const PORT_TYPE_ETHERNET: u64 = PortType::ETH.0 as u64;
/// [`cmd_hca_cap::UMR_FENCE`]: work after a UMR needs strong ordering.
pub const UMR_FENCE_STRONG: u64 = UmrFence::STRONG.0 as u64;
/// [`cmd_hca_cap::UMR_FENCE`]: work after a UMR needs the small fence.
pub const UMR_FENCE_SMALL: u64 = UmrFence::SMALL.0 as u64;
/// [`cmd_hca_cap::UMR_FENCE`]: work after a UMR needs no fence.
pub const UMR_FENCE_NONE: u64 = UmrFence::NONE.0 as u64;

open_enum! {
    /// A group of capabilities: `MLX5_CAP_*` of `include/linux/mlx5/device.h`.
    pub struct CapabilityType(u16) {
        GENERAL = 0x0, "general";
        ETHERNET_OFFLOADS = 0x1, "Ethernet offloads";
        ODP = 0x2, "on-demand paging";
        ATOMIC = 0x3, "atomic operations";
        ROCE = 0x4, "RoCE";
        GENERAL_2 = 0x20, "general, second part";
    }
}

open_enum! {
    /// The link layer of a port.
    pub struct PortType(u8) {
        IB = 0, "InfiniBand";
        ETH = 1, "Ethernet";
    }
}

open_enum! {
    /// The fence that work after a UMR needs.
    pub struct UmrFence(u8) {
        STRONG = 0, "strong ordering";
        SMALL = 1, "the small fence";
        NONE = 2, "none";
    }
}

field_types!(CapabilityType(u16) PortType(u8) UmrFence(u8));

impl CapabilityType {
    /// The layout of this group, where it is known.
    pub const fn schema(self) -> Option<&'static Schema> {
        match self {
            Self::GENERAL => Some(CmdHcaCap::SCHEMA),
            Self::GENERAL_2 => Some(CmdHcaCap2::SCHEMA),
            Self::ROCE => Some(RoceCap::SCHEMA),
            _ => None,
        }
    }
}

structures! {
    /// The general capabilities.
    pub mod cmd_hca_cap as CmdHcaCap("include/linux/mlx5/mlx5_ifc.h:mlx5_ifc_cmd_hca_cap_bits", 256) {
        PAGE_REQUEST_DISABLE: 0x6, 1;
        SHARED_OBJECT_TO_USER_OBJECT_ALLOWED: 0x10, 1;
        VHCA_RESOURCE_MANAGER: 0x1f, 1;
        HCA_CAP_2: 0x20, 1;
        CREATE_LAG_WHEN_NOT_MASTER_UP: 0x21, 1;
        DTOR: 0x22, 1;
        EVENT_ON_VHCA_STATE_TEARDOWN_REQUEST: 0x23, 1;
        EVENT_ON_VHCA_STATE_IN_USE: 0x24, 1;
        EVENT_ON_VHCA_STATE_ACTIVE: 0x25, 1;
        EVENT_ON_VHCA_STATE_ALLOCATED: 0x26, 1;
        EVENT_ON_VHCA_STATE_INVALID: 0x27, 1;
        VHCA_ID: 0x30, 16;
        LOG_MAX_SRQ_SZ: 0x80, 8;
        LOG_MAX_QP_SZ: 0x88, 8;
        EVENT_CAP: 0x90, 1;
        ISOLATE_VL_TC_NEW: 0x93, 1;
        PRIO_TAG_REQUIRED: 0x98, 1;
        LOG_MAX_QP: 0x9b, 5;
        ECE_SUPPORT: 0xa3, 1;
        REG_C_PRESERVE: 0xa9, 1;
        LOG_MAX_SRQ: 0xab, 5;
        UPLINK_FOLLOW: 0xb1, 1;
        TS_CQE_TO_DEST_CQN: 0xb2, 1;
        GO_BACK_N: 0xb9, 1;
        MAX_SGL_FOR_OPTIMIZED_PERFORMANCE: 0xc0, 8;
        LOG_MAX_CQ_SZ: 0xc8, 8;
        RELAXED_ORDERING_WRITE_UMR: 0xd0, 1;
        RELAXED_ORDERING_READ_UMR: 0xd1, 1;
        VIRTIO_NET_DEVICE_EMUALTION_MANAGER: 0xd9, 1;
        VIRTIO_BLK_DEVICE_EMUALTION_MANAGER: 0xda, 1;
        LOG_MAX_CQ: 0xdb, 5;
        LOG_MAX_EQ_SZ: 0xe0, 8;
        RELAXED_ORDERING_WRITE: 0xe8, 1;
        RELAXED_ORDERING_READ_PCI_ENABLED: 0xe9, 1;
        LOG_MAX_MKEY: 0xea, 6;
        TERMINATE_SCATTER_LIST_MKEY: 0xf6, 1;
        REPEATED_MKEY: 0xf7, 1;
        DUMP_FILL_MKEY: 0xf8, 1;
        FAST_TEARDOWN: 0xfb, 1;
        LOG_MAX_EQ: 0xfc, 4;
        MAX_INDIRECTION: 0x100, 8;
        FIXED_BUFFER_SIZE: 0x108, 1;
        LOG_MAX_MRW_SZ: 0x109, 7;
        FORCE_TEARDOWN: 0x110, 1;
        LOG_MAX_BSF_LIST_SIZE: 0x112, 6;
        UMR_EXTENDED_TRANSLATION_OFFSET: 0x118, 1;
        NULL_MKEY: 0x119, 1;
        LOG_MAX_KLM_LIST_SIZE: 0x11a, 6;
        QPC_EXTENSION: 0x122, 1;
        LOG_MAX_RA_REQ_DC: 0x12a, 6;
        ETH_WQE_TOO_SMALL: 0x132, 1;
        VNIC_ENV_CQ_OVERRUN: 0x139, 1;
        LOG_MAX_RA_RES_DC: 0x13a, 6;
        RELEASE_ALL_PAGES: 0x145, 1;
        MUST_NOT_USE: 0x146, 1;
        ROCE_ACCL: 0x149, 1;
        LOG_MAX_RA_REQ_QP: 0x14a, 6;
        LOG_MAX_RA_RES_QP: 0x15a, 6;
        END_PAD: 0x160, 1;
        CC_QUERY_ALLOWED: 0x161, 1;
        CC_MODIFY_ALLOWED: 0x162, 1;
        START_PAD: 0x163, 1;
        CACHE_LINE_128BYTE: 0x164, 1;
        RTS2RTS_QP_COUNTERS_SET_ID: 0x169, 1;
        VNIC_ENV_INT_RQ_OOB: 0x16c, 1;
        SBCAM_REG: 0x16d, 1;
        QCAM_REG: 0x16f, 1;
        GID_TABLE_SIZE: 0x170, 16;
        OUT_OF_SEQ_CNT: 0x180, 1;
        VPORT_COUNTERS: 0x181, 1;
        RETRANSMISSION_Q_COUNTERS: 0x182, 1;
        DEBUG: 0x183, 1;
        MODIFY_RQ_COUNTER_SET_ID: 0x184, 1;
        RQ_DELAY_DROP: 0x185, 1;
        MAX_QP_CNT: 0x186, 10;
        PKEY_TABLE_SIZE: 0x190, 16;
        VPORT_GROUP_MANAGER: 0x1a0, 1;
        VHCA_GROUP_MANAGER: 0x1a1, 1;
        IB_VIRT: 0x1a2, 1;
        ETH_VIRT: 0x1a3, 1;
        VNIC_ENV_QUEUE_COUNTERS: 0x1a4, 1;
        ETS: 0x1a5, 1;
        NIC_FLOW_TABLE: 0x1a6, 1;
        ESWITCH_MANAGER: 0x1a7, 1;
        DEVICE_MEMORY: 0x1a8, 1;
        MCAM_REG: 0x1a9, 1;
        PCAM_REG: 0x1aa, 1;
        LOCAL_CA_ACK_DELAY: 0x1ab, 5;
        PORT_MODULE_EVENT: 0x1b0, 1;
        ENHANCED_ERROR_Q_COUNTERS: 0x1b1, 1;
        PORTS_CHECK: 0x1b2, 1;
        DISABLE_LINK_UP: 0x1b4, 1;
        BEACON_LED: 0x1b5, 1;
        PORT_TYPE: 0x1b6, 2 [as PortType];
        NUM_PORTS: 0x1b8, 8;
        PPS: 0x1c1, 1;
        PPS_MODIFY: 0x1c2, 1;
        LOG_MAX_MSG: 0x1c3, 5;
        MAX_TC: 0x1cc, 4;
        TEMP_WARN_EVENT: 0x1d0, 1;
        DCBX: 0x1d1, 1;
        GENERAL_NOTIFICATION_EVENT: 0x1d2, 1;
        FPGA: 0x1d5, 1;
        ROL_S: 0x1d6, 1;
        ROL_G: 0x1d7, 1;
        WOL_S: 0x1d9, 1;
        WOL_G: 0x1da, 1;
        WOL_A: 0x1db, 1;
        WOL_B: 0x1dc, 1;
        WOL_M: 0x1dd, 1;
        WOL_U: 0x1de, 1;
        WOL_P: 0x1df, 1;
        STAT_RATE_SUPPORT: 0x1e0, 16;
        PCI_SYNC_FOR_FW_UPDATE_EVENT: 0x1f1, 1;
        INIT2_LAG_TX_PORT_AFFINITY: 0x1f8, 1;
        WQE_BASED_FLOW_TABLE_UPDATE_CAP: 0x1fb, 1;
        CQE_VERSION: 0x1fc, 4;
        COMPACT_ADDRESS_VECTOR: 0x200, 1;
        STRIDING_RQ: 0x201, 1;
        IPOIB_ENHANCED_OFFLOADS: 0x203, 1;
        IPOIB_BASIC_OFFLOADS: 0x204, 1;
        REPEATED_BLOCK_DISABLED: 0x206, 1;
        UMR_MODIFY_ENTITY_SIZE_DISABLED: 0x207, 1;
        UMR_MODIFY_ATOMIC_DISABLED: 0x208, 1;
        UMR_INDIRECT_MKEY_DISABLED: 0x209, 1;
        UMR_FENCE: 0x20a, 2 [as UmrFence];
        DC_REQ_SCAT_DATA_CQE: 0x20c, 1;
        DRAIN_SIGERR: 0x20f, 1;
        CMDIF_CHECKSUM: 0x210, 2;
        SIGERR_CQE: 0x212, 1;
        WQ_SIGNATURE: 0x214, 1;
        SCTR_DATA_CQE: 0x215, 1;
        SHO: 0x217, 1;
        TPH: 0x218, 1;
        RF: 0x219, 1;
        DCT: 0x21a, 1;
        QOS: 0x21b, 1;
        ETH_NET_OFFLOADS: 0x21c, 1;
        ROCE: 0x21d, 1;
        ATOMIC: 0x21e, 1;
        CQ_OI: 0x220, 1;
        CQ_RESIZE: 0x221, 1;
        CQ_MODERATION: 0x222, 1;
        CQ_PERIOD_MODE_MODIFY: 0x223, 1;
        CQ_EQ_REMAP: 0x226, 1;
        PG: 0x227, 1;
        BLOCK_LB_MC: 0x228, 1;
        SCQE_BREAK_MODERATION: 0x22a, 1;
        CQ_PERIOD_START_FROM_CQE: 0x22b, 1;
        CD: 0x22c, 1;
        APM: 0x22e, 1;
        VECTOR_CALC: 0x22f, 1;
        UMR_PTR_RLKY: 0x230, 1;
        IMAICL: 0x231, 1;
        QP_PACKET_BASED: 0x232, 1;
        QKV: 0x236, 1;
        PKV: 0x237, 1;
        SET_DETH_SQPN: 0x238, 1;
        XRC: 0x23c, 1;
        UD: 0x23d, 1;
        UC: 0x23e, 1;
        RC: 0x23f, 1;
        UAR_4K: 0x240, 1;
        FL_RC_QP_WHEN_ROCE_DISABLED: 0x248, 1;
        REGEXP_PARAMS: 0x249, 1;
        UAR_SZ: 0x24a, 6;
        PORT_SELECTION_CAP: 0x250, 1;
        UMEM_UID_0: 0x252, 1;
        LOG_PG_SZ: 0x258, 8;
        BF: 0x260, 1;
        DRIVER_VERSION: 0x261, 1;
        PAD_TX_ETH_PACKET: 0x262, 1;
        MKEY_BY_NAME: 0x266, 1;
        LOG_BF_REG_SIZE: 0x26b, 5;
        QP_ERROR_SYNDROME: 0x273, 1;
        LAG_DCT: 0x276, 2;
        LAG_TX_PORT_AFFINITY: 0x278, 1;
        LAG_NATIVE_FDB_SELECTION: 0x279, 1;
        LAG_MASTER: 0x27b, 1;
        NUM_LAG_PORTS: 0x27c, 4;
        MAX_WQE_SZ_SQ: 0x290, 16;
        SHAMPO: 0x2ab, 1;
        MAX_WQE_SZ_RQ: 0x2b0, 16;
        MAX_FLOW_COUNTER_31_16: 0x2c0, 16;
        MAX_WQE_SZ_SQ_DC: 0x2d0, 16;
        MAX_QP_MCG: 0x2e7, 25;
        FLOW_COUNTER_BULK_ALLOC: 0x310, 8;
        LOG_MAX_MCG: 0x318, 8;
        LOG_MAX_TRANSPORT_DOMAIN: 0x323, 5;
        RELAXED_ORDERING_READ: 0x32a, 1;
        LOG_MAX_PD: 0x32b, 5;
        PCIE_RESET_USING_HOTRESET_METHOD: 0x335, 1;
        PCI_SYNC_FOR_FW_UPDATE_WITH_DRIVER_UNLOAD: 0x336, 1;
        VNIC_ENV_CNT_STEERING_FAIL: 0x337, 1;
        VPORT_COUNTER_LOCAL_LOOPBACK: 0x338, 1;
        Q_COUNTER_AGGREGATION: 0x339, 1;
        Q_COUNTER_OTHER_VPORT: 0x33a, 1;
        LOG_MAX_XRCD: 0x33b, 5;
        NIC_RECEIVE_STEERING_DISCARD: 0x340, 1;
        RECEIVE_DISCARD_VPORT_DOWN: 0x341, 1;
        TRANSMIT_DISCARD_VPORT_DOWN: 0x342, 1;
        EQ_OVERRUN_COUNT: 0x343, 1;
        INVALID_COMMAND_COUNT: 0x345, 1;
        QUOTA_EXCEEDED_COUNT: 0x346, 1;
        LOG_MAX_FLOW_COUNTER_BULK: 0x348, 8;
        MAX_FLOW_COUNTER_15_0: 0x350, 16;
        LOG_MAX_RQ: 0x363, 5;
        LOG_MAX_SQ: 0x36b, 5;
        LOG_MAX_TIR: 0x373, 5;
        LOG_MAX_TIS: 0x37b, 5;
        BASIC_CYCLIC_RCV_WQE: 0x380, 1;
        LOG_MAX_RMP: 0x383, 5;
        LOG_MAX_RQT: 0x38b, 5;
        LOG_MAX_RQT_SIZE: 0x393, 5;
        LOG_MAX_TIS_PER_SQ: 0x39b, 5;
        EXT_STRIDE_NUM_RANGE: 0x3a0, 1;
        ROCE_RW_SUPPORTED: 0x3a1, 1;
        LOG_MAX_CURRENT_UC_LIST_WR_SUPPORTED: 0x3a2, 1;
        LOG_MAX_STRIDE_SZ_RQ: 0x3a3, 5;
        LOG_MIN_STRIDE_SZ_RQ: 0x3ab, 5;
        LOG_MAX_STRIDE_SZ_SQ: 0x3b3, 5;
        LOG_MIN_STRIDE_SZ_SQ: 0x3bb, 5;
        HAIRPIN: 0x3c0, 1;
        LOG_MAX_HAIRPIN_QUEUES: 0x3c3, 5;
        LOG_MAX_HAIRPIN_WQ_DATA_SZ: 0x3cb, 5;
        LOG_MAX_HAIRPIN_NUM_PACKETS: 0x3d3, 5;
        LOG_MAX_WQ_SZ: 0x3db, 5;
        NIC_VPORT_CHANGE_EVENT: 0x3e0, 1;
        DISABLE_LOCAL_LB_UC: 0x3e1, 1;
        DISABLE_LOCAL_LB_MC: 0x3e2, 1;
        LOG_MIN_HAIRPIN_WQ_DATA_SZ: 0x3e3, 5;
        SILENT_MODE: 0x3e9, 1;
        VHCA_STATE: 0x3ea, 1;
        LOG_MAX_VLAN_LIST: 0x3eb, 5;
        LOG_MAX_CURRENT_MC_LIST: 0x3f3, 5;
        LOG_MAX_CURRENT_UC_LIST: 0x3fb, 5;
        GENERAL_OBJ_TYPES: 0x400, 64;
        SQ_TS_FORMAT: 0x440, 2;
        RQ_TS_FORMAT: 0x442, 2;
        STEERING_FORMAT_VERSION: 0x444, 4;
        CREATE_QP_START_HINT: 0x448, 24;
        ATS: 0x461, 1;
        CROSS_VHCA_RQT: 0x462, 1;
        LOG_MAX_UCTX: 0x463, 5;
        CRYPTO: 0x469, 1;
        IPSEC_OFFLOAD: 0x46a, 1;
        LOG_MAX_UMEM: 0x46b, 5;
        MAX_NUM_EQS: 0x470, 16;
        TLS_TX: 0x481, 1;
        TLS_RX: 0x482, 1;
        LOG_MAX_L2_TABLE: 0x483, 5;
        LOG_UAR_PAGE_SZ: 0x490, 16;
        DEVICE_FREQUENCY_MHZ: 0x4c0, 32;
        DEVICE_FREQUENCY_KHZ: 0x4e0, 32;
        NUM_OF_UARS_PER_PAGE: 0x520, 32;
        FLEX_PARSER_PROTOCOLS: 0x540, 32;
        MAX_GENEVE_TLV_OPTIONS: 0x560, 8;
        MAX_GENEVE_TLV_OPTION_DATA_LEN: 0x56b, 5;
        ADV_VIRTUALIZATION: 0x579, 1;
        LOG_MAX_DCI_STREAM_CHANNELS: 0x58b, 5;
        LOG_MAX_DCI_ERRORED_STREAMS: 0x593, 5;
        ENHANCED_CQE_COMPRESSION: 0x5b0, 1;
        CROSSING_VHCA_MKEY: 0x5b2, 1;
        LOG_MAX_DEK: 0x5b3, 5;
        MINI_CQE_RESP_STRIDE_INDEX: 0x5bc, 1;
        CQE_128_ALWAYS: 0x5bd, 1;
        CQE_COMPRESSION_128: 0x5be, 1;
        CQE_COMPRESSION: 0x5bf, 1;
        CQE_COMPRESSION_TIMEOUT: 0x5c0, 16;
        CQE_COMPRESSION_MAX_NUM: 0x5d0, 16;
        FLEX_PARSER_ID_GTPU_DW_0: 0x5e8, 4;
        TAG_MATCHING: 0x5f0, 1;
        RNDV_OFFLOAD_RC: 0x5f1, 1;
        RNDV_OFFLOAD_DC: 0x5f2, 1;
        LOG_TAG_MATCHING_LIST_SZ: 0x5f3, 5;
        LOG_MAX_XRQ: 0x5fb, 5;
        AFFILIATE_NIC_VPORT_CRITERIA: 0x600, 8;
        NATIVE_PORT_NUM: 0x608, 8;
        NUM_VHCA_PORTS: 0x610, 8;
        FLEX_PARSER_ID_GTPU_TEID: 0x618, 4;
        SW_OWNER_ID: 0x61e, 1;
        MAX_NUM_OF_MONITOR_COUNTERS: 0x620, 16;
        NUM_PPCNT_MONITOR_COUNTERS: 0x630, 16;
        MAX_NUM_SF: 0x640, 16;
        NUM_Q_MONITOR_COUNTERS: 0x650, 16;
        SF: 0x680, 1;
        SF_SET_PARTITION: 0x681, 1;
        LOG_MAX_SF: 0x683, 5;
        APU: 0x688, 1;
        MIGRATION: 0x68d, 1;
        LOG_MIN_SF_SIZE: 0x690, 8;
        MAX_NUM_SF_PARTITIONS: 0x698, 8;
        UCTX_CAP: 0x6a0, 32;
        FLEX_PARSER_ID_GENEVE_TLV_OPTION_0: 0x6c4, 4;
        FLEX_PARSER_ID_ICMP_DW1: 0x6c8, 4;
        FLEX_PARSER_ID_ICMP_DW0: 0x6cc, 4;
        FLEX_PARSER_ID_ICMPV6_DW1: 0x6d0, 4;
        FLEX_PARSER_ID_ICMPV6_DW0: 0x6d4, 4;
        FLEX_PARSER_ID_OUTER_FIRST_MPLS_OVER_GRE: 0x6d8, 4;
        FLEX_PARSER_ID_OUTER_FIRST_MPLS_OVER_UDP_LABEL: 0x6dc, 4;
        MAX_NUM_MATCH_DEFINER: 0x6e0, 16;
        SF_BASE_ID: 0x6f0, 16;
        FLEX_PARSER_ID_GTPU_DW_2: 0x700, 4;
        FLEX_PARSER_ID_GTPU_FIRST_EXT_DW_0: 0x704, 4;
        NUM_TOTAL_DYNAMIC_VF_MSIX: 0x708, 24;
        DYNAMIC_MSIX_TABLE_SIZE: 0x734, 12;
        MIN_DYNAMIC_VF_MSIX_TABLE_SIZE: 0x74c, 4;
        DATA_DIRECT: 0x752, 1;
        MAX_DYNAMIC_VF_MSIX_TABLE_SIZE: 0x754, 12;
        LOG_MAX_NUM_HEADER_MODIFY_ARGUMENT: 0x763, 5;
        LOG_HEADER_MODIFY_ARGUMENT_GRANULARITY_OFFSET: 0x768, 4;
        LOG_HEADER_MODIFY_ARGUMENT_GRANULARITY: 0x76c, 4;
        LOG_HEADER_MODIFY_ARGUMENT_MAX_ALLOC: 0x773, 5;
        VHCA_TUNNEL_COMMANDS: 0x780, 64;
        MATCH_DEFINER_FORMAT_SUPPORTED: 0x7c0, 64;
    }

    /// The second part of the general capabilities.
    pub mod cmd_hca_cap_2 as CmdHcaCap2("include/linux/mlx5/mlx5_ifc.h:mlx5_ifc_cmd_hca_cap_2_bits", 256) {
        MIGRATABLE: 0x80, 1;
        QUERY_VUID: 0x92, 1;
        UMR_LOG_ENTITY_SIZE_5: 0x98, 1;
        MAX_REFORMAT_INSERT_SIZE: 0xa0, 8;
        MAX_REFORMAT_INSERT_OFFSET: 0xa8, 8;
        MAX_REFORMAT_REMOVE_SIZE: 0xb0, 8;
        MAX_REFORMAT_REMOVE_OFFSET: 0xb8, 8;
        MIGRATION_MULTI_LOAD: 0xc8, 1;
        MIGRATION_TRACKING_STATE: 0xc9, 1;
        MULTIPLANE_QP_UD: 0xca, 1;
        MIGRATION_IN_CHUNKS: 0xd0, 1;
        SF_EQ_USAGE: 0xd2, 1;
        MULTIPLANE: 0xd8, 1;
        CROSS_VHCA_OBJECT_TO_OBJECT_SUPPORTED: 0xe0, 32;
        ALLOWED_OBJECT_FOR_OTHER_VHCA_ACCESS: 0x100, 64;
        FLOW_TABLE_TYPE_2_TYPE: 0x1a0, 8;
        FORMAT_SELECT_DW_8_6_EXT: 0x1aa, 1;
        LOG_MIN_MKEY_ENTITY_SIZE: 0x1ab, 5;
        SW_VHCA_ID_VALID: 0x221, 1;
        SW_VHCA_ID: 0x222, 14;
        TS_CQE_METADATA_SIZE2WQE_COUNTER: 0x24b, 5;
        FORMAT_SELECT_DW_GTPU_DW_0: 0x280, 8;
        FORMAT_SELECT_DW_GTPU_DW_1: 0x288, 8;
        FORMAT_SELECT_DW_GTPU_DW_2: 0x290, 8;
        FORMAT_SELECT_DW_GTPU_FIRST_EXT_DW_0: 0x298, 8;
        GENERATE_WQE_TYPE: 0x2a0, 32;
        MIN_MKEY_LOG_ENTITY_SIZE_FIXED_BUFFER: 0x38b, 5;
        EC_VF_VPORT_BASE: 0x390, 16;
        MAX_MKEY_LOG_ENTITY_SIZE_MTT: 0x3aa, 6;
        MAX_RQT_VHCA_ID: 0x3b0, 16;
        PCC_IFA2: 0x3f0, 1;
        MIN_MKEY_LOG_ENTITY_SIZE_FIXED_BUFFER_VALID: 0x401, 1;
        RETURN_REG_ID: 0x410, 16;
        FLOW_TABLE_HASH_TYPE: 0x43c, 4;
        MAX_NUM_EQS_24B: 0x448, 24;
    }

    /// RoCE capabilities.
    pub mod roce_cap as RoceCap("include/linux/mlx5/mlx5_ifc.h:mlx5_ifc_roce_cap_bits", 256) {
        ROCE_APM: 0x0, 1;
        SW_R_ROCE_SRC_UDP_PORT: 0x4, 1;
        FL_RC_QP_WHEN_ROCE_DISABLED: 0x5, 1;
        FL_RC_QP_WHEN_ROCE_ENABLED: 0x6, 1;
        ROCE_CC_GENERAL: 0x7, 1;
        QP_OOO_TRANSMIT_DEFAULT: 0x8, 1;
        QP_TS_FORMAT: 0x1e, 2;
        L3_TYPE: 0x8c, 4;
        ROCE_VERSION: 0x98, 8;
        R_ROCE_DEST_UDP_PORT: 0xb0, 16;
        R_ROCE_MAX_SRC_UDP_PORT: 0xc0, 16;
        R_ROCE_MIN_SRC_UDP_PORT: 0xd0, 16;
        ROCE_ADDRESS_TABLE_SIZE: 0xf0, 16;
    }
}
