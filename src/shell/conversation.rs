//! The shell for a person or a program: each line gets an answer, and no mistake ends it.

use std::time::{Duration, Instant};

use super::session::{Outcome, Session};
use super::{COMMAND, UNEXERCISED, Vocabulary};
use crate::base::{UsageError, units};
use crate::card::experiment::Needs;
use crate::card::{Card, CardError, Located, OpenError, Options, Target};
use crate::diagnosis::Flags;
use crate::results::{Finding, Report, ShellAnswer};

/// How often the card is served and its health read, while no line comes or many do.
const SERVE_INTERVAL: Duration = Duration::from_millis(10);
const SIGINT: u8 = 2;

pub(crate) enum Input {
    Line(String),
    /// It cannot be read, for this reason.
    Unreadable(String),
    /// None came in time.
    Idle,
    End,
}

/// Where lines come from, and answers go.
pub(crate) trait Console {
    /// Waits no longer than `timeout`. `names` gives what can be completed.
    fn next(&mut self, timeout: Duration, names: &dyn Fn() -> Vocabulary) -> Input;

    /// Says whether anyone still listens.
    fn answer(&mut self, answer: &mut ShellAnswer) -> bool;

    /// Tells of a failure between two lines.
    fn alert(&mut self, findings: Vec<Finding>);

    /// Whether Ctrl-C ends only the statement under way.
    fn survives_interrupt(&self) -> bool;
}

pub(crate) fn converse(
    target: &Target,
    options: &Options,
    console: &mut dyn Console,
) -> Result<Report, UsageError> {
    let mut card = match Located::new(target, options)?.open(
        options,
        COMMAND,
        Flags::default(),
        Needs::default(),
    ) {
        Ok(card) => card,
        Err(OpenError::Unable(report)) => return Ok(*report),
        Err(OpenError::Usage(error)) => return Err(error),
    };
    card.device.trace().keep_events();
    let mut session = Session::default();
    let (lines, unsuccessful) = answer_lines(&mut card, &mut session, console);
    let mut report = card.close();
    let caveat;
    (report.shell, caveat) = session.into_answers();
    report.verdict.caveats.splice(..0, caveat.into_iter().chain([UNEXERCISED.to_owned()]));
    if report.passed() {
        let lines = units::counted(lines, "statement");
        report.verdict.summary =
            format!("the card did not fail in {lines}, of which {unsuccessful} did not succeed");
    }
    Ok(report)
}

/// Gives the number of statements, and of those that were not `ok`.
fn answer_lines(card: &mut Card, session: &mut Session, console: &mut dyn Console) -> (u64, u64) {
    let (cancel, family, steps) =
        (card.options.cancel.clone(), card.family(), card.bring_up_steps());
    let (mut number, mut counts, mut served) = (0, (0, 0), Instant::now());
    loop {
        if console.survives_interrupt() {
            cancel.withdraw(SIGINT);
        }
        if cancel.is_requested() {
            return counts;
        }
        if served.elapsed() >= SERVE_INTERVAL {
            if let Err(CardError::Failed(findings)) = card.serve() {
                console.alert(findings);
            }
            served = Instant::now();
        }
        let names = || Vocabulary { family, steps, variables: session.variables.paths().collect() };
        let (line, (mut answer, outcome)) = match console.next(SERVE_INTERVAL, &names) {
            Input::Idle => continue,
            Input::End => return counts,
            Input::Line(line) => {
                let ran = session.run_line(card, number + 1, &line);
                (line, ran)
            }
            Input::Unreadable(why) => {
                let answer =
                    ShellAnswer { line: number + 1, error: Some(why), ..ShellAnswer::default() };
                (String::new(), (answer, Outcome::Failed))
            }
        };
        number += 1;
        let is_heard = console.answer(&mut answer);
        if !matches!(outcome, Outcome::Blank) {
            counts = (counts.0 + 1, counts.1 + u64::from(!answer.ok));
            session.keep(&line, answer);
        }
        if !is_heard || matches!(outcome, Outcome::Quit) {
            return counts;
        }
    }
}
