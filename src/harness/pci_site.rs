//! A function on this host's PCI bus.

use hw_defs::adapters::{Family, Product};

use super::Options;
use super::site::{Impact, Refusal, Site};
use crate::address::PciAddress;
use crate::bus::Bus;
use crate::bus::vfio::{Notices, OpenError, VfioBus};
use crate::host::{Function, Host, Intent, Lock, Rebind};
use crate::kernel_log::Watch;
use crate::observation::{Access, Observed, Pcie, Sharing};

pub(super) struct PciSite {
    host: Host,
    address: PciAddress,
    /// Held from before `--bind` until after its release.
    lock: Option<Lock>,
    must_release: bool,
    notices: Option<Notices>,
    kernel_log: Option<Watch>,
}

impl PciSite {
    pub(super) fn new(host: Host, address: PciAddress) -> Self {
        Self { host, address, lock: None, must_release: false, notices: None, kernel_log: None }
    }

    /// All that comes before opening. It gives the siblings that are active.
    fn prepare(&mut self, options: &Options, impact: Impact) -> Result<Vec<Observed>, Refusal> {
        let function = self.host.function(self.address);
        let lock = self.lock.insert(function.lock().map_err(|busy| Refusal(vec![busy.into()]))?);
        let siblings = function.active_siblings(match impact {
            _ if options.shared_card => Intent::Harmless,
            Impact::Contained => Intent::Open,
            Impact::WholeCard => Intent::Strain,
        });
        let is_refused = matches!(siblings, Some(Sharing::Siblings { refused: true, .. }));
        let siblings = Vec::from_iter(siblings.map(Observed::from));
        let refuse = |obstacles: Vec<Observed>| Refusal([obstacles, siblings.clone()].concat());
        if is_refused {
            return Err(refuse(Vec::new()));
        }
        if options.bind {
            let change = function.bind(lock, Rebind::default());
            if change.failed {
                return Err(refuse(change.observed));
            }
            self.must_release = function.was_bound_here();
        }
        match function.obstacles() {
            obstacles if obstacles.is_empty() => Ok(siblings),
            obstacles => Err(refuse(obstacles)),
        }
    }

    fn release(&mut self) -> Vec<Observed> {
        let lock = self.lock.take().filter(|_| std::mem::take(&mut self.must_release));
        let function = self.host.function(self.address);
        lock.map_or(Vec::new(), |lock| function.release(&lock, Rebind::default()).observed)
    }
}

impl Site for PciSite {
    fn product(&self) -> Result<&'static Product, Refusal> {
        let adapter = self.host.adapter(self.address);
        adapter.map(|(_, product)| product).map_err(|problem| Refusal(vec![problem.into()]))
    }

    fn open(
        &mut self,
        options: &Options,
        impact: Impact,
    ) -> Result<(Box<dyn Bus>, Vec<Observed>), Refusal> {
        let mut surroundings = self.prepare(options, impact)?;
        let function = self.host.function(self.address);
        let (bus, notices) = VfioBus::open(self.address, function.directory(), &options.cancel)
            .map_err(|error| {
                Refusal([vec![explain(error, &function)], surroundings.clone()].concat())
            })?;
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

    fn close(&mut self) -> Vec<Observed> {
        let mut observed =
            self.kernel_log.take().map_or(Vec::new(), |log| log.finish(self.address));
        if let Some(heard) = self.notices.take().map(Notices::finish) {
            if heard.release_requested {
                observed.push(Sharing::Requested.into());
                // Whoever asked is changing its driver now, and has the last word.
                self.must_release = false;
            }
            let errors = heard.uncorrectable_errors;
            observed.extend((errors > 0).then(|| Pcie::ErrorsSignalled(errors).into()));
        }
        observed.extend(self.release());
        observed
    }
}

impl Drop for PciSite {
    fn drop(&mut self) {
        if !self.release().is_empty() {
            log::error!("{0} was not given back; run `hcadiag release {0}`", self.address);
        }
    }
}

fn explain(error: OpenError, function: &Function<'_>) -> Observed {
    match error {
        OpenError::Busy => Sharing::Busy(function.vfio_users()).into(),
        OpenError::NoType1 => Access::NoType1.into(),
        OpenError::UnsafeInterrupts => Access::NoInterruptRemapping { tolerated: false }.into(),
        OpenError::Other(_) if function.is_unresponsive() => Pcie::Unresponsive.into(),
        OpenError::Other(reason) => Access::OpenFailed(reason).into(),
    }
}

/// They stop short of opening, which only a real kernel can answer: that is the lab's part.
#[cfg(test)]
mod tests {
    use std::rc::Rc;

    use super::*;
    use crate::diagnosis::{Source, diagnose};
    use crate::host::testing::*;

    fn site(tree: &Rc<Tree>, device: &str) -> PciSite {
        PciSite::new(tree.host(), address(device))
    }

    /// Whether the run may go ahead, and the codes of what is said.
    fn prepare(site: &mut PciSite, options: &Options, impact: Impact) -> (bool, String) {
        let outcome = site.prepare(options, impact);
        let may = outcome.is_ok();
        let findings = diagnose(&outcome.unwrap_or_else(|Refusal(why)| why), Source::Live);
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
                let outcome = prepare(&mut site(&tree, device), options, impact);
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
        let outcome = prepare(&mut site(&tree, CARD), &Options::default(), Impact::WholeCard);
        assert_eq!(outcome, (true, String::new()));
    }

    #[test]
    fn bind_is_undone_by_closing_or_dropping_but_not_by_a_second_run() {
        let (tree, options) = (Tree::new(), Options { bind: true, ..Options::default() });
        for closes in [true, false] {
            let (mut first, mut second) = (site(&tree, CARD), site(&tree, CARD));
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
    fn a_refused_run_binds_nothing() {
        let (tree, options) = (Tree::new(), Options { bind: true, ..Options::default() });
        tree.add(SIBLING, (0x15b3, 0x1015), 8, Some("mlx5_core"));
        assert!(!prepare(&mut site(&tree, CARD), &options, Impact::WholeCard).0);
        tree.set(CARD, "net/ens1f0/flags", "0x1003");
        let outcome = prepare(&mut site(&tree, CARD), &options, Impact::Contained);
        assert_eq!(outcome, (false, "host.in-use host.shared-card".to_owned()));
        assert!(tree.writes.borrow().is_empty());
    }
}
