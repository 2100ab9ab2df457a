//! Follows each EQ to the CPU that takes its interrupt, while the log or a trace listens.

use std::collections::BTreeMap;

use super::{Device, HostIrq};
use crate::observation::Route;
use crate::trace::format::{RouteChange, RouteReport};

/// What was last reported of each EQ that exists.
pub(super) type Routes = BTreeMap<u32, RouteReport>;

impl Device {
    /// Reports where an EQ that the card has just accepted leads.
    pub(crate) fn eq_created(&self, eq: u32, vector: u32) {
        if self.trace().is_active() {
            let route = self.follow(eq, vector, RouteChange::Created);
            self.routes.lock().insert(eq, route.clone());
            self.trace().route(route);
        }
    }

    pub(crate) fn eq_destroyed(&self, eq: u32) {
        self.routes.lock().remove(&eq);
    }

    /// Reports each EQ that leads elsewhere than it last did, and gives `change` as the reason.
    /// With a `vector`, only the EQs that raise it are looked at.
    pub(crate) fn review_routes(&self, vector: Option<u32>, change: RouteChange) {
        let mut routes = self.routes.lock();
        for last in routes.values_mut().filter(|it| vector.is_none_or(|only| only == it.vector)) {
            let now = self.follow(last.eq, last.vector, last.change);
            if now != *last {
                *last = RouteReport { change, ..now };
                self.trace().route(last.clone());
            }
        }
    }

    fn follow(&self, eq: u32, vector: u32, change: RouteChange) -> RouteReport {
        let mode = self.enabled_mode(vector);
        let name = mode.and_then(|mode| self.host_irq_name(Route { mode, vector }));
        let irq = name.and_then(|name| HostIrq::read(&name));
        let file = |name| irq.as_ref()?.file(name).ok().filter(|list| !list.is_empty());
        RouteReport {
            change,
            eq,
            mode,
            vector,
            host_irq: irq.as_ref().map(|irq| irq.number),
            chip: irq.as_ref().map(|irq| irq.chip.clone()),
            remapped: irq.as_ref().and_then(HostIrq::is_remapped),
            affinity: file(HostIrq::AFFINITY),
            effective_affinity: file(HostIrq::EFFECTIVE_AFFINITY),
        }
    }
}
