//! The commands that firmware has refused, kept so that a report can say how to send them again.

use std::collections::BTreeMap;

use crate::message::RawCommand;

/// Of a longer input only the start is kept.
const MAX_INPUT_BYTES: usize = 8192;

/// The latest of each opcode.
#[derive(Default)]
pub(crate) struct Refusals(BTreeMap<u16, RawCommand>);

impl Refusals {
    pub(crate) fn keep(&mut self, mut command: RawCommand) {
        command.input.truncate(MAX_INPUT_BYTES);
        command.input.shrink_to_fit();
        self.0.insert(command.opcode, command);
    }

    pub(crate) fn take(&mut self, opcode: u16) -> Option<RawCommand> {
        self.0.remove(&opcode)
    }
}
