//! Debian's `mlx5_ib`, unmodified, with rdma-core above it, on the mlx5 models.

mod requests;

use std::collections::BTreeSet;

use anyhow::{Context, Result, ensure};
use hw_defs::Structure;
use hw_defs::mlx5::{CreateMkeyIn, KEY_VARIANT_BITS, Mkc, WQE_BLOCK_BYTES, WqeCtrlSeg};

use self::requests::Sent;
use super::Test;
use super::mlx5_core::{HARMLESS, UNMAP_AT_ONCE};
use super::snapshot::wait_for_log;
use crate::guest::{Guest, Machine};
use crate::guest_programs;
use crate::lab::Lab;
use crate::report::Report;

pub(super) const TESTS: &[Test] = &[
    Test::always("registers_and_unloads", |lab| registers_and_unloads(lab, Machine::default())),
    Test::always("runs_out_of_keys", runs_out_of_keys),
    Test::always("sends_what_hcadiag_sends", requests::sends_what_hcadiag_sends),
];

/// Each with its firmware and link layer.
const CARDS: [(&str, &str, &str); 3] = [
    ("cx4", "12.18.2000", "InfiniBand"),
    ("cx4lx", "14.29.1016", "Ethernet"),
    ("cx6dx", "22.44.1036", "Ethernet"),
];

/// Under this profile the key cache starts empty, and not with 6,120 keys that take 100 MiB.
const LOAD_WITH_EMPTY_CACHE: &str =
    "modprobe mlx5_core prof_sel=1; modprobe mlx5_ib; modprobe ib_uverbs";
const NOTHING_LEFT: &str = "firmware stops, with no object left";

fn with_verbs(lab: &Lab, mut machine: Machine) -> Result<Machine> {
    machine.programs.push(guest_programs::hold_regions(lab)?);
    Ok(Machine { verbs: true, verbose_servers: true, ..machine })
}

fn rdma_device(guest: &mut Guest, card: usize) -> Result<String> {
    Ok(guest.ok(&format!("ls /sys/bus/pci/devices/$DEV{card}/infiniband"))?.trim().to_owned())
}

/// Starts an application that registers `count` regions, and returns its process id and its word.
fn hold(guest: &mut Guest, device: &str, count: usize) -> Result<(String, String)> {
    let said = guest.ok(&format!(
        "rm -f held; hold-regions {device} {count} >held 2>&1 &
         until [ -s held ]; do usleep 50000; done; echo $! $(cat held)"
    ))?;
    let (process, word) = said.trim().split_once(' ').context("the application said nothing")?;
    Ok((process.to_owned(), word.to_owned()))
}

/// Its regions are deregistered before it is gone.
fn end(guest: &mut Guest, process: &str) -> Result<()> {
    guest
        .ok(&format!("kill {process}; while [ -e /proc/{process} ]; do usleep 50000; done"))
        .map(drop)
}

/// `machine` gives all but the cards.
pub(super) fn registers_and_unloads(lab: &Lab, machine: Machine) -> Result<()> {
    let cards = Machine::with(CARDS.map(|card| card.0)).cards;
    let mut guest = lab.boot(&with_verbs(lab, Machine { cards, ..machine })?)?;
    guest.ok(UNMAP_AT_ONCE)?;
    guest.dmesg()?;
    guest.ok(LOAD_WITH_EMPTY_CACHE)?;
    for (card, (_, firmware, link_layer)) in CARDS.into_iter().enumerate() {
        let device = rdma_device(&mut guest, card)?;
        let info = guest.ok(&format!("ibv_devinfo -v -d {device} | tr -d '\\t'"))?;
        for line in [
            &format!("fw_ver:{firmware}"),
            &format!("link_layer:{link_layer}"),
            "state:PORT_DOWN (1)",
            "max_mtu:4096 (5)",
            "max_mr:16777216",
        ] {
            ensure!(info.lines().any(|it| it == line), "no `{line}` in:\n{info}");
        }
        let has_gid = info.contains("GID[  0]:fe80:0000:0000:0000:0200:15b3");
        ensure!(has_gid == (link_layer == "InfiniBand"), "{info}");
        reuses_cached_keys(&mut guest, card, &device)?;
    }
    guest.ok("rmmod mlx5_ib mlx5_core")?;

    let log = guest.dmesg()?;
    let is_trouble = |line: &&str| {
        ["mlx5", "infiniband", "DMAR", "WARNING"].iter().any(|source| line.contains(source))
            && !HARMLESS.iter().any(|harmless| line.contains(harmless))
    };
    let trouble = Vec::from_iter(log.lines().filter(is_trouble));
    ensure!(trouble.is_empty(), "the kernel complained:\n{}", trouble.join("\n"));
    for (card, (name, ..)) in CARDS.into_iter().enumerate() {
        ensure!(guest.served(card, NOTHING_LEFT) == 1, "objects were left on {name}");
        for words in ["firmware refuses", "firmware fails"] {
            ensure!(guest.served(card, words) == 0, "the server of {name} says `{words}`");
        }
    }
    guest.finish()
}

