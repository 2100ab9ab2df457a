//! A function on this host's PCI bus.

use hw_defs::adapters::{Family, Product};

use super::Options;
use super::site::{Impact, Refusal, Site};
use crate::address::PciAddress;
use crate::bus::Bus;
use crate::bus::vfio::{Notices, OpenError, VfioBus};
use crate::host::{Function, Host, Intent, Lock, Manner};
use crate::observation::{Access, Observed, Pcie, Sharing};

pub(super) struct PciSite {
    host: Host,
    address: PciAddress,
    /// Held from before `--bind` until after its release.
    lock: Option<Lock>,
    must_release: bool,
    notices: Option<Notices>,
}

impl PciSite {
    pub(super) fn new(host: Host, address: PciAddress) -> Self {
        Self { host, address, lock: None, must_release: false, notices: None }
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
            let change = function.bind(lock, Manner::default());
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
        lock.map_or(Vec::new(), |lock| function.release(&lock, Manner::default()).observed)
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
        let mut observed = Vec::new();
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
