//! `shell`, in its three forms.

mod capabilities;
mod jsonl;
mod scripts;
mod terminal;

use std::io::Write;
use std::process::Stdio;

use crate::support::{Run, command};

/// `hcadiag ARGUMENTS`, with this on its standard input.
fn fed(arguments: &str, input: impl AsRef<[u8]>) -> Run {
    let mut command = command(arguments);
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.spawn().unwrap();
    let (mut pipe, input) = (child.stdin.take().unwrap(), input.as_ref().to_vec());
    // It may rightly stop reading.
    let feeder = std::thread::spawn(move || pipe.write_all(&input).is_ok());
    let run = child.wait_with_output().unwrap().into();
    feeder.join().unwrap();
    run
}

/// The detail of the last step of this name.
fn step_detail(report: &serde_json::Value, name: &str) -> String {
    let step = report["steps"].as_array().unwrap().iter().rfind(|step| step["name"] == name);
    step.unwrap_or_else(|| panic!("no step {name}: {report}"))["detail"].as_str().unwrap().into()
}
