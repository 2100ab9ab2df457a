//! Connect-IB, and ConnectX-4 and later: physical and virtual functions alike.
//!
//! One thread does everything. Whoever waits for a command also consumes events, answers page
//! requests and watches the card's health; see [`firmware`].

mod bring_up;
mod capabilities;
mod commands;
mod events;
mod fastreg;
mod firmware;
mod init_segment;
mod keys;
mod mailbox;
mod mkc;
mod objects;
mod page_pool;
mod pages;
mod probe;
mod queue;
mod queue_pair;
mod raw;
mod registers;
mod teardown;
mod work_requests;

pub(crate) use init_segment::{health_error, version_text};

use std::sync::Arc;
use std::time::Duration;

use hw_defs::adapters::Product;

pub(super) use bring_up::STEPS;

use self::capabilities::Capabilities;
use self::events::Uar;
use self::fastreg::Registrar;
use self::firmware::{Condition, Firmware};
use self::init_segment::InitSegment;
use self::keys::Mkeys;
use self::probe::Prober;
use self::raw::UserObjects;
use self::teardown::Resource;
use super::{
    Acknowledged, Adapter, Completion, DriverError, Facts, FastRegistration, KeyDone, KeyPlan,
    KeyShape, KeyWork, PagePolicy, PageUse, Probe, RawCommand, RawReply, Replies, Result, Settings,
};
use super::{
    CapRequest, CommandInterface, Events, FirmwarePages, HandMade, HealthCheck, Lifecycle,
    MemoryKeys,
};
use crate::bus::Device;
use crate::observation::{
    Command, CommandFailure, Health, Limit, Limitation, Outcome, Progress, Route,
};

/// Linux's deadlines, from `lib/tout.c`. Firmware may ask for others in place of the last three.
const PRE_INIT_TIMEOUT: Duration = Duration::from_secs(120);
const START_TIMEOUT: Duration = Duration::from_secs(2);
const COMMAND_TIMEOUT: Duration = Duration::from_secs(60);
const PAGE_RETURN_TIMEOUT: Duration = Duration::from_secs(5);

pub(super) struct Mlx5 {
    product: &'static Product,
    device: Arc<Device>,
    settings: Settings,
    firmware: Part<Firmware>,
    capabilities: Part<Capabilities>,
    uar: Part<Uar>,
    pd: Part<u32>,
    keys: Part<Mkeys>,
    registrar: Part<Registrar>,
    prober: Prober,
    /// What teardown has to undo, last first.
    resources: Vec<Resource>,
    user_objects: UserObjects,
    cap_requests: Vec<CapRequest>,
    caps_are_forced: bool,
    page_policy: PagePolicy,
    page_return_timeout: Duration,
    old_error: Option<Health>,
    running_firmware: Option<String>,
    pending_firmware: Option<String>,
    psid: Option<String>,
}

/// A part of the driver that exists once its step has run.
struct Part<T> {
    step: &'static str,
    value: Option<T>,
}

impl<T> Part<T> {
    const fn after(step: &'static str) -> Self {
        Self { step, value: None }
    }

    #[inline]
    fn get(&mut self) -> Result<&mut T> {
        match &mut self.value {
            Some(value) => Ok(value),
            None => Err(DriverError::Unsupported(Limitation::NeedsStep(self.step))),
        }
    }
}

impl Mlx5 {
    pub(super) fn new(product: &'static Product, device: Arc<Device>, settings: Settings) -> Self {
        Self {
            product,
            device,
            settings,
            firmware: Part::after(bring_up::COMMAND_QUEUE),
            capabilities: Part::after(bring_up::SET_HCA_CAP),
            uar: Part::after(bring_up::ALLOC_UAR),
            pd: Part::after(bring_up::ALLOC_PD),
            keys: Part::after("that shapes the keys"),
            registrar: Part::after("that makes the QP"),
            prober: Prober::default(),
            resources: Vec::new(),
            user_objects: UserObjects::default(),
            cap_requests: Vec::new(),
            caps_are_forced: false,
            page_policy: PagePolicy::Serve,
            page_return_timeout: PAGE_RETURN_TIMEOUT,
            old_error: None,
            running_firmware: None,
            pending_firmware: None,
            psid: None,
        }
    }

    /// Whether firmware keeps this function's objects in pages from this driver. A virtual
    /// function's come from its physical function (`pagealloc.c`), and those of a BlueField's host
    /// function may come from the Arm side (Linux commit 591905ba9679).
    fn gives_the_pages(&mut self) -> Result<bool> {
        let asks_for_none = self.capabilities.get()?.current.page_request_disable();
        Ok(!self.product.is_virtual && !asks_for_none && self.firmware.get()?.pages.ledger.init > 0)
    }
}

impl Adapter for Mlx5 {}

impl Lifecycle for Mlx5 {
    fn bring_up(&mut self, step: &'static str) -> Result<Outcome> {
        self.run_step(step).map(Outcome::Mlx5)
    }

    fn tear_down(&mut self) -> Option<(&'static str, Result<Outcome>)> {
        self.undo_next().map(|(name, done)| (name, done.map(Outcome::Mlx5)))
    }

    fn query_details(&mut self) -> Result<()> {
        if self.capabilities.get()?.current.mcam_reg() {
            self.pending_firmware = match registers::pending_firmware(self.firmware.get()?) {
                // A function that is not trusted with the flash may be refused, which Linux allows.
                Err(DriverError::Failed(failure)) if failure.may_decline() => None,
                outcome => outcome?,
            };
        }
        Ok(())
    }

