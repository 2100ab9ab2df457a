//! The firmware of a ConnectX to ConnectX-3 physical function, as Linux's `mlx4_core` meets it.

mod contexts;

use std::fmt::Display;
use std::ops::Range;

use hw_defs::hcr::{self, EqContext, InitHca, Mailboxes, Mpt, PAGE_BYTES};
use hw_defs::infiniband::{PortGuid, PortGuidModifier, QUERY_PORT_GUID, QueryPort, query_port};
use hw_defs::mlx4::{
    self, EqDoorbell, Limits, ModStatCfg, Opcode, QueryFunc, QueryFw, limits, query_fw,
};
use hw_defs::{Overflow, Structure};

use crate::Card;
use crate::card::{self, Flaw};
use crate::firmware::Firmware;
use crate::hardware::Hardware;
use crate::hcr::tables::{MTT, Table};
use crate::hcr::{
    Adapter, Buffer, CmdError, CmdResult, Command, DONE, Doorbell, Hca, HcaPhase, HcrFamily,
    Identity, Interrupt, Manner, QueueStyle, Section, Write, encode, overlay, power_of_two,
    require,
};
use crate::integer::{lower_32_bits, upper_32_bits};
use crate::interrupts::IrqMode;
use crate::ranges::span;

/// Linux maps contexts for 1024 event queues behind a last table that it sized for 128.
const ICM_OVERHANG: u64 = 256 << 10;

/// The share of the event queues that QUERY_FUNC gives this function.
const FUNCTION_EQS: u16 = 128;

/// The buffer of a ConnectX that failed in the field, from a report of January 2014.
const CATASTROPHE: [u32; 10] =
    [0x0018_05a5, 0, 0x2006_0384, 0, 0x0018_050c, 1, 0x2cd4, 0x84, 0xf8af, 0x4000];

/// The firmware of an mlx4 card, or what is wrong with its card file.
pub(crate) fn power_on(card: &Card, section: &Section) -> Result<Box<dyn Firmware>, Flaw> {
    card::require(section.query_ddr.is_empty(), "mlx4.query_ddr", "is for mthca cards; remove it")?;
    let identity = Identity::new(card, section, [query_fw::LAYOUT, limits::LAYOUT])?;
    let port = encode("mlx4.query_port", &section.query_port, &[query_port::LAYOUT])?;
    let family = Mlx4 { port, owned: false, flash_locked: false };
    Ok(Box::new(Adapter::new(card, family, identity)?))
}

/// The semaphores only keep drivers and tools apart. The card works for iPXE, which takes neither.
struct Mlx4 {
    port: QueryPort,
    /// The ownership semaphore is taken.
    owned: bool,
    /// The semaphore of flash updates, which Linux takes before a reset, is taken.
    flash_locked: bool,
}

impl HcrFamily for Mlx4 {
    const HAS_TOGGLE: bool = true;
    /// iPXE's value is 1 in both byte orders; its authors found it to work on many cards.
    const RESET_VALUES: &[u32] =
        &[hcr::RESET_VALUE, hcr::RESET_VALUE | hcr::RESET_VALUE.swap_bytes()];

    fn opcode_name(opcode: u16) -> impl Display + use<> {
        Opcode(opcode)
    }

    fn mailboxes(opcode: u16) -> Mailboxes {
        Opcode(opcode).mailboxes()
    }

    fn catastrophe(_: u16) -> Vec<u32> {
        CATASTROPHE.to_vec()
    }

    fn power_on(&self, identity: Identity) -> Hca {
        Hca::new(identity, Manner { assumes_zeroed_memory: false, icm_overhang: ICM_OVERHANG })
    }

    /// Linux keeps its ownership across its own reset, and nothing says that the host's frees it.
    fn reset(&mut self) {
        self.flash_locked = false;
    }

    fn error_buffer(&self, identity: &Identity) -> (u8, u64) {
        let firmware: &QueryFw = overlay(&identity.query_fw);
        (mlx4::bar(firmware.error_buffer_bar().into()), firmware.error_buffer())
    }

    fn own_registers(&self, _: &Identity) -> Vec<(&'static str, Range<u64>)> {
        vec![
            ("the ownership semaphore", span(mlx4::OWNER, 4)),
            ("the reset semaphore", span(mlx4::RESET_SEMAPHORE, 4)),
        ]
    }

    fn clear_interrupt_register(&self, identity: &Identity) -> (u8, u64) {
        let firmware: &QueryFw = overlay(&identity.query_fw);
        (mlx4::bar(firmware.clear_interrupt_bar().into()), firmware.clear_interrupt())
    }

    /// Reading a semaphore takes it.
    fn read(&mut self, _: &Hca, bar: u8, offset: u64) -> u32 {
        self.semaphore(bar, offset).map_or(0, |taken| std::mem::replace(taken, true).into())
    }

