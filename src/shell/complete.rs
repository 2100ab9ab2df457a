//! What may follow in a line that is being typed.

use hw_defs::adapters::Family;
use hw_defs::mlx5::{Register, cmd_hca_cap};

use super::help::{self, STATEMENTS};
use super::syntax;
use crate::message::{Draft, Form, Value, command_names};
use crate::observation::Command;

/// The names that a session knows.
#[derive(Clone, Debug)]
pub(crate) struct Vocabulary {
    pub(super) family: Family,
    pub(super) steps: &'static [&'static str],
    /// Each as `$name.field`.
    pub(super) variables: Vec<String>,
}

impl Vocabulary {
    /// Where the last word of `typed` starts, and what may take its place.
    pub(crate) fn complete(&self, typed: &str) -> (usize, Vec<String>) {
        let word = typed.rsplit(|c: char| c.is_whitespace() || c == '=').next().unwrap_or_default();
        let (start, word) = (typed.len() - word.len(), word.to_ascii_lowercase());
        let mut found = match word.starts_with('$') {
            true => self.variables.clone(),
            false => self.words_after(&typed[..start]),
        };
        found.retain(|candidate| candidate.to_ascii_lowercase().starts_with(&word));
        found.sort();
        found.dedup();
        (start, found)
    }

    fn words_after(&self, before: &str) -> Vec<String> {
        let owned = |names: &[&str]| Vec::from_iter(names.iter().map(|name| format!("{name} ")));
        let commands = || owned(&command_names(self.family));
        // With a word in the place of the one being typed, the line parses.
        let line = format!("{before}?");
        let Ok(Some(statement)) = syntax::parse(&line) else { return Vec::new() };
        let is_first = statement.words == ["?"] && statement.pairs.is_empty();
        match statement.head.to_ascii_lowercase().as_str() {
            "?" if statement.repeat.is_some() => commands(),
            "?" => [commands(), owned(&STATEMENTS.map(|(word, ..)| word))].concat(),
            _ if statement.words.last() != Some(&"?") => Vec::new(),
            "help" if is_first => commands(),
            "up" if is_first => owned(self.steps),
            "pages" if is_first => owned(&["serve", "deny", "delay"]),
            "peek" | "poke" if is_first => owned(&["bar0", "bar2", "config"]),
            "cap" => cmd_hca_cap::LAYOUT
                .fields
                .iter()
                .map(|(name, _)| name.to_lowercase() + "=")
                .collect(),
            "reg" if is_first => {
                owned(&Vec::from_iter(Register::KNOWN.iter().map(|known| known.1)))
            }
            "reg" => self.fields("ACCESS_REG", &[("register_id", statement.words[0])]),
            head => self.fields(head, &statement.pairs),
        }
    }

    /// Each both whole and by its tail.
    fn fields(&self, head: &str, given: &[(&str, &str)]) -> Vec<String> {
        let Some(command) = Command::parse(self.family, head) else { return Vec::new() };
        let mut draft = Draft::new(command);
        for &(name, value) in given {
            // Only what selects a layout matters here.
            let _unfit = draft.set_fields(&[(name, Value::Typed(value))]);
        }
        let mut names = vec!["expect ".to_owned()];
        names.extend(help::parameters(self.family).iter().map(|(name, _)| format!("{name}=")));
        for named in help::input_fields(&draft) {
            let end = if named.form == Form::List { "[" } else { "=" };
            names.extend([format!("{named}{end}"), named.name.to_lowercase() + end]);
        }
        names
    }
}
