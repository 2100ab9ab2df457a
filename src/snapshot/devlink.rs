//! The driver's health reporters, and the dumps that it has stored. The numbers are those of
//! Linux's `uapi/linux/devlink.h` and `genetlink.h`.

use std::io;

use netlink_packet_core::DefaultNla;
use netlink_sys::protocols::NETLINK_GENERIC;
use serde::{Deserialize, Serialize};

use super::files::{Files, Unread};
use super::netlink::{Attributes, Netlink, Question, text_attribute, u32_attribute};
use crate::base::units;
use crate::observation::HealthBuffer;

pub(super) const HEALTH: &str = "devlink-health.json";
/// Of all dumps together.
const MAX_DUMP_BYTES: usize = 96 << 20;
const MAX_DUMPS: usize = 32;

const GENL_ID_CTRL: u16 = 0x10;
const CTRL_CMD_GETFAMILY: u8 = 3;
const CTRL_ATTR_FAMILY_ID: u16 = 1;
const CTRL_ATTR_FAMILY_NAME: u16 = 2;

const CMD_REGION_GET: u8 = 42;
const CMD_REGION_READ: u8 = 46;
const CMD_HEALTH_REPORTER_GET: u8 = 52;
const CMD_HEALTH_REPORTER_DIAGNOSE: u8 = 55;
const CMD_HEALTH_REPORTER_DUMP_GET: u8 = 56;

const BUS_NAME: u16 = 1;
const DEV_NAME: u16 = 2;
const PORT_INDEX: u16 = 3;
const REGION_NAME: u16 = 88;
const REGION_SNAPSHOTS: u16 = 90;
const REGION_SNAPSHOT: u16 = 91;
const REGION_SNAPSHOT_ID: u16 = 92;
const REGION_CHUNKS: u16 = 93;
const REGION_CHUNK: u16 = 94;
const REGION_CHUNK_DATA: u16 = 95;
const FMSG: u16 = 106;
const FMSG_OBJ_NAME: u16 = 111;
const FMSG_OBJ_VALUE_TYPE: u16 = 112;
const FMSG_OBJ_VALUE_DATA: u16 = 113;
const HEALTH_REPORTER: u16 = 114;
const HEALTH_REPORTER_NAME: u16 = 115;
const HEALTH_REPORTER_STATE: u16 = 116;
const HEALTH_REPORTER_ERR_COUNT: u16 = 117;
const HEALTH_REPORTER_RECOVER_COUNT: u16 = 118;
const HEALTH_REPORTER_DUMP_TS: u16 = 119;

/// Of the kernel's `NLA_` types, which a formatted message uses.
const NUL_STRING: u64 = 10;
const BINARY: u64 = 11;

#[derive(Serialize, Deserialize)]
pub(super) struct Reporter {
    pub(super) name: String,
    pub(super) port: Option<u32>,
    pub(super) is_in_error: bool,
    pub(super) errors: u64,
    pub(super) recoveries: u64,
    pub(super) has_dump: bool,
    /// Of `fw`: what the health buffer has now.
    pub(super) syndrome: Option<u8>,
}

pub(super) fn read_health(address: &str, files: &mut Files) -> Result<(), Unread> {
    let devlink = Devlink::open(address)?;
    let mut reporters = devlink.reporters()?;
    // The diagnosis of any other reporter may send firmware a command.
    let diagnosed = reporters.iter_mut().filter(|it| it.name == "fw").try_for_each(|reporter| {
        let mut syndrome = None;
        devlink.values(CMD_HEALTH_REPORTER_DIAGNOSE, reporter, |name, _, value| {
            if name == "Syndrome" {
                syndrome = value.as_number().and_then(|it| it.try_into().ok());
            }
            Ok(())
        })?;
        reporter.syndrome = syndrome;
        io::Result::Ok(())
    });
    files.put_json(HEALTH, &reporters);
    Ok(diagnosed?)
}

pub(super) fn read_dumps(address: &str, files: &mut Files) -> Result<(), Unread> {
    let (devlink, mut room) = (Devlink::open(address)?, MAX_DUMP_BYTES);
    let mut append = |to: &mut Vec<u8>, bytes: &[u8]| {
        room = room
            .checked_sub(bytes.len())
            .ok_or_else(|| io::Error::other("the dumps are too large"))?;
        to.extend(bytes);
        Ok(())
    };
    // Asking for a dump that is not stored would make one.
    for reporter in devlink.reporters()?.iter().filter(|it| it.has_dump).take(MAX_DUMPS) {
        let (mut text, mut binary) = (Vec::new(), Vec::new());
        devlink.values(CMD_HEALTH_REPORTER_DUMP_GET, reporter, |name, kind, value| match kind {
            BINARY => append(&mut binary, value.0),
            NUL_STRING => append(&mut text, format!("{name}: {}\n", value.as_text()).as_bytes()),
            _ => append(
                &mut text,
                format!("{name}: {:#x}\n", value.as_number().unwrap_or(0)).as_bytes(),
            ),
        })?;
        let port = reporter.port.map(|port| format!("-{port}")).unwrap_or_default();
        for (ending, content) in
            [("txt", text), ("bin", binary)].into_iter().filter(|it| !it.1.is_empty())
        {
            files.put(&format!("devlink-dump-{:.32}{port}.{ending}", reporter.name), content);
        }
    }
    for (region, id) in devlink.region_snapshots()?.into_iter().take(MAX_DUMPS) {
        let (mut content, which) = (
            Vec::new(),
            vec![text_attribute(REGION_NAME, &region), u32_attribute(REGION_SNAPSHOT_ID, id)],
        );
        devlink.ask(CMD_REGION_READ, true, which, |answer| {
            let chunks = answer.all(REGION_CHUNKS).flat_map(|chunks| chunks.all(REGION_CHUNK));
            chunks
                .filter_map(|chunk| chunk.get(REGION_CHUNK_DATA))
                .try_for_each(|data| append(&mut content, data.0))
        })?;
        files.put(&format!("devlink-region-{region:.32}-{id}.bin"), content);
    }
    if files.0.is_empty() {
        Err(Unread::Absent("the driver has stored none".to_owned()))
    } else {
        Ok(())
    }
}

