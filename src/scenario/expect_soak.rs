//! What a step expects of all its rounds together.

use super::expect::{Bounds, bounds, miss_of};
use super::measure::Unit;
use super::table::{self, Placed, Table};
use crate::base::nearest;
use crate::results::{Soak, Timing};
use hcadiag_model::document::Mistake;

type List = fn(&Soak) -> &[Timing];
type Read = fn(&Timing) -> Option<f64>;

const LISTS: [(&str, List); 2] = [("steps", |it| &it.steps), ("commands", |it| &it.commands)];
const STATISTICS: [(&str, Unit, Read); 5] = [
    ("min", Unit::Nanoseconds, |it| Some(it.min_us * 1e3)),
    ("p50", Unit::Nanoseconds, |it| Some(it.latency.p50_us * 1e3)),
    ("p99", Unit::Nanoseconds, |it| Some(it.latency.p99_us * 1e3)),
    ("max", Unit::Nanoseconds, |it| Some(it.latency.max_us * 1e3)),
    ("drift", Unit::Percent, |it| Some(it.drift?.percent)),
];

#[derive(Debug, Default)]
pub(super) struct SoakExpectations {
    pub(super) failures: Option<Placed<Bounds>>,
    timings: Vec<Placed<Expected>>,
}

#[derive(Debug)]
struct Expected {
    /// Such as `steps.init_hca.p99`.
    key: String,
    list: List,
    /// In lower case and with `_`, as every key of a file is read.
    name: String,
    unit: Unit,
    read: Read,
    wanted: Bounds,
}

impl SoakExpectations {
    pub(super) fn read(expect: &mut Table<'_>) -> Result<Self, Mistake> {
        let mut all = Self::default();
        if let Some(value) = expect.value("failures") {
            let wanted = bounds("failures", value, Unit::Count)?;
            all.failures = Some(Placed { at: value.span().start, value: wanted });
        }
        for (kind, list) in LISTS {
            let example = format!("{kind}.NAME.p99 = {{ max = \"10ms\" }}");
            let Some(named) = expect.value(kind) else { continue };
            for (name, statistics) in Table::of(named, &example)?.entries() {
                let (mut table, before) = (Table::of(statistics, &example)?, all.timings.len());
                for (statistic, unit, read) in STATISTICS {
                    let Some(value) = table.value(statistic) else { continue };
                    let (key, name) = (format!("{kind}.{name}.{statistic}"), name.to_owned());
                    let wanted = bounds(&key, value, unit)?;
                    let expected = Expected { key, list, name, unit, read, wanted };
                    all.timings.push(Placed { at: value.span().start, value: expected });
                }
                table.finish()?;
                if all.timings.len() == before {
                    return Err(table::mistake(
                        statistics,
                        format!("this expects nothing; write {example}"),
                    ));
                }
            }
        }
        Ok(all)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.failures.is_none() && self.timings.is_empty()
    }

    /// How many rounds may fail.
    pub(super) fn tolerance(&self) -> u64 {
        self.failures.as_ref().map_or(0, |failures| *failures.value.end())
    }

    /// The names that no round has had so far, which may well be misspelt.
    pub(super) fn unknown_names(&self, soak: &Soak) -> impl Iterator<Item = Placed<String>> {
        let unknown = self.timings.iter().filter(|it| it.value.timing(soak).is_none());
        unknown.filter_map(|it| Some(Placed { at: it.at, value: it.value.miss(soak)? }))
    }

    pub(super) fn misses(&self, soak: &Soak, failures: u64) -> Vec<Placed<String>> {
        let counted = self
            .failures
            .iter()
            .map(|it| (it.at, miss_of("failures", Unit::Count, &it.value, Some(failures))));
        let timed = self.timings.iter().map(|it| (it.at, it.value.miss(soak)));
        counted.chain(timed).filter_map(|(at, miss)| Some(Placed { at, value: miss? })).collect()
    }
}

impl Expected {
    fn timing<'a>(&self, soak: &'a Soak) -> Option<&'a Timing> {
        let is_it = |it: &&Timing| it.name.replace('-', "_").eq_ignore_ascii_case(&self.name);
        (self.list)(soak).iter().find(is_it)
    }

    /// A drift below zero counts as none.
    fn miss(&self, soak: &Soak) -> Option<String> {
        let timing = self.timing(soak);
        let got = timing.and_then(self.read).map(|figure| figure.ceil() as u64);
        let miss = miss_of(&self.key, self.unit, &self.wanted, got)?;
        let names = (self.list)(soak).iter().map(|it| it.name.as_str());
        Some(match (timing, got, nearest(&self.name, names)) {
            (None, _, Some(nearest)) => format!("{miss}; the nearest name is {nearest}"),
            (Some(_), None, _) => format!("{miss}; a drift takes 20 rounds"),
            _ => miss,
        })
    }
}
