//! Where QEMU and the guest's programs are, in a tree laid out as Debian's.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, ensure};

use crate::process::text_of;

const LIBRARIES: &str = "usr/lib/x86_64-linux-gnu";
pub(crate) const REGISTER_DATABASE: &str =
    "usr/share/mstflint/prm_dbs/hca/ext/register_access_table.adb";
const LOADER: &str = "ld-linux-x86-64.so.2";

/// A tree with the lab's packages: unpacked by [`crate::debian`], or installed.
pub(crate) struct Parts {
    pub(crate) root: PathBuf,
    qemu: Option<PathBuf>,
}

impl Parts {
    /// The parts under `root`, with `qemu` in place of its x86 QEMU if one is named.
    pub(crate) fn new(root: PathBuf, qemu: Option<PathBuf>) -> Self {
        Self { root, qemu }
    }

    /// The path of `file`, which `package` supplies.
    pub(crate) fn file(&self, file: &str, package: &str) -> Result<PathBuf> {
        let path = self.root.join(file);
        ensure!(path.exists(), "{} is absent; it comes with {package}", path.display());
        Ok(path)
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

    pub(crate) fn qemu_x86(&self) -> Result<Command> {
        match &self.qemu {
            Some(named) => Ok(Command::new(named)),
            None => self.qemu("usr/bin/qemu-system-x86_64", "qemu-system-x86"),
        }
    }

    pub(crate) fn qemu_arm64(&self) -> Result<Command> {
        self.qemu("usr/bin/qemu-system-aarch64", "qemu-system-arm")
    }

    fn qemu(&self, program: &str, package: &str) -> Result<Command> {
        let mut command = self.load()?;
        command.arg(self.file(program, package)?);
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
