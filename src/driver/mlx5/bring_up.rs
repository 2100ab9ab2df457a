//! From reset to a function that makes keys, in the order of Linux's `main.c`.

use hw_defs::mlx5::{
    AllocPdIn, AllocUarIn, EnableHcaIn, EventType, InitHcaIn, Opcode, PageStage, QueryAdapterIn,
    QueryIssiIn, QueryPagesIn, SetIssiIn,
};

use super::capabilities::Capabilities;
use super::commands::{Commands, bad_reply};
use super::events::Uar;
use super::firmware::Firmware;
use super::init_segment::InitSegment;
use super::queue::CommandQueue;
use super::teardown::Resource;
use super::{COMMAND_TIMEOUT, Mlx5, PRE_INIT_TIMEOUT, START_TIMEOUT, registers};
use crate::driver::{DriverError, Result, psid};
use crate::observation::{
    Health, Limitation, Mlx5Absurdity, Mlx5Limitation, Mlx5Object, Mlx5Outcome,
};
use crate::trace::format::PageAction;

const INIT_SEGMENT: &str = "init-segment";
pub(super) const COMMAND_QUEUE: &str = "command-queue";
const ENABLE_HCA: &str = "enable-hca";
const SET_ISSI: &str = "set-issi";
const BOOT_PAGES: &str = "boot-pages";
pub(super) const SET_HCA_CAP: &str = "set-hca-cap";
const INIT_PAGES: &str = "init-pages";
const INIT_HCA: &str = "init-hca";
const QUERY_ADAPTER: &str = "query-adapter";
pub(super) const ALLOC_UAR: &str = "alloc-uar";
const CREATE_EQ: &str = "create-eq";
pub(super) const ALLOC_PD: &str = "alloc-pd";

pub(in crate::driver) const STEPS: &[&str] = &[
    INIT_SEGMENT,
    COMMAND_QUEUE,
    ENABLE_HCA,
    SET_ISSI,
    BOOT_PAGES,
    SET_HCA_CAP,
    INIT_PAGES,
    INIT_HCA,
    QUERY_ADAPTER,
    ALLOC_UAR,
    CREATE_EQ,
    ALLOC_PD,
];

/// The interface step (ISSI) whose layouts this driver uses. They are the same in step 0.
const WANTED_ISSI: u16 = 1;
/// Linux puts all of its control queues on the first vector.
pub(super) const CONTROL_VECTOR: u32 = 0;

impl Mlx5 {
    pub(super) fn run_step(&mut self, step: &'static str) -> Result<Mlx5Outcome> {
        match step {
            INIT_SEGMENT => self.await_firmware(),
            COMMAND_QUEUE => self.start_command_queue(),
            ENABLE_HCA => self.enable_hca(),
            SET_ISSI => set_issi(self.firmware.get()?),
            BOOT_PAGES => self.give_boot_pages(),
            SET_HCA_CAP => self.set_hca_cap(),
            INIT_PAGES => self.give_init_pages(),
            INIT_HCA => self.init_hca(),
            QUERY_ADAPTER => self.query_adapter(),
            ALLOC_UAR => self.alloc_uar(),
            CREATE_EQ => self.create_page_eq(),
            ALLOC_PD => self.alloc_pd(),
            _ => Err(DriverError::Unsupported(Limitation::UnknownStep(step))),
        }
    }

    fn await_firmware(&mut self) -> Result<Mlx5Outcome> {
        let segment = InitSegment::map(&self.device)?;
        let ready = segment.wait_until_initialized(self.settings.limit(PRE_INIT_TIMEOUT));
        // The version is worth most when firmware is stuck.
        self.running_firmware = segment.firmware_version()?;
        ready?;
        Ok(Mlx5Outcome::FirmwareReady { version: self.running_firmware.clone() })
    }

