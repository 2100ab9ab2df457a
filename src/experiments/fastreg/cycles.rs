//! Register a key by work request, write through it, invalidate it, and again.

use std::time::{Duration, Instant};

use super::FastregPlan;
use crate::base::{Goal, units};
use crate::card::{Card, Stopped};
use crate::driver::{
    self, DriverError, FastRegistration, Payload, Work, WorkFailure, WorkFailureCause,
};
use crate::observation::Limitation;
use crate::observation::{FastregCycle, FastregProblem, Observation};
use crate::results::{FastregResult, Fence};

const CYCLES_PER_PROGRESS_REPORT: u64 = 256;
/// A write's completion means that it was acknowledged; its bytes may reach memory a moment later.
const LATER_LOOKS: u32 = 100;
const BETWEEN_LOOKS: Duration = Duration::from_millis(1);

/// Fills in `result` as soon as there is a QP, and keeps it true if the run then fails.
pub(crate) fn fastreg(
    card: &mut Card,
    plan: &FastregPlan,
    result: &mut Option<FastregResult>,
) -> Result<(), Stopped> {
    card.step("queue-pair", |card| {
        let setup = send_queue(card)?.open()?;
        *result = Some(FastregResult::new(
            plan.fence.unwrap_or(setup.advised_fence),
            setup.advised_fence,
            setup.loopback,
        ));
        let peer = if setup.loopback {
            "connected to itself"
        } else {
            "with no peer: the card allows no loopback"
        };
        Ok(format!("QP {}, {peer}", setup.queue_pair))
    })?;
    let result = result.as_mut().ok_or(Stopped)?;
    card.step("fastreg", |card| {
        let (cancel, progress) = (card.device.cancel().clone(), card.options.progress.clone());
        let (started, goal) = (Instant::now(), Goal::time_or(plan.duration, plan.cycles));
        let is_reached = |done| goal.is_reached(done, || started.elapsed());
        let mut is_first = true;
        let outcome =
            run_cycles(send_queue(card)?, goal.count.unwrap_or(u64::MAX), result, |done| {
                if done.is_multiple_of(CYCLES_PER_PROGRESS_REPORT) {
                    progress.report("fastreg", done, goal);
                }
                // However short the duration, a pass takes a cycle.
                !cancel.is_requested() && (std::mem::take(&mut is_first) || !is_reached(done))
            });
        result.per_second =
            result.cycles as f64 / started.elapsed().as_secs_f64().max(f64::EPSILON);
        match outcome? {
            Some(problem) => card.observe_problem(problem),
            None if !is_reached(result.cycles) => return Err(DriverError::Cancelled),
            None => {}
        }
        Ok(format!("{} with fence {}", units::counted(result.cycles, "cycle"), result.fence))
    })?;
    if result.failed_cycle.is_some() { Err(Stopped) } else { Ok(()) }
}

fn send_queue(card: &mut Card) -> driver::Result<&mut dyn FastRegistration> {
    card.adapter.fast_registration().ok_or(DriverError::Unsupported(Limitation::NoWorkRequests))
}

/// Runs cycles while `go_on` says so, given how many are done, and stops at the first problem.
///
/// As in iSER, one doorbell carries the last cycle's invalidation, the registration and the write.
/// So only the fence parts the first two, and no invalidation can overtake a write.
fn run_cycles(
    queue: &mut dyn FastRegistration,
    cycles: u64,
    result: &mut FastregResult,
    mut go_on: impl FnMut(u64) -> bool,
) -> driver::Result<Option<Observation>> {
    let mut registered = 0;
    while registered < cycles && go_on(result.cycles) {
        registered += 1;
        let expected = payload(registered);
        let chain = [Work::Invalidate, Work::Register(result.fence), Work::Write(expected)];
        let chain =
            &chain[usize::from(registered == 1)..chain.len() - usize::from(!result.loopback)];
        if let Some(problem) = result.run(queue, chain)? {
            return Ok(Some(problem));
        }
        if result.loopback {
            let found = await_bytes(queue, &expected)?;
            if found != expected {
                let cycle = result.fail(registered);
                let problem = FastregProblem::WrongBytes { cycle, expected, found };
                return Ok(Some(Observation::Fastreg(Box::new(problem))));
            }
            result.writes_verified += 1;
        }
    }
    if registered > 0 { result.run(queue, &[Work::Invalidate]) } else { Ok(None) }
}

/// What the key's pages hold, once the `expected` bytes have had time to land.
fn await_bytes(queue: &mut dyn FastRegistration, expected: &Payload) -> driver::Result<Payload> {
    for _ in 0..LATER_LOOKS {
        if queue.landed()? == *expected {
            return Ok(*expected);
        }
        std::thread::sleep(BETWEEN_LOOKS);
    }
    queue.landed()
}

impl FastregResult {
    fn new(fence: Fence, advised_fence: Fence, loopback: bool) -> Self {
        Self {
            cycles: 0,
            work_requests: 0,
            fence,
            advised_fence,
            loopback,
            writes_verified: 0,
            failed_cycle: None,
            per_second: 0.0,
        }
    }

    fn fail(&mut self, number: u64) -> FastregCycle {
        self.failed_cycle = Some(number);
        FastregCycle { number, has_strongest_fence: self.fence == Fence::Strong }
    }

