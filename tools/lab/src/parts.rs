//! Where QEMU, the kernel and the guest's programs are, in a tree laid out as Debian's.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::process::text_of;

const LIBRARIES: &str = "usr/lib/x86_64-linux-gnu";
pub(crate) const REGISTER_DATABASE: &str =
    "usr/share/mstflint/prm_dbs/hca/ext/register_access_table.adb";
const LOADER: &str = "ld-linux-x86-64.so.2";

/// A tree with the lab's packages: unpacked by [`crate::debian`], or installed.
pub(crate) struct Parts {
    pub(crate) root: PathBuf,
    /// The kernel's release, as `uname -r` prints it.
    pub(crate) release: String,
    qemu: Option<PathBuf>,
}

impl Parts {
    /// The parts under `root`, with `qemu` in place of its QEMU if one is named.
    pub(crate) fn new(root: PathBuf, qemu: Option<PathBuf>) -> Result<Self> {
        let boot = root.join("boot");
        let no_kernel =
            || format!("{} holds no kernel; it needs linux-image-amd64", boot.display());
        let release = fs::read_dir(&boot)
            .with_context(no_kernel)?
            .filter_map(|entry| entry.ok()?.file_name().into_string().ok())
            .filter_map(|name| Some(name.strip_prefix("vmlinuz-")?.to_owned()))
            .max()
            .with_context(no_kernel)?;
        Ok(Self { root, release, qemu })
    }

    /// The path of `file`, which `package` supplies.
    pub(crate) fn file(&self, file: &str, package: &str) -> Result<PathBuf> {
        let path = self.root.join(file);
        ensure!(path.exists(), "{} is absent; it comes with {package}", path.display());
        Ok(path)
    }

    pub(crate) fn kernel(&self) -> Result<PathBuf> {
        self.file(&format!("boot/vmlinuz-{}", self.release), "linux-image-amd64")
    }

    pub(crate) fn busybox(&self) -> Result<PathBuf> {
        self.file("usr/bin/busybox", "busybox-static")
    }

    /// mstflint's database of an adapter's registers.
    pub(crate) fn register_database(&self) -> Result<PathBuf> {
        self.file(REGISTER_DATABASE, "mstflint")
    }

    pub(crate) fn libraries(&self) -> PathBuf {
        self.root.join(LIBRARIES)
    }

    pub(crate) fn loader(&self) -> Result<PathBuf> {
        self.file(&format!("{LIBRARIES}/{LOADER}"), "libc6")
    }

    /// The tree's own loader, since its programs may need a newer C library than this machine's.
    fn load(&self) -> Result<Command> {
        let mut command = Command::new(self.loader()?);
        command.arg("--library-path").arg(self.libraries());
        Ok(command)
    }

    pub(crate) fn qemu(&self) -> Result<Command> {
        if let Some(named) = &self.qemu {
            return Ok(Command::new(named));
        }
        let mut command = self.load()?;
        command.arg(self.file("usr/bin/qemu-system-x86_64", "qemu-system-x86")?);
        command.env("QEMU_MODULE_DIR", self.libraries().join("qemu"));
        for firmware in ["usr/share/qemu", "usr/share/seabios"] {
            command.arg("-L").arg(self.root.join(firmware));
        }
        Ok(command)
    }

    /// The shared libraries that `program` loads, by name and path; none if it is static.
    pub(crate) fn libraries_of(&self, program: &Path) -> Result<Vec<(String, PathBuf)>> {
        let listing = text_of(self.load()?.arg("--list").arg(program))?;
        let library = |line: &str| {
            let (name, rest) = line.trim().split_once(" => ")?;
            let (path, _address) = rest.rsplit_once(" (")?;
            (!name.starts_with('/')).then(|| (name.to_owned(), PathBuf::from(path)))
        };
        Ok(listing.lines().filter_map(library).collect())
    }
}
