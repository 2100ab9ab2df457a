//! Arbitrary lines, on one card of each family.

use std::time::Duration;

use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

use super::help::STATEMENTS;
use super::{Console, Input, ShellPlan, Vocabulary, converse, shell};
use crate::card::{Options, Target};
use crate::results::{Finding, ShellAnswer};

struct Typist {
    lines: std::vec::IntoIter<String>,
    answers: u64,
}

impl Console for Typist {
    fn next(&mut self, _: Duration, names: &dyn Fn() -> Vocabulary) -> Input {
        let Some(line) = self.lines.next() else { return Input::End };
        let (start, _) = names().complete(&line);
        assert!(line.is_char_boundary(start));
        Input::Line(line)
    }

    fn answer(&mut self, answer: &mut ShellAnswer) -> bool {
        self.answers += 1;
        assert_eq!(answer.line, self.answers);
        assert!(answer.ok || answer.error.is_some() || answer.status.is_some(), "{answer:?}");
        true
    }

    fn alert(&mut self, _: Vec<Finding>) {}

    fn survives_interrupt(&self) -> bool {
        false
    }
}

const COMMANDS: &[&str] = &[
    "NOP",
    "ALLOC_PD",
    "DEALLOC_PD",
    "CREATE_MKEY",
    "QUERY_MKEY",
    "DESTROY_MKEY",
    "CREATE_EQ",
    "DESTROY_EQ",
    "ALLOC_UAR",
    "SET_HCA_CAP",
    "QUERY_HCA_CAP",
    "SW2HW_MPT",
    "HW2SW_MPT",
    "SW2HW_EQ",
    "MAP_EQ",
    "WRITE_MTT",
    "QUERY_FW",
    "x = dma",
    "x = icm",
    "x = ALLOC_PD",
    "repeat 3 NOP",
    "repeat 3 ALLOC_PD",
];
const NAMES: &[&str] = &[
    "pd",
    "status",
    "op_mod",
    "in_modifier",
    "in_param",
    "key",
    "mkey_index",
    "pas[0]",
    "pas[99999999]",
    "input",
    "output_size",
    "eq_number",
    "log_max_qp",
    "every",
    "register_id",
    "expect status",
    "expect pd<",
    "mkc.",
    "[",
];
const VALUES: &[&str] = &[
    "0",
    "1",
    "17",
    "4096",
    "0xffffffff",
    "0xffffffffffffffff",
    "$x",
    "$x.iova",
    "$x.index",
    "$y.pd",
    "$x+1",
    "$",
    "bar0",
    "bar2",
    "config",
    "mpt",
    "qp",
    "deny",
    "delay",
    "boot-pages",
    "MCAM",
    "''",
    "é",
];

fn line() -> impl Strategy<Value = String> {
    // A `sleep` or a long `repeat` would rightly take long.
    let statements = STATEMENTS
        .iter()
        .map(|(word, ..)| *word)
        .filter(|it| !["sleep", "repeat", "quit"].contains(it));
    let pair = (select(NAMES), select(VALUES)).prop_map(|(name, value)| format!("{name}={value}"));
    let words = prop::collection::vec(select(VALUES).prop_map(str::to_owned), 0..4);
    let join = |(head, words): (&str, Vec<String>)| format!("{head} {}", words.join(" "));
    prop_oneof![
        3 => (select(Vec::from_iter(statements)), words).prop_map(join),
        4 => (select(COMMANDS), prop::collection::vec(pair, 0..3)).prop_map(join),
        1 => select(&["up", "x = dma 8K", "x = icm mpt"][..]).prop_map(str::to_owned),
        1 => prop::collection::vec(any::<char>(), 0..30).prop_map(String::from_iter),
    ]
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 60, rng_seed: RngSeed::Fixed(13), failure_persistence: None, ..ProptestConfig::default() })]

    /// Memory that is left mapped is `model.violation`, and the rest would be a false blame.
    #[test]
    fn any_lines_are_answered_and_leave_nothing_mapped_and_nobody_else_blamed(
        card in select(&["cx4lx", "sinai", "cx3"][..]),
        lines in prop::collection::vec(line(), 1..60),
    ) {
        let (target, limit) = (Target::Model(card.to_owned()), Some(Duration::from_secs(5)));
        let options = Options { timeout: limit, memory: Some(256 << 20), ..Options::default() };
        let lines = [vec!["up".to_owned()], lines].concat();
        let mut typist = Typist { lines: lines.clone().into_iter(), answers: 0 };
        let report = converse(&target, &options, &mut typist).unwrap();
        prop_assert_eq!(typist.answers, lines.len() as u64);
        let as_script = shell(&target, &options, &ShellPlan::new(&lines.join("\n"), "script"));
        for finding in report.findings.iter().chain(as_script.iter().flat_map(|it| &it.findings)) {
            let is_the_users = ["user.", "shell.", "cap.", "cmd.left-to-reset"].iter().any(|it| finding.code.starts_with(it));
            prop_assert!(is_the_users, "{:?}", finding);
        }
    }
}
