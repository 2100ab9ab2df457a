//! Hands out IOVAs inside the IOMMU's ranges.

use std::collections::BTreeMap;
use std::ops::{Range, RangeInclusive};

use super::DmaLimits;
use crate::observation::IovaObstacle;
use crate::results::{Iova, IovaRange};

/// A card that takes a zero or a small index for an address then faults, and hits no buffer.
const LOWEST: u64 = 1 << 24;
/// As far from all ones, and so from overflow.
const HIGHEST: u64 = LOWEST.wrapping_neg();
/// No card or bridge is taken to pass fewer address bits than this.
const MIN_DMA_BITS: u32 = 32;
/// Ends the search for a buffer that is too large to lie between two aliases of a hole.
const MAX_ALIASES_SKIPPED: usize = 1024;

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

/// Why nothing can be mapped at this address, if that is so.
pub(super) fn obstacle(limits: &DmaLimits, address: u64) -> Option<IovaObstacle> {
    let holding = |ranges: &[RangeInclusive<u64>]| {
        let range = ranges.iter().find(|range| range.contains(&address))?;
        Some(IovaRange { first: *range.start(), last: *range.end() })
    };
    let last = limits.ranges.last().map_or(0, |range| *range.end()).min(HIGHEST - 1);
    let gaps = without(without(vec![0..=last], &limits.ranges), &limits.pci_windows);
    let window = holding(&limits.pci_windows).map(IovaObstacle::PciWindow);
    let beyond = (address > last).then_some(IovaObstacle::Beyond(last));
    window.or(beyond).or(holding(&gaps).map(IovaObstacle::Reserved))
}

/// The end of a range of addresses at which a search begins.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum End {
    Bottom,
    Top,
}

/// An address for [`Iova::At`] that has `bytes` of usable IOVAs behind it, all of them `within`.
pub(super) fn find_room(
    ranges: &[RangeInclusive<u64>],
    within: Range<u64>,
    bytes: u64,
    from: End,
) -> Option<u64> {
    IovaSpace::within(ranges, within, from).take(bytes, 0, super::HUGE_PAGE_BYTES as u64)
}

/// The IOVAs of one placement.
pub(super) struct IovaSpace {
    /// As start to end.
    free: BTreeMap<u64, u64>,
    from: End,
    /// Where a request goes to a device or becomes an interrupt, and the IOMMU cannot stop it. A
    /// card that drops address bits must not get there, so their aliases are not handed out.
    holes: Vec<RangeInclusive<u64>>,
}

impl IovaSpace {
    pub(super) fn new(ranges: &[RangeInclusive<u64>], iova: Iova) -> Self {
        match iova {
            // The default stays packed, so that its traces compare with those of any release.
            Iova::Low => {
                Self { holes: Vec::new(), ..Self::within(ranges, LOWEST..HIGHEST, End::Bottom) }
            }
            Iova::High => Self::within(ranges, LOWEST..HIGHEST, End::Top),
            Iova::At(address) => Self::within(ranges, address..HIGHEST, End::Bottom),
        }
    }

    fn within(ranges: &[RangeInclusive<u64>], bounds: Range<u64>, from: End) -> Self {
        let end = bounds.end.min(HIGHEST);
        let clamped = ranges.iter().map(|range| {
            (bounds.start.max(*range.start()), end.min(range.end().saturating_add(1)))
        });
        let mut holes = without(vec![0..=u64::MAX], ranges);
        // To all but root, /proc/iomem shows each window as address zero alone.
        holes.retain(|hole| *hole.end() != 0);
        Self { free: clamped.filter(|(start, end)| start < end).collect(), from, holes }
    }

    /// Takes `bytes` whose address plus `lead` is a multiple of `align`, and gives their address.
    pub(super) fn take(&mut self, bytes: u64, lead: u64, align: u64) -> Option<u64> {
        for _ in 0..MAX_ALIASES_SKIPPED {
            let (free, iova) = self.first_fit(bytes, lead, align)?;
            let wanted = iova..iova + bytes;
            let alias = self.alias_of_a_hole(&wanted);
            let gone = alias.as_ref().unwrap_or(&wanted);
            self.free.remove(&free.start);
            let around = [(free.start, gone.start), (gone.end, free.end)];
            self.free.extend(around.into_iter().filter(|(start, end)| start < end));
            if alias.is_none() {
                return Some(iova);
            }
        }
        None
    }

    pub(super) fn free(&mut self, iova: u64, bytes: u64) {
        let end = self.free.remove(&(iova + bytes)).unwrap_or(iova + bytes);
        let before = self.free.range(..iova).next_back().filter(|(_, end)| **end == iova);
        self.free.insert(before.map_or(iova, |(start, _)| *start), end);
    }

    /// A free range that has room, and the address in it.
    fn first_fit(&self, bytes: u64, lead: u64, align: u64) -> Option<(Range<u64>, u64)> {
        let mut free = self.free.iter().map(|(&start, &end)| start..end);
        match self.from {
            End::Bottom => free.find_map(|free| {
                let iova = free.start.checked_add(lead)?.checked_next_multiple_of(align)? - lead;
                (iova.checked_add(bytes)? <= free.end).then_some((free, iova))
            }),
            End::Top => free.rev().find_map(|free| {
                let aligned = free.end.checked_sub(bytes)?.checked_add(lead)? / align * align;
                let iova = aligned.checked_sub(lead)?;
                (iova >= free.start).then_some((free, iova))
            }),
        }
    }

