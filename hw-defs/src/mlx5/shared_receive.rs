//! Shared receive queues and XRC domains: their commands and contexts.

use super::Status;

/// [`rmpc::STATE`] of a pool that can be used.
pub const RMP_READY: u64 = 1;

structures! {
    /// Input of ALLOC_XRCD.
    pub mod alloc_xrcd_in as AllocXrcdIn("include/linux/mlx5/mlx5_ifc.h:mlx5_ifc_alloc_xrcd_in_bits", 16) {
        OPCODE: 0x0, 16 [opcode];
        UID: 0x10, 16;
        OP_MOD: 0x30, 16;
    }

    /// Output of ALLOC_XRCD.
    pub mod alloc_xrcd_out as AllocXrcdOut("include/linux/mlx5/mlx5_ifc.h:mlx5_ifc_alloc_xrcd_out_bits", 16) {
        STATUS: 0x0, 8 [as Status];
        SYNDROME: 0x20, 32;
        XRCD: 0x48, 24;
    }

    /// Input of DEALLOC_XRCD.
    pub mod dealloc_xrcd_in as DeallocXrcdIn("include/linux/mlx5/mlx5_ifc.h:mlx5_ifc_dealloc_xrcd_in_bits", 16) {
        OPCODE: 0x0, 16 [opcode];
        UID: 0x10, 16;
        OP_MOD: 0x30, 16;
        XRCD: 0x48, 24;
    }

    /// Output of DEALLOC_XRCD.
    pub mod dealloc_xrcd_out as DeallocXrcdOut("include/linux/mlx5/mlx5_ifc.h:mlx5_ifc_dealloc_xrcd_out_bits", 16) {
        STATUS: 0x0, 8 [as Status];
        SYNDROME: 0x20, 32;
    }

    /// Input of CREATE_XRC_SRQ.
    pub mod create_xrc_srq_in as CreateXrcSrqIn("include/linux/mlx5/mlx5_ifc.h:mlx5_ifc_create_xrc_srq_in_bits", 272) {
        OPCODE: 0x0, 16 [opcode];
        UID: 0x10, 16;
        OP_MOD: 0x30, 16;
        XRC_SRQ_CONTEXT_ENTRY: 0x80, 512 [xrc_srqc: XrcSrqc];
        XRC_SRQ_UMEM_VALID: 0x2e0, 1;
        PAS: 0x880, 64 [list];
    }

    /// Output of CREATE_XRC_SRQ.
    pub mod create_xrc_srq_out as CreateXrcSrqOut("include/linux/mlx5/mlx5_ifc.h:mlx5_ifc_create_xrc_srq_out_bits", 16) {
        STATUS: 0x0, 8 [as Status];
        SYNDROME: 0x20, 32;
        XRC_SRQN: 0x48, 24;
    }

    /// Input of DESTROY_XRC_SRQ.
    pub mod destroy_xrc_srq_in as DestroyXrcSrqIn("include/linux/mlx5/mlx5_ifc.h:mlx5_ifc_destroy_xrc_srq_in_bits", 16) {
        OPCODE: 0x0, 16 [opcode];
        UID: 0x10, 16;
        OP_MOD: 0x30, 16;
        XRC_SRQN: 0x48, 24;
    }

    /// Output of DESTROY_XRC_SRQ.
    pub mod destroy_xrc_srq_out as DestroyXrcSrqOut("include/linux/mlx5/mlx5_ifc.h:mlx5_ifc_destroy_xrc_srq_out_bits", 16) {
        STATUS: 0x0, 8 [as Status];
        SYNDROME: 0x20, 32;
    }

    /// Input of CREATE_RMP.
    pub mod create_rmp_in as CreateRmpIn("include/linux/mlx5/mlx5_ifc.h:mlx5_ifc_create_rmp_in_bits", 272) {
        OPCODE: 0x0, 16 [opcode];
        UID: 0x10, 16;
        OP_MOD: 0x30, 16;
        CTX: 0x100, 1920 [rmpc: Rmpc];
    }

    /// Output of CREATE_RMP.
    pub mod create_rmp_out as CreateRmpOut("include/linux/mlx5/mlx5_ifc.h:mlx5_ifc_create_rmp_out_bits", 16) {
        STATUS: 0x0, 8 [as Status];
        SYNDROME: 0x20, 32;
        RMPN: 0x48, 24;
    }

    /// Input of DESTROY_RMP.
    pub mod destroy_rmp_in as DestroyRmpIn("include/linux/mlx5/mlx5_ifc.h:mlx5_ifc_destroy_rmp_in_bits", 16) {
        OPCODE: 0x0, 16 [opcode];
        UID: 0x10, 16;
        OP_MOD: 0x30, 16;
        RMPN: 0x48, 24;
    }

    /// Output of DESTROY_RMP.
    pub mod destroy_rmp_out as DestroyRmpOut("include/linux/mlx5/mlx5_ifc.h:mlx5_ifc_destroy_rmp_out_bits", 16) {
        STATUS: 0x0, 8 [as Status];
        SYNDROME: 0x20, 32;
    }

    /// A shared receive queue of an XRC domain.
    pub mod xrc_srqc as XrcSrqc("include/linux/mlx5/mlx5_ifc.h:mlx5_ifc_xrc_srqc_bits", 64) {
        STATE: 0x0, 4;
        LOG_XRC_SRQ_SIZE: 0x4, 4;
        LOG_RQ_STRIDE: 0x25, 3;
        XRCD: 0x28, 24;
        PAGE_OFFSET: 0x40, 6;
        CQN: 0x48, 24;
        LOG_PAGE_SIZE: 0x82, 6;
        USER_INDEX: 0x88, 24;
        PD: 0xc8, 24;
        LWM: 0xe0, 16;
        DB_RECORD_ADDR_H: 0x140, 32;
        DB_RECORD_ADDR_L: 0x160, 30;
    }

    /// A receive memory pool, which is how a plain shared receive queue is made from ISSI 1 on.
    pub mod rmpc as Rmpc("include/linux/mlx5/mlx5_ifc.h:mlx5_ifc_rmpc_bits", 240) {
        STATE: 0x8, 4;
        WQ: 0x180, 1536 [wq: Wq];
    }

    /// The buffer of a work queue.
    pub mod wq as Wq("include/linux/mlx5/mlx5_ifc.h:mlx5_ifc_wq_bits", 192) {
        WQ_TYPE: 0x0, 4;
        PAGE_OFFSET: 0x2b, 5;
        LWM: 0x30, 16;
        PD: 0x48, 24;
        DBR_ADDR: 0x80, 64;
        LOG_WQ_STRIDE: 0x10c, 4;
        LOG_WQ_PG_SZ: 0x113, 5;
        LOG_WQ_SZ: 0x11b, 5;
        PAS: 0x600, 64 [list];
    }
}

impl XrcSrqc {
    /// The address of the doorbell record, whose low two bits the context leaves out.
    pub fn dbr_addr(&self) -> u64 {
        u64::from(self.db_record_addr_h()) << 32 | u64::from(self.db_record_addr_l()) << 2
    }
}
