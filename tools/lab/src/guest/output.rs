//! What a script gave.

use std::fmt;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

/// A script's exit status and output. It displays whole, for failure messages.
pub(crate) struct Output {
    pub(crate) script: String,
    pub(crate) status: i32,
    pub(crate) stdout: String,
    pub(crate) stderr: String,
}

impl Output {
    /// Fails unless the exit status is `status`.
    pub(crate) fn exits(self, status: i32) -> Result<Self> {
        ensure!(self.status == status, "expected exit status {status}:\n{self}");
        Ok(self)
    }

    /// Standard output as one JSON document.
    pub(crate) fn json(&self) -> Result<Value> {
        serde_json::from_str(&self.stdout).with_context(|| format!("expected JSON:\n{self}"))
    }
}

impl fmt::Display for Output {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "$ {}\n{}{}[exit {}]", self.script, self.stdout, self.stderr, self.status)
    }
}
