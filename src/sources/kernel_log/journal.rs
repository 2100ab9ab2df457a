//! The journal's JSON, as the lines that `journalctl -o short-unix` would print.

use std::io::Write;

use serde::Deserialize;

use super::lines::MAX_LINE_BYTES;

#[derive(Deserialize)]
struct Entry {
    #[serde(rename = "MESSAGE")]
    message: Message,
    #[serde(rename = "PRIORITY")]
    priority: Option<String>,
    #[serde(rename = "_TRANSPORT")]
    transport: Option<String>,
    #[serde(rename = "_HOSTNAME")]
    host: Option<String>,
    #[serde(rename = "__REALTIME_TIMESTAMP")]
    micros: Option<String>,
}

/// journald writes a message as bytes if it has control characters or is no UTF-8.
#[derive(Deserialize)]
#[serde(untagged)]
enum Message {
    Text(String),
    Bytes(Vec<u8>),
}

impl Message {
    fn bytes(&self) -> &[u8] {
        match self {
            Self::Text(text) => text.as_bytes(),
            Self::Bytes(bytes) => bytes,
        }
    }
}

/// Passes on every other line as it is.
#[derive(Default)]
pub(super) struct Journal {
    /// A message of `json-pretty` whose bytes have not ended yet, and its line.
    open: Option<(u64, Vec<u8>)>,
}

impl Journal {
    #[inline]
    pub(super) fn feed(&mut self, number: u64, line: &[u8], each: &mut impl FnMut(u64, &[u8])) {
        match (line.first(), &self.open) {
            (Some(b'{' | b'\t' | b' ' | b'"'), _) | (_, Some(_)) => {
                self.feed_json(number, line, each)
            }
            _ => each(number, line),
        }
    }

    #[cold]
    fn feed_json(&mut self, number: u64, line: &[u8], each: &mut dyn FnMut(u64, &[u8])) {
        let bare = line.trim_ascii();
        let is_bytes = || bare.iter().all(|byte| b"0123456789, ]".contains(byte));
        let (first, value) = match (self.open.take(), bare.strip_prefix(b"\"MESSAGE\" : ")) {
            (Some((first, held)), _) if is_bytes() => (first, [&held, bare].concat()),
            (_, Some(value)) => (number, value.to_vec()),
            _ if bare.starts_with(b"{") => {
                let entry = serde_json::from_slice(bare).ok().and_then(|entry| short_line(&entry));
                return each(number, entry.as_deref().unwrap_or(line));
            }
            _ => return each(number, line),
        };
        // A byte takes up to five characters.
        if value.starts_with(b"[") && !value.contains(&b']') && value.len() < 5 * MAX_LINE_BYTES {
            return self.open = Some((first, value));
        }
        match serde_json::from_slice::<Message>(value.strip_suffix(b",").unwrap_or(&value)) {
            Ok(message) => each(first, message.bytes()),
            Err(_) => each(number, line),
        }
    }
}

fn short_line(entry: &Entry) -> Option<Vec<u8>> {
    let mut line = Vec::new();
    let is_kernels = entry.transport.as_deref().is_none_or(|transport| transport == "kernel");
    if let Some(priority) = entry.priority.as_ref().filter(|_| is_kernels) {
        write!(line, "<{priority}>").ok()?;
    }
    if let Some(micros) = entry.micros.as_ref().and_then(|micros| micros.parse::<u64>().ok()) {
        let host = entry.host.as_deref().unwrap_or("localhost");
        write!(line, "{:010}.{:06} {host} kernel: ", micros / 1_000_000, micros % 1_000_000)
            .ok()?;
    }
    line.extend_from_slice(entry.message.bytes());
    Some(line)
}
