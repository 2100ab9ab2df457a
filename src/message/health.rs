//! A health buffer, or the older cards' catastrophic error buffer, as named fields.

use hw_defs::Structure;
use hw_defs::adapters::Family;
use hw_defs::hcr::{Catastrophe, ErrorBuffer};
use hw_defs::mlx5::{HealthBuffer, HealthSyndrome, health_buffer};

use crate::results::DecodedField;

/// As many as a driver reads of an error buffer.
const MAX_WORDS: usize = 1024;

/// What kind of error it holds, and every field, under the names that Linux prints.
pub(crate) fn decode_health(family: Family, bytes: &[u8]) -> (String, Vec<DecodedField>) {
    if family == Family::Mlx5 {
        return mlx5_buffer(bytes);
    }
    let kind = Catastrophe(ErrorBuffer::copied_from(bytes).r#type());
    let what = match family {
        Family::Mthca => {
            format!(
                "catastrophic error of type {:#x} ({})",
                kind.0,
                kind.meaning().unwrap_or("unknown")
            )
        }
        _ => "internal error".to_owned(),
    };
    (what, words(bytes).map(|(index, word)| field(format!("buf[{index:02x}]"), word)).collect())
}

fn mlx5_buffer(bytes: &[u8]) -> (String, Vec<DecodedField>) {
    let buffer = HealthBuffer::copied_from(bytes);
    let variables = words(health_buffer::ASSERT_VAR.bytes(bytes));
    let named = [
        ("assert_exit_ptr", buffer.assert_exit_ptr()),
        ("assert_callra", buffer.assert_callra()),
        ("time", buffer.time()),
        ("fw_ver", buffer.fw_ver()),
        ("hw_id", buffer.hw_id()),
        ("rfr", buffer.rfr().into()),
        ("valid", buffer.valid().into()),
        ("severity", buffer.severity().into()),
        ("irisc_index", buffer.irisc_index().into()),
        ("synd", buffer.synd().into()),
        ("ext_synd", buffer.ext_synd().into()),
    ];
    let fields = variables
        .map(|(index, word)| field(format!("assert_var[{index}]"), word))
        .chain(named.map(|(name, value)| field(name.to_owned(), value)));
    let meaning = HealthSyndrome(buffer.synd()).meaning().unwrap_or("unknown");
    (format!("syndrome {:#x} ({meaning})", buffer.synd()), fields.collect())
}

fn words(bytes: &[u8]) -> impl Iterator<Item = (usize, u32)> {
    bytes.as_chunks().0.iter().copied().map(u32::from_be_bytes).take(MAX_WORDS).enumerate()
}

fn field(name: String, value: u32) -> DecodedField {
    DecodedField { name, value: format!("{value:#x}") }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The offsets are those of `struct health_buffer`.
    #[test]
    fn each_field_comes_from_its_place_in_linuxs_structure() {
        let mut bytes = [0; 64];
        for (at, value) in [(23, 6), (35, 1), (39, 2), (47, 3), (51, 4), (55, 5), (56, 0x8b)] {
            bytes[at] = value;
        }
        bytes[60..].copy_from_slice(&[7, 0x10, 0x12, 0x34]);
        let (what, fields) = decode_health(Family::Mlx5, &bytes);
        let set = fields.iter().filter(|it| !it.is_zero());
        assert_eq!(
            Vec::from_iter(set.map(|it| format!("{}={}", it.name, it.value))).join(" "),
            "assert_var[5]=0x6 assert_exit_ptr=0x1 assert_callra=0x2 time=0x3 fw_ver=0x4 hw_id=0x5 \
             rfr=0x1 valid=0x1 severity=0x3 irisc_index=0x7 synd=0x10 ext_synd=0x1234"
        );
        assert!(what.contains("0x10") && what.contains("temperature"), "{what}");
        assert_eq!(decode_health(Family::Mlx5, &[]).1.len(), 11);
    }
}
