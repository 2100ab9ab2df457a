//! The keys of a scenario that are options of the command line, read by that same declaration.

use std::error::Error;

use clap::builder::Resettable;
use clap::{Arg, ArgAction, ArgMatches, Command};
use hcadiag_model::document::Mistake;

use super::table::{self, Placed, Table, Value};

/// A file is passed around, so it cannot consent to these for its user.
const NOT_IN_FILES: [&str; 5] = ["force", "gateway", "bind", "whole-card", "shared-card"];
/// Where a key is not its option's name. `repeat` is a step's own.
const RENAMED: [(&str, &str); 2] = [("fault", "faults"), ("repeat", "count")];

/// One value of one option.
#[derive(Clone, Debug)]
pub(super) struct Setting {
    /// Its long name.
    pub(super) option: String,
    /// Its values add up, where those of another option replace each other.
    pub(super) is_repeatable: bool,
    pub(super) matches: ArgMatches,
}

/// Reads every key of `table` that `augment` declares. An item of a repeatable option is given by
/// itself if `apart`, so that an objection can be placed at it.
pub(super) fn read(
    table: &mut Table<'_>,
    augment: fn(Command) -> Command,
    apart: bool,
) -> Result<Vec<Placed<Setting>>, Mistake> {
    let declared = augment(Command::new("scenario"));
    let mut parser = declared.clone().no_binary_name(true).mut_args(as_key);
    let mut settings = Vec::new();
    for argument in declared.get_arguments().filter(|it| !NOT_IN_FILES.contains(&option_name(it))) {
        let key = key_of(argument);
        for other in declared.get_arg_conflicts_with(argument) {
            table.exclusive(&key_of(other), &key)?;
        }
        let Some(value) = table.value(&key) else { continue };
        let is_repeatable = matches!(argument.get_action(), ArgAction::Append);
        let mut setting = |at, texts: &[String]| {
            let matches = parse(&mut parser, argument, texts)
                .map_err(|why| Mistake { at, reason: format!("`{key}`: {why}") })?;
            let option = option_name(argument).to_owned();
            Ok(Placed { at, value: Setting { option, is_repeatable, matches } })
        };
        let items = items(argument, &key, value)?;
        let each = items.iter().map(|item| setting(item.at, std::slice::from_ref(&item.value)));
        let each = each.collect::<Result<Vec<_>, Mistake>>()?;
        let texts = Vec::from_iter(items.into_iter().map(|item| item.value));
        match is_repeatable {
            _ if each.len() < 2 || (is_repeatable && apart) => settings.extend(each),
            true => settings.push(setting(value.span().start, &texts)?),
            false => settings.push(setting(value.span().start, &[texts.join(",")])?),
        }
    }
    let is_given =
        |argument: &&Arg| settings.iter().any(|it| it.value.option == option_name(argument));
    match declared.get_arguments().filter(|it| it.is_required_set()).find(|it| !is_given(it)) {
        Some(missing) => Err(table.missing(&key_of(missing), "it")),
        None => Ok(settings),
    }
}

fn option_name(argument: &Arg) -> &str {
    argument.get_long().unwrap_or(argument.get_id().as_str())
}

fn key_of(argument: &Arg) -> String {
    let name = option_name(argument);
    RENAMED
        .iter()
        .find(|(option, _)| *option == name)
        .map_or(name, |(_, key)| key)
        .replace('-', "_")
}

/// An argument that stands alone and takes a value, and that says nothing where it is absent.
fn as_key(argument: Arg) -> Arg {
    let name = option_name(&argument).to_owned();
    let argument = argument
        .index(None)
        .long(name)
        .required(false)
        .default_value(None)
        .requires(Resettable::Reset);
    match argument.get_action() {
        ArgAction::SetTrue => argument.action(ArgAction::Set).value_parser(table::flag),
        _ => argument,
    }
}

/// The texts of a value, which is an array only where its option takes a list.
fn items(argument: &Arg, key: &str, value: Value<'_>) -> Result<Vec<Placed<String>>, Mistake> {
    let takes = |name: &str| argument.get_value_names().is_some_and(|names| names == [name]);
    // Unquoted, its digits would be taken for a number.
    if takes("HEX") && !value.get_ref().is_str() {
        return Err(table::mistake(value, format!("`{key}`: write the bytes in hex, in quotes")));
    }
    let is_list = takes("LIST") || matches!(argument.get_action(), ArgAction::Append);
    let items = if is_list { table::items(value) } else { vec![value] };
    items.into_iter().map(|item| table::scalar(key, item, table::text)).collect()
}

fn parse(parser: &mut Command, argument: &Arg, texts: &[String]) -> Result<ArgMatches, String> {
    let values =
        texts.iter().flat_map(|text| text.split(|it| Some(it) == argument.get_value_delimiter()));
    let words = values.map(|value| format!("--{}={}", option_name(argument), value.trim()));
    parser.try_get_matches_from_mut(words).map_err(|error| match error.source() {
        Some(why) => why.to_string(),
        None => {
            let known = argument.get_possible_values();
            table::none_of(&texts.join(","), &Vec::from_iter(known.iter().map(|it| it.get_name())))
        }
    })
}
