//! The bytes of `mlx5_ib`'s keys and work requests beside hcadiag's, as one model received both.

use std::collections::BTreeMap;
use std::fs;

use anyhow::{Context, Result, bail, ensure};
use hw_defs::mlx5::{
    WQE_FENCE, WQE_INDEX, WQE_OPCODE, WQE_QPN, WQE_SEGMENTS, WQE_SIGNALED, create_mkey_in, mkc,
    mtt, wqe_ctrl_seg, wqe_data_seg, wqe_raddr_seg, wqe_umr_ctrl_seg,
};
use hw_defs::{Field, Layout};

use super::LOAD_WITH_EMPTY_CACHE;
use crate::guest::{Guest, Machine};
use crate::lab::{Lab, workspace};
use crate::process::output_of;
use crate::report::Report;
use crate::suites::headers::kernel_compiler;

/// Numbers and addresses that firmware or an allocator picks, and that may happen to be equal.
const PICKED_AT_RUN_TIME: &[&str] = &[
    "mkc.pd",
    "mkc.mkey_7_0",
    "wqe_ctrl_seg.wqe_index",
    "wqe_ctrl_seg.qpn",
    "wqe_ctrl_seg.imm",
    "wqe_raddr_seg.rkey",
    "wqe_data_seg.lkey",
    "wqe_data_seg.addr",
    "mtt.ptag_63_32",
    "mtt.ptag_31_8",
];

/// What `mlx5_ib` sets in the keys of kernel users where the card has the capability, and hcadiag
/// never does: each field, its capability, and the reason.
const LEFT_OFF: [(&str, &str, &str); 3] = [
    (
        "mkc.relaxed_ordering_write",
        "relaxed_ordering_write",
        "a write that the host reorders would be blamed on the key",
    ),
    ("mkc.relaxed_ordering_read", "relaxed_ordering_read", "so would a read"),
    ("mkc.ma_translation_mode", "ats", "a stale translation in the card's cache would be too"),
];

const CTRL_PARTS: Layout = Layout {
    fields: &[
        ("WQE_INDEX", WQE_INDEX),
        ("OPCODE", WQE_OPCODE),
        ("QPN", WQE_QPN),
        ("DS", WQE_SEGMENTS),
        ("FENCE", WQE_FENCE),
        ("SIGNALED", WQE_SIGNALED),
    ],
    ..wqe_ctrl_seg::LAYOUT
};

/// The structures of a message, each at its byte. The first that names a bit counts.
type Shape = &'static [(usize, Layout)];
const KEY: Shape = &[(16, mkc::LAYOUT), (0, create_mkey_in::LAYOUT)];
const UMR: Shape = &[
    (0, CTRL_PARTS),
    (0, wqe_ctrl_seg::LAYOUT),
    (16, wqe_umr_ctrl_seg::LAYOUT),
    (64, mkc::LAYOUT),
    (128, mtt::LAYOUT),
    (136, mtt::LAYOUT),
];
const WRITE: Shape = &[
    (0, CTRL_PARTS),
    (0, wqe_ctrl_seg::LAYOUT),
    (16, wqe_raddr_seg::LAYOUT),
    (32, wqe_data_seg::LAYOUT),
];

/// What a model received, in order.
pub(super) struct Sent {
    /// The inputs of CREATE_MKEY, without their lists.
    pub(super) keys: Vec<Vec<u8>>,
    pub(super) work: Vec<Vec<u8>>,
}

impl Sent {
    /// It needs `Machine::verbose_servers`.
    pub(super) fn during(
        guest: &mut Guest,
        card: usize,
        action: impl FnOnce(&mut Guest) -> Result<()>,
    ) -> Result<Self> {
        let before = guest.server_log(card).lines().count();
        action(guest)?;
        let log = guest.server_log(card);
        let after = |mark: &str| {
            let lines = log.lines().skip(before).filter_map(|line| line.split_once(mark));
            lines.map(|(_, bytes)| hex::decode(bytes)).collect::<Result<_, _>>()
        };
        Ok(Self { keys: after("model: CREATE_MKEY ")?, work: after("model: work request ")? })
    }

    fn by_script(guest: &mut Guest, script: &str) -> Result<Self> {
        Self::during(guest, 0, |guest| guest.ok(script).map(drop))
    }

    fn by_hcadiag(guest: &mut Guest, arguments: &str) -> Result<Self> {
        Self::during(guest, 0, |guest| Report::in_guest(guest, arguments)?.clean().map(drop))
    }
}

