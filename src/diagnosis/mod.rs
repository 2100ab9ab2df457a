//! Pure rules from observations to findings.

pub(crate) mod catalogue;
mod decode;
mod fastreg;
mod host;
mod irq;
mod memory;
mod mkey;
mod stall;

use std::collections::HashMap;

use crate::finding::{Finding, Severity};
use crate::observation::{Observation, Observed};
use catalogue::Rank;

/// A finding keeps this many line numbers, and this many consequences.
const MOST_LISTED: usize = 32;

/// Where the observations come from. Advice and severity depend on it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Source {
    Live,
    Log,
}

/// What a rule may know beside the observation that it judges.
pub(crate) struct Context<'a> {
    pub(crate) source: Source,
    pub(crate) device: Option<&'a str>,
    all: &'a [Observed],
}

impl Context<'_> {
    /// The device, as an argument of a suggested command.
    pub(crate) fn argument(&self) -> &str {
        self.device.unwrap_or("DEVICE")
    }

    /// Everything that was seen of the same device.
    pub(crate) fn observations(&self) -> impl Iterator<Item = &Observation> {
        self.all.iter().filter(|seen| seen.device.as_deref() == self.device).map(|seen| &seen.what)
    }
}

/// The findings, cause first. `observed` is in the order in which things happened.
pub(crate) fn diagnose(observed: &[Observed], source: Source) -> Vec<Finding> {
    let mut findings: Vec<Finding> = Vec::new();
    let mut places = HashMap::new();
    let mut aftermath = Vec::new();
    for seen in observed {
        let context = Context { source, device: seen.device.as_deref(), all: observed };
        let mut finding = judge(&seen.what, &context);
        finding.device.clone_from(&seen.device);
        finding.count = seen.count;
        finding.lines.clone_from(&seen.lines);
        if seen.aftermath && rank(&finding) != Rank::Root {
            aftermath.push(finding);
            continue;
        }
        let key = (finding.code.clone(), finding.device.clone(), finding.summary.clone());
        let place = *places.entry(key).or_insert(findings.len());
        match findings.get_mut(place) {
            Some(first) => {
                first.count = first.count.saturating_add(finding.count);
                add_lines(first, &finding.lines);
            }
            None => findings.push(finding),
        }
    }
    for finding in aftermath {
        fold_under_cause(&mut findings, finding);
    }
    findings.sort_by_key(|finding| (finding.severity, rank(finding)));
    findings
}

fn judge(observation: &Observation, context: &Context<'_>) -> Finding {
    match observation {
        Observation::CommandFailed(failure) => decode::command_failed(failure, context),
        Observation::Unhealthy { health, during } => decode::unhealthy(health, *during, context),
        Observation::StuckInitializing { word, limit } => {
            decode::stuck_initializing(*word, *limit, context)
        }
        Observation::ErrorCqe { cqe, cycle } => decode::error_cqe(cqe, *cycle, context),
        Observation::CommandTimedOut(stall) => stall::timed_out(stall, context),
        Observation::BadReply { command, what } => stall::bad_reply(*command, what, context),
        Observation::Key(event) => mkey::event(event, context),
        Observation::Fastreg(problem) => fastreg::problem(problem, context),
        Observation::Host(fact) => host::judge(fact, context),
        Observation::Irq(problem) => irq::problem(problem, context),
        Observation::MailboxUntouched(command) => memory::mailbox_untouched(*command, context),
        Observation::StrayWrite(write) => memory::stray_write(write, context),
        Observation::PagesNotReturned { given, returned } => memory::pages_kept(*given, *returned),
        Observation::ProfileRefused { table, reason } => {
            memory::profile_refused(table, reason, context)
        }
        Observation::OverBudget { wanted, lent, budget } => {
            memory::over_budget(*wanted, *lent, *budget)
        }
        Observation::MemoryRefused { wanted, lent, reason } => {
            memory::refused(*wanted, *lent, reason, context)
        }
        Observation::AccessFailed(reason) => {
            catalogue::PCI_ACCESS_FAILED.finding(format!("hcadiag {reason}")).next(format!(
                "`hcadiag doctor {}` checks the host; `dmesg` has the kernel's side.",
                context.argument()
            ))
        }
        Observation::Unsupported(reason) => catalogue::UNSUPPORTED.finding(reason),
    }
}

fn rank(finding: &Finding) -> Rank {
    catalogue::lookup(&finding.code).map_or(Rank::InOrder, |entry| entry.rank)
}

/// The cause is the first error of the same device. With none, the finding stands for itself.
fn fold_under_cause(findings: &mut Vec<Finding>, effect: Finding) {
    let is_cause =
        |cause: &&mut Finding| cause.severity == Severity::Error && cause.device == effect.device;
    match findings.iter_mut().find(is_cause) {
        Some(cause) => {
            let is_new =
                effect.summary != cause.summary && !cause.consequences.contains(&effect.summary);
            if is_new && cause.consequences.len() < MOST_LISTED {
                cause.consequences.push(effect.summary);
            }
            add_lines(cause, &effect.lines);
        }
        None => findings.push(effect),
    }
}

fn add_lines(finding: &mut Finding, lines: &[u64]) {
    finding.lines.extend(lines);
    finding.lines.sort_unstable();
    finding.lines.dedup();
    finding.lines.truncate(MOST_LISTED);
}
