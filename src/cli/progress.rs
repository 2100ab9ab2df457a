//! Progress on standard error: a line for each card on a terminal, and elsewhere a notice.

use std::io::{self, IsTerminal};
use std::sync::Arc;
use std::time::{Duration, Instant};

use indicatif::{HumanCount, HumanDuration, MultiProgress, ProgressBar, ProgressStyle};
use parking_lot::Mutex;

use super::{Output, output};
use crate::base::Progress;
use crate::base::progress::{Advance, ROUNDS};
use crate::base::units::printable;
use crate::card::{Options, Target};

const TEMPLATE: &str = "{prefix} {bar:20} {wide_msg}";
const BAR_STEPS: u64 = 1000;
const REDRAW: Duration = Duration::from_millis(100);
/// A rate is trusted after this long.
const SETTLED: Duration = Duration::from_secs(2);
/// Whoever sees no bar is told of a stage that has more than this to go.
const LONG: Duration = Duration::from_secs(60);

/// Runs an experiment on `targets` with its progress shown, which is gone again when it returns.
pub(super) fn shown<T>(
    mut options: Options,
    targets: &[Target],
    output: &Output,
    run: impl FnOnce(&Options) -> T,
) -> T {
    let bars = (io::stderr().is_terminal() && output.verbose == 0).then(MultiProgress::new);
    let lines = Arc::new(Vec::from_iter(targets.iter().map(|it| Mutex::new(Line::of(it)))));
    if !output.quiet {
        let (lines, bars) = (Arc::clone(&lines), bars.clone());
        options.progress = Progress::to(move |advance| {
            if let Some(line) = lines.get(advance.device) {
                line.lock().advance(advance, bars.as_ref());
            }
        });
    }
    let result = run(&options);
    lines.iter().filter_map(|line| line.lock().bar.take()).for_each(|bar| bar.finish_and_clear());
    result
}

/// What is shown of one card.
struct Line {
    card: String,
    bar: Option<ProgressBar>,
    drawn: Option<Instant>,
    rounds: Option<Stage>,
    stage: Option<Stage>,
    /// The stages whose length has been told.
    told: Vec<&'static str>,
}

impl Line {
    fn of(target: &Target) -> Self {
        let card = printable(&target.to_string());
        Self { card, bar: None, drawn: None, rounds: None, stage: None, told: Vec::new() }
    }

    fn advance(&mut self, advance: Advance, bars: Option<&MultiProgress>) {
        let (now, is_round) = (Instant::now(), advance.stage == ROUNDS);
        if is_round {
            self.stage = None;
        }
        let slot = if is_round { &mut self.rounds } else { &mut self.stage };
        let stage = *slot.insert(Stage::after(*slot, advance, now));
        match bars {
            Some(bars) if is_round || self.drawn.is_none_or(|drawn| now - drawn >= REDRAW) => {
                self.drawn = Some(now);
                self.draw(bars, now);
            }
            None if stage.is_long(now) && !self.told.contains(&advance.stage) => {
                self.told.push(advance.stage);
                output::tell(&format!("note: {}: {}", self.card, stage.notice(now)));
            }
            _ => {}
        }
    }

    fn draw(&mut self, bars: &MultiProgress, now: Instant) {
        let bar = self.bar.get_or_insert_with(|| {
            let style = ProgressStyle::with_template(TEMPLATE).expect("it is constant and valid");
            bars.add(ProgressBar::new(BAR_STEPS).with_style(style).with_prefix(self.card.clone()))
        });
        let stages = Vec::from_iter(self.rounds.iter().chain(&self.stage));
        bar.set_message(Vec::from_iter(stages.iter().map(|it| it.describe(now))).join("; "));
        let share = stages.iter().map(|it| it.share(now)).find(|&share| share > 0.0);
        bar.set_position((share.unwrap_or(0.0) * BAR_STEPS as f64) as u64);
    }
}

/// A stage, from the first word of it.
#[derive(Clone, Copy)]
struct Stage {
    since: Instant,
    done_then: u64,
    last: Advance,
}

impl Stage {
    fn after(earlier: Option<Self>, last: Advance, now: Instant) -> Self {
        match earlier.filter(|it| it.last.stage == last.stage && it.last.done <= last.done) {
            Some(earlier) => Self { last, ..earlier },
            None => Self { since: now, done_then: last.done, last },
        }
    }

    fn per_second(&self, now: Instant) -> f64 {
        (self.last.done - self.done_then) as f64 / (now - self.since).as_secs_f64().max(1e-9)
    }

    fn time_left(&self, now: Instant) -> Option<Duration> {
        let Advance { done, goal, .. } = self.last;
        let by_count = goal.count.and_then(|count| {
            Duration::try_from_secs_f64(count.saturating_sub(done) as f64 / self.per_second(now))
                .ok()
        });
        let by_time = goal.time.map(|time| time.saturating_sub(now - self.since));
        by_count.into_iter().chain(by_time).min()
    }

    fn share(&self, now: Instant) -> f64 {
        let Advance { done, goal, .. } = self.last;
        let by_count = goal.count.map(|count| done as f64 / count.max(1) as f64);
        let by_time = goal.time.map(|time| (now - self.since).div_duration_f64(time));
        by_count.into_iter().chain(by_time).fold(0.0, f64::max)
    }

    /// A user who has given a time knows it.
    fn is_long(&self, now: Instant) -> bool {
        self.last.goal.time.is_none()
            && now - self.since >= SETTLED
            && self.time_left(now).is_some_and(|left| left > LONG)
    }

    fn describe(&self, now: Instant) -> String {
        let Advance { stage, done, goal, .. } = self.last;
        let total = goal.count.map(|count| format!(" of {}", HumanCount(count)));
        let rate = Some(self.per_second(now) as u64).filter(|&rate| rate > 0);
        let rate = rate.map(|rate| format!(", {} a second", HumanCount(rate)));
        let left = self.time_left(now).filter(|left| left.as_secs() > 0);
        let left = left.map(|left| format!(", {} left", HumanDuration(left)));
        let rest = [total, rate, left].into_iter().flatten();
        format!("{stage} {}{}", HumanCount(done), String::from_iter(rest))
    }

    fn notice(&self, now: Instant) -> String {
        let remedy = match self.last.stage {
            "fill" => {
                " A limit may end it sooner. The keys are then freed, made and freed again, which takes about three times as long again; --max or --duration shortens it."
            }
            "churn" | "fastreg" => " --cycles or --duration shortens it.",
            _ => "",
        };
        format!("this will be long: {}.{remedy}", self.describe(now))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::Goal;

    /// After ten seconds at 5,000 a second.
    fn fill(goal: Goal) -> (Stage, Instant) {
        let (start, advance) =
            (Instant::now(), |done| Advance { device: 0, stage: "fill", done, goal });
        let (first, now) =
            (Stage::after(None, advance(256), start), start + Duration::from_secs(10));
        (Stage::after(Some(first), advance(50_256), now), now)
    }

    #[test]
    fn the_time_left_is_that_to_the_count_or_the_duration_whichever_is_less() {
        let (all, now) = fill(Goal::count(18_050_256));
        assert_eq!(all.describe(now), "fill 50,256 of 18,050,256, 5,000 a second, 60 minutes left");
        assert!(all.is_long(now));
        let (timed, now) = fill(Goal { time: Some(Duration::from_secs(610)), ..all.last.goal });
        assert_eq!(timed.time_left(now), Some(Duration::from_secs(600)));
        assert!(!timed.is_long(now));
        let (few, now) = fill(Goal::count(100_000));
        assert!(!few.is_long(now));
    }
}
