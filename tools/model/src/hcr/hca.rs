//! Firmware's state, and the commands that mthca and mlx4 answer alike.

use std::collections::BTreeMap;
use std::ops::Range;

use hw_defs::hcr::{InitHca, Status};
// mlx4 kept these numbers.
use hw_defs::mthca::Opcode;
use zerocopy::{FromBytes, IntoBytes};

use super::events::EqTable;
use super::keys::MptCounts;
use super::mapping::Area;
use super::memory::ContextMemory;
use super::tables::Tables;
use super::{CmdError, CmdResult, Command, DONE, HcrFamily, Identity};
use crate::hardware::Hardware;
use crate::ranges::RangeMap;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum HcaPhase {
    /// Only the boot code runs.
    Stopped,
    /// After RUN_FW or SYS_EN.
    Running,
    /// After INIT_HCA.
    Open,
}

/// The ways in which the families differ that need no code.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Manner {
    /// Linux clears mthca's ICM, since firmware has failed without that, but not mlx4's.
    pub(crate) assumes_zeroed_memory: bool,
    /// How far past the size set by SET_ICM_SIZE memory may be mapped.
    pub(crate) icm_overhang: u64,
}

#[derive(Debug)]
pub(crate) struct Hca {
    pub(crate) identity: Identity,
    pub(crate) phase: HcaPhase,
    pub(crate) memory: ContextMemory,
    pub(crate) tables: Tables,
    /// The input of INIT_HCA.
    pub(crate) setup: InitHca,
    pub(super) manner: Manner,
    /// Host memory that is the card's, and what for.
    pub(super) host_in_use: RangeMap<&'static str>,
    pub(super) firmware_area: Area,
    pub(super) aux_area: Area,
    pub(super) aux_pages_needed: Option<u64>,
    pub(super) unzeroed_icm: Vec<Range<u64>>,
    /// The contexts that the card owns, by table and index, each with its translation entries.
    owned: BTreeMap<(&'static str, u32), Range<u64>>,
    pub(super) keys: MptCounts,
    pub(super) events: EqTable,
    /// An injected fault has kept a command from its effect. Linux then goes on with its teardown
    /// regardless, so from here on a command out of order is refused but is no violation.
    pub(super) driver_was_misled: bool,
}

impl Hca {
    pub(crate) fn new(identity: Identity, manner: Manner) -> Self {
        Self {
            identity,
            phase: HcaPhase::Stopped,
            memory: ContextMemory::default(),
            tables: Tables::default(),
            setup: InitHca::new(),
            manner,
            host_in_use: RangeMap::default(),
            firmware_area: Area::default(),
            aux_area: Area::default(),
            aux_pages_needed: None,
            unzeroed_icm: Vec::new(),
            owned: BTreeMap::new(),
            keys: MptCounts::default(),
            events: EqTable::default(),
            driver_was_misled: false,
        }
    }

    /// Runs a command that the family has no answer of its own to.
    pub(crate) fn execute(
        &mut self,
        family: &impl HcrFamily,
        hw: &mut Hardware,
        command: &Command,
    ) -> CmdResult {
        let uses_icm = self.memory.on_card.is_none();
        match Opcode(command.opcode) {
            Opcode::NOP => DONE,
            Opcode::QUERY_FW => command.reply(hw, &self.identity.query_fw),
            Opcode::QUERY_DEV_LIM => {
                self.expect_started()?;
                command.reply(hw, &self.identity.limits)
            }
            Opcode::QUERY_ADAPTER => {
                self.expect_started()?;
                command.reply(hw, &self.identity.query_adapter)
            }

            Opcode::MAP_FA if uses_icm => self.map_firmware_area(hw, command),
            Opcode::RUN_FW if uses_icm => self.run_firmware(),
            Opcode::UNMAP_FA if uses_icm => self.unmap_firmware_area(),
            Opcode::SET_ICM_SIZE if uses_icm => self.set_icm_size(command),
            Opcode::MAP_ICM_AUX if uses_icm => self.map_aux(hw, command),
            Opcode::UNMAP_ICM_AUX if uses_icm => self.unmap_aux(),
            Opcode::MAP_ICM if uses_icm => self.map_icm(hw, command),
            Opcode::UNMAP_ICM if uses_icm => self.unmap_icm(hw, command),

            Opcode::INIT_HCA => self.open(family, hw, command),
            Opcode::CLOSE_HCA => self.opened()?.close(hw),
            Opcode::QUERY_HCA => command.reply(hw, &self.opened()?.setup),

            Opcode::SW2HW_MPT => self.opened()?.create_key(family, hw, command),
            Opcode::QUERY_MPT => self.opened()?.query_key(hw, command),
            Opcode::HW2SW_MPT => self.opened()?.destroy_key(hw, command),
            // Every access reads context memory afresh, so there is no cache to flush.
            Opcode::SYNC_TPT => self.opened().and(DONE),

            Opcode::SW2HW_EQ => self.opened()?.create_queue(family, hw, command),
            Opcode::QUERY_EQ => self.opened()?.query_queue(hw, command),
            Opcode::HW2SW_EQ => self.opened()?.destroy_queue(hw, command),
            Opcode::MAP_EQ => self.opened()?.route_events(command),

            Opcode::CONF_SPECIAL_QP => self.opened()?.place_special_qps(command),
            Opcode::MAD_IFC => self.opened()?.answer_management_packet(hw, command),
            Opcode::CLOSE_IB => self.opened()?.check_port(command.in_modifier),
            _ => Err(Status::BAD_OP.into()),
        }
    }

