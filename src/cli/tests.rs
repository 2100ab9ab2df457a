//! The command lines that the help, the manual and the findings show are ones that the parser takes.

use std::path::{Path, PathBuf};

use clap::{CommandFactory, Parser};
use regex::Regex;

use super::Cli;

fn subcommands(command: &clap::Command) -> Vec<clap::Command> {
    command.get_subcommands().flat_map(subcommands).chain([command.clone()]).collect()
}

/// The lines that start with the program, as far as a comment, a pipe or a redirection.
fn command_lines(text: &str) -> Vec<&str> {
    let lines =
        text.lines().map(|line| line.trim().trim_start_matches("$ ").trim_start_matches("sudo "));
    let piped = lines.map(|line| {
        line.split_once("| hcadiag ")
            .filter(|_| !line.contains('`'))
            .map_or(line, |(before, _)| &line[before.len() + 2..])
    });
    let commands = piped.filter(|line| line.starts_with("hcadiag "));
    commands
        .map(|line| {
            ["  ", " #", " >", " 2>", " |"]
                .iter()
                .fold(line, |line, end| line.split(end).next().unwrap())
        })
        .collect()
}

fn assert_parses(line: &str) {
    if let Err(error) = Cli::try_parse_from(line.split_whitespace()) {
        panic!("{line}\n{error}");
    }
}

#[test]
fn each_help_has_examples_that_parse() {
    Cli::command().debug_assert();
    for command in subcommands(&Cli::command()) {
        let help = command.get_after_help().map(ToString::to_string).unwrap_or_default();
        let examples = command_lines(&help);
        assert!(!examples.is_empty(), "{} has no example", command.get_name());
        examples.into_iter().for_each(assert_parses);
    }
}

#[test]
fn each_command_line_of_the_manual_parses() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let docs = std::fs::read_dir(root.join("docs")).unwrap().map(|entry| entry.unwrap().path());
    let mut checked = 0;
    for path in docs
        .chain([root.join("README.md")])
        .filter(|path| path.extension().is_some_and(|ending| ending == "md"))
    {
        let page = std::fs::read_to_string(path).unwrap();
        let fenced = page.split("```").skip(1).step_by(2);
        let indented = page.lines().filter(|line| line.starts_with("    ") && !line.contains('─'));
        checked += fenced.chain(indented).flat_map(command_lines).map(assert_parses).count();
    }
    assert!(checked > 20);
}

fn sources(folder: &Path) -> Vec<PathBuf> {
    let paths = std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    paths.flat_map(|path| if path.is_dir() { sources(&path) } else { vec![path] }).collect()
}

/// It reads the rules' text, so as to reach those that only a real card or host sets off.
#[test]
fn each_command_that_a_rule_advises_parses_and_has_no_blank_to_fill() {
    let rules = Path::new(env!("CARGO_MANIFEST_DIR")).join("src/diagnosis");
    let command = Regex::new("(?:`|\\| )(hcadiag [^`]*)`").unwrap();
    let device = Regex::new(r"\{(?:device|0)?\}").unwrap();
    let mut checked = 0;
    for path in sources(&rules) {
        // The host's rules judge only PCI functions.
        let is_of_host = path.starts_with(rules.join("host"));
        let argument = if is_of_host { "0000:01:00.0" } else { "model:cx4lx" };
        for found in command.captures_iter(&std::fs::read_to_string(&path).unwrap()) {
            let line = device.replace_all(&found[1], argument);
            let line = line.replace("{address}", "0000:01:00.0").replace("{kind}", " --kind cache");
            let line = line.replace("{memory}", "1073741824").replace("{options}", " --timeout 2s");
            assert!(!line.contains(|c: char| c.is_uppercase() || c == '{'), "{line}");
            assert_parses(&line);
            checked += 1;
        }
    }
    assert!(checked > 50);
}