    fn start_command_queue(&mut self) -> Result<Mlx5Outcome> {
        let mut segment = InitSegment::map(&self.device)?;
        let geometry = segment.queue_geometry()?;
        let queue = CommandQueue::new(&self.device, geometry)?;
        self.old_error = Some(segment.health()?).filter(Health::predates_run);
        segment.note_health_before_commands()?;
        segment.set_queue_address(queue.iova())?;
        let (start_timeout, command_timeout) = match segment.start_timeout()? {
            Some(start) => (start, segment.command_timeout()?.unwrap_or(COMMAND_TIMEOUT)),
            None => (START_TIMEOUT, COMMAND_TIMEOUT),
        };
        segment.wait_until_initialized(self.settings.limit(start_timeout))?;

        let (iova, limit) = (queue.iova(), self.settings.limit(command_timeout));
        let mut firmware = Firmware::new(&self.device, segment, queue, limit);
        firmware.pages.policy = self.page_policy;
        firmware.pages.function.is_embedded_cpu = firmware.segment.is_embedded_cpu()?;
        self.firmware.value.insert(firmware).expect_alive(None)?;
        Ok(Mlx5Outcome::CommandQueue { slots: geometry.slots, iova, timeout: limit.used })
    }

    fn enable_hca(&mut self) -> Result<Mlx5Outcome> {
        let firmware = self.firmware.get()?;
        let is_embedded_cpu = firmware.pages.function.is_embedded_cpu;
        firmware.exec(&EnableHcaIn::new().with_embedded_cpu_function(is_embedded_cpu))?;
        self.resources.extend(Resource::OF_ENABLE_HCA);
        Ok(Mlx5Outcome::Enabled { is_virtual: self.product.is_virtual })
    }

    fn give_boot_pages(&mut self) -> Result<Mlx5Outcome> {
        let firmware = self.firmware.get()?;
        let count = query_pages(firmware, PageStage::BOOT_PAGES)?;
        firmware.pages.ledger.boot = count;
        firmware.pages.report(self.device.trace(), PageAction::AskedForBoot, count);
        let given = give_pages(firmware, "boot pages", count)?;
        if firmware.segment.start_timeout()?.is_some() {
            let times = registers::requested_times(firmware)?;
            if let Some(interval) = times.health_interval {
                firmware.segment.set_health_interval(interval);
            }
            self.page_return_timeout = times.page_return.unwrap_or(self.page_return_timeout);
        }
        Ok(given)
    }

    fn set_hca_cap(&mut self) -> Result<Mlx5Outcome> {
        let firmware = self.firmware.get()?;
        if !self.product.is_virtual {
            registers::set_host_endianness(firmware)?;
        }
        let uar_page_bytes = self.device.host_page_bytes();
        let capabilities = self.capabilities.value.insert(Capabilities::query(firmware)?);
        capabilities.request(&self.cap_requests, self.caps_are_forced)?;
        capabilities.negotiate(firmware, uar_page_bytes)?;
        Ok(Mlx5Outcome::CapabilitiesSet { uar_page_bytes })
    }

    fn give_init_pages(&mut self) -> Result<Mlx5Outcome> {
        let firmware = self.firmware.get()?;
        let count = query_pages(firmware, PageStage::INIT_PAGES)?;
        firmware.pages.ledger.init = count;
        firmware.pages.report(self.device.trace(), PageAction::AskedForInit, count);
        give_pages(firmware, "init pages", count)
    }

    fn init_hca(&mut self) -> Result<Mlx5Outcome> {
        let (firmware, capabilities) = (self.firmware.get()?, self.capabilities.get()?);
        firmware.exec(&InitHcaIn::new())?;
        self.resources.push(Resource::Initialized);
        capabilities.refresh(firmware)?;
        firmware.eq_limits = capabilities.eq_limits();
        Ok(Mlx5Outcome::Initialized { advertised_mkeys: capabilities.advertised_keys() })
    }

