//! A function on this host's PCI bus.

use hw_defs::adapters::{Family, Product};

use super::Options;
use super::backend::{Backend, Impact, Unable};
use crate::base::PciAddress;
use crate::bus::Bus;
use crate::bus::vfio::{Notices, OpenError, VfioBus};
use crate::observation::{Access, Observed, Pcie, Sharing};
use crate::snapshot;
use crate::sources::host::{Function, Host, Intent, Lock, Rebind, Vpd};
use crate::sources::kernel_log::Watch;

pub(super) struct PciBackend {
    host: Host,
    address: PciAddress,
    /// Held from before `--bind` until after its release.
    lock: Option<Lock>,
    must_release: bool,
    notices: Option<Notices>,
    kernel_log: Option<Watch>,
}

impl PciBackend {
    pub(super) fn new(host: Host, address: PciAddress) -> Self {
        Self { host, address, lock: None, must_release: false, notices: None, kernel_log: None }
    }

    /// All that comes before opening. It gives the siblings that are active.
    fn prepare(&mut self, options: &Options, impact: Impact) -> Result<Vec<Observed>, Unable> {
        let function = self.host.function(self.address);
        let lock = self.lock.insert(function.lock().map_err(|busy| Unable(vec![busy.into()]))?);
        let (how, siblings) = (rebind(options), active_siblings(&function, options, impact));
        let is_refused = siblings.as_ref().is_some_and(Sharing::forbids_the_run);
        let siblings = Vec::from_iter(siblings.map(Observed::from));
        let refuse = |obstacles: Vec<Observed>| Unable([obstacles, siblings.clone()].concat());
        if is_refused {
            return Err(refuse(Vec::new()));
        }
        if let Some(tool) = function.tool_at_work(!options.shared_card) {
            return Err(refuse(vec![tool.into()]));
        }
        let mut saved = Vec::new();
        if options.bind {
            let save = |address| snapshot::save_if_failed(&self.host, address, &options.cancel);
            let change = function.bind(lock, how, &save);
            if change.failed {
                return Err(refuse(change.observed));
            }
            saved = change.observed;
            self.must_release = function.was_bound_here();
        }
        match function.obstacles() {
            obstacles if obstacles.is_empty() => Ok([siblings, saved].concat()),
            obstacles => Err(refuse([obstacles, saved].concat())),
        }
    }

    /// Whoever has asked for the function is changing its driver now, and has the last word on it.
    fn release(&mut self, is_requested: bool) -> Vec<Observed> {
        let function = self.host.function(self.address);
        match self.lock.take().filter(|_| std::mem::take(&mut self.must_release)) {
            Some(mut lock) if is_requested => function.release_the_others(&mut lock).observed,
            Some(mut lock) => function.release(&mut lock, Rebind::default()).observed,
            None => Vec::new(),
        }
    }
}

impl Backend for PciBackend {
    fn product(&self) -> Result<&'static Product, Unable> {
        let adapter = self.host.adapter(self.address);
        adapter.map(|(_, product)| product).map_err(|problem| Unable(vec![problem.into()]))
    }

    fn vpd(&self) -> Vpd {
        self.host.function(self.address).vpd()
    }

    fn open(
        &mut self,
        options: &Options,
        impact: Impact,
    ) -> Result<(Box<dyn Bus>, Vec<Observed>), Unable> {
        let mut surroundings = self.prepare(options, impact)?;
        let function = self.host.function(self.address);
        let (bus, notices) = VfioBus::open(self.address, function.directory(), &options.cancel)
            .map_err(|error| {
                Unable([vec![explain(error, &function)], surroundings.clone()].concat())
            })?;
        let bus = bus.beside(&function.pci_windows(), function.intx_sharers());
        self.notices = Some(notices);
        // From after the reset, so that a fault left over from the last driver does not count.
        self.kernel_log = Some(Watch::start());
        if !bus.can_reset() {
            let methods = function.reset_methods();
            let has_own_reset = self.product()?.family != Family::Mlx5;
            surroundings.extend(
                (!methods.is_empty()).then(|| Pcie::ResetFailed { methods, has_own_reset }.into()),
            );
        }
        Ok((Box::new(bus), surroundings))
    }

    fn allow(&self, options: &Options, impact: Impact) -> Result<(), Unable> {
        let siblings = active_siblings(&self.host.function(self.address), options, impact);
        siblings.filter(Sharing::forbids_the_run).map_or(Ok(()), |it| Err(Unable(vec![it.into()])))
    }

    fn close(&mut self) -> Vec<Observed> {
        let mut observed =
            self.kernel_log.take().map_or(Vec::new(), |log| log.finish(self.address));
        let heard = self.notices.take().map(Notices::finish);
        let (is_requested, errors) =
            heard.map_or((false, 0), |heard| (heard.release_requested, heard.uncorrectable_errors));
        observed.extend(is_requested.then(|| Sharing::Requested.into()));
        observed.extend((errors > 0).then(|| Pcie::ErrorsSignalled(errors).into()));
        observed.extend(self.release(is_requested));
        observed
    }
}

