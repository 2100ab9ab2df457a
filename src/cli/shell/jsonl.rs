//! The shell for programs: a line in, a JSON object out.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Write};
use std::os::fd::AsFd;
use std::path::Path;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec};

use crate::base::{UsageError, signals, units};
use crate::cli::input;
use crate::cli::output::{safe_json, tell};
use crate::results::{Finding, ShellAnswer};
use crate::shell::{Console, Input, MAX_LINE_BYTES, Vocabulary};

/// A line that has not ended after this many bytes never will.
const MAX_SKIPPED_BYTES: usize = 16 << 20;
/// A write of no more than this to a pipe that has room does not block.
const PIPE_BUF: usize = 4096;
const SIGNAL_CHECK: Duration = Duration::from_millis(100);

pub(super) struct Lines {
    input: BufReader<File>,
    output: File,
    line: Vec<u8>,
    /// How much of a line that was refused for its length has been passed over.
    skipped: Option<usize>,
    /// For the next answer, since nothing else may be written.
    alerts: Vec<Finding>,
}

impl Lines {
    pub(super) fn open(path: &Path) -> Result<Self, UsageError> {
        let failed = |error| UsageError(format!("cannot read {}: {error}", path.display()));
        let input = input::open(path).map_err(failed)?;
        let output = io::stdout().as_fd().try_clone_to_owned().map_err(failed)?.into();
        Ok(Self {
            input: BufReader::new(input),
            output,
            line: Vec::new(),
            skipped: None,
            alerts: Vec::new(),
        })
    }

    fn take_line(&mut self) -> Input {
        Input::Line(String::from_utf8_lossy(&std::mem::take(&mut self.line)).into_owned())
    }

    /// A reader that has stopped reading must not keep a signal from ending the run.
    fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        for piece in bytes.chunks(PIPE_BUF) {
            while !is_ready(&self.output, PollFlags::OUT, SIGNAL_CHECK) {
                if signals::caught().is_some() {
                    return Err(io::ErrorKind::Interrupted.into());
                }
            }
            self.output.write_all(piece)?;
        }
        Ok(())
    }
}

impl Console for Lines {
    fn next(&mut self, timeout: Duration, _: &dyn Fn() -> Vocabulary) -> Input {
        if self.input.buffer().is_empty() && !is_ready(self.input.get_ref(), PollFlags::IN, timeout)
        {
            return Input::Idle;
        }
        let available = match self.input.fill_buf() {
            Ok([]) if self.line.is_empty() => return Input::End,
            Ok([]) => return self.take_line(),
            Ok(available) => available,
            Err(error) if error.kind() == io::ErrorKind::Interrupted => return Input::Idle,
            Err(error) => {
                tell(&format!("error: cannot read the next line: {error}"));
                return Input::End;
            }
        };
        let end = memchr::memchr(b'\n', available);
        let piece = &available[..end.unwrap_or(available.len())];
        match &mut self.skipped {
            Some(skipped) => *skipped += piece.len(),
            None => self.line.extend(piece),
        }
        let taken = piece.len() + usize::from(end.is_some());
        self.input.consume(taken);
        match (self.skipped, end) {
            (Some(MAX_SKIPPED_BYTES..), _) => Input::End,
            (Some(_), end) => {
                self.skipped = self.skipped.filter(|_| end.is_none());
                Input::Idle
            }
            (None, end) if self.line.len() > MAX_LINE_BYTES => {
                (self.line, self.skipped) = (Vec::new(), end.is_none().then_some(0));
                Input::Unreadable(format!(
                    "a line has at most {}",
                    units::size(MAX_LINE_BYTES as u64)
                ))
            }
            (None, Some(_)) => self.take_line(),
            (None, None) => Input::Idle,
        }
    }

    fn answer(&mut self, answer: &mut ShellAnswer) -> bool {
        answer.findings.splice(..0, self.alerts.drain(..));
        serde_json::to_string(answer)
            .is_ok_and(|json| self.write(safe_json(&json).as_bytes()).is_ok())
    }

    fn alert(&mut self, findings: Vec<Finding>) {
        findings
            .iter()
            .for_each(|it| tell(&format!("{} {}: {}", it.severity.name(), it.code, it.summary)));
        self.alerts.extend(findings);
    }

    fn survives_interrupt(&self) -> bool {
        false
    }
}

/// An error or a hang-up counts, since the next read or write reports it.
fn is_ready(file: &File, wanted: PollFlags, timeout: Duration) -> bool {
    let timeout = Timespec::try_from(timeout).unwrap_or_default();
    rustix::event::poll(&mut [PollFd::new(file, wanted)], Some(&timeout))
        .is_ok_and(|ready| ready > 0)
}
