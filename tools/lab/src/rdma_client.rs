//! Builds `guest/rdma-client.c`, a client of rdma-core's VFIO provider.

use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;

use crate::lab::{Lab, workspace};
use crate::process::output_of;

/// Compiles the client against Debian's libraries, for [`crate::guest::Machine::programs`].
pub(crate) fn build(lab: &Lab) -> Result<PathBuf> {
    let parts = lab.parts();
    parts.file("usr/include/infiniband/mlx5dv.h", "libibverbs-dev")?;
    let program = lab.scratch().join("rdma-client");
    let mut cc = Command::new("cc");
    cc.args(["-O2", "-Wall", "-Werror", "--sysroot"]).arg(&parts.root);
    // Else the compiler finds this machine's C library first, which may be older.
    cc.arg("-B").arg(parts.libraries()).arg("-L").arg(parts.libraries());
    cc.arg(workspace().join("tools/lab/guest/rdma-client.c")).arg("-o").arg(&program);
    output_of(cc.args(["-lmlx5", "-libverbs"]))?;
    Ok(program)
}
