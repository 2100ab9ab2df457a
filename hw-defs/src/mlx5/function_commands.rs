//! Commands that start, stop and question a function.

use crate::layout;

/// Modifier of QUERY_PAGES: the pages needed before capabilities are set.
pub const QUERY_PAGES_BOOT: u64 = 1;
/// Modifier of QUERY_PAGES: the pages needed for INIT_HCA.
pub const QUERY_PAGES_INIT: u64 = 2;
/// Modifier of QUERY_PAGES: the pages wanted at run time.
pub const QUERY_PAGES_REGULAR: u64 = 3;
/// Modifier of MANAGE_PAGES: the host has no pages to give.
pub const MANAGE_PAGES_CANNOT_GIVE: u64 = 0;
/// Modifier of MANAGE_PAGES: here are pages.
pub const MANAGE_PAGES_GIVE: u64 = 1;
/// Modifier of MANAGE_PAGES: return pages.
pub const MANAGE_PAGES_TAKE: u64 = 2;
/// [`teardown_hca_in::PROFILE`] of an orderly stop.
pub const TEARDOWN_GRACEFUL: u64 = 0;
/// [`teardown_hca_in::PROFILE`] of a stop that drops everything, pages included, at once.
pub const TEARDOWN_FORCE: u64 = 1;
/// [`teardown_hca_in::PROFILE`] of such a stop, which takes effect once the function is disabled.
pub const TEARDOWN_PREPARE_FAST: u64 = 2;
/// Modifier of ACCESS_REG.
pub const ACCESS_REG_WRITE: u64 = 0;
/// Modifier of ACCESS_REG.
pub const ACCESS_REG_READ: u64 = 1;

