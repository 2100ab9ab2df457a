//! What a log says of its PCI devices.

use std::collections::{HashMap, HashSet};
use std::rc::Rc;

use hw_defs::adapters::{self, Family};
use hw_defs::hcr::PAGE_BYTES;

use super::event::{Item, Learned, LogEvent, Subject};
use super::message::family_of;
use super::nodes::{Nodes, device_label};
use crate::base::PciAddress;
use crate::observation::Node;
use crate::results::{DeviceInfo, IcmMap, IcmTable, LoggedAdapter};

pub(super) const MAX_ADAPTERS: usize = 2048;
const MAX_OTHERS: usize = 8192;
const MAX_NAME_BYTES: usize = 40;
const OTHER_FIRMWARE: &str = "other firmware";

#[derive(Default)]
pub(super) struct Devices {
    /// In the order in which they appear.
    adapters: Vec<KnownAdapter>,
    places: HashMap<(Node, Subject), usize>,
    adapter_addresses: HashSet<PciAddress>,
    /// Of all nodes together, since most are noted before their line's node is known.
    others: HashMap<PciAddress, Other>,
    bridges: HashMap<(Node, PciAddress), (u8, u8)>,
    pub(super) overflowed: bool,
}

struct KnownAdapter {
    node: Node,
    subject: Subject,
    family: Family,
    product: Option<&'static adapters::Product>,
    /// The last version in the log.
    firmware: Option<String>,
    /// The version as far as `follow_firmware` has come.
    running: Option<Rc<str>>,
    /// The log holds a boot or a probe, so a version may not hold for what came before it.
    was_started: bool,
    facts: Vec<(&'static str, String)>,
    tables: Vec<IcmTable>,
}

/// A device that is not known to be an adapter.
#[derive(Default)]
struct Other {
    /// Its driver or its ids, if they show that it is another vendor's.
    owner: Option<String>,
    passed_through: bool,
    is_port: bool,
}

/// Whose business a device is.
pub(super) enum Kinship {
    Adapter,
    /// The log does not say, and it may well be the adapter that the user has in mind.
    Possible,
    Foreign(Option<String>),
}

impl Devices {
    fn adapter(&self, node: Node, subject: &Subject) -> Option<&KnownAdapter> {
        Some(&self.adapters[*self.places.get(&(node, subject.clone()))?])
    }

    fn adapter_mut(&mut self, node: Node, subject: &Subject) -> Option<&mut KnownAdapter> {
        Some(&mut self.adapters[*self.places.get(&(node, subject.clone()))?])
    }

    pub(super) fn is_adapter_on_some_node(&self, address: PciAddress) -> bool {
        self.adapter_addresses.contains(&address)
    }

    pub(super) fn family_of(&self, node: Node, subject: &Subject) -> Option<Family> {
        Some(self.adapter(node, subject)?.family)
    }

    pub(super) fn addresses(&self, node: Node) -> impl Iterator<Item = (PciAddress, Family)> {
        self.adapters.iter().filter_map(move |adapter| match adapter.subject {
            Subject::Address(address) if adapter.node == node => Some((address, adapter.family)),
            _ => None,
        })
    }

    pub(super) fn add(&mut self, node: Node, subject: &Subject, family: Family) {
        if self.adapter(node, subject).is_some() {
            return;
        }
        if self.adapters.len() == MAX_ADAPTERS {
            self.overflowed = true;
            return;
        }
        if let Subject::Address(address) = *subject {
            self.adapter_addresses.insert(address);
        }
        self.places.insert((node, subject.clone()), self.adapters.len());
        self.adapters.push(KnownAdapter {
            node,
            subject: subject.clone(),
            family,
            product: None,
            firmware: None,
            running: None,
            was_started: false,
            facts: Vec::new(),
            tables: Vec::new(),
        });
    }

    pub(super) fn note_driver(&mut self, node: Node, address: PciAddress, driver: &str) {
        match family_of(driver) {
            Some(family) => self.add(node, &Subject::Address(address), family),
            None => self.note_other_driver(address, driver),
        }
    }

    pub(super) fn note_other_driver(&mut self, address: PciAddress, driver: &str) {
        let Some(other) = self.other(address) else { return };
        other.is_port |= matches!(driver, "pcieport" | "pcieport-driver" | "pciehp" | "dpc");
        match driver {
            "vfio" | "vfio-pci" | "vfio_pci" | "pci-stub" | "pciback" => {
                other.passed_through = true
            }
            // The PCI core speaks for any device, and so does prose.
            "" | "pci" | "device" | "of" | "on" | "for" | "at" | "from" => {}
            _ if other.owner.is_none() && driver.len() <= MAX_NAME_BYTES => {
                other.owner = Some(format!("driver {driver}"));
            }
            _ => {}
        }
    }

