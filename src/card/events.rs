//! What the card does of its own accord: page requests, interrupts and errors.

use std::sync::Arc;
use std::time::Duration;

use super::{Card, CardError, bring_up};
use crate::bus::Waited;
use crate::driver::{self, Completion, DriverError, PagePolicy};
use crate::observation::Route;
use crate::results::IrqMode;

impl Card {
    /// Says how mlx5 firmware's requests for pages are answered once the card is up.
    pub fn set_page_policy(&mut self, policy: PagePolicy) -> Result<(), CardError> {
        self.adapter.set_page_policy(policy).map_err(|error| self.user_error(error))?;
        self.record.page_policy = policy;
        Ok(())
    }

    /// Answers page requests and consumes events, without waiting. It fails once for each error
    /// that firmware has recorded since it was last asked.
    pub fn serve(&mut self) -> Result<(), CardError> {
        if self.is_down() {
            return Ok(());
        }
        self.watched(|card| {
            if !card.is_broken() {
                card.adapter.serve().map_err(|error| card.fail(error))?;
            }
            bring_up::report_ill_health(card, card.is_up());
            Ok(())
        })
    }

    /// Fails unless the card calls itself healthy. On mlx5 it watches the health counter until
    /// that moves, which takes a stalled card six seconds.
    pub fn health(&mut self) -> Result<(), CardError> {
        let watch = self.is_up();
        self.watched(|card| card.step("health", |card| bring_up::read_health(card, watch)))
    }

    /// Makes an EQ for command completions that raises this interrupt, and gives its number.
    /// Commands then end by that interrupt, and [`Card::wait_for_interrupt`] counts it.
    pub fn route_interrupt(&mut self, mode: IrqMode, vector: u32) -> Result<u32, CardError> {
        self.demand_up()?;
        self.demand_vector(Route { mode, vector })?;
        self.route(Route { mode, vector }).map_err(|error| self.user_error(error))
    }

    /// Lets vectors up to this one through, for an EQ that the user makes.
    pub fn enable_interrupt(&mut self, mode: IrqMode, vector: u32) -> Result<(), CardError> {
        self.demand_vector(Route { mode, vector })?;
        let enabled = self.device.enable_at_least(mode, vector + 1);
        enabled.map_err(|error| self.user_error(error.into()))
    }

    /// How often this vector has fired since it was last asked. It waits up to `timeout` for the
    /// first time, and serves the card meanwhile.
    pub fn wait_for_interrupt(&mut self, vector: u32, timeout: Duration) -> Result<u64, CardError> {
        let device = Arc::clone(&self.device);
        let mut wait = device.wait(timeout);
        loop {
            let waited =
                wait.for_interrupt(|_, _| {}).map_err(|error| self.user_error(error.into()))?;
            let count = device.take_interrupt_count(vector);
            self.serve()?;
            match waited {
                Waited::Cancelled => return Err(CardError::Cancelled),
                _ if count > 0 || waited == Waited::Expired => return Ok(count),
                _ => {}
            }
        }
    }

    /// From now on, keys and raw commands complete by this interrupt. Gives the EQ's number.
    pub(crate) fn route(&mut self, route: Route) -> driver::Result<u32> {
        self.adapter.unroute_events()?;
        self.device.enable_at_least(route.mode, route.vector + 1)?;
        let eqn = self.adapter.route_events(route)?;
        self.adapter.set_completion(Completion::Irq).map(|()| eqn)
    }

    pub(crate) fn demand_vector(&self, route: Route) -> Result<(), CardError> {
        match self.device.vector_count(route.mode) {
            count if route.vector < count => Ok(()),
            count => Err(CardError::usage(format!(
                "this function has no {route}; it has {count} vectors of {}",
                route.mode
            ))),
        }
    }

    /// Makes the user's error of a driver's. What cannot be done is no failure of the card.
    pub(crate) fn user_error(&mut self, error: DriverError) -> CardError {
        use crate::bus::BusError::{MemoryRefused, OverBudget, TooFewVectors};
        match error {
            DriverError::Unsupported(why) => CardError::usage(why),
            DriverError::Bus(
                why @ (OverBudget { .. } | MemoryRefused { .. } | TooFewVectors { .. }),
            ) => CardError::usage(why),
            DriverError::Cancelled => CardError::Cancelled,
            error => {
                let before = self.record.observed.len();
                self.fail(error);
                CardError::Failed(self.findings_from(before))
            }
        }
    }
}
