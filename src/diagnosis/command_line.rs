//! The command line of a live run, from which the commands in its advice are made.

use std::time::Duration;

use serde::{Serialize, Serializer};
use serde_json::Value;

use crate::base::units;
use crate::observation::{Command, Resend};

/// What would repeat a run, whether it came from the command line, a scenario or the library.
#[derive(Clone, Debug, Default)]
pub(crate) struct CommandLine {
    /// Such as `mkey fill`; empty where nothing ran on a card.
    pub(crate) subcommand: &'static str,
    /// The command that `cmd` sends.
    pub(crate) raw_command: Option<Command>,
    /// Those that any subcommand needs to reach the same device, such as `--bind`.
    pub(crate) access: Flags,
    /// The others that are not at their defaults.
    pub(crate) options: Flags,
    /// Those among `options` that every run takes.
    pub(crate) shared: Flags,
    pub(crate) is_traced: bool,
    /// The first refusal of each command that was refused.
    pub(crate) refused: Vec<Resend>,
}

impl CommandLine {
    /// All that follows the device.
    pub(crate) fn arguments(&self) -> Vec<String> {
        self.arguments_with(&self.options)
    }

    pub(super) fn arguments_with(&self, options: &Flags) -> Vec<String> {
        let opcode = self.raw_command.map(|command| match command.name() {
            Some(name) => name.to_owned(),
            None => format!("{:#x}", command.opcode),
        });
        opcode.into_iter().chain(self.access.words()).chain(options.words()).collect()
    }
}

/// Flags, each with its value if it takes one.
#[derive(Clone, Debug, Default)]
pub(crate) struct Flags(Vec<(String, Option<String>)>);

impl Flags {
    /// The flags that give these options, less those that are at their defaults. Each field is
    /// serialized as its argument takes it.
    pub(crate) fn of<T: clap::Args + Serialize + Default>(options: &T) -> Self {
        let [given, usual] =
            [options, &T::default()].map(|it| serde_json::to_value(it).unwrap_or_default());
        let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
        let mut flags = Self::default();
        for argument in T::augment_args(clap::Command::new("")).get_arguments() {
            let (id, Some(long)) = (argument.get_id().as_str(), argument.get_long()) else {
                continue;
            };
            let name = format!("--{long}");
            flags = match &given[id] {
                value if *value == usual[id] || value.is_null() => flags,
                Value::Bool(is_on) => flags.switch(&name, *is_on),
                Value::Array(items) if matches!(argument.get_action(), clap::ArgAction::Append) => {
                    flags.value(&name, items.iter().map(text))
                }
                Value::Array(items) => flags.list(&name, &Vec::from_iter(items.iter().map(text))),
                value => flags.value(&name, [text(value)]),
            };
        }
        flags
    }

    /// For `serialize_with`.
    pub(crate) fn size_text<S: Serializer>(bytes: &Option<u64>, to: S) -> Result<S::Ok, S::Error> {
        bytes.map(exact_size).serialize(to)
    }

    /// For `serialize_with`.
    pub(crate) fn duration_text<S: Serializer>(
        duration: &Option<Duration>,
        to: S,
    ) -> Result<S::Ok, S::Error> {
        duration.and_then(exact_duration).serialize(to)
    }

    pub(crate) fn switch(mut self, name: &str, is_on: bool) -> Self {
        self.0.extend(is_on.then(|| (name.to_owned(), None)));
        self
    }

    /// Adds the flag once for each of `values`.
    pub(crate) fn value(
        mut self,
        name: &str,
        values: impl IntoIterator<Item = impl ToString>,
    ) -> Self {
        self.0.extend(values.into_iter().map(|value| (name.to_owned(), Some(value.to_string()))));
        self
    }

    /// Adds arguments that have no flag before them.
    pub(crate) fn positional(mut self, words: &[String]) -> Self {
        self.0.extend(words.iter().map(|word| (word.clone(), None)));
        self
    }

    /// The members with commas between them, unless there are none.
    pub(crate) fn list(self, name: &str, members: &[impl ToString]) -> Self {
        let joined = Vec::from_iter(members.iter().map(ToString::to_string)).join(",");
        self.value(name, (!members.is_empty()).then_some(joined))
    }

    pub(crate) fn and(mut self, more: Self) -> Self {
        self.0.extend(more.0);
        self
    }

    /// Those of these names, and the others.
    pub(crate) fn partition(self, names: &[&str]) -> (Self, Self) {
        let (named, others) = self.0.into_iter().partition(|(name, _)| names.contains(&&**name));
        (Self(named), Self(others))
    }

    pub(crate) fn without(self, names: &[&str]) -> Self {
        self.partition(names).1
    }

    pub(crate) fn has(&self, wanted: &str) -> bool {
        self.0.iter().any(|(name, _)| *name == wanted)
    }

    pub(crate) fn words(&self) -> impl Iterator<Item = String> {
        self.0.iter().flat_map(|(name, value)| [name.clone()].into_iter().chain(value.clone()))
    }
}

fn exact_size(bytes: u64) -> String {
    match units::size(bytes).replace(' ', "") {
        short if units::parse_size(&short) == Ok(bytes) => short,
        _ => bytes.to_string(),
    }
}

fn exact_duration(duration: Duration) -> Option<String> {
    let signed = jiff::SignedDuration::try_from(duration).ok()?;
    Some(format!("{signed:#}").replace(' ', ""))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_and_durations_read_back_exactly() {
        for bytes in [1, 4096, 4097, 1536 << 10, 1 << 30, u64::MAX] {
            let word = exact_size(bytes);
            assert_eq!(units::parse_size(&word), Ok(bytes), "{word}");
        }
        for duration in [1, 1500, 300_000, 61_000_000, 5_400_000_001].map(Duration::from_micros) {
            let word = exact_duration(duration).unwrap();
            assert_eq!(units::parse_duration(&word), Ok(duration), "{word}");
        }
    }
}
