//! Which commands firmware knows, and when it takes them.

use hw_defs::mlx5::{CMD_INLINE_BYTES, MANAGE_PAGES_TAKE, Opcode, Status, cmd_hca_cap, cmd_in};

use super::function::{Function, Phase};
use super::queue_pairs::State;
use super::refusal::{Outcome, Refusal, Stop, order, refuse};
use crate::hardware::Hardware;

const UNKNOWN: Stop = refuse(Status::BAD_OP_ERR, "firmware has no such command");

impl Function {
    pub fn execute(&mut self, hw: &mut Hardware, input: &[u8], output: &mut [u8]) -> Outcome {
        let opcode = Opcode(cmd_in::OPCODE.get(input) as u16);
        check_lengths(opcode, input, output)?;
        if opcode == Opcode::ENABLE_HCA {
            return self.enable_hca(input);
        }
        order(self.phase >= Phase::Enabled, "it came before ENABLE_HCA")?;
        self.pages.wake(hw);
        match opcode {
            Opcode::NOP => Ok(()),
            Opcode::DISABLE_HCA => self.disable_hca(input),
            Opcode::QUERY_ISSI => self.query_issi(output),
            Opcode::SET_ISSI => self.set_issi(input),
            Opcode::QUERY_PAGES => self.query_pages(input, output),
            Opcode::MANAGE_PAGES => self.manage_pages(hw, input, output),
            Opcode::QUERY_HCA_CAP => self.capabilities.query(input, output),
            Opcode::SET_HCA_CAP => self.set_hca_cap(input),
            Opcode::QUERY_ADAPTER => self.query_adapter(output),
            Opcode::ACCESS_REG => self.access_reg(input, output),
            Opcode::INIT_HCA => self.init_hca(hw),
            _ => self.execute_running(hw, opcode, input, output),
        }
    }

    fn execute_running(
        &mut self,
        hw: &mut Hardware,
        opcode: Opcode,
        input: &[u8],
        output: &mut [u8],
    ) -> Outcome {
        order(self.phase == Phase::Running, "it came before INIT_HCA or after TEARDOWN_HCA")?;
        match opcode {
            Opcode::TEARDOWN_HCA => self.teardown_hca(input),
            Opcode::SET_DRIVER_VERSION if self.capabilities.has(cmd_hca_cap::DRIVER_VERSION) => {
                Ok(())
            }
            Opcode::QUERY_NIC_VPORT_CONTEXT => self.query_vport(input, output),
            Opcode::MODIFY_NIC_VPORT_CONTEXT => self.modify_vport(input),
            Opcode::ALLOC_UAR => self.alloc_uar(output),
            Opcode::DEALLOC_UAR => self.dealloc_uar(input),
            Opcode::ALLOC_PD => self.alloc_pd(output),
            Opcode::DEALLOC_PD => self.dealloc_pd(input),
            Opcode::CREATE_EQ => self.create_eq(hw, input, output),
            Opcode::QUERY_EQ => self.events.query(input, output),
            Opcode::DESTROY_EQ => self.destroy_eq(input),
            Opcode::CREATE_MKEY => self.create_mkey(hw, input, output),
            Opcode::QUERY_MKEY => self.query_mkey(hw, input, output),
            Opcode::DESTROY_MKEY => self.destroy_mkey(hw, input),
            Opcode::QUERY_SPECIAL_CONTEXTS => self.query_special_contexts(output),
            Opcode::CREATE_CQ => self.create_cq(hw, input, output),
            Opcode::QUERY_CQ => self.query_cq(input, output),
            Opcode::DESTROY_CQ => self.destroy_cq(input),
            Opcode::CREATE_QP => self.create_qp(input, output),
            Opcode::RST2INIT_QP => self.reset_to_init(input),
            Opcode::INIT2RTR_QP => self.init_to_ready_to_receive(input),
            Opcode::RTR2RTS_QP => self.ready_to_send(input),
            Opcode::TO_ERR_QP => self.stop_qp(input, State::Error),
            Opcode::TO_RST_QP => self.stop_qp(input, State::Reset),
            Opcode::DESTROY_QP => self.destroy_qp(input),
            _ => Err(UNKNOWN),
        }
    }

    /// The refusal that a fault has ordered for a command.
    pub fn doom(&mut self, input: &[u8], status: u8, syndrome: u32) -> Stop {
        // Commands that wait for the pages which this one brings would wait for ever.
        if cmd_in::OPCODE.get(input) == u64::from(Opcode::MANAGE_PAGES.0)
            && cmd_in::OP_MOD.get(input) != MANAGE_PAGES_TAKE
        {
            self.pages.deny();
        }
        let refusal = Refusal::new(Status(status), "a fault says so");
        Stop::Refused(Refusal { known_syndrome: Some(syndrome), ..refusal })
    }
}

/// An output that has room for its first 16 bytes is cut to fit.
fn check_lengths(opcode: Opcode, input: &[u8], output: &[u8]) -> Outcome {
    let (input_layout, output_layout) = opcode.layouts().ok_or(UNKNOWN)?;
    // rdma-core sends INIT_HCA without the part that later firmware added.
    let shortest = if opcode == Opcode::INIT_HCA { CMD_INLINE_BYTES } else { input_layout.bytes };
    if input.len() < shortest {
        return Err(refuse(Status::BAD_INP_LEN_ERR, "the input is too short"));
    }
    if output.len() < output_layout.bytes.min(CMD_INLINE_BYTES) {
        return Err(refuse(Status::BAD_OUTP_LEN_ERR, "the output is too short"));
    }
    Ok(())
}
