//! What the function can do, and the few things that this driver asks of it.

use std::ops::RangeInclusive;

use hw_defs::mlx5::{
    self as defs, CapabilityType, CmdHcaCap, Opcode, QueryHcaCapIn, QueryHcaCapOut, SetHcaCapIn,
    cmd_hca_cap,
};
use hw_defs::{Field, Overflow};
use zerocopy::IntoBytes;

use super::commands::{Commands, command};
use super::events::EqLimits;
use crate::base::units::from_log;
use crate::driver::{CapRequest, CapabilityGroup, DriverError, Result};
use crate::observation::{Mlx5Limit, Mlx5Limitation, UserFault};
use crate::results::Capability;

/// The general capabilities.
#[derive(Default)]
pub(super) struct Capabilities {
    at_power_on: CmdHcaCap,
    pub(super) current: CmdHcaCap,
    maximum: CmdHcaCap,
    requests: Vec<CapRequest>,
}

impl Capabilities {
    pub(super) fn query(commands: &mut impl Commands) -> Result<Self> {
        let current = query_general(commands, true)?;
        let maximum = query_general(commands, false)?;
        Ok(Self { at_power_on: current, current, maximum, requests: Vec::new() })
    }

    /// Reads the current values again: what was set takes effect with INIT_HCA.
    pub(super) fn refresh(&mut self, commands: &mut impl Commands) -> Result<()> {
        self.current = query_general(commands, true)?;
        Ok(())
    }

    /// How many keys the card says that it holds.
    pub(super) fn advertised_keys(&self) -> u64 {
        from_log(self.current.log_max_mkey())
    }

    pub(super) fn eq_limits(&self) -> EqLimits {
        let unused = match self.current.max_num_eqs() {
            0 => from_log(self.current.log_max_eq()),
            count => count.into(),
        };
        EqLimits { entries: from_log(self.current.log_max_eq_sz()), unused }
    }

    /// Takes the user's values for [`Capabilities::negotiate`].
    pub(super) fn request(&mut self, requests: &[CapRequest], is_forced: bool) -> Result<()> {
        self.requests = requests.to_vec();
        self.requests.reverse();
        for &CapRequest { name, field, .. } in requests.iter().filter(|_| !is_forced) {
            let [maximum, current] =
                [&self.maximum, &self.current].map(|it| field.get(it.as_bytes()));
            if let Some(asked) =
                self.asked(field).filter(|&asked| asked > maximum && asked != current)
            {
                return Err(DriverError::User(UserFault::CapAboveMaximum { name, asked, maximum }));
            }
        }
        Ok(())
    }

    fn asked(&self, field: Field) -> Option<u64> {
        self.requests.iter().find(|request| request.field == field).map(|request| request.value)
    }

    /// Sets what Linux sets for commands, doorbells and keys, and leaves the rest as it is. A
    /// ConnectX-4 Lx ran with its power-on `log_max_qp` (Snabb commit 4575dc738).
    pub(super) fn negotiate(
        &self,
        commands: &mut impl Commands,
        host_page_bytes: u64,
    ) -> Result<()> {
        let input = SetHcaCapIn::new().with_cap_type(CapabilityType::GENERAL)?;
        commands.exec(&input.with_general(self.wanted(host_page_bytes)?)).map(drop)
    }

    fn wanted(&self, host_page_bytes: u64) -> Result<CmdHcaCap> {
        let log_uar_page = host_page_bytes.ilog2().saturating_sub(defs::PAGE_SHIFT);
        let mut wanted = self.current.with_cmdif_checksum(0)?;
        // The smallest table, of 128 entries.
        wanted.set_pkey_table_size(0);
        wanted.set_log_uar_page_sz(Overflow::fit("log_uar_page_sz", log_uar_page)?);
        if log_uar_page > 0 && self.maximum.uar_4k() {
            wanted.set_uar_4k(true);
        }
        if self.maximum.mkey_by_name() {
            wanted.set_mkey_by_name(true);
        }
        for request in self.requests.iter().rev() {
            request.field.try_set(request.name, wanted.as_mut_bytes(), request.value)?;
        }
        Ok(wanted)
    }

    /// The general group, and those that it announces and that this driver never sets.
    pub(super) fn groups(&self, commands: &mut impl Commands) -> Result<Vec<CapabilityGroup>> {
        let group = |kind, [current, maximum]: [CmdHcaCap; 2]| CapabilityGroup {
            kind,
            current: current.as_bytes().to_vec(),
            maximum: maximum.as_bytes().to_vec(),
        };
        let mut groups = vec![group(CapabilityType::GENERAL, [self.at_power_on, self.maximum])];
        let others = [
            (CapabilityType::GENERAL_2, self.maximum.hca_cap_2()),
            (CapabilityType::ROCE, self.maximum.roce()),
        ];
        for (kind, _) in others.into_iter().filter(|(_, is_announced)| *is_announced) {
            // Every group that Linux defines has the size of the general one.
            let mut query = |current| Ok(*query_hca_cap(commands, kind, current)?.general());
            match query(true).and_then(|current| Ok([current, query(false)?])) {
                Err(DriverError::Failed(failure)) if failure.may_decline() => {}
                both => groups.push(group(kind, both?)),
            }
        }
        Ok(groups)
    }

    pub(super) fn list(&self) -> Vec<Capability> {
        let describe = |&(name, field): &(&str, Field)| Capability {
            name: name.to_ascii_lowercase(),
            current: field.get(self.current.as_bytes()),
            maximum: Some(field.get(self.maximum.as_bytes())),
            asked: self.asked(field),
        };
        cmd_hca_cap::LAYOUT.fields.iter().map(describe).collect()
    }
}

/// As many of `what` as are `useful` and as the function has `allowed`. To ask firmware for more
/// than it advertises would earn a refusal that is no fault of the card's.
pub(super) fn within_limit(
    what: Mlx5Limit,
    useful: RangeInclusive<u64>,
    allowed: u64,
) -> Result<u64> {
    let (needed, most) = useful.into_inner();
    if allowed < needed {
        return Err(Mlx5Limitation::TooFew { what, needed, allowed }.into());
    }
    Ok(allowed.min(most))
}

fn query_general(commands: &mut impl Commands, current: bool) -> Result<CmdHcaCap> {
    let general = *query_hca_cap(commands, CapabilityType::GENERAL, current)?.general();
    if general == CmdHcaCap::new() {
        // Its status came by DMA, as every command's does.
        return Err(DriverError::empty_reply(command(Opcode::QUERY_HCA_CAP)));
    }
    Ok(general)
}

pub(super) fn query_hca_cap(
    commands: &mut impl Commands,
    kind: CapabilityType,
    current: bool,
) -> Result<QueryHcaCapOut> {
    commands.exec(&QueryHcaCapIn::new().with_cap_type(kind)?.with_current(current))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The values are those of `handle_hca_cap` in the core's `main.c`.
    #[test]
    fn uar_pages_follow_the_hosts_page_size() {
        let mut card = Capabilities::default();
        card.current.set_cmdif_checksum(3).unwrap();
        let asked = |card: &Capabilities, page_bytes| {
            let wanted = card.wanted(page_bytes).unwrap();
            (wanted.log_uar_page_sz(), wanted.uar_4k(), wanted.cmdif_checksum())
        };
        assert_eq!(asked(&card, 65536), (4, false, 0));
        card.maximum.set_uar_4k(true);
        assert_eq!(asked(&card, 65536), (4, true, 0));
        assert_eq!(asked(&card, 4096), (0, false, 0));
    }
}
