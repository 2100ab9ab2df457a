//! A function's place on the bus: BARs, power, reset, link, and agreement with its bridges.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use hw_defs::adapters::Family;
use hw_defs::pci::{
    self, AcsCapabilities, AcsControl, Capability, ConfigWord, DeviceControl, ExpressFlags,
    ExtendedCapability, LinkControl, express,
};

use super::{Function, sysfs};
use crate::observation::Pcie;

impl Function<'_> {
    pub(super) fn bus_problems(&self) -> Vec<Pcie> {
        // Reading config space wakes a sleeping function, so its power state comes first.
        let power = self.power_problem();
        if self.is_unresponsive() {
            return [Pcie::Unresponsive].into_iter().chain(power).collect();
        }
        // A virtual function has its physical function's link and settings.
        let physical = self.physical();
        let bridges = physical.bridges();
        let port = bridges.first();
        let link = physical.link().filter(|link| link.is_degraded());
        let open_ports = bridges.iter().filter(|it| it.lets_requests_across() == Some(true));
        let open_ports: Vec<_> = open_ports.map(|port| port.address).collect();
        let mut problems = vec![
            power,
            self.reset_methods().is_empty().then_some(Pcie::NoReset),
            link.map(|link| Pcie::LinkDegraded { link, port: port.and_then(Function::link) }),
            port.and_then(|port| physical.payload_mismatch(port)),
            bridges.last().and_then(|root_port| physical.boundary_mismatch(root_port)),
            port.and_then(|port| physical.missing_ari(port)),
            (!open_ports.is_empty()).then_some(Pcie::NoAcs(open_ports)),
            self.shared_intx(),
        ];
        for reporter in [&physical].into_iter().chain(port) {
            problems.extend(reporter.aer_counts());
        }
        problems.into_iter().flatten().collect()
    }

    pub(crate) fn is_unresponsive(&self) -> bool {
        let class = self.config::<4>(pci::CLASS_REVISION).map(u32::from_le_bytes);
        class == Some(pci::ALL_ONES)
    }

    /// The kernel shows only root more of config space than the header.
    pub(crate) fn shows_capabilities(&self) -> bool {
        self.config::<1>(pci::LEGACY_CONFIG_BYTES as u16 - 1).is_some()
    }

    /// Of the BARs that its driver needs: registers, and on the older families doorbells.
    pub(super) fn unassigned_bars(&self) -> impl Iterator<Item = Pcie> {
        let needed: &[u8] = match self.product() {
            Some(product) if product.family != Family::Mlx5 && !product.is_virtual => &[0, 2],
            _ => &[0],
        };
        let resources = self.resources();
        let is_unassigned =
            move |bar: &u8| resources.get(usize::from(*bar)).is_some_and(|it| !it.is_assigned());
        needed.iter().copied().filter(is_unassigned).map(Pcie::BarUnassigned)
    }

    /// vfio-pci parks an idle function in D3hot, and one without a driver is `unknown`.
    fn power_problem(&self) -> Option<Pcie> {
        let state = self.text("power_state")?;
        let is_usual =
            ["D0", "unknown"].contains(&state.as_str()) || state == "D3hot" && self.is_on_vfio();
        (!is_usual).then_some(Pcie::PowerState(state))
    }

    /// A smaller size at the card does no harm while its reads ask for no more than that, which is
    /// how `pci=pcie_bus_perf` sets a bus up.
    fn payload_mismatch(&self, bridge: &Self) -> Option<Pcie> {
        let (own, bridges): (DeviceControl, DeviceControl) = (self.express()?, bridge.express()?);
        let [bytes, read_bytes, bridge_bytes] =
            [own.payload(), own.read_request(), bridges.payload()]
                .map(|code| express::size_in_bytes(code.into()));
        let mismatch =
            Pcie::PayloadMismatch { bytes, read_bytes, bridge: bridge.address, bridge_bytes };
        (bytes > bridge_bytes || bytes < bridge_bytes.min(read_bytes)).then_some(mismatch)
    }

    /// The other way round is harmless: every multiple of 128 is one of 64.
    fn boundary_mismatch(&self, root_port: &Self) -> Option<Pcie> {
        let boundary = |it: &Self| it.express().map(|control: LinkControl| control.rcb());
        (boundary(self)? && !boundary(root_port)?).then(|| Pcie::BoundaryMismatch {
            function: self.address,
            root_port: root_port.address,
            is_locked_down: sysfs::text(&self.host.path("sys/kernel/security/lockdown"))
                .is_some_and(|levels| !levels.contains("[none]")),
        })
    }

    fn missing_ari(&self, bridge: &Self) -> Option<Pcie> {
        (self.number("sriov_totalvfs")? > 0 && self.number("ari_enabled")? == 0).then(|| {
            Pcie::NoAri {
                bridge: bridge.address,
                has_virtual_functions: !self.virtual_functions().is_empty(),
            }
        })
    }

    /// The kernel reads ACS when it forms the groups, so they do not show a later change.
    fn lets_requests_across(&self) -> Option<bool> {
        if u32::from(self.express::<ExpressFlags>()?.port_type()) != express::TYPE_DOWNSTREAM {
            return Some(false);
        }
        let read = |offset| self.config(offset).map(u32::from_le_bytes).ok_or(());
        let Some(capability) = pci::find_extended_capability(ExtendedCapability::ACS, read).ok()?
        else {
            return Some(true);
        };
        let can_redirect = self.word::<AcsCapabilities>(capability)?.request_redirect();
        let redirects = self.word::<AcsControl>(capability)?.request_redirect();
        Some(can_redirect && !redirects)
    }

    fn shared_intx(&self) -> Option<Pcie> {
        let (irq, others) = (self.number("irq")?, self.intx_sharers());
        let is_infinihost = self.product()?.family == Family::Mthca;
        (!others.is_empty()).then_some(Pcie::SharedIntx { irq, others, is_infinihost })
    }

    /// The handlers of other devices on its INTx line.
    pub(crate) fn intx_sharers(&self) -> Vec<String> {
        let irq = self.number("irq").filter(|&irq| irq != 0);
        let actions = irq.map(|irq| self.host.path(&format!("sys/kernel/irq/{irq}/actions")));
        let handlers = actions.and_then(|actions| sysfs::text(&actions)).unwrap_or_default();
        let own = self.address.to_string();
        let foreign = handlers.split(',').filter(|name| !name.is_empty() && !name.contains(&own));
        foreign.map(str::to_owned).collect()
    }

    /// The uncorrectable ones, and the correctable ones.
    pub(crate) fn aer_counts(&self) -> [Option<Pcie>; 2] {
        [
            self.error_counts(&["aer_dev_fatal", "aer_dev_nonfatal"], true),
            self.error_counts(&["aer_dev_correctable"], false),
        ]
    }

    fn error_counts(&self, attributes: &[&str], uncorrectable: bool) -> Option<Pcie> {
        let tables: Vec<String> = attributes.iter().filter_map(|name| self.text(name)).collect();
        let count = |line: &str| {
            let (name, count) = line.rsplit_once(' ')?;
            Some((name.to_owned(), count.parse().ok().filter(|&count| count > 0)?))
        };
        let counts: Vec<_> =
            tables.iter().flat_map(|table| table.lines()).filter_map(count).collect();
        let reporter = self.address;
        (!counts.is_empty()).then_some(Pcie::AerCounts { reporter, counts, uncorrectable })
    }

    /// A register of the PCI Express capability.
    fn express<W: ConfigWord>(&self) -> Option<W> {
        let read = |offset| self.config(offset).map(u16::from_le_bytes).ok_or(());
        self.word(pci::find_capability(Capability::EXPRESS, read).ok()??)
    }

    fn word<W: ConfigWord>(&self, capability: u16) -> Option<W> {
        W::read(capability, |offset, bytes| self.read_config(offset, bytes)).ok()
    }

    pub(super) fn config<const N: usize>(&self, offset: u16) -> Option<[u8; N]> {
        let mut bytes = [0; N];
        self.read_config(offset, &mut bytes).ok().map(|()| bytes)
    }

    /// Only the bytes asked for: the older families must not have all of config space read.
    fn read_config(&self, offset: u16, bytes: &mut [u8]) -> io::Result<()> {
        File::open(self.path("config"))?.read_exact_at(bytes, offset.into())
    }
}
