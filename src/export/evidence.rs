//! What the commands of one run show of a card. Only whole replies to commands that succeeded count,
//! or the part of one that holds all that is taken from it.

use std::collections::{BTreeMap, BTreeSet};

use hw_defs::adapters::Family;
use hw_defs::mlx5::{
    self, CapabilityType, Opcode, QueryHcaCapIn, QueryPagesOut, alloc_uar_out, cmd_hca_cap,
    create_eq_out, manage_pages_in, query_adapter_out, query_adapter_param_block, query_hca_cap_in,
    query_hca_cap_out, query_issi_out, query_pages_in, query_pages_out, set_hca_cap_in,
};
use hw_defs::{Structure, hcr, mlx4, mthca};

use crate::driver::HcrReplies;
use crate::trace::format::{Event, Exchange};

#[derive(Default)]
pub(super) struct Evidence {
    pub(super) device_id: Option<u16>,
    pub(super) firmware: Option<String>,
    /// With the zeros that pad it.
    pub(super) board_id: Option<Vec<u8>>,
    pub(super) mlx5: Mlx5Evidence,
    pub(super) hcr: HcrReplies,
    /// The size that SET_ICM_SIZE announced.
    pub(super) icm_bytes: u64,
}

#[derive(Default)]
pub(super) struct Mlx5Evidence {
    pub(super) boot_pages: Option<u64>,
    pub(super) init_pages: Option<u64>,
    /// The smallest request at run time.
    pub(super) request_pages: Option<u64>,
    pub(super) issi_mask: Option<u64>,
    pub(super) first_uar: Option<u64>,
    pub(super) first_eq: Option<u64>,
    /// By [`CapabilityType`]: the values before the driver set any, and the maximum.
    pub(super) at_power_on: BTreeMap<u16, Vec<u8>>,
    pub(super) maximum: BTreeMap<u16, Vec<u8>>,
    groups_set: BTreeSet<u16>,
    /// With larger pages the numbers of UARs mean something else.
    has_small_uar_pages: bool,
    is_running: bool,
    opcodes_sent: BTreeSet<u16>,
}

impl Evidence {
    pub(super) fn add(&mut self, family: Family, event: &Event) {
        match event {
            Event::Adapter { device_id, firmware } => {
                (self.device_id, self.firmware) = (*device_id, firmware.clone());
            }
            Event::Command(exchange) if family == Family::Mlx5 => self.add_mlx5(exchange),
            Event::Command(exchange) if exchange.succeeded() => self.add_hcr(family, exchange),
            _ => {}
        }
    }

    fn add_mlx5(&mut self, exchange: &Exchange) {
        let (figures, Exchange { input, output, .. }) = (&mut self.mlx5, exchange);
        let opcode = Opcode(exchange.opcode);
        let is_first = figures.opcodes_sent.insert(exchange.opcode);
        // SET_HCA_CAP has the group in the same place.
        let group = QueryHcaCapIn::copied_from(input).cap_type().0;
        if opcode == Opcode::SET_HCA_CAP && !set_hca_cap_in::OTHER_FUNCTION.is_set(input) {
            figures.groups_set.insert(group);
            if let (CapabilityType::GENERAL, Some(wanted)) =
                (CapabilityType(group), whole_group(set_hca_cap_in::CAPABILITY.bytes(input)))
            {
                figures.has_small_uar_pages = !cmd_hca_cap::LOG_UAR_PAGE_SZ.is_set(wanted);
            }
        }
        if !exchange.succeeded() {
            return;
        }
        let reply =
            |field: hw_defs::Field| (field.range().end <= output.len()).then(|| field.get(output));
        match opcode {
            Opcode::QUERY_ISSI => figures.issi_mask = reply(query_issi_out::SUPPORTED_ISSI_DW0),
            Opcode::QUERY_PAGES if !query_pages_in::FUNCTION_ID.is_set(input) => {
                let pages = match query_pages_in::OP_MOD.get(input) {
                    mlx5::QUERY_PAGES_BOOT => &mut figures.boot_pages,
                    mlx5::QUERY_PAGES_INIT => &mut figures.init_pages,
                    _ => return,
                };
                let is_whole = output.len() >= query_pages_out::BYTES;
                let count = is_whole.then(|| QueryPagesOut::copied_from(output).num_pages());
                // A negative count asks for nothing.
                *pages = pages.or(count.map(|count| count.try_into().unwrap_or(0)));
            }
            Opcode::QUERY_HCA_CAP if !query_hca_cap_in::OTHER_FUNCTION.is_set(input) => {
                // Both drivers set the general group before they ask for init pages.
                let may_be_set = figures.groups_set.contains(&group)
                    || (group == CapabilityType::GENERAL.0 && figures.init_pages.is_some());
                let groups = match mlx5::CAP_MODIFIER_CURRENT.is_set(input) {
                    true if may_be_set => return,
                    true => &mut figures.at_power_on,
                    false => &mut figures.maximum,
                };
                if let Some(values) = whole_group(query_hca_cap_out::CAPABILITY.bytes(output)) {
                    groups.entry(group).or_insert_with(|| values.to_vec());
                }
            }
            Opcode::INIT_HCA => figures.is_running = true,
            Opcode::MANAGE_PAGES
                if figures.is_running
                    && manage_pages_in::OP_MOD.get(input) == mlx5::MANAGE_PAGES_GIVE
                    && !manage_pages_in::FUNCTION_ID.is_set(input) =>
            {
                let count = manage_pages_in::INPUT_NUM_ENTRIES.get(input);
                figures.request_pages = Some(figures.request_pages.unwrap_or(count).min(count));
            }
            Opcode::ALLOC_UAR if is_first && figures.has_small_uar_pages => {
                figures.first_uar = reply(alloc_uar_out::UAR);
            }
            Opcode::CREATE_EQ if is_first => figures.first_eq = reply(create_eq_out::EQ_NUMBER),
            Opcode::QUERY_ADAPTER if output.len() >= query_adapter_out::BYTES => {
                let block = query_adapter_out::QUERY_ADAPTER_STRUCT;
                let psid = block.at(query_adapter_param_block::VSD_CONTD_PSID);
                self.board_id = Some(psid.bytes(output).to_vec());
            }
            _ => {}
        }
    }

    fn add_hcr(&mut self, family: Family, exchange: &Exchange) {
        let reply = match (family, mthca::Opcode(exchange.opcode)) {
            (_, mthca::Opcode::QUERY_FW) => &mut self.hcr.firmware,
            (_, mthca::Opcode::QUERY_DEV_LIM) => &mut self.hcr.limits,
            (_, mthca::Opcode::QUERY_ADAPTER) => {
                self.board_id.get_or_insert_with(|| hcr::board_id(&exchange.output).to_vec());
                &mut self.hcr.adapter
            }
            (_, mthca::Opcode::SET_ICM_SIZE) => {
                self.icm_bytes = exchange.immediate_input.unwrap_or_default();
                return self.hcr.aux_pages = exchange.immediate_output;
            }
            (Family::Mthca, mthca::Opcode::QUERY_DDR | mthca::Opcode::ENABLE_LAM) => {
                &mut self.hcr.memory
            }
            (Family::Mlx4, _) if exchange.opcode == mlx4::Opcode::QUERY_PORT.0 => {
                &mut self.hcr.port
            }
            _ => return,
        };
        if reply.is_empty() {
            reply.clone_from(&exchange.output);
        }
    }
}

/// The part of a group of capabilities that Linux defines.
fn whole_group(capability: &[u8]) -> Option<&[u8]> {
    capability.get(..cmd_hca_cap::BYTES)
}
