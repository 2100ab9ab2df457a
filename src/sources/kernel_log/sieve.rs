//! Tells the few lines that may matter from the rest. It sets the speed on a large journal.
//!
//! Each run of four bytes is looked up in a table. With this many words, in either letter case, that
//! is faster than the vector search of `regex`, whose fingerprints common text keeps hitting.

use super::devices::Devices;
use crate::base::PciAddress;
use crate::sources::listings;

/// Every message of the kernel with a format in `formats` holds one of these. Each line pays for a word whose
/// first four bytes are common, so some start in the middle.
#[rustfmt::skip]
const KERNEL_WORDS: &[&str] = &[
    "mlx4", "mlx5", "mthca", "infiniband ", "_rxe", "rxe_", "rxe0", "rxe1", " cqe", "bogus",
    "fw status", "go bit", "will cause a leak", "reg mr", "00000000 ", "000: 00", "020: ", "030: ", "dmar", "[fault reason", "amd-vi",
    "smmu", "vfio", "pcie bus error", "aer: ", "eeh: ", "pciehp", "dpc:", "] type 0", "[bus ",
    "probe of", "probe with", "genirq", "linux version", "oops", "unable to handle", "bug at ",
    "null pointer deref", "general protection", "corrupt", "overwritten", "warning: cpu", "warning: at",
    "blocked for more", "soft lockup", "panic - ", "bad page state", "[#1]", ", cpu#", "kasan: ", "kfence: ",
    "qp operation err", "t_var[", "t_ptr 0x", "_callra", "irisc", "synd 0x", "_sync 0x", "-- boot ", "-- reboot",
    "1:1 iommu", "ligible for iommu", "irq handler for", "oom-killer", "allocation failure", "give_pages",
    "pages counter", "cable removal", "ms after ",
];
/// The same for applications, whose formats are tried on no other lines.
#[rustfmt::skip]
const APPLICATION_WORDS: &[&str] = &[
    "net/ib", "ucx ", "ibv_", "rdma_create", "fi_mr_reg", "devx", "mem_reg", "mtt entries", "registering ",
    "to register", "register mr", "rdma_context.c", "worker_pool.c", "allocate mr", "allocate pd", "create mr", "create an mr",
    "create cq", "create qp", "create completion", "modify qp", "get context for", "locked memory", "memlock is",
    "completion with", "completion from", "syndrom", "hw_synd", "prov_err", "wc error", "cq error", "r on cq ", "polling ",
    "retry count", "otection error", "ccess error", "ngth error", "qp operation", "te operation e", "request error",
    "ib device", "detect devices", "specific driver", "available rnic", "verbs device", "pci driver",
    "rt number", "active ports", "nfabrics", "async event", "encountering an error", "mlx5_common: failed",
];
/// How a PCI address ends where it starts a message.
const ADDRESS_ENDS: [&str; 8] = [".0: ", ".1: ", ".2: ", ".3: ", ".4: ", ".5: ", ".6: ", ".7: "];
const SLOT_BITS: u32 = 15;
/// So many runs are looked up before one branch.
const BLOCK: usize = 8;

pub(super) struct Sieve {
    /// For each hash of four bytes, its place in `words`. The list at place 0 is empty.
    slots: Box<[u8; 1 << SLOT_BITS]>,
    words: Vec<Vec<&'static str>>,
}

fn slot(start: [u8; 4]) -> usize {
    const LOWER_CASE: u32 = 0x2020_2020;
    const GOLDEN_RATIO: u32 = 0x9e37_79b1;
    ((u32::from_le_bytes(start) | LOWER_CASE).wrapping_mul(GOLDEN_RATIO) >> (u32::BITS - SLOT_BITS))
        as usize
}

impl Sieve {
    pub(super) fn new() -> Self {
        let mut sieve = Self { slots: Box::new([0; _]), words: vec![Vec::new()] };
        for word in [KERNEL_WORDS, APPLICATION_WORDS, &listings::WORDS, &ADDRESS_ENDS].concat() {
            let start = word.as_bytes().first_chunk().expect("every word has four bytes");
            let place = &mut sieve.slots[slot(*start)];
            if *place == 0 {
                *place = sieve.words.len() as u8;
                sieve.words.push(Vec::new());
            }
            sieve.words[usize::from(*place)].push(word);
        }
        sieve
    }

    /// Whether the line is worth parsing. In passing, it notes which driver has which device.
    pub(super) fn wants(&self, line: &[u8], devices: &mut Devices) -> bool {
        let mut at = 0;
        while let Some(block) = line[at..].first_chunk::<{ BLOCK + 3 }>() {
            let places = block.array_windows().fold(0, |all, &start| all | self.slots[slot(start)]);
            if places != 0 && self.block_holds_word(line, at, devices) {
                return true;
            }
            at += BLOCK;
        }
        self.block_holds_word(line, at, devices)
    }

    #[inline]
    fn block_holds_word(&self, line: &[u8], from: usize, devices: &mut Devices) -> bool {
        let starts = line[from..].array_windows().take(BLOCK);
        (from..).zip(starts).any(|(at, &start)| match self.slots[slot(start)] {
            0 => false,
            place => self.confirms(place, line, at, devices),
        })
    }

    #[cold]
    fn confirms(&self, place: u8, line: &[u8], at: usize, devices: &mut Devices) -> bool {
        let is_here = |word: &&&str| {
            line[at..]
                .get(..word.len())
                .is_some_and(|text| text.eq_ignore_ascii_case(word.as_bytes()))
        };
        match self.words[usize::from(place)].iter().find(is_here) {
            Some(word) if word.starts_with('.') => driver_and_address(&line[..at + ".0".len()])
                .is_some_and(|(driver, address)| {
                    devices.note_other_driver(address, &driver.to_ascii_lowercase());
                    devices.is_adapter_on_some_node(address)
                }),
            word => word.is_some(),
        }
    }
}

pub(super) fn may_be_applications(lower: &str) -> bool {
    APPLICATION_WORDS.iter().any(|word| lower.contains(word))
}

fn driver_and_address(text: &[u8]) -> Option<(&str, PciAddress)> {
    let mut words = text.rsplit(|&byte| byte == b' ').map(str::from_utf8);
    let address =
        words.next()?.ok().filter(|word| word.len() >= "0000:00:00.0".len())?.parse().ok()?;
    let is_name = |c: char| c.is_ascii_alphanumeric() || c == '_';
    let driver = words.next()?.ok()?.rsplit(|c: char| !is_name(c) && c != '-').next()?;
    Some((driver, address))
}