pub(super) fn sends_what_hcadiag_sends(lab: &Lab) -> Result<()> {
    let machine = Machine::with([card_with_every_key_option(lab)?]);
    let mut guest = lab.boot(&Machine { verbose_servers: true, ..machine })?;
    guest
        .ok(&format!("echo {} | xxd -r -p >fast-register.ko", hex::encode(fast_register(lab)?)))?;
    guest.ok(LOAD_WITH_EMPTY_CACHE)?;
    // An entry of the cache is named by the log of its pages. Five pages go to the one for eight.
    let mut cached = |order: u8| {
        let script = format!("echo 1 >/sys/kernel/debug/mlx5/$DEV0/mr_cache/{order}/limit");
        Sent::by_script(&mut guest, &script)
    };
    let caches = [("", cached(2)?), ("--size 20KiB", cached(3)?), ("--size 1MiB", cached(8)?)];
    let linux = Sent::by_script(&mut guest, "insmod fast-register.ko || { dmesg >&2; false; }")?;
    Report::in_guest(&mut guest, "bind $DEV0")?.exits(0)?;

    let mut unexplained = Vec::new();
    let mut compare = |what: &str, shape, linux: &[u8], ours: &[u8], expected: &[&str]| {
        let mut found = differences(shape, linux, ours);
        found.retain(|name, _| !PICKED_AT_RUN_TIME.contains(&name.as_str()));
        for name in expected {
            if found.remove(*name).is_none() {
                unexplained.push(format!("{what}: {name} no longer differs"));
            }
        }
        unexplained.extend(found.iter().map(|(name, values)| format!("{what}: {name} {values}")));
    };
    for (size, linux) in caches {
        let fill = format!("mkey fill $DEV0 --kind cache --max 1 {size}");
        let ours = Sent::by_hcadiag(&mut guest, &fill)?;
        let ([theirs], [own]) = (last(&linux.keys)?, last(&ours.keys)?);
        compare(&fill, KEY, theirs, own, &[]);
    }

    let ours = Sent::by_hcadiag(&mut guest, "mkey fastreg $DEV0 --cycles 1")?;
    let left_off = LEFT_OFF.map(|(field, ..)| field);
    let ([their_source, their_key], [key, source]) = (last(&linux.keys)?, last(&ours.keys)?);
    compare("the key to register", KEY, their_key, key, &left_off);
    compare("the key of the source", KEY, their_source, source, &left_off);
    let requests = [("registration", UMR), ("write", WRITE), ("invalidation", UMR)];
    let pairs = last::<3>(&linux.work)?.iter().zip(last::<3>(&ours.work)?);
    for ((what, shape), (theirs, own)) in requests.into_iter().zip(pairs) {
        compare(what, shape, theirs, own, &[]);
    }
    ensure!(unexplained.is_empty(), "{}", unexplained.join("\n"));
    guest.finish()
}

fn last<const N: usize>(messages: &[Vec<u8>]) -> Result<&[Vec<u8>; N]> {
    messages.last_chunk().with_context(|| format!("expected {N} messages: {messages:x?}"))
}

/// Every bit is compared, also those that no layout names.
fn differences(shape: Shape, linux: &[u8], ours: &[u8]) -> BTreeMap<String, String> {
    let values = |theirs, own| format!("is {theirs:#x} in Linux, and {own:#x} in hcadiag");
    if linux.len() != ours.len() {
        return [("the length".to_owned(), values(linux.len() as u64, ours.len() as u64))].into();
    }
    let fields = shape.iter().flat_map(|(start, layout)| {
        let scalars = layout.fields.iter().filter(|(_, field)| field.width <= 64);
        scalars.map(move |(name, field)| {
            let name = format!("{}.{}", layout.name, name.to_lowercase());
            (name, Field::new(start * 8 + field.offset, field.width))
        })
    });
    let fields = Vec::from_iter(fields);
    let bits = (0..linux.len() * 8).map(|bit| Field::new(bit, 1));
    let differing = bits.filter(|bit| bit.get(linux) != bit.get(ours)).map(|bit| {
        let holds =
            |field: &Field| (field.offset..field.offset + field.width).contains(&bit.offset);
        let named = fields.iter().find(|(_, field)| holds(field)).cloned();
        let (name, field) = named.unwrap_or_else(|| (format!("bit {:#x}", bit.offset), bit));
        (name, values(field.get(linux), field.get(ours)))
    });
    differing.collect()
}

/// `cx4`, since a connection over RoCE needs a network interface.
fn card_with_every_key_option(lab: &Lab) -> Result<String> {
    const TABLE: &str = "[mlx5.capabilities.general]\n";
    let card = fs::read_to_string(workspace().join("tools/model/cards/cx4.toml"))?;
    let Some((head, tail)) = card.split_once(TABLE) else { bail!("cx4.toml has no {TABLE}") };
    let options = LEFT_OFF.map(|(_, capability, _)| format!("{capability} = 1\n")).concat();
    let file = lab.scratch().join("cx4-key-options.toml");
    fs::write(&file, [head, TABLE, &options, tail].concat())?;
    Ok(file.display().to_string())
}

/// The module of `guest/fast-register.c`. One object file is all that the kernel needs.
fn fast_register(lab: &Lab) -> Result<Vec<u8>> {
    let module = lab.scratch().join("fast-register.ko");
    let mut cc = kernel_compiler(lab)?;
    cc.args(["-c", "-w", "-DMODULE", "-mcmodel=kernel", "-mno-red-zone", "-mgeneral-regs-only"]);
    cc.args(["-fno-stack-protector", "-fno-strict-aliasing", "-fno-asynchronous-unwind-tables"]);
    cc.arg("-fcf-protection=branch").arg(workspace().join("tools/lab/guest/fast-register.c"));
    output_of(cc.arg("-o").arg(&module))?;
    Ok(fs::read(module)?)
}
