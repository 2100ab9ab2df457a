//! The subcommand of each registered experiment.

use std::any::Any;
use std::path::PathBuf;

use clap::error::ErrorKind;
use clap::{Arg, ArgAction, ArgMatches, Args, Command, FromArgMatches};

use super::args::DeviceArgs;
use super::input::unless_signalled;
use super::{Outcome, Output, info, progress};
use crate::base::{UsageError, input_file};
use crate::card::Options;
use crate::card::experiment::{self, Plan};
use crate::experiments::{self, CommandPlan, EXPERIMENTS};
use crate::message::MAX_MESSAGE_BYTES;
use crate::render::text;

const FORCE: &str = "force";
/// The first word of the experiments that have two.
const GROUP: &str = "mkey";
const GROUP_ABOUT: &str = "Find the limits of MKeys, and leaks";
const GROUP_EXAMPLES: &str = "Examples:
  hcadiag mkey fill 0000:01:00.0
  hcadiag mkey churn 0000:01:00.0 --duration 60s
  hcadiag mkey fastreg 0000:01:00.0";

/// What `cmd` takes on the command line only, since a scenario names no other file.
#[derive(Debug, Args)]
#[command(about = None)]
struct InputFile {
    /// The input, as the bytes of a file
    #[arg(long, value_name = "FILE", conflicts_with = "input")]
    input_file: Option<PathBuf>,
}

#[derive(Debug)]
pub(super) struct Invocation {
    plan: Box<dyn Plan>,
    device: DeviceArgs,
    matches: ArgMatches,
}

impl clap::Subcommand for Invocation {
    fn augment_subcommands(mut program: Command) -> Command {
        for registered in EXPERIMENTS {
            let name = registered.name();
            let own = Command::new(name.rsplit(' ').next().unwrap_or(name));
            let own = match (name, (registered.augment)(own)) {
                ("cmd", own) => keeping_help(own, InputFile::augment_args),
                ("info", own) => keeping_help(own, info::ExportArgs::augment_args),
                (_, own) => own,
            };
            let mut own = keeping_help(own, DeviceArgs::augment_args);
            if own.get_arguments().all(|argument| argument.get_id() != FORCE) {
                let force = Arg::new(FORCE).long(FORCE).action(ArgAction::SetTrue);
                own = own.arg(force.help("Send a --cap that is above the card's maximum"));
            }
            program = match (name.starts_with(GROUP), program.find_subcommand(GROUP)) {
                (false, _) => program.subcommand(own),
                (true, Some(_)) => program.mut_subcommand(GROUP, |group| group.subcommand(own)),
                (true, None) => program.subcommand(group().subcommand(own)),
            };
        }
        program
    }

    fn augment_subcommands_for_update(program: Command) -> Command {
        Self::augment_subcommands(program)
    }

    fn has_subcommand(name: &str) -> bool {
        EXPERIMENTS.iter().any(|registered| registered.name().split(' ').next() == Some(name))
    }
}

fn group() -> Command {
    let group = Command::new(GROUP).about(GROUP_ABOUT).after_help(GROUP_EXAMPLES);
    group.subcommand_required(true).arg_required_else_help(true)
}

/// Adds arguments, whose own description would otherwise replace the subcommand's.
fn keeping_help(command: Command, augment: fn(Command) -> Command) -> Command {
    let about = command.get_about().cloned().unwrap_or_default();
    augment(command).about(about).long_about(None)
}

impl FromArgMatches for Invocation {
    fn from_arg_matches(mut matches: &ArgMatches) -> Result<Self, clap::Error> {
        let mut words = Vec::new();
        while let Some((word, inner)) = matches.subcommand() {
            words.push(word);
            matches = inner;
        }
        let registered = EXPERIMENTS.iter().find(|registered| registered.name() == words.join(" "));
        let registered =
            registered.ok_or_else(|| clap::Error::new(ErrorKind::InvalidSubcommand))?;
        let plan = (registered.parse)(std::slice::from_ref(matches))?;
        Ok(Self { plan, device: DeviceArgs::from_arg_matches(matches)?, matches: matches.clone() })
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|updated| *self = updated)
    }
}

pub(super) fn run(
    Invocation { mut plan, device, matches }: Invocation,
    output: &Output,
) -> Outcome {
    let path = |id| matches.try_get_one::<PathBuf>(id).ok().flatten().cloned();
    let options = Options { force: matches.get_flag(FORCE), ..device.run.options()? };
    if let Some(path) = path("export_card") {
        return info::export(&device.target, options, &path, output);
    }
    let command = (&mut *plan as &mut dyn Any).downcast_mut::<CommandPlan>();
    if let Some((command, path)) = command.zip(path("input_file")) {
        let read = move || input_file::read(&path, MAX_MESSAGE_BYTES as u64);
        match unless_signalled("cmd", &options.cancel, read) {
            Ok(input) => command.input = input.map_err(UsageError)?,
            Err(stopped) => return output.emit(&stopped, &|_, _| {}),
        }
    }
    // The options go with the bar. That finishes the trace, before a reader can look for it.
    let run = |options: &Options| match (&*plan as &dyn Any).downcast_ref() {
        Some(plan) => experiments::reg(&device.target, options, plan),
        None => experiment::run(&device.target, options, &*plan),
    };
    let report = progress::shown(options, std::slice::from_ref(&device.target), output, run)?;
    output.emit(&report, &|page, report| text::experiment(page, report, output.verbose > 0))
}
