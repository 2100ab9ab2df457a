//! The registers at the start of BAR 0.

use std::time::Duration;

use hw_defs::mlx5::{
    CMD_INTERFACE_REV, CmdifRevFwSub, CmdqAddrLSz, DefaultTimeout, FW_RESET_SUPPORTED_OFFSET,
    FwRev, Initializing, MAX_COMMANDS, NIC_INTERFACE_DISABLED, NIC_INTERFACE_FULL_DRIVER,
    PAGE_SHIFT, cmd_hca_cap, cmd_layout, init_seg,
};
use hw_defs::{Field, Overflow};
use zerocopy::IntoBytes;

use super::function::Function;
use crate::hardware::Hardware;
use crate::integer::{lower_32_bits, upper_32_bits};

/// How long firmware initializes after a reset, and again once it is given its queue.
const STARTUP: Duration = Duration::from_micros(500);
/// Linux's own defaults, which a card that has timeouts repeats.
const INIT_TIMEOUT_SECONDS: u32 = 2;
const COMMAND_TIMEOUT_SECONDS: u32 = 60;

pub(super) struct InitSegment {
    /// Takes effect when the low half is written.
    pub address_high: u32,
    queue: Option<u64>,
    nic_state: u32,
    booted_at: Duration,
    ready_at: Duration,
}

impl InitSegment {
    pub fn new(now: Duration) -> Self {
        let nic_state = NIC_INTERFACE_FULL_DRIVER;
        let booted_at = now + STARTUP;
        Self { address_high: 0, queue: None, nic_state, booted_at, ready_at: booted_at }
    }

    /// Takes the low half of the queue's address, and returns the state that it asks for.
    pub fn write_queue_address(&mut self, hw: &Hardware, value: CmdqAddrLSz) -> u32 {
        let wanted = u32::from(value.nic_state());
        if wanted == NIC_INTERFACE_FULL_DRIVER {
            let low = value.cmdq_phy_addr_31_12() << PAGE_SHIFT;
            self.queue = Some(u64::from(self.address_high) << 32 | u64::from(low));
            self.nic_state = NIC_INTERFACE_FULL_DRIVER;
            self.ready_at = hw.now() + STARTUP;
        } else {
            self.queue = None;
            self.nic_state = NIC_INTERFACE_DISABLED;
        }
        wanted
    }

    /// The address of the command queue, or why firmware takes no commands. Linux waits for it a
    /// second time, once it has given the queue, but iPXE rings at once.
    pub fn ready_queue(&self, hw: &Hardware) -> Result<u64, &'static str> {
        if hw.faults.init_stuck || hw.now() < self.booted_at {
            return Err("while firmware was initializing");
        }
        self.queue.ok_or("before the queue's address was set")
    }

    fn is_initializing(&self, hw: &Hardware) -> bool {
        hw.faults.init_stuck || hw.now() < self.ready_at
    }

    pub fn read(&self, hw: &Hardware, function: &Function, offset: u64) -> Result<u32, Overflow> {
        let Ok(offset) = usize::try_from(offset) else { return Ok(0) };
        let is = |register: Field| offset == register.dword_offset();
        let version = function.profile.firmware;
        let has_timeouts = function.capabilities.has(cmd_hca_cap::DTOR);
        let health = init_seg::HEALTH.range();
        Ok(if is(init_seg::FW_REV) {
            FwRev::default().with_major(version.major).with_minor(version.minor).into()
        } else if is(init_seg::CMDIF_REV_FW_SUB) {
            CmdifRevFwSub::default()
                .with_cmd_interface_rev(Overflow::fit("cmd_interface_rev", CMD_INTERFACE_REV)?)
                .with_subminor(version.sub)
                .into()
        } else if is(init_seg::CMDQ_ADDR_H) {
            self.address_high
        } else if is(init_seg::CMDQ_ADDR_L_SZ) {
            CmdqAddrLSz::from(self.queue.map_or(0, lower_32_bits))
                .with_nic_state(self.nic_state)?
                .with_log_cmdq_size(MAX_COMMANDS.ilog2())?
                .with_log_cmdq_stride(cmd_layout::BYTES.ilog2())?
                .into()
        } else if is(init_seg::INITIALIZING) {
            let is_initializing = self.is_initializing(hw);
            let takes_reset = function.profile.is_physical && !is_initializing;
            u32::from(Initializing::default().with_initializing(is_initializing))
                | u32::from(takes_reset) << FW_RESET_SUPPORTED_OFFSET
        } else if health.contains(&offset) {
            let buffer = function.health.shown(hw, &function.profile);
            u32::from_be_bytes(buffer.as_bytes().as_chunks().0[(offset - health.start) / 4])
        } else if is(init_seg::HEALTH_COUNTER) {
            function.health.counter(hw)
        } else if is(init_seg::CMD_Q_INIT_TO) && has_timeouts {
            u32::from_be_bytes(zerocopy::transmute!(timeout(INIT_TIMEOUT_SECONDS)?))
        } else if is(init_seg::CMD_EXEC_TO) && has_timeouts {
            u32::from_be_bytes(zerocopy::transmute!(timeout(COMMAND_TIMEOUT_SECONDS)?))
        } else if is(init_seg::INTERNAL_TIMER_H) {
            upper_32_bits(clock_cycles(hw, function))
        } else if is(init_seg::INTERNAL_TIMER_L) {
            lower_32_bits(clock_cycles(hw, function))
        } else {
            0
        })
    }
}

/// The internal timer, which wraps at 64 bits.
fn clock_cycles(hw: &Hardware, function: &Function) -> u64 {
    let kilohertz = function.capabilities.get(cmd_hca_cap::DEVICE_FREQUENCY_KHZ);
    let cycles = hw.now().as_micros() * u128::from(kilohertz) / 1000;
    (cycles & 0xffff_ffff_ffff_ffff) as u64
}

/// A timeout as firmware gives it.
pub(super) fn timeout(seconds: u32) -> Result<DefaultTimeout, Overflow> {
    const IN_SECONDS: u8 = 1;
    DefaultTimeout::new().with_to_multiplier(IN_SECONDS)?.with_to_value(seconds)
}
