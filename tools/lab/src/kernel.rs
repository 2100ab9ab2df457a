//! The kernels that a guest can run, and where their files are.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

/// One of Debian's kernels. It decides the guest's architecture.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, clap::ValueEnum)]
pub(crate) enum Kernel {
    /// The release's, for x86-64.
    #[default]
    Stable,
    /// The newest of backports, for x86-64.
    Backports,
    /// The release's, for arm64 with 4 KiB pages.
    Arm64,
    /// The release's, for arm64 with 16 KiB pages.
    #[value(name = "arm64-16k")]
    Arm64With16kPages,
}

pub(crate) struct KernelFiles {
    /// As `uname -r` prints it.
    pub(crate) release: String,
    pub(crate) image: PathBuf,
    /// The top of its modules' tree.
    pub(crate) modules: PathBuf,
}

impl Kernel {
    pub(crate) fn is_arm64(self) -> bool {
        matches!(self, Self::Arm64 | Self::Arm64With16kPages)
    }

    /// The end of its release's name, and of its package's.
    fn flavour(self) -> &'static str {
        match self {
            Self::Stable | Self::Backports => "amd64",
            Self::Arm64 => "arm64",
            Self::Arm64With16kPages => "arm64-16k",
        }
    }

    /// Its files in a tree laid out as Debian's. Newer packages keep the image beside the modules.
    pub(crate) fn find_in(self, root: &Path) -> Result<KernelFiles> {
        let (releases, flavour) = (root.join("lib/modules"), self.flavour());
        let absent =
            || format!("{} holds no such kernel; it needs linux-image-{flavour}", root.display());
        let files = |release: String| {
            let folder = releases.join(&release);
            let images = [root.join(format!("boot/vmlinuz-{release}")), folder.join("vmlinuz")];
            let image = images.into_iter().find(|image| image.exists())?;
            Some(KernelFiles { release, image, modules: folder.join("kernel") })
        };
        fs::read_dir(&releases)
            .with_context(absent)?
            .filter_map(|entry| entry.ok()?.file_name().into_string().ok())
            .filter(|release| release.ends_with(flavour))
            .filter_map(files)
            .max_by(|one, other| one.release.cmp(&other.release))
            .with_context(absent)
    }
}