    fn replies(&mut self) -> Result<Replies> {
        self.capabilities.get()?.groups(self.firmware.get()?).map(Replies::Mlx5)
    }

    fn facts(&self) -> Facts {
        Facts {
            firmware: self.running_firmware.clone(),
            pending_firmware: self.pending_firmware.clone(),
            psid: self.psid.clone(),
            capabilities: self
                .capabilities
                .value
                .as_ref()
                .map(Capabilities::list)
                .unwrap_or_default(),
            pages: self.firmware.value.as_ref().map(|firmware| firmware.pages.ledger),
            ..Facts::default()
        }
    }
}

impl CommandInterface for Mlx5 {
    fn raw(&mut self, command: &RawCommand, output: &mut [u8]) -> Result<RawReply> {
        self.run_raw(command, output)
    }

    fn raw_batch(
        &mut self,
        commands: &[RawCommand],
        done: &mut dyn FnMut(usize, RawReply, Vec<u8>),
    ) -> Result<()> {
        self.run_batch(commands, done)
    }

    fn command_limit(&self) -> Limit {
        self.firmware.value.as_ref().map_or(self.settings.limit(COMMAND_TIMEOUT), Firmware::limit)
    }

    fn set_completion(&mut self, completion: Completion) -> Result<()> {
        self.firmware.get()?.set_completion(completion)
    }

    fn polled_retry(&mut self) -> Result<bool> {
        probe::polled_retry(self.firmware.get()?)
    }
}

impl HealthCheck for Mlx5 {
    fn health(&mut self, watch: bool) -> Result<Health> {
        match &mut self.firmware.value {
            Some(firmware) => firmware.health(watch),
            // Linux does not expect the counter to move before the command queue is up.
            None => InitSegment::map(&self.device)?.health(),
        }
    }

    fn old_error(&self) -> Option<Health> {
        self.old_error.clone()
    }

    fn expect_alive(&mut self) -> Result<()> {
        self.firmware.get()?.expect_alive(None)
    }
}

impl Events for Mlx5 {
    fn route_events(&mut self, route: Route) -> Result<u32> {
        self.prober.route(self.firmware.get()?, self.uar.get()?, route)
    }

    fn unroute_events(&mut self) -> Result<()> {
        self.firmware.value.as_mut().map_or(Ok(()), |firmware| self.prober.unroute(firmware))
    }

    fn post_probe(&mut self, probe: Probe) -> Result<Command> {
        self.prober.post(self.firmware.get()?, probe)
    }

    fn probe_progress(&mut self) -> Result<Progress> {
        self.prober.progress(self.firmware.get()?)
    }

    fn acknowledge(&mut self) -> Result<Acknowledged> {
        self.prober.acknowledge(self.firmware.get()?)
    }

    fn serve(&mut self) -> Result<()> {
        match &mut self.firmware.value {
            Some(firmware) if firmware.condition != Condition::Dead => firmware.catch_up(false),
            _ => Ok(()),
        }
    }

    fn abandon_probe(&mut self) {
        if let Some(firmware) = &mut self.firmware.value {
            self.prober.abandon(firmware);
        }
    }
}

impl MemoryKeys for Mlx5 {
    fn prepare_keys(&mut self, shape: KeyShape) -> Result<KeyPlan> {
        let (pd, gives_the_pages) = (*self.pd.get()?, self.gives_the_pages()?);
        let (firmware, capabilities) = (self.firmware.get()?, self.capabilities.get()?);
        let (keys, plan) = Mkeys::prepare(firmware, capabilities, pd, shape, gives_the_pages)?;
        self.keys.value = Some(keys);
        Ok(plan)
    }

    fn submit_key(&mut self, work: KeyWork) -> Result<()> {
        self.keys.get()?.submit(self.firmware.get()?, work)
    }

    fn reap_keys(&mut self, done: &mut Vec<KeyDone>) -> Result<()> {
        self.keys.get()?.reap(self.firmware.get()?, done)
    }

    fn verify_key(&mut self, key: u32) -> Result<Outcome> {
        self.keys.get()?.verify(self.firmware.get()?, key).map(Outcome::Mlx5)
    }

    fn fast_registration(&mut self) -> Option<&mut dyn FastRegistration> {
        Some(self)
    }
}

impl HandMade for Mlx5 {
    fn request_capabilities(&mut self, requests: &[CapRequest], is_forced: bool) {
        (self.cap_requests, self.caps_are_forced) = (requests.to_vec(), is_forced);
    }

    fn check_capabilities(&mut self, requests: &[CapRequest]) -> Result<()> {
        Capabilities::query(self.firmware.get()?)?.request(requests, false)
    }

    fn arm_eq(&mut self, uar: u32, eqn: u8, cons_index: u32) -> Result<()> {
        let (bar, uar_4k) =
            (self.firmware.get()?.segment.bar(), self.capabilities.get()?.current.uar_4k());
        Uar::locate(bar, uar, self.device.host_page_bytes(), uar_4k)?
            .update_ci(eqn, cons_index, true)
    }
}

impl FirmwarePages for Mlx5 {
    fn page_use(&self) -> Option<PageUse> {
        self.firmware.value.as_ref().map(|firmware| firmware.pages.usage())
    }

    fn supply_pages(&mut self, refusal: CommandFailure) -> Result<()> {
        self.firmware.get()?.supply_pages(refusal)
    }

    fn set_page_policy(&mut self, policy: PagePolicy) -> Result<()> {
        self.page_policy = policy;
        self.firmware.value.iter_mut().for_each(|firmware| firmware.pages.policy = policy);
        Ok(())
    }
}
