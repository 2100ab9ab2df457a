//! `hcadiag list`, `doctor`, `bind` and `release`.

use super::args::cancel_on_signals;
use super::input::unless_signalled;
use super::{Outcome, Output};
use crate::base::{Cancel, PciAddress};
use crate::card;
use crate::experiments;
use crate::render::text;
use crate::snapshot;
use crate::sources::host;
use crate::sources::host::Rebind;

#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:
  hcadiag list
  hcadiag list --json")]
pub(super) struct ListArgs {}

#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:
  hcadiag doctor
  hcadiag doctor 0000:01:00.0")]
pub(super) struct DoctorArgs {
    /// A PCI address [default: every adapter]
    #[arg(value_name = "DEVICE", value_parser = pci_address)]
    device: Option<PciAddress>,
}

#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:
  hcadiag bind 0000:01:00.0 --dry-run
  hcadiag bind 0000:01:00.0
  hcadiag bind 0000:01:00.0 --whole-card")]
pub(super) struct BindArgs {
    /// Go ahead although the device is in use, which cuts off its links and users
    #[arg(long)]
    force: bool,
    /// Also take the card's other ports from their drivers; release gives them all back
    #[arg(long)]
    whole_card: bool,
    #[command(flatten)]
    change: ChangeArgs,
}

#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:
  hcadiag release 0000:01:00.0")]
pub(super) struct ReleaseArgs {
    #[command(flatten)]
    change: ChangeArgs,
}

#[derive(Debug, clap::Args)]
struct ChangeArgs {
    /// A PCI address (0000:01:00.0 or 01:00.0)
    #[arg(value_name = "DEVICE", value_parser = pci_address)]
    device: PciAddress,
    /// Print the steps, and change nothing
    #[arg(long)]
    dry_run: bool,
}

fn pci_address(text: &str) -> Result<PciAddress, String> {
    match text.parse::<card::Target>() {
        Ok(card::Target::Model(_)) => {
            Err("a model needs nothing of the host; name a PCI address (`hcadiag list` shows them)"
                .to_owned())
        }
        _ => text.parse::<PciAddress>().map_err(|error| error.to_string()),
    }
}

pub(super) fn list(output: &Output) -> Outcome {
    let report = unless_signalled("list", &cancel_on_signals(), host::list);
    output.emit(&report.unwrap_or_else(|stopped| *stopped), &text::host::body)
}

pub(super) fn doctor(args: &DoctorArgs, output: &Output) -> Outcome {
    let device = args.device;
    let report = unless_signalled("doctor", &cancel_on_signals(), move || snapshot::doctor(device));
    output.emit(&report.unwrap_or_else(|stopped| *stopped), &text::host::body)
}

pub(super) fn bind(args: &BindArgs, output: &Output) -> Outcome {
    let &BindArgs { force, whole_card, change: ChangeArgs { device, dry_run } } = args;
    let (host, how) = (host::Host::this(), Rebind { force, dry_run, whole_card });
    // No signal interrupts a bind, and so none the saving before it.
    let save = |address| snapshot::save_if_failed(&host, address, &Cancel::default());
    output.emit(&host::reports::save_and_bind(&host, device, how, &save), &|_, _| {})
}

pub(super) fn release(args: &ReleaseArgs, output: &Output) -> Outcome {
    let ChangeArgs { device, dry_run } = args.change;
    output.emit(&experiments::release(device, Rebind { dry_run, ..Rebind::default() }), &|_, _| {})
}
