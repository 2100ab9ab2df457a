//! The RDMA objects of a function, and who has its memory regions. The numbers are those of
//! Linux's `uapi/rdma/rdma_netlink.h`.

use std::collections::BTreeMap;
use std::io;
use std::time::Instant;

use netlink_sys::protocols::NETLINK_RDMA;
use serde::{Deserialize, Serialize};

use super::files::{Files, Unread};
use super::netlink::{Attributes, Netlink, Question, u32_attribute};
use super::sources::Place;

pub(super) const FILE: &str = "rdma-resources.json";
const MAX_USERS: usize = 64;

/// `RDMA_NL_NLDEV`, in its place in a message's type.
const NLDEV: u16 = 5 << 10;
const CMD_GET: u16 = 1;
const CMD_RES_GET: u16 = 9;
const CMD_RES_MR_GET: u16 = 13;

const DEV_INDEX: u16 = 1;
const DEV_NAME: u16 = 2;
const RES_SUMMARY: u16 = 15;
const RES_SUMMARY_ENTRY: u16 = 16;
const RES_SUMMARY_ENTRY_NAME: u16 = 17;
const RES_SUMMARY_ENTRY_CURR: u16 = 18;
const RES_PID: u16 = 28;
const RES_KERN_NAME: u16 = 29;
const RES_MR: u16 = 40;
const RES_MR_ENTRY: u16 = 41;
const RES_MRLEN: u16 = 45;

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Resources {
    /// By the kernel's name for the kind, such as `mr`.
    pub(super) counts: BTreeMap<String, u64>,
    /// The memory regions that are known to be a process's.
    pub(super) in_processes: u64,
    /// The deadline came before all regions were listed.
    #[serde(default)]
    pub(super) is_partial: bool,
    /// Those with the most regions, most first.
    pub(super) users: Vec<User>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct User {
    /// `None` for a module of the kernel.
    pub(super) pid: Option<u64>,
    pub(super) name: String,
    pub(super) regions: u64,
    bytes: u64,
}

pub(super) fn read(place: &Place, files: &mut Files) -> Result<(), Unread> {
    let (netlink, started) = (Netlink::open(NETLINK_RDMA)?, Instant::now());
    let ask = |command: u16, index: Option<u32>, take: &mut dyn FnMut(Attributes<'_>)| {
        let attributes = Vec::from_iter(index.map(|index| u32_attribute(DEV_INDEX, index)));
        let question = Question {
            kind: NLDEV | command,
            header: &[],
            is_dump: command != CMD_RES_GET,
            attributes,
        };
        netlink.ask(question, |answer| {
            take(answer);
            match started.elapsed() < place.timeout.mul_f32(0.8) {
                true => Ok(()),
                false => Err(io::Error::other(
                    "the regions are too many for the deadline; a longer --timeout lists all",
                )),
            }
        })
    };
    let mut indexes = Vec::new();
    ask(CMD_GET, None, &mut |device| {
        let is_own = device.text(DEV_NAME).is_some_and(|name| place.rdma_devices.contains(&name));
        indexes.extend(
            device.number(DEV_INDEX).filter(|_| is_own).and_then(|it| u32::try_from(it).ok()),
        );
    })?;
    if indexes.is_empty() {
        return Err(Unread::failed("its RDMA device is in another network namespace"));
    }
    let (mut resources, mut users) = (Resources::default(), BTreeMap::<_, (u64, u64)>::new());
    let listed = indexes.into_iter().try_for_each(|index| {
        ask(CMD_RES_GET, Some(index), &mut |answer| {
            for entry in answer.all(RES_SUMMARY).flat_map(|all| all.all(RES_SUMMARY_ENTRY)) {
                let count = resources
                    .counts
                    .entry(entry.text(RES_SUMMARY_ENTRY_NAME).unwrap_or_default())
                    .or_default();
                *count = count.saturating_add(entry.number(RES_SUMMARY_ENTRY_CURR).unwrap_or(0));
            }
        })?;
        ask(CMD_RES_MR_GET, Some(index), &mut |answer| {
            for region in answer.all(RES_MR).flat_map(|all| all.all(RES_MR_ENTRY)) {
                let (regions, bytes) =
                    users.entry((region.number(RES_PID), region.text(RES_KERN_NAME))).or_default();
                (*regions, *bytes) =
                    (*regions + 1, bytes.saturating_add(region.number(RES_MRLEN).unwrap_or(0)));
            }
        })
    });
    resources.is_partial = listed.is_err();
    for ((pid, module), (regions, bytes)) in users {
        let command = pid.and_then(|pid| std::fs::read(format!("/proc/{pid}/comm")).ok());
        let name = module.or(command.map(|name| String::from_utf8_lossy(&name).trim().to_owned()));
        resources.in_processes += if pid.is_some() { regions } else { 0 };
        resources.users.push(User {
            pid,
            name: name.unwrap_or_else(|| "?".to_owned()),
            regions,
            bytes,
        });
    }
    resources.users.sort_by_key(|user| std::cmp::Reverse(user.regions));
    resources.users.truncate(MAX_USERS);
    files.put_json(FILE, &resources);
    Ok(listed?)
}

impl User {
    pub(super) fn label(&self) -> String {
        match self.pid {
            Some(pid) => format!("process {pid} ({})", self.name),
            None => format!("the kernel's {}", self.name),
        }
    }
}
