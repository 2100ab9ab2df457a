//! Writes to the UAR pages of BAR 0.

use hw_defs::Word;
use hw_defs::mlx5::{
    CqNumberWord, EqDoorbell, PAGE_BYTES, UAR_CQ_ARM, UAR_EQ_ARM, UAR_EQ_UPDATE, UAR_SEND_DOORBELL,
    WqeCtrlSeg, cmd_hca_cap, wqe_ctrl_seg,
};

use super::function::Function;
use crate::ViolationKind;
use crate::hardware::Hardware;
use crate::integer::saturating_usize;

const UAR_CQ_ARM_NUMBER: usize = CqNumberWord::OFFSET as usize;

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
        let uar = u32::try_from(offset >> shift).ok().and_then(|uar| self.existing_uar(uar).ok());
        let uar = uar.ok_or("is in no allocated UAR")?;
        match saturating_usize(offset % (1 << shift)) {
            place @ (UAR_EQ_ARM | UAR_EQ_UPDATE) => {
                self.events.ring(hw, uar, EqDoorbell::from(value), place == UAR_EQ_ARM)
            }
            UAR_CQ_ARM => {
                self.cq_arm_request = value.into();
                Ok(())
            }
            UAR_CQ_ARM_NUMBER => self.arm_cq(hw, uar, CqNumberWord::from(value).cqn()),
            place @ UAR_SEND_DOORBELL..PAGE_BYTES => {
                // A register has two halves, used in turn. Each takes the start of a work request,
                // of which the card needs only the queue pair: the rest it reads from the queue.
                let half = (self.capabilities.power(cmd_hca_cap::LOG_BF_REG_SIZE) / 2).max(8);
                if (place - UAR_SEND_DOORBELL) as u64 % half
                    != wqe_ctrl_seg::QPN_DS.dword_offset() as u64
                {
                    return Ok(());
                }
                self.ring_send_queue(uar, WqeCtrlSeg::new().with_qpn_ds(value).qpn())
            }
            _ => Err("is at no doorbell"),
        }
    }
}
