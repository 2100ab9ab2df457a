//! What one message says, and where it stands.

use std::rc::Rc;

use hw_defs::adapters::{Family, Product};

use crate::base::PciAddress;
use crate::observation::{
    Crash, CrashKind, DmaReason, ErrorCompletion, FailedStep, Logged, Observation, Position,
    RemapReason, Topic, VerbsFailure,
};
use crate::results::{IcmTable, IrqMode};

/// What a message says by itself. An episode makes observations of several.
#[derive(Clone, Debug)]
pub(super) enum LogEvent {
    Boot,
    /// A bring-up begins.
    Probe,
    /// A bring-up has succeeded.
    Ready,
    Routine,
    /// Something to say of an adapter in the list of devices.
    Learned(Learned),
    /// A problem, with evidence beyond what its rule will say.
    Seen(Observation, Vec<String>),
    /// More on the problem before it.
    Detail,
    /// Rate limiting left out so many refusals.
    Suppressed(u32),
    Step(FailedStep),
    /// The driver with this name gave up.
    ProbeFailed(String, FailedStep),
    /// A root port names the source of an error, whose own report should follow.
    PcieNotice {
        corrected: bool,
    },
    /// The PCIe error before it was not corrected.
    Uncorrected,
    NopFailed(IrqMode, u64),
    Health(HealthLine),
    ErrorBuffer,
    ErrorWord(u32),
    /// mlx5 waits for firmware, whose initializing word it may show.
    Initializing(Option<u32>),
    InitTimedOut,
    /// A dump should follow. The line may name the error.
    CqeHeader(Option<ErrorCompletion>),
    Crash(CrashKind),
    Panic,
    /// The OOM killer ran, or else an allocation failed. A trace should follow.
    NoMemory {
        is_killing: bool,
    },
    /// A line of a trace, in the function that allocates firmware's pages.
    PagesFrame(Family),
    /// The PCI core found a function with these ids, whose header reads all ones.
    BlankHeader {
        vendor: u16,
        device: u16,
    },
    /// Old kernels give the reason for an IOMMU's fault on a line of its own.
    FaultReason(Option<DmaReason>, Option<RemapReason>),
    /// A line of a trace, in a module of an adapter's driver or (`None`) of software RoCE.
    Frame(Option<Family>),
    /// An SMMUv3 event begins; its raw words follow.
    SmmuHeading,
    SmmuWord(u64),
    Unrecognised(Tone),
}

/// How a message reads that no format knows.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Tone {
    Calm,
    /// It speaks of a failure, and the kernel logged it as mere information.
    Minor,
    Failure,
}

impl LogEvent {
    pub(super) fn seen(what: Observation) -> Self {
        Self::Seen(what, Vec::new())
    }

    pub(super) fn logged(what: Logged) -> Self {
        Self::seen(Observation::Logged(what))
    }

    pub(super) fn topic(topic: Topic, subject: impl Into<String>) -> Self {
        Self::logged(Logged::Reported { topic, subject: subject.into() })
    }

    pub(super) fn fact(name: &'static str, value: impl Into<String>) -> Self {
        Self::Learned(Learned::Fact(name, value.into()))
    }

    pub(super) fn because(mut self, evidence: impl Into<String>) -> Self {
        if let Self::Seen(_, details) = &mut self {
            details.push(evidence.into());
        }
        self
    }

    /// The version of firmware that the message shows to be running.
    pub(super) fn firmware(&self) -> Option<&str> {
        match self {
            Self::Learned(Learned::Firmware(version) | Learned::Interface(version, _)) => {
                Some(version)
            }
            Self::Health(HealthLine::Firmware(version)) if !version.ends_with("65535") => {
                Some(version)
            }
            _ => None,
        }
    }

    /// The crash, once it has its tie.
    pub(super) fn crash(&self) -> Option<&Crash> {
        match self {
            Self::Seen(Observation::Logged(Logged::Crash(crash)), _) => Some(crash),
            _ => None,
        }
    }

    /// What an application says has failed.
    pub(super) fn verbs_failure(&mut self) -> Option<&mut VerbsFailure> {
        match self {
            Self::Seen(Observation::Logged(Logged::Application(it)), _) => Some(&mut it.failure),
            _ => None,
        }
    }

    pub(super) fn is_trouble(&self) -> bool {
        !matches!(
            self,
            Self::Boot
                | Self::Probe
                | Self::Ready
                | Self::Routine
                | Self::Learned(_)
                | Self::Frame(_)
                | Self::PagesFrame(_)
                | Self::Unrecognised(Tone::Calm | Tone::Minor)
        )
    }
}

#[derive(Clone, Debug)]
pub(super) enum Learned {
    Firmware(String),
    /// Firmware's version, and what QUERY_FW says of the command interface.
    Interface(String, String),
    Ids {
        vendor: u16,
        device: u16,
    },
    /// What a tool's name for it says.
    Product(&'static Product),
    /// The device is a bridge to these buses.
    Buses(u8, u8),
    Fact(&'static str, String),
    NopPassed,
    /// A row of the context tables.
    Table(IcmTable),
    /// Memory that firmware was given, with the names of the facts of its size and of its chunks.
    Area {
        names: [&'static str; 2],
        chunks: u64,
        kibibytes: u64,
    },
}

/// One line of an mlx5 health report.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum HealthLine {
    MissedCount,
    AllOnes,
    ResetRequest,
    /// The line that names the syndrome in words, which may be unknown ones.
    Headline {
        syndrome: Option<u8>,
        severity: Option<u8>,
    },
    AssertVariable(u64, u32),
    ExitPointer(u32),
    ReturnAddress(u32),
    Firmware(String),
    Time(u32),
    HardwareId(u32),
    ResetRequired(bool),
    Severity(u8),
    Processor(u8),
    Syndrome(u8),
    ExtendedSyndrome(u16),
}

/// The device that a message is about.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(super) enum Subject {
    Address(PciAddress),
    /// An address whose domain the message leaves out.
    Requester(PciAddress),
    /// Some device of this PCI domain.
    Domain(u32),
    /// An RDMA device or a sub-function.
    Name(String),
    #[default]
    Unnamed,
}

impl Subject {
    /// The function with this requester id. An Arm stream id usually ends in it.
    pub(super) fn requester(id: u64) -> Self {
        let [.., bus, function] = id.to_be_bytes();
        Self::Requester(PciAddress {
            domain: 0,
            bus,
            device: function >> 3,
            function: function & 7,
        })
    }

    pub(super) fn label(&self) -> Option<String> {
        match self {
            Self::Address(address) | Self::Requester(address) => Some(address.to_string()),
            Self::Domain(domain) => Some(format!("PCI domain {domain:04x}")),
            Self::Name(name) => Some(name.clone()),
            Self::Unnamed => None,
        }
    }
}

/// An event in its place.
#[derive(Clone, Debug)]
pub(super) struct Item {
    pub(super) event: LogEvent,
    pub(super) subject: Subject,
    pub(super) family: Option<Family>,
    pub(super) position: Position,
    /// Its rank among all items, since one line may hold several.
    pub(super) order: u64,
    /// The message's own words, cut short.
    pub(super) quote: String,
    /// How it was tied to a device that it does not name by address.
    pub(super) tie: Option<String>,
    /// The version that its adapter was running, where the log shows it.
    pub(super) firmware: Option<Rc<str>>,
}

impl Item {
    pub(super) fn new(
        event: LogEvent,
        subject: Subject,
        family: Option<Family>,
        position: Position,
    ) -> Self {
        let quote = String::new();
        Self { event, subject, family, position, order: 0, quote, tie: None, firmware: None }
    }
}
