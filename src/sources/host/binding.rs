//! Handing a function or a whole card to vfio-pci, and back, and what forbids either.

use super::record::Record;
use super::{Function, Lock, VFIO_PCI, sysfs};
use crate::base::PciAddress;
use crate::observation::{Access, Observed, Sharing, Use};
use crate::results::Step;

/// How to go about a change of driver.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Rebind {
    /// Go ahead although the function is in use, or VFIO could not open it.
    pub(crate) force: bool,
    /// Only say what would be done.
    pub(crate) dry_run: bool,
    /// Also take the card's other physical functions from their drivers.
    pub(crate) whole_card: bool,
}

/// What a `bind` or `release` did.
#[derive(Default)]
pub(crate) struct Change {
    pub(crate) steps: Vec<Step>,
    pub(crate) observed: Vec<Observed>,
    /// The other functions that it was about.
    pub(crate) others: Vec<PciAddress>,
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

impl<'a> Function<'a> {
    /// Hands the function to vfio-pci, with [`Function::taken_along`]. Every guard of every
    /// function comes before the first step, and if a step fails, the earlier ones are undone.
    pub(crate) fn bind(&self, lock: &mut Lock, how: Rebind, save: Save<'_>) -> Change {
        let others = self.taken_along(how);
        let mut change = Change { others: addresses(&others), ..Change::default() };
        let mut functions = self.among(others);
        let all = addresses(&functions);
        functions.retain(|function| !function.is_on_vfio());
        self.host.forget_processes();
        for function in &functions {
            if let Err(refusal) = function.may_rebind(lock, how) {
                return change.fail(function.report(refusal));
            }
        }
        change.observed.extend(functions.iter().flat_map(|function| function.objections(&all)));
        if !change.observed.is_empty() && !how.force {
            return Change { failed: true, ..change };
        }
        let saved = Vec::from_iter(
            functions.iter().filter(|_| !how.dry_run).filter_map(|it| save(it.address)),
        );
        change.observed.extend(saved.clone());
        let mut begun = Vec::new();
        for function in &functions {
            let before = Record::of(function);
            let left_over = function.left_over_record(&before);
            let record = left_over.as_ref().unwrap_or(&before).bound_with(function.address, &all);
            let record = Some(record).filter(|record| Some(record) != left_over.as_ref());
            let outcome =
                function.carry_out(function.plan_bind(&before, record), how, &mut change.steps);
            begun.push((function, before, left_over.is_none()));
            let Err(reason) = outcome else { continue };
            let mut rollback = None;
            for (function, before, forget) in &begun {
                let undo = function.plan_restore(before, *forget);
                rollback = rollback.or(function.carry_out(undo, how, &mut change.steps).err());
            }
            change.observed = saved;
            return change.fail(function.report(Sharing::BindFailed { reason, rollback }));
        }
        if !how.dry_run && !functions.is_empty() {
            self.load_backend();
        }
        change
    }

    /// The card's other functions that a `bind` takes from their drivers.
    pub(crate) fn taken_along(&self, how: Rebind) -> Vec<Function<'a>> {
        let mut others = if how.whole_card { self.rest_of_card() } else { Vec::new() };
        others.retain(Function::is_driven);
        others
    }

    /// Restores what [`Function::bind`] found, on every function that it took.
    pub(crate) fn release(&self, lock: &mut Lock, how: Rebind) -> Change {
        let others = self.bound_along();
        Change { others: addresses(&others), ..release_each(&self.among(others), lock, how) }
    }

    /// As [`Function::release`], but this function stays as it is.
    pub(crate) fn release_the_others(&self, lock: &mut Lock) -> Change {
        release_each(&self.bound_along(), lock, Rebind::default())
    }

    /// Whether [`Function::release`] has anything to restore.
    pub(crate) fn was_bound_here(&self) -> bool {
        Record::path(self).exists() || !self.bound_along().is_empty()
    }

    /// Whether a release has left it without the driver that its record names.
    pub(crate) fn awaits_its_driver(&self) -> bool {
        self.driver().is_none() && self.record().is_some_and(|record| record.driver.is_some())
    }

    /// While a module loads, its driver probes each device and has no `unbind` yet, and older
    /// kernels block a reader of `driver_override` until the probe ends.
    pub(super) fn unsettled_driver(&self) -> Option<Sharing> {
        let driver = self.driver()?;
        let module = self.host.path("sys/module").join(driver.replace('-', "_"));
        let state = sysfs::text(&module.join("initstate")).filter(|state| state != "live")?;
        Some(Sharing::DriverBusy { driver, is_loading: state == "coming" })
    }

    fn record(&self) -> Option<Record> {
        Record::load(&Record::path(self)).ok().flatten()
    }

