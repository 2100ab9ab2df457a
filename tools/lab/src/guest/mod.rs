//! A running QEMU guest with models as its PCI devices, and a shell in it.

mod initramfs;
mod interrupts;
mod ipxe;
mod machine;
mod output;
mod server;

use std::fs::{self, File};
use std::io::{BufRead, BufReader, ErrorKind, Read, Write};
use std::os::unix::net::{UnixListener, UnixStream};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use tempfile::TempDir;

pub(crate) use self::initramfs::Initramfs;
pub(crate) use self::ipxe::run_ipxe;
pub(crate) use self::machine::{Iommu, Machine};
pub(crate) use self::output::Output;
pub(crate) use self::server::Served;
use self::server::Server;
use crate::lab::Lab;
use crate::process::{Background, wait_for};

/// How long a boot or one script may take: far more than any needs, so that only a hang meets it.
const DEADLINE: Duration = Duration::from_secs(300);
/// How much of the console a failure shows.
const CONSOLE_LINES: usize = 60;

pub(crate) struct Guest {
    /// The PCI address of each card, in the machine's order; `$DEV0`, `$DEV1`… in scripts.
    pub(crate) devices: Vec<String>,
    shell: BufReader<UnixStream>,
    qemu: Background,
    servers: Vec<Server>,
    folder: TempDir,
    transcript: File,
}

impl Guest {
    /// Serves the cards, starts QEMU and waits for the guest's shell. No driver is loaded yet.
    pub(crate) fn boot(lab: &Lab, machine: &Machine, transcript: File) -> Result<Self> {
        machine.check()?;
        let folder = tempfile::Builder::new().prefix("hcadiag-lab").tempdir()?;
        let path = |name: &str| folder.path().join(name);
        let mut initramfs = lab.initramfs(machine.kernel)?;
        let servers = Server::start_all(lab, machine, folder.path())?;
        for program in &machine.programs {
            let name = program.file_name().context("a program has no name")?.to_string_lossy();
            initramfs.program(lab.parts(), &name, program)?;
        }
        if machine.mstflint {
            initramfs.mstflint(lab.parts())?;
        }
        if machine.verbs {
            initramfs.verbs(lab.parts())?;
        }
        fs::write(path("initramfs"), initramfs.bytes())?;

        let listener = UnixListener::bind(path("shell"))?;
        listener.set_nonblocking(true)?;
        let sockets: Vec<_> = servers.iter().map(|server| server.socket.as_path()).collect();
        let console = File::create(path("console"))?;
        let mut command = lab.qemu(machine.kernel)?;
        command.args(machine.hardware(&sockets));
        command.arg("-kernel").arg(lab.kernel(machine.kernel)?.image);
        command.arg("-initrd").arg(path("initramfs"));
        command.args(["-append", &machine.kernel_parameters(), "-serial", "stdio"]);
        command.args(["-serial", &format!("unix:{}", path("shell").display())]);
        let mut qemu = Background::start(command.stdout(console.try_clone()?).stderr(console))?;

        let shell = wait_for(DEADLINE, || match listener.accept() {
            Ok((stream, _)) => Ok(Some(stream)),
            Err(error) if error.kind() != ErrorKind::WouldBlock => Err(error.into()),
            Err(_) if qemu.status()?.is_some() => {
                bail!("QEMU did not start:\n{}", fs::read_to_string(path("console"))?)
            }
            Err(_) => Ok(None),
        })?;
        let shell = shell.context("QEMU did not connect its serial port")?;
        shell.set_read_timeout(Some(DEADLINE))?;
        shell.set_write_timeout(Some(DEADLINE))?;
        let shell = BufReader::new(shell);
        let mut guest =
            Self { devices: machine.addresses(), shell, qemu, servers, folder, transcript };
        guest.read_line().map_err(|error| guest.post_mortem("the boot", &error))?;
        Ok(guest)
    }

    /// Runs `script` as root in a new BusyBox shell, in `/tmp`, whatever its exit status.
    pub(crate) fn run(&mut self, script: &str) -> Result<Output> {
        let output = self.exchange(script);
        let output = output.map_err(|error| self.post_mortem(&format!("`{script}`"), &error))?;
        writeln!(self.transcript, "{output}")?;
        Ok(output)
    }

    /// As [`Guest::run`], as `user` (uid 1000), who has no capabilities.
    pub(crate) fn run_as_user(&mut self, script: &str) -> Result<Output> {
        self.run(&format!("su user -c '{}'", script.replace('\'', r"'\''")))
    }

    /// Runs `script`, in which every command must succeed, and returns its standard output.
    pub(crate) fn ok(&mut self, script: &str) -> Result<String> {
        Ok(self.run(&format!("set -e; {script}"))?.exits(0)?.stdout)
    }

    /// What the kernel has logged since the last call, or since the boot ended.
    pub(crate) fn dmesg(&mut self) -> Result<String> {
        self.ok("dmesg -c")
    }

