//! A userspace driver and diagnosis tool for Mellanox adapters (mlx5, mlx4, mthca) over VFIO.
//!
//! Each experiment is one function, which opens a [`Target`], brings it up, tears it down and gives
//! a [`Report`]: the document that `--json` prints.
//!
//! ```
//! let mut plan = hcadiag::FillPlan::default();
//! plan.max = Some(100);
//! let report = hcadiag::fill(&"model:cx4lx".parse()?, &hcadiag::Options::default(), &plan)?;
//! assert!(report.passed());
//! assert_eq!(report.mkey.map(|keys| keys.created), Some(100));
//! # Ok::<(), hcadiag::UsageError>(())
//! ```
//!
//! For experiments of your own, hold a [`Card`].
//!
//! A failure of the card or the host is a [`Finding`] in the report. An `Err` means that the device
//! was not touched. The library catches no signal: pass one on through [`Options::cancel`], so that
//! the card is torn down.
//!
//! Later releases add fields and variants, so start each plan from its `default()`. Stored reports
//! are read with `serde`. The traits of `clap` and `schemars` on these types, and `serde` on plans
//! and options, serve the command line, and may change in any release.

#![warn(unnameable_types, unreachable_pub)]

mod base;
mod bus;
mod card;
mod cli;
mod compare;
mod diagnosis;
mod driver;
mod experiments;
mod export;
mod fleet;
mod message;
mod observation;
mod render;
pub mod results;
mod scenario;
mod shell;
mod snapshot;
mod sources;
mod trace;

pub use base::{BadAddress, Cancel, PciAddress, UsageError};
pub use card::{
    Card, CardError, DmaBuffer, Experiment, OpenError, Options, Refusal, Reply, Target,
};
pub use driver::{CapRequest, Completion, KeyKind, PagePolicy, Profile};
pub use experiments::{
    CheckPlan, ChurnPlan, CommandPlan, DmaPlan, FastregPlan, FillPlan, IcmPlan, InfoPlan, IrqPlan,
    KeyOptions, RegPlan, check, churn, cmd, dma, fastreg, fill, icm, info, irq, reg,
};
pub use hw_defs;
pub use message::RawCommand;
pub use results::{Fence, Finding, Iova, IrqMode, Report, Severity};
pub use scenario::{RunPlan, Scenario};
pub use shell::{ShellPlan, shell};
pub use snapshot::doctor;
pub use sources::explain;
pub use sources::host::list;
pub use trace::TraceFile;

#[doc(hidden)]
pub use cli::main as run_command_line;
