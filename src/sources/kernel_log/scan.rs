//! From a log's bytes to its messages, for any reader of them.

use std::io::{self, Read};

use super::journal::Journal;
use super::lines::{self, Totals};
use super::message::{LogMessage, Paragraph};
use super::nodes::Nodes;
use super::paste::{self, Binary};

pub(super) trait MessageSink {
    /// Whether a line is worth parsing. Every line comes here, so this must be quick.
    fn wants(&mut self, number: u64, line: &[u8]) -> bool;

    fn read(&mut self, message: &LogMessage<'_>);
}

/// Reads to the end of the log, or until `stop` says so.
pub(super) fn scan(
    input: &mut dyn Read,
    stop: &dyn Fn() -> bool,
    listener: &mut impl MessageSink,
) -> io::Result<(Totals, Nodes, Option<Binary>)> {
    let mut unwrapper = paste::Unwrapper::default();
    let mut paragraph = Paragraph::default();
    // The last line, if it was dropped: a wrapped message may show its worth only on its second.
    let (mut dropped, mut dropped_number) = (Vec::new(), 0);
    let mut take = |number, line: &[u8]| {
        let wanted = listener.wants(number, line);
        let mut each = |message: &LogMessage<'_>| listener.read(message);
        if wanted && !dropped.is_empty() {
            paragraph.add(dropped_number, &paste::tidy(&dropped), true, &mut each);
        }
        if wanted || paragraph.is_open() {
            paragraph.add(number, &paste::tidy(line), wanted, &mut each);
        }
        dropped.clear();
        if !paragraph.is_open() {
            dropped.extend_from_slice(line);
            dropped_number = number;
        }
    };
    let mut journal = Journal::default();
    let totals = lines::read(input, stop, &mut |number, line| {
        journal.feed(number, line, &mut |number, line| unwrapper.feed(number, line, &mut take))
    })?;
    unwrapper.finish(&mut take);
    paragraph.flush(&mut |message| listener.read(message));
    Ok((totals, paragraph.nodes, unwrapper.binary))
}
