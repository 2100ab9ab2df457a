//! InfiniHost firmware, in Tavor mode and in MemFree mode, as Linux's `ib_mthca` meets it.

mod contexts;
mod queue_pairs;
mod registers;

use std::fmt::Display;
use std::ops::Range;

use hw_defs::hcr::{self, Catastrophe, EqContext, ErrorBuffer, InitHca, Mailboxes, Mpt, Status};
use hw_defs::mthca::{self, Chip, Opcode, QueryDdr, QueryFw, query_ddr, query_fw};

use self::queue_pairs::QueuePairs;
use self::registers::Registers;
use crate::Card;
use crate::card::{Flaw, require};
use crate::firmware::Firmware;
use crate::hardware::Hardware;
use crate::hcr::tables::Table;
use crate::hcr::{
    Adapter, Buffer, CardMemory, CmdError, CmdResult, Command, DONE, Hca, HcaPhase, HcrFamily,
    Identity, Interrupt, Manner, Ownership, QueueStyle, Section, Write, encode, overlay,
};
use crate::ranges::span;

/// The most of its own memory that a card keeps in the host's, whatever its file claims.
const MAX_DDR_BYTES: u64 = 1 << 30;

/// The firmware of an InfiniHost card, or what is wrong with its card file.
pub(crate) fn power_on(card: &Card, section: &Section) -> Result<Box<dyn Firmware>, Flaw> {
    let chip = Chip::from_device_id(card.pci.device_id)
        .ok_or_else(|| Flaw::new("pci.device_id", "must be an InfiniHost's, such as 0x6274"))?;
    require(section.query_port.is_empty(), "mthca.query_port", "is for mlx4 cards; remove it")?;
    let mut identity = Identity::new(card, section, [query_fw::LAYOUT, mthca::limits::LAYOUT])?;
    registers::list_command_doorbells(&mut identity.query_fw);
    let ddr = encode("mthca.query_ddr", &section.query_ddr, &[query_ddr::LAYOUT])?;
    let ddr = (!section.query_ddr.is_empty() || !chip.is_memfree()).then_some(ddr);
    let family =
        Mthca { chip, ddr, registers: Registers::default(), queue_pairs: QueuePairs::default() };
    Ok(Box::new(Adapter::new(card, family, identity)?))
}

struct Mthca {
    chip: Chip,
    /// The reply that describes the card's own memory, if it has any.
    ddr: Option<QueryDdr>,
    registers: Registers,
    queue_pairs: QueuePairs,
}

impl Mthca {
    fn ddr_start(&self) -> u64 {
        self.ddr.map_or(0, |reply| reply.start())
    }

    fn describe_ddr(&self, hw: &mut Hardware, command: &Command) -> CmdResult {
        command.reply(hw, self.ddr.as_ref().ok_or(Status::LAM_NOT_PRE)?)
    }

    fn dispatch(&mut self, hca: &mut Hca, hw: &mut Hardware, command: &Command) -> CmdResult {
        let memfree = self.chip.is_memfree();
        match Opcode(command.opcode) {
            Opcode::SYS_EN if !memfree => {
                hca.expect(HcaPhase::Stopped)?;
                hca.phase = HcaPhase::Running;
                DONE
            }
            Opcode::SYS_DIS if !memfree => {
                hca.expect(HcaPhase::Running)?;
                hca.phase = HcaPhase::Stopped;
                DONE
            }
            Opcode::QUERY_FW if !memfree => {
                hca.expect_started()?;
                hca.execute(self, hw, command)
            }
            Opcode::QUERY_DDR if !memfree => {
                hca.expect_started()?;
                self.describe_ddr(hw, command)
            }
            Opcode::ENABLE_LAM if memfree => {
                hca.expect(HcaPhase::Stopped)?;
                self.describe_ddr(hw, command)
            }
            // Linux sends SYS_DIS where it means DISABLE_LAM.
            Opcode::DISABLE_LAM | Opcode::SYS_DIS if memfree => {
                hca.expect(HcaPhase::Stopped)?;
                self.ddr.and(Some(0)).ok_or(Status::LAM_NOT_PRE.into())
            }
            Opcode::CLOSE_HCA => {
                self.queue_pairs = QueuePairs::default();
                hca.execute(self, hw, command)
            }
            Opcode::WRITE_MTT => hca.opened()?.write_translations(hw, command, 0),
            Opcode::INIT_IB | Opcode::SET_IB => hca.opened()?.check_port(command.in_modifier),
            opcode if QueuePairs::answers(opcode) => {
                self.queue_pairs.execute(hca.opened()?, hw, command)
            }
            _ => hca.execute(self, hw, command),
        }
    }
}

/// Firmware gives its registers as addresses on its own side of the bus.
fn register_offset(address: u64) -> u64 {
    address % hcr::REGISTER_BAR_BYTES
}

impl HcrFamily for Mthca {
    const HAS_TOGGLE: bool = false;
    const RESET_VALUES: &[u32] = &[hcr::RESET_VALUE];

