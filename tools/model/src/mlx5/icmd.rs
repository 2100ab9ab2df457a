//! The commands that come through the gateway. They need neither DMA nor the command queue.

use hw_defs::Structure;
use hw_defs::gateway::{
    CLASS_REGISTER_ACCESS, ICMD_ACCESS_REG, ICMD_CAP_ALL_REGISTERS, ICMD_MAILBOX,
    ICMD_MAILBOX_SIZE, ICMD_QUERY_CAP, IcmdControl, IcmdStatus, METHOD_QUERY, METHOD_WRITE,
    OPERATION_DWORDS, RegisterStatus, RegisterTlvs, TLV_OPERATION, TLV_REGISTER,
};
use hw_defs::mlx5::{RegisterMethod, Status};
use zerocopy::IntoBytes;

use super::access_reg::{NO_REGISTER, RegisterAccess};
use super::copy_what_fits;
use super::function::Function;
use super::refusal::Stop;
use crate::ViolationKind;
use crate::hardware::Hardware;

const MAILBOX_BYTES: u16 = 0x340;
const DWORD: usize = size_of::<u32>();

pub(super) struct Icmd {
    control: IcmdControl,
    mailbox: [u8; MAILBOX_BYTES as usize],
}

impl Default for Icmd {
    fn default() -> Self {
        Self { control: IcmdControl::default(), mailbox: [0; _] }
    }
}

impl Icmd {
    pub fn read(&mut self, at: u32) -> u32 {
        match at {
            0 => self.control.into(),
            ICMD_MAILBOX_SIZE => MAILBOX_BYTES.into(),
            _ => self.dword(at).map_or(0, |bytes| u32::from_be_bytes(*bytes)),
        }
    }

    pub fn write(&mut self, hw: &mut Hardware, function: &Function, at: u32, value: u32) {
        if self.control.busy() {
            return hw
                .violation(ViolationKind::RegisterAccess, "ICMD was written to while it was busy");
        }
        if let Some(bytes) = self.dword(at) {
            *bytes = value.to_be_bytes();
        } else if at == 0 {
            self.control = value.into();
        }
        // Firmware that has stopped leaves it busy.
        if self.control.busy() && !function.health.is_halted(hw) {
            let status = self.run(function);
            self.control = self.control.with_busy(false).with_status(status);
        }
    }

    fn dword(&mut self, at: u32) -> Option<&mut [u8; DWORD]> {
        let index = at.checked_sub(ICMD_MAILBOX)? as usize / DWORD;
        self.mailbox.as_chunks_mut().0.get_mut(index)
    }

    fn run(&mut self, function: &Function) -> IcmdStatus {
        match self.control.opcode() {
            _ if self.control.mailbox_by_dma() => return IcmdStatus::BAD_PARAMETER,
            ICMD_QUERY_CAP => {
                self.mailbox.fill(0);
                copy_what_fits(&mut self.mailbox, &ICMD_CAP_ALL_REGISTERS.to_be_bytes());
            }
            ICMD_ACCESS_REG => {
                let (header, data) = self.mailbox.split_at_mut(size_of::<RegisterTlvs>());
                let asked = RegisterTlvs::copied_from(header);
                let answered =
                    asked.with_response(true).with_status(access(function, &asked, data));
                copy_what_fits(header, answered.expect("a status has 7 bits").as_bytes());
            }
            _ => return IcmdStatus::BAD_OPCODE,
        }
        IcmdStatus::OK
    }
}

fn access(function: &Function, asked: &RegisterTlvs, data: &mut [u8]) -> RegisterStatus {
    let kinds = (asked.operation_type(), asked.operation_dwords(), asked.register_type());
    let bytes = usize::from(asked.register_dwords()).saturating_sub(1) * DWORD;
    let (method, reply) = match (asked.method(), data.get_mut(..bytes)) {
        _ if kinds != (TLV_OPERATION, OPERATION_DWORDS.into(), TLV_REGISTER) => {
            return RegisterStatus::UNKNOWN_TLV;
        }
        _ if asked.class() != CLASS_REGISTER_ACCESS => return RegisterStatus::BAD_CLASS,
        (_, None) => return RegisterStatus::BAD_PARAMETER,
        (METHOD_QUERY, Some(reply)) => (RegisterMethod::READ, reply),
        (METHOD_WRITE, Some(reply)) => (RegisterMethod::WRITE, reply),
        _ => return RegisterStatus::BAD_METHOD,
    };
    let request = reply.to_vec();
    match function
        .register(asked.register_id(), RegisterAccess { method, request: &request, reply })
    {
        Ok(()) => RegisterStatus::OK,
        Err(Stop::Refused(refusal)) if refusal.reason == NO_REGISTER => RegisterStatus::NO_REGISTER,
        Err(Stop::Refused(refusal)) if refusal.status == Status::BAD_PARAM_ERR => {
            RegisterStatus::BAD_PARAMETER
        }
        Err(_) => RegisterStatus::TOO_SHORT,
    }
}
