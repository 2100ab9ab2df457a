//! The shell for a person. The line editor has a thread of its own, so that the card is served
//! while they think.

use std::collections::VecDeque;
use std::io;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::time::Duration;

use rustix::termios::{self, OptionalActions, Termios};
use rustyline::completion::Completer;
use rustyline::error::ReadlineError;
use rustyline::history::MemHistory;
use rustyline::{Behavior, CompletionType, Config, Context, Editor, ExternalPrinter};

use crate::card::Target;
use crate::cli::output::{print, tell};
use crate::render::text;
use crate::results::{Finding, ShellAnswer};
use crate::shell::{Console, Input, Vocabulary};

const PROMPT: &str = "hcadiag> ";

struct Helper(Vocabulary);

impl Completer for Helper {
    type Candidate = String;

    fn complete(
        &self,
        line: &str,
        position: usize,
        _: &Context<'_>,
    ) -> rustyline::Result<(usize, Vec<String>)> {
        Ok(self.0.complete(&line[..position]))
    }
}

impl rustyline::hint::Hinter for Helper {
    type Hint = String;
}
impl rustyline::highlight::Highlighter for Helper {}
impl rustyline::validate::Validator for Helper {}
impl rustyline::Helper for Helper {}

pub(super) struct Terminal {
    greeting: Option<String>,
    /// Asks the editor for a line.
    prompts: Sender<Vocabulary>,
    lines: Receiver<String>,
    is_prompting: bool,
    /// The lines that came together and are still to run.
    pasted: VecDeque<String>,
    /// Standard output is for the document alone.
    is_json: bool,
    /// Writes above a line that is being edited.
    printer: Option<Box<dyn ExternalPrinter>>,
    /// As it was, for a signal that comes while the editor has it raw.
    mode: Option<Termios>,
}

impl Terminal {
    pub(super) fn new(target: &Target, is_json: bool) -> Self {
        let ((prompts, asked), (typed, lines)) = (mpsc::channel(), mpsc::channel());
        let mode = termios::tcgetattr(io::stdin()).ok();
        let config = Config::builder().auto_add_history(true).completion_type(CompletionType::List);
        let config = config.behavior(Behavior::PreferTerm).build();
        let mut printer = None;
        match Editor::with_history(config, MemHistory::new()) {
            Ok(mut editor) => {
                printer = editor
                    .create_external_printer()
                    .ok()
                    .map(|it| Box::new(it) as Box<dyn ExternalPrinter>);
                std::thread::spawn(move || edit(editor, &asked, &typed));
            }
            Err(error) => tell(&format!("error: cannot use this terminal: {error}")),
        }
        let simulated = if matches!(target, Target::Model(_)) { " (simulated)" } else { "" };
        let greeting = Some(format!(
            "{target}{simulated} is open. `up` brings it up, `help` lists the statements, and Ctrl-D ends."
        ));
        Self {
            greeting,
            prompts,
            lines,
            is_prompting: false,
            pasted: VecDeque::new(),
            is_json,
            printer,
            mode,
        }
    }
}

fn edit(
    mut editor: Editor<Helper, MemHistory>,
    asked: &Receiver<Vocabulary>,
    typed: &Sender<String>,
) {
    for names in asked {
        editor.set_helper(Some(Helper(names)));
        let line = match editor.readline(PROMPT) {
            Err(ReadlineError::Interrupted) => String::new(),
            Err(ReadlineError::Eof) => return,
            Err(error) => return tell(&format!("error: cannot read the next line: {error}")),
            Ok(line) => line,
        };
        if typed.send(line).is_err() {
            return;
        }
    }
}

impl Console for Terminal {
    fn next(&mut self, timeout: Duration, names: &dyn Fn() -> Vocabulary) -> Input {
        self.greeting.take().inspect(|greeting| tell(greeting));
        if let Some(line) = self.pasted.pop_front() {
            return Input::Line(line);
        }
        if !std::mem::replace(&mut self.is_prompting, true) && self.prompts.send(names()).is_err() {
            return Input::End;
        }
        match self.lines.recv_timeout(timeout) {
            Ok(text) => {
                self.is_prompting = false;
                self.pasted.extend(text.split(['\n', '\r']).map(str::to_owned));
                self.pasted.pop_front().map_or(Input::Idle, Input::Line)
            }
            Err(RecvTimeoutError::Timeout) => Input::Idle,
            Err(RecvTimeoutError::Disconnected) => Input::End,
        }
    }

    fn answer(&mut self, answer: &mut ShellAnswer) -> bool {
        // The rest of a paste rests on this line.
        if answer.error.is_some() && self.pasted.iter().any(|line| !line.is_empty()) {
            self.pasted.clear();
            answer.text.push("The rest of the paste was not run.".to_owned());
        }
        let shown = text::shell::answer_alone(answer);
        if self.is_json { tell_all(&shown) } else { print(&shown).is_ok() }
    }

    fn alert(&mut self, findings: Vec<Finding>) {
        let shown = text::shell::answer_alone(&ShellAnswer { findings, ..ShellAnswer::default() });
        if self.printer.as_mut().is_none_or(|printer| printer.print(text::plain(&shown)).is_err()) {
            tell_all(&shown);
        }
    }

    fn survives_interrupt(&self) -> bool {
        true
    }
}

fn tell_all(text: &str) -> bool {
    text::plain(text).lines().for_each(tell);
    true
}

impl Drop for Terminal {
    fn drop(&mut self) {
        if let Some(mode) = &self.mode
            && let Err(error) = termios::tcsetattr(io::stdin(), OptionalActions::Now, mode)
        {
            log::debug!("the terminal's mode was not restored: {error}");
        }
    }
}
