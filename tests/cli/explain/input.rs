//! Files, standard input, and the bounds on what is kept.

use std::fs;
use std::io::Write;
use std::process::Stdio;

use flate2::write::GzEncoder;
use serde_json::json;

use super::{explain, headings};
use crate::support::{Run, command, hcadiag};

const REFUSAL: &str = "mlx4_core 0000:03:00.0: command 0x19 failed: fw status = 0x9\n";

fn piped(arguments: &str, log: &str) -> Run {
    let mut child =
        command(arguments).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    child.stdin.take().unwrap().write_all(log.as_bytes()).unwrap();
    child.wait_with_output().unwrap().into()
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut packer = GzEncoder::new(Vec::new(), flate2::Compression::fast());
    packer.write_all(bytes).unwrap();
    packer.finish().unwrap()
}

#[test]
fn rotated_logs_are_read_through_gzip() {
    let directory = tempfile::tempdir().unwrap();
    let [plain, packed] = ["kern.log", "kern.log.2.gz"].map(|name| directory.path().join(name));
    fs::write(&plain, "usb 1-1: new device\n").unwrap();
    fs::write(&packed, [gzip(b"usb 1-1: gone\n"), gzip(REFUSAL.as_bytes())].concat()).unwrap();
    let run = hcadiag(&format!("explain {} {} --json", plain.display(), packed.display()));
    let finding = &run.json()["findings"][0];
    assert_eq!((run.status, &finding["file"], &finding["lines"]), (1, &json!(packed), &json!([2])));
}

#[test]
fn binary_data_inside_a_log_is_named() {
    let report =
        explain([b"one line\nand half of ", &*gzip(REFUSAL.repeat(9).as_bytes())].concat());
    assert_eq!(headings(&report), ["warning log.binary-data -"]);
    assert!(report.findings[0].summary.contains("gzip") && report.findings[0].lines == [2]);
    let report =
        explain([REFUSAL.as_bytes(), b"\x7fELF\x02\x01\x01\0\0\x03\0\x01\x10\x1c\n"].concat());
    assert_eq!(headings(&report), ["error cmd.failed 0000:03:00.0", "warning log.binary-data -"]);
    // What a crash leaves in syslog.
    assert_eq!(
        headings(&explain("\0".repeat(300) + "\n" + REFUSAL)),
        ["error cmd.failed 0000:03:00.0"]
    );
}

#[test]
fn the_journals_json_gives_bytes_hosts_and_levels() {
    let coloured = format!("\x1b[31m{}\x1b[0m", REFUSAL.trim()).into_bytes();
    let entry = |host, priority, message| json!({"__REALTIME_TIMESTAMP": "1700000000000000", "_HOSTNAME": host, "PRIORITY": priority, "MESSAGE": message});
    let novel = json!("mlx4_core 0000:03:00.0: a novel remark");
    let lines =
        [entry("a", "3", json!(coloured)), entry("b", "3", novel.clone()), entry("c", "6", novel)];
    assert_eq!(
        headings(&explain(lines.map(|line| format!("{line}\n")).concat())),
        ["error cmd.failed 0000:03:00.0 on a", "warning log.unrecognised 0000:03:00.0 on b"]
    );
    let bytes = Vec::from_iter(coloured.iter().map(u8::to_string));
    for between in [", ", ",\n\t\t"] {
        let pretty = format!(
            "{{\n\t\"MESSAGE\" : [ {}\n\t],\n\t\"PRIORITY\" : \"3\"\n}}",
            bytes.join(between)
        );
        assert_eq!(headings(&explain(pretty)), ["error cmd.failed 0000:03:00.0"]);
    }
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
    let files: [(&str, &[u8]); 5] = [
        ("cut.gz", b"\x1f\x8b\x08\0"),
        ("log.xz", b"\xfd7zXZ\0\0"),
        ("log.bz2", b"BZh51AY&SY"),
        ("log.lz4", b"\x04\x22\x4d\x18\x64"),
        ("log.zst.gz", &gzip(b"\x28\xb5\x2f\xfd\x04")),
    ];
    files.iter().for_each(|(name, bytes)| fs::write(directory.path().join(name), bytes).unwrap());
    let cures =
        files.map(|file| file.0).into_iter().zip(["zcat", "xzcat", "bzcat", "lz4cat", "zstdcat"]);
    for (name, cure) in cures.chain([("absent", "No such file"), (".", "directory")]) {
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
