//! Arguments that several subcommands share.

use std::path::PathBuf;

use crate::base::{Cancel, UsageError, signals};
use crate::card::{Options, Target};
use crate::trace::TraceFile;

/// The device, and how to treat it.
#[derive(Debug, clap::Args)]
pub(super) struct DeviceArgs {
    /// A PCI address (0000:01:00.0 or 01:00.0), model:CARD or model:FILE.toml
    #[arg(index = 1, value_name = "DEVICE")]
    pub(super) target: Target,
    #[command(flatten)]
    pub(super) run: RunArgs,
}

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Device")]
pub(super) struct RunArgs {
    #[command(flatten)]
    options: Options,
    /// Record every command, mapping and interrupt, as JSON Lines
    #[arg(long, value_name = "FILE")]
    trace: Option<PathBuf>,
}

impl RunArgs {
    pub(super) fn options(&self) -> Result<Options, UsageError> {
        let trace = self.trace.as_ref().map(TraceFile::create).transpose();
        let trace = trace.map_err(|error| UsageError(error.to_string()))?;
        if self.options.gateway {
            signals::refuse_suspension();
        }
        Ok(Options { trace, cancel: cancel_on_signals(), ..self.options.clone() })
    }
}

pub(super) fn cancel_on_signals() -> Cancel {
    signals::catch()
}
