//! What the card says of itself in BAR 0: mlx5's init segment, or an older card's error buffer.

use std::fs::File;
use std::sync::atomic::Ordering;
use std::time::Duration;

use hw_defs::adapters::Family;
use hw_defs::mlx5::{
    CmdifRevFwSub, CmdqAddrLSz, FwRev, HealthBuffer, Initializing, NIC_INTERFACE_DISABLED,
    NIC_INTERFACE_FULL_DRIVER, NIC_INTERFACE_SW_RESET, init_seg,
};
use hw_defs::{Field, Structure, hcr, pci};
use rustix::io::Errno;
use rustix::mm::{MapFlags, ProtFlags};
use serde::{Deserialize, Serialize};
use vm_memory::{Bytes, FileOffset, MmapRegion, VolatileMemory};

use super::files::{Files, Unread};
use super::sources::Place;
use crate::base::Cancel;
use crate::driver::gateway::ConfigSpace;
use crate::driver::{health_error, version_text};
use crate::observation::{self, Health, Limit, Observation};

pub(super) const SEGMENT: &str = "init-segment.json";
pub(super) const ERROR_BUFFER: &str = "error-buffer.json";

/// Linux calls three samples of the counter, two seconds apart, a stall.
const STALL_TIME: Duration = Duration::from_secs(6);
/// A counter that cannot be blamed is watched no longer than this.
const GLANCE: Duration = Duration::from_millis(300);
const WATCH_STEP: Duration = Duration::from_millis(20);
/// How long Linux waits for firmware before its first command.
const LINUX_INIT_TIMEOUT: Duration = Duration::from_secs(120);
/// Only a command says where the error buffer is. It is here in the public debug logs of an
/// MT25204, a ConnectX and a ConnectX-3 Pro.
const MTHCA_ERROR_BUFFER: u32 = 0x82a50;
const MLX4_ERROR_BUFFER: u32 = 0x1f020;
const ERROR_BUFFER_DWORDS: usize = 16;

pub(super) type ReadDword<'a> = &'a dyn Fn(u32) -> Result<u32, Unread>;

/// How to watch a card for a while.
pub(super) struct Watch<'a> {
    /// The source's deadline.
    pub(super) limit: Duration,
    /// A driver has the function, so its counter must move.
    pub(super) is_driven: bool,
    pub(super) pause: &'a dyn Fn(Duration),
    pub(super) cancel: &'a Cancel,
}

/// The words of an init segment, by their names in Linux, at the end of a watch.
#[derive(Serialize, Deserialize)]
pub(super) struct Segment {
    fw_rev: u32,
    cmdif_rev_fw_sub: u32,
    cmdq_addr_l_sz: u32,
    initializing: u32,
    health: [u32; size_of::<HealthBuffer>() / size_of::<u32>()],
    /// At the start too.
    pub(super) health_counter: [u32; 2],
    pub(super) watched_ms: u32,
    is_driven: bool,
}

#[derive(Serialize, Deserialize)]
pub(super) struct ErrorBuffer {
    pub(super) offset: u32,
    pub(super) words: [u32; ERROR_BUFFER_DWORDS],
    /// Without a driver no firmware runs, and the words mean nothing.
    is_driven: bool,
}

/// Maps the BAR for reading only, through sysfs.
pub(super) fn read_resource(
    place: &Place,
    watch: &Watch<'_>,
    files: &mut Files,
) -> Result<(), Unread> {
    let state = std::fs::read_to_string(place.directory.join("power_state")).unwrap_or_default();
    if state.starts_with("D3") {
        return Err(Unread::Failed(format!("the function sleeps in {}", state.trim())));
    }
    let command = File::open(place.directory.join("config"))?.read32(pci::COMMAND)?;
    if command & u32::from(pci::COMMAND_MEMORY) == 0 {
        return Err(Unread::failed("memory decoding is off, and turning it on would be a change"));
    }
    let resource = File::open(place.directory.join("resource0"))?;
    let bytes = resource.metadata()?.len().min(hcr::REGISTER_BAR_BYTES) as usize;
    let (readable, shared) =
        (ProtFlags::READ.bits().cast_signed(), MapFlags::SHARED.bits().cast_signed());
    let mapping =
        MmapRegion::<()>::build(Some(FileOffset::new(resource, 0)), bytes, readable, shared);
    let mapping = mapping.map_err(|error| match error {
        vm_memory::mmap::MmapRegionError::Mmap(error)
            if error.raw_os_error() == Some(Errno::INVAL.raw_os_error()) =>
        {
            Unread::failed(
                "the driver owns the BAR; only a kernel booted with iomem=relaxed shares it",
            )
        }
        vm_memory::mmap::MmapRegionError::Mmap(error) => error.into(),
        error => Unread::failed(error),
    })?;
    let read = |at: u32| {
        let dword = mapping.as_volatile_slice().load::<u32>(at as usize, Ordering::Relaxed);
        dword.map(u32::from_be).map_err(Unread::failed)
    };
    read_bar(place.family(), &read, watch, files)
}

pub(super) fn read_bar(
    family: Family,
    read: ReadDword<'_>,
    watch: &Watch<'_>,
    files: &mut Files,
) -> Result<(), Unread> {
    let offset = match family {
        Family::Mlx5 => {
            return Segment::read(read, watch, |_| false).map(|it| files.put_json(SEGMENT, &it));
        }
        Family::Mlx4 => MLX4_ERROR_BUFFER,
        Family::Mthca => MTHCA_ERROR_BUFFER,
    };
    files.put_json(
        ERROR_BUFFER,
        &ErrorBuffer { offset, words: dwords(read, offset)?, is_driven: watch.is_driven },
    );
    Ok(())
}

