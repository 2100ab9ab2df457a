//! The command lines that the help and the manual show are ones that the parser takes.

use clap::{CommandFactory, Parser};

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
    let root = std::path::Path::new(env!("CARGO_MANIFEST_DIR"));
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
