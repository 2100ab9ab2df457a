//! A comparison under way, of which only so much is listed.

use std::collections::HashMap;

use super::ignore::{self, Ignored};
use crate::results::{ComparedValue, Comparison};

const MAX_DIFFERENCES_LISTED: usize = 1000;
/// For the differences, and again for the other rows. It holds about 100,000.
const MAX_LISTED_BYTES: usize = 12 << 20;

pub(super) struct Listing {
    pub(super) comparison: Comparison,
    pub(super) caveats: Vec<String>,
    pub(super) ignored: Vec<Ignored>,
    /// The row of each difference, by what differs and its two values.
    differences: HashMap<(String, Option<String>, Option<String>), usize>,
    /// The bytes that the differences take, and those that the other rows take.
    differing_bytes: usize,
    other_bytes: usize,
}

impl Listing {
    pub(super) fn new(ignored: &[String]) -> Self {
        Self {
            comparison: Comparison::default(),
            caveats: Vec::new(),
            ignored: ignored.iter().map(|name| Ignored::new(name)).collect(),
            differences: HashMap::new(),
            differing_bytes: 0,
            other_bytes: 0,
        }
    }

    pub(super) fn introduce(&mut self, a: &str, b: &str, simulated: bool) {
        let Comparison { a: first, b: second, simulated: is_simulated, .. } = &mut self.comparison;
        (*first, *second, *is_simulated) = (a.to_owned(), b.to_owned(), simulated);
    }

    /// Whether there is still room for timings, and for values that are the same.
    pub(super) fn lists_the_same(&self) -> bool {
        self.other_bytes < MAX_LISTED_BYTES
    }

    /// `what` is the name without the run or the command in which it stands.
    pub(super) fn add(
        &mut self,
        name: &str,
        what: &str,
        [a, b]: [Option<String>; 2],
        timing: bool,
    ) {
        let mut row = ComparedValue { name: String::new(), a, b, timing, repeats: None };
        let Comparison { differences, ignored, rows, .. } = &mut self.comparison;
        if ignore::covers(&mut self.ignored, name) {
            if row.differs() {
                *ignored.get_or_insert(0) += 1;
            }
            return;
        }
        let values = [&row.a, &row.b].into_iter().flatten().map(String::len);
        let bytes = size_of::<ComparedValue>() + name.len() + values.sum::<usize>();
        if row.differs() {
            *differences += 1;
            let key = (what.to_owned(), row.a.clone(), row.b.clone());
            if let Some(&first) = self.differences.get(&key) {
                *rows[first].repeats.get_or_insert(0) += 1;
                return;
            }
            if self.differences.len() == MAX_DIFFERENCES_LISTED
                || self.differing_bytes >= MAX_LISTED_BYTES
            {
                return;
            }
            self.differences.insert(key, rows.len());
            self.differing_bytes += bytes;
        } else if self.other_bytes < MAX_LISTED_BYTES {
            self.other_bytes += bytes;
        } else {
            return;
        }
        row.name = name.to_owned();
        rows.push(row);
    }
}
