//! The register accesses of reset and initialization, with polling folded.

use std::sync::atomic::Ordering;

use super::Trace;
use super::format::{Access, Event, Register, Space};

/// A chip reset takes about 50.
const MAX_READS_PER_STEP: usize = 256;

/// Keeps a polling loop from filling the trace. A loop may poll several registers in turn.
#[derive(Default)]
pub(super) struct Polling {
    /// The reads since the last other event, each with how often it has been repeated since.
    reads: Vec<Register>,
    written: usize,
    omitted: u64,
}

impl Polling {
    /// The lines that a read adds.
    fn read(&mut self, read: Register) -> Vec<Event> {
        let place = |it: &Register| (it.space, it.offset, it.bytes);
        let earlier = self.reads.iter().position(|it| place(it) == place(&read));
        if let Some(same) = earlier.filter(|&at| self.reads[at].value == read.value) {
            self.reads[same].repeats += 1;
            return Vec::new();
        }
        let repeated = earlier.map(|at| self.reads.remove(at)).filter(|it| it.repeats > 0);
        let mut lines = Vec::from_iter(repeated);
        if self.written < MAX_READS_PER_STEP {
            self.written += 1;
            self.reads.push(read);
            lines.push(read);
        } else {
            self.omitted += 1;
        }
        lines.into_iter().map(Event::Register).collect()
    }

    /// The lines that say what was folded, which are due before `next`.
    pub(super) fn before(&mut self, next: &Event) -> Vec<Event> {
        if matches!(next, Event::Step(_)) {
            self.written = 0;
        }
        let repeated = self.reads.drain(..).filter(|it| it.repeats > 0).map(Event::Register);
        let reads = std::mem::take(&mut self.omitted);
        repeated.chain((reads > 0).then_some(Event::Omitted { reads })).collect()
    }
}

impl Trace {
    /// Whether any register access will ever be recorded.
    pub(crate) fn takes_registers(&self) -> bool {
        self.file.is_some()
    }

    /// Accesses are recorded from now until the next command, whose own line says what it wrote.
    pub(crate) fn watch_registers(&self) {
        self.watches_registers.store(self.takes_registers(), Ordering::Relaxed);
    }

    /// Reports a read once it has its value, and a write before the card sees it.
    #[inline]
    pub(crate) fn register(
        &self,
        access: Access,
        space: Space,
        offset: u64,
        bytes: u8,
        value: u64,
    ) {
        if !self.watches_registers.load(Ordering::Relaxed) {
            return;
        }
        let register = Register { access, space, offset, bytes, value, repeats: 0 };
        match access {
            Access::Write => self.write(Event::Register(register)),
            Access::Read => {
                self.polling.lock().read(register).into_iter().for_each(|it| self.write_line(it));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each line as its offset, value and repeats; omitted reads as their number alone.
    fn lines(reads: impl Iterator<Item = (u64, u64)>) -> Vec<Vec<u64>> {
        let (mut polling, access, space) = (Polling::default(), Access::Read, Space::Config);
        let read =
            |(offset, value)| Register { access, space, offset, bytes: 4, value, repeats: 0 };
        let mut events = Vec::from_iter(reads.flat_map(|it| polling.read(read(it))));
        events.extend(polling.before(&Event::End));
        let figures = |event| match event {
            Event::Register(it) => vec![it.offset, it.value, it.repeats],
            Event::Omitted { reads } => vec![reads],
            other => panic!("{other:?}"),
        };
        events.into_iter().map(figures).collect()
    }

    #[test]
    fn a_loop_over_two_registers_takes_a_line_for_each_value_and_one_for_its_repeats() {
        let polled = [(0, 1), (8, 7)].into_iter().cycle().take(2000).chain([(0, 0)]);
        assert_eq!(lines(polled), [[0, 1, 0], [8, 7, 0], [0, 1, 999], [0, 0, 0], [8, 7, 999]]);
    }

    #[test]
    fn a_register_that_never_stands_still_is_cut_off_and_counted() {
        let lines = lines((0..10_000).map(|value| (0, value)));
        assert_eq!((lines.len(), &lines[256]), (257, &vec![10_000 - 256]));
    }
}
