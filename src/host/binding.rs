//! Handing one function to vfio-pci, and back. No step names any other function.

use std::fmt;
use std::fs;
use std::io;
use std::path::PathBuf;
use std::time::Instant;

use super::record::Record;
use super::{DRIVERS, Function, Lock, VFIO_PCI};
use crate::checks::{Step, StepStatus};
use crate::observation::{Observed, Sharing, Use};

const TYPE1: &str = "vfio_iommu_type1";

/// How to go about a change of driver.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Rebind {
    /// Go ahead although the function is in use, or VFIO could not open it.
    pub(crate) force: bool,
    /// Only say what would be done.
    pub(crate) dry_run: bool,
}

/// What a `bind` or `release` did.
#[derive(Default)]
pub(crate) struct Change {
    pub(crate) steps: Vec<Step>,
    pub(crate) observed: Vec<Observed>,
    /// It was refused, or a step failed.
    pub(crate) failed: bool,
}

impl Change {
    pub(crate) fn fail(mut self, why: impl Into<Observed>) -> Self {
        self.observed.push(why.into());
        self.failed = true;
        self
    }
}

enum Action {
    LoadModule(String),
    Remember(Record, PathBuf),
    Forget(PathBuf),
    Store { step: &'static str, attribute: PathBuf, value: String },
}

impl Action {
    fn step(&self) -> &'static str {
        match self {
            Self::LoadModule(_) => "load-module",
            Self::Remember(..) => "record",
            Self::Forget(_) => "forget",
            Self::Store { step, .. } => step,
        }
    }
}

/// It completes "could not …".
impl fmt::Display for Action {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::LoadModule(name) => write!(f, "run modprobe {name}"),
            Self::Remember(Record { driver, .. }, path) => {
                let driver = driver.as_deref().unwrap_or("none");
                write!(f, "note the driver ({driver}) in {}", path.display())
            }
            Self::Forget(path) => write!(f, "remove {}", path.display()),
            Self::Store { attribute, value, .. } => {
                write!(f, "write {value:?} to {}", attribute.display())
            }
        }
    }
}

