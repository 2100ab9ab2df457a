//! Writes a trace file.

use std::path::Path;
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use super::format::{Event, Line};
use crate::base::OutputFile;

/// A trace file, which one run or several write to. It is finished when its last clone is dropped.
///
/// Each line goes to the kernel at once, so a crash loses at most the one being written.
#[derive(Clone, Debug)]
pub struct TraceFile {
    writers: Vec<Arc<Mutex<Writer>>>,
    /// Gets a copy of each event.
    listener: Option<Sender<Event>>,
}

#[derive(Debug)]
struct Writer {
    file: Option<OutputFile>,
    has_lines: bool,
    failure: Option<String>,
}

impl TraceFile {
    /// Fails if `path` cannot be written. A file that is already there stays until this one is
    /// finished; meanwhile, and after a crash, the new one is `PATH.*.partial`.
    pub fn create(path: impl AsRef<Path>) -> std::io::Result<Self> {
        let file = OutputFile::create_growing(path.as_ref()).map_err(std::io::Error::other)?;
        Ok(Self::to(file))
    }

    fn to(file: OutputFile) -> Self {
        let writer = Writer { file: Some(file), has_lines: false, failure: None };
        Self { writers: vec![Arc::new(Mutex::new(writer))], listener: None }
    }

    /// One that goes to `file`, if there is one, and to the receiver too.
    pub(crate) fn with_listener(file: Option<&Self>) -> (Self, Receiver<Event>) {
        let writers = file.map(|file| file.writers.clone()).unwrap_or_default();
        let (listener, events) = mpsc::channel();
        (Self { writers, listener: Some(listener) }, events)
    }

    /// One that goes to `other` too.
    pub(crate) fn and(&self, other: Option<&Self>) -> Self {
        let mut both = self.clone();
        both.writers.extend(other.iter().flat_map(|other| other.writers.iter().cloned()));
        both
    }

    /// A draft beside it, in which one card's runs wait for [`TraceFile::append`].
    pub(crate) fn part(&self) -> Result<Self, String> {
        let first = self.writers.first().map(|writer| lock(writer));
        OutputFile::scratch(first.as_ref().and_then(|writer| writer.file.as_ref())).map(Self::to)
    }

    pub(crate) fn append(&self, part: &Self) {
        for mut part in part.writers.iter().map(|part| lock(part)) {
            let Some(mut content) = part.file.take() else { continue };
            for mut writer in self.writers.iter().map(|writer| lock(writer)) {
                writer.write(part.has_lines, |file| file.append(&mut content));
                writer.failure = writer.failure.take().or(part.failure.clone());
            }
        }
    }

    /// Leaves its path as it was before.
    pub(crate) fn discard(self) {
        self.writers.iter().for_each(|writer| lock(writer).file = None);
    }

    /// A failure ends the trace and not the run, which must still be torn down.
    pub(super) fn write(&self, line: &Line) {
        if let Some(listener) = &self.listener {
            // One that has gone has heard what it needs.
            let _ = listener.send(line.event.clone());
        }
        for writer in &self.writers {
            lock(writer).write(true, |file| {
                let json = serde_json::to_string(line).map_err(|error| error.to_string())?;
                file.write((json + "\n").as_bytes())
            });
        }
    }

    /// Whether it has lines, and lacks none.
    pub(crate) fn is_whole(&self) -> bool {
        self.failure().is_none() && self.writers.iter().all(|writer| lock(writer).has_lines)
    }

    /// Why lines are missing, if some are.
    pub(crate) fn failure(&self) -> Option<String> {
        self.writers.iter().find_map(|writer| lock(writer).failure.clone())
    }
}

fn lock(writer: &Mutex<Writer>) -> MutexGuard<'_, Writer> {
    writer.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Writer {
    fn write(
        &mut self,
        has_lines: bool,
        write: impl FnOnce(&mut OutputFile) -> Result<(), String>,
    ) {
        if let Self { file: Some(file), failure: None, .. } = self {
            self.failure = write(file).err();
            self.has_lines |= has_lines;
        }
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        let whole = self.file.take().filter(|_| self.has_lines && self.failure.is_none());
        if let Some(Err(error)) = whole.map(OutputFile::finish) {
            log::error!("{error}");
        }
    }
}
