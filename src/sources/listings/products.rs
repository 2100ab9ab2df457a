//! Which adapter a tool means by a name. The names are those of the PCI id database.

use hw_defs::adapters::{self, Family, Product, VENDOR_MELLANOX};

/// The most particular first, each with its physical and its virtual function's id.
const NAMES: [(&str, u16, Option<u16>); 23] = [
    ("bluefield-4", 0xa2df, None),
    ("bluefield-3", 0xa2dc, None),
    ("bluefield-2", 0xa2d6, None),
    ("bluefield", 0xa2d2, Some(0xa2d3)),
    ("mlx5gen", 0x101e, Some(0x101e)),
    ("connectx-10", 0x1027, None),
    ("connectx-9", 0x1025, None),
    ("connectx-8", 0x1023, None),
    ("connectx-7", 0x1021, None),
    ("connectx-6 lx", 0x101f, None),
    ("connectx-6 dx", 0x101d, Some(0x101e)),
    ("connectx-6", 0x101b, Some(0x101c)),
    ("connectx-5 ex", 0x1019, Some(0x101a)),
    ("connectx-5", 0x1017, Some(0x1018)),
    ("connectx-4 lx", 0x1015, Some(0x1016)),
    ("connectx-4", 0x1013, Some(0x1014)),
    ("connect-ib", 0x1011, Some(0x1012)),
    ("connectx-3 pro", 0x1007, Some(0x1004)),
    ("connectx-3", 0x1003, Some(0x1004)),
    ("connectx-2 virtual", 0x1002, Some(0x1002)),
    ("mt25408a0-fcc-qi", 0x673c, None),
    ("mt25408a0-fcc-gi", 0x6732, None),
    ("mt25408a0-fcc-di", 0x634a, None),
];
const ARBEL_IN_TAVOR_MODE: u16 = 0x6278;
const ARBEL: u16 = 0x6282;

/// What else a card shows: its bridges, and the other functions of a BlueField.
const NO_ADAPTER: [&str; 4] = ["bridge", "management interfac", "crypto", "snap controller"];

/// The family and, where the lower-case name is exact enough, the product.
pub(super) fn by_name(name: &str) -> Option<(Family, Option<&'static Product>)> {
    if NO_ADAPTER.iter().any(|word| name.contains(word)) {
        return None;
    }
    let is_virtual = name.contains("virtual function") || name.contains("family vf");
    let known = NAMES.iter().find(|row| name.contains(row.0));
    let id = known.map(|&(_, own, of_vf)| of_vf.filter(|_| is_virtual).unwrap_or(own));
    match id.or_else(|| id_of_part(name)).and_then(|id| adapters::identify(VENDOR_MELLANOX, id)) {
        Some(product) => Some((product.family, Some(product))),
        None if name.contains("infinihost") => Some((Family::Mthca, None)),
        // Later generations have their number in the name.
        None if name.contains("connectx") && !name.contains("connectx-") => {
            Some((Family::Mlx4, None))
        }
        None => None,
    }
}

/// A part number such as MT26428 is the device id in decimal. One chip has an id for each mode.
fn id_of_part(name: &str) -> Option<u16> {
    let mut words = name.split([' ', '(', '[']);
    match words.find_map(|word| word.strip_prefix("mt")?.parse().ok())? {
        ARBEL_IN_TAVOR_MODE if !name.contains("compat") && !name.contains("tavor") => Some(ARBEL),
        id => Some(id),
    }
}

/// The ids that cards of ConnectX-3 and later show without firmware, and those of the older ones.
pub(super) fn is_recovery_id(id: u16) -> bool {
    matches!(id, 0x0191 | 0x01f6 | 0x01f8 | 0x01ff | 0x0209..=0x0221 | 0x5a45 | 0x5e8d | 0x6279)
}
