//! One function in the output of `lspci`, with any of `-n`, `-nn`, `-D`, `-k` and `-v` to `-vvv`.

use std::sync::LazyLock;

use hw_defs::adapters::{self, Family, Product, VENDOR_MELLANOX};
use regex::Regex;

use super::{Entry, Label, Line, products, short, word_after};
use crate::base::PciAddress;

/// The status bits of AER that enumeration sets on sound cards.
const HARMLESS_BITS: [&str; 2] = ["UnsupReq", "AdvNonFatalErr"];
const MAX_BITS: usize = 32;
const MAX_HEADING_BYTES: usize = 300;

/// An address, which people may trim off, a class, and the device.
static HEADING: LazyLock<Regex> = LazyLock::new(|| {
    let pattern = r"(?x-u)
        (?:(?:^|\s)(?<address>(?:[0-9a-f]{4,5}:)?[0-9a-f]{2}:[0-9a-f]{2}\.[0-7])\s|^)
        (?<class>(?:class\s)?[0-9a-f]{4}|(?:[a-z]+\s){1,2}controller|infiniband|pci\sbridge)
        (?:\s\[[0-9a-f]{4}\])?:\s(?<device>[[:print:]]+)";
    Regex::new(pattern).expect("the pattern is fixed, and tested")
});

pub(super) enum Kind {
    Adapter(Family, Option<&'static Product>),
    InFlashRecovery,
    Bridge,
    Other,
}

/// A value, and the line that shows it.
pub(super) type Shown<T> = Option<(u64, T)>;

/// Of each field the first counts, since `grep` may have dropped the next function's heading.
#[derive(Default)]
pub(super) struct Fields {
    pub(super) driver: Option<String>,
    /// Speed in GT/s, and width.
    pub(super) link_capability: Option<(f32, u32)>,
    pub(super) link_status: Shown<(f32, u32)>,
    pub(super) aspm: Option<String>,
    /// The maximum payload and the maximum read request, in bytes.
    pub(super) payload: Shown<(u32, u32)>,
    pub(super) msix: Shown<Msix>,
    pub(super) uncorrectable: Shown<Vec<String>>,
    pub(super) corrected: Shown<Vec<String>>,
    pub(super) unassigned_bar: Shown<u8>,
    pub(super) secondary_bus: Option<u8>,
    pub(super) forwards_ari: Option<bool>,
    pub(super) virtual_functions: Shown<u32>,
    pub(super) first_vf_offset: Option<u32>,
}

#[derive(Clone, Copy)]
pub(super) struct Msix {
    pub(super) is_enabled: bool,
    pub(super) is_masked: bool,
    pub(super) vectors: u32,
}

pub(super) struct Function {
    pub(super) line: u64,
    pub(super) node: Option<String>,
    pub(super) address: Option<PciAddress>,
    class: String,
    /// What follows the class in the heading.
    device: String,
    has_unknown_header: bool,
    /// The label of the last field, whose value may go on over several lines.
    section: String,
    is_past_bars: bool,
    pub(super) fields: Fields,
}

impl Function {
    pub(super) fn begin(line: &Line<'_>) -> Option<Self> {
        let found = HEADING.captures(line.lower)?;
        let device = &found["device"];
        let function = Self {
            line: line.number,
            node: line.node.map(String::from),
            address: found.name("address").and_then(|address| address.as_str().parse().ok()),
            class: short(&found["class"]),
            device: device[..device.len().min(MAX_HEADING_BYTES)].to_owned(),
            has_unknown_header: false,
            section: String::new(),
            is_past_bars: false,
            fields: Fields::default(),
        };
        (function.is_bridge() || function.is_mellanox()).then_some(function)
    }

    fn is_bridge(&self) -> bool {
        self.class == "pci bridge" || self.class.ends_with("0604")
    }

    fn is_mellanox(&self) -> bool {
        self.device.contains("mellanox") || self.ids().is_some()
    }

    /// As `-n` and `-nn` print them, or as a device that the database lacks is named.
    pub(super) fn ids(&self) -> Option<(u16, u16)> {
        let after = |key| u16::from_str_radix(self.device.split_once(key)?.1.get(..4)?, 16).ok();
        let unnamed = || after(" device ").filter(|_| self.device.contains("mellanox"));
        (after("15b3:").or_else(unnamed).map(|id| (VENDOR_MELLANOX, id)))
            .or_else(|| after("1867:").map(|id| (0x1867, id)))
    }

    pub(super) fn kind(&self) -> Kind {
        let by_id = self.ids().and_then(|(vendor, device)| adapters::identify(vendor, device));
        let is_recovering = self.ids().is_some_and(|ids| products::is_recovery_id(ids.1))
            || self.device.contains("flash recovery");
        match by_id {
            Some(product) => Kind::Adapter(product.family, Some(product)),
            None if self.is_bridge() => Kind::Bridge,
            None if is_recovering => Kind::InFlashRecovery,
            None => {
                products::by_name(&self.device).map_or(Kind::Other, |it| Kind::Adapter(it.0, it.1))
            }
        }
    }

