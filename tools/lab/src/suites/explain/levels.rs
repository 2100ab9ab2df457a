//! `explain` on every message that Debian's drivers can print, one at a time.
//!
//! No error passes as routine, and no information or debug output warns. A message of the level
//! between them goes by its words, since the drivers log both timeouts and notices there.

use std::collections::HashSet;
use std::fs;
use std::process::Command;

use anyhow::{Result, ensure};
use regex::{Captures, Regex};

use super::formats::{self, Format, Tag};
use crate::kernel::Kernel;
use crate::lab::Lab;
use crate::process::output_of;
use crate::report::Report;

const ERROR: u8 = 3;
const WARNING: u8 = 4;
const ADDRESS: &str = "0000:01:00.0";

/// Each module, the tag of its device, and about half as many formats as it has: fewer would mean
/// that they are no longer found.
const MODULES: [(&str, &str, usize); 6] = [
    ("net/ethernet/mellanox/mlx5/core/mlx5_core", "mlx5_core 0000:01:00.0", 750),
    ("infiniband/hw/mlx5/mlx5_ib", "infiniband mlx5_0", 120),
    ("net/ethernet/mellanox/mlx4/mlx4_core", "mlx4_core 0000:01:00.0", 270),
    ("net/ethernet/mellanox/mlx4/mlx4_en", "mlx4_core 0000:01:00.0", 100),
    ("infiniband/hw/mlx4/mlx4_ib", "mlx4_core 0000:01:00.0", 90),
    ("infiniband/hw/mthca/ib_mthca", "ib_mthca 0000:01:00.0", 100),
];

const CONTINUES: &str = "it continues the message before it, whose finding takes it";
const ONLY_RECORD: &str = "mthca has no other record of this failure";
/// How a message ends that is an exception, and why it is one.
const EXCEPTIONS: [(&str, &str); 14] = [
    ("): start", "it only marks where mlx5's reset begins"),
    ("): end", "it only marks where mlx5's reset ends"),
    (": suspend was called", "a suspend is no failure"),
    (": resume was called", "a resume is no failure"),
    (": VF reset is not needed", "it reports that all is well"),
    (": device was reset successfully", "it reports a success"),
    ("EQ 0x1: Cons = 0x1, irqn = 0x1", CONTINUES),
    ("(Installed FW version is 1.1.1)", CONTINUES),
    ("supports only revisions 1 to 1", CONTINUES),
    ("BIOS or ACPI interrupt routing problem?", CONTINUES),
    ("Related WQE - qpn 0x1, wqe index 0x1, wqe size 0x1", CONTINUES),
    ("Scheduling port restart", CONTINUES),
    ("Command 1 completed with status 1", ONLY_RECORD),
    ("local QP operation err (QPN 1, WQE @ 1, CQN 1, index 1)", ONLY_RECORD),
];
/// Errors that name neither a driver nor a device, so that nothing shows them to be an adapter's.
const MAX_ANONYMOUS: usize = 25;

struct Message {
    level: u8,
    text: String,
}

/// What `explain` made of a message.
struct Outcome {
    warns: bool,
    is_adapters: bool,
    is_recognised: bool,
}

