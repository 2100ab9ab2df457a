//! The registers behind ACCESS_REG.

use hw_defs::mlx5::{
    AccessRegisterIn, AccessRegisterOut, DtorReg, HostEndiannessReg, MCQI_INFO_VERSION,
    MCQS_BOOT_IMAGE, MCQS_STATE_IDLE, MCQS_STATE_PENDING_RESET, McamAccessReg, McamReg, McqiReg,
    McqiReply, McqiVersion, McqsReg, NodeDescReg, Register, RegisterData, RegisterMethod, Status,
    cmd_hca_cap,
};
use hw_defs::{Overflow, Structure};
use zerocopy::IntoBytes;

use super::copy_what_fits;
use super::function::Function;
use super::init_segment::timeout;
use super::refusal::{Outcome, Stop, parameter, refuse, trailing};
use super::section::packed;
use super::status_registers;

pub(super) const NO_REGISTER: &str = "the card has no such register";
/// Flash holds other components too; a driver must search for the firmware image.
const IMAGE_COMPONENT: u16 = 1;
/// `MCQS_IDENTIFIER_MLNX_NVCONFIG` of Linux's `fw.c`.
const SETTINGS_IDENTIFIER: u64 = 5;

/// One ACCESS_REG, without the headers of its input and its output.
pub(super) struct RegisterAccess<'a> {
    pub method: RegisterMethod,
    pub request: &'a [u8],
    pub reply: &'a mut [u8],
}

impl RegisterAccess<'_> {
    /// A register answers in a copy of the request, so its index fields come back as they went.
    fn answer<R: RegisterData>(self, read: impl FnOnce(R) -> Outcome<R::Reply>) -> Outcome {
        let allowed = match self.method {
            RegisterMethod::READ => true,
            RegisterMethod::WRITE => [Register::HOST_ENDIANNESS, Register::PTYS].contains(&R::ID),
            _ => false,
        };
        parameter(allowed, "the register does not allow that access")?;
        let request = R::copied_from(trailing(self.request, size_of::<R>() as u64)?);
        if self.reply.len() < size_of::<R>() {
            return Err(refuse(Status::BAD_OUTP_LEN_ERR, "the register does not fit"));
        }
        copy_what_fits(self.reply, read(request)?.as_bytes());
        Ok(())
    }
}

impl Function {
    pub fn access_reg(
        &self,
        (input, request): (&AccessRegisterIn, &[u8]),
        output: &mut [u8],
    ) -> Outcome {
        let reply = output.get_mut(size_of::<AccessRegisterOut>()..).unwrap_or_default();
        self.register(
            input.register_id(),
            RegisterAccess { method: input.op_mod(), request, reply },
        )
    }

    pub(super) fn register(&self, id: Register, access: RegisterAccess<'_>) -> Outcome {
        self.answer_register(id, access).inspect_err(|stop| {
            if let Stop::Refused(refusal) = stop {
                log::debug!("firmware refuses the register {id}: {}", refusal.reason);
            }
        })
    }

    fn answer_register(&self, id: Register, access: RegisterAccess<'_>) -> Outcome {
        let has_flash = self.capabilities.has(cmd_hca_cap::MCAM_REG);
        match id {
            Register::HOST_ENDIANNESS => access.answer::<HostEndiannessReg>(Ok),
            Register::DTOR if self.capabilities.has(cmd_hca_cap::DTOR) => access.answer(timeouts),
            Register::MCAM if has_flash => access.answer(register_list),
            Register::MCQS if has_flash => access.answer(|asked| self.component_status(asked)),
            Register::MCQI if has_flash => access.answer(|asked| self.component_version(asked)),
            Register::NODE_DESC => {
                access.answer(|_: NodeDescReg| Ok(status_registers::node_desc()))
            }
            _ if !self.profile.is_physical => parameter(false, NO_REGISTER),
            Register::MGIR => access.answer(|asked| self.mgir(asked)),
            Register::PTYS if access.method == RegisterMethod::WRITE => {
                access.answer(|asked| self.set_ptys(asked))
            }
            Register::MPEIN => access.answer(|asked| self.mpein(asked)),
            Register::PTYS => access.answer(|asked| self.ptys(asked)),
            Register::PMTU if self.is_infiniband() => access.answer(status_registers::pmtu),
            Register::PVLC if self.is_infiniband() => access.answer(status_registers::pvlc),
            Register::MTCAP => access.answer(status_registers::mtcap),
            Register::MTMP => access.answer(status_registers::mtmp),
            Register::MPCNT => access.answer(status_registers::mpcnt),
            Register::MCIA => access.answer(status_registers::mcia),
            Register::PMAOS => access.answer(status_registers::pmaos),
            Register::PMLP => access.answer(status_registers::pmlp),
            Register::PAOS => access.answer(status_registers::paos),
            _ => parameter(false, NO_REGISTER),
        }
    }

    fn component_status(&self, asked: McqsReg) -> Outcome<McqsReg> {
        parameter(asked.component_index() <= IMAGE_COMPONENT, "flash has no such component")?;
        let is_image = asked.component_index() == IMAGE_COMPONENT;
        let is_pending = is_image && self.profile.pending_firmware.is_some();
        let identifier = if is_image { MCQS_BOOT_IMAGE } else { SETTINGS_IDENTIFIER };
        let state = if is_pending { MCQS_STATE_PENDING_RESET } else { MCQS_STATE_IDLE };
        Ok(asked
            .with_last_index_flag(is_image)
            .with_identifier(Overflow::fit("identifier", identifier)?)
            .with_component_update_state(state)?)
    }

    fn component_version(&self, asked: McqiReg) -> Outcome<McqiReply> {
        let is_image = asked.component_index() == IMAGE_COMPONENT;
        let is_version = u64::from(asked.info_type()) == MCQI_INFO_VERSION;
        parameter(is_image && is_version, "flash does not have that information")?;
        let version = if asked.read_pending_component() {
            self.profile.pending_firmware
        } else {
            Some(self.profile.firmware)
        };
        let version = version.ok_or(refuse(Status::BAD_PARAM_ERR, "no image is pending"))?;
        let info = McqiVersion::new().with_version(packed(version));
        let wanted = info.as_bytes().get(asked.offset() as usize..).unwrap_or_default();
        let length = wanted.len().min(asked.data_size().into());
        Ok(McqiReply {
            reg: asked.with_info_size(Overflow::fit("info_size", size_of::<McqiVersion>())?),
            version: McqiVersion::copied_from(&wanted[..length]),
        })
    }
}

/// Those of a ConnectX-6 Dx, as the README of github.com/saeedtx/mlx5ctl shows them at 0f64d161.
fn timeouts(_: DtorReg) -> Outcome<DtorReg> {
    Ok(DtorReg::new()
        .with_health_poll(timeout(2)?)
        .with_tear_down(timeout(10)?)
        .with_reclaim_pages(timeout(5)?))
}

fn register_list(asked: McamReg) -> Outcome<McamReg> {
    let is_first_group = asked.access_reg_group() == 0;
    let list = McamAccessReg::new().with_mcqs(is_first_group).with_mcqi(is_first_group);
    Ok(asked.with_access_regs(list))
}
