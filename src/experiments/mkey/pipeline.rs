//! Keeps the card's command slots busy with keys, and keeps count of them.

use std::cell::Cell;
use std::collections::VecDeque;
use std::time::{Duration, Instant};

use crate::base::Goal;
use crate::card::Card;
use crate::driver::{DriverError, KeyDone, KeyOutcome, KeyPlan, KeyWork, Result};
use crate::observation::{CommandFailure, KeyEvent, KeyRefusal, Observation};
use crate::results::{KeySample, Latencies, Latency};

/// Every family's key has a 24-bit index.
const INDEXES: usize = 1 << 24;
const FIRST_SAMPLE: u64 = 1024;
/// Progress is reported, and a clock read, once per this many commands,
const STRIDE: u64 = 256;
/// or sooner if firmware takes this long over them.
const STRIDE_TIME: Duration = Duration::from_millis(50);
/// How long keys are freed one by one after a signal.
pub(super) const FREEING_AFTER_SIGNAL: Duration = Duration::from_secs(5);

/// The live keys of a run. Each costs four bytes here, and a bit.
pub(super) struct Pipeline {
    plan: KeyPlan,
    pub(super) depth: usize,
    /// Oldest first, and without those that are being destroyed.
    held: VecDeque<u32>,
    /// A bit per index of `held`. Pages of it that stay zero take no memory.
    in_use: Vec<u64>,
    creating: u64,
    destroying: u64,
    done: Vec<KeyDone>,
    pub(super) created: u64,
    pub(super) destroyed: u64,
    pub(super) peak_live: u64,
    /// How many may be made in all, freed or not, where only an estimate bounds their memory.
    pub(super) allowance: u64,
    /// From when, and for how long, keys may be made.
    pub(super) time_limit: Option<(Instant, Duration)>,
    /// The first refusal since this was last taken. One that is about no limit outranks the others.
    pub(super) refusal: Option<KeyRefusal>,
    /// The card has handed out a key twice, so no count can be trusted.
    pub(super) confused: bool,
    /// Firmware has refused a key and then made the next.
    has_relented: bool,
    pub(super) curve: Option<Curve>,
}

impl Pipeline {
    pub(super) fn new(card: &Card, plan: KeyPlan, depth: Option<usize>) -> Self {
        let room = card.device.budget().saturating_sub(card.device.mapped_bytes());
        Self {
            plan,
            depth: depth.unwrap_or(usize::MAX).min(plan.depth).max(1),
            held: VecDeque::new(),
            in_use: vec![0; INDEXES / 64],
            creating: 0,
            destroying: 0,
            done: Vec::with_capacity(plan.depth),
            created: 0,
            destroyed: 0,
            peak_live: 0,
            allowance: plan.unseen_bytes_per_key.map_or(u64::MAX, |bytes| room / bytes),
            time_limit: None,
            refusal: None,
            confused: false,
            has_relented: false,
            curve: Some(Curve::default()),
        }
    }

    pub(super) fn advertised(&self) -> u64 {
        self.plan.advertised
    }

    /// An estimate, where another function gives the memory.
    pub(super) fn unseen_bytes_per_key(&self) -> Option<u64> {
        self.plan.unseen_bytes_per_key
    }

    pub(super) fn oldest(&self) -> Option<u32> {
        self.held.front().copied()
    }

    /// The keys that the card may be holding, with those on their way in or out.
    pub(super) fn live(&self) -> u64 {
        self.held.len() as u64 + self.creating + self.destroying
    }

    /// Makes keys until `most` are live, its time is up, one is refused or the run is cancelled.
    pub(super) fn fill(&mut self, card: &mut Card, stage: &'static str, most: u64) -> Result<()> {
        let (cancel, progress) = (card.device.cancel().clone(), card.options.progress.clone());
        let time = self.time_limit.map(|(_, time)| time);
        let (goal, most) =
            (Goal { count: Some(most.min(self.plan.advertised)), time }, Cell::new(most));
        self.run(
            card,
            |keys, _| {
                progress.report(stage, keys.live(), goal);
                if keys.time_limit.is_some_and(|(since, time)| since.elapsed() >= time) {
                    most.set(0);
                }
            },
            |keys| {
                (keys.live() < most.get()
                    && keys.may_create()
                    && !cancel.is_requested()
                    && keys.can_afford())
                .then_some(KeyWork::Create)
            },
        )
    }

