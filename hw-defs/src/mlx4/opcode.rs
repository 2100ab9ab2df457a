//! mlx4's commands. Source: `include/linux/mlx4/cmd.h`.

use super::{eq_context, init_hca, limits, mod_stat_cfg, mpt, query_func, query_fw};
use crate::hcr::{self, Mailboxes};
use crate::open_enum;

open_enum! {
    /// A command. Linux's `2ERR_QP` and `2RST_QP` begin with `ANY` here, and its `ACCESS_MEM` is
    /// another name for `ACCESS_DDR`.
    pub struct Opcode(u16) {
        SYS_EN = 0x01, "start firmware in Tavor mode";
        SYS_DIS = 0x02, "stop firmware in Tavor mode";
        QUERY_DEV_CAP = 0x03, "read the adapter's limits";
        QUERY_FW = 0x04, "read firmware's version and needs";
        QUERY_DDR = 0x05, "find the memory on the card";
        QUERY_ADAPTER = 0x06, "read the board id and interrupt pin";
        INIT_HCA = 0x07, "open the adapter with its context tables";
        CLOSE_HCA = 0x08, "close the adapter";
        INIT_PORT = 0x09, "bring a port up";
        CLOSE_PORT = 0x0a, "take a port down";
        QUERY_HCA = 0x0b, "read back what INIT_HCA set";
        SET_PORT = 0x0c, "configure a port";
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
        RST2INIT_QP = 0x19, "move a queue pair from reset to init";
        INIT2RTR_QP = 0x1a, "move a queue pair from init to ready to receive";
        RTR2RTS_QP = 0x1b, "move a queue pair from ready to receive to ready to send";
        RTS2RTS_QP = 0x1c, "modify a queue pair that stays ready to send";
        SQERR2RTS_QP = 0x1d, "move a queue pair from send error to ready to send";
        ANY2ERR_QP = 0x1e, "move a queue pair to error";
        RTS2SQD_QP = 0x1f, "move a queue pair from ready to send to drained";
        SQD2RTS_QP = 0x20, "move a queue pair from drained to ready to send";
        ANY2RST_QP = 0x21, "move a queue pair to reset";
        QUERY_QP = 0x22, "read a queue pair's context";
        CONF_SPECIAL_QP = 0x23, "place the management queue pairs";
        MAD_IFC = 0x24, "hand firmware a management packet";
        READ_MCG = 0x25, "read a multicast group";
        WRITE_MCG = 0x26, "write a multicast group";
        MGID_HASH = 0x27, "hash a multicast address";
        QUERY_DEBUG_MSG = 0x2a, "read firmware's debug messages";
        SET_DEBUG_MSG = 0x2b, "configure firmware's debug messages";
        MODIFY_CQ = 0x2c, "resize or moderate a completion queue";
        INIT2INIT_QP = 0x2d, "modify a queue pair that stays in init";
        ACCESS_DDR = 0x2e, "read or write memory through firmware";
        SYNC_TPT = 0x2f, "flush cached keys and translations";
        DIAG_RPRT = 0x30, "read diagnostic counters";
        NOP = 0x31, "do nothing, to test completion and interrupts";
        SUSPEND_QP = 0x32, "suspend a queue pair";
        UNSUSPEND_QP = 0x33, "resume a queue pair";
        MOD_STAT_CFG = 0x34, "override the static configuration";
        SW2HW_SRQ = 0x35, "create a shared receive queue";
        HW2SW_SRQ = 0x36, "destroy a shared receive queue";
        QUERY_SRQ = 0x37, "read a shared receive queue's context";
        SQD2SQD_QP = 0x38, "modify a queue pair that stays drained";
        CONFIG_DEV = 0x3a, "read or set device options";
        ACCESS_REG = 0x3b, "read or write an access register";
        ARM_SRQ = 0x40, "set a shared receive queue's limit";
        QUERY_PORT = 0x43, "read a port's limits";
        SET_VLAN_FLTR = 0x47, "set the VLAN filter";
        SET_MCAST_FLTR = 0x48, "set the multicast filter";
        DUMP_ETH_STATS = 0x49, "read Ethernet counters";
        SENSE_PORT = 0x4d, "detect a port's link type";
        HW_HEALTH_CHECK = 0x50, "ask whether the hardware is well";
        SET_VEP = 0x52, "configure a virtual Ethernet port";
        QUERY_IF_STAT = 0x54, "read interface counters";
        SET_IF_STAT = 0x55, "configure interface counters";
        QUERY_FUNC = 0x56, "read a function's share of event queues";
        ARM_COMM_CHANNEL = 0x57, "arm the virtual functions' channel";
        GEN_EQE = 0x58, "send a virtual function an event";
        GET_OP_REQ = 0x59, "fetch a request from firmware";
        SET_NODE = 0x5a, "set the node description";
        INFORM_FLR_DONE = 0x5b, "finish a virtual function's reset";
        VIRT_PORT_MAP = 0x5c, "map virtual to physical ports";
        UPDATE_QP = 0x61, "update a live queue pair";
        FLOW_STEERING_IB_UC_QP_RANGE = 0x64, "set the range of steered queue pairs";
        QP_FLOW_STEERING_ATTACH = 0x65, "add a steering rule";
        QP_FLOW_STEERING_DETACH = 0x66, "remove a steering rule";
        CONGESTION_CTRL_OPCODE = 0x68, "read or set congestion control";
        ALLOCATE_VPP = 0x80, "allocate virtual port priorities";
        SET_VPORT_QOS = 0x81, "set a virtual port's quality of service";
        MAD_DEMUX = 0x203, "configure management packet routing";
        ALLOC_RES = 0xf00, "allocate a resource through the physical function";
        FREE_RES = 0xf01, "free a resource through the physical function";
        MCAST_ATTACH = 0xf05, "join a multicast group through the physical function";
        UCAST_ATTACH = 0xf06, "attach an address through the physical function";
        PROMISC = 0xf08, "set promiscuous mode through the physical function";
        QUERY_FUNC_CAP = 0xf0a, "read a virtual function's limits";
        QP_ATTACH = 0xf0b, "attach a queue pair through the physical function";
        RUN_FW = 0xff6, "start firmware";
        DISABLE_LAM = 0xff7, "disable the memory on the card";
        ENABLE_LAM = 0xff8, "enable the memory on the card";
        UNMAP_ICM = 0xff9, "take back context table memory";
        MAP_ICM = 0xffa, "lend memory for context tables";
        UNMAP_ICM_AUX = 0xffb, "take back the ICM page tables";
        MAP_ICM_AUX = 0xffc, "lend memory for the ICM page tables";
        SET_ICM_SIZE = 0xffd, "announce the size of context memory";
        UNMAP_FA = 0xffe, "take back firmware's working memory";
        MAP_FA = 0xfff, "lend firmware its working memory";
    }
}

