//! What a run is aimed at, and how.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use hw_defs::adapters::Family;
use hw_defs::hcr::PAGE_BYTES;
use serde::Serialize;

use super::Turn;
use crate::base::{Cancel, PciAddress, Progress, UsageError, units};
use crate::diagnosis::Flags;
use crate::driver::{CHUNK_BYTES, CapRequest, Profile, Settings};
use crate::results::{Iova, Placement};
use crate::sources::host::Host;
use crate::trace::{CommandTimings, TraceFile};

/// A device, as the command line names it: a PCI address, `model:CARD` or `model:FILE.toml`.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Target {
    /// A function that is bound to vfio-pci.
    Pci(PciAddress),
    /// A built-in card's name, or the path of a card file.
    Model(String),
}

impl Target {
    /// Whether the two cannot run at once. Each model is a card of its own.
    pub(crate) fn excludes(&self, other: &Self) -> bool {
        let (Self::Pci(one), Self::Pci(other)) = (self, other) else { return false };
        let host = Host::this();
        host.function(*one).shares_card_or_group(&host.function(*other))
    }
}

impl FromStr for Target {
    type Err = UsageError;

    fn from_str(text: &str) -> Result<Self, UsageError> {
        match text.split_once(':') {
            Some((scheme, card)) if scheme.eq_ignore_ascii_case("model") => {
                Ok(Self::Model(card.to_owned()))
            }
            _ => text
                .parse()
                .map(Self::Pci)
                .map_err(|error| UsageError(format!("{error}, or name a model as model:cx4lx"))),
        }
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Pci(address) => address.fmt(f),
            Self::Model(card) => write!(f, "model:{card}"),
        }
    }
}

/// What applies to any run on a device.
#[derive(Clone, Debug, Default, clap::Args, Serialize)]
#[command(about = None, next_help_heading = "Device")]
#[non_exhaustive]
pub struct Options {
    /// The deadline of a command and of firmware's start. By default Linux's.
    #[arg(long, value_name = "DURATION", value_parser = units::parse_duration)]
    #[serde(serialize_with = "Flags::duration_text")]
    pub timeout: Option<Duration>,
    /// The deadline of an interrupt, once its event is written. By default 1s.
    #[arg(long, value_name = "DURATION", value_parser = units::parse_duration)]
    #[serde(serialize_with = "Flags::duration_text")]
    pub irq_timeout: Option<Duration>,
    /// The most bytes to map for the card. By default half of what is available, within the
    /// memlock limit.
    #[arg(long, value_name = "SIZE", value_parser = units::parse_size)]
    #[serde(serialize_with = "Flags::size_text")]
    pub memory: Option<u64>,
    /// Where the card's memory lies: from 16 MiB up, from the top of the IOMMU's range down, or
    /// from this address up. By default low.
    #[arg(long, value_name = "low|high|ADDRESS")]
    pub iova: Option<Iova>,
    /// The largest chunk in which firmware is given memory, from 4K to 256K. By default 256K, and
    /// 4K with `--dma-scatter`.
    #[arg(long, value_name = "SIZE", value_parser = parse_chunk)]
    #[serde(serialize_with = "Flags::size_text")]
    pub dma_chunk: Option<u64>,
    /// Shuffle firmware's chunks as this seed decides, with guard pages between them.
    #[arg(long, value_name = "SEED", value_parser = units::parse_number)]
    pub dma_scatter: Option<u64>,
    /// Table sizes on mthca and mlx4: a table's name (see `icm`), mcg-entry-size or host-memory.
    #[arg(long, value_name = "NAME=VALUE,…", default_value = "", hide_default_value = true)]
    pub profile: Profile,
    /// mlx5: ask for this value of a general capability (see `info`); may be repeated.
    #[arg(long = "cap", value_name = "NAME=VALUE")]
    pub caps: Vec<CapRequest>,
    /// Send commands that may leave something persistent, and capabilities above their maximum.
    #[arg(skip)]
    pub force: bool,
    /// mlx5: allow the gateway, which writes to config space. A run whose card fails then asks it why.
    #[arg(long)]
    pub gateway: bool,
    /// Bind the device to vfio-pci first, and always release it afterwards.
    #[arg(long)]
    pub bind: bool,
    /// With `--bind`, also take the card's other ports from their drivers, and give them back.
    #[arg(long, requires = "bind")]
    pub whole_card: bool,
    /// Go ahead although another function of the same card is in use.
    #[arg(long)]
    pub shared_card: bool,
    /// Give a model a fault; may be repeated (see `hcadiag model list`).
    #[arg(long = "fault", value_name = "NAME[=ARG]")]
    pub faults: Vec<String>,
    /// Stops the run from another thread or a signal handler.
    #[arg(skip)]
    #[serde(skip)]
    pub cancel: Cancel,
    /// Records every command, mapping and interrupt.
    #[arg(skip)]
    #[serde(skip)]
    pub trace: Option<TraceFile>,
    #[arg(skip)]
    #[serde(skip)]
    pub(crate) progress: Progress,
    #[arg(skip)]
    #[serde(skip)]
    pub(crate) timings: Option<CommandTimings>,
    #[arg(skip)]
    #[serde(skip)]
    pub(crate) turn: Option<Arc<Turn>>,
}

