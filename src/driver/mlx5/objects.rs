//! The objects that one command makes and another destroys.

use hw_defs::mlx5::{
    AllocPdOut, AllocUarOut, CreateCqOut, CreateEqOut, CreateMkeyOut, CreateQpOut, DeallocPdIn,
    DeallocUarIn, DestroyCqIn, DestroyEqIn, DestroyMkeyIn, DestroyQpIn, Opcode,
};
use hw_defs::{Overflow, Structure};

use super::commands::Commands;
use crate::driver::Result;
use crate::observation::Mlx5Object;

impl Mlx5Object {
    /// What a command with this output has made.
    pub(super) fn made_by(opcode: Opcode, output: &[u8]) -> Option<(Self, u32)> {
        Some(match opcode {
            Opcode::ALLOC_UAR => (Self::Uar, AllocUarOut::copied_from(output).uar()),
            Opcode::ALLOC_PD => (Self::Pd, AllocPdOut::copied_from(output).pd()),
            Opcode::CREATE_MKEY => (Self::Mkey, CreateMkeyOut::copied_from(output).mkey_index()),
            Opcode::CREATE_EQ => (Self::Eq, CreateEqOut::copied_from(output).eq_number().into()),
            Opcode::CREATE_CQ => (Self::Cq, CreateCqOut::copied_from(output).cqn()),
            Opcode::CREATE_QP => (Self::Qp, CreateQpOut::copied_from(output).qpn()),
            _ => return None,
        })
    }

    /// What a command with this input has destroyed.
    pub(super) fn destroyed_by(opcode: Opcode, input: &[u8]) -> Option<(Self, u32)> {
        Some(match opcode {
            Opcode::DEALLOC_UAR => (Self::Uar, DeallocUarIn::copied_from(input).uar()),
            Opcode::DEALLOC_PD => (Self::Pd, DeallocPdIn::copied_from(input).pd()),
            Opcode::DESTROY_MKEY => (Self::Mkey, DestroyMkeyIn::copied_from(input).mkey_index()),
            Opcode::DESTROY_EQ => (Self::Eq, DestroyEqIn::copied_from(input).eq_number().into()),
            Opcode::DESTROY_CQ => (Self::Cq, DestroyCqIn::copied_from(input).cqn()),
            Opcode::DESTROY_QP => (Self::Qp, DestroyQpIn::copied_from(input).qpn()),
            _ => return None,
        })
    }

    pub(super) fn destroy(self, commands: &mut impl Commands, number: u32) -> Result<()> {
        match self {
            Self::Uar => commands.exec(&DeallocUarIn::new().with_uar(number)?).map(drop),
            Self::Pd => commands.exec(&DeallocPdIn::new().with_pd(number)?).map(drop),
            Self::Mkey => commands.exec(&DestroyMkeyIn::new().with_mkey_index(number)?).map(drop),
            Self::Eq => {
                let eqn = Overflow::fit("eq_number", number)?;
                commands.exec(&DestroyEqIn::new().with_eq_number(eqn)).map(drop)
            }
            Self::Cq => commands.exec(&DestroyCqIn::new().with_cqn(number)?).map(drop),
            Self::Qp => commands.exec(&DestroyQpIn::new().with_qpn(number)?).map(drop),
        }
    }

    /// The step of teardown that destroys the driver's own.
    pub(super) fn step(self) -> &'static str {
        match self {
            Self::Uar => "dealloc-uar",
            Self::Pd => "dealloc-pd",
            Self::Mkey => "destroy-mkey",
            Self::Eq => "destroy-cq-eq",
            Self::Cq => "destroy-cq",
            Self::Qp => "destroy-qp",
        }
    }
}
