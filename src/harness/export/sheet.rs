//! The text of a card file, in which each figure says where it comes from.

use std::fmt::Display;

pub(super) struct Sheet {
    text: String,
    source: &'static str,
}

impl Sheet {
    pub(super) fn new(simulated: bool) -> Self {
        let (origin, source) = match simulated {
            true => {
                ("a model: it is simulated, and describes no physical card", "read from a model")
            }
            false => ("a live card", "read from the card"),
        };
        let text = format!(
            "# Exported by hcadiag {} from {origin}.\n\
             # It holds no serial number, GUID or MAC address. A capability that is not listed read 0.\n",
            env!("CARGO_PKG_VERSION")
        );
        Self { text, source }
    }

    pub(super) fn table(&mut self, name: impl Display) {
        self.text += &format!("\n[{name}]\n");
    }

    /// What is no figure of the card's.
    pub(super) fn plain(&mut self, key: &str, value: impl Display) {
        self.text += &format!("{key} = {value}\n");
    }

    pub(super) fn read(&mut self, key: &str, value: impl Display) {
        self.text += &format!("{key} = {value} # source: {}\n", self.source);
    }

    pub(super) fn read_hex(&mut self, key: &str, value: impl Into<u64>) {
        self.read(key, format_args!("{:#x}", value.into()));
    }

    /// A figure that follows from one that was read.
    pub(super) fn derived(&mut self, key: &str, value: impl Display, how: &str) {
        self.text += &format!("{key} = {value} # source: {}; {how}\n", self.source);
    }

    pub(super) fn assumed(&mut self, key: &str, value: impl Display, why: &str) {
        self.text += &format!("{key} = {value} # assumed: {why}\n");
    }

    pub(super) fn into_text(self) -> String {
        self.text
    }
}

pub(super) fn quoted(text: &str) -> String {
    toml::Value::from(text).to_string()
}
