//! mthca's commands. Source: `mthca/mthca_cmd.c`.

use crate::open_enum;

open_enum! {
    /// A command. Linux's `2ERR_QPEE` is `ANY2ERR_QPEE` here.
    pub struct Opcode(u16) {
        SYS_EN = 0x01, "start firmware in Tavor mode";
        SYS_DIS = 0x02, "stop firmware in Tavor mode";
        QUERY_DEV_LIM = 0x03, "read the adapter's limits";
        QUERY_FW = 0x04, "read firmware's version and needs";
        QUERY_DDR = 0x05, "find the memory on the card";
        QUERY_ADAPTER = 0x06, "read the board id and interrupt pin";
        INIT_HCA = 0x07, "open the adapter with its context tables";
        CLOSE_HCA = 0x08, "close the adapter";
        INIT_IB = 0x09, "bring a port up";
        CLOSE_IB = 0x0a, "take a port down";
        QUERY_HCA = 0x0b, "read back what INIT_HCA set";
        SET_IB = 0x0c, "configure a port";
        SW2HW_MPT = 0x0d, "create a memory key";
        QUERY_MPT = 0x0e, "read a memory key";
        HW2SW_MPT = 0x0f, "destroy a memory key";
        READ_MTT = 0x10, "read translation entries";
        WRITE_MTT = 0x11, "write translation entries";
        MAP_EQ = 0x12, "route events to an event queue";
        SW2HW_EQ = 0x13, "create an event queue";
        HW2SW_EQ = 0x14, "destroy an event queue";
        QUERY_EQ = 0x15, "read an event queue's context";
        SW2HW_CQ = 0x16, "create a completion queue";
        HW2SW_CQ = 0x17, "destroy a completion queue";
        QUERY_CQ = 0x18, "read a completion queue's context";
        RST2INIT_QPEE = 0x19, "move a queue pair from reset to init";
        INIT2RTR_QPEE = 0x1a, "move a queue pair from init to ready to receive";
        RTR2RTS_QPEE = 0x1b, "move a queue pair from ready to receive to ready to send";
        RTS2RTS_QPEE = 0x1c, "modify a queue pair that stays ready to send";
        SQERR2RTS_QPEE = 0x1d, "move a queue pair from send error to ready to send";
        ANY2ERR_QPEE = 0x1e, "move a queue pair to error";
        RTS2SQD_QPEE = 0x1f, "move a queue pair from ready to send to drained";
        SQD2RTS_QPEE = 0x20, "move a queue pair from drained to ready to send";
        ERR2RST_QPEE = 0x21, "move a queue pair from error to reset";
        QUERY_QPEE = 0x22, "read a queue pair's context";
        CONF_SPECIAL_QP = 0x23, "place the management queue pairs";
        MAD_IFC = 0x24, "hand firmware a management packet";
        READ_MGM = 0x25, "read a multicast group";
        WRITE_MGM = 0x26, "write a multicast group";
        MGID_HASH = 0x27, "hash a multicast address";
        QUERY_DEBUG_MSG = 0x2a, "read firmware's debug messages";
        SET_DEBUG_MSG = 0x2b, "configure firmware's debug messages";
        RESIZE_CQ = 0x2c, "resize a completion queue";
        INIT2INIT_QPEE = 0x2d, "modify a queue pair that stays in init";
        ACCESS_DDR = 0x2e, "read or write memory through firmware";
        SYNC_TPT = 0x2f, "flush cached keys and translations";
        DIAG_RPRT = 0x30, "read diagnostic counters";
        NOP = 0x31, "do nothing, to test completion and interrupts";
        SUSPEND_QPEE = 0x32, "suspend a queue pair";
        UNSUSPEND_QPEE = 0x33, "resume a queue pair";
        MOD_STAT_CFG = 0x34, "override the static configuration";
        SW2HW_SRQ = 0x35, "create a shared receive queue";
        HW2SW_SRQ = 0x36, "destroy a shared receive queue";
        QUERY_SRQ = 0x37, "read a shared receive queue's context";
        SQD2SQD_QPEE = 0x38, "modify a queue pair that stays drained";
        ARM_SRQ = 0x40, "set a shared receive queue's limit";
        RUN_FW = 0xff6, "start firmware";
        DISABLE_LAM = 0xff7, "disable the memory on the card";
        ENABLE_LAM = 0xff8, "enable the memory on the card";
        UNMAP_ICM = 0xff9, "take back context table memory";
        MAP_ICM = 0xffa, "map memory for context tables";
        UNMAP_ICM_AUX = 0xffb, "take back the ICM page tables";
        MAP_ICM_AUX = 0xffc, "map memory for the ICM page tables";
        SET_ICM_SIZE = 0xffd, "announce the size of context memory";
        UNMAP_FA = 0xffe, "take back firmware's working memory";
        MAP_FA = 0xfff, "give firmware its working memory";
    }
}