impl Opcode {
    /// The mailboxes that the command takes.
    pub const fn mailboxes(self) -> Mailboxes {
        const MPT: &[crate::Layout] = &[hcr::mpt::LAYOUT, mpt::LAYOUT];
        const EQ: &[crate::Layout] = &[hcr::eq_context::LAYOUT, eq_context::LAYOUT];
        const HCA: &[crate::Layout] = &[hcr::init_hca::LAYOUT, init_hca::LAYOUT];
        match self {
            Self::QUERY_FW => Mailboxes::output(&[hcr::query_fw::LAYOUT, query_fw::LAYOUT]),
            Self::QUERY_DEV_CAP => Mailboxes::output(&[hcr::limits::LAYOUT, limits::LAYOUT]),
            Self::QUERY_FUNC => Mailboxes::output(&[query_func::LAYOUT]),
            Self::QUERY_ADAPTER => Mailboxes::output(&[hcr::query_adapter::LAYOUT]),
            Self::MOD_STAT_CFG => Mailboxes::input(&[mod_stat_cfg::LAYOUT]),
            Self::INIT_HCA => Mailboxes::input(HCA),
            Self::QUERY_HCA => Mailboxes::output(HCA),
            Self::MAP_FA | Self::MAP_ICM | Self::MAP_ICM_AUX => {
                Mailboxes::input(&[hcr::map_entry::LAYOUT])
            }
            Self::SW2HW_MPT => Mailboxes::input(MPT),
            Self::QUERY_MPT | Self::HW2SW_MPT => Mailboxes::output(MPT),
            Self::WRITE_MTT => Mailboxes::input(&[hcr::write_mtt::LAYOUT]),
            Self::SW2HW_EQ => Mailboxes::input(EQ),
            Self::QUERY_EQ | Self::HW2SW_EQ => Mailboxes::output(EQ),
            Self::SET_PORT
            | Self::SET_NODE
            | Self::SW2HW_CQ
            | Self::MODIFY_CQ
            | Self::SW2HW_SRQ
            | Self::RST2INIT_QP
            | Self::INIT2INIT_QP
            | Self::INIT2RTR_QP
            | Self::RTR2RTS_QP
            | Self::RTS2RTS_QP
            | Self::SQERR2RTS_QP
            | Self::RTS2SQD_QP
            | Self::SQD2SQD_QP
            | Self::SQD2RTS_QP
            | Self::UPDATE_QP
            | Self::WRITE_MCG
            | Self::MGID_HASH
            | Self::SET_VLAN_FLTR
            | Self::GEN_EQE
            | Self::QP_FLOW_STEERING_ATTACH => Mailboxes::input(&[]),
            Self::QUERY_PORT
            | Self::QUERY_DDR
            | Self::READ_MTT
            | Self::HW2SW_CQ
            | Self::QUERY_CQ
            | Self::HW2SW_SRQ
            | Self::QUERY_SRQ
            | Self::QUERY_QP
            | Self::READ_MCG
            | Self::DIAG_RPRT
            | Self::QUERY_DEBUG_MSG
            | Self::DUMP_ETH_STATS
            | Self::QUERY_IF_STAT
            | Self::QUERY_FUNC_CAP
            | Self::GET_OP_REQ => Mailboxes::output(&[]),
            Self::MAD_IFC | Self::ACCESS_REG | Self::CONFIG_DEV => Mailboxes::BOTH,
            _ => Mailboxes { input: None, output: None },
        }
    }
}
