//! The model's gateway before mstflint and `mlx5_core`, and hcadiag's use of it under signals.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};

use super::Test;
use super::snapshot::{send_nop, wait_for_log};
use crate::guest::{Guest, Machine};
use crate::lab::Lab;
use crate::report::Report;

pub(super) const TESTS: &[Test] = &[
    Test::always("mstflint_and_linux_accept_it", mstflint_and_linux_accept_it),
    Test::always("no_signal_leaves_a_semaphore_held", no_signal_leaves_a_semaphore_held),
];

/// Each register, the fields that `reg` is given, and how many of its fields mstreg must have too.
const REGISTERS: [(&str, &str, usize); 10] = [
    ("MGIR", "", 18),
    ("MTCAP", "", 2),
    ("MTMP", "sensor_index=0", 8),
    ("MPEIN", "", 18),
    ("MPCNT", "grp=0", 11),
    ("MCIA", "module=0 i2c_device_address=0x50 device_address=20 size=8", 7),
    ("PMAOS", "module=0", 6),
    ("PAOS", "local_port=1", 7),
    ("PTYS", "local_port=1 proto_mask=4", 20),
    ("DTOR", "", 10),
];

fn mstflint_and_linux_accept_it(lab: &Lab) -> Result<()> {
    let cards = ["cx6dx", "cx4lx:fw-reset-request=NOP"];
    let mut guest = lab.boot(&Machine { mstflint: true, ..Machine::with(cards) })?;
    let chips = guest.ok("mstmcra $DEV0 0xf0014; mstmcra $DEV1 0xf0014")?;
    ensure!(chips.split_whitespace().eq(["0x00000212", "0x0000020b"]), "{chips}");
    guest.ok("modprobe mlx5_core")?;
    let database = std::fs::read_to_string(lab.parts().register_database()?)?;
    let mut compared = 0;
    for (register, fields, least) in REGISTERS {
        let alike = compare(&mut guest, &database, register, fields)?;
        ensure!(alike >= least, "only {alike} fields of {register} were compared");
        compared += alike;
    }
    println!("       {compared} fields agree with mstreg");
    let temperature = guest.ok("mstmget_temp -d $DEV0")?;
    ensure!(temperature.trim() == "45", "{temperature}");

    let nop = send_nop(&guest.devices[1]);
    guest.ok(&nop)?;
    wait_for_log(&mut guest, "health recovery succeeded")?;
    wait_for_log(&mut guest, "Issuing FW Reset")?;
    let recovered =
        Report::in_guest(&mut guest, "snapshot $DEV1 --gateway --output s.tar.gz")?.exits(0)?;
    ensure!(recovered.to_string().contains("fw_fatal is healthy again"), "{recovered}");
    // Linux's dump has the words that hcadiag reads, and its marker in the holes.
    guest.ok("tar xzf s.tar.gz")?;
    let linux = guest
        .ok("od -An -v -tx4 -w4 hcadiag-snapshot/devlink-dump-fw_fatal.bin | grep -v badacce5")?;
    let own = guest.ok("cut -c14- hcadiag-snapshot/crdump.txt")?;
    ensure!(
        own.lines().count() == 512 && linux.split_whitespace().eq(own.split_whitespace()),
        "{linux}\n{own}"
    );
    guest.finish()
}

