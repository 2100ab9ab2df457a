//! Observations that only a log or a paste can give, and where they stand in it.

use hw_defs::adapters::Family;

use super::{Application, CommandFailure, DmaReason, ErrorCompletion, FailedStep, RemapReason};
use crate::base::PciAddress;

/// Something that the kernel, or a library above it, has logged.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Logged {
    /// The IOMMU refused the device's DMA.
    DmaFault {
        write: Option<bool>,
        address: Option<u64>,
        reason: Option<DmaReason>,
    },
    /// The IOMMU refused the device's interrupt.
    InterruptBlocked(Option<RemapReason>),
    /// An error on the path to the device; `kind` names the mechanism that reported it.
    PcieError {
        kind: &'static str,
        corrected: bool,
    },
    /// The same at a port, where the log does not show what is behind it.
    PortError {
        kind: &'static str,
        corrected: bool,
    },
    StepFailed(FailedStep),
    /// An mlx5 refusal in the spelling of old kernels, which leaves out the command.
    UnnamedRefusal {
        status: u8,
        syndrome: u32,
    },
    /// Firmware refused to read a register, and the driver went on.
    RegisterRefused(CommandFailure),
    /// An error completion of which the log has no dump.
    Completion(ErrorCompletion),
    Application(Application),
    /// One of devlink's health reporters has counted errors, or is still in error.
    Reporter {
        name: String,
        is_in_error: bool,
        errors: u64,
        recoveries: u64,
    },
    /// The bits that are set in an AER status register of the adapter, or of the port above it.
    AerStatus {
        reporter: PciAddress,
        bits: Vec<String>,
        uncorrectable: bool,
    },
    /// Virtual functions beyond the first eight functions of their bus read all ones.
    BeyondAri {
        /// Whether the log shows one of the first eight answering.
        first_eight_answer: bool,
    },
    /// Where a card that is merely listed keeps its keys, beside a failed registration.
    KeyLocation {
        family: Family,
        /// Unknown for an InfiniHost whose mode is not shown.
        is_on_card: Option<bool>,
    },
    NopTest(NopTest),
    Crash(Crash),
    /// A condition with its own advice; `subject` holds its figures, as a clause.
    Reported {
        topic: Topic,
        subject: String,
    },
    /// An adapter's line that reports a failure in words that hcadiag does not know.
    Unrecognised {
        step: FailedStep,
        /// The kernel logged it as mere information.
        is_minor: bool,
    },
    /// Lines that are no text; it names the compression if they begin like one.
    Binary(Option<&'static str>),
    /// A problem of a device that is no adapter; `owner` is its driver or its ids, where shown.
    OtherDevice {
        owner: Option<String>,
    },
    /// So many distinct problems were left out, to bound memory.
    LeftOut(u64),
}

/// The interrupt test of mthca and mlx4, which failed at least once.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct NopTest {
    pub(crate) family: Family,
    /// The host's IRQ in each mode that failed.
    pub(crate) msix_irq: Option<u64>,
    pub(crate) intx_irq: Option<u64>,
    pub(crate) afterwards: AfterNop,
}

/// What a log shows after a failed NOP test.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum AfterNop {
    Nothing,
    /// The driver came up without MSI-X.
    PassedOnIntx,
    /// The probe ended with no complaint about the polled commands of teardown.
    CleanTeardown,
    /// Later commands failed too.
    CommandsStuck,
}

/// A kernel's report on itself.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Crash {
    pub(crate) kind: CrashKind,
    pub(crate) tie: Tie,
}

/// In ascending order of weight.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum CrashKind {
    Warning,
    Hang,
    Oops,
    Corruption,
}

/// What connects a crash with an adapter.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Tie {
    None,
    /// It came while the adapter was being brought up.
    BringUp,
    /// Its trace runs through the adapter's driver.
    Driver,
    /// Its trace runs through `rdma_rxe`.
    SoftwareRoce,
}

/// Conditions whose rule needs no more than their name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Topic {
    Temperature,
    SlotPower,
    NarrowLink,
    Cable,
    OldFirmware,
    MissingBar,
    PowerState,
    NoReturnFromReset,
    FunctionDisabled,
    OwnershipTaken,
    PagesRefused,
    PagesKept,
    /// The OOM killer ran while the driver allocated pages for firmware.
    OutOfMemory,
    /// The kernel could not give the driver memory for something else.
    AllocationFailed,
    ProfileTooLarge,
    EmptyEvent,
    QueueOverrun,
    MissedCompletions,
    TransmitTimeout,
    SharedLine,
    UnhandledInterrupt,
    Memlock,
    NoInterruptRemapping,
    GroupNotViable,
    ReservedRegion,
    SoftwareRoce,
    /// The function needed more than a second to answer after a reset.
    SlowReset,
    /// A CPU took an interrupt on a vector that has no handler.
    StrayVector,
    /// The platform took the card off the bus, as its cable is out.
    HotRemoved,
    IgnoredParameter,
    /// Firmware would not read a module's EEPROM.
    ModuleUnreadable,
    FlashRecovery,
    MsixMasked,
    MsixOff,
    PortDown,
    NoSubnetManager,
}

/// A machine, numbered as it appears. Lines before the first name are the first machine's.
pub(crate) type Node = usize;

/// Where a message stands in a log.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Position {
    pub(crate) line: u64,
    /// On the clock of its stamp, whichever that is.
    pub(crate) seconds: Option<f64>,
    pub(crate) node: Node,
    /// How often the message came: syslog writes a run of repeats once.
    pub(crate) times: u32,
}

/// How far apart two messages may be: in seconds where both have stamps, else in lines.
#[derive(Clone, Copy)]
pub(crate) struct Reach {
    pub(crate) seconds: f64,
    pub(crate) lines: u64,
}

impl Position {
    pub(crate) fn seconds_since(&self, earlier: &Self) -> Option<f64> {
        Some(self.seconds? - earlier.seconds?)
    }

    pub(crate) fn is_near(&self, other: &Self, reach: Reach) -> bool {
        self.node == other.node
            && match self.seconds_since(other) {
                Some(seconds) => seconds.abs() <= reach.seconds,
                None => self.line.abs_diff(other.line) <= reach.lines,
            }
    }
}
