//! Which PCI ids are Mellanox adapters. Source: the id tables of the three Linux drivers.

/// Mellanox's vendor id.
pub const VENDOR_MELLANOX: u16 = 0x15b3;
/// Topspin's vendor id, under which InfiniHost boards were also sold.
const VENDOR_TOPSPIN: u16 = 0x1867;

/// A generation of adapters with one command interface, named after its Linux driver.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Family {
    /// InfiniHost.
    Mthca,
    /// ConnectX to ConnectX-3.
    Mlx4,
    /// Connect-IB, and ConnectX-4 and later.
    Mlx5,
}

impl Family {
    /// All three, oldest first.
    pub const ALL: [Self; 3] = [Self::Mthca, Self::Mlx4, Self::Mlx5];

    /// The name in reports and card files.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Mthca => "mthca",
            Self::Mlx4 => "mlx4",
            Self::Mlx5 => "mlx5",
        }
    }

    /// The family with this name, in either letter case.
    pub fn from_name(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|family| family.name().eq_ignore_ascii_case(name))
    }
}

impl core::fmt::Display for Family {
    fn fmt(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
        f.pad(self.name())
    }
}

/// What a PCI id says about an adapter.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Product {
    /// The PCI device id.
    pub device_id: u16,
    /// Its generation.
    pub family: Family,
    /// Its name for people.
    pub name: &'static str,
    /// Whether it is an SR-IOV virtual function.
    pub is_virtual: bool,
}

/// The adapter with these ids, if there is one.
pub fn identify(vendor_id: u16, device_id: u16) -> Option<&'static Product> {
    let product = PRODUCTS.iter().find(|product| product.device_id == device_id)?;
    let topspin = vendor_id == VENDOR_TOPSPIN && product.family == Family::Mthca;
    (vendor_id == VENDOR_MELLANOX || topspin).then_some(product)
}

const fn physical(device_id: u16, family: Family, name: &'static str) -> Product {
    Product { device_id, family, name, is_virtual: false }
}

const fn virtual_function(device_id: u16, family: Family, name: &'static str) -> Product {
    Product { device_id, family, name, is_virtual: true }
}

/// Every adapter that Linux 6.12 drives.
const PRODUCTS: &[Product] = &[
    physical(0x5a44, Family::Mthca, "InfiniHost MT23108"),
    physical(0x6278, Family::Mthca, "InfiniHost III Ex MT25208, Tavor mode"),
    physical(0x6282, Family::Mthca, "InfiniHost III Ex MT25208, MemFree mode"),
    physical(0x6274, Family::Mthca, "InfiniHost III Lx MT25204"),
    physical(0x5e8c, Family::Mthca, "InfiniHost III Lx MT24204"),
    physical(0x6340, Family::Mlx4, "ConnectX SDR"),
    physical(0x634a, Family::Mlx4, "ConnectX DDR"),
    physical(0x6354, Family::Mlx4, "ConnectX QDR"),
    physical(0x6732, Family::Mlx4, "ConnectX DDR, PCIe 2.0"),
    physical(0x673c, Family::Mlx4, "ConnectX QDR, PCIe 2.0"),
    physical(0x6368, Family::Mlx4, "ConnectX EN"),
    physical(0x6750, Family::Mlx4, "ConnectX EN, PCIe 2.0"),
    physical(0x6372, Family::Mlx4, "ConnectX EN 10GBASE-T"),
    physical(0x675a, Family::Mlx4, "ConnectX EN 10GBASE-T, PCIe 2.0"),
    physical(0x6764, Family::Mlx4, "ConnectX EN MT26468"),
    physical(0x6746, Family::Mlx4, "ConnectX EN MT26438"),
    physical(0x676e, Family::Mlx4, "ConnectX-2 EN"),
    virtual_function(0x1002, Family::Mlx4, "ConnectX-2 VF"),
    physical(0x1003, Family::Mlx4, "ConnectX-3"),
    virtual_function(0x1004, Family::Mlx4, "ConnectX-3 VF"),
    physical(0x1005, Family::Mlx4, "MT27510"),
    physical(0x1006, Family::Mlx4, "MT27511"),
    physical(0x1007, Family::Mlx4, "ConnectX-3 Pro"),
    physical(0x1008, Family::Mlx4, "MT27521"),
    physical(0x1009, Family::Mlx4, "MT27530"),
    physical(0x100a, Family::Mlx4, "MT27531"),
    physical(0x100b, Family::Mlx4, "MT27540"),
    physical(0x100c, Family::Mlx4, "MT27541"),
    physical(0x100d, Family::Mlx4, "MT27550"),
    physical(0x100e, Family::Mlx4, "MT27551"),
    physical(0x100f, Family::Mlx4, "MT27560"),
    physical(0x1010, Family::Mlx4, "MT27561"),
    physical(0x1011, Family::Mlx5, "Connect-IB"),
    virtual_function(0x1012, Family::Mlx5, "Connect-IB VF"),
    physical(0x1013, Family::Mlx5, "ConnectX-4"),
    virtual_function(0x1014, Family::Mlx5, "ConnectX-4 VF"),
    physical(0x1015, Family::Mlx5, "ConnectX-4 Lx"),
    virtual_function(0x1016, Family::Mlx5, "ConnectX-4 Lx VF"),
    physical(0x1017, Family::Mlx5, "ConnectX-5"),
    virtual_function(0x1018, Family::Mlx5, "ConnectX-5 VF"),
    physical(0x1019, Family::Mlx5, "ConnectX-5 Ex"),
    virtual_function(0x101a, Family::Mlx5, "ConnectX-5 Ex VF"),
    physical(0x101b, Family::Mlx5, "ConnectX-6"),
    virtual_function(0x101c, Family::Mlx5, "ConnectX-6 VF"),
    physical(0x101d, Family::Mlx5, "ConnectX-6 Dx"),
    virtual_function(0x101e, Family::Mlx5, "ConnectX-6 Dx or later VF"),
    physical(0x101f, Family::Mlx5, "ConnectX-6 Lx"),
    physical(0x1021, Family::Mlx5, "ConnectX-7"),
    physical(0x1023, Family::Mlx5, "ConnectX-8"),
    physical(0x1025, Family::Mlx5, "ConnectX-9"),
    physical(0x1027, Family::Mlx5, "ConnectX-10"),
    physical(0x2101, Family::Mlx5, "ConnectX-10 NVLink-C2C"),
    physical(0xa2d2, Family::Mlx5, "BlueField"),
    virtual_function(0xa2d3, Family::Mlx5, "BlueField VF"),
    physical(0xa2d6, Family::Mlx5, "BlueField-2"),
    physical(0xa2dc, Family::Mlx5, "BlueField-3"),
    physical(0xa2df, Family::Mlx5, "BlueField-4"),
];
