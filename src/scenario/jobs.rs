//! Runs jobs side by side, as far as they allow it.

use std::sync::mpsc::{self, Sender};
use std::thread;

/// Gives the result of each of the jobs `0..count`, in that order. At most `most` run at once, and
/// one waits for each earlier one that `excludes` it.
pub(super) fn run<T: Send>(
    count: usize,
    most: usize,
    excludes: impl Fn(usize, usize) -> bool,
    name: impl Fn(usize) -> String,
    job: impl Fn(usize) -> T + Sync,
) -> Vec<T> {
    if most <= 1 {
        return (0..count).map(job).collect();
    }
    let (ended, endings) = mpsc::channel();
    let (mut waiting, mut running, job) = (Vec::from_iter(0..count), Vec::new(), &job);
    let mut results = thread::scope(|scope| {
        let (mut threads, mut results) = (Vec::new(), Vec::new());
        while !waiting.is_empty() {
            let may_start = |place: &usize| {
                !running.iter().chain(&waiting[..*place]).any(|&it| excludes(it, waiting[*place]))
            };
            let Some(place) = (0..waiting.len()).filter(|_| running.len() < most).find(may_start)
            else {
                let ending = endings.recv().ok();
                running.retain(|&it| Some(it) != ending);
                continue;
            };
            let number = waiting.remove(place);
            running.push(number);
            let ending = Ending(number, ended.clone());
            let work = move || {
                let _told_at_the_end = ending;
                (number, job(number))
            };
            match thread::Builder::new().name(name(number)).spawn_scoped(scope, work) {
                Ok(thread) => threads.push(thread),
                Err(error) => {
                    log::warn!(
                        "{} holds up the others, for want of a thread: {error}",
                        name(number)
                    );
                    results.push((number, job(number)));
                }
            }
        }
        let joined = threads.into_iter().map(|thread| thread.join());
        results
            .extend(joined.map(|it| it.unwrap_or_else(|panic| std::panic::resume_unwind(panic))));
        results
    });
    results.sort_by_key(|result| result.0);
    results.into_iter().map(|result| result.1).collect()
}

/// Says that a job has ended, in a panic too.
struct Ending(usize, Sender<usize>);

impl Drop for Ending {
    fn drop(&mut self) {
        let _nobody_waits = self.1.send(self.0);
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Barrier;

    use parking_lot::Mutex;

    #[test]
    fn jobs_that_exclude_each_other_keep_their_order_while_a_stuck_one_holds_up_no_other() {
        // Job 0 lasts until job 4 runs, which only comes after 2 and 3. Job 1 must wait for 0.
        let (meeting, log) = (Barrier::new(2), Mutex::new(Vec::new()));
        let results = super::run(
            5,
            2,
            |a, b| a + b == 1,
            |it| it.to_string(),
            |job| {
                if job != 0 {
                    log.lock().push(job);
                }
                if job == 0 || job == 4 {
                    meeting.wait();
                }
                job * 10
            },
        );
        assert_eq!((results, log.into_inner()), (vec![0, 10, 20, 30, 40], vec![2, 3, 4, 1]));
    }
}