/// Gives the number of fields that both programs show, all of which must agree.
fn compare(guest: &mut Guest, database: &str, register: &str, fields: &str) -> Result<usize> {
    let own =
        Report::in_guest(guest, &format!("reg $DEV0 {register} {fields} --gateway"))?.clean()?;
    let indexes = indexes(database, register, fields)?;
    let shown = guest.ok(&format!("mstreg -d $DEV0 --reg_name {register} --get {indexes}"))?;
    let row = |line: &str| {
        let (name, value) = line.split_once("| 0x")?;
        Some((name.trim().to_lowercase(), u64::from_str_radix(value.trim(), 16).ok()?))
    };
    let mut theirs: BTreeMap<String, u64> = shown.lines().filter_map(row).collect();
    if register == "DTOR" {
        // mstreg shows each timeout as a value and a multiplier, in order and without its name.
        let halves = Vec::from_iter(shown.lines().filter_map(row).map(|(_, half)| half));
        let names = own.list("/register/fields").iter().filter_map(|it| it["name"].as_str());
        let words = halves.as_chunks().0.iter().map(|[value, multiplier]| multiplier << 29 | value);
        theirs = names.map(str::to_owned).zip(words).collect();
    }
    let mut alike = 0;
    for field in own.list("/register/fields") {
        let (name, value) = (
            field["name"].as_str().unwrap_or_default(),
            field["value"].as_str().unwrap_or_default(),
        );
        if let Some(theirs) = theirs.get(&name.replace("temp_", "temperature_")) {
            ensure!(value == format!("{theirs:#x}"), "{register} {name} is {value}:\n{shown}");
            alike += 1;
        }
    }
    Ok(alike)
}

/// mstreg wants a value for every field that its database calls an index.
fn indexes(database: &str, register: &str, given: &str) -> Result<String> {
    let selected =
        database.lines().find(|line| line.contains(&format!("selected_by=\"{register}\"")));
    let node = selected
        .and_then(|line| super::headers::attribute(line, "subnode"))
        .context("no such register")?;
    let names =
        super::headers::fields_of(database, node).filter(|line| line.contains("access=\"INDEX\""));
    let values = names.filter_map(|line| super::headers::attribute(line, "name")).map(|name| {
        let given = given.split(' ').find(|pair| pair.split('=').next() == Some(name));
        given.map_or(format!("{name}=0"), str::to_owned)
    });
    let list = Vec::from_iter(values).join(",");
    Ok(if list.is_empty() { list } else { format!("--indexes {list}") })
}

/// On the second card ICMD never answers, so its semaphore is held for most of a run.
fn no_signal_leaves_a_semaphore_held(lab: &Lab) -> Result<()> {
    const ROUNDS: u32 = 24;
    let mut guest =
        lab.boot(&Machine { verbose_servers: true, ..Machine::with(["cx4lx", "cx4lx:fw-stall"]) })?;
    let (mut seed, mut cut_short) = (15_u32, 0);
    for round in 0..ROUNDS {
        seed = seed.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
        let (signal, command) = (
            ["INT", "TERM"][round as usize % 2],
            ["snapshot $DEV", "reg $DEV MGIR"][round as usize / 2 % 2],
        );
        let card = usize::from(round % 3 == 2);
        let before = guest.served(card, "model: gateway");
        // The wait begins once it has config space open, and the reset clears an ICMD that hangs.
        let ran = guest.run(&format!(
            "DEV=$DEV{card}; echo 1 >/sys/bus/pci/devices/$DEV/reset
             hcadiag {command} --gateway >/dev/null & pid=$!
             until ls -l /proc/[0-9]*/fd 2>/dev/null | grep -q 'lrwx.*config' || [ ! -e /proc/$pid/fd/0 ]; do :; done
             usleep {}; kill -{signal} $pid; wait $pid",
            (seed >> 8) % 200_000
        ))?;
        cut_short += u32::from(ran.status > 128 && guest.served(card, "model: gateway") > before);
        let held = guest.ok(&format!(
            "P=\"setpci -s $DEV{card}\"; $P cc.l; $P cc.l=7 c4.l=a d0.l=0; $P d4.l; $P cc.l=0"
        ))?;
        ensure!(held.split_whitespace().eq(["00000000"; 2]), "round {round} left {held}:\n{ran}");
    }
    println!("       {cut_short} of {ROUNDS} runs were cut short at the gateway");
    ensure!(cut_short >= ROUNDS / 4, "too few signals came in time");
    guest.finish()
}
