//! A file that is known to be writable before a run, and appears only whole.

use std::fs::{self, File, Permissions};
use std::io::{self, Seek, Write};
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;
use tempfile::TempPath;

use super::signals;

/// Before the umask, as for any new file.
const NEW_FILE_MODE: u32 = 0o666;
const PRIVATE_MODE: u32 = 0o600;
/// How often to look whether a named pipe has a reader yet.
const READER_POLL: Duration = Duration::from_millis(20);

/// Dropped without [`OutputFile::finish`], it leaves its path as it was.
#[derive(Debug)]
pub(crate) struct OutputFile {
    path: PathBuf,
    file: File,
    /// Where the content gathers; a device or a pipe is written directly.
    draft: Option<TempPath>,
}

impl OutputFile {
    pub(crate) fn create(path: &Path) -> Result<Self, String> {
        Self::open(path).map_err(|error| cannot_write(path, &error))
    }

    /// As `create`, but a new file is written under its own name at once, where a crash leaves it.
    pub(crate) fn create_growing(path: &Path) -> Result<Self, String> {
        let Ok(file) = File::create_new(path) else { return Self::create(path) };
        let draft = TempPath::try_from_path(path).map_err(|error| cannot_write(path, &error))?;
        Ok(Self { path: path.to_owned(), file, draft: Some(draft) })
    }

    /// A draft that is never finished, on the disk of `beside` where that is a file.
    pub(crate) fn scratch(beside: Option<&Self>) -> Result<Self, String> {
        let path = beside.filter(|it| it.draft.is_some()).map(|it| it.path.clone());
        let path = path.unwrap_or_else(|| std::env::temp_dir().join("hcadiag"));
        Self::draft_of(path.clone(), Permissions::from_mode(PRIVATE_MODE))
            .map_err(|error| cannot_write(&path, &error))
    }

    fn open(path: &Path) -> io::Result<Self> {
        let existing = match open_existing(path) {
            Ok(file) => Some(file),
            Err(error) if error.kind() == io::ErrorKind::NotFound => None,
            Err(error) => return Err(error),
        };
        let (path, permissions) = match existing {
            Some(file) if !file.metadata()?.is_file() => {
                return Ok(Self { path: path.to_owned(), file, draft: None });
            }
            // A link is followed, not replaced.
            Some(file) => (fs::canonicalize(path)?, file.metadata()?.permissions()),
            None if path.as_os_str().as_encoded_bytes().ends_with(b"/") => {
                return Err(io::ErrorKind::IsADirectory.into());
            }
            None => (std::path::absolute(path)?, Permissions::from_mode(NEW_FILE_MODE)),
        };
        Self::draft_of(path, permissions)
    }

    fn draft_of(path: PathBuf, permissions: Permissions) -> io::Result<Self> {
        let (Some(folder), Some(name)) = (path.parent(), path.file_name()) else {
            return Err(io::ErrorKind::IsADirectory.into());
        };
        let mut prefix = name.to_owned();
        prefix.push(".");
        let (file, draft) = tempfile::Builder::new()
            .prefix(&prefix)
            .suffix(".partial")
            .permissions(permissions)
            .tempfile_in(folder)?
            .into_parts();
        Ok(Self { path, file, draft: Some(draft) })
    }

    pub(crate) fn write(&mut self, bytes: &[u8]) -> Result<(), String> {
        self.file.write_all(bytes).map_err(|error| cannot_write(&self.path, &error))
    }

    /// Writes all that a scratch file holds.
    pub(crate) fn append(&mut self, scratch: &mut Self) -> Result<(), String> {
        let copied =
            scratch.file.rewind().and_then(|()| io::copy(&mut scratch.file, &mut self.file));
        copied.map(drop).map_err(|error| cannot_write(&self.path, &error))
    }

    /// Puts what was written in place.
    pub(crate) fn finish(self) -> Result<(), String> {
        let Some(draft) = self.draft else { return Ok(()) };
        let placed = self
            .file
            .sync_all()
            .and_then(|()| draft.persist(&self.path).map_err(|error| error.error));
        placed.map_err(|error| cannot_write(&self.path, &error))
    }
}

/// A named pipe is open only once it has a reader. A plain open would wait through any signal.
fn open_existing(path: &Path) -> io::Result<File> {
    let is_pipe = || fs::metadata(path).is_ok_and(|it| it.file_type().is_fifo());
    loop {
        let flags = OFlags::WRONLY | OFlags::CLOEXEC | OFlags::NONBLOCK;
        match rustix::fs::open(path, flags, Mode::empty()) {
            Err(Errno::NXIO) if signals::caught().is_some() => return Err(Errno::INTR.into()),
            Err(Errno::NXIO) if is_pipe() => std::thread::sleep(READER_POLL),
            opened => {
                let file = opened?;
                rustix::fs::fcntl_setfl(&file, OFlags::empty())?;
                return Ok(file.into());
            }
        }
    }
}

fn cannot_write(path: &Path, error: &io::Error) -> String {
    let reason = match error.kind() {
        io::ErrorKind::NotFound => "its folder does not exist".to_owned(),
        _ => error.to_string(),
    };
    format!("cannot write {}: {reason}", path.display())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_existing_file_is_replaced_only_by_a_whole_one() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("report");
        fs::write(&path, "old").unwrap();
        for create in [OutputFile::create, OutputFile::create_growing] {
            let mut abandoned = create(&path).unwrap();
            abandoned.write(b"half").unwrap();
            drop(abandoned);
            assert_eq!(fs::read_to_string(&path).unwrap(), "old");
        }
        let mut whole = OutputFile::create(&path).unwrap();
        whole.write(b"new").unwrap();
        whole.finish().unwrap();
        assert_eq!(fs::read_to_string(&path).unwrap(), "new");
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);
    }

    #[test]
    fn what_cannot_be_written_is_found_at_once() {
        let folder = tempfile::tempdir().unwrap();
        assert!(OutputFile::create(folder.path()).unwrap_err().contains("directory"));
        assert!(OutputFile::create(&folder.path().join("new/")).unwrap_err().contains("directory"));
        assert!(
            OutputFile::create(&folder.path().join("no/file"))
                .unwrap_err()
                .contains("folder does not exist")
        );
    }
}