    /// The driver that `device` is bound to.
    pub(crate) fn driver_of(&mut self, device: &str) -> Result<Option<String>> {
        let link = self.run(&format!("readlink /sys/bus/pci/devices/{device}/driver"))?.stdout;
        Ok(link.trim().rsplit_once('/').map(|(_, driver)| driver.to_owned()))
    }

    /// What a card's server has logged so far.
    pub(crate) fn server_log(&self, card: usize) -> String {
        self.servers[card].log()
    }

    /// How many lines of a card's server have these words so far.
    pub(crate) fn served(&self, card: usize, words: &str) -> usize {
        self.servers[card].log().matches(words).count()
    }

    /// Hands every card to vfio-pci.
    pub(crate) fn bind_to_vfio(&mut self) -> Result<()> {
        self.ok(&format!("to-vfio {}", self.devices.join(" "))).map(drop)
    }

    /// Runs `hcadiag ARGUMENTS` on an mthca or mlx4 card, and kills it once the chip is reset.
    pub(crate) fn kill_after_chip_reset(&mut self, arguments: &str) -> Result<()> {
        let killed = self.run(&format!(
            "{{
                until dmesg | grep -q 'restoring BARs'; do [ -e /proc/$$ ] || exit; done
                kill -KILL $$
            }} &
            exec hcadiag {arguments} --json"
        ))?;
        killed.exits(137).map(drop)
    }

    /// Powers off, and fails if any model saw a violation.
    pub(crate) fn finish(self) -> Result<()> {
        for (index, served) in self.power_off()?.iter().enumerate() {
            ensure!(served.clean, "card {index}, {}, objects:\n{}", served.card, served.log);
        }
        Ok(())
    }

    /// Powers off, and returns how each card's server ended.
    pub(crate) fn power_off(mut self) -> Result<Vec<Served>> {
        self.send("poweroff -f")?;
        match self.qemu.wait(DEADLINE)? {
            Some(status) if status.success() => {}
            Some(status) => return Err(self.post_mortem("power-off", &anyhow!("QEMU: {status}"))),
            None => return Err(self.post_mortem("power-off", &anyhow!("QEMU kept running"))),
        }
        self.servers.iter_mut().map(Server::outcome).collect()
    }

    /// As [`Guest::power_off`], but the servers see the IOMMU as it is, not as a shutdown leaves it.
    pub(crate) fn pull_the_plug(mut self) -> Result<Vec<Served>> {
        self.qemu.kill();
        self.servers.iter_mut().map(Server::outcome).collect()
    }

    fn send(&mut self, script: &str) -> Result<()> {
        Ok(self.shell.get_mut().write_all(format!("{}\n{script}", script.len()).as_bytes())?)
    }

    fn exchange(&mut self, script: &str) -> Result<Output> {
        self.send(script)?;
        let header = self.read_line()?;
        let [status, stdout, stderr] = header.split_whitespace().collect::<Vec<_>>()[..] else {
            bail!("the guest answered {header:?}");
        };
        Ok(Output {
            script: script.to_owned(),
            status: status.parse()?,
            stdout: self.read_text(stdout.parse()?)?,
            stderr: self.read_text(stderr.parse()?)?,
        })
    }

    fn read_line(&mut self) -> Result<String> {
        let mut line = String::new();
        match self.shell.read_line(&mut line) {
            Ok(0) => bail!("the guest stopped"),
            Err(error) if error.kind() == ErrorKind::WouldBlock => {
                bail!("no answer within {DEADLINE:?}")
            }
            read => Ok(read.map(|_| line)?),
        }
    }

    fn read_text(&mut self, length: usize) -> Result<String> {
        let mut bytes = vec![0; length];
        self.shell.read_exact(&mut bytes)?;
        Ok(String::from_utf8_lossy(&bytes).into_owned())
    }

    fn console(&self) -> String {
        let console = fs::read(self.folder.path().join("console")).unwrap_or_default();
        String::from_utf8_lossy(&console).into_owned()
    }

    fn server_logs(&self) -> String {
        let log = |(index, server): (usize, &Server)| {
            format!("--- server of card {index}, {}\n{}", server.card(), server.log())
        };
        self.servers.iter().enumerate().map(log).collect()
    }

    /// Why the guest was lost. The servers come first, since QEMU aborts when one dies.
    fn post_mortem(&self, during: &str, error: &anyhow::Error) -> anyhow::Error {
        let console = self.console();
        let lines: Vec<_> = console.lines().collect();
        let tail = lines[lines.len().saturating_sub(CONSOLE_LINES)..].join("\n");
        anyhow!("during {during}: {error}\n{}--- console\n{tail}", self.server_logs())
    }
}

impl Drop for Guest {
    fn drop(&mut self) {
        let logs = format!("{}--- console\n{}", self.server_logs(), self.console());
        if let Err(error) = self.transcript.write_all(logs.as_bytes()) {
            eprintln!("cannot complete the transcript: {error}");
        }
    }
}
