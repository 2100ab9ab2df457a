//! What `hcadiag … --json` printed.

use std::fmt;
use std::path::Path;
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::guest::{Guest, Output};

/// One JSON document, with the run that gave it. It displays whole, for failure messages.
pub(crate) struct Report {
    pub(crate) json: Value,
    output: Output,
}

impl Report {
    pub(crate) fn of(output: Output) -> Result<Self> {
        Ok(Self { json: output.json()?, output })
    }

    /// Runs `hcadiag ARGUMENTS --json` in `guest`.
    pub(crate) fn in_guest(guest: &mut Guest, arguments: &str) -> Result<Self> {
        Self::of(guest.run(&format!("hcadiag {arguments} --json"))?)
    }

    /// Runs `hcadiag ARGUMENTS --json` on this machine, where the device must be a model.
    pub(crate) fn in_process(hcadiag: &Path, arguments: &str) -> Result<Self> {
        let arguments: Vec<_> = arguments.split_whitespace().collect();
        Self::wait_for(Self::start(hcadiag, &arguments)?, &arguments)
    }

    /// The first half of [`Report::in_process`], for those who watch the process.
    pub(crate) fn start(hcadiag: &Path, arguments: &[&str]) -> Result<Child> {
        let mut command = Command::new(hcadiag);
        command.args(arguments).arg("--json").stdout(Stdio::piped()).stderr(Stdio::piped());
        Ok(command.spawn()?)
    }

    /// The second half.
    pub(crate) fn wait_for(child: Child, arguments: &[&str]) -> Result<Self> {
        let output = child.wait_with_output()?;
        Self::of(Output {
            script: format!("hcadiag {} --json", arguments.join(" ")),
            status: output.status.code().with_context(|| format!("hcadiag: {}", output.status))?,
            stdout: String::from_utf8_lossy(&output.stdout).into_owned(),
            stderr: String::from_utf8_lossy(&output.stderr).into_owned(),
        })
    }

    /// Fails unless the exit status is `status`.
    pub(crate) fn exits(self, status: i32) -> Result<Self> {
        Ok(Self { output: self.output.exits(status)?, ..self })
    }

    /// Fails unless the run passed with no error or warning.
    pub(crate) fn clean(self) -> Result<Self> {
        ensure!(self.problems().is_empty(), "expected no error or warning:\n{self}");
        self.exits(0)
    }

    /// Fails unless the run failed with `code` as its first finding.
    pub(crate) fn blames(self, code: &str) -> Result<Self> {
        ensure!(self.json["findings"][0]["code"] == code, "expected {code} first:\n{self}");
        self.exits(1)
    }

    /// The codes of the errors and warnings, in order.
    pub(crate) fn problems(&self) -> Vec<&str> {
        let problems = self.list("/findings").iter().filter(|found| found["severity"] != "note");
        problems.filter_map(|finding| finding["code"].as_str()).collect()
    }

    /// The array at a JSON pointer; empty where it is absent.
    pub(crate) fn list(&self, pointer: &str) -> &[Value] {
        self.json.pointer(pointer).and_then(Value::as_array).map_or(&[], Vec::as_slice)
    }

    /// The number at a JSON pointer.
    pub(crate) fn number(&self, pointer: &str) -> Result<f64> {
        let number = self.json.pointer(pointer).and_then(Value::as_f64);
        number.with_context(|| format!("expected a number at {pointer}:\n{self}"))
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.output.fmt(f)
    }
}
