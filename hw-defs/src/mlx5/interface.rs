//! The start of BAR 0, the command queue and its mailboxes, and the doorbell pages.

use crate::Field;

/// The BAR that holds the init segment and the doorbell pages.
pub const REGISTER_BAR: u8 = 0;
/// Log of the card's page size, whatever the host's is.
pub const PAGE_SHIFT: u32 = 12;
/// The card's page size.
pub const PAGE_BYTES: usize = 1 << PAGE_SHIFT;
/// The one revision of the command interface.
pub const CMD_INTERFACE_REV: u32 = 5;
/// The most slots that a command queue has.
pub const MAX_COMMANDS: usize = 32;
/// [`cmd_layout::TYPE`] of every command.
pub const CMD_TYPE_PCI: u64 = 7;
/// Bytes of input, and of output, that travel in the queue entry.
pub const CMD_INLINE_BYTES: usize = 16;
/// Bytes of input or output in one mailbox.
pub const MAILBOX_DATA_BYTES: usize = 512;
/// Alignment of a mailbox.
pub const MAILBOX_ALIGN: usize = 1024;
/// Who drives the function. Linux reads three bits here, one more than its layout names.
pub const NIC_STATE: Field = init_seg::CMDQ_ADDR_L_SZ.at(Field::new(21, 3));
/// [`NIC_STATE`] under a driver.
pub const NIC_INTERFACE_FULL_DRIVER: u32 = 0;
/// [`NIC_STATE`] of a function that has been shut down.
pub const NIC_INTERFACE_DISABLED: u32 = 1;
/// [`NIC_STATE`] during a reset by software.
pub const NIC_INTERFACE_SW_RESET: u32 = 7;
/// In [`init_seg::INITIALIZING`]: firmware takes [`NIC_INTERFACE_SW_RESET`].
pub const FW_RESET_SUPPORTED_OFFSET: u32 = 30;
/// Offset in a UAR of the doorbell that sets an EQ's consumer index and arms it.
pub const UAR_EQ_ARM: usize = 0x40;
/// Offset in a UAR of the doorbell that only sets an EQ's consumer index.
pub const UAR_EQ_UPDATE: usize = 0x48;
/// Offset in a UAR of the doorbell that arms a CQ.
pub const UAR_CQ_ARM: usize = 0x20;
/// Offset in a UAR of the first send doorbell (BlueFlame register).
pub const UAR_SEND_DOORBELL: usize = 0x800;
/// The CQ's number in the second word of [`UAR_CQ_ARM`].
pub const CQ_DOORBELL_NUMBER: Field = Field::new(40, 24);
/// The consumer index in the first word of [`UAR_CQ_ARM`].
pub const CQ_DOORBELL_INDEX: Field = Field::new(8, 24);
/// Asks, in the first word of [`UAR_CQ_ARM`], for an event on solicited completions and errors only.
pub const CQ_DOORBELL_SOLICITED: Field = Field::new(7, 1);
/// The EQ's number in either EQ doorbell.
pub const EQ_DOORBELL_NUMBER: Field = Field::new(0, 8);
/// The consumer index in either EQ doorbell.
pub const EQ_DOORBELL_INDEX: Field = Field::new(8, 24);

