//! The registers that say how a card, its link, its ports and their modules are.

/// [`ptys_reg::PROTO_MASK`] of InfiniBand.
pub const PTYS_IB: u8 = 1 << 0;
/// [`ptys_reg::PROTO_MASK`] of Ethernet.
pub const PTYS_EN: u8 = 1 << 2;
/// [`mcia_reg::I2C_DEVICE_ADDRESS`] of the page that names a module.
pub const I2C_ADDR_LOW: u8 = 0x50;
/// The most of [`mcia_reg::SIZE`] that every firmware takes.
pub const MCIA_USUAL_BYTES: u16 = 48;

structures! {
    /// Which temperature sensors exist.
    /// Linux's layout lacks the count of the chip's own diodes.
    pub mod mtcap_reg as MtcapReg("mstflint:mtcap_ext", 16) {
        SENSOR_COUNT: 0x19, 7;
        INTERNAL_SENSOR_COUNT: 0x38, 8;
        SENSOR_MAP: 0x40, 64;
    }

    /// A temperature sensor, in eighths of a degree Celsius.
    pub mod mtmp_reg as MtmpReg("include/linux/mlx5/mlx5_ifc.h:mlx5_ifc_mtmp_reg_bits", 32) {
        SENSOR_INDEX: 0x14, 12;
        TEMPERATURE: 0x30, 16;
        MTE: 0x40, 1;
        MTR: 0x41, 1;
        MAX_TEMPERATURE: 0x50, 16;
        TEE: 0x60, 2;
        TEMP_THRESHOLD_HI: 0x70, 16;
        TEMP_THRESHOLD_LO: 0x90, 16;
        SENSOR_NAME_HI: 0xc0, 32;
        SENSOR_NAME_LO: 0xe0, 32;
    }

    /// The PCIe link, as firmware sees it.
    pub mod mpein_reg as MpeinReg("include/linux/mlx5/mlx5_ifc.h:mlx5_ifc_mpein_reg_bits", 48) {
        DEPTH: 0x2, 6;
        PCIE_INDEX: 0x8, 8;
        NODE: 0x10, 8;
        CAPABILITY_MASK: 0x20, 32;
        LINK_WIDTH_ENABLED: 0x48, 8;
        LINK_SPEED_ENABLED: 0x50, 16;
        LANE0_PHYSICAL_POSITION: 0x60, 8;
        LINK_WIDTH_ACTIVE: 0x68, 8;
        LINK_SPEED_ACTIVE: 0x70, 16;
        NUM_OF_PFS: 0x80, 16;
        NUM_OF_VFS: 0x90, 16;
        BDF0: 0xa0, 16;
        MAX_READ_REQUEST_SIZE: 0xc0, 4;
        MAX_PAYLOAD_SIZE: 0xc4, 4;
        PWR_STATUS: 0xcd, 3;
        PORT_TYPE: 0xd0, 4;
        LANE_REVERSAL: 0xdf, 1;
        PCI_POWER: 0xf4, 12;
        DEVICE_STATUS: 0x120, 16;
        PORT_STATE: 0x130, 8;
        RECEIVER_DETECT_RESULT: 0x150, 16;
    }

    /// A group of PCIe counters.
    pub mod mpcnt_reg as MpcntReg("include/linux/mlx5/mlx5_ifc.h:mlx5_ifc_mpcnt_reg_bits", 256) {
        PCIE_INDEX: 0x8, 8;
        GRP: 0x1a, 6;
        CLR: 0x20, 1;
        COUNTER_SET: 0x40, 1984 [union];
    }

    /// Group 0 of [`mpcnt_reg`](super::mpcnt_reg).
    pub mod pcie_perf_cntrs_grp_data_layout as PciePerfCounters("include/linux/mlx5/mlx5_ifc.h:mlx5_ifc_pcie_perf_cntrs_grp_data_layout_bits", 248) {
        LIFE_TIME_COUNTER_HIGH: 0x0, 32;
        LIFE_TIME_COUNTER_LOW: 0x20, 32;
        RX_ERRORS: 0x40, 32;
        TX_ERRORS: 0x60, 32;
        L0_TO_RECOVERY_EIEOS: 0x80, 32;
        L0_TO_RECOVERY_TS: 0xa0, 32;
        L0_TO_RECOVERY_FRAMING: 0xc0, 32;
        L0_TO_RECOVERY_RETRAIN: 0xe0, 32;
        CRC_ERROR_DLLP: 0x100, 32;
        CRC_ERROR_TLP: 0x120, 32;
        TX_OVERFLOW_BUFFER_PKT_HIGH: 0x140, 32;
        TX_OVERFLOW_BUFFER_PKT_LOW: 0x160, 32;
        OUTBOUND_STALLED_READS: 0x180, 32;
        OUTBOUND_STALLED_WRITES: 0x1a0, 32;
        OUTBOUND_STALLED_READS_EVENTS: 0x1c0, 32;
        OUTBOUND_STALLED_WRITES_EVENTS: 0x1e0, 32;
    }

    /// Bytes of a cable module's memory.
    pub mod mcia_reg as MciaReg("include/linux/mlx5/mlx5_ifc.h:mlx5_ifc_mcia_reg_bits", 144) {
        L: 0x0, 1;
        MODULE: 0x8, 8;
        STATUS: 0x18, 8;
        I2C_DEVICE_ADDRESS: 0x20, 8;
        PAGE_NUMBER: 0x28, 8;
        DEVICE_ADDRESS: 0x30, 16;
        SIZE: 0x50, 16;
        DWORDS: 0x80, 1024 [bytes];
    }

    /// A cable module's state.
    pub mod pmaos_reg as PmaosReg("include/linux/mlx5/mlx5_ifc.h:mlx5_ifc_pmaos_reg_bits", 16) {
        MODULE: 0x8, 8;
        ADMIN_STATUS: 0x14, 4;
        OPER_STATUS: 0x1c, 4;
        ASE: 0x20, 1;
        EE: 0x21, 1;
        E: 0x3e, 2;
    }

    /// Which module has a port's lanes.
    pub mod pmlp_reg as PmlpReg("include/linux/mlx5/mlx5_ifc.h:mlx5_ifc_pmlp_reg_bits", 64) {
        RXTX: 0x0, 1;
        LOCAL_PORT: 0x8, 8;
        WIDTH: 0x18, 8;
        LANE0_MODULE_MAPPING: 0x20, 32;
        LANE1_MODULE_MAPPING: 0x40, 32;
        LANE2_MODULE_MAPPING: 0x60, 32;
        LANE3_MODULE_MAPPING: 0x80, 32;
    }

    /// A lane of [`pmlp_reg`](super::pmlp_reg).
    pub mod lane_2_module_mapping as LaneMapping("include/linux/mlx5/mlx5_ifc.h:mlx5_ifc_lane_2_module_mapping_bits", 4) {
        MODULE: 0x18, 8;
    }

    /// A port's state.
    pub mod paos_reg as PaosReg("include/linux/mlx5/mlx5_ifc.h:mlx5_ifc_paos_reg_bits", 16) {
        SWID: 0x0, 8;
        LOCAL_PORT: 0x8, 8;
        ADMIN_STATUS: 0x14, 4;
        OPER_STATUS: 0x1c, 4;
        ASE: 0x20, 1;
        EE: 0x21, 1;
        E: 0x3e, 2;
    }

    /// A port's speeds.
    pub mod ptys_reg as PtysReg("include/linux/mlx5/mlx5_ifc.h:mlx5_ifc_ptys_reg_bits", 64) {
        AN_DISABLE_ADMIN: 0x1, 1;
        AN_DISABLE_CAP: 0x2, 1;
        LOCAL_PORT: 0x8, 8;
        PLANE_IND: 0x18, 4;
        PROTO_MASK: 0x1d, 3;
        AN_STATUS: 0x20, 4;
        DATA_RATE_OPER: 0x30, 16;
        EXT_ETH_PROTO_CAPABILITY: 0x40, 32;
        ETH_PROTO_CAPABILITY: 0x60, 32;
        IB_LINK_WIDTH_CAPABILITY: 0x80, 16;
        IB_PROTO_CAPABILITY: 0x90, 16;
        EXT_ETH_PROTO_ADMIN: 0xa0, 32;
        ETH_PROTO_ADMIN: 0xc0, 32;
        IB_LINK_WIDTH_ADMIN: 0xe0, 16;
        IB_PROTO_ADMIN: 0xf0, 16;
        EXT_ETH_PROTO_OPER: 0x100, 32;
        ETH_PROTO_OPER: 0x120, 32;
        IB_LINK_WIDTH_OPER: 0x140, 16;
        IB_PROTO_OPER: 0x150, 16;
        CONNECTOR_TYPE: 0x17c, 4;
        ETH_PROTO_LP_ADVERTISE: 0x180, 32;
    }

    /// A port's MTUs, in bytes.
    pub mod pmtu_reg as PmtuReg("include/linux/mlx5/mlx5_ifc.h:mlx5_ifc_pmtu_reg_bits", 16) {
        LOCAL_PORT: 0x8, 8;
        MAX_MTU: 0x20, 16;
        ADMIN_MTU: 0x40, 16;
        OPER_MTU: 0x60, 16;
    }

    /// A port's virtual lanes.
    pub mod pvlc_reg as PvlcReg("include/linux/mlx5/mlx5_ifc.h:mlx5_ifc_pvlc_reg_bits", 16) {
        LOCAL_PORT: 0x8, 8;
        VL_HW_CAP: 0x3c, 4;
        VL_ADMIN: 0x5c, 4;
        VL_OPERATIONAL: 0x7c, 4;
    }

    /// The node's description.
    pub mod set_node_in as NodeDescReg("include/linux/mlx5/mlx5_ifc.h:mlx5_ifc_set_node_in_bits", 64) {
        NODE_DESCRIPTION: 0x0, 512 [text];
    }

    /// The chip and its firmware. Linux has no layout of it.
    pub mod mgir_reg as MgirReg("mstflint:mgir_ext", 160) {
        DEVICE_HW_REVISION: 0x0, 16;
        DEVICE_ID: 0x10, 16;
        NUM_PORTS: 0x28, 8;
        HW_DEV_ID: 0x50, 16;
        UPTIME: 0xe0, 32;
        DEV: 0x104, 1;
        DEBUG: 0x105, 1;
        SIGNED_FW: 0x106, 1;
        SECURED: 0x107, 1;
        BUILD_ID: 0x120, 32;
        MONTH: 0x140, 8;
        DAY: 0x148, 8;
        YEAR: 0x150, 16;
        HOUR: 0x170, 16;
        PSID: 0x180, 128 [text];
        INI_FILE_VERSION: 0x200, 32;
        EXTENDED_MAJOR: 0x220, 32;
        EXTENDED_MINOR: 0x240, 32;
        EXTENDED_SUB_MINOR: 0x260, 32;
    }
}

parts! {
    impl MpcntReg {
        performance: mpcnt_reg::COUNTER_SET, 1984 [performance: PciePerfCounters];
    }

    impl PmlpReg {
        lane0: pmlp_reg::LANE0_MODULE_MAPPING, 32 [lane0: LaneMapping];
    }
}
