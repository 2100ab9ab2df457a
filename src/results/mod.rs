//! A [`Report`] and its parts: the document that `--json` prints.

mod capability;
mod command;
mod device;
mod diff;
mod fastreg;
mod finding;
mod irq;
mod latency;
mod link;
mod log;
mod memory;
mod mkey;
mod report;
mod scenario;
mod shell;
mod steps;
mod trace;

pub use capability::Capability;
pub use command::{CommandResult, DecodedField};
pub use device::DeviceInfo;
pub use diff::{ComparedValue, Comparison};
pub use fastreg::{FastregResult, Fence};
pub use finding::{Finding, Severity};
pub use irq::{IrqMode, IrqResult, IrqRow, IrqStatus};
pub(crate) use latency::Latencies;
pub use latency::Latency;
pub use link::Link;
pub use log::{LogSummary, LoggedAdapter, UnrecognisedLine};
pub use memory::{IcmChunk, IcmMap, IcmTable, PageLedger};
pub use mkey::{KeyResult, KeySample, StoppedBy};
pub(crate) use report::{Ending, SCHEMA_VERSION, SIGNALLED, UNABLE};
pub use report::{Report, RunInfo, Verdict};
pub use scenario::ScenarioStep;
pub use shell::ShellAnswer;
pub use steps::{Step, StepStatus};
pub use trace::{FailedRun, OpcodeSummary, TraceEvent, TraceFailure, TraceSummary};
