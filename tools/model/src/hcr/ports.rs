//! The little that Linux asks of the ports while it loads. Every link is down.

use hw_defs::Overflow;
use hw_defs::adapters::VENDOR_MELLANOX;
use hw_defs::infiniband::{self as ib, Attribute, NodeInfo, PortInfo, Smp};
use zerocopy::IntoBytes;

use super::tables::QP;
use super::{CmdResult, Command, DONE, Hca, require};
use crate::hardware::Hardware;

/// A locally administered address, so that it is no real card's.
const GUID_BASE: u64 = 0x0200_0000_0000_0000;

impl Hca {
    pub(crate) fn check_port(&self, port: u32) -> CmdResult {
        let ports = u32::from(self.identity.limits.ports());
        require!((1..=ports).contains(&port), "there is no port {port}");
        DONE
    }

    /// The GUID of a port, or with zero of the adapter.
    pub(crate) fn guid(&self, port: u8) -> u64 {
        GUID_BASE
            | u64::from(VENDOR_MELLANOX) << 32
            | u64::from(self.identity.device_id) << 8
            | u64::from(port)
    }

    /// Zero withdraws them.
    pub(super) fn place_special_qps(&self, command: &Command) -> CmdResult {
        if command.in_modifier != 0 {
            self.tables.get(QP)?.entry(command.in_modifier)?;
        }
        DONE
    }

    pub(super) fn answer_management_packet(
        &self,
        hw: &mut Hardware,
        command: &Command,
    ) -> CmdResult {
        // The upper bits hold the sender's address.
        let [.., port] = command.in_modifier.to_be_bytes();
        // iPXE's arbel asks every card for two ports, and goes on when one is refused.
        self.check_port(port.into()).map_err(|error| error.status)?;
        let mut packet: Smp = command.input(hw)?;
        let attribute = Attribute(packet.attribute());
        let first_block = packet.attribute_modifier() == 0;
        let is_query = u64::from(packet.method()) == ib::METHOD_GET;
        packet.set_method(Overflow::fit("method", ib::METHOD_GET_RESPONSE)?);

        let data = packet.data_mut();
        data.fill(0);
        match attribute {
            Attribute::NODE_DESCRIPTION if is_query => {}
            Attribute::NODE_INFO if is_query => {
                let info = NodeInfo::new()
                    .with_ports(self.identity.limits.ports())
                    .with_system_guid(self.guid(0))
                    .with_node_guid(self.guid(0))
                    .with_port_guid(self.guid(port))
                    .with_device_id(self.identity.device_id);
                data[..size_of::<NodeInfo>()].copy_from_slice(info.as_bytes());
            }
            Attribute::PORT_INFO if is_query => {
                let info = PortInfo::new()
                    .with_gid_prefix(ib::DEFAULT_GID_PREFIX)
                    .with_width(Overflow::fit("width", ib::WIDTH_4X)?)
                    .with_state(ib::PORT_DOWN)?
                    .with_speed(ib::SPEED_SDR)?
                    .with_max_mtu(self.identity.limits.max_mtu())?;
                *data = zerocopy::transmute!(info);
            }
            Attribute::GUID_INFO | Attribute::PKEY_TABLE if is_query && !first_block => {}
            Attribute::GUID_INFO if is_query => ib::FIRST_GUID.set(data, self.guid(port)),
            Attribute::PKEY_TABLE if is_query => ib::FIRST_PKEY.set(data, ib::DEFAULT_PKEY),
            _ => packet.set_status(Overflow::fit("status", ib::STATUS_UNSUPPORTED)?),
        }
        command.reply(hw, &packet)
    }
}
