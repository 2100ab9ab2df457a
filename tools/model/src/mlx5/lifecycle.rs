//! The commands that take a function from reset to running and back.

use hw_defs::Overflow;
use hw_defs::adapters::VENDOR_MELLANOX;
use hw_defs::mlx5::{
    DisableHcaIn, EnableHcaIn, EventType, ManagePagesIn, PageOperation, PageStage, QueryAdapterOut,
    QueryAdapterParamBlock, QueryIssiOut, QueryPagesIn, QueryPagesOut, SetIssiIn, Status,
    TeardownHcaIn, TeardownProfile, cmd_hca_cap,
};

use super::copy_what_fits;
use super::events::EventQueues;
use super::function::{Function, Phase};
use super::key_table::MkeyTable;
use super::pages::Pages;
use super::refusal::{Outcome, order, parameter, refuse};
use super::table::ObjectTable;
use crate::hardware::Hardware;

/// Mellanox's IEEE company id.
const OUI: u32 = 0x00_02c9;

pub(super) fn own_function(id: u16) -> Outcome {
    parameter(id == 0, "no other function exists")
}

impl Function {
    pub fn enable_hca(&mut self, input: &EnableHcaIn) -> Outcome {
        own_function(input.function_id())?;
        order(self.phase == Phase::Disabled, "the function is enabled already")?;
        self.phase = Phase::Enabled;
        Ok(())
    }

    /// Pages that firmware still has stay its own: Linux disables even when reclaiming has failed.
    pub fn disable_hca(&mut self, input: &DisableHcaIn) -> Outcome {
        own_function(input.function_id())?;
        order(self.phase == Phase::Enabled, "it came before TEARDOWN_HCA")?;
        self.phase = Phase::Disabled;
        self.issi = 0;
        self.capabilities = self.profile.capabilities.clone();
        Ok(())
    }

    pub fn query_issi(&self) -> Outcome<QueryIssiOut> {
        let supported = Overflow::fit("supported_issi_dw0", self.profile.issi_mask)?;
        Ok(QueryIssiOut::new().with_current_issi(self.issi).with_supported_issi_dw0(supported))
    }

    pub fn set_issi(&mut self, input: &SetIssiIn) -> Outcome {
        order(self.phase == Phase::Enabled, "it came after INIT_HCA")?;
        let issi = input.current_issi();
        let is_offered = u32::from(issi) < u32::BITS && self.profile.issi_mask >> issi & 1 != 0;
        parameter(is_offered, "firmware does not have that ISSI")?;
        self.issi = issi;
        Ok(())
    }

    fn missing_boot_pages(&self) -> usize {
        self.profile.boot_pages.saturating_sub(self.pages.count())
    }

    fn missing_init_pages(&self) -> usize {
        (self.profile.boot_pages + self.profile.init_pages(&self.capabilities))
            .saturating_sub(self.pages.count())
    }

    pub fn query_pages(&self, input: &QueryPagesIn) -> Outcome<QueryPagesOut> {
        own_function(input.function_id())?;
        let count = match input.op_mod() {
            PageStage::BOOT_PAGES => self.missing_boot_pages(),
            PageStage::INIT_PAGES => {
                order(self.missing_boot_pages() == 0, "init pages came before boot pages")?;
                self.missing_init_pages()
            }
            PageStage::REGULAR_PAGES => self.pages.wanted(),
            _ => return Err(refuse(Status::BAD_PARAM_ERR, "no such kind of pages")),
        };
        Ok(QueryPagesOut::new().with_num_pages(Overflow::fit("num_pages", count)?))
    }

    pub fn manage_pages(
        &mut self,
        hw: &mut Hardware,
        (input, pas): (&ManagePagesIn, &[u8]),
        output: &mut [u8],
    ) -> Outcome {
        own_function(input.function_id())?;
        match input.op_mod() {
            PageOperation::GIVE => {
                self.pages
                    .receive(hw, input.input_num_entries(), pas)
                    .inspect_err(|_| self.pages.deny())?;
            }
            PageOperation::TAKE => {
                let is_listening = self.events.listener(EventType::PAGE_REQUEST).is_some();
                let is_second_answer = is_listening && self.pages.has_only_answered_offers();
                order(!is_second_answer, "firmware's offer of pages was answered already")?;
                self.pages.reclaim(input.input_num_entries(), output, hw.faults.page_hoard)?;
            }
            PageOperation::CANT_GIVE => self.pages.deny(),
            _ => return parameter(false, "no such way to manage pages"),
        }
        Ok(())
    }

    pub fn set_hca_cap(&mut self, input: &[u8]) -> Outcome {
        order(self.phase == Phase::Enabled, "it came after INIT_HCA")?;
        order(self.missing_boot_pages() == 0, "it came before the boot pages")?;
        self.capabilities.set(input)
    }

    pub fn init_hca(&mut self, hw: &mut Hardware) -> Outcome {
        order(self.phase == Phase::Enabled, "the function is running already")?;
        order(self.missing_init_pages() == 0, "it came before the init pages")?;
        self.pages.start(self.profile.boot_pages, self.profile.init_pages(&self.capabilities));
        self.pages.request_extra(hw.faults.page_release);
        self.phase = Phase::Running;
        if hw.faults.dma_stray
            && let Some(end) = self.pages.end_of_boot_pages
        {
            hw.write_astray(end);
        }
        Ok(())
    }

    pub fn teardown_hca(&mut self, input: &TeardownHcaIn) -> Outcome {
        match input.profile() {
            TeardownProfile::GRACEFUL_CLOSE => self.pages.stop(),
            TeardownProfile::FORCE_CLOSE if self.capabilities.has(cmd_hca_cap::FORCE_TEARDOWN) => {
                self.pages = Pages::new(&self.profile);
            }
            TeardownProfile::PREPARE_FAST_TEARDOWN
                if self.capabilities.has(cmd_hca_cap::FAST_TEARDOWN) =>
            {
                return Ok(());
            }
            _ => return parameter(false, "the card does not offer that kind of teardown"),
        }
        log::debug!("firmware stops, with {} left", self.leftovers());
        self.queue_pairs = ObjectTable::default();
        self.shared_queues = ObjectTable::default();
        self.xrc_domains = ObjectTable::default();
        self.completion_queues = ObjectTable::default();
        self.keys = MkeyTable::new();
        self.events = EventQueues::default();
        self.domains = ObjectTable::default();
        self.uars = ObjectTable::default();
        self.roce_is_on = false;
        self.phase = Phase::Enabled;
        Ok(())
    }

    pub fn query_adapter(&self) -> Outcome<QueryAdapterOut> {
        let mut block = QueryAdapterParamBlock::new()
            .with_ieee_vendor_id(OUI)?
            .with_vsd_vendor_id(VENDOR_MELLANOX);
        copy_what_fits(block.vsd_contd_psid_mut(), self.profile.psid.as_bytes());
        Ok(QueryAdapterOut::new().with_query_adapter_struct(block))
    }
}
