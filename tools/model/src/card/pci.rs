//! The `[pci]` section of a card file.

use std::ops::Range;

use hw_defs::Overflow;
use hw_defs::pci::{self, Capability, ExtendedCapability, express, msix, vpd};
use serde::{Deserialize, Serialize};

use super::{Flaw, require};
use crate::IrqMode;
use crate::ranges::overlap;

/// The PCI function.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Pci {
    /// The vendor id.
    pub vendor_id: u16,
    /// The device id.
    pub device_id: u16,
    /// The board's vendor id, if it differs.
    pub subsystem_vendor_id: Option<u16>,
    /// The board's id.
    #[serde(default)]
    pub(crate) subsystem_id: u16,
    /// The part number in its VPD.
    pub part_number: Option<String>,
    /// The serial number in its VPD.
    pub serial_number: Option<String>,
    /// The class code, 24 bits.
    pub(crate) class: u32,
    /// The revision id.
    #[serde(default)]
    pub(crate) revision: u8,
    /// The size of BAR0.
    pub(crate) bar0_bytes: u64,
    /// The size of BAR2; zero if there is none.
    #[serde(default)]
    pub(crate) bar2_bytes: u64,
    /// The size of BAR4; zero if there is none.
    #[serde(default)]
    pub(crate) bar4_bytes: u64,
    /// Whether it has an interrupt pin.
    #[serde(default)]
    pub(crate) intx: bool,
    /// Whether it has a function level reset.
    #[serde(default)]
    pub flr: bool,
    /// How long it answers nothing after a software reset.
    #[serde(default)]
    pub reset_ms: u32,
    /// Where its capabilities lie.
    #[serde(default)]
    pub capabilities: Capabilities,
    /// Its MSI-X table.
    #[serde(default)]
    pub(crate) msix: Msix,
    /// Its link.
    #[serde(default)]
    pub(crate) link: Link,
}

/// The offset in config space of each capability that the function has.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Capabilities {
    /// Power management.
    pub(crate) power: Option<u16>,
    /// Vital product data.
    pub(crate) vpd: Option<u16>,
    /// MSI, with 32 vectors.
    pub msi: Option<u16>,
    /// MSI-X.
    pub msix: Option<u16>,
    /// PCI Express.
    pub express: Option<u16>,
    /// Vendor specific.
    pub(crate) vendor: Option<u16>,
    /// Advanced error reporting.
    pub(crate) aer: Option<u16>,
    /// Alternative routing ids.
    pub(crate) ari: Option<u16>,
    /// SR-IOV, with no virtual functions.
    pub(crate) sriov: Option<u16>,
    /// Access control services.
    pub(crate) acs: Option<u16>,
}

/// The MSI-X table and pending bits, both in BAR0.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Msix {
    /// How many vectors there are.
    pub(crate) vectors: u32,
    /// The offset of the table.
    pub(crate) table: u32,
    /// The offset of the pending bits.
    pub(crate) pending: u32,
}

/// The PCI Express link, which runs at its full capability.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Link {
    /// 1 for 2.5 GT/s, up to 6 for 64 GT/s.
    pub(crate) generation: u8,
    /// Lanes.
    pub(crate) width: u8,
}

impl Default for Link {
    fn default() -> Self {
        Self { generation: 1, width: 1 }
    }
}

/// A capability and the room that it takes.
pub(crate) struct Placed {
    key: &'static str,
    bytes: u16,
    pub(crate) id: u16,
    pub(crate) is_extended: bool,
    pub(crate) offset: u16,
}

impl Placed {
    fn range(&self) -> Range<u64> {
        self.offset.into()..u64::from(self.offset) + u64::from(self.bytes)
    }
}

impl Capabilities {
    pub(crate) const VENDOR_BYTES: u8 = 0x18;
    const EXPRESS_1_BYTES: u16 = 0x14;
    const EXPRESS_2_BYTES: u16 = 0x3c;

