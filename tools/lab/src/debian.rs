//! Fetches the lab's parts from Debian into a folder, without root and without installing anything.

use std::fs::{self, File};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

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

/// Returns the tree of unpacked packages in `cache`, fetching it unless it is there.
pub(crate) fn root(cache: &Path, mirror: Option<&str>) -> Result<PathBuf> {
    fs::create_dir_all(cache).with_context(|| format!("cannot create {}", cache.display()))?;
    let cache = cache.canonicalize()?;
    let lock = File::create(cache.join("lock"))?;
    lock.lock()?;

    let root = cache.join("debian");
    let recipe = format!("{RELEASE} {QEMU} {MSTFLINT} {}\n", PROGRAMS.join(" "));
    if fs::read_to_string(root.join("recipe")).is_ok_and(|cached| cached == recipe) {
        return Ok(root);
    }

    eprintln!("Fetching QEMU, a kernel and guest programs from Debian into {}", root.display());
    let mirror = mirror.map_or_else(configured_mirror, |named| Ok(named.to_owned()))?;
    let scratch = tempfile::tempdir_in(&cache)?;
    let packages = Apt::configure(scratch.path(), &mirror)?.download()?;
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
    fn configure(folder: &'a Path, mirror: &str) -> Result<Self> {
        ensure!(Path::new(KEYRING).exists(), "{KEYRING} is absent; install debian-archive-keyring");
        fs::create_dir_all(folder.join("lists/partial"))?;
        fs::create_dir_all(folder.join("archives/partial"))?;
        fs::write(folder.join("status"), "")?;
        let source = |suite| format!("deb [signed-by={KEYRING}] {mirror} {suite} main\n");
        fs::write(folder.join("sources.list"), source(RELEASE) + &source(BACKPORTS))?;
        let here = folder.display();
        // The machine's own settings stay, for its proxy; its hooks would act on the machine.
        let settings = format!(
            r#"#clear APT::Update;
#clear APT::Architectures;
#clear APT::Default-Release;
APT::Architecture "amd64";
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
    fn download(&self) -> Result<Vec<PathBuf>> {
        let get = |arguments: &[&str]| output_of(self.command("apt-get").args(arguments));
        get(&["update", "--error-on=any"])?;
        get(&[&["install", "--download-only", "--yes", "-t", BACKPORTS, QEMU], PROGRAMS].concat())?;

        // The kernel's packages come without their dependencies: an initramfs builder, a compiler.
        let version = self.kernel_version()?;
        get(&[
            "download",
            MSTFLINT,
            &format!("linux-image-{version}-amd64"),
            &format!("linux-headers-{version}-amd64"),
            &format!("linux-headers-{version}-common"),
        ])?;

        let mut packages = Vec::new();
        for entry in fs::read_dir(self.folder.join("archives"))? {
            packages.push(entry?.path());
        }
        packages.retain(|path| path.extension().is_some_and(|extension| extension == "deb"));
        Ok(packages)
    }

    fn kernel_version(&self) -> Result<String> {
        let depends = text_of(self.command("apt-cache").args(["depends", "linux-image-amd64"]))?;
        let version = depends.lines().find_map(|line| {
            line.trim().strip_prefix("Depends: linux-image-")?.strip_suffix("-amd64")
        });
        Ok(version.context("linux-image-amd64 depends on no kernel")?.to_owned())
    }
}
