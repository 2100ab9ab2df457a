//! Rules for what only a log or a paste shows.

mod advice;
mod application;
mod driver;
mod errno;
mod iommu;
mod listing;
mod platform;
mod stages;
mod topics;

pub(super) use advice::{complete_advice, leaves_state};

use super::{Context, catalogue, decode};
use crate::base::units::counted;
use crate::observation::Logged;
use crate::results::Finding;

pub(super) fn judge(logged: &Logged, context: &Context<'_>) -> Finding {
    match logged {
        Logged::DmaFault { write, address, reason } => iommu::dma_fault(*write, *address, *reason, context),
        Logged::InterruptBlocked(reason) => iommu::interrupt_blocked(*reason, context),
        Logged::PcieError { kind, corrected } => platform::pcie_error(kind, *corrected, context),
        Logged::PortError { kind, corrected } => platform::port_error(kind, *corrected, context),
        Logged::Crash(crash) => platform::crash(crash, context),
        Logged::StepFailed(step) => driver::step_failed(step, context),
        Logged::NopTest(test) => driver::nop_test(test, context),
        Logged::Unrecognised { step, is_minor } => driver::unrecognised(step, *is_minor),
        Logged::UnnamedRefusal { status, syndrome } => decode::unnamed_refusal(*status, *syndrome, context),
        Logged::RegisterRefused(failure) => decode::register_refused(failure),
        Logged::Completion(error) => decode::completion(error, context),
        Logged::Application(application) => application::failed(application, context),
        Logged::Reported { topic, subject } => topics::reported(*topic, subject, context),
        Logged::Reporter { name, is_in_error, errors, recoveries } => {
            listing::reporter(name, *is_in_error, *errors, *recoveries, context)
        }
        Logged::AerStatus { reporter, bits, uncorrectable } => listing::aer_status(*reporter, bits, *uncorrectable),
        Logged::BeyondAri { first_eight_answer } => listing::beyond_ari(*first_eight_answer),
        Logged::KeyLocation { family, is_on_card } => listing::key_location(*family, *is_on_card, context),
        Logged::OtherDevice { owner } => catalogue::LOG_OTHER_DEVICE.finding(match owner {
            Some(owner) => format!("This fault is not a Mellanox matter: it is another device's ({owner})"),
            None => "This fault is not a Mellanox matter: the device is none of the adapters in this log".to_owned(),
        }),
        Logged::Binary(kind) => catalogue::LOG_BINARY
            .finding(format!(
                "The log holds binary data{}, which was not read",
                kind.map(|kind| format!(" (it looks {kind})")).unwrap_or_default()
            ))
            .evidence("Whatever that part says is missing from this report.")
            .next("Name the files one by one in place of `cat`, or join them with `zcat -f`."),
        Logged::LeftOut(count) => catalogue::LOG_LEFT_OUT
            .finding(format!("The log holds too many distinct problems: {} left out", counted(*count, "later report")))
            .next("Explain one device or one boot at a time."),
    }
}
