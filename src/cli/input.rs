//! Reading that a signal can end with a report, however silent the input.

use std::fs::File;
use std::io::{self, IsTerminal, Read};
use std::os::fd::AsFd;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::Path;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::fs::{Mode, OFlags};

use crate::base::Cancel;
use crate::results::{Ending, Report};

/// How long a silent input keeps a signal waiting.
const TIMEOUT: Duration = Duration::from_millis(100);
/// The device number of /dev/kmsg, which has no end.
const KMSG: (u32, u32) = (1, 11);

/// A file, or standard input for `-`, that ends early once the run is cancelled.
pub(super) struct Stream {
    file: File,
    ends_when_drained: bool,
    cancel: Cancel,
}

/// A file, or standard input for `-`.
pub(super) fn open(path: &Path) -> io::Result<File> {
    Ok(File::from(match path.to_str() {
        Some("-") => io::stdin().as_fd().try_clone_to_owned()?,
        _ => {
            // Opening a named pipe would wait for a writer, through any signal.
            let flags = OFlags::RDONLY | OFlags::CLOEXEC | OFlags::NONBLOCK;
            let file = rustix::fs::open(path, flags, Mode::empty())?;
            rustix::fs::fcntl_setfl(&file, OFlags::empty())?;
            file
        }
    }))
}

impl Stream {
    pub(super) fn open(path: &Path, cancel: &Cancel) -> io::Result<Self> {
        let file = open(path)?;
        let metadata = file.metadata()?;
        let number = (rustix::fs::major(metadata.rdev()), rustix::fs::minor(metadata.rdev()));
        let ends_when_drained = metadata.file_type().is_char_device() && number == KMSG;
        Ok(Self { file, ends_when_drained, cancel: cancel.clone() })
    }

    pub(super) fn is_terminal(&self) -> bool {
        self.file.is_terminal()
    }
}

impl Read for Stream {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let timeout = Timespec::try_from(TIMEOUT).map_err(io::Error::other)?;
        while !self.cancel.is_requested() {
            let mut watched = [PollFd::new(&self.file, PollFlags::IN)];
            match rustix::event::poll(&mut watched, Some(&timeout))? {
                0 if self.ends_when_drained => break,
                0 => {}
                _ => return self.file.read(buffer),
            }
        }
        Ok(0)
    }
}

/// Does work that only reads and has no partial result, on a thread that a signal leaves behind.
/// After a signal it gives the report of `command` in place of the result.
pub(super) fn unless_signalled<T: Send + 'static>(
    command: &str,
    cancel: &Cancel,
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T, Box<Report>> {
    let mut stopped = Box::new(Report::begin(command));
    let (working, ended) = mpsc::channel::<()>();
    let worker = std::thread::spawn(move || {
        let _hangs_up_at_the_end = working;
        work()
    });
    loop {
        let has_ended = ended.recv_timeout(TIMEOUT) != Err(RecvTimeoutError::Timeout);
        // Ctrl-C ends a pipe's writer too, so what was read by then may be cut short.
        if let Some(signal) = cancel.signal() {
            stopped.conclude(Ending::Signal(signal));
            return Err(stopped);
        }
        if has_ended {
            return Ok(worker.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
        }
    }
}
