//! Fetches the lab's parts from Debian into a folder, without root and without installing anything.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use regex::Regex;

use crate::process::{output_of, text_of};

const RELEASE: &str = "trixie";
/// `vfio-user-pci` came with QEMU 10.1, which the release has only as a backport.
const BACKPORTS: &str = "trixie-backports";
const QEMU: &str = "qemu-system-x86";
const PROGRAMS: &[&str] = &[
    "busybox-static",
    "pciutils",
    "ibverbs-providers",
    "ibverbs-utils",
    "libibverbs-dev",
    "libc6-dev",
    "libexpat1",
    "libstdc++6",
];
/// It comes without its dependencies: the programs that are used need only the libraries above.
const MSTFLINT: &str = "mstflint";
const KEYRING: &str = "/usr/share/keyrings/debian-archive-keyring.gpg";

/// Packages that are unpacked into one folder of the cache. A name may end in `:ARCHITECTURE` or
/// `/SUITE`, as for apt.
pub(crate) struct Packages {
    folder: &'static str,
    /// What they are, for the user who waits.
    description: &'static str,
    /// These come with their dependencies, and from backports where it has them.
    backported: &'static [&'static str],
    /// These come without their dependencies.
    alone: &'static [&'static str],
    /// These come with their dependencies.
    programs: &'static [&'static str],
    /// Each stands for the packages of one version of a kernel. Those come without the rest of their
    /// dependencies: an initramfs builder, a compiler.
    kernels: &'static [&'static str],
}

const NOTHING: Packages = Packages {
    folder: "",
    description: "",
    backported: &[],
    alone: &[],
    programs: &[],
    kernels: &[],
};

/// What every run of the lab needs. The others are fetched at their first use.
pub(crate) const BASE: Packages = Packages {
    folder: "debian",
    description: "QEMU, a kernel and guest programs",
    backported: &[QEMU],
    alone: &[MSTFLINT],
    programs: PROGRAMS,
    kernels: &["linux-image-amd64", "linux-headers-amd64"],
};

pub(crate) const NEWEST_KERNEL: Packages = Packages {
    folder: "backports-kernel",
    description: "the newest kernel of backports",
    kernels: &["linux-image-amd64/trixie-backports"],
    ..NOTHING
};

pub(crate) const ARM64_GUEST: Packages = Packages {
    folder: "arm64-guest",
    description: "QEMU, kernels and a shell for arm64 guests",
    backported: &["qemu-system-arm"],
    alone: &["busybox-static:arm64"],
    kernels: &["linux-image-arm64:arm64", "linux-image-arm64-16k:arm64"],
    ..NOTHING
};

/// The release's own Rust is older than this project needs.
pub(crate) const CROSS_COMPILER: Packages = Packages {
    folder: "arm64-compiler",
    description: "Rust, a linker and a C library for arm64",
    backported: &["libstd-rust-dev"],
    alone: &[
        "rustc/trixie-backports",
        "libstd-rust-dev:arm64/trixie-backports",
        "libc6-dev-arm64-cross",
        "libgcc-14-dev-arm64-cross",
    ],
    programs: &["binutils-aarch64-linux-gnu"],
    ..NOTHING
};

pub(crate) const IPXE: Packages =
    Packages { folder: "ipxe", description: "iPXE", alone: &["ipxe"], ..NOTHING };

/// Returns the tree of `wanted` in `cache`, fetching it unless it is there.
pub(crate) fn root(cache: &Path, mirror: Option<&str>, wanted: &Packages) -> Result<PathBuf> {
    fs::create_dir_all(cache).with_context(|| format!("cannot create {}", cache.display()))?;
    let cache = cache.canonicalize()?;
    let lock = File::create(cache.join("lock"))?;
    lock.lock()?;

    let root = cache.join(wanted.folder);
    let names = [wanted.backported, wanted.alone, wanted.programs].concat();
    let recipe = format!("{RELEASE} {}\n", names.join(" "));
    if fs::read_to_string(root.join("recipe")).is_ok_and(|cached| cached == recipe) {
        return Ok(root);
    }

    eprintln!("Fetching {} from Debian into {}", wanted.description, root.display());
    let mirror = mirror.map_or_else(configured_mirror, |named| Ok(named.to_owned()))?;
    let scratch = tempfile::tempdir_in(&cache)?;
    let has_arm64 = names.iter().chain(wanted.kernels).any(|name| name.contains(":arm64"));
    let packages = Apt::configure(scratch.path(), &mirror, has_arm64)?.download(wanted)?;
    let tree = scratch.path().join("tree");
    for package in packages {
        output_of(Command::new("dpkg-deb").arg("-x").arg(package).arg(&tree))?;
    }
    for merged in ["lib", "lib64"] {
        symlink(Path::new("usr").join(merged), tree.join(merged))?;
    }
    fs::write(tree.join("recipe"), recipe)?;
    if root.exists() {
        fs::remove_dir_all(&root)?;
    }
    fs::rename(tree, &root)?;
    Ok(root)
}

