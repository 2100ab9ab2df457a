//! A snapshot as a set of plain files.

use std::collections::BTreeMap;
use std::time::Duration;
use std::{fmt, io};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::base::units;
use crate::results::{DeviceInfo, Report, RunInfo, Step, StepStatus, UnreadSource};

/// Later releases only add files and keys to it.
pub(super) const VERSION: u32 = 1;

pub(crate) struct Snapshot {
    pub(super) manifest: Manifest,
    pub(super) files: Files,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Manifest {
    pub(super) version: u32,
    pub(super) run: RunInfo,
    pub(super) device: DeviceInfo,
    pub(super) sources: Vec<Step>,
    pub(super) unread: Vec<UnreadSource>,
}

impl Snapshot {
    pub(super) fn begin(device: DeviceInfo) -> Self {
        let run = Report::begin("snapshot").run;
        let manifest =
            Manifest { version: VERSION, run, device, sources: Vec::new(), unread: Vec::new() };
        Self { manifest, files: Files::default() }
    }

    pub(super) fn add(
        &mut self,
        source: &str,
        took: Duration,
        files: Files,
        outcome: Result<(), Unread>,
    ) {
        let read = Vec::from_iter(files.0.keys().map(String::as_str)).join(", ");
        let (status, detail) = match &outcome {
            Ok(()) => (StepStatus::Passed, read),
            Err(Unread::Absent(why)) => (StepStatus::Skipped, why.clone()),
            Err(Unread::Failed(why)) if read.is_empty() => {
                (StepStatus::Skipped, format!("not read: {why}"))
            }
            Err(Unread::Failed(why)) => {
                (StepStatus::Passed, format!("{read}; the rest was not read: {why}"))
            }
        };
        log::info!("source {source}: {detail}");
        self.manifest.sources.push(Step {
            name: source.to_owned(),
            status,
            duration_us: units::micros(took),
            detail,
        });
        if let Err(Unread::Failed(reason)) = outcome {
            self.manifest.unread.push(UnreadSource { name: source.to_owned(), reason });
        }
        self.files.0.extend(files.0);
    }
}

/// By name. All lie in one folder.
#[derive(Default)]
pub(super) struct Files(pub(super) BTreeMap<String, Vec<u8>>);

impl Files {
    /// A name may have a part that the kernel has chosen.
    pub(super) fn put(&mut self, name: &str, content: impl Into<Vec<u8>>) {
        let is_plain = |c: char| c.is_ascii_alphanumeric() || "._-".contains(c);
        self.0.insert(name.replace(|c| !is_plain(c), "_"), content.into());
    }

    pub(super) fn put_json(&mut self, name: &str, value: &impl Serialize) {
        self.put(name, serde_json::to_string_pretty(value).unwrap_or_default() + "\n");
    }

    pub(super) fn get(&self, name: &str) -> Option<&[u8]> {
        self.0.get(name).map(Vec::as_slice)
    }

    /// A file that is there and cannot be read is an error, and never a file that says nothing.
    pub(super) fn json<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>, String> {
        const MAX_JSON_BYTES: usize = 4 << 20;
        let parse = |bytes: &[u8]| match bytes.len() {
            0..=MAX_JSON_BYTES => serde_json::from_slice(bytes)
                .map_err(|error| format!("its {name} is damaged: {error}")),
            _ => Err(format!("its {name} is larger than {}", units::size(MAX_JSON_BYTES as u64))),
        };
        self.get(name).map(parse).transpose()
    }
}

/// Why a source gave nothing, or not everything.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) enum Unread {
    /// There is no such thing for this function as it is now.
    Absent(String),
    Failed(String),
}

impl Unread {
    pub(super) fn failed(why: impl fmt::Display) -> Self {
        Self::Failed(why.to_string())
    }
}

impl From<io::Error> for Unread {
    fn from(error: io::Error) -> Self {
        match (error.kind(), rustix::process::geteuid().is_root()) {
            (io::ErrorKind::PermissionDenied, false) => Self::failed("only root may read it"),
            (io::ErrorKind::PermissionDenied, true) => Self::failed(
                "the kernel refuses it even to root, as it does in lockdown or in a container",
            ),
            _ => Self::failed(error),
        }
    }
}
