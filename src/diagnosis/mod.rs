//! Pure rules from observations to findings.

pub(crate) mod catalogue;
mod command_line;
mod decode;
mod fastreg;
mod fold;
mod host;
mod irq;
mod log;
mod memory;
mod mkey;
mod placement;
mod register;
mod snapshot;
mod stall;
mod user;
mod words;

use std::cell::{Cell, OnceCell};
use std::collections::HashMap;
use std::fmt;

pub(crate) use command_line::{CommandLine, Flags};
pub(crate) use fold::{Causes, Foldable, Folded, fold, fold_across, is_error, takes_device_down};
pub(crate) use snapshot::advice as snapshot_advice;

use crate::base::PciAddress;
use crate::base::quoting::for_shell;
use crate::observation::{Observation, Observed};
use crate::results::{Ending, Finding, Report};
use catalogue::Rank;

/// A finding keeps this many line numbers, and this many consequences.
const MAX_LISTED: usize = 32;

/// Where the observations come from. Advice and severity depend on it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Source {
    Live,
    Log,
}

/// Stands in a suggested command for the address that a log does not give.
const UNKNOWN_DEVICE: &str = "DEVICE";

/// What a rule may know beside the observation that it judges.
struct Context<'a> {
    source: Source,
    /// Not every device has a PCI address, and a log may know one only by a name such as mlx5_0.
    address: Option<PciAddress>,
    device: &'a str,
    argument: String,
    run: &'a CommandLine,
    /// Whether a suggested command has the device in it.
    has_named_device: Cell<bool>,
    /// In a log, the first advice that destroys the card's state.
    first_reset: OnceCell<String>,
}

impl<'a> Context<'a> {
    fn new(source: Source, device: Option<&'a str>, run: &'a CommandLine) -> Self {
        let address = device.and_then(|device| device.parse().ok());
        let usable = device.filter(|_| source == Source::Live || address.is_some());
        let device = usable.unwrap_or(UNKNOWN_DEVICE);
        let argument = for_shell([device.to_owned()].into_iter().chain(run.access.words()));
        Self {
            source,
            address,
            device,
            argument,
            run,
            has_named_device: Cell::new(false),
            first_reset: OnceCell::new(),
        }
    }

    /// The device, with the options that belong to it, as a suggested command takes it.
    fn argument(&self) -> impl fmt::Display {
        fmt::from_fn(|f| {
            self.has_named_device.set(true);
            f.write_str(&self.argument)
        })
    }

    /// Advice that opens the card. The reader of a log has not opened it yet, and is warned.
    fn resetting(&self, advice: impl Into<String>) -> String {
        if self.source == Source::Live {
            return advice.into();
        }
        let advice = format!("{} That resets the function.", advice.into());
        self.first_reset.get_or_init(|| advice.clone());
        advice
    }

    /// The command that checks the host, in backquotes. It takes nothing but a PCI address.
    fn doctor(&self) -> String {
        self.address
            .map_or("`hcadiag doctor`".to_owned(), |address| format!("`hcadiag doctor {address}`"))
    }

    /// The command that repeats the run with its options changed, in backquotes. Where nothing
    /// ran, it is `check`.
    fn again(&self, change: impl FnOnce(Flags) -> Flags) -> String {
        let subcommand = Some(self.run.subcommand).filter(|name| !name.is_empty());
        self.instead(subcommand.unwrap_or("check"), change)
    }

    /// As [`Self::again`], with another subcommand, which must take the options that are left.
    fn instead(&self, subcommand: &str, change: impl FnOnce(Flags) -> Flags) -> String {
        self.has_named_device.set(true);
        let arguments = self.run.arguments_with(&change(self.run.options.clone()));
        let words = [self.device].into_iter().chain(arguments.iter().map(String::as_str));
        format!(
            "`{}`",
            for_shell(["hcadiag"].into_iter().chain(subcommand.split(' ')).chain(words))
        )
    }

    /// How to get a trace of what has happened to the vendor, as the end of a sentence.
    fn record(&self) -> String {
        if self.run.is_traced {
            return "send the vendor the trace of this run".to_owned();
        }
        let traced = self.again(|flags| flags.value("--trace", ["run.jsonl"]));
        format!("record it for the vendor: {traced}")
    }
}

/// The findings, cause first. `observed` is in the order in which things were reported.
pub(crate) fn diagnose(observed: &[Observed], source: Source) -> Vec<Finding> {
    diagnose_run(observed, source, &CommandLine::default())
}

/// Like [`diagnose`], for a run whose advice can repeat it.
pub(crate) fn diagnose_run(
    observed: &[Observed],
    source: Source,
    run: &CommandLine,
) -> Vec<Finding> {
    let mut folded: Vec<Folded> = Vec::new();
    fold(observed.to_vec(), source, &mut folded);
    findings(&folded, source, run)
}

/// Like [`diagnose`], for a log, whose episodes went through [`fold()`] while it was read.
pub(crate) fn diagnose_log(folded: &[Folded]) -> Vec<Finding> {
    findings(folded, Source::Log, &CommandLine::default())
}