impl Options {
    /// As flags: those that any subcommand needs to reach the same device, and the others.
    pub(crate) fn flags(&self) -> (Flags, Flags) {
        let flags = Flags::of(self).without(if self.bind { &[] } else { &["--whole-card"] });
        flags.switch("--force", self.force).partition(&[
            "--bind",
            "--whole-card",
            "--shared-card",
            "--fault",
        ])
    }

    /// Takes what `matches` has in place of its own. Faults and capabilities add up.
    pub(crate) fn update(&mut self, matches: &clap::ArgMatches) -> Result<(), UsageError> {
        let (faults, caps) = (std::mem::take(&mut self.faults), std::mem::take(&mut self.caps));
        clap::FromArgMatches::update_from_arg_matches(self, matches)
            .map_err(|error| UsageError(error.to_string()))?;
        self.faults.splice(..0, faults);
        self.caps.splice(..0, caps);
        Ok(())
    }

    /// Says why, if this family has no use for one of them.
    pub(super) fn suit(&self, family: Family) -> Result<(), String> {
        if family != Family::Mlx5 && !self.caps.is_empty() {
            return Err(format!(
                "--cap is for mlx5, and this card is {family}; --profile sizes its tables"
            ));
        }
        if family != Family::Mlx5 && self.gateway {
            return Err(format!("--gateway is for mlx5, and this card is {family}"));
        }
        self.caps.iter().filter(|_| !self.force).try_for_each(CapRequest::suits_the_driver)?;
        self.dma_chunk.map(check_chunk).transpose()?;
        self.profile.suits(family)
    }

    pub(crate) fn placement(&self) -> Placement {
        Placement {
            chunk_bytes: self.dma_chunk,
            scatter_seed: self.dma_scatter,
            ..Placement::at(self.iova.unwrap_or_default())
        }
    }

    /// How many cards share the default memory budget.
    pub(super) fn budget_sharers(&self) -> u64 {
        self.turn.as_ref().map_or(1, |turn| turn.side_by_side)
    }

    pub(super) fn driver_settings(&self) -> Settings {
        Settings { timeout: self.timeout, profile: self.profile.clone() }
    }
}

fn parse_chunk(text: &str) -> Result<u64, String> {
    units::parse_size(text).and_then(check_chunk)
}

/// Linux gives no larger one, so nothing is known of what firmware does with it.
fn check_chunk(bytes: u64) -> Result<u64, String> {
    match bytes.is_power_of_two() && (PAGE_BYTES..=CHUNK_BYTES).contains(&bytes) {
        true => Ok(bytes),
        false => Err(format!("a DMA chunk is a power of two from 4K to 256K, and {bytes} is not")),
    }
}
