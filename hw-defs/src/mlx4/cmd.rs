//! The commands of mlx4, each with its input and its reply.

use super::{EqContext, InitHca, Limits, ModStatCfg, Mpt, Opcode, QueryFunc, QueryFw};
use crate::adapters::Family;

with_shared_commands! {
    family_commands, [Family::Mlx4], QUERY_DEV_CAP,
    QUERY_FUNC: () => QueryFunc;
    MOD_STAT_CFG: ModStatCfg => ();
    SET_PORT: Opaque => ();
    SET_NODE: Opaque => ();
    MODIFY_CQ: Opaque => ();
    RST2INIT_QP: Opaque => ();
    INIT2INIT_QP: Opaque => ();
    INIT2RTR_QP: Opaque => ();
    RTR2RTS_QP: Opaque => ();
    RTS2RTS_QP: Opaque => ();
    SQERR2RTS_QP: Opaque => ();
    RTS2SQD_QP: Opaque => ();
    SQD2SQD_QP: Opaque => ();
    SQD2RTS_QP: Opaque => ();
    ANY2ERR_QP: Opaque => ();
    UPDATE_QP: Opaque => ();
    VIRT_PORT_MAP: Opaque => ();
    WRITE_MCG: Opaque => ();
    SET_VLAN_FLTR: Opaque => ();
    GEN_EQE: Opaque => ();
    QP_FLOW_STEERING_ATTACH: Opaque => ();
    QUERY_PORT: () => Opaque;
    QUERY_DDR: () => Opaque;
    QUERY_QP: () => Opaque;
    READ_MCG: () => Opaque;
    DUMP_ETH_STATS: () => Opaque;
    QUERY_IF_STAT: () => Opaque;
    QUERY_FUNC_CAP: () => Opaque;
    GET_OP_REQ: () => Opaque;
    ACCESS_REG: Opaque => Opaque;
    CONFIG_DEV: Opaque => Opaque;
    ALLOCATE_VPP: Opaque => Opaque;
    SET_VPORT_QOS: Opaque => Opaque;
    MAD_DEMUX: Opaque => Opaque;
    CONGESTION_CTRL_OPCODE: Opaque => Opaque;
}
