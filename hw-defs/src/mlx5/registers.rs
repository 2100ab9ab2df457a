//! Registers behind ACCESS_REG.

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

use super::DefaultTimeout;
use crate::{Field, open_enum};

/// Size of [`Register::HOST_ENDIANNESS`].
pub const HOST_ENDIANNESS_BYTES: usize = reg_host_endianness::BYTES;
/// The one bit of [`Register::HOST_ENDIANNESS`].
pub const HOST_IS_BIG_ENDIAN: Field = Field::new(0, 1);
/// [`mcqs_reg::IDENTIFIER`] of the firmware image.
pub const MCQS_BOOT_IMAGE: u64 = 1;
/// [`mcqs_reg::COMPONENT_UPDATE_STATE`] with no update under way.
pub const MCQS_STATE_IDLE: u64 = 0;
/// [`mcqs_reg::COMPONENT_UPDATE_STATE`] of an image that runs after the next reset.
pub const MCQS_STATE_PENDING_RESET: u64 = 4;
/// [`mcqi_reg::INFO_TYPE`] that yields an [`mcqi_version`].
pub const MCQI_INFO_VERSION: u64 = 1;
/// First part of a firmware version.
pub const VERSION_MAJOR: Field = mcqi_version::VERSION.at(Field::new(0, 8));
/// Second part of a firmware version.
pub const VERSION_MINOR: Field = mcqi_version::VERSION.at(Field::new(8, 8));
/// Third part of a firmware version.
pub const VERSION_SUBMINOR: Field = mcqi_version::VERSION.at(Field::new(16, 16));

open_enum! {
    /// A register: `MLX5_REG_*` of `include/linux/mlx5/driver.h`.
    pub struct Register(u16) {
        QCAM = 0x4019, "QoS capabilities";
        PCAP = 0x5001, "port capabilities";
        PMLP = 0x5002, "the module of a port";
        PMTU = 0x5003, "port MTU";
        PTYS = 0x5004, "port type and speed";
        PAOS = 0x5006, "port status";
        PPCNT = 0x5008, "port counters";
        PVLC = 0x500f, "port virtual lanes";
        PMAOS = 0x5012, "cable module status";
        PDDR = 0x5031, "port diagnostics";
        PCAM = 0x507f, "port register capabilities";
        NODE_DESC = 0x6001, "node description";
        HOST_ENDIANNESS = 0x7004, "the host's byte order";
        MTCAP = 0x9009, "temperature sensors";
        MTMP = 0x900a, "temperature";
        MCIA = 0x9014, "cable module memory";
        MGIR = 0x9020, "chip and firmware";
        MFRL = 0x9028, "firmware reset level";
        MRTC = 0x902d, "real-time clock";
        MTRC_CAP = 0x9040, "tracer capabilities";
        MPEIN = 0x9050, "PCIe link";
        MPCNT = 0x9051, "PCIe counters";
        MPEGC = 0x9056, "PCIe settings";
        MCQS = 0x9060, "status of a flash component";
        MCQI = 0x9061, "version of a flash component";
        MCC = 0x9062, "control of a flash update";
        MCDA = 0x9063, "data of a flash update";
        MCAM = 0x907f, "management register capabilities";
        DTOR = 0xc00e, "default timeouts";
    }
}

field_types!(Register(u16));

