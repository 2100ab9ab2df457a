//! One `hcadiag model serve`, behind one PCI device of a guest.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, bail};

use super::machine::{Card, Machine};
use crate::lab::Lab;
use crate::process::{Background, wait_for};

const TIMEOUT: Duration = Duration::from_secs(60);

pub(super) struct Server {
    card: String,
    process: Background,
    pub(super) socket: PathBuf,
    log: PathBuf,
}

/// How a model's server ended.
pub(crate) struct Served {
    pub(crate) card: String,
    /// Whether it saw no violation.
    pub(crate) clean: bool,
    /// All that it printed.
    pub(crate) log: String,
}

impl Server {
    /// Serves each card of `machine` at a socket in `folder`.
    pub(super) fn start_all(lab: &Lab, machine: &Machine, folder: &Path) -> Result<Vec<Self>> {
        let start = |(index, card)| {
            let socket = folder.join(format!("card{index}"));
            Self::start(lab.hcadiag()?, card, socket, machine.verbose_servers)
        };
        machine.cards.iter().enumerate().map(start).collect()
    }

    /// Serves `card` at `socket`, and returns once it listens.
    fn start(hcadiag: &Path, card: &Card, socket: PathBuf, is_verbose: bool) -> Result<Self> {
        let log = socket.with_extension("log");
        let file = File::create(&log)?;
        let mut command = Command::new(hcadiag);
        command.args(["model", "serve", &card.name, "--socket"]).arg(&socket);
        command.args(is_verbose.then_some("-vv"));
        command.args(card.faults.iter().flat_map(|fault| ["--fault", fault]));
        let process = Background::start(command.stdout(file.try_clone()?).stderr(file))?;
        let mut server = Self { card: card.name.clone(), process, socket, log };
        let listening = wait_for(TIMEOUT, || match server.process.status()? {
            Some(status) => bail!("{command:?} ended ({status}):\n{}", server.log()),
            None => Ok(server.log().contains("serving").then_some(())),
        })?;
        listening.with_context(|| format!("{command:?} never said that it is serving"))?;
        Ok(server)
    }

    pub(super) fn log(&self) -> String {
        fs::read_to_string(&self.log).unwrap_or_else(|error| format!("(no log: {error})"))
    }

    pub(super) fn card(&self) -> &str {
        &self.card
    }

    /// Waits for the server to end, as it does once QEMU has.
    pub(super) fn outcome(&mut self) -> Result<Served> {
        let status = self.process.wait(TIMEOUT)?;
        let status = status.with_context(|| format!("the {} server outlived QEMU", self.card))?;
        Ok(Served { card: self.card.clone(), clean: status.success(), log: self.log() })
    }
}
