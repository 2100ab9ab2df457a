//! Ranges of addresses, and a map from ranges that never overlap.

use std::collections::BTreeMap;
use std::ops::Range;

/// Disjoint ranges, each with a value that holds for any part of it.
#[derive(Debug)]
pub(crate) struct RangeMap<V> {
    by_start: BTreeMap<u64, (u64, V)>,
}

impl<V> Default for RangeMap<V> {
    fn default() -> Self {
        Self { by_start: BTreeMap::new() }
    }
}

impl<V: Clone> RangeMap<V> {
    pub(crate) fn len(&self) -> usize {
        self.by_start.len()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.by_start.is_empty()
    }

    /// The end and the value of the range that holds `address`.
    #[inline]
    pub(crate) fn holding(&self, address: u64) -> Option<(u64, &V)> {
        let (_, (end, value)) = self.by_start.range(..=address).next_back()?;
        (address < *end).then_some((*end, value))
    }

    /// The highest stored range that meets `range`.
    pub(crate) fn meeting(&self, range: &Range<u64>) -> Option<(Range<u64>, V)> {
        let (&start, (end, value)) = self.by_start.range(..range.end).next_back()?;
        (*end > range.start && !range.is_empty()).then(|| (start..*end, value.clone()))
    }

    /// Adds `range`, or gives the value of a range in its way.
    pub(crate) fn insert(&mut self, range: Range<u64>, value: V) -> Result<(), V> {
        if let Some((_, other)) = self.meeting(&range) {
            return Err(other);
        }
        if !range.is_empty() {
            self.by_start.insert(range.start, (range.end, value));
        }
        Ok(())
    }

    /// Cuts `range` out, and gives the pieces that were stored in it.
    pub(crate) fn remove(&mut self, range: &Range<u64>) -> Vec<(Range<u64>, V)> {
        let mut pieces = Vec::new();
        while let Some((stored, value)) = self.meeting(range) {
            self.by_start.remove(&stored.start);
            for rest in [stored.start..range.start, range.end..stored.end] {
                if !rest.is_empty() {
                    self.by_start.insert(rest.start, (rest.end, value.clone()));
                }
            }
            pieces.push((stored.start.max(range.start)..stored.end.min(range.end), value));
        }
        pieces
    }
}

/// The `bytes` from `start`, cut off at the end of the address space.
pub(crate) fn span(start: u64, bytes: u64) -> Range<u64> {
    start..start.saturating_add(bytes)
}

pub(crate) fn overlap(a: &Range<u64>, b: &Range<u64>) -> bool {
    a.start < b.end && b.start < a.end
}

#[cfg(test)]
mod tests {
    use super::RangeMap;

    #[test]
    fn a_cut_keeps_both_ends() {
        let mut map = RangeMap::default();
        map.insert(10..40, 'a').unwrap();
        map.insert(50..60, 'b').unwrap();
        assert_eq!(map.insert(39..45, 'c'), Err('a'));
        assert_eq!(map.remove(&(20..30)), [(20..30, 'a')]);
        assert_eq!(map.meeting(&(20..30)), None);
        assert_eq!(map.remove(&(0..55)), [(50..55, 'b'), (30..40, 'a'), (10..20, 'a')]);
        assert_eq!(map.meeting(&(0..100)), Some((55..60, 'b')));
    }
}
