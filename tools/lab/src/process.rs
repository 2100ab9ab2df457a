//! Programs that the lab starts on this machine.

use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rustix::process::{Signal, set_parent_process_death_signal};

/// Runs `command` to its end and returns its standard output; a failure carries its standard error.
pub(crate) fn output_of(command: &mut Command) -> Result<Vec<u8>> {
    let output = command.output().with_context(|| cannot_start(command))?;
    let stderr = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "{command:?} failed ({}):\n{stderr}", output.status);
    Ok(output.stdout)
}

/// As [`output_of`], for text.
pub(crate) fn text_of(command: &mut Command) -> Result<String> {
    Ok(String::from_utf8_lossy(&output_of(command)?).into_owned())
}

fn cannot_start(command: &Command) -> String {
    format!("cannot start {}; is it installed?", command.get_program().display())
}

/// Polls `probe` until it yields a value or `limit` has passed.
pub(crate) fn wait_for<T>(
    limit: Duration,
    mut probe: impl FnMut() -> Result<Option<T>>,
) -> Result<Option<T>> {
    let start = Instant::now();
    loop {
        let found = probe()?;
        if found.is_some() || start.elapsed() > limit {
            return Ok(found);
        }
        std::thread::sleep(Duration::from_millis(20));
    }
}

/// A background process that outlives neither this value nor the lab.
pub(crate) struct Background(Child);

impl Background {
    #[allow(unsafe_code)]
    pub(crate) fn start(command: &mut Command) -> Result<Self> {
        // SAFETY: the hook makes one system call and allocates nothing, as is required after fork.
        unsafe { command.pre_exec(|| Ok(set_parent_process_death_signal(Some(Signal::KILL))?)) };
        let child = command.stdin(Stdio::null()).spawn();
        Ok(Self(child.with_context(|| cannot_start(command))?))
    }

    /// Its exit status, if it has ended.
    pub(crate) fn status(&mut self) -> Result<Option<ExitStatus>> {
        Ok(self.0.try_wait()?)
    }

    /// Its exit status, if it ends within `limit`.
    pub(crate) fn wait(&mut self, limit: Duration) -> Result<Option<ExitStatus>> {
        wait_for(limit, || self.status())
    }

    pub(crate) fn kill(&mut self) {
        // Both fail only if the process has already gone.
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        self.kill();
    }
}
