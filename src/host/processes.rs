//! Which processes hold device nodes open.

use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use super::{Host, sysfs};
use crate::observation::Use;

/// The kernel gives its first PID namespace this fixed number (`PROC_PID_INIT_INO`).
const FIRST_PID_NAMESPACE: &str = "pid:[4026531836]";

/// One walk through `/proc`, which serves a host with hundreds of functions.
pub(super) struct OpenNodes {
    by_process: Vec<(u32, Vec<PathBuf>)>,
    is_complete: bool,
}

impl Host {
    /// The processes that have one of these nodes open, and a doubt if some cannot be seen.
    pub(super) fn holders(&self, nodes: &[String]) -> Vec<Use> {
        if nodes.is_empty() {
            return Vec::new();
        }
        let mut seen = self.open_nodes.borrow_mut();
        let seen = seen.get_or_insert_with(|| self.walk_processes());
        let holder = |(pid, open): &(u32, Vec<PathBuf>)| {
            let node = nodes.iter().find(|node| open.iter().any(|file| file == Path::new(node)))?;
            let name = sysfs::text(&self.path(&format!("proc/{pid}/comm"))).unwrap_or_default();
            Some(Use::Process { pid: *pid, name, node: node.clone() })
        };
        let doubt = (!seen.is_complete)
            .then(|| Use::Unknown("only root on the host sees every process".to_owned()));
        seen.by_process.iter().filter_map(holder).chain(doubt).collect()
    }

    /// A guard must not rely on an earlier look.
    pub(super) fn forget_processes(&self) {
        self.open_nodes.take();
    }

    fn walk_processes(&self) -> OpenNodes {
        let namespace = sysfs::link_name(&self.path("proc/self/ns/pid"));
        let is_complete = namespace.as_deref() == Some(FIRST_PID_NAMESPACE);
        let mut seen = OpenNodes { by_process: Vec::new(), is_complete };
        for pid in sysfs::names(&self.path("proc")).iter().filter_map(|name| name.parse().ok()) {
            match nodes_in(&self.path(&format!("proc/{pid}/fd"))) {
                Ok(nodes) => seen.by_process.push((pid, nodes)),
                // Any other failure means that the process has ended.
                Err(error) => seen.is_complete &= error.kind() != ErrorKind::PermissionDenied,
            }
        }
        seen
    }
}

fn nodes_in(descriptors: &Path) -> io::Result<Vec<PathBuf>> {
    let mut nodes = Vec::new();
    for descriptor in fs::read_dir(descriptors)? {
        match fs::read_link(descriptor?.path()) {
            Ok(file) if file.starts_with("/dev") => nodes.push(file),
            Err(error) if error.kind() != ErrorKind::NotFound => return Err(error),
            _ => {}
        }
    }
    Ok(nodes)
}