pub(super) fn every_message(lab: &Lab) -> Result<()> {
    let messages = messages(lab)?;
    let with_levels = explain(lab, &messages, |it| format!("<{}>[ 1.0] {}", it.level, it.text))?;
    let without = explain(lab, &messages, |it| format!("[ 1.0] {}", it.text))?;

    let (mut wrong, mut anonymous, mut excepted) = (Vec::new(), Vec::new(), HashSet::new());
    for ((message, outcome), plain) in messages.iter().zip(&with_levels).zip(&without) {
        let fault = match message.level {
            ..=ERROR if !outcome.is_adapters && !outcome.warns => {
                anonymous.push(&*message.text);
                continue;
            }
            ..=ERROR if !outcome.warns => "an error passes as routine",
            ..=ERROR if !plain.warns && plain.is_recognised => {
                "without its level, an error passes as routine"
            }
            level if level > WARNING && outcome.warns => "a lesser message warns",
            _ => continue,
        };
        match EXCEPTIONS.iter().find(|(end, _)| message.text.ends_with(end)) {
            Some(exception) => drop(excepted.insert(exception)),
            None => wrong.push(format!("{fault}: {}", message.text)),
        }
    }
    let unused = EXCEPTIONS.iter().filter(|exception| !excepted.contains(exception));
    wrong.extend(unused.map(|(end, reason)| format!("no longer an exception ({reason}): {end}")));
    ensure!(wrong.is_empty(), "{}", wrong.join("\n"));
    ensure!(
        anonymous.len() <= MAX_ANONYMOUS,
        "too many errors name no adapter:\n{}",
        anonymous.join("\n")
    );

    let count = |wanted: fn(u8) -> bool, outcomes: &[Outcome]| {
        let own = messages.iter().zip(outcomes).filter(|(message, _)| wanted(message.level));
        format!("{} of {}", own.clone().filter(|(_, outcome)| outcome.warns).count(), own.count())
    };
    for (which, outcomes) in [("with levels", &with_levels), ("without", &without)] {
        println!(
            "       {which}, these warn: {} errors, {} warnings, {} lesser messages",
            count(|level| level <= ERROR, outcomes),
            count(|level| level == WARNING, outcomes),
            count(|level| level > WARNING, outcomes),
        );
    }
    println!("       {} errors name no driver or device", anonymous.len());
    Ok(())
}

fn messages(lab: &Lab) -> Result<Vec<Message>> {
    let conversion = Regex::new(r"%[-#+ \d.*]*(?:hh|h|ll|l|z)?(p\w*|[a-zA-Z%])")?;
    let names_its_device = Regex::new(r"^(mlx4_en|mthca) %s:")?;
    let (parts, mut messages) = (lab.parts(), Vec::new());
    let drivers = lab.kernel(Kernel::Stable)?.modules.join("drivers");
    for (path, device, least) in MODULES {
        let (packed, module) =
            (drivers.join(format!("{path}.ko.xz")), lab.scratch().join("module.ko"));
        fs::write(&module, output_of(Command::new(parts.busybox()?).arg("xzcat").arg(packed))?)?;
        let formats = formats::of_module(&module)?;
        ensure!(formats.len() >= least, "only {} formats were found in {path}", formats.len());
        for Format { level, tag, text } in formats {
            let text = names_its_device.replace(&text, format!("$1 {ADDRESS}:"));
            let text = conversion
                .replace_all(&text, |it: &Captures<'_>| if &it[1] == "s" { "name" } else { "1" });
            let text = text.trim().replace('\n', " ");
            let text = match tag {
                Tag::Device => format!("{device}: {text}"),
                Tag::Interface => format!("{device} eth0: {text}"),
                Tag::EnPrint => format!("mlx4_en: eth0: {text}"),
                Tag::None => text,
            };
            messages.push(Message { level, text });
        }
    }
    Ok(messages)
}

/// Each message gets a file, since files are judged apart.
fn explain(lab: &Lab, messages: &[Message], line: fn(&Message) -> String) -> Result<Vec<Outcome>> {
    let folder = tempfile::tempdir_in(lab.scratch())?;
    let files = Vec::from_iter(
        (0..messages.len()).map(|index| format!("{}/{index}", folder.path().display())),
    );
    for (file, message) in files.iter().zip(messages) {
        fs::write(file, line(message))?;
    }
    let arguments = Vec::from_iter(["explain"].into_iter().chain(files.iter().map(String::as_str)));
    let report =
        Report::wait_for(Report::start(lab.hcadiag()?, &arguments)?, &["explain", "FILE…"])?;
    let problems = report.list("/findings").iter().filter(|finding| finding["severity"] != "note");
    let warning: HashSet<_> = problems.filter_map(|finding| finding["file"].as_str()).collect();
    let logs = report.list("/logs");
    ensure!(logs.len() == files.len(), "{} of {} files were read", logs.len(), files.len());
    let outcomes = files.iter().zip(logs).map(|(file, log)| Outcome {
        warns: warning.contains(&**file),
        is_adapters: log["adapter_lines"] != 0,
        is_recognised: log["unrecognised"] == 0,
    });
    Ok(outcomes.collect())
}
