//! The lines in which `mlx5_core` dumps its commands, once its debug messages are on. The formats are
//! those of `dump_command` and `dump_buf` in its `cmd.c`; early kernels name no slot.

use std::io::{self, Read};
use std::sync::LazyLock;

use hw_defs::adapters::Family;
use regex::bytes::{Captures, Regex};

use super::clock::Moment;
use super::message::LogMessage;
use super::scan::{MessageSink, scan};
use crate::message::Side;
use crate::observation::Node;

pub(crate) const ROW_BYTES: usize = 16;

/// Relative stamps count only in sum, so every line that has one is wanted.
static WANTED: LazyLock<Regex> = LazyLock::new(|| {
    super::regex(
        r"(?i)mlx5|cmd\[|[0-9a-f]{3}:\s+[0-9a-f]{8}|[0-9a-f]{8}\s+[0-9a-f]{8}|\[15b3:|bar 0|reg 0x10|\[ *\+\d|\d:\d\d\]",
    )
});

/// Joining the lines that a terminal has wrapped may lose a space.
static SAID: LazyLock<Regex> = LazyLock::new(|| {
    super::regex(
        r"(?x)
          \(pid\s?(?<pid>\d{1,10})\)
        | (?:cmd\[(?<slot>\d\d?)\]:\s?)?
          (?: (?<offset>[0-9a-f]{3,}):(?<row>(?:\s?[0-9a-f]{8}){4})\b
            | dump\s?command\s?(?<data_only>data\s?)?[\w\s]{0,80}?\(0x(?<opcode>[0-9a-f]{1,4})\)\s?(?<side>input|output)
            | (?<end>end\s?dump) )
        | writing\s?0x(?<doorbell>[0-9a-f]{1,8})\s?to\s?command\s?doorbell
        | (?<completed>command\s?completed\.)
        | ^firmware\s?version:\s?(?<firmware>\d{1,5}\.\d{1,5}\.\d{1,5})\b
        | ^\[15b3:(?<device_id>[0-9a-f]{4})\]\s?type\s?0+\s?class\s?0x(?<class>[0-9a-f]{6})
        | ^(?:bar\s?0|reg\s?0x10:)\s?\[mem\s?0x(?<first>[0-9a-f]{1,16})-0x(?<last>[0-9a-f]{1,16})\b",
    )
});

/// Who printed a line, and when.
pub(crate) struct Speaker {
    pub(crate) node: Node,
    /// A row names no device.
    pub(crate) device: Option<String>,
    pub(crate) pid: Option<u32>,
    pub(crate) moment: Option<Moment>,
}

pub(crate) enum Said {
    Header {
        slot: Option<u8>,
        opcode: u16,
        side: Side,
    },
    /// The header of a dump under `debug_mask=1`, which leaves out the queue entry.
    DataOnlyHeader,
    Row {
        slot: Option<u8>,
        offset: usize,
        bytes: [u8; ROW_BYTES],
    },
    EndOfDump {
        slot: Option<u8>,
    },
    Doorbell {
        slot: u8,
    },
    Completed,
    /// The driver starts on a function.
    Firmware(String),
    PciId {
        device_id: u16,
        class: u32,
    },
    Bar0Bytes(u64),
}

struct CommandLines<F>(F);

/// Calls `each` with all that the log says of commands. Gives the name of each node, where there are
/// several.
pub(crate) fn read_command_lines(
    input: &mut dyn Read,
    stop: &dyn Fn() -> bool,
    each: impl FnMut(&Speaker, Said),
) -> io::Result<impl Fn(Node) -> Option<String> + 'static> {
    let (_, nodes, _) = scan(input, stop, &mut CommandLines(each))?;
    Ok(move |node| nodes.name(node).map(str::to_owned))
}

impl<F: FnMut(&Speaker, Said)> MessageSink for CommandLines<F> {
    fn wants(&mut self, _: u64, line: &[u8]) -> bool {
        WANTED.is_match(line)
    }

    fn read(&mut self, message: &LogMessage<'_>) {
        let is_driver = message.tag.family == Some(Family::Mlx5);
        let device = message.tag.subject.label();
        let mut speaker =
            Speaker { node: message.node(), device, pid: None, moment: message.moment() };
        for found in SAID.captures_iter(message.lower(message.range.clone()).as_bytes()) {
            speaker.pid = group(&found, "pid").and_then(|pid| pid.parse().ok()).or(speaker.pid);
            match said(&found) {
                Some(said @ (Said::Row { .. } | Said::PciId { .. } | Said::Bar0Bytes(_))) => {
                    self.0(&speaker, said)
                }
                Some(said) if is_driver => self.0(&speaker, said),
                _ => {}
            }
        }
    }
}

fn group<'a>(found: &Captures<'a>, name: &str) -> Option<&'a str> {
    str::from_utf8(found.name(name)?.as_bytes()).ok()
}

fn said(found: &Captures<'_>) -> Option<Said> {
    let text = |name| group(found, name);
    let hex = |name| u64::from_str_radix(text(name)?, 16).ok();
    let slot = text("slot").and_then(|slot| slot.parse().ok());
    Some(if let Some(digits) = text("offset") {
        // Other drivers print such rows too, but pad the offset to more than three digits.
        let offset = hex("offset").filter(|_| digits.len() == 3 || !digits.starts_with('0'))?;
        let bytes = hex::FromHex::from_hex(text("row")?.replace(' ', "")).ok()?;
        Said::Row { slot, offset: offset.try_into().ok()?, bytes }
    } else if text("data_only").is_some() {
        Said::DataOnlyHeader
    } else if let Some(opcode) = hex("opcode") {
        let side = if text("side")? == "input" { Side::Input } else { Side::Output };
        Said::Header { slot, opcode: opcode as u16, side }
    } else if text("end").is_some() {
        Said::EndOfDump { slot }
    } else if let Some(mask) = hex("doorbell") {
        Said::Doorbell { slot: mask.checked_ilog2()? as u8 }
    } else if text("completed").is_some() {
        Said::Completed
    } else if let Some(version) = text("firmware") {
        Said::Firmware(version.to_owned())
    } else if let Some(device_id) = hex("device_id") {
        Said::PciId { device_id: device_id as u16, class: hex("class")? as u32 }
    } else {
        Said::Bar0Bytes(hex("last")?.checked_sub(hex("first")?)?.checked_add(1)?)
    })
}