fn dwords<const N: usize>(read: ReadDword<'_>, start: u32) -> Result<[u32; N], Unread> {
    let mut words = [0; N];
    for (word, at) in words.iter_mut().zip((start..).step_by(size_of::<u32>())) {
        *word = read(at)?;
    }
    Ok(words)
}

impl Segment {
    /// Watches until it is clear how the card is or the caller `must_leave`, but leaves a third of
    /// the deadline unused.
    pub(super) fn read(
        read: ReadDword<'_>,
        watch: &Watch<'_>,
        must_leave: impl Fn(&Self) -> bool,
    ) -> Result<Self, Unread> {
        let word = |field: Field| read(field.dword_offset() as u32);
        let (first, longest) =
            (word(init_seg::HEALTH_COUNTER)?, STALL_TIME.min(watch.limit * 2 / 3));
        let (started, mut paused) = (std::time::Instant::now(), Duration::ZERO);
        loop {
            // A model's pauses take no real time.
            let watched = paused.max(started.elapsed());
            let segment = Self {
                fw_rev: word(init_seg::FW_REV)?,
                cmdif_rev_fw_sub: word(init_seg::CMDIF_REV_FW_SUB)?,
                cmdq_addr_l_sz: word(init_seg::CMDQ_ADDR_L_SZ)?,
                initializing: word(init_seg::INITIALIZING)?,
                health: dwords(read, init_seg::HEALTH.dword_offset() as u32)?,
                health_counter: [first, word(init_seg::HEALTH_COUNTER)?],
                watched_ms: watched.as_millis() as u32,
                is_driven: watch.is_driven,
            };
            let may_be_blamed =
                segment.is_initializing() || (segment.must_beat() && !segment.beats());
            let enough = match segment.error() {
                _ if must_leave(&segment) => WATCH_STEP,
                error if may_be_blamed && error.as_ref().is_none_or(|it| it.is_minor()) => longest,
                _ if segment.beats() || segment.is_gone() => Duration::ZERO,
                _ => GLANCE.min(longest),
            };
            if watched >= enough {
                return Ok(segment);
            }
            if watch.cancel.is_requested() {
                return Err(Unread::failed("it was stopped"));
            }
            (watch.pause)(WATCH_STEP);
            paused += WATCH_STEP;
        }
    }

    pub(super) fn health_buffer(&self) -> HealthBuffer {
        HealthBuffer::copied_from(self.health.map(u32::to_be_bytes).as_flattened())
    }

    pub(super) fn is_gone(&self) -> bool {
        self.health_buffer().fw_ver() == pci::ALL_ONES
    }

    fn error(&self) -> Option<observation::HealthBuffer> {
        let buffer = self.health_buffer();
        (buffer.synd() != 0).then(|| health_error(&buffer, self.firmware()))
    }

    fn nic_state(&self) -> u32 {
        CmdqAddrLSz::from(self.cmdq_addr_l_sz).nic_state().into()
    }

    /// As `mlx5_health_check_fatal_sensors`, after which the driver takes a dump and resets.
    pub(super) fn is_fatal_to_linux(&self) -> bool {
        [NIC_INTERFACE_DISABLED, NIC_INTERFACE_SW_RESET].contains(&self.nic_state())
            || self.error().is_some_and(|error| error.reset_required == Some(true))
    }

    pub(super) fn is_initializing(&self) -> bool {
        Initializing::from(self.initializing).initializing()
    }

    pub(super) fn beats(&self) -> bool {
        self.health_counter[0] != self.health_counter[1]
    }

    /// The counter need not move in a function that no driver has started.
    fn must_beat(&self) -> bool {
        self.is_driven && self.nic_state() == NIC_INTERFACE_FULL_DRIVER
    }

    pub(super) fn firmware(&self) -> Option<String> {
        let (rev, subminor) =
            (FwRev::from(self.fw_rev), CmdifRevFwSub::from(self.cmdif_rev_fw_sub).subminor());
        (!self.is_gone()).then(|| version_text(rev.major(), rev.minor(), subminor))
    }

    /// A minor event does not account for firmware that has stopped, so that stands beside it.
    pub(super) fn observations(&self) -> Vec<Observation> {
        let unhealthy = |health| Observation::Unhealthy { health, during: None };
        if self.is_gone() {
            return vec![unhealthy(Health::Gone)];
        }
        let (error, watched) = (self.error(), Duration::from_millis(self.watched_ms.into()));
        let stopped = if error.as_ref().is_some_and(|error| !error.is_minor()) {
            None
        } else if self.is_initializing() {
            let limit = Some(Limit { used: watched, linux: LINUX_INIT_TIMEOUT });
            Some(Observation::StuckInitializing { word: Some(self.initializing), limit })
        } else {
            (self.must_beat() && !self.beats() && watched >= STALL_TIME)
                .then(|| unhealthy(Health::Stalled { counter: Some(self.health_counter[1]) }))
        };
        let error = error.map(|error| unhealthy(Health::Fatal(Box::new(error))));
        stopped.into_iter().chain(error).collect()
    }
}

impl ErrorBuffer {
    /// Linux looks at every word on mthca, and at the first on mlx4.
    pub(super) fn observation(&self, family: Family) -> Option<Observation> {
        let telling = if family == Family::Mlx4 { &self.words[..1] } else { &self.words };
        let health = match self.words {
            _ if !self.is_driven || telling.iter().all(|&word| word == 0) => return None,
            words if words == [pci::ALL_ONES; _] => Health::Gone,
            words => Health::Catastrophic { family, words: words.to_vec() },
        };
        Some(Observation::Unhealthy { health, during: None })
    }

    pub(super) fn is_telling(&self) -> bool {
        self.is_driven
    }
}
