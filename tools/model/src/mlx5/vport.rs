//! The function's virtual port, as Ethernet and InfiniBand see it. It has no link.

use hw_defs::adapters::VENDOR_MELLANOX;
use hw_defs::infiniband::{
    DEFAULT_GID_PREFIX, DEFAULT_PKEY, METHOD_GET_RESPONSE, PORT_DOWN, STATUS_UNSUPPORTED, Smp,
};
use hw_defs::mlx5::{
    HcaVportContext, MIN_GID_TABLE_SIZE, MIN_PKEY_TABLE_SIZE, MadIfcIn, MadIfcOut,
    ModifyNicVportContextIn, NicVportContext, PORT_PHYS_STATE_POLLING, PORT_TYPE_IB, Pkey,
    QueryHcaVportContextIn, QueryHcaVportContextOut, QueryHcaVportGidIn, QueryHcaVportGidOut,
    QueryHcaVportPkeyIn, QueryHcaVportPkeyOut, QueryNicVportContextIn, QueryNicVportContextOut,
    Status, WHOLE_TABLE, cmd_hca_cap,
};
use hw_defs::{Field, Overflow, Structure};
use zerocopy::IntoBytes;

use super::copy_what_fits;
use super::function::Function;
use super::lifecycle::own_function;
use super::refusal::{Outcome, parameter, refuse};

const ETHERNET_MTU: u16 = 1500;
/// Marks a GUID as locally administered, so that it is no real card's.
const LOCAL_GUID: u64 = 2 << 56;
/// The most doublings of a table that Linux knows, whatever a card file claims.
const MAX_DOUBLINGS: u64 = 5;

impl Function {
    pub fn is_infiniband(&self) -> bool {
        self.capabilities.get(cmd_hca_cap::PORT_TYPE) == PORT_TYPE_IB
    }

    pub fn check_port(&self, port: u8) -> Outcome {
        let ports = 1..=self.capabilities.get(cmd_hca_cap::NUM_PORTS);
        parameter(ports.contains(&port.into()), "the card has no such port")
    }

    /// Linux leaves the port zero unless the card has two.
    fn check_vport(&self, is_other: bool, port: u8) -> Outcome {
        own_function(is_other.into())?;
        self.check_port(port.max(1))
    }

    fn guid(&self) -> u64 {
        LOCAL_GUID | u64::from(VENDOR_MELLANOX) << 32 | u64::from(self.profile.device_id) << 8
    }

    pub fn query_vport(&self, input: &QueryNicVportContextIn) -> Outcome<QueryNicVportContextOut> {
        own_function(input.other_vport().into())?;
        let context = NicVportContext::new()
            .with_roce_en(self.roce_is_on)
            .with_mtu(ETHERNET_MTU)
            .with_system_image_guid(self.guid())
            .with_node_guid(self.guid());
        Ok(QueryNicVportContextOut::new().with_nic_vport_context(context))
    }

    pub fn modify_vport(&mut self, input: &ModifyNicVportContextIn) -> Outcome {
        own_function(input.other_vport().into())?;
        if input.select().roce_en() {
            self.roce_is_on = input.nic_vport_context().roce_en();
        }
        Ok(())
    }

    pub fn query_hca_vport(
        &self,
        input: &QueryHcaVportContextIn,
    ) -> Outcome<QueryHcaVportContextOut> {
        self.check_vport(input.other_vport(), input.port_num())?;
        parameter(self.is_infiniband(), "the port is not InfiniBand")?;
        let context = HcaVportContext::new()
            .with_has_smi(self.profile.is_physical)
            .with_port_physical_state(PORT_PHYS_STATE_POLLING)?
            .with_port_state(PORT_DOWN)?
            .with_vport_state(PORT_DOWN)?
            .with_system_image_guid(self.guid())
            .with_node_guid(self.guid())
            .with_port_guid(self.guid());
        Ok(QueryHcaVportContextOut::new().with_hca_vport_context(context))
    }

    pub fn query_gid(&self, input: &QueryHcaVportGidIn, output: &mut [u8]) -> Outcome {
        self.check_vport(input.other_vport(), input.port_num())?;
        parameter(self.is_infiniband(), "the port is not InfiniBand")?;
        let own = u128::from(DEFAULT_GID_PREFIX) << u64::BITS | u128::from(self.guid());
        let size = self.table_size(MIN_GID_TABLE_SIZE, cmd_hca_cap::GID_TABLE_SIZE);
        let (header, list) = output.split_at_mut(size_of::<QueryHcaVportGidOut>());
        let count = read_table(&own.to_be_bytes(), size, input.gid_index(), list)?;
        let reply = QueryHcaVportGidOut::new().with_gids_num(Overflow::fit("gids_num", count)?);
        copy_what_fits(header, reply.as_bytes());
        Ok(())
    }

    /// Linux asks an Ethernet port too.
    pub fn query_pkey(&self, input: &QueryHcaVportPkeyIn, output: &mut [u8]) -> Outcome {
        self.check_vport(input.other_vport(), input.port_num())?;
        let default = Pkey::new().with_pkey(Overflow::fit("pkey", DEFAULT_PKEY)?);
        let size = self.table_size(MIN_PKEY_TABLE_SIZE, cmd_hca_cap::PKEY_TABLE_SIZE);
        let list = &mut output[size_of::<QueryHcaVportPkeyOut>()..];
        read_table(default.as_bytes(), size, input.pkey_index(), list).map(drop)
    }

    fn table_size(&self, smallest: usize, doublings: Field) -> usize {
        smallest << self.capabilities.get(doublings).min(MAX_DOUBLINGS)
    }

    /// The model has no management agent, so it answers every packet as one that lacks the attribute.
    pub fn mad_ifc(&self, input: &MadIfcIn) -> Outcome<MadIfcOut> {
        self.check_port(input.port())?;
        let answer = Smp::copied_from(input.mad())
            .with_method(Overflow::fit("method", METHOD_GET_RESPONSE)?)
            .with_status(Overflow::fit("status", STATUS_UNSUPPORTED)?);
        Ok(MadIfcOut::new().with_response_mad_packet(zerocopy::transmute!(answer)))
    }
}

/// Gives one entry, or all, of a table in which only the first is set, and says how many that is.
fn read_table(first: &[u8], size: usize, index: u16, list: &mut [u8]) -> Outcome<usize> {
    let (start, count) = if index == WHOLE_TABLE { (0, size) } else { (index.into(), 1) };
    parameter(start < size, "the table has no such entry")?;
    let list = list.get_mut(..count * first.len());
    let list = list.ok_or(refuse(Status::BAD_OUTP_LEN_ERR, "the entries do not fit"))?;
    list.fill(0);
    if start == 0 {
        copy_what_fits(list, first);
    }
    Ok(count)
}