    pub(super) fn reads_all_ones(&self) -> bool {
        self.has_unknown_header || self.device.replace(' ', "").contains("(revff)")
    }

    pub(super) fn link_layer(&self) -> Option<&'static str> {
        match self.class.trim_start_matches("class ") {
            "0200" | "ethernet controller" => Some("Ethernet"),
            "0207" | "0c06" | "infiniband" | "infiniband controller" => Some("InfiniBand"),
            _ => None,
        }
    }

    pub(super) fn entry(&self) -> Entry {
        let label = self
            .address
            .map_or_else(|| Label::Name(format!("the card of line {}", self.line)), Label::Address);
        Entry::new(
            &Line { number: self.line, node: self.node.as_deref(), text: "", lower: "" },
            label,
        )
    }

    pub(super) fn read(&mut self, line: &Line<'_>) {
        let (number, lower) = (line.number, line.lower);
        // Mail and terminals wrap a heading, whose end has the mode, the ids and the revision.
        let is_rest = lower.ends_with([')', ']']) && !lower.contains(": ");
        if number == self.line + 1 && is_rest && lower.len() <= MAX_HEADING_BYTES {
            self.device += &format!(" {lower}");
        }
        self.has_unknown_header |= lower.contains("unknown header type 7f");
        self.is_past_bars |= lower.starts_with("capabilities:");
        if let Some(label) = lower.split(' ').next().and_then(|word| word.strip_suffix(':')) {
            self.section = short(label);
        }

        let fields = &mut self.fields;
        let count = |key| word_after(lower, key)?.parse::<u32>().ok();
        let flag = |name: &str| word_after(lower, name).map(|sign| sign == "+");
        match self.section.as_str() {
            "lnkcap" => keep(&mut fields.link_capability, link(lower)),
            "lnksta" => show(&mut fields.link_status, number, link(lower)),
            "lnkctl" => keep(
                &mut fields.aspm,
                line.text.split_once("ASPM ").and_then(|it| it.1.split(';').next()).map(short),
            ),
            "devctl2" => keep(&mut fields.forwards_ari, flag("arifwd")),
            "uesta" => add_set_bits(&mut fields.uncorrectable, line),
            "cesta" => add_set_bits(&mut fields.corrected, line),
            "bus" => keep(
                &mut fields.secondary_bus,
                word_after(lower, "secondary=").and_then(|bus| u8::from_str_radix(bus, 16).ok()),
            ),
            _ => {}
        }
        show(&mut fields.payload, number, count("maxpayload ").zip(count("maxreadreq ")));
        show(&mut fields.virtual_functions, number, count("number of vfs:"));
        keep(&mut fields.first_vf_offset, count("vf offset:"));
        keep(&mut fields.driver, word_after(lower, "kernel driver in use:").map(short));
        let msix = || {
            let vectors = count("count=").or_else(|| count("tabsize="))?;
            let is_masked = flag("masked").or_else(|| flag("mask"))?;
            Some(Msix { is_enabled: flag("msi-x: enable")?, is_masked, vectors })
        };
        show(&mut fields.msix, number, msix());
        if !self.is_past_bars
            && ["memory at <unassigned>", "memory at <ignored>"].iter().any(|it| lower.contains(it))
        {
            let bar =
                word_after(lower, "region").and_then(|bar| bar.trim_end_matches(':').parse().ok());
            show(&mut fields.unassigned_bar, number, bar.or(Some(0)));
        }
    }
}

fn keep<T>(field: &mut Option<T>, value: Option<T>) {
    *field = field.take().or(value);
}

fn show<T>(field: &mut Shown<T>, line: u64, value: Option<T>) {
    keep(field, value.map(|value| (line, value)));
}

/// A virtual function has no link of its own, and shows a width of 0.
fn link(lower: &str) -> Option<(f32, u32)> {
    let speed: f32 = word_after(lower, "speed ")?.strip_suffix("gt/s")?.parse().ok()?;
    let width = word_after(lower, "width x")?.parse().ok()?;
    (speed.is_finite() && width > 0).then_some((speed, width))
}

fn add_set_bits(field: &mut Shown<Vec<String>>, line: &Line<'_>) {
    let (first_line, bits) = field.get_or_insert((line.number, Vec::new()));
    // The newest versions take three lines.
    if line.number <= *first_line + 2 {
        let set = line.text.split(' ').filter_map(|word| word.strip_suffix('+'));
        let grave = set.filter(|bit| !HARMLESS_BITS.iter().any(|it| it.eq_ignore_ascii_case(bit)));
        bits.extend(grave.map(short).take(MAX_BITS));
    }
}
