//! A scratch folder in which the binary runs.

use std::fs;

use serde_json::Value;

use crate::support::{Run, command};

pub struct Folder(pub tempfile::TempDir);

impl Folder {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub fn run(&self, arguments: &str) -> Run {
        command(arguments).current_dir(&self.0).output().unwrap().into()
    }

    pub fn save(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::write(self.0.path().join(name), content).unwrap();
    }

    /// Keeps the JSON document of a run.
    pub fn store(&self, name: &str, arguments: &str) -> Value {
        let run = self.run(&format!("{arguments} --json"));
        self.save(name, &run.stdout);
        run.json()
    }

    pub fn names(&self, within: &str) -> Vec<String> {
        let entries = fs::read_dir(self.0.path().join(within)).unwrap();
        let mut names =
            Vec::from_iter(entries.map(|it| it.unwrap().file_name().into_string().unwrap()));
        names.sort();
        names
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.0.path().join(name)).unwrap()
    }

    /// The lines of a trace.
    pub fn lines(&self, name: &str) -> Vec<Value> {
        self.read(name).lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    /// Those with this `event`.
    pub fn events(&self, name: &str, event: &str) -> Vec<Value> {
        self.lines(name).into_iter().filter(|line| line["event"] == event).collect()
    }

    /// The names of the values that differ.
    pub fn differences(&self, a: &str, b: &str) -> Vec<String> {
        let run = self.run(&format!("diff {a} {b} --json"));
        let rows = run.json()["diff"]["rows"].as_array().unwrap().clone();
        let differing = rows.iter().filter(|row| row["timing"] == false && row["a"] != row["b"]);
        let names: Vec<String> =
            differing.map(|row| row["name"].as_str().unwrap().to_owned()).collect();
        assert_eq!(run.status, i32::from(!names.is_empty()));
        names
    }
}