    /// As `fill`, but a refusal counts only if the next key, asked for alone, is refused too.
    /// Commands in flight may crowd each other out, and firmware may refuse just once, or until
    /// its pages have come.
    pub(super) fn fill_to_limit(
        &mut self,
        card: &mut Card,
        stage: &'static str,
        most: u64,
    ) -> Result<()> {
        loop {
            self.fill(card, stage, most)?;
            let (Some(first), live) =
                (self.refusal.take_if(|refusal| refusal.is_limit()), self.live())
            else {
                return Ok(());
            };
            let by_firmware = if let KeyRefusal::Firmware(it) = first { Some(it) } else { None };
            if let Some(failure) = by_firmware {
                card.adapter.supply_pages(failure)?;
            }
            self.fill(card, stage, live + 1)?;
            if self.live() == live {
                // Only by now may it have shown that the pages could not be had.
                let says_more = |second: &KeyRefusal| !second.is_limit() || by_firmware.is_some();
                self.refusal = self.refusal.take().filter(says_more).or(Some(first));
                return Ok(());
            }
            if let Some(failure) = by_firmware
                && !std::mem::replace(&mut self.has_relented, true)
            {
                card.observe(Observation::Key(KeyEvent::Relented {
                    failure,
                    live,
                    depth: self.depth,
                }));
            }
        }
    }

    /// Frees a key and makes another, with at most `live` held, for as long as `go_on` says at each
    /// stride, and at most `cycles` times.
    pub(super) fn churn(
        &mut self,
        card: &mut Card,
        live: u64,
        cycles: u64,
        mut go_on: impl FnMut(&Card, u64) -> bool,
    ) -> Result<()> {
        let (cancel, created_before) = (card.device.cancel().clone(), self.created);
        let cycles_left = Cell::new(cycles);
        let stride = |keys: &Self, card: &Card| {
            if !go_on(card, keys.created - created_before) {
                cycles_left.set(0);
            }
        };
        self.run(card, stride, |keys| {
            if !keys.may_create() || cancel.is_requested() {
                return None;
            }
            if keys.live() < live {
                return keys.can_afford().then_some(KeyWork::Create);
            }
            let left = cycles_left.get().checked_sub(1)?;
            keys.retire().inspect(|_| cycles_left.set(left))
        })
    }

    /// Frees every key. Once the run is cancelled it goes on for a while, and leaves the rest.
    pub(super) fn free(&mut self, card: &mut Card) -> Result<()> {
        let (progress, total) = (card.options.progress.clone(), self.live());
        let (mut cancelled, is_over) = (None, Cell::new(false));
        let stride = |keys: &Self, card: &Card| {
            progress.report("free", total - keys.live(), Goal::count(total));
            if card.device.cancel().is_requested() {
                is_over.set(
                    cancelled.get_or_insert_with(Instant::now).elapsed() >= FREEING_AFTER_SIGNAL,
                );
            }
        };
        self.run(card, stride, |keys| if is_over.get() { None } else { keys.retire() })
    }

    fn is_idle(&self) -> bool {
        self.creating + self.destroying == 0
    }

    fn may_create(&self) -> bool {
        self.refusal.is_none() && !self.confused
    }

    /// The end of the allowance is a refusal only once no command in flight can bring another.
    #[inline]
    fn can_afford(&mut self) -> bool {
        let can = self.created + self.creating < self.allowance;
        if !can && self.creating == 0 {
            self.refusal = self.plan.unseen_bytes_per_key.map(KeyRefusal::Estimate);
        }
        can
    }

    /// Submits what `next` gives until it gives nothing and nothing is outstanding.
    fn run(
        &mut self,
        card: &mut Card,
        mut stride: impl FnMut(&Self, &Card),
        mut next: impl FnMut(&mut Self) -> Option<KeyWork>,
    ) -> Result<()> {
        let (mut since_stride, mut waited) = (0, Duration::ZERO);
        let mut undestroyed: Vec<CommandFailure> = Vec::new();
        loop {
            while self.creating + self.destroying < self.depth as u64 && undestroyed.is_empty() {
                let Some(work) = next(self) else { break };
                card.adapter.submit_key(work)?;
                match work {
                    KeyWork::Create => self.creating += 1,
                    KeyWork::Destroy(_) => self.destroying += 1,
                }
            }
            if self.is_idle() {
                let Some(last) = undestroyed.pop() else { return Ok(()) };
                return Err(self.stop(card, undestroyed, DriverError::Failed(last)));
            }
            let mut done = std::mem::take(&mut self.done);
            let reaped = card.adapter.reap_keys(&mut done);
            since_stride += done.len() as u64;
            waited += done.first().and_then(|it| it.latency).unwrap_or_default();
            for finished in done.drain(..) {
                undestroyed.extend(self.finish(card, finished));
            }
            self.done = done;
            if let Err(error) = reaped {
                return Err(self.stop(card, undestroyed, error));
            }
            if since_stride >= STRIDE || waited >= STRIDE_TIME {
                (since_stride, waited) = (0, Duration::ZERO);
                stride(self, card);
            }
        }
    }

