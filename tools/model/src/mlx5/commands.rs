//! Which commands firmware knows, and when it takes them.

use hw_defs::Structure;
use hw_defs::mlx5::{
    CMD_INLINE_BYTES, CmdIn, Input, Opcode, PageOperation, Qp2ErrIn, Qp2RstIn, Status, cmd_hca_cap,
};

use super::copy_what_fits;
use super::function::{Function, Phase};
use super::keys::special_contexts;
use super::queue_pairs::QpState;
use super::refusal::{Outcome, Refusal, Stop, order, refuse};
use crate::hardware::Hardware;

const UNKNOWN: Stop = refuse(Status::BAD_OP_ERR, "firmware has no such command");
const SHORT_INPUT: Stop = refuse(Status::BAD_INP_LEN_ERR, "the input is too short");
/// The size of `struct golan_hca_cap` in iPXE, which holds all that a driver can set.
const FIRST_CAPABILITY_BYTES: usize = 0x100;

impl Function {
    pub fn execute(&mut self, hw: &mut Hardware, input: &[u8], output: &mut [u8]) -> Outcome {
        let opcode = CmdIn::copied_from(input).opcode();
        check_lengths(opcode, input, output)?;
        if opcode == Opcode::ENABLE_HCA {
            return self.enable_hca(parse(input)?);
        }
        order(self.phase >= Phase::Enabled, "it came before ENABLE_HCA")?;
        self.pages.wake(hw);
        match opcode {
            Opcode::NOP => Ok(()),
            Opcode::DISABLE_HCA => self.disable_hca(parse(input)?),
            Opcode::QUERY_ISSI => reply(output, self.query_issi()?),
            Opcode::SET_ISSI => self.set_issi(parse(input)?),
            Opcode::QUERY_PAGES => reply(output, self.query_pages(parse(input)?)?),
            Opcode::MANAGE_PAGES => self.manage_pages(hw, split(input)?, output),
            Opcode::QUERY_HCA_CAP => self.capabilities.query(input, output),
            Opcode::SET_HCA_CAP => self.set_hca_cap(input),
            Opcode::QUERY_ADAPTER => reply(output, self.query_adapter()?),
            Opcode::ACCESS_REG => self.access_reg(split(input)?, output),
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
            Opcode::TEARDOWN_HCA => self.teardown_hca(parse(input)?),
            Opcode::SET_DRIVER_VERSION if self.capabilities.has(cmd_hca_cap::DRIVER_VERSION) => {
                Ok(())
            }
            Opcode::QUERY_NIC_VPORT_CONTEXT => reply(output, self.query_vport(parse(input)?)?),
            Opcode::MODIFY_NIC_VPORT_CONTEXT => self.modify_vport(parse(input)?),
            Opcode::ALLOC_UAR => reply(output, self.alloc_uar()?),
            Opcode::DEALLOC_UAR => self.dealloc_uar(parse(input)?),
            Opcode::ALLOC_PD => reply(output, self.alloc_pd()?),
            Opcode::DEALLOC_PD => self.dealloc_pd(parse(input)?),
            Opcode::CREATE_EQ => reply(output, self.create_eq(hw, split(input)?)?),
            Opcode::QUERY_EQ => reply(output, self.events.query(parse(input)?)?),
            Opcode::DESTROY_EQ => self.destroy_eq(parse(input)?),
            Opcode::CREATE_MKEY => reply(output, self.create_mkey(hw, split(input)?)?),
            Opcode::QUERY_MKEY => self.query_mkey(hw, parse(input)?, output),
            Opcode::DESTROY_MKEY => self.destroy_mkey(hw, parse(input)?),
            Opcode::QUERY_SPECIAL_CONTEXTS => reply(output, special_contexts()),
            Opcode::CREATE_CQ => reply(output, self.create_cq(hw, split(input)?)?),
            Opcode::QUERY_CQ => reply(output, self.query_cq(parse(input)?)?),
            Opcode::DESTROY_CQ => self.destroy_cq(parse(input)?),
            Opcode::CREATE_QP => reply(output, self.create_qp(split(input)?)?),
            Opcode::RST2INIT_QP => self.reset_to_init(parse(input)?),
            Opcode::INIT2RTR_QP => self.init_to_ready_to_receive(parse(input)?),
            Opcode::RTR2RTS_QP => self.ready_to_send(parse(input)?),
            Opcode::TO_ERR_QP => self.stop_qp(parse::<Qp2ErrIn>(input)?.qpn(), QpState::Error),
            Opcode::TO_RST_QP => self.stop_qp(parse::<Qp2RstIn>(input)?.qpn(), QpState::Reset),
            Opcode::DESTROY_QP => self.destroy_qp(parse(input)?),
            Opcode::ALLOC_XRCD => reply(output, self.alloc_xrcd()?),
            Opcode::DEALLOC_XRCD => self.dealloc_xrcd(parse(input)?),
            Opcode::CREATE_XRC_SRQ => reply(output, self.create_xrc_srq(split(input)?)?),
            Opcode::DESTROY_XRC_SRQ => self.destroy_xrc_srq(parse(input)?),
            Opcode::CREATE_RMP => reply(output, self.create_rmp(split(input)?)?),
            Opcode::DESTROY_RMP => self.destroy_rmp(parse(input)?),
            Opcode::QUERY_HCA_VPORT_CONTEXT => reply(output, self.query_hca_vport(parse(input)?)?),
            Opcode::QUERY_HCA_VPORT_GID => self.query_gid(parse(input)?, output),
            Opcode::QUERY_HCA_VPORT_PKEY => self.query_pkey(parse(input)?, output),
            Opcode::MAD_IFC => reply(output, self.mad_ifc(parse(input)?)?),
            _ => Err(UNKNOWN),
        }
    }