structures! {
    /// The start of BAR 0, by word.
    pub mod init_seg as InitSeg("include/linux/mlx5/device.h:mlx5_init_seg", 8208) {
        FW_REV: 0x0, 32;
        CMDIF_REV_FW_SUB: 0x20, 32;
        CMDQ_ADDR_H: 0x80, 32;
        CMDQ_ADDR_L_SZ: 0xa0, 32;
        CMD_DBELL: 0xc0, 32;
        INITIALIZING: 0xfe0, 32;
        HEALTH: 0x1000, 512 [health: HealthBuffer];
        CMD_EXEC_TO: 0x7fc0, 32;
        CMD_Q_INIT_TO: 0x7fe0, 32;
        INTERNAL_TIMER_H: 0x8000, 32;
        INTERNAL_TIMER_L: 0x8020, 32;
        HEALTH_COUNTER: 0x8080, 32;
    }

    /// The bit fields within the words of [`init_seg`](super::init_seg).
    pub mod initial_seg as InitialSeg("include/linux/mlx5/mlx5_ifc.h:mlx5_ifc_initial_seg_bits", 16396) {
        FW_REV_MINOR: 0x0, 16;
        FW_REV_MAJOR: 0x10, 16;
        CMD_INTERFACE_REV: 0x20, 16;
        FW_REV_SUBMINOR: 0x30, 16;
        CMDQ_PHY_ADDR_63_32: 0x80, 32;
        CMDQ_PHY_ADDR_31_12: 0xa0, 20;
        LOG_CMDQ_SIZE: 0xb8, 4;
        LOG_CMDQ_STRIDE: 0xbc, 4;
        COMMAND_DOORBELL_VECTOR: 0xc0, 32;
        INITIALIZING: 0xfe0, 1;
        NIC_INTERFACE_SUPPORTED: 0xfe5, 3;
        EMBEDDED_CPU: 0xfe8, 1;
    }

    /// What firmware leaves when it fails.
    pub mod health_buffer as HealthBuffer("include/linux/mlx5/device.h:health_buffer", 64) over HealthFlags {
        ASSERT_VAR: 0x0, 192 [bytes];
        ASSERT_EXIT_PTR: 0x100, 32;
        ASSERT_CALLRA: 0x120, 32;
        TIME: 0x160, 32;
        FW_VER: 0x180, 32;
        HW_ID: 0x1a0, 32;
        RFR_SEVERITY: 0x1c0, 8;
        IRISC_INDEX: 0x1e0, 8;
        SYND: 0x1e8, 8;
        EXT_SYND: 0x1f0, 16;
    }

    /// The bit fields of [`health_buffer`](super::health_buffer).
    pub mod health_flags as HealthFlags("include/linux/mlx5/mlx5_ifc.h:mlx5_ifc_health_buffer_bits", 64) {
        RFR: 0x1c0, 1;
        VALID: 0x1c4, 1;
        SEVERITY: 0x1c5, 3;
    }

    /// A timeout that firmware asks for, in milliseconds, seconds, minutes or hours.
    pub mod default_timeout as DefaultTimeout("include/linux/mlx5/mlx5_ifc.h:mlx5_ifc_default_timeout_bits", 4) {
        TO_MULTIPLIER: 0x0, 3;
        TO_VALUE: 0xc, 20;
    }

    /// A slot of the command queue.
    pub mod cmd_layout as CmdLayout("include/linux/mlx5/device.h:mlx5_cmd_layout", 64) over CmdQueueEntry {
        TYPE: 0x0, 8;
        RSVD0: 0x8, 24;
        INLEN: 0x20, 32;
        IN_PTR: 0x40, 64;
        IN: 0x80, 128 [bytes];
        OUT: 0x100, 128 [bytes];
        OUT_PTR: 0x180, 64;
        OUTLEN: 0x1c0, 32;
        TOKEN: 0x1e0, 8;
        SIG: 0x1e8, 8;
        RSVD1: 0x1f0, 8;
        STATUS_OWN: 0x1f8, 8;
    }

    /// The bit fields of [`cmd_layout`](super::cmd_layout).
    pub mod cmd_queue_entry as CmdQueueEntry("include/linux/mlx5/mlx5_ifc.h:mlx5_ifc_cmd_queue_entry_bits", 64) {
        STATUS: 0x1f8, 7;
        OWNERSHIP: 0x1ff, 1;
    }

    /// A mailbox: one link of a chain of input or output.
    pub mod cmd_prot_block as CmdProtBlock("include/linux/mlx5/device.h:mlx5_cmd_prot_block", 576) {
        DATA: 0x0, 4096 [bytes];
        NEXT: 0x1180, 64;
        BLOCK_NUM: 0x11c0, 32;
        TOKEN: 0x11e8, 8;
        CTRL_SIG: 0x11f0, 8;
        SIG: 0x11f8, 8;
    }
}

words! {
    /// [`init_seg::FW_REV`].
    pub struct FwRev(u32) at init_seg::FW_REV.dword_offset() => {
        major: initial_seg::FW_REV_MAJOR.dword_mask(), 16;
        minor: initial_seg::FW_REV_MINOR.dword_mask(), 16;
    }

    /// [`init_seg::CMDIF_REV_FW_SUB`].
    pub struct CmdifRevFwSub(u32) at init_seg::CMDIF_REV_FW_SUB.dword_offset() => {
        cmd_interface_rev: initial_seg::CMD_INTERFACE_REV.dword_mask(), 16;
        subminor: initial_seg::FW_REV_SUBMINOR.dword_mask(), 16;
    }

    /// [`init_seg::CMDQ_ADDR_L_SZ`].
    pub struct CmdqAddrLSz(u32) at init_seg::CMDQ_ADDR_L_SZ.dword_offset() => {
        cmdq_phy_addr_31_12: initial_seg::CMDQ_PHY_ADDR_31_12.dword_mask(), 20;
        nic_state: NIC_STATE.dword_mask(), 3;
        log_cmdq_size: initial_seg::LOG_CMDQ_SIZE.dword_mask(), 4;
        log_cmdq_stride: initial_seg::LOG_CMDQ_STRIDE.dword_mask(), 4;
    }

    /// [`init_seg::INITIALIZING`].
    pub struct Initializing(u32) at init_seg::INITIALIZING.dword_offset() => {
        initializing: initial_seg::INITIALIZING.dword_mask(), 1;
        nic_interface_supported: initial_seg::NIC_INTERFACE_SUPPORTED.dword_mask(), 3;
        embedded_cpu: initial_seg::EMBEDDED_CPU.dword_mask(), 1;
    }

    /// The word of a [`CmdLayout`] that changes hands last.
    pub struct CmdOwnerWord(u32) at cmd_queue_entry::OWNERSHIP.dword_offset() => {
        ownership: cmd_queue_entry::OWNERSHIP.dword_mask(), 1;
        status: cmd_queue_entry::STATUS.dword_mask(), 7;
    }

    /// What [`UAR_EQ_ARM`] and [`UAR_EQ_UPDATE`] take.
    pub struct EqDoorbell(u32) at UAR_EQ_ARM => {
        eqn: EQ_DOORBELL_NUMBER.dword_mask(), 8;
        cons_index: EQ_DOORBELL_INDEX.dword_mask(), 24 [counter];
    }

    /// The first word of [`UAR_CQ_ARM`].
    pub struct CqArmWord(u32) at UAR_CQ_ARM => {
        solicited: CQ_DOORBELL_SOLICITED.dword_mask(), 1;
        cons_index: CQ_DOORBELL_INDEX.dword_mask(), 24 [counter];
    }

    /// The second word of [`UAR_CQ_ARM`].
    pub struct CqNumberWord(u32) at UAR_CQ_ARM + CQ_DOORBELL_NUMBER.dword_offset() => {
        cqn: CQ_DOORBELL_NUMBER.dword_mask(), 24;
    }
}