    /// Runs a chain and counts what succeeded. An invalidation ends a cycle.
    fn run(
        &mut self,
        queue: &mut dyn FastRegistration,
        chain: &[Work],
    ) -> driver::Result<Option<Observation>> {
        let failure = queue.run_chain(chain)?;
        let (succeeded, rest) =
            chain.split_at(failure.as_ref().map_or(chain.len(), |failure| failure.position));
        self.work_requests += succeeded.len() as u64;
        self.cycles += u64::from(succeeded.contains(&Work::Invalidate));
        let (Some(WorkFailure { cause, .. }), Some(work)) = (failure, rest.first()) else {
            return Ok(None);
        };
        let cycle = self.fail(self.cycles + 1);
        Ok(Some(match cause {
            WorkFailureCause::ErrorCqe(cqe) => Observation::ErrorCqe { cqe, cycle: Some(cycle) },
            WorkFailureCause::NoCompletion(limit) => {
                let request = match work {
                    Work::Register(_) => "registration",
                    Work::Write(_) => "write",
                    Work::Invalidate => "invalidation",
                };
                let completed_before = self.work_requests;
                Observation::Fastreg(Box::new(FastregProblem::NoCompletion {
                    cycle,
                    request,
                    limit,
                    completed_before,
                }))
            }
        }))
    }
}

/// Every word names the cycle and its own place, so stale or shifted bytes never pass.
fn payload(cycle: u64) -> Payload {
    let mut payload = [0; size_of::<Payload>()];
    for (place, word) in (1..).zip(payload.as_chunks_mut().0) {
        *word = (cycle << u8::BITS | place).to_be_bytes();
    }
    payload
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::driver::FastregSetup;
    use crate::observation::Limit;

    /// Does the work that it is given, but loses or never completes the request with this number.
    #[derive(Default)]
    struct Queue {
        loses: usize,
        hangs_at: usize,
        /// How many looks at memory come too early.
        early_looks: usize,
        posted: Vec<Work>,
        memory: Option<Payload>,
    }

    impl FastRegistration for Queue {
        fn open(&mut self) -> driver::Result<FastregSetup> {
            Ok(FastregSetup { queue_pair: 1, advised_fence: Fence::Strong, loopback: true })
        }

        fn run_chain(&mut self, chain: &[Work]) -> driver::Result<Option<WorkFailure>> {
            for (position, &work) in chain.iter().enumerate() {
                self.posted.push(work);
                if self.posted.len() == self.hangs_at {
                    let limit = Limit { used: Duration::ZERO, linux: Duration::ZERO };
                    return Ok(Some(WorkFailure {
                        position,
                        cause: WorkFailureCause::NoCompletion(limit),
                    }));
                }
                if let (Work::Write(payload), false) = (work, self.posted.len() == self.loses) {
                    self.memory = Some(payload);
                }
            }
            Ok(None)
        }

        fn landed(&mut self) -> driver::Result<Payload> {
            let is_early = self.early_looks > 0;
            self.early_looks -= usize::from(is_early);
            Ok(self.memory.filter(|_| !is_early).unwrap_or([0; _]))
        }
    }

    fn run(
        queue: &mut Queue,
        go_on: impl FnMut(u64) -> bool,
    ) -> (FastregResult, Option<FastregProblem>) {
        let mut result = FastregResult::new(Fence::Small, Fence::Strong, true);
        let problem = run_cycles(queue, 5, &mut result, go_on).unwrap().map(|seen| match seen {
            Observation::Fastreg(problem) => *problem,
            other => panic!("{other:?}"),
        });
        (result, problem)
    }

    #[test]
    fn a_write_that_succeeds_but_leaves_the_last_cycles_bytes_is_found() {
        let (result, problem) = run(&mut Queue { loses: 8, ..Queue::default() }, |_| true);
        let cycle = FastregCycle { number: 3, has_strongest_fence: false };
        assert_eq!(
            problem,
            Some(FastregProblem::WrongBytes { cycle, expected: payload(3), found: payload(2) })
        );
        assert_eq!((result.cycles, result.writes_verified, result.failed_cycle), (2, 2, Some(3)));
    }

    #[test]
    fn bytes_that_land_behind_their_completion_are_not_wrong() {
        let (result, problem) = run(&mut Queue { early_looks: 3, ..Queue::default() }, |_| true);
        assert_eq!((result.writes_verified, problem), (5, None));
    }

    #[test]
    fn a_request_that_hangs_is_named_with_its_own_cycle() {
        let expected = [
            (1, 1, "registration"),
            (3, 1, "invalidation"),
            (5, 2, "write"),
            (15, 5, "invalidation"),
        ];
        for (hangs_at, its_cycle, its_name) in expected {
            let (_, problem) = run(&mut Queue { hangs_at, ..Queue::default() }, |_| true);
            let Some(FastregProblem::NoCompletion { cycle, request, completed_before, .. }) =
                problem
            else {
                panic!("{problem:?}")
            };
            assert_eq!(
                (cycle.number, request, completed_before),
                (its_cycle, its_name, hangs_at as u64 - 1)
            );
        }
    }

    #[test]
    fn a_run_that_is_stopped_ends_its_cycle() {
        let mut queue = Queue::default();
        let (result, problem) = run(&mut queue, |done| done < 1);
        assert_eq!((result.cycles, problem), (2, None));
        assert_eq!(
            queue.posted[3..],
            [Work::Register(Fence::Small), Work::Write(payload(2)), Work::Invalidate]
        );
    }
}
