//! What an mlx5 card's gateway gives: the chip, the init segment, registers and the crash dump.

use std::fmt::Write;
use std::fs::File;
use std::io;
use std::path::Path;
use std::time::{Duration, Instant};

use hw_defs::gateway::Space;
use hw_defs::mlx5::{MgirReg, Register};
use serde::{Deserialize, Serialize};
use zerocopy::IntoBytes;

use super::facts;
use super::files::{Files, Unread};
use super::registers::{Segment, Watch};
use crate::base::{PciAddress, units};
use crate::bus::Device;
use crate::driver::gateway::{ConfigSpace, Gateway};
use crate::driver::read_sensors;
use crate::message::register::sensor_facts;
use crate::observation::GatewayFault;
use crate::results::Fact;

pub(super) const FILE: &str = "gateway.json";
const CRASH_DUMP: &str = "crdump.txt";
/// Running firmware answers these in milliseconds.
const ICMD_TIMEOUT: Duration = Duration::from_secs(1);
const MAX_DUMP_BYTES: usize = 96 << 20;

#[derive(Serialize, Deserialize)]
pub(super) struct Told {
    chip_id: u16,
    pub(super) init_segment: Option<Segment>,
    /// Each id, with its bytes in hex.
    registers: Vec<(u16, String)>,
}

impl From<GatewayFault> for Unread {
    fn from(fault: GatewayFault) -> Self {
        match fault {
            GatewayFault::Absent => Self::Absent(fault.to_string()),
            fault => Self::failed(fault),
        }
    }
}

pub(crate) fn open_config(directory: &Path) -> io::Result<File> {
    File::options().read(true).write(true).open(directory.join("config"))
}

pub(super) fn read(
    config: &dyn ConfigSpace,
    address: Option<PciAddress>,
    watch: &Watch<'_>,
    files: &mut Files,
) -> Result<(), Unread> {
    let started = Instant::now();
    let gateway = Gateway::open(config, address, watch.cancel)?;
    let is_under_linux = watch.is_driven && address.is_some();
    let (told, mut problems) = Told::read(&gateway, watch, is_under_linux)?;
    files.put_json(FILE, &told);
    if is_under_linux && told.init_segment.as_ref().is_some_and(Segment::is_fatal_to_linux) {
        problems.push(
            "the sensors and the crash dump are left to the driver, which resets such a card"
                .to_owned(),
        );
        return Err(Unread::Failed(problems.join("; ")));
    }

    // In the form of the vendor's mstdump.
    let (mut dump, limit) = (String::new(), watch.limit.mul_f32(0.95));
    let scan = gateway.scan(|address, value| {
        writeln!(dump, "{address:#010x} {value:#010x}").is_ok()
            && dump.len() < MAX_DUMP_BYTES
            && started.elapsed() < limit
    });
    match scan {
        Ok(true) => {}
        Ok(false) if dump.len() >= MAX_DUMP_BYTES => {
            problems.push(format!("the crash dump is cut at {}", units::size(dump.len() as u64)))
        }
        Ok(false) => problems
            .push("the crash dump is cut short; a longer --timeout gives all of it".to_owned()),
        Err(fault) => problems.push(fault.to_string()),
    }
    if !dump.is_empty() {
        files.put(CRASH_DUMP, dump);
    }
    problems.dedup();
    if problems.is_empty() { Ok(()) } else { Err(Unread::Failed(problems.join("; "))) }
}

/// For a run whose card has failed: the facts, and what could not be read.
pub(crate) fn what_it_tells(
    device: &Device,
    address: Option<PciAddress>,
) -> Result<(Vec<Fact>, Vec<String>), GatewayFault> {
    // The run has watched it already.
    let watch = Watch {
        limit: Duration::from_millis(500),
        is_driven: true,
        pause: &|time| device.pause(time),
        cancel: device.cancel(),
    };
    let gateway = Gateway::open(device, address, device.cancel())?;
    let (told, problems) = Told::read(&gateway, &watch, false)?;
    let segment = told.init_segment.iter().flat_map(facts::of_segment);
    Ok((segment.chain(told.facts()).collect(), problems))
}

impl Told {
    /// One part that fails does not keep the others from being read.
    fn read(
        gateway: &Gateway<'_>,
        watch: &Watch<'_>,
        is_under_linux: bool,
    ) -> Result<(Self, Vec<String>), GatewayFault> {
        let (chip_id, mut problems, mut found) = (gateway.chip_id()?, Vec::new(), Vec::new());
        // Linux locks us out of config space while it waits for the gateway, and then gives its dump up.
        let must_leave = |segment: &Segment| is_under_linux && segment.is_fatal_to_linux();
        let read_dword = |at| Ok(gateway.read(Space::INIT_SEGMENT, at)?);
        let init_segment = match Segment::read(&read_dword, watch, must_leave) {
            Ok(segment) if must_leave(&segment) => {
                let told = Self { chip_id, init_segment: Some(segment), registers: Vec::new() };
                return Ok((told, problems));
            }
            Ok(segment) => Some(segment),
            Err(Unread::Absent(why) | Unread::Failed(why)) => {
                problems.push(why);
                None
            }
        };
        let read = |id, request: &[u8]| gateway.read_register(id, request, ICMD_TIMEOUT);
        let registers = read(Register::MGIR, MgirReg::new().as_bytes()).and_then(|mgir| {
            found.extend(mgir.ok().map(|bytes| (Register::MGIR, bytes)));
            read_sensors(&mut found, read)
        });
        problems.extend(registers.err().map(|fault| fault.to_string()));
        let registers = found.into_iter().map(|(id, bytes)| (id.0, hex::encode(bytes))).collect();
        Ok((Self { chip_id, init_segment, registers }, problems))
    }

    pub(super) fn facts(&self) -> Vec<Fact> {
        let decoded = self
            .registers
            .iter()
            .filter_map(|(id, bytes)| Some((Register(*id), hex::decode(bytes).ok()?)));
        let mut facts = vec![Fact::new("chip", format!("{:#x}", self.chip_id))];
        facts.extend(sensor_facts(&Vec::from_iter(decoded)));
        facts
    }
}
