//! The transcripts of the README and the manual are true.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use regex::Regex;

use crate::support::in_parallel;

const ROOT: &str = env!("CARGO_MANIFEST_DIR");
const SKIP: &str = "…";

fn pages() -> Vec<(PathBuf, String)> {
    let docs =
        fs::read_dir(Path::new(ROOT).join("docs")).unwrap().map(|entry| entry.unwrap().path());
    let paths = docs.filter(|path| path.extension().is_some_and(|ending| ending == "md"));
    paths
        .chain([Path::new(ROOT).join("README.md")])
        .map(|path| (path.clone(), fs::read_to_string(path).unwrap()))
        .collect()
}

/// Each command of a page's `console` blocks, with the output that is shown for it.
fn transcripts(page: &str) -> Vec<(&str, &str)> {
    let blocks = page.split("```console").skip(1).map(|rest| rest.split_once("```").unwrap().0);
    let commands: Vec<_> = blocks
        .flat_map(|block| block.split("\n$ ").skip(1))
        .map(|run| run.split_once('\n').unwrap_or((run, "")))
        .collect();
    let prompts = page.lines().filter(|line| line.trim_start().starts_with("$ ")).count();
    assert_eq!(
        commands.len(),
        prompts,
        "a command with a prompt stands outside a console block:\n{page}"
    );
    commands
}

/// The lines without what differs from run to run: times, rates, the host's memory, and padding.
fn steady(text: &str) -> Vec<String> {
    let varying = Regex::new(
        r"\b[\d.]+ (µs|ms|s)\b|^ *\d+\.\d{6}\b|up to [\d.]+ [KMGT]iB|\d+ (\w+ )?a second",
    )
    .unwrap();
    let lines = text.lines().map(|line| {
        varying.replace_all(line, "~").split_whitespace().collect::<Vec<_>>().join(" ")
    });
    lines.filter(|line| !line.is_empty()).collect()
}

fn agrees(shown: &[String], printed: &[String]) -> bool {
    match shown.split_first() {
        None => printed.is_empty(),
        Some((first, rest)) if first == SKIP => {
            (0..=printed.len()).any(|skipped| agrees(rest, &printed[skipped..]))
        }
        Some((first, rest)) => printed.first() == Some(first) && agrees(rest, &printed[1..]),
    }
}

#[test]
fn every_transcript_is_what_the_binary_prints() {
    let binary = Path::new(env!("CARGO_BIN_EXE_hcadiag")).parent().unwrap();
    let search_path = format!("{}:{}", binary.display(), std::env::var("PATH").unwrap());
    let real_device = Regex::new(r"hcadiag .*\b[0-9a-f]{2}:[0-9a-f]{2}\.[0-7]\b").unwrap();
    let counts = in_parallel(&pages(), |(path, page)| {
        let folder = tempfile::tempdir().unwrap();
        for linked in ["examples", "tests"] {
            std::os::unix::fs::symlink(Path::new(ROOT).join(linked), folder.path().join(linked))
                .unwrap();
        }
        for (line, shown) in transcripts(page) {
            assert!(!real_device.is_match(line), "{line}");
            let output = Command::new("sh")
                .args(["-c", &format!("exec 2>&1; {line}")])
                .env("PATH", &search_path)
                .current_dir(&folder)
                .output()
                .unwrap();
            let printed = String::from_utf8(output.stdout).unwrap();
            assert!(
                agrees(&steady(shown), &steady(&printed)),
                "{}: `{line}` prints\n{printed}",
                path.display()
            );
        }
        transcripts(page).len()
    });
    assert!(counts.iter().sum::<usize>() > 10);
}

#[test]
fn a_transcript_that_is_out_of_date_does_not_agree() {
    let printed = steady("ok  open  3 µs\nok  irq  5 of 5\nVerdict: passed");
    assert!(agrees(&steady("ok open 1.2 ms\n…\nVerdict: passed"), &printed));
    assert!(!agrees(&steady("…\nok irq 4 of 5\n…"), &printed));
    assert!(!agrees(&steady("ok open 1.2 ms"), &printed));
}

#[test]
fn every_link_leads_to_a_file_and_every_page_is_listed() {
    let link = Regex::new(r"\]\(([^)#:]+)(#[^)]*)?\)").unwrap();
    let readme = fs::read_to_string(Path::new(ROOT).join("README.md")).unwrap();
    for (path, page) in pages() {
        for found in link.captures_iter(&page) {
            assert!(
                path.with_file_name(&found[1]).exists(),
                "{} links to {}",
                path.display(),
                &found[1]
            );
        }
        let name = path.file_name().unwrap().to_str().unwrap();
        assert!(
            name == "README.md" || readme.contains(&format!("(docs/{name})")),
            "the README does not list {name}"
        );
    }
}
