//! The units and the words of registers' fields, from Linux and from mstflint's database.

use std::time::Duration;

use hw_defs::mlx5::{DefaultTimeout, MgirReg, MpcntReg, MpeinReg, MtmpReg, PmaosReg, Register};
use hw_defs::pci::express;
use hw_defs::{Field, Structure};

use crate::base::units;
use crate::results::Fact;

type Words = &'static [(u64, &'static str)];

/// By bit.
const PCIE_SPEEDS: Words = &[
    (0, "2.5 GT/s"),
    (1, "5 GT/s"),
    (2, "8 GT/s"),
    (4, "16 GT/s"),
    (5, "32 GT/s"),
    (6, "64 GT/s"),
];
const PCIE_ERRORS: Words = &[
    (0, "correctable error"),
    (1, "non-fatal error"),
    (2, "fatal error"),
    (3, "unsupported request"),
];
const PROTOCOLS: Words = &[(0, "InfiniBand"), (2, "Ethernet")];
const IB_SPEEDS: Words = &[
    (0, "SDR"),
    (1, "DDR"),
    (2, "QDR"),
    (3, "FDR10"),
    (4, "FDR"),
    (5, "EDR"),
    (6, "HDR"),
    (7, "NDR"),
];
const IB_WIDTHS: Words = &[(0, "1x"), (1, "2x"), (2, "4x")];
/// The bits of `enum mlx5e_link_mode`, by their speed.
const ETHERNET_SPEEDS: [(&str, &[u32]); 9] = [
    ("100M", &[24]),
    ("1G", &[0, 1, 25]),
    ("10G", &[2, 3, 4, 12, 13, 14, 26]),
    ("20G", &[5]),
    ("25G", &[27, 28, 29]),
    ("40G", &[6, 7, 15, 16]),
    ("50G", &[18, 30, 31]),
    ("56G", &[8]),
    ("100G", &[20, 21, 22, 23]),
];
/// Those of `enum mlx5e_ext_link_mode`.
const EXTENDED_SPEEDS: [(&str, &[u32]); 11] = [
    ("100M", &[0]),
    ("1G", &[1]),
    ("5G", &[3]),
    ("10G", &[4]),
    ("25G", &[6]),
    ("40G", &[5]),
    ("50G", &[7, 8]),
    ("100G", &[9, 10, 11]),
    ("200G", &[12, 13]),
    ("400G", &[15, 16]),
    ("800G", &[19]),
];
/// By value.
const POWER: Words = &[(0, "not reported"), (1, "sufficient"), (2, "insufficient")];
const MODULE_STATES: Words =
    &[(0, "initializing"), (1, "plugged"), (2, "unplugged"), (3, "plugged, with an error")];
const MODULE_SETTINGS: Words = &[(1, "enabled"), (2, "disabled"), (3, "enabled once")];
const EEPROM_STATES: Words = &[
    (0, "read"),
    (1, "no answer"),
    (2, "unsupported module"),
    (3, "no module"),
    (9, "I2C error"),
    (16, "module disabled"),
];
const PORT_STATES: Words = &[(1, "up"), (2, "down"), (4, "down by a failure")];
const PORT_SETTINGS: Words =
    &[(1, "up"), (2, "down"), (3, "up once"), (4, "disabled by the system")];
const NEGOTIATION: Words = &[(1, "completed"), (2, "failed")];

/// `name` is in upper case, and `field` lies in `bytes`.
pub(super) fn of(register: Register, name: &str, field: Field, bytes: &[u8]) -> Option<String> {
    if field.width > u64::BITS as usize {
        return None;
    }
    let value = field.get(bytes);
    Some(match (register, name) {
        (Register::MTMP, _) if name.contains("TEMP") => celsius(value.try_into().ok()?),
        (Register::MTMP, "SENSOR_NAME_HI" | "SENSOR_NAME_LO") if value != 0 => {
            text(field.bytes(bytes))
        }
        (Register::MPEIN, _) if name.starts_with("LINK_SPEED") => flags(PCIE_SPEEDS, value)?,
        (Register::MPEIN, _) if name.starts_with("LINK_WIDTH") => format!("x{value}"),
        (Register::MPEIN, "MAX_READ_REQUEST_SIZE" | "MAX_PAYLOAD_SIZE") => {
            format!("{} bytes", express::size_in_bytes(value.try_into().ok()?))
        }
        (Register::MPEIN, "PWR_STATUS") => word(POWER, value)?,
        (Register::MPEIN, "PCI_POWER") if value != 0 => format!("{value} W"),
        (Register::MPEIN, "DEVICE_STATUS") => flags(PCIE_ERRORS, value)?,
        (Register::MPCNT, "OUTBOUND_STALLED_READS" | "OUTBOUND_STALLED_WRITES") => {
            format!("{value}% of the last second")
        }
        (Register::MPCNT, _) | (Register::MTCAP, "SENSOR_COUNT") if value >= 10 => {
            value.to_string()
        }
        (Register::MCIA, "STATUS") => word(EEPROM_STATES, value)?,
        (Register::MCIA, "SIZE") => format!("{value} bytes"),
        (Register::PMAOS, "OPER_STATUS") => word(MODULE_STATES, value)?,
        (Register::PMAOS, "ADMIN_STATUS") => word(MODULE_SETTINGS, value)?,
        (Register::PAOS, "OPER_STATUS") => word(PORT_STATES, value)?,
        (Register::PAOS, "ADMIN_STATUS") => word(PORT_SETTINGS, value)?,
        (Register::PTYS, "PROTO_MASK") => flags(PROTOCOLS, value)?,
        (Register::PTYS, "AN_STATUS") => word(NEGOTIATION, value)?,
        (Register::PTYS, "DATA_RATE_OPER") if value != 0 => format!("{} Gb/s", value as f64 / 10.0),
        (Register::PTYS, _) if name.starts_with("IB_PROTO") => flags(IB_SPEEDS, value)?,
        (Register::PTYS, _) if name.starts_with("IB_LINK_WIDTH") => flags(IB_WIDTHS, value)?,
        (Register::PTYS, _) if name.starts_with("ETH_PROTO") => speeds(&ETHERNET_SPEEDS, value)?,
        (Register::PTYS, _) if name.starts_with("EXT_ETH_PROTO") => {
            speeds(&EXTENDED_SPEEDS, value)?
        }
        (Register::DTOR, _) if value != 0 => {
            timeout(&DefaultTimeout::copied_from(field.bytes(bytes)))?
        }
        (Register::MGIR, "UPTIME") => format!("{value} s"),
        (Register::MGIR, _) if name.starts_with("EXTENDED_") => value.to_string(),
        _ => return None,
    })
}