    fn write(
        &mut self,
        hca: &mut Hca,
        _: &mut Hardware,
        bar: u8,
        offset: u64,
        value: u32,
    ) -> Write {
        if let Some(taken) = self.semaphore(bar, offset) {
            *taken = value != 0;
            return Write::Done;
        }
        let Some(queue) = doorbell_queue(hca, offset).filter(|_| bar == hcr::UAR_BAR) else {
            return Write::NoRegister;
        };
        let doorbell = EqDoorbell::copied_from(&value.to_be_bytes());
        let consumer_index = Some(doorbell.consumer_index());
        Write::Doorbells(vec![Doorbell { queue, consumer_index, arm: doorbell.arm() }])
    }

    fn execute(&mut self, hca: &mut Hca, hw: &mut Hardware, command: &Command) -> CmdResult {
        match Opcode(command.opcode) {
            Opcode::MOD_STAT_CFG if command.op_modifier == QUERY_PORT_GUID => {
                hca.expect_started()?;
                describe_port_guid(hca, hw, command)
            }
            Opcode::MOD_STAT_CFG => {
                hca.expect(HcaPhase::Running)?;
                let input: ModStatCfg = command.input(hw)?;
                require!(input.log_page_bytes() == 0, "ICM pages have 4 KiB here");
                DONE
            }
            Opcode::QUERY_PORT => {
                hca.expect_started()?;
                hca.check_port(command.in_modifier)?;
                command.reply(hw, &self.port)
            }
            Opcode::QUERY_FUNC => {
                describe_function(overlay(&hca.opened()?.identity.limits), hw, command)
            }
            Opcode::WRITE_MTT => {
                let origin = hca.opened()?.tables.get(MTT)?.base;
                hca.write_translations(hw, command, origin)
            }
            Opcode::INIT_PORT | Opcode::SET_PORT => hca.opened()?.check_port(command.in_modifier),
            _ => hca.execute(self, hw, command),
        }
    }

    fn tables(&self, identity: &Identity, setup: &InitHca) -> Result<Vec<Table>, CmdError> {
        contexts::tables(overlay(&identity.limits), overlay(setup))
    }

    fn check_key(
        &self,
        hca: &Hca,
        hw: &mut Hardware,
        _: u32,
        entry: &Mpt,
    ) -> Result<Range<u64>, CmdError> {
        contexts::check_key(hca, hw, overlay(entry))
    }

    fn queue_style(&self, hca: &Hca) -> QueueStyle {
        contexts::queue_style(overlay(&hca.setup))
    }

    fn check_queue(&self, hca: &Hca, number: u32, context: &EqContext) -> Result<(), CmdError> {
        contexts::check_queue(hca, number, overlay(context))
    }

    fn queue_buffer(
        &self,
        hca: &Hca,
        _: &mut Hardware,
        context: &EqContext,
    ) -> Result<(Buffer, Option<u32>), CmdError> {
        Ok((contexts::queue_buffer(hca, overlay(context))?, None))
    }

    fn interrupt(&mut self, hw: &mut Hardware, interrupt: Interrupt) {
        match hw.irq_mode() {
            IrqMode::Intx => hw.set_intx(true),
            IrqMode::Msi | IrqMode::Msix => hw.raise_vector(interrupt.target.into()),
        }
    }
}

impl Mlx4 {
    fn semaphore(&mut self, bar: u8, offset: u64) -> Option<&mut bool> {
        match (bar, offset) {
            (hcr::REGISTER_BAR, mlx4::OWNER) => Some(&mut self.owned),
            (hcr::REGISTER_BAR, mlx4::RESET_SEMAPHORE) => Some(&mut self.flash_locked),
            _ => None,
        }
    }
}

/// The queue whose doorbell lies at `offset` of the UAR BAR, with the page size of INIT_HCA.
fn doorbell_queue(hca: &Hca, offset: u64) -> Option<u32> {
    let pages = power_of_two(hca.setup.log_uar_page_bytes());
    let page_bytes = pages.saturating_mul(PAGE_BYTES);
    let in_page = (0..)
        .take_while(|&nth| u64::from(nth) < mlx4::EQS_PER_UAR)
        .find(|&nth| mlx4::eq_doorbell_offset(nth) == offset % page_bytes)?;
    u32::try_from(offset / page_bytes * mlx4::EQS_PER_UAR + u64::from(in_page)).ok()
}

fn describe_function(limits: &Limits, hw: &mut Hardware, command: &Command) -> CmdResult {
    let reply = QueryFunc::new()
        .with_reserved_eqs(Overflow::fit("reserved_eqs", contexts::first_free_queue(limits))?)
        .with_max_eqs(FUNCTION_EQS.min(1 << limits.log_max_eqs()))
        .with_reserved_uars(limits.reserved_uars())?;
    command.reply(hw, &reply)
}

fn describe_port_guid(hca: &Hca, hw: &mut Hardware, command: &Command) -> CmdResult {
    let port = PortGuidModifier::copied_from(&command.in_modifier.to_be_bytes()).port();
    hca.check_port(port.into())?;
    let guid = hca.guid(port);
    command.reply(hw, &PortGuid::new().with_high(upper_32_bits(guid)).with_low(lower_32_bits(guid)))
}