    pub(crate) fn placed(&self) -> Vec<Placed> {
        let conventional = [
            ("power", self.power, Capability::POWER, 8),
            ("vpd", self.vpd, Capability::VPD, 8),
            ("msi", self.msi, Capability::MSI, 0x10),
            ("msix", self.msix, Capability::MSIX, 0xc),
            ("express", self.express, Capability::EXPRESS, Self::EXPRESS_1_BYTES),
            ("vendor", self.vendor, Capability::VENDOR, Self::VENDOR_BYTES.into()),
        ]
        .map(|(key, offset, id, bytes)| (key, offset, id.0.into(), bytes, false));
        let extended = [
            ("aer", self.aer, ExtendedCapability::AER, 0x2c),
            ("ari", self.ari, ExtendedCapability::ARI, 8),
            ("sriov", self.sriov, ExtendedCapability::SRIOV, 0x40),
            ("acs", self.acs, ExtendedCapability::ACS, 8),
        ]
        .map(|(key, offset, id, bytes)| (key, offset, id.0, bytes, true));
        let place = |(key, offset, id, bytes, is_extended): (_, Option<u16>, _, _, _)| {
            Some(Placed { key, bytes, id, is_extended, offset: offset? })
        };
        conventional.into_iter().chain(extended).filter_map(place).collect()
    }

    /// Version 2 of the PCI Express capability, where its longer layout has room.
    pub(crate) fn express_version(&self) -> u16 {
        let start = self.express.unwrap_or(0);
        let above = self.placed().into_iter().map(|other| other.offset).filter(|at| *at > start);
        let end = above.map(usize::from).fold(pci::LEGACY_CONFIG_BYTES, usize::min);
        if end - usize::from(start) >= Self::EXPRESS_2_BYTES.into() { 2 } else { 1 }
    }

    fn validate(&self) -> Result<(), Flaw> {
        let placed = self.placed();
        for (index, capability) in placed.iter().enumerate() {
            let key = format!("pci.capabilities.{}", capability.key);
            let (first, end) = match capability.is_extended {
                true => (pci::LEGACY_CONFIG_BYTES as u64, pci::CONFIG_BYTES as u64),
                false => (pci::HEADER_BYTES.into(), pci::LEGACY_CONFIG_BYTES as u64),
            };
            let (range, last) = (capability.range(), end - u64::from(capability.bytes));
            let fits = (first..=last).contains(&range.start) && range.start.is_multiple_of(4);
            require(fits, &key, format_args!("must be a multiple of 4, {first:#x} to {last:#x}"))?;
            for other in &placed[..index] {
                let is_clear = !overlap(&range, &other.range());
                require(is_clear, &key, format_args!("overlaps `{}`; move one", other.key))?;
            }
        }
        Ok(())
    }
}

impl Msix {
    pub(crate) fn table_range(&self) -> Range<u64> {
        let start = u64::from(self.table);
        start..start + u64::from(self.vectors) * msix::ENTRY_BYTES
    }

    pub(crate) fn pending_range(&self) -> Range<u64> {
        let start = u64::from(self.pending);
        start..start + u64::from(self.vectors.div_ceil(u64::BITS)) * size_of::<u64>() as u64
    }

    /// Checks that neither part hides `registers` of BAR0, which messages call `what`.
    pub(crate) fn check_clear_of(&self, registers: Range<u64>, what: &str) -> Result<(), Flaw> {
        self.parts().iter().try_for_each(|(key, range)| {
            let rule = format_args!("overlaps {what}, which ends at {:#x}; move it", registers.end);
            require(range.is_empty() || !overlap(range, &registers), key, rule)
        })
    }

    /// The longest stretch of `area` that holds neither part.
    pub(crate) fn longest_clear_part(&self, area: Range<u64>) -> Range<u64> {
        let mut taken = self.parts().map(|(_, range)| range);
        taken.sort_by_key(|range| range.start);
        let [low, high] = taken;
        [0..low.start, low.end..high.start, high.end..u64::MAX]
            .map(|gap| gap.start.max(area.start)..gap.end.min(area.end))
            .into_iter()
            .max_by_key(|clear| clear.end.saturating_sub(clear.start))
            .unwrap_or(area)
    }

