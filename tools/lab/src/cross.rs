//! Builds a static hcadiag for arm64 with Debian's compiler.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, ensure};

use crate::lab::workspace;

const TARGET: &str = "aarch64-unknown-linux-gnu";

/// `compiler` is the tree of [`crate::debian::CROSS_COMPILER`]. Returns the binary.
pub(crate) fn build_arm64(compiler: &Path, target_dir: &Path) -> Result<PathBuf> {
    let scripts = workspace().join("tools/lab/cross");
    let mut cargo = Command::new(env!("CARGO"));
    cargo.current_dir(workspace()).env("CROSS_ROOT", compiler).env("RUSTC", scripts.join("rustc"));
    cargo.args(["rustc", "--locked", "--release", "--package", "hcadiag", "--bin", "hcadiag"]);
    cargo.args(["--target", TARGET, "--target-dir"]).arg(target_dir);
    cargo.args(["--", "-C", "target-feature=+crt-static", "-C", "linker-flavor=ld", "-C"]);
    cargo.arg(format!("linker={}", scripts.join("ld").display()));
    // The linker warns of name lookups in the static C library, which hcadiag never makes.
    cargo.args(["-A", "linker_messages"]);
    ensure!(cargo.status()?.success(), "the build for arm64 failed");
    Ok(target_dir.join(TARGET).join("release/hcadiag"))
}
