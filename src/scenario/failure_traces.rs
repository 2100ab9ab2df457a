//! A trace for each round, of which those of the failing ones are kept.

use std::fs;
use std::path::{Path, PathBuf};

use crate::base::{OutputFile, UsageError};
use crate::card::Target;
use crate::trace::TraceFile;

/// Makes the folder, and finds out whether it can be written.
pub(super) fn prepare(folder: &Path) -> Result<(), UsageError> {
    let cannot =
        |error| UsageError(format!("cannot make the folder {}: {error}", folder.display()));
    fs::create_dir_all(folder).map_err(cannot)?;
    OutputFile::create(&folder.join("trace")).map(drop).map_err(UsageError)
}

/// Those of one device.
pub(super) struct FailureTraces {
    /// What the path of each starts with.
    stem: PathBuf,
    room: u64,
}

impl FailureTraces {
    /// The place keeps apart two models of one card.
    pub(super) fn new(folder: &Path, place: usize, target: &Target, room: u64) -> Self {
        let name = match target {
            Target::Model(card) => {
                Path::new(card).file_stem().unwrap_or_default().to_string_lossy().into_owned()
            }
            other => other.to_string(),
        };
        let plain = name.chars().take(64).map(|c| if c.is_ascii_alphanumeric() { c } else { '-' });
        Self { stem: folder.join(format!("{}-{}", place + 1, String::from_iter(plain))), room }
    }

    /// Every round is traced, also once there is no room, so that all are timed alike.
    pub(super) fn start(&self, step: usize, round: u64) -> Result<(TraceFile, PathBuf), String> {
        let mut path = self.stem.clone();
        path.as_mut_os_string().push(format!("-step{}-round{round}.jsonl", step + 1));
        Ok((TraceFile::create(&path).map_err(|error| error.to_string())?, path))
    }

    /// Says whether it was kept.
    pub(super) fn end(&mut self, trace: TraceFile, has_failed: bool) -> bool {
        let is_kept = has_failed && self.room > 0 && trace.is_whole();
        self.room -= u64::from(is_kept);
        if !is_kept {
            trace.discard();
        }
        is_kept
    }
}