    fn other(&mut self, address: PciAddress) -> Option<&mut Other> {
        let has_room = self.others.len() < MAX_OTHERS || self.others.contains_key(&address);
        has_room.then(|| self.others.entry(address).or_default())
    }

    pub(super) fn learn(&mut self, node: Node, subject: &Subject, learned: &Learned) {
        match (subject, learned) {
            (&Subject::Address(address), &Learned::Ids { vendor, device }) => {
                match adapters::identify(vendor, device) {
                    Some(product) => self.add(node, subject, product.family),
                    None => self.other(address).into_iter().for_each(|other| {
                        other.owner = Some(format!("PCI id {vendor:04x}:{device:04x}"));
                    }),
                }
            }
            (&Subject::Address(bridge), &Learned::Buses(first, last))
                if self.bridges.len() < MAX_OTHERS =>
            {
                self.bridges.insert((node, bridge), (first, last));
            }
            _ => {}
        }
        if let Some(adapter) = self.adapter_mut(node, subject) {
            adapter.learn(learned);
        }
    }

    /// Gives each item the firmware of its time. A boot or a new probe may bring another.
    pub(super) fn follow_firmware(&mut self, items: &mut [Item]) {
        for item in items {
            let node = item.position.node;
            if matches!(item.event, LogEvent::Boot) {
                let own = self.adapters.iter_mut().filter(|adapter| adapter.node == node);
                own.for_each(|adapter| (adapter.running, adapter.was_started) = (None, true));
            } else if let Some(adapter) = self.adapter_mut(node, &item.subject) {
                if matches!(item.event, LogEvent::Probe) || item.event.firmware().is_some() {
                    adapter.running = item.event.firmware().map(|version| cut(version).into());
                    adapter.was_started |= !matches!(item.event, LogEvent::Health(_));
                }
                item.firmware.clone_from(&adapter.running);
            }
        }
    }

    /// Says what was `running` during a problem, unless the list of adapters leaves no doubt.
    pub(super) fn firmware_note(
        &self,
        node: Node,
        subject: &Subject,
        running: &[Rc<str>],
    ) -> Option<String> {
        let adapter = self.adapter(node, subject)?;
        let last = adapter.firmware.as_deref()?;
        let has_changed = adapter.facts.iter().any(|fact| fact.0 == OTHER_FIRMWARE);
        match running {
            [] => adapter.was_started.then(|| {
                "The log does not show which firmware was running at the time.".to_owned()
            }),
            [only] if **only == *last => {
                has_changed.then(|| format!("Firmware {last} was running at the time."))
            }
            [only] => Some(format!(
                "Firmware {only} was running at the time; the last version in the log is {last}."
            )),
            several => Some(format!("It happened under firmware {}.", several.join(" and "))),
        }
    }

    /// The first adapter below a bridge. `None` if the log does not show the bridge's buses.
    pub(super) fn below(&self, node: Node, bridge: PciAddress) -> Option<Option<PciAddress>> {
        let &(first, last) = self.bridges.get(&(node, bridge))?;
        let mut addresses = self.addresses(node).map(|(address, _)| address);
        Some(addresses.find(|address| {
            address.domain == bridge.domain && (first..=last).contains(&address.bus)
        }))
    }

    /// The device under VFIO or a stub driver, if the log shows just one.
    pub(super) fn only_passed_through(&self) -> Option<PciAddress> {
        let mut all = self.others.iter().filter(|(_, other)| other.passed_through);
        all.next().filter(|_| all.next().is_none()).map(|(&address, _)| address)
    }

    pub(super) fn is_port(&self, node: Node, address: PciAddress) -> bool {
        self.bridges.contains_key(&(node, address))
            || self.others.get(&address).is_some_and(|other| other.is_port)
    }

    /// Whether this is a port that an adapter may be behind, for all that the log shows.
    pub(super) fn may_lead_to_adapter(&self, node: Node, subject: &Subject) -> bool {
        let &Subject::Address(port) = subject else { return false };
        let leads_elsewhere =
            self.below(node, port) == Some(None) && self.addresses(node).next().is_some();
        self.is_port(node, port) && self.adapter(node, subject).is_none() && !leads_elsewhere
    }

    pub(super) fn kinship(&self, node: Node, subject: &Subject) -> Kinship {
        let address = match *subject {
            Subject::Address(address) | Subject::Requester(address) => address,
            Subject::Domain(_) if self.adapters.iter().any(|adapter| adapter.node == node) => {
                return Kinship::Foreign(None);
            }
            Subject::Domain(_) => return Kinship::Possible,
            Subject::Name(_) | Subject::Unnamed => return Kinship::Adapter,
        };
        let slot = |address: PciAddress| PciAddress { function: 0, ..address };
        match self.others.get(&address) {
            _ if self.adapter(node, &Subject::Address(address)).is_some() => Kinship::Adapter,
            Some(Other { owner: Some(owner), .. }) => Kinship::Foreign(Some(owner.clone())),
            _ if self.addresses(node).any(|(adapter, _)| slot(adapter) == slot(address)) => {
                Kinship::Adapter
            }
            Some(Other { passed_through: true, .. }) => Kinship::Possible,
            _ if self.addresses(node).next().is_none() => Kinship::Possible,
            _ => Kinship::Foreign(None),
        }
    }

