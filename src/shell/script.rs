//! A script: checked whole, and then run until a statement does not do as it says.

use std::path::Path;

use hcadiag_model::document::{Document, Format};
use hw_defs::adapters::Product;

use super::action::{Action, Scope};
use super::session::{self, Outcome, Session};
use super::variables::{Buffer, Variables};
use super::{COMMAND, UNEXERCISED, syntax};
use crate::base::{UsageError, units};
use crate::card::experiment::{self, Needs, Objection, Plan};
use crate::card::{Card, Effect, Impact, Options, Stopped, Target};
use crate::diagnosis::Flags;
use crate::observation::{Observation, ScriptStop, UserFault};
use crate::results::Report;

const FORMAT: Format = Format { name: "script", version: 1 };

/// A script of the shell.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ShellPlan {
    text: String,
    origin: String,
    is_file: bool,
    /// Let it send commands that may leave something persistent, and `poke`.
    pub force: bool,
}

/// Runs a script on the device. A mistake in it is an `Err`, with its line.
pub fn shell(target: &Target, options: &Options, plan: &ShellPlan) -> Result<Report, UsageError> {
    let force = plan.force || options.force;
    experiment::run(
        target,
        &Options { force, ..options.clone() },
        &ShellPlan { force, ..plan.clone() },
    )
}

impl ShellPlan {
    /// A script with this text. Messages call it `origin`.
    pub fn new(text: &str, origin: &str) -> Self {
        Self::of(&Document::new(text, origin), false)
    }

    /// Reads a script of up to 256 KiB.
    pub fn load(path: impl AsRef<Path>) -> Result<Self, UsageError> {
        let document = Document::read(path.as_ref(), FORMAT);
        Ok(Self::of(&document.map_err(|error| UsageError(error.to_string()))?, true))
    }

    fn of(document: &Document, is_file: bool) -> Self {
        Self {
            text: document.text().to_owned(),
            origin: document.origin().to_owned(),
            is_file,
            force: false,
        }
    }

    fn lines(&self) -> impl Iterator<Item = (u64, &str)> {
        (1..).zip(self.text.lines())
    }
}

/// What the statements so far would have left, had they all succeeded.
#[derive(Default)]
struct DryRun {
    variables: Variables,
    steps_passed: usize,
    impact: Impact,
    statements: u64,
}

impl DryRun {
    fn check(&mut self, line: &str, product: &Product, is_forced: bool) -> Result<(), String> {
        let Some(statement) = syntax::parse(line)? else { return Ok(()) };
        let scope = Scope {
            product,
            is_forced,
            steps_passed: self.steps_passed,
            variables: &self.variables,
        };
        let (action, mut buffer) = (session::prepare(&scope, &statement)?.action, None);
        match action {
            Action::Up(count) => self.steps_passed = count,
            Action::Down => {
                self.steps_passed = 0;
                self.variables.forget_buffers();
            }
            Action::Send { ref raw, .. } => {
                self.impact = self.impact.max(Effect::of(product.family, raw).impact())
            }
            Action::Poke(..) => self.impact = Impact::WholeCard,
            Action::Dma(bytes) => buffer = Some(Buffer { bytes, memory: None }),
            _ => {}
        }
        statement
            .variable
            .inspect(|name| self.variables.set(name, &action.shape(product.family), buffer));
        self.statements += 1;
        Ok(())
    }
}

impl Plan for ShellPlan {
    fn command(&self) -> &'static str {
        COMMAND
    }

    fn flags(&self) -> Flags {
        Flags::default().positional(if self.is_file {
            std::slice::from_ref(&self.origin)
        } else {
            &[]
        })
    }

    fn validate(&self, product: &Product) -> Result<Needs, Objection> {
        let mut dry = DryRun::default();
        for (number, line) in self.lines() {
            let checked = dry.check(line, product, self.force);
            checked.map_err(|why| {
                Objection::to("script", format!("{}:{number}: {why}", self.origin))
            })?;
        }
        if dry.statements == 0 {
            return Err(Objection::to("script", format!("{} has no statement", self.origin)));
        }
        Ok(Needs { until: Some("open"), impact: dry.impact, raw_command: None })
    }

    fn force(&mut self) {
        self.force = true;
    }

    fn run(&self, card: &mut Card, report: &mut Report) -> Result<(), Stopped> {
        card.device.trace().keep_events();
        card.options.force |= self.force;
        let (mut session, mut done, mut ending) = (Session::default(), 0_u64, Ok(()));
        for (number, line) in self.lines() {
            if card.device.cancel().is_requested() {
                ending = Err(Stopped);
                break;
            }
            let (mut answer, outcome) = session.run_line(card, number, line);
            if matches!(outcome, Outcome::Blank) {
                continue;
            }
            // The report lists the steps itself.
            if line_runs_steps(line) {
                answer.text.clear();
            }
            session.keep(line, answer);
            done += 1;
            match outcome {
                Outcome::Blank | Outcome::Done => continue,
                Outcome::Quit => {}
                Outcome::Failed | Outcome::Cancelled => ending = Err(Stopped),
                Outcome::Stop(cause, why, sent) => {
                    let (script, statement) = (self.origin.clone(), line.trim().to_owned());
                    let resend = sent.map(|raw| card.resend(&raw));
                    let stop = ScriptStop { cause, script, line: number, statement, why, resend };
                    // Firmware that has crashed may refuse anything, and then the crash is the news.
                    let _on_record = card.serve();
                    card.observe_at(number, Observation::User(UserFault::Script(Box::new(stop))));
                    ending = Err(Stopped);
                }
            }
            break;
        }
        let caveat;
        (report.shell, caveat) = session.into_answers();
        report.verdict.caveats.extend(caveat.into_iter().chain([UNEXERCISED.to_owned()]));
        report.verdict.summary =
            format!("{} did as the script says", units::counted(done, "statement"));
        ending
    }
}

fn line_runs_steps(line: &str) -> bool {
    let head = syntax::parse(line).ok().flatten().map(|statement| statement.head);
    head.is_some_and(|head| ["up", "down"].iter().any(|word| head.eq_ignore_ascii_case(word)))
}
