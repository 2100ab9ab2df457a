//! The registers behind ACCESS_REG that this driver uses.

use std::time::Duration;

use hw_defs::Overflow;
use hw_defs::mlx5::{
    self as defs, AccessReg, DtorReg, HostEndiannessReg, McamReg, McqiReg, McqiVersion, McqsReg,
    RegisterData,
};

use super::commands::Commands;
use super::init_segment::{requested_timeout, version_text};
use crate::driver::Result;

/// A flash has a handful of components. Linux would try 65,536 if none said that it is the last.
const MAX_COMPONENTS: u16 = 64;

fn read<R: RegisterData>(commands: &mut impl Commands, selectors: R) -> Result<R::Reply> {
    Ok(commands.exec(&AccessReg::read(selectors))?.data)
}

pub(super) fn set_host_endianness(commands: &mut impl Commands) -> Result<()> {
    let order = HostEndiannessReg::new().with_big_endian(cfg!(target_endian = "big"));
    commands.exec(&AccessReg::write(order)).map(drop)
}

/// The times that firmware asks for, where it does.
pub(super) struct RequestedTimes {
    pub(super) health_interval: Option<Duration>,
    pub(super) page_return: Option<Duration>,
}

pub(super) fn requested_times(commands: &mut impl Commands) -> Result<RequestedTimes> {
    let dtor = read(commands, DtorReg::new())?;
    Ok(RequestedTimes {
        health_interval: requested_timeout(dtor.health_poll()),
        page_return: requested_timeout(dtor.reclaim_pages()),
    })
}

/// The firmware that is in the flash and will run after the next reset, if it is another.
pub(super) fn pending_firmware(commands: &mut impl Commands) -> Result<Option<String>> {
    let mcam = read(commands, McamReg::new())?;
    if !mcam.access_regs().mcqs() || !mcam.access_regs().mcqi() {
        return Ok(None);
    }
    for component in 0..MAX_COMPONENTS {
        let mcqs = read(commands, McqsReg::new().with_component_index(component))?;
        if u64::from(mcqs.identifier()) == defs::MCQS_BOOT_IMAGE {
            let is_pending =
                u64::from(mcqs.component_update_state()) == defs::MCQS_STATE_PENDING_RESET;
            return is_pending.then(|| stored_version(commands, component)).transpose();
        }
        if mcqs.last_index_flag() {
            break;
        }
    }
    Ok(None)
}

fn stored_version(commands: &mut impl Commands, component: u16) -> Result<String> {
    let selectors = McqiReg::new()
        .with_component_index(component)
        .with_read_pending_component(true)
        .with_data_size(Overflow::fit("data_size", size_of::<McqiVersion>())?)
        .with_info_type(defs::MCQI_INFO_VERSION)?;
    let version = read(commands, selectors)?.version;
    Ok(version_text(version.major().into(), version.minor().into(), version.subminor()))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Firmware with no transport: it answers each register by its id and its first word.
    struct Scripted;

    impl Commands for Scripted {
        fn exec_bytes(&mut self, input: &[u8], output: &mut [u8]) -> Result<()> {
            assert_eq!(input[..8], [0x08, 0x05, 0, 0, 0, 0, 0, 1], "a read by ACCESS_REG");
            let data = &mut output[16..];
            match (&input[10..12], &input[16..20]) {
                ([0x90, 0x7f], _) => data[11] = 0b11,
                ([0x90, 0x60], [0, 0, 0, 0]) => data[7] = 4,
                ([0x90, 0x60], [0, 0, 0, 1]) => (data[7], data[11]) = (1, 4),
                ([0x90, 0x61], [0x80, 0, 0, 1]) => data[28..32].copy_from_slice(&[14, 32, 3, 0xf2]),
                other => panic!("{other:x?}"),
            }
            Ok(())
        }
    }

    /// The offsets are those of `mlx5_ifc.h`, and the order that of `mlx5_fw_version_query`.
    #[test]
    fn the_pending_firmware_is_read_through_any_transport() {
        assert_eq!(pending_firmware(&mut Scripted).unwrap().unwrap(), "14.32.1010");
    }
}
