//! The newest events of a card, for a user who asks what it has sent.

use std::collections::VecDeque;

use crate::results::DecodedField;

const MAX_KEPT: usize = 1024;

/// An EQE that the driver has consumed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct KeptEvent {
    pub(crate) eq: u32,
    /// Of the event's type.
    pub(crate) name: String,
    pub(crate) fields: Vec<DecodedField>,
}

#[derive(Default)]
pub(super) struct Kept {
    events: VecDeque<KeptEvent>,
    dropped: u64,
}

impl Kept {
    pub(super) fn push(&mut self, event: KeptEvent) {
        if self.events.len() == MAX_KEPT {
            self.events.pop_front();
            self.dropped += 1;
        }
        self.events.push_back(event);
    }

    pub(super) fn take(&mut self) -> (Vec<KeptEvent>, u64) {
        let Self { events, dropped } = std::mem::take(self);
        (events.into(), dropped)
    }
}

#[cfg(test)]
mod tests {
    use hw_defs::adapters::Family;

    use crate::trace::Trace;

    #[test]
    fn the_newest_are_kept_once_that_is_asked_for() {
        let trace = Trace::new(Family::Mlx5);
        trace.event(0, &[0; 64]);
        trace.keep_events();
        (1..=1030).for_each(|eq| trace.event(eq, &[0; 64]));
        let (events, dropped) = trace.take_events();
        assert_eq!((events.len(), events[0].eq, dropped), (1024, 7, 6));
        assert_eq!(trace.take_events(), (Vec::new(), 0));
    }
}
