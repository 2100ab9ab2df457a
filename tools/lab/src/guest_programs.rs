//! Builds the C programs of `guest/` against Debian's libraries, for `Machine::programs`.

use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;

use crate::lab::{Lab, workspace};
use crate::process::output_of;

/// A client of rdma-core's VFIO provider.
pub(crate) fn rdma_client(lab: &Lab) -> Result<PathBuf> {
    lab.parts().file("usr/include/infiniband/mlx5dv.h", "libibverbs-dev")?;
    build(lab, "rdma-client", &["-lmlx5", "-libverbs"])
}

/// An application that keeps memory regions. It needs `Machine::verbs`.
pub(crate) fn hold_regions(lab: &Lab) -> Result<PathBuf> {
    build(lab, "hold-regions", &["-libverbs"])
}

/// A loop of NOPs with no driver around it.
pub(crate) fn bare_nop(lab: &Lab) -> Result<PathBuf> {
    build(lab, "bare-nop", &[])
}

fn build(lab: &Lab, name: &str, libraries: &[&str]) -> Result<PathBuf> {
    let (parts, program) = (lab.parts(), lab.scratch().join(name));
    let mut cc = Command::new("cc");
    cc.args(["-O2", "-Wall", "-Werror", "--sysroot"]).arg(&parts.root);
    // Else the compiler finds this machine's C library first, which may be older.
    cc.arg("-B").arg(parts.libraries()).arg("-L").arg(parts.libraries());
    cc.arg(workspace().join(format!("tools/lab/guest/{name}.c"))).arg("-o").arg(&program);
    output_of(cc.args(libraries))?;
    Ok(program)
}
