//! Arguments and exit status, a file per subcommand.

mod args;
mod diff;
mod experiment;
mod explain;
mod generated;
mod host;
mod info;
mod input;
mod model;
mod output;
mod paths;
mod progress;
mod report;
mod run;
mod shell;
mod snapshot;
#[cfg(test)]
mod tests;
mod trace;

use std::io::Write;
use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};

use crate::base::units::printable;
use crate::base::{UsageError, signals};
use crate::results::{COMMAND_LINE, SIGNALLED};
use crate::scenario::THREAD_PREFIX;
use output::Output;

/// The exit status, or wrong usage.
type Outcome = Result<ExitCode, UsageError>;

const WRONG_USAGE: u8 = 2;

/// Bring up and diagnose Mellanox adapters (mlx5, mlx4, mthca) from user space, over VFIO
#[derive(Debug, Parser)]
#[command(
    name = "hcadiag",
    version,
    after_help = "Examples:
  hcadiag check model:cx4lx            try it, with no card and no root
  hcadiag check 0000:01:00.0 --bind    test a card
  dmesg | hcadiag explain              diagnose a kernel log

Exit status: 0 no error found, 1 an error found, 2 wrong usage, 3 this host could not do it, 128+N signal N"
)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    output: Output,
}

#[derive(Debug, Subcommand)]
enum Command {
    #[command(flatten)]
    Experiment(experiment::Invocation),
    /// List this host's Mellanox functions, and whether each is ready
    List(host::ListArgs),
    /// Check that the host can hand a device over, and say how to cure what is amiss
    Doctor(host::DoctorArgs),
    /// Look at a card as it is, with no unbind and no reset, and keep that for a ticket
    Snapshot(snapshot::Args),
    /// Hand a device to vfio-pci, unless it is in use
    Bind(host::BindArgs),
    /// Give a device back to the driver that bind took it from
    Release(host::ReleaseArgs),
    /// Send commands of your own to an open card: from a script, a terminal or a program
    Shell(shell::Args),
    /// Run a scenario file on one device or several
    Run(run::Args),
    /// Decode a recorded trace
    Trace(trace::Args),
    /// Compare two JSON results, or two traces
    Diff(diff::Args),
    /// Show a stored result again, or the cards of many in one table
    Report(report::Args),
    /// Diagnose a kernel log, an RDMA error or a listing: `dmesg | hcadiag explain`
    Explain(explain::Args),
    /// List the simulated cards and their faults, or serve one over vfio-user
    Model(model::Args),
    /// Print the JSON Schema of --json
    Schema(generated::SchemaArgs),
    /// Print a completion script for a shell
    Completions(generated::CompletionsArgs),
    /// Print the man page
    Man(generated::ManArgs),
}

/// Runs the command line of this process.
pub fn main() -> ExitCode {
    if let Some(status) = crate::snapshot::serve_as_reader() {
        return status;
    }
    let matches = Cli::command().get_matches();
    let Cli { command, output } =
        Cli::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    start_logging(&output);
    COMMAND_LINE
        .get_or_init(|| std::env::args_os().map(|it| it.to_string_lossy().into()).collect());
    let outcome = paths::refuse_overlap(&matches).and_then(|()| run(command, &output));
    outcome.unwrap_or_else(|UsageError(message)| {
        format!("error: {message}").lines().for_each(output::tell);
        ExitCode::from(signals::caught().map_or(WRONG_USAGE, |it| it.saturating_add(SIGNALLED)))
    })
}

fn run(command: Command, output: &Output) -> Outcome {
    if matches!(
        command,
        Command::Model(_) | Command::Schema(_) | Command::Completions(_) | Command::Man(_)
    ) {
        output.refuse_files()?;
    } else {
        // Before the first draft of a file or change of a driver, which a signal would leave behind.
        signals::catch();
        output.open_files()?;
    }
    match command {
        Command::Experiment(invocation) => experiment::run(invocation, output),
        Command::Explain(args) => explain::run(&args, output),
        Command::List(_) => host::list(output),
        Command::Doctor(args) => host::doctor(&args, output),
        Command::Snapshot(args) => snapshot::run(&args, output),
        Command::Bind(args) => host::bind(&args, output),
        Command::Release(args) => host::release(&args, output),
        Command::Shell(args) => shell::run(&args, output),
        Command::Run(args) => run::run(&args, output),
        Command::Trace(args) => trace::run(&args, output),
        Command::Diff(args) => diff::run(&args, output),
        Command::Report(args) => report::run(args, output),
        Command::Model(args) => model::run(&args, output),
        Command::Schema(_) => generated::schema(),
        Command::Completions(args) => generated::completions(&args),
        Command::Man(_) => generated::man(),
    }
}

fn start_logging(output: &Output) {
    let level = match (output.quiet, output.verbose) {
        (true, 0) => log::LevelFilter::Error,
        (false, 0) => log::LevelFilter::Warn,
        (_, 1) => log::LevelFilter::Debug,
        _ => log::LevelFilter::Trace,
    };
    let started = std::time::Instant::now();
    env_logger::Builder::new()
        .filter_level(level)
        // It complains of what a function need not have; the bus reports each real failure.
        .filter_module("vfio_ioctls", log::LevelFilter::Off)
        .format(move |out, record| {
            let seconds = started.elapsed().as_secs_f64();
            let thread = std::thread::current();
            let device = thread.name().and_then(|name| name.strip_prefix(THREAD_PREFIX));
            writeln!(
                out,
                "[{seconds:10.6}] {:<5} {}{}",
                record.level(),
                device.map(|device| format!("{device}: ")).unwrap_or_default(),
                printable(&record.args().to_string())
            )
        })
        .init();
}