/// The health buffer as the `fw` reporter's stored dump has it, if that is of this syndrome.
pub(super) fn dumped_health(files: &Files, syndrome: u8) -> Option<HealthBuffer> {
    let dump = String::from_utf8_lossy(files.get("devlink-dump-fw.txt")?);
    let number = |name: &str| {
        let value = dump.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(": "))?;
        units::parse_number(value).ok()
    };
    (number("synd")? == u64::from(syndrome)).then(|| HealthBuffer {
        syndrome: Some(syndrome),
        extended_syndrome: number("ext_synd").and_then(|it| it.try_into().ok()),
        reset_required: number("rfr").map(|it| it != 0),
        severity: number("severity").and_then(|it| it.try_into().ok()),
        ..HealthBuffer::default()
    })
}

struct Devlink<'a> {
    netlink: Netlink,
    family: u16,
    address: &'a str,
}

impl<'a> Devlink<'a> {
    fn open(address: &'a str) -> io::Result<Self> {
        let (netlink, mut family) = (Netlink::open(NETLINK_GENERIC)?, None);
        let attributes = vec![text_attribute(CTRL_ATTR_FAMILY_NAME, "devlink")];
        let question = Question {
            kind: GENL_ID_CTRL,
            header: &header(CTRL_CMD_GETFAMILY),
            is_dump: false,
            attributes,
        };
        netlink.ask(question, |answer| {
            family = answer.number(CTRL_ATTR_FAMILY_ID).and_then(|id| id.try_into().ok());
            Ok(())
        })?;
        Ok(Self {
            netlink,
            family: family.ok_or_else(|| io::Error::other("the kernel has no devlink"))?,
            address,
        })
    }

    /// An older kernel lists every device's, so `take` gets only those that name no other.
    fn ask(
        &self,
        command: u8,
        is_dump: bool,
        mut attributes: Vec<DefaultNla>,
        mut take: impl FnMut(Attributes<'_>) -> io::Result<()>,
    ) -> io::Result<()> {
        attributes
            .extend([text_attribute(BUS_NAME, "pci"), text_attribute(DEV_NAME, self.address)]);
        self.netlink.ask(
            Question { kind: self.family, header: &header(command), is_dump, attributes },
            |answer| {
                if answer.text(DEV_NAME).is_none_or(|name| name == self.address) {
                    take(answer)
                } else {
                    Ok(())
                }
            },
        )
    }

    fn reporters(&self) -> io::Result<Vec<Reporter>> {
        let mut reporters = Vec::new();
        self.ask(CMD_HEALTH_REPORTER_GET, true, Vec::new(), |answer| {
            reporters.extend(answer.get(HEALTH_REPORTER).map(|it| Reporter {
                name: it.text(HEALTH_REPORTER_NAME).unwrap_or_default(),
                port: answer.number(PORT_INDEX).and_then(|port| port.try_into().ok()),
                is_in_error: it.number(HEALTH_REPORTER_STATE).is_some_and(|state| state != 0),
                errors: it.number(HEALTH_REPORTER_ERR_COUNT).unwrap_or(0),
                recoveries: it.number(HEALTH_REPORTER_RECOVER_COUNT).unwrap_or(0),
                has_dump: it.get(HEALTH_REPORTER_DUMP_TS).is_some(),
                syndrome: None,
            }));
            Ok(())
        })?;
        Ok(reporters)
    }

    /// Each value of a formatted message, with its type and the last name before it.
    fn values(
        &self,
        command: u8,
        reporter: &Reporter,
        mut take: impl FnMut(&str, u64, Attributes<'_>) -> io::Result<()>,
    ) -> io::Result<()> {
        let port = reporter.port.map(|port| u32_attribute(PORT_INDEX, port));
        let which = [text_attribute(HEALTH_REPORTER_NAME, &reporter.name)]
            .into_iter()
            .chain(port)
            .collect();
        let (mut name, mut kind) = (String::new(), 0);
        self.ask(command, command == CMD_HEALTH_REPORTER_DUMP_GET, which, |answer| {
            for (attribute, value) in answer.all(FMSG).flat_map(Attributes::iter) {
                match attribute {
                    FMSG_OBJ_NAME => name = value.as_text(),
                    FMSG_OBJ_VALUE_TYPE => kind = value.as_number().unwrap_or(0),
                    FMSG_OBJ_VALUE_DATA => take(&name, kind, value)?,
                    _ => {}
                }
            }
            Ok(())
        })
    }

    /// What `mlx4_core` keeps of a crash, by region and id.
    fn region_snapshots(&self) -> io::Result<Vec<(String, u32)>> {
        let mut found = Vec::new();
        self.ask(CMD_REGION_GET, true, Vec::new(), |region| {
            let snapshots = region.all(REGION_SNAPSHOTS).flat_map(|all| all.all(REGION_SNAPSHOT));
            found.extend(snapshots.filter_map(|it| {
                Some((region.text(REGION_NAME)?, it.number(REGION_SNAPSHOT_ID)?.try_into().ok()?))
            }));
            Ok(())
        })?;
        Ok(found)
    }
}

/// The header of generic netlink, at version 1.
fn header(command: u8) -> [u8; 4] {
    [command, 1, 0, 0]
}
