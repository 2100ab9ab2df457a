//! Tells the few lines that may matter from the rest. It sets the speed on a large journal.

use std::sync::LazyLock;

use regex::bytes::Regex;

use super::devices::Devices;
use crate::address::PciAddress;

/// Every line with a format in `formats` holds one of these, in lower case.
#[rustfmt::skip]
const WORDS: &[&str] = &[
    "mlx", "mthca", "infiniband ", "mellanox", "_rxe", "rxe_", "rxe0", "cqe", "bogus cq", "syndrome",
    "reg_mr", "mtt entries", "00000000 ", "000: 00", "020: ", "030: ", "dmar", "fault reason", "amd-vi",
    "smmu", "vfio", "pcie bus error", "aer: ", "eeh: ", "pciehp", "dpc:", "] type 0", "to [bus",
    "failed with error", "genirq", "linux version", "oops", "unable to handle", "kernel bug at",
    "null pointer deref", "general protection", "corrupt", "overwritten", "warning: cpu", "warning: at",
    "blocked for more", "soft lockup", "kernel panic", "bad page state",
];
/// How a PCI address ends where it starts a message.
const ADDRESS_ENDS: [&str; 8] = [".0: ", ".1: ", ".2: ", ".3: ", ".4: ", ".5: ", ".6: ", ".7: "];

static WANTED: LazyLock<Regex> = LazyLock::new(|| {
    let words: Vec<String> =
        WORDS.iter().chain(&ADDRESS_ENDS).map(|word| regex::escape(word)).collect();
    super::regex(&words.join("|"))
});

#[derive(Default)]
pub(super) struct Sieve {
    lower: Vec<u8>,
}

impl Sieve {
    /// Whether the line is worth parsing. In passing, it notes which driver has which device.
    pub(super) fn wants(&mut self, line: &[u8], devices: &mut Devices) -> bool {
        self.lower.clear();
        self.lower.extend(line.iter().map(u8::to_ascii_lowercase));
        WANTED.find_iter(&self.lower).any(|found| {
            if !found.as_bytes().starts_with(b".") {
                return true;
            }
            driver_and_address(&self.lower[..found.start() + 2]).is_some_and(|(driver, address)| {
                devices.note_driver(address, driver);
                devices.family(address).is_some()
            })
        })
    }
}

fn driver_and_address(text: &[u8]) -> Option<(&str, PciAddress)> {
    let mut words = text.rsplit(|&byte| byte == b' ').map(str::from_utf8);
    let address =
        words.next()?.ok().filter(|word| word.len() >= "0000:00:00.0".len())?.parse().ok()?;
    let is_name = |c: char| c.is_ascii_alphanumeric() || c == '_';
    let driver = words.next()?.ok()?.rsplit(|c: char| !is_name(c) && c != '-').next()?;
    Some((driver, address))
}
