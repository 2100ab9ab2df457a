//! The other functions of a card, which share its firmware.

use hw_defs::adapters::Family;

use super::{DEVICES, Function};
use crate::address::PciAddress;
use crate::observation::Sharing;

/// What the user is about to do with a function.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Intent {
    /// Nothing that could reach a sibling, or the user has accepted that it may.
    Harmless,
    /// Open it, which resets it.
    Open,
    /// Open it, and exhaust or upset the firmware.
    Strain,
}

impl<'a> Function<'a> {
    /// Names the siblings that are active, if any, and says whether they forbid the intent.
    pub(crate) fn active_siblings(&self, intent: Intent) -> Option<Sharing> {
        let mut active = self.siblings();
        active.retain(|sibling| sibling.is_driven() || sibling.is_open());
        if active.is_empty() {
            return None;
        }
        let reached = active.iter().filter(|sibling| self.reset_reaches(sibling));
        let reached_by_reset: Vec<PciAddress> = reached.map(|sibling| sibling.address).collect();
        let refused = match intent {
            Intent::Harmless => false,
            Intent::Open => !reached_by_reset.is_empty(),
            Intent::Strain => true,
        };
        let active = active.iter().map(Function::as_peer).collect();
        Some(Sharing::Siblings { active, reached_by_reset, refused })
    }

    /// The adapters in the same slot, and the virtual functions of each.
    fn siblings(&self) -> Vec<Function<'a>> {
        let slot = |address: PciAddress| (address.domain, address.bus, address.device);
        let own = slot(self.physical().address);
        let in_slot = self.host.functions_in(DEVICES).filter(|it| slot(it.address) == own);
        let physical =
            in_slot.filter(|it| it.product().is_some() && it.physical().address == it.address);
        let all = physical.flat_map(|it| it.virtual_functions().into_iter().chain([it]));
        let mut siblings: Vec<_> = all.filter(|it| it.address != self.address).collect();
        siblings.sort_by_key(|sibling| sibling.address);
        siblings
    }

    fn reset_reaches(&self, sibling: &Function<'_>) -> bool {
        let Some(product) = self.product().filter(|product| !product.is_virtual) else {
            return false;
        };
        // The older families are reset through a register, which restarts the whole chip.
        product.family != Family::Mlx5
            || sibling.physical().address == self.address
            || self.reset_methods().first().is_some_and(|method| method.ends_with("bus"))
    }
}