    /// A bind or release that was cut short has left the only note of the real driver.
    fn left_over_record(&self, now: &Record) -> Option<Record> {
        self.record()
            .filter(|_| now.driver.is_none() || now.driver_override.as_deref() == Some(VFIO_PCI))
    }

    /// Either record may name the other, so that one which is gone or broken hides nothing.
    fn bound_along(&self) -> Vec<Function<'a>> {
        let names = |a: &Function<'_>, b: &Function<'_>| {
            a.record().is_some_and(|record| record.names(b.address))
        };
        let mut others = self.rest_of_card();
        others.retain(|it| Record::path(it).exists() && (names(it, self) || names(self, it)));
        others
    }

    /// It and these others, in the order in which the kernel probes them.
    fn among(&self, mut others: Vec<Function<'a>>) -> Vec<Function<'a>> {
        others.push(self.host.function(self.address));
        others.sort_by_key(|function| function.address);
        others
    }

    fn report(&self, fact: impl Into<Observed>) -> Observed {
        Observed { device: Some(self.address.to_string()), ..fact.into() }
    }

    /// What no force overrides.
    fn may_rebind(&self, lock: &mut Lock, how: Rebind) -> Result<(), Sharing> {
        lock.add(self)?;
        let attribute = self.path("driver_override");
        if let Err(error) = self.host.kernel.may_write(&attribute)
            && !how.dry_run
        {
            return Err(Sharing::CannotRebind(format!("{}: {error}", attribute.display())));
        }
        self.unsettled_driver().or_else(|| self.tool_at_work(false)).map_or(Ok(()), Err)
    }

    /// What force overrides, if `leaving` all leave their drivers.
    fn objections(&self, leaving: &[PciAddress]) -> Vec<Observed> {
        let mut uses = self.uses();
        uses.extend(self.tools_nearby());
        uses.extend(self.host.unseen_processes().filter(|doubt| !uses.contains(doubt)));
        let in_use = (!uses.is_empty()).then(|| self.report(Sharing::InUse(uses)));
        let is_refused = |it: &Access| matches!(it, Access::DirectRegions { is_refused: true, .. });
        let of_iommu =
            self.isolation(leaving).into_iter().chain(self.direct_regions().filter(is_refused));
        in_use.into_iter().chain(of_iommu.map(|problem| self.report(problem))).collect()
    }

    /// Gives what is worth a note, or why it failed.
    fn restore(
        &self,
        lock: &mut Lock,
        how: Rebind,
        steps: &mut Vec<Step>,
    ) -> Result<Option<Sharing>, Sharing> {
        // The kernel would block an unbind until the function is closed.
        if let Some(users) = self.group_users() {
            return Err(Sharing::Busy(users));
        }
        let path = Record::path(self);
        let unreadable = |error| {
            Sharing::ReleaseFailed(format!(
                "read {}: {error}; correct or remove it",
                path.display()
            ))
        };
        let Some(before) = Record::load(&path).map_err(unreadable)? else {
            return Ok(self.is_on_vfio().then_some(Sharing::BoundByOthers));
        };
        self.may_rebind(lock, how)?;
        // Unbinding a physical function takes its virtual functions away from their users.
        if self.is_on_vfio() && !self.virtual_functions().is_empty() {
            let reason = "unbind it, since it has virtual functions enabled (sriov_numvfs)";
            return Err(Sharing::ReleaseFailed(reason.to_owned()));
        }
        let outcome = self.carry_out(self.plan_restore(&before, true), how, steps);
        outcome.map(|()| None).map_err(Sharing::ReleaseFailed)
    }

    /// Those who have its group open, if anyone has. The kernel knows; sysfs only suggests.
    fn group_users(&self) -> Option<Vec<Use>> {
        let node = self.host.path(&self.group_node().filter(|_| self.is_on_vfio())?);
        let is_open = self.host.kernel.is_group_open(&node).unwrap_or_else(|_| self.is_open());
        is_open.then(|| self.vfio_users())
    }
}

/// One that cannot be given back keeps its record, and does not hold up the rest.
fn release_each(functions: &[Function<'_>], lock: &mut Lock, how: Rebind) -> Change {
    let mut change = Change::default();
    for function in functions {
        function.host.forget_processes();
        match function.restore(lock, how, &mut change.steps) {
            Ok(note) => change.observed.extend(note.map(|note| function.report(note))),
            Err(why) => change = change.fail(function.report(why)),
        }
    }
    change
}

fn addresses(functions: &[Function<'_>]) -> Vec<PciAddress> {
    functions.iter().map(|function| function.address).collect()
}

/// Saves what a function's change of driver would destroy, and says so if it has.
pub(crate) type Save<'a> = &'a dyn Fn(PciAddress) -> Option<Observed>;
