//! How long to sleep before looking for the answer to a command that keeps being slow.
//!
//! A nap is learned, not worked out, since a sleep lasts longer than was asked by an amount that
//! differs from host to host. It shrinks faster than it grows, so most naps end just before the
//! answer, and the median latency stays firmware's own.

use std::collections::HashMap;
use std::time::Duration;

/// An answer that takes less comes before the shortest sleep has ended.
const FAST: Duration = Duration::from_micros(100);
/// A single slow answer may be the host's doing.
const SLOW_IN_A_ROW: u8 = 4;
const SHORTEST_NAP: Duration = Duration::from_micros(1);
const STEP: Duration = Duration::from_micros(16);

/// The commands that were slow the last time, by opcode.
#[derive(Default)]
pub(super) struct Pace(HashMap<u16, Habit>);

#[derive(Clone, Copy)]
enum Habit {
    SlowSoOften(u8),
    Nap(Duration),
}

impl Pace {
    pub(super) fn is_slow(&self, opcode: u16) -> bool {
        self.0.contains_key(&opcode)
    }

    pub(super) fn nap(&self, opcode: u16) -> Option<Duration> {
        match self.0.get(&opcode)? {
            Habit::Nap(nap) => Some(*nap),
            Habit::SlowSoOften(_) => None,
        }
    }

    /// `polled` is how long the answer took after the nap, and zero if it was there by then.
    pub(super) fn learn(&mut self, opcode: u16, polled: Duration, longest_nap: Duration) {
        let habit = match self.0.get(&opcode).copied().unwrap_or(Habit::SlowSoOften(0)) {
            Habit::SlowSoOften(_) if polled < FAST => None,
            Habit::SlowSoOften(SLOW_IN_A_ROW) => Some(Habit::Nap(SHORTEST_NAP)),
            Habit::SlowSoOften(times) => Some(Habit::SlowSoOften(times + 1)),
            Habit::Nap(nap) if polled.is_zero() => {
                nap.checked_sub((nap + STEP) / 16).map(Habit::Nap)
            }
            Habit::Nap(nap) => {
                Some(Habit::Nap((nap + polled.min(nap + STEP) / 8).min(longest_nap)))
            }
        };
        match habit {
            Some(habit) => self.0.insert(opcode, habit),
            None => self.0.remove(&opcode),
        };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const OPCODE: u16 = 0x200;
    /// Linux's default timer slack, and a wake-up.
    const OVERSLEEP: Duration = Duration::from_micros(60);

    /// For each of so many commands, how long it seemed to take and how long it was polled for.
    fn waits(pace: &mut Pace, micros: u64, count: usize) -> Vec<(Duration, Duration)> {
        let latency = Duration::from_micros(micros);
        let wait = |_| {
            let slept = pace.nap(OPCODE).map_or(Duration::ZERO, |nap| nap + OVERSLEEP);
            let polled = latency.saturating_sub(slept);
            pace.learn(OPCODE, polled, Duration::from_millis(2));
            (slept + polled, polled)
        };
        (0..count).map(wait).collect()
    }

    #[test]
    fn slow_answers_are_slept_for_and_hardly_delayed() {
        for micros in [120, 200, 1000] {
            let waits = waits(&mut Pace::default(), micros, 2000);
            let [took, polled] = [|it: &(Duration, _)| it.0, |it: &(_, Duration)| it.1]
                .map(|part| waits.iter().map(part).sum::<Duration>().as_secs_f64());
            assert!(took < 1.02 * 2000.0 * micros as f64 / 1e6, "{micros}: {took}");
            assert!(polled < 0.1 * took, "{micros}: {polled}");
            let exact = waits.iter().filter(|it| it.0 == Duration::from_micros(micros)).count();
            assert!(exact > 1500, "{micros}: {exact}");
        }
    }

    #[test]
    fn one_stall_starts_no_naps_and_fast_answers_end_them() {
        let mut pace = Pace::default();
        waits(&mut pace, 50_000, 1);
        assert_eq!(pace.nap(OPCODE), None);
        waits(&mut pace, 1000, 200);
        assert!(pace.nap(OPCODE).is_some() && !pace.is_slow(OPCODE + 1));
        waits(&mut pace, 5, 100);
        assert!(!pace.is_slow(OPCODE));
    }
}