/// What the registers of `read_sensors`, and MGIR, come to.
pub(crate) fn sensor_facts(registers: &[(Register, Vec<u8>)]) -> Vec<Fact> {
    registers.iter().filter_map(|(register, bytes)| sensor_fact(*register, bytes)).collect()
}

fn sensor_fact(register: Register, bytes: &[u8]) -> Option<Fact> {
    let or_unknown = |words: Option<String>| words.unwrap_or_else(|| "unknown".to_owned());
    Some(match register {
        Register::MGIR => {
            let it = MgirReg::copied_from(bytes);
            Fact::new("PSID", text(it.psid()))
                .detail(format!("firmware has run for {} s", it.uptime()))
        }
        Register::MTMP => {
            let it = MtmpReg::copied_from(bytes);
            let highest =
                it.mte().then(|| format!("at most {} so far", celsius(it.max_temperature())));
            let threshold = it.temp_threshold_hi();
            let threshold = (threshold != 0).then(|| format!("warns at {}", celsius(threshold)));
            Fact::new("temperature", celsius(it.temperature()))
                .detail(Vec::from_iter(highest.into_iter().chain(threshold)).join(", "))
        }
        Register::MPEIN => Fact::new(
            "slot power",
            or_unknown(word(POWER, MpeinReg::copied_from(bytes).pwr_status().into())),
        ),
        Register::MPCNT => {
            let it = *MpcntReg::copied_from(bytes).performance();
            let counts = [
                ("rx", it.rx_errors()),
                ("tx", it.tx_errors()),
                ("DLLP CRC", it.crc_error_dllp()),
                ("TLP CRC", it.crc_error_tlp()),
            ];
            Fact::new(
                "PCIe errors",
                counts.map(|(name, count)| format!("{name} {count}")).join(", "),
            )
        }
        Register::PMAOS => {
            let it = PmaosReg::copied_from(bytes);
            let setting =
                word(MODULE_SETTINGS, it.admin_status().into()).filter(|_| it.admin_status() == 2);
            // A disabled module's state means nothing.
            let state = setting.or_else(|| word(MODULE_STATES, it.oper_status().into()));
            Fact::new("module", or_unknown(state)).detail(format!("number {}", it.module()))
        }
        _ => return None,
    })
}

fn celsius(eighths: u16) -> String {
    format!("{} °C", f32::from(eighths.cast_signed()) / 8.0)
}

fn timeout(timeout: &DefaultTimeout) -> Option<String> {
    let unit_ms =
        [1, 1_000, 60_000, 3_600_000].get(usize::from(timeout.to_multiplier())).copied()?;
    Some(units::duration(Duration::from_millis(u64::from(timeout.to_value()) * unit_ms)))
}

fn text(padded: &[u8]) -> String {
    String::from_utf8_lossy(padded).trim_end_matches('\0').to_owned()
}

fn word(words: Words, value: u64) -> Option<String> {
    words.iter().find(|known| known.0 == value).map(|known| known.1.to_owned())
}

fn flags(words: Words, value: u64) -> Option<String> {
    listed(words.iter().filter(|(bit, _)| value >> bit & 1 != 0).map(|known| known.1))
}

fn speeds(modes: &[(&str, &[u32])], value: u64) -> Option<String> {
    let has = |(_, bits): &&(&str, &[u32])| bits.iter().any(|bit| value >> bit & 1 != 0);
    listed(modes.iter().filter(has).map(|speed| speed.0))
}

fn listed<'a>(words: impl Iterator<Item = &'a str>) -> Option<String> {
    Some(Vec::from_iter(words).join(", ")).filter(|list| !list.is_empty())
}

#[cfg(test)]
mod tests {
    /// Linux has 25GAUI at bit 6 and 200GAUI-4 at bit 12 of the word at byte 8.
    #[test]
    fn the_extended_link_modes_have_their_speeds() {
        use hw_defs::mlx5::{Register, ptys_reg};
        let (name, field) = ("EXT_ETH_PROTO_CAPABILITY", ptys_reg::EXT_ETH_PROTO_CAPABILITY);
        let bytes = [0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0x10, 0x40];
        assert_eq!(super::of(Register::PTYS, name, field, &bytes).unwrap(), "25G, 200G");
    }

    /// The database gives -3.25 °C as 0xffe6.
    #[test]
    fn a_temperature_may_be_negative() {
        assert_eq!([0xffe6, 364].map(super::celsius), ["-3.25 °C", "45.5 °C"]);
    }
}
