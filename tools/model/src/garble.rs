//! Seeded corruption of what the card says, for testing drivers against arbitrary replies.

use crate::integer::upper_32_bits;

/// Spreads the bits of a number (the output function of SplitMix64).
pub(crate) const fn scramble(value: u64) -> u64 {
    let value = value.wrapping_add(0x9e37_79b9_7f4a_7c15);
    let value = (value ^ (value >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let value = (value ^ (value >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    value ^ (value >> 31)
}

/// The `garble` fault.
pub(crate) struct Garbler {
    seed: u64,
    writes: u64,
}

impl Garbler {
    pub(crate) fn new(seed: u64) -> Self {
        Self { seed: scramble(seed), writes: 0 }
    }

    /// A register's value. It does not depend on how often the driver has polled.
    pub(crate) fn register(&self, offset: u64, value: u32) -> u32 {
        let roll = scramble(scramble(self.seed ^ offset) ^ u64::from(value));
        if self.strikes(roll) { corrupt(value, scramble(roll)) } else { value }
    }

    /// What to write in place of `data`, if this write is struck.
    pub(crate) fn memory(&mut self, data: &[u8]) -> Option<Vec<u8>> {
        self.writes += 1;
        let mut roll = scramble(self.seed.wrapping_add(self.writes));
        if !self.strikes(roll) {
            return None;
        }
        let one_word_in = 1 << (roll >> 62);
        let mut data = data.to_vec();
        for word in data.as_chunks_mut().0 {
            roll = scramble(roll);
            if roll.is_multiple_of(one_word_in) {
                *word = corrupt(u32::from_be_bytes(*word), scramble(roll)).to_be_bytes();
            }
        }
        Some(data)
    }

    /// The seed sets the rate, from 1 in 4 to 1 in 512, so that some runs get far before they are hit.
    fn strikes(&self, roll: u64) -> bool {
        roll.is_multiple_of(4 << (self.seed % 8))
    }
}

/// Favours the extremes, where drivers break.
fn corrupt(value: u32, roll: u64) -> u32 {
    let noise = upper_32_bits(roll);
    match roll % 4 {
        0 => 0,
        1 => u32::MAX,
        2 => value ^ (1 << (noise % 32)),
        _ => noise,
    }
}
