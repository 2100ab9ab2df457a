//! A function's vital product data.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use hw_defs::pci::vpd;

use super::Function;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Vpd {
    pub(crate) product: Option<String>,
    pub(crate) part_number: Option<String>,
    pub(crate) serial_number: Option<String>,
}

impl Vpd {
    /// The bytes that the kernel gives for the function with this directory in sysfs.
    pub(crate) fn read(directory: &Path) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        File::open(directory.join("vpd"))?.take(vpd::BYTES.into()).read_to_end(&mut bytes)?;
        Ok(bytes)
    }

    /// As `drivers/pci/vpd.c` finds its fields.
    pub(crate) fn parse(mut bytes: &[u8]) -> Self {
        let text = |bytes: &[u8]| {
            let text = String::from_utf8_lossy(bytes).trim_matches([' ', '\0']).to_owned();
            (!text.is_empty()).then_some(text)
        };
        let mut found = Self::default();
        while let [tag @ (vpd::ID_STRING | vpd::READ_ONLY_DATA), low, high, rest @ ..] = bytes
            && let Some((mut data, after)) =
                rest.split_at_checked(u16::from_le_bytes([*low, *high]).into())
        {
            bytes = after;
            if *tag == vpd::ID_STRING {
                found.product = text(data);
                continue;
            }
            while let [first, second, length, rest @ ..] = data
                && let Some((value, after)) = rest.split_at_checked((*length).into())
            {
                data = after;
                match [*first, *second] {
                    vpd::PART_NUMBER => found.part_number = text(value),
                    vpd::SERIAL_NUMBER => found.serial_number = text(value),
                    _ => {}
                }
            }
            break;
        }
        found
    }
}

impl Function<'_> {
    /// Empty where the function has none, and for a user other than root.
    pub(crate) fn vpd(&self) -> Vpd {
        Vpd::parse(&Vpd::read(self.directory()).unwrap_or_default())
    }
}

#[cfg(test)]
mod tests {
    use super::Vpd;

    /// By the PCI specification: a large resource has a tag and a length of 16 bits.
    #[test]
    fn it_gives_the_product_and_its_numbers_and_ends_where_it_is_cut() {
        let vpd = b"\x82\x05\x00CX4  \x90\x12\x00PN\x03ABCEC\x01ASN\x05MT123\x78";
        let [product, part_number, serial_number] =
            ["CX4", "ABC", "MT123"].map(|it| Some(it.into()));
        assert_eq!(Vpd::parse(vpd), Vpd { product: product.clone(), part_number, serial_number });
        assert_eq!(Vpd::parse(&vpd[..20]), Vpd { product, ..Vpd::default() });
    }
}
