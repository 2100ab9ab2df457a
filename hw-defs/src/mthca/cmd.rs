//! The commands of mthca, each with its input and its reply.

use super::{EqContext, InitHca, Limits, Mpt, Opcode, QueryDdr, QueryFw};
use crate::adapters::Family;

with_shared_commands! {
    family_commands, [Family::Mthca], QUERY_DEV_LIM,
    QUERY_DDR: () => QueryDdr;
    ENABLE_LAM: () => QueryDdr;
    INIT_IB: Opaque => ();
    SET_IB: Opaque => ();
    MOD_STAT_CFG: Opaque => ();
    RESIZE_CQ: Opaque => ();
    RST2INIT_QPEE: Opaque => ();
    INIT2INIT_QPEE: Opaque => ();
    INIT2RTR_QPEE: Opaque => ();
    RTR2RTS_QPEE: Opaque => ();
    RTS2RTS_QPEE: Opaque => ();
    SQERR2RTS_QPEE: Opaque => ();
    RTS2SQD_QPEE: Opaque => ();
    SQD2SQD_QPEE: Opaque => ();
    SQD2RTS_QPEE: Opaque => ();
    ANY2ERR_QPEE: Opaque => ();
    WRITE_MGM: Opaque => ();
    QUERY_QPEE: () => Opaque;
    ERR2RST_QPEE: () => Opaque;
    READ_MGM: () => Opaque;
}
