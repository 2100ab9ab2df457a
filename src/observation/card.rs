//! Observations of commands, firmware health and DMA.

use std::fmt;
use std::time::Duration;

use hw_defs::adapters::Family;
use hw_defs::{mlx4, mlx5, mthca};

use super::Complaint;

/// A firmware command, by opcode.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Command {
    pub(crate) family: Family,
    pub(crate) opcode: u16,
}

impl Command {
    /// Reads a name in either letter case, or a number.
    pub(crate) fn parse(family: Family, text: &str) -> Option<Self> {
        let named = match family {
            Family::Mthca => mthca::Opcode::from_name(text).map(|opcode| opcode.0),
            Family::Mlx4 => mlx4::Opcode::from_name(text).map(|opcode| opcode.0),
            Family::Mlx5 => mlx5::Opcode::from_name(text).map(|opcode| opcode.0),
        };
        let opcode =
            named.or_else(|| crate::base::units::parse_number(text).ok()?.try_into().ok())?;
        Some(Self { family, opcode })
    }

    pub(crate) fn name(self) -> Option<&'static str> {
        match self.family {
            Family::Mthca => mthca::Opcode(self.opcode).name(),
            Family::Mlx4 => mlx4::Opcode(self.opcode).name(),
            Family::Mlx5 => mlx5::Opcode(self.opcode).name(),
        }
    }

    /// Whether it is known to change nothing.
    pub(crate) fn only_reads(self) -> bool {
        self.name().is_some_and(|name| name == "NOP" || name.starts_with("QUERY_"))
    }

    /// What the command is for, in a few words.
    pub(crate) fn purpose(self) -> Option<&'static str> {
        match self.family {
            Family::Mthca => mthca::Opcode(self.opcode).meaning(),
            Family::Mlx4 => mlx4::Opcode(self.opcode).meaning(),
            Family::Mlx5 => mlx5::Opcode(self.opcode).meaning(),
        }
    }

    /// What this status means in an answer to it.
    pub(crate) fn status_meaning(self, status: u8) -> Option<&'static str> {
        match self.family {
            Family::Mthca | Family::Mlx4 => mthca::Status(status).meaning(),
            Family::Mlx5 => mlx5::Status(status).meaning(),
        }
    }

    /// A sentence with its name, its opcode and what it is for.
    pub(crate) fn described(self) -> String {
        match (self.purpose(), self.family) {
            (Some(does), Family::Mlx5) => format!("{self} ({:#x}) {does}.", self.opcode),
            (Some(task), _) => format!("{self} ({:#x}) is the command to {task}.", self.opcode),
            (None, family) => format!("Opcode {:#x} is no known {family} command.", self.opcode),
        }
    }
}

impl fmt::Display for Command {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.name() {
            Some(name) => f.write_str(name),
            None => write!(f, "command {:#x}", self.opcode),
        }
    }
}

/// Firmware's refusal of a command.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct CommandFailure {
    pub(crate) command: Command,
    pub(crate) modifier: Option<u16>,
    pub(crate) status: u8,
    /// On mlx5: which of firmware's checks failed.
    pub(crate) syndrome: Option<u32>,
    /// On mlx5: not zero if the command never reached firmware; `status` then means nothing.
    pub(crate) delivery_status: u8,
}

impl CommandFailure {
    /// Whether firmware says that it has run out of something.
    pub(crate) fn is_exhaustion(&self) -> bool {
        self.delivery_status == 0
            && Complaint::of(self.command.family, self.status) == Complaint::Exhausted
    }

    /// Whether it can be firmware's way to say that it does not offer something. An internal error
    /// is none.
    pub(crate) fn may_decline(&self) -> bool {
        let complaint = Complaint::of(self.command.family, self.status);
        self.delivery_status == 0 && complaint != Complaint::Internal
    }

    /// Whether firmware says that it, or an object, is in another state than the driver believes.
    pub(crate) fn is_out_of_step(&self) -> bool {
        let complaint = Complaint::of(self.command.family, self.status);
        self.delivery_status == 0 && matches!(complaint, Complaint::State | Complaint::Object)
    }
}

