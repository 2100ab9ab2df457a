//! What a user's command may leave behind.

use hw_defs::Structure;
use hw_defs::adapters::Family;
use hw_defs::mlx5::{AccessRegisterIn, MpcntReg, MtmpReg, Register, RegisterMethod, SetHcaCapIn};

use super::Impact;
use crate::message::RawCommand;
use crate::observation::Command;

/// The mlx5 objects that belong to one function, as commands name them.
const MLX5_OBJECTS: [&str; 20] = [
    "PD",
    "UAR",
    "MKEY",
    "EQ",
    "CQ",
    "QP",
    "PSV",
    "SRQ",
    "XRC_SRQ",
    "XRQ",
    "XRCD",
    "DCT",
    "Q_COUNTER",
    "TRANSPORT_DOMAIN",
    "TIR",
    "TIS",
    "SQ",
    "RQ",
    "RQT",
    "RMP",
];
const MLX5_VERBS: [&str; 5] = ["CREATE", "DESTROY", "MODIFY", "ALLOC", "DEALLOC"];

/// In rising order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Effect {
    None,
    /// It makes, changes or destroys what this function's next reset wipes.
    UntilReset,
    /// Nothing says that it leaves flash, the port and other functions alone.
    MayPersist,
}

impl Effect {
    pub(crate) fn of(family: Family, raw: &RawCommand) -> Self {
        let command = Command { family, opcode: raw.opcode };
        match (family, command.name()) {
            _ if command.only_reads() => Self::None,
            (_, None) => Self::MayPersist,
            (_, Some(name)) if is_qp_transition(name) => Self::UntilReset,
            (Family::Mlx5, Some(name)) => Self::on_mlx5(name, raw),
            (Family::Mthca | Family::Mlx4, Some(name)) => Self::on_hcr(name),
        }
    }

    fn on_mlx5(name: &str, raw: &RawCommand) -> Self {
        let register = AccessRegisterIn::copied_from(&raw.input).register_id();
        match (name, name.split_once('_')) {
            // Nothing says that a read of the flash update registers leaves an update alone.
            ("ACCESS_REG", _)
                if RegisterMethod(raw.modifier) == RegisterMethod::READ
                    && register.name().is_some()
                    && ![Register::MCC, Register::MCDA].contains(&register)
                    && !clears_counters(register, &raw.input) =>
            {
                Self::None
            }
            ("SET_HCA_CAP", _) if !SetHcaCapIn::copied_from(&raw.input).other_function() => {
                Self::UntilReset
            }
            (_, Some((verb, object)))
                if MLX5_VERBS.contains(&verb) && MLX5_OBJECTS.contains(&object) =>
            {
                Self::UntilReset
            }
            _ => Self::MayPersist,
        }
    }

    fn on_hcr(name: &str) -> Self {
        match name {
            "READ_MTT" | "READ_MGM" | "READ_MCG" | "MGID_HASH" | "SYNC_TPT" | "HW_HEALTH_CHECK" => {
                Self::None
            }
            "WRITE_MTT" | "MAP_EQ" | "MODIFY_CQ" | "RESIZE_CQ" | "ARM_SRQ" => Self::UntilReset,
            _ if name.starts_with("SW2HW_") || name.starts_with("HW2SW_") => Self::UntilReset,
            _ => Self::MayPersist,
        }
    }

    pub(crate) fn impact(self) -> Impact {
        if self == Self::MayPersist { Impact::WholeCard } else { Impact::Contained }
    }

    /// Says why, if the command needs a consent that it lacks.
    pub(crate) fn allow(self, command: Command, is_forced: bool) -> Result<(), String> {
        if self == Self::MayPersist && !is_forced {
            return Err(format!(
                "{command}, as given, is not known to leave nothing persistent: it might change \
                 flash, the port or other functions; add --force to send it"
            ));
        }
        Ok(())
    }
}

/// Some registers do that in a read too. PPCNT has its bit where MPCNT has.
fn clears_counters(register: Register, input: &[u8]) -> bool {
    let data = input.get(size_of::<AccessRegisterIn>()..).unwrap_or_default();
    match register {
        Register::MPCNT | Register::PPCNT => MpcntReg::copied_from(data).clr(),
        Register::MTMP => MtmpReg::copied_from(data).mtr(),
        _ => false,
    }
}

/// Such as RST2INIT_QP, ERR2RST_QPEE or TO_ERR_QP.
fn is_qp_transition(name: &str) -> bool {
    let states = name.strip_suffix("_QP").or_else(|| name.strip_suffix("_QPEE"));
    states.is_some_and(|states| states.contains('2') || states.starts_with("TO_"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_a_reset_wipes_goes_without_consent() {
        use Effect::{MayPersist, None, UntilReset};
        use Family::{Mlx4, Mlx5, Mthca};
        for (family, name, fields, effect) in [
            (Mlx5, "QUERY_MKEY", &[][..], None),
            (Mlx5, "ACCESS_REG", &[("register_id", 0x907f)], None),
            (Mlx5, "ACCESS_REG", &[("register_id", 0x907f), ("op_mod", 0)], MayPersist),
            (Mlx5, "ACCESS_REG", &[("register_id", 0x9062)], MayPersist),
            (Mlx5, "ACCESS_REG", &[("register_id", 0x9051), ("clr", 1)], MayPersist),
            (Mlx5, "CREATE_EQ", &[], UntilReset),
            (Mlx5, "CREATE_RMP", &[], UntilReset),
            (Mlx5, "INIT2RTR_QP", &[], UntilReset),
            (Mlx5, "SET_HCA_CAP", &[], UntilReset),
            (Mlx5, "SET_HCA_CAP", &[("other_function", 1)], MayPersist),
            (Mlx5, "MODIFY_NIC_VPORT_CONTEXT", &[], MayPersist),
            (Mlx5, "FPGA_CREATE_QP", &[], MayPersist),
            (Mlx5, "0xfff", &[], MayPersist),
            (Mthca, "SW2HW_MPT", &[], UntilReset),
            (Mthca, "CONF_SPECIAL_QP", &[], MayPersist),
            (Mlx4, "SET_PORT", &[], MayPersist),
            (Mlx4, "UNMAP_FA", &[], MayPersist),
        ] {
            let raw = RawCommand::by_name(family, name, fields).unwrap();
            assert_eq!(Effect::of(family, &raw), effect, "{name} {fields:?}");
        }
    }
}
