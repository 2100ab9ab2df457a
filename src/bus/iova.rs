//! Hands out IOVAs inside the IOMMU's ranges.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

/// A card that takes a zero or a small index for an address then faults, and hits no buffer.
const LOWEST: u64 = 1 << 24;
/// Far above any aperture, and far from overflow.
const HIGHEST: u64 = 1 << 62;

/// What is left of `ranges` outside all `holes`.
pub(super) fn without(
    ranges: Vec<RangeInclusive<u64>>,
    holes: &[RangeInclusive<u64>],
) -> Vec<RangeInclusive<u64>> {
    holes.iter().fold(ranges, |ranges, hole| {
        let around = |range: RangeInclusive<u64>| {
            let (start, end) = range.into_inner();
            let below = hole.start().checked_sub(1).map(|last| start..=end.min(last));
            let above = hole.end().checked_add(1).map(|first| start.max(first)..=end);
            below.into_iter().chain(above).filter(|part| !part.is_empty())
        };
        ranges.into_iter().flat_map(around).collect()
    })
}

/// The free IOVAs, as start to end.
pub(super) struct IovaSpace(BTreeMap<u64, u64>);

impl IovaSpace {
    pub(super) fn new(ranges: &[RangeInclusive<u64>]) -> Self {
        let clamped =
            ranges.iter().map(|r| (LOWEST.max(*r.start()), (HIGHEST - 1).min(*r.end()) + 1));
        Self(clamped.filter(|(start, end)| start < end).collect())
    }

    /// Takes `bytes` whose address plus `lead` is a multiple of `align`, and gives their address.
    pub(super) fn take(&mut self, bytes: u64, lead: u64, align: u64) -> Option<u64> {
        let (start, end, iova) = self.0.iter().find_map(|(&start, &end)| {
            let iova = start.checked_add(lead)?.checked_next_multiple_of(align)? - lead;
            (iova.checked_add(bytes)? <= end).then_some((start, end, iova))
        })?;
        self.0.remove(&start);
        self.0.extend(
            [(start, iova), (iova + bytes, end)].into_iter().filter(|(start, end)| start < end),
        );
        Some(iova)
    }

    pub(super) fn free(&mut self, iova: u64, bytes: u64) {
        let end = self.0.remove(&(iova + bytes)).unwrap_or(iova + bytes);
        let before = self.0.range(..iova).next_back().filter(|(_, end)| **end == iova);
        self.0.insert(before.map_or(iova, |(start, _)| *start), end);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nothing_is_placed_in_a_hole_or_across_one() {
        let mut space = IovaSpace::new(&[0..=0xfedf_ffff, 0xfef0_0000..=0x1_ffff_ffff]);
        assert_eq!(space.take(0xfd00_0000, 0, 4096), Some(0x100_0000));
        assert_eq!(space.take(0x100_0000, 0, 4096), Some(0xfef0_0000));
        assert_eq!(space.take(0x2_0000_0000, 0, 4096), None);
    }

    #[test]
    fn addresses_grow_past_the_pci_windows_and_not_through_them() {
        let windows = [
            0x8000_0000..=0xdfff_ffff,
            0xc000_0000..=0xc1ff_ffff,
            0xd000_0000..=0xffff_ffff,
            0..=0,
            0x80_0000_0000..=u64::MAX,
        ];
        let ranges = without(vec![0..=0xfedf_ffff, 0xfef0_0000..=u64::MAX], &windows);
        assert_eq!(ranges, [1..=0x7fff_ffff, 0x1_0000_0000..=0x7f_ffff_ffff]);
        let mut space = IovaSpace::new(&ranges);
        let gibibytes = [(); 2].map(|()| space.take(1 << 30, 0, 4096));
        assert_eq!(gibibytes, [Some(0x100_0000), Some(0x1_0000_0000)]);
    }

    #[test]
    fn alignment_is_of_the_part_behind_the_guard() {
        let mut space = IovaSpace::new(&[0..=u64::MAX]);
        assert_eq!(space.take(0x4_2000, 0x1000, 0x4_0000), Some(0x103_f000));
    }

    #[test]
    fn returned_addresses_join_their_neighbours() {
        let mut space = IovaSpace::new(&[LOWEST..=LOWEST + 0x2fff]);
        let pages = [(); 3].map(|()| space.take(0x1000, 0, 0x1000).unwrap());
        for page in [0, 2, 1] {
            space.free(pages[page], 0x1000);
        }
        assert_eq!(space.take(0x3000, 0, 0x1000), Some(LOWEST));
    }
}