    fn parts(&self) -> [(&'static str, Range<u64>); 2] {
        [("pci.msix.table", self.table_range()), ("pci.msix.pending", self.pending_range())]
    }
}

impl Pci {
    /// The size of a BAR; zero if the function does not have it.
    pub fn bar_bytes(&self, bar: u8) -> u64 {
        match bar {
            0 => self.bar0_bytes,
            2 => self.bar2_bytes,
            4 => self.bar4_bytes,
            _ => 0,
        }
    }

    /// How many vectors of a kind the function has.
    pub fn vectors(&self, mode: IrqMode) -> u32 {
        match mode {
            IrqMode::Intx => self.intx.into(),
            IrqMode::Msi => self.capabilities.msi.map_or(0, |_| 32),
            IrqMode::Msix => self.msix.vectors,
        }
    }

    /// Its vital product data: with neither number, only the end tag.
    pub(crate) fn vpd(&self) -> Result<Vec<u8>, Overflow> {
        const NAME: &[u8] = b"hcadiag model";
        let (mut bytes, mut fields) = (Vec::new(), Vec::new());
        for (keyword, text) in
            [(vpd::PART_NUMBER, &self.part_number), (vpd::SERIAL_NUMBER, &self.serial_number)]
        {
            let Some(text) = text else { continue };
            fields.extend(
                [&keyword, &[Overflow::fit("length", text.len())?][..], text.as_bytes()].concat(),
            );
        }
        for (tag, data) in [(vpd::ID_STRING, NAME), (vpd::READ_ONLY_DATA, &fields)] {
            let length: u16 = Overflow::fit("length", data.len())?;
            bytes.extend([&[tag][..], &length.to_le_bytes(), data].concat());
        }
        let start = if fields.is_empty() { &[][..] } else { &bytes };
        Ok([start, &vpd::END_TAG.to_le_bytes()].concat())
    }

    pub(super) fn validate(&self) -> Result<(), Flaw> {
        for bar in [0, 2, 4] {
            let bytes = self.bar_bytes(bar);
            let is_possible = bytes.is_power_of_two() && (1 << 12..=1 << 36).contains(&bytes);
            require(
                is_possible || (bytes == 0 && bar != 0),
                &format!("pci.bar{bar}_bytes"),
                "must be a power of two, 0x1000 to 0x1000000000",
            )?;
        }
        require(self.class <= 0xff_ffff, "pci.class", "must fit 24 bits")?;
        let is_known = express::gigatransfers(self.link.generation.into()).is_some();
        require(is_known, "pci.link.generation", "must be 1 to 6")?;
        require((1..=32).contains(&self.link.width), "pci.link.width", "must be 1 to 32")?;
        let can_flr = !self.flr || self.capabilities.express.is_some();
        require(can_flr, "pci.flr", "needs `express` in [pci.capabilities]")?;
        for (key, text) in
            [("pci.part_number", &self.part_number), ("pci.serial_number", &self.serial_number)]
        {
            let Some(text) = text else { continue };
            require(self.capabilities.vpd.is_some(), key, "needs `vpd` in [pci.capabilities]")?;
            require(
                text.is_ascii() && text.len() <= u8::MAX.into(),
                key,
                "must be at most 255 ASCII characters",
            )?;
        }
        self.capabilities.validate()?;
        self.validate_msix()
    }

    fn validate_msix(&self) -> Result<(), Flaw> {
        const VECTORS: &str = "pci.msix.vectors";
        if self.capabilities.msix.is_none() {
            return require(self.msix.vectors == 0, VECTORS, "needs `msix` in [pci.capabilities]");
        }
        let max = msix::FLAGS_TABLE_SIZE + 1;
        let is_possible = (1..=max).contains(&self.msix.vectors);
        require(is_possible, VECTORS, format_args!("must be 1 to {max}"))?;
        for (key, range) in self.msix.parts() {
            let fits = range.start.is_multiple_of(8) && range.end <= self.bar0_bytes;
            require(fits, key, "must be a multiple of 8, with room for every vector in BAR0")?;
        }
        let is_apart = !overlap(&self.msix.table_range(), &self.msix.pending_range());
        require(is_apart, "pci.msix.pending", "overlaps the table; move one")
    }
}