/// The deadline under which something was awaited, beside the one that Linux would give it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Limit {
    pub(crate) used: Duration,
    pub(crate) linux: Duration,
}

/// How far a command has got. `None` where this family, or a log, cannot show it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Progress {
    /// The older cards: the go bit is clear again.
    pub(crate) taken: Option<bool>,
    /// mlx5: the entry is back in software's hands. The older cards, polling: as `taken`.
    pub(crate) completed: Option<bool>,
    /// Its completion event is in the EQ. `None` if none was asked for.
    pub(crate) event_written: Option<bool>,
}

/// A command that missed its deadline, with the evidence gathered afterwards.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Stall {
    pub(crate) command: Command,
    pub(crate) limit: Option<Limit>,
    pub(crate) progress: Progress,
    /// Whether the card had answered any command before.
    pub(crate) answered_before: Option<bool>,
    /// Whether firmware's health was read afterwards, and was good.
    pub(crate) healthy: bool,
    /// Whether another command, polled, was answered afterwards.
    pub(crate) polled_retry: Option<bool>,
    /// Whether another command's event was written afterwards.
    pub(crate) event_retry: Option<bool>,
}

impl Stall {
    /// A timeout of which nothing more is known.
    pub(crate) fn of(command: Command) -> Self {
        Self {
            command,
            limit: None,
            progress: Progress::default(),
            answered_before: None,
            healthy: false,
            polled_retry: None,
            event_retry: None,
        }
    }
}

/// What the card says of itself.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Health {
    Good,
    /// Its registers read all ones.
    Gone,
    /// mlx5: the health counter has stopped at this value.
    Stalled {
        counter: Option<u32>,
    },
    /// mlx5: the health buffer has a syndrome.
    Fatal(Box<HealthBuffer>),
    /// The older cards: the catastrophic error buffer is not zero.
    Catastrophic {
        family: Family,
        words: Vec<u32>,
    },
}

impl Health {
    /// Whether it is an error from before the run, which says nothing of the run's own commands.
    pub(crate) fn predates_run(&self) -> bool {
        matches!(self, Self::Fatal(buffer) if buffer.predates_run)
    }
}

/// An mlx5 health buffer. A log may show only some of it.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct HealthBuffer {
    pub(crate) syndrome: Option<u8>,
    pub(crate) extended_syndrome: Option<u16>,
    pub(crate) assert_variables: Vec<u32>,
    pub(crate) assert_exit_pointer: Option<u32>,
    pub(crate) assert_return_address: Option<u32>,
    pub(crate) firmware: Option<String>,
    /// Seconds since 1970.
    pub(crate) time: Option<u32>,
    pub(crate) hardware_id: Option<u32>,
    pub(crate) reset_required: Option<bool>,
    pub(crate) severity: Option<u8>,
    pub(crate) irisc_index: Option<u8>,
    /// A live run found it there before its first command.
    pub(crate) predates_run: bool,
    /// All of it, where a live run read it.
    pub(crate) bytes: Vec<u8>,
}

impl HealthBuffer {
    /// Firmware ranks it below an error, and asks for no reset.
    pub(crate) fn is_minor(&self) -> bool {
        const WARNING_TO_DEBUG: std::ops::RangeInclusive<u8> = 4..=7;
        self.severity.is_some_and(|level| WARNING_TO_DEBUG.contains(&level))
            && self.reset_required != Some(true)
    }
}

/// Bytes that changed in the guard page beside memory mapped for the card.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct StrayWrite {
    /// What the memory beside it was mapped for.
    pub(crate) purpose: &'static str,
    pub(crate) buffer_iova: u64,
    pub(crate) buffer_bytes: u64,
    /// The first byte that changed, and how far the changes reach.
    pub(crate) iova: u64,
    pub(crate) bytes: u64,
    /// The first bytes as they are now.
    pub(crate) sample: Vec<u8>,
    /// Where the buffer is one of many scattered chunks: how many of their guards changed.
    pub(crate) scattered_guards_hit: Option<u64>,
}
