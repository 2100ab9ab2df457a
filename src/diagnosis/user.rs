//! Rules for what a user who holds the card has brought about.

use super::catalogue::{USER_INTERFERED, USER_PAGES_WITHHELD};
use super::{Context, judge};
use crate::observation::{Interference, UserFault};
use crate::results::Finding;

pub(super) fn fault(fault: &UserFault, context: &Context<'_>) -> Finding {
    match fault {
        UserFault::PagesWithheld(command) => USER_PAGES_WITHHELD
            .finding(format!("{command} did not end while your page policy withheld pages."))
            .evidence("Firmware had asked for pages, and may hold a command until it has them.")
            .next("Serve the pages, or give the command a deadline that is longer than the delay."),
        UserFault::Interfered { by, failure } => {
            let what = match by {
                Interference::Command(command) => format!("your {command}"),
                Interference::Poke => "your poke".to_owned(),
                Interference::Capability => "the capabilities that you asked for".to_owned(),
            };
            let seen = judge(failure, context);
            let mut finding = USER_INTERFERED
                .finding(format!("After {what}, the card was not as its driver expects."))
                .evidence(seen.summary)
                .next(format!("Leave that out, or change the order. `hcadiag check {}` tests the card by itself.", context.argument()));
            finding.evidence.extend(seen.evidence);
            finding
        }
    }
}
