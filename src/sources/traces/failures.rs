//! The failures that a trace has on record, each with its step, command and health buffer.

use std::collections::BTreeMap;
use std::rc::Rc;

use super::listing::{Held, decoded};
use super::read::Run;
use crate::observation::Command;
use crate::results::{FailedRun, Severity, StepStatus, TraceEvent, TraceFailure, TraceSummary};
use crate::trace::format::{Event, Exchange, HealthState, Line, StepReport};

/// The summary has so many runs, and of each so many failures and findings. `--failed` lists all.
const MAX_NAMED: usize = 16;

/// The commands of one opcode that a failure may turn out to be about.
#[derive(Default)]
struct Suspects {
    /// The first that was given up, which is the one that the others waited behind.
    unanswered: Option<Held>,
    refused: Option<Held>,
    has_succeeded_since: bool,
}

#[derive(Default)]
pub(super) struct Failures {
    failed: Vec<FailedRun>,
    /// How many runs have failed, and the number of the last.
    count: u64,
    last_failed: Option<u64>,
    /// By opcode, since a step last started or ended.
    suspects: BTreeMap<u16, Suspects>,
    /// Of the line before this one.
    health: Option<TraceEvent>,
    /// An error of firmware's that the driver is still waiting out, with its run.
    awaited: Option<(Rc<Run>, TraceFailure)>,
    has_error_finding: bool,
    step_under_way: Option<String>,
    /// The step under way has a failure already.
    is_step_named: bool,
}

impl Failures {
    pub(super) fn add(&mut self, run: &Rc<Run>, line: &Line) {
        let health = self.health.take();
        match &line.event {
            Event::Start(_) => self.leave_run(),
            Event::End => self.end_run(run),
            Event::Command(exchange) => self.add_command(run, line, exchange),
            Event::Health(report) if report.state != HealthState::Good => {
                self.health = Some(decoded(run, line, false));
                let (step, health) = (self.step_under_way.clone(), self.health.clone());
                self.awaited =
                    Some((Rc::clone(run), TraceFailure { step, health, ..<_>::default() }));
            }
            &Event::Failure { ref step, opcode, refused } => {
                self.awaited.take_if(|_| health.is_some());
                let failure = TraceFailure {
                    step: step.clone(),
                    command: opcode
                        .map(|opcode| Command { family: run.family, opcode }.to_string()),
                    exchange: opcode.and_then(|opcode| self.exchange(opcode, refused)),
                    health,
                };
                self.is_step_named |= step.is_some();
                self.add_failure(run, failure);
            }
            Event::Step(StepReport { name, status, .. }) => {
                if *status == Some(StepStatus::Failed) && !self.is_step_named {
                    let failure = TraceFailure { step: Some(name.clone()), ..<_>::default() };
                    self.add_failure(run, failure);
                }
                self.change_step(status.is_none().then(|| name.clone()));
            }
            Event::Finding(finding) if finding.severity == Severity::Error => {
                self.has_error_finding = true;
                if let Some(failed) = self.entry(run).filter(|it| it.findings.len() < MAX_NAMED) {
                    failed.findings.push(finding.clone());
                }
            }
            _ => {}
        }
    }

    pub(super) fn finish(mut self, summary: &mut TraceSummary) {
        summary.unfinished_step = self.step_under_way.take();
        self.leave_run();
        (summary.failed_runs, summary.failed) = (self.count, self.failed);
    }

    /// Of a run that has ended the findings decide, since an experiment may try what can fail.
    fn end_run(&mut self, run: &Run) {
        if !self.has_error_finding && self.last_failed.take_if(|last| *last == run.number).is_some()
        {
            self.count -= 1;
            self.failed.pop_if(|failed| failed.run == run.number + 1);
        }
        self.awaited = None;
        self.leave_run();
    }

    fn leave_run(&mut self) {
        if let Some((run, failure)) = self.awaited.take() {
            self.add_failure(&run, failure);
        }
        self.has_error_finding = false;
        self.change_step(None);
    }

    fn change_step(&mut self, step: Option<String>) {
        (self.step_under_way, self.is_step_named) = (step, false);
        self.suspects.clear();
    }

    fn add_command(&mut self, run: &Rc<Run>, line: &Line, exchange: &Exchange) {
        if !exchange.failed() {
            self.suspects.entry(exchange.opcode).and_modify(|it| it.has_succeeded_since = true);
            return;
        }
        let suspects = self.suspects.entry(exchange.opcode).or_default();
        let held = || Held::new(run, line.clone(), false);
        if exchange.status.is_none() {
            suspects.unanswered.get_or_insert_with(held);
        } else {
            (suspects.refused, suspects.has_succeeded_since) = (Some(held()), false);
        }
    }

    /// Firmware that has crashed may refuse a command, where other firmware leaves it unanswered.
    fn exchange(&mut self, opcode: u16, was_refused: bool) -> Option<TraceEvent> {
        let Suspects { unanswered, refused, has_succeeded_since } =
            self.suspects.remove(&opcode)?;
        let held = match was_refused {
            true => refused,
            false => unanswered.or(refused.filter(|_| !has_succeeded_since)),
        };
        held.map(Held::decode)
    }

    fn add_failure(&mut self, run: &Run, failure: TraceFailure) {
        if let Some(failed) = self.entry(run).filter(|it| it.failures.len() < MAX_NAMED) {
            failed.failures.push(failure);
        }
    }

    /// Counts the run as failed, and gives its entry unless too many have failed before it.
    fn entry(&mut self, run: &Run) -> Option<&mut FailedRun> {
        if self.last_failed.replace(run.number) != Some(run.number) {
            self.count += 1;
            if self.failed.len() < MAX_NAMED {
                let device = run.device.clone();
                self.failed.push(FailedRun { run: run.number + 1, device, ..<_>::default() });
            }
        }
        self.failed.last_mut().filter(|failed| failed.run == run.number + 1)
    }
}
