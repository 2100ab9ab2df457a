//! A user's own reads and writes of the BARs and of config space.

use std::fmt;
use std::ops::Range;

use hw_defs::adapters::Family;
use hw_defs::pci::{self, Capability};
use hw_defs::{hcr, mlx4};

use super::{Card, CardError, Impact};
use crate::bus::BusError;
use crate::observation::Interference;

const DWORD: u64 = size_of::<u32>() as u64;
/// Extended config space ends here.
const CONFIG_BYTES: u64 = 4096;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Space {
    Bar(u8),
    Config,
}

impl fmt::Display for Space {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Bar(index) => write!(f, "bar{index}"),
            Self::Config => f.write_str("config"),
        }
    }
}

impl Card {
    /// Reads the dwords that cover `bytes`, one by one, and gives those bytes as the bus has them.
    pub(crate) fn peek(&mut self, space: Space, bytes: Range<u64>) -> Result<Vec<u8>, CardError> {
        self.demand_within(space, &bytes)?;
        let first = bytes.start / DWORD * DWORD;
        let dwords = (first..bytes.end).step_by(size_of::<u32>());
        let changing = self.changed_by_reading(space).map_err(CardError::usage)?;
        if let Some(offset) =
            dwords.clone().find(|offset| changing.contains(offset) && !self.options.force)
        {
            return Err(CardError::usage(format!(
                "a read of {space} {offset:#x} takes a semaphore or changes the card; add --force to read it"
            )));
        }
        let violations = self.violations_so_far();
        let read = |offset| match space {
            Space::Bar(index) => self.device.bar(index)?.read32(offset).map(u32::to_be_bytes),
            Space::Config => self.device.config32(config_offset(offset)).map(u32::to_le_bytes),
        };
        let read = dwords.map(read).collect::<Result<Vec<_>, BusError>>();
        if self.violations_so_far() != violations {
            self.blame_violations_from(violations);
        }
        let all = read.map_err(CardError::usage)?.into_flattened().into_iter();
        Ok((first..)
            .zip(all)
            .filter(|(offset, _)| bytes.contains(offset))
            .map(|(_, byte)| byte)
            .collect())
    }

    /// Writes one aligned dword. The caller has the user's consent.
    pub(crate) fn poke(&mut self, space: Space, offset: u64, value: u32) -> Result<(), CardError> {
        self.demand_within(space, &(offset..offset.saturating_add(DWORD)))?;
        if !offset.is_multiple_of(DWORD) {
            return Err(CardError::usage(
                "poke writes a whole dword, so its offset is a multiple of 4",
            ));
        }
        if space == Space::Config
            && self.hides_the_bars(config_offset(offset), value).map_err(CardError::usage)?
        {
            return Err(CardError::usage(
                "that would turn the BARs off, and the next access would kill hcadiag before teardown",
            ));
        }
        self.allow_impact(Impact::WholeCard)?;
        self.interfere(Interference::Poke);
        self.blame_violations_from(self.violations_so_far());
        match space {
            Space::Bar(index) => self.device.bar(index).and_then(|bar| bar.write32(offset, value)),
            Space::Config => self.device.set_config32(config_offset(offset), value),
        }
        .map_err(CardError::usage)
    }

    fn demand_within(&self, space: Space, bytes: &Range<u64>) -> Result<(), CardError> {
        let size = match space {
            Space::Bar(index) => self.device.bar(index).map_err(CardError::usage)?.bytes(),
            Space::Config => CONFIG_BYTES,
        };
        match bytes.end <= size {
            true => Ok(()),
            false => Err(CardError::usage(format!(
                "{space} has {size:#x} bytes, and that reaches {:#x}",
                bytes.end
            ))),
        }
    }

    fn changed_by_reading(&self, space: Space) -> Result<Vec<u64>, BusError> {
        Ok(match (self.family(), space) {
            (Family::Mlx5, Space::Config) => {
                let gateway = self.device.capability(Capability::VENDOR)?;
                Vec::from_iter(gateway.map(|start| u64::from(start + hw_defs::gateway::COUNTER)))
            }
            (Family::Mlx5, Space::Bar(_)) => Vec::new(),
            (_, Space::Config) => hcr::CONFIG_GATEWAY.map(u64::from).to_vec(),
            // InfiniHost's flash tools take the same semaphore.
            (_, Space::Bar(hcr::REGISTER_BAR)) => vec![mlx4::OWNER, mlx4::RESET_SEMAPHORE],
            (_, Space::Bar(_)) => Vec::new(),
        })
    }

    /// VFIO answers an access to a BAR that is not decoded with SIGBUS.
    fn hides_the_bars(&self, offset: u16, value: u32) -> Result<bool, BusError> {
        let power_control =
            self.device.capability(Capability::POWER)?.map(|at| at + pci::power::CONTROL);
        Ok((offset == pci::COMMAND && value & u32::from(pci::COMMAND_MEMORY) == 0)
            || (Some(offset) == power_control && value & pci::power::CONTROL_STATE != 0))
    }
}

/// For an offset that is within config space.
fn config_offset(offset: u64) -> u16 {
    u16::try_from(offset).unwrap_or(u16::MAX)
}
