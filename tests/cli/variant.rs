//! Built-in cards with some of their settings replaced.

use tempfile::TempDir;

use crate::support::{Run, command};

pub fn card_file(card: &str, changes: &[(&str, toml::Value)]) -> String {
    let text = hcadiag_model::Card::load(card).unwrap().to_toml().unwrap();
    let mut card = toml::Value::Table(text.parse().unwrap());
    for (path, value) in changes {
        let (tables, key) = path.rsplit_once('.').unwrap();
        let table = tables.split('.').fold(&mut card, |table, name| &mut table[name]);
        table.as_table_mut().unwrap().insert(key.to_owned(), value.clone());
    }
    toml::to_string(&card).unwrap()
}

/// Such a card, as `model:card.toml`.
pub struct Variant(TempDir);

impl Variant {
    pub fn of(card: &str, changes: &[(&str, toml::Value)]) -> Self {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join("card.toml"), card_file(card, changes)).unwrap();
        Self(folder)
    }

    /// With one general capability of an mlx5 card replaced.
    pub fn with_capability(card: &str, name: &str, value: i64) -> Self {
        Self::of(card, &[(&format!("mlx5.capabilities.general.{name}"), value.into())])
    }

    pub fn run(&self, arguments: &str) -> Run {
        let mut command = command(&format!("{arguments} model:card.toml --json"));
        command.current_dir(&self.0).output().unwrap().into()
    }
}
