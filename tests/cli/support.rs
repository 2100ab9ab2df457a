//! Runs the binary.

use std::process::{Command, Output};
use std::sync::LazyLock;

use serde_json::Value;

pub const MLX5_CARDS: [&str; 5] = ["cx4lx", "cx4lx-recorded", "cx4", "cx6dx", "cx6dx-vf"];
pub const VIRTUAL_FUNCTION: &str = "cx6dx-vf";
pub const OLDER_CARDS: [&str; 5] = ["sinai", "arbel", "tavor", "cx1", "cx3"];

pub static SCHEMA: LazyLock<jsonschema::Validator> = LazyLock::new(|| {
    jsonschema::validator_for(&serde_json::from_str(&hcadiag("schema").stdout).unwrap()).unwrap()
});

pub struct Run {
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
}

impl From<Output> for Run {
    fn from(output: Output) -> Self {
        Self {
            status: output.status.code().expect("hcadiag was killed by a signal"),
            stdout: String::from_utf8(output.stdout).unwrap(),
            stderr: String::from_utf8(output.stderr).unwrap(),
        }
    }
}

impl Run {
    /// Standard output as a JSON document, which must match the schema.
    pub fn json(&self) -> Value {
        let document = serde_json::from_str(&self.stdout).unwrap_or_else(|error| {
            panic!("{error}\nstdout: {}\nstderr: {}", self.stdout, self.stderr)
        });
        assert!(SCHEMA.is_valid(&document), "this does not match the schema:\n{}", self.stdout);
        document
    }

    /// The codes of the findings in the JSON document, in order.
    pub fn codes(&self) -> Vec<String> {
        let findings = self.json()["findings"].as_array().unwrap().clone();
        findings.iter().map(|finding| finding["code"].as_str().unwrap().to_owned()).collect()
    }
}

/// The binary with these arguments, which are split at white space.
pub fn command(arguments: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_hcadiag"));
    command.args(arguments.split_whitespace());
    command
}

pub fn hcadiag(arguments: &str) -> Run {
    command(arguments).output().unwrap().into()
}

pub fn all_cards() -> Vec<&'static str> {
    [&MLX5_CARDS[..], &OLDER_CARDS].concat()
}

/// The mlx5 cards that ask their own driver for pages.
pub fn with_own_pages() -> Vec<&'static str> {
    MLX5_CARDS.into_iter().filter(|&card| card != VIRTUAL_FUNCTION).collect()
}

/// Maps on a few threads, since most runs of a faulty card only wait for a deadline.
pub fn in_parallel<T: Sync, R: Send>(items: &[T], run: impl Fn(&T) -> R + Sync) -> Vec<R> {
    const THREADS: usize = 9;
    std::thread::scope(|scope| {
        let shares = items.chunks(items.len().div_ceil(THREADS));
        let threads: Vec<_> = shares
            .map(|share| scope.spawn(|| share.iter().map(&run).collect::<Vec<_>>()))
            .collect();
        threads.into_iter().flat_map(|thread| thread.join().unwrap()).collect()
    })
}

/// One member of each element of an array.
pub fn column(rows: &Value, key: &str) -> Value {
    rows.as_array().unwrap().iter().map(|row| row[key].clone()).collect()
}
