//! The `[pci]` tables, from config space.

use hw_defs::adapters::Family;
use hw_defs::pci::{
    self, Capability, ClassRevision, DeviceCapabilities, ExtendedCapability, Interrupt,
    LinkCapabilities, MsixFlags, express, header, msix,
};

use super::sheet::Sheet;
use crate::bus::{BusError, Device};

const CAPABILITIES: [(&str, Capability); 6] = [
    ("power", Capability::POWER),
    ("vpd", Capability::VPD),
    ("msi", Capability::MSI),
    ("msix", Capability::MSIX),
    ("express", Capability::EXPRESS),
    ("vendor", Capability::VENDOR),
];
const EXTENDED_CAPABILITIES: [(&str, ExtendedCapability); 4] = [
    ("aer", ExtendedCapability::AER),
    ("ari", ExtendedCapability::ARI),
    ("sriov", ExtendedCapability::SRIOV),
    ("acs", ExtendedCapability::ACS),
];

pub(super) fn describe(sheet: &mut Sheet, device: &Device, family: Family) -> Result<(), BusError> {
    let express = device.capability(Capability::EXPRESS)?;
    sheet.table("pci");
    identity(sheet, device)?;
    for (key, index) in [("bar0_bytes", 0), ("bar2_bytes", 2), ("bar4_bytes", 4)] {
        match device.bar(index) {
            Err(BusError::NoBar(_)) => {}
            bar => sheet.read_hex(key, bar?.bytes()),
        }
    }
    sheet.read("intx", device.config::<Interrupt>(0)?.pin() != 0);
    let abilities = express.map(|at| device.config::<DeviceCapabilities>(at)).transpose()?;
    sheet.read("flr", abilities.unwrap_or_default().flr());
    if family != Family::Mlx5 {
        sheet.assumed("reset_ms", 500, "half of the second that Linux waits");
    }
    capabilities(sheet, device, express.is_some())?;
    vectors(sheet, device)?;
    link(sheet, express.map(|at| device.config(at)).transpose()?.unwrap_or_default());
    Ok(())
}

fn identity(sheet: &mut Sheet, device: &Device) -> Result<(), BusError> {
    for (key, register) in [
        ("vendor_id", pci::VENDOR_ID),
        ("device_id", pci::DEVICE_ID),
        ("subsystem_vendor_id", header::SUBSYSTEM_VENDOR_ID),
        ("subsystem_id", header::SUBSYSTEM_ID),
    ] {
        sheet.read_hex(key, device.config16(register)?);
    }
    let class_revision: ClassRevision = device.config(0)?;
    sheet.read("class", format_args!("{:#08x}", class_revision.class()));
    sheet.read_hex("revision", class_revision.revision());
    Ok(())
}

fn capabilities(sheet: &mut Sheet, device: &Device, is_express: bool) -> Result<(), BusError> {
    sheet.table("pci.capabilities");
    for (key, id) in CAPABILITIES {
        if let Some(offset) = device.capability(id)? {
            sheet.read_hex(key, offset);
        }
    }
    for (key, id) in EXTENDED_CAPABILITIES.into_iter().filter(|_| is_express) {
        // Not every host gives access to extended config space.
        if let Ok(Some(offset)) = pci::find_extended_capability(id, |at| device.config32(at)) {
            sheet.read_hex(key, offset);
        }
    }
    Ok(())
}

fn vectors(sheet: &mut Sheet, device: &Device) -> Result<(), BusError> {
    let Some(capability) = device.capability(Capability::MSIX)? else { return Ok(()) };
    let flags: MsixFlags = device.config(capability)?;
    sheet.table("pci.msix");
    sheet.read("vectors", flags.table_size() + 1);
    // Outside BAR0 the value keeps its BAR's number, and the model refuses it.
    sheet.read_hex("table", device.config32(capability + msix::TABLE)?);
    sheet.read_hex("pending", device.config32(capability + msix::PENDING)?);
    Ok(())
}

/// The link that the function is capable of: what it trained to depends on the slot.
fn link(sheet: &mut Sheet, capabilities: LinkCapabilities) {
    let (generation, width) = (capabilities.speed(), capabilities.width());
    sheet.table("pci.link");
    if express::gigatransfers(generation.into()).is_some() && width > 0 {
        sheet.read("generation", generation);
        sheet.read("width", width);
    } else {
        for key in ["generation", "width"] {
            sheet.assumed(key, 1, "the function reports no link that is known");
        }
    }
}