    fn open(&mut self, family: &impl HcrFamily, hw: &mut Hardware, command: &Command) -> CmdResult {
        self.expect(HcaPhase::Running)?;
        let setup: InitHca = command.input(hw)?;
        let tables = Tables::place(family.tables(&self.identity, &setup)?, &self.memory.bounds)?;
        tables.iter().try_for_each(|table| self.memory.check_backed(&table.reserved_range()))?;
        tables.iter().for_each(|table| self.memory.pin(&table.reserved_range()));
        (self.tables, self.setup, self.phase) = (tables, setup, HcaPhase::Open);
        self.report_unzeroed_icm(hw);
        if hw.faults.dma_stray
            && let Some(end) = self.firmware_area.end()
        {
            hw.write_astray(end);
        }
        if hw.faults.dma_contiguous
            && let Some((lowest, pages)) = self.firmware_area.as_one_block()
        {
            hw.write_as_if_contiguous(lowest, pages);
        }
        DONE
    }

    fn close(&mut self, hw: &mut Hardware) -> CmdResult {
        self.drop_queues();
        hw.set_intx(false);
        self.owned.clear();
        self.keys = MptCounts::default();
        self.memory.unpin_all();
        self.phase = HcaPhase::Running;
        DONE
    }

    /// Takes over a context from the driver, and stores it in its table.
    pub(crate) fn take_context(
        &mut self,
        hw: &mut Hardware,
        (table, index): (&'static str, u32),
        context: &[u8],
        translations: Range<u64>,
    ) -> Result<(), CmdError> {
        let entry = self.tables.get(table)?.entry(index)?;
        if self.owns((table, index)) {
            return Err(wrong_owner(format!("the card owns {table} {index:#x} already")));
        }
        self.memory.check_backed(&entry)?;
        self.memory.check_backed(&translations)?;
        self.memory.write(hw, entry.start, context)?;
        self.memory.pin(&entry);
        self.memory.pin(&translations);
        self.owned.insert((table, index), translations);
        Ok(())
    }

    pub(crate) fn owns(&self, context: (&'static str, u32)) -> bool {
        self.owned.contains_key(&context)
    }

    /// The address of a context that the card owns.
    pub(crate) fn context_address(
        &self,
        (table, index): (&'static str, u32),
    ) -> Result<u64, CmdError> {
        let entry = self.tables.get(table)?.entry(index)?;
        if !self.owns((table, index)) {
            return Err(wrong_owner(format!("the card does not own {table} {index:#x}")));
        }
        Ok(entry.start)
    }

    pub(crate) fn context<T: FromBytes + IntoBytes>(
        &self,
        hw: &mut Hardware,
        context: (&'static str, u32),
    ) -> Result<T, CmdError> {
        self.memory.read(hw, self.context_address(context)?)
    }

    pub(crate) fn release_context(&mut self, (table, index): (&'static str, u32)) -> CmdResult {
        if let Some(translations) = self.owned.remove(&(table, index)) {
            self.memory.unpin(&translations);
            self.memory.unpin(&self.tables.get(table)?.entry(index)?);
        }
        DONE
    }

    pub(crate) fn expect(&self, phase: HcaPhase) -> Result<(), CmdError> {
        Err(CmdError::out_of_order(match (self.phase, phase) {
            (actual, expected) if actual == expected => return Ok(()),
            (HcaPhase::Stopped, _) => "firmware is not running",
            (HcaPhase::Running, HcaPhase::Open) => "INIT_HCA must come first",
            (HcaPhase::Running, _) => "firmware is running already",
            (HcaPhase::Open, _) => "CLOSE_HCA must come first",
        }))
    }

    pub(crate) fn expect_started(&self) -> Result<(), CmdError> {
        if self.phase == HcaPhase::Open { Ok(()) } else { self.expect(HcaPhase::Running) }
    }

    pub(crate) fn expect_closed(&self) -> Result<(), CmdError> {
        if self.phase == HcaPhase::Stopped { Ok(()) } else { self.expect(HcaPhase::Running) }
    }

    pub(crate) fn opened(&mut self) -> Result<&mut Self, CmdError> {
        self.expect(HcaPhase::Open).map(|()| self)
    }
}

pub(crate) fn wrong_owner(why: String) -> CmdError {
    CmdError::out_of_order(why).with_status(Status::BAD_RES_STATE)
}
