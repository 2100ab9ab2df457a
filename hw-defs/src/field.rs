//! Big-endian bit fields, and layouts that can list their fields.

use core::ops::Range;

use crate::Overflow;

/// A run of bits in a big-endian structure. Bit 0 is the top bit of byte 0.
///
/// No access panics: bytes past the end of a buffer read as zero and take no write.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Field {
    /// Position of the first bit.
    pub offset: usize,
    /// Number of bits. Above 64 the field is a block: use [`Field::bytes`] or [`Field::at`].
    pub width: usize,
}

impl Field {
    /// The field of `width` bits that starts at bit `offset`.
    #[inline(always)]
    pub const fn new(offset: usize, width: usize) -> Self {
        Self { offset, width }
    }

    /// The field `inner` of the structure that this block holds.
    pub const fn at(self, inner: Field) -> Field {
        Field::new(self.offset + inner.offset, inner.width)
    }

    /// Element `index` of an array whose first element is this field.
    pub const fn nth(self, index: usize) -> Field {
        Field::new(self.offset + index * self.width, self.width)
    }

    /// The bytes that the field touches.
    #[inline]
    pub const fn range(self) -> Range<usize> {
        self.offset / 8..(self.offset + self.width).div_ceil(8)
    }

    /// Byte offset of the aligned 32-bit word in which the field starts.
    #[inline]
    pub const fn dword_offset(self) -> usize {
        self.offset / 32 * 4
    }

    /// The largest value that fits.
    #[inline]
    pub const fn max(self) -> u64 {
        if self.width >= 64 { u64::MAX } else { (1 << self.width) - 1 }
    }

    /// Reads the field; of a block, its last 64 bits.
    #[inline(always)]
    pub fn get(self, buffer: &[u8]) -> u64 {
        match self.dword_in(buffer.len()).and_then(|at| buffer[at..].first_chunk()) {
            Some(dword) => self.of_dword(u32::from_be_bytes(*dword)).into(),
            None => match self.qword_at().and_then(|at| buffer.get(at..)?.first_chunk()) {
                Some(qword) => u64::from_be_bytes(*qword),
                None => self.get_bytewise(buffer),
            },
        }
    }

    #[inline]
    fn get_bytewise(self, buffer: &[u8]) -> u64 {
        (self.window(buffer) >> self.trailing_bits()) as u64 & self.max()
    }

    /// Whether any bit of the field is set.
    #[inline]
    pub fn is_set(self, buffer: &[u8]) -> bool {
        self.get(buffer) != 0
    }

    /// Writes the low bits of `value` and leaves the neighbours alone.
    #[inline(always)]
    pub fn set(self, buffer: &mut [u8], value: u64) {
        match self.dword_in(buffer.len()).and_then(|at| buffer[at..].first_chunk_mut()) {
            Some(dword) => {
                let others = u32::from_be_bytes(*dword) & !self.to_dword(u32::MAX);
                *dword = (others | self.to_dword(value as u32)).to_be_bytes();
            }
            None => match self.qword_at().and_then(|at| buffer.get_mut(at..)?.first_chunk_mut()) {
                Some(qword) => *qword = value.to_be_bytes(),
                None => self.set_bytewise(buffer, value),
            },
        }
    }

    /// Where the field is, if it is eight whole bytes, as addresses are.
    #[inline(always)]
    fn qword_at(self) -> Option<usize> {
        (self.width == 64 && self.offset.is_multiple_of(8)).then_some(self.offset / 8)
    }

    /// Where the word is, if the field lies within one and a buffer of `len` bytes has it. Nearly
    /// every field does, and is then one load.
    #[inline(always)]
    fn dword_in(self, len: usize) -> Option<usize> {
        let at = self.dword_offset();
        (self.offset % 32 + self.width <= 32 && at + size_of::<u32>() <= len).then_some(at)
    }

    #[inline]
    fn set_bytewise(self, buffer: &mut [u8], value: u64) {
        let shift = self.trailing_bits();
        let mask = u128::from(self.max()) << shift;
        let mut window = self.window(buffer) & !mask | (u128::from(value) << shift) & mask;
        for index in self.range().rev() {
            if let Some(byte) = buffer.get_mut(index) {
                *byte = window as u8;
            }
            window >>= 8;
        }
    }

    /// Reads the field from its 32-bit word, given in host order, as a register read yields it.
    #[inline]
    pub const fn of_dword(self, dword: u32) -> u32 {
        (dword >> self.dword_shift()) & self.max() as u32
    }

    /// `value` at the field's place in its 32-bit word, in host order.
    #[inline]
    pub const fn to_dword(self, value: u32) -> u32 {
        (value & self.max() as u32) << self.dword_shift()
    }

    /// The field's bits in its 32-bit word, in host order.
    #[inline]
    pub const fn dword_mask(self) -> u32 {
        self.to_dword(u32::MAX)
    }

    /// Writes `value`, unless it does not fit.
    #[inline]
    pub fn try_set(
        self,
        name: &'static str,
        buffer: &mut [u8],
        value: u64,
    ) -> Result<(), Overflow> {
        Overflow::check(name, self.width, value).map(|value| self.set(buffer, value))
    }

