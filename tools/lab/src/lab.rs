//! What every test needs: the parts, the binary under test, and guests made of them.

use std::cell::{OnceCell, RefCell};
use std::env;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;

use crate::debian;
use crate::guest::{Guest, Initramfs, Machine};
use crate::parts::Parts;

/// Where the parts come from.
#[derive(clap::Args)]
#[command(next_help_heading = "Parts")]
pub(crate) struct Sources {
    /// The hcadiag binary to run [default: build one with `cargo static`]
    #[arg(long, global = true, value_name = "FILE")]
    hcadiag: Option<PathBuf>,
    /// Where to keep Debian's packages [default: $HCADIAG_LAB_CACHE, or target/lab]
    #[arg(long, global = true, value_name = "FOLDER")]
    cache: Option<PathBuf>,
    /// The Debian mirror [default: the one that this machine's apt uses]
    #[arg(long, global = true, value_name = "URL")]
    mirror: Option<String>,
    /// Fetch nothing: the packages are installed or unpacked under this folder
    #[arg(long, global = true, value_name = "FOLDER")]
    root: Option<PathBuf>,
    /// A qemu-system-x86_64 of version 10.1 or later, in place of Debian's
    #[arg(long, global = true, value_name = "FILE")]
    qemu: Option<PathBuf>,
}

pub(crate) struct Lab {
    parts: Parts,
    target: PathBuf,
    scratch: TempDir,
    named_hcadiag: Option<PathBuf>,
    hcadiag: OnceCell<PathBuf>,
    initramfs: OnceCell<Initramfs>,
    transcript: RefCell<Option<File>>,
}

impl Lab {
    pub(crate) fn prepare(sources: Sources) -> Result<Self> {
        ensure!(env::consts::ARCH == "x86_64", "the lab runs only on x86-64");
        let program = env::current_exe()?;
        let target = program.ancestors().nth(2).context("run the lab as `cargo lab`")?.to_owned();
        let root = match sources.root {
            Some(root) => std::path::absolute(root)?,
            None => {
                let cache = sources.cache.or(env::var_os("HCADIAG_LAB_CACHE").map(PathBuf::from));
                debian::root(&cache.unwrap_or(target.join("lab")), sources.mirror.as_deref())?
            }
        };
        fs::create_dir_all(target.join("lab"))?;
        Ok(Self {
            parts: Parts::new(root, sources.qemu)?,
            scratch: tempfile::tempdir_in(target.join("lab"))?,
            target,
            named_hcadiag: sources.hcadiag,
            hcadiag: OnceCell::new(),
            initramfs: OnceCell::new(),
            transcript: RefCell::new(None),
        })
    }

    pub(crate) fn parts(&self) -> &Parts {
        &self.parts
    }

    /// A folder that lasts as long as the lab.
    pub(crate) fn scratch(&self) -> &Path {
        self.scratch.path()
    }

    /// The binary under test: a copy, so that a build meanwhile does not change it.
    pub(crate) fn hcadiag(&self) -> Result<&Path> {
        let copy = || {
            let original = self.named_hcadiag.clone().map_or_else(|| self.build_hcadiag(), Ok)?;
            let copy = self.scratch().join("hcadiag");
            fs::copy(&original, &copy)
                .with_context(|| format!("cannot read {}", original.display()))?;
            Ok(copy)
        };
        Ok(once(&self.hcadiag, copy)?)
    }

    fn build_hcadiag(&self) -> Result<PathBuf> {
        let mut cargo = Command::new(env!("CARGO"));
        let status = cargo.arg("static").current_dir(workspace()).status()?;
        ensure!(status.success(), "`cargo static` failed");
        let binary = self.target.join("release/hcadiag");
        let libraries = self.parts.libraries_of(&binary)?;
        ensure!(libraries.is_empty(), "`cargo static` built a binary that loads {libraries:?}");
        Ok(binary)
    }

    /// A program of `examples/`, as the tests build it.
    pub(crate) fn example(&self, name: &str) -> Result<PathBuf> {
        let mut cargo = Command::new(env!("CARGO"));
        cargo.args(["build", "--quiet", "--workspace", "--example", name]);
        ensure!(cargo.current_dir(workspace()).status()?.success(), "cannot build {name}");
        Ok(self.target.join("debug/examples").join(name))
    }

    pub(crate) fn initramfs(&self) -> Result<&Initramfs> {
        once(&self.initramfs, || Initramfs::base(&self.parts, self.hcadiag()?))
    }

    /// Starts a file, whose path it returns, for all that the next guests are asked and answer.
    pub(crate) fn start_transcript(&self, name: &str) -> Result<PathBuf> {
        let folder = self.target.join("lab/transcripts");
        fs::create_dir_all(&folder)?;
        let path = folder.join(format!("{}.log", name.replace("::", ".")));
        self.transcript.replace(Some(File::create(&path)?));
        Ok(path)
    }

    pub(crate) fn boot(&self, machine: &Machine) -> Result<Guest> {
        let transcript = self.transcript.borrow();
        Guest::boot(self, machine, transcript.as_ref().context("no transcript")?.try_clone()?)
    }
}

/// The top of the source tree.
pub(crate) fn workspace() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..")
}

fn once<T>(cell: &OnceCell<T>, make: impl FnOnce() -> Result<T>) -> Result<&T> {
    match cell.get() {
        Some(made) => Ok(made),
        None => make().map(|made| cell.get_or_init(|| made)),
    }
}
