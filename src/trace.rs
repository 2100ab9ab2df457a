//! The record of what passed between the host and the card.

use std::time::Duration;

use crate::observation::{Command, Route};

/// A command, reported when it has ended or been given up.
pub(crate) struct CommandRecord<'a> {
    /// From [`Trace::next_sequence`] when it was submitted, since commands end in any order.
    pub(crate) sequence: u64,
    pub(crate) command: Command,
    pub(crate) modifier: u16,
    /// The older cards: the input modifier.
    pub(crate) input_modifier: Option<u32>,
    /// The older cards: the input and output parameters, where they are no mailbox's address.
    pub(crate) immediate_input: Option<u64>,
    pub(crate) immediate_output: Option<u64>,
    /// The whole message on mlx5; the part of the mailbox in use on the older cards.
    pub(crate) input: &'a [u8],
    pub(crate) output: &'a [u8],
    /// `None` if it never completed.
    pub(crate) status: Option<u8>,
    pub(crate) syndrome: Option<u32>,
    pub(crate) duration: Duration,
}

/// Where commands, mappings and interrupts are reported.
#[derive(Default)]
pub(crate) struct Trace {
    sequence: std::cell::Cell<u64>,
}

impl Trace {
    /// Whether anyone listens. A hot path asks before it gathers a record.
    #[inline]
    pub(crate) fn is_active(&self) -> bool {
        log::log_enabled!(log::Level::Debug)
    }

    /// Numbers a command in the order of submission.
    #[inline]
    pub(crate) fn next_sequence(&self) -> u64 {
        self.sequence.replace(self.sequence.get() + 1)
    }

    pub(crate) fn command(&self, record: &CommandRecord<'_>) {
        let CommandRecord { command, modifier, .. } = record;
        let took = crate::units::duration(record.duration);
        match record.status {
            Some(status) => {
                log::debug!("{command} modifier {modifier:#x}: status {status:#x} in {took}")
            }
            None => log::debug!("{command} modifier {modifier:#x}: no answer in {took}"),
        }
        log::trace!("  in  {:02x?}", record.input);
        log::trace!("  out {:02x?}", record.output);
    }

    pub(crate) fn mapped(&self, purpose: &str, iova: u64, bytes: u64) {
        log::debug!("DMA map {iova:#x}, {} for {purpose}", crate::units::size(bytes));
    }

    pub(crate) fn unmapped(&self, purpose: &str, iova: u64, bytes: u64) {
        log::debug!("DMA unmap {iova:#x}, {} of {purpose}", crate::units::size(bytes));
    }

    pub(crate) fn interrupt(&self, route: Route, count: u64) {
        log::debug!("interrupt on {route}, count {count}");
    }
}
