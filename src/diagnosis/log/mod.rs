//! Rules for what only a kernel log shows.

mod driver;
mod platform;
mod topics;

use hw_defs::adapters::Family;

use super::{Context, catalogue, decode};
use crate::address::PciAddress;
use crate::finding::Finding;
use crate::observation::Logged;
use crate::units::counted;

pub(super) fn judge(logged: &Logged, context: &Context<'_>) -> Finding {
    match logged {
        Logged::DmaFault { write, address } => platform::dma_fault(*write, *address, context),
        Logged::InterruptBlocked => platform::interrupt_blocked(context),
        Logged::PcieError { kind, corrected } => platform::pcie_error(kind, *corrected, context),
        Logged::PortError { kind, corrected } => platform::port_error(kind, *corrected, context),
        Logged::Crash(crash) => platform::crash(crash, context),
        Logged::StepFailed(step) => driver::step_failed(step, context),
        Logged::NopTest(test) => driver::nop_test(test, context),
        Logged::UnnamedRefusal { status, syndrome } => decode::unnamed_refusal(*status, *syndrome, context),
        Logged::Reported { topic, subject } => topics::reported(*topic, subject, context),
        Logged::Unrecognised => catalogue::LOG_UNRECOGNISED
            .finding("The driver reports a failure that hcadiag does not recognise")
            .next("Look for its words in the driver's source; `hcadiag explain -v` lists every such line.")
            .next(check(context)),
        Logged::OtherDevice { owner } => catalogue::LOG_OTHER_DEVICE.finding(match owner {
            Some(owner) => format!("This fault is not a Mellanox matter: it is another device's ({owner})"),
            None => "This fault is not a Mellanox matter: the device is none of the adapters in this log".to_owned(),
        }),
        Logged::LeftOut(count) => catalogue::LOG_LEFT_OUT
            .finding(format!("The log holds too many distinct problems: {} left out", counted(*count, "later report")))
            .next("Explain one device or one boot at a time."),
    }
}

fn check(context: &Context<'_>) -> String {
    format!("`hcadiag check {}` tests the card without the kernel's driver.", context.argument())
}

/// Begins a finding's advice with what unbinding the driver, or a reboot, would destroy.
pub(crate) fn capture_first(finding: &mut Finding, family: Family) {
    let device = finding.device.as_deref();
    let address = device.filter(|device| device.parse::<PciAddress>().is_ok());
    let place = address.unwrap_or("DEVICE");
    let own = match family {
        Family::Mlx5 => format!(
            "the counts in debugfs (`grep -r . /sys/kernel/debug/mlx5/{place}/{{pages,mr_cache}}`), `devlink health dump show pci/{place} reporter fw` (and `fw_fatal`), "
        ),
        Family::Mlx4 => "`devlink region show` with its dumps, ".to_owned(),
        Family::Mthca => String::new(),
    };
    let capture = format!(
        "First capture what unbinding or a reboot would destroy: `rdma resource show mr`, {own}`lspci -vvv -s {place}` and the whole of `dmesg`."
    );
    let locate = address.is_none().then(|| {
        "The log does not give the PCI address (DEVICE); `hcadiag list` shows it.".to_owned()
    });
    finding.next.splice(..0, [capture].into_iter().chain(locate));
}
