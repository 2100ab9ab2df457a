//! Where the families plug in.

use hw_defs::adapters::Family;

use crate::Card;
use crate::card::{Flaw, require};
use crate::firmware::Firmware;

/// The firmware that a card file describes, or what is wrong with it.
pub(crate) fn firmware(card: &Card) -> Result<Box<dyn Firmware>, Flaw> {
    card.validate()?;
    let own = card.family;
    for (family, is_given) in [
        (Family::Mthca, card.mthca.is_some()),
        (Family::Mlx4, card.mlx4.is_some()),
        (Family::Mlx5, card.mlx5.is_some()),
    ] {
        let rule = format_args!("is not for an {own} card; remove it, or correct `family`");
        require(family == own || !is_given, family.name(), rule)?;
    }
    let missing = || Flaw::new("family", format_args!("needs the table [{own}]; add it"));
    match own {
        Family::Mthca => crate::mthca::power_on(card, card.mthca.as_ref().ok_or_else(missing)?),
        Family::Mlx4 => crate::mlx4::power_on(card, card.mlx4.as_ref().ok_or_else(missing)?),
        Family::Mlx5 => crate::mlx5::power_on(card, card.mlx5.as_ref().ok_or_else(missing)?),
    }
}

/// The names and numbers of a family's commands.
pub(crate) fn opcodes(family: Family) -> Vec<(&'static str, u16)> {
    match family {
        Family::Mthca => {
            hw_defs::mthca::Opcode::KNOWN.iter().map(|(code, name, _)| (*name, code.0)).collect()
        }
        Family::Mlx4 => {
            hw_defs::mlx4::Opcode::KNOWN.iter().map(|(code, name, _)| (*name, code.0)).collect()
        }
        Family::Mlx5 => {
            hw_defs::mlx5::Opcode::KNOWN.iter().map(|(code, name, _)| (*name, code.0)).collect()
        }
    }
}
