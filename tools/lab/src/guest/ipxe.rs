//! A guest that runs iPXE in place of Linux. Its only network devices are the models.

use std::fs::{self, File};
use std::io::Write;

use anyhow::{Result, ensure};
use regex::Regex;

use super::server::Server;
use super::{DEADLINE, Machine, Served};
use crate::debian;
use crate::lab::Lab;
use crate::process::Background;

/// Lets iPXE probe the cards and run `command`. Returns its console, and how each server ended.
pub(crate) fn run_ipxe(
    lab: &Lab,
    machine: &Machine,
    command: &str,
) -> Result<(String, Vec<Served>)> {
    let image = lab.fetch(&debian::IPXE)?.file("usr/lib/ipxe/ipxe.lkrn", "ipxe")?;
    let folder = tempfile::Builder::new().prefix("hcadiag-lab").tempdir()?;
    let (script, console) = (folder.path().join("script"), folder.path().join("console"));
    // A command that fails would end the script, and leave the BIOS waiting for a disk.
    fs::write(&script, format!("#!ipxe\n{command} ||\npoweroff\n"))?;
    let mut servers = Server::start_all(lab, machine, folder.path())?;

    let sockets: Vec<_> = servers.iter().map(|server| server.socket.as_path()).collect();
    let mut qemu = lab.parts().qemu_x86()?;
    qemu.args(machine.hardware(&sockets)).arg("-kernel").arg(image).arg("-initrd").arg(script);
    // Without graphics, the BIOS copies the screen to the serial port.
    qemu.args(["-machine", "graphics=off", "-serial", "stdio"]);
    let output = File::create(&console)?;
    let status =
        Background::start(qemu.stdout(output.try_clone()?).stderr(output))?.wait(DEADLINE)?;

    let screen = String::from_utf8_lossy(&fs::read(&console)?).into_owned();
    let screen = Regex::new(r"\x1b(\[[0-9;?]*)?[A-Za-z]|\r")?.replace_all(&screen, "").into_owned();
    let mut transcript = lab.transcript()?;
    writeln!(transcript, "--- console\n{screen}")?;
    let served = servers.iter_mut().map(Server::outcome).collect::<Result<Vec<_>>>()?;
    for Served { card, log, .. } in &served {
        write!(transcript, "--- server of {card}\n{log}")?;
    }
    ensure!(status.is_some_and(|it| it.success()), "iPXE did not power off:\n{screen}");
    Ok((screen, served))
}
