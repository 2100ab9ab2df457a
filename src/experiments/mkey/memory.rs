//! The memory that firmware holds for its keys, and whether it grows.

use hw_defs::mlx5::PAGE_BYTES;

use crate::card::Card;

/// Keys move through their tables, and firmware keeps some memory spare, so growth below this
/// means nothing.
const NOTABLE_GROWTH: u64 = 2 << 20;

/// At one moment.
#[derive(Clone, Copy)]
pub(super) struct Holding {
    /// What firmware has. On mlx5 the driver has mapped more, which it keeps for later requests.
    pub(super) bytes: u64,
    /// The bytes that mlx5 firmware last asked for; a ConnectX-5 asked for 16 MiB at once
    /// (linux-rdma, 2017-05-31).
    pub(super) batch: u64,
    /// How often it has asked. The older cards never do.
    requests: Option<u64>,
}

impl Holding {
    pub(super) fn now(card: &Card) -> Self {
        let (pages, page) = (card.adapter.page_use(), PAGE_BYTES as u64);
        Self {
            bytes: pages.map_or_else(|| card.device.mapped_bytes(), |pages| pages.held * page),
            batch: pages.map_or(0, |pages| pages.last_request * page),
            requests: pages.map(|pages| pages.requests),
        }
    }
}

/// The course of firmware's memory while the number of keys stays the same.
pub(super) struct Growth {
    lowest: Holding,
    /// The most that it has had since, and the cycle in which it got there.
    peak: (u64, u64),
}

impl Growth {
    pub(super) fn from(start: Holding) -> Self {
        Self { lowest: start, peak: (start.bytes, 0) }
    }

    pub(super) fn note(&mut self, now: Holding, cycle: u64) {
        if now.bytes < self.lowest.bytes {
            (self.lowest, self.peak) = (now, (now.bytes, cycle));
        } else if now.bytes > self.peak.0 {
            self.peak = (now.bytes, cycle);
        }
    }

    /// The bytes from which it has grown, if that is more than sound firmware does. One batch means
    /// nothing, however large; one that was asked for in vain, as the memory `ran_out`, counts.
    pub(super) fn notable(mut self, now: Holding, cycles: u64, ran_out: bool) -> Option<u64> {
        self.note(now, cycles);
        let wanted = now.bytes + if ran_out { now.batch } else { 0 };
        let asked_again =
            now.requests.zip(self.lowest.requests).is_none_or(|(now, then)| now > then + 1);
        let goes_on = ran_out || self.peak.1 > cycles / 2;
        (wanted - self.lowest.bytes >= NOTABLE_GROWTH && asked_again && goes_on)
            .then_some(self.lowest.bytes)
    }
}
