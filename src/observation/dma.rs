//! What was seen of the placement of DMA memory.

use crate::results::{DmaRow, IovaRange};

/// Why no memory can be mapped at an address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum IovaObstacle {
    PciWindow(IovaRange),
    /// A gap between the IOMMU's ranges, such as the window for interrupt messages.
    Reserved(IovaRange),
    /// It lies past this address, the last that can be used.
    Beyond(u64),
}

/// What came of asking for a placement, or of comparing several.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum PlacementProblem {
    Refused {
        address: u64,
        obstacle: IovaObstacle,
    },
    Untested {
        name: String,
        reason: String,
    },
    /// The card fails under a placement, twice, and works under the low one before and after.
    Confirmed {
        culprit: Culprit,
        /// The failure that shows it best.
        failure: Box<DmaRow>,
        /// The names of all placements that failed with it.
        failed: Vec<String>,
    },
    /// This placement failed, and the placement need not be why.
    Unconfirmed {
        name: String,
        doubt: Doubt,
    },
}

/// What about a placement makes the card fail.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Culprit {
    /// The highest bit of its addresses. `passed` is the highest memory below it that worked.
    Bit {
        bit: u32,
        passed: IovaRange,
    },
    /// Its very addresses, since others with the same highest bit work.
    Addresses,
    /// That it lies on both sides of 4 GiB.
    Boundary,
    SmallChunks,
    Scatter,
}

/// Why a failure is not laid to its placement.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Doubt {
    LowFailedAfterwards,
    PassedWhenRepeated,
    NotRepeated,
    EventWasWritten,
}