structures! {
    /// The host's byte order.
    pub mod reg_host_endianness as HostEndiannessReg("mlx5/core/main.c:mlx5_reg_host_endianness", 16) {}

    /// Which management registers exist.
    pub mod mcam_reg as McamReg("include/linux/mlx5/mlx5_ifc.h:mlx5_ifc_mcam_reg_bits", 72) {
        FEATURE_GROUP: 0x8, 8;
        ACCESS_REG_GROUP: 0x18, 8;
        MNG_ACCESS_REG_CAP_MASK: 0x40, 128 [bytes];
        MNG_FEATURE_CAP_MASK: 0x140, 128 [bytes];
    }

    /// The first group of [`mcam_reg::MNG_ACCESS_REG_CAP_MASK`](super::mcam_reg::MNG_ACCESS_REG_CAP_MASK).
    pub mod mcam_access_reg as McamAccessReg("include/linux/mlx5/mlx5_ifc.h:mlx5_ifc_mcam_access_reg_bits", 16) {
        MCQI: 0x1e, 1;
        MCQS: 0x1f, 1;
    }

    /// The status of a flash component.
    pub mod mcqs_reg as McqsReg("include/linux/mlx5/mlx5_ifc.h:mlx5_ifc_mcqs_reg_bits", 16) {
        LAST_INDEX_FLAG: 0x0, 1;
        COMPONENT_INDEX: 0x10, 16;
        IDENTIFIER: 0x30, 16;
        COMPONENT_STATUS: 0x57, 5;
        COMPONENT_UPDATE_STATE: 0x5c, 4;
    }

    /// Facts about a flash component.
    pub mod mcqi_reg as McqiReg("include/linux/mlx5/mlx5_ifc.h:mlx5_ifc_mcqi_reg_bits", 24) {
        READ_PENDING_COMPONENT: 0x0, 1;
        COMPONENT_INDEX: 0x10, 16;
        INFO_TYPE: 0x5b, 5;
        INFO_SIZE: 0x60, 32;
        OFFSET: 0x80, 32;
        DATA_SIZE: 0xb0, 16;
        DATA: 0xc0, 992 [union list];
    }

    /// A flash component's version.
    pub mod mcqi_version as McqiVersion("include/linux/mlx5/mlx5_ifc.h:mlx5_ifc_mcqi_version_bits", 124) {
        VERSION_STRING_LENGTH: 0x18, 8;
        VERSION: 0x20, 32;
        VERSION_STRING: 0x100, 736 [text];
    }

    /// Timeouts that firmware asks for.
    pub mod dtor_reg as DtorReg("include/linux/mlx5/mlx5_ifc.h:mlx5_ifc_dtor_reg_bits", 64) {
        PCIE_TOGGLE_TO: 0x20, 32;
        HEALTH_POLL_TO: 0xa0, 32;
        FULL_CRDUMP_TO: 0xc0, 32;
        FW_RESET_TO: 0xe0, 32;
        FLUSH_ON_ERR_TO: 0x100, 32;
        PCI_SYNC_UPDATE_TO: 0x120, 32;
        TEAR_DOWN_TO: 0x140, 32;
        FSM_REACTIVATE_TO: 0x160, 32;
        RECLAIM_PAGES_TO: 0x180, 32;
        RECLAIM_VFS_PAGES_TO: 0x1a0, 32;
        RESET_UNLOAD_TO: 0x1c0, 32;
    }
}

parts! {
    impl HostEndiannessReg {
        big_endian: HOST_IS_BIG_ENDIAN, 1;
    }

    impl McamReg {
        access_regs: mcam_reg::MNG_ACCESS_REG_CAP_MASK, 128 [access_regs: McamAccessReg];
    }

    impl McqiVersion {
        major: VERSION_MAJOR, 8;
        minor: VERSION_MINOR, 8;
        subminor: VERSION_SUBMINOR, 16;
    }

    impl DtorReg {
        health_poll: dtor_reg::HEALTH_POLL_TO, 32 [health_poll: DefaultTimeout];
        tear_down: dtor_reg::TEAR_DOWN_TO, 32 [tear_down: DefaultTimeout];
        reclaim_pages: dtor_reg::RECLAIM_PAGES_TO, 32 [reclaim_pages: DefaultTimeout];
    }
}

/// What a read of [`Register::MCQI`] gives.
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, KnownLayout, Immutable, Unaligned)]
#[repr(C)]
pub struct McqiReply {
    /// What was asked, and the size of the answer.
    pub reg: McqiReg,
    /// The answer to [`MCQI_INFO_VERSION`].
    pub version: McqiVersion,
}
