//! Writes to the UAR pages of BAR 0.

use hw_defs::mlx5::{
    CQ_DOORBELL_NUMBER, EQ_DOORBELL_INDEX, EQ_DOORBELL_NUMBER, PAGE_BYTES, UAR_CQ_ARM, UAR_EQ_ARM,
    UAR_EQ_UPDATE, UAR_SEND_DOORBELL, WQE_QPN, cmd_hca_cap,
};

use super::function::Function;
use crate::ViolationKind;
use crate::hardware::Hardware;

const UAR_CQ_ARM_NUMBER: usize = UAR_CQ_ARM + CQ_DOORBELL_NUMBER.dword_offset();

impl Function {
    pub fn write_doorbell(&mut self, hw: &mut Hardware, offset: u64, value: u32) {
        if self.health.is_halted(hw) {
            return;
        }
        if let Err(fault) = self.ring(hw, offset, value)
            && !self.was_misled
        {
            hw.violation(
                ViolationKind::RegisterAccess,
                format_args!("the write of {value:#x} to {offset:#x} of BAR 0 {fault}"),
            );
        }
    }

    fn ring(&mut self, hw: &mut Hardware, offset: u64, value: u32) -> Result<(), &'static str> {
        let shift = self.uar_stride_shift();
        let uar = self.existing_uar(offset >> shift).map_err(|_| "is in no allocated UAR")?;
        match (offset % (1 << shift)) as usize {
            place @ (UAR_EQ_ARM | UAR_EQ_UPDATE) => {
                let number = EQ_DOORBELL_NUMBER.of_dword(value).into();
                let consumed = EQ_DOORBELL_INDEX.of_dword(value).into();
                self.events.ring(hw, uar, number, consumed, place == UAR_EQ_ARM)
            }
            UAR_CQ_ARM => {
                self.cq_arm_request = value;
                Ok(())
            }
            UAR_CQ_ARM_NUMBER => self.arm_cq(hw, uar, CQ_DOORBELL_NUMBER.of_dword(value).into()),
            place @ UAR_SEND_DOORBELL..PAGE_BYTES => {
                // A register has two halves, used in turn. Each takes the start of a work request,
                // of which the card needs only the queue pair: the rest it reads from the queue.
                let half = (self.capabilities.power(cmd_hca_cap::LOG_BF_REG_SIZE) / 2).max(8);
                if (place - UAR_SEND_DOORBELL) as u64 % half != WQE_QPN.dword_offset() as u64 {
                    return Ok(());
                }
                self.ring_send_queue(uar, WQE_QPN.of_dword(value).into())
            }
            _ => Err("is at no doorbell"),
        }
    }
}