layout! {
    /// How every input starts.
    pub mod cmd_in("include/linux/mlx5/mlx5_ifc.h:mlx5_ifc_cmd_in_bits", 8) {
        OPCODE: 0x0, 16;
        OP_MOD: 0x30, 16;
    }

    /// How every output starts.
    pub mod cmd_out("include/linux/mlx5/mlx5_ifc.h:mlx5_ifc_cmd_out_bits", 12) {
        STATUS: 0x0, 8;
        SYNDROME: 0x20, 32;
    }

    /// Input of ENABLE_HCA.
    pub mod enable_hca_in("include/linux/mlx5/mlx5_ifc.h:mlx5_ifc_enable_hca_in_bits", 16) {
        OPCODE: 0x0, 16;
        OP_MOD: 0x30, 16;
        EMBEDDED_CPU_FUNCTION: 0x40, 1;
        FUNCTION_ID: 0x50, 16;
    }

    /// Output of ENABLE_HCA.
    pub mod enable_hca_out("include/linux/mlx5/mlx5_ifc.h:mlx5_ifc_enable_hca_out_bits", 12) {
        STATUS: 0x0, 8;
        SYNDROME: 0x20, 32;
    }

    /// Input of DISABLE_HCA.
    pub mod disable_hca_in("include/linux/mlx5/mlx5_ifc.h:mlx5_ifc_disable_hca_in_bits", 16) {
        OPCODE: 0x0, 16;
        OP_MOD: 0x30, 16;
        EMBEDDED_CPU_FUNCTION: 0x40, 1;
        FUNCTION_ID: 0x50, 16;
    }

    /// Output of DISABLE_HCA.
    pub mod disable_hca_out("include/linux/mlx5/mlx5_ifc.h:mlx5_ifc_disable_hca_out_bits", 12) {
        STATUS: 0x0, 8;
        SYNDROME: 0x20, 32;
    }

    /// Input of QUERY_ISSI.
    pub mod query_issi_in("include/linux/mlx5/mlx5_ifc.h:mlx5_ifc_query_issi_in_bits", 16) {
        OPCODE: 0x0, 16;
        OP_MOD: 0x30, 16;
    }

    /// Output of QUERY_ISSI.
    pub mod query_issi_out("include/linux/mlx5/mlx5_ifc.h:mlx5_ifc_query_issi_out_bits", 112) {
        STATUS: 0x0, 8;
        SYNDROME: 0x20, 32;
        CURRENT_ISSI: 0x50, 16;
        SUPPORTED_ISSI_DW0: 0x360, 32;
    }

    /// Input of SET_ISSI.
    pub mod set_issi_in("include/linux/mlx5/mlx5_ifc.h:mlx5_ifc_set_issi_in_bits", 16) {
        OPCODE: 0x0, 16;
        OP_MOD: 0x30, 16;
        CURRENT_ISSI: 0x50, 16;
    }

    /// Output of SET_ISSI.
    pub mod set_issi_out("include/linux/mlx5/mlx5_ifc.h:mlx5_ifc_set_issi_out_bits", 16) {
        STATUS: 0x0, 8;
        SYNDROME: 0x20, 32;
    }

    /// Input of QUERY_PAGES.
    pub mod query_pages_in("include/linux/mlx5/mlx5_ifc.h:mlx5_ifc_query_pages_in_bits", 16) {
        OPCODE: 0x0, 16;
        OP_MOD: 0x30, 16;
        EMBEDDED_CPU_FUNCTION: 0x40, 1;
        FUNCTION_ID: 0x50, 16;
    }

    /// Output of QUERY_PAGES.
    pub mod query_pages_out("include/linux/mlx5/mlx5_ifc.h:mlx5_ifc_query_pages_out_bits", 16) {
        STATUS: 0x0, 8;
        SYNDROME: 0x20, 32;
        EMBEDDED_CPU_FUNCTION: 0x40, 1;
        FUNCTION_ID: 0x50, 16;
        NUM_PAGES: 0x60, 32;
    }

    /// Input of MANAGE_PAGES.
    pub mod manage_pages_in("include/linux/mlx5/mlx5_ifc.h:mlx5_ifc_manage_pages_in_bits", 16) {
        OPCODE: 0x0, 16;
        OP_MOD: 0x30, 16;
        EMBEDDED_CPU_FUNCTION: 0x40, 1;
        FUNCTION_ID: 0x50, 16;
        INPUT_NUM_ENTRIES: 0x60, 32;
        PAS: 0x80, 64;
    }

    /// Output of MANAGE_PAGES.
    pub mod manage_pages_out("include/linux/mlx5/mlx5_ifc.h:mlx5_ifc_manage_pages_out_bits", 16) {
        STATUS: 0x0, 8;
        SYNDROME: 0x20, 32;
        OUTPUT_NUM_ENTRIES: 0x40, 32;
        PAS: 0x80, 64;
    }

    /// Input of QUERY_HCA_CAP.
    pub mod query_hca_cap_in("include/linux/mlx5/mlx5_ifc.h:mlx5_ifc_query_hca_cap_in_bits", 16) {
        OPCODE: 0x0, 16;
        OP_MOD: 0x30, 16;
        OTHER_FUNCTION: 0x40, 1;
        EC_VF_FUNCTION: 0x41, 1;
        FUNCTION_ID: 0x50, 16;
    }

    /// Output of QUERY_HCA_CAP.
    pub mod query_hca_cap_out("include/linux/mlx5/mlx5_ifc.h:mlx5_ifc_query_hca_cap_out_bits", 4112) {
        STATUS: 0x0, 8;
        SYNDROME: 0x20, 32;
        CAPABILITY: 0x80, 32768;
    }

    /// Input of SET_HCA_CAP.
    pub mod set_hca_cap_in("include/linux/mlx5/mlx5_ifc.h:mlx5_ifc_set_hca_cap_in_bits", 4112) {
        OPCODE: 0x0, 16;
        OP_MOD: 0x30, 16;
        OTHER_FUNCTION: 0x40, 1;
        EC_VF_FUNCTION: 0x41, 1;
        FUNCTION_ID: 0x50, 16;
        CAPABILITY: 0x80, 32768;
    }

    /// Output of SET_HCA_CAP.
    pub mod set_hca_cap_out("include/linux/mlx5/mlx5_ifc.h:mlx5_ifc_set_hca_cap_out_bits", 16) {
        STATUS: 0x0, 8;
        SYNDROME: 0x20, 32;
    }

    /// Input of INIT_HCA.
    pub mod init_hca_in("include/linux/mlx5/mlx5_ifc.h:mlx5_ifc_init_hca_in_bits", 32) {
        OPCODE: 0x0, 16;
        OP_MOD: 0x30, 16;
        SW_VHCA_ID: 0x62, 14;
        SW_OWNER_ID: 0x80, 128;
    }

    /// Output of INIT_HCA.
    pub mod init_hca_out("include/linux/mlx5/mlx5_ifc.h:mlx5_ifc_init_hca_out_bits", 16) {
        STATUS: 0x0, 8;
        SYNDROME: 0x20, 32;
    }

    /// Input of TEARDOWN_HCA.
    pub mod teardown_hca_in("include/linux/mlx5/mlx5_ifc.h:mlx5_ifc_teardown_hca_in_bits", 16) {
        OPCODE: 0x0, 16;
        OP_MOD: 0x30, 16;
        PROFILE: 0x50, 16;
    }

    /// Output of TEARDOWN_HCA.
    pub mod teardown_hca_out("include/linux/mlx5/mlx5_ifc.h:mlx5_ifc_teardown_hca_out_bits", 16) {
        STATUS: 0x0, 8;
        SYNDROME: 0x20, 32;
        STATE: 0x7f, 1;
    }

    /// Input of QUERY_ADAPTER.
    pub mod query_adapter_in("include/linux/mlx5/mlx5_ifc.h:mlx5_ifc_query_adapter_in_bits", 16) {
        OPCODE: 0x0, 16;
        OP_MOD: 0x30, 16;
    }

    /// Output of QUERY_ADAPTER.
    pub mod query_adapter_out("include/linux/mlx5/mlx5_ifc.h:mlx5_ifc_query_adapter_out_bits", 272) {
        STATUS: 0x0, 8;
        SYNDROME: 0x20, 32;
        QUERY_ADAPTER_STRUCT: 0x80, 2048;
    }

    /// Input of SET_DRIVER_VERSION.
    pub mod set_driver_version_in("include/linux/mlx5/mlx5_ifc.h:mlx5_ifc_set_driver_version_in_bits", 80) {
        OPCODE: 0x0, 16;
        OP_MOD: 0x30, 16;
        DRIVER_VERSION: 0x80, 512;
    }

    /// Output of SET_DRIVER_VERSION.
    pub mod set_driver_version_out("include/linux/mlx5/mlx5_ifc.h:mlx5_ifc_set_driver_version_out_bits", 16) {
        STATUS: 0x0, 8;
        SYNDROME: 0x20, 32;
    }

    /// Input of NOP.
    pub mod nop_in("include/linux/mlx5/mlx5_ifc.h:mlx5_ifc_nop_in_bits", 16) {
        OPCODE: 0x0, 16;
        OP_MOD: 0x30, 16;
    }

    /// Output of NOP.
    pub mod nop_out("include/linux/mlx5/mlx5_ifc.h:mlx5_ifc_nop_out_bits", 16) {
        STATUS: 0x0, 8;
        SYNDROME: 0x20, 32;
    }

    /// Input of ACCESS_REG.
    pub mod access_register_in("include/linux/mlx5/mlx5_ifc.h:mlx5_ifc_access_register_in_bits", 16) {
        OPCODE: 0x0, 16;
        OP_MOD: 0x30, 16;
        REGISTER_ID: 0x50, 16;
        ARGUMENT: 0x60, 32;
        REGISTER_DATA: 0x80, 32;
    }

    /// Output of ACCESS_REG.
    pub mod access_register_out("include/linux/mlx5/mlx5_ifc.h:mlx5_ifc_access_register_out_bits", 16) {
        STATUS: 0x0, 8;
        SYNDROME: 0x20, 32;
        REGISTER_DATA: 0x80, 32;
    }

    /// Input of QUERY_NIC_VPORT_CONTEXT.
    pub mod query_nic_vport_context_in("include/linux/mlx5/mlx5_ifc.h:mlx5_ifc_query_nic_vport_context_in_bits", 16) {
        OPCODE: 0x0, 16;
        OP_MOD: 0x30, 16;
        OTHER_VPORT: 0x40, 1;
        VPORT_NUMBER: 0x50, 16;
        ALLOWED_LIST_TYPE: 0x65, 3;
    }

    /// Output of QUERY_NIC_VPORT_CONTEXT.
    pub mod query_nic_vport_context_out("include/linux/mlx5/mlx5_ifc.h:mlx5_ifc_query_nic_vport_context_out_bits", 272) {
        STATUS: 0x0, 8;
        SYNDROME: 0x20, 32;
        NIC_VPORT_CONTEXT: 0x80, 2048;
    }

    /// Input of MODIFY_NIC_VPORT_CONTEXT.
    pub mod modify_nic_vport_context_in("include/linux/mlx5/mlx5_ifc.h:mlx5_ifc_modify_nic_vport_context_in_bits", 512) {
        OPCODE: 0x0, 16;
        OP_MOD: 0x30, 16;
        OTHER_VPORT: 0x40, 1;
        VPORT_NUMBER: 0x50, 16;
        FIELD_SELECT: 0x60, 32;
        NIC_VPORT_CONTEXT: 0x800, 2048;
    }

    /// Output of MODIFY_NIC_VPORT_CONTEXT.
    pub mod modify_nic_vport_context_out("include/linux/mlx5/mlx5_ifc.h:mlx5_ifc_modify_nic_vport_context_out_bits", 16) {
        STATUS: 0x0, 8;
        SYNDROME: 0x20, 32;
    }

    /// Which settings MODIFY_NIC_VPORT_CONTEXT changes.
    pub mod modify_nic_vport_field_select("include/linux/mlx5/mlx5_ifc.h:mlx5_ifc_modify_nic_vport_field_select_bits", 4) {
        ROCE_EN: 0x1e, 1;
    }

    /// The board's identity.
    pub mod query_adapter_param_block("include/linux/mlx5/mlx5_ifc.h:mlx5_ifc_query_adapter_param_block_bits", 256) {
        IEEE_VENDOR_ID: 0xc8, 24;
        VSD_VENDOR_ID: 0xf0, 16;
        VSD: 0x100, 1664;
        VSD_CONTD_PSID: 0x780, 128;
    }

    /// A virtual port's Ethernet settings.
    pub mod nic_vport_context("include/linux/mlx5/mlx5_ifc.h:mlx5_ifc_nic_vport_context_bits", 256) {
        ROCE_EN: 0x1f, 1;
        MTU: 0x130, 16;
        SYSTEM_IMAGE_GUID: 0x140, 64;
        PORT_GUID: 0x180, 64;
        NODE_GUID: 0x1c0, 64;
        PERMANENT_ADDRESS: 0x7a0, 64;
    }
}
