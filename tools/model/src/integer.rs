//! Conversions to narrower integers.

pub(crate) const fn upper_32_bits(value: u64) -> u32 {
    (value >> 32) as u32
}

pub(crate) const fn lower_32_bits(value: u64) -> u32 {
    (value & 0xffff_ffff) as u32
}

/// A length or an index. One that a 32-bit host cannot hold stays too large for any slice.
#[inline]
pub(crate) fn saturating_usize(value: u64) -> usize {
    usize::try_from(value).unwrap_or(usize::MAX)
}