impl Drop for PciBackend {
    fn drop(&mut self) {
        if !self.release(false).is_empty() {
            log::error!("{0} was not given back; run `hcadiag release {0}`", self.address);
        }
    }
}

fn rebind(options: &Options) -> Rebind {
    Rebind { whole_card: options.bind && options.whole_card, ..Rebind::default() }
}

fn active_siblings(function: &Function<'_>, options: &Options, impact: Impact) -> Option<Sharing> {
    let intent = match impact {
        _ if options.shared_card => Intent::Harmless,
        Impact::Contained => Intent::Open,
        Impact::WholeCard => Intent::Strain,
    };
    function.active_siblings(intent, &function.taken_along(rebind(options)))
}

fn explain(error: OpenError, function: &Function<'_>) -> Observed {
    match (error, function.direct_regions()) {
        (OpenError::Busy, _) => Sharing::Busy(function.vfio_users()).into(),
        (OpenError::NoType1, _) => Access::NoType1.into(),
        (OpenError::NotPermitted, Some(Access::DirectRegions { regions, is_refused: true }))
        | (OpenError::NotAttached(_), Some(Access::DirectRegions { regions, .. })) => {
            Access::DirectRegions { regions, is_refused: true }.into()
        }
        (OpenError::NotPermitted, _) => Access::NoInterruptRemapping { tolerated: false }.into(),
        _ if function.is_unresponsive() => Pcie::Unresponsive.into(),
        (error, _) => Access::OpenFailed(error.to_string()).into(),
    }
}

