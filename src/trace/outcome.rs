//! How a run went: its steps, the card's health, failures and findings.

use super::Trace;
use super::format::{Event, HealthReport, HealthState, StepReport};
use crate::observation::{Health, Observation, UserFault};
use crate::results::{Finding, Step};

impl Trace {
    /// Written before the step touches the card, so that a trace names the one that hung the host.
    pub(crate) fn step_starts(&self, name: &str) {
        self.record(|| Event::Step(StepReport { name: name.to_owned(), ..StepReport::default() }));
    }

    pub(crate) fn step_ended(&self, step: &Step) {
        self.record(|| {
            Event::Step(StepReport {
                name: step.name.clone(),
                status: Some(step.status),
                duration_us: Some(step.duration_us),
                detail: step.detail.clone(),
            })
        });
    }

    pub(crate) fn health(&self, health: &Health) {
        self.report(|| {
            let (state, counter, buffer) = match health {
                Health::Good => (HealthState::Good, None, Vec::new()),
                Health::Gone => (HealthState::Gone, None, Vec::new()),
                Health::Stalled { counter } => (HealthState::Stalled, *counter, Vec::new()),
                Health::Fatal(buffer) => (HealthState::Error, None, buffer.bytes.clone()),
                Health::Catastrophic { words, .. } => (
                    HealthState::Error,
                    None,
                    words.iter().flat_map(|it| it.to_be_bytes()).collect(),
                ),
            };
            let predates_run = health.predates_run();
            Event::Health(HealthReport { state, counter, predates_run, buffer })
        });
    }

    /// Records a failure of a command or of firmware as soon as it is seen. Only the driver can tell
    /// such a refusal from one that does no harm, and the findings come after teardown.
    pub(crate) fn observed(&self, what: &Observation, step: Option<&str>) {
        let (command, refused) = match what {
            Observation::User(UserFault::Interfered { failure, .. }) => {
                return self.observed(failure, step);
            }
            Observation::CommandFailed(failure) => (Some(failure.command), true),
            Observation::CommandTimedOut(stall) => (Some(stall.command), false),
            Observation::MailboxUntouched(command) => (Some(*command), false),
            Observation::BadReply { command, .. } => (*command, false),
            Observation::Unhealthy { health, during } => {
                self.health(health);
                (during.filter(|_| !health.predates_run()), false)
            }
            _ => return,
        };
        let opcode = command.map(|command| command.opcode);
        self.record(|| Event::Failure { step: step.map(str::to_owned), opcode, refused });
    }

    pub(crate) fn findings(&self, findings: &[Finding]) {
        findings.iter().for_each(|finding| self.record(|| Event::Finding(finding.clone())));
    }
}