    fn query_adapter(&mut self) -> Result<Mlx5Outcome> {
        let adapter = self.firmware.get()?.exec(&QueryAdapterIn::new())?;
        self.psid = psid(adapter.query_adapter_struct().vsd_contd_psid());
        Ok(Mlx5Outcome::Psid(self.psid.clone()))
    }

    fn alloc_uar(&mut self) -> Result<Mlx5Outcome> {
        let firmware = self.firmware.get()?;
        let index = firmware.exec(&AllocUarIn::new())?.uar();
        self.resources.push(Resource::Object(Mlx5Object::Uar, index));
        let (bar, uar_4k) = (firmware.segment.bar(), self.capabilities.get()?.current.uar_4k());
        self.uar.value = Some(Uar::locate(bar, index, self.device.host_page_bytes(), uar_4k)?);
        Ok(Mlx5Outcome::Object(Mlx5Object::Uar, index))
    }

    fn create_page_eq(&mut self) -> Result<Mlx5Outcome> {
        if self.capabilities.get()?.current.page_request_disable() {
            return Ok(Mlx5Outcome::PageEq(None));
        }
        let (firmware, uar) = (self.firmware.get()?, self.uar.get()?);
        let buffer = firmware.alloc_eq_buffer("page request queue")?;
        let eq = firmware.create_eq(buffer, uar, CONTROL_VECTOR, Some(EventType::PAGE_REQUEST))?;
        self.resources.push(Resource::PageEvents);
        Ok(Mlx5Outcome::PageEq(Some(firmware.page_events.insert(eq).number)))
    }

    fn alloc_pd(&mut self) -> Result<Mlx5Outcome> {
        let pd = self.firmware.get()?.exec(&AllocPdIn::new())?.pd();
        self.resources.push(Resource::Object(Mlx5Object::Pd, pd));
        self.pd.value = Some(pd);
        Ok(Mlx5Outcome::Object(Mlx5Object::Pd, pd))
    }
}

fn set_issi(commands: &mut impl Commands) -> Result<Mlx5Outcome> {
    let offered = match commands.exec(&QueryIssiIn::new()) {
        // Firmware from before there were ISSIs refuses, with no particular status.
        Err(DriverError::Failed(failure)) if failure.delivery_status == 0 => {
            return Ok(Mlx5Outcome::IssiRefused(failure.status));
        }
        outcome => outcome?.supported_issi_dw0(),
    };
    if offered & 1 << WANTED_ISSI != 0 {
        commands.exec(&SetIssiIn::new().with_current_issi(WANTED_ISSI))?;
        Ok(Mlx5Outcome::Issi(WANTED_ISSI))
    } else if offered == 0 || offered & 1 != 0 {
        Ok(Mlx5Outcome::Issi(0))
    } else {
        Err(Mlx5Limitation::Issi(offered).into())
    }
}

fn query_pages(firmware: &mut Firmware, stage: PageStage) -> Result<u64> {
    let is_embedded_cpu = firmware.pages.function.is_embedded_cpu;
    let query = QueryPagesIn::new().with_op_mod(stage).with_embedded_cpu_function(is_embedded_cpu);
    let reply = firmware.exec(&query)?;
    let count = reply.num_pages();
    if count > 0 {
        firmware.pages.function.id = reply.function_id();
    }
    u64::try_from(count)
        .map_err(|_| bad_reply(Some(Opcode::QUERY_PAGES), Mlx5Absurdity::NegativePages(count)))
}

fn give_pages(firmware: &mut Firmware, purpose: &'static str, count: u64) -> Result<Mlx5Outcome> {
    if count > 0 {
        firmware.pages.post_give(&firmware.device, &mut firmware.queue, purpose, count, false)?;
    }
    match firmware.await_page_answer()? {
        Some(failure) => Err(DriverError::Failed(failure)),
        None => Ok(Mlx5Outcome::PagesGiven(count)),
    }
}