    /// The refusal that a fault has ordered for a command.
    pub fn doom(&mut self, input: &[u8], status: u8, syndrome: u32) -> Stop {
        // Commands that wait for the pages which this one brings would wait for ever.
        let header = CmdIn::copied_from(input);
        if header.opcode() == Opcode::MANAGE_PAGES && header.op_mod() != PageOperation::TAKE.0 {
            self.pages.deny();
        }
        let refusal = Refusal::new(Status(status), "a fault says so");
        Stop::Refused(Refusal { known_syndrome: Some(syndrome), ..refusal })
    }
}

/// The fixed part of an input, in place, and what follows it.
#[inline]
fn split<I: Input + Structure>(input: &[u8]) -> Outcome<(&I, &[u8])> {
    debug_assert_eq!(CmdIn::copied_from(input).opcode(), I::OPCODE);
    I::ref_from_prefix(input).map_err(|_| SHORT_INPUT)
}

#[inline]
fn parse<I: Input + Structure>(input: &[u8]) -> Outcome<&I> {
    split(input).map(|(fixed, _)| fixed)
}

#[inline]
fn reply(output: &mut [u8], reply: impl Structure) -> Outcome {
    copy_what_fits(output, reply.as_bytes());
    Ok(())
}

/// An output that has room for its first 16 bytes is cut to fit.
fn check_lengths(opcode: Opcode, input: &[u8], output: &[u8]) -> Outcome {
    let (input_layout, output_layout) = opcode.layouts().ok_or(UNKNOWN)?;
    // rdma-core and iPXE send these without the parts that later firmware added.
    let shortest = match opcode {
        Opcode::INIT_HCA => CMD_INLINE_BYTES,
        Opcode::SET_HCA_CAP => CMD_INLINE_BYTES + FIRST_CAPABILITY_BYTES,
        _ => input_layout.bytes,
    };
    if input.len() < shortest {
        return Err(SHORT_INPUT);
    }
    if output.len() < output_layout.bytes.min(CMD_INLINE_BYTES) {
        return Err(refuse(Status::BAD_OUTP_LEN_ERR, "the output is too short"));
    }
    Ok(())
}