impl Function<'_> {
    /// Hands the function to vfio-pci. If a step fails, the earlier ones are undone.
    pub(crate) fn bind(&self, _held: &Lock, how: Rebind) -> Change {
        let mut change = Change::default();
        if self.is_on_vfio() {
            return change;
        }
        self.host.forget_processes();
        let uses = self.uses();
        change.observed.extend((!uses.is_empty()).then(|| Sharing::InUse(uses).into()));
        change.observed.extend(self.isolation().into_iter().map(Into::into));
        if let Err(refusal) = self.may_rebind(how) {
            return Change::default().fail(refusal);
        }
        if !change.observed.is_empty() && !how.force {
            return Change { failed: true, ..change };
        }
        let before = Record::of(self);
        // A bind or release that was cut short has left the only note of the real driver.
        let interrupted = Record::load(&Record::path(self)).ok().flatten().filter(|_| {
            before.driver.is_none() || before.driver_override.as_deref() == Some(VFIO_PCI)
        });
        let plan = self.plan_bind(&before, interrupted.is_none());
        let Err(reason) = self.carry_out(plan, how, &mut change.steps) else {
            if !how.dry_run {
                self.load_backend();
            }
            return change;
        };
        let undo = self.plan_restore(&before, interrupted.is_none());
        let rollback = self.carry_out(undo, how, &mut change.steps).err();
        Change { steps: change.steps, ..Change::default() }
            .fail(Sharing::BindFailed { reason, rollback })
    }

    /// Restores what [`Function::bind`] found.
    pub(crate) fn release(&self, _held: &Lock, how: Rebind) -> Change {
        let (mut change, path) = (Change::default(), Record::path(self));
        self.host.forget_processes();
        // The kernel would block an unbind until the function is closed.
        if let Some(users) = self.group_users() {
            return change.fail(Sharing::Busy(users));
        }
        let before = match Record::load(&path) {
            Ok(Some(before)) => before,
            Ok(None) => {
                change.observed.extend(self.is_on_vfio().then(|| Sharing::BoundByOthers.into()));
                return change;
            }
            Err(error) => {
                let reason = format!("read {}: {error}; correct or remove it", path.display());
                return change.fail(Sharing::ReleaseFailed(reason));
            }
        };
        if let Err(refusal) = self.may_rebind(how) {
            return change.fail(refusal);
        }
        // Unbinding a physical function takes its virtual functions away from their users.
        if self.is_on_vfio() && !self.virtual_functions().is_empty() {
            let reason = "unbind it, since it has virtual functions enabled (sriov_numvfs)";
            return change.fail(Sharing::ReleaseFailed(reason.to_owned()));
        }
        match self.carry_out(self.plan_restore(&before, true), how, &mut change.steps) {
            Ok(()) => change,
            Err(reason) => change.fail(Sharing::ReleaseFailed(reason)),
        }
    }

    pub(crate) fn was_bound_here(&self) -> bool {
        Record::path(self).exists()
    }

    fn may_rebind(&self, how: Rebind) -> Result<(), Sharing> {
        let attribute = self.path("driver_override");
        match self.host.kernel.may_write(&attribute) {
            Err(error) if !how.dry_run => {
                Err(Sharing::CannotRebind(format!("{}: {error}", attribute.display())))
            }
            _ => Ok(()),
        }
    }

    /// Those who have its group open, if anyone has. The kernel knows; sysfs only suggests.
    fn group_users(&self) -> Option<Vec<Use>> {
        let node = self.host.path(&self.group_node().filter(|_| self.is_on_vfio())?);
        let is_open = self.host.kernel.is_group_open(&node).unwrap_or_else(|_| self.is_open());
        is_open.then(|| self.vfio_users())
    }

    fn plan_bind(&self, before: &Record, remember: bool) -> Vec<Action> {
        let plan = [
            self.load(VFIO_PCI),
            remember.then(|| Action::Remember(before.clone(), Record::path(self))),
            Some(self.set_override(VFIO_PCI)),
            before.driver.as_deref().map(|driver| self.tell(driver, "unbind")),
            Some(self.tell(VFIO_PCI, "bind")),
        ];
        plan.into_iter().flatten().collect()
    }

    /// From whatever state the function is in. A driver that has it meanwhile is left alone.
    fn plan_restore(&self, before: &Record, forget: bool) -> Vec<Action> {
        let (now, path) = (Record::of(self), Record::path(self));
        let vfio = now.driver.as_deref().filter(|_| self.is_on_vfio());
        let is_free = now.driver.is_none() || vfio.is_some();
        let driver = before.driver.as_deref().filter(|_| is_free);
        let is_ours = now.driver_override.as_deref() == Some(VFIO_PCI);
        let earlier = before.driver_override.as_deref().unwrap_or_default();
        // An override for another driver would keep the earlier one from binding.
        let in_the_way = driver.is_some_and(|driver| !["", driver].contains(&earlier));
        let plan = [
            vfio.map(|vfio| self.tell(vfio, "unbind")),
            (is_ours || in_the_way)
                .then(|| self.set_override(if in_the_way { "" } else { earlier })),
            driver.and_then(|driver| self.load(driver)),
            driver.map(|driver| self.tell(driver, "bind")),
            in_the_way.then(|| self.set_override(earlier)),
            (forget && path.exists()).then_some(Action::Forget(path)),
        ];
        plan.into_iter().flatten().collect()
    }

    /// A small modprobe does not load it along with VFIO. A kernel with only iommufd has none and
    /// needs none, so a failure is left for opening to report.
    fn load_backend(&self) {
        if !self.host.path("sys/module").join(TYPE1).exists()
            && let Err(error) = self.host.kernel.load_module(TYPE1)
        {
            log::debug!("could not load {TYPE1}: {error}");
        }
    }

    fn load(&self, driver: &str) -> Option<Action> {
        (!self.host.has_driver(driver)).then(|| Action::LoadModule(driver.to_owned()))
    }

    fn set_override(&self, driver: &str) -> Action {
        let attribute = self.path("driver_override");
        Action::Store { step: "override", attribute, value: driver.to_owned() }
    }

    fn tell(&self, driver: &str, step: &'static str) -> Action {
        let attribute = self.host.path(DRIVERS).join(driver).join(step);
        Action::Store { step, attribute, value: self.address.to_string() }
    }

    /// Stops at the first failure, and says what could not be done.
    fn carry_out(
        &self,
        plan: Vec<Action>,
        how: Rebind,
        steps: &mut Vec<Step>,
    ) -> Result<(), String> {
        plan.iter().try_for_each(|action| {
            let started = Instant::now();
            let outcome = if how.dry_run { Ok(()) } else { self.perform(action) };
            let status = match &outcome {
                Ok(()) if how.dry_run => StepStatus::Skipped,
                Ok(()) => StepStatus::Passed,
                Err(_) => StepStatus::Failed,
            };
            log::debug!("{action}: {status:?}");
            steps.push(Step::ended(action.step(), status, started, action.to_string()));
            outcome.map_err(|error| format!("{action}: {error}"))
        })
    }

    fn perform(&self, action: &Action) -> io::Result<()> {
        match action {
            Action::LoadModule(name) => self.host.kernel.load_module(name),
            Action::Remember(record, path) => record.save(path),
            Action::Forget(path) => fs::remove_file(path),
            Action::Store { step: "bind", attribute, .. } if self.is_bound_through(attribute) => {
                Ok(())
            }
            Action::Store { attribute, value, .. } => self.host.kernel.store(attribute, value),
        }
    }

    /// A module that has just been loaded takes the function by itself.
    fn is_bound_through(&self, attribute: &std::path::Path) -> bool {
        self.driver()
            .is_some_and(|driver| attribute.parent().is_some_and(|it| it.ends_with(driver)))
    }
}
