//! One life of a card under a placement of its own, from reset to the end of teardown.

use std::time::{Duration, Instant};

use super::lifetime::is_short_of_memory;
use super::steps::Phase;
use super::{Card, Options, Stopped, bring_up};
use crate::observation::{IrqProblem, Observation, Observed};
use crate::results::{Finding, Placement, Severity, Step};

/// What one life showed.
pub(crate) struct Trial {
    /// With the IOVAs that it used.
    pub(crate) placement: Placement,
    pub(crate) steps: Vec<Step>,
    pub(crate) observed: Vec<Observed>,
    /// The error that would lead its report.
    pub(crate) failure: Option<Finding>,
    /// The largest memory that firmware was given in chunks.
    pub(crate) largest_chunked_bytes: u64,
    pub(crate) duration: Duration,
}

impl Trial {
    /// Whether it failed only for want of memory or interrupt vectors, which says nothing of the card.
    pub(crate) fn lacked_resources(&self) -> bool {
        let is_shortage = |what: &Observation| {
            matches!(
                what,
                Observation::OverBudget { .. }
                    | Observation::MemoryRefused { .. }
                    | Observation::Irq(IrqProblem::Untested { .. })
            ) || is_short_of_memory(what)
        };
        self.failure.is_some() && self.observed.iter().all(|seen| is_shortage(&seen.what))
    }

    /// Whether nothing went wrong but interrupts, whose events the card did write.
    pub(crate) fn failed_only_in_delivery(&self) -> bool {
        self.observed.iter().all(|seen| matches!(seen.what, Observation::Irq(_)))
    }
}

impl Card {
    /// Brings the card up from reset, does `work` and tears down. It all stays on record.
    pub(crate) fn trial(
        &mut self,
        placement: Placement,
        timeout: Option<Duration>,
        work: impl FnOnce(&mut Self) -> Result<(), Stopped>,
    ) -> Trial {
        let is_untouched = self.record.phase == Phase::Opened && !self.is_broken();
        let is_ready = is_untouched
            && (self.options.placement(), self.options.timeout) == (placement, timeout);
        // Before its first step a driver has nothing to undo but its mappings.
        let needs_teardown = !is_untouched || (!is_ready && self.device.close().is_err());
        if needs_teardown {
            bring_up::tear_down(self);
        }
        let (started, planned) = (Instant::now(), self.record.planned);
        let (steps, observed) = (self.record.steps.len(), self.record.observed.len());
        let options = Options {
            iova: Some(placement.iova),
            dma_chunk: placement.chunk_bytes,
            dma_scatter: placement.scatter_seed,
            timeout,
            ..self.options.clone()
        };
        let own_options = std::mem::replace(&mut self.options, options);
        let opened = if is_ready { Ok(()) } else { self.start_again() };
        self.record.planned = planned;
        let _on_record =
            opened.and_then(|()| bring_up::bring_up(self, None)).and_then(|()| work(self));
        bring_up::tear_down(self);
        self.options = own_options;
        let findings = self.findings_from(observed);
        Trial {
            placement: self.device.placement(),
            steps: self.record.steps[steps..].to_vec(),
            observed: self.record.observed[observed..].to_vec(),
            failure: findings.into_iter().find(|it| it.severity == Severity::Error),
            largest_chunked_bytes: self.device.largest_chunked_bytes(),
            duration: started.elapsed(),
        }
    }

    /// The same on a card that is down, and the report gets nothing of it: the caller judges it.
    pub(crate) fn trial_off_record(
        &mut self,
        placement: Placement,
        timeout: Option<Duration>,
        work: impl FnOnce(&mut Self) -> Result<(), Stopped>,
    ) -> Trial {
        let (steps, observed) = (self.record.steps.len(), self.record.observed.len());
        let report = std::mem::take(&mut self.report);
        let trial = self.trial(placement, timeout, work);
        self.record.steps.truncate(steps);
        self.record.observed.truncate(observed);
        self.report = report;
        trial
    }

    /// Puts what a trial saw on record after all, with a line of evidence that says where.
    pub(crate) fn put_on_record(&mut self, trial: &Trial, evidence: &str) {
        let marked =
            |seen: &Observed| Observed { details: vec![evidence.to_owned()], ..seen.clone() };
        self.record.observed.extend(trial.observed.iter().map(marked));
    }
}