/// Each region takes a free key and a UMR. A second UMR frees the key, and the next region gets it.
fn reuses_cached_keys(guest: &mut Guest, card: usize, device: &str) -> Result<()> {
    const REGIONS: usize = 20;
    let mut round = || {
        Sent::during(guest, card, |guest| {
            let (process, word) = hold(guest, device, REGIONS)?;
            ensure!(word == format!("held {REGIONS}: all"), "{device}: {word}");
            end(guest, &process)
        })
    };
    let rounds = [round()?, round()?];
    let keys_set = |sent: &Sent, free: bool| {
        let context =
            |request: &[u8]| Mkc::copied_from(request.get(WQE_BLOCK_BYTES..).unwrap_or_default());
        let requests = sent.work.iter().filter(|request| context(request).free() == free);
        BTreeSet::from_iter(
            requests.map(|request| WqeCtrlSeg::copied_from(request).imm() >> KEY_VARIANT_BITS),
        )
    };
    for sent in &rounds {
        let registered = keys_set(sent, false);
        ensure!(registered.len() == REGIONS, "{device}: UMRs registered {registered:x?}");
        ensure!(keys_set(sent, true) == registered, "{device}: UMRs freed other keys");
    }
    let made = rounds.map(|sent| {
        sent.keys.iter().filter(|input| CreateMkeyIn::copied_from(input).mkc().free()).count()
    });
    ensure!(made[0] >= REGIONS && made[1] == 0, "{device}: the rounds made {made:?} free keys");
    Ok(())
}

/// The lines expected are those of a public kernel log of a ConnectX-4 Lx.
fn runs_out_of_keys(lab: &Lab) -> Result<()> {
    const LIMIT: usize = 7000;
    // The cache's keys take 25,000 pages, and QEMU is slow to pass on each mapping.
    let machine = Machine {
        append: "iommu=pt".to_owned(),
        ..Machine::with([format!("cx4lx:mkey-limit={LIMIT}")])
    };
    let mut guest = lab.boot(&with_verbs(lab, machine)?)?;
    guest.ok("modprobe mlx5_ib; modprobe ib_uverbs; cd /sys/kernel/debug/mlx5/$DEV0/mr_cache
              for entry in *; do
                  while [ $(cat $entry/cur) -lt $((2 * $(cat $entry/limit))) ]; do usleep 250000; done
              done")?;
    Report::in_guest(&mut guest, "snapshot $DEV0")?.clean()?;

    let device = rdma_device(&mut guest, 0)?;
    let (process, word) = hold(&mut guest, &device, LIMIT)?;
    let regions =
        word.strip_prefix("held ").and_then(|it| it.strip_suffix(": Cannot allocate memory"));
    let regions = regions.with_context(|| format!("the application said `{word}`"))?;
    for line in [
        "infiniband .*: create_mkey_warn:.*: async reg mr failed. status -121",
        "mlx5_core .*: mlx5_cmd_out_err:.*: CREATE_MKEY(0x200) op_mod(0x0) failed, \
         status limits exceeded(0x8), syndrome (0x59c8a4), err(-12)",
    ] {
        wait_for_log(&mut guest, line)?;
    }
    let reason = "firmware refuses CREATE_MKEY: a fault limits the keys";
    ensure!(guest.served(0, reason) > 0, "the server did not log `{reason}`");

    guest.ok("dmesg >kernel.log")?;
    let explained = Report::in_guest(&mut guest, "explain kernel.log")?.blames("mkey.limit")?;
    ensure!(explained.problems() == ["mkey.limit"], "{explained}");
    let holder = format!("process {process} (hold-regions) holds {regions} of them");
    names_the_holder(&mut guest, &holder, LIMIT)?;
    end(&mut guest, &process)?;
    // The keys are back in the cache, where the next application finds them.
    let (process, word) = hold(&mut guest, &device, 300)?;
    ensure!(word == "held 300: all", "the next application said `{word}`");
    names_the_holder(&mut guest, "nobody on this function", LIMIT)?;
    end(&mut guest, &process)?;

    Report::in_guest(&mut guest, "bind $DEV0")?.exits(0)?;
    ensure!(guest.served(0, NOTHING_LEFT) == 1, "the kernel's drivers left objects");
    let fill = Report::in_guest(&mut guest, "mkey fill $DEV0 --kind cache")?.clean()?;
    let (keys, finding) = (&fill.json["mkey"], &fill.json["findings"][0]);
    ensure!(keys["stopped_by"] == "firmware" && keys["created"] == LIMIT, "{fill}");
    ensure!(finding["code"] == "mkey.limit" && finding.to_string().contains("0x59c8a4"), "{fill}");
    guest.finish()
}

fn names_the_holder(guest: &mut Guest, holder: &str, keys: usize) -> Result<()> {
    let snapshot = Report::in_guest(guest, "snapshot $DEV0")?.blames("mkey.limit")?;
    let finding = snapshot.json["findings"][0].to_string();
    let counted = format!("made {keys} more keys than it has destroyed");
    ensure!(
        finding.contains(holder) && finding.contains(&counted),
        "no `{holder}`, or no `{counted}`:\n{snapshot}"
    );
    ensure!(snapshot.problems() == ["mkey.limit"], "{snapshot}");
    Ok(())
}
