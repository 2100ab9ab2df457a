//! The machines whose lines a log holds.

use std::collections::HashMap;

use crate::observation::Node;

pub(super) const MAX_NODES: usize = 4096;
/// The longest name that DNS allows.
const MAX_NAME_BYTES: usize = 253;

#[derive(Default)]
pub(super) struct Nodes {
    pub(super) current: Node,
    pub(super) overflowed: bool,
    names: Vec<String>,
    numbers: HashMap<String, Node>,
    /// What may have been a node's prefix, before any was certain.
    doubtful: Option<String>,
}

impl Nodes {
    /// The lines from here on are this machine's.
    pub(super) fn enter(&mut self, name: &str) {
        if self.is_current(name) || name.len() > MAX_NAME_BYTES {
            return;
        }
        if let Some(earlier) = self.doubtful.take().filter(|earlier| are_siblings(earlier, name)) {
            self.enter(&earlier);
        }
        self.current = self.numbers.get(name).copied().unwrap_or(self.names.len());
        if self.current == MAX_NODES {
            self.overflowed = true;
        } else if self.current == self.names.len() {
            self.numbers.insert(name.to_owned(), self.current);
            self.names.push(name.to_owned());
        }
    }

    pub(super) fn is_current(&self, name: &str) -> bool {
        self.names.get(self.current).is_some_and(|current| current == name)
    }

    /// Whether a word is a node's name, even where no kernel message follows it.
    pub(super) fn recognises(&self, word: &str) -> bool {
        self.numbers.contains_key(word)
            || self.names.last().is_some_and(|name| are_siblings(name, word))
    }

    pub(super) fn doubt(&mut self, word: &str) {
        if self.names.is_empty() && word.contains(|c: char| c.is_ascii_digit()) {
            self.doubtful = Some(word.to_owned());
        }
    }

    /// A node's name, if the log has several to tell apart.
    pub(super) fn name(&self, node: Node) -> Option<&str> {
        (self.names.len() > 1).then(|| self.names.get(node).map_or("further nodes", String::as_str))
    }
}

/// Such as `node01` and `node12`.
fn are_siblings(one: &str, other: &str) -> bool {
    let letters = |name| str::bytes(name).filter(|byte| !byte.is_ascii_digit());
    let is_numbered = |name: &str| name.contains(|c: char| c.is_ascii_digit());
    is_numbered(one) && is_numbered(other) && letters(one).eq(letters(other))
}

/// What a report calls a device, given its node's name where there are several.
pub(crate) fn device_label(device: &str, node: Option<&str>) -> String {
    node.map_or_else(|| device.to_owned(), |node| format!("{device} on {node}"))
}
