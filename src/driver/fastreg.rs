//! Registration of a key by work request, as storage drivers do for every I/O.

use super::Result;
use crate::observation::Limit;
use crate::results::Fence;

/// The bytes that one write carries.
pub(crate) type Payload = [u8; 64];

/// The QP and key that [`FastRegistration::open`] made.
#[derive(Clone, Copy, Debug)]
pub(crate) struct FastregSetup {
    pub(crate) queue_pair: u32,
    /// The fence that the card asks for, which Linux uses.
    pub(crate) advised_fence: Fence,
    /// Whether the QP is connected to itself, so that [`Work::Write`] works.
    pub(crate) loopback: bool,
}

/// A work request on the one key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Work {
    /// Gives the free key another variant, and other pages than it last had.
    Register(Fence),
    /// Writes through the key, across a boundary of its pages.
    Write(Payload),
    /// Makes the key free again.
    Invalidate,
}

/// Why a chain of work requests did not complete. The QP takes no more.
#[derive(Clone, Debug)]
pub(crate) struct WorkFailure {
    /// The place in the chain of the first request that did not succeed.
    pub(crate) position: usize,
    pub(crate) cause: WorkFailureCause,
}

#[derive(Clone, Debug)]
pub(crate) enum WorkFailureCause {
    ErrorCqe([u8; 64]),
    NoCompletion(Limit),
}

/// A send queue for work requests on a key. [`super::Lifecycle::tear_down`] removes it.
pub(crate) trait FastRegistration {
    /// Makes a free key, a CQ, and a QP that is ready to send.
    fn open(&mut self) -> Result<FastregSetup>;

    /// Posts a few requests with one doorbell, and waits until all have completed or one has not.
    /// A chain holds at most one write.
    fn run_chain(&mut self, chain: &[Work]) -> Result<Option<WorkFailure>>;

    /// What is in memory where the last registration says that a write must land.
    fn landed(&mut self) -> Result<Payload>;
}
