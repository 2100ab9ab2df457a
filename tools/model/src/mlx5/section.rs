//! The `[mlx5]` section of a card file.

use std::collections::BTreeMap;
use std::ops::Range;

use hw_defs::adapters;
use hw_defs::gateway::{CHIPS, Chip};
use hw_defs::mlx5::{
    PAGE_SHIFT, VERSION_MAJOR, VERSION_MINOR, VERSION_SUBMINOR, cmd_hca_cap, init_seg,
};
use serde::{Deserialize, Serialize};

use super::capabilities::Capabilities;
use crate::Card;
use crate::card::{Fields, FirmwareVersion, Flaw, require};
use crate::integer::saturating_usize;

/// The most pages that a card may want to start: 4 GiB.
const MAX_STARTUP_PAGES: u64 = 1 << 20;
/// The init segment and a first doorbell page.
const SMALLEST_BAR: u64 = 128 << 10;
/// Steps 0 and 1.
const DEFAULT_ISSI_MASK: u32 = 0b11;
/// As on a recorded ConnectX-4 Lx. The start of BAR 0 is no doorbell page.
const DEFAULT_FIRST_UAR: u32 = 16;
/// Firmware keeps the first numbers, so a driver that takes a vector for a queue is found out.
const DEFAULT_FIRST_EQ: u8 = 4;
/// 1 MiB, which holds 16,384 keys.
const DEFAULT_REQUEST_PAGES: u32 = 256;

/// Capabilities by group (`general`, `general_2`, `roce`) and by Linux's name for the field.
pub(super) type CapabilityTables = BTreeMap<String, Fields>;

/// What sets one mlx5 card apart from another.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Section {
    /// Pages that firmware wants before its capabilities can be set.
    pub(crate) boot_pages: u32,
    /// Pages that it wants beyond those for INIT_HCA.
    pub(crate) init_pages: u32,
    /// What it wants in place of `init_pages` once a driver has raised `log_max_qp`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) raised: Option<Raised>,
    /// Pages that it asks for at a time while it runs.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) request_pages: Option<u32>,
    /// Whether its objects live in pages of the physical function, as a virtual function's do.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) pages_from_parent: bool,
    /// The interface steps (ISSI) that it offers, a bit each.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) issi_mask: Option<u32>,
    /// The number of the first UAR, with pages of 4 KiB.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) first_uar: Option<u32>,
    /// The number of the first EQ.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) first_eq: Option<u8>,
    /// A firmware version that is in flash and runs after the next power cycle.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pending_firmware: Option<FirmwareVersion>,
    /// The chip's number in the health buffer.
    #[serde(default)]
    pub(crate) hardware_id: u32,
    /// An error that is in the health buffer from power-on, and that firmware has survived.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) health_syndrome: Option<u8>,
    /// Whether forced loopback loses every packet, as the port has no link.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) loopback_needs_link: bool,
    /// Current capabilities at power-on, by group and name. Those left out are zero.
    pub capabilities: BTreeMap<String, Fields>,
    /// Maximum capabilities, where they differ from the current ones.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub maximum: BTreeMap<String, Fields>,
}

/// The init pages at a larger `log_max_qp` than that of power-on.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Raised {
    log_max_qp: u8,
    init_pages: u32,
}

/// A card file, checked and in the form that firmware uses.
#[derive(Clone)]
pub(super) struct Profile {
    pub firmware: FirmwareVersion,
    pub pending_firmware: Option<FirmwareVersion>,
    pub psid: String,
    pub device_id: u16,
    pub is_physical: bool,
    /// The generation and the width of its PCIe link.
    pub link: (u8, u8),
    pub hardware_id: u32,
    pub health_syndrome: Option<u8>,
    pub loopback_needs_link: bool,
    /// The part of BAR 0 that holds UARs.
    pub uar_area: Range<u64>,
    pub first_eq: u64,
    pub issi_mask: u64,
    pub vectors: u64,
    pub boot_pages: usize,
    init_pages: usize,
    /// So many more QPs than at power-on cost so many more init pages.
    qp_cost: Option<(u64, u64)>,
    pub request_pages: usize,
    pub pages_from_parent: bool,
    pub capabilities: Capabilities,
}

