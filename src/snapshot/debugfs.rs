//! The counters that `mlx5_core` and `mlx5_ib` keep in debugfs.
//!
//! Only files that show a variable are read. Those of an EQ or a CQ would send a command.

use std::collections::BTreeMap;
use std::fs;
use std::io;

use hw_defs::adapters::Family;
use hw_defs::mlx5::Opcode;

use super::files::{Files, Unread};
use super::sources::Place;
use crate::base::units;
use crate::observation::{Command, CommandFailure};

pub(super) const FILE: &str = "debugfs.json";
const OF_A_COMMAND: [&str; 6] = [
    "n",
    "failed",
    "failed_mbox_status",
    "last_failed_errno",
    "last_failed_mbox_status",
    "last_failed_syndrome",
];
const OF_A_CACHE_ENTRY: [&str; 4] = ["cur", "size", "limit", "miss"];

/// By path below the function's folder. Commands that were never sent are left out.
#[derive(Default, serde::Serialize, serde::Deserialize)]
pub(super) struct Counters(BTreeMap<String, u64>);

pub(super) fn read(place: &Place, files: &mut Files) -> Result<(), Unread> {
    let folder = place.root.join("sys/kernel/debug/mlx5").join(&place.address);
    if let Err(error) = fs::read_dir(&folder) {
        return Err(if error.kind() == io::ErrorKind::NotFound {
            Unread::failed("debugfs is not mounted at /sys/kernel/debug")
        } else {
            error.into()
        });
    }
    let names = |within: &str| {
        let entries = fs::read_dir(folder.join(within)).into_iter().flatten().flatten();
        Vec::from_iter(
            entries.map(|entry| format!("{within}/{}", entry.file_name().to_string_lossy())),
        )
    };
    let (mut counters, mut refusal) = (Counters::default(), None);
    let mut number = |path: &str| match fs::read_to_string(folder.join(path)) {
        Ok(text) => units::parse_number(text.trim()).ok(),
        // Which files there are depends on the kernel's version.
        Err(error)
            if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory) =>
        {
            None
        }
        Err(error) => refusal.replace(error).and(None),
    };
    let mut paths = [names("pages"), vec!["commands/slots_inuse".to_owned()]].concat();
    for command in names("commands") {
        if ["n", "failed"]
            .iter()
            .any(|name| number(&format!("{command}/{name}")).is_some_and(|it| it != 0))
        {
            paths.extend(OF_A_COMMAND.map(|name| format!("{command}/{name}")));
        }
    }
    paths.extend(
        names("mr_cache")
            .iter()
            .flat_map(|entry| OF_A_CACHE_ENTRY.map(|name| format!("{entry}/{name}"))),
    );
    counters
        .0
        .extend(paths.into_iter().filter_map(|path| number(&path).map(|value| (path, value))));
    files.put_json(FILE, &counters);
    refusal.map_or(Ok(()), |error| Err(error.into()))
}

impl Counters {
    pub(super) fn get(&self, path: &str) -> Option<u64> {
        self.0.get(path).copied()
    }

    /// The commands that have failed, each with how often.
    pub(super) fn failed_commands(&self) -> impl Iterator<Item = (&str, u64)> {
        self.within("commands/", "/failed").filter(|(_, count)| *count != 0)
    }

    /// Firmware's last refusal of a command, and how many there were.
    pub(super) fn refusal(&self, name: &str) -> Option<(CommandFailure, u64)> {
        let get = |file| self.get(&format!("commands/{name}/{file}"));
        let failure = CommandFailure {
            command: Command { family: Family::Mlx5, opcode: Opcode::from_name(name)?.0 },
            modifier: None,
            status: get("last_failed_mbox_status")?.try_into().ok()?,
            syndrome: get("last_failed_syndrome").and_then(|it| it.try_into().ok()),
            delivery_status: 0,
        };
        Some((failure, get("failed_mbox_status").filter(|&count| count != 0)?))
    }

    /// `n` counts the commands that failed too.
    pub(super) fn live_keys(&self) -> Option<u64> {
        let succeeded = |name| {
            let get = |file| self.get(&format!("commands/{name}/{file}"));
            Some(get("n")?.saturating_sub(get("failed").unwrap_or(0)))
        };
        Some(succeeded("CREATE_MKEY")?.saturating_sub(succeeded("DESTROY_MKEY").unwrap_or(0)))
    }

    /// The cache's free keys, and those above twice an entry's limit, where `mr.c` starts to shrink it.
    pub(super) fn cached_keys(&self) -> Option<(u64, u64)> {
        let entry = |(name, keys): (&str, u64)| {
            let limit = self.get(&format!("mr_cache/{name}/limit")).unwrap_or(u64::MAX);
            (keys, keys.saturating_sub(limit.saturating_mul(2)))
        };
        self.within("mr_cache/", "/cur")
            .map(entry)
            .reduce(|a, b| (a.0.saturating_add(b.0), a.1.saturating_add(b.1)))
    }

    /// Whether an entry is below its limit, where `mr.c` refills it at once if firmware lets it.
    pub(super) fn cache_is_starved(&self) -> bool {
        self.within("mr_cache/", "/cur").any(|(name, keys)| {
            self.get(&format!("mr_cache/{name}/limit")).is_some_and(|limit| keys < limit)
        })
    }

    fn within(
        &self,
        folder: &'static str,
        file: &'static str,
    ) -> impl Iterator<Item = (&str, u64)> {
        self.0.iter().filter_map(move |(path, &value)| {
            Some((path.strip_prefix(folder)?.strip_suffix(file)?, value))
        })
    }
}
