//! `hcadiag explain`.

use std::fs::File;
use std::io::{self, IsTerminal, Read};
use std::os::fd::AsFd;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};

use rustix::event::{PollFd, PollFlags, Timespec};

use super::args::cancel_on_signals;
use super::{Outcome, Output};
use crate::harness;
use crate::report::text;

/// How long a silent input keeps a signal waiting.
const PATIENCE: Timespec = Timespec { tv_sec: 0, tv_nsec: 100_000_000 };
/// The device number of /dev/kmsg, which has no end.
const KMSG: (u32, u32) = (1, 11);

#[derive(Debug, clap::Args)]
#[command(after_help = "With -v it lists the adapters' lines that it does not recognise.

Examples:
  dmesg | hcadiag explain
  journalctl -k -b -1 | hcadiag explain
  hcadiag explain node1.log node2.log --json")]
pub(super) struct Args {
    /// Kernel logs, in any form in which people paste them; `-` or none reads standard input
    #[arg(value_name = "FILE", default_value = "-", hide_default_value = true)]
    files: Vec<PathBuf>,
}

pub(super) fn run(args: &Args, output: &Output) -> Outcome {
    let logs = args.files.iter().map(|path| (path.display().to_string(), Input::open(path)));
    let report = harness::explain(logs, &cancel_on_signals())?;
    output.emit(&report, &|page, report| text::explain::body(page, report, output.verbose > 0))
}

/// A file whose reads never block for long, so that a signal ends the run with a report.
struct Input {
    file: File,
    ends_when_drained: bool,
}

impl Input {
    fn open(path: &Path) -> io::Result<Self> {
        let file = match path.to_str() {
            Some("-") => File::from(io::stdin().as_fd().try_clone_to_owned()?),
            _ => File::open(path)?,
        };
        if file.is_terminal() {
            log::warn!("paste a log and end it with Ctrl-D, or run `dmesg | hcadiag explain`");
        }
        let metadata = file.metadata()?;
        let number = (rustix::fs::major(metadata.rdev()), rustix::fs::minor(metadata.rdev()));
        Ok(Self {
            file,
            ends_when_drained: metadata.file_type().is_char_device() && number == KMSG,
        })
    }
}

impl Read for Input {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match rustix::event::poll(&mut [PollFd::new(&self.file, PollFlags::IN)], Some(&PATIENCE))? {
            0 if self.ends_when_drained => Ok(0),
            0 => Err(io::ErrorKind::Interrupted.into()),
            _ => self.file.read(buffer),
        }
    }
}
