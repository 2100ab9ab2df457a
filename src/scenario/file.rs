//! What a scenario file holds.

use std::path::Path;
use std::time::Duration;

use clap::Args;
use hw_defs::adapters::Family;
use toml::de::DeTable;

use super::expect::Expectations;
use super::options::{self, Setting};
use super::table::{self, Placed, Table, flag, text};
use crate::base::UsageError;
use crate::base::units::{parse_count, parse_duration};
use crate::card::Options;
use crate::card::experiment::Plan;
use crate::experiments::{EXPERIMENTS, Registered};
use crate::shell::ShellPlan;
use hcadiag_model::document::Mistake;

/// Each step keeps a report for each device.
const MAX_STEPS: usize = 1000;
const SCRIPT: &str = "script";
const MAX_NAME: usize = 100;

#[derive(Debug)]
pub(super) struct Script {
    pub(super) name: Option<String>,
    pub(super) rounds: Rounds,
    /// A failed step does not end its device's turn.
    pub(super) keep_going: bool,
    pub(super) settings: Vec<Placed<Setting>>,
    pub(super) steps: Vec<Step>,
}

/// How often the list of steps runs on each device.
#[derive(Clone, Copy, Debug)]
pub(super) enum Rounds {
    Count(u64),
    /// No round starts later than this.
    For(Duration),
}

#[derive(Debug)]
pub(super) struct Step {
    pub(super) at: usize,
    pub(super) name: String,
    pub(super) plan: Box<dyn Plan>,
    pub(super) repeat: u64,
    /// Empty if it is for all.
    pub(super) families: Vec<Family>,
    pub(super) settings: Vec<Placed<Setting>>,
    pub(super) expectations: Expectations,
    /// The options of its plan, to place what the plan objects to.
    pub(super) own: Vec<Placed<String>>,
}

pub(super) fn read<'a>(tables: &'a DeTable<'a>, folder: &Path) -> Result<Script, Mistake> {
    let mut file = Table::new(tables, 0);
    file.value("version");
    file.get("description", text)?;
    file.exclusive("repeat", "duration")?;
    let count = Rounds::Count(file.get("repeat", parse_count)?.unwrap_or(1));
    let rounds = file.get("duration", parse_duration)?.map_or(count, Rounds::For);
    let (name, keep_going) = (file.get("name", name)?, file.get("keep_going", flag)?);
    let (options, steps) = (file.value("options"), file.value("step"));
    file.finish()?;

    let mut settings = Vec::new();
    if let Some(options) = options {
        let mut table = Table::of(options, "[options]")?;
        settings = options::read(&mut table, Options::augment_args, true)?;
        table.finish()?;
    }
    let steps = steps.map(table::items).unwrap_or_default();
    if steps.is_empty() {
        return Err(file.missing("step", "a [[step]] with run = \"check\", for one"));
    }
    if let Some(extra) = steps.get(MAX_STEPS) {
        let reason = format!("a scenario has at most {MAX_STEPS} steps; use `repeat`");
        return Err(table::mistake(extra, reason));
    }
    let steps = steps.into_iter().map(|step| Step::read(Table::of(step, "[[step]]")?, folder));
    let steps = steps.collect::<Result<_, _>>()?;
    Ok(Script { name, rounds, keep_going: keep_going.unwrap_or_default(), settings, steps })
}

impl Step {
    fn read(mut step: Table<'_>, folder: &Path) -> Result<Self, Mistake> {
        let (name, repeat) = (step.get("name", name)?, step.get("repeat", parse_count)?);
        let Some(subcommand) = step.get("run", subcommand)? else {
            return Err(step.missing("run", &format!("one of {}", subcommands().join(", "))));
        };
        let families = step.values("families", family)?;
        let settings = options::read(&mut step, Options::augment_args, true)?;
        let (plan, own) =
            match EXPERIMENTS.iter().find(|registered| registered.name() == subcommand) {
                Some(registered) => experiment(registered, &mut step)?,
                None => script(&mut step, folder)?,
            };
        let expect = step.value("expect");
        step.finish()?;
        let expect = expect.map(|expect| Table::of(expect, "[step.expect]")).transpose()?;
        let expectations =
            expect.map(|table| Expectations::read(plan.command(), table)).transpose()?;
        Ok(Self {
            at: step.at,
            name: name.unwrap_or_else(|| plan.command().to_owned()),
            plan,
            repeat: repeat.unwrap_or(1),
            families,
            settings,
            expectations: expectations.unwrap_or_default(),
            own,
        })
    }
}

