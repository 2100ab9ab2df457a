//! The other functions of a card, which share its firmware.

use hw_defs::adapters::Family;

use super::{DEVICES, Function};
use crate::base::PciAddress;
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
    /// Names the siblings that are active, if any, and says whether they forbid the intent. Those
    /// in `leaving` are about to lose their drivers.
    pub(crate) fn active_siblings(&self, intent: Intent, leaving: &[Self]) -> Option<Sharing> {
        let parent = self.physical().address;
        if self.is_virtual() && parent == self.address {
            return Some(Sharing::HiddenParent { refused: intent == Intent::Strain });
        }
        let mut active = self.siblings();
        // Without its physical function at work, a virtual one would not exist.
        active.retain(|it| it.is_driven() || it.is_open() || it.address == parent);
        active.retain(|it| leaving.iter().all(|other| other.address != it.address));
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

    /// The card's other physical functions. A virtual function cannot speak for its card.
    pub(super) fn rest_of_card(&self) -> Vec<Function<'a>> {
        let mut others = if self.is_virtual() { Vec::new() } else { self.physical_functions() };
        others.retain(|it| it.address != self.address);
        others
    }

    /// Whether a run on one could disturb a run on the other, or keep it from opening.
    pub(crate) fn shares_card_or_group(&self, other: &Self) -> bool {
        // In a virtual machine, nothing tells which card a virtual function is of.
        let has_hidden_parent = |it: &Self| it.is_virtual() && it.physical().address == it.address;
        slot(self.physical().address) == slot(other.physical().address)
            || self.group().is_some_and(|group| other.group() == Some(group))
            || (has_hidden_parent(self) && has_hidden_parent(other) && self.ids() == other.ids())
    }

    /// The adapters in the same slot.
    fn physical_functions(&self) -> Vec<Function<'a>> {
        let own = slot(self.physical().address);
        let in_slot = self.host.functions_in(DEVICES).filter(|it| slot(it.address) == own);
        in_slot.filter(|it| it.product().is_some() && !it.is_virtual()).collect()
    }

    /// Those, and the virtual functions of each.
    fn siblings(&self) -> Vec<Function<'a>> {
        let physical = self.physical_functions().into_iter();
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

fn slot(address: PciAddress) -> impl PartialEq {
    (address.domain, address.bus, address.device)
}

#[cfg(test)]
mod tests {
    use crate::sources::host::testing::*;

    #[test]
    fn functions_of_one_card_or_one_group_exclude_each_other() {
        for (other, group, excludes) in [
            (CARD, 7, true),
            (SIBLING, 8, true),
            (VF, 0, true),
            (NEIGHBOUR, 7, true),
            (NEIGHBOUR, 9, false),
        ] {
            let tree = Tree::new();
            match other {
                CARD => {}
                VF => tree.add_virtual_function(None),
                _ => tree.add(other, (0x15b3, 0x1015), group, None),
            }
            let host = tree.host();
            let [one, two] = [CARD, other].map(|it| host.function(address(it)));
            let both_ways = [one.shares_card_or_group(&two), two.shares_card_or_group(&one)];
            assert_eq!(both_ways, [excludes; 2], "{other} in group {group}");
        }
    }
}
