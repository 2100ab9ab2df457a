//! Reads sources side by side, each under a deadline.
//!
//! A wedged driver puts its readers into a sleep that no signal ends, and a process does not exit
//! while one of its threads sleeps so. The program therefore reads each source in a copy of itself,
//! which it can leave behind. The library has no program to start, and uses threads.

use std::io::{self, Read, Write};
use std::process::{Child, Command, ExitCode, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Sender};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};

use super::archive;
use super::files::{Files, Unread};
use super::sources::{Place, Source};
use crate::base::{Cancel, signals, units};

/// In a reader's environment: its source and its place.
const TASK: &str = "HCADIAG_READ_SOURCE";
const OUTCOME: &str = "outcome.json";
const POLL_INTERVAL: Duration = Duration::from_millis(20);
/// How long the gateway's reader is given to free its semaphores, once it is told to stop.
const GATEWAY_GRACE: Duration = Duration::from_secs(4);

static IS_THE_PROGRAM: AtomicBool = AtomicBool::new(false);

type Reading = (Files, Result<(), Unread>);

/// The program calls this first. In a reader it does the reading, and gives the exit status.
pub(crate) fn serve_as_reader() -> Option<ExitCode> {
    IS_THE_PROGRAM.store(true, Ordering::Relaxed);
    let (source, place): (Source, Place) = serde_json::from_str(&std::env::var(TASK).ok()?).ok()?;
    // Any other may die of a signal, since it holds nothing.
    let cancel = if source == Source::Gateway {
        signals::refuse_suspension();
        signals::catch()
    } else {
        Cancel::default()
    };
    let (mut files, outcome) = read_here(source, &place, &cancel);
    files.put_json(OUTCOME, &outcome);
    let written =
        archive::write_tar(&files, Vec::new()).and_then(|tar| io::stdout().write_all(&tar));
    Some(if written.and_then(|()| io::stdout().flush()).is_ok() {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    })
}

/// For each source, how long it took and what it gave.
pub(super) fn read_all(
    sources: &[Source],
    place: &Place,
    cancel: &Cancel,
) -> Vec<(Duration, Files, Result<(), Unread>)> {
    let (started, stop, (done, readings)) = (Instant::now(), Cancel::default(), mpsc::channel());
    let mut results = Vec::from_iter(sources.iter().map(|_| None));
    let mut children = Vec::new();
    for (nth, &source) in sources.iter().enumerate() {
        match source.applies(place).and_then(|()| start(nth, source, place, &stop, done.clone())) {
            Ok(child) => children.extend(child.map(|child| (nth, child))),
            Err(why) => results[nth] = Some((Duration::ZERO, Files::default(), Err(why))),
        }
    }
    let collect = |results: &mut Vec<Option<_>>, goes_on: &dyn Fn(&[Option<_>]) -> bool| {
        while goes_on(results) {
            if let Ok((nth, (files, outcome))) = readings.recv_timeout(POLL_INTERVAL) {
                results[nth] = Some((started.elapsed(), files, outcome));
            }
        }
    };
    collect(&mut results, &|results| {
        results.iter().any(Option::is_none)
            && started.elapsed() < place.timeout
            && !cancel.is_requested()
    });
    let late = Vec::from_iter(results.iter().map(Option::is_none));
    stop.hold();
    for (_, child) in children.iter().filter(|(nth, _)| late[*nth]) {
        // It has not been waited for, so the id is still its own.
        let _has_ended = kill_process(Pid::from_child(child), Signal::TERM);
    }
    let (stopped, gateway) = (Instant::now(), sources.iter().position(|&it| it == Source::Gateway));
    collect(&mut results, &|results| {
        gateway.is_some_and(|nth| results[nth].is_none()) && stopped.elapsed() < GATEWAY_GRACE
    });
    for (nth, child) in &mut children {
        let _is_left_behind =
            if late[*nth] { child.try_wait().map(drop) } else { child.wait().map(drop) };
    }
    let why = match cancel.is_requested() {
        true => "a signal came first".to_owned(),
        false => format!(
            "it gave no answer within {}; a driver that is stuck blocks its readers",
            units::duration(place.timeout)
        ),
    };
    let finish = |(result, is_late): (Option<(Duration, Files, _)>, bool)| match result {
        Some(result) if !is_late || !result.1.0.is_empty() => result,
        _ => (started.elapsed(), Files::default(), Err(Unread::Failed(why.clone()))),
    };
    results.into_iter().zip(late).map(finish).collect()
}

fn start(
    nth: usize,
    source: Source,
    place: &Place,
    stop: &Cancel,
    done: Sender<(usize, Reading)>,
) -> Result<Option<Child>, Unread> {
    let mut child = None;
    if IS_THE_PROGRAM.load(Ordering::Relaxed) {
        let mut command = Command::new("/proc/self/exe");
        command.env(TASK, serde_json::to_string(&(source, place)).map_err(Unread::failed)?);
        // One that is left behind must not keep the user's pipes open.
        child = Some(
            command
                .stdin(Stdio::null())
                .stdout(Stdio::piped())
                .stderr(Stdio::null())
                .spawn()
                .map_err(Unread::failed)?,
        );
    }
    let (output, place, stop) =
        (child.as_mut().and_then(|it| it.stdout.take()), place.clone(), stop.clone());
    let read = move || {
        let reading = output.map_or_else(|| read_here(source, &place, &stop), read_from_child);
        let _is_too_late = done.send((nth, reading));
    };
    std::thread::Builder::new()
        .name(source.name().to_owned())
        .spawn(read)
        .map_err(Unread::failed)?;
    Ok(child)
}

fn read_here(source: Source, place: &Place, cancel: &Cancel) -> Reading {
    let mut files = Files::default();
    let outcome = source.read(place, cancel, &mut files);
    (files, outcome)
}

fn read_from_child(output: impl Read) -> Reading {
    let mut files = match archive::read_tar(output) {
        Ok(files) => files,
        Err(why) => return (Files::default(), Err(Unread::Failed(why))),
    };
    let outcome = files.json(OUTCOME).ok().flatten();
    files.0.remove(OUTCOME);
    (files, outcome.unwrap_or_else(|| Err(Unread::failed("its reader ended early"))))
}
