//! The firmware of ConnectX-4 and later, written from what Linux's `mlx5_core` and `mlx5_ib` and
//! rdma-core's VFIO provider ask of a card.

mod access_reg;
mod capabilities;
mod command_queue;
mod commands;
mod completions;
mod doorbells;
mod events;
mod function;
mod gateway;
mod health;
mod icmd;
mod init_segment;
mod key_table;
mod keys;
mod lifecycle;
mod objects;
mod pages;
mod queue_buffer;
mod queue_pairs;
mod rdma;
mod refusal;
mod section;
mod shared_receive;
mod slab;
mod status_registers;
mod table;
#[cfg(test)]
mod tests;
mod transport;
mod umr;
mod vport;
mod work;

use std::ops::Range;
use std::time::Duration;

use hw_defs::mlx5::{
    CMD_INLINE_BYTES, NIC_INTERFACE_DISABLED, NIC_INTERFACE_FULL_DRIVER, NIC_INTERFACE_SW_RESET,
    init_seg,
};

use crate::card::Flaw;
use crate::firmware::Firmware;
use crate::hardware::Hardware;
use crate::{Card, ViolationKind};
use command_queue::CommandQueue;
use function::Function;
use gateway::Gateway;
use init_segment::InitSegment;
use section::Profile;
pub use section::Section;

/// The firmware of `card`, as it is at power-on.
pub(crate) fn power_on(card: &Card, section: &Section) -> Result<Box<dyn Firmware>, Flaw> {
    let profile = Profile::new(card, section)?;
    Ok(Box::new(Mlx5 {
        segment: InitSegment::new(Duration::ZERO),
        queue: CommandQueue::new(&card.timing),
        function: Function::new(profile),
        gateway: Gateway::default(),
    }))
}

struct Mlx5 {
    segment: InitSegment,
    queue: CommandQueue,
    function: Function,
    gateway: Gateway,
}

impl Mlx5 {
    /// Forgets every command, object and page.
    fn restart(&mut self) {
        self.queue.clear();
        self.gateway.restart();
        self.function = Function::new(self.function.profile.clone());
    }

    /// The word that ends the queue's address also says who drives the function.
    fn write_queue_address(&mut self, hw: &mut Hardware, value: u32) {
        match self.segment.write_queue_address(hw, value.into()) {
            NIC_INTERFACE_FULL_DRIVER => self.queue.clear(),
            NIC_INTERFACE_DISABLED | NIC_INTERFACE_SW_RESET => {
                log::trace!("model: reset by the driver");
                self.restart();
            }
            _ => hw.violation(
                ViolationKind::RegisterAccess,
                format_args!("the command queue's address ends in {value:#x}, not on a page"),
            ),
        }
    }

    fn ring_commands(&mut self, hw: &mut Hardware, slots: u32) {
        if self.function.health.is_halted(hw) {
            return;
        }
        match self.segment.ready_queue(hw) {
            Ok(address) => self.queue.ring(hw, &mut self.function, address, slots),
            Err(why) => hw.violation(
                ViolationKind::CommandOrder,
                format_args!("the command doorbell was rung {why}"),
            ),
        }
    }
}

impl Firmware for Mlx5 {
    fn read(&mut self, hw: &mut Hardware, _bar: u8, offset: u64) -> u32 {
        let value = self.segment.read(hw, &self.function, offset);
        value.expect("firmware's own constants fit their fields")
    }

    fn write(&mut self, hw: &mut Hardware, _bar: u8, offset: u64, value: u32) {
        const ADDRESS_HIGH: u64 = init_seg::CMDQ_ADDR_H.dword_offset() as u64;
        const ADDRESS_LOW: u64 = init_seg::CMDQ_ADDR_L_SZ.dword_offset() as u64;
        const DOORBELL: u64 = init_seg::CMD_DBELL.dword_offset() as u64;
        match offset {
            DOORBELL => self.ring_commands(hw, value),
            ADDRESS_HIGH => self.segment.address_high = value,
            ADDRESS_LOW => self.write_queue_address(hw, value),
            _ => self.function.write_doorbell(hw, offset, value),
        }
    }

    fn read_vendor(&mut self, offset: u16) -> Option<u32> {
        gateway::DWORDS.contains(&offset).then(|| self.gateway.read(offset))
    }

    fn write_vendor(&mut self, hw: &mut Hardware, offset: u16, value: u32) {
        if gateway::DWORDS.contains(&offset) {
            self.gateway.write(hw, (&self.segment, &self.function), offset, value);
        }
    }

    fn run(&mut self, hw: &mut Hardware) -> Option<Duration> {
        if self.function.health.is_halted(hw) {
            return None;
        }
        self.function.run_send_queues(hw);
        self.queue.run(hw, &mut self.function)
    }

    fn abort(&mut self) {
        self.queue.clear();
        self.function.rung_queue_pairs.clear();
    }

    fn reset(&mut self, hw: &mut Hardware) {
        self.segment = InitSegment::new(hw.now());
        self.restart();
    }

    fn owner_of(&self, iovas: Range<u64>) -> Option<&'static str> {
        self.queue.owner_of(&iovas).or_else(|| self.function.owner_of(&iovas))
    }
}

/// Copies as much of `bytes` as fits into a block of `buffer`.
fn put(block: hw_defs::Field, buffer: &mut [u8], bytes: &[u8]) {
    copy_what_fits(block.bytes_mut(buffer), bytes);
}

/// Copies as much of `bytes` as fits to the start of `target`.
#[inline]
fn copy_what_fits(target: &mut [u8], bytes: &[u8]) {
    // Most replies are just this long, and a copy of a constant length takes no call.
    if let (Ok(target), Some(bytes)) =
        (<&mut [u8; CMD_INLINE_BYTES]>::try_from(&mut *target), bytes.first_chunk())
    {
        *target = *bytes;
        return;
    }
    let length = target.len().min(bytes.len());
    target[..length].copy_from_slice(&bytes[..length]);
}
