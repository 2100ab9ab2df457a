//! Rules for what a user who holds the card has brought about.

use super::catalogue::{
    CAP_ABOVE_MAXIMUM, CAP_NOT_GRANTED, SHELL_MISSED, SHELL_MISTAKE, SHELL_REFUSED,
    USER_INTERFERED, USER_PAGES_WITHHELD,
};
use super::{Context, for_shell, judge};
use crate::observation::{Interference, Resend, ScriptStop, StopCause, UserFault};
use crate::results::Finding;

pub(super) fn fault(fault: &UserFault, context: &Context<'_>) -> Finding {
    match fault {
        UserFault::PagesWithheld(command) => USER_PAGES_WITHHELD
            .finding(format!("{command} did not end while your page policy withheld pages."))
            .evidence("Firmware had asked for pages, and may hold a command until it has them.")
            .next("Serve the pages, or give the command a deadline that is longer than the delay."),
        UserFault::CapAboveMaximum { name, asked, maximum } => CAP_ABOVE_MAXIMUM
            .finding(format!(
                "{} cannot be {asked}: this card's maximum is {maximum}.",
                name.to_lowercase()
            ))
            .evidence("SET_HCA_CAP was not sent.")
            .next("Ask for less, or add --force to see what firmware makes of it."),
        UserFault::CapNotGranted { name, asked, granted } => CAP_NOT_GRANTED
            .finding(format!("{name} is {granted}, although {asked} was asked for."))
            .evidence("Firmware accepted SET_HCA_CAP. A driver cannot change every capability.")
            .next(format!("Read this run's results as those of {name}={granted}.")),
        UserFault::Script(stop) => script_stop(stop, context),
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

fn script_stop(stop: &ScriptStop, context: &Context<'_>) -> Finding {
    let ScriptStop { cause, script, line, statement, why, resend } = stop;
    let (entry, advice) = match cause {
        StopCause::Refused => (
            SHELL_REFUSED,
            "Correct the command, or say that the refusal is right with `expect status=N`.",
        ),
        StopCause::Missed => (
            SHELL_MISSED,
            "If the card is right, correct the `expect`; if not, --trace records the run.",
        ),
        StopCause::Mistake => (SHELL_MISTAKE, "Correct that line."),
    };
    let mut finding =
        entry.finding(format!("{script}:{line}: {why}")).evidence(statement).next(advice);
    finding.next.extend(resend.as_ref().map(|resend| send_again(resend, context)));
    finding.file = Some(script.clone());
    finding
}

/// The advice that names a command's shell line.
pub(super) fn send_again(resend: &Resend, context: &Context<'_>) -> String {
    let Resend { after_step, statement, needs_force, has_addresses, .. } = resend;
    let up = after_step.map_or("up".to_owned(), |step| format!("up {step}"));
    let force = (*needs_force && !context.run.shared.has("--force")).then(|| " --force".to_owned());
    let options = context.run.shared.words().map(|word| format!(" {}", for_shell([word])));
    let options = String::from_iter(options.chain(force));
    let addresses =
        if *has_addresses { " Its addresses were this run's; `dma` maps new ones." } else { "" };
    let (lines, device) = (for_shell([&up, statement]), context.argument());
    format!(
        "Send it again with `printf '%s\\n' {lines} | hcadiag shell {device}{options}`.{addresses}"
    )
}
