//! What was seen, before anything is concluded from it.
//!
//! A live card, a pasted log and the host all report in these terms, so one rule serves them all.

mod application;
mod card;
mod complaint;
mod completion;
mod dma;
mod driver;
mod fastreg;
mod gateway;
mod hcr;
mod host;
mod iommu;
mod irq;
mod log;
mod mkey;
mod mlx5;
mod snapshot;
mod step;
mod user;

pub(crate) use application::*;
pub(crate) use card::*;
pub(crate) use complaint::Complaint;
pub(crate) use completion::*;
pub(crate) use dma::*;
pub(crate) use driver::*;
pub(crate) use fastreg::*;
pub(crate) use gateway::*;
pub(crate) use hcr::*;
pub(crate) use host::*;
pub(crate) use iommu::*;
pub(crate) use irq::*;
pub(crate) use log::*;
pub(crate) use mkey::*;
pub(crate) use mlx5::*;
pub(crate) use snapshot::*;
pub(crate) use step::*;
pub(crate) use user::*;

/// One thing that was seen.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Observation {
    CommandFailed(CommandFailure),
    CommandTimedOut(Stall),
    /// The card is gone, stalled or has reported an error. Never [`Health::Good`].
    Unhealthy {
        health: Health,
        during: Option<Command>,
    },
    StuckInitializing {
        word: Option<u32>,
        limit: Option<Limit>,
    },
    /// A command succeeded, yet its output mailbox is as the host left it, and no DMA has worked.
    MailboxUntouched(Command),
    /// The card answered something that cannot be right.
    BadReply {
        command: Option<Command>,
        what: Absurdity,
    },
    /// Teardown met a state that a forced command of the user's may have left.
    LeftToReset {
        after: Command,
        refusal: Box<Observation>,
    },
    ProfileRefused {
        table: &'static str,
        reason: Misfit,
    },
    PagesNotReturned {
        given: u64,
        returned: u64,
    },
    StrayWrite(StrayWrite),
    Placement(PlacementProblem),
    /// A 64-byte error completion of an mlx5 card, and in a live loop the cycle that got it.
    ErrorCqe {
        cqe: [u8; 64],
        cycle: Option<FastregCycle>,
    },
    Fastreg(Box<FastregProblem>),
    Irq(IrqProblem),
    Host(HostFact),
    Key(KeyEvent),
    Logged(Logged),
    Register(RegisterProblem),
    Snapshot(SnapshotFact),
    User(UserFault),
    /// The memory that may be mapped for the card ran out.
    OverBudget {
        wanted: u64,
        mapped: u64,
        budget: u64,
    },
    /// The host would not allocate, pin or map memory for the card.
    MemoryRefused {
        wanted: u64,
        mapped: u64,
        reason: String,
        is_past_memlock: bool,
    },
    /// A system call on the open device failed.
    AccessFailed(String),
    /// The driver will not work with this function, for this reason.
    Unsupported(Limitation),
}

/// An observation, with where and how often it was made.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Observed {
    pub(crate) what: Observation,
    pub(crate) device: Option<String>,
    /// In a log: further devices on which the same cause shows.
    pub(crate) other_devices: Vec<String>,
    pub(crate) count: u64,
    pub(crate) lines: Vec<u64>,
    /// Evidence from a log, beyond what the rule says.
    pub(crate) details: Vec<String>,
    /// In a log: its device's family if that is shown, its first message, and its rank among all.
    pub(crate) family: Option<hw_defs::adapters::Family>,
    pub(crate) position: Position,
    pub(crate) order: u64,
    /// In a log: the host or the driver has started again since, so the card's state is lost.
    pub(crate) is_past: bool,
}

impl From<Observation> for Observed {
    fn from(what: Observation) -> Self {
        Self {
            what,
            device: None,
            other_devices: Vec::new(),
            count: 1,
            lines: Vec::new(),
            details: Vec::new(),
            family: None,
            position: Position::default(),
            order: 0,
            is_past: false,
        }
    }
}
