//! What every test needs: the parts, the binary under test, and guests made of them.

use std::cell::{OnceCell, RefCell};
use std::collections::BTreeMap;
use std::env;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;

use crate::cross;
use crate::debian::{self, Packages};
use crate::guest::{Guest, Initramfs, Machine};
use crate::kernel::{Kernel, KernelFiles};
use crate::parts::Parts;

/// Where the parts come from.
#[derive(clap::Args)]
#[command(next_help_heading = "Parts")]
pub(crate) struct Sources {
    /// The hcadiag binary to run [default: build one with `cargo static`]
    #[arg(long, global = true, value_name = "FILE")]
    hcadiag: Option<PathBuf>,
    /// The static binary to run in arm64 guests [default: build one with `cargo lab build-arm64`]
    #[arg(long, global = true, value_name = "FILE")]
    hcadiag_arm64: Option<PathBuf>,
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
    sources: Sources,
    parts: Parts,
    target: PathBuf,
    scratch: TempDir,
    hcadiag: OnceCell<PathBuf>,
    initramfs: RefCell<BTreeMap<Kernel, Initramfs>>,
    transcript: RefCell<Option<File>>,
}

impl Sources {
    fn fetch(&self, packages: &Packages) -> Result<PathBuf> {
        ensure!(self.root.is_none(), "this needs packages that --root cannot stand in for");
        let named = self.cache.clone().or(env::var_os("HCADIAG_LAB_CACHE").map(PathBuf::from));
        debian::root(&named.unwrap_or(target()?.join("lab")), self.mirror.as_deref(), packages)
    }

    /// Builds a static hcadiag for arm64, and returns its path.
    pub(crate) fn build_arm64(&self) -> Result<PathBuf> {
        let target_dir = target()?.join("arm64");
        cross::build_arm64(&self.fetch(&debian::CROSS_COMPILER)?, &target_dir)
    }
}

impl Lab {
    pub(crate) fn prepare(sources: Sources) -> Result<Self> {
        let target = target()?;
        let root = match &sources.root {
            Some(root) => std::path::absolute(root)?,
            None => sources.fetch(&debian::BASE)?,
        };
        fs::create_dir_all(target.join("lab"))?;
        Ok(Self {
            parts: Parts::new(root, sources.qemu.clone()),
            scratch: tempfile::tempdir_in(target.join("lab"))?,
            sources,
            target,
            hcadiag: OnceCell::new(),
            initramfs: RefCell::default(),
            transcript: RefCell::new(None),
        })
    }

    /// Parts beyond those that every run needs.
    pub(crate) fn fetch(&self, packages: &Packages) -> Result<Parts> {
        Ok(Parts::new(self.sources.fetch(packages)?, None))
    }

    pub(crate) fn kernel(&self, kernel: Kernel) -> Result<KernelFiles> {
        kernel.find_in(&match kernel {
            Kernel::Stable => self.parts.root.clone(),
            Kernel::Backports => self.sources.fetch(&debian::NEWEST_KERNEL)?,
            Kernel::Arm64 | Kernel::Arm64With16kPages => {
                self.sources.fetch(&debian::ARM64_GUEST)?
            }
        })
    }

    /// The QEMU that runs `kernel`.
    pub(crate) fn qemu(&self, kernel: Kernel) -> Result<Command> {
        match kernel.is_arm64() {
            true => self.fetch(&debian::ARM64_GUEST)?.qemu_arm64(),
            false => self.parts.qemu_x86(),
        }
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
            let original = self.sources.hcadiag.clone().map_or_else(|| self.build_hcadiag(), Ok)?;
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

    /// What every guest with this kernel has.
    pub(crate) fn initramfs(&self, kernel: Kernel) -> Result<Initramfs> {
        if let Some(made) = self.initramfs.borrow().get(&kernel) {
            return Ok(made.clone());
        }
        let mut archive = if kernel.is_arm64() {
            let named = self.sources.hcadiag_arm64.clone();
            let hcadiag = named.map_or_else(|| self.sources.build_arm64(), Ok)?;
            Initramfs::arm64(&self.fetch(&debian::ARM64_GUEST)?, &hcadiag)?
        } else {
            Initramfs::x86(&self.parts, self.hcadiag()?)?
        };
        archive.modules(&self.parts, kernel, &self.kernel(kernel)?)?;
        self.initramfs.borrow_mut().insert(kernel, archive.clone());
        Ok(archive)
    }

    /// Starts a file, whose path it returns, for all that the next guests are asked and answer.
    pub(crate) fn start_transcript(&self, name: &str) -> Result<PathBuf> {
        let folder = self.target.join("lab/transcripts");
        fs::create_dir_all(&folder)?;
        let path = folder.join(format!("{}.log", name.replace("::", ".")));
        self.transcript.replace(Some(File::create(&path)?));
        Ok(path)
    }

    pub(crate) fn transcript(&self) -> Result<File> {
        Ok(self.transcript.borrow().as_ref().context("no transcript")?.try_clone()?)
    }

    pub(crate) fn boot(&self, machine: &Machine) -> Result<Guest> {
        Guest::boot(self, machine, self.transcript()?)
    }
}

/// Cargo's target folder, in which this program lies.
fn target() -> Result<PathBuf> {
    ensure!(env::consts::ARCH == "x86_64", "the lab runs only on x86-64");
    let program = env::current_exe()?;
    Ok(program.ancestors().nth(2).context("run the lab as `cargo lab`")?.to_owned())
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