    pub(super) fn into_report(self, nodes: &Nodes) -> Vec<(DeviceInfo, LoggedAdapter)> {
        self.adapters.into_iter().filter_map(|adapter| adapter.into_report(nodes)).collect()
    }
}

fn cut(version: &str) -> &str {
    &version[..version.len().min(MAX_NAME_BYTES)]
}

impl KnownAdapter {
    fn learn(&mut self, learned: &Learned) {
        match learned {
            Learned::Firmware(version) => self.set_firmware(version),
            Learned::Interface(version, commands) => {
                self.set_firmware(version);
                self.set("commands", commands);
            }
            Learned::Ids { vendor, device } => {
                self.product = adapters::identify(*vendor, *device);
                self.set("PCI id", &format!("{vendor:04x}:{device:04x}"));
            }
            Learned::Product(product) => self.product = self.product.or(Some(product)),
            Learned::Fact(name, value) => self.set(name, value),
            Learned::NopPassed => self.set("NOP test", "passed"),
            Learned::Table(table) => {
                self.tables.retain(|known| known.name != table.name);
                self.tables.push(table.clone());
            }
            &Learned::Area { names: [area, list], chunks, kibibytes } => {
                self.set(area, &format!("{kibibytes} KB"));
                if chunks > 1 && chunks.checked_mul(PAGE_BYTES >> 10) == Some(kibibytes) {
                    self.set(list, &format!("{chunks} of one page each, as `hcadiag dma` tests"));
                }
            }
            Learned::Buses(..) => {}
        }
    }

    fn set_firmware(&mut self, version: &str) {
        let version = cut(version);
        if let Some(earlier) =
            self.firmware.replace(version.to_owned()).filter(|earlier| earlier != version)
        {
            self.set(OTHER_FIRMWARE, &earlier);
        }
    }

    fn set(&mut self, name: &'static str, value: &str) {
        let value = value[..value.len().min(2 * MAX_NAME_BYTES)].to_owned();
        match self.facts.iter_mut().find(|fact| fact.0 == name) {
            Some(fact) => fact.1 = value,
            None => self.facts.push((name, value)),
        }
    }

    fn into_report(mut self, nodes: &Nodes) -> Option<(DeviceInfo, LoggedAdapter)> {
        let address = device_label(&self.subject.label()?, nodes.name(self.node));
        let by_firmware = || product_running(self.family, self.firmware.as_deref()?);
        let name = self.product.or_else(by_firmware).map(|product| product.name.to_owned());
        self.tables.sort_by_key(|table| table.offset);
        let icm = (!self.tables.is_empty()).then(|| IcmMap {
            total_bytes: self
                .tables
                .iter()
                .fold(0, |total, table| table.bytes.saturating_add(total)),
            tables: self.tables,
            ..IcmMap::default()
        });
        let facts = self.facts.into_iter().map(|(name, value)| (name.to_owned(), value)).collect();
        let info = DeviceInfo {
            address: address.clone(),
            family: Some(self.family.to_string()),
            name,
            firmware: self.firmware,
            ..DeviceInfo::default()
        };
        Some((info, LoggedAdapter { address, facts, icm }))
    }
}

/// Each chip has its own major firmware version, except in mlx4. From `mthca_hca_table` in Linux,
/// and the supported firmware versions in the manuals of NVIDIA's MFT and mlxup.
pub(crate) fn product_running(
    family: Family,
    firmware: &str,
) -> Option<&'static adapters::Product> {
    let device_id = match (family, firmware.split('.').next()?) {
        (Family::Mthca, "1") => 0x6274,
        (Family::Mthca, "3") => 0x5a44,
        (Family::Mthca, "4") => 0x6278,
        (Family::Mthca, "5") => 0x6282,
        (Family::Mlx5, "10") => 0x1011,
        (Family::Mlx5, "12") => 0x1013,
        (Family::Mlx5, "14") => 0x1015,
        (Family::Mlx5, "16") => 0x1017,
        (Family::Mlx5, "18") => 0xa2d2,
        (Family::Mlx5, "20") => 0x101b,
        (Family::Mlx5, "22") => 0x101d,
        (Family::Mlx5, "24") => 0xa2d6,
        (Family::Mlx5, "26") => 0x101f,
        (Family::Mlx5, "28") => 0x1021,
        (Family::Mlx5, "32") => 0xa2dc,
        (Family::Mlx5, "40") => 0x1023,
        (Family::Mlx5, "82") => 0x1025,
        _ => return None,
    };
    adapters::identify(adapters::VENDOR_MELLANOX, device_id)
}