    /// Addresses that meet `wanted` and that fall into one hole once their upper bits are dropped.
    fn alias_of_a_hole(&self, wanted: &Range<u64>) -> Option<Range<u64>> {
        let mut periods = (MIN_DMA_BITS..u64::BITS).rev().map(|bits| 1 << bits);
        periods.find_map(|period: u64| {
            let base = wanted.start - wanted.start % period;
            let holes = self.holes.iter().filter(|hole| *hole.start() < period);
            let mut aliases = holes.flat_map(|hole| {
                let (start, end) = (*hole.start(), (period - 1).min(*hole.end()) + 1);
                [base, base.saturating_add(period)]
                    .map(|base| base.saturating_add(start)..base.saturating_add(end))
            });
            aliases.find(|alias| alias.start < wanted.end && wanted.start < alias.end)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nothing_is_placed_in_a_hole_or_across_one() {
        let mut space = IovaSpace::new(&[0..=0xfedf_ffff, 0xfef0_0000..=0x1_ffff_ffff], Iova::Low);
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
        let mut space = IovaSpace::new(&ranges, Iova::Low);
        let gibibytes = [(); 2].map(|()| space.take(1 << 30, 0, 4096));
        assert_eq!(gibibytes, [Some(0x100_0000), Some(0x1_0000_0000)]);
    }

    #[test]
    fn alignment_is_of_the_part_behind_the_guard() {
        let mut space = IovaSpace::new(&[0..=u64::MAX], Iova::Low);
        assert_eq!(space.take(0x4_2000, 0x1000, 0x4_0000), Some(0x103_f000));
    }

    #[test]
    fn returned_addresses_join_their_neighbours() {
        let mut space = IovaSpace::new(&[LOWEST..=LOWEST + 0x2fff], Iova::Low);
        let pages = [(); 3].map(|()| space.take(0x1000, 0, 0x1000).unwrap());
        for page in [0, 2, 1] {
            space.free(pages[page], 0x1000);
        }
        assert_eq!(space.take(0x3000, 0, 0x1000), Some(LOWEST));
    }

    /// An x86 host with 48 bits, and PCI windows below 4 GiB and from 256 to 512 GiB.
    const HOST: [RangeInclusive<u64>; 3] =
        [0..=0x7fff_ffff, 0xfef0_0000..=0x3f_ffff_ffff, 0x80_0000_0000..=0xffff_ffff_ffff];

    #[test]
    fn high_memory_grows_down_from_the_top_and_other_memory_up_from_its_address() {
        let mut space = IovaSpace::new(&[0..=0x7f_ffff_ffff], Iova::High);
        assert_eq!(space.take(0x3000, 0x1000, 0x1000), Some(0x7f_ffff_d000));
        assert_eq!(space.take(0x4_2000, 0x1000, 0x4_0000), Some(0x7f_fff7_f000));
        let mut space = IovaSpace::new(&[0..=u64::MAX], Iova::High);
        assert_eq!(space.take(0x1000, 0, 0x1000), Some(0xffff_ffff_feff_f000));
        let mut space = IovaSpace::new(&HOST, Iova::At(0x1_0000_1000));
        assert_eq!(space.take(0x1000, 0, 0x1_0000), Some(0x1_0001_0000));
    }

    #[test]
    fn an_address_that_loses_its_upper_bits_still_reaches_the_iommu() {
        let starts = [0xffc0_0000, 0x1_7f00_0000, 0xbf_ff00_0000, 0x140_0000_0000];
        for iova in starts.map(Iova::At).into_iter().chain([Iova::High]) {
            let mut space = IovaSpace::new(&HOST, iova);
            for bytes in [0x1000, 5 << 20, 51 << 20, 1 << 30, 0x4_2000] {
                let first = space.take(bytes, 0, 0x1000).unwrap();
                for address in (first..first + bytes).step_by(1 << 16).chain([first + bytes - 1]) {
                    let is_safe =
                        |bits| HOST.iter().any(|it| it.contains(&(address % (1u64 << bits))));
                    assert!((32..=48).all(is_safe), "{iova}: {address:#x}");
                }
            }
            assert_eq!(space.take(3 << 30, 0, 0x1000), None);
        }
    }

    #[test]
    fn room_is_found_at_either_end_of_some_addresses() {
        let room = |within, end| find_room(&HOST, within, 4 << 20, end);
        assert_eq!(room(1 << 36..1 << 37, End::Bottom), Some(1 << 36));
        assert_eq!(room(1 << 36..1 << 37, End::Top), Some(0x1f_ffc0_0000));
        assert_eq!(room(1 << 38..1 << 39, End::Top), None);
        assert_eq!(room(1 << 48..1 << 49, End::Bottom), None);
    }

    #[test]
    fn an_address_that_cannot_be_had_has_its_reason() {
        let pci_windows = vec![0x8000_0000..=0xfebf_ffff, 0x40_0000_0000..=0x7f_ffff_ffff];
        let (ranges, page_bytes) = (HOST.to_vec(), 4096);
        let limits =
            DmaLimits { ranges, pci_windows, page_bytes, pin_limit: None, is_shared: false };
        let range = |first, last| IovaRange { first, last };
        for (address, expected) in [
            (0x1000, None),
            (0xc000_0000, Some(IovaObstacle::PciWindow(range(0x8000_0000, 0xfebf_ffff)))),
            (0xfee0_0000, Some(IovaObstacle::Reserved(range(0xfec0_0000, 0xfeef_ffff)))),
            (1 << 48, Some(IovaObstacle::Beyond(0xffff_ffff_ffff))),
        ] {
            assert_eq!(obstacle(&limits, address), expected);
        }
    }
}