    /// The bytes of a block, as far as `buffer` has them.
    #[inline]
    pub fn bytes(self, buffer: &[u8]) -> &[u8] {
        &buffer[self.clamped(buffer.len())]
    }

    /// The bytes of a block, as far as `buffer` has them.
    #[inline]
    pub fn bytes_mut(self, buffer: &mut [u8]) -> &mut [u8] {
        let range = self.clamped(buffer.len());
        &mut buffer[range]
    }

    #[inline]
    fn clamped(self, len: usize) -> Range<usize> {
        let Range { start, end } = self.range();
        start.min(len)..end.min(len)
    }

    #[inline]
    const fn dword_shift(self) -> usize {
        32usize.saturating_sub(self.offset % 32 + self.width) % 32
    }

    #[inline]
    const fn trailing_bits(self) -> usize {
        self.range().end * 8 - (self.offset + self.width)
    }

    #[inline]
    fn window(self, buffer: &[u8]) -> u128 {
        self.range().fold(0, |window, index| {
            window << 8 | u128::from(buffer.get(index).copied().unwrap_or(0))
        })
    }
}

/// A structure as data, for decoding by field and for comparing with its source.
#[derive(Clone, Copy, Debug)]
pub struct Layout {
    /// Its name here.
    pub name: &'static str,
    /// Where Linux defines it, as `file:name`.
    pub source: &'static str,
    /// Its size, without a trailing array.
    pub bytes: usize,
    /// Its fields by name.
    pub fields: &'static [(&'static str, Field)],
}

/// Defines a module with a [`Field`] constant per entry, its size as `BYTES`, and `LAYOUT`.
///
/// Each entry reads `NAME: bit offset, bit width;`. The layouts of this crate get a
/// [`Structure`](crate::Structure) as well, from the same declaration.
#[macro_export]
macro_rules! layout {
    ($($(#[$meta:meta])* pub mod $name:ident($source:literal, $bytes:expr) {
        $($(#[$field_meta:meta])* $field:ident: $offset:expr, $width:expr;)*
    })*) => {$(
        $(#[$meta])*
        #[doc = concat!("\n\nSource: `", $source, "`.")]
        pub mod $name {
            /// Size in bytes, without a trailing array.
            pub const BYTES: usize = $bytes;
            $(
                $(#[$field_meta])*
                #[doc = concat!("\n\nBit `", stringify!($offset), "`, width `", stringify!($width), "`.")]
                pub const $field: $crate::Field = $crate::Field::new($offset, $width);
                const _: () = assert!($field.offset <= BYTES * 8);
            )*
            /// This structure as data.
            pub const LAYOUT: $crate::Layout = $crate::Layout {
                name: stringify!($name),
                source: $source,
                bytes: BYTES,
                fields: &[$((stringify!($field), $field)),*],
            };
        }
    )*};
}

#[cfg(test)]
mod tests {
    use super::Field;

    #[test]
    fn bits_count_from_the_top_of_byte_zero() {
        let buffer = [0x12, 0x34, 0x56, 0x78, 0x9a, 0xbc, 0xde, 0xf0, 0x80];
        assert_eq!(Field::new(0, 16).get(&buffer), 0x1234);
        assert_eq!(Field::new(4, 12).get(&buffer), 0x234);
        assert_eq!(Field::new(3, 1).get(&buffer), 1);
        assert_eq!(Field::new(0, 64).get(&buffer), 0x1234_5678_9abc_def0);
        assert_eq!(Field::new(4, 64).get(&buffer), 0x2345_6789_abcd_ef08);
    }

    #[test]
    fn a_write_leaves_its_neighbours_alone() {
        let mut buffer = [0xff; 4];
        Field::new(12, 8).set(&mut buffer, 0xf00);
        assert_eq!(buffer, [0xff, 0xf0, 0x0f, 0xff]);
    }

    #[test]
    fn whole_words_and_single_bytes_give_the_same() {
        let bytes = [0x12, 0x34, 0x56, 0x78, 0x9a, 0xbc, 0xde, 0xf0];
        for field in (0..64).flat_map(|offset| (1..=64).map(move |width| Field::new(offset, width)))
        {
            assert_eq!(field.get(&bytes), field.get_bytewise(&bytes));
            let (mut by_word, mut by_byte) = (bytes, bytes);
            field.set(&mut by_word, 0xf_a5a5_5a5a);
            field.set_bytewise(&mut by_byte, 0xf_a5a5_5a5a);
            assert_eq!(by_word, by_byte);
        }
    }

    #[test]
    fn a_short_buffer_reads_as_zero_and_takes_no_write() {
        let mut buffer = [0xab];
        assert_eq!(Field::new(0, 16).get(&buffer), 0xab00);
        Field::new(0, 16).set(&mut buffer, 0x1234);
        assert_eq!(buffer, [0x12]);
        assert!(Field::new(64, 128).bytes(&buffer).is_empty());
    }

    #[test]
    fn a_register_word_agrees_with_its_bytes() {
        let field = Field::new(0x28, 4);
        assert_eq!(field.dword_offset(), 4);
        assert_eq!(field.of_dword(0x12a4_5678), 0xa);
        assert_eq!(field.to_dword(0xa), 0x00a0_0000);
        assert_eq!(Field::new(32, 32).of_dword(0xdead_beef), 0xdead_beef);
    }
}
