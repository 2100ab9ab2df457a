//! An RDMA device as `ibv_devinfo` and `ibstat` list it, and as NCCL names those that it uses.

use hw_defs::adapters::{self, VENDOR_MELLANOX};

use super::{Entry, Label, Line, products, short, word_after};
use crate::observation::{Logged, Observation, Topic};
use crate::sources::kernel_log::family_of;

/// What firmware reports as its vendor: Mellanox's IEEE id, or its PCI id.
const VENDOR_IDS: [&str; 2] = ["0x02c9", "0x15b3"];
/// A function in switchdev mode has a port for each representor, which are left out.
const PORT_NAMES: [&str; 2] = ["port 1", "port 2"];
/// No node has more devices for NCCL to name.
const MAX_NAMES: usize = 32;

pub(super) struct Device {
    entry: Entry,
    is_mellanox: bool,
    port: Option<usize>,
}

impl Device {
    pub(super) fn begin(line: &Line<'_>) -> Option<Self> {
        let name = line.lower.strip_prefix("hca_id:").or(line.lower.strip_prefix("ca \'"))?;
        Some(Self::named(line, name.trim_start().split([' ', '\'']).next()?))
    }

    fn named(line: &Line<'_>, name: &str) -> Self {
        let entry = Entry { family: family_of(name), ..Entry::new(line, Label::Name(short(name))) };
        Self { is_mellanox: entry.family.is_some(), entry, port: None }
    }

    pub(super) fn read(&mut self, line: &Line<'_>) {
        let Some((key, value)) = line.lower.split_once(':') else { return };
        let (value, written) = (value.trim(), line.text[key.len() + 1..].trim());
        let entry = &mut self.entry;
        match key {
            "fw_ver" | "firmware version" => {
                entry.firmware = entry.firmware.take().or(Some(short(value)))
            }
            "vendor_id" => self.is_mellanox |= VENDOR_IDS.contains(&value),
            "vendor_part_id" if self.is_mellanox => {
                entry.product =
                    value.parse().ok().and_then(|id| adapters::identify(VENDOR_MELLANOX, id));
            }
            "ca type" => entry.product = products::by_name(value).and_then(|it| it.1),
            "board_id" => self.set("board", written),
            "link_layer" | "link layer" => self.set("mode", written),
            "port" => self.port = value.parse().ok(),
            "state" => self.read_state(line.number, value.trim_start_matches("port_")),
            _ => {
                self.port =
                    key.strip_prefix("port ").and_then(|port| port.parse().ok()).or(self.port)
            }
        }
    }

    fn knows(&self, name: &str) -> bool {
        self.entry.facts.iter().any(|fact| fact.0 == name)
    }

    fn set(&mut self, name: &'static str, value: &str) {
        if !self.knows(name) {
            self.entry.facts.push((name, short(value)));
        }
    }

    fn read_state(&mut self, line: u64, state: &str) {
        let Some((port, &name)) =
            self.port.and_then(|port| Some((port, PORT_NAMES.get(port.checked_sub(1)?)?)))
        else {
            return;
        };
        let state = state.split(' ').next().unwrap_or_default();
        let topic = match state {
            "down" => Some(Topic::PortDown),
            "init" | "initializing" => Some(Topic::NoSubnetManager),
            _ => None,
        };
        if let Some(topic) = topic.filter(|_| !self.knows(name)) {
            self.entry.report(
                line,
                Observation::Logged(Logged::Reported { topic, subject: port.to_string() }),
            );
        }
        self.set(name, state);
    }

    pub(super) fn into_entry(mut self) -> Option<Entry> {
        self.entry.family =
            Some(self.entry.product.map(|product| product.family).or(self.entry.family)?);
        Some(self.entry)
    }
}

/// From "NET/IB : Using [0]mlx5_0:1/RoCE [1]mlx5_1:1/IB", which each process of a job prints.
pub(super) fn add_those_of_nccl(line: &Line<'_>, devices: &mut Vec<Device>) {
    let Some((_, names)) = line.text.split_once("NET/IB : Using") else { return };
    for word in names.split(' ').take(MAX_NAMES) {
        let Some((name, port)) = word_after(word, "]").and_then(|it| it.split_once(':')) else {
            continue;
        };
        if !devices
            .iter()
            .any(|known| matches!(&known.entry.label, Label::Name(known) if known == name))
        {
            let mut device = Device::named(line, name);
            port.split('/').nth(1).into_iter().for_each(|mode| device.set("mode", mode));
            devices.push(device);
        }
    }
}