impl Profile {
    pub fn new(card: &Card, section: &Section) -> Result<Self, Flaw> {
        require(
            u64::from(section.boot_pages) + u64::from(section.init_pages) <= MAX_STARTUP_PAGES,
            "mlx5.init_pages",
            format_args!("and `boot_pages` must add up to at most {MAX_STARTUP_PAGES}"),
        )?;
        require(
            card.pci.bar0_bytes >= SMALLEST_BAR,
            "pci.bar0_bytes",
            format_args!("must be at least {SMALLEST_BAR:#x} on an mlx5 card"),
        )?;
        let registers = 0..init_seg::HEALTH_COUNTER.range().end as u64;
        card.pci.msix.check_clear_of(registers, "the init segment")?;
        let request_pages = section.request_pages.unwrap_or(DEFAULT_REQUEST_PAGES);
        require(
            (1..=MAX_STARTUP_PAGES).contains(&request_pages.into()),
            "mlx5.request_pages",
            format_args!("must be 1 to {MAX_STARTUP_PAGES}"),
        )?;
        let first_uar = u64::from(section.first_uar.unwrap_or(DEFAULT_FIRST_UAR)) << PAGE_SHIFT;
        require(
            (init_seg::BYTES as u64..card.pci.bar0_bytes).contains(&first_uar),
            "mlx5.first_uar",
            "must name a page of BAR0 behind the init segment",
        )?;
        let capabilities = Capabilities::new(&section.capabilities, &section.maximum)?;
        let qp_cost =
            section.raised.map(|raised| raised.cost(section, &capabilities)).transpose()?;
        Ok(Self {
            qp_cost,
            firmware: card.firmware,
            pending_firmware: section.pending_firmware,
            psid: card.psid.clone(),
            device_id: card.pci.device_id,
            is_physical: adapters::identify(card.pci.vendor_id, card.pci.device_id)
                .is_none_or(|product| !product.is_virtual),
            link: (card.pci.link.generation, card.pci.link.width),
            hardware_id: section.hardware_id,
            health_syndrome: section.health_syndrome,
            loopback_needs_link: section.loopback_needs_link,
            uar_area: card.pci.msix.longest_clear_part(first_uar..card.pci.bar0_bytes),
            first_eq: section.first_eq.unwrap_or(DEFAULT_FIRST_EQ).into(),
            issi_mask: section.issi_mask.unwrap_or(DEFAULT_ISSI_MASK).into(),
            vectors: card.pci.msix.vectors.into(),
            boot_pages: section.boot_pages as usize,
            init_pages: section.init_pages as usize,
            request_pages: request_pages as usize,
            pages_from_parent: section.pages_from_parent
                || capabilities.has(cmd_hca_cap::PAGE_REQUEST_DISABLE),
            capabilities,
        })
    }
}

impl Profile {
    pub fn chip(&self) -> Option<Chip> {
        let by_id = CHIPS.into_iter().find(|chip| u32::from(chip.id) == self.hardware_id);
        by_id.or_else(|| CHIPS.into_iter().find(|chip| chip.device_id == self.device_id))
    }

    /// The init pages under these capabilities: each QP beyond those of power-on costs the same.
    pub fn init_pages(&self, current: &Capabilities) -> usize {
        let qps = |capabilities: &Capabilities| capabilities.power(cmd_hca_cap::LOG_MAX_QP);
        let more = qps(current).saturating_sub(qps(&self.capabilities));
        let extra = self.qp_cost.map_or(0, |(per, pages)| more.saturating_mul(pages) / per);
        self.init_pages + saturating_usize(extra.min(MAX_STARTUP_PAGES))
    }
}

impl Raised {
    fn cost(self, section: &Section, at_power_on: &Capabilities) -> Result<(u64, u64), Flaw> {
        let usual = at_power_on.power(cmd_hca_cap::LOG_MAX_QP);
        let qps = 1u64.checked_shl(self.log_max_qp.into()).unwrap_or(0).saturating_sub(usual);
        require(qps > 0, "mlx5.raised.log_max_qp", "must be above the value at power-on")?;
        let pages = self.init_pages.saturating_sub(section.init_pages);
        Ok((qps, pages.into()))
    }
}

/// A version in one word, as the flash registers and the health buffer give it.
pub(super) fn packed(FirmwareVersion { major, minor, sub }: FirmwareVersion) -> u32 {
    VERSION_MAJOR.to_dword(major.into())
        | VERSION_MINOR.to_dword(minor.into())
        | VERSION_SUBMINOR.to_dword(sub.into())
}
