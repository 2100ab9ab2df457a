//! Files, standard input, and the bounds on what is kept.

use std::fs;
use std::io::Write;
use std::process::Stdio;

use super::{explain, headings};
use crate::support::{Run, command, hcadiag};

const REFUSAL: &str = "mlx4_core 0000:03:00.0: command 0x19 failed: fw status = 0x9\n";

fn piped(arguments: &str, log: &str) -> Run {
    let mut child =
        command(arguments).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    child.stdin.take().unwrap().write_all(log.as_bytes()).unwrap();
    child.wait_with_output().unwrap().into()
}

#[test]
fn several_files_keep_their_own_line_numbers() {
    let directory = tempfile::tempdir().unwrap();
    let file = directory.path().join("kern.log");
    fs::write(&file, format!("\n\n{REFUSAL}")).unwrap();
    let run = piped(&format!("explain - {} --json", file.display()), REFUSAL);
    let (json, name) = (run.json(), file.to_str().unwrap());
    let place = |index: usize| {
        (json["findings"][index]["file"].as_str(), json["findings"][index]["lines"][0].as_u64())
    };
    assert_eq!((run.status, place(0), place(1)), (1, (Some("-"), Some(1)), (Some(name), Some(3))));
    assert_eq!(json["devices"][0]["family"], "mlx4");
}

#[test]
fn unrecognised_lines_are_counted_and_shown_on_request() {
    let log = "mlx5_core 0000:01:00.0: a novel\x07 \x1b]0;remark\n";
    let (plain, verbose) = (piped("explain", log), piped("explain -v", log));
    assert!(
        plain.status == 0
            && plain.stdout.contains("1 of those not recognised")
            && !plain.stdout.contains("novel")
    );
    assert!(
        verbose.stdout.contains("a novel") && !verbose.stdout.contains(['\x07', '\x1b']),
        "{}",
        verbose.stdout
    );
}

#[test]
fn silence_is_not_called_health() {
    for log in ["", "usb 1-1: new device\n"] {
        assert!(explain(log).verdict.summary.starts_with("nothing to judge"));
    }
}

#[test]
fn what_is_no_text_is_refused_with_the_cure() {
    let directory = tempfile::tempdir().unwrap();
    fs::write(directory.path().join("log.gz"), b"\x1f\x8b\x08\0").unwrap();
    for (name, cure) in [("log.gz", "zcat"), ("absent", "No such file"), (".", "directory")] {
        let run = hcadiag(&format!("explain {}", directory.path().join(name).display()));
        assert!(run.status == 2 && run.stderr.contains(cure), "{}", run.stderr);
    }
}

#[test]
fn endless_lines_and_endless_problems_are_bounded_and_say_so() {
    let report = explain(format!("{} {REFUSAL}", "x".repeat(100_000)));
    assert_eq!(headings(&report), ["error cmd.failed 0000:03:00.0"]);
    assert!(report.verdict.caveats.iter().any(|caveat| caveat.contains("read in pieces")));

    let refusal =
        |opcode| format!("mlx4_core 0000:03:00.0: command {opcode:#x} failed: fw status = 0x9\n");
    let report = explain((0x100..0x400).map(refusal).collect::<String>());
    let last = report.findings.last().unwrap();
    assert_eq!((report.findings.len(), last.code.as_str()), (251, "log.truncated"));
    assert!(last.summary.contains("518"), "{}", last.summary);
}