    /// Records the refusals that came before `error`, which would otherwise hide them.
    #[cold]
    fn stop(
        &self,
        card: &mut Card,
        undestroyed: Vec<CommandFailure>,
        error: DriverError,
    ) -> DriverError {
        let uncreated = match self.refusal {
            Some(KeyRefusal::Firmware(failure)) => Some(failure),
            _ => None,
        };
        for failure in uncreated.into_iter().chain(undestroyed) {
            card.observe(Observation::CommandFailed(failure));
        }
        error
    }

    /// Gives firmware's refusal to destroy a key.
    #[inline]
    fn finish(&mut self, card: &mut Card, done: KeyDone) -> Option<CommandFailure> {
        let outstanding = match done.outcome {
            KeyOutcome::Created(_) | KeyOutcome::NotCreated(_) => &mut self.creating,
            KeyOutcome::Destroyed | KeyOutcome::NotDestroyed(_) => &mut self.destroying,
        };
        *outstanding = outstanding.saturating_sub(1);
        match done.outcome {
            KeyOutcome::Created(key) if self.mark(key, true) => {
                if !std::mem::replace(&mut self.confused, true) {
                    card.observe_problem(Observation::Key(KeyEvent::Duplicate {
                        key,
                        live: self.held.len() as u64,
                        depth: self.depth,
                    }));
                }
            }
            KeyOutcome::Created(key) => {
                self.held.push_back(key);
                self.created += 1;
                self.peak_live = self.peak_live.max(self.held.len() as u64);
                if let Some(curve) = &mut self.curve {
                    curve.record(done.latency, self.created, || card.device.mapped_bytes());
                }
            }
            KeyOutcome::NotCreated(refusal) => {
                if self.refusal.as_ref().is_none_or(|first| first.is_limit() && !refusal.is_limit())
                {
                    self.refusal = Some(refusal);
                }
            }
            KeyOutcome::Destroyed => self.destroyed += 1,
            KeyOutcome::NotDestroyed(failure) => return Some(failure),
        }
        None
    }

    /// Its index is free from now on, since completions come in any order.
    #[inline]
    fn retire(&mut self) -> Option<KeyWork> {
        let key = self.held.pop_front()?;
        self.mark(key, false);
        Some(KeyWork::Destroy(key))
    }

    /// Sets whether a key's index is in use, and says whether it was.
    #[inline]
    fn mark(&mut self, key: u32, in_use: bool) -> bool {
        let index = (self.plan.index_of)(key) as usize % INDEXES;
        let (word, bit) = (&mut self.in_use[index / 64], 1 << (index % 64));
        let was = *word & bit != 0;
        *word = if in_use { *word | bit } else { *word & !bit };
        was
    }
}

/// Latency and memory over a run of any length, in a few dozen samples.
#[derive(Default)]
pub(super) struct Curve {
    all: Latencies,
    recent: Latencies,
    samples: Vec<KeySample>,
}

impl Curve {
    #[inline]
    fn record(&mut self, latency: Option<Duration>, created: u64, mapped: impl FnOnce() -> u64) {
        if let Some(latency) = latency {
            self.recent.record(latency);
        }
        if created >= FIRST_SAMPLE && created.is_power_of_two() {
            self.sample(created, mapped());
        }
    }

    fn sample(&mut self, created: u64, lent_bytes: u64) {
        self.all.add(&self.recent);
        let recent = std::mem::take(&mut self.recent).summary();
        self.samples.extend(recent.map(|latency| KeySample { created, lent_bytes, latency }));
    }

    /// The samples with a last one, and the latency over all of them.
    pub(super) fn finish(
        mut self,
        created: u64,
        lent_bytes: u64,
    ) -> (Vec<KeySample>, Option<Latency>) {
        self.sample(created, lent_bytes);
        (self.samples, self.all.summary())
    }
}
