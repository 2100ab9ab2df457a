//! The lab: the models, met by a real kernel and other people's drivers in QEMU guests.

mod bench;
mod cross;
mod debian;
mod guest;
mod guest_programs;
mod kernel;
mod lab;
mod parts;
mod process;
mod report;
mod suites;

use std::process::ExitCode;

use anyhow::{Result, ensure};
use clap::Parser;

use crate::guest::Machine;
use crate::lab::{Lab, Sources};

/// Test and measure hcadiag and its models in QEMU guests
#[derive(Parser)]
#[command(bin_name = "cargo lab")]
struct Arguments {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    sources: Sources,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Run the tests
    Test(suites::Selection),
    /// Measure hcadiag beside rdma-core in a guest, and alone in process
    Bench(bench::Plan),
    /// Build a static hcadiag for arm64 with Debian's packages, and print its path
    BuildArm64,
    /// Run a shell script in one guest; show its output, the kernel's log and the servers'
    Run {
        #[command(flatten)]
        machine: Machine,
        /// Put `rdma-client`, which drives a card through rdma-core, in the guest
        #[arg(long)]
        rdma_core: bool,
        /// The script's text, such as 'modprobe mlx5_core' or 'to-vfio $DEV0; hcadiag info $DEV0'
        script: String,
    },
}

fn main() -> ExitCode {
    match act(Arguments::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn act(Arguments { action, sources }: Arguments) -> Result<()> {
    match action {
        Action::Test(selection) => {
            let tests = selection.tests()?;
            if selection.list {
                tests.iter().for_each(|(name, _)| println!("{name}"));
                return Ok(());
            }
            suites::run(&Lab::prepare(sources)?, &tests)
        }
        Action::Bench(plan) => bench::run(&Lab::prepare(sources)?, &plan),
        Action::BuildArm64 => sources.build_arm64().map(|binary| println!("{}", binary.display())),
        Action::Run { mut machine, rdma_core, script } => {
            let lab = Lab::prepare(sources)?;
            if rdma_core {
                machine.programs.push(guest_programs::rdma_client(&lab)?);
            }
            run_script(&lab, &machine, &script)
        }
    }
}

fn run_script(lab: &Lab, machine: &Machine, script: &str) -> Result<()> {
    lab.start_transcript("run")?;
    let mut guest = lab.boot(machine)?;
    let output = guest.run(script)?;
    println!("{output}");
    print!("--- kernel log\n{}", guest.dmesg()?);
    let servers = guest.power_off()?;
    for served in &servers {
        print!("--- server of {}\n{}", served.card, served.log);
    }
    ensure!(servers.iter().all(|served| served.clean), "a model saw a violation");
    ensure!(output.status == 0, "the script failed");
    Ok(())
}
