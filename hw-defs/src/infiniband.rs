//! Management packets, ports and queue pairs: what Linux touches as it loads.

use crate::{Field, open_enum};

/// [`smp::METHOD`] of a query.
pub const METHOD_GET: u64 = 0x01;
/// [`smp::METHOD`] of its answer.
pub const METHOD_GET_RESPONSE: u64 = 0x81;
/// [`smp::STATUS`]: the method is not supported for this attribute.
pub const STATUS_UNSUPPORTED: u64 = 0x0c;
/// The subnet prefix of a port that no subnet manager has set up.
pub const DEFAULT_GID_PREFIX: u64 = 0xfe80 << 48;
/// Full membership of the default partition.
pub const DEFAULT_PKEY: u64 = 0xffff;
/// [`port_info::WIDTH`] of four lanes.
pub const WIDTH_4X: u64 = 2;
/// [`port_info::SPEED`] of 2.5 Gb/s a lane.
pub const SPEED_SDR: u64 = 1;
/// [`port_info::STATE`] without a link.
pub const PORT_DOWN: u64 = 1;
/// The first entry in the data of [`Attribute::GUID_INFO`].
pub const FIRST_GUID: Field = Field::new(0, 64);
/// The first entry in the data of [`Attribute::PKEY_TABLE`].
pub const FIRST_PKEY: Field = Field::new(0, 16);

/// mthca: bytes of a completion queue's context.
pub const CQ_CONTEXT_BYTES: usize = 0x40;
/// mthca: in the opcode modifier of ERR2RST_QPEE, the queue pair may be in any state.
pub const RESET_FROM_ANY_STATE: u8 = 2;
/// mlx4: the opcode modifier with which MOD_STAT_CFG replies with a [`port_guid`].
pub const QUERY_PORT_GUID: u8 = 2;

open_enum! {
    /// What a subnet management packet is about. Source: `include/rdma/ib_smi.h`.
    pub struct Attribute(u16) {
        NODE_DESCRIPTION = 0x10, "the node's name";
        NODE_INFO = 0x11, "the node's identity";
        GUID_INFO = 0x14, "a block of a port's GUIDs";
        PORT_INFO = 0x15, "a port's state";
        PKEY_TABLE = 0x16, "a block of a port's partition keys";
    }
}

structures! {
    /// A subnet management packet: both mailboxes of MAD_IFC.
    pub mod smp as Smp("include/rdma/ib_smi.h:ib_smp", 0x100) {
        METHOD: 0x03 * 8, 8;
        STATUS: 0x04 * 8, 16;
        ATTRIBUTE: 0x10 * 8, 16;
        ATTRIBUTE_MODIFIER: 0x14 * 8, 32;
        DATA: 0x40 * 8, 512 [bytes];
    }

    /// The data of [`Attribute::NODE_INFO`].
    pub mod node_info as NodeInfo("include/rdma/ib_smi.h:ib_node_info", 0x28) {
        PORTS: 0x03 * 8, 8;
        SYSTEM_GUID: 0x04 * 8, 64;
        NODE_GUID: 0x0c * 8, 64;
        PORT_GUID: 0x14 * 8, 64;
        DEVICE_ID: 0x1e * 8, 16;
    }

    /// The data of [`Attribute::PORT_INFO`].
    pub mod port_info as PortInfo("include/rdma/ib_smi.h:ib_port_info", 0x40) {
        GID_PREFIX: 0x08 * 8, 64;
        WIDTH: 0x1f * 8, 8;
        STATE: 0x20 * 8 + 4, 4;
        SPEED: 0x23 * 8, 4;
        MAX_MTU: 0x29 * 8 + 4, 4;
    }

    /// mthca: the input modifier of a command that changes a queue pair's state.
    pub mod qp_modifier as QpModifier("mthca/mthca_cmd.c:mthca_MODIFY_QP", 4) {
        NUMBER: 8, 24;
    }

    /// mthca: the input of such a command, as far as the end of the context.
    pub mod qp_parameters as QpParameters("mthca/mthca_qp.c:mthca_qp_param", 0x108) {
        CONTEXT: 0x08 * 8, 2048 [bytes];
    }

    /// mlx4: the reply to QUERY_PORT.
    pub mod query_port as QueryPort("mlx4/fw.c:mlx4_QUERY_PORT", 0x100) {
        /// 1 is InfiniBand, 2 Ethernet, 3 either.
        SUPPORTED_TYPES: 6, 2;
        MAX_MTU: 8 + 4, 4;
        MAX_WIDTH: 0x06 * 8 + 4, 4;
        LOG_MAX_GIDS: 0x07 * 8, 4;
        LOG_MAX_PKEYS: 0x07 * 8 + 4, 4;
        LOG_MAX_VLANS: 0x0a * 8, 4;
        LOG_MAX_MACS: 0x0a * 8 + 4, 4;
        MAX_VL: 0x0b * 8 + 4, 4;
    }

    /// mlx4: the input modifier that goes with [`QUERY_PORT_GUID`].
    pub mod port_guid_modifier as PortGuidModifier("mlx4/fw.c:mlx4_get_phys_port_id", 4) {
        PORT: 16, 8;
    }

    /// mlx4: the reply to that query.
    pub mod port_guid as PortGuid("mlx4/fw.c:mlx4_get_phys_port_id", 0x20) {
        HIGH: 0x14 * 8, 32;
        LOW: 0x1c * 8, 32;
    }
}