fn findings(folded: &[Folded], source: Source, run: &CommandLine) -> Vec<Finding> {
    let mut findings: Vec<Finding> = Vec::new();
    let mut indices = HashMap::new();
    for Folded { cause, consequences } in folded {
        let finding = finding(cause, log::leaves_state(cause, consequences), source, run);
        // Two findings that would read the same are one, with a count.
        let key = (finding.code.clone(), finding.device.clone(), finding.summary.clone());
        let index = *indices.entry(key).or_insert(findings.len());
        match findings.get_mut(index) {
            Some(first) => add_repeat(first, finding, source),
            None => findings.push(finding),
        }
        for effect in consequences {
            add_consequence(&mut findings[index], self::finding(effect, false, source, run));
        }
    }
    // In a log an earlier cause outranks a later one, whatever its kind.
    findings
        .sort_by_key(|finding| (finding.severity, (source == Source::Live).then(|| rank(finding))));
    findings
}

fn finding(seen: &Observed, has_state: bool, source: Source, run: &CommandLine) -> Finding {
    let context = Context::new(source, seen.device.as_deref(), run);
    let mut finding = judge(&seen.what, &context);
    finding.device.clone_from(&seen.device);
    finding.count = seen.count;
    finding.lines.clone_from(&seen.lines);
    finding.evidence.extend(seen.details.iter().cloned());
    if !seen.other_devices.is_empty() {
        let others = host::listed(&seen.other_devices, ", ");
        finding.evidence.push(format!("The same shows on {others}."));
    }
    if source == Source::Log {
        log::complete_advice(&mut finding, has_state, &context);
    }
    finding
}

fn judge(observation: &Observation, context: &Context<'_>) -> Finding {
    match observation {
        Observation::CommandFailed(failure) => {
            let mut finding = decode::command_failed(failure, context);
            let resend = context.run.refused.iter().find(|it| it.command == failure.command);
            finding.next.extend(resend.map(|resend| user::send_again(resend, context)));
            finding
        }
        Observation::Unhealthy { health, during } => decode::unhealthy(health, *during, context),
        Observation::StuckInitializing { word, limit } => {
            decode::stuck_initializing(*word, *limit, context)
        }
        Observation::ErrorCqe { cqe, cycle } => decode::error_cqe(cqe, *cycle, context),
        Observation::CommandTimedOut(stall) => stall::timed_out(stall, context),
        Observation::BadReply { command, what } => {
            stall::bad_reply(*command, &what.to_string(), context)
        }
        Observation::LeftToReset { after, refusal } => {
            decode::left_to_reset(*after, &judge(refusal, context))
        }
        Observation::Register(problem) => register::problem(problem, context),
        Observation::Snapshot(fact) => snapshot::fact(fact, context),
        Observation::User(fault) => user::fault(fault, context),
        Observation::Key(event) => mkey::event(event, context),
        Observation::Fastreg(problem) => fastreg::problem(problem, context),
        Observation::Logged(logged) => log::judge(logged, context),
        Observation::Host(fact) => host::judge(fact, context),
        Observation::Irq(problem) => irq::problem(problem, context),
        Observation::MailboxUntouched(command) => memory::mailbox_untouched(*command, context),
        Observation::StrayWrite(write) => memory::stray_write(write, context),
        Observation::Placement(problem) => placement::problem(problem, context),
        Observation::PagesNotReturned { given, returned } => memory::pages_kept(*given, *returned),
        Observation::ProfileRefused { table, reason } => {
            memory::profile_refused(table, &reason.to_string(), context)
        }
        Observation::OverBudget { wanted, mapped, budget } => {
            memory::over_budget(*wanted, *mapped, *budget)
        }
        Observation::MemoryRefused { wanted, mapped, reason, .. } => {
            memory::refused(*wanted, *mapped, reason, context)
        }
        Observation::AccessFailed(reason) => catalogue::PCI_ACCESS_FAILED
            .finding(format!("The open device could not be used: {reason}"))
            .next(format!("{} checks the host; `dmesg` has the kernel's side.", context.doctor())),
        Observation::Unsupported(reason) => catalogue::UNSUPPORTED.finding(reason.to_string()),
    }
}

fn rank(finding: &Finding) -> Rank {
    catalogue::lookup(&finding.code).map_or(Rank::InOrder, |entry| entry.rank)
}

fn add_repeat(first: &mut Finding, repeat: Finding, source: Source) {
    first.count = first.count.saturating_add(repeat.count);
    add_lines(first, &repeat.lines);
    // A log's repeats may differ in a detail, such as a syndrome.
    for line in repeat.evidence.into_iter().filter(|_| source == Source::Log) {
        if first.evidence.len() < MAX_LISTED && !first.evidence.contains(&line) {
            first.evidence.push(line);
        }
    }
}

fn add_consequence(cause: &mut Finding, effect: Finding) {
    let is_new = effect.summary != cause.summary && !cause.consequences.contains(&effect.summary);
    if is_new && cause.consequences.len() < MAX_LISTED {
        cause.consequences.push(effect.summary);
    }
    add_lines(cause, &effect.lines);
}

fn add_lines(finding: &mut Finding, lines: &[u64]) {
    finding.lines.extend(lines);
    finding.lines.sort_unstable();
    finding.lines.dedup();
    finding.lines.truncate(MAX_LISTED);
}

/// Records, in a report that is concluded, that a file which the user asked for is missing.
pub(crate) fn lose_output(report: &mut Report, reason: &str) {
    let finding = catalogue::OUTPUT_LOST.finding(format!("An output file was lost: {reason}"));
    report.findings.push(finding);
    report.findings.sort_by_key(|finding| finding.severity);
    if report.passed() {
        report.conclude(Ending::Finished);
    }
}
