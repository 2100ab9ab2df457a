//! Connect-IB, and ConnectX-4 and later.
//!
//! A layout module stands for one structure of Linux, and its constants bear the names of that
//! structure's fields. Parts of a field that Linux reaches by shift and mask are constants beside them.

mod bindings;
mod capabilities;
mod contexts;
mod events;
mod function_commands;
mod interface;
mod object_commands;
mod opcode;
mod registers;
mod shared_receive;
mod status;
mod status_registers;
mod vport_commands;
mod work;

pub use bindings::*;
pub use capabilities::*;
pub use contexts::*;
pub use events::*;
pub use function_commands::*;
pub use interface::*;
pub use object_commands::*;
pub use opcode::*;
pub use registers::*;
pub use shared_receive::*;
pub use status::*;
pub use status_registers::*;
pub use vport_commands::*;
pub use work::*;

use crate::Layout;

/// Every layout of this family that Linux has.
pub const LAYOUTS: &[Layout] = &[
    init_seg::LAYOUT,
    initial_seg::LAYOUT,
    health_buffer::LAYOUT,
    health_flags::LAYOUT,
    default_timeout::LAYOUT,
    cmd_layout::LAYOUT,
    cmd_queue_entry::LAYOUT,
    cmd_prot_block::LAYOUT,
    cmd_in::LAYOUT,
    cmd_out::LAYOUT,
    enable_hca_in::LAYOUT,
    enable_hca_out::LAYOUT,
    disable_hca_in::LAYOUT,
    disable_hca_out::LAYOUT,
    query_issi_in::LAYOUT,
    query_issi_out::LAYOUT,
    set_issi_in::LAYOUT,
    set_issi_out::LAYOUT,
    query_pages_in::LAYOUT,
    query_pages_out::LAYOUT,
    manage_pages_in::LAYOUT,
    manage_pages_out::LAYOUT,
    query_hca_cap_in::LAYOUT,
    query_hca_cap_out::LAYOUT,
    set_hca_cap_in::LAYOUT,
    set_hca_cap_out::LAYOUT,
    init_hca_in::LAYOUT,
    init_hca_out::LAYOUT,
    teardown_hca_in::LAYOUT,
    teardown_hca_out::LAYOUT,
    query_adapter_in::LAYOUT,
    query_adapter_out::LAYOUT,
    set_driver_version_in::LAYOUT,
    set_driver_version_out::LAYOUT,
    nop_in::LAYOUT,
    nop_out::LAYOUT,
    access_register_in::LAYOUT,
    access_register_out::LAYOUT,
    query_nic_vport_context_in::LAYOUT,
    query_nic_vport_context_out::LAYOUT,
    modify_nic_vport_context_in::LAYOUT,
    modify_nic_vport_context_out::LAYOUT,
    modify_nic_vport_field_select::LAYOUT,
    query_adapter_param_block::LAYOUT,
    nic_vport_context::LAYOUT,
    alloc_uar_in::LAYOUT,
    alloc_uar_out::LAYOUT,
    dealloc_uar_in::LAYOUT,
    dealloc_uar_out::LAYOUT,
    alloc_pd_in::LAYOUT,
    alloc_pd_out::LAYOUT,
    dealloc_pd_in::LAYOUT,
    dealloc_pd_out::LAYOUT,
    create_eq_in::LAYOUT,
    create_eq_out::LAYOUT,
    destroy_eq_in::LAYOUT,
    destroy_eq_out::LAYOUT,
    query_eq_in::LAYOUT,
    query_eq_out::LAYOUT,
    create_mkey_in::LAYOUT,
    create_mkey_out::LAYOUT,
    query_mkey_in::LAYOUT,
    query_mkey_out::LAYOUT,
    destroy_mkey_in::LAYOUT,
    destroy_mkey_out::LAYOUT,
    query_special_contexts_in::LAYOUT,
    query_special_contexts_out::LAYOUT,
    create_cq_in::LAYOUT,
    create_cq_out::LAYOUT,
    destroy_cq_in::LAYOUT,
    destroy_cq_out::LAYOUT,
    query_cq_in::LAYOUT,
    query_cq_out::LAYOUT,
    create_qp_in::LAYOUT,
    create_qp_out::LAYOUT,
    destroy_qp_in::LAYOUT,
    destroy_qp_out::LAYOUT,
    rst2init_qp_in::LAYOUT,
    rst2init_qp_out::LAYOUT,
    init2rtr_qp_in::LAYOUT,
    init2rtr_qp_out::LAYOUT,
    rtr2rts_qp_in::LAYOUT,
    rtr2rts_qp_out::LAYOUT,
    qp_2rst_in::LAYOUT,
    qp_2rst_out::LAYOUT,
    qp_2err_in::LAYOUT,
    qp_2err_out::LAYOUT,
    cmd_hca_cap::LAYOUT,
    cmd_hca_cap_2::LAYOUT,
    roce_cap::LAYOUT,
    mkc::LAYOUT,
    mtt::LAYOUT,
    eqc::LAYOUT,
    cqc::LAYOUT,
    qpc::LAYOUT,
    ads::LAYOUT,
    eqe::LAYOUT,
    cmd_inter_comp_event::LAYOUT,
    eqe_page_req::LAYOUT,
    comp_event::LAYOUT,
    cq_error::LAYOUT,
    wqe_ctrl_seg::LAYOUT,
    wqe_umr_ctrl_seg::LAYOUT,
    wqe_raddr_seg::LAYOUT,
    wqe_data_seg::LAYOUT,
    cqe64::LAYOUT,
    err_cqe::LAYOUT,
    cqe_error_syndrome::LAYOUT,
    mcam_reg::LAYOUT,
    mcam_access_reg::LAYOUT,
    mcqs_reg::LAYOUT,
    mcqi_reg::LAYOUT,
    mcqi_version::LAYOUT,
    dtor_reg::LAYOUT,
    mtmp_reg::LAYOUT,
    mpein_reg::LAYOUT,
    mpcnt_reg::LAYOUT,
    pcie_perf_cntrs_grp_data_layout::LAYOUT,
    mcia_reg::LAYOUT,
    pmaos_reg::LAYOUT,
    pmlp_reg::LAYOUT,
    lane_2_module_mapping::LAYOUT,
    paos_reg::LAYOUT,
    ptys_reg::LAYOUT,
    alloc_xrcd_in::LAYOUT,
    alloc_xrcd_out::LAYOUT,
    dealloc_xrcd_in::LAYOUT,
    dealloc_xrcd_out::LAYOUT,
    create_xrc_srq_in::LAYOUT,
    create_xrc_srq_out::LAYOUT,
    destroy_xrc_srq_in::LAYOUT,
    destroy_xrc_srq_out::LAYOUT,
    create_rmp_in::LAYOUT,
    create_rmp_out::LAYOUT,
    destroy_rmp_in::LAYOUT,
    destroy_rmp_out::LAYOUT,
    xrc_srqc::LAYOUT,
    rmpc::LAYOUT,
    wq::LAYOUT,
    query_hca_vport_context_in::LAYOUT,
    query_hca_vport_context_out::LAYOUT,
    query_hca_vport_gid_in::LAYOUT,
    query_hca_vport_gid_out::LAYOUT,
    query_hca_vport_pkey_in::LAYOUT,
    query_hca_vport_pkey_out::LAYOUT,
    mad_ifc_in::LAYOUT,
    mad_ifc_out::LAYOUT,
    hca_vport_context::LAYOUT,
    pkey::LAYOUT,
    pmtu_reg::LAYOUT,
    pvlc_reg::LAYOUT,
    set_node_in::LAYOUT,
];