/// The Debian mirror that this machine's apt uses.
fn configured_mirror() -> Result<String> {
    const CURE: &str = "name a Debian mirror with --mirror, or installed parts with --root";
    let targets = |filter: &[&str]| {
        let format = ["indextargets", "--format", "$(REPO_URI)"];
        text_of(Command::new("apt-get").args(format).args(filter)).context(CURE)
    };
    let labelled = targets(&["Origin: Debian", "Label: Debian"])?;
    // Before the first `apt-get update` there are no labels, and only the address tells.
    let all = targets(&["--no-release-info"])?;
    let mirror = labelled.lines().chain(all.lines().filter(|uri| uri.ends_with("/debian/"))).next();
    Ok(mirror.with_context(|| format!("apt here knows no Debian mirror; {CURE}"))?.to_owned())
}

/// An apt with its own sources and state, which takes nothing to be installed.
struct Apt<'a> {
    folder: &'a Path,
}

impl<'a> Apt<'a> {
    fn configure(folder: &'a Path, mirror: &str, has_arm64: bool) -> Result<Self> {
        ensure!(Path::new(KEYRING).exists(), "{KEYRING} is absent; install debian-archive-keyring");
        fs::create_dir_all(folder.join("lists/partial"))?;
        fs::create_dir_all(folder.join("archives/partial"))?;
        fs::write(folder.join("status"), "")?;
        let source = |suite| format!("deb [signed-by={KEYRING}] {mirror} {suite} main\n");
        fs::write(folder.join("sources.list"), source(RELEASE) + &source(BACKPORTS))?;
        let here = folder.display();
        let architectures = if has_arm64 { "amd64,arm64" } else { "amd64" };
        // The machine's own settings stay, for its proxy; its hooks would act on the machine.
        let settings = format!(
            r#"#clear APT::Update;
#clear APT::Architectures;
#clear APT::Default-Release;
APT::Architecture "amd64";
APT::Architectures "{architectures}";
APT::Install-Recommends "false";
Acquire::Languages "none";
Acquire::Retries "3";
Acquire::IndexTargets::deb::DEP-11::DefaultEnabled "false";
Debug::NoLocking "true";
Dir::Cache "{here}";
Dir::Etc::sourcelist "{here}/sources.list";
Dir::Etc::sourceparts "-";
Dir::State::lists "{here}/lists";
Dir::State::status "{here}/status";
"#
        );
        fs::write(folder.join("apt.conf"), settings)?;
        Ok(Self { folder })
    }

    fn command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.arg("-c").arg(self.folder.join("apt.conf"));
        command.current_dir(self.folder.join("archives")).env("LC_ALL", "C");
        command
    }

    /// Downloads every package and returns the files.
    fn download(&self, wanted: &Packages) -> Result<Vec<PathBuf>> {
        let get = |arguments: &[&str]| output_of(self.command("apt-get").args(arguments));
        get(&["update", "--error-on=any"])?;
        let install = ["install", "--download-only", "--yes", "-t", BACKPORTS];
        get(&[&install, wanted.backported, wanted.programs].concat())?;

        let mut alone = BTreeSet::from_iter(wanted.alone.iter().map(|&name| name.to_owned()));
        for kernel in wanted.kernels {
            let packages = self.versioned_packages(kernel)?;
            ensure!(!packages.is_empty(), "{kernel} depends on no kernel");
            alone.extend(packages);
        }
        output_of(self.command("apt-get").arg("download").args(alone))?;

        let mut packages = Vec::new();
        for entry in fs::read_dir(self.folder.join("archives"))? {
            packages.push(entry?.path());
        }
        packages.retain(|path| path.extension().is_some_and(|extension| extension == "deb"));
        Ok(packages)
    }

    /// The packages with a kernel's version in their name that `package` needs, directly or not.
    fn versioned_packages(&self, package: &str) -> Result<BTreeSet<String>> {
        let versioned =
            Regex::new(r"(?:^Depends:|,) (linux-(?:image|binary|modules|headers)-\d[^ ,]*)")?;
        let qualifier = package.find([':', '/']).map_or("", |start| &package[start..]);
        let (mut found, mut unread) = (BTreeSet::new(), vec![package.to_owned()]);
        while let Some(next) = unread.pop() {
            let show = ["show", "--no-all-versions", &next];
            let record = text_of(self.command("apt-cache").args(show))?;
            let depends = record.lines().find(|line| line.starts_with("Depends:"));
            let needed = versioned.captures_iter(depends.unwrap_or_default());
            let needed = needed.map(|name| format!("{}{qualifier}", &name[1]));
            unread.extend(needed.filter(|name| found.insert(name.clone())));
        }
        Ok(found)
    }
}