    fn opcode_name(opcode: u16) -> impl Display + use<> {
        Opcode(opcode)
    }

    fn mailboxes(opcode: u16) -> Mailboxes {
        Opcode(opcode).mailboxes()
    }

    /// Only the type is documented. The opcode keeps the buffer from being all zero.
    fn catastrophe(opcode: u16) -> Vec<u32> {
        let buffer = ErrorBuffer::new().with_type(Catastrophe::INTERNAL.0);
        vec![u32::from_be_bytes(zerocopy::transmute!(buffer)) | u32::from(opcode)]
    }

    fn power_on(&self, identity: Identity) -> Hca {
        let firmware_start = overlay::<QueryFw>(&identity.query_fw).start();
        let manner = Manner { assumes_zeroed_memory: true, icm_overhang: contexts::UARC_OVERHANG };
        let mut hca = Hca::new(identity, manner);
        if !self.chip.is_memfree() {
            hca.memory.bounds = self.ddr_start()..firmware_start;
            hca.memory.on_card = Some(CardMemory::new(MAX_DDR_BYTES));
        }
        hca
    }

    fn reset(&mut self) {
        self.registers = Registers::default();
        self.queue_pairs = QueuePairs::default();
    }

    fn error_buffer(&self, identity: &Identity) -> (u8, u64) {
        (hcr::REGISTER_BAR, register_offset(identity.query_fw.error_buffer()))
    }

    fn own_registers(&self, identity: &Identity) -> Vec<(&'static str, Range<u64>)> {
        if !self.chip.is_memfree() {
            return vec![(
                "the event cause register",
                mthca::EVENT_CAUSE..mthca::EVENT_CAUSE_CLEAR + 4,
            )];
        }
        let firmware: &QueryFw = overlay(&identity.query_fw);
        let at = |address, bytes| span(register_offset(address), bytes);
        vec![
            ("the register that arms EQs", at(firmware.eq_arm(), 8)),
            (
                "the EQs' consumer indexes",
                at(firmware.eq_set_ci(), mthca::EQS * mthca::EQ_SET_CI_STRIDE),
            ),
        ]
    }

    fn clear_interrupt_register(&self, identity: &Identity) -> (u8, u64) {
        let reported = register_offset(identity.query_fw.clear_interrupt());
        (hcr::REGISTER_BAR, if self.chip.is_memfree() { reported } else { mthca::CLEAR_INTERRUPT })
    }

    fn read(&mut self, hca: &Hca, bar: u8, offset: u64) -> u32 {
        self.read_register(hca, bar, offset)
    }

    fn write(
        &mut self,
        hca: &mut Hca,
        hw: &mut Hardware,
        bar: u8,
        offset: u64,
        value: u32,
    ) -> Write {
        self.write_register(hca, hw, bar, offset, value)
    }

    fn execute(&mut self, hca: &mut Hca, hw: &mut Hardware, command: &Command) -> CmdResult {
        // The status for missing ICM came with mlx4.
        self.dispatch(hca, hw, command).map_err(|error| match error.status {
            Status::ICM_ERROR => error.with_status(Status::INTERNAL_ERR),
            _ => error,
        })
    }

    fn tables(&self, identity: &Identity, setup: &InitHca) -> Result<Vec<Table>, CmdError> {
        contexts::tables(self.chip, overlay(&identity.limits), overlay(setup))
    }

    fn check_key(
        &self,
        hca: &Hca,
        hw: &mut Hardware,
        index: u32,
        entry: &Mpt,
    ) -> Result<Range<u64>, CmdError> {
        contexts::check_key(hca, hw, index, overlay(entry))
    }

    fn is_for_a_queue(&self, hca: &Hca, hw: &mut Hardware, entry: &Mpt) -> bool {
        contexts::covers_an_empty_queue(hca, hw, overlay(entry))
    }

    fn queue_style(&self, _: &Hca) -> QueueStyle {
        let style = QueueStyle::new(Ownership::HandedBack);
        if self.chip.is_memfree() {
            return style;
        }
        QueueStyle {
            armed: mthca::TAVOR_EQ_ARMED,
            fired: mthca::TAVOR_EQ_FIRED,
            wrapped_index: true,
            ..style
        }
    }

    fn check_queue(&self, hca: &Hca, _: u32, context: &EqContext) -> Result<(), CmdError> {
        contexts::check_queue(self.chip, &hca.identity, overlay(context))
    }

    fn queue_buffer(
        &self,
        hca: &Hca,
        hw: &mut Hardware,
        context: &EqContext,
    ) -> Result<(Buffer, Option<u32>), CmdError> {
        contexts::queue_buffer(self.chip, hca, hw, overlay(context))
    }

    fn interrupt(&mut self, hw: &mut Hardware, interrupt: Interrupt) {
        self.registers.interrupt(hw, interrupt);
    }
}
