//! The little that Linux asks of the ports while it loads. Every link is down.

use hw_defs::adapters::VENDOR_MELLANOX;
use hw_defs::hcr::limits;
use hw_defs::infiniband::{self as ib, Attribute, node_info, port_info, smp};

use super::tables::QP;
use super::{Command, DONE, Hca, Outcome, require};
use crate::hardware::Hardware;

/// A locally administered address, so that it is no real card's.
const GUID_BASE: u64 = 0x0200_0000_0000_0000;

impl Hca {
    pub(crate) fn check_port(&self, port: u32) -> Outcome {
        let ports = self.identity.limit(limits::PORTS);
        require!((1..=ports).contains(&port.into()), "there is no port {port}");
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
    pub(super) fn place_special_qps(&self, command: &Command) -> Outcome {
        if command.in_modifier != 0 {
            self.tables.get(QP)?.entry(command.in_modifier)?;
        }
        DONE
    }

    pub(super) fn answer_management_packet(&self, hw: &mut Hardware, command: &Command) -> Outcome {
        // The upper bits hold the sender's address.
        let port = command.in_modifier as u8;
        self.check_port(port.into())?;
        let mut packet: [u8; smp::BYTES] = command.input(hw)?;
        let attribute = Attribute(smp::ATTRIBUTE.get(&packet) as u16);
        let first_block = !smp::ATTRIBUTE_MODIFIER.is_set(&packet);
        let is_query = smp::METHOD.get(&packet) == ib::METHOD_GET;
        smp::METHOD.set(&mut packet, ib::METHOD_GET_RESPONSE);

        let data = smp::DATA.bytes_mut(&mut packet);
        data.fill(0);
        match attribute {
            Attribute::NODE_DESCRIPTION if is_query => {}
            Attribute::NODE_INFO if is_query => {
                node_info::PORTS.set(data, self.identity.limit(limits::PORTS));
                node_info::SYSTEM_GUID.set(data, self.guid(0));
                node_info::NODE_GUID.set(data, self.guid(0));
                node_info::PORT_GUID.set(data, self.guid(port));
                node_info::DEVICE_ID.set(data, self.identity.device_id.into());
            }
            Attribute::PORT_INFO if is_query => {
                port_info::GID_PREFIX.set(data, ib::DEFAULT_GID_PREFIX);
                port_info::WIDTH.set(data, ib::WIDTH_4X);
                port_info::STATE.set(data, ib::PORT_DOWN);
                port_info::SPEED.set(data, ib::SPEED_SDR);
                port_info::MAX_MTU.set(data, self.identity.limit(limits::MAX_MTU));
            }
            Attribute::GUID_INFO | Attribute::PKEY_TABLE if is_query && !first_block => {}
            Attribute::GUID_INFO if is_query => ib::FIRST_GUID.set(data, self.guid(port)),
            Attribute::PKEY_TABLE if is_query => ib::FIRST_PKEY.set(data, ib::DEFAULT_PKEY),
            _ => smp::STATUS.set(&mut packet, ib::STATUS_UNSUPPORTED),
        }
        command.reply(hw, &packet)
    }
}