/// They stop short of opening, which only a real kernel can answer: that is the lab's part.
#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::diagnosis::{Source, diagnose};
    use crate::sources::host::testing::*;

    fn backend(tree: &Arc<Tree>, device: &str) -> PciBackend {
        PciBackend::new(tree.host(), address(device))
    }

    /// Whether the run may go ahead, and the codes of what is said.
    fn prepare(backend: &mut PciBackend, options: &Options, impact: Impact) -> (bool, String) {
        let outcome = backend.prepare(options, impact);
        let may = outcome.is_ok();
        let findings = diagnose(&outcome.unwrap_or_else(|Unable(why)| why), Source::Live);
        (may, findings.into_iter().map(|finding| finding.code).collect::<Vec<_>>().join(" "))
    }

    #[test]
    fn an_active_sibling_is_named_and_is_not_disturbed_unasked() {
        fn add_port(tree: &Tree, driver: &str) {
            tree.add(SIBLING, (0x15b3, 0x1015), 8, Some(driver));
        }
        // The device, whether its reset stays clear of the sibling, and the card.
        type Case = (&'static str, bool, fn(&Tree));
        let cases: [Case; 6] = [
            (CARD, true, |tree| add_port(tree, "mlx5_core")),
            (CARD, true, |tree| {
                add_port(tree, "vfio-pci");
                tree.set(SIBLING, "enable", "1");
            }),
            (VF, true, |tree| tree.add_virtual_function(None)),
            (CARD, false, |tree| tree.add_virtual_function(Some("mlx5_core"))),
            (CARD, false, |tree| {
                add_port(tree, "mlx5_core");
                tree.set(CARD, "reset_method", "bus");
            }),
            (CARD, false, |tree| {
                add_port(tree, "mlx4_core");
                tree.set(CARD, "device", "0x1003");
            }),
        ];
        let accepted = Options { shared_card: true, ..Options::default() };
        for (device, is_contained, build) in cases {
            let tree = Tree::new();
            build(&tree);
            tree.attach(device, "vfio-pci");
            for (options, impact, may) in [
                (&Options::default(), Impact::Contained, is_contained),
                (&Options::default(), Impact::WholeCard, false),
                (&accepted, Impact::WholeCard, true),
            ] {
                let outcome = prepare(&mut backend(&tree, device), options, impact);
                assert_eq!(outcome, (may, "host.shared-card".to_owned()));
            }
        }
    }

    #[test]
    fn an_idle_sibling_and_another_card_are_no_concern() {
        let tree = Tree::new();
        tree.attach(CARD, "mlx5_vfio_pci");
        tree.add(SIBLING, (0x15b3, 0x1015), 8, Some("vfio-pci"));
        tree.add(NEIGHBOUR, (0x15b3, 0x1015), 9, Some("mlx5_core"));
        let outcome = prepare(&mut backend(&tree, CARD), &Options::default(), Impact::WholeCard);
        assert_eq!(outcome, (true, String::new()));
    }

    #[test]
    fn bind_is_undone_by_closing_or_dropping_but_not_by_a_second_run() {
        let (tree, options) = (Tree::new(), Options { bind: true, ..Options::default() });
        for closes in [true, false] {
            let (mut first, mut second) = (backend(&tree, CARD), backend(&tree, CARD));
            assert!(prepare(&mut first, &options, Impact::Contained).0);
            let outcome = prepare(&mut second, &options, Impact::Contained);
            assert_eq!(outcome, (false, "host.busy".to_owned()));
            drop(second);
            assert_eq!(tree.binding(CARD).0.unwrap(), "vfio-pci");
            if closes {
                assert!(first.close().is_empty());
            } else {
                drop(first);
            }
            assert_eq!(tree.binding(CARD).0.unwrap(), "mlx5_core");
        }
    }

    #[test]
    fn a_virtual_function_shares_its_card_though_no_parent_shows() {
        let tree = Tree::new();
        tree.set(CARD, "device", "0x101e");
        tree.attach(CARD, "vfio-pci");
        for (shared_card, impact, may) in [
            (false, Impact::Contained, true),
            (false, Impact::WholeCard, false),
            (true, Impact::WholeCard, true),
        ] {
            let options = Options { shared_card, ..Options::default() };
            let outcome = prepare(&mut backend(&tree, CARD), &options, impact);
            assert_eq!(outcome, (may, "host.shared-card".to_owned()));
        }
    }

    #[test]
    fn a_firmware_tool_keeps_a_function_on_vfio_from_being_reset() {
        for (flashed, shared_card, may) in
            [(CARD, true, false), (SIBLING, false, false), (SIBLING, true, true)]
        {
            let tree = Tree::new();
            tree.attach(CARD, "vfio-pci");
            tree.add(SIBLING, (0x15b3, 0x1015), 8, None);
            tree.start_flashing(flashed, "config");
            let options = Options { shared_card, ..Options::default() };
            let outcome = prepare(&mut backend(&tree, CARD), &options, Impact::Contained);
            assert_eq!(outcome, (may, if may { "" } else { "host.in-use" }.to_owned()));
        }
    }

    #[test]
    fn the_whole_card_has_no_active_sibling_and_is_given_back() {
        for is_requested in [false, true] {
            let tree = Tree::new();
            tree.add(SIBLING, (0x15b3, 0x1015), 7, Some("mlx5_core"));
            let options = Options { bind: true, whole_card: true, ..Options::default() };
            let mut backend = backend(&tree, CARD);
            assert_eq!(prepare(&mut backend, &options, Impact::WholeCard), (true, String::new()));
            assert_eq!(tree.binding(SIBLING).0.unwrap(), "vfio-pci");
            assert!(backend.release(is_requested).is_empty());
            let own = if is_requested { "vfio-pci" } else { "mlx5_core" };
            assert_eq!([CARD, SIBLING].map(|it| tree.binding(it).0.unwrap()), [own, "mlx5_core"]);
        }
    }

    #[test]
    fn a_refusal_by_the_kernel_is_laid_to_a_direct_region_only_where_that_can_be_why() {
        let einval = || OpenError::NotAttached("Invalid argument".to_owned());
        for (kernel, error, code) in [
            (Some(("5.15.0", "dmar0")), OpenError::NotPermitted, "host.reserved-region"),
            (Some(("6.12.0", "dmar0")), einval(), "host.reserved-region"),
            (Some(("5.14.0-503.el9", "ivhd0")), einval(), "host.reserved-region"),
            (Some(("5.15.0", "ivhd0")), OpenError::NotPermitted, "host.no-interrupt-remapping"),
            (None, OpenError::NotPermitted, "host.no-interrupt-remapping"),
            (None, einval(), "host.open-failed"),
        ] {
            let tree = Tree::new();
            kernel.inspect(|(release, iommu)| tree.reserve_region(release, iommu));
            let seen = explain(error, &tree.host().function(address(CARD)));
            assert_eq!(diagnose(&[seen], Source::Live)[0].code, code, "{kernel:?}");
        }
    }

    /// As on arm64, where the bridge's group shows that the function will get one.
    #[test]
    fn a_function_that_has_never_had_a_driver_is_not_said_to_lack_an_iommu() {
        for (without_group, code) in
            [(&[CARD][..], "host.wrong-driver"), (&[CARD, PORT], "host.no-iommu")]
        {
            let tree = Tree::new();
            tree.remove(&of(CARD, "driver"));
            tree.remove(&of(CARD, "net"));
            without_group.iter().for_each(|device| tree.remove(&of(device, "iommu_group")));
            let mut options = Options::default();
            let outcome = prepare(&mut backend(&tree, CARD), &options, Impact::Contained);
            assert_eq!(outcome, (false, code.to_owned()));

            // This tree gives no group even then, and the run must not go on without one.
            options.bind = true;
            let outcome = prepare(&mut backend(&tree, CARD), &options, Impact::Contained);
            assert_eq!(outcome, (false, "host.no-iommu".to_owned()));
            assert_eq!(tree.writes.lock().is_empty(), code == "host.no-iommu");
        }
    }

    #[test]
    fn a_refused_run_binds_nothing() {
        let (tree, options) = (Tree::new(), Options { bind: true, ..Options::default() });
        tree.add(SIBLING, (0x15b3, 0x1015), 8, Some("mlx5_core"));
        assert!(!prepare(&mut backend(&tree, CARD), &options, Impact::WholeCard).0);
        tree.set(CARD, "net/ens1f0/flags", "0x1003");
        let outcome = prepare(&mut backend(&tree, CARD), &options, Impact::Contained);
        assert_eq!(outcome, (false, "host.in-use host.shared-card".to_owned()));
        assert!(tree.writes.lock().is_empty());
    }
}