impl Script {
    /// What a step adds to the caller's options, in order. Its own settings replace the caller's,
    /// and those replace the file's.
    pub(super) fn settings<'a>(
        &'a self,
        step: &'a Step,
        given: &Options,
    ) -> Vec<&'a Placed<Setting>> {
        let (flags, has) = (given.flags().1, |option: &str| {
            step.settings.iter().any(|own| own.value.option == option)
        });
        let applies = |it: &&Placed<Setting>| {
            let Setting { option, is_repeatable, .. } = &it.value;
            *is_repeatable || !(flags.has(&format!("--{option}")) || has(option))
        };
        self.settings.iter().filter(applies).chain(&step.settings).collect()
    }

    pub(super) fn options(&self, step: &Step, given: &Options) -> Result<Options, UsageError> {
        let mut options = given.clone();
        self.settings(step, given).iter().try_for_each(|it| options.update(&it.value.matches))?;
        Ok(options)
    }
}

/// A plan, and where the file has each of its options.
type PlacedPlan = (Box<dyn Plan>, Vec<Placed<String>>);

fn experiment(registered: &Registered, step: &mut Table<'_>) -> Result<PlacedPlan, Mistake> {
    let given = options::read(step, registered.augment, false)?.into_iter();
    let (places, matches): (_, Vec<_>) = given
        .map(|Placed { at, value }| (Placed { at, value: value.option }, value.matches))
        .unzip();
    let plan = (registered.parse)(&matches);
    Ok((plan.map_err(|error| Mistake { at: step.at, reason: error.to_string() })?, places))
}

/// The statements themselves, or a file beside the scenario. A line with a dot or a slash
/// and no `=` is no useful script.
fn script(step: &mut Table<'_>, folder: &Path) -> Result<PlacedPlan, Mistake> {
    let Some(value) = step.value(SCRIPT) else {
        return Err(step.missing(SCRIPT, "the statements, or the name of their file"));
    };
    let text = value
        .get_ref()
        .as_str()
        .ok_or_else(|| table::mistake(value, "`script`: write it in quotes".to_owned()))?;
    let plan = match text.contains(['.', '/']) && !text.contains(['\n', '=']) {
        true => {
            ShellPlan::load(folder.join(text)).map_err(|error| table::mistake(value, error.0))?
        }
        false => ShellPlan::new(text, SCRIPT),
    };
    Ok((Box::new(plan), vec![Placed { at: value.span().start, value: SCRIPT.to_owned() }]))
}

fn subcommands() -> Vec<&'static str> {
    EXPERIMENTS.iter().map(Registered::name).chain(["shell"]).collect()
}

/// Reads `mkey fill`, `mkey-fill` or `MKEY_FILL`.
fn subcommand(text: &str) -> Result<&'static str, String> {
    let words = text.replace(['-', '_'], " ");
    table::word(&Vec::from_iter(words.split_whitespace()).join(" "), &subcommands())
}

fn name(text: &str) -> Result<String, String> {
    if (1..=MAX_NAME).contains(&text.chars().count()) && !text.contains(char::is_control) {
        Ok(text.to_owned())
    } else {
        Err(format!("it must be one line of 1 to {MAX_NAME} characters"))
    }
}

fn family(text: &str) -> Result<Family, String> {
    Family::from_name(text).ok_or_else(|| format!("{text:?} is none of mlx5, mlx4, mthca"))
}
