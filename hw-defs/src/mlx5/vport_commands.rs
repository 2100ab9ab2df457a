//! Commands that ask about a port as InfiniBand sees it.

use super::Status;

/// The index of a GID or a partition key that asks for the whole table.
pub const WHOLE_TABLE: u16 = 0xffff;
/// The GIDs of a port whose capability `gid_table_size` is zero. Each step doubles them.
pub const MIN_GID_TABLE_SIZE: usize = 8;
/// The same for partition keys and `pkey_table_size`.
pub const MIN_PKEY_TABLE_SIZE: usize = 128;
/// [`hca_vport_context::PORT_PHYSICAL_STATE`] of a port that looks for a peer.
pub const PORT_PHYS_STATE_POLLING: u64 = 2;

structures! {
    /// Input of QUERY_HCA_VPORT_CONTEXT.
    pub mod query_hca_vport_context_in as QueryHcaVportContextIn("include/linux/mlx5/mlx5_ifc.h:mlx5_ifc_query_hca_vport_context_in_bits", 16) {
        OPCODE: 0x0, 16 [opcode];
        OP_MOD: 0x30, 16;
        OTHER_VPORT: 0x40, 1;
        PORT_NUM: 0x4c, 4;
        VPORT_NUMBER: 0x50, 16;
    }

    /// Output of QUERY_HCA_VPORT_CONTEXT.
    pub mod query_hca_vport_context_out as QueryHcaVportContextOut("include/linux/mlx5/mlx5_ifc.h:mlx5_ifc_query_hca_vport_context_out_bits", 528) {
        STATUS: 0x0, 8 [as Status];
        SYNDROME: 0x20, 32;
        HCA_VPORT_CONTEXT: 0x80, 4096 [hca_vport_context: HcaVportContext];
    }

    /// Input of QUERY_HCA_VPORT_GID.
    pub mod query_hca_vport_gid_in as QueryHcaVportGidIn("include/linux/mlx5/mlx5_ifc.h:mlx5_ifc_query_hca_vport_gid_in_bits", 16) {
        OPCODE: 0x0, 16 [opcode];
        OP_MOD: 0x30, 16;
        OTHER_VPORT: 0x40, 1;
        PORT_NUM: 0x4c, 4;
        VPORT_NUMBER: 0x50, 16;
        GID_INDEX: 0x70, 16;
    }

    /// Output of QUERY_HCA_VPORT_GID.
    pub mod query_hca_vport_gid_out as QueryHcaVportGidOut("include/linux/mlx5/mlx5_ifc.h:mlx5_ifc_query_hca_vport_gid_out_bits", 16) {
        STATUS: 0x0, 8 [as Status];
        SYNDROME: 0x20, 32;
        GIDS_NUM: 0x60, 16;
        GID: 0x80, 128 [list];
    }

    /// Input of QUERY_HCA_VPORT_PKEY.
    pub mod query_hca_vport_pkey_in as QueryHcaVportPkeyIn("include/linux/mlx5/mlx5_ifc.h:mlx5_ifc_query_hca_vport_pkey_in_bits", 16) {
        OPCODE: 0x0, 16 [opcode];
        OP_MOD: 0x30, 16;
        OTHER_VPORT: 0x40, 1;
        PORT_NUM: 0x4c, 4;
        VPORT_NUMBER: 0x50, 16;
        PKEY_INDEX: 0x70, 16;
    }

    /// Output of QUERY_HCA_VPORT_PKEY.
    pub mod query_hca_vport_pkey_out as QueryHcaVportPkeyOut("include/linux/mlx5/mlx5_ifc.h:mlx5_ifc_query_hca_vport_pkey_out_bits", 16) {
        STATUS: 0x0, 8 [as Status];
        SYNDROME: 0x20, 32;
        PKEY: 0x80, 32 [list];
    }

    /// Input of MAD_IFC.
    pub mod mad_ifc_in as MadIfcIn("include/linux/mlx5/mlx5_ifc.h:mlx5_ifc_mad_ifc_in_bits", 272) {
        OPCODE: 0x0, 16 [opcode];
        OP_MOD: 0x30, 16;
        REMOTE_LID: 0x40, 16;
        PORT: 0x58, 8;
        MAD: 0x80, 2048 [bytes];
    }

    /// Output of MAD_IFC.
    pub mod mad_ifc_out as MadIfcOut("include/linux/mlx5/mlx5_ifc.h:mlx5_ifc_mad_ifc_out_bits", 272) {
        STATUS: 0x0, 8 [as Status];
        SYNDROME: 0x20, 32;
        RESPONSE_MAD_PACKET: 0x80, 2048 [bytes];
    }

    /// A virtual port's InfiniBand settings.
    pub mod hca_vport_context as HcaVportContext("include/linux/mlx5/mlx5_ifc.h:mlx5_ifc_hca_vport_context_bits", 512) {
        HAS_SMI: 0x101, 1;
        GRH_REQUIRED: 0x103, 1;
        PORT_PHYSICAL_STATE: 0x110, 4;
        PORT_STATE: 0x118, 4;
        VPORT_STATE: 0x11c, 4;
        SYSTEM_IMAGE_GUID: 0x140, 64;
        PORT_GUID: 0x180, 64;
        NODE_GUID: 0x1c0, 64;
        CAP_MASK1: 0x200, 32;
        LID: 0x300, 16;
        SM_LID: 0x320, 16;
    }

    /// An entry of the table of partition keys.
    pub mod pkey as Pkey("include/linux/mlx5/mlx5_ifc.h:mlx5_ifc_pkey_bits", 4) {
        PKEY: 0x10, 16;
    }
}
